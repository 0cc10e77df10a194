"""What the public functions return. `to_json` is what the command prints with --json."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from corpus.schema import Finding


@dataclass(frozen=True)
class SeedCounts:
    total: int
    broken: int
    proved: int
    open: int


@dataclass(frozen=True)
class Summary:
    directory: Path
    executions: int
    seconds: float
    """Search time, without start-up."""
    corpus_size: int
    seeds: SeedCounts
    findings: list[Finding]
    """In the order in which they were first found."""
    unmutated_seeds: int
    threshold: float | None
    """The coverage distance beyond which a mutant is new; None with coverage off."""
    stages: dict[str, int]
    """The executions that each mutator and guided stage has had."""
    accuracy: dict[str, Any] | None
    """On the labelled seeds: `seeds`, and `correct` (a share) or `mean_error`."""
    needs_trust: bool
    """Whether reopening the campaign runs code, and so takes --trust."""
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        shown = ("id", "seed", "cause", "executions", "seconds", "stage", "change")
        findings = [
            {key: getattr(finding, key) for key in shown} | finding.details
            for finding in self.findings
        ]
        return vars(self) | {
            "directory": str(self.directory),
            "seeds": asdict(self.seeds),
            "findings": findings,
        }


@dataclass(frozen=True)
class Replay:
    id: str
    seed: int
    cause: str
    """As the campaign recorded it."""
    cause_now: str | None
    """None if the input no longer fails."""
    details: dict[str, Any]


@dataclass(frozen=True)
class Reproduction:
    replays: list[Replay]
    model: str
    same_model: bool
    differences: list[str]
    """How this runtime differs from the one on which the findings were made."""

    @property
    def total(self) -> int:
        return len(self.replays)

    @property
    def reproduced(self) -> int:
        return sum(replay.cause_now is not None for replay in self.replays)

    def to_json(self) -> dict[str, Any]:
        return {"total": self.total, "reproduced": self.reproduced} | asdict(self)


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: list[int | None]
    """Of one row. None is a length that the model leaves open."""
    features: dict[str, list[Any]]
    """A table's columns, each with its categories in the order of their codes."""


@dataclass(frozen=True)
class RiskyOperation:
    operation: str
    layer: str
    repair: str


@dataclass(frozen=True)
class Inspection:
    model: str
    environment: dict[str, str]
    inputs: list[Port]
    outputs: list[Port]
    layers: list[Port]
    risky: list[RiskyOperation]
    batched: bool
    """False if the model must be run one input at a time."""
    supports: dict[str, bool]
    oracles: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
