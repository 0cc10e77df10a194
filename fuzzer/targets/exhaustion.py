"""Detects a lack of memory, which each runtime reports in its own way."""

import gc
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from fuzzer.errors import reason

T = TypeVar("T")

_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}
_MESSAGES = re.compile(
    r"RESOURCE_EXHAUSTED.*(memory|allocat)"  # XLA
    r"|CUDA[^:]*: out of memory|CUDA_ERROR_OUT_OF_MEMORY|CU[A-Z]+_STATUS\w*_ALLOC\w*_FAILED"
    r"|DefaultCPUAllocator: (can't allocate|not enough) memory"  # PyTorch on the host
    r"|Failed to allocate memory|is smaller than requested bytes"  # ONNX Runtime
    r"|std::bad_alloc|bad allocation"
    # A CUDA kernel's grid or its 32-bit indices can run out before the memory does.
    r"|invalid configuration argument|batch size exceeds|canUse32BitIndexMath"
)


def shortage(error: BaseException) -> str | None:
    """The runtime's words, if `error` or one of its causes is a lack of memory."""
    if error.__cause__ and error.__cause__ is not error and (found := shortage(error.__cause__)):
        return found
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return reason(error) if kinds & _TYPES or _MESSAGES.search(str(error)) else None


def within_memory(work: Callable[[], T], release: Callable[[], None]) -> T:
    """Do `work`.

    Any runtime's lack of memory leaves as `MemoryError`, once its arrays are freed.
    """
    try:
        return work()
    except Exception as error:
        if not (message := shortage(error)):
            raise
    # Only out here is the traceback gone, whose frames hold the arrays.
    release()
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    raise MemoryError(message)
