"""A campaign against an earlier one. docs/nightly.md gives the rules and their reasons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

NEW_CAUSE, SHARE, MARGIN = "new cause", "share", "margin"


@dataclass(frozen=True)
class Difference:
    """One thing that was compared."""

    kind: str
    """`NEW_CAUSE`, `SHARE` or `MARGIN`."""
    cause: str | None
    """None for all causes together."""
    executions: int
    """Where both campaigns were cut. 0 stands for the unchanged seeds."""
    before: float
    now: float
    """Both count failing seeds, or are median margins."""
    p: float | None
    """How likely chance alone is to look this much worse. None if one finding settles it."""
    failed: bool


@dataclass(frozen=True)
class Comparison:
    directory: str
    """The baseline's."""
    verdict: Literal["pass", "fail", "undecided"]
    reason: str | None
    """Why it is undecided."""
    seeds: int
    """Those that both campaigns have."""
    executions: int
    """This campaign's, when it was judged."""
    baseline_executions: int
    differences: list[Difference]

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Comparison":
        differences: Any = {"differences": [Difference(**each) for each in record["differences"]]}
        return cls(**{**record, **differences})

    @property
    def failures(self) -> list[Difference]:
        return [each for each in self.differences if each.failed]
