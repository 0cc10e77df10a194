"""How far a runtime's functions can lie from the true ones. Searches and proofs both read this."""

from math import inf
from typing import NamedTuple

CURVE_ERROR = 2e-6
"""Of sigmoid, tanh and arctan in float32, which may thus pass their limits."""
_FUNCTION_ERROR = 1e-5
_NARROW_ROUNDINGS = 8


class Error(NamedTuple):
    relative: float = 0.0
    """It changes no sign."""
    absolute: float = 0.0
    least: float = -inf
    """What no result is below, whatever the error."""


def approximation(unit: float) -> float:
    """The error of a series or a table, where `unit` is the relative error of one rounding."""
    return max(_FUNCTION_ERROR, _NARROW_ROUNDINGS * unit)


def error_of(kind: str, unit: float, tiny: float) -> Error:
    """For a kind of operation, in a dtype whose smallest normal number is `tiny`."""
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
