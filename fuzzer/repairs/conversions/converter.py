"""What a repair needs of a framework's converter."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod, sqrt
from pathlib import Path
from typing import Any, Protocol

from mutators.device import Batch

FLOAT16_ROOM = 65504 / 4
"""A layer that comes this near to overflowing on a known input will do so on another."""


@dataclass(frozen=True)
class Layer:
    """What is either converted or kept in float32 as a whole."""

    name: str
    kind: str
    weights: int
    arithmetic: float
    """About how many multiplications it takes for one input."""
    followers: tuple[str, ...] = ()
    """The operations that a runtime fuses with it, and so go along."""


class Converter(Protocol):
    precision: str
    suffix: str
    layers: list[Layer]
    recipes: list[str]
    """Ways to convert that cost about the same, the usual one first."""
    costly_recipes: list[str]
    """Those that are more exact but slower, for when keeping layers is not enough."""
    is_calibrated: bool

    def out_of_range(self, feeds: Sequence[Batch]) -> set[str]:
        """Name the layers whose values the lower precision cannot hold on these inputs."""

    def convert(
        self, recipe: str, kept: Collection[str], calibration: Sequence[Batch], path: Path
    ) -> Any:
        """Write `path`, and give the model that it stands for: that path, or an object."""


def arithmetic(operands: Sequence[int], result: int, is_product: bool) -> float:
    """Estimate an operation's work from its tensors' sizes. For a matrix product it is exact."""
    return sqrt(prod(operands[:2]) * result) if is_product and len(operands) > 1 else result
