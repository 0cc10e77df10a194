"""ONNX Runtime's own converters, with some nodes left in float32."""

import copy
from collections.abc import Collection, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnxruntime.quantization.registry import IntegerOpsRegistry, QDQRegistry, QLinearOpsRegistry
from onnxruntime.transformers.float16 import convert_float_to_float16

from fuzzer.repairs.conversions.converter import FLOAT16_ROOM, Layer, arithmetic
from fuzzer.repairs.files import load_onnx, save_onnx
from fuzzer.repairs.probe import Probe
from fuzzer.targets.onnx.files import captured, load_model, normalised
from fuzzer.targets.onnx.int8 import for_channels, quantize, recipes_for
from mutators.device import Batch

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "Attention")
_PASSIVE = {
    "Relu", "Clip", "MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice",
    "Pad", "Split", "Resize",
}  # fmt: skip


class OnnxInt8:
    precision, suffix = "int8", ".onnx"

    def __init__(self, probe: Probe) -> None:
        self._model = for_channels(load_onnx(probe.original))
        self._recipes = {str(each): each for each in recipes_for(self._model)}
        self.recipes = [name for name, each in self._recipes.items() if not each.is_16_bit]
        self.costly_recipes = [name for name, each in self._recipes.items() if each.is_16_bit]
        self.is_calibrated = not self._recipes[self.recipes[0]].is_dynamic
        kinds = {*QDQRegistry, *QLinearOpsRegistry} if self.is_calibrated else {*IntegerOpsRegistry}
        layers = _layers(self._model, probe, kinds, _PASSIVE if self.is_calibrated else ())
        self.layers = [each for each in layers if self.is_calibrated or each.weights]
        self._ranges: dict[tuple[int, ...], Path] = {}
        self._calibrations: list[Sequence[Batch]] = []  # Holding them keeps their ids unique.

    def out_of_range(self, feeds: Sequence[Batch]) -> set[str]:
        return set()

    def convert(
        self, recipe: str, kept: Collection[str], calibration: Sequence[Batch], path: Path
    ) -> Path:
        self._calibrations.append(calibration)
        ranges = self._ranges.setdefault(tuple(map(id, calibration)), path.with_suffix(".ranges"))
        layers = (each for each in self.layers if each.name in kept)
        nodes = [name for each in layers for name in (each.name, *each.followers)]
        model = copy.deepcopy(self._model)  # The quantizer takes its weights away.
        quantize(model, self._recipes[recipe], iter(calibration), path, nodes, ranges)
        save_onnx(load_model(path), path)
        return path


class OnnxFloat16:
    precision, suffix, is_calibrated = "float16", ".onnx", False

    def __init__(self, probe: Probe) -> None:
        self.recipes = ["float16, with constants held within its range"]
        self.costly_recipes: list[str] = []
        self._model, self._probe = load_onnx(probe.original), probe
        kinds = {node.op_type for node in self._model.graph.node} - {"Constant", "Shape"}
        self.layers = _layers(self._model, probe, kinds, ())

    def out_of_range(self, feeds: Sequence[Batch]) -> set[str]:
        info, nodes = self._probe.model.info, self._model.graph.node
        used = {name for node in nodes for name in (*node.input, *node.output)}
        floats = tuple(name for name in used if name in info and info[name].is_float)
        large = set()
        for feed in feeds:
            for name, values in self._probe.target.run(feed, floats, True).items():
                if abs(values[np.isfinite(values)]).max(initial=0) > FLOAT16_ROOM:
                    large.add(name)
        touching = {node.name for node in nodes if large.intersection([*node.input, *node.output])}
        return touching.intersection(each.name for each in self.layers)

    def convert(
        self, recipe: str, kept: Collection[str], calibration: Sequence[Batch], path: Path
    ) -> Path:
        model = copy.deepcopy(self._model)
        wide = [*kept, *_sources_of(model.graph, kept)]
        model = convert_float_to_float16(model, keep_io_types=True, node_block_list=wide)
        _drop_round_trips(model.graph)
        save_onnx(normalised(model), path)
        return path


def _layers(
    model: Any, probe: Probe, kinds: Collection[str], passive: Collection[str]
) -> list[Layer]:
    """List the nodes of these kinds that compute floats. A `passive` one follows its producer."""
    graph, info = probe.model.graph, probe.model.info
    groups: dict[str, list[Any]] = {}
    group_of: dict[str, list[Any]] = {}
    for node in model.graph.node:
        tensors = [name for name in (*node.input, *node.output) if name in info]
        has_floats = any(info[name].is_float for name in tensors)
        if node.op_type in kinds and has_floats and not graph.varying.isdisjoint(node.output):
            group = group_of.get(node.input[0]) if node.op_type in passive else None
            group = groups.setdefault(node.name, []) if group is None else group
            group.append(node)
            group_of |= dict.fromkeys(node.output, group)

    def sizes(names: Sequence[str]) -> list[int]:
        return [prod(info[name].shape) for name in names if name in info and info[name].is_float]

    return [
        Layer(
            name,
            node.op_type,
            sum(sizes([each for each in node.input if each not in graph.varying])),
            arithmetic(sizes(node.input), sum(sizes(node.output)), node.op_type in _PRODUCTS),
            tuple(each.name for each in followers),
        )
        for name, (node, *followers) in groups.items()
    ]


def _sources_of(graph: Any, kept: Collection[str]) -> Iterator[str]:
    """Name the nodes that compute the kept ones' constants, which must stay as wide as they are."""
    varying = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    for node in graph.node:
        if node.op_type != "Shape" and not varying.isdisjoint([*node.input, *captured(node)]):
            varying.update(node.output)
    needed: set[str] = set()
    for node in reversed(graph.node):
        is_source = not needed.isdisjoint(node.output)
        if is_source:
            yield node.name
        if is_source or node.name in kept:
            needed.update(name for name in node.input if name not in varying)


def _drop_round_trips(graph: Any) -> None:
    """Join nodes that stay in float32. The converter passes each result through float16."""

    def is_cast(node: Any, to: int) -> bool:
        return node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == to

    wide = {e.name for e in (*graph.input, *graph.value_info) if _type(e) == TensorProto.FLOAT}
    narrowed = {
        node.output[0]: node.input[0]
        for node in graph.node
        if is_cast(node, TensorProto.FLOAT16) and node.input[0] in wide
    }
    for node in graph.node:
        if is_cast(node, TensorProto.FLOAT) and node.input[0] in narrowed:
            source = narrowed[node.input[0]]
            node.CopyFrom(onnx.helper.make_node("Identity", [source], node.output, node.name))
    read = {name for node in graph.node for name in (*node.input, *captured(node))}
    for node in [each for each in graph.node if each.output[0] in narrowed.keys() - read]:
        graph.node.remove(node)


def _type(value: Any) -> int:
    return value.type.tensor_type.elem_type
