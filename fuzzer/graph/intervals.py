"""Interval rules: the values that an operation can give, from those that it can take."""

from collections.abc import Callable
from itertools import product
from math import inf
from typing import Any

import numpy as np

Interval = tuple[float, float]
Rule = Callable[..., Interval]
ANYTHING = -inf, inf


def monotone(function: Callable[..., Any]) -> Rule:
    """The rule for a function monotone in each argument, whose extremes lie at the corners."""

    def rule(*operands: Interval) -> Interval:
        corners = np.array([function(*map(np.float64, corner)) for corner in product(*operands)])
        return ANYTHING if np.isnan(corners).any() else (corners.min(), corners.max())

    return rule


def over(valid: Interval, function: Callable[..., Any]) -> Rule:
    """The rule for a monotone function that is defined only on `valid`."""
    return lambda operand: monotone(function)(tuple(np.clip(operand, *valid)))


def fixed(low: float, high: float) -> Rule:
    return lambda *operands: (low, high)


def same(operand: Interval, *_: Interval) -> Interval:
    return operand


def hull(*operands: Interval) -> Interval:
    return min(low for low, _ in operands), max(high for _, high in operands)


def either_branch(_: Interval, *branches: Interval) -> Interval:
    return hull(*branches)


def magnitude(operand: Interval) -> Interval:
    low, high = operand
    return max(low, -high, 0.0), max(-low, high)


def square(operand: Interval) -> Interval:
    return monotone(np.square)(magnitude(operand))


def difference_squared(left: Interval, right: Interval) -> Interval:
    return square(monotone(np.subtract)(left, right))


def total(operand: Interval, *_: Interval) -> Interval:
    low, high = operand
    return low if low >= 0 else -inf, high if high <= 0 else inf


def quotient(top: Interval, bottom: Interval) -> Interval:
    if bottom[0] > 0 or bottom[1] < 0:
        return monotone(np.divide)(top, bottom)
    return (0.0, inf) if top[0] >= 0 and bottom[0] >= 0 else ANYTHING


def power(base: Interval, exponent: Interval) -> Interval:
    if exponent[0] == exponent[1] and exponent[0] % 2 == 0:
        base = magnitude(base)
    return monotone(np.power)(base, exponent) if base[0] >= 0 else ANYTHING
