"""Share the executions among the strategies, by what each has yielded lately."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

_MEMORY = 0.8
_SHARED_EVENLY = 0.2
_FADED = 0.1
"""A gain over the whole campaign. A lower yield takes little of the others' turns, even if they
have none."""


class Bandit:
    """Stride scheduling: the strategy that is furthest behind its share goes next."""

    def __init__(self, strategies: Sequence[str]) -> None:
        self.strategies = list(strategies)
        self.state = np.zeros((4, len(strategies)))
        self._due, self._gains, self._costs, self._executions = self.state

    @property
    def spent(self) -> dict[str, int]:
        """The executions that each strategy has had."""
        return dict(zip(self.strategies, map(int, self._executions.tolist()), strict=True))

    def by_turn(self, busy: Iterable[tuple[str, int, float]] = ()) -> list[str]:
        """Give the strategies in the order of their turns.

        `busy` has the strategy, executions and prior of each step that is still running.
        """
        due = self._due.copy()
        for strategy, executions, prior in busy:
            self._charge(due, self.strategies.index(strategy), executions, prior)
        return [self.strategies[arm] for arm in np.argsort(due, kind="stable")]

    def restore(self, columns: Mapping[str, np.ndarray]) -> None:
        """Restore each strategy by its name, since those that suit a model can change."""
        for arm, strategy in enumerate(self.strategies):
            self.state[:, arm] = columns.get(strategy, 0)

    def delay(self, strategy: str, executions: int, prior: float = 0.0) -> None:
        """Have a strategy wait for its first turn as if it had already spent this many."""
        self._due[self.strategies.index(strategy)] = executions / (
            _SHARED_EVENLY / len(self.strategies) + prior
        )

    def update(self, strategy: str, gain: float, executions: int, prior: float = 0.0) -> None:
        """Charge a strategy for a step. `prior` is a share that it gets whatever it yields."""
        arm = self.strategies.index(strategy)
        self._gains[arm] = _MEMORY * self._gains[arm] + gain
        self._costs[arm] = _MEMORY * self._costs[arm] + executions
        self._executions[arm] += executions
        self._charge(self._due, arm, executions, prior)

    def count(self, strategy: str, executions: int) -> None:
        """Count a step that was not taken in the strategy's own turn."""
        self._executions[self.strategies.index(strategy)] += executions

    def fine(self, strategy: str, executions: int) -> None:
        """Put a strategy's next turn off, for a cost that is not in executions."""
        self._due[self.strategies.index(strategy)] += (
            executions * len(self.strategies) / _SHARED_EVENLY
        )

    def _charge(self, due: np.ndarray, arm: int, executions: int, prior: float) -> None:
        yields = self._gains / np.maximum(self._costs, 1)
        faded = _FADED / max(self._executions.sum(), 1)
        share = _SHARED_EVENLY / len(self.strategies) + prior + yields[arm] / (yields.sum() + faded)
        # A strategy that had to pass saves up no turns.
        np.maximum(due, due[arm], out=due)
        due[arm] += executions / share
