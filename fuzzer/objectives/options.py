"""The options of the built-in objectives. They are stored with a campaign as JSON."""

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real

from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.outputs.meaning import require_threshold

TASKS = ("classification", "multilabel", "regression", "detection")
DEFAULT_LENGTH = 32
_MOST_LAPS = 360


@dataclass(frozen=True)
class ObjectiveOptions:
    """Files that the user named are held by their content, except models and code."""

    task: str | None = None
    tolerance: float | None = None
    min_margin: float | None = None
    against: Sequence[str] = ()
    target: str | None = None
    relation: Sequence[str] = ()
    sweep: int | None = None
    block_list: Sequence[str] = ()
    vocabulary: Sequence[str] = ()
    length: int | None = None
    condition: str | None = None
    property: str | None = None
    output_names: Sequence[str] = ()
    """What the spec calls the outputs."""
    decision_threshold: float | None = None

    @builtins.property
    def given(self) -> list[str]:
        """The names of the options that are set."""
        return [
            each.name for each in fields(self) if getattr(self, each.name) not in (None, (), [])
        ]

    def check(self) -> None:
        if self.task not in (None, *TASKS):
            raise unknown_name("task", str(self.task), TASKS)
        for option, value in (("--tolerance", self.tolerance), ("--min-margin", self.min_margin)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise InputError(f"{option} {value} is not valid. Give a number from 0 up.")
        require_threshold(self.decision_threshold)
        require_whole("--sweep", self.sweep, 1, _MOST_LAPS)
        require_whole("--length", self.length, 1, 4096)
