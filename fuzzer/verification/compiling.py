"""Compiles the verifiers' kernels with Numba, and keeps them in Numba's cache."""

import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from fuzzer.graph import rounding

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

    is_due = True

    def on_start(self, started: Any) -> None:
        if self.is_due and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.is_due = False
            logging.getLogger(__name__).warning(
                "Compiling the verifier. This happens once, and takes 10 to 20 s."
            )

    def on_end(self, ended: Any) -> None: ...


event.register("numba:compile", _Notice())
