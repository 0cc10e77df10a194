"""Counterexamples and minima by branch and bound, with the library as the last word."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import Formula, Input, Output, Sum, reads_outputs
from fuzzer.properties.region import Region
from fuzzer.verify.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verify.points import about_inputs, find_row, plain_row
from fuzzer.verify.trees.cases import Case, cases
from fuzzer.verify.trees.grid import Grid
from fuzzer.verify.trees.needs import Limit, Needs
from fuzzer.verify.trees.screening import screened
from fuzzer.verify.trees.search import Search

_MOST_LOOSE_TRIES = 200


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
        region, formula = region.narrowed(formula)
        formula = screened(self.grid, region, formula)
        for case in cases(self.grid.ensemble, region, formula, self.deadline):
            for box, _ in Search(self.grid, case.region, case.needs, case.rising).boxes(
                self.deadline
            ):
                if (row := self._settle(box, case)) is not None:
                    return row
        return None

    def minimum(
        self, region: Region, condition: Formula, term: Sum
    ) -> tuple[float, np.ndarray | None, bool] | None:
        """A proved bound, the best row, and whether the search ended. None unless the term is one
        output that a single margin decides, or its negative."""
        ensemble, (output, weight) = self.grid.ensemble, term.terms[0]
        is_plain = len(term.terms) == 1 and abs(weight) == 1 and not term.constant
        if isinstance(output, Input) or not (is_plain and ensemble.link.is_curve):
            return None
        assert isinstance(output, Output)
        needs, side = Needs(ensemble, region), int(weight)
        weights = needs.weights({output.index: side})
        least, best, bound, has_ended = np.inf, None, -np.inf, False
        try:
            pending = list(cases(ensemble, region, condition, self.deadline))
            while pending:
                case = pending.pop()
                search = Search(self.grid, case.region, [Limit(weights, least), *case.needs])
                try:
                    for box, total in search.boxes(self.deadline):
                        if total < least and (row := self._settle(box, case)) is not None:
                            least, best = total, row
                            search.tighten(np.nextafter(least, -np.inf))
                except OutOfTime:
                    bound = -np.inf if pending else search.bound
                    raise
            bound, has_ended = np.inf, True
        except OutOfTime:
            pass
        lowest = np.minimum(*(ensemble.span @ weights[0]))
        margin = max(min(least, bound) - needs.error(weights), lowest)
        value = side * ensemble.link.envelope(np.array(side * margin), -side, ensemble.dtype)
        return np.inf if margin == np.inf else float(value), best, has_ended

    def _settle(self, box: Region, case: Case) -> np.ndarray | None:
        """The needs admit a little too much, so look for a row that the library confirms."""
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
        """On each of them the outputs are constant."""
        every_tree = np.ones((2, len(self.grid.ensemble.base)))
        every_tree[1] = bool(box.varied)
        search = Search(self.grid, box, [Limit(every_tree, np.inf)])
        return (piece for piece, _ in search.boxes(self.deadline))
