"""Compiles the verifiers' kernels with Numba, and keeps them in Numba's cache."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from fuzzer.graph import rounding
from fuzzer.processes.phases import phase

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
INNER_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}

inner = numba.njit(**INNER_OPTIONS)
"""Compiles a function that only kernels call, and that allocates no array."""


def kernel(allocates: bool = False, **options: Any) -> Callable[[Any], Any]:
    """Compile and cache a function that Python calls. It counts references only if it allocates."""

    def compiled(function: Any) -> Any:
        # Numba's cache notices a change to the function's own file, but not to those it calls.
        function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
        return numba.njit(cache=True, nogil=True, _nrt=allocates, **_OPTIONS, **options)(function)

    return compiled


@cache
def _checksum(folder: Path) -> int:
    """Sum up all the source that a kernel in `folder` can include."""
    sources = [*sorted(folder.glob("*.py")), Path(__file__), Path(rounding.__file__)]
    return zlib.crc32(b"".join(map(Path.read_bytes, sources)))


class _Notice(event.Listener):
    """Explains the first wait. Numba reports a compilation only when its cache has missed."""

    def __init__(self) -> None:
        self._phases: list[ExitStack] = []

    def on_start(self, started: Any) -> None:
        self._phases.append(stack := ExitStack())
        is_ours = started.data["dispatcher"].py_func.__module__.startswith(__package__)
        if is_ours and len(self._phases) == 1:
            stack.enter_context(phase("Compiling the verifier")).note("which happens only once")

    def on_end(self, ended: Any) -> None:
        self._phases.pop().close()


event.register("numba:compile", _Notice())
