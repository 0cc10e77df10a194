"""The forms of ONNX nodes."""

from math import inf, prod
from typing import Any

import numpy as np
import onnx
import onnxruntime

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import (
    Attributes,
    Form,
    Kernel,
    Native,
    NoForm,
    Operands,
    Unsupported,
    Window,
)
from fuzzer.targets.onnx.recurrent_forms import GATES, recurrent_form

_MOVES = ("Pad", "DepthToSpace", "SpaceToDepth")
_STABLE_VARIANCE_SEEN = 1, 32
"""The first ONNX Runtime whose layer norm is known to be free of cancellation."""


def has_stable_variance() -> bool:
    return tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= _STABLE_VARIANCE_SEEN


def node_form(op: Op, node: Any, operands: Operands, run_alone: Kernel) -> Form:
    if node.domain not in ("", "ai.onnx") or not next(iter(node.input), None):
        raise Unsupported("is not a standard operation")
    if op.kind in forms.MOVING_KINDS or node.op_type in _MOVES:
        return forms.Move.of(op, operands, run_alone)
    if node.op_type in ("Resize", "Upsample"):
        is_copied = _attributes(node).get("mode", b"nearest") == b"nearest"
        if not is_copied and _attributes(node).get("extrapolation_value"):
            raise Unsupported("has a rule only where 'extrapolation_value' is 0")
        return forms.Move(run_alone) if is_copied else forms.Resample(run_alone)
    # Further operands go by their places in the node, where one that is left out has no name.
    places = (place for place, name in enumerate(node.input) if name)
    further = {f"operand {place}": each for place, each in zip(places, operands, strict=False)}
    x = further.pop("operand 0")
    given = Attributes(_attributes(node) | further)
    form = (
        _pooling(op, node.op_type, given, x, run_alone)
        or _with_attributes(node, given, x)
        or _composite(node, given, x)
    )
    if form is None:
        form = forms.plain_form(op)
        given.dismiss(*further)
    given.dismiss(*_shown_by_result(node))
    given.require_all_read()
    return form


def node_native(node: Any, run_alone: Kernel) -> Native:
    given = Attributes(_attributes(node))
    given.dismiss(*_shown_by_result(node))
    return Native.of(node.op_type, given, run_alone, has_stable_variance())


def _attributes(node: Any) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _shown_by_result(node: Any) -> tuple[str, ...]:
    """Name the attributes that the result already shows.

    A cast's other attributes concern only 8-bit floats.
    """
    return ("to", "saturate", "round_mode") if node.op_type == "Cast" else ("keepdims",)


def _pooling(op: Op, native: str, given: Attributes, x: np.ndarray, run: Kernel) -> Form | None:
    match native:
        case "MaxPool" | "AveragePool":
            # These decide the result's shape, a mean's divisors, and positions that go unused.
            given.dismiss("ceil_mode", "count_include_pad", "storage_order")
            window = _window(given, x.shape[2:], given["kernel_shape"])
            return forms.Pool.of("max" if native == "MaxPool" else "mean", window, x, run)
        case "GlobalMaxPool" | "GlobalAveragePool":
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(range(2, x.ndim)))
        case "ReduceMax" | "ReduceSum" | "ReduceMean":
            axes = np.ravel(given.get("axes", given.get("operand 1", ()))).tolist()
            axes = sorted({axis % x.ndim for axis in axes})
            everything = () if given.get("noop_with_empty_axes") else range(x.ndim)
            return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(axes or everything))
    return None


def _with_attributes(node: Any, given: Attributes, x: np.ndarray) -> Form | None:
    match node.op_type:
        case "Conv":
            given.dismiss("group", "kernel_shape")  # The kernel's own shape shows both.
            kernel, bias = given["operand 1"], given.get("operand 2", 0.0)
            window = _window(given, x.shape[2:], kernel.shape[2:], is_convolution=True)
            return forms.Convolve(kernel, window, tuple(range(x.ndim)), bias)
        case "ConvTranspose":
            return _transposed(given, x)
        case "MatMul":
            return forms.Contract(forms.matmul_equation(x.ndim, given["operand 1"].ndim))
        case "Gemm":
            given.dismiss("operand 1")
            equation = forms.matmul_equation(2, 2, (given.get("transA"), given.get("transB")))
            bias = np.float64(given.get("beta", 1)) * given.get("operand 2", 0.0)
            return forms.Contract(equation, bias=bias, scale=given.get("alpha", 1.0))
        case "Einsum" if len(node.input) == 2:
            given.dismiss("operand 1")
            return forms.Contract(given["equation"].decode())
        case "BatchNormalization":
            if given.get("training_mode") or len(node.output) > 1:
                raise Unsupported("uses the statistics of its batch")
            if not given.get("spatial", 1):
                raise Unsupported("has statistics for each position, as 'spatial' is 0")
            given.dismiss("momentum")
            scale, offset, mean, variance = (given[f"operand {n}"] for n in range(1, 5))
            return forms.Normalise(1, mean, variance, given.get("epsilon", 1e-5), scale, offset)
        case "LeakyRelu":
            return forms.Leaky(given.get("alpha", 0.01))
        case "PRelu":
            return forms.Leaky(given["operand 1"])
        case "Clip":
            low = given.get("operand 1", given.get("min", -inf))
            return forms.Clip(low, given.get("operand 2", given.get("max", inf)))
        case "Cast" if given["to"] == onnx.TensorProto.STRING:
            raise Unsupported("gives text")
        case "Atan":
            return forms.Elementwise("atan")
        case "Gelu":
            return forms.gelu_form(given.get("approximate", b"none").decode())
        case "Dropout":
            if np.any(given.get("operand 2")):
                raise Unsupported("is in training mode")
            given.dismiss("operand 1", "ratio", "seed")
            return forms.Leaky(1.0)
    return None


def _composite(node: Any, given: Attributes, x: np.ndarray) -> Form | None:
    match node.op_type:
        case "Elu":
            return forms.Curve.elu(given.get("alpha", 1.0))
        case "Selu":
            alpha = given.get("alpha", forms.SELU_ALPHA)
            return forms.Curve.elu(alpha, given.get("gamma", forms.SELU_SCALE))
        case "Celu":
            return forms.Curve.elu(alpha := given.get("alpha", 1.0), inner=1 / alpha)
        case "Swish":
            return forms.Curve("silu", alpha := given.get("alpha", 1.0), 1 / alpha)
        case "HardSigmoid":
            return forms.Curve("unit clip", given.get("alpha", 0.2), shift=given.get("beta", 0.5))
        case "LayerNormalization" | "RMSNormalization":
            if given.get("stash_type", 1) != 1:
                raise Unsupported("has a rule only where 'stash_type' is float32")
            count, is_centred = prod(x.shape[given.get("axis", -1) :]), node.op_type[0] == "L"
            weights = given["operand 1"], given.get("operand 2", 0.0)
            traits = is_centred, has_stable_variance() or not is_centred
            return forms.Standardise(count, given.get("epsilon", 1e-5), *weights, *traits)
        case "InstanceNormalization":
            scale, offset = (given[f"operand {n}"].reshape(-1, *[1] * (x.ndim - 2)) for n in (1, 2))
            return forms.Standardise(prod(x.shape[2:]), given.get("epsilon", 1e-5), scale, offset)
        case kind if kind in GATES:
            return recurrent_form(node, given, len(x))
    return None


def _transposed(given: Attributes, x: np.ndarray) -> Form:
    given.dismiss("kernel_shape", "output_padding")  # The shapes show both.
    kernel, padding = given["operand 1"], given.get("auto_pad") or b"NOTSET"
    if padding not in (b"NOTSET", b"VALID") or "output_shape" in given:
        raise NoForm("has no rule unless its padding is given in 'pads'")
    window, bias = _window(given, x.shape[2:], kernel.shape[2:]), given.get("operand 2", 0.0)
    axes = tuple(range(x.ndim))
    return forms.Convolve.transposed(kernel, given.get("group", 1), window, axes, bias)


def _window(
    given: Attributes, lengths: tuple[int, ...], size: Any, is_convolution: bool = False
) -> Window:
    ones = [1] * len(size)
    strides, dilations = (tuple(given.get(key, ones)) for key in ("strides", "dilations"))
    padding = given.get("auto_pad") or b"NOTSET"
    before = given.get("pads", [0] * len(size))[: len(size)]
    if padding == b"VALID":
        before = [0] * len(size)
    elif padding != b"NOTSET":
        # ONNX Runtime departs from the standard: its total leaves out the dilation, is negative
        # where the stride passes the window (by one less in a Conv), and is halved toward zero.
        totals = np.add(size, (np.subtract(lengths, 1) // strides) * strides) - lengths
        totals += (totals < 0) * is_convolution
        before = np.trunc((totals + (padding == b"SAME_LOWER")) / 2).astype(int).tolist()
    return Window(tuple(size), strides, tuple(before), dilations)
