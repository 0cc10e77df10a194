"""Which values a term can take. A clock's bound is only as tight as the range of its limits."""

from collections import defaultdict
from functools import cached_property
from itertools import product

from fuzzer.verification.timed.language.memory import Memory
from fuzzer.verification.timed.language.terms import (
    ARITHMETIC,
    INT_MAX,
    INT_MIN,
    OPPOSITE,
    Term,
    subterms,
)

Interval = tuple[int, int]
_ANY = INT_MIN, INT_MAX
_DEEPEST = 12


class Ranges:
    """Infers ranges.

    A variable holds its initial value or something that is ever assigned to it.
    """

    def __init__(self, memory: Memory, roots: list[Term]) -> None:
        self._memory, self._roots = memory, roots
        self._known: dict[int, Interval] = {}
        self._depth = 0

    def of(self, term: Term) -> Interval:
        match term.op:
            case "const":
                return term.data, term.data
            case "load":
                return _hull(
                    [self._of_variable(variable) for variable in self._addresses(term.args[0])]
                )
            case "seq" | "store" | "reset":
                return self.of(term.args[-1])
            case "if":
                return _hull([self.of(branch) for branch in term.args[1:]])
            case "choice":
                return 0, INT_MAX
            case op if op in (*OPPOSITE, "and", "or", "each", "same"):
                return 0, 1
            case op if op in ARITHMETIC:
                return _combined(op, *map(self.of, term.args))
        return _ANY

    def clocks(self, term: Term) -> set[int]:
        if term.op == "const":
            return {term.data}
        return {self._memory.initial(variable) for variable in self._addresses(term.args[0])}

    def _addresses(self, term: Term) -> set[int]:
        match term.op:
            case "const":
                return {term.data}
            case "field":
                return {base + term.data for base in self._addresses(term.args[0])}
            case "index":
                offsets = range(0, term.data.length * term.data.stride, term.data.stride)
                return {base + k for base in self._addresses(term.args[0]) for k in offsets}
            case "load":
                return set().union(*map(self._addresses, self._pointees[term.args[0].data]))
            case "if":
                return self._addresses(term.args[1]) | self._addresses(term.args[2])
        return self._addresses(term.args[-1])

    def _of_variable(self, variable: int) -> Interval:
        if variable not in self._known:
            low, high, _ = self._memory.variables[variable].range
            self._known[variable] = low, high  # stands if the variable depends on itself
            if self._depth < _DEEPEST:
                self._depth += 1
                start = self._memory.initial(variable)
                least, most = _hull([(start, start), *map(self.of, self._assigned[variable])])
                self._known[variable] = max(low, least), min(high, most)
                self._depth -= 1
        return self._known[variable]

    @cached_property
    def _pointees(self) -> dict[int, list[Term]]:
        found = defaultdict(list)
        for term in subterms(*self._roots):
            if term.op == "point":
                found[term.args[0].data].append(term.args[1])
        return found

    @cached_property
    def _assigned(self) -> dict[int, list[Term]]:
        found = defaultdict(list)
        for term in subterms(*self._roots):
            if term.op == "store":
                for variable in self._addresses(term.args[0]):
                    found[variable].append(term.args[1])
            elif term.op == "each":
                found[term.args[0].data] += [Term("const", data=end) for end in term.data]
            elif term.op == "copy":
                for variable, offset in product(self._addresses(term.args[0]), range(term.data)):
                    source = Term("field", term.args[1:], offset)
                    found[variable + offset].append(Term("load", (source,)))
        return found


def _hull(intervals: list[Interval]) -> Interval:
    return min((low for low, _ in intervals), default=0), max((h for _, h in intervals), default=0)


def _combined(op: str, left: Interval, right: Interval) -> Interval:
    if op == "%" and right[0] > 0:
        return max(min(left[0], 0), 1 - right[1]), min(max(left[1], 0), right[1] - 1)
    if op == "&" and max(left[0], right[0]) >= 0:
        return 0, min(high for low, high in (left, right) if low >= 0)
    monotone = (
        op in ("+", "-", "*", "<?", ">?")
        or (op == "/" and not right[0] <= 0 <= right[1])
        or (op in ("<<", ">>") and right[0] >= 0)
    )
    if op == "**" and left[0] > 0 and right[0] >= 0 and right[1] < 32:
        corners = [left[0] ** right[0], left[1] ** right[1]]
    elif monotone:
        corners = [ARITHMETIC[op](*corner) for corner in product(left, right)]
    else:
        return _ANY
    return (
        _ANY if min(corners) < INT_MIN or max(corners) > INT_MAX else (min(corners), max(corners))
    )
