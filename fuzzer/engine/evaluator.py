"""Run batches for one step, counting them and keeping those that fail.

`start` does not wait for the device and `read` fetches everything together, so that a batch costs
one transfer. Under JAX the objective is compiled apart from the model, so no rewrite hides a NaN.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from corpus.entries import first_of_each
from fuzzer.criteria import Coverage
from fuzzer.criteria.activations import Activations
from fuzzer.engine.components import Components
from fuzzer.engine.tasks import Suspects
from fuzzer.objectives import UNCHANGED, Results, executions_per_input
from fuzzer.objectives.harness import Harness
from mutators.device import Array, Batch, Device, flat, row_count, take_rows

_SAMPLE_BYTES = 1 << 16
_LARGEST = 1e15  # Squared distances between coverage vectors stay finite in float32.


@dataclass(frozen=True)
class Outcome:
    """One batch after its run, on the device."""

    batch: Batch
    results: Results
    distances: Array
    failed: Array

    def rows(self, rows: Array) -> "Outcome":
        results = [take_rows(tensors, rows) for tensors in self.results]
        return Outcome(take_rows(self.batch, rows), results, self.distances[rows], np.empty(0))


class BatchEvaluator:
    def __init__(
        self,
        components: Components,
        centres: Batch,
        facts: Batch | None,
        are_seeds: bool = False,
        seconds: float = math.inf,
    ) -> None:
        self._started, self._seconds = time.perf_counter(), seconds
        self._are_seeds = are_seeds
        self.components, self.device = components, components.model.device
        self._everyone = self.device.put_batch(centres), facts and self.device.put_batch(facts)
        self.centres, self._facts = self._everyone
        self.active = np.arange(row_count(centres))
        """The parents whose children are being run."""
        self.inputs = 0
        self.differences: np.ndarray | None = None
        """A row for each quantity that is compared: of each seed, or else the largest so far."""
        self.suspects: list[Suspects] = []
        self._seen: dict[tuple[int, int], float] = {}
        self._unread: tuple[Batch, Batch] | None = None

    @property
    def executions(self) -> int:
        return self.inputs * executions_per_input(self.components.objective)

    def has_time_for(self, inputs: int) -> bool:
        """Say whether this many more inputs fit into the step's time, at its pace so far."""
        if any(each.spare_seconds <= 0 for each in self.components.context.sandboxes):
            return False
        spent = time.perf_counter() - self._started
        return spent * (1 + inputs / (self.inputs or math.inf)) <= self._seconds

    def focus(self, parents: np.ndarray) -> None:
        centres, facts = self._everyone
        self.active, rows = parents, self.device.put(parents)
        self.centres, self._facts = take_rows(centres, rows), facts and take_rows(facts, rows)

    def run(self, batch: Batch) -> Outcome:
        """Run and judge a batch.

        Each parent owns an equal run of the rows of `batch`, which lie in the domain.
        """
        outcome = self.start(batch)
        self.read()
        return outcome

    def start(self, batch: Batch) -> Outcome:
        """Run a batch without waiting for the device. A `read` must follow."""
        components = self.components
        results = components.harness.run(
            batch, components.coverage.tensors if components.coverage else ()
        )
        if self._are_seeds:
            results[0][UNCHANGED] = self.device.put(np.ones(row_count(batch), bool))
        if self._facts is not None:
            fanout = row_count(batch) // len(self.active)
            results.append({n: self.device.repeat(v, fanout) for n, v in self._facts.items()})
        self.inputs += row_count(batch)
        return self._judged(batch, results)

    def audit(self, outcome: Outcome) -> None:
        """Judge a batch again by the outputs that a user's own call gives for it."""
        self._judged(
            outcome.batch, self.components.harness.as_served(outcome.batch, outcome.results)
        )
        self.read()

    def _judged(self, batch: Batch, results: Results) -> Outcome:
        # The model is a program of its own, so no rewriting can reach into it from here.
        harness = self.components.harness
        distances, marks = self._on_device(_judge, harness, harness.is_pure)(results)
        self._unread = batch, marks
        return Outcome(batch, results, distances, marks["failed"])

    def read(self, *arrays: Array) -> list[np.ndarray]:
        """Fetch the `arrays`, in one transfer with the verdict on the last batch."""
        (batch, marks), self._unread = self._unread or ({}, {}), None
        fetched = self.device.fetch_all([*marks.values(), *arrays]) if marks or arrays else []
        verdict = dict(zip(marks, fetched, strict=False))
        if (sizes := verdict.pop("differences", None)) is not None:
            sizes = sizes if self._are_seeds else np.fmax.reduce(sizes, axis=1, keepdims=True)
            known = self.differences
            self.differences = sizes if known is None else np.fmax(known, sizes)
        if marks and verdict["failed"].any():
            self._note_suspects(batch, **verdict)
        return fetched[len(marks) :]

    def vectors(self, outcome: Outcome) -> Array:
        if not (coverage := self.components.coverage):
            return self.device.put(np.zeros((row_count(outcome.batch), 0), np.float32))
        is_pure = isinstance(coverage, Activations)
        return self._on_device(_vectors, coverage, is_pure)(outcome.results[0])

    def _on_device(self, function: Callable[..., Any], part: Any, is_pure: bool) -> Any:
        bind = self.device.compiled if is_pure else partial
        return bind(function, part, self.device)

    def _note_suspects(
        self,
        batch: Batch,
        failed: np.ndarray,
        signatures: np.ndarray | None = None,
        margins: np.ndarray | None = None,
    ) -> None:
        rows = np.flatnonzero(failed)
        origins = self.active[rows // (len(failed) // len(self.active))]
        marks, sizes = (
            np.zeros_like(rows) if values is None else values[rows]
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
            inputs = self.device.fetch_rows(list(batch.values()), rows[fresh])
            named = dict(zip(batch, inputs, strict=True))
            where = rows[fresh], len(failed), self._sample_of(batch)
            self.suspects.append(Suspects(named, *found, self.executions, *where))

    def _sample_of(self, batch: Batch) -> Batch:
        """Copy a batch's first rows, as far as they are cheap to send along."""
        if not self.device.is_host:
            return {}
        count = _SAMPLE_BYTES // sum(rows[:1].nbytes for rows in batch.values())
        return {name: rows[:count].copy() for name, rows in batch.items() if count}


def _judge(harness: Harness, device: Device, results: Results) -> tuple[Array, Batch]:
    """Give the distances by row and goal, and what the host needs to know of each row."""
    verdict = harness.judge(results)
    marks = {"failed": verdict.failed}
    if verdict.signatures is not None:
        marks["signatures"] = verdict.signatures
    if verdict.margins is not None and harness.traits.is_ranked:
        marks["margins"] = verdict.margins
    if verdict.differences is not None:
        marks["differences"] = verdict.differences
    xp, distances = device.xp, verdict.distances
    distances = distances[:, None] if distances.ndim == 1 else distances
    # A NaN operand says nothing about how far its own operation is from failing.
    return xp.where(xp.isnan(distances), xp.inf, xp.where(distances > 0, distances, 0.0)), marks


def _vectors(coverage: Coverage, device: Device, tensors: Batch) -> Array:
    vectors = device.cast(flat(coverage.vectors(tensors)), "float32")
    return device.xp.where(abs(vectors) < _LARGEST, vectors, 0.0)
