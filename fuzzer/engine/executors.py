"""Where steps run."""

from concurrent.futures import Future
from typing import Protocol

import numpy as np

from fuzzer.engine.tasks import Result, Task
from fuzzer.processes import ProcessFailure


class NeedsIsolation(Exception):
    """The model kills the workers, and must be isolated before the search can go on."""

    def __init__(self, death: ProcessFailure) -> None:
        super().__init__(death)
        self.death = death


class Executor(Protocol):
    """Everything that crosses here can be pickled."""

    @property
    def width(self) -> int:
        """How many unfinished steps keep it busy; 0 while it has no worker."""

    def learn(self, vectors: np.ndarray, parents: np.ndarray | None) -> None:
        """Add one step's admitted vectors to each worker's replica of the index.

        `parents` are their parents' vectors, with which MC/DC pairs them.
        """

    def forget(self) -> None: ...

    def submit(self, task: Task) -> "Future[Result]": ...
