"""Formulas over batches of arrays: each row's truth, and how far it is from changing."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fuzzer.properties.formula import (
    RELATIONS,
    AllOf,
    Claim,
    Compare,
    Factor,
    Formula,
    Input,
    Missing,
    Output,
    Sum,
    any_of,
    negated,
)
from mutators.device import Array, namespace

OPERATIONS = {"*": operator.mul, "/": operator.truediv, "%": operator.mod, "**": operator.pow}
_ROUNDINGS = 2


class Truth(NamedTuple):
    holds: Array
    distance: Array
    """Positive or zero where the formula holds, else negative or zero. It is in the units of
    what is compared, and is 1 for a gap or a NaN."""


def evaluate(formula: Formula, inputs: Array, outputs: Array | None = None) -> Truth:
    """Evaluate a formula on flat `inputs` and `outputs`. NumPy's are compared in float64."""
    with np.errstate(all="ignore"):
        return _Rows(inputs, outputs).truth(formula)


def evaluate_claim(claim: Claim, inputs: Array, outputs: Array) -> Truth:
    """Evaluate a claim.

    It fails where the condition is true and the formula is not, as on a NaN.
    """
    distance = evaluate(any_of([negated(claim.condition), claim.formula]), inputs, outputs).distance
    applies, holds = (evaluate(f, inputs, outputs).holds for f in (claim.condition, claim.formula))
    return Truth(holds | ~applies, distance)


def value(term: Sum, inputs: Array, outputs: Array | None = None) -> Array:
    with np.errstate(all="ignore"):
        return sum(_Rows(inputs, outputs).addends(term))


class _Rows:
    def __init__(self, inputs: Array, outputs: Array | None) -> None:
        self.xp = xp = namespace(inputs)
        self.inputs, self.outputs = inputs, outputs
        self.dtype = np.float64 if xp is np else xp.float32
        self.zeros = xp.zeros_like(inputs[:, 0], dtype=self.dtype)

    def truth(self, formula: Formula) -> Truth:
        xp = self.xp
        if isinstance(formula, Compare):
            return self._comparison(formula)
        if isinstance(formula, Missing):
            holds = xp.isnan(self._factor(Input(formula.index))) == formula.expected
            return Truth(holds, xp.where(holds, self.zeros + 1, self.zeros - 1))
        is_all = isinstance(formula, AllOf)
        if not formula.parts:
            return Truth((self.zeros == 0) == is_all, self.zeros + (1 if is_all else -1))
        truths, distances = zip(*map(self.truth, formula.parts), strict=True)
        # Where every part has to change, all their distances count, so that none is flat.
        nearest, join = (xp.minimum, operator.and_) if is_all else (xp.maximum, operator.or_)
        to_change = sum(nearest(distance, self.zeros) for distance in distances)
        distance = xp.where(to_change != 0, to_change, reduce(nearest, distances))
        return Truth(reduce(join, truths), distance)

    def addends(self, term: Sum) -> list[Array]:
        weighted = [self._factor(factor) * float(weight) for factor, weight in term.terms]
        return [*weighted, self.zeros + float(term.constant)]

    def _comparison(self, atom: Compare) -> Truth:
        xp, addends = self.xp, self.addends(atom.sum)
        total = sum(addends)
        if atom.relation in ("<", "<="):
            holds, distance = RELATIONS[atom.relation](total, 0), -total
        else:
            excess = abs(total)
            if len(addends) > 2 and not all(isinstance(f, Output) for f, _ in atom.sum.terms):
                # Floats seldom solve an equation exactly: 0.1 + 0.2 is not 0.3.
                excess -= sum(map(abs, addends)) * (_ROUNDINGS * xp.finfo(self.dtype).eps)
            holds, distance = (
                (excess <= 0, -abs(total)) if atom.relation == "==" else (excess > 0, abs(total))
            )
        return Truth(holds, xp.where(xp.isnan(distance), self.zeros - 1, distance))

    def _factor(self, factor: Factor) -> Array:
        if isinstance(factor, Input | Output):
            rows: Any = self.inputs if isinstance(factor, Input) else self.outputs
            return self.xp.astype(rows[:, factor.index], self.dtype, copy=False)
        left, right = (sum(self.addends(side)) for side in (factor.left, factor.right))
        return OPERATIONS[factor.symbol](left, right)
