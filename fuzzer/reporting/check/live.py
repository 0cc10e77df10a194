"""What a running check prints, on standard error."""

import shutil
import sys
import time

from fuzzer.reporting.wording import counted, printable
from fuzzer.verification.timed.answers import Answer

_REDRAW = 0.2
_FIRST_PLAIN_LINE = 2.0
_LONGEST_SILENCE = 300.0


class Live:
    """One line that is redrawn on a terminal, and ever rarer lines in a log."""

    def __init__(self, verbose: bool) -> None:
        self._verbose, self._terminal = verbose, sys.stderr.isatty()
        self._pause = _REDRAW if self._terminal else _FIRST_PLAIN_LINE
        self._start: float | None = None
        self._due = self._pause
        self._drawn = 0

    def show(self, answer: Answer, states: int) -> None:
        self._start = self._start or time.perf_counter()
        if not self._verbose or (seconds := time.perf_counter() - self._start) < self._due:
            return
        query = printable(" ".join(answer.query.split()))
        line = f"{seconds:,.0f} s, {counted(states, 'state')}: {query}"
        if self._terminal:
            self._draw(line[: shutil.get_terminal_size().columns - 1])
        else:
            print(line, file=sys.stderr, flush=True)
            self._pause = min(2 * self._pause, _LONGEST_SILENCE)
        self._due = seconds + self._pause

    def close(self) -> None:
        if self._drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        print(line.ljust(self._drawn), end="\r", file=sys.stderr, flush=True)
        self._drawn = len(line)
