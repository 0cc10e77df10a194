"""Take out of boxes the bins that cannot meet a case's needs, and say where to split them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fuzzer.properties.bounds import may_hold
from fuzzer.properties.formula import Input, Variable, variables
from fuzzer.verification.perceptrons.bins import Bins
from fuzzer.verification.perceptrons.bounds import Bounds, Form
from fuzzer.verification.perceptrons.drops import Pairs
from fuzzer.verification.trees.calibration import Calibrated
from fuzzer.verification.trees.cases import Case
from fuzzer.verification.trees.needs import Curves, Drop, Limit, Shares, Table

Allows = Callable[[Sequence[np.ndarray]], np.ndarray]
"""Whether a need can be met, given a lower bound on each of its forms."""
_ALONE = 1e-3
"""The worth of splitting a column that only one form reads, whose least term is attained anyway."""
_SLACK, _TINY = 1e-13, 1e-300


@dataclass(frozen=True, eq=False)
class Pruned:
    boxes: np.ndarray
    regrets: np.ndarray
    """Per box and bin: how much it raises the bounds, as a share of their spread."""
    worth: np.ndarray
    """Per box and column: of splitting it."""


class Pruner:
    def __init__(self, bins: Bins, case: Case) -> None:
        self._bins, self._case = bins, case

    def prune(self, boxes: np.ndarray) -> Pruned:
        bins, kept, regrets = self._bins, boxes.copy(), np.zeros(boxes.shape)
        copies = [Bounds(bins, boxes, copy) for copy in range(len(bins.copies))]
        worth, spreads = np.zeros((len(boxes), len(bins.sources))), []
        for forms, allows in self._bounded(copies):
            leasts = [bins.least_of(boxes, form.values) for form in forms]
            mosts = [-bins.least_of(boxes, -form.most) for form in forms]
            bounds, highest, extras = [], [], []
            for form, least, most in zip(forms, leasts, mosts, strict=True):
                total = form.constant + least.sum(axis=1) - _SLACK * abs(least).sum(axis=1)
                extras.append(form.values - least[:, bins.column])
                bounds.append(total[:, None] + extras[-1])
                highest.append(form.constant + (most + form.gaps).sum(axis=1))
            kept &= allows(bounds)
            is_open = ~allows(highest)[:, None]
            for form, least, most, extra in zip(forms, leasts, mosts, extras, strict=True):
                scale = is_open / ((most - least + form.gaps).sum(axis=1, keepdims=True) + _TINY)
                regrets += np.where(boxes, extra, 0) * scale
                worth += form.gaps * scale
                spreads.append((most - least) * scale)
        is_shared = sum(spread > _SLACK * 100 for spread in spreads) > 1
        worth += sum(spreads) * np.where(is_shared, 1, _ALONE)
        for need in self._case.needs:
            if isinstance(need, Drop):
                possible, more = self._pairs.judge(need, boxes, copies)
            elif isinstance(need, Table):
                possible, more = self._table(need, boxes)
            else:
                continue
            kept, worth = kept & possible[:, None], worth + more
        left = bins.counts(kept).all(axis=1)
        return Pruned(kept[left], np.nan_to_num(regrets[left]), np.nan_to_num(worth[left]))

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs(self._bins, self._case.rising)

    def _bounded(self, copies: Sequence[Bounds]) -> Iterator[tuple[list[Form], Allows]]:
        bins = self._bins
        for need in self._case.needs:
            if isinstance(need, Limit) and need.limit < np.inf:
                scales = np.zeros(len(bins.sources))
                scales[list(need.inputs)] = list(need.inputs.values())
                form = _of_inputs(np.stack([bins.least, bins.most]) * scales[bins.column])
                for weights, copy in zip(need.margins, copies, strict=False):
                    form = form + copy.below(weights) if weights.any() else form
                yield [form], _at_most(need.limit)
            elif isinstance(need, Drop) and bins.model.layers[1:]:
                # Where the rows lie far apart, this is tighter than the gradient between them.
                yield [copies[1].below(need.margins) + copies[0].below(-need.margins)], _at_most(0)
            elif isinstance(need, Shares):
                yield self._shares(need, copies[0])
            elif isinstance(need, Curves):
                yield self._curves(need, copies[need.copy])
        for ball in bins.region.balls:
            centre = np.full(len(bins.sources), np.nan)
            centre[ball.columns] = ball.centre
            centre = centre[bins.column]
            ends = np.stack([centre.clip(bins.least, bins.most), bins.least, bins.most])
            limit = ball.radius**ball.norm * (1 + 1e-9)
            yield [_of_inputs(abs(ends - centre) ** ball.norm)], _at_most(limit)

    def _shares(self, need: Shares, copy: Bounds) -> tuple[list[Form], Allows]:
        """Bound each margin's lead over that of the class which does most to meet the need."""
        weights, units = need.weights, np.eye(len(need.weights))
        pivot = int(weights.argmin())
        others = [n for n in np.flatnonzero(weights).tolist() if n != pivot]
        signs = np.sign(weights)

        def allows(bounds: Sequence[np.ndarray]) -> np.ndarray:
            terms = [weights[n] * np.exp(signs[n] * b) for n, b in zip(others, bounds, strict=True)]
            return ~(np.sum(terms, axis=0) + weights[pivot] > 0)

        return [copy.below(signs[n] * (units[n] - units[pivot])) for n in others], allows

    def _curves(self, need: Curves, copy: Bounds) -> tuple[list[Form], Allows]:
        model, side = self._bins.model, need.side
        link = model.link
        assert isinstance(link, Calibrated)

        def allows(bounds: Sequence[np.ndarray]) -> np.ndarray:
            margins = (side * np.nan_to_num(each, nan=-np.inf) for each in bounds)
            shares = [link.share(n, each, -side, model.dtype) for n, each in enumerate(margins)]
            return side * np.sum(shares, axis=0) <= need.limit

        return [copy.below(side * unit) for unit in np.eye(len(link.members))], allows

    def _table(self, need: Table, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins, region = self._bins, self._bins.region
        low, high = bins.least_of(boxes, bins.least), -bins.least_of(boxes, -bins.most)
        read = sorted({each.index for each in variables(need.atom)})
        ends: dict[Variable, np.ndarray] = {
            Input(n): np.stack([low[:, n], high[:, n]]) for n in read
        }
        worth = np.zeros(low.shape)
        worth[:, read] = ((high - low) / (region.high - region.low + _TINY))[:, read]
        return may_hold(need.atom, ends), worth


def _of_inputs(values: np.ndarray) -> Form:
    """A sum of terms in the inputs, each of which lies among its bin's `values`."""
    values = np.nan_to_num(values)
    return Form(np.zeros(1), values.min(axis=0)[None], values.max(axis=0)[None])


def _at_most(limit: float) -> Allows:
    return lambda bounds: ~(bounds[0] > limit)
