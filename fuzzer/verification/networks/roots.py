"""Find the radius at which a margin's bound falls to zero, in few trials."""

from math import inf, isfinite, sqrt

import numpy as np

LARGEST = 1e9
"""Stands for a radius with no limit."""


class Root:
    """Bisection, sped up by interpolation: a margin's bound falls smoothly with the radius."""

    def __init__(
        self, lead: float, low: float, limit: float, share: float, tolerance: float
    ) -> None:
        """The root lies between `low` and `limit`, and perhaps at that share of `limit`."""
        self._first = low * 1.05 or (limit * share if limit < LARGEST else 0.01)
        self.low, self._high, self._limit, self._tolerance = low, inf, limit, tolerance
        self._points = [(0.0, float(lead))]
        self._misses = 0

    def note(self, radius: float, margin: float) -> None:
        before = self._high - self.low
        self._points.append((radius, float(margin)))
        self.low, self._high = (radius, self._high) if margin > 0 else (self.low, radius)
        self._misses = self._misses + 1 if self._high - self.low > before / 2 else 0

    def next(self) -> float | None:
        low, high, close = self.low, self._high, 1 + self._tolerance
        if high <= low * close or low >= self._limit or self._points[0][1] <= 0:
            return None
        if len(self._points) == 1:
            return min(self._first, self._limit)
        guess = self._estimate()
        if guess > low and guess <= low * close and len(self._points) > 2:
            return None
        guess /= 1 + self._tolerance / 3  # To land on the side that is proved.
        if high == inf:
            return min(guess if low < guess < 10 * low else 3 * low, self._limit)
        if low < guess < high and self._misses < 3 and guess > high / 4:
            return guess
        return sqrt(low * high) if low else high / 4

    def _estimate(self) -> float:
        """Interpolate the root from two trials, as the margin falls like a power of the radius."""
        lead = self._points[0][1]
        falls = [(r, (lead - margin) / lead) for r, margin in self._points[1:] if margin < lead]
        logs = np.log([each for each in falls if isfinite(each[1])]).reshape(-1, 2)
        if not len(logs):
            return 0.0
        (radius, fall), *rest = logs[np.argsort(np.abs(logs[:, 1]))]
        power = (rest[0][1] - fall) / (rest[0][0] - radius) if rest else 1.5
        return float(np.exp(radius - fall / np.clip(power, 0.5, 20)))
