"""Keeps a step's freed memory for the next step, without changing the allocator's settings.

glibc hands large blocks back to the system as they are freed. Every step would then fault its pages
in again, which costs PyTorch a third of its rate. `mallopt` would stop that, but cannot be undone.
"""

import ctypes
import platform
import weakref

_BLOCK_BYTES = 31 << 20  # Just under the largest block that glibc will serve from its heap.
_RESERVED_BLOCKS = 8


class HeapReserve:
    """About 256 MB of free heap, which glibc cannot give back while this object lives.

    The heap shrinks only from its top, so one block is held above the free ones. No page is
    resident until a step has used it.
    """

    def __init__(self) -> None:
        if platform.libc_ver()[0] != "glibc":
            return
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        # Once a program has freed a block of some size, glibc serves that size from the heap.
        libc.free(libc.malloc(_BLOCK_BYTES))
        *reserved, top = sorted(libc.malloc(_BLOCK_BYTES) or 0 for _ in range(_RESERVED_BLOCKS + 1))
        for block in reserved:
            libc.free(block)
        weakref.finalize(self, libc.free, top)
