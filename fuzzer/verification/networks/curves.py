"""Sigmoid, tanh and arctan: their values, and lines that stay below them."""

import math

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.network import SIGMOID, TANH

_NEWTON_STEPS = 5


@inner
def middle(kind: int) -> float:
    return 0.5 if kind == SIGMOID else 0.0


@inner
def odd_part(kind: int, x: float) -> float:
    """The curve less its middle. It is convex below zero and concave above."""
    if kind == SIGMOID:
        return math.tanh(x / 2) / 2
    return math.tanh(x) if kind == TANH else math.atan(x)


@inner
def derivative(kind: int, x: float) -> float:
    if kind == SIGMOID:
        return 0.25 / math.cosh(x / 2) ** 2
    return 1 / math.cosh(x) ** 2 if kind == TANH else 1 / (1 + x * x)


@inner
def _touching(kind: int, slope: float) -> float:
    """The point at or below zero where the curve has that slope."""
    if kind == SIGMOID:
        return -2 * math.acosh(max(1.0, 0.5 / math.sqrt(slope)))
    if kind == TANH:
        return -math.acosh(max(1.0, 1 / math.sqrt(slope)))
    return -math.sqrt(max(0.0, 1 / slope - 1))


@inner
def intercept_below(kind: int, slope: float, low: float, high: float) -> float:
    """The intercept of the highest line with that slope that stays below the odd part."""
    touch = min(max(_touching(kind, slope), low), high)
    return min(odd_part(kind, touch) - slope * touch, odd_part(kind, high) - slope * high)


@inner
def slope_below(kind: int, low: float, high: float, at: float) -> float:
    """The slope of the line below the curve on [low, high] that is highest at `at`."""
    if high <= 0 or high - low < 1e-9:
        return derivative(kind, at)
    top, touch, slope = odd_part(kind, high), low, 0.0
    for _ in range(_NEWTON_STEPS):  # Toward the tangent that passes through the upper end.
        slope = max((top - odd_part(kind, touch)) / (high - touch), 0.0)
        touch = max(_touching(kind, slope), low)
    return derivative(kind, at) if at < touch else slope
