"""GELU and SiLU, which are x times a gate: their values, and lines on either side of them."""

import math

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.network import GELU, SILU

_STEPS = 32
_CURVATURE = 0.81
"""No second derivative is larger."""
_TAIL_ERROR = 1e-6
"""How far they are from a ReLU beyond `_bend`."""
_TANH_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


@inner
def _bend(kind: int) -> float:
    return 18.0 if kind == SILU else 6.0


@inner
def _gate(kind: int, x: float) -> float:
    if kind == GELU:
        return math.erfc(-x / math.sqrt(2)) / 2
    return (1 + math.tanh(x / 2 if kind == SILU else _TANH_SCALE * (x + _CUBIC * x**3))) / 2


@inner
def value(kind: int, x: float) -> float:
    return x * _gate(kind, x)


@inner
def derivative(kind: int, x: float) -> float:
    """An approximate derivative. It only chooses slopes, so it serves both kinds of GELU."""
    gate = _gate(kind, x)
    density = gate * (1 - gate) if kind == SILU else math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return gate + x * density


@inner
def intercepts(kind: int, slope: float, low: float, high: float) -> tuple[float, float]:
    """The intercepts of lines with that slope below and above the curve on [low, high].

    Between two points of a grid, a curve strays from their chord only as far as it can bend.
    """
    first, last = value(kind, low) - slope * low, value(kind, high) - slope * high
    least, most = min(first, last), max(first, last)
    start, end = max(low, -_bend(kind)), min(high, _bend(kind))
    step = max(end - start, 0.0) / _STEPS
    for place in range(_STEPS + 1 if step else 0):
        x = start + place * step
        height = value(kind, x) - slope * x
        least, most = min(least, height), max(most, height)
    room = _CURVATURE * step * step / 8 + _TAIL_ERROR
    return least - room, most + room
