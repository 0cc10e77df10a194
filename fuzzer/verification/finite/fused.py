"""Rules for non-linear kernels that mix many elements, such as a softmax or a layer norm."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod, sqrt

import numpy as np
from scipy.special import logsumexp

from fuzzer.graph import forms
from fuzzer.graph.forms import Attributes, Lengths, Native, Operands, Unsupported
from fuzzer.verification.finite.bounds import Bounds, Precision

Fused = Callable[..., Bounds]
"""Takes the result's precision, and then the operands."""
ATTENTION = "scaleddotproductattention"
_NORMS = ("reducel1", "reducel2", "euclideannorm", "norm", "linalgnorm", "linalgvectornorm", "std")
_SUMS_OF_SQUARES = ("reducesumsquare", "var")
_AXES = ("axis", "axes", "dim", "noop_with_empty_axes", "select_last_index", "index_dtype")
"""These rules hold along any axes."""
_SURELY_ABOVE_ZERO = -80.0
"""Below this exponent, a softmax kernel may give zero."""


def fused_rule(kind: str, native: Native, operands: Operands, result: np.ndarray) -> Fused | None:
    name, settings, x = native.name, native.attributes, operands[0]
    if name not in ("layernormalization", "layernorm"):
        settings.dismiss(*_AXES)
    is_euclidean = settings.get("p", settings.get("ord", 2)) in (2, "fro")
    if kind in ("softmax", "log_softmax"):
        probabilities = (
            np.exp(result, dtype=float) if kind == "log_softmax" else np.asarray(result, float)
        )
        return partial(_softmax, _possible_rows(np.asarray(probabilities)), kind == "log_softmax")
    if kind == "reduce_min":
        return lambda precision, x, *_: Bounds.of(x.low.min(), x.high.max())
    if name == "onehot" and settings.get("num_classes", 1) > 0:
        return _one_hot
    if name in ("logsumexp", "reducelogsumexp"):
        return _log_sum_exp
    if name == ATTENTION and not settings.get("dropout_p"):
        return _attention_rule(settings, operands)
    if name in ("argmax", "argmin"):
        return lambda precision, x, *_: Bounds.of(0, x.low.size).provided(x.is_finite)
    if name in (*_NORMS, *_SUMS_OF_SQUARES) and is_euclidean and result.size:
        if settings.get("correction", settings.get("unbiased", 1)) not in (0, 1):
            raise Unsupported("has a rule only where 'correction' is 0 or 1")
        return partial(_norm, x.size // result.size, name in _SUMS_OF_SQUARES)
    if name == "normalize" and is_euclidean:
        return partial(_unit_length, settings.get("eps", 1e-12))
    if name == "layernormalization" and native.has_stable_variance:
        if settings.get("stash_type", 1) != 1:
            raise Unsupported("has a rule only where 'stash_type' is float32")
        count = prod(x.shape[settings.get("axis", -1) :])
        return partial(_layer_norm, count, settings.get("epsilon", 1e-5))
    if name == "layernorm" and ("weight" in settings or "bias" not in settings):
        count = int(np.prod(settings["normalized_shape"]))
        return partial(_layer_norm, count, settings.get("eps", 1e-5))
    return None


def contract(form: forms.Contract, precision: Precision, *operands: Bounds) -> Bounds:
    """A product of two tensors that both depend on the input, as in attention."""
    pair = [operands[place] for place in form.operands]
    letters, result = forms.explicit_axes(form.equation, [each.low.ndim for each in pair])
    einsum = partial(np.einsum, f"{','.join(letters)}->{result}", optimize=True)
    terms = int(einsum(*(np.ones(each.low.shape) for each in pair)).max())
    middles = [(each.low + each.high) / 2 for each in pair]
    centre, size = einsum(*middles), einsum(*(each.size for each in pair))
    radius = size - einsum(*map(np.abs, middles))
    peak = (size * max(abs(form.scale), 1) + np.abs(form.bias)) * precision.growth(terms + 8)
    error = 2 * (terms + 8) * (peak * precision.unit + precision.tiny)
    centre = centre * form.scale + form.bias
    spread = Bounds.of(centre, centre).widened(0, radius * abs(form.scale) + error)
    return spread.provided((peak < precision.largest) & all(each.is_finite for each in pair))


def _possible_rows(probabilities: np.ndarray) -> list[Lengths]:
    """The axes along which one run summed to 1. The softmax's own are among them."""
    rank = probabilities.ndim
    choices = {(axis,) for axis in range(rank)} | {tuple(range(a, rank)) for a in range(rank)}
    sums = {axes: probabilities.sum(axes) for axes in choices}
    # A row that failed in this run rules nothing out.
    if rows := [axes for axes, total in sums.items() if not (abs(total - 1) > 0.25).any()]:
        return rows
    raise Unsupported("gives rows that do not sum to 1")


def _softmax(rows: Sequence[Lengths], in_logs: bool, precision: Precision, x: Bounds) -> Bounds:
    is_open, is_unmasked = np.isfinite(x.low), x.high != -np.inf
    size = x.size[is_unmasked].max(initial=0)
    count = max(prod(x.low.shape[axis] for axis in axes) for axes in rows)
    error = 8 * size * precision.unit + 4 * precision.approximation + 2 * count * precision.unit
    least = np.min([x.low - logsumexp(x.high, axes, keepdims=True) for axes in rows], 0) - error
    spread = x.high.max() - x.low[is_open].min(initial=np.inf)
    # In float64, a mask of the lowest float32 absorbs only what float32 would absorb too.
    fits = (
        spread <= precision.largest if precision.dtype.itemsize == 4 else spread < precision.largest
    )
    holds = fits and count < precision.largest / 2
    holds = holds and all(is_open.any(axes).all() for axes in rows)
    if in_logs:
        most = 4 * (size * precision.unit + precision.approximation)
        return Bounds.of(least, most).provided(holds and (is_open == is_unmasked).all())
    lowest = np.where(least > _SURELY_ABOVE_ZERO, np.exp(least), 0)
    return Bounds.of(lowest, precision.approximated("softmax", Bounds.of(1, 1)).high).provided(
        holds
    )


def _one_hot(precision: Precision, *operands: Bounds) -> Bounds:
    """Bound a one-hot encoding.

    After the positions and their number, a runtime may take the values to write.
    """
    ends = (end for each in operands[2:] for end in (each.low.min(), each.high.max()))
    return Bounds.hull(0, 1, *ends).provided(all((e.low == e.high).all() for e in operands[1:2]))


def _log_sum_exp(precision: Precision, x: Bounds, *_: Bounds) -> Bounds:
    count, error = x.low.size * precision.growth(x.low.size), precision.approximation
    result = Bounds.of(x.low.min(), x.high.max() + np.log(count)).widened(error, 100 * error)
    return result.provided(max(x.size.max(), count) < precision.largest / 2)


def _attention_rule(settings: Attributes, operands: Operands) -> Fused:
    masks = [] if (mask := settings.get("attn_mask")) is None else [mask]
    if len(operands) != 3 + len(masks) or not all(map(np.array_equal, masks, operands[3:])):
        raise Unsupported("is given its operands in another order")
    settings.dismiss("enable_gqa")
    if settings.get("is_causal") and masks:  # Alone, it leaves each row a position.
        raise Unsupported("has two masks")
    is_switch = any(mask.dtype == bool for mask in masks)
    return partial(_attention, max(abs(settings.get("scale", 1)), 1), is_switch)


def _attention(scale: float, is_switch: bool, precision: Precision, *operands: Bounds) -> Bounds:
    """Bound attention. If its mask leaves each row a position, a result is a mean of values."""
    size = np.max([each.size.max() for each in operands[:3]])
    count = max(max(each.low.shape[-2:]) for each in operands[:3])
    growth = precision.growth(4 * count + 16)
    peak = 2 * count * (size + 1) ** 2 * scale * growth
    holds = peak < precision.largest
    for mask in operands[3:]:
        is_open = mask.low > 0 if is_switch else mask.low - peak >= -precision.largest
        holds &= np.atleast_1d(is_open).any(axis=-1).all()
        holds &= mask.high.max() + peak < precision.largest
    return Bounds.of(-size, size).widened(2 * growth - 1).provided(holds)


def _squares(count: int, precision: Precision, x: Bounds) -> float:
    """The most that so many squared differences of elements can add up to."""
    return float(4 * count * x.size.max() ** 2 * precision.growth(count + 8))


def _norm(count: int, is_squared: bool, precision: Precision, x: Bounds, *_: Bounds) -> Bounds:
    squares = _squares(count, precision, x)
    most = squares if is_squared else np.sqrt(squares * count)
    return Bounds.of(0, most).provided(squares < precision.largest)


def _unit_length(epsilon: float, precision: Precision, x: Bounds) -> Bounds:
    """x / max(norm, epsilon). An element whose square is flushed is divided by epsilon at worst."""
    floor = max(epsilon, precision.tiny)
    most = 2 * precision.growth(x.low.size) * max(1, sqrt(precision.tiny) / floor)
    fits = _squares(x.low.size, precision, x) < precision.largest
    return Bounds.of(-most, most).provided(fits and epsilon >= precision.tiny)


def flat_row_excess(count: int, epsilon: float, precision: Precision, size: float) -> float:
    """How far a fused layer norm can pass sqrt(count), for operands up to that size.

    On a nearly flat row, a running variance can be 0 while an element is off the mean.
    """
    return 4 * (precision.growth(count + 8) - 1) * size / sqrt(epsilon)


def _layer_norm(
    count: int, epsilon: float, precision: Precision, x: Bounds, *weights: Bounds
) -> Bounds:
    """Bound a layer norm.

    No element lies more than sqrt(count) deviations from the mean, but for the mean's rounding.
    """
    growth, floor = precision.growth(count + 8), max(epsilon, precision.tiny)
    size = x.size.max()
    most = 2 * sqrt(count) * growth + flat_row_excess(count, floor, precision, size)
    # Which weight is the scale and which the offset makes little difference.
    factor = max([1.0, *(float(each.size.max()) for each in weights)])
    peak = max(_squares(count, precision, x), 2 * (size + 1) * factor / sqrt(floor))
    holds = peak < precision.largest and epsilon >= precision.tiny
    holds = holds and x.is_finite and all(each.is_finite for each in weights)
    return Bounds.of(-1, 1).each(lambda end: end * (most + 1) * factor).provided(holds)
