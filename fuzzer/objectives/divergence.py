"""The layer at which two versions of one network part ways."""

from bisect import bisect
from collections.abc import Container
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph import Graph
from fuzzer.graph.softmax import logits
from fuzzer.graph.source_lines import source_details
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.overflows import overflowing
from fuzzer.targets.agreement import is_in_a_smaller_unit
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Layout
from fuzzer.targets.windows import TensorWindows
from mutators.device import Batch, flat

_ALIKE = 0.3  # The relative error within which two tensors are the same layer's.
_MOST_TRIED = 64
_WEIGHT_BYTES = 1 << 18
_ROUNDING = 1e-5
_LAYOUTS = ("reshape", "transpose", "identity")
_QDQ = ("QuantizeLinear", "DequantizeLinear")


class Divergence:
    """Layers are paired by their values on a seed, since converters rename and fuse them."""

    def __init__(self, context: ObjectiveContext, other: Model) -> None:
        self._model, self._other = context.model, other
        self._row, self._layers = context.model.row, _layers(context.model)
        self._magnified = _magnified(self._model.graph)
        if all(each.is_whole for each in self._read(self._row)):
            self._pairs  # noqa: B018  A large model's are found only if a finding needs them.

    @cached_property
    def _pairs(self) -> dict[str, tuple[str, Layout]]:
        """For each of the model's tensors, the other's."""
        model, other, pairs = self._model, self._other, {}
        if not (model.graph.ops and other.graph.ops):
            return {}
        own, theirs = self._read(self._row)
        computed = [tensor for tensor in _floats(other) if tensor in other.graph.producers]
        places, reached = {tensor: place for place, tensor in enumerate(computed)}, 0
        by_size: dict[int, list[str]] = {}
        for tensor in computed:
            by_size.setdefault(prod(other.info[tensor].shape), []).append(tensor)
        for tensor in (each for each in _floats(model) if each in self._layers and own[each].any()):
            values, same = own[tensor], other.graph.layers.get(self._layers[tensor], "")
            fitting = by_size.get(values.size, [])
            found = _closest(values, theirs, [same] if same in fitting else [])
            if fitting and not found:  # Converters keep the order, so it is near the last match.
                near = bisect(fitting, reached, key=places.__getitem__) - _MOST_TRIED // 2
                first = max(0, min(near, len(fitting) - _MOST_TRIED))
                at_hand = theirs.near(computed[reached])
                tried = [each for each in fitting[first : first + _MOST_TRIED] if each in at_hand]
                found = _closest(values, theirs, tried)
            if found:
                (twin, layout), reached = found, places[found[0]]
                if self._may_mix_units(tensor):
                    twin = _once_rounded(other.graph, twin, places)
                pairs[tensor] = twin, layout
        return pairs

    def details(self, row: Batch) -> dict[str, Any]:
        """Give the layer at fault, and the operations of the other model that overflow."""
        overflows = overflowing(self._other, row)
        return self._at_fault(row) | ({"overflows": overflows} if overflows else {})

    def _at_fault(self, row: Batch) -> dict[str, Any]:
        """Give the first layer that overflows, or else the one that adds the most relative
        error."""
        if len(self._pairs) < 2:
            return {}
        own, theirs = self._read(row)
        tensors, pairs = list(self._pairs), self._pairs.items()
        errors = np.array([self._error(a, own, way.forward(theirs[b])) for a, (b, way) in pairs])
        if not np.isfinite(errors).all():
            return self._blamed(tensors[np.isfinite(errors).argmin()])
        added = np.diff(np.maximum.accumulate(errors), prepend=0)
        place = np.where([each in self._magnified for each in tensors], -1, added).argmax()
        if errors[place] < _ROUNDING:
            return {}
        return self._blamed(tensors[place]) | {"layer_error": float(f"{errors[place]:.3g}")}

    def _blamed(self, tensor: str) -> dict[str, Any]:
        """Name the layer that computed a tensor, and not one that only rearranged it."""
        producers = self._model.graph.producers
        while (
            producers[tensor].kind.lower() in _LAYOUTS
            and producers[tensor].inputs[0] in self._pairs
        ):
            tensor = producers[tensor].inputs[0]
        return {"layer": self._layers[tensor], **source_details(producers[tensor].source)}

    def _may_mix_units(self, tensor: str) -> bool:
        graph = self._model.graph
        return graph.producers[tensor].kind == "concat" or tensor in graph.outputs.values()

    def _error(self, tensor: str, own: TensorWindows, theirs: np.ndarray) -> float:
        """Give a tensor's relative error.

        Where columns have different units it is the worst unit's, since one scale for all can
        wipe out the least.
        """
        values, units = own[tensor].ravel(), self._units(tensor, own)
        if units is None:
            return _error(values, theirs)
        each_unit = (units == unit for unit in np.unique(units))
        return float(np.max([_error(values[m], theirs.ravel()[m]) for m in each_unit]))

    def _units(self, tensor: str, own: TensorWindows) -> np.ndarray | None:
        """Number each element by its part of a concatenation, or by its usual size in an output."""
        model, values = self._model, own[tensor]
        op = model.graph.producers[tensor]
        joined = [t for t in op.inputs if op.kind == "concat" and t in model.graph.varying]
        parts = [own[t] for t in joined if t in own and own[t].ndim == values.ndim]
        if len(parts) == len(op.inputs) > 1:
            axis = int(np.argmax(np.not_equal(parts[0].shape, values.shape)))
            numbers = [np.full(part.shape, number) for number, part in enumerate(parts)]
            return np.concatenate(numbers, axis).ravel()
        for name, usual in model.usual_outputs.items():
            if model.graph.outputs.get(name) == tensor and tensor not in self._magnified:
                rows = flat(usual)
                if rows.shape[1] == values.size:
                    return is_in_a_smaller_unit(abs(np.vstack([rows, flat(values)])).max(axis=0))
        return None

    def _read(self, row: Batch) -> tuple[TensorWindows, TensorWindows]:
        return _tensors(self._model, row), _tensors(self._other, row)


def _layers(model: Model) -> dict[str, str]:
    """Name the layer of each tensor that ends one, and of the logits and what follows them."""
    graph = model.graph
    ends = (tensor for tensor in graph.downstream(logits(graph)) if tensor in graph.producers)
    layers = {tensor: graph.producers[tensor].layer for tensor in ends}
    named = {tensor: layer for layer, tensor in reversed(graph.layers.items())}
    return {tensor: layer for tensor, layer in (layers | named).items() if layer}


def _magnified(graph: Graph) -> set[str]:
    """Find the tensors in which a final softmax magnifies a difference that it did not make."""
    ends = logits(graph)
    after = graph.downstream(ends) - set(ends)
    return {tensor for tensor in after if graph.producers[tensor].kind != "concat"}


def _once_rounded(graph: Graph, tensor: str, floats: Container[str]) -> str:
    """Follow a tensor through the operations that quantize it."""
    for first in graph.consumers.get(tensor, ()):
        for second in graph.consumers.get(first.outputs[0], ()):
            if (first.kind, second.kind) == _QDQ and second.outputs[0] in floats:
                return second.outputs[0]
    return tensor


def _tensors(model: Model, row: Batch) -> TensorWindows:
    def read(names: list[str]) -> Batch:
        found = model.attempt(row, names, as_written=True)
        return {t: model.device.fetch(found[t]) for t in names if t in model.graph.varying}

    graph = model.graph
    computed = (t for t in graph.producers if t not in graph.varying)
    weights = {t for t in computed if model.bytes_of([t]) >= _WEIGHT_BYTES}  # Cast or dequantized.
    names = (t for t in graph.tensors if t in model.info and t not in weights)
    return TensorWindows(model, names, read)


def _floats(model: Model) -> list[str]:
    varying = (t for t in model.graph.tensors if t in model.graph.varying and t in model.info)
    return [tensor for tensor in varying if model.info[tensor].is_float]


def _closest(
    values: np.ndarray, theirs: TensorWindows, tried: list[str]
) -> tuple[str, Layout] | None:
    """Give the tensor that is most alike, and the last of equals."""
    options = [
        (_error(values, layout.forward(theirs[tensor])), -place, tensor, layout)
        for place, tensor in enumerate(tried)
        for layout in _layouts(theirs[tensor].shape[1:], values.shape[1:])
    ]
    alike = [each for each in options if each[0] < _ALIKE]
    return min(alike, key=lambda each: each[:2])[2:] if alike else None


def _layouts(given: tuple[int, ...], wanted: tuple[int, ...]) -> list[Layout]:
    rank = sum(length != 1 for length in given)
    return [Layout(given, (prod(wanted),), axes) for axes in ((), *Layout.channel_moves(rank))]


def _error(own: np.ndarray, theirs: np.ndarray) -> float:
    own, theirs = own.ravel(), theirs.ravel()
    kept = np.isfinite(own)
    with np.errstate(all="ignore"):
        return float(np.linalg.norm((own - theirs)[kept]) / (np.linalg.norm(own[kept]) + 1e-30))
