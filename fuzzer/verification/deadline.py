"""Time limits, and the exceptions by which a proof ends without an answer."""

import time


class Undecided(Exception):
    """A proof has ended without an answer. The message says why."""


class OutOfTime(Undecided):
    def __init__(self) -> None:
        super().__init__("the time ran out")


class WithinRounding(Undecided):
    """Only rounding could break the claim, so no other oracle can do better."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    def check(self) -> None:
        if not self.left:
            raise OutOfTime
