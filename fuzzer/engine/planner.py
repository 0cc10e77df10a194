"""Decide each step: which stage, from which parents, and what counts as new."""

from typing import Any

import numpy as np

from corpus.entries import Corpus
from corpus.threshold import Threshold
from fuzzer.engine.bandit import Bandit
from fuzzer.engine.guided import GUIDED_STAGES, Effort, guided_stages
from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import SEED_STAGE, Result, Task
from mutators.device import padded_length

_FANOUT = 32
_LEAST_PARENTS = 16  # In a small batch, or a rarely chosen mutator would meet too few of them.
_FIRST_BATCH = 64  # So that every mutator has had a turn before a short budget ends.
_NOVELTY_ROOM = 0.75  # The rest of a full corpus is kept for inputs that are closer to failing.
_NOVELTY_GAIN = 0.01  # Beside 1 for a finding, or for a distance that falls to zero.
_HEADWAY = 0.9
_HOPE = 2.0


class Planner:
    """`plan` changes nothing; all learning is in `learn`, and all of it is in `state`."""

    def __init__(self, parts: Parts, corpus: Corpus) -> None:
        self._parts, self._corpus = parts, corpus
        self._batch_size, self._max_corpus = parts.batch_size, parts.max_corpus
        fixed = parts.settings.threshold
        self.threshold = Threshold(fixed or 0.0, calibrates=fixed is None)
        self.bandit = Bandit([*guided_stages(parts), *parts.mutators])
        self._descents = np.zeros((2, *corpus.records.shape), np.int32)
        self._turns, self._stalls = self._descents
        self.mutated = 0
        """Seeds are first mutated in order; this many have been."""

    def state(self) -> dict[str, np.ndarray]:
        return {
            "bandit": self.bandit.state,
            "descents": self._descents,
            "threshold": np.array(self.threshold.value),
            "mutated": np.array(self.mutated),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.bandit.state[:] = state["bandit"]
        self._descents[:] = state["descents"]
        self.mutated = int(state["mutated"])
        if self.threshold.calibrates:
            self.threshold.value = float(state["threshold"])

    @property
    def _grown(self) -> int:
        return len(self._corpus) - self._corpus.seed_count

    def plan(self, step: int, allowance: int) -> tuple[Task, np.ndarray]:
        """A task that tries at most `allowance` inputs, and the entries that are its parents."""
        corpus, rows = self._corpus, min(self._batch_size, allowance)
        if self._grown < 0:
            seeds = np.arange(len(corpus), min(len(corpus) + rows, corpus.seed_count))
            return self._task(step, SEED_STAGE, len(seeds), seeds)
        generator = np.random.default_rng([self._parts.settings.seed, step, 1])
        for stage in self.bandit.by_turn():
            if stage not in GUIDED_STAGES:
                return self._plan_mutation(step, stage, rows, generator)
            # Guidance leaves enough of a small budget to mutate every seed once.
            spare = allowance - (corpus.seed_count - self.mutated)
            if corpus.has_records and (
                planned := self._plan_descent(step, stage, spare, generator)
            ):
                return planned
        raise AssertionError("There is always a mutator.")

    def learn(self, task: Task, parents: np.ndarray, result: Result, gain: float) -> None:
        """Call after the result's entries have joined the corpus."""
        if task.stage == SEED_STAGE:
            return
        gaps = result.candidates.gaps[result.candidates.gaps > 0]
        gain += _NOVELTY_GAIN * len(gaps)
        if task.goals is not None:
            before = task.records[np.arange(len(parents)), task.goals]
            cells = task.seeds, task.goals
            self._turns[cells] += 1
            self._stalls[cells] += ~(self._corpus.records[cells] < before * _HEADWAY)
            # A descent pays all at once, when it arrives; it is trusted until it keeps stalling.
            hope = _HOPE / (1 + self._stalls[cells].mean())
            self.bandit.update(task.stage, gain, result.executions, hope)
            return
        self.bandit.update(task.stage, gain, result.executions)
        np.add.at(self._corpus.picks, parents, 1)
        self.mutated = min(self._corpus.seed_count, self.mutated + len(parents))
        if task.quota:
            self.threshold.update(gaps, task.inputs, self._grown)

    def _plan_mutation(
        self, step: int, stage: str, rows: int, generator: np.random.Generator
    ) -> tuple[Task, np.ndarray]:
        corpus = self._corpus
        first = min(_FIRST_BATCH, max(self._batch_size // 8, 8))
        if self.bandit.executions[self.bandit.stages.index(stage)] < 2 * first:
            rows = min(rows, first)
        waiting = min(corpus.seed_count - self.mutated, rows)
        fanout = min(_FANOUT, max(self._batch_size // _LEAST_PARENTS, 1))
        # A power of two divides the batch, so that its shape stays the same.
        count = min(rows, padded_length(max(waiting, rows // fanout, 2)))
        parents = np.array(self._parts.scheduler(corpus, count, generator))
        if getattr(self._parts.mutators[stage], "from_seeds", False):
            parents = corpus.seeds[parents]
        parents[:waiting] = self.mutated + np.arange(waiting)
        inputs = rows - rows % count
        room = max(0, int(self._max_corpus * _NOVELTY_ROOM) - self._grown)
        quota = min(room, self.threshold.quota(inputs, self._grown))
        return self._task(step, stage, inputs, parents, threshold=self.threshold.value, quota=quota)

    def _plan_descent(
        self, step: int, stage: str, allowance: int, generator: np.random.Generator
    ) -> tuple[Task, np.ndarray] | None:
        """Take the seeds and goals that have had the least effort, and first the closest."""
        corpus, effort = self._corpus, Effort.of(stage, self._parts)
        records = corpus.records
        pending = corpus.open & (records > 0) & np.isfinite(records)
        count = min(
            pending.sum(), max(1, self._batch_size // effort.widest), allowance // effort.total(4)
        )
        if count < 1:
            return None
        count = 1 << int(count).bit_length() - 1
        least = records.min(axis=0, where=pending, initial=np.inf)
        with np.errstate(all="ignore"):
            order = np.where(pending, self._turns / 2 + self._stalls - least / records, np.inf)
        chosen = np.sort(np.argpartition(order.ravel(), count - 1)[:count])
        seeds, goals = np.unravel_index(chosen, records.shape)
        stalled = self._stalls[seeds, goals] > 0
        afresh = stalled & (generator.random(count) < 0.3)
        parents = np.where(afresh, seeds, corpus.champions[seeds, goals])
        stalled &= afresh | (generator.random(count) < 0.5)
        inputs = min(allowance, count * effort.total())
        return self._task(step, stage, inputs, parents, goals=goals, stalled=stalled)

    def _task(
        self, step: int, stage: str, inputs: int, parents: np.ndarray, **rest: Any
    ) -> tuple[Task, np.ndarray]:
        corpus = self._corpus
        seeds = corpus.seeds[parents]
        records = corpus.records[seeds]
        if not self._parts.settings.guidance or self._grown >= self._max_corpus:
            records = np.zeros_like(records)  # Nothing can beat these.
        rows, centres = corpus.rows(parents), corpus.rows(seeds)
        task = Task(
            step, stage, inputs, rows, seeds, centres, corpus.vectors[parents], records, **rest
        )
        return task, parents
