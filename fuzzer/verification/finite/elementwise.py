"""Rules for the operations in which each element depends on the same element of the operands."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from fuzzer.graph.forms import Native, Unsupported
from fuzzer.graph.kinds import KINDS
from fuzzer.verification.finite.bounds import Bounds, Numbers, Precision

Elementwise = Callable[..., Bounds]
"""Takes the result's precision, and then the operands."""

MASK_CARRIERS = frozenset(("add", "sub", "neg", "max", "min", "clip", "identity", "cast"))
"""The kinds that pass an infinite constant on unchanged, but for its sign."""
RELATIONS = {
    name: relation
    for relation, names in {
        ">": "gt greater",
        ">=": "ge greaterequal greaterorequal",
        "<": "lt less",
        "<=": "le lessequal lessorequal",
    }.items()
    for name in names.split()
}
_SELU = 1.0507009873554805, 1.6732632423543772


def _corners(function: Callable[..., Any], *operands: Bounds) -> Bounds:
    return Bounds.hull(*(function(*corner) for corner in product(*operands)))


def _rising(function: Any) -> Elementwise:
    """The rule for what IEEE arithmetic rounds correctly, and rises with each operand."""
    return lambda precision, *operands: Bounds.of(
        *(function(*ends) for ends in zip(*operands, strict=True))
    )


def _approximate(function: Any, kind: str = "") -> Elementwise:
    """The rule for a monotone function.

    Outside its domain, an end is not finite and so unproved.
    """

    def rule(precision: Precision, *operands: Bounds) -> Bounds:
        result = precision.approximated(kind, _corners(function, *operands))
        return result.provided(result.size < precision.largest / 2)  # Kernels give up early.

    return rule


def _add(precision: Precision, *terms: Bounds) -> Bounds:
    total = _rising(KINDS["add"].apply)(precision, *terms)
    if len(terms) <= 2:
        return total
    size = sum(term.size for term in terms) * precision.growth(len(terms))
    error = len(terms) * (size * precision.unit + precision.tiny)
    return total.widened(0, error).provided(size < precision.largest)


def _product(precision: Precision, exact: Bounds) -> Bounds:
    """Bound a product. A fused multiply-add keeps bits that the proof's float64 product loses."""
    return exact.widened(precision.unit) if precision.dtype == np.float64 else exact


def square(precision: Precision, x: Bounds, *_: Bounds) -> Bounds:
    return _product(precision, x.magnitude.each(np.square))


def _divide(precision: Precision, top: Bounds, bottom: Bounds) -> Bounds:
    """Bound a quotient. It may use an approximate reciprocal, which may itself be flushed."""
    inverse = precision.flushed(precision.approximated("div", _corners(np.reciprocal, bottom)))
    return _corners(np.multiply, top, inverse).provided(bottom.magnitude.low > 0)


def power(exponent: np.ndarray | None, precision: Precision, base: Bounds, by: Bounds) -> Bounds:
    """Bound a power. `exponent` is given if it is a constant."""
    if exponent is None:
        result = _corners(np.power, base, by).provided(base.low > 0)
    else:
        nearest_zero = np.clip(0, *base)
        result = Bounds.hull(*(np.power(end, exponent) for end in (*base, nearest_zero)))
    return precision.approximated("pow", result).provided(result.size < precision.largest / 2)


def leaky(slope: Numbers, precision: Precision, x: Bounds) -> Bounds:
    ends = (np.where(end < 0, end * slope, end) for end in (*x, np.clip(0, *x)))
    fits = x.size * np.abs(slope) < precision.largest
    return Bounds.hull(*ends).widened(4 * precision.unit).provided(fits)


def clip(precision: Precision, x: Bounds, low: Bounds, high: Bounds) -> Bounds:
    """Bound a clip. Runtimes differ on limits that cross."""
    return _rising(np.clip)(precision, x, low, high).provided(low.high <= high.low)


def compare(relation: str | None, precision: Precision, left: Bounds, right: Bounds) -> Bounds:
    if relation is None:
        return Bounds.of(0, 1)
    more, less = (left, right) if ">" in relation else (right, left)
    # A difference that is too small to hold may count as none.
    margin = np.finfo(np.float32).tiny * 2.0
    return Bounds.of(more.low > less.high + margin, more.high + margin >= less.low)


def _cast(precision: Precision, x: Bounds) -> Bounds:
    return Bounds.of(x.magnitude.low > 0, x.size > 0) if precision.dtype == bool else x


def _within(low: float, high: float) -> Elementwise:
    return lambda precision, x: Bounds.of(low, high).widened(precision.approximation)


def _gated(precision: Precision, x: Bounds) -> Bounds:
    """x times a gate from 0 to 1 that closes fast. Some kernels cube x on the way."""
    result = Bounds.of(np.clip(x.low, -0.5, 0), np.maximum(x.high, 0))
    error = precision.approximation
    return result.widened(error, error * x.size).provided(x.size**3 < precision.largest / 2)


def _truth(precision: Precision, *operands: Bounds) -> Bounds:
    """Bound a logical operation. On integers, the same kinds work bit by bit."""
    return Bounds.of(0, 1).provided(precision.dtype == bool)


def _exponential_linear(scale: float, alpha: float) -> Elementwise:
    return _approximate(lambda x: scale * np.where(x > 0, x, alpha * np.expm1(x)))


def _log_add_exp(precision: Precision, left: Bounds, right: Bounds) -> Bounds:
    """Bound it as the greater operand, plus a logarithm that is not negative."""
    result = _approximate(np.logaddexp)(precision, left, right)
    fits = left.size + right.size < precision.largest
    return result.limited(np.maximum(left.low, right.low)).provided(fits)


def _subtract(precision: Precision, left: Bounds, right: Bounds) -> Bounds:
    return Bounds.of(left.low - right.high, left.high - right.low)


_BY_KIND: dict[str, Elementwise] = {
    **{kind: _rising(KINDS[kind].apply) for kind in ("identity", "relu", "max", "min")},
    **{
        kind: _approximate(KINDS[kind].apply, kind)
        for kind in ("exp", "expm1", "log", "sqrt", "sigmoid", "tanh")
    },
    **dict.fromkeys(("logic", "logical_and", "logical_or", "is_finite"), _truth),
    "add": _add,
    "sub": _subtract,
    "neg": lambda precision, x: Bounds.of(-x.high, -x.low),
    "abs": lambda precision, x: x.magnitude,
    "mul": lambda precision, *pair: _product(precision, _corners(np.multiply, *pair)),
    "square": square,
    "squared_difference": lambda p, *pair: square(p, p.held(_subtract(p, *pair))),
    "div": _divide,
    "reciprocal": lambda precision, x: _divide(precision, Bounds.of(1, 1), x),
    "clip": clip,
    "cast": _cast,
    "to_float16": _cast,
    "rsqrt": _approximate(lambda x: 1 / np.sqrt(x), "rsqrt"),
    "log1p": _approximate(np.log1p),
    "sinh": _approximate(np.sinh),
    "cosh": lambda precision, x: _approximate(np.cosh)(precision, x.magnitude),
    "acos": _approximate(np.arccos),
    "asin": _approximate(np.arcsin),
    "atanh": _approximate(np.arctanh),
}
_BY_NAME: dict[str, Elementwise] = {
    "gelu": _gated,
    "silu": _gated,
    "mish": _gated,
    "hardswish": _gated,
    **dict.fromkeys(("sin", "cos", "softsign"), _within(-1, 1)),
    **dict.fromkeys(("atan", "arctan"), _approximate(np.arctan, "atan")),
    "hardsigmoid": _within(0, 1),
    "erf": _approximate(special.erf),
    "erfc": _approximate(special.erfc),
    "logaddexp": _log_add_exp,
    "log2": _approximate(np.log2),
    "log10": _approximate(np.log10),
    "sign": _rising(np.sign),
    "floor": _rising(np.floor),
    "ceil": _rising(np.ceil),
}
_AT_DEFAULTS: dict[str, tuple[Elementwise, dict[str, float]]] = {
    "softplus": (_approximate(KINDS["softplus"].apply, "softplus"), {"beta": 1, "threshold": 20}),
    "elu": (_exponential_linear(1, 1), {"alpha": 1, "scale": 1, "input_scale": 1}),
    "selu": (_exponential_linear(*_SELU), {"gamma": _SELU[0], "alpha": _SELU[1]}),
}
_ANY_SETTING = {
    "hardsigmoid": ("alpha", "beta"),
    "isinf": ("detect_negative", "detect_positive"),
}
"""The attributes for all of whose values a rule holds."""


def elementwise_rule(kind: str, native: Native) -> Elementwise | None:
    if kind == "compare":
        return partial(compare, RELATIONS.get(native.name))
    if native.name in _AT_DEFAULTS:
        rule, defaults = _AT_DEFAULTS[native.name]
        for name, default in defaults.items():
            if not np.isclose(native.attributes.get(name, default), default, 1e-6):
                raise Unsupported(f"has a rule only where {name!r} is {default:g}")
        return rule
    native.attributes.dismiss(*_ANY_SETTING.get(native.name, ()))
    return _BY_KIND.get(kind) or _BY_NAME.get(native.name)
