"""One step of the search: TensorFuzz's loop, a batch at a time."""

import math
import time
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from corpus.entries import record_breakers
from corpus.novelty import Index, distinct
from fuzzer.engine.attacks.selection import attacks_for
from fuzzer.engine.components import Components
from fuzzer.engine.evaluator import BatchEvaluator, Outcome
from fuzzer.engine.memory import HeapReserve
from fuzzer.engine.stages.mutation import BatchMutator
from fuzzer.engine.stages.sizes import SizedSearch
from fuzzer.engine.tasks import SEED_STAGE, Candidates, Result, Task
from fuzzer.targets.exhaustion import within_memory
from fuzzer.targets.presuming import Raising, presuming_errors
from mutators.device import Array, Device, row_count
from mutators.draws import Draws

_ISOLATING_SECONDS = 2.0  # Per step, so that a stop is prompt.
_AUDIT_PERIOD = 32  # In steps.
_MOST_NOVEL = 2048  # Per step; checking them against each other is quadratic.
_MOST_QUERIES = 4096  # Per step on an accelerator: the rows that are furthest from their parents.


class Worker:
    """A result depends only on its task and on the vectors learnt, so a step can run anywhere."""

    def __init__(self, components: Components) -> None:
        self._heap = HeapReserve()
        self._components, self._device = components, components.model.device
        self._bulk = components.batch_size * components.domain.size
        self._attacks, self._mutator = attacks_for(components), BatchMutator(components)
        self.forget()

    def forget(self) -> None:
        """Empty the replica of the index.

        An index cannot delete, so after an eviction it learns the survivors afresh.
        """
        gauge = self._components.context.gauge
        self._index: Index | None = None
        self._coverage_map = gauge and gauge.new_map()

    def learn(self, vectors: np.ndarray, parents: np.ndarray | None) -> None:
        if self._coverage_map:
            self._coverage_map.add(vectors, parents)
        elif vectors.size:
            self._index = self._index or self._components.new_index(vectors.shape[1])
            self._index.add(vectors)

    def step(self, task: Task) -> Result:
        """Run one task.

        If any runtime runs out of memory, this raises `MemoryError` and changes nothing.
        """
        sandboxes, start = self._components.context.sandboxes, time.perf_counter()
        isolating = min(_ISOLATING_SECONDS, task.seconds)
        for sandbox in sandboxes:
            sandbox.spare_seconds = math.inf if task.stage == SEED_STAGE else isolating
        try:
            result = within_memory(partial(self._step, task), self._device.banks.clear)
        finally:
            for sandbox in sandboxes:
                sandbox.spare_seconds = math.inf
        accidents = [death for each in sandboxes for death in each.crashes.values()]
        return replace(result, accidents=accidents, seconds=time.perf_counter() - start)

    @np.errstate(all="ignore")
    def _step(self, task: Task) -> Result:
        if task.size:
            return SizedSearch(self._components, task).run()
        evaluator = BatchEvaluator(
            self._components, task.centres, task.facts, task.stage == SEED_STAGE, task.seconds
        )
        draws = Draws(self._components.settings.seed, task.step, self._device, self._bulk)
        raising = Raising()
        if task.stage == SEED_STAGE:
            outcome = evaluator.start(evaluator.centres)
        elif task.stage in self._attacks:
            outcome = self._attacks[task.stage].attack(task, evaluator, draws).run()
        else:
            children = self._mutator.children(task, evaluator.centres, draws)
            with presuming_errors(self._components.harness.models) as raising:
                outcome = evaluator.start(children)
            evaluator.inputs -= min(raising.skipped, row_count(children) - 1)
        candidates = self._candidates(task, evaluator, outcome)
        if self._is_audited(task, outcome):
            evaluator.audit(outcome)
        return Result(
            evaluator.executions,
            candidates,
            evaluator.suspects,
            (),
            evaluator.differences,
            raising_calls=raising.calls,
        )

    def _is_audited(self, task: Task, outcome: Outcome) -> bool:
        """Say whether a step's batch is also run as a user would run it.

        That is always so where the two are known to differ, and now and then where they may.
        """
        harness = self._components.harness
        watched = [
            m for n, m in enumerate(harness.models) if harness.is_watched(n, outcome.results[n])
        ]
        if any(each.mixes_rows for each in harness.models) or any(
            each.target.traits.has_fast_path for each in watched
        ):
            return True
        return bool(watched) and (task.stage == SEED_STAGE or task.step % _AUDIT_PERIOD == 1)

    def _candidates(self, task: Task, evaluator: BatchEvaluator, outcome: Outcome) -> Candidates:
        device, count = self._device, row_count(outcome.batch)
        fanout, vectors, gaps = (
            count // len(task.seeds),
            evaluator.vectors(outcome),
            np.zeros(count),
        )
        if task.stage == SEED_STAGE:
            evaluator.read()
            novel, closer = np.empty(0, int), np.arange(count)
        else:
            closest = device.compiled(_closest, device, fanout)(outcome.distances)
            places, least, *strays = evaluator.read(*closest, *self._strays(task, vectors, outcome))
            novel, novel_gaps = self._novel(task, vectors, strays)
            gaps[novel], closer = novel_gaps, _closer(task, places, least, fanout)
        rows = np.union1d(novel, closer)
        columns = device.fetch_rows([vectors, outcome.distances, *outcome.batch.values()], rows)
        if len(novel) > 1 and not self._coverage_map:  # They must be far from each other too.
            gaps[novel] *= distinct(columns[0][np.searchsorted(rows, novel)], task.threshold)
            if not gaps[novel].all():
                kept = (gaps[rows] > 0) | np.isin(rows, closer)
                rows, columns = rows[kept], [each[kept] for each in columns]
        vectors, distances, *inputs = columns
        named = dict(zip(outcome.batch, inputs, strict=True))
        return Candidates(named, rows // fanout, vectors, distances.astype(np.float64), gaps[rows])

    def _strays(self, task: Task, vectors: Array, outcome: Outcome) -> list[Array]:
        """Give some rows, which of them have left their parents, and their distances to the index.

        The parent is usually near, and is far cheaper to ask.
        """
        if not (self._index and task.quota):
            return []
        device = self._device
        rows, has_left, queries = device.compiled(_leavers, device)(
            vectors, device.put(task.vectors), outcome.failed, task.threshold**2
        )
        if not len(rows):
            return []
        return [rows, has_left, self._index.gaps(queries, task.threshold)]

    def _novel(
        self, task: Task, vectors: Array, strays: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows that are far from every entry, and how far.

        Under a criterion, give those that cover new targets, and how many.
        """
        if self._coverage_map and task.quota:
            gains = self._coverage_map.gains(vectors, task.vectors)
            rows = np.argsort(-gains, kind="stable")[: min(task.quota, np.count_nonzero(gains))]
            return rows, gains[rows]
        if not strays:
            return np.empty(0, int), np.empty(0)
        rows, has_left, gaps = strays
        far = np.flatnonzero(has_left & (gaps > task.threshold))
        far = far[np.argsort(-gaps[far], kind="stable")][: min(task.quota, _MOST_NOVEL)]
        return rows[far], gaps[far]


class InProcess(Worker):
    """The executor that runs each step at once, in the coordinator's process."""

    width = 1

    def submit(self, task: Task) -> "Future[Result]":
        future: Future[Result] = Future()
        try:
            future.set_result(self.step(task))
        except MemoryError as error:
            future.set_exception(error)
        return future


def _leavers(
    device: Device, vectors: Array, parents: Array, failed: Array, limit: float
) -> tuple[Array, Array, Array]:
    moves = vectors.reshape(len(parents), -1, vectors.shape[1]) - parents[:, None]
    squares = device.xp.einsum("pcw,pcw->pc", moves, moves).ravel()
    has_left = (squares > limit) & ~failed
    rows = device.shortlist(squares, has_left, _MOST_QUERIES)
    return rows, has_left[rows], vectors[rows]


def _closest(device: Device, fanout: int, distances: Array) -> tuple[Array, Array]:
    """Give, for each parent and goal, the child that is closest to failing, and how close."""
    xp, (rows, goals) = device.xp, distances.shape
    families = distances.reshape(rows // fanout, fanout, goals)
    places = xp.argmin(families, axis=1)
    return places, xp.take_along_axis(families, places[:, None], axis=1)[:, 0]


def _closer(task: Task, places: np.ndarray, least: np.ndarray, fanout: int) -> np.ndarray:
    """Give the rows that break a record. Each seed and goal is a contest of its own."""
    goals = least.shape[1]
    contests = (task.seeds[:, None] * goals + np.arange(goals)).ravel()
    winners = record_breakers(contests, least.reshape(-1, 1), task.records.reshape(-1, 1))
    return winners // max(goals, 1) * fanout + places.ravel()[winners]
