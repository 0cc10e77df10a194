"""Tree ensembles in Z3: only the leaves that the region reaches, with bounds on every subtree."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import z3

from fuzzer.properties.evaluation import evaluate
from fuzzer.properties.formula import FALSE, Compare, Formula, Output, conjuncts, variables
from fuzzer.properties.region import Region, as_interval
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.smt import Solver, Term, number
from fuzzer.verification.trees.cases import changes
from fuzzer.verification.trees.ensemble import LEAF, Ensemble
from fuzzer.verification.trees.needs import (
    ANYTHING,
    Curves,
    Drop,
    Limit,
    Need,
    Needs,
    Options,
    Shares,
)
from fuzzer.verification.trees.picks import with_plain_picks


def find(
    ensemble: Ensemble,
    region: Region,
    formula: Formula,
    run: Callable[[np.ndarray], np.ndarray],
    deadline: Deadline,
) -> np.ndarray | None:
    """A row of which the formula is true; None if it is proved that there is none.

    The encoding allows for rounding. Where the library refutes a solution, Z3 is told the
    library's outputs for those leaves, and tries again.
    """
    if ensemble.link.pick:
        formula = with_plain_picks(formula, ensemble.output_count)
    region, formula = region.narrowed(formula)
    if formula == FALSE:
        return None
    outputs = z3.RealVector("y", ensemble.output_count * (1 + bool(region.varied)))
    solver = Solver(region, deadline, outputs)
    encoding = _Encoding(ensemble, solver)
    solver.add(solver.formula(formula, implied=encoding.implied))
    atoms = [part for part in conjuncts(formula) if isinstance(part, Compare)]
    solver.add(*map(encoding.options, changes(encoding.needs, atoms, ensemble.output_count)))
    told = set()
    while (row := solver.solve()) is not None:
        observed = run(row)
        if region.contains(row[None])[0] and evaluate(formula, row[None], observed[None]).holds[0]:
            return row
        if (path := z3.And(*encoding.path(row))).get_id() in told:
            raise Undecided(
                "the formula has a solution in real numbers, but none was found in floats"
            )
        told.add(path.get_id())
        values = [y == number(value) for y, value in zip(outputs, observed, strict=True)]
        solver.add(z3.Implies(path, z3.And(values)))
    return None


class _Encoding:
    def __init__(self, ensemble: Ensemble, solver: Solver) -> None:
        self._ensemble, self._nodes, self._solver = ensemble, ensemble.nodes, solver
        self._region = region = solver.region
        self.needs = Needs(ensemble, region)
        self._columns = [each[0] for each in region.copies(np.arange(len(region.low))[None])]
        self._varies = ensemble.nodes.depends_on(region.varied)
        self._tree, self._test = cache(self._new_tree), cache(self._new_test)

    def implied(self, atom: Compare) -> Term:
        if atom.relation == "<" and (interval := as_interval(atom)):
            column, low, high = interval
            x = self._solver.inputs[column]
            return x >= number(low) if high == np.inf else x <= number(high)
        read = {each.index for each in variables(atom) if isinstance(each, Output)}
        options = self.needs.of(atom) if read else ANYTHING
        is_loose = options is ANYTHING or not atom.sum.is_linear
        is_tied = is_loose and self._ensemble.link.kind == "identity"
        return z3.And(self.options(options), *map(self._identity, read if is_tied else ()))

    def options(self, options: Options) -> Term:
        return z3.Or([z3.And(list(map(self._need, option))) for option in options])

    def path(self, row: np.ndarray) -> Iterator[Term]:
        """The tests that take this row to its leaves."""
        nodes = self._nodes
        for columns in self._columns:
            for node in self._ensemble.roots.tolist():
                while nodes.column[node] != LEAF:
                    column = columns[nodes.column[node]]
                    goes_left = self._sides(node, row[column], row[column], np.isnan(row[column]))[
                        0
                    ]
                    yield self._test(node, column) == goes_left
                    node = int((nodes.left if goes_left else nodes.right)[node])

    def _identity(self, output: int) -> Term:
        weights = self.needs.weights({output: 1})
        total = self._solver.outputs[output] * number(self._ensemble.link.divisor)
        size = (abs(weights) * abs(self._ensemble.span).max(axis=0)).sum()
        error = self.needs.error(weights) + size * np.finfo(float).eps
        return z3.Abs(total - self._margins(weights)) <= number(error)

    def _need(self, need: Need) -> Term:
        if isinstance(need, Limit):
            if need.limit == np.inf:
                return z3.BoolVal(True)
            inputs = [number(w) * self._solver.inputs[n] for n, w in need.inputs.items()]
            return z3.Sum([self._margins(need.margins), *inputs]) <= number(need.limit)
        if isinstance(need, Drop):
            pairs = zip(self._trees(need.margins, 0), self._trees(need.margins, 1), strict=True)
            steps = [second - first for first, second in pairs if not first.eq(second)]
            some_fall = z3.Or([step < 0 for step in steps])
            return z3.And(some_fall, z3.Sum([number(0), *steps]) < number(need.error))
        if isinstance(need, Curves):
            return z3.BoolVal(True)
        assert isinstance(need, Shares)
        # Z3 has no exponential. The largest negative term must at least make up its share.
        weights, units = (
            need.weights,
            np.eye(2 * len(need.weights)).reshape(-1, 2, len(need.weights)),
        )
        negative, divisor = np.flatnonzero(weights < 0), self._ensemble.link.divisor
        return z3.And(
            [
                z3.Or(
                    [
                        self._margins(units[n] - units[k])
                        <= number(
                            divisor * (np.log(-weights[k] * len(negative) / weights[n]) + 1e-9)
                        )
                        for k in negative
                    ]
                )
                for n in np.flatnonzero(weights > 0)
            ]
        )

    def _margins(self, weights: np.ndarray) -> Term:
        base = [number(each) for each in (weights * self._ensemble.base).ravel()]
        trees = (self._trees(weights[copy], copy) for copy in range(len(self._columns)))
        return z3.Sum([*base, *(tree for each in trees for tree in each)])

    def _trees(self, weights: np.ndarray, copy: int) -> list[Term]:
        by_tree = self._ensemble.weights_by_tree(weights)
        return [
            z3.Sum(
                [number(w) * self._tree(tree, n, copy) for n, w in enumerate(by_tree[tree]) if w]
            )
            for tree in np.flatnonzero(by_tree.any(axis=1)).tolist()
        ]

    def _new_tree(self, tree: int, place: int, copy: int) -> Term:
        """A variable for the number at that place in the tree's leaves."""
        self._solver.deadline.check()
        if copy and not self._varies[self._ensemble.roots[tree]]:
            return self._tree(tree, place, 0)
        nodes, region, columns = self._nodes, self._region, self._columns[copy]
        reached: list[tuple[int, int, Term]] = []  # A node, its parent here, and its condition.
        pending = [(int(self._ensemble.roots[tree]), 0, z3.BoolVal(True))]
        while pending:
            node, parent, path = pending.pop()
            sides = False, False
            if nodes.column[node] != LEAF:
                column = columns[nodes.column[node]]
                sides = self._sides(
                    node, region.low[column], region.high[column], region.missing[column]
                )
            left, right = int(nodes.left[node]), int(nodes.right[node])
            if sides[0] != sides[1]:
                pending.append((left if sides[0] else right, parent, path))
                continue
            if all(sides):
                test = self._test(node, column)
                pending.append((left, len(reached), z3.And(path, test)))
                pending.append((right, len(reached), z3.And(path, z3.Not(test))))
            reached.append((node, parent, path))
        ends = [
            (nodes.values[node, place],) * 2 if nodes.column[node] == LEAF else (np.inf, -np.inf)
            for node, _, _ in reached
        ]
        value = z3.FreshReal()
        for (_, parent, path), position in zip(
            reached[::-1], range(len(reached))[::-1], strict=True
        ):
            low, high = ends[position]
            ends[parent] = min(ends[parent][0], low), max(ends[parent][1], high)
            self._solver.add(z3.Implies(path, z3.And(value >= number(low), value <= number(high))))
        return value

    def _sides(self, node: int, low: float, high: float, may_miss: bool) -> tuple[bool, bool]:
        """Whether a value in that interval may go left, and whether one may go right."""
        nodes, left, right = self._nodes, False, False
        if low <= high and node in nodes.categories:
            left = any(low <= each <= high for each in nodes.categories[node])
            right = low < high or not left
        elif low <= high:
            left, right = low <= nodes.threshold[node], high > nodes.threshold[node]
        gap_left = nodes.gap_goes_left[node]
        return bool(left or (may_miss and gap_left)), bool(right or (may_miss and not gap_left))

    def _new_test(self, node: int, column: int) -> Term:
        nodes, x = self._nodes, self._solver.inputs[column]
        if node in nodes.categories:
            test = z3.Or([x == number(each) for each in nodes.categories[node]])
        else:
            end = np.clip(nodes.threshold[node], -1e300, 1e300)
            test = x <= number(np.floor(end) if self._region.whole[column] else end)
            if not self._region.whole[column]:
                # A real number just past the threshold would round back to it.
                self._solver.add(z3.Or(test, x >= number(np.nextafter(end, np.inf))))
        if not self._region.missing[column]:
            return test
        return z3.If(self._solver.gap(column), bool(nodes.gap_goes_left[node]), test)
