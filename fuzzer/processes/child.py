"""An object in a process of its own."""

import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize, get_temp_dir
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from fuzzer.errors import InputError, ModelError, as_input_error, reason
from fuzzer.processes import Limits, ProcessFailure
from fuzzer.processes.heartbeat import HEARTBEAT, SHARED_NUMBERS, TICK, Watchdog
from fuzzer.processes.scratch import Scratch, claim
from fuzzer.processes.supervisor import STOP_SIGNALS, die_with_parent

# These may be imported before a fork, so a replacement starts in milliseconds.
_PRELOADED = (__name__, "fuzzer.campaign.workers", "fuzzer.targets.python.function")
_PRELOADED_IF_USED = ("pandas", "sklearn", "torch")
_DUMP = "traceback"
_STARTING = threading.Lock()
_FRAME = re.compile(r'Current thread .*\n\s*File "(.*)", line (\d+) in (.*)')


def packed(build: Callable[[], Any]) -> bytes:
    problem = "The model, or a part of the search, cannot be sent to another process"
    with as_input_error(problem, "Put it in a file, and name it as FILE.py:NAME."):
        return cloudpickle.dumps(build)


class Child:
    """Calls an object's methods in a child process. A `ProcessFailure` closes the child."""

    def __init__(
        self, build: bytes, limits: Limits, environment: Mapping[str, str] | None = None
    ) -> None:
        """`build` is a `packed` function that makes the object."""
        context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
        self.shared = context.RawArray("d", SHARED_NUMBERS)
        self._connection, theirs = context.Pipe()
        scratch = Scratch()
        self._dump = scratch.path / _DUMP
        variables = {**os.environ, **(environment or {})}
        arguments = theirs, self.shared, limits, variables, str(scratch.path)
        self._process = context.Process(target=_serve, args=arguments)
        _start(context, self._process)
        theirs.close()
        self.close = Finalize(self, _end, (self._process, scratch), exitpriority=0)
        self._watchdog = Watchdog(self._process.pid, self.shared)
        self._next_memory_check = time.monotonic()
        self._exchange(build)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._exchange((method, arguments))

    def _exchange(self, message: Any) -> Any:
        failure = None
        try:
            self._connection.send(message)
            while not (self._connection.poll(TICK) or (failure := self._watchdog.tick())):
                pass
            result, error = (None, failure) if failure else self._connection.recv()
            if (
                not error and time.monotonic() >= self._next_memory_check
            ):  # Its calls may all be short.
                error, self._next_memory_check = (
                    self._watchdog.check_memory(),
                    time.monotonic() + TICK,
                )
        except (EOFError, OSError):
            result, error = None, self._exit_failure()
        if isinstance(error, ProcessFailure):
            self.close()
        if error:
            raise error
        return result

    def _exit_failure(self) -> ProcessFailure:
        self._process.join(5)
        failure = ProcessFailure.by_exit(
            -signal.SIGTERM if (code := self._process.exitcode) is None else code
        )
        with suppress(OSError):
            if frame := _FRAME.search(self._dump.read_text(errors="replace")):
                place = f" in {frame[3]} ({Path(frame[1]).name}:{frame[2]})"
                return ProcessFailure(failure.cause, failure.message + place)
        return failure


def _start(context: Any, process: Any) -> None:
    """Start a process with `__main__` hidden, or it would run the user's script again.

    It comes from a fork server: TensorFlow, JAX and OpenMP do not survive a fork once their threads
    run.
    """
    with _STARTING:
        context.set_forkserver_preload([*_PRELOADED, *filter(sys.modules.get, _PRELOADED_IF_USED)])
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main
        if os.name == "posix":
            _claim_once(get_temp_dir())


@cache
def _claim_once(folder: str) -> object:
    """Claim the fork server's folder, which multiprocessing removes only at an orderly exit."""
    return claim(Path(folder))


def _end(process: Any, scratch: Scratch) -> None:
    process.kill()
    if os.name == "posix":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    scratch.close()


def _serve(
    connection: Any, shared: Any, limits: Limits, environment: dict[str, str], scratch: str
) -> None:
    for number in STOP_SIGNALS:  # The parent decides when to stop.
        signal.signal(number, lambda *_: None)
    if os.name == "posix":
        os.setpgid(0, 0)  # So that the processes which a model starts end with it.
    die_with_parent(multiprocessing.parent_process().sentinel, with_group=True)  # type: ignore[union-attr]
    os.environ.update(environment)
    tempfile.tempdir = scratch  # The parent removes it, however this process ends.
    os.dup2(2, 1)  # Standard output may be a script's JSON.
    warnings.simplefilter("ignore")
    faulthandler.enable(os.open(Path(scratch, _DUMP), os.O_WRONLY | os.O_CREAT))
    HEARTBEAT.shared = shared
    HEARTBEAT.limit(limits)
    served = None
    with suppress(EOFError, OSError):
        while True:
            message, result, error = connection.recv(), None, None
            try:
                if served is None:
                    served = cloudpickle.loads(message)()
                else:
                    result = getattr(served, message[0])(*message[1])
            except Exception as raised:
                error = _portable(raised)
            connection.send((result, error))


def _portable(error: Exception) -> Exception:
    """Replace an error that may not survive pickling with a plain one."""
    if type(error) in (InputError, ModelError, ProcessFailure, MemoryError):
        return error
    plain = RuntimeError(reason(error))
    plain.add_note("".join(traceback.format_exception(error)))
    return plain
