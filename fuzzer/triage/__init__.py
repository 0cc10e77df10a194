"""From a suspect to a finding: replay it alone, and name its cause."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cause:
    name: str
    """The same for every input that fails in this way, in every run."""
    details: dict[str, Any] = field(default_factory=dict)
    goals: tuple[int, ...] = ()
    """The objective's goals that this failure reaches."""
