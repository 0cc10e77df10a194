"""From a suspect to a finding: replay it alone, and name its cause."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cause:
    name: str
    """The same for every input that fails in this way, in every run."""
    details: dict[str, Any] = field(default_factory=dict)
    goal: int | None = None
    """The objective's goal that this failure reaches."""
