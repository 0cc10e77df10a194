"""How long a search waits for a model that is known to hang: a little longer than usual."""

import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_LEAST_SECONDS = 0.05
_COLD, _WARM = 3, 10


class AdaptiveTimeout:
    """Learns the usual time of each kind of call. A process's first one may take far longer."""

    def __init__(self) -> None:
        self._first: dict[Hashable, float] = {}
        self._later: dict[Hashable, float] = {}
        self._warm: set[Hashable] = set()
        self._least, self._per_row = _LEAST_SECONDS, math.inf

    def to_warm_up(self, key: Hashable) -> float:
        unknown = max(self._first.values(), default=0)
        return 0 if key in self._warm else _COLD * self._first.get(key, unknown)

    def seconds(self, key: Hashable, rows: int) -> float:
        usual = self._later.get(key) or self._first.get(key) or self._per_row * rows
        return max(self._least, self.to_warm_up(key), _WARM * usual)

    def forget_warm_up(self) -> None:
        """Allow for slow first calls again, as a new process has started."""
        self._warm.clear()

    def lengthen(self) -> None:
        """Double the shortest timeout, as a call was given up too soon."""
        self._least *= 2

    @contextmanager
    def timing(self, key: Hashable, rows: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        spent, times = (
            time.perf_counter() - start,
            self._later if key in self._warm else self._first,
        )
        times[key], self._per_row = max(times.get(key, 0), spent), min(self._per_row, spent / rows)
        self._warm.add(key)
