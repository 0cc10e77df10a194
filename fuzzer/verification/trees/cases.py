"""Take a formula apart into cases, each a region and the needs that all hold in it.

A disjunction over inputs is split only when a candidate misses it. Expanding eight excluded boxes
for two rows at once did not finish in 300 s.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, product

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import (
    FALSE,
    AnyOf,
    Compare,
    Formula,
    Input,
    Operation,
    Output,
    Sum,
    all_of,
    any_of,
    compare,
    conjuncts,
    negated,
    reads_outputs,
    variables,
    with_atoms,
)
from fuzzer.properties.region import Region, as_interval
from fuzzer.verification.deadline import Deadline, WithinRounding
from fuzzer.verification.trees.links import Scorer
from fuzzer.verification.trees.needs import ANYTHING, Drop, Limit, Need, Needs, Options
from fuzzer.verification.trees.picks import with_plain_picks

_WOBBLE = (
    "the scores are in order before calibration, but rounding makes this isotonic calibrator fall "
    'by a last digit at some of its steps. Calibrate with method="sigmoid"'
)


@dataclass(frozen=True)
class Case:
    region: Region
    formula: Formula
    """What the region does not say itself: comparisons, all to be true."""
    needs: list[Need]
    rising: int
    """A column that is greater in the second copy, or -1."""
    is_tight: bool
    """Whether the needs say all that the formula does of the outputs, but for rounding."""


def first_match(
    region: Region, formula: Formula, search: Callable[[Region, Formula], np.ndarray | None]
) -> np.ndarray | None:
    """A row of which the formula is true; None if `search` proves that there is none.

    A choice among inputs is left out until a row misses it, and only then makes cases.
    """
    pending = [(region, formula)]
    while pending:
        region, formula = narrowed_by_choices(*pending.pop())
        parts = conjuncts(formula)
        later = [p for p in parts if isinstance(p, AnyOf) and p.parts and not reads_outputs(p)]
        row = search(region, all_of(part for part in parts if part not in later))
        if row is None:
            continue
        missed = next((p for p in later if not evaluate(p, row[None]).holds[0]), None)
        if missed is None:
            return row
        pending += [(region, each) for each in alternatives(region, formula, missed)][::-1]
    return None


def first_of_cases(
    found: Iterable[Case], attempts: Callable[[Case], Iterator[np.ndarray | None]]
) -> np.ndarray | None:
    """The first row of any case. `attempts` gives None for each candidate that came to nothing."""
    doubt = None
    for case in found:
        is_wobble = any(isinstance(need, Drop) and need.is_wobble for need in case.needs)
        try:
            for row in attempts(case):
                if row is not None:
                    return row
                if is_wobble:
                    raise WithinRounding(_WOBBLE)
        except WithinRounding as why:
            doubt = why
    if doubt:
        raise doubt
    return None


def cases(ensemble: Scorer, region: Region, formula: Formula, deadline: Deadline) -> Iterator[Case]:
    if ensemble.link.pick:
        formula = with_plain_picks(formula, ensemble.output_count)
    for part, rest in _conjunctions(region, with_atoms(formula, _without_quotient), deadline):
        needs, atoms = Needs(ensemble, part), [a for a in conjuncts(rest) if isinstance(a, Compare)]
        options = list(map(needs.of, atoms))
        is_tight = all(
            not reads_outputs(atom) or (each is not ANYTHING and atom.sum.is_linear)
            for atom, each in zip(atoms, options, strict=True)
        )
        options += changes(needs, atoms, ensemble.output_count) if part.varied else []
        for group in part.groups:
            ones = dict.fromkeys(group.tolist(), 1.0)
            minus, none = dict.fromkeys(ones, -1.0), needs.weights({})
            options.append([[Limit(none, 1, ones), Limit(none, -1, minus)]])
        for choice in product(*options):
            deadline.check()
            yield Case(part, rest, list(chain(*choice)), _rising(part, atoms), is_tight)


def changes(needs: Needs, atoms: list[Compare], outputs: int) -> list[Options]:
    """What follows from a comparison that is true of the first copy and false of the second."""
    found, keys = [], set(map(_key, atoms))
    for atom in atoms:
        terms = [(Output(f.index + outputs), w) for f, w in atom.sum.terms if isinstance(f, Output)]
        second = negated(Compare(Sum(tuple(terms), atom.sum.constant), atom.relation))
        if len(terms) == len(atom.sum.terms) and _key(second) in keys:
            found.append(needs.of_change(atom))
    return found


def _key(atom: Formula) -> object:
    assert isinstance(atom, Compare)
    return frozenset(atom.sum.terms), atom.sum.constant, atom.relation


def _rising(region: Region, atoms: list[Compare]) -> int:
    if len(region.varied) != 1:
        return -1
    is_rising = compare(Input(region.varied[0]), "<", Input(len(region.low) - 1)) in atoms
    return region.varied[0] if is_rising else -1


def _conjunctions(
    region: Region, formula: Formula, deadline: Deadline
) -> Iterator[tuple[Region, Formula]]:
    pending = [(region, formula)]
    while pending:
        deadline.check()
        region, formula = narrowed_by_choices(*pending.pop())
        if formula == FALSE:
            continue
        choices = [part for part in conjuncts(formula) if isinstance(part, AnyOf)]
        if not choices:
            yield region, formula
            continue
        shortest = min(choices, key=lambda part: len(part.parts))
        pending += [(region, each) for each in alternatives(region, formula, shortest)][::-1]


def alternatives(region: Region, formula: Formula, choice: AnyOf) -> Iterator[Formula]:
    """The formula with each option of one of its conjuncts. Boxes are kept from overlapping."""
    others = [part for part in conjuncts(formula) if part is not choice]
    for option in choice.parts:
        yield all_of([*others, option])
        if (interval := as_interval(option)) and not region.missing[interval[0]]:
            others.append(negated(option))


def narrowed_by_choices(region: Region, formula: Formula) -> tuple[Region, Formula]:
    """Narrow the region by what is said of one category alone, which needs no cases."""
    region, formula = region.narrowed(formula)
    if not region.choices:
        return region, formula
    choices, missing, rest = dict(region.choices), region.missing.copy(), []
    for part in conjuncts(formula):
        first, *others = {*variables(part)} or [None]
        if others or not isinstance(first, Input) or first.index not in choices:
            rest.append(part)
            continue
        values = np.append(choices[first.index], np.nan)
        holds = evaluate(part, np.broadcast_to(values[:, None], (len(values), len(missing)))).holds
        choices[first.index] = values[:-1][holds[:-1]]
        missing[first.index] &= holds[-1]
    return replace(region, choices=choices, missing=missing).narrowed(all_of(rest))


def _without_quotient(atom: Formula) -> Formula:
    """Rewrite `a / b < c`, which is linear on each side of `b == 0`."""
    if not isinstance(atom, Compare) or len(atom.sum.terms) > 1:
        return atom
    quotient, weight = atom.sum.terms[0]
    if not isinstance(quotient, Operation) or quotient.symbol != "/":
        return atom
    bottom = quotient.right
    cleared = Sum.of(quotient.left.times(weight), bottom.times(atom.sum.constant))
    return any_of(
        all_of([compare(bottom.times(s), ">", 0), compare(cleared.times(s), atom.relation, 0)])
        for s in (1, -1)
    )
