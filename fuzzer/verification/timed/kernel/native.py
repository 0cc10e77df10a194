"""Loads the compiled search, and has it compiled if no cache holds it.

Numba's own cache would cost most of a second on each start, to import Numba. It would also miss a
change in any file but the entry point's.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite  # type: ignore[import-untyped]
from llvmlite import binding as llvm

from fuzzer.verification.timed.cache import cache_file
from fuzzer.verification.timed.kernel.layout import Outcome, Search, Task
from fuzzer.verification.timed.kernel.structs import address_of, reallocate

ENTRY = "perform"
_DIGEST = 32
# Numba's calling convention: a status, with the result and the exception passed by address.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)


class EndlessLoop(Exception):
    """A function in the model does not return."""


def perform(search: Search, task: Task, argument: int = 0) -> Outcome:
    outcome, exception = ctypes.c_int64(), ctypes.c_void_p()
    search.model.endless = False
    results = ctypes.byref(outcome), ctypes.byref(exception)
    if _loaded()[0](*results, address_of(search), task, argument):
        raise EndlessLoop if search.model.endless else MemoryError
    return Outcome(outcome.value)


def prepare(compiling: Callable[[], None]) -> None:
    """Calls `compiling` first if there will be a wait."""
    if not _loaded.cache_info().currsize and not _cached():
        compiling()
    _loaded()


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=2, jit=True)


def _processor() -> tuple[str, str]:
    with suppress(RuntimeError):
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), ""


@cache
def _loaded() -> tuple[Any, Any]:
    """The entry point, and the engine that owns its code."""
    llvm.add_symbol("PyMem_RawRealloc", ctypes.cast(reallocate, ctypes.c_void_p).value)
    machine = target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(_cached() or _compiled()))
    engine.finalize_object()
    return _SIGNATURE(engine.get_function_address(ENTRY)), engine


def _cache_path() -> Path | None:
    key = sha256(repr((llvmlite.__version__, llvm.get_process_triple(), _processor())).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        key.update(source.read_bytes())
    return cache_file(f"search-{key.hexdigest()[:20]}.bin")


def _cached() -> bytes | None:
    """The file starts with a digest of the rest, so one that is half written is never run."""
    path = _cache_path()
    content = path.read_bytes() if path and path.exists() else b""
    return content[_DIGEST:] if sha256(content[_DIGEST:]).digest() == content[:_DIGEST] else None


def _compiled() -> bytes:
    # Numba would optimise each function again in every caller. `build` optimises once.
    settings = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", f"{__package__}.build"]
    code = subprocess.check_output(command, env=os.environ | settings)
    if path := _cache_path():
        with suppress(OSError):
            path.write_bytes(sha256(code).digest() + code)
    return code
