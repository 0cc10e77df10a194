"""What it means for two models to agree on one output, in terms that a prover can use."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Agreement:
    absolute: np.ndarray | None = None
    """How far each number may move; None if only the class counts."""
    relative: np.ndarray | None = None
    """The same, as a share of the first model's number. The larger of the two counts."""
    cuts: tuple[float, float] | None = None
    """If the class counts: for each model, the score above which the second of two is picked."""
    are_probabilities: bool = False
    has_labels: bool = False
    """Whether each score is a decision of its own."""
    min_margin: float = 0.0

    def tolerance(self, number: int, count: int) -> tuple[float, float]:
        """Give the absolute and the relative one, for one of `count` numbers."""
        absolute, relative = (
            0.0 if each is None else float(each[number] if each.size == count else each.min())
            for each in (self.absolute, self.relative)
        )
        return absolute, relative
