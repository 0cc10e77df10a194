"""One step of the search: TensorFuzz's loop, a batch at a time."""

import numpy as np

from corpus.entries import record_breakers
from corpus.novelty import Index, distinct
from fuzzer.engine.guided import guides
from fuzzer.engine.memory import reuse_freed_memory
from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import INHERITED, SEED_STAGE, Candidates, Result, Task
from fuzzer.engine.trial import Outcome, Trial
from fuzzer.objectives import Cause
from mutators.device import Array, Batch
from mutators.draws import Draws

_MOST_NOVEL = 2048  # Per step; checking them against each other is quadratic.


class Worker:
    """A result depends only on its task and on the vectors learnt, so a step can run anywhere."""

    def __init__(self, parts: Parts) -> None:
        reuse_freed_memory()
        self._parts, self._device = parts, parts.model.device
        self._bulk = parts.batch_size * parts.domain.size
        self._guides = guides(parts)
        self.forget()

    def forget(self) -> None:
        """An index cannot delete, so after an eviction it learns the survivors afresh."""
        gauge = self._parts.subject.gauge
        self._index: Index | None = None
        self._cells = gauge and gauge.new_cells()

    def learn(self, vectors: np.ndarray, parents: np.ndarray | None) -> None:
        if self._cells:
            self._cells.add(vectors, parents)
        elif vectors.size:
            self._index = self._index or self._parts.new_index(vectors.shape[1])
            self._index.add(vectors)

    def replay(self, row: Batch, seed: int) -> list[Cause]:
        return self._parts.replayer.causes(row, seed)

    @np.errstate(all="ignore")
    def step(self, task: Task) -> Result:
        trial = Trial(self._parts, task.centres, task.facts)
        draws = Draws(self._parts.settings.seed, task.step, self._device, self._bulk)
        if task.stage == SEED_STAGE:
            outcome = trial.run(trial.centres)
        elif task.stage in self._guides:
            outcome = self._guides[task.stage].walk(task, trial, draws).run()
        else:
            outcome = trial.run(trial.project(self._mutate(task, draws)))
        candidates = self._candidates(task, trial, outcome)
        return Result(trial.executions, candidates, trial.suspects)

    def _mutate(self, task: Task, draws: Draws) -> Batch:
        device, fanout = self._device, task.inputs // len(task.seeds)
        parents = {}
        for space in self._parts.domain.mutable:
            rows = device.cast(device.put(task.parents[space.name]), space.working_dtype)
            parents[space.name] = device.repeat(rows, fanout)
        if task.stage == INHERITED:
            return parents
        return self._parts.mutators[task.stage](parents, draws)

    def _candidates(self, task: Task, trial: Trial, outcome: Outcome) -> Candidates:
        count = len(outcome.failed)
        origins = np.arange(count) // (count // len(task.seeds))
        vectors = trial.vectors(outcome)
        distances = self._device.fetch(outcome.distances).astype(np.float64)
        gaps = np.zeros(count)
        if task.stage == SEED_STAGE:
            rows = np.arange(count)
        else:
            novel, novel_gaps = self._novel(task, vectors, outcome.failed)
            gaps[novel] = novel_gaps
            closer = record_breakers(task.seeds[origins], distances, task.records[origins])
            rows = np.union1d(novel, closer)
        inputs = trial.fetch(outcome.batch, rows)
        return Candidates(
            inputs,
            origins[rows],
            self._device.fetch_rows(vectors, rows),
            distances[rows],
            gaps[rows],
        )

    def _novel(
        self, task: Task, vectors: Array, failed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are far from every entry and from each other, and how far; or those
        that cover new cells, and how many."""
        if self._cells and task.quota:
            gains = self._cells.gains(vectors, task.vectors)
            rows = np.argsort(-gains, kind="stable")[: min(task.quota, np.count_nonzero(gains))]
            return rows, gains[rows]
        if not (self._index and task.quota):
            return np.empty(0, int), np.empty(0)
        device, xp = self._device, self._device.xp
        # The parent is usually near, and is far cheaper to ask than the index.
        moves = (
            vectors.reshape(len(task.seeds), -1, vectors.shape[1])
            - device.put(task.vectors)[:, None]
        )
        squares = device.fetch(xp.einsum("pcw,pcw->pc", moves, moves)).ravel()
        rows = np.flatnonzero((squares > task.threshold**2) & ~failed)
        if not len(rows):
            return rows, np.empty(0)
        gaps = device.fetch(self._index.gaps(device.gather(vectors, rows), task.threshold))[
            : len(rows)
        ]
        far = np.flatnonzero(gaps > task.threshold)
        far = far[np.argsort(-gaps[far], kind="stable")][: min(task.quota, _MOST_NOVEL)]
        far = far[distinct(device.fetch_rows(vectors, rows[far]), task.threshold)]
        return rows[far], gaps[far]
