"""Draw from the kernel the boxes that meet some needs."""

from collections.abc import Iterator, Sequence

import numpy as np

from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.trees import kernel
from fuzzer.verification.trees.grid import Axes, Box, Grid
from fuzzer.verification.trees.kernel import EXHAUSTED, FOUND, FULL, PAUSED
from fuzzer.verification.trees.leaves import Leaves
from fuzzer.verification.trees.needs import Need
from fuzzer.verification.trees.posing import Poser
from fuzzer.verification.trees.state import Regrets, Stack, Sums

_TURN = 1_000_000
"""The leaves that the complete search looks at before the local one has its turn."""
_LOCAL_SHARE = 0.2
_PATIENCE = 12


class Search:
    def __init__(self, grid: Grid, region: Region, needs: Sequence[Need], rising: int = -1) -> None:
        """`rising` is a column that is greater in the second copy, or -1."""
        self._grid, self._region = grid, region
        poser = Poser(grid, region, rising)
        self._problem = *poser.pose(needs), grid.axes, poser.box
        self._walk, self._last_total = _Walk(*self._problem), np.inf

    def boxes(self, deadline: Deadline) -> Iterator[tuple[Region, float]]:
        """Parts of the region on which every tree of the needs is decided, and the first need's
        sum on each. Together they hold every row that meets the needs."""
        walk, local = self._walk, None
        while (state := walk.advance()) != EXHAUSTED:
            self._last_total = walk.total if state == FOUND else self._last_total
            deadline.check()
            if state == FOUND:
                yield self._grid.part(self._region, walk.found), walk.total
                continue
            walk.work[0] = _TURN
            local = local or _LocalSearch(*self._problem)
            for box, total in local.improvements(int(_TURN * _LOCAL_SHARE)):
                if total <= walk.limits[0]:
                    yield self._grid.part(self._region, box), total

    def lowest_box(self) -> Region | None:
        """The best that one turn of the local search finds for the first need's sum."""
        found = list(_LocalSearch(*self._problem).improvements(int(_TURN * _LOCAL_SHARE)))
        box, _ = min(found, key=lambda each: each[1], default=(None, 0))
        return None if box is None else self._grid.part(self._region, box)

    def tighten(self, limit: float) -> None:
        """Lower the first need's limit."""
        self._walk.limits[0] = limit

    @property
    def bound(self) -> float:
        """Bound the first need's sum, on all that is left to search and the last box found."""
        return min(self._walk.bound, self._last_total)


class _Walk:
    """The kernel's state in one search of a box."""

    def __init__(self, leaves: Leaves, sums: Sums, axes: Axes, box: Box) -> None:
        self.limits, self.work = sums.limit.copy(), np.array([_TURN])
        self._problem = leaves, sums._replace(limit=self.limits), axes
        count, unknown = len(leaves.value), np.full(len(sums.limit), np.inf)
        first = np.array([0, count, 0]), *box, sums.start, -unknown, unknown
        reached = np.arange(count, dtype=np.uint32)
        self._stack = Stack(np.ones(1, int), self.work, reached, *(row[None] for row in first))
        self._grow()
        steps, costs = np.zeros((2, 2, axes.first_bin[-1]))
        marks, columns = np.zeros((2, 2, len(box.low)), int)
        self._regrets = Regrets(steps, costs, marks, columns, np.zeros(2, int))

    def advance(self) -> int:
        while (state := kernel.advance(*self._problem, self._stack, self._regrets)) == FULL:
            self._grow()
        return state

    @property
    def found(self) -> Box:
        stack = self._stack
        return Box(*(rows[stack.size[0]].copy() for rows in (stack.low, stack.high, stack.words)))

    @property
    def total(self) -> float:
        return float(self._stack.bound[self._stack.size[0], 0])

    @property
    def bound(self) -> float:
        return float(self._stack.bound[: self._stack.size[0], 0].min(initial=np.inf))

    def _grow(self) -> None:
        stack, size = self._stack, self._stack.size[0]
        used = stack.lists[:size].max()
        reached = np.empty(4 * used, np.uint32)
        reached[:used] = stack.reached[:used]
        frames = [np.empty((4 * size + 32, each.shape[1]), each.dtype) for each in stack[3:]]
        for new, old in zip(frames, stack[3:], strict=True):
            new[:size] = old[:size]
        self._stack = Stack(stack.size, stack.work, reached, *frames)


class _LocalSearch:
    """Lowers the first sum by freeing a few features of the best box at a time.

    Depth-first search can spend long in a part with no good box, where this goes straight to one.

    It gets a fifth of the complete search's work. Depth-first search alone stayed far from one
    maximum for 10 s; with this, the maximum was proved in 1.5 s.
    """

    def __init__(self, leaves: Leaves, sums: Sums, axes: Axes, box: Box) -> None:
        self._problem, self._whole = (leaves, sums, axes), box
        self._generator = np.random.default_rng(0)
        self._word_counts = np.diff(axes.first_word)
        self._freedom, self._credit, self._failures = 0.3, 0, _PATIENCE
        self._box, self._total = box, np.inf

    def improvements(self, work: int) -> Iterator[tuple[Box, float]]:
        self._credit += work
        while self._credit > 0:
            if self._failures >= _PATIENCE:
                self._box, self._total, self._failures = self._random_box(), np.inf, 0
            walk = _Walk(*self._problem, self._neighbourhood())
            allowed = walk.work[0] = 2 * len(self._problem[0].value) + _TURN // 20
            self._failures += 1
            while True:
                walk.limits[0] = np.nextafter(
                    self._total - 1e-12 * min(abs(self._total), 1e300), -np.inf
                )
                if (state := walk.advance()) != FOUND:
                    break
                self._box, self._total, self._failures = walk.found, walk.total, 0
            self._freedom = min(self._freedom * (0.8 if state == PAUSED else 1.1), 0.9)
            self._credit -= allowed - walk.work[0] + _TURN // 50
            if not self._failures:
                yield self._box, self._total

    def _neighbourhood(self) -> Box:
        free = self._generator.random(len(self._word_counts)) < self._freedom
        flags = free, free, np.repeat(free, self._word_counts)
        return Box(*map(np.where, flags, self._whole, self._box))

    def _random_box(self) -> Box:
        low, high, words = self._whole
        bins = self._generator.integers(low, np.maximum(low, high), endpoint=True)
        return Box(bins, np.minimum(bins, high), words)
