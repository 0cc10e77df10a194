"""Counterexamples and minima by branch and bound, with the library as the last word."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import (
    Compare,
    Formula,
    Output,
    Sum,
    atoms,
    reads_outputs,
)
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verification.points import about_inputs, find_row, plain_row
from fuzzer.verification.trees.cases import Case, cases, first_match, first_of_cases
from fuzzer.verification.trees.grid import Grid
from fuzzer.verification.trees.needs import Limit, Needs
from fuzzer.verification.trees.screening import screened
from fuzzer.verification.trees.search import Search

_MOST_LOOSE_TRIES = 200
_MOST_CASES = 64
_MOST_MISSES = 2


@dataclass
class Brancher:
    grid: Grid
    run: Callable[[np.ndarray], np.ndarray]
    """The library's outputs for one row."""
    deadline: Deadline
    loose_tries: int = 0
    """How many boxes were tried for formulas that the needs do not capture."""

    def compile(self, region: Region) -> None:
        """Search one row, so that Numba loads its kernels."""
        row = plain_row(region)
        next(self._pieces(region.within(np.fmin(row, np.inf), np.fmax(row, -np.inf))), None)

    def find(self, region: Region, formula: Formula) -> np.ndarray | None:
        """A row of which the formula is true; None if it is proved that there is none."""
        return first_match(region, formula, self._first_row)

    def nearest_misses(self, region: Region, formula: Formula) -> Iterator[np.ndarray]:
        """For a formula that no row meets: rows at which its outputs come close to meeting it."""
        region, rest = region.narrowed(formula)
        needs = Needs(self.grid.ensemble, region)
        compared = [a for a in atoms(rest) if isinstance(a, Compare) and reads_outputs(a)]
        for atom in compared[:_MOST_MISSES] if not (region.is_empty or region.varied) else ():
            weights = {f.index: float(w) for f, w in atom.sum.terms if isinstance(f, Output)}
            search = Search(self.grid, region, [Limit(needs.weights(weights), np.inf)])
            if (box := search.lowest_box()) is not None:
                yield plain_row(box)

    def minimum(
        self, region: Region, condition: Formula, term: Sum
    ) -> tuple[float, np.ndarray | None, bool] | None:
        """A proved bound, the best row, and whether the search ended. None unless the term is an
        output that one margin decides, or its negative, and the condition has few cases."""
        ensemble, (output, weight) = self.grid.ensemble, term.terms[0]
        is_plain = len(term.terms) == 1 and abs(weight) == 1 and not term.constant
        if not (isinstance(output, Output) and is_plain and ensemble.link.is_curve):
            return None
        if ensemble.link.decides and output.index == ensemble.output_count - 1:
            return None
        pending = list(islice(cases(ensemble, region, condition, self.deadline), _MOST_CASES + 1))
        if len(pending) > _MOST_CASES:
            return None
        needs, side = Needs(ensemble, region), int(weight)
        weights = needs.weights({output.index: side})
        least, best, unsearched = np.inf, None, np.inf
        while pending and unsearched == np.inf:
            case = pending.pop()
            search = Search(self.grid, case.region, [Limit(weights, least), *case.needs])
            try:
                for box, total in search.boxes(self.deadline):
                    if total < least and (row := self._settle(box, case)) is not None:
                        least, best = total, row
                        search.tighten(np.nextafter(least, -np.inf))
            except OutOfTime:
                unsearched = -np.inf if pending else search.bound
        if best is None and unsearched == np.inf:
            return np.inf, None, True
        margin = max(min(least, unsearched) - needs.error(weights), min(ensemble.span @ weights[0]))
        value = side * ensemble.link.envelope(np.array(side * margin), -side, ensemble.dtype)
        return float(value), best, unsearched == np.inf

    def _first_row(self, region: Region, formula: Formula) -> np.ndarray | None:
        formula = screened(self.grid, region, formula)
        found = cases(self.grid.ensemble, region, formula, self.deadline)
        return first_of_cases(found, self._attempts)

    def _attempts(self, case: Case) -> Iterator[np.ndarray | None]:
        search = Search(self.grid, case.region, case.needs, case.rising)
        return (self._settle(box, case) for box, _ in search.boxes(self.deadline))

    def _settle(self, box: Region, case: Case) -> np.ndarray | None:
        """Look for a row that the library confirms, as the needs admit a little too much."""
        formula, row = case.formula, self._candidate(box, case)
        if row is None or not reads_outputs(formula):
            return row
        if evaluate(formula, row[None], self.run(row)[None]).holds[0]:
            return row
        for piece in self._pieces(box):
            if (row := self._candidate(piece, case)) is not None:
                row = find_row(piece, formula, self.deadline, self.run(row))
            if row is not None:
                return row
        return None

    def _candidate(self, box: Region, case: Case) -> np.ndarray | None:
        self.loose_tries += not case.is_tight
        if self.loose_tries > _MOST_LOOSE_TRIES:
            raise Undecided("branch and bound cannot express the formula")
        return find_row(box, about_inputs(case.formula), self.deadline)

    def _pieces(self, box: Region) -> Iterator[Region]:
        """Cut a box into pieces on which the outputs are constant."""
        every_tree = np.ones((2, len(self.grid.ensemble.base)))
        every_tree[1] = bool(box.varied)
        search = Search(self.grid, box, [Limit(every_tree, np.inf)])
        return (piece for piece, _ in search.boxes(self.deadline))
