"""Where steps run."""

from typing import Protocol

import numpy as np

from fuzzer.engine.tasks import Result, Task
from fuzzer.objectives import Cause
from mutators.device import Batch


class Executor(Protocol):
    """A `Worker` is the in-process executor. Everything that crosses here can be pickled."""

    def learn(self, vectors: np.ndarray, parents: np.ndarray | None) -> None:
        """Add one step's admitted vectors to each worker's replica of the index.

        `parents` are their parents' vectors, with which MC/DC pairs them.
        """

    def step(self, task: Task) -> Result: ...

    def replay(self, row: Batch, seed: int) -> list[Cause]: ...
