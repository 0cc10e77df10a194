"""Decide each step: which stage, from which parents, and what counts as new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corpus.threshold import Threshold
from fuzzer.engine.bandit import Bandit
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.inheritance import Inheritance
from fuzzer.engine.stages import guides
from fuzzer.engine.stages.coverage_goals import CoverageGoals
from fuzzer.engine.tasks import INHERITED, SEED_STAGE, Result, Task
from fuzzer.objectives.exploration import Exploration
from fuzzer.processes import is_death
from mutators.device import padded_length

_FANOUT = 32
_LEAST_PARENTS = 16  # In a small batch, or a rarely chosen mutator would meet too few of them.
_MOST_PARENTS = 256  # In a GPU's batch, or choosing them would take as long as running it.
_FIRST_BATCH = 64  # So that every mutator has had a turn before a short budget ends.
_NOVELTY_GAIN = 0.01  # Beside 1 for a finding, or for a distance that falls to zero.
_HEADWAY = 0.9
_REDRAWS = 4
_MOST_INHERITED = 2048  # Per step: as many as a worker brings back.
_DEATH_COST = 2000  # In executions: each one starts a process.
_MANY_DEATHS = 4

Plan = tuple[Task, np.ndarray]


class Planner:
    """`plan` changes nothing; all learning is in `learn`, and all of it is in `state`."""

    def __init__(
        self, components: Components, manager: CorpusManager, inheritance: Inheritance
    ) -> None:
        self._components, self._manager, self._inheritance = components, manager, inheritance
        self._corpus = corpus = manager.corpus
        self._halvings = 0
        self._running: Sequence[Task] = ()
        fixed = components.settings.threshold
        self.threshold = Threshold(fixed or 0.0, calibrates=fixed is None)
        self._guides = guides(components)
        self.bandit = Bandit([*self._guides, *components.mutators])
        self._first_batch = min(_FIRST_BATCH, max(self._batch_size // 8, 8))
        self._opener = next((name for name, guide in self._guides.items() if guide.opens), None)
        if self._opener:
            self._put_off_the_unlikely()
        self.cells = manager.cells
        self._quarry = None
        if self.cells and isinstance(components.objective, Exploration):
            self._quarry = CoverageGoals(self.cells, corpus)
        self._descents = np.zeros((2, *corpus.records.shape), np.int32)
        self._turns, self._stalls = self._descents
        self.mutated = 0
        """Seeds are first mutated in order; this many have been."""
        self._opened = 0

    def meta(self) -> dict[str, Any]:
        stages = zip(self.bandit.stages, map(int, self.bandit.executions), strict=True)
        return {"threshold": self.threshold.value, "stages": dict(stages)}

    def state(self) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {
            "bandit": self.bandit.state,
            "descents": self._descents,
            "mutated": np.array(self.mutated),
            "opened": np.array(self._opened),
            "inherited": np.array(self._inheritance.used),
            "halvings": np.array(self._halvings),
        }
        return state | {"cell turns": self._quarry.turns} if self._quarry else state

    def restore(self, state: Mapping[str, np.ndarray], meta: Mapping[str, Any]) -> None:
        """What a merged campaign lacks, it learns again."""
        self.bandit.restore(dict(zip(meta["stages"], state["bandit"].T, strict=True)))
        self._descents[:] = state.get("descents", 0)
        self.mutated, self._opened, self._inheritance.used, self._halvings = (
            int(state.get(key, 0)) for key in ("mutated", "opened", "inherited", "halvings")
        )
        if self._quarry:
            self._quarry.turns[:] = state.get("cell turns", 0)
        if self.threshold.calibrates:
            self.threshold.value = meta["threshold"]

    def halve_batch(self) -> bool:
        """For the rest of the campaign. False if it can get no smaller."""
        can = self._batch_size > 1
        self._halvings += can
        return can

    @property
    def _batch_size(self) -> int:
        return max(1, self._components.batch_size >> self._halvings)

    @property
    def _grown(self) -> int:
        return self._manager.grown

    @property
    def is_done(self) -> bool:
        """A sweep runs only the seeds. Any other campaign ends when nothing is left to find."""
        is_covered = self._quarry and self.cells and self.cells.hit.all()
        return self._grown >= 0 and bool(
            self._components.settings.aim.sweep or not self._corpus.live or is_covered
        )

    def plan(self, step: int, allowance: int, running: Sequence[Task] = ()) -> Plan | None:
        """A task that tries at most `allowance` inputs, and the entries that are its parents.

        It leaves to the `running` tasks what they have taken on. None if it needs their results.
        """
        corpus, rows = self._corpus, min(self._batch_size, allowance)
        self._running = running
        if self._grown < 0:
            first = len(corpus) + self._ahead(SEED_STAGE)
            seeds = np.arange(first, min(first + rows, corpus.seed_count))
            return self._task(step, SEED_STAGE, len(seeds), seeds) if len(seeds) else None
        generator = np.random.default_rng([self._components.settings.seed, step, 1])
        # The other stages leave enough of a small budget to mutate every seed once.
        spare = allowance - self._unmutated
        if planned := self._plan_inherited(step, min(rows, spare)):
            return planned
        if planned := self._plan_opening(step, allowance, generator):
            return planned
        busy = ((task.stage, task.inputs, self._hope(task)) for task in running)
        for stage in self.bandit.by_turn(each for each in busy if each[0] != INHERITED):
            if stage not in self._guides:
                if self.bandit.executions[self.bandit.stages.index(stage)] < 2 * self._first_batch:
                    rows = min(rows, self._first_batch)
                return self._plan_mutation(step, stage, rows, generator)
            plan = self._plan_covering if self._quarry else self._plan_descent
            if (self._quarry or corpus.has_records) and (
                planned := plan(step, stage, spare, generator)
            ):
                return planned
        raise AssertionError("There is always a mutator.")

    def learn(self, task: Task, parents: np.ndarray, result: Result, gain: float) -> None:
        """Call after the result's entries have joined the corpus."""
        if task.stage == INHERITED:
            self._inheritance.used += len(parents)
        if task.stage in (SEED_STAGE, INHERITED):
            return
        self._shun_deaths(task, parents, result)
        gaps = result.candidates.gaps[result.candidates.gaps > 0]
        gain += _NOVELTY_GAIN * len(gaps)
        if task.goals is not None and self._quarry:
            prior = self._guides[task.stage].prior / (1 + self._quarry.learn(task.goals))
            self.bandit.update(task.stage, gain, result.executions, prior)
            return
        if task.goals is not None:
            before = task.records[np.arange(len(parents)), task.goals]
            cells = task.seeds, task.goals
            self._turns[cells] += 1
            self._stalls[cells] += ~(self._corpus.records[cells] < before * _HEADWAY)
            self.bandit.update(task.stage, gain, result.executions, self._hope(task))
            self._opened = max(self._opened, task.opening)
            return
        if self._opener and self.mutated < self._corpus.seed_count:  # It was not the bandit's turn.
            self.bandit.executions[self.bandit.stages.index(task.stage)] += result.executions
        else:
            self.bandit.update(task.stage, gain, result.executions)
        np.add.at(self._corpus.picks, parents, 1)
        self.mutated = min(self._corpus.seed_count, self.mutated + len(parents))
        if task.quota and not self.cells:
            self.threshold.update(gaps, task.inputs, self._grown)

    def _hope(self, task: Task) -> float:
        """A descent pays all at once, when it arrives; it is trusted until it keeps stalling."""
        if task.goals is None:
            return 0.0
        stalls = 0 if self._quarry else self._stalls[task.seeds, task.goals].mean()
        return self._guides[task.stage].prior / (1 + stalls)

    def _shun_deaths(self, task: Task, parents: np.ndarray, result: Result) -> None:
        """One crash is a finding. Thousands would be all that the campaign did."""
        dead = [row for each in result.suspects for row in each.origins[is_death(each.signatures)]]
        if dead:
            self.bandit.fine(task.stage, _DEATH_COST * len(dead))
            np.add.at(self._corpus.picks, parents[dead], _FANOUT)
        # Isolating a row that raises takes several calls, though no new process.
        lost = sum(int((each.signatures < 0).sum()) for each in result.suspects)
        if lost >= _MANY_DEATHS and self._batch_size > _FIRST_BATCH:
            self.halve_batch()

    def _ahead(self, *stages: str) -> int:
        """How many parents these stages have in flight."""
        return sum(len(task.seeds) for task in self._running if task.stage in stages)

    @property
    def _unmutated(self) -> int:
        waiting = self._corpus.seed_count - self.mutated
        return waiting and max(0, waiting - self._ahead(*self._components.mutators))

    @property
    def _room(self) -> int:
        return max(0, self._manager.room - sum(task.quota for task in self._running))

    def _plan_inherited(self, step: int, rows: int) -> Plan | None:
        first = self._inheritance.used + self._ahead(INHERITED)
        if rows < 1 or first >= len(self._inheritance.seeds):
            return None
        seeds, inputs = self._inheritance.rows(first, min(rows, _MOST_INHERITED))
        task, _ = self._task(step, INHERITED, len(seeds), seeds, quota=min(self._room, len(seeds)))
        return replace(task, parents=inputs), seeds

    def _put_off_the_unlikely(self) -> None:
        for stage in self._components.mutators:
            self.bandit.delay(stage, self._first_batch)
        for stage, guide in self._guides.items():
            parents = min(self._corpus.seed_count, max(1, self._batch_size // guide.width))
            self.bandit.delay(stage, parents * guide.most * (not guide.opens), guide.prior)

    def _plan_mutation(
        self, step: int, stage: str, rows: int, generator: np.random.Generator
    ) -> Plan:
        corpus = self._corpus
        first, waiting = corpus.seed_count - self._unmutated, min(self._unmutated, rows)
        fanout = min(_FANOUT, max(self._batch_size // _LEAST_PARENTS, 1))
        fanout = max(fanout, self._batch_size // _MOST_PARENTS)
        # A power of two divides the batch, so that its shape stays the same.
        count = min(rows, padded_length(max(waiting, rows // fanout, 2)))
        parents = self._scheduled(count, generator)
        if getattr(self._components.mutators[stage], "from_seeds", False):
            parents = corpus.seeds[parents]
        parents[:waiting] = first + np.arange(waiting)
        inputs = rows - rows % count
        quota = min(self._room, inputs if self.cells else self.threshold.quota(inputs, self._grown))
        return self._task(step, stage, inputs, parents, threshold=self.threshold.value, quota=quota)

    def _scheduled(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """The scheduler's choice, without the entries of seeds that have left the search."""
        corpus = self._corpus
        parents = np.array(self._components.scheduler(corpus, count, generator))
        if corpus.live == corpus.seed_count:
            return parents
        for _ in range(_REDRAWS):
            again = self._components.scheduler(corpus, count, generator)
            parents = np.where(corpus.retired[corpus.seeds[parents]], again, parents)
        others = generator.choice(np.flatnonzero(~corpus.retired), count)
        return np.where(corpus.retired[corpus.seeds[parents]], others, parents)

    def _plan_opening(
        self, step: int, allowance: int, generator: np.random.Generator
    ) -> Plan | None:
        """One mutant of each seed, so that a short campaign reaches them all. Then the stage that
        is most likely to break a seed has a turn with each."""
        corpus, stage = self._corpus, self._opener
        first = max([self._opened, *(task.opening for task in self._running)])
        if stage is None or first == corpus.seed_count:
            return None
        if waiting := self._unmutated:
            rows = min(padded_length(waiting), self._batch_size, allowance)
            return self._plan_mutation(step, next(iter(self._components.mutators)), rows, generator)
        guide = self._guides[stage]
        if allowance < guide.most * (corpus.seed_count - first):
            return None  # Too small a budget to reach them all in this way.
        last = min(corpus.seed_count, first + max(1, self._batch_size // guide.width))
        records = corpus.records[first:last, : guide.goals]
        records = np.where(corpus.open[first:last, : guide.goals] & (records > 0), records, np.inf)
        seeds = np.flatnonzero(np.isfinite(records).any(axis=1))
        seeds = seeds if len(seeds) else np.zeros(1, int)
        return self._task(
            step,
            stage,
            len(seeds) * guide.most,
            seeds + first,
            goals=records[seeds].argmin(axis=1),
            stalled=np.zeros(len(seeds), bool),
            turns=np.zeros(len(seeds), int),
            opening=last,
        )

    def _plan_covering(
        self, step: int, stage: str, allowance: int, generator: np.random.Generator
    ) -> Plan | None:
        assert self._quarry
        guide = self._guides[stage]
        count = min(max(1, self._batch_size // guide.width), allowance // guide.most)
        if count < 1:
            return None
        parents, fields = self._quarry.plan(stage, count, generator)
        return self._task(
            step, stage, len(parents) * guide.most, parents, quota=self._room, **fields
        )

    def _plan_descent(
        self, step: int, stage: str, allowance: int, generator: np.random.Generator
    ) -> Plan | None:
        """Take the seeds and goals that have had the least effort, and first the closest."""
        corpus, guide = self._corpus, self._guides[stage]
        records = corpus.records
        pending = corpus.open & (records > 0) & np.isfinite(records)
        pending[:, guide.goals or pending.shape[1] :] = False
        for task in self._running:
            if task.stage == stage:
                pending[task.seeds, task.goals] = False
        count = min(
            pending.sum(), max(1, self._batch_size // guide.width), allowance // guide.least
        )
        if count < 1:
            return None
        count = 1 << int(count).bit_length() - 1
        least = records.min(axis=0, where=pending, initial=np.inf)
        with np.errstate(all="ignore"):
            order = np.where(pending, self._turns / 2 + self._stalls - least / records, np.inf)
        chosen = np.sort(np.argpartition(order.ravel(), count - 1)[:count])
        if self._stalls.ravel()[chosen].all():  # A call on a few rows costs as much as a full one.
            room = min(guide.restarts, self._batch_size // guide.width, allowance // guide.most)
            chosen = np.tile(chosen, max(1, room // count))
        is_restart, count = np.arange(len(chosen)) >= count, len(chosen)
        seeds, goals = np.unravel_index(chosen, records.shape)
        stalled = self._stalls[seeds, goals] > 0
        afresh = stalled & (generator.random(count) < 0.3)
        parents = np.where(afresh, seeds, corpus.champions[seeds, goals])
        stalled &= afresh | is_restart | (generator.random(count) < 0.5)
        inputs = min(allowance, count * guide.most)
        turns = self._turns[seeds, goals]
        return self._task(step, stage, inputs, parents, goals=goals, stalled=stalled, turns=turns)

    def _task(self, step: int, stage: str, inputs: int, parents: np.ndarray, **rest: Any) -> Plan:
        corpus = self._corpus
        seeds = corpus.seeds[parents]
        records = corpus.records[seeds]
        if not self._components.settings.guidance or self._manager.is_full:
            records = np.zeros_like(records)  # Nothing can beat these.
        rows, centres = corpus.rows(parents), corpus.rows(seeds)
        vectors, facts = corpus.vectors[parents], self._components.facts.of(seeds)
        task = Task(step, stage, inputs, rows, seeds, centres, vectors, records, facts, **rest)
        return task, parents
