"""Pose needs to the kernel as sums of trees, and draw the boxes that meet them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.properties.region import Ball, Region
from fuzzer.verify.deadline import Deadline
from fuzzer.verify.trees import kernel
from fuzzer.verify.trees.grid import Box, Grid
from fuzzer.verify.trees.leaves import (
    DIFFERENCE,
    FIRST,
    SECOND,
    Leaves,
    cell_leaves,
    together,
    tree_leaves,
)
from fuzzer.verify.trees.needs import Drop, Limit, Need

_WORK_BETWEEN_CHECKS = 2_000_000
_SIDE_URGENCY = 1e-3
_BELOW_ZERO = -float(np.finfo(float).tiny)


@dataclass(frozen=True)
class _Sum:
    parts: list[Leaves]
    limit: float
    start: float = 0.0
    urgency: float = 1.0
    share: float = 0.0
    group: int = 0


class Search:
    def __init__(self, grid: Grid, region: Region, needs: Sequence[Need], rising: int = -1) -> None:
        """`rising` is a column that is greater in the second copy, or -1."""
        self._grid, self._region = grid, region
        self._cells = grid.cells(region)
        self._box = box = grid.box(self._cells)
        is_ordered = rising >= 0 and box.low[rising] <= box.high[rising]
        self._rising = rising if is_ordered and not region.missing[rising] else -1
        sums = [each for n, need in enumerate(needs) for each in self._sums(need, n + 1)]
        sums += [*map(self._ball, region.balls), self._choices()]
        parts = [(n, part) for n, each in enumerate(sums) for part in each.parts if len(part.tree)]
        self._leaves = together([part for _, part in parts] or [self._terms([0], 0.0)])
        ends = np.cumsum([len(part.tree) for _, part in parts], dtype=int)
        counts = np.diff(self._leaves.tree[ends - 1], prepend=-1)
        self._posed = kernel.Sums(
            np.repeat([n for n, _ in parts], counts) if parts else np.zeros(1, int),
            *(
                np.array([getattr(each, name) for each in sums], float)
                for name in kernel.Sums._fields[1:]
            ),
        )
        count, columns = len(self._leaves.value), len(box.low)
        self._stack = kernel.Stack(
            np.ones(1, int),
            np.arange(count, dtype=np.int32),
            np.array([[0, count, 0]]),
            box.low[None].copy(),
            box.high[None].copy(),
            box.words[None].copy(),
            self._posed.start[None].copy(),
            np.full((1, len(sums)), -np.inf),
            np.full((1, len(sums)), np.inf),
        )
        steps, costs = np.zeros((2, 2, len(grid.column)))
        marks, touched = np.zeros((2, 2, columns), int)
        self._regrets = kernel.Regrets(steps, costs, marks, touched, np.zeros(2, int))

    def boxes(self, deadline: Deadline) -> Iterator[tuple[Region, float]]:
        """Parts of the region on which every tree of the needs is decided, and the first need's
        sum on each. Together they hold every row that meets the needs."""
        while True:
            deadline.check()
            stack = self._stack
            state = kernel.advance(
                self._leaves,
                self._posed,
                self._grid.axes,
                stack,
                self._regrets,
                _WORK_BETWEEN_CHECKS,
            )
            if state == kernel.EXHAUSTED:
                return
            if state == kernel.FULL:
                self._grow()
            elif state == kernel.FOUND:
                top = stack.size[0]
                box = Box(stack.low[top], stack.high[top], stack.words[top])
                yield self._grid.part(self._region, box), float(stack.bound[top, 0])

    def tighten(self, limit: float) -> None:
        """Lower the first need's limit."""
        self._posed.limit[0] = limit

    @property
    def bound(self) -> float:
        """Of the first need's sum, on all that is still to be searched."""
        return float(self._stack.bound[: self._stack.size[0], 0].min(initial=np.inf))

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
        else:
            for unit, share in zip(np.eye(len(need.weights)), need.weights, strict=True):
                if (weights := unit * np.sign(share) / ensemble.link.divisor).any():
                    parts = [self._trees(weights, FIRST)]
                    yield _Sum(parts, np.inf, weights @ ensemble.base, share=share, group=group)

    def _trees(self, weights: np.ndarray, copy: int) -> Leaves:
        by_tree = self._grid.ensemble.weights_by_tree(weights)
        trees = np.flatnonzero(by_tree.any(axis=1))
        return tree_leaves(self._grid, self._box, trees, by_tree[trees], copy, self._rising)

    def _terms(self, columns: list[int], weights: np.ndarray | float) -> Leaves:
        cells, scales, least, most = self._cells_of(columns, weights)
        return cell_leaves(
            self._grid, cells, np.nan_to_num(np.minimum(least * scales, most * scales))
        )

    def _ball(self, ball: Ball) -> _Sum:
        cells, centre, least, most = self._cells_of(ball.columns, ball.centre)
        lengths = np.nan_to_num(abs(centre.clip(least, most) - centre)) ** ball.norm
        return _Sum([cell_leaves(self._grid, cells, lengths)], ball.radius**ball.norm * (1 + 1e-9))

    def _choices(self) -> _Sum:
        """A feature whose valid values skip some cells gets a tree with only the others."""
        grid, box = self._grid, self._box
        held = np.add.reduceat(self._cells & (grid.bit < 0), grid.axes.first_cell[:-1], dtype=int)
        columns = np.flatnonzero(held < box.high - box.low + 1).tolist()
        return _Sum([self._terms(columns, 0.0)] if columns else [], np.inf)

    def _cells_of(
        self, columns: list[int] | np.ndarray, numbers: np.ndarray | float
    ) -> tuple[np.ndarray, ...]:
        """The region's cells in these columns; for each, its column's number and its two ends."""
        grid, region = self._grid, self._region
        by_column = np.full(len(region.low), np.nan)
        by_column[columns] = numbers
        cells = np.flatnonzero(self._cells & ~np.isnan(by_column[grid.column]))
        own = grid.column[cells]
        least = np.maximum(grid.least[cells], region.low[own])
        return cells, by_column[own], least, np.minimum(grid.most[cells], region.high[own])

    def _grow(self) -> None:
        stack = self._stack
        reached = np.empty(max(4 * len(self._leaves.value), 2 * stack.lists.max()), np.int32)
        reached[: stack.lists.max()] = stack.reached[: stack.lists.max()]
        frames = []
        for rows in stack[2:]:
            frames.append(np.zeros((2 * stack.size[0] + 32, rows.shape[1]), rows.dtype))
            frames[-1][: stack.size[0]] = rows[: stack.size[0]]
        self._stack = kernel.Stack(stack.size, reached, *frames)
