"""Say what long piece of work is under way: `with phase("Loading model.onnx"):`.

A phase prints nothing. It is posted in memory that a forked process shares, so that a narrator
can show it even while a native call holds this process's interpreter.
"""

import mmap
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_LAYOUT = struct.Struct("dd200s300s")
_CLEAR_LINE = "\r\x1b[K"


class Posted(NamedTuple):
    started: float
    share: float
    title: str
    detail: str


@dataclass(eq=False)
class Phase:
    title: str
    total: int | None = None
    hides_inner: bool = False
    started: float = field(default_factory=time.monotonic)
    done: int = 0
    detail: str = ""
    share: float = -1.0
    """How much of it is done, from 0 to 1. It is negative if that is not known."""

    def advance(self, count: int = 1) -> None:
        """Count finished items toward the `total`."""
        self.done += count
        if self.total:
            self.note(f"{self.done:,} of {self.total:,}", self.done / self.total)
        BOARD.post()

    def note(self, detail: str, share: float = -1.0) -> None:
        self.detail, self.share = detail, share
        BOARD.post()


class Board:
    """The innermost phase, and whether a narrator has a line on the terminal."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size + 1)
        self.phases: list[Phase] = []

    def post(self) -> None:
        (now,) = self.phases[-1:] or [Phase("")]
        if now.title:
            now = next((each for each in self.phases if each.hides_inner), now)
        texts = (text.encode(errors="replace") for text in (now.title, now.detail))
        self._memory[:-1] = _LAYOUT.pack(now.started, now.share, *texts)

    def read(self) -> Posted:
        started, share, *texts = _LAYOUT.unpack(self._memory[:-1])
        return Posted(started, share, *(t.rstrip(b"\0").decode(errors="ignore") for t in texts))

    def draw(self, line: str) -> None:
        self._memory[-1] = True
        print(_CLEAR_LINE + line, end="\r", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._memory[-1]:
            self._memory[-1] = False
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


BOARD = Board()


@contextmanager
def phase(title: str, total: int | None = None, *, hides_inner: bool = False) -> Iterator[Phase]:
    """Mark work that may take over a second. It also serves as a decorator.

    Phases nest, and the innermost one is shown, unless an outer one `hides_inner` phases. With a
    `total`, call `advance` for each finished item.
    """
    BOARD.phases.append(entered := Phase(title, total, hides_inner))
    entered.advance(0)
    try:
        yield entered
    finally:
        with suppress(ValueError):  # With it go those that an abandoned generator has left open.
            del BOARD.phases[BOARD.phases.index(entered) :]
        BOARD.post()
        if not BOARD.phases:
            BOARD.erase()


def each_in_phase(title: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, within a phase that counts them."""
    with phase(title, len(items)) as counting:
        for item in items:
            yield item
            counting.advance()


@contextmanager
def between_phases() -> Iterator[None]:
    """Keep the narrator's line off the terminal, so that something else can be printed."""
    with phase(""):
        BOARD.erase()
        yield
