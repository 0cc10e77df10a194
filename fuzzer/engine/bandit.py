"""Share the executions among the stages, by what each has yielded lately."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_MEMORY = 0.8
_SHARED_EVENLY = 0.2


class Bandit:
    """Stride scheduling: the stage that is furthest behind its share goes next."""

    def __init__(self, stages: Sequence[str]) -> None:
        self.stages = list(stages)
        self.state = np.zeros((4, len(stages)))
        self._due, self._gains, self._costs, self.executions = self.state

    def by_turn(self, busy: Iterable[tuple[str, int, float]] = ()) -> list[str]:
        """`busy` has the stage, executions and hope of each step that is still running."""
        due = self._due.copy()
        for stage, executions, prior in busy:
            self._charge(due, self.stages.index(stage), executions, prior)
        return [self.stages[arm] for arm in np.argsort(due, kind="stable")]

    def restore(self, columns: Mapping[str, np.ndarray]) -> None:
        """By stage, since the stages that suit a model can change with this program's version."""
        for arm, stage in enumerate(self.stages):
            self.state[:, arm] = columns.get(stage, 0)

    def delay(self, stage: str, executions: int, prior: float = 0.0) -> None:
        """Have a stage wait for its first turn as if it had already spent this many."""
        self._due[self.stages.index(stage)] = executions / (
            _SHARED_EVENLY / len(self.stages) + prior
        )

    def update(self, stage: str, gain: float, executions: int, prior: float = 0.0) -> None:
        """`prior` is a share that the stage gets whatever it has yielded."""
        arm = self.stages.index(stage)
        self._gains[arm] = _MEMORY * self._gains[arm] + gain
        self._costs[arm] = _MEMORY * self._costs[arm] + executions
        self.executions[arm] += executions
        self._charge(self._due, arm, executions, prior)

    def fine(self, stage: str, executions: int) -> None:
        """Put a stage's next turn off, for a cost that is not in executions."""
        self._due[self.stages.index(stage)] += executions * len(self.stages) / _SHARED_EVENLY

    def _charge(self, due: np.ndarray, arm: int, executions: int, prior: float) -> None:
        yields = self._gains / np.maximum(self._costs, 1)
        share = (
            _SHARED_EVENLY / len(self.stages)
            + prior
            + (yields[arm] / yields.sum() if yields[arm] else 0)
        )
        # A stage that had to pass saves up no turns.
        np.maximum(due, due[arm], out=due)
        due[arm] += executions / share
