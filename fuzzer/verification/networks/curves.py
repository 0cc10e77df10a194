"""The curves of one variable: what each computes, where it bends, and how far a runtime may stray.

`envelopes` needs no more than this to bound any of them.
"""

import math
from math import inf

import numpy as np

from fuzzer.graph.rounding import CURVE_ERROR, FUNCTION_ERROR, UNIT
from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.network import FIRST_CURVE

(
    SIGMOID, TANH, ARCTAN, ERF, SOFTSIGN, GELU, TANH_GELU, SILU, MISH, HARDSWISH, SIN, COS,
    SOFTPLUS, ELU, LOG, EXP, SQRT, RSQRT, RECIPROCAL, SQUARE, CUBE, FLOOR, SIGN, SLACK,
) = range(FIRST_CURVE, FIRST_CURVE + 24)  # fmt: skip
"""SLACK is zero, with an error as large as its operand. It stands for a runtime's rounding."""

_ROOT_TWO, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)
_TANH_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_TANH_GELU_BEND, _SILU_BEND = 1.4185040087908283, 2.3993572805154675
_MISH_BENDS = -2.2563763963607935, 1.4905711794854284
_LEAST = 1e-290
_FLUSHED = 1e-30


@inner
def value_and_slope(kind: int, x: float) -> tuple[float, float]:
    """At a kink or a jump, both are those of the piece on the right."""
    if kind == SIGMOID:
        y = _sigmoid(x)
        return y, y * (1 - y)
    if kind == TANH:
        y = 2 * _sigmoid(2 * x) - 1
        return y, 1 - y * y
    if GELU <= kind <= HARDSWISH:
        gate, rise = _gate(kind, x)
        return x * gate, gate + x * rise
    if kind == EXP:
        y = math.exp(x)
        return y, y
    if kind == SOFTPLUS:
        return _softplus(x), _sigmoid(x)
    if kind == SQUARE:
        return x * x, 2 * x
    if kind == CUBE:
        return x * x * x, 3 * x * x
    if kind == RECIPROCAL:
        return 1 / x, -1 / (x * x)
    if kind == SQRT:
        return math.sqrt(x), 0.5 / math.sqrt(max(x, _FLUSHED**2))
    if kind == RSQRT:
        return 1 / math.sqrt(x), -0.5 / (x * math.sqrt(x))
    if kind == LOG:
        return math.log(x), 1 / x
    if kind == SIN:
        return math.sin(x), math.cos(x)
    if kind == COS:
        return math.cos(x), -math.sin(x)
    if kind == ARCTAN:
        return math.atan(x), 1 / (1 + x * x)
    if kind == ERF:
        return math.erf(x), 2 / _ROOT_PI * math.exp(-x * x)
    if kind == SOFTSIGN:
        return x / (1 + abs(x)), 1 / (1 + abs(x)) ** 2
    if kind == ELU:
        return (x, 1.0) if x >= 0 else (math.expm1(x), math.exp(x))
    if kind == FLOOR:
        return np.floor(x), 0.0
    if kind == SIGN:
        return 1.0 if x > 0 else -1.0 if x < 0 else 0.0, 0.0
    return 0.0, 0.0


@inner
def next_knot(kind: int, x: float) -> float:
    """The first inflection, kink or jump above x. Between two of them, the slope is monotone."""
    if kind == FLOOR:
        return np.floor(x) + 1
    if kind in (SIN, COS):
        phase = 0.0 if kind == SIN else 0.5
        knot = (np.floor(x / math.pi - phase) + 1 + phase) * math.pi
        return knot if knot > x else knot + math.pi
    first = second = inf
    if kind <= SOFTSIGN or kind == CUBE:
        first = 0.0
    elif kind == SIGN:
        first, second = 0.0, _LEAST
    elif kind == MISH:
        first, second = _MISH_BENDS
    elif kind in (GELU, TANH_GELU):
        second = _ROOT_TWO if kind == GELU else _TANH_GELU_BEND
        first = -second
    elif kind in (SILU, HARDSWISH):
        second = _SILU_BEND if kind == SILU else 3.0
        first = -second
    return first if x < first else second if x < second else inf


@inner
def period(kind: int) -> float:
    """After how long the curve repeats itself, but for a constant step."""
    return 2 * math.pi if kind in (SIN, COS) else 1.0 if kind == FLOOR else inf


@inner
def is_defined(kind: int, low: float, high: float) -> bool:
    """Whether the curve is a number on all of the interval, and its knots can be told apart."""
    if not max(-low, high) < min(period(kind) * 2.0**30, 2.0**127):
        return False
    if kind == SQRT:
        return low >= 0
    if kind == RECIPROCAL:
        return low > 0 or high < 0
    return low > 0 or kind not in (LOG, RSQRT)


@inner
def error(kind: int, operand: float, result: float) -> float:
    """How far a runtime can lie from the curve, given the sizes of its operand and its result."""
    if kind <= SOFTSIGN:
        return CURVE_ERROR
    if kind <= COS:  # Half of it is for the roundings of a gate that is written out.
        return 2 * CURVE_ERROR * (1 + operand)
    if kind <= LOG:
        return FUNCTION_ERROR * (1 + result)
    if kind <= RSQRT:  # Also of a root and a quotient together.
        return (FUNCTION_ERROR + 8 * UNIT) * result + _FLUSHED
    if kind <= CUBE:
        return 8 * UNIT * result + _FLUSHED
    return operand if kind == SLACK else 0.0


@inner
def _gate(kind: int, x: float) -> tuple[float, float]:
    """What multiplies x in a GELU and its relatives, and its slope."""
    if kind == GELU:
        return math.erfc(-x / _ROOT_TWO) / 2, math.exp(-x * x / 2) / (_ROOT_TWO * _ROOT_PI)
    if kind == HARDSWISH:
        return min(max(x / 6 + 0.5, 0.0), 1.0), 1 / 6 if -3 <= x < 3 else 0.0
    if kind == MISH:
        gate = math.tanh(_softplus(x))
        return gate, (1 - gate * gate) * _sigmoid(x)
    if kind == SILU:
        gate = _sigmoid(x)
        return gate, gate * (1 - gate)
    gate = _sigmoid(2 * _TANH_SCALE * x * (1 + _CUBIC * x * x))
    return gate, gate * (1 - gate) * 2 * _TANH_SCALE * (1 + 3 * _CUBIC * x * x)


@inner
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@inner
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))
