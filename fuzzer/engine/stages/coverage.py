"""The coverage stage: aim attacks at the targets that a criterion has not seen covered."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fuzzer.criteria.criteria import Criterion
from fuzzer.engine.attacks.covering import POLICY
from fuzzer.engine.attacks.selection import AttackSpec
from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.tasks import Result, Task

_ENTRIES_TRIED = 256
_TARGETS_SAMPLED = 1 << 16
_POLICY_TARGETS = 8
_TURNS = "cell turns"  # As it is stored.


class CoverageStage(Stage):
    """Plan the attacks' steps when the objective is coverage itself."""

    def __init__(
        self, components: Components, manager: CorpusManager, attacks: Mapping[str, AttackSpec]
    ) -> None:
        super().__init__(components, manager, list(attacks))
        assert manager.coverage_map
        self._attacks, self._criterion = attacks, manager.coverage_map
        self._turns = np.zeros(len(self._criterion.hit), np.uint8)

    @property
    def is_done(self) -> bool:
        return bool(self._criterion.hit.all())

    def plan(self, strategy: str, turn: Turn) -> Plan | None:
        spec = self._attacks[strategy]
        count = min(spec.parents_in(turn.batch_size), turn.allowance // spec.most)
        if count < 1:
            return None
        parents, fields = self._aim(strategy, count, turn.generator)
        inputs = len(parents) * spec.most
        return self.task(turn, strategy, inputs, parents, quota=self.room(turn), **fields)

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> float:
        """Count a turn for each target. The prior falls with how often they have been missed."""
        targets = task.goals
        assert targets is not None
        if targets.ndim > 1:
            return self.prior(task) / (1 + float(self._turns[targets].mean()))
        self._turns[targets] = np.minimum(self._turns[targets], 254) + 1
        misses = self._turns[targets] * ~self._criterion.hit[targets]
        return self.prior(task) / (1 + float(misses.mean()))

    def prior(self, task: Task) -> float:
        return self._attacks[task.stage].prior

    def state(self) -> State:
        return {_TURNS: self._turns}

    def restore(self, state: State) -> None:
        self._turns[:] = state.get(_TURNS, 0)

    def _aim(
        self, strategy: str, count: int, generator: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Choose the parents and the task's fields. Targets with the fewest turns go first."""
        corpus, targets = self.corpus, np.flatnonzero(~self._criterion.hit)
        seeds = generator.integers(corpus.seed_count, size=count)
        if strategy == POLICY:
            return seeds, {"goals": generator.choice(targets, (count, _POLICY_TARGETS))}
        targets = generator.choice(targets, min(len(targets), _TARGETS_SAMPLED), replace=False)
        targets = targets[np.argsort(self._turns[targets], kind="stable")[:count]]
        turns = self._turns[targets].astype(int)
        entries = generator.integers(len(corpus), size=min(len(corpus), _ENTRIES_TRIED))
        parents = entries[self._distances(corpus.vectors[entries], targets).argmin(axis=0)]
        # The nearest entry has been tried, so a later turn often starts elsewhere.
        stalled = (turns > 0) & (generator.random(len(targets)) < 0.5)
        parents = np.where(stalled, generator.integers(len(corpus), size=len(targets)), parents)
        return parents, {"goals": targets, "turns": turns, "stalled": stalled}

    def _distances(self, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Give the distance of each entry from each target."""
        criterion = self._criterion
        if not isinstance(criterion, Criterion):
            lower, upper = criterion.neurons(targets)
            return abs(vectors[:, lower]) + abs(vectors[:, upper])
        neurons = targets // criterion.depth
        best = vectors[vectors[:, neurons].argmax(axis=0)]
        return abs(criterion.aims(targets, best) - vectors[:, neurons])
