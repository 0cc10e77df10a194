"""TensorFuzz's coverage: the activations themselves."""

from collections.abc import Sequence
from math import prod

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph.softmax import logits
from fuzzer.targets.model import Model
from mutators.device import Array, Batch, flat

MAX_WIDTH = 64


class Activations:
    """The named layers side by side; `logits` stands for the outputs before any final softmax."""

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        graph = model.graph
        self.tensors = []
        for name in names:
            found = (
                logits(graph)
                if name == "logits" and name not in graph.layers
                else [graph.resolve(name)]
            )
            readable = [
                tensor for tensor in found if tensor in model.info and tensor in graph.varying
            ]
            # Labels jump where scores glide, so they count only if there is nothing else.
            labels = {graph.outputs[each] for each in model.outputs if not model.is_number(each)}
            readable = [tensor for tensor in readable if tensor not in labels] or readable
            if not readable:
                raise InputError(
                    f"{name!r} gives no numbers that vary. Name another layer in --coverage."
                )
            self.tensors += readable
        self._device = model.device
        size = sum(prod(model.info[tensor].shape) for tensor in self.tensors)
        self._width = max(1, min(size, MAX_WIDTH))
        self._signs: Array = np.empty(0)

    def vectors(self, tensors: Batch) -> Array:
        parts = [self._device.cast(flat(tensors[name]), "float32") for name in self.tensors]
        joined = parts[0] if len(parts) == 1 else self._device.xp.concat(parts, axis=1)
        return joined if joined.shape[1] == self._width else self._fold(joined)

    def _fold(self, joined: Array) -> Array:
        """Add features into buckets with random signs, which keeps distances on average."""
        xp, (rows, size) = self._device.xp, joined.shape
        if len(self._signs) < size:
            signs = np.where(np.random.default_rng(0).random(size) < 0.5, 1, -1)
            self._signs = self._device.put(signs.astype(np.float32))
        signed = joined * self._signs[:size]
        whole = size - size % self._width
        folded = xp.sum(signed[:, :whole].reshape(rows, whole // self._width, self._width), axis=1)
        return folded + xp.concat(
            [signed[:, whole:], xp.zeros_like(folded[:, size - whole :])], axis=1
        )
