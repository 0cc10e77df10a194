"""Boxes with round edges, in which to report where a property fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from fuzzer.properties.region import Region
from mutators.domain import Feature

Extent: TypeAlias = np.ndarray
"""A box: whether it holds each step of each column."""


@dataclass(frozen=True)
class Span:
    """What a box holds of one feature."""

    low: float
    high: float
    """Below `low` if it holds no number."""
    missing: bool
    categories: list[float]
    """The codes, if the feature's values have names and so no order."""


class Steps:
    """Cuts each column of a region into intervals or categories, and lastly a gap if it has one."""

    def __init__(self, region: Region, features: Sequence[Feature], ratio: float) -> None:
        """No step is wider than 1 / `ratio` of its column."""
        self.region = region
        self.is_named = np.array([bool(feature.labels) for feature in features])
        ends = []
        for column in range(len(region.low)):
            gap = np.full((2, int(region.missing[column])), np.nan)
            ends.append(np.hstack([_intervals(region, column, ratio), gap]))
        self.least, self.most = np.hstack(ends)
        self.starts = np.cumsum([0, *(each.shape[1] for each in ends)])
        self.column = np.repeat(np.arange(len(ends)), np.diff(self.starts))
        self.is_gap = np.isnan(self.least)
        self.is_ordered = ~self.is_gap & ~self.is_named[self.column]

    def of(self, rows: np.ndarray) -> np.ndarray:
        """The step of each value. NaN sorts last, as a gap's step does."""
        steps = np.empty(rows.shape, int)
        for column, values in enumerate(rows.T):
            start, end = self.starts[column : column + 2]
            steps[:, column] = start + np.searchsorted(self.most[start:end], values)
        return steps

    def hull(self, steps: np.ndarray) -> Extent:
        """The least box that holds these steps."""
        extent = np.zeros(len(self.column), bool)
        extent[steps] = True
        first, last = self.ends(extent & self.is_ordered)
        numbers = np.arange(len(extent))
        return extent | ((first[self.column] <= numbers) & (numbers <= last[self.column]))

    def only(self, extent: Extent, steps: np.ndarray) -> Extent:
        """The part of a box that has just these steps in their column."""
        part = extent & (self.column != self.column[steps[0]])
        part[steps] = True
        return part

    def volume(self, extent: Extent) -> float:
        """A box's share of the whole region, counted in steps."""
        held = np.add.reduceat(extent, self.starts[:-1], dtype=int)
        return float((held / np.diff(self.starts)).prod())

    def narrow(self, region: Region, extent: Extent) -> Region:
        """The region's part in the box. The second row of a two-copy claim stays free."""
        low, high, missing = region.low.copy(), region.high.copy(), region.missing.copy()
        size = len(self.is_named)
        first, last = self.ends(extent & ~self.is_gap)
        low[:size] = np.where(last < 0, np.inf, self.least.take(first, mode="clip"))
        high[:size] = np.where(last < 0, -np.inf, self.most[last])
        missing[self.column[self.is_gap & ~extent]] = False
        choices = dict(region.choices)
        for column in np.flatnonzero(self.is_named).tolist():
            held = self.least[extent & (self.column == column)]
            choices[column] = np.intersect1d(choices[column], held)
        return replace(region, missing=missing, choices=choices).within(low, high)

    def spans(self, extent: Extent) -> list[Span]:
        part = self.narrow(self.region, extent)
        return [
            Span(float(low), float(high), bool(gap), part.choices[n].tolist() if is_named else [])
            for n, (low, high, gap, is_named) in enumerate(
                zip(part.low, part.high, part.missing, self.is_named, strict=True)
            )
        ]

    def ends(self, extent: Extent) -> tuple[np.ndarray, np.ndarray]:
        """Per column: the box's first step and its last, which is -1 if it has none."""
        numbers, starts = np.arange(len(extent)), self.starts[:-1]
        first = np.minimum.reduceat(np.where(extent, numbers, len(extent)), starts)
        return first, np.maximum.reduceat(np.where(extent, numbers, -1), starts)


def _intervals(region: Region, column: int, ratio: float) -> np.ndarray:
    """The first and the last value of each step. Steps of floats share their edges."""
    low, high, is_whole = region.low[column], region.high[column], region.whole[column]
    if column in region.choices:
        values = region.choices[column]
        return np.tile(values[(values >= low) & (values <= high)], (2, 1))
    if low >= high:
        return np.full((2, int(low == high)), low)
    widest = max(high / ratio - low / ratio, float(is_whole), 1e-300)
    power = math.floor(math.log10(widest))
    digit = max(each for each in (1, 2, 5) if each == 1 or each * 10.0**power <= widest)
    width = digit * 10.0**power
    multiples = np.arange(math.floor(low / width), math.ceil(high / width) + 1, dtype=float) * digit
    edges = np.unique(multiples * 10.0**power if power >= 0 else multiples / 10.0**-power)
    edges = edges[(edges > low) & ((edges <= high) if is_whole else (edges < high))]
    return np.stack([np.append(low, edges), np.append(edges - is_whole, high)])
