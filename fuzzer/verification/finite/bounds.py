"""An interval for each element of a tensor, and what a floating-point runtime does to it."""

from collections.abc import Callable, Mapping
from functools import reduce
from math import inf
from typing import NamedTuple

import ml_dtypes
import numpy as np

from fuzzer.graph import TensorInfo, rounding

Numbers = np.ndarray | float
_EXACT_INTEGERS = 2.0**53


class Bounds(NamedTuple):
    """Intervals in float64. An unproved element has NaN ends, which spread to all that read it.

    The only infinite elements are masks. A constant one has both ends the same. One that the input
    switches on and off has minus infinity as its low end alone.
    """

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, low: Numbers, high: Numbers) -> "Bounds":
        return cls(*np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64)))

    @classmethod
    def hull(cls, *values: Numbers) -> "Bounds":
        return cls.of(reduce(np.minimum, values), reduce(np.maximum, values))

    @property
    def size(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def magnitude(self) -> "Bounds":
        return Bounds.of(np.maximum(np.maximum(self.low, -self.high), 0), self.size)

    @property
    def is_proved(self) -> bool:
        return not np.isnan(self.low).any()

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.low).all())

    def each(self, function: Callable[[np.ndarray], Numbers]) -> "Bounds":
        return Bounds.of(function(self.low), function(self.high))

    def spread(self, shape: tuple[int, ...]) -> "Bounds":
        return Bounds(np.broadcast_to(self.low, shape), np.broadcast_to(self.high, shape))

    def provided(self, condition: np.ndarray | np.bool_ | bool) -> "Bounds":
        if np.all(condition):
            return self
        return self.each(lambda end: np.where(condition, end, np.nan))

    def widened(self, relative: float, absolute: Numbers = 0.0) -> "Bounds":
        """Widen by a relative error, which changes no sign."""
        return Bounds.of(*rounding.Error(relative, absolute).around(*self))

    def limited(self, low: Numbers = -inf, high: Numbers = inf) -> "Bounds":
        return self.each(lambda end: np.clip(end, low, high))


Known = Mapping[str, Bounds]
Rule = Callable[[Known], list[Bounds]]
"""From the bounds of earlier tensors to those of an operation's results."""
UNPROVED = Bounds.of(np.nan, np.nan)


class Precision:
    """What a dtype holds, and how far arithmetic in it can stray."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.is_float = dtype, TensorInfo(dtype, ()).is_float
        limits = ml_dtypes.finfo(dtype if self.is_float else np.float64)
        self.tiny, self.largest = float(limits.tiny), float(limits.max)
        self.unit = float(limits.eps) / 2 + 2.0**-52
        """The relative error of one rounding, with that of the proof's own arithmetic."""
        self.approximation = rounding.approximation(self.unit)
        """The error of a function that a runtime computes by a series or a table."""
        self.least = -self.largest
        if not self.is_float:
            whole = np.iinfo(dtype) if dtype.kind in "iu" else None
            ends = (whole.min, whole.max) if whole else (0, 1)
            self.least, self.largest = np.clip(
                np.array(ends, float), -_EXACT_INTEGERS, _EXACT_INTEGERS
            )

    def approximated(self, kind: str, exact: Bounds) -> Bounds:
        """What a runtime's own version of that function may give."""
        return Bounds.of(*rounding.error_of(kind, self.unit, self.tiny).around(*exact))

    def growth(self, roundings: int) -> float:
        return rounding.growth(roundings, self.unit)

    def exactly(self, values: np.ndarray) -> Bounds:
        """Bound exact values. A 16-bit number may stand for a wider one that the runtime holds."""
        point = Bounds.of(values, values)
        if self.is_float and self.dtype.itemsize < 4:
            point = point.widened(self.unit, self.tiny * self.unit * 2 * (point.low != 0))
        return self.flushed(point) if self.is_float else point

    def flushed(self, bounds: Bounds) -> Bounds:
        low, high = bounds
        return Bounds(
            np.where((low > 0) & (low < self.tiny), 0.0, low),
            np.where((high < 0) & (high > -self.tiny), 0.0, high),
        )

    def held(self, bounds: Bounds, masks: np.ndarray | bool = False) -> Bounds:
        """Round outward, to cover a runtime that rounds and one that keeps more bits.

        An element that could overflow is not proved, unless it is one of the `masks`.
        """
        low, high = bounds
        fits = (low >= self.least) & (high <= self.largest)
        if not self.is_float:
            return Bounds.of(np.floor(low), np.ceil(high)).provided(fits)
        # A switched mask has lost its least finite value, which in 16 bits might overflow unseen.
        is_switched = (low == -inf) & (high <= self.largest) & (self.dtype.itemsize >= 4)
        fits = fits | (masks & ((low == high) | is_switched))
        return self.flushed(Bounds(*rounding.rounded_outward(low, high, self.dtype))).provided(fits)
