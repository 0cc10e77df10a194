"""Encodes a formula over a region as problems, one per box, with the formula as further layers.

The alphas of its maxima are then the Lagrange multipliers of a conjunction.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from math import inf

import numpy as np

from fuzzer.properties.cases import by_box
from fuzzer.properties.formula import (
    FALSE,
    RELATIONS,
    TRUE,
    AllOf,
    AnyOf,
    Atom,
    Compare,
    Formula,
    Input,
    Missing,
    Output,
    Sum,
    all_of,
    any_of,
    atoms,
    conjuncts,
    disjuncts,
    reads_outputs,
    variables,
    with_atoms,
)
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.network import ZERO, Affine, Network, Rows
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.rows import covering
from fuzzer.verification.networks.softmax import Softmax, on_logits
from fuzzer.verification.points import nearest_row

_SAMPLES, _TIGHTEST_OUTPUTS = 16, 4
Confirm = Callable[[Region, np.ndarray], np.ndarray | None]


class Encoder:
    def __init__(
        self, network: Network, outputs: Mapping[int, int], softmaxes: list[Softmax]
    ) -> None:
        """`outputs` gives the neuron behind each `Output` that formulas will read."""
        self.network, self._outputs, self.softmaxes = network, outputs, softmaxes
        self._bounder = Bounder(network)
        self.tightest: list[np.ndarray] = []
        """Rows at which the proofs so far had the least room. Whoever uses them clears them."""

    def problems(
        self, region: Region, violation: Formula, confirm: Confirm, deadline: Deadline
    ) -> Iterator[Problem]:
        """List the problems. The violation is impossible if none has a solution."""
        for box, cases in by_box(region, violation):
            deadline.check()
            regions = covering(box)
            goals = self.relaxed(box, regions, cases, deadline)
            if goals:
                network, neurons, constraints = self._encode(regions, goals)
                rules = _shared_rules(goals, len(box.low))
                accept = partial(confirm, box)
                yield Problem(network, regions, neurons, box.whole, accept, 0.0, constraints, rules)

    def note_tightest(self, box: Region, points: Iterable[np.ndarray]) -> None:
        self.tightest += [nearest_row(box, point.astype(np.float64)) for point in points]

    def with_objective(self, problem: Problem, term: Sum) -> Problem | None:
        """Add a neuron for the term as the last part of every goal, if the term can have one."""
        if not term.terms or not term.is_linear or self.softmaxes:
            return None
        build = Builder(problem.network)
        neurons = np.array([self.neuron_of(variable) for variable, _ in term.terms])
        total = build.weighted_sum(neurons, np.array([float(weight) for _, weight in term.terms]))
        part = int(build.neurons(build.rescale(total, 1.0, float(term.constant)))), ZERO
        goals = [np.vstack([goal, part]) for goal in problem.goals]
        return replace(problem, network=build.network(), goals=goals)

    def neuron_of(self, variable: object) -> int:
        assert isinstance(variable, Input | Output)
        return 1 + variable.index if isinstance(variable, Input) else self._outputs[variable.index]

    def relaxed(
        self,
        box: Region,
        regions: Regions,
        cases: list[Formula],
        deadline: Deadline,
        is_linear: bool = True,
    ) -> list[Formula]:
        """Cases that are true wherever those are, with only `<` and `<=` over neurons."""
        self._bounder.deadline = deadline
        known = cache(partial(self._bounder.relax, regions))

        @cache
        def output_limits() -> dict[int, tuple[float, float]]:
            outputs = self._outputs_behind(cases)
            neurons = np.array([self._outputs[index] for index in outputs])
            low, high = self._bounder.enclose(regions, neurons, known())
            return dict(zip(outputs, zip(low[0], high[0], strict=True), strict=True))

        def limits(variable: object) -> tuple[float, float]:
            if isinstance(variable, Input):
                return box.low[variable.index], box.high[variable.index]
            assert isinstance(variable, Output)
            return output_limits()[variable.index]

        def relax(atom: Atom) -> Formula:
            if isinstance(atom, Missing):
                return FALSE if atom.expected else TRUE
            if not atom.sum.is_linear:
                read = {each.index for each in variables(atom) if isinstance(each, Output)}
                is_hidden = any(read & {*each.positions} for each in self.softmaxes)
                return TRUE if is_linear or is_hidden else atom
            if atom.relation in ("==", "!="):
                join, relation = (all_of, "<=") if atom.relation == "==" else (any_of, "<")
                return join(relax(Compare(atom.sum.times(sign), relation)) for sign in (1, -1))
            if (changed := on_logits(atom, self.softmaxes, limits)) is not None:
                return changed
            return _sharpened(atom, box, limits)

        goals = list(disjuncts(any_of(with_atoms(case, relax) for case in cases)))
        if not goals and any(map(reads_outputs, cases)):
            read = (v for case in cases for v in variables(case) if isinstance(v, Output))
            neurons = np.unique(list(map(self.neuron_of, read)))[:_TIGHTEST_OUTPUTS]
            both = np.stack([neurons, np.full_like(neurons, ZERO)])
            self.note_tightest(
                box, self._bounder.tightest(regions, known(), Rows.of(0, both, both[::-1]))[1]
            )
            # An overflow gives NaN, which breaks even what is true of every number.
            return [] if np.isfinite([*output_limits().values()]).all() else [TRUE]
        return goals

    def _outputs_behind(self, cases: list[Formula]) -> list[int]:
        """List the outputs that the cases read, with all those of each softmax that they read."""
        read = {v.index for case in cases for v in variables(case) if isinstance(v, Output)}
        softmaxes = [each for each in self.softmaxes if not read.isdisjoint(each.positions)]
        return sorted(read.union(*(each.positions for each in softmaxes)))

    def _encode(
        self, regions: Regions, goals: list[Formula]
    ) -> tuple[Network, list[np.ndarray], frozenset[int]]:
        found = dict.fromkeys(atom for goal in goals for atom in atoms(goal))
        linear = [atom for atom in found if isinstance(atom, Compare)]
        build = Builder(self.network)
        neurons: dict[Formula, int] = {TRUE: ZERO}
        if linear:
            layer = self._atom_layer(regions, [atom.sum for atom in linear])
            neurons |= zip(linear, build.neurons(Tensor(np.arange(layer.size), layer)), strict=True)

        def neuron(formula: Formula) -> int:
            """Add a neuron that is at most zero where the formula is true."""
            if formula not in neurons:
                assert isinstance(formula, AllOf | AnyOf)
                parts = Tensor(np.array(list(map(neuron, formula.parts))))
                sign = 1.0 if isinstance(formula, AllOf) else -1.0
                largest = build.largest(build.rescale(parts, sign, roundings=0))
                neurons[formula] = int(build.neurons(build.rescale(largest, sign, roundings=0)))
            return neurons[formula]

        pairs = [np.array([(neuron(p), ZERO) for p in conjuncts(goal) or [TRUE]]) for goal in goals]
        parts = {part for goal in goals for part in conjuncts(goal)}
        return build.network(), pairs, frozenset(neurons[p] for p in parts if not reads_outputs(p))

    def _atom_layer(self, regions: Regions, sums: list[Sum]) -> Affine:
        """Add a layer of sums, each scaled to vary by about 1 so that they can be compared."""
        reads = np.full((len(sums), max(len(each.terms) for each in sums)), ZERO)
        weights, bias = np.zeros(reads.shape), np.array([[float(each.constant)] for each in sums])
        for row, each in enumerate(sums):
            for tap, (variable, weight) in enumerate(each.terms):
                reads[row, tap], weights[row, tap] = self.neuron_of(variable), weight
        shape = _SAMPLES, self.network.inputs
        points = np.random.default_rng(0).uniform(regions.low, regions.high, shape)
        values = evaluate(self.network, points, reads.ravel()).reshape(-1, *reads.shape)
        terms = np.nan_to_num(values * weights)
        spread = terms.sum(axis=2).std(axis=0) + 1e-3 * np.abs(terms).mean(axis=0).sum(axis=1)
        scale = 1 / np.where(spread > 1e-20, spread, np.abs(weights).max(axis=1))[:, None]
        return Affine(reads, (weights * scale)[:, None], bias * scale, np.abs(bias * scale), 2)


def _shared_rules(goals: list[Formula], inputs: int) -> np.ndarray:
    shared = [
        part.sum
        for part in conjuncts(goals[0])
        if isinstance(part, Compare) and all(part in conjuncts(goal) for goal in goals)
    ]
    rules = np.zeros((len(shared), inputs + 1))
    for rule, each in zip(rules, shared, strict=True):
        for variable, weight in each.terms if not reads_outputs(each) else ():
            assert isinstance(variable, Input)
            rule[variable.index], rule[-1] = weight, each.constant
    return rules[rules.any(axis=1)]


def _sharpened(
    atom: Compare, box: Region, limits: Callable[[object], tuple[float, float]]
) -> Formula:
    """What exact arithmetic can tell, before rounding is allowed for."""
    terms, constant = atom.sum.terms, atom.sum.constant
    if len(terms) == 1 and inf not in map(abs, ends := limits(terms[0][0])):
        truths = {RELATIONS[atom.relation](Fraction(e) * terms[0][1] + constant, 0) for e in ends}
        if len(truths) == 1:
            return TRUE if truths.pop() else FALSE
    if all(isinstance(v, Input) and box.whole[v.index] and w.denominator == 1 for v, w in terms):
        step = constant // 1 + 1 if atom.relation == "<" else -(-constant // 1)
        return Compare(replace(atom.sum, constant=Fraction(step)), "<=")
    return atom
