"""The rules for TFLite's layers. Those that have a form are computed by it."""

from typing import Any, Literal

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from fuzzer.gradients import recurrent
from fuzzer.gradients.forms import computed
from fuzzer.gradients.layers import plus, sigmoid
from fuzzer.gradients.moves import resampled
from fuzzer.gradients.tape import Value
from fuzzer.gradients.windows import deconvolved
from fuzzer.graph.forms import Convolve, Lengths, Pool, Unsupported, Window
from fuzzer.targets.tflite.forms import KERNEL_AXES, window_of
from fuzzer.targets.tflite.gradients.calls import Call, Rule, activation

RECURRENT = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN")
"""Their activation belongs to the cell, and does not follow the result."""


def _window(call: Call, lengths: Lengths, size: Lengths) -> tuple[Window, Lengths]:
    """Give the window, and the lengths of the result."""
    window, room = window_of(call, lengths, size), np.array(lengths)
    if call["padding"] != Padding.SAME:
        room = room - np.subtract(size, 1) * window.dilations
    return window, tuple((-(-room // window.strides)).tolist())


def _convolved(call: Call, x: Value, kernel: np.ndarray, bias: Value) -> Value:
    window, lengths = _window(call, x.shape[1:-1], kernel.shape[2:])
    axes = (0, x.ndim - 1, *range(1, x.ndim - 1))
    form = Convolve(kernel, window, axes, 0.0 if bias is None else bias)
    return computed(form, [x], lambda: lengths)


def _convolution(*kernel_axes: int) -> Rule:
    def rule(call: Call, x: Value, kernel: Value, bias: Value = None) -> Value:
        call.dismiss("depthMultiplier")  # The kernel's shape shows it.
        return _convolved(call, x, kernel.transpose(kernel_axes), bias)

    return rule


def _deconvolution(
    call: Call, shape: np.ndarray, kernel: Value, x: Value, bias: Value = None
) -> Value:
    lengths = tuple(shape[1:-1].tolist())
    window, _ = _window(call, lengths, kernel.shape[1:-1])
    result = deconvolved(np.moveaxis(x, -1, 1), np.moveaxis(kernel, -1, 0), 1, window, lengths)
    return plus(np.moveaxis(result, 1, -1), bias)


def _pooling(how: Literal["max", "mean"]) -> Rule:
    def rule(call: Call, x: Value) -> Value:
        window, lengths = _window(call, x.shape[1:3], (call["filterHeight"], call["filterWidth"]))
        result = computed(Pool(how, window), [np.moveaxis(x, -1, 1)], lambda: lengths)
        return np.moveaxis(result, 1, -1)

    return rule


def _dense(call: Call, x: Value, weights: Value, bias: Value = None) -> Value:
    rows = x if call["keepNumDims"] else x.reshape(-1, weights.shape[1])
    return plus(rows @ weights.swapaxes(0, 1), bias)


def _batch_matmul(call: Call, a: Value, b: Value) -> Value:
    return (a.swapaxes(-1, -2) if call["adjX"] else a) @ (b.swapaxes(-1, -2) if call["adjY"] else b)


def _resizing(is_linear: bool) -> Rule:
    def rule(call: Call, x: Value, sizes: np.ndarray) -> Value:
        aligns, half = bool(call["alignCorners"]), call["halfPixelCenters"] / 2
        for axis, new in enumerate(sizes.tolist(), 1):
            old = x.shape[axis]
            scale = (old - 1) / (new - 1) if aligns and new > 1 else old / new
            places = (np.arange(new) + half) * scale
            places = places - half if is_linear else np.floor(places + aligns / 2)
            distances = abs(np.arange(old)[:, None] - places.clip(0, old - 1))
            x = resampled(x, axis, (1 - distances).clip(min=0))
        return x

    return rule


def _over_time(call: Call, cell: recurrent.Cell, inputs: Value, size: int, states: int) -> Value:
    is_time_major = call["timeMajor"]
    inputs = inputs if is_time_major else inputs.swapaxes(0, 1)
    state = [np.zeros((inputs.shape[1], size), np.float32)] * states
    steps, _ = recurrent.unrolled(cell, inputs, state)
    return steps if is_time_major else steps.swapaxes(0, 1)


def _lstm(call: Call, x: Value, *operands: Any) -> Value:
    """After the input come the four gates' weights, their recurrent ones, peepholes and biases."""
    if operands[0] is None or any(each is not None for each in (*operands[15:17], *operands[19:])):
        raise Unsupported("couples its gates, projects or normalises, which no rule knows")

    def gates(first: int) -> np.ndarray:
        return np.concatenate([operands[first + place] for place in (0, 3, 1, 2)])

    eyes = None if operands[8] is None else np.concatenate([operands[n] for n in (8, 10, 9)])
    squash = activation(call)
    call.dismiss("projClip")
    cell = recurrent.lstm_cell(gates(4).T, (sigmoid, squash, squash), eyes, call["cellClip"])
    return _over_time(call, cell, x @ gates(0).T + gates(11), len(operands[0]), states=2)


def _rnn(call: Call, x: Value, weights: Value, looped: Value, bias: Value, _: Value) -> Value:
    cell = recurrent.simple_cell(looped.T, activation(call))
    return _over_time(call, cell, x @ weights.T + bias, len(weights), states=1)


RULES: dict[str, Rule] = {
    **{name: _convolution(*axes) for name, axes in KERNEL_AXES.items()},
    "TRANSPOSE_CONV": _deconvolution,
    "MAX_POOL_2D": _pooling("max"),
    "AVERAGE_POOL_2D": _pooling("mean"),
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _batch_matmul,
    "RESIZE_BILINEAR": _resizing(is_linear=True),
    "RESIZE_NEAREST_NEIGHBOR": _resizing(is_linear=False),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
}
