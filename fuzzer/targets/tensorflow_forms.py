"""The forms of the operations in a TensorFlow graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Operands, Unsupported, Window

_MOVES = (
    "Pad", "PadV2", "MirrorPad", "SpaceToBatchND", "BatchToSpaceND", "SpaceToDepth", "DepthToSpace"
)  # fmt: skip
_FLIPS = {"MatMul": ("transpose_a", "transpose_b")} | dict.fromkeys(
    ("BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")
)


def operation_form(op: Op, native: Any, places: Sequence[int], operands: Operands) -> Form:
    """`places` says which of the native operation's inputs the operands are."""
    x, attribute = operands[0], native.get_attr
    if op.kind in forms.MOVING_KINDS or native.type in _MOVES:
        return forms.Move.of(op, operands, partial(_run_alone, native, places))
    match native.type:
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3":
            flips = list(map(attribute, _FLIPS[native.type]))
            return forms.Contract(forms.matmul_equation(x.ndim, operands[1].ndim, flips))
        case "Einsum" if len(operands) == 2:
            return forms.Contract(attribute("equation").decode())
        case "Conv2D" | "Conv3D" | "DepthwiseConv2dNative":
            return _convolution(native, x, operands[1])
        case "BiasAdd" if _channel_axis(native) == 1:
            return forms.Normalise(1, offset=operands[1])
        case "FusedBatchNorm" | "FusedBatchNormV3" if not attribute("is_training"):
            _, scale, offset, mean, variance = operands
            axis = _channel_axis(native)
            return forms.Normalise(axis, mean, variance, attribute("epsilon"), scale, offset)
        case "MaxPool" | "MaxPool3D" | "AvgPool" | "AvgPool3D":
            window = _window(native, x, range(x.ndim), attribute("ksize"), [1] * x.ndim)
            return forms.Pool(forms.REDUCTIONS[op.kind], window)
        case "Max" | "Sum" | "Mean":
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(operands[1].ravel().tolist()))
        case "LeakyRelu":
            return forms.Leaky(attribute("alpha"))
        case "Relu6":
            return forms.Clip(0, 6)
        case "Atan":
            return forms.Cellwise("atan")
    return forms.plain_form(op)


def _channel_axis(native: Any) -> int:
    return 1 if native.get_attr("data_format").startswith(b"NC") else -1


def _convolution(native: Any, x: np.ndarray, kernel: np.ndarray) -> Form:
    if x.ndim != kernel.ndim:
        raise Unsupported("has several batch axes")
    if native.type == "DepthwiseConv2dNative":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    channel = _channel_axis(native) % x.ndim
    spatial = [axis for axis in range(1, x.ndim) if axis != channel]
    window = _window(native, x, spatial, kernel.shape[:-2], native.get_attr("dilations"))
    return forms.Convolve(np.moveaxis(kernel, (-1, -2), (0, 1)), window, (0, channel, *spatial))


def _window(native: Any, x: np.ndarray, axes: Any, size: Any, all_dilations: Any) -> Window:
    padding = native.get_attr("padding")
    starts = native.get_attr("explicit_paddings")[::2] if padding == b"EXPLICIT" else [0] * x.ndim
    lengths, strides, before, dilations = (
        tuple(each[axis] for axis in axes)
        for each in (x.shape, native.get_attr("strides"), starts, all_dilations)
    )
    if padding == b"SAME":
        return Window.same(lengths, tuple(size), strides, dilations)
    return Window(tuple(size), strides, before, dilations)


def _run_alone(native: Any, places: Sequence[int], operands: Operands) -> Operands:
    given = dict(zip(places, operands, strict=True))
    inputs = [
        tf.constant(given[place] if place in given else tf.get_static_value(tensor))
        for place, tensor in enumerate(native.inputs)
    ]
    names = (each.name for each in native.op_def.attr)
    attributes = tuple(part for name in names for part in (name, native.get_attr(name)))
    results = execute.execute(
        native.type, len(native.outputs), inputs, attributes, context.context()
    )
    return list(map(np.asarray, results))
