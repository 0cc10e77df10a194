"""The command's first process. It only waits, and starts the work again if a model kills it.

So a model that behaves runs in the working process itself, at no cost.

The Python API has no supervisor: a model in memory may have state that its caller relies on.
"""

import mmap
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from fuzzer.processes import MEMORY, ProcessFailure
from fuzzer.processes.heartbeat import HEARTBEAT, SHARED_NUMBERS, TICK, Watchdog, is_in_model
from fuzzer.processes.phases import BOARD

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LONGEST_PATH = 1 << 15
_LONG_LIFE = 600.0


class SupervisorState:
    """What the working process shares with its supervisor, and so with its own successor."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LONGEST_PATH)
        self.is_supervised = False
        self.failure: ProcessFailure | None = None
        """How the last working process ended."""

    @property
    def campaign(self) -> Path | None:
        """The folder, once the search has begun."""
        name = self._memory[:].rstrip(b"\0")
        return Path(os.fsdecode(name)) if name else None

    def begin(self, campaign: Path) -> None:
        if self.is_supervised:
            self._memory[:] = os.fsencode(campaign).ljust(_LONGEST_PATH, b"\0")


SUPERVISOR = SupervisorState()


def supervise(on_tick: Callable[[], None]) -> int | ProcessFailure | None:
    """Fork the working process, and watch it, calling `on_tick` all the while.

    Returns twice, as `fork` does. A working process gets None; the supervisor gets its exit code,
    or how it died if another start would not help. Call it before any thread exists.
    """
    if not hasattr(os, "fork"):
        return None
    SUPERVISOR.is_supervised = True
    while True:
        shared = memoryview(mmap.mmap(-1, 8 * SHARED_NUMBERS)).cast("d")
        (parent_alive, held), (child_alive, kept) = os.pipe(), os.pipe()
        # Until each side has its own handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if not (pid := os.fork()):
            os.close(held)
            die_with_parent(parent_alive)
            HEARTBEAT.shared = shared
            _on_stop(_interrupt_once)
            return None
        os.close(kept)
        start = time.monotonic()
        code, failure, was_stopped = _wait(pid, child_alive, shared, on_tick)
        BOARD.erase()
        for descriptor in (parent_alive, held, child_alive):
            os.close(descriptor)
        if was_stopped and code < 0:
            print("Stopped in the middle of a step. The earlier ones are saved.", file=sys.stderr)
            return 128 + signal.SIGINT
        if code >= 0 and not is_in_model(shared):
            return code
        failure = failure or ProcessFailure.by_exit(code)
        keeps_failing = SUPERVISOR.failure and time.monotonic() - start < _LONG_LIFE
        # Once the search has begun, a model's leak can pass the limit between two of its calls.
        may_be_model = failure.cause != MEMORY or is_in_model(shared) or SUPERVISOR.campaign
        if keeps_failing or was_stopped or not may_be_model:
            return failure
        SUPERVISOR.failure = failure


def _wait(
    pid: int, alive: int, shared: Any, on_tick: Callable[[], None]
) -> tuple[int, ProcessFailure | None, bool]:
    """Wait for the working process.

    The first stop signal is passed on, and the second one kills.
    """
    stops: list[int] = []

    def pass_on(number: int, _: FrameType | None) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL if stops and number == signal.SIGINT else number)
        stops.append(number)

    _on_stop(pass_on)
    watchdog, failure, is_ending = Watchdog(pid, shared), None, False
    while not (status := os.waitpid(pid, 0 if is_ending else os.WNOHANG))[0]:
        on_tick()
        is_ending = bool(select.select([alive], [], [], TICK)[0])
        if not is_ending and (failure := watchdog.tick()):
            watchdog.kill()
            is_ending = True
    return os.waitstatus_to_exitcode(status[1]), failure, bool(stops)


def _on_stop(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _interrupt_once(*_: Any) -> None:
    """Act on the first Ctrl-C only. It arrives twice: directly, and from the supervisor."""
    _on_stop(signal.SIG_IGN)
    raise KeyboardInterrupt


def die_with_parent(pipe: int, *, with_group: bool = False) -> None:
    """End this process when `pipe` closes. Linux signals it, even inside a hung model."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid() if with_group else os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    if os.name == "posix" and select.select([pipe], [], [], 0)[0]:
        os._exit(1)
