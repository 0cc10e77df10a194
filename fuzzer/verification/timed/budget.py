"""The time and memory that a query may use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from fuzzer.processes.machine import machine_memory
from fuzzer.verification.deadline import Deadline

_SHARE_OF_MEMORY = 0.75


@dataclass
class Budget:
    memory: float
    """In bytes, for the stored states."""
    progress: Callable[[int], None]
    """Takes the number of stored states."""
    deadline: Deadline = field(default_factory=lambda: Deadline(inf))

    def check(self, states: int, bytes_used: int) -> None:
        self.progress(states)
        self.deadline.check()
        if bytes_used > self.memory:
            raise MemoryError


def default_memory() -> float:
    return _SHARE_OF_MEMORY * machine_memory()
