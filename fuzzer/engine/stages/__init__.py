"""A stage is one source of inputs. It plans its own steps, learns from them, and owns its state.

A stage offers one or more strategies, such as its mutators or its attacks. The planner's bandit
shares the budget among the strategies, and a task's `stage` names the one that it runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.engine.components import Components
from fuzzer.engine.corpus_manager import CorpusManager
from fuzzer.engine.tasks import Result, Task

Plan = tuple[Task, np.ndarray]
"""A task, and the corpus entries that are its parents."""
State = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Turn:
    """What a stage is told when it may plan a step."""

    step: int
    allowance: int
    """The inputs that the budget has left, and so the most that the step may try."""
    batch_size: int
    running: Sequence[Task]
    """The steps in flight, whose work must not be planned again."""
    generator: np.random.Generator
    spent: Mapping[str, float]
    """The executions that each strategy has had."""
    time_for: int
    """The inputs of the usual cost for which a time limit leaves room."""

    @property
    def rows(self) -> int:
        return min(self.batch_size, self.allowance)


class Stage:
    """The planning half of a stage, which lives in the coordinator. Only `learn` changes it."""

    def __init__(
        self, components: Components, manager: CorpusManager, strategies: Sequence[str]
    ) -> None:
        self.components, self.manager, self.corpus = components, manager, manager.corpus
        self.strategies = strategies

    def opening(self, turn: Turn) -> Plan | None:
        """Plan a step that is due before the bandit has a say, if there is one."""
        return None

    def plan(self, strategy: str, turn: Turn) -> Plan | None:
        """Plan a step of the strategy that the bandit chose, or pass."""
        return None

    def learn(self, task: Task, parents: np.ndarray, result: Result) -> float | None:
        """Take in a step's result, and give the share of the budget that its strategy is owed
        whatever it yields. None means that the step says nothing about the strategy."""
        return None

    def prior(self, task: Task) -> float:
        """Give that share for a step that is still running."""
        return 0.0

    def delays(self) -> dict[str, tuple[int, float]]:
        """Give the executions that each strategy waits at the start, and its prior."""
        return {}

    def reserved(self, running: Sequence[Task]) -> int:
        """Give the number of inputs that the other stages must leave of a small budget."""
        return 0

    @property
    def is_done(self) -> bool:
        """Whether this stage has left nothing for the campaign to find."""
        return False

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Go on from a stored state. What a merged campaign lacks, a stage learns again."""

    def room(self, turn: Turn) -> int:
        """Give how many inputs a step may bring back for their novelty alone."""
        return max(0, self.manager.room - sum(task.quota for task in turn.running))

    def in_flight(self, running: Sequence[Task]) -> int:
        """Count the parents of this stage's running steps."""
        return sum(len(task.seeds) for task in running if task.stage in self.strategies)

    def task(
        self, turn: Turn, strategy: str, inputs: int, parents: np.ndarray, **rest: Any
    ) -> Plan:
        """Pack all that a worker needs to know of the `parents`."""
        corpus = self.corpus
        seeds = corpus.seeds[parents]
        records = corpus.records[seeds]
        if not self.components.settings.guidance or self.manager.is_full:
            records = np.zeros_like(records)  # Nothing can beat these.
        rows, centres = corpus.rows(parents), corpus.rows(seeds)
        known = corpus.vectors[parents], records, self.components.facts.of(seeds)
        return Task(turn.step, strategy, inputs, rows, seeds, centres, *known, **rest), parents
