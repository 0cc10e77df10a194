"""One form for the trees of every library."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.verification.compiling import kernel
from fuzzer.verification.trees.links import Link

LEAF = -1


@dataclass(frozen=True, eq=False)
class Nodes:
    """Tree nodes.

    A row goes left if its float64 value is at most the threshold, or among the categories.
    """

    column: np.ndarray
    """`LEAF` for a leaf."""
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    gap_goes_left: np.ndarray
    values: np.ndarray
    """One row per node: a leaf's addend to its tree's margin, and to any that follow that one."""
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    """By node."""

    def depends_on(self, columns: tuple[int, ...]) -> np.ndarray:
        """Per node: whether there is a split on one of these columns there or below."""
        depends = np.isin(self.column, columns)
        rest = np.flatnonzero((self.column != LEAF) & ~depends & bool(columns))
        while (found := depends[self.left[rest]] | depends[self.right[rest]]).any():
            depends[rest[found]] = True
            rest = rest[~found]
        return depends

    def with_gap_values(self, nodes: np.ndarray, low: float, high: float) -> "Nodes":
        """Make a value from `low` to `high` count as a gap at these nodes.

        The child on the wrong side gets two more tests before it, which share their subtrees.
        """
        nodes = nodes[(self.column[nodes] != LEAF) & ~np.isin(nodes, list(self.categories))]
        gap_left = self.gap_goes_left[nodes]
        usual = np.where(gap_left, self.right[nodes], self.left[nodes])
        default = np.where(gap_left, self.left[nodes], self.right[nodes])
        below, above = len(self.column) + np.arange(2 * len(nodes)).reshape(2, -1)
        left, right = self.left.copy(), self.right.copy()
        right[nodes[gap_left]], left[nodes[~gap_left]] = below[gap_left], below[~gap_left]
        ends = np.repeat([np.nextafter(low, -np.inf), high], len(nodes))
        return replace(
            self,
            column=np.concatenate([self.column, *[self.column[nodes]] * 2]),
            threshold=np.concatenate([self.threshold, ends]),
            left=np.concatenate([left, usual, default]),
            right=np.concatenate([right, above, usual]),
            gap_goes_left=np.concatenate([self.gap_goes_left, np.ones(len(ends), bool)]),
            values=np.concatenate([self.values, *[self.values[nodes]] * 2]),
        )


def joined(trees: Sequence[Nodes]) -> tuple[Nodes, np.ndarray]:
    """All the nodes under one numbering, and each tree's root."""
    sizes = [len(tree.column) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    offsets = np.repeat(roots, sizes)

    def gathered(name: str, dtype: Any) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

    nodes = Nodes(
        gathered("column", np.int64),
        gathered("threshold", np.float64),
        gathered("left", np.int64) + offsets,
        gathered("right", np.int64) + offsets,
        gathered("gap_goes_left", bool),
        gathered("values", np.float64),
        {
            int(root + node): np.sort(values).astype(np.float64)
            for root, tree in zip(roots, trees, strict=True)
            for node, values in tree.categories.items()
        },
    )
    return nodes, roots


def last_cast_to(values: np.ndarray) -> np.ndarray:
    """The greatest float64 that is cast to each of these float32 values.

    Thresholds are moved there, so that `x <= 0.1` covers what the model gets for 0.1.
    """
    with np.errstate(over="ignore"):
        middle = values.astype(np.float64) / 2 + np.nextafter(values, np.inf).astype(np.float64) / 2
        return np.where(middle.astype(np.float32) == values, middle, np.nextafter(middle, -np.inf))


def last_cast_below(limits: np.ndarray) -> np.ndarray:
    """The greatest float64 that is at most each limit once it has been cast to float32."""
    with np.errstate(over="ignore"):
        nearest = limits.astype(np.float32)
    return last_cast_to(np.where(nearest > limits, np.nextafter(nearest, -np.inf), nearest))


def set_bits(words: Any) -> np.ndarray:
    """The members of a bit set that is stored in 32-bit words."""
    return np.flatnonzero(np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little"))


@dataclass(frozen=True, eq=False)
class Ensemble:
    nodes: Nodes
    roots: np.ndarray
    feeds: np.ndarray
    """Per tree: the first margin that it adds to."""
    base: np.ndarray
    """Per margin: what the sum starts from."""
    link: Link
    dtype: str
    """In which the library adds, tree by tree."""
    roundings: int = 1
    """How many times it rounds for each tree."""
    telling_rows: Sequence[np.ndarray] = ()
    """Batches that its reader wants compared with the library, as random rows may miss them."""
    subtracted: np.ndarray | None = None
    """Per tree: the root of another, whose value is taken from its own. Only a search reads it."""

    @property
    def output_count(self) -> int:
        return self.link.all_outputs(self.base[None]).shape[1]

    def weights_by_tree(self, weights: np.ndarray) -> np.ndarray:
        """For a weighted sum of the margins: what each tree's leaf values are multiplied by."""
        return weights[self.feeds[:, None] + np.arange(self.nodes.values.shape[1])]

    def margins(self, rows: np.ndarray) -> np.ndarray:
        """Sum the trees in float64, which may be `error` away from the library's sums."""
        nodes = self.nodes
        margins = np.tile(self.base, (len(rows), 1))
        splits = nodes.column, nodes.threshold, nodes.left, nodes.right, nodes.gap_goes_left
        _add_leaves(rows, self.roots, self.feeds, splits, self._sets, nodes.values, margins)
        return margins

    @cached_property
    def span(self) -> np.ndarray:
        """The least and the greatest of each margin, in the library's own arithmetic."""
        ends = self._partial_sums[:, -1]
        return ends if self.roundings == 1 else ends + np.array([[-2], [2]]) * self.error

    @cached_property
    def is_exact(self) -> bool:
        """Whether the sums are of small whole numbers, as the votes of a fully grown forest are."""
        addends = np.append(self.nodes.values[self.nodes.column == LEAF], self.base)
        small = abs(self._partial_sums).max() < 2**20 and self.link.kind == "identity"
        return bool(small and self.roundings == 1 and (addends == np.round(addends)).all())

    @cached_property
    def error(self) -> np.ndarray:
        """Per margin: the most by which the library's sum, or a search's, can differ from the
        real one. Each addition is off by at most half a unit of its result."""
        sizes = abs(self._partial_sums).max(axis=0)
        if self.roundings > 1:  # Which also covers groups of trees that are added apart.
            sizes = np.maximum.accumulate(sizes)
            sizes += abs(self.base) + abs(np.diff(self._partial_sums, axis=1, prepend=0)).max(
                axis=0
            )
        additions = np.vstack([self.base != 0, self._addends.any(axis=0)])
        library = (sizes * additions).sum(axis=0) * float(np.finfo(self.dtype).eps) * 0.51
        own = (abs(self._addends).sum(axis=(0, 1)) + abs(self.base)) * additions.sum(axis=0)
        return (library * self.roundings + own * 4 * np.finfo(float).eps) * (not self.is_exact)

    @cached_property
    def _addends(self) -> np.ndarray:
        """Each tree's extreme leaves, as (least or greatest, tree, margin)."""
        nodes, width = self.nodes, self.nodes.values.shape[1]
        values = np.where((nodes.column == LEAF)[:, None], nodes.values, np.nan)
        addends = np.zeros((2, len(self.roots), len(self.base)))
        places = np.arange(len(self.roots))[:, None], self.feeds[:, None] + np.arange(width)
        for side, pick in zip(addends, (np.fmin, np.fmax), strict=True):
            side[places] = pick.reduceat(values, self.roots)
        return addends

    @cached_property
    def _partial_sums(self) -> np.ndarray:
        """Enclose the library's partial sums, which works because rounding is monotone."""
        addends = np.concatenate([np.tile(self.base, (2, 1, 1)), self._addends], axis=1)
        return addends.astype(self.dtype).cumsum(axis=1).astype(np.float64)

    @cached_property
    def _sets(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each node's categories lie (-1 if it has a threshold), and all of them."""
        categories = self.nodes.categories
        spans = np.full((len(self.nodes.column), 2), -1)
        ends = np.cumsum([0, *map(len, categories.values())])
        spans[list(categories)] = np.stack([ends[:-1], ends[1:]], axis=1)
        return spans, np.concatenate([np.empty(0), *categories.values()])


@kernel(allocates=True)
def _add_leaves(
    rows: Any, roots: Any, feeds: Any, splits: Any, sets: Any, values: Any, margins: Any
) -> None:
    column, threshold, left, right, gap_goes_left = splits
    spans, members = sets
    for tree in range(len(roots)):
        for row in range(len(rows)):
            node = roots[tree]
            while column[node] != LEAF:
                x = rows[row, column[node]]
                goes_left = x <= threshold[node]
                if x != x:
                    goes_left = gap_goes_left[node]
                elif spans[node, 0] >= 0:
                    goes_left = False
                    for member in range(spans[node, 0], spans[node, 1]):
                        goes_left |= members[member] == x
                node = left[node] if goes_left else right[node]
            for offset in range(values.shape[1]):
                margins[row, feeds[tree] + offset] += values[node, offset]
