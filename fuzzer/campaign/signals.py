"""Let Ctrl-C or SIGTERM end a search in good order."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fuzzer.processes.supervisor import STOP_SIGNALS, SUPERVISOR


@contextmanager
def stop_signals() -> Iterator[Callable[[], bool]]:
    """Yield a test of whether a signal has come. A second signal acts as usual."""
    received: list[int] = []  # A lock would deadlock when a second signal interrupts the first.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(number: int, _: Any) -> None:
        received.append(number)
        if not SUPERVISOR.is_supervised:  # A supervisor repeats the first, and acts on the second.
            restore()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield lambda: bool(received)
    finally:
        restore()
