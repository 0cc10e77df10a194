"""The one call from Python into the compiled search."""

from typing import Any

from numba.extending import overload

from fuzzer.verification.compiling import INNER_OPTIONS, kernel
from fuzzer.verification.timed.kernel import tasks
from fuzzer.verification.timed.kernel.jit import compile_declared, search_at
from fuzzer.verification.timed.kernel.layout import Outcome, Search, Task
from fuzzer.verification.timed.kernel.structs import address_of


def perform(search: Search, task: Task, argument: int = 0) -> Outcome:
    return Outcome(_enter(address_of(search), int(task), argument))


def prepare() -> None:
    """Compile the search or read it from the cache, so that no time limit pays for it."""
    _enter.compile("(int64, int64, int64)")


def _perform_at(address: int, task: int, argument: int) -> int:
    raise NotImplementedError("Only compiled code calls this.")


@overload(_perform_at, jit_options=INNER_OPTIONS, strict=False)
def _compile_search(address: Any, task: Any, argument: Any) -> Any:
    """Compile the search. Numba asks for this only if its cache does not have `_enter`."""
    compile_declared()
    return lambda address, task, argument: tasks.perform(search_at(address), task, argument)


@kernel()
def _enter(address: int, task: int, argument: int) -> int:
    return _perform_at(address, task, argument)
