"""How far from every entry a mutant must be to count as new."""

import math
from dataclasses import dataclass

import numpy as np

_HIGHEST_RATE = 0.05
_GAIN = 0.02


@dataclass
class Threshold:
    """A distance, fixed by the user or steered toward a small admission rate.

    The rate falls as the corpus grows, so its size follows the square root of the executions.
    """

    value: float
    calibrates: bool

    def quota(self, mutants: int, grown: int) -> int:
        """The most mutants that one step may admit."""
        return math.ceil(4 * _wanted(mutants, grown)) + 4 if self.calibrates else mutants

    def update(self, gaps: np.ndarray, mutants: int, grown: int) -> None:
        """Learn from the admitted mutants' distances to their nearest neighbours."""
        if not self.calibrates:
            return
        if self.value == 0:
            self.value = float(np.median(gaps)) if len(gaps) else 0.0
        else:
            surplus = len(gaps) - _wanted(mutants, grown)
            self.value *= math.exp(min(max(_GAIN * surplus, -0.2), 0.2))


def _wanted(mutants: int, grown: int) -> float:
    return mutants * min(_HIGHEST_RATE, 4 / (grown + 1))
