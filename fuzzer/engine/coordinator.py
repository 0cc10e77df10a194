"""The campaign's loop. It alone changes the corpus and the store."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from corpus.entries import NO_ENTRY, Corpus, Entries
from corpus.schema import Finding
from corpus.store import Store
from fuzzer.engine.executors import Executor
from fuzzer.engine.ledger import Ledger, rank
from fuzzer.engine.parts import Parts
from fuzzer.engine.planner import Planner
from fuzzer.engine.proofs import Proofs
from fuzzer.engine.provers import Prover, as_finding
from fuzzer.engine.settings import Budget
from fuzzer.engine.tasks import SEED_STAGE, Candidates, Suspects, Task
from fuzzer.errors import InputError
from fuzzer.objectives import WRONG, executions_per_input
from fuzzer.objectives.metamorphic import Metamorphic
from fuzzer.triage import changes, described
from mutators.device import Batch, take_rows
from mutators.domain import TableDomain

NO_PROGRESS: dict[str, object] = {
    "steps": 0,
    "executions": 0,
    "seconds": 0.0,
    "corpus_size": 0,
    "seeds_mutated": 0,
    "threshold": 0.0,
    "stages": {},
}
_SEEDS_INDEXED = 50_000
_SAVE_SECONDS = 1.0
_ANNOUNCE_SECONDS = 0.1


@dataclass(frozen=True)
class Progress:
    executions: int
    seconds: float
    corpus_size: int
    findings: int
    closest: tuple[str, float] | None
    """The open goal that is nearest to failing, and its distance."""
    coverage: dict[str, Any] | None


class Observer(Protocol):
    """Hears only of what is already on disk."""

    def found(self, finding: Finding) -> None: ...

    def advanced(self, progress: Progress) -> None: ...


class Coordinator:
    def __init__(
        self, parts: Parts, store: Store, executor: Executor, provers: Mapping[str, Prover]
    ) -> None:
        self._parts, self._store, self._executor = parts, store, executor
        meta = store.meta()
        self._goals: list[str] = meta["goals"]
        self._corpus = Corpus(parts.subject.seeds, len(self._goals), meta["coverage_width"])
        self._planner = Planner(parts, self._corpus)
        self._ledger = Ledger(store.findings(), parts.is_ranked)
        self._proofs = Proofs(provers, self._corpus) if provers else None
        self._is_open = np.ones(self._corpus.seed_count, bool)
        self._is_open[[seed for seed, _ in self._ledger.findings]] = False
        self._step: int = meta["steps"]
        self._executions: int = meta["executions"]
        self._seconds: float = meta["seconds"]
        self._unsaved_entries: list[Entries] = []
        self._unsaved_findings: dict[str, Finding] = {}
        self._unannounced: list[str] = []
        self._wrong = self._covered_by_seeds = 0
        if self._step:
            self._restore()

    def search(self, budget: Budget, observer: Observer, interrupted: Callable[[], bool]) -> None:
        """Oracles aside, clocks decide only when to save and to stop, never what is searched."""
        self._started = time.perf_counter() - self._seconds
        saved_at, save_cost = -math.inf, 0.0
        for _ in self._work(budget, interrupted):
            self._seconds = time.perf_counter() - self._started
            interval = _ANNOUNCE_SECONDS if self._unannounced else _SAVE_SECONDS
            if self._seconds - saved_at >= max(interval, 10 * save_cost):
                self._save(observer)
                saved_at = time.perf_counter() - self._started
                save_cost = saved_at - self._seconds
        self._save(observer)

    def _work(self, budget: Budget, interrupted: Callable[[], bool]) -> Iterator[None]:
        """Pauses after each step, and after each answer of an oracle."""
        while (allowance := self._allowance(budget)) and not interrupted():
            self._advance(allowance, budget)
            yield
            proofs, is_open = self._proofs, self._is_open
            if not (proofs and proofs.is_due(self._executions, self._seconds, budget, is_open)):
                continue
            for seed, oracle, answer in proofs.turn(self._seconds, budget, is_open):
                if answer.verdict == "violated" and answer.input is not None:
                    row = as_finding(self._parts, seed, answer.input)
                    self._enter(
                        row, seed, None, parent=seed, stage=oracle, executions=self._executions
                    )
                yield
                if interrupted() or self._has_enough_findings(budget):
                    return

    def _allowance(self, budget: Budget) -> int:
        """How many more inputs the budget allows."""
        if self._seconds >= (budget.seconds or math.inf) or self._has_enough_findings(budget):
            return 0
        if self._is_done:
            return 0
        left = (budget.executions or 2**62) - self._executions
        return max(0, left // executions_per_input(self._parts.objective))

    @property
    def _is_done(self) -> bool:
        has_run_seeds = len(self._corpus) >= self._corpus.seed_count
        return self._planner.is_done or bool(
            self._proofs and has_run_seeds and not self._is_open.any()
        )

    def _has_enough_findings(self, budget: Budget) -> bool:
        return len(self._ledger.findings) >= (budget.findings or math.inf)

    def _advance(self, allowance: int, budget: Budget) -> None:
        task, parents = self._planner.plan(self._step, allowance)
        result = self._executor.step(task)
        known = len(self._ledger.findings)
        progress = self._admit(task, parents, result.candidates)
        # A later suspect that is ranked by margin outdoes the earlier ones, and saves their replay.
        for suspects in sorted(
            result.suspects, key=lambda each: -each.executions * each.margins.any()
        ):
            self._triage(task, parents, suspects, budget)
        self._planner.learn(task, parents, result, progress + len(self._ledger.findings) - known)
        self._executions += result.executions
        self._step += 1

    def _admit(self, task: Task, parents: np.ndarray, candidates: Candidates) -> float:
        origins = candidates.origins
        if not len(origins):
            return 0.0
        self._require_numbers(candidates.inputs, task.stage)
        lineage = np.full(len(origins), NO_ENTRY) if task.stage == SEED_STAGE else parents[origins]
        entries = Entries(
            task.step,
            task.stage,
            task.seeds[origins],
            lineage,
            candidates.inputs,
            candidates.vectors,
            candidates.distances,
        )
        self._unsaved_entries.append(entries)
        return self._remember(entries)

    def _remember(self, entries: Entries) -> float:
        # Indexing a million seeds would take longer than the default budget.
        stride = 1 + self._corpus.seed_count // _SEEDS_INDEXED if entries.stage == SEED_STAGE else 1
        stride = 1 if self._planner.cells else stride
        parents = None if entries.stage == SEED_STAGE else self._corpus.vectors[entries.parents]
        self._executor.learn(np.ascontiguousarray(entries.vectors[::stride]), parents)
        if cells := self._planner.cells:
            cells.add(entries.vectors, parents)
            if parents is None:
                self._covered_by_seeds = int(cells.hit.sum())
        if entries.stage == SEED_STAGE:
            self._leave_out_wrong(entries.seeds)
        return self._corpus.add(entries)

    def _leave_out_wrong(self, seeds: np.ndarray) -> None:
        if WRONG in (facts := self._parts.facts.of(seeds) or {}):
            wrong = seeds[facts[WRONG]]
            self._wrong += len(wrong)
            self._corpus.retire(wrong)
            self._is_open[wrong] = False

    def _triage(self, task: Task, parents: np.ndarray, suspects: Suspects, budget: Budget) -> None:
        self._require_numbers(suspects.inputs, task.stage)
        are_seeds = task.stage == SEED_STAGE
        centres = take_rows(task.centres, suspects.origins)
        seeds, signatures = task.seeds[suspects.origins].tolist(), suspects.signatures.tolist()
        for row, change in enumerate(changes(suspects.inputs, centres).tolist()):
            if self._has_enough_findings(budget) and not are_seeds:
                return
            seed, signature = seeds[row], signatures[row]
            if self._ledger.sight(seed, signature, rank(change, float(suspects.margins[row]))):
                self._enter(
                    take_rows(suspects.inputs, [row]),
                    seed,
                    signature,
                    parent=None if are_seeds else int(parents[suspects.origins[row]]),
                    stage=task.stage,
                    executions=self._executions + suspects.executions,
                )

    def _enter(self, row: Batch, seed: int, signature: int | None, **origin: Any) -> None:
        """Replay a suspect, and keep whatever it fails for."""
        centre = take_rows(self._parts.subject.seeds, [seed])
        for cause in self._executor.replay(row, seed):
            self._corpus.open[seed, list(cause.goals)] = self._is_open[seed] = False
            failure = Finding(
                id="",
                seed=seed,
                cause=cause.name,
                seconds=time.perf_counter() - self._started,
                environment=self._parts.model.target.environment,
                **origin,
                **described(cause, row, centre, self._parts.domain),
            )
            is_new = (seed, cause.name) not in self._ledger.findings
            if finding := self._ledger.record(signature, failure, centre):
                self._unsaved_findings[finding.id] = finding
                self._unannounced += [finding.id] * is_new

    def _save(self, observer: Observer) -> None:
        corpus, planner = self._corpus, self._planner
        meta: dict[str, Any] = {
            "steps": self._step,
            "executions": self._executions,
            "seconds": self._seconds,
            "corpus_size": len(corpus),
            "seeds_mutated": corpus.seed_count if self._is_done else planner.mutated,
            "seeds_wrong": self._wrong,
            "threshold": planner.threshold.value,
            "stages": dict(
                zip(planner.bandit.stages, map(int, planner.bandit.executions), strict=True)
            ),
        }
        if cells := planner.cells:
            meta["coverage"] = {
                "criterion": self._parts.settings.criterion,
                "covered": int(cells.hit.sum()),
                "total": len(cells.hit),
                "by_seeds": self._covered_by_seeds,
            }
        objective = self._parts.objective
        if (
            isinstance(objective, Metamorphic)
            and self._parts.settings.aim.sweep
            and planner.is_done
        ):
            meta["sweep"] = objective.tabulate(corpus.records == 0)
        state = {"picks": corpus.picks[: len(corpus)], "open": corpus.open}
        state |= planner.state() | self._ledger.state()
        if self._proofs:
            state |= self._proofs.state()
            meta["unproved"] = self._proofs.reason
        self._store.commit(meta, state, self._unsaved_entries, self._unsaved_findings.values())
        for name in self._unannounced:
            observer.found(self._unsaved_findings[name])
        self._unsaved_entries, self._unsaved_findings, self._unannounced = [], {}, []
        findings = len(self._ledger.findings)
        observer.advanced(
            Progress(
                self._executions,
                self._seconds,
                len(corpus),
                findings,
                self._closest(),
                meta.get("coverage"),
            )
        )

    def _restore(self) -> None:
        # Only the original batches, in their order, rebuild the index exactly.
        for entries in self._store.entries():
            self._remember(entries)
        state = self._store.state()
        self._corpus.picks[: len(self._corpus)] = state["picks"]
        self._corpus.open[:] = state["open"]
        self._planner.restore(state, self._store.meta()["stages"])
        self._ledger.restore(state)
        if self._proofs:
            self._proofs.restore(state, self._store.meta())
            self._is_open &= ~self._proofs.proved

    def _closest(self) -> tuple[str, float] | None:
        records = self._corpus.records
        nearest = np.where(self._corpus.open & (records > 0), records, np.inf).min(axis=0)
        if not np.isfinite(nearest).any():
            return None
        return self._goals[nearest.argmin()], float(nearest.min())

    def _require_numbers(self, inputs: Batch, stage: str) -> None:
        """Clipping lets a NaN through, and a NaN that we put in is not the model's fault."""
        tensors = (
            space for space in self._parts.domain.mutable if not isinstance(space, TableDomain)
        )
        if any(np.isnan(inputs[space.name]).any() for space in tensors):
            raise InputError(
                f"The mutator {stage} made an input that holds NaN. Repair the mutator."
            )
