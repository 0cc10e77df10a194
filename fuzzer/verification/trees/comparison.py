"""Find a row on which two ensembles differ by more than they may, or prove that there is none.

Each tree is paired with its counterpart, so a faithful export's differences are all near 0, and the
first bound proves it. A threshold that has moved leaves a sliver with a large difference.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, permutations, zip_longest

import numpy as np
from scipy.special import logit

from fuzzer.outputs.agreement import Agreement
from fuzzer.outputs.measures import ROUNDING
from fuzzer.properties.formula import TRUE
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.points import plain_row, random_rows
from fuzzer.verification.trees.ensemble import LEAF, Ensemble, Nodes, joined
from fuzzer.verification.trees.grid import Grid
from fuzzer.verification.trees.links import ROUNDINGS, Link
from fuzzer.verification.trees.needs import Limit
from fuzzer.verification.trees.search import Search

Confirm = Callable[[np.ndarray], np.ndarray | None]
"""Gives one of some rows on which the real models differ, if there is one."""

_INVERSES: dict[str, Callable[..., np.ndarray]] = {
    "identity": np.positive,
    "sigmoid": logit,
    "softmax": logit,  # Of the lead of one class over another.
    "exp": np.log,
}
_BLUR = 2 * ROUNDINGS * float(np.finfo(np.float32).eps)
"""Relative: what two curves, and reading them in float32, may add to a difference."""
_SAMPLED_BOXES, _ROWS_PER_BOX, _MOST_BOXES = 8, 32, 512
_NEAR = "the models may differ by about the tolerance, but no such row was found"
_LEVEL = "the class may change where the scores are nearly level, but no such row was found"
_EVEN = 1.01  # A slab whose steps are within this ratio is not split.


@dataclass(frozen=True)
class _Slab:
    """One way to drift, for rows whose margin in the first model lies from `low` to `high`."""

    margin: int
    side: int
    low: float
    high: float


class Comparison:
    def __init__(self, first: Ensemble, second: Ensemble, rule: Agreement, whole: Region) -> None:
        """It is `Undecided` if the two make their outputs in different ways."""
        self._width, self._rule, self._link = len(first.base), rule, Link(first.link.kind)
        are_plain = all(
            replace(each.link, divisor=1.0, pair=False, labels=()) == self._link
            for each in (first, second)
        )
        if not (are_plain and self._link.kind in _INVERSES and len(second.base) == self._width):
            raise Undecided("the two models do not turn their trees' sums into outputs alike")
        self._span = first.span / first.link.divisor
        self._errors = [each.error / each.link.divisor for each in (first, second)]
        self.grid = Grid(_with_differences(first, second), whole)

    def compile(self, region: Region) -> None:
        """Search once, so that Numba loads its kernels."""
        first = np.eye(self._width)[0]
        anything = self._limit(first, 0 * first, np.inf)
        next(Search(self.grid, region, [anything]).boxes(Deadline(np.inf)), None)

    def find(self, region: Region, confirm: Confirm, deadline: Deadline) -> np.ndarray | None:
        """A row that `confirm` accepts; None if it is proved that the models agree."""
        trial = _Trial(self.grid, region, confirm, deadline)
        for _ in self._steps_of(trial):
            if trial.row is not None:
                return trial.row
        if trial.doubt:
            raise Undecided(trial.doubt)
        return None

    def _steps_of(self, trial: "_Trial") -> Iterator[None]:
        """Settle needs, one after another, of which every disagreement meets some."""
        if self._rule.absolute is not None and self._link.kind == "softmax":
            # No probability moves by more than a quarter of the largest change in a lead.
            step = 4 * (self._rule.absolute.min() - _BLUR)
            for one, other in permutations(np.eye(self._width), 2):
                limit = self._allowance(one - other) - step
                trial.settle([self._limit(0 * one, one - other, limit)], _NEAR)
                yield
        elif self._rule.absolute is not None:
            slabs = [_Slab(n, s, *self._span[:, n]) for n in range(self._width) for s in (1, -1)]
            while slabs:
                needs, is_even = self._drift(slab := slabs.pop())
                if is_even:
                    trial.settle(needs, _NEAR)
                elif trial.sample(needs, 1):
                    middle = (slab.low + slab.high) / 2
                    halves = replace(slab, low=middle), replace(slab, high=middle)
                    slabs += sorted(halves, key=lambda each: -abs(each.low + each.high))
                yield
        if self._rule.cuts:
            for needs in self._flips(is_clear=True):
                trial.sample(needs, _SAMPLED_BOXES)
                yield
            for needs in self._flips(is_clear=False):
                trial.settle(needs, _LEVEL)
                yield

    def _drift(self, slab: _Slab) -> tuple[list[Limit], bool]:
        """The needs of a drift in a slab, and whether they could hardly be tighter in a part."""
        unit, error = np.eye(self._width)[slab.margin], self._errors[0][slab.margin]
        least, most = self._steps(slab, slab.low - error, slab.high + error)
        needs = [self._limit(0 * unit, -slab.side * unit, self._allowance(unit) - least)]
        if (slab.low, slab.high) != tuple(self._span[:, slab.margin]):
            needs.append(self._limit(unit, 0 * unit, slab.high + error))
            needs.append(self._limit(-unit, 0 * unit, error - slab.low))
        is_thin = slab.high - slab.low < max(4 * error, 1e-3 * np.ptp(self._span[:, slab.margin]))
        return needs, bool(
            is_thin or most <= _EVEN * least or least <= self._allowance(unit) >= most
        )

    def _steps(self, slab: _Slab, low: float, high: float) -> tuple[float, float]:
        """How far a margin must move to take its output past the tolerance: at least, anywhere
        from `low` to `high`, and at the end where that is furthest."""
        kind, rule = self._link.kind, self._rule
        ends = self._link.curve(np.array([low, high]))
        sizes = np.minimum(ends, 1 - ends) if kind == "sigmoid" else abs(ends)
        smallest = 0.0 if ends[0] < 0 < ends[1] else sizes.min()
        absolute, relative = rule.tolerance(slab.margin, self._width)
        tolerance = max(absolute, relative * smallest)
        tolerance -= _BLUR * (1 if kind == "sigmoid" else abs(ends).max() * (kind == "exp"))

        def steps(margins: np.ndarray, tolerances: np.ndarray | float) -> np.ndarray:
            with np.errstate(all="ignore"):
                moved = _INVERSES[kind](self._link.curve(margins) + slab.side * tolerances)
            return np.nan_to_num(slab.side * (moved - margins), nan=np.inf, posinf=np.inf)

        steepest = logit(np.clip(0.5 - slab.side * tolerance / 2, 0, 1))
        points = np.array([low, high, np.clip(steepest, low, high)])
        least = steps(points, tolerance).min() if tolerance > 0 else 0.0
        return least, steps(points[:2], np.maximum(absolute, relative * sizes)).max()

    def _flips(self, is_clear: bool) -> Iterator[list[Limit]]:
        """The needs of each change of class. Unless `is_clear`, either lead may be as low as 0."""
        units, rule, kind = np.eye(self._width), self._rule, self._link.kind
        assert rule.cuts
        is_contest = self._width > 1 and not rule.has_labels
        lead = max(ROUNDING, rule.min_margin)
        if kind == "identity" and rule.are_probabilities:  # Leads are measured in logarithms.
            rarest = min(1 / self._width, *rule.cuts, *(1 - cut for cut in rule.cuts))
            lead = -np.expm1(-lead) * rarest / 4
        cuts = np.array(rule.cuts)
        cuts = 2 * cuts - 1 if is_contest and kind == "identity" else _INVERSES[kind](cuts)
        if is_contest and (self._width > 2 or not rule.are_probabilities):
            cuts = 0 * cuts
        each = 2 * lead * is_clear
        for one, other in permutations(range(self._width) if is_contest else range(2), 2):
            sign = 1 if one > other else -1
            for weights in [units[one] - units[other]] if is_contest else sign * units:
                own, theirs = sign * cuts
                needs = [self._limit(0 * weights, weights, theirs - own - max(lead, 2 * each))]
                needs.append(self._limit(-weights, 0 * weights, -own - each))
                needs.append(self._limit(weights, weights, theirs - each))
                rest = np.delete(units, [one, other], axis=0) if is_contest else ()
                yield needs + [self._limit(unit - units[one], 0 * unit, 0) for unit in rest]

    def _allowance(self, weights: np.ndarray) -> float:
        return float(abs(weights) @ sum(self._errors))

    def _limit(self, own: np.ndarray, differences: np.ndarray, limit: float) -> Limit:
        """A limit on the first model's margins, and on the second's less the first's."""
        weights = np.append(own, differences)
        return Limit(np.stack([weights, 0 * weights]), max(limit, -1e300))


@dataclass
class _Trial:
    """Puts the boxes that meet some needs to the real models."""

    grid: Grid
    region: Region
    confirm: Confirm
    deadline: Deadline
    row: np.ndarray | None = None
    """One on which they differ."""
    doubt: str = ""

    def sample(self, needs: list[Limit], most: int) -> bool:
        """Try some rows of the first boxes, and say whether there is a box."""
        generator, is_met = np.random.default_rng(0), False
        for box in islice(self._boxes(needs), most):
            rows = np.vstack([plain_row(box), random_rows(box, TRUE, _ROWS_PER_BOX, generator)])
            self.row, is_met = self.confirm(rows[box.contains(rows)]), True
            if self.row is not None:
                break
        return is_met

    def settle(self, needs: list[Limit], doubt: str) -> None:
        """Try a row of every box on which both models are constant, unless they are too many."""
        if not self.sample(needs, _SAMPLED_BOXES) or self.row is not None or self.doubt:
            return
        every_tree = np.outer([1.0, 0.0], np.ones(len(self.grid.ensemble.base)))
        boxes = islice(self._boxes([*needs, Limit(every_tree, np.inf)]), _MOST_BOXES)
        rows = np.reshape(list(map(plain_row, boxes)), (-1, len(self.region.low)))
        is_valid = self.region.contains(rows)
        self.row = self.confirm(rows[is_valid])
        if len(rows) == _MOST_BOXES or not is_valid.all():
            self.doubt = doubt

    def _boxes(self, needs: list[Limit]) -> Iterator[Region]:
        return (box for box, _ in Search(self.grid, self.region, needs).boxes(self.deadline))


def _with_differences(first: Ensemble, second: Ensemble) -> Ensemble:
    """Give an ensemble whose margins are the first's, and then the second's less the first's."""
    width = len(first.base)
    if first.nodes.values.shape[1] != second.nodes.values.shape[1]:
        first, second = _with_vector_leaves(first), _with_vector_leaves(second)
    parts = [replace(e.nodes, values=e.nodes.values / e.link.divisor) for e in (first, second)]
    unused = np.zeros(1)
    zero = Nodes(np.array([LEAF]), unused, unused, unused, unused, 0 * first.nodes.values[:1])
    nodes, starts = joined([*parts, zero])
    by_margin: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, each in enumerate((first, second)):
        for root, margin in zip(each.roots + starts[side], each.feeds, strict=True):
            by_margin[margin][side].append(root)
    trees = [(starts[2], *tree) for tree in zip(first.roots, first.feeds, strict=True)]
    for margin, roots in by_margin.items():
        trees += [(*pair, width + margin) for pair in zip_longest(*roots, fillvalue=starts[2])]
    subtracted, roots, feeds = np.array(trees).T.copy()
    own, theirs = (each.base / each.link.divisor for each in (first, second))
    base = np.append(own, theirs - own)
    return Ensemble(nodes, roots, feeds, base, Link(), "float64", subtracted=subtracted)


def _with_vector_leaves(ensemble: Ensemble) -> Ensemble:
    nodes, width = ensemble.nodes, len(ensemble.base)
    if nodes.values.shape[1] == width:
        return ensemble
    trees = ensemble.roots.searchsorted(np.arange(len(nodes.column)), "right") - 1
    values = nodes.values * np.eye(width)[ensemble.feeds[trees]]
    return replace(ensemble, nodes=replace(nodes, values=values), feeds=0 * ensemble.feeds)
