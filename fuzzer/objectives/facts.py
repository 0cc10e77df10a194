"""What an objective knows of each seed."""

import numpy as np

from fuzzer.objectives import Objective
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.protocols import Anchored
from mutators.device import Batch, row_count, take_rows

_LEAST_BLOCK, _MOST_BLOCK = 8, 256


class SeedFacts:
    """Computed on first use, always in the same batches, so that a resume finds the same values."""

    def __init__(self, objective: Objective, context: ObjectiveContext) -> None:
        self._anchor = objective.anchor if isinstance(objective, Anchored) else None
        self._seeds, self._labels = context.seeds, context.labels
        # A slow model's seeds are run as the search reaches them, and not all before it begins.
        rows = min(context.batch_size, context.most_sampled or _MOST_BLOCK, _MOST_BLOCK)
        self._block = max(1 << rows.bit_length() - 1, _LEAST_BLOCK)
        self._known = np.zeros(-(-row_count(self._seeds) // self._block), bool)
        self._columns: Batch = {}

    def is_seed(self, row: Batch, seed: int) -> bool:
        """Say whether the batch of one `row`, in NumPy, is that seed as it was given."""
        return all(
            np.array_equal(row[name][0], rows[seed], equal_nan=True)
            for name, rows in self._seeds.items()
        )

    def of(self, seeds: np.ndarray) -> Batch | None:
        if not self._anchor:
            return None
        for block in np.unique(seeds[~self._known[seeds // self._block]] // self._block):
            rows = slice(block * self._block, (block + 1) * self._block)
            labels = None if self._labels is None else self._labels[rows]
            with np.errstate(all="ignore"):
                facts = self._anchor(take_rows(self._seeds, rows), labels)
            for name, values in facts.items():
                shape = row_count(self._seeds), *values.shape[1:]
                if name not in self._columns:
                    self._columns[name] = np.zeros(shape, values.dtype)
                self._columns[name][rows] = values
            self._known[block] = True
        return take_rows(self._columns, seeds)
