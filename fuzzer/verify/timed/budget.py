"""The time and memory that a query may use."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

_SHARE_OF_MEMORY = 0.75
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class OutOfTime(Exception):
    pass


@dataclass
class Budget:
    memory: float
    """In bytes, for the stored states."""
    progress: Callable[[int], None]
    """Takes the number of stored states."""
    deadline: float = inf

    def check_time(self) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime

    def check(self, states: int, bytes_used: int) -> None:
        self.progress(states)
        self.check_time()
        if bytes_used > self.memory:
            raise MemoryError


def default_memory() -> float:
    limits = [inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return _SHARE_OF_MEMORY * min(limits)
