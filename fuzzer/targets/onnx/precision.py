"""Reduced precision for ONNX. The CPU provider computes float16 graphs in float32, which hides
overflow, so each result is rounded by a pair of casts instead."""

import copy
from typing import Any

import onnx
import onnx.version_converter
from onnx import TensorProto, helper

_EXACT = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat", "Slice",
    "Split", "Gather", "Identity", "Dropout", "Relu", "MaxPool", "Neg", "Abs",
}  # fmt: skip
_AUTOCAST = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN"}
_STAY_WIDE = {"Resize", "Upsample", "QuantizeLinear", "DequantizeLinear"}  # Their scales.
_KEEP_THEIR_TYPE = {
    "Cast", "CastLike", "Constant", "ConstantOfShape", "Shape", "Size", "If", "Loop", "Scan",
    "DequantizeLinear", "RandomNormalLike", "RandomUniformLike", "Identity", "Reshape", "Gather",
}  # fmt: skip
_FIRST_WITH_BFLOAT16 = 13


def with_rounding(model: Any, precision: str) -> Any:
    narrow = "bfloat16" if precision == "bfloat16" else "float16"
    opset = next(each.version for each in model.opset_import if not each.domain)
    if narrow == "bfloat16" and opset < _FIRST_WITH_BFLOAT16:
        model = onnx.version_converter.convert_version(model, _FIRST_WITH_BFLOAT16)
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.input, *typed.value_info, *typed.output)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    nodes: list[Any] = []
    rounded: dict[str, str] = {}

    def round_into(result: str, source: str, layer: str) -> str:
        steps = (source, f"{result}/{narrow}", narrow), (f"{result}/{narrow}", result, "float")
        for before, after, kind in steps:
            to = getattr(TensorProto, kind.upper())
            nodes.append(helper.make_node("Cast", [before], [after], f"{layer}/{kind}", to=to))
        return result

    for node in graph.node:
        is_narrow = node.op_type in _AUTOCAST or (
            precision != "autocast" and node.op_type not in {*_EXACT, *_STAY_WIDE, "Constant"}
        )
        for slot, name in enumerate(node.input if is_narrow else ()):
            if name in floats and name not in rounded:
                rounded[name] = round_into(f"{name}/rounded", name, f"operand {name}")
            node.input[slot] = rounded.get(name, name)
        nodes.append(node)
        node.name = node.name or node.output[0]
        for slot, name in enumerate(node.output):
            if is_narrow and name in floats:
                node.output[slot] = f"{name}/wide"
                rounded[name] = round_into(name, f"{name}/wide", node.name + "'" * slot)
            elif node.op_type in _EXACT and name in floats:
                operands = floats.intersection(node.input)
                if all(rounded.get(each) == each for each in operands):
                    rounded[name] = name
    kept = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(kept)
    return model


def with_float16_results(model: Any) -> Any | None:
    """Give a copy of a model that computes in float16, in which each such result is really
    rounded. What it computes in float32 stays so. None if it computes nothing in float16."""
    graph, half = model.graph, TensorProto.FLOAT16
    casts = (each.i for node in graph.node if node.op_type == "Cast" for each in node.attribute)
    given = (each.type.tensor_type.elem_type for each in graph.input)
    if half not in (*casts, *given, *(each.data_type for each in graph.initializer)):
        return None
    typed = onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.input, *typed.value_info, *typed.output)
    halves = {each.name for each in values if each.type.tensor_type.elem_type == half}
    halves |= {each.name for each in graph.initializer if each.data_type == half}
    nodes, widened = [], set()
    for node in map(copy.deepcopy, graph.node):
        nodes.append(node)
        is_half = not halves.isdisjoint(node.output)
        if not is_half or node.op_type in _KEEP_THEIR_TYPE or "Sequence" in node.op_type:
            continue
        node.name = node.name or node.output[0]
        for slot, name in enumerate(node.input):
            if name in halves:
                node.input[slot] = wide = f"{name}/float"
                if name not in widened:
                    cast = helper.make_node("Cast", [name], [wide], wide, to=TensorProto.FLOAT)
                    nodes.insert(-1, cast)
                widened.add(name)
        for slot, name in enumerate(node.output):
            if name in halves:
                node.output[slot], layer = f"{name}/wide", node.name + "'" * slot + "/float16"
                nodes.append(helper.make_node("Cast", [f"{name}/wide"], [name], layer, to=half))
    if not widened:
        return None
    model = copy.deepcopy(model)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
