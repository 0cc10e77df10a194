"""The size stage: search at other sizes than the seeds', for a share of the budget.

The corpus keeps the seeds' shapes. A step resizes some of its entries and searches from those.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzer.engine.attacks.selection import attacks_for
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.evaluator import BatchEvaluator
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.stages.mutation import BatchMutator
from fuzzer.engine.tasks import Candidates, Result, Suspects, Task
from fuzzer.inputs.sizes import REFUSED, SEARCHED, Size, label
from fuzzer.objectives.facts import SeedFacts
from fuzzer.triage.sizes import Resized
from mutators import built_in_mutators
from mutators.device import HOST, Batch, row_count, take_rows
from mutators.draws import Draws

RESIZED, MUTANTS, ATTACKS = "resized", "resized mutants", "resized attacks"

_FIRST_SHARE, _SHARE = 0.5, 0.2
"""Of the other stages' work: until every size has been tried, and then."""
_ADVANCE_BATCHES = 4  # What the others' next step may spend, of which a share is given early.
_ADVANCE_SECONDS = 1.0
_FIRST_SEEDS, _MOST_PARENTS = 4, 16
_LEAST_INPUTS = 128
_STEPS_PER_DOUBLING = 16
_OPENING_RUNS = 2  # To ask whether a model takes a size, and to describe it there.
_FEWEST_BATCHES = 4  # In a step of mutants, each from another mutator.


class SizeStage(Stage):
    """Try each size with a few seeds, and then search those that run, in turn.

    A step is charged for the size of its inputs, so a large model tries few sizes in a short run.
    """

    def __init__(self, components: Components, manager: CorpusManager) -> None:
        super().__init__(components, manager, [ATTACKS, RESIZED, MUTANTS])
        self.sizes = components.context.sizes
        self._cost, self._turns = 0.0, 0
        self._seconds_owed = _ADVANCE_SECONDS

    @property
    def has_untried(self) -> bool:
        return len(self.sizes.outcomes) < len(self.sizes.planned)

    def opening(self, turn: Turn) -> Plan | None:
        if not self.sizes.planned or self.in_flight(turn.running) or turn.allowance < 1:
            return None
        if self._seconds_owed < 0:
            return None
        others = sum(turn.spent.values())
        advance = min(turn.allowance, _ADVANCE_BATCHES * self.components.batch_size)
        if self.has_untried:
            return self.untried(turn) if self._cost <= _FIRST_SHARE * (others + advance) else None
        searched = self.sizes.ending_in(SEARCHED)
        # An isolated model needs a new process for each size.
        if not searched or self.components.context.sandboxes:
            return None
        if self._cost > _SHARE * (others + min(others, advance)):
            return None
        lap, place = divmod(self._turns, len(searched))
        size, strategy = searched[place], self.strategies[lap % len(self.strategies)]
        inputs = max(others / _STEPS_PER_DOUBLING, _LEAST_INPUTS)
        inputs = min(inputs, _FEWEST_BATCHES * turn.batch_size) / self._growth(size)
        inputs = min(inputs, turn.allowance / 2)
        inputs = 1 << max(int(inputs), 1).bit_length() - 1
        return self._planned(turn, strategy, size, inputs, self._parents(strategy, inputs, turn))

    def untried(self, turn: Turn) -> Plan | None:
        """Plan the first step at the next size."""
        if self.in_flight(turn.running):
            return None
        size, live = self.sizes.ending_in(None)[0], self._live_seeds
        count = min(max(int(_FIRST_SEEDS / self._growth(size)), 1), len(live), turn.rows)
        return self._planned(turn, RESIZED, size, count, live[:count])

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> None:
        assert task.size
        runs = result.executions + _OPENING_RUNS
        if label(task.size) in self.sizes.outcomes:
            self._turns += 1
        elif self.components.harness.comparing:
            runs += self.components.sizes.sample_count(task.size)
        self.sizes.outcomes[label(task.size)] = result.outcome
        self._cost += 1 if result.outcome == REFUSED else runs * self._growth(task.size)

    def note_time(self, task: Task, result: Result) -> None:
        """Keep to the share in seconds too, under a time limit: a runtime may compile each size."""
        if task.seconds < math.inf:
            share = _FIRST_SHARE if self.has_untried else _SHARE
            self._seconds_owed += result.seconds * (-1 if task.size else share)

    def state(self) -> State:
        return {"resizing": np.array([self._cost, self._turns])} if self.sizes.planned else {}

    def restore(self, state: State) -> None:
        cost, turns = state.get("resizing", (0.0, 0))
        self._cost, self._turns = float(cost), int(turns)

    @property
    def _live_seeds(self) -> np.ndarray:
        retired = self.corpus.retired
        return np.flatnonzero(~retired | retired.all())

    def _growth(self, size: Size) -> float:
        return max(self.sizes.growth(size), 1.0)

    def _parents(self, strategy: str, inputs: int, turn: Turn) -> np.ndarray:
        if strategy == RESIZED:
            live = self._live_seeds
            return turn.generator.choice(live, min(len(live), inputs, turn.rows), replace=False)
        count = min(max(inputs // _MOST_PARENTS, 1), _MOST_PARENTS)
        return np.array(self.components.scheduler(self.corpus, count, turn.generator))

    def _planned(
        self, turn: Turn, strategy: str, size: Size, inputs: int, parents: np.ndarray
    ) -> Plan:
        inputs = len(parents) if strategy == RESIZED else inputs
        return self.task(turn, strategy, inputs, parents, size=size)


class SizedSearch:
    """One step at another size, in a worker. It brings back suspects, and no entries."""

    def __init__(self, components: Components, task: Task) -> None:
        assert task.size
        self._usual, self._resized = components, components.sizes.at(task.size)
        self._task = task
        self._draws = Draws(components.settings.seed, task.step)

    def run(self) -> Result:
        task, resized = self._task, self._resized
        no_rows = np.empty(0, int)
        columns = no_rows, task.vectors[:0], task.records[:0], np.empty(0)
        result = partial(Result, candidates=Candidates(take_rows(task.parents, no_rows), *columns))
        if resized.outcome == REFUSED:
            return result(0, suspects=[], outcome=REFUSED)
        centres = resized.resize(task.centres)
        if not resized.context:  # Triage says what is wrong with it.
            suspects = [_as_suspects(centres)]
            return result(len(task.seeds), suspects=suspects, outcome=resized.outcome)
        evaluator = self._searched(self._components(resized), centres)
        own, usual = evaluator.components.harness.comparing, self._usual.harness.comparing
        is_alike = own and usual and own.compared == usual.compared
        return result(
            evaluator.executions,
            suspects=evaluator.suspects,
            differences=evaluator.differences if is_alike else None,
            outcome=SEARCHED,
        )

    def _components(self, resized: Resized) -> Components:
        assert resized.context
        known = built_in_mutators(resized.context.domain)
        mutators = {name: known[name] for name in self._usual.mutators if name in known}
        return replace(
            self._usual,
            context=resized.context,
            replayer=resized.replayer,
            coverage=None,
            mutators=mutators,
        )

    def _searched(self, components: Components, centres: Batch) -> BatchEvaluator:
        task, domain = self._task, components.domain
        if task.stage == RESIZED:  # Steps are planned for the seeds' size.
            centres = take_rows(centres, slice(components.batch_size))
        evaluator = self._evaluator(components, centres)
        if task.stage == RESIZED:
            outcome, harness = evaluator.run(centres), components.harness
            if any(map(harness.is_watched, range(len(harness.runs)), outcome.results)):
                evaluator.audit(outcome)
            return evaluator
        parents = domain.project(self._resized.resize(task.parents), centres, HOST)
        task = replace(task, parents=parents, centres=centres)
        if task.stage == ATTACKS:
            self._attack(task, evaluator)
        if not evaluator.suspects:
            self._mutate(task, evaluator)
        return evaluator

    def _attack(self, task: Task, evaluator: BatchEvaluator) -> None:
        """Descend a goal, drawn at random, from as many parents as the step can afford."""
        components, generator = evaluator.components, self._draws.generator
        attacks = attacks_for(components)
        spare = task.inputs - len(task.seeds)
        name = next((name for name, each in attacks.items() if each.least <= spare), None)
        if not name:
            return
        spec, count = attacks[name], len(task.seeds)
        distances = evaluator.run(task.parents).distances[:, : spec.goals]
        appeal = (np.isfinite(distances) & (distances > 0)) * generator.random(distances.shape)
        count = min(count, max(task.inputs // spec.most, 1), spec.parents_in(components.batch_size))
        if not len(chosen := np.flatnonzero(appeal.any(axis=1))[:count]):
            return
        count = len(chosen)
        part = self._evaluator(components, take_rows(task.centres, chosen))
        task = replace(
            task,
            stage=name,
            inputs=spare,
            parents=take_rows(task.parents, chosen),
            seeds=task.seeds[chosen],
            goals=appeal[chosen].argmax(axis=1),
            stalled=np.zeros(count, bool),
            turns=np.zeros(count, int),
        )
        spec.attack(task, part, self._draws).run()
        part.read()
        evaluator.inputs += part.inputs
        evaluator.suspects += [replace(s, origins=chosen[s.origins]) for s in part.suspects]

    def _evaluator(self, components: Components, centres: Batch) -> BatchEvaluator:
        known = SeedFacts(components.objective, replace(components.context, seeds=centres))
        facts, task = known.of(np.arange(row_count(centres))), self._task
        return BatchEvaluator(components, centres, facts, task.stage == RESIZED, task.seconds)

    def _mutate(self, task: Task, evaluator: BatchEvaluator) -> None:
        components, count = evaluator.components, len(task.seeds)
        rows = min(task.inputs // _FEWEST_BATCHES, components.batch_size)
        rows, mutator = max(rows - rows % count, count), BatchMutator(components)
        while components.mutators and evaluator.inputs + rows <= task.inputs:
            name = self._draws.one_of(list(components.mutators))
            is_fresh = getattr(components.mutators[name], "from_seeds", False)
            parents = task.centres if is_fresh else task.parents
            step = replace(task, stage=name, inputs=rows, parents=parents)
            evaluator.run(mutator.children(step, evaluator.centres, self._draws))
            if not evaluator.has_time_for(rows):
                return


def _as_suspects(rows: Batch) -> Suspects:
    count = row_count(rows)
    zeros = np.zeros(count, int)
    return Suspects(rows, np.arange(count), zeros, zeros, count, zeros, 1, {})
