"""What a comparison needs of the margins, if the library's own outputs are to make it true.

Each need allows for rounding, so it admits a little too much. Running the library settles the rest.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.links import ROUNDINGS

_STEPS = np.linspace(0, 1, 257)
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


@dataclass(frozen=True, eq=False)
class Shares:
    """The sum of `weights * exp(margins)` of the first copy is at most 0."""

    weights: np.ndarray


@dataclass(frozen=True)
class Table:
    """A comparison of inputs that is not linear."""

    atom: Compare


Need: TypeAlias = Limit | Drop | Shares | Table
Options: TypeAlias = list[list[Need]]
"""All the needs of some option are met. With no option, the comparison cannot be true."""
ANYTHING: Options = [[]]


class Needs:
    def __init__(self, ensemble: Ensemble, region: Region) -> None:
        self._ensemble, self._region, self._link = ensemble, region, ensemble.link
        self._width, self._outputs = len(ensemble.base), ensemble.output_count
        self._epsilon = float(np.finfo(ensemble.dtype).eps)

    def of(self, atom: Compare) -> Options:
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
        options = self.of(atom)
        limit = options[0][0] if len(options) == 1 == len(options[0]) else None
        if not isinstance(limit, Limit) or limit.inputs or not limit.margins.any():
            return ANYTHING
        is_direct = atom.relation in ("<", "<=") and self._link.kind != "argmax"
        return [[self._drop(-limit.margins[0])]] if is_direct else ANYTHING

    def weights(self, outputs: Mapping[int, float]) -> np.ndarray:
        """The weights of the margins behind these outputs."""
        weights = np.zeros((2, self._width))
        for output, weight in outputs.items():
            margin, sign = self._link.source(output % self._outputs)
            weights[output // self._outputs, margin] += weight * sign
        return weights

    def error(self, weights: np.ndarray) -> float:
        return float((abs(weights) * self._ensemble.error).sum())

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
        """Find by bisection how far the margin can go before the comparison must be false."""
        ensemble, side = self._ensemble, int(np.sign(weight))
        weights = self.weights({output: side})
        margin, sign = self._link.source(output % self._outputs)

        def may_hold(sums: np.ndarray) -> np.ndarray:
            values = self._link.envelope(side * sums, -side, ensemble.dtype)
            return RELATIONS[atom.relation](weight * values + float(atom.sum.constant), 0)

        low, high = np.sort(ensemble.span[:, margin] * side * sign)
        if not (ends := may_hold(np.array([low, high]))).any() or ends.all():
            return [[Limit(weights, np.inf)]] if ends.all() else []
        for _ in range(7):
            sums = np.append(low + (high - low) * _STEPS[:-1], high)
            first_false = may_hold(sums).argmin()
            low, high = sums[first_false - 1], sums[first_false]
        if ensemble.is_exact:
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

    def _classes(self, atom: Compare, copies: Iterable[int]) -> Options:
        """The needs on a model whose only output is the number of the greatest margin."""
        copies, units = sorted(copies), np.eye(2 * self._width).reshape(2, self._width, 2, -1)
        classes = np.array(list(product(range(self._width), repeat=len(copies))))
        outputs = np.zeros((len(classes), 2))
        outputs[:, copies] = classes
        options = []
        for winners in classes[evaluate(atom, outputs, outputs).holds].tolist():
            gaps = [
                units[copy, rival] - units[copy, winner]
                for copy, winner in zip(copies, winners, strict=True)
                for rival in range(self._width)
                if rival != winner
            ]
            needs: list[Need] = [Limit(gap, self.error(gap)) for gap in gaps]
            if len(set(winners)) == 2:
                needs.append(self._drop((units[0, winners[0]] - units[0, winners[1]])[0]))
            options.append(needs)
        return options
