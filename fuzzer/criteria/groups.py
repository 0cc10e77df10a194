"""Inputs grouped by the signs of a layer, and what ranges of them have in common."""

from collections.abc import Callable, Iterator

import numpy as np

_SLAB = 1 << 12
_SPLIT_BY = 8  # Columns.


class Groups:
    """Groups inputs by sign pattern.

    In `order`, each group is a range of rows, and so is each node of a k-d tree over it: a range's
    children are its halves. Only a few numbers per row are held in memory.
    """

    def __init__(self, values: np.ndarray) -> None:
        """`values` are a layer's pre-activations, which may be on disk."""
        self._values = values
        self._keys = np.random.default_rng(0).integers(1 << 63, size=values.shape[1])
        hashes = np.concatenate([(slab > 0) @ self._keys for slab in slabs(values)])
        self.order = np.argsort(hashes, kind="stable")
        self._hashes, starts = np.unique(hashes[self.order], return_index=True)
        self.ranges = np.stack([starts, np.append(starts[1:], len(values))], axis=1)

    def neighbours(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The ranges of the groups that differ in one sign, and whose sign that is."""
        known = np.zeros(1 << 22, bool)  # Most hashes are of no group, and this says so sooner.
        known[self._hashes % len(known)] = True
        for start in range(0, len(self.ranges), _SLAB):
            signs = self._values[self.order[self.ranges[start : start + _SLAB, 0]]] > 0
            wanted = self._hashes[start : start + _SLAB, None] - self._keys
            groups, neurons = np.nonzero(signs & known[wanted & (len(known) - 1)])
            wanted = wanted[groups, neurons]
            found = np.searchsorted(self._hashes, wanted).clip(max=len(self._hashes) - 1)
            exists = self._hashes[found] == wanted
            yield self.ranges[start + groups[exists]], self.ranges[found[exists]], neurons[exists]

    def arrange(self) -> np.ndarray:
        """Build the trees, and return the ranges of the groups that have several rows."""
        roots = ranges = self.ranges[np.diff(self.ranges)[:, 0] > 1]
        columns = np.argsort(-np.nan_to_num(self._values[:_SLAB].std(axis=0)))[:_SPLIT_BY]
        if len(ranges := ranges[np.diff(ranges)[:, 0] > 2]):
            few = np.concatenate([slab[:, columns] for slab in slabs(self._values)])
        while len(ranges):
            places, owners, firsts = _places(ranges)
            own = few[self.order[places]]
            widths = np.maximum.reduceat(own, firsts) - np.minimum.reduceat(own, firsts)
            keys = own[np.arange(len(own)), widths.argmax(axis=1)[owners]]
            self.order[places] = self.order[places[np.lexsort((keys, owners))]]
            ranges = np.concatenate(halves(ranges))
            ranges = ranges[np.diff(ranges)[:, 0] > 2]
        return roots

    def least(self, ranges: np.ndarray, table: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each range, the least of each column that `table` gives for its rows."""
        keys, inverse = np.unique(ranges @ (len(self.order) + 1, 1), return_inverse=True)
        places, owners, _ = _places(np.stack(np.divmod(keys, len(self.order) + 1), axis=1))
        parts, members = [], []
        for start in range(0, len(places), _SLAB):
            own, firsts = np.unique(owners[start : start + _SLAB], return_index=True)
            rows = table(self.order[places[start : start + _SLAB]])
            parts.append(rows if len(own) == len(rows) else np.minimum.reduceat(rows, firsts))
            members.append(own)
        found, firsts = (
            np.concatenate(parts),
            np.unique(np.concatenate(members), return_index=True)[1],
        )
        return (found if len(found) == len(firsts) else np.minimum.reduceat(found, firsts))[inverse]


def halves(ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = ranges.copy(), ranges.copy()
    first[:, 1] = second[:, 0] = ranges.sum(axis=1) // 2
    return first, second


def slabs(values: np.ndarray) -> Iterator[np.ndarray]:
    return (np.asarray(values[start : start + _SLAB]) for start in range(0, len(values), _SLAB))


def _places(ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every place in the ranges, the range that each is in, and where each range begins."""
    sizes = ranges[:, 1] - ranges[:, 0]
    owners, firsts = np.repeat(np.arange(len(ranges)), sizes), np.cumsum(sizes) - sizes
    return np.arange(len(owners)) + (ranges[:, 0] - firsts)[owners], owners, firsts
