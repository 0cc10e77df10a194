"""How the kernels are compiled and cached."""

import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from fuzzer.graph import rounding

_INCLUDED = "compiling", "curves", "gates", "lanes", "network", "regions", "relaxations", "sweeps"
_SOURCES = [*map(Path(__file__).with_stem, _INCLUDED), Path(rounding.__file__)]
_VERSION = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCES)))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Notice(event.Listener):
    """Numba tells of a compilation only when its cache does not have the function."""

    is_due = True

    def on_start(self, started: Any) -> None:
        if self.is_due and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.is_due = False
            logging.getLogger(__name__).warning(
                "Compiling the network verifier. This happens once, and takes about 10 s."
            )

    def on_end(self, ended: Any) -> None: ...


event.register("numba:compile", _Notice())


def kernel(allocates: bool = False, **options: Any) -> Callable[[Any], Any]:
    """One that allocates nothing need not count references to its arrays."""

    def compiled(function: Any) -> Any:
        # Numba's cache notices a change to the function's own file, but not to those it calls.
        function.__qualname__ += f"_{_VERSION:x}"
        return numba.njit(cache=True, nogil=True, _nrt=allocates, **_OPTIONS, **options)(function)

    return compiled


inner = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)
"""For the functions that only kernels call."""
