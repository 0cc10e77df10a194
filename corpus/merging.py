"""Several corpora as one, without the entries that add nothing."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from corpus.entries import NO_ENTRY, Entries, beats
from corpus.novelty import FaissIndex, distinct
from corpus.schema import RowFormat


class Union:
    """Joins entries in turn. One stays if it is new, or the closest to failing for its seed."""

    def __init__(self, seeds: Sequence[Entries], threshold: float) -> None:
        """`seeds` are the entries of all the union's seeds."""
        self._threshold = threshold
        self._index = FaissIndex(width) if (width := seeds[0].vectors.shape[1]) else None
        self._records = np.concatenate([each.distances for each in seeds])
        self._seen: dict[tuple[int, bytes], int] = {}
        self.size = self.steps = 0
        for each in seeds:
            self._note(each)

    def joined(
        self, batches: Iterable[Entries], places: np.ndarray, ids: dict[int, int]
    ) -> Iterator[Entries]:
        """Join one corpus.

        Of one corpus, whose seeds have these `places` here. `ids` is filled with the new id of each
        entry that stays.
        """
        ids.update(enumerate(places.tolist()))
        for batch in batches:
            if batch.parents[0] == NO_ENTRY:
                continue
            batch = replace(batch, seeds=places[batch.seeds])
            is_closer = beats(batch.distances, self._records[batch.seeds]).any(axis=1)
            is_wanted = self._is_unseen(batch) & (is_closer | self._is_new(batch.vectors))
            if not len(batch := batch.only(is_wanted)):
                continue
            # The seed stands in for a parent that is gone.
            parents = np.array(list(map(ids.get, batch.parents.tolist(), batch.seeds.tolist())))
            new = self.size + np.arange(len(batch))
            ids.update(zip(batch.ids.tolist(), new.tolist(), strict=True))
            batch = replace(batch, step=self.steps, parents=parents, ids=new)
            self._note(batch)
            yield batch

    def _is_unseen(self, batch: Entries) -> np.ndarray:
        """Mark the entries that are no exact copies, as the approximate index misses a few."""
        rows = RowFormat.of(batch.inputs).pack(batch.inputs)
        keys = zip(
            batch.seeds.tolist(), (hashlib.sha256(row).digest() for row in rows), strict=True
        )
        known = len(self._seen)
        return np.array([self._seen.setdefault(key, len(self._seen)) >= known for key in keys])

    def _is_new(self, vectors: np.ndarray) -> np.ndarray:
        if not self._index:
            return np.zeros(len(vectors), bool)
        is_far = self._index.gaps(vectors, self._threshold) > self._threshold
        is_far[is_far] = distinct(vectors[is_far], self._threshold)
        return is_far

    def _note(self, batch: Entries) -> None:
        np.minimum.at(self._records, batch.seeds, batch.distances)
        if self._index:
            self._index.add(np.ascontiguousarray(batch.vectors))
        self.size, self.steps = self.size + len(batch), self.steps + 1
