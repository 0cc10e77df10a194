"""The corpus in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

NO_ENTRY = -1
_LEAST_GROWTH = 256
_CLOSER = 0.99  # A record must fall by this factor, or rounding noise would fill the corpus.


@dataclass(frozen=True)
class Entries:
    """Inputs admitted in one step. Entry `i` is seed `i` for as long as there are seeds."""

    step: int
    stage: str
    seeds: np.ndarray
    parents: np.ndarray
    """The ids of the entries that were mutated, which may since have been evicted."""
    inputs: dict[str, np.ndarray]
    vectors: np.ndarray
    distances: np.ndarray
    ids: np.ndarray
    """They rise, and are never used again."""

    def __len__(self) -> int:
        return len(self.seeds)

    def only(self, rows: np.ndarray | slice) -> "Entries":
        columns: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, inputs={n: v[rows] for n, v in self.inputs.items()}, **columns)


def beats(distances: np.ndarray, records: np.ndarray) -> np.ndarray:
    return distances < records * _CLOSER


def first_of_each(groups: np.ndarray, order_by: np.ndarray) -> np.ndarray:
    """The position of the smallest `order_by` within each group."""
    order = np.lexsort((order_by, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def record_breakers(seeds: np.ndarray, distances: np.ndarray, records: np.ndarray) -> np.ndarray:
    """The rows that come closest to failing for some seed and goal, if they beat `records`."""
    rows, goals = np.nonzero(beats(distances, records))
    if not len(rows):
        return rows
    best = first_of_each(seeds[rows] * distances.shape[1] + goals, distances[rows, goals])
    return np.unique(rows[best])


class Corpus:
    """Entries as columns, and for each seed and goal the entry that is closest to failing.

    Columns are longer than `len(corpus)`, to leave room for growth. An entry's number is its row
    here, and unlike its id it changes when others are evicted.
    """

    def __init__(self, seeds: dict[str, np.ndarray], goals: int, width: int) -> None:
        self.seed_count = count = len(next(iter(seeds.values())))
        self._seed_inputs = seeds
        self._inputs = {name: values[:0] for name, values in seeds.items()}
        self.seeds = np.arange(count)
        self.ids = np.arange(count)
        self.vectors = np.zeros((count, width), np.float32)
        self.picks = np.zeros(count, np.int32)
        """How often each entry was a parent."""
        self.yields = np.zeros(count, np.int32)
        """How many of each entry's children were admitted."""
        self.records = np.full((count, goals), np.inf)
        self.champions = np.repeat(self.seeds[:, None], goals, axis=1)
        self.open = np.ones((count, goals), bool)
        """False once the seed has a finding for that goal."""
        self.retired = np.zeros(count, bool)
        """The seeds that have left the search."""
        self.live = count
        self.has_records = False
        """Whether any distance is finite. Asking the table is slow with a million seeds."""
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def clear(self) -> None:
        """Forget the entries, but keep their memory and what is known of the seeds."""
        self._size, self.has_records = 0, False
        self.picks[:], self.yields[:], self.records[:] = 0, 0, np.inf
        self.champions[:] = np.arange(self.seed_count)[:, None]

    def numbers(self, ids: np.ndarray) -> np.ndarray:
        """The row numbers of those ids that are still here."""
        numbers = np.minimum(self.ids[: self._size].searchsorted(ids), self._size - 1)
        return numbers[self.ids[numbers] == ids]

    def rows(self, entries: np.ndarray) -> dict[str, np.ndarray]:
        rows = {name: values[self.seeds[entries]] for name, values in self._seed_inputs.items()}
        grown = entries >= self.seed_count
        for name, values in self._inputs.items():
            rows[name][grown] = values[entries[grown] - self.seed_count]
        return rows

    def retire(self, seeds: np.ndarray) -> None:
        self.live -= int((~self.retired[seeds]).sum())
        self.retired[seeds], self.open[seeds] = True, False

    def reopen(self, seeds: np.ndarray) -> None:
        self.live += int(self.retired[seeds].sum())
        self.retired[seeds], self.open[seeds] = False, True

    def add(self, entries: Entries, ends: Sequence[int] = ()) -> float:
        """Append `entries`, and return the progress: the shares by which records fell, summed.

        If they are several batches, `ends` says where each one ends.
        """
        start, end = self._size, self._size + len(entries)
        if end > len(self.seeds):
            self._grow(2 * end - self.seed_count + _LEAST_GROWTH)
        self.seeds[start:end], self.ids[start:end] = entries.seeds, entries.ids
        self.vectors[start:end] = entries.vectors
        self._size = end
        if start >= self.seed_count:
            for name, values in entries.inputs.items():
                self._inputs[name][start - self.seed_count : end - self.seed_count] = values
            np.add.at(self.yields, self.numbers(entries.parents), 1)
        if len(ends) < 2:
            return self._update_records(entries, start)
        # A record depends on the order of the batches, but most of them have none.
        rivals = np.flatnonzero(beats(entries.distances, self.records[entries.seeds]).any(axis=1))
        edges = [0, *ends]
        return sum(
            self._update_records(entries.only(slice(edges[n], edges[n + 1])), start + edges[n])
            for n in np.unique(np.searchsorted(ends, rivals, side="right"))
        )

    def _update_records(self, entries: Entries, first_id: int) -> float:
        rows, goals = np.nonzero(beats(entries.distances, self.records[entries.seeds]))
        if not len(rows):
            return 0.0
        seeds, distances = entries.seeds[rows], entries.distances[rows, goals]
        best = first_of_each(seeds * self.records.shape[1] + goals, distances)
        pairs = seeds[best], goals[best]
        progress = (1 - distances[best] / self.records[pairs]) * self.open[pairs]
        self.records[pairs], self.has_records = distances[best], True
        self.champions[pairs] = first_id + rows[best]
        return float(progress.sum())

    def _grow(self, capacity: int) -> None:
        def grown(column: np.ndarray) -> np.ndarray:
            larger = np.zeros((capacity, *column.shape[1:]), column.dtype)
            larger[: len(column)] = column
            return larger

        for name, old in self._inputs.items():  # Left unwritten, the room takes no memory.
            self._inputs[name] = np.empty((capacity - self.seed_count, *old.shape[1:]), old.dtype)
            used = max(self._size - self.seed_count, 0)
            self._inputs[name][:used] = old[:used]
        self.seeds, self.ids, self.vectors = grown(self.seeds), grown(self.ids), grown(self.vectors)
        self.picks, self.yields = grown(self.picks), grown(self.yields)
