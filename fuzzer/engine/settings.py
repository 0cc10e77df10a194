"""What a campaign was asked to do. Both records are stored with it as JSON."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from corpus.novelty import INDEXES
from fuzzer.criteria.options import PAIRED, SINGLE, CoverageOptions
from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.inputs.code import split_name
from fuzzer.objectives.options import ObjectiveOptions
from fuzzer.targets import PRECISIONS
from fuzzer.targets.signatures import UNRECORDED

DEFAULT_SECONDS = 30.0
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
    precision: str | None = None
    oracles: Sequence[str] = ()
    aim: ObjectiveOptions = field(default_factory=ObjectiveOptions)
    rules: CoverageOptions = field(default_factory=CoverageOptions)
    signature: str | None = None

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Settings":
        components = {
            "aim": ObjectiveOptions(**record.get("aim", {})),
            "rules": CoverageOptions(**record.get("rules", {})),
        }
        return cls(**{"signature": UNRECORDED, **record, **components})

    @property
    def criterion(self) -> str | None:
        return next((name for name in self.coverage if name in (*SINGLE, *PAIRED)), None)

    def code_files(self) -> list[Path]:
        names = [self.objective, self.scheduler, *self.coverage, *self.mutators, *self.aim.relation]
        names += self.oracles
        return [*map(Path, self.imports), *(split[0] for split in map(split_name, names) if split)]

    def with_code_at(self, place: Callable[[Path], Path]) -> "Settings":
        def moved(name: str) -> str:
            return f"{place(split[0])}:{split[1]}" if (split := split_name(name)) else name

        return replace(
            self,
            objective=moved(self.objective),
            scheduler=moved(self.scheduler),
            coverage=list(map(moved, self.coverage)),
            mutators=list(map(moved, self.mutators)),
            oracles=list(map(moved, self.oracles)),
            imports=[str(place(Path(file))) for file in self.imports],
            aim=replace(self.aim, relation=list(map(moved, self.aim.relation))),
        )

    def __post_init__(self) -> None:
        if self.criterion and len(self.coverage) > 1:
            raise InputError(
                f"--coverage {self.criterion} guides a campaign alone. Remove the others."
            )
        if self.precision not in (None, *PRECISIONS):
            raise unknown_name("precision", str(self.precision), PRECISIONS)
        if self.index not in INDEXES:
            raise unknown_name("index", self.index, INDEXES)
        if self.threshold is not None and not 0 <= self.threshold < 1e30:
            raise InputError(
                f"--threshold {self.threshold} is not a distance. Give a number from 0 up."
            )
        require_whole("--seed", self.seed, 0)
        require_whole("--batch-size", self.batch_size, 1, MAX_BATCH_SIZE)
        require_whole("--max-corpus", self.max_corpus, 0)


@dataclass(frozen=True)
class Budget:
    """Totals for the whole campaign. The first one reached ends it; None is no limit."""

    seconds: float | None = None
    executions: int | None = None
    findings: int | None = None

    def __post_init__(self) -> None:
        require_whole("--executions", self.executions, 1)
        require_whole("--max-findings", self.findings, 1)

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
        seconds = parse_seconds(time, "--time")
        return cls(None if seconds == math.inf else spent + seconds, executions, findings)


def parse_seconds(time: float | str, option: str) -> float:
    text = str(time).strip().lower()
    if text in ("forever", "inf"):
        return math.inf
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *([a-z]*)", text)
    if not match or match[2] not in _SECONDS_IN or float(match[1]) <= 0:
        raise InputError(
            f"{option} {time} is not a duration. Write it as 30s, 10m, 12h, 2d or forever."
        )
    return float(match[1]) * _SECONDS_IN[match[2]]
