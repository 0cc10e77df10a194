"""Activations, normalisations and attention, in terms that no runtime owns."""

from math import pi, sqrt
from typing import Any

import numpy as np

from fuzzer.gradients.tape import Value, plain, record, times
from fuzzer.graph.forms import explicit_axes

_STEP_WIDTH = 0.5  # Of the operand's mean size.


def relu(x: Value) -> Value:
    return np.maximum(x, 0)


def leaky_relu(x: Value, slope: Value) -> Value:
    return x * np.where(x < 0, slope, x.dtype.type(1))


def elu(x: Value, alpha: float = 1.0) -> Value:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def sigmoid(x: Value) -> Value:
    value = plain(x)
    result = 1 / (1 + np.exp(-value))
    # Unlike y * (1 - y), this still shows the way where y has been rounded to 1.
    return record(result, (x, times(result / (1 + np.exp(value)))))


def sign(x: Value) -> Value:
    """Its slope is that of a smooth step, so that a binarised network still shows a way."""
    value = plain(x)
    widths = _STEP_WIDTH * abs(value).mean(tuple(range(1, value.ndim)), keepdims=True) + 1e-12
    return record(np.sign(value), (x, times(1 / (widths * (1 + (value / widths) ** 2)))))


def softplus(x: Value) -> Value:
    return np.logaddexp(x, 0)


def hard_swish(x: Value) -> Value:
    return x * (x / 6 + 0.5).clip(0, 1)


def erf(x: Value) -> Value:
    import scipy.special  # Slow to import.

    return scipy.special.erf(x)


def gelu(x: Value) -> Value:
    return 0.5 * x * (1 + erf(x * sqrt(0.5)))


def tanh_gelu(x: Value) -> Value:
    return 0.5 * x * (1 + np.tanh(sqrt(2 / pi) * x * (1 + 0.044715 * np.square(x))))


def softmax(x: Value, axis: int = -1) -> Value:
    result = np.exp(plain(x) - plain(x).max(axis, keepdims=True))
    result /= result.sum(axis, keepdims=True)
    if np.isnan(result.sum()):  # A row that is all masked, which the model will discard.
        result = np.nan_to_num(result)
    return record(result, (x, lambda g: result * (g - (g * result).sum(axis, keepdims=True))))


def log_sum_exp(x: Value, axis: Any, keepdims: bool = True) -> Value:
    top = plain(x).max(axis, keepdims=True)
    result = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return result if keepdims else result.squeeze(axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return x - log_sum_exp(x, axis)


def norm(x: Value, axis: Any, order: int = 2, keepdims: bool = True) -> Value:
    return (abs(x) ** order).sum(axis, keepdims=keepdims) ** (1 / order)


def standardised(x: Value, axes: Any, epsilon: float, centres: bool = True) -> Value:
    """The heart of a layer norm or, unless it `centres`, of an RMS norm."""
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * (np.square(x).mean(axes, keepdims=True) + epsilon) ** -0.5


def plus(x: Value, *terms: Value | None) -> Value:
    """Add the terms that are given."""
    for term in terms:
        x = x if term is None else x + term
    return x


def per_channel(values: Value, rank: int, axis: int = 1) -> Value:
    """Shape one value for each place on an axis, so that they broadcast."""
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank)) if np.ndim(values) else values


def quantized(x: Value, scale: Value, zero: Value, dtype: Any) -> Value:
    """The whole numbers that stand for `x`, as floats. The slope is 0 only where they saturate."""
    import ml_dtypes  # It knows the types of four bits too, but is slow to import.

    limits = ml_dtypes.iinfo(dtype)
    zero = np.asarray(zero).astype(x.dtype)
    return np.rint((x / scale).clip(limits.min - zero, limits.max - zero)) + zero


def dequantized(codes: Value, scale: Value, zero: Value | None) -> Value:
    codes = codes.astype(np.float32)
    return (codes if zero is None else codes - zero.astype(np.float32)) * scale


def einsum(equation: str, *operands: Value) -> Value:
    terms, out = explicit_axes(equation, [each.ndim for each in operands])
    values = [plain(each) for each in operands]

    def edge(place: int) -> tuple[Value, Any]:
        own, shape = terms[place], values[place].shape
        others, letters = (each[:place] + each[place + 1 :] for each in (values, terms))
        if not set(own) <= set(out).union(*letters):  # An axis that is summed alone.
            others, letters = [*others, np.ones(shape, values[place].dtype)], [*letters, own]
        back = f"{','.join([out, *letters])}->{own}"
        return operands[place], lambda g: np.einsum(back, g, *others, optimize=True)

    result = np.einsum(f"{','.join(terms)}->{out}", *values, optimize=True)
    return record(result, *map(edge, range(len(operands))))


def split_heads(x: Value, heads: int) -> Value:
    """From (row, position, feature) to (row, head, position, feature)."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def merge_heads(x: Value) -> Value:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def attention(
    query: Value, key: Value, value: Value, scale: float | None, *biases: Value | None
) -> Value:
    """Scaled dot-product attention on split heads. Several queries' heads may share a key's."""
    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = key[:, (heads := np.arange(query.shape[1]) // sharing)], value[:, heads]
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.swapaxes(-1, -2)
    return softmax(plus(scores, *biases)) @ value


def mask_bias(is_seen: np.ndarray, fill: float = -np.inf) -> np.ndarray:
    return np.where(is_seen, np.float32(0), np.float32(fill))


def cumulative_sum(x: Value, axis: int, is_exclusive: bool, is_reversed: bool) -> Value:
    sums = np.flip(np.flip(x, axis).cumsum(axis), axis) if is_reversed else x.cumsum(axis)
    return sums - x if is_exclusive else sums
