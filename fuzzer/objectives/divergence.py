"""The layer at which two versions of one network part ways."""

from bisect import bisect
from math import prod
from typing import Any

import numpy as np

from fuzzer.graph.softmax import logits
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Layout
from mutators.device import Batch

_ALIKE = 0.3  # The relative error within which two tensors are the same layer's.
_MOST_TRIED = 64
_ROUNDING = 1e-5


class Divergence:
    """Layers are paired by their values on a seed, since converters rename and fuse them."""

    def __init__(self, context: ObjectiveContext, other: Model) -> None:
        self._model, self._other = context.model, other
        self._pairs: dict[str, tuple[str, str, Layout]] = {}
        if not (self._model.graph.ops and other.graph.ops):
            return
        own, theirs = self._read(context.model.row)
        places = {t: place for place, t in enumerate(theirs) if t in other.graph.producers}
        by_size: dict[int, list[str]] = {}
        for tensor in places:
            by_size.setdefault(theirs[tensor].size, []).append(tensor)
        layers, reached = _layers(self._model), 0
        for tensor in (each for each in own if each in layers and own[each].any()):
            values, same = own[tensor], other.graph.layers.get(layers[tensor], "")
            is_namesake = same in places and theirs[same].size == values.size
            found = _closest(values, theirs, [same] if is_namesake else [])
            if not found:  # Converters keep the order, so it lies near the last layer's match.
                fitting = by_size.get(values.size, [])
                near = bisect(fitting, reached, key=places.__getitem__) - _MOST_TRIED // 2
                first = max(0, min(near, len(fitting) - _MOST_TRIED))
                found = _closest(values, theirs, fitting[first : first + _MOST_TRIED])
            if found:
                self._pairs[layers[tensor]], reached = (tensor, *found), places[found[0]]

    def details(self, row: Batch) -> dict[str, Any]:
        """Give the first layer that overflows, or else the one that adds the most relative
        error."""
        if len(self._pairs) < 2:
            return {}
        own, theirs = self._read(row)
        pairs = self._pairs.values()
        errors = np.array(
            [self._error(a, own, layout.forward(theirs[b])) for a, b, layout in pairs]
        )
        layers = list(self._pairs)
        if not np.isfinite(errors).all():
            return {"layer": layers[np.isfinite(errors).argmin()]}
        place = np.diff(np.maximum.accumulate(errors), prepend=0).argmax()
        if errors[place] < _ROUNDING:
            return {}
        return {"layer": layers[place], "layer_error": float(f"{errors[place]:.3g}")}

    def _error(self, tensor: str, own: Batch, theirs: np.ndarray) -> float:
        """Give a tensor's relative error.

        That of a concatenation is its worst part's, since one scale for all can wipe out the least.
        """
        op, values = self._model.graph.producers[tensor], own[tensor]
        parts = [own[t] for t in op.inputs if t in own and own[t].ndim == values.ndim]
        if op.kind != "concat" or len(parts) < max(len(op.inputs), 2):
            return _error(values, theirs)
        axis = int(np.argmax(np.not_equal(parts[0].shape, values.shape)))
        ends = np.cumsum([part.shape[axis] for part in parts[:-1]])
        both = (np.split(each.reshape(values.shape), ends, axis) for each in (values, theirs))
        return float(np.max(list(map(_error, *both))))

    def _read(self, row: Batch) -> tuple[Batch, Batch]:
        return _floats(self._model, row), _floats(self._other, row)


def _layers(model: Model) -> dict[str, str]:
    """Name the layer of each tensor.

    A final softmax would magnify any difference, so its logits stand for it.
    """
    graph, ends = model.graph, logits(model.graph)
    after = graph.downstream(ends) - set(ends)
    layers = {tensor: graph.producers[tensor].layer for tensor in ends if tensor in graph.producers}
    named = {
        tensor: layer for layer, tensor in reversed(graph.layers.items()) if tensor not in after
    }
    return {tensor: layer for tensor, layer in (layers | named).items() if layer}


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
    flat = (prod(wanted),)
    return [Layout(given, flat, axes) for axes in ((), *Layout.channel_moves(rank))]


def _error(own: np.ndarray, theirs: np.ndarray) -> float:
    own, theirs = own.ravel(), theirs.ravel()
    kept = np.isfinite(own)
    with np.errstate(all="ignore"):
        return float(np.linalg.norm((own - theirs)[kept]) / (np.linalg.norm(own[kept]) + 1e-30))
