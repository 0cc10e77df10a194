"""The largest constant that matters for each clock in each location, which extrapolation keeps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product

from fuzzer.verify.timed.language.network import Network
from fuzzer.verify.timed.language.syntax import Unsupported
from fuzzer.verify.timed.language.terms import Term, subterms, timed_atoms
from fuzzer.verify.timed.ranges import Ranges

LOWER, UPPER = 0, 1
_MOST_DIAGONALS = 5_000

Diagonal = tuple[int, int, int]
"""Two clocks and a bound on their difference, encoded as in a zone."""


@dataclass
class Limits:
    """What a set of constraints can tell apart."""

    constants: dict[tuple[int, int], int] = field(default_factory=dict)
    """By side and clock."""
    diagonals: set[Diagonal] = field(default_factory=set)

    def admit(self, side: int, clock: int, constant: int) -> bool:
        """Returns whether that was news."""
        if raised := constant > self.constants.get((side, clock), -1):
            self.constants[side, clock] = constant
        return raised

    def includes(self, other: "Limits") -> bool:
        return self.diagonals >= other.diagonals and all(
            self.constants.get(key, -1) >= constant for key, constant in other.constants.items()
        )


class Bounds:
    def __init__(self, network: Network, conditions: list[Term]) -> None:
        self._network = network
        self._updates = [edge.update for edge in network.edges]
        labels = [
            *(location.invariant for location in network.locations),
            *(edge.guard for edge in network.edges),
            *(edge.sync.channel for edge in network.edges if edge.sync),
        ]
        self._ranges = Ranges(network.memory, [*self._updates, *labels, *conditions])
        self._largest_resets: dict[int, int] = defaultdict(int)
        for term in subterms(*self._updates):
            for clock in self._ranges.clocks(term.args[0]) if term.op == "reset" else ():
                value = self._ranges.of(term.args[1])[1]
                self._largest_resets[clock] = max(self._largest_resets[clock], value)
        self._local = self._by_location()

    def limits(self, conditions: Iterable[Term], *, both_sides: bool = False) -> Limits:
        """`both_sides` is for constraints that are also used negated."""
        found = Limits()
        for atom in (atom for condition in conditions for atom in timed_atoms(condition)):
            if atom.op != "bound":
                continue
            low, high = self._ranges.of(atom.args[2])
            for i, j in product(*map(self._ranges.clocks, atom.args[:2])):
                if i and j and i != j:
                    weak = not atom.data
                    self._add_diagonals(found, i, j, range(2 * low + weak, 2 * high + 2, 2))
                elif i != j:
                    for side in (LOWER, UPPER) if both_sides else [UPPER if i else LOWER]:
                        found.admit(side, i or j, high if i else -low)
        return found

    def tables(self, everywhere: Limits, *, exact: bool) -> tuple[list[list[int]], list[Diagonal]]:
        """The lower and upper bounds, by location and then clock; and all the diagonals.

        With `exact` the two are equal, so that extrapolation adds only valuations that behave alike.
        """
        n = len(self._network.memory.clocks)
        diagonals = everywhere.diagonals.union(*(each.diagonals for each in self._local))
        shared = Limits(dict(everywhere.constants))
        for i, j, bound in diagonals:
            # Resetting one clock turns the difference into a constraint on the other.
            for side, (clock, other) in product((LOWER, UPPER), [(i, j), (j, i)]):
                shared.admit(side, clock, abs(bound >> 1) + self._largest_resets[other])
        tables = [[-1] * (n * len(self._local)) for _ in (LOWER, UPPER)]
        always = self._network.processes[0].locations
        for number, local in enumerate(self._local):
            for limits in (local, shared) if number in always else [local]:
                for (side, clock), constant in limits.constants.items():
                    for table in tables if exact else [tables[side]]:
                        table[number * n + clock] = max(table[number * n + clock], constant)
        return tables, sorted(diagonals)

    def ceilings(self, everywhere: Limits) -> list[int]:
        """For each clock, the value above which nothing tells its values apart."""
        n = len(self._network.memory.clocks)
        (table, _), _ = self.tables(everywhere, exact=True)
        return [max(self._largest_resets[clock], *table[clock::n]) for clock in range(n)]

    def _add_diagonals(self, limits: Limits, i: int, j: int, bounds: range) -> None:
        if len(bounds) + len(limits.diagonals) > _MOST_DIAGONALS:
            clocks = self._network.memory.clocks
            raise Unsupported(
                f"A clock difference, {clocks[i]} - {clocks[j]}, that is compared with over "
                f"{_MOST_DIAGONALS:,} values cannot be checked. Narrow the range of its limit."
            )
        limits.diagonals |= {(i, j, bound) if i < j else (j, i, 1 - bound) for bound in bounds}

    def _by_location(self) -> list[Limits]:
        """A constraint matters wherever it can be reached from without a reset of its clock."""
        network = self._network
        found = [
            self.limits([location.invariant], both_sides=network.prioritised)
            for location in network.locations
        ]
        incoming = defaultdict(list)
        for edge in network.edges:
            listens = bool(edge.sync and edge.sync.kind.broadcast and not edge.sync.sends)
            guard = self.limits([edge.guard], both_sides=network.prioritised or listens)
            found[edge.source].diagonals |= guard.diagonals
            for key, constant in guard.constants.items():
                found[edge.source].admit(*key, constant)
            incoming[edge.target].append((edge.source, set(_certain_resets(edge.update))))
        pending = set(incoming)
        while pending:
            target = pending.pop()
            for source, resets in incoming[target]:
                for (side, clock), constant in found[target].constants.items():
                    if clock not in resets and found[source].admit(side, clock, constant):
                        pending.add(source)
        return found


def _certain_resets(term: Term) -> Iterator[int]:
    if term.op == "reset" and term.args[0].op == "const":
        yield term.args[0].data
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
