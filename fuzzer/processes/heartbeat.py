"""Detects hangs: a process publishes a time limit for each call, and another one enforces it."""

import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fuzzer.processes import HANG, MEMORY, Limits, ProcessFailure
from fuzzer.processes.machine import machine_memory

SHARED_NUMBERS = 3
_CALLS, _SECONDS, _BYTES = range(SHARED_NUMBERS)
TICK = 0.05

_HANG_SECONDS = 10.0
_FIRST_SECONDS = 120.0  # A first call may compile the model, or even load it.
_SLOWER = 20
_MACHINE_SHARE = 0.9
_CALL_BYTES = 8 << 30


class Heartbeat:
    """Publishes the limits in memory that a `Watchdog` shares. Without one, nothing is limited."""

    def __init__(self, shared: Any = None, limits: Limits | None = None) -> None:
        self.shared = [0.0] * SHARED_NUMBERS if shared is None else shared
        self._slowest, self._per_row = 0.0, math.inf
        self._fastest: dict[Hashable, float] = {}
        self.limit(limits or Limits())

    def limit(self, limits: Limits) -> None:
        self._given = limits.seconds
        self.shared[_BYTES] = limits.memory or 0

    @property
    def for_a_first_call(self) -> float:
        return max(_FIRST_SECONDS, self._given or 0)

    @property
    def for_one_input(self) -> float:
        """Seconds after which an input hangs."""
        return self._given or self._time_limit(None, 1)

    @contextmanager
    def call(self, key: Hashable, rows: int, seconds: float | None = None) -> Iterator[None]:
        """Mark one call of the model.

        Those with one `key` take about equally long, after the first.

        After `sys.exit` in the model, the process still counts as inside it.
        """
        shared, key, start = self.shared, (key, rows), time.perf_counter()
        shared[_CALLS] += 1
        shared[_SECONDS] = seconds or self._time_limit(key, rows)
        try:
            yield
        except (Exception, KeyboardInterrupt):
            shared[_SECONDS] = 0
            raise
        shared[_SECONDS], spent = 0, time.perf_counter() - start
        self._slowest, self._per_row = max(self._slowest, spent), min(self._per_row, spent / rows)
        self._fastest[key] = min(self._fastest.get(key, spent), spent)

    def _time_limit(self, key: Hashable, rows: int) -> float:
        if not self._slowest:
            return self.for_a_first_call
        if self._given and key in self._fastest:
            return self._given + 2 * self._fastest[key]
        usual = max(self._slowest, self._per_row * rows)
        return max(self._given or _HANG_SECONDS, _SLOWER * usual)


HEARTBEAT = Heartbeat()
"""This process's own."""


def is_in_model(shared: Any) -> bool:
    return shared[_SECONDS] > 0


class Watchdog:
    """Enforces the limits. It counts its own ticks, so a suspended job is not taken for a hang."""

    def __init__(self, pid: int, shared: Any) -> None:
        self._pid, self._shared = pid, shared
        self._process: Any = None
        self._ceiling = _MACHINE_SHARE * machine_memory()
        self._call, self._waited, self._before, self._held = 0.0, 0.0, 0, 0

    def tick(self) -> ProcessFailure | None:
        """Say why the process must be killed, if it must. Call it once per `TICK`."""
        call, seconds, _ = self._shared[:SHARED_NUMBERS]
        if call != self._call or not seconds:
            self._call, self._waited, self._before = call, 0.0, self._held
        self._waited += TICK
        if seconds and self._waited > seconds:
            return ProcessFailure(HANG, f"gives no answer within {seconds:.3g} s")
        return self.check_memory()

    def check_memory(self) -> ProcessFailure | None:
        call, seconds, given = self._shared[:SHARED_NUMBERS]
        self._held = self._resident()
        limit = given or self._ceiling
        if not given and seconds and call == self._call > 1:
            limit = min(limit, self._before + max(self._before, _CALL_BYTES))
        if self._held > limit:
            return ProcessFailure(MEMORY, f"takes more than {limit / 1e9:.3g} GB of memory")
        return None

    def kill(self) -> None:
        """Kill the process and every process that it has started."""
        import psutil

        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self._pid)
            for process in (first, *first.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def _resident(self) -> int:
        import psutil

        with suppress(psutil.NoSuchProcess):
            self._process = self._process or psutil.Process(self._pid)
            return self._process.memory_info().rss
        return 0
