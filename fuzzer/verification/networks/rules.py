"""One rule per form of operation: from its operands to its results, as tensors of neurons."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Unsupported, Window
from fuzzer.verification.networks import attention, elementwise
from fuzzer.verification.networks.builder import MOST_NEURONS, Builder, Numbers, Tensor
from fuzzer.verification.networks.network import ZERO, Network
from fuzzer.verification.networks.recurrent import recur
from fuzzer.verification.networks.resampling import resample

Operand = Tensor | np.ndarray
Shape = tuple[int, ...]
_NORMALISING_ROUNDINGS = 8  # A sum, a root that may be approximate, two products and two sums.
_PADDING = -1


def data_operands(form: Form, count: int) -> Sequence[int]:
    """The operands that may depend on the input."""
    match form:
        case forms.Elementwise():
            return range(count)
        case forms.Move():
            return form.data
        case forms.Contract():
            return form.operands
        case forms.Leaky() | forms.Convolve():
            return [form.operand]
        case forms.Activated():
            return data_operands(form.inner, count)
        case forms.Attend():
            return range(3)
        case forms.Recur():
            return [0, *(place for place in form.states if place is not None)]
    return [0]


def apply_rule(build: Builder, form: Form, operands: list[Any], like: np.ndarray) -> list[Tensor]:
    """Lower one operation. `like` is its first result, as one run gave it."""
    if isinstance(form, forms.Move):
        return _move(build, form, operands, like.dtype)
    if isinstance(form, forms.Activated):
        inner = apply_rule(build, form.inner, operands, like)
        return apply_rule(build, form.activation, inner, like)
    if isinstance(form, forms.Recur):
        return recur(build, form, operands)
    if isinstance(form, forms.Resample):
        return [resample(build, form, operands, like.dtype)]
    result = _RULES[type(form)](build, form, operands, like.shape)
    return [Tensor(result.index.reshape(like.shape), result.held)]


def lower_alone(
    op: Op, form: Form, data: Sequence[str], values: Mapping[str, np.ndarray], like: np.ndarray
) -> tuple[Network, list[np.ndarray]]:
    """One operation as a network whose inputs are the `data` operands, and its results' neurons."""
    tensors, start = {}, 1
    for name in data:
        tensors[name] = Tensor(start + np.arange(values[name].size).reshape(values[name].shape))
        start += values[name].size
    if start > MOST_NEURONS:
        raise Unsupported(f"reads over {MOST_NEURONS:,} values")
    build = Builder(Network(start - 1, ()))
    operands = [tensors.get(name, values[name]) for name in op.inputs]
    results = list(map(build.neurons, apply_rule(build, form, operands, like)))
    return build.network(), results


def _move(
    build: Builder, form: forms.Move, operands: list[Operand], dtype: np.dtype
) -> list[Tensor]:
    """Run a shape operation on the neurons' numbers, so that each runtime defines its own padding,
    slicing and layout. What stays the same is a constant."""

    def run(numbers: Callable[[Tensor], np.ndarray]) -> forms.Operands:
        return form.apply(
            [np.array(numbers(o), dtype) if isinstance(o, Tensor) else o for o in operands]
        )

    fixed = run(lambda tensor: np.zeros(tensor.shape))
    if len(form.data) == 1 and isinstance(only := operands[0], Tensor):
        places = run(lambda tensor: tensor.index + 1)
        if all((each != zero).all() for each, zero in zip(places, fixed, strict=True)):
            return [Tensor(each.astype(np.int64) - 1, only.held) for each in places]
    results = []
    for numbers, constants in zip(run(build.neurons), fixed, strict=True):
        neurons = np.where(constants != 0, ZERO, numbers).astype(np.int64)
        distinct, which = np.unique(constants[constants != 0], return_inverse=True)
        neurons[constants != 0] = build.neurons(build.constant(distinct))[which]
        results.append(Tensor(neurons))
    return results


def _normalise(build: Builder, form: forms.Normalise, operands: list[Any], shape: Shape) -> Tensor:
    def along(values: Numbers) -> np.ndarray:
        return np.reshape(
            np.asarray(values, float), (-1, *[1] * (len(shape) - 1 - form.axis % len(shape)))
        )

    scale = along(form.scale) / np.sqrt(along(form.variance) + form.epsilon)
    mean, offset = along(form.mean) * scale, along(form.offset)
    constants = np.abs(mean) + np.abs(offset)
    return build.rescale(operands[0], scale, offset - mean, constants, _NORMALISING_ROUNDINGS)


def _contract(build: Builder, form: forms.Contract, operands: list[Any], shape: Shape) -> Tensor:
    pair = [operands[place] for place in form.operands]
    letters, result = forms.explicit_axes(form.equation, [len(each.shape) for each in pair])
    if isinstance(pair[1], Tensor):
        pair, letters = pair[::-1], letters[::-1]
    if any(len({*each}) < len(each) for each in letters):
        raise Unsupported("takes a diagonal")
    are_computed = isinstance(pair[1], Tensor)
    if are_computed:
        arrays = build.neurons(pair[0]), build.neurons(pair[1])
    else:
        arrays = pair[0].index, np.asarray(pair[1], float) * form.scale
    lengths: dict[str, int] = {}
    for axes, array in zip(letters, arrays, strict=True):
        lengths |= {a: max(n, lengths.get(a, 1)) for a, n in zip(axes, array.shape, strict=True)}
    data, weights = letters
    places = [axis for axis in result if axis not in weights]
    groups = [axis for axis in result if axis in weights and axis in data]
    columns = [axis for axis in result if axis not in data]
    taps = [axis for axis in lengths if axis not in result]

    def arranged(which: int, *parts: list[str]) -> np.ndarray:
        array, axes, wanted = arrays[which], letters[which], [a for part in parts for a in part]
        axes += "".join(axis for axis in wanted if axis not in axes)
        array = array.reshape(*array.shape, *[1] * (len(axes) - array.ndim))
        array = np.broadcast_to(array, [lengths[axis] for axis in axes])
        sizes = [prod(lengths[axis] for axis in part) for part in parts]
        return array.transpose([axes.index(axis) for axis in wanted]).reshape(sizes)

    left, right = arranged(0, places, groups, taps), arranged(1, groups, columns, taps)
    if are_computed:
        product = build.rounded(build.dot(left[:, :, None], right, form.scale), 2)
    else:
        product = build.dense(Tensor(left.reshape(-1, left.shape[-1]), pair[0].held), right)
    order = places + groups + columns
    index = product.index.reshape([lengths[axis] for axis in order])
    tensor = Tensor(index.transpose([order.index(axis) for axis in result]), product.held)
    return build.rescale(tensor, 1.0, np.asarray(form.bias, float), roundings=1)


def _convolve(build: Builder, form: forms.Convolve, operands: list[Any], shape: Shape) -> Tensor:
    neurons = build.neurons(operands[form.operand]).transpose(form.axes)
    if form.spread:
        apart = np.full(np.multiply(neurons.shape, (1, 1, *form.spread)), ZERO)
        apart[tuple(slice(None, None, step) for step in (1, 1, *form.spread))] = neurons
        neurons = apart
    batch, outputs, *places = (shape[axis] for axis in form.axes)
    per_group, taps = form.kernel.shape[1], prod(form.kernel.shape[1:])
    groups = neurons.shape[1] // per_group
    windows = np.maximum(_windows(neurons, form.window, places), ZERO)
    windows = windows.reshape(batch, groups, per_group, prod(places), -1)
    reads = windows.transpose(0, 3, 1, 4, 2).reshape(-1, taps)
    kernels = np.moveaxis(form.kernel, 1, -1).reshape(groups, -1, taps)
    product = build.linear(reads, kernels)
    tensor = Tensor(product.index.reshape(batch, *places, outputs), product.held)
    tensor = build.rescale(tensor, 1.0, np.asarray(form.bias, float), roundings=1)
    return Tensor(np.moveaxis(tensor.index, -1, 1).transpose(np.argsort(form.axes)), tensor.held)


def _pool(build: Builder, form: forms.Pool, operands: list[Any], shape: Shape) -> Tensor:
    x, places = operands[0], shape[-len(form.window.size) :]
    if form.how == "max":  # Padding repeats another neuron of its window.
        windows = _windows(x.index, form.window, places)
        filled = np.where(windows == _PADDING, windows.max(axis=-1, keepdims=True), windows)
        if (filled == _PADDING).any():
            raise Unsupported("has a window that holds only padding")
        return build.largest(Tensor(filled, x.held))
    windows = _windows(build.neurons(x), form.window, places)
    total = build.weighted_sum(np.maximum(windows, ZERO), 1.0)
    if form.how == "sum":
        return total
    counts = (windows != _PADDING).sum(axis=-1)
    divisors = np.rint(counts / np.where(counts, np.asarray(form.shares, float), 1))
    return build.rescale(total, 1 / np.where(counts, divisors, 1))


def _reduce(build: Builder, form: forms.Reduce, operands: list[Any], shape: Shape) -> Tensor:
    x = operands[0]
    index = np.moveaxis(x.index, form.axes, range(-len(form.axes), 0)).reshape(prod(shape), -1)
    if form.how == "max":
        return build.largest(Tensor(index, x.held))
    total = build.weighted_sum(build.neurons(Tensor(index, x.held)), 1.0)
    return build.rescale(total, 1 / index.shape[1] if form.how == "mean" else 1.0)


def _windows(neurons: np.ndarray, window: Window, places: Sequence[int]) -> np.ndarray:
    """Gather a window that slides over the last axes, as [*leading axes, *places, tap]."""
    count = len(window.size)
    padded = np.pad(
        neurons, [(0, 0)] * (neurons.ndim - count) + [(0, 1)] * count, constant_values=-1
    )
    picks: list[Any] = [...]
    for axis, length in enumerate(neurons.shape[-count:]):
        starts = np.arange(places[axis])[:, None] * window.strides[axis] - window.before[axis]
        at = starts + np.arange(window.size[axis]) * window.dilations[axis]
        spread = [1] * 2 * count
        spread[axis], spread[count + axis] = at.shape
        picks.append(np.where((at >= 0) & (at < length), at, _PADDING).reshape(spread))
    return padded[tuple(picks)].reshape(*neurons.shape[:-count], *places, -1)


_RULES: dict[type, Callable[[Builder, Any, list[Any], Shape], Tensor]] = {
    forms.Elementwise: elementwise.elementwise,
    forms.Leaky: elementwise.leaky,
    forms.Clip: elementwise.clip,
    forms.Curve: elementwise.curve,
    forms.Softmax: attention.softmax,
    forms.Standardise: attention.standardise,
    forms.Attend: attention.attend,
    forms.Normalise: _normalise,
    forms.Contract: _contract,
    forms.Convolve: _convolve,
    forms.Pool: _pool,
    forms.Reduce: _reduce,
}
