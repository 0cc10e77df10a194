"""Run batches for one step, counting them and keeping those that fail."""

from dataclasses import dataclass

import numpy as np

from corpus.entries import first_of_each
from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import Suspects
from fuzzer.objectives import Results, execute, executions_per_input
from fuzzer.targets import RAISED
from mutators.device import Array, Batch, flat, row_count, take_rows

_LARGEST = 1e15  # Squared distances between coverage vectors stay finite in float32.


@dataclass(frozen=True)
class Outcome:
    """One batch after its run, on the device."""

    batch: Batch
    results: Results
    distances: Array
    failed: np.ndarray

    def rows(self, rows: Array) -> "Outcome":
        results = [take_rows(tensors, rows) for tensors in self.results]
        return Outcome(take_rows(self.batch, rows), results, self.distances[rows], np.empty(0))


class Trial:
    def __init__(self, parts: Parts, centres: Batch, facts: Batch | None) -> None:
        self.parts, self.device = parts, parts.model.device
        self._everyone = self.put(centres), facts and self.put(facts)
        self.centres, self._facts = self._everyone
        self.active = np.arange(row_count(centres))
        """The parents whose children are being run."""
        self.inputs = 0
        self._may_raise = RAISED in parts.model.graph.outputs
        self.suspects: list[Suspects] = []
        self._seen: dict[tuple[int, int], float] = {}

    @property
    def executions(self) -> int:
        return self.inputs * executions_per_input(self.parts.objective)

    def focus(self, parents: np.ndarray) -> None:
        centres, facts = self._everyone
        self.active, rows = parents, self.device.put(parents)
        self.centres, self._facts = take_rows(centres, rows), facts and take_rows(facts, rows)

    def put(self, batch: Batch) -> Batch:
        return {name: self.device.put(rows) for name, rows in batch.items()}

    def fetch(self, batch: Batch, rows: np.ndarray) -> Batch:
        return {name: self.device.fetch_rows(values, rows) for name, values in batch.items()}

    def project(self, children: Batch) -> Batch:
        return self.parts.domain.project(children, self.centres, self.device)

    def run(self, batch: Batch) -> Outcome:
        """Each parent owns an equal run of the rows of `batch`, which lie in the domain."""
        parts, xp = self.parts, self.device.xp
        extra = [*(parts.coverage.tensors if parts.coverage else ()), *[RAISED] * self._may_raise]
        results = execute(parts.objective, parts.model, batch, extra)
        if self._facts is not None:
            fanout = row_count(batch) // len(self.active)
            results.append({n: self.device.repeat(v, fanout) for n, v in self._facts.items()})
        verdict = parts.objective.judge(*results).including(results[0].get(RAISED))
        self.inputs += row_count(batch)
        failed = self.device.fetch(verdict.failed)
        if failed.any():
            margins = verdict.margins if parts.is_ranked else None
            self._note_suspects(batch, failed, verdict.signatures, margins)
        distances = verdict.distances
        distances = distances[:, None] if distances.ndim == 1 else distances
        # A NaN operand says nothing about how far its own operation is from failing.
        distances = xp.where(xp.isnan(distances), xp.inf, xp.where(distances > 0, distances, 0.0))
        return Outcome(batch, results, distances, failed)

    def vectors(self, outcome: Outcome) -> Array:
        xp = self.device.xp
        if not self.parts.coverage:
            return self.device.put(np.zeros((len(outcome.failed), 0), np.float32))
        vectors = self.device.cast(flat(self.parts.coverage.vectors(outcome.results[0])), "float32")
        return xp.where(xp.abs(vectors) < _LARGEST, vectors, 0.0)

    def _note_suspects(
        self, batch: Batch, failed: np.ndarray, signatures: Array | None, margins: Array | None
    ) -> None:
        rows = np.flatnonzero(failed)
        origins = self.active[rows // (len(failed) // len(self.active))]
        marks, sizes = (
            np.zeros_like(rows) if values is None else self.device.fetch(values)[rows]
            for values in (signatures, margins)
        )
        keys = marks.astype(np.int64) * (self.active[-1] + 1) + origins
        fresh = []
        for place in np.sort(first_of_each(keys, -sizes)).tolist():
            key = int(origins[place]), int(marks[place])
            if sizes[place] > self._seen.get(key, -1):
                self._seen[key] = sizes[place]
                fresh.append(place)
        if fresh:
            found = origins[fresh], marks[fresh], sizes[fresh]
            self.suspects.append(Suspects(self.fetch(batch, rows[fresh]), *found, self.executions))
