"""Branch and bound over boxes of bins, a batch at a time, with the library as the last word."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Formula, reads_outputs
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, Undecided, WithinRounding
from fuzzer.verification.perceptrons.bins import Bins
from fuzzer.verification.perceptrons.bounds import Bounds
from fuzzer.verification.perceptrons.pruning import Pruned, Pruner
from fuzzer.verification.perceptrons.reading import Perceptron
from fuzzer.verification.points import about_inputs, find_row
from fuzzer.verification.trees.cases import Case, cases, first_match, first_of_cases

_MOST_BOXES, _VALUES_AT_ONCE = 128, 2**20
_MOST_WAITING, _DEEPEST, _MOST_UNRESOLVED, _MOST_MISSES = 512, 7, 4, 200
_RELUCTANCE = 4
"""A bin is cut up only if that is worth this many times the best split between bins."""


@dataclass
class Searcher:
    model: Perceptron
    run: Callable[[np.ndarray], np.ndarray]
    """The library's outputs for one row."""
    deadline: Deadline
    tightest: list[np.ndarray] = field(default_factory=list)
    """The rows at which the first bound of each case was least."""
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def find(self, region: Region, formula: Formula) -> np.ndarray | None:
        """A row of which the formula is true; None if it is proved that there is none."""
        with np.errstate(all="ignore"):
            return first_match(region, formula, self._first_row)

    def _first_row(self, region: Region, formula: Formula) -> np.ndarray | None:
        if region.is_empty:
            return None
        self.model.tables.cover(region)
        bins = Bins(self.model, region)
        everything = np.ones((1, len(bins.column)), bool)
        ends = np.stack([self._span(bins, everything, copy) for copy in range(len(bins.copies))])
        model = replace(self.model, span=np.stack([ends[:, 0].min(0), ends[:, 1].max(0)]))

        def attempts(case: Case) -> Iterator[np.ndarray | None]:
            if not reads_outputs(case.formula):
                return iter([find_row(case.region, case.formula, self.deadline)])
            model.tables.cover(case.region)
            own = bins if case.region is region else Bins(model, case.region)
            return _Walk(self, case).attempts(own, 0)

        return first_of_cases(cases(model, region, formula, self.deadline), attempts)

    def _span(self, bins: Bins, everything: np.ndarray, copy: int) -> np.ndarray:
        bounds, units = Bounds(bins, everything, copy), np.eye(len(self.model.error))
        ends = []
        for form in map(bounds.below, np.vstack([units, -units])):
            ends.append(form.constant[0] + bins.least_of(everything, form.values).sum())
            self.tightest.append(bins.least[_best_bins(bins, everything, form.values)[0]])
        if not np.isfinite(ends).all() or max(map(abs, ends)) > np.finfo(self.model.dtype).max / 4:
            raise Undecided("the model's sums may overflow. Give each column its limits")
        return np.reshape(ends, (2, -1)) * [[1], [-1]]


class _Walk:
    """The search of one case."""

    def __init__(self, searcher: Searcher, case: Case) -> None:
        self._searcher, self._case = searcher, case
        self._misses = self._unresolved = 0

    def attempts(self, bins: Bins, depth: int) -> Iterator[np.ndarray | None]:
        """Search the bins' whole region. Boxes that need finer bins wait until there are many."""
        pruner, neurons = Pruner(bins, self._case), len(bins.model.layers[0][1])
        cost = 4 * len(bins.column) + 2 * len(bins.sources) * neurons
        size = int(np.clip(_VALUES_AT_ONCE // cost, 1, _MOST_BOXES))
        stack = [np.ones(len(bins.column), bool)]
        waiting: list[np.ndarray] = []
        while stack or waiting:
            self._searcher.deadline.check()
            if not stack or len(waiting) > _MOST_WAITING:
                yield from self._refined(bins, waiting.pop(), depth)
                continue
            pruned = pruner.prune(np.array(stack[-size:]))
            del stack[-size:]
            if not len(pruned.boxes):
                continue
            yield from self._candidates(bins, pruned, size)
            columns, is_coarse = _choices(bins, pruned)
            waiting += list(pruned.boxes[is_coarse])
            for box in pruned.boxes[columns < 0]:
                yield self._settle(bins.part(box))
            is_split = (columns >= 0) & ~is_coarse
            stack += list(_halves(bins, pruned, is_split, columns))
        if self._unresolved and not depth:
            raise self._doubt()

    def _refined(self, bins: Bins, box: np.ndarray, depth: int) -> Iterator[np.ndarray | None]:
        part = bins.part(box)
        if depth < _DEEPEST:
            model = replace(bins.model, tables=bins.model.tables.finer(part))
            yield from self.attempts(Bins(model, part), depth + 1)
            return
        for row in (part.low, part.high):
            yield self._confirmed(np.where(np.isfinite(row), row, np.nan))
        self._unresolved += 1
        if self._unresolved >= _MOST_UNRESOLVED:
            raise self._doubt()

    def _candidates(self, bins: Bins, pruned: Pruned, count: int) -> Iterator[np.ndarray | None]:
        """Try each box's best row and random ones: on the tables, and then on the library."""
        searcher, formula = self._searcher, self._case.formula
        boxes = np.resize(np.arange(len(pruned.boxes)), max(count, len(pruned.boxes)))
        noise = searcher.generator.random((len(boxes), len(bins.column)))
        noise *= np.append(0, np.geomspace(1e-4, 30, len(boxes) - 1))[:, None]
        chosen = _best_bins(bins, pruned.boxes[boxes], pruned.regrets[boxes] + noise)
        rows = bins.least[chosen]
        margins = [bins.model.margins(bins.sums[chosen[:, own]].sum(axis=1)) for own in bins.copies]
        outputs = np.hstack([bins.model.link.all_outputs(each) for each in margins])
        is_valid = bins.region.contains(rows) & evaluate(about_inputs(formula), rows).holds
        for row in rows[is_valid & evaluate(formula, rows, outputs).holds][:1]:
            yield self._confirmed(row)
        if not is_valid.any():  # An equation is seldom met by chance.
            part = bins.part(pruned.boxes[-1])
            if (row := find_row(part, about_inputs(formula), searcher.deadline)) is not None:
                yield self._confirmed(row, is_expected=False)

    def _confirmed(self, row: np.ndarray, is_expected: bool = True) -> np.ndarray | None:
        case, rows = self._case, row[None]
        if case.region.contains(rows)[0]:
            if evaluate(case.formula, rows, self._searcher.run(row)[None]).holds[0]:
                return row
            self._miss(is_expected)
        return None

    def _settle(self, part: Region) -> np.ndarray | None:
        """Decide a box in which the outputs are constant."""
        searcher, formula = self._searcher, self._case.formula
        if (row := find_row(part, about_inputs(formula), searcher.deadline)) is None:
            return None
        if (row := find_row(part, formula, searcher.deadline, searcher.run(row))) is None:
            self._miss(True)
        return row

    def _miss(self, counts: bool) -> None:
        self._misses += counts
        if self._misses > _MOST_MISSES:
            raise self._doubt()

    def _doubt(self) -> Undecided:
        if self._case.is_tight:
            return WithinRounding("the property comes within rounding error of being broken")
        return Undecided("branch and bound cannot express the formula")


def _best_bins(bins: Bins, boxes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """In each column of each box: the first bin with the least value."""
    is_best = boxes & ~(values > bins.least_of(boxes, values)[:, bins.column])
    return bins.least_of(is_best, np.arange(len(bins.column))).astype(int)


def _choices(bins: Bins, pruned: Pruned) -> tuple[np.ndarray, np.ndarray]:
    """Each box's column to split, or -1 if its outputs are constant; and whether it has one bin."""
    counts, is_wide = (
        bins.counts(pruned.boxes),
        bins.counts(pruned.boxes & (bins.least < bins.most)),
    )
    can_split = (counts > 1) | (is_wide > 0)
    worth = (pruned.worth + 1e-12 * bins.is_used) / np.where(counts > 1, 1, _RELUCTANCE) * can_split
    columns = worth.argmax(axis=1)
    is_constant = ~(can_split & bins.is_used).any(axis=1)
    is_coarse = counts[np.arange(len(counts)), columns] == 1
    return np.where(is_constant, -1, columns), is_coarse & ~is_constant


def _halves(bins: Bins, pruned: Pruned, is_split: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Halve numbers by their order, and categories by their regret. The better halves come last."""
    boxes, regrets, columns = pruned.boxes[is_split], pruned.regrets[is_split], columns[is_split]
    worse, better = boxes.copy(), boxes.copy()
    for column in np.unique(columns).tolist():
        rows, own = np.flatnonzero(columns == column), slice(*bins.starts[column : column + 2])
        held, costs = boxes[rows, own], np.where(boxes[rows, own], regrets[rows, own], np.inf)
        is_named = column in bins.region.choices
        ranks = costs.argsort(axis=1).argsort(axis=1) if is_named else held.cumsum(axis=1) - 1
        half = held & (ranks < held.sum(axis=1, keepdims=True) // 2)
        has_best = np.take_along_axis(half, costs.argmin(axis=1)[:, None], axis=1)
        better[rows, own], worse[rows, own] = held & (half == has_best), held & (half != has_best)
    return np.vstack([worse, better])
