"""What a campaign was asked to do, in the form in which it is stored."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, require_whole
from fuzzer.inputs.code import split_name
from fuzzer.options.criteria import PAIRED, SINGLE, CoverageOptions
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.search import BudgetOptions, PrecisionOptions, SearchOptions
from fuzzer.options.shared import RuntimeOptions

DEFAULT_SECONDS = 30.0
MAX_BATCH_SIZE = 1 << 20
_OBJECTIVE_OPTIONS, _COVERAGE_OPTIONS = "aim", "rules"  # Their keys in the store.


@dataclass(frozen=True, kw_only=True)
class Settings(SearchOptions, RuntimeOptions, PrecisionOptions):
    """What stays the same for a campaign's whole life.

    Parts are built-in names, `FILE.py:NAME`, or `<Name>` for an object passed from Python.
    """

    objective: str
    objective_options: ObjectiveOptions
    coverage: Sequence[str]
    coverage_options: CoverageOptions
    threshold: float | None
    scheduler: str
    mutators: Sequence[str]
    oracles: Sequence[str] = ()
    imports: Sequence[str]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Settings":
        plain = dict(stored)
        return cls(
            objective_options=ObjectiveOptions(**plain.pop(_OBJECTIVE_OPTIONS, {})),
            coverage_options=CoverageOptions(**plain.pop(_COVERAGE_OPTIONS, {})),
            **plain,
        )

    def to_json(self) -> dict[str, Any]:
        plain = asdict(self)
        plain[_OBJECTIVE_OPTIONS] = plain.pop("objective_options")
        plain[_COVERAGE_OPTIONS] = plain.pop("coverage_options")
        return plain

    @property
    def criterion(self) -> str | None:
        return next((name for name in self.coverage if name in (*SINGLE, *PAIRED)), None)

    def code_files(self) -> list[Path]:
        names = [self.objective, self.scheduler, *self.coverage, *self.mutators, *self.oracles]
        names += self.objective_options.relation
        return [*map(Path, self.imports), *(split[0] for split in map(split_name, names) if split)]

    def with_code_at(self, place: Callable[[Path], Path]) -> "Settings":
        """Return these settings with each of the user's Python files where `place` puts it."""

        def moved(name: str) -> str:
            return f"{place(split[0])}:{split[1]}" if (split := split_name(name)) else name

        relations = list(map(moved, self.objective_options.relation))
        return replace(
            self,
            objective=moved(self.objective),
            scheduler=moved(self.scheduler),
            coverage=list(map(moved, self.coverage)),
            mutators=list(map(moved, self.mutators)),
            oracles=list(map(moved, self.oracles)),
            imports=[str(place(Path(file))) for file in self.imports],
            objective_options=replace(self.objective_options, relation=relations),
        )

    def __post_init__(self) -> None:
        if self.criterion and len(self.coverage) > 1:
            raise InputError(
                f"--coverage {self.criterion} guides a campaign alone. Remove the others."
            )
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
    def parse(cls, options: BudgetOptions, spent: float = 0) -> "Budget":
        """Count `time` from `spent`. It has a default, unless `executions` bounds the search."""
        time = options.time
        if time is None:
            time = DEFAULT_SECONDS if options.executions is None else math.inf
        end = spent + parse_seconds("--time", time)
        return cls(None if end == math.inf else end, options.executions, options.max_findings)


@dataclass(frozen=True)
class Resources:
    """What a search may use, in seconds and bytes. None leaves a limit to its default."""

    workers: int | None = None
    timeout: float | None = None
    max_memory: int | None = None
    max_disk: int | None = None
