"""Let the layers of an ONNX model grow. A layer is an affine node with a constant operand."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

from fuzzer.targets.growth import BOUND, LN2, Growth, parities
from fuzzer.targets.onnx.weights import Weights
from mutators.domain.weights import GAINS, OFFSETS

_UNITS_FIRST = ("Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization")
_UNITS_LAST = ("Gemm", "MatMul", "LayerNormalization", "Gather")
_FILTERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def with_growth(weights: Weights, growth: Growth) -> Any:
    """Give the graph with two more inputs, and the nodes that apply them after each layer."""
    model = copy.deepcopy(weights.model)
    graph, nodes = model.graph, list(weights.model.graph.node)
    named = dict(weights.named)
    for node in (each for each in nodes if each.op_type == "Identity"):  # Of equal weights.
        named |= {node.output[0]: named[node.input[0]]} if node.input[0] in named else {}
    layers = {_name(node): found for node in nodes if (found := _weight(node, named, weights))}
    growth.found = {_name(node): node.output[0] for node in nodes if _name(node) in layers}
    if not (places := growth.places()):
        return weights.model
    del graph.node[:]
    for node in map(copy.deepcopy, nodes):
        added: list[Any] = []
        if (place := places.get(_name(node))) is not None:
            added = list(_growing(node, layers[_name(node)], place, growth.depths[place]))
        graph.node.extend([node, *added])
    fed = next(value for value in graph.input if value.name not in weights.named)
    lengths = fed.type.tensor_type.shape.dim
    batch = (lengths[0].dim_value or None) if len(lengths) > 1 else None
    for name, shape in ((GAINS, [len(places)]), (OFFSETS, [len(places), 2])):
        value = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, *shape])
        graph.input.append(value)
    return model


def _name(node: Any) -> str:
    return node.name or next(iter(node.output), "")


def _weight(node: Any, named: dict[str, Any], weights: Weights) -> Any:
    """Give the constant by which a node multiplies, if it looks trained."""
    if node.op_type not in _UNITS_FIRST + _UNITS_LAST or node.domain:
        return None
    tensor = named.get(node.input[0 if node.op_type == "Gather" else 1])
    if tensor is None or not tensor.dims or (values := weights.array(tensor)).dtype.kind != "f":
        return None
    if node.op_type == "Gather":
        return tensor if values.ndim == 2 and not any(each.i for each in node.attribute) else None
    # A filter bank or a blur has no negative weight, and its result may have to stay positive.
    return None if node.op_type in _FILTERS and values.min() >= 0 < values.max() else tensor


def _units(node: Any, weight: Any) -> int:
    numbers = {each.name: each.i for each in node.attribute}
    if node.op_type == "ConvTranspose":
        return weight.dims[1] * numbers.get("group", 1)
    if node.op_type == "MatMul" and len(weight.dims) == 1:
        return 1
    return weight.dims[0 if node.op_type in _UNITS_FIRST or numbers.get("transB") else -1]


def _growing(node: Any, weight: Any, place: int, depth: int) -> Iterator[Any]:
    """Yield the nodes that follow a layer's, whose result gets another name."""
    result, stem, nodes = node.output[0], f"the growth of {_name(node)}", list[Any]()

    def add(kind: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        names = [
            each
            if isinstance(each, str)
            else add("Constant", value=onnx.numpy_helper.from_array(np.asarray(each)))
            for each in operands
        ]
        name = f"{stem}/{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [output or name], name, **attributes))
        return output or name

    units, shape = _units(node, weight) if depth else 1, [-1] + [1] * depth
    gain = add("Gather", GAINS, np.int64(place), axis=1)
    gain = add("Min", add("Max", gain, np.float32(-BOUND)), np.float32(BOUND))
    gain = add("Reshape", add("Exp", add("Mul", gain, np.float32(LN2))), np.array(shape))
    offsets = add(
        "Gather", add("Gather", OFFSETS, np.int64(place), axis=1), parities(units), axis=1
    )
    if depth:
        shape[1 if node.op_type in _UNITS_FIRST else -1] = units
    offsets = add("Reshape", offsets, np.array(shape))
    if weight.data_type != onnx.TensorProto.FLOAT:
        gain, offsets = (add("Cast", each, to=weight.data_type) for each in (gain, offsets))
    node.output[0] = f"{stem}/before"
    add("Add", add("Mul", node.output[0], gain), offsets, output=result)
    yield from nodes
