"""What a campaign was asked to do. Both records are stored with it as JSON."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from corpus.novelty import INDEXES
from fuzzer.errors import InputError, unknown_name

DEFAULT_SECONDS = 30.0
DEVICES = ("auto", "cpu", "gpu")
MAX_BATCH_SIZE = 1 << 20
_SECONDS_IN = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Settings:
    """Parts are built-in names, `FILE.py:NAME`, or `<Name>` for an object passed from Python."""

    objective: str
    gradients: bool
    coverage: Sequence[str]
    threshold: float | None
    index: str
    scheduler: str
    mutators: Sequence[str]
    guidance: bool
    seed: int
    threads: int | None
    device: str
    batch_size: int | None
    max_corpus: int | None
    imports: Sequence[str]

    def __post_init__(self) -> None:
        if self.index not in INDEXES:
            raise unknown_name("index", self.index, INDEXES)
        if self.device not in DEVICES:
            raise unknown_name("device", self.device, DEVICES)
        if self.threshold is not None and not 0 <= self.threshold < 1e30:
            raise InputError(
                f"--threshold {self.threshold} is not a distance. Give a number from 0 up."
            )
        _require_whole("--seed", self.seed, 0)
        _require_whole("--threads", self.threads, 1, 1024)
        _require_whole("--batch-size", self.batch_size, 1, MAX_BATCH_SIZE)
        _require_whole("--max-corpus", self.max_corpus, 0)


@dataclass(frozen=True)
class Budget:
    """Totals for the whole campaign. The first one reached ends it; None is no limit."""

    seconds: float | None = None
    executions: int | None = None
    findings: int | None = None

    def __post_init__(self) -> None:
        _require_whole("--executions", self.executions, 1)
        _require_whole("--max-findings", self.findings, 1)

    @classmethod
    def parse(
        cls,
        time: float | str | None,
        executions: int | None,
        findings: int | None,
        spent: float = 0,
    ) -> "Budget":
        """`time` counts from `spent`, and has a default unless `executions` bounds the search."""
        if time is None:
            time = DEFAULT_SECONDS if executions is None else math.inf
        seconds = _seconds(time)
        return cls(None if seconds == math.inf else spent + seconds, executions, findings)


def _seconds(time: float | str) -> float:
    text = str(time).strip().lower()
    if text in ("forever", "inf"):
        return math.inf
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *([a-z]*)", text)
    if not match or match[2] not in _SECONDS_IN or float(match[1]) <= 0:
        raise InputError(
            f"--time {time} is not a duration. Write it as 30s, 10m, 12h, 2d or forever."
        )
    return float(match[1]) * _SECONDS_IN[match[2]]


def _require_whole(option: str, value: int | None, least: int, most: float = math.inf) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= value <= most):
        upper = "up" if most == math.inf else f"to {most}"
        raise InputError(
            f"{option} {value} is not valid. Give a whole number from {least} {upper}."
        )
