"""MC/DC for networks (Sun, Huang and Kroening): pairs of inputs cover pairs of neurons.

Every criterion asks that the lower layer flips one sign or none, so only the inputs of one sign
pattern, or of two that differ in one sign, are compared. Two sets of inputs are compared by their
bounds, and split only while these leave room for a neuron pair that is still open.

Pairs are found by comparing the bounds of k-d tree nodes within one sign pattern. Hashing alone
would leave all inputs in one group, for a layer whose signs never change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.criteria.criteria import MAX_TARGETS
from fuzzer.criteria.groups import Groups, halves
from fuzzer.errors import InputError
from fuzzer.options.criteria import CoverageOptions

DEFAULT_RATIO = 2.0
_NUMBERS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Link:
    """Two adjacent layers."""

    lower: slice
    upper: slice
    layer: int
    """The number of the upper one."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.lower.stop - self.lower.start, self.upper.stop - self.upper.start


class Paired:
    """A coverage map of pairs of neurons.

    `name[0]` is what the lower layer does: `s` for a sign change in one neuron, `v` for a value
    change in one, and `d` for staying near. `name[1]` is what the upper neuron does: `s` or `v`.
    """

    def __init__(self, name: str, links: Sequence[Link], rules: CoverageOptions) -> None:
        self.name, self.links, self.rules = name, links, rules
        self.starts = np.cumsum([0, *(link.shape[0] * link.shape[1] for link in links)])
        if self.starts[-1] > MAX_TARGETS:
            raise InputError(
                f"{name} would have {self.starts[-1]:,} pairs of neurons. Remove --per-unit."
            )
        self.hit = np.zeros(self.starts[-1], bool)

    def add(self, values: np.ndarray, parents: np.ndarray | None = None) -> None:
        """Cover what these inputs can. They are paired within one call only, and may be on disk."""
        rows = values if parents is None else np.concatenate([values, parents])
        for _ in self._witnesses(rows, self.hit, exact=False):
            pass

    def gains(self, values: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """For each row, how many new targets it helps to cover. Each parent owns a run of rows."""
        rows = np.concatenate([values, parents])
        gains, fanout = np.zeros(len(rows), int), len(values) // len(parents)
        for first, second in self._witnesses(rows, self.hit.copy(), exact=True):
            first, second = np.minimum(first, second), np.maximum(first, second)
            # Only with its own parent will a row be paired again when it is added.
            kept = (second < len(values)) | (second - len(values) == first // fanout)
            np.add.at(gains, np.concatenate([first[kept], second[kept]]), 1)
        return gains[: len(values)]

    def counts(self) -> dict[int, tuple[int, int]]:
        """By upper layer: the pairs covered, and all."""
        counts: dict[int, tuple[int, int]] = {}
        for link, targets in zip(self.links, np.split(self.hit, self.starts[1:-1]), strict=True):
            covered, total = counts.get(link.layer, (0, 0))
            counts[link.layer] = covered + int(targets.sum()), total + len(targets)
        return counts

    def neurons(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns of each target's lower and upper neuron."""
        numbers = np.searchsorted(self.starts, targets, side="right") - 1
        ends = np.array([(k.lower.start, k.upper.start, k.shape[1]) for k in self.links])[numbers]
        lower, upper = np.divmod(targets - self.starts[numbers], ends[:, 2])
        return ends[:, 0] + lower, ends[:, 1] + upper

    def _witnesses(
        self, values: np.ndarray, hit: np.ndarray, exact: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for link, targets in zip(self.links, np.split(hit, self.starts[1:-1]), strict=True):
            yield from _Search(self, link, values, targets.reshape(link.shape), exact).run()


class _Search:
    def __init__(
        self, criterion: Paired, link: Link, values: np.ndarray, hit: np.ndarray, exact: bool
    ) -> None:
        """`exact` finds a pair of rows for each target, even if bounds prove there is one."""
        self._lower, self._upper = values[:, link.lower], values[:, link.upper]
        self._name, self._rules, self._hit, self._exact = (
            criterion.name,
            criterion.rules,
            hit,
            exact,
        )
        self._groups = Groups(self._lower)
        self._change = self._rules.value_change or np.log(self._rules.value_ratio or DEFAULT_RATIO)

    def run(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of the pairs that cover something new."""
        if self._name[0] == "s":
            stack = list(self._groups.neighbours())
        else:
            ranges = self._groups.arrange()
            stack = [(ranges, ranges, np.zeros(len(ranges), int))]
        most = max(16, _NUMBERS_AT_ONCE // sum(self._hit.shape) // 4)
        while stack and not self._hit.all():
            first, second, flipped = pairs = stack.pop()
            if len(first) > most:
                stack += [
                    (first[rows], second[rows], flipped[rows])
                    for rows in np.array_split(np.arange(len(first)), -(-len(first) // most))
                ]
                continue
            if not len(first):
                continue
            ends = first[:, :1] + (0, 1), second[:, 1:] - (1, 0)
            yield self._cover(*ends, flipped)
            is_open = (np.diff(first) > 1) | (np.diff(second) > 1)
            first, second, flipped = (each[is_open[:, 0]] for each in pairs)
            if not len(first):
                continue
            conditions, decisions = self._possible(first, second, flipped)
            if self._name[0] == "s" and not self._exact:  # Then the bounds of each side are met.
                self._hit |= conditions.T.astype("f") @ decisions.astype("f") > 0
            worth = self._would_add(conditions, decisions)
            stack.append(_split(first[worth], second[worth], flipped[worth]))

    def _cover(
        self, first: np.ndarray, second: np.ndarray, flipped: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark what pairs of single rows cover."""
        conditions, decisions = self._possible(first, second, flipped)
        useful = np.flatnonzero(self._would_add(conditions, decisions))
        kept = []
        for pair in useful if self._exact else ():
            targets = np.outer(conditions[pair], decisions[pair])
            if (targets & ~self._hit).any():
                kept.append(pair)
            self._hit |= targets
        self._hit |= conditions[useful].T.astype("f") @ decisions[useful].astype("f") > 0
        return self._groups.order[first[kept, 0]], self._groups.order[second[kept, 0]]

    def _would_add(self, conditions: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return ((conditions.astype("f") @ (~self._hit).astype("f") > 0) & decisions).any(axis=1)

    def _possible(
        self, first: np.ndarray, second: np.ndarray, flipped: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper neurons for which some row of each range may do what is asked."""
        both, width = np.concatenate([first, second]), self._hit.shape[0]
        one, other = np.split(
            self._groups.least(both, self._upper_table).reshape(len(both), 2, 2, -1), 2
        )
        if self._name[1] == "s":
            exists = one[:, :, 0] < np.inf, other[:, :, 0] < np.inf
            decisions: Any = (exists[0] & exists[1][:, ::-1]).any(axis=1)
        else:
            decisions = (_widest(one, other) >= self._change).any(axis=1)
        if self._name[0] == "s":
            return flipped[:, None] == np.arange(width), decisions
        one, other = np.split(
            self._groups.least(both, self._lower_table).reshape(len(both), 2, -1), 2
        )
        if self._name[0] == "v":
            return _widest(one, other) >= self._change, decisions
        gaps = (one + other[:, ::-1]).max(axis=(1, 2))
        return np.repeat(gaps[:, None] <= self._rules.distance, width, axis=1), decisions

    def _lower_table(self, rows: np.ndarray) -> np.ndarray:
        values = self._lower[rows] if self._name[0] == "d" else self._sizes(self._lower[rows])
        return np.concatenate([values, -values], axis=1)

    def _upper_table(self, rows: np.ndarray) -> np.ndarray:
        """For either sign, the size and its negative; infinity for a neuron of the other sign."""
        values = self._upper[rows]
        sizes = self._sizes(values) if self._name[1] == "v" else values
        sides = [
            np.where(has, v, np.inf) for has in (values > 0, values <= 0) for v in (sizes, -sizes)
        ]
        return np.concatenate(sides, axis=1)

    def _sizes(self, values: np.ndarray) -> np.ndarray:
        """Rescale values, so that a value change is a difference."""
        return values if self._rules.value_change else np.log(np.maximum(abs(values), 1e-30))


def _widest(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The greatest difference between two sets. The next to last axis holds each one's least
    value and the negative of its greatest."""
    return -(one + other[..., ::-1, :]).min(axis=-2)


def _split(
    first: np.ndarray, second: np.ndarray, flipped: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Halve the larger range of each pair. A range with itself gives three pairs."""
    swap = np.diff(second) > np.diff(first)
    larger, smaller = np.where(swap, second, first), np.where(swap, first, second)
    (left, right), same = halves(larger), (first == second).all(axis=1)
    partners = np.where(same[:, None], right, smaller)
    return (
        np.concatenate([left, right, left[same]]),
        np.concatenate([partners, partners, left[same]]),
        np.concatenate([flipped, flipped, flipped[same]]),
    )
