"""Run batches for one step, counting them and keeping those that fail."""

from dataclasses import dataclass

import numpy as np

from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import Suspects
from fuzzer.objectives import execute, executions_per_input
from fuzzer.targets import RAISED
from mutators.device import Array, Batch, flat, row_count

_LARGEST = 1e15  # Squared distances between coverage vectors stay finite in float32.


@dataclass(frozen=True)
class Outcome:
    """One batch after its run, on the device."""

    batch: Batch
    tensors: Batch
    distances: Array
    failed: np.ndarray


class Trial:
    def __init__(self, parts: Parts, centres: Batch) -> None:
        self.parts, self.device = parts, parts.model.device
        self.centres = self.put(centres)
        self.parents = row_count(centres)
        self.inputs = 0
        self._may_raise = RAISED in parts.model.graph.outputs
        self.suspects: list[Suspects] = []
        self._seen: set[int] = set()

    @property
    def executions(self) -> int:
        return self.inputs * executions_per_input(self.parts.objective)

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
        verdict = parts.objective.judge(*results)
        self.inputs += row_count(batch)
        failed, signatures = self.device.fetch(verdict.failed), verdict.signatures
        if self._may_raise:
            raised = results[0][RAISED].ravel()
            failed = failed | (raised > 0)
            signatures = np.where(raised > 0, -raised, 0 if signatures is None else signatures)
        if failed.any():
            self._note_suspects(batch, failed, signatures)
        distances = verdict.distances
        distances = distances[:, None] if distances.ndim == 1 else distances
        # A NaN operand says nothing about how far its own operation is from failing.
        distances = xp.where(xp.isnan(distances), xp.inf, xp.where(distances > 0, distances, 0.0))
        return Outcome(batch, results[0], distances, failed)

    def vectors(self, outcome: Outcome) -> Array:
        xp = self.device.xp
        if not self.parts.coverage:
            return self.device.put(np.zeros((len(outcome.failed), 0), np.float32))
        vectors = self.device.cast(flat(self.parts.coverage.vectors(outcome.tensors)), "float32")
        return xp.where(xp.abs(vectors) < _LARGEST, vectors, 0.0)

    def _note_suspects(self, batch: Batch, failed: np.ndarray, signatures: Array | None) -> None:
        rows = np.flatnonzero(failed)
        origins = rows // (len(failed) // self.parents)
        marks = np.zeros_like(rows) if signatures is None else self.device.fetch(signatures)[rows]
        keys, first = np.unique(marks.astype(np.int64) * self.parents + origins, return_index=True)
        first = np.sort(first[[key not in self._seen for key in keys.tolist()]])
        self._seen.update(keys.tolist())
        if len(first):
            inputs = self.fetch(batch, rows[first])
            self.suspects.append(Suspects(inputs, origins[first], marks[first], self.executions))
