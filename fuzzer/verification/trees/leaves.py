"""List the leaves that a box can reach, each as a value and the tests that lead to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuzzer.verification.compiling import kernel
from fuzzer.verification.deadline import Undecided
from fuzzer.verification.trees.ensemble import LEAF
from fuzzer.verification.trees.grid import WORD, Axes, Box, Grid, Splits

FIRST, SECOND, DIFFERENCE = range(3)
"""What a tree is listed for: the first copy, the second, or the second's value less the first's."""
COLUMN, LOW, HIGH, WORDS_AT = range(4)
_MOST_TESTS = 80_000_000
_DEEPEST = 4096
_NO_ROOM = -1


class Leaves(NamedTuple):
    """Leaves, grouped by tree and in each tree sorted by value."""

    value: Any
    tree: Any
    tests_at: Any
    """Per leaf: the start and the end of its rows in `tests`, at most one for each column."""
    tests: Any
    """Rows of a column, a range of ordered bins, and where in `words` the loose ones are."""
    words: Any


def tree_leaves(
    grid: Grid, box: Box, trees: np.ndarray, weights: np.ndarray, copy: int, rising: int
) -> Leaves:
    """The leaves of each of `trees`, for that `copy`, with the tree's `weights` on their values.

    `rising` is a column that is greater in the second copy, or -1.
    """
    ensemble = grid.ensemble
    firsts = ensemble.roots
    if ensemble.subtracted is not None:
        firsts, copy = ensemble.subtracted, DIFFERENCE
    jobs = firsts[trees], ensemble.roots[trees], weights, copy, ensemble.nodes.values
    # Room that is not used costs nothing, as its pages are never touched.
    for room in (min(16 * len(ensemble.nodes.column) + 4096, _MOST_TESTS), _MOST_TESTS):
        found = Leaves(
            np.empty(room),
            np.empty(room, np.uint32),
            np.empty((room, 2), np.uint32),
            np.empty((room, 4), np.uint32),
            np.zeros(room, np.int64),
        )
        path = np.empty((_DEEPEST, 6 + np.diff(grid.axes.first_word).max()), np.int64)
        own = Box(*(each.copy() for each in box))
        count, tests, words = _walk(grid.splits, grid.axes, own, jobs, rising, path, found)
        if count != _NO_ROOM:
            value, tree, tests_at = (each[:count] for each in found[:3])
            return _sorted(Leaves(value, tree, tests_at, found.tests[:tests], found.words[:words]))
    raise Undecided("the region reaches too many leaves")


def bin_leaves(grid: Grid, bins: np.ndarray, values: np.ndarray) -> Leaves:
    """Terms in one feature each, as trees whose leaves are that feature's bins."""
    bits = grid.bit[bins]
    loose = np.flatnonzero(bits >= 0)
    sizes = np.diff(grid.axes.first_word)[grid.column[bins[loose]]]
    words = np.zeros(1 + sizes.sum(), np.int64)
    tests = np.stack([grid.column[bins], bins, bins, 0 * bins], axis=1).astype(np.uint32)
    tests[loose, LOW] += 1
    tests[loose, WORDS_AT] = 1 + sizes.cumsum() - sizes
    words[tests[loose, WORDS_AT] + bits[loose] // WORD] = 1 << bits[loose] % WORD
    tests_at = np.arange(len(bins), dtype=np.uint32)[:, None] + np.arange(2, dtype=np.uint32)
    trees = np.cumsum(np.diff(grid.column[bins], prepend=-1) != 0, dtype=np.uint32) - 1
    return _sorted(Leaves(values, trees, tests_at, tests, words))


def together(parts: Sequence[Leaves]) -> tuple[Leaves, list[int]]:
    """Join leaves, with the trees numbered anew from 0, and count each part's trees."""
    shifted, counts = [], []
    trees = tests = words = 0
    for part in parts:
        counts.append(int(part.tree[-1]) + 1)
        rows = part.tests + np.array([0, 0, 0, words], np.uint32) if words else part.tests
        shifted.append(
            Leaves(part.value, part.tree + trees, part.tests_at + tests, rows, part.words)
        )
        trees, tests, words = trees + counts[-1], tests + len(rows), words + len(part.words)
    whole = Leaves(*map(np.concatenate, zip(*shifted, strict=True))) if parts[1:] else parts[0]
    return whole, counts


def _sorted(leaves: Leaves) -> Leaves:
    order = leaves.value.argsort()
    # NumPy sorts 16-bit keys by radix, which is several times faster.
    trees = leaves.tree[order].astype(np.uint16 if leaves.tree.max(initial=0) < 2**16 else int)
    order = order[trees.argsort(kind="stable")]
    return leaves._replace(value=leaves.value[order], tests_at=leaves.tests_at.take(order, axis=0))


_ONE, _TWO, _SIDE, _COLUMN, _LOW, _HIGH, _WORDS = range(7)


@kernel(allocates=True)
def _walk(
    splits: Splits, axes: Axes, box: Box, jobs: Any, rising: int, path: Any, found: Leaves
) -> tuple[int, int, int]:
    """Depth first through one tree, or at once through its two copies or a pair of trees.

    A row of `path` holds each copy's node, the side to try next, and what the last step changed.

    Two copies make one tree of differences. Rounding is monotone, so a model whose trees are each
    monotone is proved at the root, with no allowance.
    """
    firsts, roots, weights, copy, values = jobs
    low, high, words = box
    leaves, tests, pool = 0, 0, 1  # The pool starts with the empty set.
    listed_for = np.full(len(low), -1)
    for job in range(len(roots)):
        depth = 0
        path[0, _ONE], path[0, _TWO], path[0, _SIDE] = firsts[job], roots[job], 0
        while depth >= 0:
            one, two, side = path[depth, _ONE], path[depth, _TWO], path[depth, _SIDE]
            is_same = copy == DIFFERENCE and one == two and not splits.varies[one]
            if is_same or (splits.column[one] == LEAF and splits.column[two] == LEAF):
                if max(leaves, tests, pool) + (depth + 1) * path.shape[1] > len(found.value):
                    return _NO_ROOM, 0, 0
                value = 0.0
                for n in range(values.shape[1] * (not is_same)):
                    before = values[one, n] if copy == DIFFERENCE else 0.0
                    value += weights[job, n] * (values[two, n] - before)
                found.value[leaves], found.tree[leaves] = value, job
                found.tests_at[leaves, 0] = tests
                for step in range(depth):
                    column = path[step, _COLUMN]
                    if column >= 0 and listed_for[column] != leaves:
                        listed_for[column] = leaves
                        start, end = axes.first_word[column], axes.first_word[column + 1]
                        has_loose = end - start > 1 or words[start] != 0
                        found.tests[tests, COLUMN] = column
                        found.tests[tests, LOW], found.tests[tests, HIGH] = (
                            low[column],
                            high[column],
                        )
                        found.tests[tests, WORDS_AT] = pool * has_loose
                        for word in range(start, end if has_loose else start):
                            found.words[pool] = words[word]
                            pool += 1
                        tests += 1
                found.tests_at[leaves, 1] = tests
                leaves += 1
                depth -= 1
                continue

            # Parents come before their children, so the copy that is behind catches up.
            is_second = splits.column[one] == LEAF or (splits.column[two] != LEAF and two < one)
            node = two if is_second else one
            column = splits.column[node]
            both = copy != DIFFERENCE or (one == two and splits.twin[column] == column)
            if is_second or copy == SECOND:
                column = splits.twin[column]
            start, end = axes.first_word[column], axes.first_word[column + 1]
            if side == 0:
                path[depth, _LOW], path[depth, _HIGH] = low[column], high[column]
                for word in range(start, end):
                    path[depth, _WORDS + word - start] = words[word]
            low[column], high[column] = path[depth, _LOW], path[depth, _HIGH]
            cut = axes.first_bin[column] + splits.cut[node]
            if side == 0:
                high[column] = min(high[column], cut)
            elif side == 1:
                low[column] = max(low[column], cut + 1)
            is_reached = low[column] <= high[column]
            is_narrower = low[column] != path[depth, _LOW] or high[column] != path[depth, _HIGH]
            for word in range(start, end):
                before = path[depth, _WORDS + word - start]
                goes_left = splits.words[splits.words_at[node] + word - start]
                words[word] = before & (goes_left if side == 0 else ~goes_left if side == 1 else -1)
                is_reached |= words[word] != 0
                is_narrower |= words[word] != before
            if side == 2:
                depth -= 1
                continue
            if copy == DIFFERENCE and rising >= 0:
                twin = splits.twin[rising]
                is_reached &= low[rising] - axes.first_bin[rising] < (
                    high[twin] - axes.first_bin[twin]
                )
            path[depth, _SIDE], path[depth, _COLUMN] = side + 1, column if is_narrower else -1
            if is_reached:
                if depth + 1 == len(path):
                    return _NO_ROOM, 0, 0
                child = splits.left[node] if side == 0 else splits.right[node]
                depth += 1
                path[depth, _ONE] = child if both or not is_second else one
                path[depth, _TWO] = child if both or is_second else two
                path[depth, _SIDE] = 0
    return leaves, tests, pool
