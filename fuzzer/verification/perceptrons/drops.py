"""Whether a perceptron's margin can be lower in the second row of a pair.

The change is the gradient somewhere between the rows, times the change of the features. Rounding
is monotone, so it cannot lower a margin that every path of weights raises. Where paths disagree,
the net rise must pass the rounding.
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.verification.perceptrons.bins import Bins
from fuzzer.verification.perceptrons.bounds import Bounds, Neurons, hidden_layers
from fuzzer.verification.trees.needs import Drop


class Pairs:
    def __init__(self, bins: Bins, rising: int) -> None:
        """`rising` is a column that is greater in the second copy, or -1."""
        self._bins, self._rising, region = bins, rising, bins.region
        sources = bins.model.tables.features.sources
        self._features = np.flatnonzero(np.isin(sources, region.varied))
        self._columns = [copy[sources[self._features]] for copy in bins.copies]
        self._values = [each[:, self._features].toarray() for each in (bins.low, bins.high)]

    def judge(
        self, need: Drop, boxes: np.ndarray, copies: Sequence[Bounds]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each box may meet the need, and the worth of splitting each of its columns."""
        model, hidden = self._bins.model, []
        if model.layers[1:]:
            firsts = np.stack([each.first for each in copies])
            hidden = hidden_layers(model, np.stack([firsts[:, 0].min(0), firsts[:, 1].max(0)]))
        gradient = np.stack([need.margins[None]] * 2)
        paths = np.stack([need.margins[None] < 0, need.margins[None] > 0]) * 1.0
        unsteady = np.zeros((1, 1))
        for neurons, (weights, _) in zip(hidden[::-1], model.layers[::-1], strict=False):
            gradient, paths = _through(weights, gradient, paths)
            corners = gradient[:, None] * neurons.slopes
            gradient = np.stack([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])
            paths = paths * ((neurons.high > 0) | (model.activation != "relu"))
            unsteady = (gradient[1] - gradient[0]) / (neurons.high - neurons.low + 1e-300)
        gradient, paths = _through(model.layers[0][0][self._features], gradient, paths)
        change = self._changes(boxes)
        may_fall = ((change[1] > 0) & (paths[0] > 0)) | ((change[0] < 0) & (paths[1] > 0))
        least = (gradient[:, None] * change).min(axis=(0, 1)).sum(axis=1)
        error = need.error + 4 * self._errors(hidden) @ abs(need.margins)
        worth = np.zeros((len(boxes), len(self._bins.sources)))
        if hidden:
            worth = sum(each.blame(unsteady) for each in copies) + worth
            worth /= worth.sum(axis=1, keepdims=True) + 1e-300
        for columns in self._columns:
            worth[:, np.unique(columns)] += 0.25 * self._widths(boxes, np.unique(columns))
        return may_fall.any(axis=1) & ~(least > error), worth

    def _widths(self, boxes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Favour the copy whose column has more bins left."""
        counts = self._bins.counts(boxes)[:, columns]
        return counts / (counts + 1)

    def _changes(self, boxes: np.ndarray) -> np.ndarray:
        """Enclose how each varied feature changes, as [end, box, feature]."""
        ends, features = self._bins.ends(boxes, *self._values), np.arange(len(self._features))
        first, second = (ends[:, :, columns, features] for columns in self._columns)
        change = second - first[::-1]
        if self._rising < 0 or self._bins.region.missing[[self._rising, -1]].any():
            return change
        bins, tables = self._bins, self._bins.model.tables
        table = tables.whole[self._rising]
        table = table.at(~np.isnan(table.points))
        start = bins.least_of(boxes, bins.least)[:, self._rising]
        end = -bins.least_of(boxes, -bins.most)[:, -1]
        low, high = table.points.searchsorted(start), table.points.searchsorted(end)
        steps = np.diff(table.values, axis=0)
        is_listed = ~tables.features.has_between(self._rising, table.points)[:, None]
        for side, sign in enumerate((1, -1)):
            # Where no step goes the other way, the change is at least the smallest step.
            against = np.vstack([0 * table.values[0], (sign * steps < 0).cumsum(axis=0)])
            smallest = (sign * steps * is_listed)[low.min() : high.max()].min(
                axis=0, initial=np.inf
            )
            smallest = np.nan_to_num(smallest, posinf=0).clip(0, None)
            tight = sign * np.maximum(sign * change[side], smallest)
            change[side] = np.where(against[high] == against[low], tight, change[side])
        return change

    def _errors(self, hidden: list[Neurons]) -> np.ndarray:
        """The most by which rounding may move each margin in either row."""
        bins, model = self._bins, self._bins.model
        weights, bias = model.layers[0]
        sizes = (abs(bins.middle) + bins.radius) @ abs(weights)
        errors = model.rounding * (np.maximum.reduceat(sizes, bins.starts[:-1]).sum(0) + abs(bias))
        for neurons, (weights, bias) in zip(hidden, model.layers[1:], strict=True):
            errors = (neurons.slopes[1] * errors + 2 * model.rounding * neurons.size) @ abs(weights)
            errors += model.rounding * abs(bias)
        return errors


def _through(
    weights: np.ndarray, gradient: np.ndarray, paths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pull back a gradient's ends, and the numbers of paths that lower and that raise."""
    up, down = weights.T.clip(0, None), weights.T.clip(None, 0)
    return gradient @ up + gradient[::-1] @ down, paths @ (up > 0) + paths[::-1] @ (down < 0)
