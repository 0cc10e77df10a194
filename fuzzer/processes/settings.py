"""Process-wide settings that last only for one call of the Python API.

Runtimes are configured through the environment and other global state, which belongs to the
caller. Code that changes any of it registers the way back with `undo_on_return`.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `fuzz status` logs nothing.
    from logging import Logger

# Without it, ONNX Runtime sends usage events to its maker, even if a user's file imports it.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}

_UNDO, _LOCK = ExitStack(), threading.RLock()
_calls_in_progress = 0


@contextmanager
def restoring_settings() -> Iterator[None]:
    """Run a call of the API. Changes are undone when no call, in any thread, is left."""
    global _calls_in_progress
    with _LOCK:
        _calls_in_progress += 1
    try:
        default_environment(**NO_TELEMETRY)
        yield
    finally:
        with _LOCK:
            _calls_in_progress -= 1
            if not _calls_in_progress:
                _UNDO.close()


def undo_on_return(undo: Callable[..., object], *arguments: Any) -> None:
    """Call `undo` as the API returns. A worker process has no caller, so its changes stay."""
    with _LOCK:
        if _calls_in_progress:
            _UNDO.callback(undo, *arguments)


def default_environment(**variables: str) -> None:
    """Set the environment variables that the user has not set."""
    for name, value in variables.items():
        if name not in os.environ:
            os.environ[name] = value
            undo_on_return(os.environ.pop, name, None)


def log_only_errors(logger: "Logger") -> None:
    undo_on_return(logger.setLevel, logger.level)
    logger.setLevel("ERROR")


@contextmanager
def native_logs_silenced() -> Iterator[None]:
    """Discard standard error, for libraries that write to it whatever their log level."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
