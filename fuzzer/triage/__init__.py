"""From a suspect to a finding: replay it alone, and name its cause."""

from dataclasses import dataclass, field
from typing import Any

from fuzzer.errors import reason
from fuzzer.targets.raising import error_site


@dataclass(frozen=True)
class Cause:
    name: str
    """The same for every input that fails in this way, in every run."""
    details: dict[str, Any] = field(default_factory=dict)
    goals: tuple[int, ...] = ()
    """The objective's goals that this failure reaches."""


def exception_cause(error: Exception) -> Cause:
    return Cause(error_site(error), {"effect": "exception", "message": reason(error)})
