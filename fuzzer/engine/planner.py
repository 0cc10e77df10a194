"""Decide which stage has the next step, and pass each result back to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.engine.attacks.selection import attacks_for
from fuzzer.engine.bandit import Bandit
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.inheritance import Inheritance
from fuzzer.engine.pace import Pace
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.stages.attack import AttackStage
from fuzzer.engine.stages.coverage import CoverageStage
from fuzzer.engine.stages.mutation import FANOUT, FIRST_BATCH, MutationStage
from fuzzer.engine.stages.replay import InheritedStage, SeedStage
from fuzzer.engine.stages.sizes import SizeStage
from fuzzer.engine.tasks import Result, Task
from fuzzer.objectives.protocols import SeeksCoverage
from fuzzer.processes import is_process_failure
from fuzzer.record import Record

_NOVELTY_GAIN = 0.01  # Beside 1 for a finding, or for a distance that falls to zero.
_CRASH_COST = 2000  # In executions: each one starts a process.
_MANY_ERRORS = 4
_FEW_RAISING_CALLS = 32


class Planner:
    """Run the seeds, then each stage's opening steps, then the strategy that the bandit picks.

    `plan` changes nothing; all learning is in `learn`, and all of it is in `state`.
    """

    def __init__(
        self, components: Components, manager: CorpusManager, inheritance: Inheritance
    ) -> None:
        self._components, self._manager, self._halvings = components, manager, 0
        attacks = attacks_for(components)
        seeks_coverage = manager.coverage_map and isinstance(components.objective, SeeksCoverage)
        guided = (CoverageStage if seeks_coverage else AttackStage)(components, manager, attacks)
        self._seeds = SeedStage(components, manager)
        self.mutation = MutationStage(components, manager, attacks)
        inherited = InheritedStage(components, manager, inheritance)
        self.sizes = SizeStage(components, manager)
        self._stages: list[Stage] = [self._seeds, inherited, self.sizes, self.mutation, guided]
        self._owners = {name: stage for stage in self._stages for name in stage.strategies}
        self.bandit = Bandit([*guided.strategies, *self.mutation.strategies])
        for stage in self._stages:
            for strategy, (executions, prior) in stage.delays().items():
                self.bandit.delay(strategy, executions, prior)

    @property
    def is_done(self) -> bool:
        return self._is_done_at_usual_size and not self.sizes.has_untried

    @property
    def _is_done_at_usual_size(self) -> bool:
        return self._manager.grown >= 0 and any(stage.is_done for stage in self._stages)

    def plan(self, step: int, allowance: int, pace: Pace, running: Sequence[Task]) -> Plan | None:
        """Plan a task that tries at most `allowance` inputs, and keeps to the `pace`.

        It leaves to the `running` tasks what they have taken on. None if it needs their results.
        """
        generator = np.random.default_rng([self._components.settings.seed, step, 1])
        rows = min(pace.rows, self._batch_size)
        turn = Turn(step, allowance, rows, running, generator, self.bandit.spent, pace.allowance)
        if self._manager.grown < 0:
            return self._seeds.opening(turn)
        if self._is_done_at_usual_size and self.sizes.has_untried:
            return self.sizes.untried(turn)
        reserved = {stage: stage.reserved(running) for stage in self._stages}

        def turn_of(stage: Stage) -> Turn:
            held = sum(reserved.values()) - reserved[stage]
            return replace(turn, allowance=allowance - held) if held else turn

        for stage in self._stages[1:]:
            if planned := stage.opening(turn_of(stage)):
                return planned
        competing = (task for task in running if task.stage in self.bandit.strategies)
        busy = ((t.stage, t.inputs, self._owners[t.stage].prior(t)) for t in competing)
        for strategy in self.bandit.by_turn(busy):
            stage = self._owners[strategy]
            if planned := stage.plan(strategy, turn_of(stage)):
                return planned
        raise AssertionError("There is always a mutator.")

    def learn(self, task: Task, parents: np.ndarray, result: Result, gain: float) -> None:
        """Take in a result, after its entries have joined the corpus."""
        prior = self._owners[task.stage].learn(task, parents, result)
        self.sizes.note_time(task, result)
        if task.stage not in self.bandit.strategies:
            return
        self._avoid_crashes(task, parents, result)
        if prior is None:
            self.bandit.count(task.stage, result.executions)
        else:
            gain += _NOVELTY_GAIN * np.count_nonzero(result.candidates.gaps > 0)
            self.bandit.update(task.stage, gain, result.executions, prior)

    def halve_batch(self) -> bool:
        """Halve the batch for the rest of the campaign. False if it can get no smaller."""
        can = self._batch_size > 1
        self._halvings += can
        return can

    def meta(self) -> dict[str, Any]:
        return {
            "threshold": self.mutation.threshold.value,
            "stages": self.bandit.spent,
            "sizes": self._components.context.sizes.to_json(),
        }

    def state(self) -> dict[str, np.ndarray]:
        state = {"bandit": self.bandit.state, "halvings": np.array(self._halvings)}
        return state | {key: v for stage in self._stages for key, v in stage.state().items()}

    def restore(self, state: State, record: Record) -> None:
        self.bandit.restore(dict(zip(record.stages, state["bandit"].T, strict=True)))
        self._halvings = int(state.get("halvings", 0))
        for stage in self._stages:
            stage.restore(state)
        if self.mutation.threshold.calibrates:
            self.mutation.threshold.value = record.threshold

    @property
    def _batch_size(self) -> int:
        return max(1, self._components.batch_size >> self._halvings)

    def _avoid_crashes(self, task: Task, parents: np.ndarray, result: Result) -> None:
        """Turn away from what crashes. One crash is a finding; thousands would stop the search."""
        dead = [
            row
            for each in result.suspects
            for row in each.origins[is_process_failure(each.signatures)]
        ]
        if dead:
            self.bandit.fine(task.stage, _CRASH_COST * len(dead))
            np.add.at(self._manager.corpus.picks, parents[dead], FANOUT)
        # Isolating a row that raises takes several calls, though no new process.
        raised = sum(int((each.signatures < 0).sum()) for each in result.suspects)
        is_costly = not 0 < result.raising_calls <= _FEW_RAISING_CALLS
        if raised >= _MANY_ERRORS and is_costly and self._batch_size > FIRST_BATCH:
            self.halve_batch()
