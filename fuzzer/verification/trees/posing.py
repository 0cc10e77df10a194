"""Pose needs to the kernel, as sums of trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fuzzer.properties.region import Ball, Region
from fuzzer.verification.trees.calibration import Calibrated
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.grid import Grid
from fuzzer.verification.trees.leaves import (
    DIFFERENCE,
    FIRST,
    SECOND,
    Leaves,
    bin_leaves,
    together,
    tree_leaves,
)
from fuzzer.verification.trees.needs import Curves, Drop, Limit, Need, Shares
from fuzzer.verification.trees.state import Sums
from fuzzer.verification.trees.tables import table_leaves

_SIDE_URGENCY = 1e-3
_CURVE_STEPS = 2**15
_BELOW_ZERO = -float(np.finfo(float).tiny)


@dataclass(frozen=True)
class _Sum:
    parts: list[Leaves]
    limit: float = np.inf
    start: float = 0.0
    urgency: float = 1.0
    share: float = 0.0
    group: int = 0
    curved: int = 0
    curve: int = 0


class Poser:
    def __init__(self, grid: Grid, region: Region, rising: int) -> None:
        """`rising` is a column that is greater in the second copy, or -1."""
        self._grid, self._region = grid, region
        self._bins = grid.bins(region)
        self.box = box = grid.box(self._bins)
        is_ordered = rising >= 0 and box.low[rising] <= box.high[rising]
        self._rising = rising if is_ordered and not region.missing[rising] else -1

    def pose(self, needs: Sequence[Need]) -> tuple[Leaves, Sums]:
        """Turn needs into sums of trees. The first need is the first sum."""
        sums = [each for n, need in enumerate(needs) for each in self._sums(need, n + 1)]
        sums += map(self._ball, self._region.balls)
        if self._region.choices:
            sums.append(self._choices())
        parts = [(n, part) for n, each in enumerate(sums) for part in each.parts if len(part.tree)]
        if not parts:
            parts, sums = [(len(sums), self._terms([0], 0.0))], [*sums, _Sum([])]
        leaves, counts = together([part for _, part in parts])
        fields = {n: np.array([getattr(s, n) for s in sums], float) for n in Sums._fields[1:-1]}
        curves = _curves(self._grid.ensemble) if fields["curved"].any() else np.empty((0, 2, 0))
        return leaves, Sums(np.repeat([n for n, _ in parts], counts), **fields, curves=curves)

    def _sums(self, need: Need, group: int) -> Iterator[_Sum]:
        ensemble = self._grid.ensemble
        if isinstance(need, Limit):
            weights = zip(need.margins, (FIRST, SECOND), strict=True)
            parts = [self._trees(each, copy) for each, copy in weights if each.any()]
            urgency = 1.0 if parts else _SIDE_URGENCY
            if need.inputs:
                parts.append(self._terms(list(need.inputs), np.array(list(need.inputs.values()))))
            yield _Sum(parts, need.limit, (need.margins @ ensemble.base).sum(), urgency)
        elif isinstance(need, Drop):
            leaves = self._trees(need.margins, DIFFERENCE)
            leaves.value[leaves.value < 0] -= need.error
            yield _Sum([leaves], _BELOW_ZERO)
        elif isinstance(need, Shares):
            for unit, share in zip(np.eye(len(need.weights)), need.weights, strict=True):
                if (weights := unit * np.sign(share) / ensemble.link.divisor).any():
                    parts = [self._trees(weights, FIRST)]
                    yield _Sum(parts, np.inf, weights @ ensemble.base, share=share, group=group)
        elif isinstance(need, Curves):
            for member, unit in enumerate(np.eye(len(ensemble.base)) * need.side):
                parts, start = [self._trees(unit, need.copy)], unit @ ensemble.base
                curve = 2 * member + (need.side > 0)
                yield _Sum(parts, np.inf, start, share=need.limit, curved=group, curve=curve)
        else:
            yield _Sum([table_leaves(self._grid, self._region, self.box, need.atom)], 0.0)

    def _trees(self, weights: np.ndarray, copy: int) -> Leaves:
        by_tree = self._grid.ensemble.weights_by_tree(weights)
        trees = np.flatnonzero(by_tree.any(axis=1))
        return tree_leaves(self._grid, self.box, trees, by_tree[trees], copy, self._rising)

    def _terms(self, columns: list[int], weights: np.ndarray | float) -> Leaves:
        bins, scales, least, most = self._bins_of(columns, weights)
        values = np.nan_to_num(np.minimum(least * scales, most * scales))
        return bin_leaves(self._grid, bins, values)

    def _ball(self, ball: Ball) -> _Sum:
        bins, centre, least, most = self._bins_of(ball.columns, ball.centre)
        lengths = np.nan_to_num(abs(centre.clip(least, most) - centre)) ** ball.norm
        return _Sum([bin_leaves(self._grid, bins, lengths)], ball.radius**ball.norm * (1 + 1e-9))

    def _choices(self) -> _Sum:
        """Add a tree that holds only the valid bins, for each feature whose values skip some."""
        grid, box = self._grid, self.box
        held = np.add.reduceat(self._bins & (grid.bit < 0), grid.axes.first_bin[:-1], dtype=int)
        columns = np.flatnonzero(held < box.high - box.low + 1).tolist()
        return _Sum([self._terms(columns, 0.0)] if columns else [])

    def _bins_of(
        self, columns: list[int] | np.ndarray, numbers: np.ndarray | float
    ) -> tuple[np.ndarray, ...]:
        """The region's bins in these columns; for each, its column's number and its two ends."""
        grid, region = self._grid, self._region
        by_column = np.full(len(region.low), np.nan)
        by_column[columns] = numbers
        bins = np.flatnonzero(self._bins & ~np.isnan(by_column[grid.column]))
        own = grid.column[bins]
        least = np.maximum(grid.least[bins], region.low[own])
        return bins, by_column[own], least, np.minimum(grid.most[bins], region.high[own])


@lru_cache(1)
def _curves(ensemble: Ensemble) -> np.ndarray:
    """Tabulate each member's share of a calibrated mean from below: negated, and as it is."""
    link, curves = ensemble.link, []
    assert isinstance(link, Calibrated)
    for member, error in enumerate(ensemble.error):
        for side in (-1, 1):
            low, high = np.sort(ensemble.span[:, member] * side)
            sums = np.linspace(low, high, _CURVE_STEPS)
            shares = side * link.share(member, side * (sums - error), -side, ensemble.dtype)
            curves.append([np.append(-np.inf, sums[1:]), np.minimum.accumulate(shares[::-1])[::-1]])
    return np.array(curves)
