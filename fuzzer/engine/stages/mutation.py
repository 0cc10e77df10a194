"""The mutation stage: choose parents, mutate them, and keep what is new, as TensorFuzz does."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from corpus.threshold import Threshold
from fuzzer.engine.attacks.selection import AttackSpec
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.tasks import INHERITED, Result, Task
from mutators import EachInput
from mutators.device import Batch, padded_length
from mutators.draws import Draws
from mutators.recording import Recorded

FANOUT = 32
FIRST_BATCH = 64  # So that every mutator has had a turn before a short budget ends.
_LEAST_PARENTS = 16  # In a small batch, or a rarely chosen mutator would meet too few of them.
_MOST_PARENTS = 256  # In a GPU's batch, or choosing them would take as long as running it.
_TABLE_BATCH, _STEPS = 512, 8
_REDRAWS = 4
_AIMED_SHARE = 0.5
_COSTLY_ROWS, _COSTLY_SHARE = 2, 0.002  # For a step, and of all executions.


class MutationStage(Stage):
    """Plan the steps of the mutators. The seeds are the first parents, in order."""

    def __init__(
        self, components: Components, manager: CorpusManager, attacks: Mapping[str, AttackSpec]
    ) -> None:
        """Every seed has one mutant before any of the `attacks` takes a turn, so that a short
        campaign reaches them all."""
        super().__init__(components, manager, list(components.mutators))
        self._opens, self._yields = bool(attacks), any(each.opens for each in attacks.values())
        self._first_batch = min(FIRST_BATCH, max(components.batch_size // 8, 8))
        fixed = components.settings.threshold
        self.threshold = Threshold(fixed or 0.0, calibrates=fixed is None)
        self.mutated = 0
        """How many of the seeds have been parents."""

    def reserved(self, running: Sequence[Task]) -> int:
        """Count the seeds that wait for their first mutant."""
        waiting = self.corpus.seed_count - self.mutated
        return waiting and max(0, waiting - self.in_flight(running))

    def delays(self) -> dict[str, tuple[int, float]]:
        """Put off all but the costly mutators, whose few rows no attack would come to."""
        mutators = self.components.mutators.items() if self._yields else ()
        usual = (name for name, each in mutators if not getattr(each, "is_costly", False))
        return dict.fromkeys(usual, (self._first_batch, 0.0))

    def opening(self, turn: Turn) -> Plan | None:
        if not (waiting := self._opens and self.reserved(turn.running)):
            return None
        return self._plan(self.strategies[0], min(padded_length(waiting), turn.rows), turn)

    def plan(self, strategy: str, turn: Turn) -> Plan | None:
        if (
            isinstance(mutator := self.components.mutators[strategy], EachInput)
            and mutator.is_costly
        ):
            return self._plan_costly(strategy, mutator.cost, turn)
        mutators = self.components.mutators.items()
        usual = (name for name, each in mutators if not getattr(each, "is_costly", False))
        # The seeds' first mutants are no turn, and must not let one mutator spend a whole budget.
        if turn.spent[strategy] < 2 * self._first_batch or not all(map(turn.spent.get, usual)):
            return self._plan(strategy, min(turn.rows, self._first_batch), turn)
        model = self.components.model
        if model.graph.steps or model.target.traits.may_be_trees:
            # Their batches are large, and so grow with the campaign.
            grown = padded_length(max(int(sum(turn.spent.values())) // _STEPS, _TABLE_BATCH))
            return self._plan(strategy, min(turn.rows, grown), turn)
        return self._plan(strategy, turn.rows, turn)

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> float | None:
        was_opening = self._opens and self.mutated < self.corpus.seed_count
        np.add.at(self.corpus.picks, parents, 1)
        self.mutated = min(self.corpus.seed_count, self.mutated + len(parents))
        if task.quota and not self.manager.coverage_map:
            gaps = result.candidates.gaps
            self.threshold.update(gaps[gaps > 0], task.inputs, self.manager.grown)
        return None if was_opening else self.prior(task)

    def prior(self, task: Task) -> float:
        return _AIMED_SHARE if self._is_aimed(task.stage) else 0.0

    def state(self) -> State:
        return {"mutated": np.array(self.mutated)}

    def restore(self, state: State) -> None:
        self.mutated = int(state.get("mutated", 0))

    def _plan_costly(self, mutator: str, cost: int, turn: Turn) -> Plan | None:
        """Plan a few slow rows, if they are due and would end before the time does."""
        rows = min(turn.rows, _COSTLY_ROWS, turn.time_for // cost)
        if len(self.strategies) == 1:
            return self._plan(mutator, max(rows, 1), turn)
        is_due = turn.spent[mutator] <= _COSTLY_ROWS + _COSTLY_SHARE * sum(turn.spent.values())
        return self._plan(mutator, rows, turn) if is_due and rows else None

    def _plan(self, mutator: str, rows: int, turn: Turn) -> Plan:
        corpus, unmutated = self.corpus, self.reserved(turn.running)
        first, waiting = corpus.seed_count - unmutated, min(unmutated, rows)
        fanout = min(FANOUT, max(turn.batch_size // _LEAST_PARENTS, 1))
        fanout = max(fanout, turn.batch_size // _MOST_PARENTS)
        if self._is_aimed(mutator):  # A parent has only a few places to go.
            fanout = max(rows // _MOST_PARENTS, 1)
        # A power of two divides the batch, so that its shape stays the same.
        count = min(rows, padded_length(max(waiting, rows // fanout, 2)))
        parents = self._scheduled(count, turn.generator)
        if getattr(self.components.mutators[mutator], "from_seeds", False):
            parents = corpus.seeds[parents]
        parents[:waiting] = first + np.arange(waiting)
        inputs = rows - rows % count
        wanted = (
            inputs
            if self.manager.coverage_map
            else self.threshold.quota(inputs, self.manager.grown)
        )
        quota = min(self.room(turn), wanted)
        return self.task(
            turn, mutator, inputs, parents, threshold=self.threshold.value, quota=quota
        )

    def _is_aimed(self, mutator: str) -> bool:
        """Whether it goes straight for rare faults, and so yields nothing until it hits one."""
        return getattr(self.components.mutators[mutator], "is_aimed", False)

    def _scheduled(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Give the scheduler's choice, without the entries of seeds that have left the search."""
        corpus, scheduler = self.corpus, self.components.scheduler
        parents = np.array(scheduler(corpus, count, generator))
        if corpus.live == corpus.seed_count:
            return parents
        for _ in range(_REDRAWS):
            again = scheduler(corpus, count, generator)
            parents = np.where(corpus.retired[corpus.seeds[parents]], again, parents)
        others = generator.choice(np.flatnonzero(~corpus.retired), count)
        return np.where(corpus.retired[corpus.seeds[parents]], others, parents)


class BatchMutator:
    """Make a batch of valid children from a task's parents, on the worker's device."""

    def __init__(self, components: Components) -> None:
        self._components, self._device = components, components.model.device
        self._recorded: dict[tuple[str, int, int], Recorded] = {}

    def children(self, task: Task, centres: Batch, draws: Draws) -> Batch:
        components, device, count = self._components, self._device, len(task.seeds)
        mutate = partial(self._mutate, task.stage, task.inputs // count)
        # A user's mutator may do anything with its arrays and its generator.
        if not (device.compiles and isinstance(components.mutators.get(task.stage), EachInput)):
            return mutate(self._parents(task), centres, draws)
        if task.inputs <= min(FIRST_BATCH, components.batch_size // 8):  # Not worth compiling.
            batch = mutate(task.parents, task.centres, Draws(components.settings.seed, task.step))
            return device.put_batch(batch)
        recorded = self._recorded.setdefault((task.stage, count, task.inputs), Recorded(mutate))
        return components.domain.in_order(recorded(self._parents(task), centres, draws))

    def _parents(self, task: Task) -> Batch:
        return {
            s.name: self._device.put(task.parents[s.name]) for s in self._components.domain.mutable
        }

    def _mutate(
        self, stage: str, fanout: int, parents: Batch, centres: Batch, draws: Draws
    ) -> Batch:
        domain, device = self._components.domain, draws.device
        copies = {
            each.name: device.repeat(device.cast(parents[each.name], each.working_dtype), fanout)
            for each in domain.mutable
        }
        children = copies if stage == INHERITED else self._components.mutators[stage](copies, draws)
        return domain.project(children, centres, device)
