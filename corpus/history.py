"""A campaign's counters over time, in a bounded number of points."""

from dataclasses import dataclass, fields

import numpy as np

_MOST_POINTS = 512


@dataclass(frozen=True)
class History:
    seconds: np.ndarray
    executions: np.ndarray
    corpus_size: np.ndarray
    findings: np.ndarray
    broken: np.ndarray
    covered: np.ndarray
    """NaN without a criterion."""
    closest: np.ndarray
    """The least distance to failing among the open goals; NaN if there is none."""

    @classmethod
    def of(cls, table: np.ndarray | None) -> "History":
        return cls(*(np.empty((len(fields(cls)), 0)) if table is None else table))

    @property
    def table(self) -> np.ndarray:
        return np.stack([getattr(self, each.name) for each in fields(self)])

    def extended(self, **point: float) -> "History":
        """Add a point. When the history is full, the most crowded one makes room."""
        table = np.column_stack([self.table, [point[each.name] for each in fields(self)]])
        if table.shape[1] > _MOST_POINTS:
            spans = table[0, 2:] - table[0, :-2]
            table = np.delete(table, 1 + spans.argmin(), axis=1)
        return History.of(table)
