"""The forms of ONNX nodes."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
import onnx

from fuzzer.graph import Op, forms
from fuzzer.graph.forms import Form, Native, Operands, Unsupported, Window

_POOLS = {"MaxPool": "max", "AveragePool": "mean"}
_GLOBAL_POOLS = ("GlobalMaxPool", "GlobalAveragePool")
_MOVES = ("Pad", "DepthToSpace", "SpaceToDepth")
_STABLE_VARIANCE_SEEN = 1, 32
"""The first ONNX Runtime whose layer norm is known to be free of cancellation."""


def node_form(
    op: Op, node: Any, operands: Operands, run_alone: Callable[[Operands], Operands]
) -> Form:
    given, values = _attributes(node), iter(operands)
    # By their places in the node, where one that is left out has an empty name.
    placed: list[Any] = [next(values) if name else None for name in node.input]
    x, rest = placed[0], [*placed[1:], None, None]
    native = node.op_type
    if node.domain not in ("", "ai.onnx") or x is None:
        raise Unsupported("is not a standard operation")
    if op.kind in forms.MOVING_KINDS or native in _MOVES:
        return forms.Move.of(op, operands, run_alone)
    if native in _POOLS:
        window = _window(given, x.shape[2:], given["kernel_shape"])
        how: Any = _POOLS[native]
        return forms.Pool(how, window, bool(given.get("count_include_pad")))
    if native in _GLOBAL_POOLS:
        return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(range(2, x.ndim)))
    if native in ("ReduceMax", "ReduceSum", "ReduceMean"):
        axes = given.get("axes", () if rest[0] is None else rest[0].tolist())
        everything = () if given.get("noop_with_empty_axes") else range(x.ndim)
        return forms.Reduce(forms.REDUCTIONS[op.kind], tuple(axes or everything))
    return _weighted(native, given, x, *rest) or forms.plain_form(op)


def node_native(node: Any, runtime_version: str) -> Native:
    version = tuple(map(int, runtime_version.split(".")[:2]))
    return Native.of(node.op_type, _attributes(node), version >= _STABLE_VARIANCE_SEEN)


def _attributes(node: Any) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _weighted(native: str, given: dict[str, Any], x: np.ndarray, *rest: Any) -> Form | None:
    weights, bias = rest[0], 0.0 if rest[1] is None else rest[1]
    match native:
        case "Conv":
            window = _window(given, x.shape[2:], weights.shape[2:])
            return forms.Convolve(weights, window, tuple(range(x.ndim)), bias)
        case "MatMul":
            return forms.Contract(forms.matmul_equation(x.ndim, weights.ndim))
        case "Gemm":
            equation = forms.matmul_equation(2, 2, (given.get("transA"), given.get("transB")))
            bias = np.float64(given.get("beta", 1)) * bias
            return forms.Contract(equation, bias=bias, scale=given.get("alpha", 1.0))
        case "Einsum" if given["equation"].count(b",") == 1:
            return forms.Contract(given["equation"].decode())
        case "BatchNormalization" if not given.get("training_mode"):
            return forms.Normalise(1, rest[2], rest[3], given.get("epsilon", 1e-5), weights, bias)
        case "LeakyRelu":
            return forms.Leaky(given.get("alpha", 0.01))
        case "PRelu":
            return forms.Leaky(weights)
        case "Clip":
            low = given.get("min", -inf) if rest[0] is None else rest[0]
            return forms.Clip(low, given.get("max", inf) if rest[1] is None else rest[1])
        case "Atan":
            return forms.Cellwise("atan")
        case "Dropout" if not np.any(bias):  # Its third operand turns training on.
            return forms.Leaky(1.0)
        case "Dropout":
            raise Unsupported("is in training mode")
    return None


def _window(given: dict[str, Any], lengths: tuple[int, ...], size: Any) -> Window:
    ones = [1] * len(size)
    strides, dilations = (tuple(given.get(key, ones)) for key in ("strides", "dilations"))
    padding = given.get("auto_pad", b"")
    if padding.startswith(b"SAME"):
        return Window.same(lengths, tuple(size), strides, dilations, padding == b"SAME_LOWER")
    before = given.get("pads", [0] * len(size))[: len(size)]
    return Window(tuple(size), strides, tuple(before), dilations)


def single_node_model(model: Any, node: Any, operands: Operands) -> tuple[bytes, dict[str, Any]]:
    """A model that is only that node, and what to feed it."""
    feeds = dict(zip(filter(None, node.input), operands, strict=True))
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(values.dtype), values.shape
        )
        for name, values in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    alone = onnx.helper.make_model(
        onnx.helper.make_graph([node], "node", inputs, outputs),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
    return alone.SerializeToString(), feeds
