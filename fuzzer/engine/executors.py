"""Where steps run."""

from typing import Protocol

import numpy as np

from fuzzer.engine.tasks import Result, Task
from fuzzer.triage import Cause
from mutators.device import Batch


class Executor(Protocol):
    """A `Worker` is the in-process executor. Everything that crosses here can be pickled."""

    def learn(self, vectors: np.ndarray) -> None:
        """Add one step's admitted vectors to each worker's replica of the index."""

    def step(self, task: Task) -> Result: ...

    def replay(self, row: Batch) -> Cause | None: ...
