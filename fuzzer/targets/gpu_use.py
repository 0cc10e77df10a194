"""How much of the work a GPU is given. Whatever fails there is tried again with less."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from fuzzer.errors import InputError, reason

T = TypeVar("T")

_FAULTS = re.compile(
    r"CUDA (error|failure)|CUDA_ERROR_|CU(BLAS|DNN|SOLVER|FFT|SPARSE)_STATUS_"
    r"|to be on the same device|can't convert cuda|from the '\w*CUDA' backend"
    r"|Input type \(.*\) and (weight|bias) type \(.*cuda|Input type \(torch\.cuda"
)


class Share(IntEnum):
    NOTHING = 0
    MODEL = 1
    STEP = 2
    """Mutation, the objective and the novelty index too."""


class OtherAnswers(Exception):
    """The GPU does not compute what the CPU does."""


@dataclass
class GpuUse:
    """One is shared by all the models of a command, and passed on to its workers."""

    allowed: Share = Share.STEP
    taken: Share = Share.NOTHING
    is_required: bool = False
    """Whether the user asked for the GPU, so that the model may not leave it."""
    is_checked: bool = False
    """Whether its answers have been compared with the CPU's."""
    notices: list[str] = field(default_factory=list)
    """Why less than the whole step is allowed, if it is."""

    def take(self, share: Share) -> bool:
        """Put this much on the GPU, if that is allowed."""
        if share <= self.allowed:
            self.taken = max(self.taken, share)
        return share <= self.allowed

    @property
    def needs_checking(self) -> bool:
        return bool(self.taken) and not (self.is_required or self.is_checked)

    def attempt(self, load: Callable[[], T]) -> T:
        """Call `load`, with less on the GPU each time that it fails."""
        while True:
            try:
                loaded = load()
            except Exception as error:
                if not self.retreat(error):
                    raise
            else:
                self.is_checked = True
                return loaded

    def retreat(self, error: Exception) -> bool:
        """Allow less than was taken. False if the GPU cannot be to blame, or may not be left."""
        if not self.taken or (isinstance(error, InputError) and not error.__cause__):
            return False
        why = reason(error.__cause__ or error)
        if self.is_required and self.taken == Share.MODEL:
            if is_gpu_fault(error):
                raise InputError(f"--device gpu failed: {why}. Use --device cpu.") from error
            return False
        is_wrong = isinstance(error, OtherAnswers)
        self.allowed = Share.NOTHING if is_wrong else Share(self.taken - 1)
        self.taken = Share.NOTHING
        self.notices = [
            f"Only the model runs on the GPU, as the whole step failed there: {why}."
            if self.allowed
            else f"The CPU is used, as the GPU failed: {why}. --device gpu insists on the GPU."
        ]
        return True


def is_gpu_fault(error: BaseException) -> bool:
    """Whether an error is one that a CPU cannot give, and so is no finding about the input."""
    return bool(_FAULTS.search(str(error)))
