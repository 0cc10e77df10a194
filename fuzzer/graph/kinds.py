"""What each kind of operation means: where it is invalid, what it can give, and its repair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, log
from typing import Any, Literal

import numpy as np

from fuzzer.graph import intervals
from fuzzer.graph.matrices import Degenerate, Indefinite, Singular
from fuzzer.graph.records import Op, TensorInfo
from fuzzer.graph.regions import FullyMasked, Region, Tails, Zero

Invalid = Callable[[Sequence[TensorInfo], bool], list[tuple[int, Region]]]
"""From the operands, and whether gradients count: the invalid region of each operand at risk."""
RESULT = -1
"""In place of an operand's number, where only the result shows how near the operands are."""

OVERFLOW_REPAIR = "Rescale or clip the values that reach it, or compute it in a wider type."
MASK_REPAIR = "Mask with a large finite number instead of infinity, or handle a fully masked row."
HIDDEN_REPAIR = "The fault lies inside this operation: check its epsilon, or the code of its body."


@dataclass(frozen=True)
class Kind:
    elementwise: bool = False
    """Each element of the result depends on the same element of the operands."""
    nan: Literal["keeps", "may hide", "selects"] = "may hide"
    """What becomes of a NaN operand. An operation that selects drops elements on purpose."""
    interval: intervals.Rule | None = None
    apply: Callable[..., Any] | None = None
    """The operation itself in NumPy, for those that are elementwise and monotone."""
    saturates: bool = False
    invalid: Invalid | None = None
    repair: str = OVERFLOW_REPAIR


def _elementwise(apply: Callable[..., Any] | None = None, **traits: Any) -> Kind:
    interval = intervals.monotone(apply) if apply else None
    return Kind(
        **{"elementwise": True, "nan": "keeps", "interval": interval, "apply": apply, **traits}
    )


def _saturating(apply: Callable[..., Any]) -> Kind:
    # Fast kernels clamp their operand first, which can turn a NaN into a number.
    return _elementwise(apply, nan="may hide", saturates=True)


def _always(region: Region, operand: int = 0) -> Invalid:
    return lambda operands, gradients: [(operand, region)]


def _outside(low: float, high: float = inf) -> Invalid:
    """Valid on a closed interval, at whose ends the gradient is infinite."""

    def invalid(operands: Sequence[TensorInfo], gradients: bool) -> list[tuple[int, Region]]:
        limits = operands[0].limits
        step = 0.0 if gradients else float(limits.eps if low else limits.tiny)
        return [(0, Tails(low - step, high + step))]

    return invalid


def _overflows(both_ways: bool = False) -> Invalid:
    def invalid(operands: Sequence[TensorInfo], gradients: bool) -> list[tuple[int, Region]]:
        edge = log(float(operands[0].limits.max))
        return [(0, Tails(-edge - log(2), edge + log(2)) if both_ways else Tails(high=edge))]

    return invalid


def _invalid_power(operands: Sequence[TensorInfo], gradients: bool) -> list[tuple[int, Region]]:
    base, exponent = operands
    if base.scalar is not None and 0 < base.scalar != 1:
        edge = log(float(base.limits.max)) / log(base.scalar)
        return [(1, Tails(high=edge) if edge > 0 else Tails(low=edge))]
    if exponent.scalar is None or exponent.scalar % 1:
        return _outside(0)(operands, gradients or (exponent.scalar or 0) < 0)
    if exponent.scalar < 0:
        return [(0, Zero())]
    if exponent.scalar > 3:  # Squares and cubes are common, and overflow only on absurd values.
        edge = float(base.limits.max) ** (1 / exponent.scalar)
        return [(0, Tails(-edge, edge))]
    return []


def _for_gradients(region: Region, operand: int = 0) -> Invalid:
    return lambda operands, gradients: [(operand, region)] if gradients else []


def _crossing(side: str) -> Invalid:
    """A condition on the first operand, past which the model raises or takes another branch."""

    def invalid(operands: Sequence[TensorInfo], gradients: bool) -> list[tuple[int, Region]]:
        bound = operands[1].scalar
        return [] if bound is None else [(0, Tails(**{side: bound}))]

    return invalid


def integer_range(dtype: np.dtype) -> Tails:
    """The floats that a cast to this integer type cannot hold."""
    return Tails(np.iinfo(dtype).min - 1.0, np.iinfo(dtype).max + 1.0)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


_STABLE_EXP = "Subtract the row's maximum first (or use the built-in softmax), or clip the operand."
_SAFE_LOG = (
    "Use log_softmax, log_sigmoid or a loss on logits, or clip the operand to at least 1e-7."
)
_SAFE_DIVISOR = "Keep the divisor away from zero: add a small epsilon, or take maximum(x, epsilon)."
_SAFE_ROOT = "Take maximum(x, epsilon) first; compute a variance as mean((x - mean)**2)."
_INSIDE_ONE = "Clip the operand to [-1 + 1e-7, 1 - 1e-7]: rounding can carry it past 1."
_UNMASK = "Mask with a large finite number instead of -inf, or keep one position of each row open."
_JITTER = "Add a small multiple of the identity to the matrix, in proportion to its diagonal"
_OFF_ORIGIN = "Its gradient divides by the squared magnitude: add an epsilon to the real part."

_exponential = _elementwise(invalid=_overflows(both_ways=True), repair="Clip the operand.")
_logic = Kind(elementwise=True, interval=intervals.fixed(0, 1))
_arc = _elementwise(invalid=_outside(-1, 1), repair=_INSIDE_ONE)

KINDS: dict[str, Kind] = {
    # Risky operations.
    "exp": _elementwise(np.exp, saturates=True, invalid=_overflows(), repair=_STABLE_EXP),
    "expm1": _elementwise(np.expm1, saturates=True, invalid=_overflows(), repair=_STABLE_EXP),
    "sinh": _exponential,
    "cosh": _exponential,
    "log": _elementwise(
        np.log,
        interval=intervals.over((0, inf), np.log),
        invalid=_always(Tails(low=0)),
        repair=_SAFE_LOG,
    ),
    "log_base": _elementwise(invalid=_always(Tails(low=0)), repair=_SAFE_LOG),
    "log1p": _elementwise(invalid=_always(Tails(low=-1)), repair="Clip the operand to above -1."),
    "xlogy": _elementwise(invalid=_always(Tails(low=0), 1), repair=_SAFE_LOG),
    "log_sum": Kind(nan="keeps", invalid=_always(Tails(low=0)), repair=_SAFE_LOG),
    "div": _elementwise(
        np.divide, interval=intervals.quotient, invalid=_always(Zero(), 1), repair=_SAFE_DIVISOR
    ),
    "reciprocal": _elementwise(
        np.reciprocal,
        interval=lambda operand: intervals.quotient((1, 1), operand),
        invalid=_always(Zero()),
        repair=_SAFE_DIVISOR,
    ),
    "floor_div": _elementwise(invalid=_always(Zero(), 1), repair=_SAFE_DIVISOR),
    "mod": _elementwise(invalid=_always(Zero(), 1), repair=_SAFE_DIVISOR),
    "sqrt": _elementwise(
        np.sqrt, interval=intervals.over((0, inf), np.sqrt), invalid=_outside(0), repair=_SAFE_ROOT
    ),
    "rsqrt": _elementwise(
        interval=intervals.fixed(0, inf), invalid=_always(Tails(low=0)), repair=_SAFE_ROOT
    ),
    "pow": _elementwise(
        interval=intervals.power,
        invalid=_invalid_power,
        repair="Keep the base positive, with maximum(x, epsilon), and bound the result's size.",
    ),
    "acos": _arc,
    "asin": _arc,
    "atanh": _elementwise(invalid=_always(Tails(-1, 1)), repair=_INSIDE_ONE),
    "logit": _elementwise(invalid=_always(Tails(0, 1)), repair="Pass eps, or keep the logits."),
    "acosh": _elementwise(invalid=_outside(1), repair="Clip the operand to at least 1 + 1e-7."),
    "atan2": _elementwise(invalid=_for_gradients(Zero()), repair="Add an epsilon to one operand."),
    "hypot": _elementwise(
        interval=intervals.fixed(0, inf),
        invalid=_for_gradients(Zero()),
        repair="Write it as sqrt(x * x + y * y + epsilon).",
    ),
    "angle": _elementwise(invalid=_for_gradients(Zero()), repair=_OFF_ORIGIN),
    "erfinv": _elementwise(invalid=_always(Tails(-1, 1)), repair=_INSIDE_ONE),
    "stays_above": Kind(invalid=_crossing("low")),
    "stays_below": Kind(invalid=_crossing("high")),
    "gamma": _elementwise(invalid=_always(Zero()), repair="Keep the operand positive."),
    "to_float16": _elementwise(np.positive, invalid=_always(Tails(-65520, 65520))),
    "softmax": Kind(interval=intervals.fixed(0, 1), invalid=_always(FullyMasked()), repair=_UNMASK),
    "log_softmax": Kind(
        interval=intervals.fixed(-inf, 0), invalid=_always(FullyMasked()), repair=_UNMASK
    ),
    "logsumexp": Kind(invalid=_always(FullyMasked()), repair=_UNMASK),
    # Linear algebra.
    "cholesky": Kind(invalid=_always(Indefinite()), repair=f"{_JITTER}, or work in float64."),
    "inverse": Kind(invalid=_always(Singular()), repair=f"{_JITTER}, or use the pseudo-inverse."),
    "solve": Kind(invalid=_always(Singular()), repair=f"{_JITTER}, or use least squares."),
    "det": Kind(
        invalid=_for_gradients(Singular()),
        repair=f"{_JITTER}. A determinant leaves the range of floats quickly: keep its logarithm.",
    ),
    "slogdet": Kind(invalid=_always(Singular()), repair=f"{_JITTER}."),
    "logdet": Kind(
        invalid=_always(Singular(is_signed=True)),
        repair=f"{_JITTER}. If the determinant may be negative, use slogdet.",
    ),
    "svd": Kind(
        invalid=_for_gradients(Degenerate()),
        repair="The gradient of singular vectors divides by the gaps between singular values, so "
        "it fails when two are equal. Use only the values (svdvals), or add a small diagonal "
        "whose entries differ.",
    ),
    "eigh": Kind(
        invalid=_for_gradients(Degenerate(is_symmetric=True)),
        repair="The gradient of eigenvectors divides by the gaps between eigenvalues, so it fails "
        "when two are equal. Use only the values (eigvalsh), or add a small diagonal whose "
        "entries differ.",
    ),
    "qr": Kind(invalid=_for_gradients(Singular()), repair=f"{_JITTER}: it must have full rank."),
    # Arithmetic.
    "add": _elementwise(lambda *terms: reduce(np.add, terms)),
    "sub": _elementwise(np.subtract),
    "mul": _elementwise(np.multiply),
    "neg": _elementwise(np.negative),
    "abs": _elementwise(interval=intervals.magnitude),
    "square": _elementwise(interval=intervals.square),
    "squared_difference": _elementwise(interval=intervals.difference_squared),
    "linear": Kind(nan="keeps"),
    "sum": Kind(nan="keeps", interval=intervals.total),
    "mean": Kind(nan="keeps", interval=intervals.same),
    "norm": Kind(
        nan="keeps", interval=intervals.fixed(0, inf), invalid=_for_gradients(Zero(), RESULT)
    ),
    "product": Kind(
        nan="keeps",
        repair="A long product overflows or vanishes: sum logarithms instead, and keep each "
        "factor away from zero.",
    ),
    "replace": Kind(elementwise=True, nan="selects"),
    # Operations that can hide a NaN.
    "relu": _saturating(lambda x: np.maximum(x, 0)),
    "sigmoid": _saturating(_sigmoid),
    "tanh": _saturating(np.tanh),
    "softplus": _saturating(lambda x: np.logaddexp(x, 0)),
    "max": _saturating(lambda *operands: reduce(np.maximum, operands)),
    "min": _saturating(lambda *operands: reduce(np.minimum, operands)),
    "clip": _saturating(lambda x, low=-inf, high=inf: np.clip(x, low, high)),
    "reduce_max": Kind(interval=intervals.same),
    "reduce_min": Kind(interval=intervals.same),
    "max_pool": Kind(interval=intervals.same),
    "compare": Kind(elementwise=True, interval=intervals.fixed(0, 1)),
    # Operations that move or choose values.
    "identity": _elementwise(lambda x, *_: x),  # A dropout also takes its rate.
    "cast": _elementwise(np.positive),
    "reshape": Kind(nan="keeps", interval=intervals.same),
    "concat": Kind(nan="keeps", interval=intervals.hull),
    "slice": Kind(nan="selects", interval=intervals.same),
    "gather": Kind(nan="selects", interval=intervals.same),
    "where": Kind(elementwise=True, nan="selects", interval=intervals.either_branch),
    "is_finite": Kind(elementwise=True, nan="selects", interval=intervals.fixed(0, 1)),
    "logic": _logic,
    "logical_and": _logic,
    "logical_or": _logic,
    "shape": Kind(nan="selects"),
    "random": Kind(),
}
_UNKNOWN = Kind()


def kind_of(op: Op) -> Kind:
    return KINDS.get(op.kind, _UNKNOWN)


def skips_nan(op: Op) -> bool:
    """Whether an operation is a reduction that leaves NaNs out on purpose, such as `nanmean`."""
    return op.kind in ("nansum", "nanmean", "nanmedian", "nanquantile")


def kinds_by_native_name(**names: str) -> dict[str, str]:
    """An adapter's table, from each kind to the runtime's names for it, turned around."""
    assert names.keys() <= KINDS.keys(), names.keys() - KINDS.keys()
    return {native: kind for kind, natives in names.items() for native in natives.split()}
