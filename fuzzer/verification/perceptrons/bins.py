"""Cut each column of a region into bins, on which every feature is monotone.

A box is a set of bins in each column, and a batch of boxes is a mask shaped [box, bin].
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fuzzer.properties.region import Region
from fuzzer.verification.compiling import kernel
from fuzzer.verification.perceptrons.reading import Perceptron
from fuzzer.verification.perceptrons.tables import sources
from fuzzer.verification.pipelines.features import Table

_MOST_LISTED, _STEPS = 128, 32


class Bins:
    def __init__(self, model: Perceptron, region: Region) -> None:
        self.model, self.region, features = model, region, model.tables.features
        self.sources = np.array(sources(region))
        ends, firsts, lasts, places = [], [], [], []
        for column, source in enumerate(self.sources.tolist()):
            table = model.tables.within(region, column)
            table = table if column in region.choices else _thinned(table)
            is_wide = np.append(features.has_between(source, table.points), False)
            after = np.arange(len(is_wide)) + is_wide
            before = table.points[after] - region.whole[column]
            most = np.minimum(before, np.nextafter(table.points[after], -np.inf))
            ends.append([table.points, np.where(is_wide, most, table.points)])
            firsts.append(table.values.ravel())
            lasts.append(table.values[after].ravel())
            places.append(np.tile(features.of(source), len(after)))
        self.least, self.most = np.hstack(ends)
        """Per bin: its first and last value. A gap's are NaN."""
        counts = [len(least) for least, _ in ends]
        self.starts = np.cumsum([0, *counts])
        self.column = np.arange(len(counts)).repeat(counts)
        widths = np.bincount(features.sources, minlength=len(counts))[self.sources][self.column]
        layout = np.concatenate(places), np.append(0, widths.cumsum())

        def matrix(values: np.ndarray) -> Any:
            found = sparse.csr_array(
                (values, *layout), (len(widths), len(features.sources)), copy=True
            )
            found.eliminate_zeros()
            return found

        first, last = np.concatenate(firsts), np.concatenate(lasts)
        radius = abs(last - first) / 2
        self.first, self.middle = matrix(first), matrix(first / 2 + last / 2)
        """As [bin, feature]: the values at a bin's start, and the middle of their range in it."""
        self.radius = matrix(radius + model.rounding * np.maximum(abs(first), abs(last)))
        """Of that range, with room for the rounding of any sum that the feature enters."""
        self.low, self.high = matrix(np.minimum(first, last)), matrix(np.maximum(first, last))
        self.copies = [each[0] for each in region.copies(np.arange(len(counts))[None])]
        """For each copy of the model: its columns."""

    @cached_property
    def sums(self) -> np.ndarray:
        """What the start of each bin adds to each neuron of the first layer."""
        return self.first @ self.model.layers[0][0]

    @cached_property
    def terms(self) -> np.ndarray:
        """The least and the most that each bin may add to each of them."""
        weights = self.model.layers[0][0]
        middle, radius = self.middle @ weights, self.radius @ abs(weights)
        return np.stack([middle - radius, middle + radius])

    @cached_property
    def is_used(self) -> np.ndarray:
        """Per column: whether the first layer gives any of its features a weight."""
        used = self.model.tables.features.sources[self.model.layers[0][0].any(axis=1)]
        return np.isin(self.sources, used)

    def least_of(self, boxes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The least value in each column of each box. `values` are per bin, or per box and bin."""
        return np.minimum.reduceat(np.where(boxes, values, np.inf), self.starts[:-1], axis=1)

    def counts(self, boxes: np.ndarray) -> np.ndarray:
        return np.add.reduceat(boxes, self.starts[:-1], axis=1, dtype=int)

    def ends(self, boxes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Enclose vectors that are given per bin, as [least or most, box, column, element]."""
        found = np.empty((2, len(boxes), len(self.sources), low.shape[1]))
        found[0], found[1] = np.inf, -np.inf
        _enclose(*map(np.ascontiguousarray, (boxes, self.column, low, high)), found)
        return found

    def part(self, box: np.ndarray) -> Region:
        """The least region that holds a box."""
        region, starts = self.region, self.starts[:-1]
        numbers = box & ~np.isnan(self.least)
        low = np.minimum.reduceat(np.where(numbers, self.least, np.inf), starts)
        high = np.maximum.reduceat(np.where(numbers, self.most, -np.inf), starts)
        choices = {n: self.least[numbers & (self.column == n)] for n in region.choices}
        missing = np.logical_or.reduceat(box & ~numbers, starts)
        return replace(region, missing=missing, choices=choices).within(low, high)


def _thinned(table: Table) -> Table:
    """Keep both sides of each break, and a few points that are spread by value and by rank."""
    count = int((~np.isnan(table.points)).sum())
    if count <= _MOST_LISTED:
        return table
    changes = (table.pieces[1:] != table.pieces[:-1]).any(axis=1)
    kept = np.append(True, changes) | np.append(changes, True)
    shares = np.linspace(0, 1, _STEPS + 1)
    values = table.points[0] * (1 - shares) + table.points[count - 1] * shares
    kept[table.points[: count - 1].searchsorted(values)] = True
    kept[(shares[::4] * (count - 1)).astype(int)] = True
    return table.at(kept)


@kernel()
def _enclose(boxes: Any, column: Any, low: Any, high: Any, found: Any) -> None:
    for box in range(len(boxes)):
        for bin in range(len(column)):
            if boxes[box, bin]:
                least, most = found[0, box, column[bin]], found[1, box, column[bin]]
                for n in range(low.shape[1]):
                    least[n] = min(least[n], low[bin, n])
                    most[n] = max(most[n], high[bin, n])
