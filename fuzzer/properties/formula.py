"""The one formula type, over the flat positions of a model's inputs and outputs.

A formula has no negation: `negated` pushes it into the comparisons. Build formulas with `compare`,
`all_of` and `any_of`, which keep them in the normal form that the oracles rely on.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_LARGEST_SCALE = 10**9


@dataclass(frozen=True)
class Input:
    index: int


@dataclass(frozen=True)
class Output:
    index: int


@dataclass(frozen=True)
class Operation:
    """What is not linear: `*`, `/`, `%` or `**`, with Python's meaning."""

    symbol: str
    left: "Sum"
    right: "Sum"


Variable: TypeAlias = Input | Output
Factor: TypeAlias = Input | Output | Operation
Operand: TypeAlias = "Sum | Factor | Fraction | float"


@dataclass(frozen=True)
class Sum:
    """A constant plus weighted factors. No factor is repeated, and no weight is zero."""

    terms: tuple[tuple[Factor, Fraction], ...] = ()
    constant: Fraction = Fraction(0)

    @staticmethod
    def of(*parts: Operand) -> "Sum":
        weights: dict[Factor, Fraction] = {}
        constant = Fraction(0)
        for part in parts:
            if isinstance(part, Sum):
                constant += part.constant
                for factor, weight in part.terms:
                    weights[factor] = weights.get(factor, 0) + weight
            elif isinstance(part, Input | Output | Operation):
                weights[part] = weights.get(part, 0) + Fraction(1)
            else:
                constant += Fraction(part)
        return Sum(tuple(term for term in weights.items() if term[1]), constant)

    def times(self, scale: Fraction | int) -> "Sum":
        terms = tuple((factor, weight * scale) for factor, weight in self.terms if scale)
        return Sum(terms, self.constant * scale)

    def __hash__(self) -> int:
        # Fractions are slow to hash, and formulas are hashed whenever they are joined.
        return hash((*(factor for factor, _ in self.terms), self.constant.numerator))

    @property
    def is_linear(self) -> bool:
        return not any(isinstance(factor, Operation) for factor, _ in self.terms)


@dataclass(frozen=True)
class Compare:
    """`sum relation 0`. A lone factor has the weight 1 or -1; a lone variable, a float constant."""

    sum: Sum
    relation: str
    """A key of `RELATIONS`."""


@dataclass(frozen=True)
class Missing:
    """Whether an input is NaN. Comparisons of one that may be are guarded by this."""

    index: int
    expected: bool = True


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Formula", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Formula", ...]


Atom: TypeAlias = Compare | Missing
Formula: TypeAlias = Compare | Missing | AllOf | AnyOf
TRUE, FALSE = AllOf(()), AnyOf(())


def compare(left: Operand, relation: str, right: Operand) -> Formula:
    """Make a comparison. `relation` is one of <, <=, >, >=, == and !=."""
    if relation in (">", ">="):
        return compare(right, relation.replace(">", "<"), left)
    difference = Sum.of(left, Sum.of(right).times(-1))
    if not difference.terms:
        return TRUE if RELATIONS[relation](difference.constant, 0) else FALSE
    if len(difference.terms) == 1:
        unit = difference.times(1 / abs(difference.terms[0][1]))
        if not unit.is_linear:
            return Compare(unit, relation)
        # `x <= 0.1` must admit the float that is written 0.1, which is a little more than a tenth.
        return Compare(Sum(unit.terms, Fraction(float(unit.constant))), relation)
    # Whole weights make floating-point evaluation exact on whole features.
    scale = math.lcm(difference.constant.denominator, *(w.denominator for _, w in difference.terms))
    return Compare(difference.times(scale) if scale <= _LARGEST_SCALE else difference, relation)


def all_of(parts: Iterable[Formula]) -> Formula:
    return _joined(AllOf, parts, FALSE)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _joined(AnyOf, parts, TRUE)


def _joined(kind: type[AllOf | AnyOf], parts: Iterable[Formula], decisive: Formula) -> Formula:
    flat = dict.fromkeys(
        each for part in parts for each in (part.parts if isinstance(part, kind) else (part,))
    )
    if decisive in flat:
        return decisive
    return next(iter(flat)) if len(flat) == 1 else kind(tuple(flat))


def negated(formula: Formula) -> Formula:
    match formula:
        case AllOf(parts):
            return AnyOf(tuple(map(negated, parts)))
        case AnyOf(parts):
            return AllOf(tuple(map(negated, parts)))
        case Missing(index, expected):
            return Missing(index, not expected)
    if formula.relation in ("==", "!="):
        return Compare(formula.sum, "==" if formula.relation == "!=" else "!=")
    return Compare(formula.sum.times(-1), "<" if formula.relation == "<=" else "<=")


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, AllOf) else (formula,)


def disjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, AnyOf) else (formula,)


def atoms(formula: Formula) -> Iterator[Atom]:
    if isinstance(formula, AllOf | AnyOf):
        for part in formula.parts:
            yield from atoms(part)
    else:
        yield formula


def with_atoms(formula: Formula, replace: Callable[[Atom], Formula]) -> Formula:
    if isinstance(formula, Compare | Missing):
        return replace(formula)
    join = all_of if isinstance(formula, AllOf) else any_of
    return join(with_atoms(part, replace) for part in formula.parts)


def variables(part: Formula | Sum) -> Iterator[Variable]:
    """List the variables, with repeats."""
    if not isinstance(part, Sum):
        for atom in atoms(part):
            yield from [Input(atom.index)] if isinstance(atom, Missing) else variables(atom.sum)
        return
    for factor, _ in part.terms:
        if isinstance(factor, Operation):
            yield from variables(factor.left)
            yield from variables(factor.right)
        else:
            yield factor


def reads_outputs(part: Formula | Sum) -> bool:
    return any(isinstance(variable, Output) for variable in variables(part))


@dataclass(frozen=True)
class Claim:
    """States that `formula` is true of every input of which `condition` is true.

    A two-copy claim is about a model of n inputs and m outputs that is run on two rows, which
    differ only in the `varied` inputs. `Input(n + j)` is the second row's `varied[j]`, and
    `Output(m + k)` is its output k. The condition then already covers both rows.
    """

    formula: Formula
    condition: Formula = TRUE
    varied: tuple[int, ...] = ()

    @property
    def violation(self) -> Formula:
        """The formula that is true of the counterexamples."""
        return all_of([self.condition, negated(self.formula)])
