"""The forms of the operations in a TensorFlow graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Attributes, Form, Kernel, Native, Operands, Unsupported, Window
from fuzzer.targets.tensorflow import compat

_MOVES = (
    "Pad", "PadV2", "MirrorPad", "SpaceToBatchND", "BatchToSpaceND", "SpaceToDepth", "DepthToSpace"
)  # fmt: skip
_SHOWN_BY_SHAPES = ("N", "keep_dims", "shape")
_FLIPS = {"MatMul": ("transpose_a", "transpose_b")} | dict.fromkeys(
    ("BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")
)


def operation_form(op: Op, native: Any, places: Sequence[int], operands: Operands) -> Form:
    """Give an operation's form.

    `places` says which of the native operation's inputs the operands are.
    """
    run_alone = partial(_run_alone, native, places)
    if op.kind in forms.MOVING_KINDS or native.type in _MOVES:
        return forms.Move.of(op, operands, run_alone)
    if native.type == "IdentityN":  # It wraps a function that has its own gradient, such as a SiLU.
        return forms.Move(list, tuple(range(len(operands))))
    if native.type == "ResizeNearestNeighbor":
        return forms.Move(run_alone)
    if native.type in ("ResizeBilinear", "ResizeBicubic"):
        return forms.Resample(run_alone)
    given = _attributes(native)
    form = _with_attributes(op, native.type, given, operands, run_alone) or forms.plain_form(op)
    given.require_all_read()
    return form


def operation_native(native: Any, places: Sequence[int]) -> Native:
    return Native.of(native.type, _attributes(native), partial(_run_alone, native, places))


def _attributes(native: Any) -> Attributes:
    """Collect the attributes that a rule must read.

    Every rule is written for the defaults, and the operands show their types and number.
    """
    declared, stored = native.op_def.attr, native.node_def.attr
    given = Attributes({each.name: native.get_attr(each.name) for each in declared})
    for each in declared:
        is_default = each.HasField("default_value") and stored[each.name] == each.default_value
        if is_default or "type" in each.type or each.name in _SHOWN_BY_SHAPES:
            given.dismiss(each.name)
    return given


def _with_attributes(
    op: Op, native: str, given: Attributes, operands: Operands, run_alone: Kernel
) -> Form | None:
    x = operands[0]
    match native:
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3":
            given.dismiss("grad_a", "grad_b", "grad_x", "grad_y")  # Hints for a compiler.
            flips = list(map(given.get, _FLIPS[native]))
            return forms.Contract(forms.matmul_equation(x.ndim, operands[1].ndim, flips))
        case "Einsum" if len(operands) == 2:
            return forms.Contract(given["equation"].decode())
        case "Conv2D" | "Conv3D" | "DepthwiseConv2dNative":
            return _convolution(native, given, x, operands[1])
        case "Conv2DBackpropInput" | "Conv3DBackpropInputV2":
            # The gradient of a convolution, whose operand has the shape that is given first.
            plain = _convolution(native, given, np.broadcast_to(0, tuple(x)), operands[1])
            return replace(
                forms.Convolve.transposed(plain.kernel, 1, plain.window, plain.axes), operand=2
            )
        case "BiasAdd" if _channel_axis(given) == 1:
            return forms.Normalise(1, offset=operands[1])
        case "FusedBatchNorm" | "FusedBatchNormV3":
            if given["is_training"]:
                raise Unsupported("uses the statistics of its batch")
            given.dismiss("exponential_avg_factor")
            _, scale, offset, mean, variance = operands
            axis = _channel_axis(given)
            return forms.Normalise(axis, mean, variance, given["epsilon"], scale, offset)
        case "MaxPool" | "MaxPool3D" | "AvgPool" | "AvgPool3D":
            given.dismiss("data_format")  # Its sizes and strides are in that order too.
            window = _window(given, x, range(x.ndim), given["ksize"], [1] * x.ndim)
            return forms.Pool.of(forms.REDUCTIONS[op.kind], window, x, run_alone)
        case "Max" | "Sum" | "Mean":
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(operands[1].ravel().tolist()))
        case "LeakyRelu":
            return forms.Leaky(given["alpha"])
        case "Relu6":
            return forms.Clip(0, 6)
        case "Elu":
            return forms.Curve.elu()
        case "Selu":
            return forms.Curve.elu(forms.SELU_ALPHA, forms.SELU_SCALE)
        case "Atan":
            return forms.Elementwise("atan")
    return None


def _channel_axis(given: Attributes) -> int:
    return 1 if given["data_format"].startswith(b"NC") else -1


def _convolution(
    native: str, given: Attributes, x: np.ndarray, kernel: np.ndarray
) -> forms.Convolve:
    if x.ndim != kernel.ndim:
        raise Unsupported("has several batch axes")
    if native == "DepthwiseConv2dNative":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    given.dismiss("use_cudnn_on_gpu")
    channel = _channel_axis(given) % x.ndim
    spatial = [axis for axis in range(1, x.ndim) if axis != channel]
    window = _window(given, x, spatial, kernel.shape[:-2], given["dilations"])
    return forms.Convolve(np.moveaxis(kernel, (-1, -2), (0, 1)), window, (0, channel, *spatial))


def _window(given: Attributes, x: np.ndarray, axes: Any, size: Any, all_dilations: Any) -> Window:
    padding = given["padding"]
    starts = given["explicit_paddings"][::2] if padding == b"EXPLICIT" else [0] * x.ndim
    lengths, strides, before, dilations = (
        tuple(each[axis] for axis in axes)
        for each in (x.shape, given["strides"], starts, all_dilations)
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
    return list(map(np.asarray, compat.run_operation(native, inputs)))
