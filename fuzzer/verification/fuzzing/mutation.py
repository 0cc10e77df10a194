"""Draw and mutate the flat rows of a region."""

from math import inf

import numpy as np

from fuzzer.properties.formula import Formula
from fuzzer.properties.region import Region
from fuzzer.verification.points import drawn_rows, plain_row, settled

_VAST = 1e6
"""Nearly all of a wider range is far from any value that a model is made for."""


class Mutator:
    def __init__(self, region: Region, formula: Formula, generator: np.random.Generator) -> None:
        self._region, self._formula, self._generator = region, formula, generator
        is_number = region.low < region.high
        is_number[list(region.choices)] = False
        for group in region.groups:
            is_number[group] = False
        self.spans = np.where(is_number, region.high - region.low, 0)
        """Of the features that can move by degrees, and 0 for the others."""
        self._free = np.flatnonzero((region.low < region.high) | region.missing)

    def draw(self, count: int) -> np.ndarray:
        """Give uniform rows. Where a range is vast, they are mostly of some usual size."""
        region = self._region
        if self.spans.max() > _VAST and self._generator.random() < 0.8:
            centre = np.nan_to_num(plain_row(region))
            reach = np.where(self.spans > _VAST, self._log_uniform(1, _VAST), inf)
            region = region.within(centre - reach, centre + reach)
        return drawn_rows(region, self._formula, count, self._generator)

    def mutate(self, parent: np.ndarray, count: int) -> np.ndarray:
        """Give children that each change a run of features, or scattered ones, in one way."""
        generator, free = self._generator, self._free
        sizes = np.ceil(self._log_uniform(0.5, len(free) + 1, (count, 1)))
        if generator.random() < 0.5:
            starts = generator.integers(len(free) or 1, size=(count, 1))
            is_chosen = (np.arange(len(free)) - starts) % max(len(free), 1) < sizes
        else:
            is_chosen = generator.random((count, len(free)), np.float32) * len(free) < sizes
        changes = np.zeros((count, len(parent)), bool)
        changes[:, free] = is_chosen
        for group in self._region.groups:
            changes[:, group] = changes[:, group[:1]]
        return self.projected(np.where(changes, self._values(parent, count), parent))

    def reaches(self, rows: np.ndarray) -> np.ndarray:
        """Give the longest sensible step of each feature."""
        return np.where(self.spans > _VAST, np.minimum(4 * (abs(rows) + 1), self.spans), self.spans)

    def projected(self, rows: np.ndarray) -> np.ndarray:
        region = self._region
        rows = np.where(region.whole, np.rint(rows), rows) if region.whole.any() else rows
        return settled(rows.clip(region.low, region.high), region, self._formula)

    def _values(self, parent: np.ndarray, count: int) -> np.ndarray:
        generator, spans = self._generator, self.spans
        match generator.choice(["draw", "end", "noise", "round"], p=[0.2, 0.35, 0.35, 0.1]):
            case "end":
                return parent + spans * generator.choice([-1, 1], (count, 1))
            case "noise":
                scales = self.reaches(parent) * self._log_uniform(1e-4, 1, (count, 1))
                scales = np.maximum(scales, self._region.whole & (spans > 0))
                return parent + scales * generator.standard_normal((count, len(parent)), np.float32)
            case "round":
                units = 10.0 ** generator.integers(-2, 4, (count, 1))
                return np.where(spans > 0, np.rint(parent / units) * units, parent)
        return self.draw(count)

    def _log_uniform(self, low: float, high: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        return low * (high / low) ** self._generator.random(shape)
