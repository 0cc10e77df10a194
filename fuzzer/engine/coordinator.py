"""The campaign's loop. It alone changes the corpus and the store."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corpus.store import Store
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.executors import Executor, NeedsIsolation
from fuzzer.engine.inheritance import Inheritance
from fuzzer.engine.pace import Pace
from fuzzer.engine.planner import Planner
from fuzzer.engine.progress import Observer, Progress, Stats
from fuzzer.engine.proofs import Proofs
from fuzzer.engine.provers import Prover, as_finding
from fuzzer.engine.tasks import SEED_STAGE, Result, Task
from fuzzer.engine.triage import Triage
from fuzzer.errors import InputError, reason
from fuzzer.objectives import executions_per_input
from fuzzer.objectives.protocols import Tabulating
from fuzzer.processes import MEMORY, ProcessFailure
from fuzzer.record import Record
from fuzzer.record.settings import Budget
from fuzzer.verification.scope import Scope
from mutators.domain import TableDomain

_SAVE_SECONDS = 1.0
_ANNOUNCE_SECONDS = 0.1
_WAIT_SECONDS = 0.2
_LAPS = 6  # How far the other workers may run ahead of one slow step.
_NONE = np.empty(0, int)


@dataclass(frozen=True)
class _Flight:
    """A step that has been handed out, and not yet taken in."""

    task: Task
    parents: np.ndarray
    known: int
    """The size of the corpus when it left."""
    future: "Future[Result]"


class Coordinator:
    """Results are taken in by the order of their steps, and planning changes nothing. So what is
    saved is always a whole number of steps, and those in flight can be dropped at any time."""

    def __init__(
        self,
        components: Components,
        store: Store,
        executor: Executor,
        provers: Mapping[str, Prover],
        execution: ExecutionOptions,
    ) -> None:
        self._components, self._store, self._executor, self._execution = (
            components,
            store,
            executor,
            execution,
        )
        record = Record.of(store)
        self._goals = record.goals
        goals, width = len(self._goals), record.coverage_width
        seed_bytes = sum(rows.nbytes for rows in components.context.seeds.values())
        entry_bytes = seed_bytes // record.seeds + 4 * width + 8 * goals + 64
        store.limit(execution.disk_for(seed_bytes))
        wanted, is_test_set = components.settings.max_corpus, bool(components.context.gauge)
        capacity = execution.entries_for(entry_bytes, seed_bytes, wanted, is_test_set)
        self._manager = CorpusManager(components, executor, goals, width, capacity)
        self._corpus = corpus = self._manager.corpus
        self._inheritance = Inheritance.kept_in(store.directory, record.inherited)
        self._planner = Planner(components, self._manager, self._inheritance)
        self._triage = Triage(components, corpus, store.findings(), self._clock, self._may_replay)
        covers = Scope.of(components.model, components.domain, *components.context.others)
        self._proofs = Proofs(provers, corpus, covers) if provers else None
        self._stats = Stats(store, record)
        self._stats.record_crashes(execution.accidents)
        self._flights: deque[_Flight] = deque()
        self._ended_by: str | None = None
        self._step = record.steps
        self._executions = record.executions
        self._seconds = record.seconds
        if self._step:
            state = store.state()
            self._manager.load(store.blocks(), state)
            self._planner.restore(state, record)
            self._triage.restore(state)
            if self._proofs:
                self._proofs.restore(state, record)

    def search(self, budget: Budget, observer: Observer, interrupted: Callable[[], bool]) -> None:
        """Search until the budget is spent or nothing is left to find.

        With one worker and a count of executions, clocks decide only when to save and to stop,
        never what is searched. Oracles and isolation are the exceptions.
        """
        self.pace = Pace(budget, self._seconds, self._components.context)
        saved_at, save_cost = -math.inf, 0.0
        self._ended_by = None
        try:
            for _ in self._work(budget, observer, interrupted):
                self._seconds = self._clock()
                interval = _ANNOUNCE_SECONDS if self._triage.unannounced else _SAVE_SECONDS
                if self._seconds - saved_at >= max(interval, 10 * save_cost):
                    self._save(observer)
                    saved_at = self._clock()
                    save_cost = saved_at - self._seconds
                elif self._stats.is_due(self._seconds):
                    self._stats.note(self._progress())
        except NeedsIsolation:
            self._save(observer)
            raise
        self._ended_by = self._limit_reached(budget) or (
            "signal" if interrupted() else "executions"
        )
        self._save(observer)

    def _limit_reached(self, budget: Budget) -> str | None:
        if self._is_done or self._has_enough_findings(budget):
            return "done"
        per_input = executions_per_input(self._components.objective)
        if self._executions + per_input > (budget.executions or math.inf):
            return "executions"
        return "time" if self._clock() >= (budget.seconds or math.inf) else None

    def _clock(self) -> float:
        return self.pace.clock()

    def _may_replay(self) -> bool:
        return self.pace.seconds_for_replay > 0

    def _work(
        self, budget: Budget, observer: Observer, interrupted: Callable[[], bool]
    ) -> Iterator[None]:
        """Pauses after each step, and after each answer of an oracle."""
        flights, manager = self._flights, self._manager
        for _ in self._triage.catch_up():
            yield
            if interrupted():
                return
        while not (interrupted() or self._is_done or self._has_enough_findings(budget)):
            if not flights and manager.wants_eviction(self._executions):
                self._evict(observer)
            has_time = (self._clock() if flights else self._seconds) < (budget.seconds or math.inf)
            while has_time and self._dispatch(budget):
                pass
            if not flights:
                return
            if flights[0].future.done():
                self._take_in(flights.popleft(), budget)
                yield
                yield from self._prove(budget, interrupted)
            elif not (has_time or (self._executor.width and self._may_replay())):
                return
            else:
                running = [each.future for each in flights if not each.future.done()]
                wait(running, _WAIT_SECONDS, FIRST_COMPLETED)

    def _dispatch(self, budget: Budget) -> bool:
        flights, width = self._flights, self._executor.width
        if flights and (
            flights[0].future.done()
            or len(flights) >= _LAPS * width
            or sum(not each.future.done() for each in flights) >= width
            or self._manager.wants_eviction(self._executions)  # It renumbers the parents.
        ):
            return False
        tasks = [each.task for each in flights]
        left = (budget.executions or 2**62) - self._executions
        allowance = left // executions_per_input(self._components.objective)
        allowance -= sum(task.inputs for task in tasks)
        pace, step = self.pace, self._step + len(tasks)
        allowance = min(allowance, pace.allowance)
        if planned := allowance > 0 and self._planner.plan(step, allowance, pace, tasks):
            task = replace(planned[0], seconds=pace.seconds_for_a_step)
            future = self._executor.submit(task)
            flights.append(_Flight(task, planned[1], len(self._corpus), future))
        return bool(planned)

    def _take_in(self, flight: _Flight, budget: Budget) -> None:
        task, parents, manager, triage = flight.task, flight.parents, self._manager, self._triage
        try:
            result = flight.future.result()
        except MemoryError as error:
            return self._make_do_with_less(error)
        self._require_numbers(result, task.stage)
        entries, findings = len(self._corpus), len(triage)
        candidates = manager.still_wanted(task, result.candidates, flight.known)
        progress = manager.admit(task, parents, candidates)
        # A later suspect that is ranked by margin outdoes the earlier ones, and saves their replay.
        for suspects in sorted(
            result.suspects, key=lambda each: -each.executions * each.margins.any()
        ):
            triage.triage(task, parents, suspects, self._executions, budget.findings or math.inf)
        found = len(triage) - findings
        result = replace(result, candidates=candidates)
        self._stats.record_crashes(result.accidents)
        comparing = self._components.harness.comparing
        if comparing and result.differences is not None:
            are_seeds = task.stage == SEED_STAGE
            self._stats.note_differences(comparing.compared, result.differences, are_seeds)
        self._planner.learn(task, parents, result, progress + found)
        self._stats.credit(task.stage, result.executions, len(self._corpus) - entries, found)
        inputs = result.executions // executions_per_input(self._components.objective)
        if not task.size:  # Its inputs have another cost.
            self.pace.learn(inputs, result.seconds)
        self._executions += result.executions
        self._step += 1
        return None

    def _make_do_with_less(self, error: MemoryError) -> None:
        """Halve the batch, or isolate the model, after it ran out of memory.

        On a GPU the batch is the likely cause. On the host, it is one input.
        """
        self._flights.clear()
        model = self._components.model
        is_on_host = model.device.is_host and model.target.environment["device"] != "gpu"
        if is_on_host and not self._execution.isolate:
            raise NeedsIsolation(ProcessFailure(MEMORY, "runs out of memory")) from error
        if not self._planner.halve_batch():
            raise InputError(
                f"{model.name} runs out of memory even in the smallest step: {reason(error)}. "
                "Free some, or use --device cpu."
            ) from error

    def _prove(self, budget: Budget, interrupted: Callable[[], bool]) -> Iterator[None]:
        if not (proofs := self._proofs):
            return
        is_open = self._triage.is_open
        is_open &= ~self._corpus.retired
        if not proofs.is_due(self._executions, self._seconds, budget, is_open):
            return
        for seed, oracle, answer in proofs.turn(self._seconds, budget, is_open):
            if answer.verdict == "violated" and answer.input is not None:
                row, known = as_finding(self._components, seed, answer.input), len(self._triage)
                self._triage.enter(
                    row, seed, None, parent=seed, stage=oracle, executions=self._executions
                )
                self._stats.credit(oracle, 0, 0, len(self._triage) - known)
            yield
            if interrupted() or self._has_enough_findings(budget):
                return

    @property
    def _is_done(self) -> bool:
        if self._planner.is_done:
            return True
        is_proving = self._proofs and self._manager.grown >= 0
        is_proving = is_proving and not self._planner.sizes.has_untried
        return bool(is_proving and not (self._triage.is_open & ~self._corpus.retired).any())

    def _has_enough_findings(self, budget: Budget) -> bool:
        return len(self._triage) >= (budget.findings or math.inf)

    def _evict(self, observer: Observer) -> None:
        findings = self._triage.index.findings.values()
        lineage = (each.parent for each in findings if each.parent is not None)
        state = self._save(observer, self._manager.choose_evicted(self._executions, lineage))
        self._manager.load(self._store.blocks(), state)

    def _save(self, observer: Observer, evicted: np.ndarray = _NONE) -> dict[str, np.ndarray]:
        corpus, planner, manager, triage = self._corpus, self._planner, self._manager, self._triage
        progress = self._progress(len(evicted))
        self._stats.note(progress)
        meta: dict[str, Any] = (
            planner.meta()
            | self._stats.meta()
            | {
                "steps": self._step,
                "executions": self._executions,
                "seconds": self._seconds,
                "corpus_size": progress.corpus_size,
                "seeds_mutated": corpus.seed_count if self._is_done else planner.mutation.mutated,
                "seeds_wrong": int(manager.wrong.sum()),
                "fatal": triage.has_fatal,
                "ended_by": self._ended_by,
                "inputs_tried": self._executions
                // executions_per_input(self._components.objective),
                "uncompared": self._components.harness.uncompared,
                "randomness": self._components.randomness,
            }
        )
        if progress.coverage:
            meta["coverage"] = progress.coverage
        objective, aim = self._components.objective, self._components.settings.objective_options
        if isinstance(objective, Tabulating) and aim.sweep and planner.is_done:
            meta["sweep"] = objective.tabulate(corpus.records == 0)
        state = manager.state(evicted) | planner.state() | triage.state()
        state |= self._stats.state()
        if self._proofs:
            state |= self._proofs.state()
            meta |= self._proofs.meta()
        gone = corpus.ids[evicted].tolist()
        self._store.commit(meta, state, manager.unsaved, triage.unsaved.values(), gone)
        self._inheritance.saved()
        for name in triage.unannounced:
            observer.found(triage.unsaved[name])
        manager.unsaved, triage.unsaved, triage.unannounced = [], {}, []
        observer.advanced(progress)
        return state

    def _progress(self, evicted: int = 0) -> Progress:
        corpus, coverage, closest = self._corpus, None, None
        if coverage_map := self._manager.coverage_map:
            coverage = {
                "criterion": self._components.settings.criterion,
                "covered": int(coverage_map.hit.sum()),
                "total": len(coverage_map.hit),
                "by_seeds": int(self._manager.hit_by_seeds.sum()),
            }
        nearest = np.where(corpus.open & (corpus.records > 0), corpus.records, np.inf).min(axis=0)
        if np.isfinite(nearest).any():
            closest = self._goals[nearest.argmin()], float(nearest.min())
        counts = len(corpus) - evicted, len(self._triage), self._triage.broken
        return Progress(self._executions, self._seconds, *counts, closest, coverage)

    def _require_numbers(self, result: Result, stage: str) -> None:
        """Clipping lets a NaN through, and a NaN that we put in is not the model's fault."""
        mutable = self._components.domain.mutable
        names = [space.name for space in mutable if not isinstance(space, TableDomain)]
        batches = (result.candidates.inputs, *(each.inputs for each in result.suspects))
        if any(np.isnan(batch[name]).any() for batch in batches for name in names):
            raise InputError(
                f"The mutator {stage} made an input that holds NaN. Repair the mutator."
            )
