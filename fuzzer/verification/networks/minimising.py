"""The least value of a neuron, by splitting boxes under a limit that keeps falling."""

from collections.abc import Callable

import numpy as np

from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.input_splitting import InputSplitting
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions

_NO_LIMIT = 1e30
_MOST_WIDENINGS = 8
_POLISHING_ROUNDS = 12
_NEIGHBOURS = 512


class BoxMinimising(InputSplitting):
    """Minimises a neuron by input splitting.

    The last part of every goal is the neuron. Its limit stays far enough below the best row for
    rounding not to block the proof.
    """

    def __init__(
        self, problem: Problem, bounder: Bounder, record: Callable[[np.ndarray], float]
    ) -> None:
        """`record` replays a point, and gives the least value that has been seen so far."""
        super().__init__(problem, bounder)
        self._record, self._least, self._gap = record, np.inf, 0.0
        self._widenings = 0
        self._best: np.ndarray | None = None
        self._limits[self._ends[1:] - 1] = _NO_LIMIT

    def bound(self) -> float:
        """A proved lower bound. It is infinite if no row meets the other parts."""
        list(self.rounds())
        proved = self._limits[-1]
        self._polish()
        return float(proved) if proved < _NO_LIMIT else np.inf

    def _replay(self, points: np.ndarray, margins: np.ndarray) -> None:
        best = points[margins.argmin()]
        if margins.min() < self._gap and (least := self._record(best)) < self._least:
            low, high = self._bounder.enclose(Regions.boxes(best, best), self._parts[-1, :1])
            self._best, self._least = best, least
            self._gap = float(high[0, 0] - low[0, 0]) * 2**self._widenings
            self._limits[self._ends[1:] - 1] = min(self._limits[-1], least - self._gap)

    def _concede(self) -> bool:
        """Widen the gap, as rounding may be wider elsewhere than at the best row."""
        self._widenings += 1
        if not self._gap or self._widenings > _MOST_WIDENINGS:
            return super()._concede()
        self._gap *= 2
        self._limits[self._ends[1:] - 1] -= self._gap / 2
        return True

    def _polish(self) -> None:
        """Improve the best row by random steps, as the proof leaves it anywhere within the gap."""
        region, generator = self._problem.region, np.random.default_rng(0)
        shape = _NEIGHBOURS, self._problem.network.inputs
        low, high = (np.broadcast_to(end, shape) for end in (region.low, region.high))
        for _ in range(_POLISHING_ROUNDS if self._best is not None else 0):
            steps = generator.choice([-1, 0, 0, 1], shape) * 10 ** generator.uniform(-7, -1, shape)
            moved = np.clip(self._best + steps * (high - low), low, high)
            points = self._problem.repaired(moved, low, high)
            self._replay(points, self._margins(points))
