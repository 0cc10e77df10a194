"""The geometry of line charts, in percent of the plot, so that they fit any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.reporting.pages.figures import short

_TICKS = 4
_FARTHEST = 1e300
"""Beyond it, and within its inverse, steps between ticks leave float64."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Each with its place."""
    is_log: bool = False

    @classmethod
    def linear(
        cls,
        low: float,
        high: float,
        label: Callable[[float], str] = short,
        *,
        widened: bool = True,
        least_step: float = 0,
    ) -> "Axis":
        """Make a linear axis, which ends on round numbers if it is `widened`."""
        low, high = (min(max(float(end), -_FARTHEST), _FARTHEST) for end in (low, high))
        high = high if high > low + 1 / _FARTHEST else low + max(abs(low), 1)
        rough = high / _TICKS - low / _TICKS
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(next(n * unit for n in (1, 2, 2.5, 5, 10) if n * unit >= rough), least_step)
        step = math.ceil(step) if least_step else step
        if widened:
            low, high = math.floor(low / step) * step, math.ceil(high / step - 1e-9) * step
        marks = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        place = cls(low, high, []).place
        return cls(low, high, [(place(n * step), label(n * step)) for n in marks])

    @classmethod
    def logarithmic(cls, low: float, high: float) -> "Axis":
        first = math.floor(math.log10(low))
        decades = max(math.ceil(math.log10(high)) - first, 1)
        step = -(-decades // _TICKS)
        decades += -decades % step
        ticks = [
            (100 * n / decades, short(10.0 ** (first + n))) for n in range(0, decades + 1, step)
        ]
        return cls(first, first + decades, ticks, is_log=True)

    def place(self, values: Any) -> Any:
        values = np.log10(values) if self.is_log else np.asarray(values, float)
        shares = (values / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return np.round(100 * shares.clip(0, 1), 2).tolist()


@dataclass(frozen=True)
class Line:
    label: str
    x: np.ndarray
    y: np.ndarray
    """It is broken where this is not finite."""
    tone: str = "accent"
    stepped: bool = False
    """Whether each value lasts until the next."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    note: str = ""

    def path(self, line: Line) -> str:
        moves, last = [], None
        for x, y in zip(self.x.place(line.x), self.y.place(line.y), strict=True):
            if math.isnan(y):
                last = None
                continue
            point = f"{x:g} {100 - y:.4g}"
            if last is None:
                moves.append(f"M{point}h0")
            elif point != last:
                moves.append(f"H{point.replace(' ', 'V')}" if line.stepped else f"L{point}")
            last = point
        return "".join(moves)
