"""The stages that run inputs as they are: the seeds, and an earlier campaign's corpus."""

from dataclasses import replace

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.inheritance import Inheritance
from fuzzer.engine.stages import Plan, Stage, State, Turn
from fuzzer.engine.tasks import INHERITED, SEED_STAGE, Result, Task

_MOST_INHERITED = 2048  # Per step: as many as a worker brings back.


class SeedStage(Stage):
    """Run every seed once, in order."""

    def __init__(self, components: Components, manager: CorpusManager) -> None:
        super().__init__(components, manager, [SEED_STAGE])

    def opening(self, turn: Turn) -> Plan | None:
        first = len(self.corpus) + self.in_flight(turn.running)
        seeds = np.arange(first, min(first + turn.rows, self.corpus.seed_count))
        return self.task(turn, SEED_STAGE, len(seeds), seeds) if len(seeds) else None

    @property
    def is_done(self) -> bool:
        """A sweep runs only the seeds, and no search goes on once all of them have left it."""
        return bool(self.components.settings.objective_options.sweep or not self.corpus.live)


class InheritedStage(Stage):
    """Run each input of the campaign that was given as the seeds."""

    def __init__(
        self, components: Components, manager: CorpusManager, inheritance: Inheritance
    ) -> None:
        super().__init__(components, manager, [INHERITED])
        self._inheritance = inheritance

    def opening(self, turn: Turn) -> Plan | None:
        first = self._inheritance.used + self.in_flight(turn.running)
        if turn.rows < 1 or first >= len(self._inheritance.seeds):
            return None
        seeds, inputs = self._inheritance.rows(first, min(turn.rows, _MOST_INHERITED))
        quota = min(self.room(turn), len(seeds))
        task, _ = self.task(turn, INHERITED, len(seeds), seeds, quota=quota)
        return replace(task, parents=inputs), seeds

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> None:
        self._inheritance.used += len(parents)

    def state(self) -> State:
        return {"inherited": np.array(self._inheritance.used)}

    def restore(self, state: State) -> None:
        self._inheritance.used = int(state.get("inherited", 0))
