"""The rule for each form, so that gradients read attributes and weights just as bounds do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzer.gradients import layers
from fuzzer.gradients.moves import moved
from fuzzer.gradients.tape import Traced, Value
from fuzzer.gradients.windows import convolved, pooled
from fuzzer.graph import forms
from fuzzer.graph.forms import Form, Lengths, Unsupported

_CURVES: dict[str, Callable[..., Value]] = {
    "gelu": layers.gelu,
    "tanh gelu": layers.tanh_gelu,
    "atan": np.arctan,
}


def computed(form: Form, operands: Sequence[Value], lengths: Callable[[], Lengths]) -> Value:
    """Compute a form. A reduction keeps its axes.

    `lengths` gives those of the result over which a window slides, which no form states.
    """
    x = operands[0]
    match form:
        case forms.Elementwise(name) if name in _CURVES:
            return _CURVES[name](*operands)
        case forms.Move(apply):
            return moved(lambda values: apply(values)[0], operands)
        case forms.Leaky(slope, operand):
            return layers.leaky_relu(operands[operand], _like(x, slope))
        case forms.Clip(low, high):
            return np.clip(x, _like(x, low), _like(x, high))
        case forms.Normalise(axis, mean, variance, epsilon, scale, offset):
            gain = scale / np.sqrt(variance + epsilon)
            terms = (_like(x, each) for each in (gain, offset - mean * gain))
            gain, offset = (layers.per_channel(each, x.ndim, axis) for each in terms)
            return x * gain + offset
        case forms.Contract(equation, places, bias, scale):
            product = layers.einsum(equation, *(operands[place] for place in places))
            return (product if scale == 1 else product * scale) + _like(product, bias)
        case forms.Convolve(kernel, window, axes, bias):
            result = convolved(x.transpose(axes), kernel, window, lengths())
            result = result + layers.per_channel(_like(x, bias), x.ndim)
            return result.transpose(np.argsort(axes))
        case forms.Pool("mean", window, shares):
            ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
            sums, counts = (pooled(each, form, lengths()) for each in (x, ones))
            return sums * (_like(x, shares) / counts)
        case forms.Pool():
            return pooled(x, form, lengths())
        case forms.Reduce(how, axes):
            return getattr(x, how)(axes, keepdims=True)
    raise Unsupported("has no rule")


def _like(x: Value, weight: Any) -> Value:
    """Forms hold weights in double precision, which would spread to all that follows."""
    return (weight if isinstance(weight, Traced) else np.asarray(weight)).astype(x.dtype)
