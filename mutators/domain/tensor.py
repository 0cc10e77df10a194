"""An input whose elements are numbers in a range."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mutators.device import Array, Device, namespace

FIRST, LAST = "channels first", "channels last"
_EXACT_IN_FLOAT32 = 2**24
_EVEN = 0.5
_LONGEST_REACH = float(np.finfo(np.float32).max) / 16


@dataclass(frozen=True)
class InputDomain:
    """The valid values of one input: a range, and optionally a ball around each seed.

    A property that is said to be per element is a plain number when all elements agree.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    """One number, or one for each position along `axis`."""
    frozen: bool = False
    epsilon: float | tuple[float, ...] | None = None
    """The ball's radius. With one for each position along `axis`, the ball is stretched to them."""
    norm: str = "inf"
    axis: int = -1
    image: str | None = None
    """`FIRST` or `LAST`, if the input is a picture."""
    rounded: bool = False
    """Whether it holds whole numbers though its dtype is a float."""
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0
    """The user's units are value * std + mean. All the other fields are in the model's."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iub"

    @property
    def whole(self) -> Any:
        """Per element: whether it holds only whole numbers."""
        return self.is_integer or self.rounded

    @property
    def needs_host(self) -> bool:
        return 8 in (np.dtype(self.dtype).itemsize, np.dtype(self.working_dtype).itemsize)

    @cached_property
    def working_dtype(self) -> str:
        """The float type in which this input is mutated; it holds every valid value exactly."""
        large = self.is_integer and max(-np.min(self.low), np.max(self.high)) > _EXACT_IN_FLOAT32
        return "float64" if large or self.dtype == "float64" else "float32"

    @cached_property
    def bounds(self) -> tuple[Any, Any]:
        """Per element: the range, rounded inward to values that the model's dtype has."""
        low, high = self.per_element(self.low), self.per_element(self.high)
        if not self.is_integer:
            near_low, near_high = low.astype(self.dtype), high.astype(self.dtype)
            low = np.where(near_low >= low, near_low, np.nextafter(near_low, near_high))
            high = np.where(near_high <= high, near_high, np.nextafter(near_high, near_low))
        ends = np.where(self.whole, np.ceil(low), low), np.where(self.whole, np.floor(high), high)
        first, last = (end.astype(self.working_dtype) if end.ndim else float(end) for end in ends)
        return first, last

    @cached_property
    def span(self) -> tuple[float, float]:
        return float(np.min(self.bounds[0])), float(np.max(self.bounds[1]))

    @cached_property
    def reaches(self) -> Any:
        """Per element: the largest useful step; zero where steps are barred or mean nothing."""
        low, high = (np.asarray(end, np.float64) for end in self.bounds)
        reaches = np.minimum(high / 2 - low / 2, np.minimum(self.radius, _LONGEST_REACH / 2)) * 2
        return np.where(self.frozen | (self.whole & (self.radius < 1)), 0.0, reaches)

    @cached_property
    def radius(self) -> Any:
        """Per element: how far it may move."""
        if isinstance(self.epsilon, tuple):
            return self.per_element(self.epsilon)
        return math.inf if self.epsilon is None else self.epsilon

    @cached_property
    def reach(self) -> float:
        return float(np.max(self.reaches))

    @cached_property
    def step_shares(self) -> np.ndarray | None:
        """Per element: its share of the longest reach. None if one size of step suits them all."""
        shares = self.reaches / self.reach
        is_uneven = shares.ndim and shares[shares > 0].min() < _EVEN
        return shares.astype(self.working_dtype) if is_uneven else None

    @property
    def varies(self) -> bool:
        return self.reach > 0

    def present(self, rows: np.ndarray) -> Any:
        """A batch as a Python function expects it, in a copy of its own."""
        return rows.copy()

    def absorb(self, given: Any, instead: np.ndarray) -> np.ndarray:
        """The inverse of `present`. A row that the input cannot hold is taken from `instead`."""
        values = np.asarray(given).reshape(instead.shape)
        return (np.round(values) if self.is_integer else values).astype(self.dtype)

    def describe(self, row: np.ndarray, seed: np.ndarray) -> str | None:
        """How a row differs from its seed, if that can be said in a line."""
        return None

    def project(self, values: Array, seeds: Array, device: Device) -> Array:
        """Move `values` (seed, child, feature) into the domain of `seeds` (seed, 1, feature)."""
        values = _where_whole(
            self.whole, device.xp.round, lambda same: same, self._clip(values, device)
        )
        if self.epsilon is not None:
            into_ball = self._into_box if self.norm == "inf" else self._into_ball
            values = into_ball(values, device.cast(seeds, self.working_dtype), device)
        return device.cast(values, self.dtype)

    def per_element(self, values: float | tuple[float, ...]) -> np.ndarray:
        if not isinstance(values, tuple):
            return np.array(values, np.float64)
        elements = np.empty(self.shape or (1,))
        np.moveaxis(elements, self.axis, -1)[:] = values
        return elements.ravel()

    def _clip(self, values: Array, device: Device) -> Array:
        return device.clip(
            values, *(device.put(end) if np.ndim(end) else end for end in self.bounds)
        )

    def _into_box(self, values: Array, seeds: Array, device: Device) -> Array:
        xp, epsilon = device.xp, self.radius
        if np.ndim(epsilon) and not self.needs_host:
            epsilon = device.put(self._narrow_radius)

        def edge(way: int) -> Array:
            def rounded_inward(seeds: Array) -> Array:
                end = device.cast(
                    device.cast(seeds + way * epsilon, self.dtype), self.working_dtype
                )
                return xp.where(
                    abs(end - seeds) > epsilon, end - way * self._rounding(abs(end)), end
                )

            return _where_whole(
                self.whole, lambda s: s + way * (epsilon // 1), rounded_inward, seeds
            )

        return device.clip(values, xp.minimum(edge(-1), seeds), xp.maximum(edge(1), seeds))

    def _into_ball(self, values: Array, seeds: Array, device: Device) -> Array:
        xp, epsilon, stretch = device.xp, float(np.max(self.radius)), None
        if np.ndim(self.radius):
            stretch = device.put(self._stretch)
            values = xp.where(stretch > 0, values, seeds)

        def length(vectors: Array) -> Array:
            vectors = vectors if stretch is None else vectors * stretch
            return xp.linalg.vector_norm(vectors, ord=int(self.norm), axis=-1, keepdims=True)

        radius = epsilon
        if not np.all(self.whole):
            radius = xp.clip(
                epsilon * (1 - 1e-5) - self._rounding(length(seeds) + epsilon), 0, None
            )
        change = values - seeds
        distance = length(change)
        change *= radius / xp.clip(distance, 1e-30, None)
        shrunk = seeds + _where_whole(self.whole, xp.trunc, lambda same: same, change)
        return xp.where(distance <= radius, values, self._clip(shrunk, device))

    @cached_property
    def _narrow_radius(self) -> np.ndarray:
        return self.radius.astype(self.working_dtype)

    @cached_property
    def _stretch(self) -> np.ndarray:
        """Per element: what makes its radius the largest. It is 0 for one that must not move."""
        radii = np.where(self.radius > 0, self.radius, np.inf)
        return (self.radius.max() / radii).astype(self.working_dtype)

    def _rounding(self, magnitude: Array) -> Array:
        """Room left inside a ball, so that rounding to the model's dtype cannot leave it."""
        return magnitude * float(np.finfo(self.dtype).eps)


def planes(rows: Array, space: InputDomain) -> Array:
    """View rows as (row, channel, height, width, channel), with one channel axis of length 1."""
    if space.image == FIRST:
        return rows.reshape(len(rows), -1, *space.shape[-2:], 1)
    return rows.reshape(len(rows), 1, *space.shape[:2], -1)


def _where_whole(whole: Any, if_whole: Any, otherwise: Any, values: Array) -> Array:
    """Apply one of two functions to each element, and only the one that is needed if all agree."""
    if np.all(whole) or not np.any(whole):
        return (if_whole if np.all(whole) else otherwise)(values)
    return namespace(values).where(whole, if_whole(values), otherwise(values))
