"""The valid inputs, and the one place where they are enforced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mutators.device import Array, Batch, Device, flat

_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class InputDomain:
    """The valid values of one input: a range, and optionally a ball around each seed."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    frozen: bool = False
    epsilon: float | None = None
    norm: str = "inf"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iub"

    @cached_property
    def working_dtype(self) -> str:
        """The float type in which this input is mutated; it holds every valid value exactly."""
        large = self.is_integer and max(-self.low, self.high) > _EXACT_IN_FLOAT32
        return "float64" if large or self.dtype == "float64" else "float32"

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range, rounded inward to values that the model's dtype has."""
        if self.is_integer:
            return float(math.ceil(self.low)), float(math.floor(self.high))
        low, high = np.array([self.low, self.high], self.dtype)
        return (
            float(low if float(low) >= self.low else np.nextafter(low, high)),
            float(high if float(high) <= self.high else np.nextafter(high, low)),
        )

    @cached_property
    def reach(self) -> float:
        """The largest useful change to one feature; zero if the input cannot vary."""
        low, high = self.bounds
        radius = math.inf if self.epsilon is None else self.epsilon
        if self.frozen or (self.is_integer and radius < 1):
            return 0.0
        return min(high - low, 2 * radius, float(np.finfo(np.float32).max) / 16)

    def project(self, values: Array, seeds: Array, device: Device) -> Array:
        """Move `values` (seed, child, feature) into the domain of `seeds` (seed, 1, feature)."""
        xp = device.xp
        values = device.clip(values, *self.bounds)
        if self.is_integer:
            values = xp.round(values)
        if self.epsilon is not None:
            into_ball = self._into_box if self.norm == "inf" else self._into_ball
            values = into_ball(values, device.cast(seeds, self.working_dtype), self.epsilon, device)
        return device.cast(values, self.dtype)

    def _into_box(self, values: Array, seeds: Array, epsilon: float, device: Device) -> Array:
        xp = device.xp
        if self.is_integer:
            radius = float(math.floor(epsilon))
        else:
            radius = xp.clip(epsilon - self._rounding(xp.abs(seeds) + epsilon), 0.0, None)
        return device.clip(values, seeds - radius, seeds + radius)

    def _into_ball(self, values: Array, seeds: Array, epsilon: float, device: Device) -> Array:
        xp = device.xp

        def length(vectors: Array) -> Array:
            return xp.linalg.vector_norm(vectors, ord=int(self.norm), axis=-1, keepdims=True)

        radius = epsilon
        if not self.is_integer:
            radius = xp.clip(
                epsilon * (1 - 1e-5) - self._rounding(length(seeds) + epsilon), 0, None
            )
        change = values - seeds
        distance = length(change)
        change *= radius / xp.clip(distance, 1e-30, None)
        shrunk = seeds + (xp.trunc(change) if self.is_integer else change)
        return xp.where(distance <= radius, values, device.clip(shrunk, *self.bounds))

    def _rounding(self, magnitude: Array) -> Array:
        """Room left inside a ball, so that rounding to the model's dtype cannot leave it."""
        return magnitude * float(np.finfo(self.dtype).eps)


class Domain:
    """The valid values of all of a model's inputs."""

    def __init__(self, inputs: Sequence[InputDomain]) -> None:
        self.inputs = tuple(inputs)
        self.mutable = tuple(space for space in inputs if space.reach > 0)
        self.size = sum(space.size for space in self.mutable)
        wide = any(space.working_dtype == "float64" for space in self.mutable)
        self.working_dtype = "float64" if wide else "float32"

    @property
    def needs_64_bits(self) -> bool:
        dtypes = [self.working_dtype, *(space.dtype for space in self.inputs)]
        return any(np.dtype(dtype).itemsize == 8 for dtype in dtypes)

    def project(self, children: Batch, seeds: Batch, device: Device) -> Batch:
        """The batch that the model receives. Each seed owns an equal run of `children`.

        Inputs that cannot vary come from the seeds, whatever `children` holds.
        """
        count = len(children[self.mutable[0].name])
        batch = {}
        for space in self.inputs:
            centres = seeds[space.name]
            if space.reach > 0:
                values = device.cast(children[space.name], space.working_dtype)
                values = values.reshape(len(centres), -1, space.size)
                values = space.project(values, flat(centres)[:, None], device)
            else:
                values = device.repeat(centres, count // len(centres))
            batch[space.name] = values.reshape(count, *space.shape)
        return batch

    def join(self, batch: Batch, device: Device) -> Array:
        """All mutable features side by side, one row per input."""
        parts = [device.cast(flat(batch[space.name]), self.working_dtype) for space in self.mutable]
        return parts[0] if len(parts) == 1 else device.xp.concat(parts, axis=1)

    def split(self, features: Array) -> Batch:
        ends = np.cumsum([space.size for space in self.mutable]).tolist()
        return {
            space.name: features[:, end - space.size : end]
            for space, end in zip(self.mutable, ends, strict=True)
        }

    def per_feature(self, values: Sequence[float]) -> np.ndarray:
        """One value per mutable input, spread over the columns of `join`."""
        sizes = [space.size for space in self.mutable]
        return np.repeat(np.array(values, self.working_dtype), sizes)
