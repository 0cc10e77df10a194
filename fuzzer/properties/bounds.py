"""Interval arithmetic on terms, over many boxes at once."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from fuzzer.properties.evaluation import OPERATIONS
from fuzzer.properties.formula import Compare, Factor, Operation, Sum, Variable

Ends: TypeAlias = np.ndarray
"""Two rows: each box's least and greatest value."""
_ANYTHING = np.array([[-np.inf], [np.inf]])
_OUTWARD = np.array([[-1e-13], [1e-13]])


def may_hold(atom: Compare, ends: Mapping[Variable, Ends]) -> np.ndarray:
    """For each box: False only if the comparison is false all over it."""
    with np.errstate(all="ignore"):
        low, high = _sum(atom.sum, ends)
    if atom.relation == "!=":
        return np.ones(len(low), bool)
    return ~(low > 0) & ~((high < 0) & (atom.relation == "=="))


def _sum(term: Sum, ends: Mapping[Variable, Ends]) -> Ends:
    total = np.full((2, 1), float(term.constant))
    if not term.terms:
        return total
    size = abs(total)
    for factor, weight in term.terms:
        addend = _factor(factor, ends)[:: 1 if weight > 0 else -1] * float(weight)
        total, size = total + addend, size + abs(addend)
    return np.where(np.isnan(total), _ANYTHING, total + _OUTWARD * len(term.terms) * size)


def _factor(factor: Factor, ends: Mapping[Variable, Ends]) -> Ends:
    if not isinstance(factor, Operation):
        return ends[factor]
    left, right = np.broadcast_arrays(_sum(factor.left, ends), _sum(factor.right, ends))
    corners = OPERATIONS[factor.symbol](left[:, None], right).reshape(4, -1)
    hull = np.stack([corners.min(axis=0), corners.max(axis=0)])
    spans_zero = (left[0] <= 0) & (left[1] >= 0)
    is_known = ~np.isnan(hull).any(axis=0)
    if factor.symbol == "/":
        is_known &= (right[0] > 0) | (right[1] < 0)
    elif factor.symbol == "%":
        turns = np.floor(left[:, None] / right).reshape(4, -1)
        widest = np.stack([right[0].clip(None, 0), right[1].clip(0, None)])
        is_steady = (turns == turns[0]).all(axis=0) & (right[0] * right[1] > 0)
        return np.where(is_known & is_steady, hull + _OUTWARD * abs(left).max(axis=0), widest)
    elif factor.symbol == "**":
        is_known &= left[0] > 0 if factor.right.terms else ~spans_zero | (right[0] >= 0)
        hull[0] = np.where(spans_zero, hull[0].clip(None, 0), hull[0])
    return np.where(is_known, hull, _ANYTHING)
