"""Share the executions among the stages, by what each has yielded lately."""

from collections.abc import Mapping, Sequence

import numpy as np

_MEMORY = 0.8
_SHARED_EVENLY = 0.2


class Bandit:
    """Stride scheduling: the stage that is furthest behind its share goes next."""

    def __init__(self, stages: Sequence[str]) -> None:
        self.stages = list(stages)
        self.state = np.zeros((4, len(stages)))
        self._due, self._gains, self._costs, self.executions = self.state

    def by_turn(self) -> list[str]:
        return [self.stages[arm] for arm in np.argsort(self._due, kind="stable")]

    def restore(self, columns: Mapping[str, np.ndarray]) -> None:
        """By stage, since the stages that suit a model can change with this program's version."""
        for arm, stage in enumerate(self.stages):
            self.state[:, arm] = columns.get(stage, 0)

    def delay(self, stage: str, executions: int, hope: float = 0.0) -> None:
        """Have a stage wait for its first turn as if it had already spent this many."""
        self._due[self.stages.index(stage)] = executions / (
            _SHARED_EVENLY / len(self.stages) + hope
        )

    def update(self, stage: str, gain: float, executions: int, hope: float = 0.0) -> None:
        """`hope` is a share that the stage gets whatever it has yielded."""
        arm = self.stages.index(stage)
        self._gains[arm] = _MEMORY * self._gains[arm] + gain
        self._costs[arm] = _MEMORY * self._costs[arm] + executions
        self.executions[arm] += executions
        yields = self._gains / np.maximum(self._costs, 1)
        share = (
            _SHARED_EVENLY / len(self.stages)
            + hope
            + (yields[arm] / yields.sum() if yields[arm] else 0)
        )
        # A stage that had to pass saves up no turns.
        np.maximum(self._due, self._due[arm], out=self._due)
        self._due[arm] += executions / share
