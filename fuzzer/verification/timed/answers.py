"""What a check says of one query."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

Verdict = Literal["holds", "violated", "unknown", "unsupported"]
Ending = Literal["reached", "loop", "idle", "stuck", "error"]
Time = int | Fraction
Extreme = int | str
"""An integer; or a clock's bound, such as "<=50", ">3" or "inf"."""


@dataclass(frozen=True)
class Transition:
    process: str
    source: str
    target: str
    selected: dict[str, int]


@dataclass(frozen=True)
class Step:
    """A delay, then the edges that fire together. The first step is the initial state."""

    delay: Time
    time: Time
    edges: list[Transition]
    """The sender first. Empty if only time passes."""
    channel: str | None
    locations: dict[str, str]
    variables: dict[str, int]
    """All in the first step, and then those that change."""
    clocks: dict[str, Time]


@dataclass
class Answer:
    query: str
    verdict: Verdict = "unknown"
    value: Extreme | list[Extreme] | None = None
    """Of sup or inf; a list if the query has several expressions."""
    trace: list[Step] = field(default_factory=list)
    ending: Ending | None = None
    """What the trace comes to. A loop repeats, an idle run waits, and a stuck one is deadlocked."""
    loop_start: int | None = None
    """The first step that repeats."""
    states: int = 0
    """The zones stored."""
    discrete_states: int = 0
    """The different values of locations and variables among them."""
    seconds: float = 0.0
    reason: str | None = None
    """Why the verdict is unknown or unsupported."""
    error: bool = False
    """Whether that reason is a fault in the model or the query."""
    warnings: list[str] = field(default_factory=list)
