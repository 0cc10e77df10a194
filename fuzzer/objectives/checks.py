"""An objective as a list of checks, each of which is one way to fail."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from fuzzer.objectives import NON_FINITE, UNANSWERED, UNCHANGED, WRONG, Cause, Results, Run, Verdict
from fuzzer.objectives.comparison import Pair
from fuzzer.objectives.traits import traits_of
from fuzzer.outputs.measures import TINY, Gap
from fuzzer.targets.model import Model
from mutators.device import Array, Batch

T = TypeVar("T")


class Check(Protocol):
    @property
    def has_gradients(self) -> bool: ...

    def gap(self, results: Results) -> Gap: ...

    def cotangents(self, results: Results, chosen: Array) -> Iterator[tuple[int, Batch]]:
        """Give the cotangents by run, with zero in the rows that are not `chosen`."""

    def details(self, results: Results) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Clause:
    check: Check
    cause: str
    goal: str | None
    """The checks of one goal share a distance. One with none is only for unchanged seeds."""
    partner: int | None = None
    """The run whose input, or whose batch, is the rest of the finding."""
    details: dict[str, Any] = field(default_factory=dict)


class Checklist:
    """An objective that fails where any of its clauses does.

    If it `is_ranked`, each goal has a second, which goes on to the worst failure.
    """

    def __init__(
        self,
        model: Model,
        runs: Sequence[Run],
        clauses: Sequence[Clause],
        notes: Sequence[tuple[str, str]] = (),
        pairs: Sequence[Pair] = (),
        uncompared: Sequence[str] = (),
    ) -> None:
        """`uncompared` says of each output that no clause covers why that is."""
        self.pairs, self.uncompared = pairs, uncompared
        self.compared = list(dict.fromkeys(filter(None, self._quantities(clauses))))
        self.runs, self.clauses, self.notes = runs, clauses, notes
        self._is_ranked = ranked = traits_of(self).is_ranked
        self.device = model.device
        self.plain_goals = list(dict.fromkeys(each.goal for each in clauses if each.goal))
        self.goal_names = self.plain_goals + [f"margin: {g}" for g in self.plain_goals if ranked]
        self.has_gradients = any(each.check.has_gradients for each in clauses)
        self.is_pure = all(getattr(each.check, "is_pure", False) for each in clauses)
        causes = list(dict.fromkeys(each.cause for each in clauses))
        marks = np.random.default_rng(0).integers(1, 1 << 20, len(causes)).tolist()
        self._marks = dict(zip(causes, marks, strict=True))

    def judge(self, *results: Batch) -> Verdict:
        return Verdict(*self.compiled(self._judge)(results))

    def compiled(self, method: Callable[..., T]) -> Callable[..., T]:
        return self.device.compiled(method) if self.is_pure else method

    def _judge(self, results: Results) -> tuple[Array, ...]:
        xp, clauses, gaps = self.device.xp, self._applying(results), self.gaps(results)
        excesses, goals = [gap.excess for gap in gaps], [clause.goal for clause in clauses]
        by_cause = _combined(xp.maximum, [clause.cause for clause in clauses], excesses)
        signatures = sum((excess > 0) * self._marks[cause] for cause, excess in by_cause.items())
        by_goal = _combined(xp.maximum, goals, excesses)
        # A distance of zero would say that the search has arrived.
        distances = [xp.where(e > 0, 0.0, xp.clip(-e, TINY, None)) for e in by_goal.values()]
        margins = reduce(xp.maximum, (gap.margin for gap in gaps))
        if self._is_ranked:
            pushes = [xp.full_like(g.excess, np.inf) if g.push is None else g.push for g in gaps]
            distances += _combined(xp.minimum, goals, pushes).values()
        sizes = [gap.size for gap in gaps]
        sizes += [pair.largest_differences(results, self.device) for pair in self.pairs]
        by_name = _combined(xp.maximum, self._quantities(clauses), sizes)
        rows = [self.device.cast(by_name[name], "float32") for name in self.compared]
        differences = xp.stack(rows) if rows else None
        if rows and (void := _void(results)) is not None:
            differences = xp.where(void, -1.0, differences)
        return signatures != 0, xp.stack(distances, axis=1), signatures, margins, differences

    def _quantities(self, clauses: Sequence[Clause]) -> list[str | None]:
        """Name what each clause, and then each pair, measures for the report."""
        own = (each.goal and getattr(each.check, "quantity", None) for each in clauses)
        return [*own, *(pair.name for pair in self.pairs)]

    def _applying(self, results: Results) -> list[Clause]:
        """Give the clauses that have a goal, and for a seed also the others."""
        return [each for each in self.clauses if each.goal or UNCHANGED in results[0]]

    def gaps(self, results: Results) -> list[Gap]:
        """Measure each clause that applies."""
        xp, void = self.device.xp, _void(results)

        def checked(gap: Gap) -> Gap:
            is_void = xp.isnan(gap.excess) if void is None else xp.isnan(gap.excess) | void
            return gap._replace(excess=xp.where(is_void, -np.inf, gap.excess))

        return [checked(clause.check.gap(results)) for clause in self._applying(results)]

    def non_finite_cause(self, run: int, row: Batch) -> Cause:
        """Name the failure of a row for which that run's outputs are not finite."""
        return Cause(NON_FINITE)

    def cotangents(self, results: Results, goals: Array) -> Sequence[Batch]:
        return self.compiled(self._cotangents)(results, goals)

    def _cotangents(self, results: Results, goals: Array) -> Sequence[Batch]:
        cotangents: list[Batch] = [{} for _ in self.runs]
        for clause, chosen in self.closest(results, goals):
            for run, found in clause.check.cotangents(results, chosen):
                cotangents[run] |= {
                    name: cotangents[run].get(name, 0) + v for name, v in found.items()
                }
        return cotangents

    def closest(self, results: Results, goals: Array) -> Iterator[tuple[Clause, Array]]:
        """Give each clause, with the rows for whose goal it is the nearest to failing."""
        xp, clauses = self.device.xp, [each for each in self.clauses if each.goal]
        goals = goals % len(self.plain_goals)
        if len(clauses) == 1:
            yield clauses[0], goals == 0
            return
        excesses = [
            xp.where(goals == self.plain_goals.index(clause.goal), gap.excess, -np.inf)
            for clause, gap in zip(self._applying(results), self.gaps(results), strict=True)
            if clause.goal
        ]
        best = xp.argmax(xp.stack(excesses), axis=0)
        numbers = range(len(clauses)) if self.device.compiles else self.device.fetch(best)
        for number in np.unique(numbers).tolist():
            yield clauses[number], best == number

    def explain(self, row: Batch, results: Results) -> list[Cause]:
        return [self.cause(same, row, results) for same in self.failures(results).values()]

    def failures(self, results: Results) -> dict[str, list[tuple[Clause, float]]]:
        """Group the clauses that one row fails by their causes, with their margins."""
        found: dict[str, list[tuple[Clause, float]]] = {}
        gaps = self.compiled(self.gaps)(results)
        for clause, gap in zip(self._applying(results), gaps, strict=True):
            if self.device.fetch(gap.excess)[0] > 0:
                margin = float(self.device.fetch(gap.margin)[0])
                found.setdefault(clause.cause, []).append((clause, margin))
        return found

    def cause(
        self, failures: Sequence[tuple[Clause, float]], row: Batch, results: Results
    ) -> Cause:
        clause, margin = failures[0]
        details = clause.check.details(results) | clause.details
        details |= {"margin": margin} if margin > 0 else {}
        same = (each.goal for each in self.clauses if each.cause == clause.cause)
        goals = tuple({self.plain_goals.index(goal) for goal in same if goal})
        cause, run = Cause(clause.cause, details, goals), clause.partner
        return cause if run is None else self.runs[run].completed(cause, row, self.device)


def _void(results: Results) -> Array | None:
    """Mark the rows whose seeds give nothing to compare with."""
    void = results[-1].get(UNANSWERED)
    return void | results[-1][WRONG] if WRONG in results[-1] else void


def _combined(
    combine: Callable[[Array, Array], Array], keys: Sequence[str | None], values: Sequence[Array]
) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for key, value in zip(keys, values, strict=True):
        if key:
            found[key] = combine(found[key], value) if key in found else value
    return found
