"""The largest constant that matters for each clock in each location, which extrapolation keeps."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from fuzzer.verification.timed.language.network import Network
from fuzzer.verification.timed.language.syntax import Unsupported
from fuzzer.verification.timed.language.terms import Term, subterms, timed_atoms
from fuzzer.verification.timed.ranges import Ranges

_LOWER, _UPPER = _SIDES = 0, 1
_MOST_DIAGONALS = 5_000

Diagonal = tuple[int, int, int]
"""Two clocks and a bound on their difference, encoded as in a zone."""


class Precision(NamedTuple):
    """What extrapolation must keep apart."""

    lower: list[int]
    upper: list[int]
    """By location and then clock; -1 where no constant matters."""
    diagonals: frozenset[Diagonal]

    def includes(self, other: "Precision") -> bool:
        return self.diagonals >= other.diagonals and all(
            map(operator.ge, self.lower + self.upper, other.lower + other.upper)
        )

    def exact(self) -> "Precision":
        """Make the bounds equal, so that extrapolation adds only valuations that behave alike."""
        both = list(map(max, self.lower, self.upper))
        return Precision(both, both, self.diagonals)


@dataclass
class _Limits:
    constants: dict[int, dict[tuple[int, int], int]] = field(default_factory=dict)
    """By location, then by side and clock."""
    diagonals: set[Diagonal] = field(default_factory=set)

    def admit(self, location: int, side: int, clock: int, constant: int) -> bool:
        """Raise a clock's bound in one location, and return whether it was lower."""
        known = self.constants.setdefault(location, {})
        if raised := constant > known.get((side, clock), -1):
            known[side, clock] = constant
        return raised


class Bounds:
    def __init__(self, network: Network, conditions: list[Term]) -> None:
        self._network = network
        updates = [edge.update for edge in network.edges]
        labels = [
            *(location.invariant for location in network.locations),
            *(edge.guard for edge in network.edges),
            *(edge.sync.channel for edge in network.edges if edge.sync),
        ]
        self._ranges = Ranges(network.memory, [*updates, *labels, *conditions])
        self._largest_resets: dict[int, int] = defaultdict(int)
        for term in subterms(*updates):
            for clock in self._ranges.clocks(term.args[0]) if term.op == "reset" else ():
                value = self._ranges.of(term.args[1])[1]
                self._largest_resets[clock] = max(self._largest_resets[clock], value)
        self._incoming = defaultdict(list)
        self._own = _Limits()
        # Priorities and broadcasts also ask whether a constraint fails.
        both_sides = network.prioritised
        for number, location in enumerate(network.locations):
            self._add(self._own, location.invariant, [number], both_sides)
        for edge in network.edges:
            listens = bool(edge.sync and edge.sync.kind.broadcast and not edge.sync.sends)
            self._add(self._own, edge.guard, [edge.source], both_sides or listens)
            self._incoming[edge.target].append((edge.source, set(_certain_resets(edge.update))))
        self._spread(self._own)
        self._model_only = self._precision(deepcopy(self._own))

    def precision(self, goal: Term, stay: Term) -> Precision:
        """The precision to test `goal` in each state, and to track `stay` over time."""
        if not (goal.timed or stay.timed):
            return self._model_only
        limits, everywhere = deepcopy(self._own), list(self._network.processes[0].locations)
        self._add_goal(limits, goal, everywhere)
        self._add(limits, stay, everywhere, both_sides=True)
        self._spread(limits)
        return self._precision(limits)

    def ceilings(self, precision: Precision) -> list[int]:
        """For each clock, the value above which nothing tells its values apart."""
        n, table = len(self._network.memory.clocks), precision.exact().lower
        return [max(self._largest_resets[clock], *table[clock::n]) for clock in range(n)]

    def _precision(self, limits: _Limits) -> Precision:
        # Resetting one clock turns a difference into a constraint on the other.
        needed: dict[int, int] = defaultdict(int)
        for i, j, bound in limits.diagonals:
            for clock, other in ((i, j), (j, i)):
                needed[clock] = max(needed[clock], abs(bound >> 1) + self._largest_resets[other])
        for location, side, clock in product(self._network.processes[0].locations, _SIDES, needed):
            limits.admit(location, side, clock, needed[clock])
        n = len(self._network.memory.clocks)
        tables = [[-1] * (n * len(self._network.locations)) for _ in _SIDES]
        for location, constants in limits.constants.items():
            for (side, clock), constant in constants.items():
                tables[side][location * n + clock] = constant
        return Precision(tables[_LOWER], tables[_UPPER], frozenset(limits.diagonals))

    def _add_goal(self, limits: _Limits, goal: Term, locations: list[int]) -> None:
        """Add a query's constants.

        In `P.here and x > 5`, the 5 matters only there and on the way there, so an observer's clock
        stays free elsewhere.
        """
        if goal.op == "bound":
            self._add(limits, goal, locations, both_sides=False)
        elif goal.timed:
            named = [part.args[1].data for part in goal.args if self._is_location_test(part)]
            for part in goal.args:
                self._add_goal(limits, part, named[:1] if named and goal.op == "and" else locations)

    def _is_location_test(self, term: Term) -> bool:
        match term:
            case Term(
                "==", (Term("load", (Term("const", _, variable),)), Term("const", _, number))
            ):
                process = variable - self._network.first_location_variable
                return process >= 0 and number in self._network.processes[process].locations
        return False

    def _add(self, limits: _Limits, term: Term, locations: list[int], both_sides: bool) -> None:
        for atom in timed_atoms(term):
            if atom.op != "bound":
                continue
            low, high = self._ranges.of(atom.args[2])
            for i, j in product(*map(self._ranges.clocks, atom.args[:2])):
                if i and j and i != j:
                    weak = not atom.data
                    self._add_diagonals(limits, i, j, range(2 * low + weak, 2 * high + 2, 2))
                elif i != j:
                    sides = _SIDES if both_sides else [_UPPER if i else _LOWER]
                    for location, side in product(locations, sides):
                        limits.admit(location, side, i or j, high if i else -low)

    def _add_diagonals(self, limits: _Limits, i: int, j: int, bounds: range) -> None:
        limits.diagonals |= {
            (i, j, bound) if i < j else (j, i, 1 - bound) for bound in bounds[: _MOST_DIAGONALS + 1]
        }
        if len(limits.diagonals) > _MOST_DIAGONALS:
            clocks = self._network.memory.clocks
            raise Unsupported(
                f"Over {_MOST_DIAGONALS:,} limits on clock differences, such as {clocks[i]} - "
                f"{clocks[j]}, cannot be checked. Narrow the variables that they are compared with."
            )

    def _spread(self, limits: _Limits) -> None:
        """Spread each constant to wherever it can be reached from without a reset of its clock."""
        known = [
            (constant, side, clock, location)
            for location, constants in limits.constants.items()
            for (side, clock), constant in constants.items()
        ]
        # With the largest first, each bound is raised at most once.
        for constant, side, clock, location in sorted(known, reverse=True):
            pending = [location]
            while pending:
                for source, resets in self._incoming[pending.pop()]:
                    if clock not in resets and limits.admit(source, side, clock, constant):
                        pending.append(source)


def _certain_resets(term: Term) -> Iterator[int]:
    if term.op == "reset" and term.args[0].op == "const":
        yield term.args[0].data
        yield from _certain_resets(term.args[1])
    elif term.op == "invoke":
        yield from _certain_resets(term.data.term)
    elif term.op == "if":
        yield from set(_certain_resets(term.args[1])) & set(_certain_resets(term.args[2]))
    elif term.op == "seq":
        for part in term.args:
            yield from _certain_resets(part)
            if _may_return(part):
                break


def _may_return(term: Term) -> bool:
    return term.op == "return" or any(map(_may_return, term.args))
