"""The class that a binary classifier picks by a cut-off of its own, as its last output."""

from dataclasses import dataclass

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    Atom,
    Formula,
    Output,
    compare,
    variables,
    with_atoms,
)


@dataclass(frozen=True)
class Pick:
    """The class at `position` is picked if its score is at least `threshold`."""

    position: int
    threshold: float
    is_on_margin: bool = False
    """Whether that score is the margin, negated for the first class, and not its probability."""

    @property
    def sign(self) -> int:
        return 2 * self.position - 1

    def thresholds(self, dtype: str) -> list[float]:
        """The least and the greatest that scores of this type may be compared with."""
        return sorted([self.threshold, float(np.dtype(dtype).type(self.threshold))])

    def scores(self, margins: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return margins[:, 0] * self.sign if self.is_on_margin else outputs[:, self.position]

    def positions(self, margins: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        is_picked = self.scores(margins, outputs) >= self.threshold
        return np.where(is_picked, self.position, 1 - self.position)


def with_plain_picks(formula: Formula, outputs: int) -> Formula:
    """Say whatever is said of the last of each copy's `outputs` by `< 0.5` or its negation."""

    def plain(atom: Atom) -> Formula:
        pick, *others = set(variables(atom))
        if others or not isinstance(pick, Output) or (pick.index + 1) % outputs:
            return atom
        both = np.tile([[0.0], [1.0]], 2 * outputs)
        first, second = evaluate(atom, both, both).holds
        if first == second:
            return TRUE if first else FALSE
        return compare(pick, "<" if first else ">=", 0.5)

    return with_atoms(formula, plain)
