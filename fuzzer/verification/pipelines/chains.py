"""A chain of preprocessing steps, whichever library runs them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

Feed = Callable[[Any], Any]
"""From what the pipeline is given, to what one of its steps is given."""


@dataclass(frozen=True, eq=False)
class Break:
    """What follows a step is monotone only while one of its inputs stays between these values."""

    source: int
    feed: Feed
    position: int
    values: np.ndarray

    def pieces(self, fed: Any) -> np.ndarray:
        """Number the pieces. Each of the values is a piece of its own."""
        column = fed.iloc[:, self.position] if hasattr(fed, "iloc") else fed[:, [self.position]]
        numbers = dense(column).ravel()
        return self.values.searchsorted(numbers) + self.values.searchsorted(numbers, "right")


def dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float64)


@dataclass(frozen=True, eq=False)
class Chain:
    sources: list[int]
    """Per feature that it makes: its column."""
    transform: Feed
    breaks: Sequence[Break] = ()


def breaks_at(source: int, feed: Feed, position: int, values: Iterable[Any]) -> list[Break]:
    """Give the break at those of the values that are numbers, if any is."""
    exact = np.array([each for each in values if isinstance(each, Real) and each == each], float)
    with np.errstate(over="ignore"):  # The step may compare in float32.
        both = np.union1d(exact, exact.astype(np.float32))
    return [Break(source, feed, position, both)] if len(both) else []
