"""Terms: the small language that every label, function and query is lowered to.

Data lives in integer variables. A clock's or a channel's variable holds its number. Every term has
a value.

    op        args                      data              value
    const                               the number
    load      address                                     the variable's content
    store     address, value                              the value, after a range check
    point     variable, address                           like store, for a reference
    index     base, index               Dimension         an address, after a range check
    field     base                      offset            an address
    copy      target, source            size              0
    same      first, second             size              whether the variables are equal
    reset     clock, value                                the value
    + < ...   left, right                                 as in ARITHMETIC
    and, or   any number                                  0 or 1; stops once it is known
    if        test, then, else
    seq       one or more                                 the last
    loop      test, body                body goes first   0
    each      variable, body            (low, high)       whether the body held for every value
    invoke                              Body              0
    return                                                leaves the Body
    fail                                message           an error
    choice                                                which of the edge's selections is taken
    bound     clock, clock, limit       strict            clock - clock <= limit; 0 is no clock
    deadlock                            wanted            whether being deadlocked equals `wanted`
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


class Term(NamedTuple):
    op: str
    args: tuple["Term", ...] = ()
    data: Any = None
    timed: bool = False
    """Whether the value depends on clocks. Only `and` and `or` join such terms."""


class Dimension(NamedTuple):
    low: int
    length: int
    stride: int
    name: str


@dataclass(eq=False)
class Body:
    """A function's code. Without recursion, its parameters and locals can have fixed variables."""

    name: str
    term: Term


class Fault(Exception):
    """An invalid evaluation, such as a value or an index out of range."""


def _quotient(left: int, right: int) -> int:
    if right == 0:
        raise Fault("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _count(right: int) -> int:
    if right < 0:
        raise Fault(f"a shift or power by {right}, which is negative")
    return right


ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": lambda left, right: pow(left, _count(right), 2**32),
    "<<": lambda left, right: left << min(_count(right), 32),
    ">>": lambda left, right: left >> min(_count(right), 32),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<?": min,
    ">?": max,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
OPPOSITE = {"<": ">=", "<=": ">", "==": "!=", "!=": "==", ">=": "<", ">": "<="}


def calculate(op: str, left: int, right: int) -> int:
    """Compute an operator as C does on 32-bit integers."""
    return (ARITHMETIC[op](left, right) - INT_MIN) % 2**32 + INT_MIN


def const(value: int) -> Term:
    return Term("const", data=value)


FALSE = ZERO = const(0)
TRUE = ONE = const(1)


def binary(op: str, left: Term, right: Term) -> Term:
    if left.op == right.op == "const":
        try:
            return const(calculate(op, left.data, right.data))
        except Fault:
            pass  # an error only if a run gets here
    return left if right == ZERO and op in ("+", "-") else Term(op, (left, right))


def truth(term: Term) -> Term:
    if term.timed or term.op in (*OPPOSITE, "and", "or", "each", "same"):
        return term
    return binary("!=", term, ZERO)


def joined(op: str, terms: Iterable[Term]) -> Term:
    """`and` or `or`."""
    neutral = TRUE if op == "and" else FALSE
    parts: list[Term] = []
    for term in map(truth, terms):
        if term != neutral:
            parts += term.args if term.op == op else [term]
            if term.op == "const":
                break
    if len(parts) < 2:
        return parts[0] if parts else neutral
    return Term(op, tuple(parts), timed=any(part.timed for part in parts))


def negated(term: Term) -> Term:
    """Negate a condition, with the negation pushed down to the clock constraints."""
    match term.op:
        case "bound":
            first, second, limit = term.args
            return bound(second, first, binary("-", ZERO, limit), strict=not term.data)
        case "deadlock":
            return term._replace(data=not term.data)
        case "and" | "or":
            return joined("or" if term.op == "and" else "and", map(negated, term.args))
        case op if op in OPPOSITE:
            return term._replace(op=OPPOSITE[op])
    return binary("==", term, ZERO)


def bound(first: Term, second: Term, limit: Term, *, strict: bool) -> Term:
    return Term("bound", (first, second, limit), strict, timed=True)


def sequence(*terms: Term) -> Term:
    return terms[0] if len(terms) == 1 else Term("seq", terms or (ZERO,))


def conditional(test: Term, then: Term, otherwise: Term) -> Term:
    if test.op == "const":
        return then if test.data else otherwise
    if test.timed or then.timed or otherwise.timed:
        return joined("and", [joined("or", [negated(test), then]), joined("or", [test, otherwise])])
    return Term("if", (test, then, otherwise))


def subterms(*roots: Term) -> Iterator[Term]:
    """Every term below the roots, with each function's body once."""
    pending, entered = list(roots), set()
    while pending:
        yield (term := pending.pop())
        pending += term.args
        if term.op == "invoke" and term.data not in entered:
            entered.add(term.data)
            pending.append(term.data.term)


def timed_atoms(term: Term) -> Iterator[Term]:
    """The clock constraints and deadlock tests in a condition."""
    if term.op in ("bound", "deadlock"):
        yield term
    elif term.timed:
        for part in term.args:
            yield from timed_atoms(part)
