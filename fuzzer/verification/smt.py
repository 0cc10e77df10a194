"""Regions and formulas in Z3. A model's encoding adds what ties the outputs to the inputs."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import z3

from fuzzer.properties.formula import (
    RELATIONS,
    AllOf,
    Compare,
    Factor,
    Formula,
    Input,
    Missing,
    Output,
    Sum,
    variables,
)
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided

Term: TypeAlias = Any
_LONGEST_MILLISECONDS = 2**32 - 1
_LARGEST_EXPANDED_POWER = 16


def number(value: float | Fraction) -> Term:
    """Convert a number exactly. Z3 would read a float by its shortest decimal."""
    return z3.RealVal(str(Fraction(value)))


class Solver:
    """A Z3 solver that starts with the region's limits, choices, groups and balls."""

    def __init__(self, region: Region, deadline: Deadline, outputs: Sequence[Term] = ()) -> None:
        self.region, self.deadline, self.outputs = region, deadline, list(outputs)
        self._solver = z3.Solver()
        self.inputs = [
            z3.ToReal(z3.Int(f"x{n}")) if whole else z3.Real(f"x{n}")
            for n, whole in enumerate(region.whole)
        ]
        self.gaps = {int(n): z3.Bool(f"gap{n}") for n in np.flatnonzero(region.missing)}
        for n, (x, low, high) in enumerate(zip(self.inputs, region.low, region.high, strict=True)):
            deadline.check()
            self.add(z3.And(x >= number(low), x <= number(high)) if low <= high else self.gap(n))
        self.add(self.formula(region.rules))
        for ball in region.balls:
            steps = [
                z3.If(self.gap(n), 0, self.inputs[n] - number(centre))
                for n, centre in zip(ball.columns.tolist(), ball.centre, strict=True)
            ]
            lengths = [z3.Abs(step) if ball.norm == 1 else step * step for step in steps]
            self.add(z3.Sum(lengths) <= number(Fraction(ball.radius) ** ball.norm))

    def add(self, *constraints: Term) -> None:
        self._solver.add(*constraints)

    def gap(self, column: int) -> Term:
        return self.gaps.get(column, z3.BoolVal(False))

    def formula(
        self,
        formula: Formula,
        outputs: Sequence[Term] | None = None,
        implied: Callable[[Compare], Term] | None = None,
    ) -> Term:
        """Translate a formula.

        `implied` gives what else must be true for a comparison to be true.
        """
        if isinstance(formula, Missing):
            return self.gap(formula.index) == formula.expected
        if isinstance(formula, Compare):
            atom = RELATIONS[formula.relation](self.term(formula.sum, outputs), 0)
            read = (each.index for each in variables(formula) if isinstance(each, Input))
            gaps = [self.gaps[column] for column in read if column in self.gaps]
            extra = [implied(formula)] if implied else []
            return z3.And(atom, *map(z3.Not, gaps), *extra) if gaps or extra else atom
        parts = [self.formula(part, outputs, implied) for part in formula.parts]
        return z3.And(parts) if isinstance(formula, AllOf) else z3.Or(parts)

    def term(self, term: Sum, outputs: Sequence[Term] | None = None) -> Term:
        addends = [number(weight) * self._factor(f, outputs) for f, weight in term.terms]
        return z3.Sum([*addends, number(term.constant)])

    def solve(self) -> np.ndarray | None:
        """A row that meets all that was added, rounded to float64; None if there is none."""
        self.deadline.check()
        self._solver.set("timeout", int(min(self.deadline.left * 1e3 + 1, _LONGEST_MILLISECONDS)))
        result = self._solver.check()
        if result == z3.unsat:
            return None
        if result == z3.unknown:
            why = self._solver.reason_unknown()
            if "keyboard" in why:
                raise KeyboardInterrupt
            raise OutOfTime if why in ("timeout", "canceled") else Undecided(f"Z3 gave up: {why}")
        found = self._solver.model()
        row = np.array([_as_float(found.eval(x, model_completion=True)) for x in self.inputs])
        row[[column for column, gap in self.gaps.items() if z3.is_true(found.eval(gap))]] = np.nan
        return row

    def _factor(self, factor: Factor, outputs: Sequence[Term] | None) -> Term:
        if isinstance(factor, Input):
            return self.inputs[factor.index]
        if isinstance(factor, Output):
            return (self.outputs if outputs is None else outputs)[factor.index]
        left, right = self.term(factor.left, outputs), self.term(factor.right, outputs)
        if factor.symbol == "**":
            return self._power(left, factor.right)
        if factor.symbol == "%":
            return left - right * z3.ToReal(z3.ToInt(left / right))
        return left * right if factor.symbol == "*" else left / right

    def _power(self, base: Term, exponent: Sum) -> Term:
        top, bottom = exponent.constant.as_integer_ratio()
        if exponent.terms or max(abs(top), bottom) > _LARGEST_EXPANDED_POWER:
            raise Undecided("Z3 takes a power only to a simple constant, such as 3 or 0.5")
        if bottom > 1:
            root = z3.FreshReal()
            self.add(z3.Implies(base >= 0, z3.And(root >= 0, z3.Product([root] * bottom) == base)))
            base = root
        power = z3.Product([number(1), *[base] * abs(top)])
        return power if top >= 0 else 1 / power


def _as_float(value: Term) -> float:
    return float((value.approx(30) if z3.is_algebraic_value(value) else value).as_fraction())
