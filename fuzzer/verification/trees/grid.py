"""Cuts each feature into bins: the intervals or categories that no split divides."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.region import Region
from fuzzer.verification.trees.ensemble import LEAF, Ensemble

WORD = 63
"""Bins to a word, which so stays a positive int64."""
_MOST_CATEGORIES = 20_000


class Axes(NamedTuple):
    """The numbering of the bins.

    Bins are numbered through all columns. A column has its ordered bins, which are intervals, and
    then its loose ones: a gap, or the values of a feature that the model splits by sets.
    """

    first_bin: Any
    first_loose: Any
    first_word: Any
    """Where its bits lie among those that stand for loose bins."""


class Box(NamedTuple):
    """Per column, a range of ordered bins, which may be empty, and a set of loose ones."""

    low: Any
    high: Any
    words: Any


class Splits(NamedTuple):
    column: Any
    cut: Any
    """The last ordered bin that goes left, counted from the column's first."""
    left: Any
    right: Any
    words_at: Any
    words: Any
    """From `words_at`: the loose bins that go left."""
    varies: Any
    """Whether there is a split on a varied column here or below."""
    twin: Any
    """Per column: the one that stands for it in the second copy."""


class Grid:
    def __init__(self, ensemble: Ensemble, region: Region) -> None:
        """It serves any part of `region`."""
        self.ensemble, nodes = ensemble, ensemble.nodes
        size = len(region.low) - len(region.varied)
        by_set = set(nodes.column[list(nodes.categories)].tolist())
        cuts, cut = _cuts(ensemble, region.whole)
        ends, ordered = [], []
        for column, source in enumerate([*range(size), *region.varied]):
            if source in by_set:
                least = most = listed_values(region, column)
            else:
                most = np.append(cuts[source], np.inf)
                after = cuts[source] + 1 if region.whole[column] else cuts[source]
                least = np.append(-np.inf, np.maximum(after, np.nextafter(cuts[source], np.inf)))
            ordered.append(0 if source in by_set else len(most))
            gap = np.full((2, int(region.missing[column])), np.nan)
            ends.append(np.hstack([[least, most], gap]))
        self.least, self.most = np.hstack(ends)
        """Per bin: its first and last value. A gap's are NaN."""
        counts = np.array([each.shape[1] for each in ends])
        first_bin = np.cumsum([0, *counts])
        first_word = np.cumsum([0, *(counts - ordered) // WORD + 1])
        self.axes = Axes(first_bin, first_bin[:-1] + ordered, first_word)
        self.column = np.repeat(np.arange(len(counts)), counts)
        self.bit = np.arange(len(self.column)) - self.axes.first_loose[self.column]
        """Per bin: its place among its column's loose bins; negative if it is ordered."""
        self._loose = np.flatnonzero(self.bit >= 0)
        self._word = first_word[self.column[self._loose]] + self.bit[self._loose] // WORD
        self._mask = 1 << self.bit[self._loose] % WORD
        self._by_set = [column for column, count in enumerate(ordered) if not count]
        twin = np.arange(size)
        twin[list(region.varied)] = size + np.arange(len(region.varied))
        varies = nodes.depends_on(region.varied)
        self.splits = Splits(
            nodes.column, cut, nodes.left, nodes.right, *self._sets(), varies, twin
        )

    def bins(self, region: Region) -> np.ndarray:
        """Whether each bin holds a value of the region."""
        low, high = region.low[self.column], region.high[self.column]
        has_value = np.maximum(self.least, low) <= np.minimum(self.most, high)
        for column, values in region.choices.items():
            own = slice(*self.axes.first_bin[column : column + 2])
            first = np.searchsorted(values, np.maximum(self.least[own], low[own]))
            last = np.searchsorted(values, np.minimum(self.most[own], high[own]), "right")
            has_value[own] &= first < last
        return has_value | (np.isnan(self.least) & region.missing[self.column])

    def box(self, bins: np.ndarray) -> Box:
        """The least box that holds these bins."""
        numbers, starts = np.arange(len(bins)), self.axes.first_bin[:-1]
        ordered = bins & (self.bit < 0)
        high = np.maximum.reduceat(np.where(ordered, numbers, -1), starts)
        low = np.minimum.reduceat(np.where(ordered, numbers, len(bins)), starts)
        words = np.zeros(self.axes.first_word[-1], np.int64)
        np.add.at(words, self._word, self._mask * bins[self._loose])
        return Box(np.where(high < 0, starts + 1, low), np.where(high < 0, starts, high), words)

    def part(self, region: Region, box: Box) -> Region:
        """What the box holds of the region."""
        has_number = box.low <= box.high
        low = np.where(has_number, self.least.take(box.low, mode="clip"), np.inf)
        high = np.where(has_number, self.most.take(box.high, mode="clip"), -np.inf)
        loose = self._loose[box.words[self._word] & self._mask > 0]
        is_gap = np.isnan(self.least[loose])
        missing = np.zeros_like(region.missing)
        missing[self.column[loose[is_gap]]] = True
        values, columns = self.least[loose[~is_gap]], self.column[loose[~is_gap]]
        choices = {column: values[columns == column] for column in self._by_set}
        low[self._by_set], high[self._by_set] = -np.inf, np.inf
        part = replace(region, missing=missing, choices={**region.choices, **choices})
        return part.within(low, high)

    def _sets(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, axes = self.ensemble.nodes, self.axes
        words_at, words = nodes.gap_goes_left.astype(np.int64), [0, 1]
        by_set = np.flatnonzero(np.isin(nodes.column, self._by_set))
        known: dict[tuple[int, int, bool], int] = {}  # Many nodes may share one array.
        for node, column in zip(by_set.tolist(), nodes.column[by_set].tolist(), strict=True):
            members = nodes.categories.get(node)
            if (key := (column, id(members), nodes.gap_goes_left.item(node))) in known:
                words_at[node] = known[key]
                continue
            values = self.least[axes.first_bin[column] : axes.first_bin[column + 1]]
            if members is not None:
                known[key], goes_left = len(words), (values[:, None] == members).any(axis=1)
            else:
                goes_left = values <= nodes.threshold[node]
            goes_left[-1] |= np.isnan(values[-1]) and nodes.gap_goes_left[node]
            bits = int.from_bytes(np.packbits(goes_left, bitorder="little").tobytes(), "little")
            words_at[node] = len(words)
            words += [bits >> start & (1 << WORD) - 1 for start in range(0, len(values) + 1, WORD)]
        return words_at, np.array(words, np.int64)


def _cuts(ensemble: Ensemble, whole: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each column's distinct thresholds, and each node's place among them."""
    nodes = ensemble.nodes
    splits = np.flatnonzero(nodes.column != LEAF)
    columns, values = nodes.column[splits], nodes.threshold[splits]
    values = np.nan_to_num(np.where(whole[columns], np.floor(values), values)).clip(-1e300, 1e300)
    distinct, ranks = np.unique(values, return_inverse=True)
    keys, places = np.unique(columns * len(distinct) + ranks, return_inverse=True)
    starts = np.searchsorted(keys, np.arange(len(whole)) * len(distinct))
    cut = np.zeros(len(nodes.column), np.int64)
    cut[splits] = places - starts[columns]
    return np.split(distinct[keys % max(len(distinct), 1)], starts[1:]), cut


def listed_values(region: Region, column: int) -> np.ndarray:
    """All the valid values of a column that a model takes as a category."""
    if column in region.choices:
        return region.choices[column]
    low, high = region.low[column], region.high[column]
    if not region.whole[column] or high - low > _MOST_CATEGORIES:
        raise InputError(
            f"The model takes its feature number {column} as a category. In the spec, give it "
            f'"values", or the type int and at most {_MOST_CATEGORIES:,} values.'
        )
    return np.arange(low, high + 1)
