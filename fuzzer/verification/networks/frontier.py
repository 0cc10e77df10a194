"""The open branches of a search, as rows of arrays."""

import numpy as np

_MOST_BYTES = 2**28


class Frontier:
    """Gives the most promising branches first; or, to bound its memory, the newest."""

    def __init__(self, *columns: np.ndarray) -> None:
        self._columns = [np.zeros(len(columns[0])), *(column.copy() for column in columns)]
        self._size = len(columns[0])
        self._most = _MOST_BYTES // sum(column[:1].nbytes for column in self._columns)

    def __len__(self) -> int:
        return self._size

    def push(self, priorities: np.ndarray, *columns: np.ndarray) -> None:
        """Add branches. The lower a priority, the sooner its branch is taken."""
        end = self._size + len(priorities)
        for place, new in enumerate((priorities, *columns)):
            if end > len(old := self._columns[place]):
                self._columns[place] = np.empty((end * 3 // 2, *old.shape[1:]), old.dtype)
                self._columns[place][: self._size] = old[: self._size]
            self._columns[place][self._size : end] = new
        self._size = end

    def pop(self, count: int) -> list[np.ndarray]:
        left = max(self._size - count, 0)
        taken = last = np.arange(left, self._size)
        if left and self._size <= self._most:
            taken = np.argpartition(self._columns[0][: self._size], count)[:count]
        holes, fillers = taken[taken < left], np.setdiff1d(last, taken, assume_unique=True)
        found = [column[taken] for column in self._columns[1:]]
        for column in self._columns:
            column[holes] = column[fillers]
        self._size = left
        return found
