"""The operands for which an operation has no finite result, and the distance to them."""

from dataclasses import dataclass
from math import inf

from fuzzer.graph.intervals import Interval
from fuzzer.graph.matrices import Spectral
from mutators.device import Array, flat, namespace

_CLEARANCE = 1e-3


@dataclass(frozen=True)
class Tails:
    """Everything at or below `low`, and at or above `high`."""

    low: float = -inf
    high: float = inf

    def margins(self, values: Array) -> Array:
        if self.high == inf:
            return values - self.low
        if self.low == -inf:
            return self.high - values
        return namespace(values).minimum(values - self.low, self.high - values)

    def slopes(self, values: Array, chosen: Array) -> Array:
        return namespace(values).where(values - self.low < self.high - values, chosen, -chosen)

    def touches(self, interval: Interval) -> bool:
        return -inf < self.low >= interval[0] or inf > self.high <= interval[1]


@dataclass(frozen=True)
class Zero:
    """Where the values, less `at`, are zero."""

    at: float = 0.0

    def margins(self, values: Array) -> Array:
        return abs(values - self.at if self.at else values)

    def slopes(self, values: Array, chosen: Array) -> Array:
        return namespace(values).sign(values - self.at) * chosen

    def touches(self, interval: Interval) -> bool:
        return interval[0] <= self.at <= interval[1]


@dataclass(frozen=True)
class FullyMasked:
    """Rows of nothing but minus infinity. The margin counts the elements that are not masked."""

    def margins(self, values: Array) -> Array:
        xp = namespace(values)
        return xp.sum(xp.astype(flat(values) != -inf, values.dtype), axis=1, keepdims=True)

    def slopes(self, values: Array, chosen: Array) -> Array:
        return ((flat(values) != -inf) * chosen).reshape(values.shape)

    def touches(self, interval: Interval) -> bool:
        return interval[0] == -inf


@dataclass(frozen=True)
class WholeRow:
    """Rows along the last axis that lie wholly beyond `bound`: above it for a `side` of 1."""

    bound: float
    side: int

    def margins(self, values: Array) -> Array:
        shortfalls = self._shortfalls(values)
        if values.ndim == 1:
            return shortfalls
        return namespace(values).sum(shortfalls, axis=-1, keepdims=True)

    def slopes(self, values: Array, chosen: Array) -> Array:
        return -self.side * chosen * (self._shortfalls(values) > 0)

    def touches(self, interval: Interval) -> bool:
        return interval[0] <= self.bound <= interval[1]

    def _shortfalls(self, values: Array) -> Array:
        clearance = _CLEARANCE * (1 + abs(self.bound))
        return namespace(values).clip(self.side * (self.bound - values) + clearance, 0.0, None)


Region = Tails | Zero | FullyMasked | WholeRow | Spectral
"""`margins` takes one row for each input, and is positive where an element, or a matrix, is valid.
`slopes` pulls a weight for each margin back to the values."""
