"""The axes of a campaign whose lengths vary, the sizes that it tries, and what became of each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import prod
from typing import Any

from fuzzer.errors import InputError

Size = Mapping[str, int]
"""The lengths that are not the seeds', by the name of their axis."""

SEARCHED, REFUSED, FAULTY, UNREAD = _OUTCOMES = "searched", "refused", "faulty", "unread"
"""A size is refused if no model takes it, and faulty if it fails whatever the values are. It is
unread if it runs, and is too small for its outputs to keep their meaning, as a map of one pixel."""


@dataclass(frozen=True)
class Axis:
    """The axes of one or more inputs that always have the same length."""

    name: str
    places: Sequence[tuple[str, int]]
    """Each an input, and a place in the shape of its rows."""
    usual: int
    """The seeds' length."""
    floor: int
    """The least length that was asked for."""
    low: int
    """The least from `floor` up that a model was seen to take."""
    high: int
    pads_left: bool = False


@dataclass(frozen=True)
class Sizes:
    axes: Sequence[Axis] = ()
    planned: Sequence[Size] = ()
    """In the order in which they are first tried."""
    kept: Sequence[str] = ()
    """The free axes that keep the seeds' lengths."""
    outcomes: dict[str, str] = field(default_factory=dict)
    """By label: one of the outcomes above, or why the size could not be judged."""
    calibrations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By label: what the resized seeds showed, at the sizes that have had a suspect."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Sizes":
        axes = [
            Axis(**each | {"places": list(map(tuple, each["places"]))})
            for each in stored.get("axes", ())
        ]
        return cls(**{**stored, "axes": axes})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def joined(cls, parts: Sequence["Sizes"]) -> "Sizes":
        """Give what several campaigns know together. Some may have kept the seeds' shapes."""
        first, *rest = [each for each in parts if each.axes] or parts[:1]
        if any(each.axes != first.axes for each in rest):
            raise InputError("The campaigns try other sizes. Merge those that agree in --size.")
        outcomes = {k: v for each in reversed(parts) for k, v in each.outcomes.items()}
        calibrations = {k: v for each in reversed(parts) for k, v in each.calibrations.items()}
        return cls(first.axes, first.planned, first.kept, outcomes, calibrations)

    def ending_in(self, *outcomes: str | None) -> list[Size]:
        """Give the sizes with one of these outcomes. That of an untried one is None."""
        return [size for size in self.planned if self.outcomes.get(label(size)) in outcomes]

    @property
    def unjudged(self) -> dict[str, str]:
        return {k: v for k, v in self.outcomes.items() if v not in _OUTCOMES}

    def number(self, size: Size | None) -> int:
        """Number the sizes from 1. The seeds' own is 0."""
        return self.planned.index(size) + 1 if size else 0

    def growth(self, size: Size) -> float:
        """Give how many times larger than a seed an input of this size is."""
        return prod(size.get(axis.name, axis.usual) / axis.usual for axis in self.axes)


def label(size: Size) -> str:
    return ",".join(f"{name}={length}" for name, length in size.items())
