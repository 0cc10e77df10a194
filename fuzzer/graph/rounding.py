"""How far a runtime's functions can lie from the true ones. Searches and proofs both read this."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

UNIT = 2.0**-24
"""The relative error of one rounding in float32."""
CURVE_ERROR = 2e-6
"""Of sigmoid, tanh and arctan in float32, which may thus pass their limits; also of the gate in
a GELU or a SiLU."""
APPROXIMATED = frozenset(
    """exp expm1 log sqrt rsqrt pow div reciprocal sigmoid tanh softplus softmax
    log_softmax""".split()  # noqa: SIM905
)
"""Of the kinds with an interval rule, those that IEEE arithmetic does not round correctly."""
FUNCTION_ERROR = 1e-5
"""The relative error of an exponential, a logarithm or a root in float32."""
_NARROW_ROUNDINGS = 8


class Error(NamedTuple):
    relative: float = 0.0
    """It changes no sign."""
    absolute: np.ndarray | float = 0.0
    least: float = -inf
    """What no result is below, whatever the error."""

    def around(self, low: Any, high: Any) -> tuple[Any, Any]:
        """What a runtime may give, where the true result lies between those."""
        low = low * (1 - self.relative * np.sign(low)) - self.absolute
        high = high * (1 + self.relative * np.sign(high)) + self.absolute
        return np.maximum(low, self.least), np.maximum(high, self.least)


def rounded_outward(low: Any, high: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Round float64 ends outward, to cover a runtime that rounds and one that keeps more bits."""

    def down(values: Any) -> np.ndarray:
        nearest = np.asarray(values).astype(dtype)
        below = np.nextafter(nearest, np.array(-inf, dtype))
        return np.where(nearest.astype(np.float64) > values, below, nearest).astype(np.float64)

    return down(low), -down(-high)


def growth(roundings: int, unit: float) -> float:
    """The most by which so many roundings can multiply or divide a value."""
    return float(np.exp(-roundings * np.log1p(-unit)))


def approximation(unit: float) -> float:
    """The error of a series or a table, where `unit` is the relative error of one rounding."""
    return max(FUNCTION_ERROR, _NARROW_ROUNDINGS * unit)


def error_of(kind: str, unit: float, tiny: float) -> Error:
    """The error of a kind of operation, in a dtype whose smallest normal number is `tiny`."""
    error = approximation(unit)
    match kind:
        case "sigmoid" | "tanh" | "atan":
            return Error(0.0, max(CURVE_ERROR, _NARROW_ROUNDINGS * unit))
        case "exp" | "sqrt" | "rsqrt":
            return Error(error, 4 * tiny, least=0.0)
        case "softplus":
            return Error(error, error, least=0.0)
        case "pow":  # It may be exp(exponent * log(base)).
            return Error(10 * error)
        case "div" | "reciprocal":  # It may be a product with an approximate reciprocal.
            return Error(_NARROW_ROUNDINGS * unit)
        case "softmax":
            return Error(error)
    return Error(error, error)
