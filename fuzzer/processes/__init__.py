"""Run code that may crash, hang or eat memory in a process that another one watches."""

import signal
import zlib
from dataclasses import dataclass
from typing import Any

CRASH, HANG, MEMORY, KILLED = "crash", "hang", "out of memory", "crash (SIGKILL)"
_FIRST_FAILURE = 1 << 21
_SLOW = {HANG: 2 * _FIRST_FAILURE, MEMORY: 2 * _FIRST_FAILURE + 1}


@dataclass(frozen=True)
class Limits:
    """Limits on each process that runs a model. `heartbeat.py` works out those that are None."""

    seconds: float | None = None
    memory: int | None = None


class ProcessFailure(Exception):
    """A process ended before it answered."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause
        """The same for every failure of this kind."""
        self.message = message
        """What the model did, to follow "It"."""

    def __str__(self) -> str:
        return self.message

    @classmethod
    def by_exit(cls, code: int) -> "ProcessFailure":
        """Describe an exit code. A negative one is a signal."""
        if code >= 0:
            return cls(f"{CRASH} (exit code {code})", f"ends the process with exit code {code}")
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        if name == "SIGKILL":
            return cls(KILLED, "is killed by SIGKILL, as when the machine runs out of memory")
        return cls(f"{CRASH} ({name})", f"crashes the process with {name}")

    @property
    def notice(self) -> str:
        return f"A step {self}. The model now runs in a process of its own, to isolate the input."

    @property
    def kind(self) -> str:
        return {HANG: "hang", MEMORY: "memory"}.get(self.cause, "crash")

    @property
    def number(self) -> int:
        """Its place among the kinds of error that a row can have, above all exceptions."""
        return (
            _SLOW.get(self.cause)
            or _FIRST_FAILURE + zlib.crc32(self.cause.encode()) % _FIRST_FAILURE
        )


SKIPPED = ProcessFailure("skipped", "was not run alone, for lack of time")


def is_process_failure(signatures: Any) -> Any:
    return signatures <= -_FIRST_FAILURE


def is_slow_failure(signature: int) -> bool:
    return -signature in _SLOW.values()
