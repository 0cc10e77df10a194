"""The options of the built-in objectives. They are stored with a campaign as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real

from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.outputs.meaning import require_threshold

TASKS = ("classification", "multilabel", "regression", "detection")
DEFAULT_LENGTH = 32
_MOST_LAPS = 360
_COMPARING = ("quantization", "differential", "misclassification", "metamorphic")
_USED_BY = {
    "task": _COMPARING,
    "tolerance": (*_COMPARING, "property"),
    "min_margin": _COMPARING,
    "decision_threshold": (*_COMPARING, "property"),
    "against": ("quantization", "differential"),
    "target": ("misclassification",),
    "relation": ("metamorphic",),
    "sweep": ("metamorphic",),
    "block_list": ("text",),
    "vocabulary": ("text",),
    "length": ("text",),
    "condition": ("property", "metamorphic"),
    "property": ("property",),
}
_NEEDED_BY = {
    "quantization": ("against", "the converted file, float16, bfloat16 or int8"),
    "differential": ("against", "the other model"),
    "metamorphic": ("relation", "a name such as rotate, or FILE.py:NAME"),
    "property": ("property", "a formula such as 'y >= 0'"),
}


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

    def check(self, objective: str) -> None:
        for name in (each.name for each in fields(self)):
            if getattr(self, name) not in (None, (), []) and name in _USED_BY:
                self._require_use(name, objective)
        name, example = _NEEDED_BY.get(objective, ("", ""))
        if name and not getattr(self, name):
            raise InputError(f"--objective {objective} needs --{name}: {example}.")
        if self.task not in (None, *TASKS):
            raise unknown_name("task", str(self.task), TASKS)
        for option, value in (("--tolerance", self.tolerance), ("--min-margin", self.min_margin)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise InputError(f"{option} {value} is not valid. Give a number from 0 up.")
        require_threshold(self.decision_threshold)
        require_whole("--sweep", self.sweep, 1, _MOST_LAPS)
        require_whole("--length", self.length, 1, 4096)

    def _require_use(self, name: str, objective: str) -> None:
        if objective not in _USED_BY[name]:
            raise InputError(
                f"--{name.replace('_', '-')} is not for --objective {objective}. "
                f"Remove it, or choose from: {', '.join(_USED_BY[name])}."
            )


def compares_outputs(objective: str) -> bool:
    return objective in _COMPARING
