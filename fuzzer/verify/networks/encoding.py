"""From a formula over a region to problems: one per box, with the formula as further layers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from math import inf

import numpy as np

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
    with_atoms,
)
from fuzzer.properties.region import Region
from fuzzer.verify.networks.bounds import Bounder
from fuzzer.verify.networks.builder import Builder, Tensor
from fuzzer.verify.networks.evaluation import evaluate
from fuzzer.verify.networks.network import ZERO, Affine, Network
from fuzzer.verify.networks.problem import Problem, Undecidable
from fuzzer.verify.networks.regions import Regions
from fuzzer.verify.networks.softmax import Softmax, on_logits

_MOST_CASES = 256
_SAMPLES = 16
Confirm = Callable[[Region, np.ndarray], np.ndarray | None]


def covering(region: Region) -> Regions:
    """All that the model can be given for the region's rows, once they are cast to float32."""
    if region.missing.any():
        raise Undecidable("an input may be missing, and a network then gives NaN")
    with np.errstate(over="ignore"):
        low = np.minimum(region.low, region.low.astype(np.float32))
        high = np.maximum(region.high, region.high.astype(np.float32))
    if not np.isfinite(high - low).all():
        raise Undecidable("an input has no finite limits")
    box, free = Regions.boxes(low, high), np.flatnonzero(region.low < region.high)
    for ball in region.balls:
        centre = box.centre[0].copy()
        centre[ball.columns] = ball.centre
        if np.isin(free, ball.columns).all() and box.contain(centre).all():
            cast = np.linalg.norm(np.maximum(-low, high), ball.norm) * 2.0**-23
            return Regions.balls(centre, ball.radius + cast, ball.norm, low, high)
    return box


def nearest_row(region: Region, point: np.ndarray) -> np.ndarray:
    """A row near the point that the model's dtypes hold exactly, where the region has one."""
    point = np.clip(np.where(region.whole, np.rint(point), point), region.low, region.high)
    inward = (region.low + region.high) / 2
    for ball in region.balls:
        inward[ball.columns], steps = ball.centre, point[ball.columns] - ball.centre
        steps *= min(1, ball.radius * (1 - 1e-6) / (np.linalg.norm(steps, ball.norm) or 1))
        point[ball.columns] = ball.centre + np.where(
            region.whole[ball.columns], np.trunc(steps), steps
        )
    near = point.astype(np.float32)
    is_further = abs(near - inward) > abs(point - inward)
    near = np.where(is_further, np.nextafter(near, inward.astype(np.float32)), near)
    is_wide = np.concatenate([np.full(s.size, s.dtype != "float32") for s in region.domain.inputs])
    is_wide = np.r_[is_wide, is_wide[list(region.varied)]]
    return np.where(is_wide | (near < region.low) | (near > region.high), point, near)


class Encoder:
    def __init__(
        self, network: Network, outputs: Mapping[int, int], softmaxes: list[Softmax]
    ) -> None:
        """`outputs` gives the cell behind each `Output` that formulas will read."""
        self.network, self._outputs, self._softmaxes = network, outputs, softmaxes
        self._bounder = Bounder(network)

    def problems(self, region: Region, violation: Formula, confirm: Confirm) -> Iterator[Problem]:
        """The violation is impossible if no problem has a solution."""
        for box, cases in _cases(region, violation):
            regions = covering(box)
            goals = self.relaxed(box, regions, cases)
            if goals:
                network, cells, constraints = self._encode(regions, goals)
                accept = lambda point, box=box: confirm(box, point)  # noqa: E731
                yield Problem(network, regions, cells, box.whole, accept, 0.0, constraints)

    def cell_of(self, variable: object) -> int:
        assert isinstance(variable, Input | Output)
        return 1 + variable.index if isinstance(variable, Input) else self._outputs[variable.index]

    def relaxed(self, box: Region, regions: Regions, cases: list[Formula]) -> list[Formula]:
        """Cases that are true wherever those are, with only linear `<` and `<=` over cells."""
        ends: list[np.ndarray] = []

        def limits(variable: object) -> tuple[float, float]:
            if isinstance(variable, Input):
                return box.low[variable.index], box.high[variable.index]
            if not ends:
                cells = np.array(list(self._outputs.values()))
                low, high = self._bounder.enclose(regions, cells)
                ends.append(np.zeros((max(self._outputs) + 1, 2)))
                ends[0][list(self._outputs)] = np.c_[low[0], high[0]]
            assert isinstance(variable, Output)
            return ends[0][variable.index, 0], ends[0][variable.index, 1]

        def relax(atom: Atom) -> Formula:
            if isinstance(atom, Missing):
                return FALSE if atom.expected else TRUE
            if not atom.sum.is_linear:
                return TRUE
            if atom.relation in ("==", "!="):
                join, relation = (all_of, "<=") if atom.relation == "==" else (any_of, "<")
                return join(relax(Compare(atom.sum.times(sign), relation)) for sign in (1, -1))
            if (changed := on_logits(atom, self._softmaxes, limits)) is not None:
                return changed
            return _sharpened(atom, box, limits)

        return list(disjuncts(any_of(with_atoms(case, relax) for case in cases)))

    def _encode(
        self, regions: Regions, goals: list[Formula]
    ) -> tuple[Network, list[np.ndarray], frozenset[int]]:
        found = dict.fromkeys(atom for goal in goals for atom in atoms(goal))
        linear = [atom for atom in found if isinstance(atom, Compare)]
        build = Builder(self.network)
        cells: dict[Formula, int] = {TRUE: ZERO}
        if linear:
            layer = self._atom_layer(regions, [atom.sum for atom in linear])
            cells |= zip(linear, build.cells(Tensor(np.arange(layer.size), layer)), strict=True)

        def cell(formula: Formula) -> int:
            """One that is at most zero where the formula is true."""
            if formula not in cells:
                assert isinstance(formula, AllOf | AnyOf)
                parts = Tensor(np.array(list(map(cell, formula.parts))))
                sign = 1.0 if isinstance(formula, AllOf) else -1.0
                largest = build.largest(build.rescale(parts, sign, roundings=0))
                cells[formula] = int(build.cells(build.rescale(largest, sign, roundings=0)))
            return cells[formula]

        pairs = [np.array([(cell(p), ZERO) for p in conjuncts(goal) or [TRUE]]) for goal in goals]
        parts = {part for goal in goals for part in conjuncts(goal)}
        return build.network(), pairs, frozenset(cells[p] for p in parts if not reads_outputs(p))

    def _atom_layer(self, regions: Regions, sums: list[Sum]) -> Affine:
        """Each sum is scaled to vary by about 1, so that they can be compared."""
        reads = np.full((len(sums), max(len(each.terms) for each in sums)), ZERO)
        weights, bias = np.zeros(reads.shape), np.array([[float(each.constant)] for each in sums])
        for row, each in enumerate(sums):
            for tap, (variable, weight) in enumerate(each.terms):
                reads[row, tap], weights[row, tap] = self.cell_of(variable), weight
        shape = _SAMPLES, self.network.inputs
        points = np.random.default_rng(0).uniform(regions.low, regions.high, shape)
        values = evaluate(self.network, points, reads.ravel()).reshape(-1, *reads.shape)
        terms = np.nan_to_num(values * weights)
        spread = terms.sum(axis=2).std(axis=0) + 1e-3 * np.abs(terms).mean(axis=0).sum(axis=1)
        scale = 1 / np.where(spread > 1e-20, spread, np.abs(weights).max(axis=1))[:, None]
        return Affine(reads, (weights * scale)[:, None], bias * scale, np.abs(bias * scale), 2)


def _cases(region: Region, violation: Formula) -> list[tuple[Region, list[Formula]]]:
    """Multiply out the disjunctions while the cases stay few, and group the cases by box."""
    region, rest = region.narrowed(violation)
    cases: list[Formula] = [TRUE]
    for part in sorted(conjuncts(rest), key=lambda part: not reads_outputs(part)):
        options = disjuncts(part)
        is_few = len(cases) == 1 or len(cases) * len(options) <= _MOST_CASES
        cases = [all_of([case, each]) for case in cases for each in (options if is_few else [part])]
    boxes: dict[bytes, tuple[Region, list[Formula]]] = {}
    for box, case in map(region.narrowed, cases):
        if case != FALSE:
            key = b"".join(each.tobytes() for each in (box.low, box.high, box.missing))
            boxes.setdefault(key, (box, []))[1].append(case)
    return list(boxes.values())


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
