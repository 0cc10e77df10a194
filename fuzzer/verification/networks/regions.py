"""Regions of inputs, and the least value of a linear function over one."""

from math import inf
from typing import NamedTuple

import numpy as np

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.lanes import (
    Lanes,
    any_lane,
    greater,
    lesser,
    load,
    magnitude,
    narrow,
    root,
    store,
    where,
    wide,
)
from fuzzer.verification.networks.sweeps import Scratch

_TINY = 1e-30
_L2_PASSES = 4
_L1_PASSES = 12


class Regions(NamedTuple):
    """A batch of boxes, each cut by a ball unless `norm` is infinite. All are float64."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    """Inside the box."""
    radius: np.ndarray
    norm: float

    @classmethod
    def boxes(cls, low: np.ndarray, high: np.ndarray) -> "Regions":
        low, high = (np.array(end, np.float64, order="C", ndmin=2) for end in (low, high))
        return cls(low, high, (low + high) / 2, np.full(len(low), inf), inf)

    @classmethod
    def balls(
        cls,
        centre: np.ndarray,
        radius: np.ndarray | float,
        norm: float,
        low: np.ndarray | float = -inf,
        high: np.ndarray | float = inf,
    ) -> "Regions":
        centre = np.array(centre, np.float64, order="C", ndmin=2)
        radii = np.zeros(len(centre)) + radius
        low = np.minimum(np.maximum(centre - radii[:, None], low), centre)
        high = np.maximum(np.minimum(centre + radii[:, None], high), centre)
        return cls(low, high, centre, radii, float(norm))

    @property
    def total(self) -> int:
        return len(self.low)

    @property
    def are_whole_balls(self) -> bool:
        radii = self.radius[:, None]
        return bool(((self.low <= self.centre - radii) & (self.high >= self.centre + radii)).all())

    def take(self, chosen: np.ndarray | list[int] | slice) -> "Regions":
        low, high, centre, radius = (array[chosen] for array in self[:4])
        return Regions(low, high, centre, radius, self.norm)

    def distances(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.centre, self.norm, axis=-1)

    def contain(self, points: np.ndarray) -> np.ndarray:
        in_box = ((self.low <= points) & (points <= self.high)).all(axis=-1)
        return in_box & (self.distances(points) <= self.radius)


@inner
def least(
    regions: Regions, region: int, radius: Lanes, scratch: Scratch, first: int, end: int
) -> Lanes:
    """A lower bound of coefficients times inputs, for the inputs on that part of the trail.

    A point of the region that comes close to it is left in `scratch.values`.
    """
    low, high, centre = regions.low[region], regions.high[region], regions.centre[region]
    neurons = scratch.trail[first:end]
    if regions.norm == 2:
        return _least_in_l2(low, high, centre, radius, scratch, neurons)
    if regions.norm == 1:
        return _least_in_l1(low, high, centre, radius, scratch, neurons)
    total = wide(0)
    for neuron in neurons:
        slope, at = load(scratch.coefficients, neuron), np.uint64(neuron - 1)
        total += wide(greater(slope, 0)) * low[at] + wide(lesser(slope, 0)) * high[at]
        corner = where(slope > 0, low[at], where(slope < 0, high[at], centre[at]))
        near = greater(lesser(corner, centre[at] + radius), centre[at] - radius)
        store(scratch.values, neuron, near)
    return total


@inner
def _least_in_l2(
    low: np.ndarray,
    high: np.ndarray,
    centre: np.ndarray,
    radius: Lanes,
    scratch: Scratch,
    neurons: np.ndarray,
) -> Lanes:
    """Bound over an L2 ball by Lagrangian duality. A few passes find nearly the best multiplier."""
    stride = narrow(0)  # The multiplier's inverse: how far an input moves per unit of slope.
    for _ in range(_L2_PASSES):
        free = used = narrow(0)
        for neuron in neurons:
            slope, at = load(scratch.coefficients, neuron), np.uint64(neuron - 1)
            room = where(slope > 0, centre[at] - low[at], high[at] - centre[at])
            is_stopped = magnitude(slope) * stride > room
            free += where(is_stopped, 0, slope * slope)
            used += where(is_stopped, room * room, 0)
        before = stride
        stride = greater(root(greater(radius * radius - used, 0) / (free + _TINY)), before)
        if not any_lane(stride > before * 1.001):
            break
    stride = greater(stride, _TINY)
    total, length = wide(0), wide(0)
    for neuron in neurons:
        slope, at = wide(load(scratch.coefficients, neuron)), np.uint64(neuron - 1)
        move = lesser(greater(0 - slope * stride, low[at] - centre[at]), high[at] - centre[at])
        total += slope * (move + centre[at])
        length += move * move
        store(scratch.values, neuron, move + centre[at])
    return total + (length - wide(radius) * radius) / (wide(stride) * 2)


@inner
def _least_in_l1(
    low: np.ndarray,
    high: np.ndarray,
    centre: np.ndarray,
    radius: Lanes,
    scratch: Scratch,
    neurons: np.ndarray,
) -> Lanes:
    """Bound over an L1 ball, steepest inputs first. Any threshold on the slope is valid."""
    below = above = spent = narrow(0)
    for neuron in neurons:
        above = greater(magnitude(load(scratch.coefficients, neuron)), above)
    for _ in range(_L1_PASSES):
        middle, used = (below + above) * 0.5, narrow(0)
        for neuron in neurons:
            slope, at = load(scratch.coefficients, neuron), np.uint64(neuron - 1)
            room = where(slope > 0, centre[at] - low[at], high[at] - centre[at])
            used += where(magnitude(slope) > middle, room, 0)
        is_over = used > radius
        below, above = where(is_over, middle, below), where(is_over, above, middle)
        spent = where(is_over, spent, used)
    total = 0 - wide(above) * radius
    for neuron in neurons:
        slope, at = load(scratch.coefficients, neuron), np.uint64(neuron - 1)
        steep = magnitude(slope)
        room = where(slope > 0, wide(centre[at] - low[at]), high[at] - centre[at])
        total += wide(slope) * centre[at] - greater(wide(steep) - above, 0) * room
        rest = where(steep > below, lesser(narrow(room), greater(radius - spent, 0)), 0)
        spent += where(steep > above, 0, rest)
        move = where(steep > above, room, rest)
        store(scratch.values, neuron, centre[at] - where(slope > 0, move, 0 - move))
    return total
