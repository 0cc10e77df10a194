"""The layer at which two versions of one network part ways."""

from math import prod
from typing import Any

import numpy as np

from fuzzer.graph.softmax import logits
from fuzzer.objectives.subject import Subject
from fuzzer.targets.model import Model
from fuzzer.targets.pairing import Layout
from mutators.device import Batch, take_rows

_ALIKE = 0.3  # The relative error within which two tensors are the same layer's.
_MOST_TRIED = 64
_ROUNDING = 1e-5


class Divergence:
    """Layers are paired by their values on a seed, since converters rename and fuse them."""

    def __init__(self, subject: Subject, other: Model) -> None:
        self._model, self._other = subject.model, other
        self._pairs: dict[str, tuple[str, str, Layout]] = {}
        if not (self._model.graph.ops and other.graph.ops):
            return
        own, theirs = self._read(take_rows(subject.seeds, slice(1)))
        ahead = [t for t in theirs if t in other.graph.producers]
        layers = _layers(self._model)
        for tensor in (each for each in own if each in layers and own[each].any()):
            fitting = [t for t in ahead if theirs[t].size == own[tensor].size][:_MOST_TRIED]
            options = [
                (_error(own[tensor], layout.forward(theirs[t])), -place, t, layout)
                for place, t in enumerate(fitting)
                for layout in _layouts(theirs[t].shape[1:], own[tensor].shape[1:])
            ]
            if (same := other.graph.layers.get(layers[tensor])) in fitting:
                options = [
                    each for each in options if each[2] == same and each[0] < _ALIKE
                ] or options
            options = [each for each in options if each[0] < _ALIKE]
            if options:
                _, _, match, layout = min(options, key=lambda each: each[:2])
                self._pairs[layers[tensor]] = tensor, match, layout

    def details(self, row: Batch) -> dict[str, Any]:
        """The first layer that overflows, or else the one that adds the most relative error."""
        if len(self._pairs) < 2:
            return {}
        own, theirs = self._read(row)
        pairs = self._pairs.values()
        errors = np.array([_error(own[a], layout.forward(theirs[b])) for a, b, layout in pairs])
        layers = list(self._pairs)
        if not np.isfinite(errors).all():
            return {"layer": layers[np.isfinite(errors).argmin()]}
        place = np.diff(np.maximum.accumulate(errors), prepend=0).argmax()
        if errors[place] < _ROUNDING:
            return {}
        return {"layer": layers[place], "layer_error": float(f"{errors[place]:.3g}")}

    def _read(self, row: Batch) -> tuple[Batch, Batch]:
        return _floats(self._model, row), _floats(self._other, row)


def _layers(model: Model) -> dict[str, str]:
    """By tensor. A final softmax would magnify any difference, so its logits stand for it."""
    graph, ends = model.graph, logits(model.graph)
    after = graph.downstream(ends) - set(ends)
    layers = {tensor: graph.producers[tensor].layer for tensor in ends if tensor in graph.producers}
    named = {
        tensor: layer for layer, tensor in reversed(graph.layers.items()) if tensor not in after
    }
    return {tensor: layer for tensor, layer in (layers | named).items() if layer}


def _floats(model: Model, row: Batch) -> Batch:
    names = [tensor for tensor in model.graph.tensors if tensor in model.info]
    found = model.run(row, names, as_written=True)
    floats = (t for t in names if t in model.graph.varying and model.info[t].is_float)
    return {t: model.device.fetch(found[t]) for t in floats}


def _layouts(given: tuple[int, ...], wanted: tuple[int, ...]) -> list[Layout]:
    rank = sum(length != 1 for length in given)
    flat = (prod(wanted),)
    return [Layout(given, flat, axes) for axes in ((), *Layout.channel_moves(rank))]


def _error(own: np.ndarray, theirs: np.ndarray) -> float:
    own, theirs = own.ravel(), theirs.ravel()
    kept = np.isfinite(own)
    with np.errstate(all="ignore"):
        return float(np.linalg.norm((own - theirs)[kept]) / (np.linalg.norm(own[kept]) + 1e-30))
