"""The layer at which two versions of one network part ways."""

from bisect import bisect
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph import Graph
from fuzzer.graph.softmax import logits
from fuzzer.graph.source_lines import source_details
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.targets.agreement import is_in_a_smaller_unit
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Layout
from mutators.device import Batch, flat

_ALIKE = 0.3  # The relative error within which two tensors are the same layer's.
_MOST_TRIED = 64
_ROUNDING = 1e-5
_LAYOUTS = ("reshape", "transpose", "identity")
_QDQ = ("QuantizeLinear", "DequantizeLinear")


class Divergence:
    """Layers are paired by their values on a seed, since converters rename and fuse them."""

    def __init__(self, context: ObjectiveContext, other: Model) -> None:
        self._model, self._other = context.model, other
        self._pairs: dict[str, tuple[str, Layout]] = {}
        """For each of the model's tensors, the other's."""
        if not (self._model.graph.ops and other.graph.ops):
            return
        own, theirs = self._read(context.model.row)
        places = {t: place for place, t in enumerate(theirs) if t in other.graph.producers}
        by_size: dict[int, list[str]] = {}
        for tensor in places:
            by_size.setdefault(theirs[tensor].size, []).append(tensor)
        self._layers, reached = _layers(self._model), 0
        self._magnified = _magnified(self._model.graph)
        for tensor in (each for each in own if each in self._layers and own[each].any()):
            values, same = own[tensor], other.graph.layers.get(self._layers[tensor], "")
            is_namesake = same in places and theirs[same].size == values.size
            found = _closest(values, theirs, [same] if is_namesake else [])
            if not found:  # Converters keep the order, so it lies near the last layer's match.
                fitting = by_size.get(values.size, [])
                near = bisect(fitting, reached, key=places.__getitem__) - _MOST_TRIED // 2
                first = max(0, min(near, len(fitting) - _MOST_TRIED))
                found = _closest(values, theirs, fitting[first : first + _MOST_TRIED])
            if found:
                (twin, layout), reached = found, places[found[0]]
                if self._may_mix_units(tensor):
                    twin = _once_rounded(other.graph, twin, theirs)
                self._pairs[tensor] = twin, layout

    def details(self, row: Batch) -> dict[str, Any]:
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

    def _error(self, tensor: str, own: Batch, theirs: np.ndarray) -> float:
        """Give a tensor's relative error.

        Where columns have different units it is the worst unit's, since one scale for all can
        wipe out the least.
        """
        values, units = own[tensor].ravel(), self._units(tensor, own)
        if units is None:
            return _error(values, theirs)
        each_unit = (units == unit for unit in np.unique(units))
        return float(np.max([_error(values[m], theirs.ravel()[m]) for m in each_unit]))

    def _units(self, tensor: str, own: Batch) -> np.ndarray | None:
        """Number each element by its part of a concatenation, or by its usual size in an output."""
        model, values = self._model, own[tensor]
        op = model.graph.producers[tensor]
        parts = [own[t] for t in op.inputs if t in own and own[t].ndim == values.ndim]
        if op.kind == "concat" and len(parts) == len(op.inputs) > 1:
            axis = int(np.argmax(np.not_equal(parts[0].shape, values.shape)))
            numbers = [np.full(part.shape, number) for number, part in enumerate(parts)]
            return np.concatenate(numbers, axis).ravel()
        for name, usual in model.usual_outputs.items():
            if model.graph.outputs.get(name) == tensor and tensor not in self._magnified:
                rows = flat(model.device.fetch(usual))
                if rows.shape[1] == values.size:
                    return is_in_a_smaller_unit(abs(np.vstack([rows, flat(values)])).max(axis=0))
        return None

    def _read(self, row: Batch) -> tuple[Batch, Batch]:
        return _floats(self._model, row), _floats(self._other, row)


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


def _once_rounded(graph: Graph, tensor: str, floats: Batch) -> str:
    """Follow a tensor through the operations that quantize it."""
    for first in graph.consumers.get(tensor, ()):
        for second in graph.consumers.get(first.outputs[0], ()):
            if (first.kind, second.kind) == _QDQ and second.outputs[0] in floats:
                return second.outputs[0]
    return tensor


def _floats(model: Model, row: Batch) -> Batch:
    names = [tensor for tensor in model.graph.tensors if tensor in model.info]
    found = model.attempt(row, names, as_written=True)
    floats = (t for t in names if t in model.graph.varying and model.info[t].is_float)
    return {t: model.device.fetch(found[t]) for t in floats}


def _closest(values: np.ndarray, theirs: Batch, tried: list[str]) -> tuple[str, Layout] | None:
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
