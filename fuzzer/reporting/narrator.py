"""Show the phase that is under way, on standard error."""

import atexit
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import wraps
from typing import Any

from fuzzer.processes.phases import BOARD, Posted
from fuzzer.reporting.wording import printable

_TICK = 0.1
_FIRST_DRAWING = 0.5
_FIRST_SILENCE = 1.5
_LONGEST_SILENCE = 300.0
_BAR_WIDTH = 10


class Narrator:
    """Redraws one line on a terminal. In a log, it writes ever rarer lines about each phase."""

    is_active = False
    """Whether this process already has one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._is_terminal = clock, sys.stderr.isatty()
        self._last_line, self._drawn = clock(), ("", 0.0)
        self._silences: dict[str, float] = {}

    def tick(self) -> None:
        now, posted = self._clock(), BOARD.read()
        if not posted.title:
            return
        line, silence = _line(posted, now), now - self._last_line
        with suppress(OSError):  # Whoever read standard error may have left.
            if self._is_terminal:
                if silence >= _FIRST_DRAWING and (line, now // 0.5) != self._drawn:
                    self._drawn = line, now // 0.5
                    columns = shutil.get_terminal_size().columns
                    BOARD.draw((_bar(posted.share) + line)[: columns - 1])
            elif silence >= (allowed := self._silences.get(posted.title, _FIRST_SILENCE)):
                self._silences[posted.title] = min(2 * allowed, _LONGEST_SILENCE)
                self._last_line = now
                print(line, file=sys.stderr, flush=True)


def _line(posted: Posted, now: float) -> str:
    parts = (f"{posted.title}: {max(now - posted.started, 0):,.0f} s", posted.detail)
    return printable(" ".join(", ".join(filter(None, parts)).split()))


def _bar(share: float) -> str:
    filled = "#" * int(min(share, 1) * _BAR_WIDTH)
    return f"{min(share, 1):4.0%} |{filled:{_BAR_WIDTH}}| " if share >= 0 else ""


def narrate_from_a_process() -> None:
    """Fork a narrator, which no native call can hold up. Call it before any thread exists."""
    if not hasattr(os, "fork"):
        return
    Narrator.is_active, parent = True, os.getpid()
    if pid := os.fork():
        atexit.register(_end, parent, pid)
        return
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        narrator = Narrator()
        while os.getppid() == parent:
            narrator.tick()
            time.sleep(_TICK)
    finally:
        os._exit(0)


def _end(parent: int, pid: int) -> None:
    if os.getpid() == parent:  # A model's own forks inherit this handler.
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def narrated_if_asked(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Have a function of the API show its phases when it is called with `verbose=True`."""

    @wraps(verb)
    def call(*arguments: Any, **named: Any) -> Any:
        is_asked = named.get("verbose") or named.get("progress")  # The latter is `certify`'s.
        with _narrating_thread() if is_asked and not Narrator.is_active else nullcontext():
            return verb(*arguments, **named)

    return call


@contextmanager
def _narrating_thread() -> Iterator[None]:
    """Narrate from a thread, since a caller's process is not ours to fork."""
    narrator, has_ended = Narrator(), threading.Event()

    def narrate() -> None:
        while not has_ended.wait(_TICK):
            narrator.tick()

    thread = threading.Thread(target=narrate, name="narrator", daemon=True)
    Narrator.is_active = True
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        Narrator.is_active = False
        BOARD.erase()
