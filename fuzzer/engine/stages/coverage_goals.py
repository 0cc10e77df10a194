"""Which open cells to go after, and from which entries."""

from typing import Any

import numpy as np

from corpus.entries import Corpus
from fuzzer.criteria.criteria import Criterion
from fuzzer.criteria.gauge import Cells

_ENTRIES_TRIED = 256
_CELLS_SAMPLED = 1 << 16
POLICY, POLICY_CELLS = "policy", 8


class CoverageGoals:
    def __init__(self, cells: Cells, corpus: Corpus) -> None:
        self._cells, self._corpus = cells, corpus
        self.turns = np.zeros(len(cells.hit), np.uint8)

    def plan(
        self, stage: str, count: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """The parents, and the task's fields. The cells that have had the fewest turns go first."""
        corpus, cells = self._corpus, np.flatnonzero(~self._cells.hit)
        seeds = generator.integers(corpus.seed_count, size=count)
        if stage == POLICY:
            return seeds, {"goals": generator.choice(cells, (count, POLICY_CELLS))}
        cells = generator.choice(cells, min(len(cells), _CELLS_SAMPLED), replace=False)
        cells = cells[np.argsort(self.turns[cells], kind="stable")[:count]]
        turns = self.turns[cells].astype(int)
        entries = generator.integers(len(corpus), size=min(len(corpus), _ENTRIES_TRIED))
        parents = entries[self._remoteness(corpus.vectors[entries], cells).argmin(axis=0)]
        # The nearest entry has been tried, so a later turn often starts elsewhere.
        stalled = (turns > 0) & (generator.random(len(cells)) < 0.5)
        parents = np.where(stalled, generator.integers(len(corpus), size=len(cells)), parents)
        return parents, {"goals": cells, "turns": turns, "stalled": stalled}

    def learn(self, cells: np.ndarray) -> float:
        """How often these cells have been missed before, on average."""
        if cells.ndim > 1:
            return float(self.turns[cells].mean())
        self.turns[cells] = np.minimum(self.turns[cells], 254) + 1
        return float((self.turns[cells] * ~self._cells.hit[cells]).mean())

    def _remoteness(self, vectors: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Of each entry from each cell."""
        criterion = self._cells
        if not isinstance(criterion, Criterion):
            lower, upper = criterion.neurons(cells)
            return abs(vectors[:, lower]) + abs(vectors[:, upper])
        best = vectors[vectors[:, cells // criterion.depth].argmax(axis=0)]
        return abs(criterion.aims(cells, best) - vectors[:, cells // criterion.depth])
