"""The time and memory that a query may use."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from fuzzer.processes.machine import machine_memory

_SHARE_OF_MEMORY = 0.75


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
    return _SHARE_OF_MEMORY * machine_memory()
