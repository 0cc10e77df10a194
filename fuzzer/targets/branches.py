"""Models whose Python code branches on their input, so that one run does not show them whole."""

from typing import Protocol, runtime_checkable

import numpy as np

from fuzzer.graph import Op
from mutators.device import Batch


@runtime_checkable
class Branches(Protocol):
    def fault_off_the_graph(self, row: Batch) -> tuple[Op, np.floating] | None:
        """If the row takes another branch than the graph shows, give the first operation that
        makes a NaN or an infinity on its way, and that value."""
