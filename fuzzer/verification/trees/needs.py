"""What a comparison needs of the margins, if the library's own outputs are to make it true.

Each need allows for rounding, so it admits a little too much. Running the library settles the rest.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import TypeAlias

import numpy as np

from fuzzer.properties.bounds import Ends, may_hold
from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import (
    RELATIONS,
    Compare,
    Input,
    Output,
    Variable,
    compare,
    reads_outputs,
    variables,
)
from fuzzer.properties.region import Region
from fuzzer.verification.trees.calibration import Calibrated
from fuzzer.verification.trees.links import ROUNDINGS, Scorer
from fuzzer.verification.trees.picks import Pick

_STEPS = np.linspace(0, 1, 257)
_MOST_ROUNDS = 40
_CURVE_STEPS = 4096
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Limit:
    """A weighted sum of margins and inputs is at most `limit`."""

    margins: np.ndarray
    """One row of weights for each copy of the model."""
    limit: float
    inputs: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Drop:
    """A weighted sum of margins, as the library adds it, is lower in the second copy.

    Rounding is monotone, so some tree's own part must be lower, and the others may make up for
    that by no more than `error`.
    """

    margins: np.ndarray
    error: float
    is_wobble: bool = False
    """Whether it moves the output the wrong way, so that only a calibrator's rounding can help."""


@dataclass(frozen=True)
class Curves:
    """One copy's calibrated probability, times `side`, is at most `limit`."""

    copy: int
    side: int
    limit: float


@dataclass(frozen=True, eq=False)
class Shares:
    """The sum of `weights * exp(margins)` of the first copy is at most 0."""

    weights: np.ndarray


@dataclass(frozen=True)
class Table:
    """A comparison of inputs that is not linear."""

    atom: Compare


Need: TypeAlias = Limit | Drop | Shares | Curves | Table
Options: TypeAlias = list[list[Need]]
"""All the needs of some option are met. With no option, the comparison cannot be true."""
ANYTHING: Options = [[]]


class Needs:
    def __init__(self, ensemble: Scorer, region: Region) -> None:
        self._ensemble, self._region, self._link = ensemble, region, ensemble.link
        self._width, self._outputs = len(ensemble.error), ensemble.output_count
        self._scores = self._outputs - self._link.decides
        self._epsilon = float(np.finfo(ensemble.dtype).eps)

    def of(self, atom: Compare) -> Options:
        if self._link.pick and self._reads_pick(atom):
            return self._picked(atom, self._link.pick)
        if self._link.labels and self._reads_pick(atom):
            read = [f.index for f, _ in atom.sum.terms if isinstance(f, Output)]
            labels = [index for index in read if index % self._outputs == self._scores]
            return self._classes(atom, labels) if len(labels) == len(atom.sum.terms) else ANYTHING
        if not atom.sum.is_linear:
            return self._curved(atom) if reads_outputs(atom) else [[Table(atom)]]
        inputs = {f.index: float(w) for f, w in atom.sum.terms if isinstance(f, Input)}
        outputs = {f.index: float(w) for f, w in atom.sum.terms if isinstance(f, Output)}
        if outputs and self._link.kind == "argmax":
            return ANYTHING if inputs else self._classes(atom, outputs)
        if atom.relation in ("==", "!="):
            relation = "<=" if atom.relation == "==" else "<"
            below, above = (self.of(Compare(atom.sum.times(s), relation)) for s in (1, -1))
            both = [one + other for one, other in product(below, above)]
            return both if atom.relation == "==" else below + above if outputs else ANYTHING
        constant, is_strict = float(atom.sum.constant), atom.relation == "<"
        if outputs and isinstance(self._link, Calibrated):
            return ANYTHING if inputs else self._calibrated(atom, outputs, self._link)
        if len(outputs) == 2 and not (inputs or constant or sum(outputs.values())):
            lower, higher = sorted(outputs, key=outputs.__getitem__, reverse=True)
            if (options := self._order(lower, higher, is_strict)) is not ANYTHING:
                return options
        if len(outputs) == 1 and not inputs and self._link.is_curve:
            return self._threshold(atom, *outputs.popitem())
        if not outputs or self._link.kind == "identity":
            return self._linear(inputs, outputs, constant, is_strict)
        if self._link.kind == "softmax" and not inputs and max(outputs) < self._outputs:
            return self._shares(outputs, constant, is_strict)
        return ANYTHING

    def of_change(self, atom: Compare) -> Options:
        """The needs of a comparison that is true of the first copy and false of the second."""
        if isinstance(self._link, Calibrated):
            (output, weight), *others = atom.sum.terms
            if others or not isinstance(output, Output) or atom.relation not in ("<", "<="):
                return ANYTHING
            return self._drops(self.weights({output.index: -np.sign(float(weight))})[0])
        options = self.of(atom)
        limit = options[0][0] if len(options) == 1 == len(options[0]) else None
        if not isinstance(limit, Limit) or limit.inputs or not limit.margins.any():
            return ANYTHING
        is_class = self._link.kind == "argmax" or (self._link.labels and self._reads_pick(atom))
        is_direct = atom.relation in ("<", "<=") and not is_class
        return [[self._drop(-limit.margins[0])]] if is_direct else ANYTHING

    def weights(self, outputs: Mapping[int, float]) -> np.ndarray:
        """The weights of the margins behind these outputs."""
        weights = np.zeros((2, self._width))
        for output, weight in outputs.items():
            margin, sign = self._link.source(min(output % self._outputs, self._scores - 1))
            weights[output // self._outputs, margin] += weight * sign
        return weights

    def error(self, weights: np.ndarray) -> float:
        return float((abs(weights) * self._ensemble.error).sum())

    def _reads_pick(self, atom: Compare) -> bool:
        read = (each.index for each in variables(atom) if isinstance(each, Output))
        return any(index % self._outputs == self._scores for index in read)

    def _picked(self, atom: Compare, pick: Pick) -> Options:
        """The needs of a comparison that `with_plain_picks` has made."""
        output = atom.sum.terms[0][0]
        sides = [compare(output, relation, 0.5) for relation in ("<", ">=")]
        if atom not in sides or not isinstance(output, Output):
            return ANYTHING
        is_picked = sides.index(atom) == pick.position
        threshold = pick.thresholds(self._ensemble.dtype)[not is_picked]
        if pick.is_on_margin:
            side = -1 if is_picked else 1
            weights = self.weights({output.index: side * pick.sign})
            return [[Limit(weights, side * threshold + self.error(weights))]]
        score = Output(output.index - self._scores + pick.position)
        implied = compare(score, ">=" if is_picked else "<", threshold)
        assert isinstance(implied, Compare)
        return self.of(implied)

    def _calibrated(self, atom: Compare, outputs: dict[int, float], link: Calibrated) -> Options:
        """The needs on the two outputs 1 - p and p, where p rises with every margin."""
        ensemble, constant = self._ensemble, float(atom.sum.constant)
        copy, *others = {index // self._outputs for index in outputs}
        if others:
            is_order = len(outputs) == 2 and not (constant or sum(outputs.values()))
            if is_order and max(outputs) - min(outputs) == self._outputs and atom.relation == "<":
                return self._drops(np.sign(self.weights(outputs)[1]))
            return ANYTHING
        first, second = (outputs.get(copy * self._outputs + n, 0.0) for n in range(2))
        ends = RELATIONS[atom.relation](np.array([first, second]) + constant, 0)
        if len(outputs) == 1 and ends[0] == ends[1]:
            return [[]] if ends[0] else []
        if first == second:
            return ANYTHING
        side = int(np.sign(second - first))
        slack = (abs(first) + abs(second) + abs(constant)) * (self._width + 8) * _EPSILON
        limit = (slack - first - constant) / abs(second - first)
        if self._width > 1:
            return [[Curves(copy, side, limit)]]
        weights = self.weights({copy * self._outputs + 1: side})
        most = _last_allowed(
            lambda sums: side * link.share(0, side * sums, -side, ensemble.dtype) <= limit,
            *np.sort(ensemble.span[:, 0] * side),
        )
        return [] if most is None else [[Limit(weights, most + self.error(weights))]]

    def _drops(self, signs: np.ndarray) -> Options:
        """The need that a calibrated probability, times `signs`, is lower in the second copy."""
        assert isinstance(self._link, Calibrated)
        drops = [self._drop(weights) for weights in np.diag(signs)]
        if self._link.wobbles:
            drops += [replace(each, margins=-each.margins, is_wobble=True) for each in drops]
        if self._width > 1:  # It adds no case, but leads to a fall that the others do not make up.
            drops.insert(0, self._drop(signs))
        return [[each] for each in drops]

    def _curved(self, atom: Compare) -> Options:
        """For a comparison that is not linear and reads one output: bounds on that output, from
        the parts of its range that intervals rule out."""
        read, region = set(variables(atom)), self._region
        output, *others = (each for each in read if isinstance(each, Output))
        if others or not self._link.is_curve:
            return ANYTHING
        margin, sign = self._link.source(output.index % self._outputs)
        least, most = np.sort(self._ensemble.span[:, margin] * sign)
        edges = self._link.curve(np.linspace(least, most, _CURVE_STEPS))
        edges = np.hstack([-np.inf, edges, np.inf])
        ends: dict[Variable, Ends] = {
            each: np.array([[region.low[each.index]], [region.high[each.index]]])
            for each in read
            if isinstance(each, Input)
        }
        allowed = may_hold(atom, ends | {output: np.stack([edges[:-1], edges[1:]])})
        options: Options = []
        for low, high in edges[np.flatnonzero(np.diff(allowed, prepend=0, append=0))].reshape(
            -1, 2
        ):
            limits = ((low, ">="), (high, "<="))
            sides = [compare(output, how, end) for end, how in limits if np.isfinite(end)]
            needs = [self.of(side) for side in sides if isinstance(side, Compare)]
            options += [list(chain(*choice)) for choice in product(*needs)]
        return options

    def _order(self, lower: int, higher: int, is_strict: bool) -> Options:
        """The need that one output is below another."""
        weights, link = self.weights({lower: 1, higher: -1}), self._link
        if abs(lower - higher) == self._outputs and is_strict:
            if link.is_curve:
                return [[self._drop(weights[1])]]
            rivals = np.delete(np.eye(self._width), lower % self._outputs, axis=0)
            return [[self._drop(weights[1] - weights[1].sum() * rival)] for rival in rivals]
        if self._ensemble.is_exact:
            return [[Limit(weights, -float(is_strict))]]
        is_across = lower // self._outputs != higher // self._outputs
        # Where a curve is flat, unequal margins give equal outputs.
        flatness = {"softmax": np.inf if is_across else 1, "identity": 0}.get(link.kind, np.inf)
        if link.kind == "sigmoid":
            steepest = 0 if link.pair and not is_across else abs(self._ensemble.span).max()
            flatness = 1 + np.exp(min(steepest / link.divisor, 100))
        if link.is_curve and is_strict:
            flatness = min(flatness, 2)
        blur = 2 * ROUNDINGS * self._epsilon * flatness
        if blur > 0.5:
            return ANYTHING
        return [[Limit(weights, self.error(weights) + 2 * blur * link.divisor)]]

    def _drop(self, weights: np.ndarray) -> Drop:
        return Drop(weights, 2 * self.error(weights) + 4 * ROUNDINGS * self._epsilon)

    def _threshold(self, atom: Compare, output: int, weight: float) -> Options:
        """Find how far the margin can go before the comparison must be false."""
        ensemble, side = self._ensemble, int(np.sign(weight))
        weights = self.weights({output: side})
        margin, sign = self._link.source(output % self._outputs)

        def may_hold(sums: np.ndarray) -> np.ndarray:
            values = self._link.envelope(side * sums, -side, ensemble.dtype)
            return RELATIONS[atom.relation](weight * values + float(atom.sum.constant), 0)

        high = _last_allowed(may_hold, *np.sort(ensemble.span[:, margin] * side * sign))
        if high is None:
            return []
        if ensemble.is_exact and high < np.inf:
            high = np.floor(high) - (not may_hold(np.floor([high]))[0])
        return [[Limit(weights, float(high) + self.error(weights))]]

    def _linear(
        self, inputs: dict[int, float], outputs: dict[int, float], constant: float, is_strict: bool
    ) -> Options:
        region, columns = self._region, list(inputs)
        weights = self.weights(outputs) / self._link.divisor
        scales = np.array([*inputs.values(), constant])
        if not outputs and region.whole[columns].all() and (scales == np.round(scales)).all():
            constant += is_strict
        sizes = np.append(np.maximum(abs(region.low), abs(region.high))[columns], 1)
        size = np.nan_to_num(sizes, posinf=0) @ abs(scales)
        size += (abs(weights) * abs(self._ensemble.span).max(axis=0)).sum()
        slack = self.error(weights) + size * (len(sizes) + 4) * _EPSILON
        return [[Limit(weights, slack - constant, inputs)]]

    def _shares(self, outputs: dict[int, float], constant: float, is_strict: bool) -> Options:
        """The needs on a softmax.

        Its outputs add up to 1, so the constant is one more weight on each.
        """
        weights = np.zeros(self._width)
        weights[list(outputs)] = list(outputs.values())
        if len(outputs) == 1 and not RELATIONS["<" if is_strict else "<="](
            weights.min() + constant, 0
        ):
            return []
        blur = 4 * self._ensemble.error.max() / self._link.divisor
        blur += (ROUNDINGS + self._width) * self._epsilon
        tiny = float(np.finfo(self._ensemble.dtype).tiny) * abs(weights).sum()
        return [[Shares(weights - blur * abs(weights) + constant - tiny)]]

    def _classes(self, atom: Compare, read: Iterable[int]) -> Options:
        """The needs on outputs that each name the class with the greatest score."""
        read, scores = sorted(read), self._link.class_weights(self._width)
        copies = [index // self._outputs for index in read]
        units = np.einsum("cd,km->ckdm", np.eye(2), scores)
        classes = np.array(list(product(range(len(scores)), repeat=len(copies))))
        outputs = np.zeros((len(classes), 2 * self._outputs))
        outputs[:, read] = np.take(self._link.labels or range(len(scores)), classes)
        options = []
        for winners in classes[evaluate(atom, outputs, outputs).holds].tolist():
            gaps = [
                units[copy, rival] - units[copy, winner]
                for copy, winner in zip(copies, winners, strict=True)
                for rival in range(len(scores))
                if rival != winner
            ]
            needs: list[Need] = [Limit(gap, self.error(gap)) for gap in gaps]
            if len(set(winners)) == 2:
                needs.append(self._drop((units[0, winners[0]] - units[0, winners[1]])[0]))
            options.append(needs)
        return options


def _last_allowed(
    allows: Callable[[np.ndarray], np.ndarray], low: float, high: float
) -> float | None:
    """Bisect for a value above all those from `low` to `high` that are allowed, if any is."""
    if not (ends := allows(np.array([low, high]))).any() or ends.all():
        return np.inf if ends.all() else None
    smallest = min(high - low, 1)
    for _ in range(_MOST_ROUNDS):
        sums = np.append(low + (high - low) * _STEPS[:-1], high)
        first_false = allows(sums).argmin()
        low, high = sums[first_false - 1], sums[first_false]
        if high - low <= _EPSILON * max(abs(high), smallest):
            break
    return float(high)
