"""An embedding is its direction, so two are compared by their cosine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.outputs.limits import Limited, Limits, TaskHead
from fuzzer.outputs.measures import TINY, Gap
from fuzzer.outputs.padding import Padding
from mutators.device import Array, Batch

ANOTHER_DIRECTION = "another direction"
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Embedding(TaskHead):
    """Read as one vector. A sequence of vectors is averaged over its unpadded positions."""

    width: int
    is_sequence: bool = False
    padding: Padding | None = None

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name, self.padding.source) if self.padding else (self.name,)

    @property
    def meaning(self) -> str:
        pooling = ", as the mean of its unpadded positions" if self.is_sequence else ""
        return f"an embedding of {self.width:,} numbers{pooling}"

    @property
    def form(self) -> object:
        return self.width

    def read(self, tensors: Batch) -> Array:
        vectors = self._vectors(tensors)
        if not self.is_sequence:
            return vectors[:, 0]
        return (self._weights(tensors)[:, None] @ vectors)[:, 0]

    def cotangents(self, slope: Array, tensors: Batch) -> Batch:
        slope = self._weights(tensors)[..., None] * slope[:, None]
        return {self.name: slope.reshape(tensors[self.name].shape)}

    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        return {ANOTHER_DIRECTION: Cosine(self.device, limits.cosine)}

    def _vectors(self, tensors: Batch) -> Array:
        values = self.device.cast(tensors[self.name], "float32")
        return values.reshape(len(values), -1, self.width)

    def _weights(self, tensors: Batch) -> Array:
        xp = self.device.xp
        counted = xp.ones_like(self._vectors(tensors)[..., 0])
        if self.padding:
            counted = counted * (self.padding.tokens(tensors) >= 0)
        return counted / xp.clip(xp.sum(counted, axis=1, keepdims=True), 1.0, None)


class Cosine(Limited):
    """Two vectors point in different directions. One that is zero is at right angles to any."""

    quantity = "loss of cosine"

    @property
    def rule(self) -> str:
        return f"down to a cosine of {1 - self.limit:.6g}"

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        xp, (one, own), (other, theirs) = self.device.xp, self._unit(first), self._unit(second)
        # Unlike 1 minus the product, this keeps its digits where the two nearly agree.
        loss = xp.sum((one - other) ** 2, axis=1) / 2
        return self._quadratic_gap(xp.where((own == 0) != (theirs == 0), 1.0, loss))

    def cotangents(
        self, first: Array, second: Array, restart_noise: Array | None
    ) -> tuple[Array, Array]:
        xp, (one, own), (other, theirs) = self.device.xp, self._unit(first), self._unit(second)
        # From two equal vectors, any way leads apart.
        nudge = _NUDGE * self.device.put(np.sin(np.arange(first.shape[1], dtype="f") ** 2))
        apart = self._unit(other - one + nudge)[0]

        def across(unit: Array, length: Array) -> Array:
            along = xp.sum(apart * unit, axis=1, keepdims=True)
            return (apart - along * unit) / xp.clip(length[:, None], 1e-12, None)

        return across(one, own), -across(other, theirs)

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        lengths = (float(f"{np.linalg.norm(each):.4g}") for each in (first, second))
        return {"answers": [{"length": length} for length in lengths]} | self._stated

    def _unit(self, vectors: Array) -> tuple[Array, Array]:
        lengths = self.device.xp.sqrt(self.device.xp.sum(vectors**2, axis=1))
        return vectors / (lengths[:, None] + TINY), lengths
