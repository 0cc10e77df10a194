"""Operations on typed values: reading, assigning, comparing and calling."""

from typing import NamedTuple

from fuzzer.verification.timed.language import terms
from fuzzer.verification.timed.language.memory import (
    BOOL,
    Array,
    Channel,
    Integer,
    Memory,
    Struct,
    Type,
    UnsupportedType,
    leaves,
    shape,
    size,
)
from fuzzer.verification.timed.language.scope import Function, Parameter, Value
from fuzzer.verification.timed.language.syntax import LanguageError, Syntax, UnsupportedFeature
from fuzzer.verification.timed.language.terms import OPPOSITE, ZERO, Term, binary, const, joined

_CONNECTIVES = {"&&": "and", "and": "and", "||": "or", "or": "or"}


class _Difference(NamedTuple):
    """plus - minus + offset, where clock 0 stands for none."""

    plus: Term
    minus: Term
    offset: Term


def condition(memory: Memory, value: Value, node: Syntax) -> Term:
    """An integer, or a test of clocks."""
    if isinstance(value.kind, UnsupportedType):
        raise UnsupportedFeature(value.kind.feature, node)
    if not isinstance(value.kind, Integer):
        raise LanguageError(
            f"a number or a condition is needed here, not {describe(value.kind)}", node
        )
    return memory.load(value.term) if value.stored else value.term


def number(memory: Memory, value: Value, node: Syntax) -> Term:
    if value.kind == "clock" or value.term.timed:
        raise UnsupportedFeature(
            "a clock's value, other than in a guard, an invariant or a condition,", node
        )
    return condition(memory, value, node)


def describe(kind: Type) -> str:
    if isinstance(kind, str):
        return "a clock" if kind == "clock" else "a call that returns nothing"
    names = {Integer: "an integer", Channel: "a channel", Array: "an array", Struct: "a struct"}
    return kind.feature if isinstance(kind, UnsupportedType) else names[type(kind)]


def offset(address: Term, by: int) -> Term:
    return const(address.data + by) if address.op == "const" else Term("field", (address,), by)


def operate(memory: Memory, op: str, left: Value, right: Value, node: Syntax) -> Value:
    if op in _CONNECTIVES or op in ("imply", "xor"):
        first, second = (terms.truth(condition(memory, side, node)) for side in (left, right))
        if op == "xor":
            return Value(terms.conditional(first, terms.negated(second), second), BOOL)
        if op == "imply":
            return Value(joined("or", [terms.negated(first), second]), BOOL)
        return Value(joined(_CONNECTIVES[op], [first, second]), BOOL)
    if "clock" in (left.kind, right.kind):
        return _on_clocks(memory, op, left, right, node)
    if op in ("==", "!=") and isinstance(left.kind, Array | Struct):
        _require_alike(left.kind, right.kind, node)
        same = Term("same", (left.term, right.term), size(left.kind))
        return Value(same if op == "==" else terms.negated(same), BOOL)
    if op in ("==", "!=") and (left.term.timed or right.term.timed):
        differ = operate(memory, "xor", left, right, node).term
        return Value(differ if op == "!=" else terms.negated(differ), BOOL)
    result = binary(op, number(memory, left, node), number(memory, right, node))
    return Value(result, BOOL) if op in OPPOSITE else Value(result)


def _on_clocks(memory: Memory, op: str, left: Value, right: Value, node: Syntax) -> Value:
    def difference(value: Value) -> _Difference:
        if value.kind != "clock":
            return _Difference(ZERO, ZERO, number(memory, value, node))
        if value.stored:
            return _Difference(memory.load(value.term), ZERO, ZERO)
        return _Difference(*value.term.args)

    def only(first: Term, second: Term) -> Term:
        if ZERO not in (first, second):
            raise UnsupportedFeature("a sum of clocks", node)
        return second if first == ZERO else first

    if op not in ("+", "-", *OPPOSITE):
        raise UnsupportedFeature(f"'{op}' on a clock", node)
    first, second = difference(left), difference(right)
    if op != "+":
        second = _Difference(second.minus, second.plus, binary("-", ZERO, second.offset))
    plus, minus = only(first.plus, second.plus), only(first.minus, second.minus)
    total = binary("+", first.offset, second.offset)
    if op in ("+", "-"):
        return Value(Term("difference", (plus, minus, total)), "clock")
    below = terms.bound(plus, minus, binary("-", ZERO, total), strict=op in ("<", "!="))
    above = terms.bound(minus, plus, total, strict=op in (">", "!="))
    if op in ("==", "!="):
        return Value(joined("and" if op == "==" else "or", [below, above]), BOOL)
    return Value(below if op[0] == "<" else above, BOOL)


def choose(memory: Memory, parts: list[Value], node: Syntax) -> Value:
    """`test ? then : otherwise`, which is a variable when both branches are."""
    test, then, otherwise = parts
    same_sort = then.kind == otherwise.kind or not isinstance(then.kind, Integer)
    if not test.term.timed and same_sort and then.stored and otherwise.stored:
        _require_alike(then.kind, otherwise.kind, node)
        address = terms.conditional(number(memory, test, node), then.term, otherwise.term)
        return Value(address, then.kind, True, then.assignable and otherwise.assignable)
    if "void" in (then.kind, otherwise.kind):
        chosen = terms.conditional(number(memory, test, node), then.term, otherwise.term)
        return Value(chosen, "void")
    if test.term.timed and not then.kind == otherwise.kind == BOOL:
        raise UnsupportedFeature("a number that depends on a clock", node)
    return Value(terms.conditional(*(condition(memory, part, node) for part in parts)))


def assign(memory: Memory, address: Term, kind: Type, source: Value, node: Syntax) -> Term:
    if isinstance(kind, Integer):
        value = number(memory, source, node)
        return Term("store", (address, terms.truth(value) if kind.boolean else value))
    if kind == "clock":
        return Term("reset", (memory.load(address), number(memory, source, node)))
    for _, leaf in leaves("", kind):
        if isinstance(leaf, UnsupportedType):
            raise UnsupportedFeature(leaf.feature, node)
        if not isinstance(leaf, Integer):
            raise LanguageError(
                f"{describe(leaf)} cannot be copied. Pass it by reference, with &", node
            )
    _require_alike(kind, source.kind, node)
    return Term("copy", (address, source.term), size(kind))


def modify(memory: Memory, op: str, target: Value, change: Value, node: Syntax) -> Term:
    """`target op= change`, with the target's address computed once."""
    steps = []
    if target.term.op != "const":
        variable = memory.temporary()
        steps.append(Term("point", (variable, target.term)))
        target = target._replace(term=memory.load(variable))
    result = operate(memory, op, target, change, node)
    return terms.sequence(*steps, assign(memory, target.term, target.kind, result, node))


def check_reference(parameter: Parameter, argument: Value, node: Syntax) -> None:
    if isinstance(argument.kind, UnsupportedType):
        raise UnsupportedFeature(argument.kind.feature, node)
    _require_alike(parameter.kind, argument.kind, node)
    if not argument.stored or not (argument.assignable or parameter.constant):
        raise LanguageError(
            f"{parameter.name} is a reference, so its argument must be a variable", node
        )


def call(memory: Memory, function: Function, arguments: list[Value], node: Syntax) -> Value:
    if len(arguments) != len(function.parameters):
        raise LanguageError(
            f"{function.body.name} takes {len(function.parameters)} arguments, "
            f"not {len(arguments)}",
            node,
        )
    # A later argument that calls the same function would overwrite the earlier ones.
    nested = any(
        term.data is function.body for term in terms.subterms(*(a.term for a in arguments[1:]))
    )
    held, passed = [], []
    for (parameter, variable), argument in zip(function.parameters, arguments, strict=True):
        by_address = parameter.by_reference and (argument.stored or not parameter.constant)
        if by_address:
            check_reference(parameter, argument, node)
            if nested:
                held.append(Term("point", (spare := memory.temporary(), argument.term)))
                argument = argument._replace(term=memory.load(spare))
        elif nested or parameter.by_reference:
            spare = memory.temporary(parameter.kind, parameter.name)
            held.append(assign(memory, spare, parameter.kind, argument, node))
            argument = Value(spare, parameter.kind, stored=True)
        if parameter.by_reference:
            passed.append(Term("point", (variable, argument.term)))
        else:
            passed.append(assign(memory, variable, parameter.kind, argument, node))
    steps = [*held, *passed, Term("invoke", data=function.body)]
    if function.kind == "void":
        return Value(terms.sequence(*steps), "void")
    if isinstance(function.kind, Integer):
        return Value(terms.sequence(*steps, memory.load(function.result)), function.kind)
    kept = memory.temporary(function.kind)
    steps.append(Term("copy", (kept, function.result), size(function.kind)))
    return Value(terms.sequence(*steps, kept), function.kind, stored=True)


def _require_alike(wanted: Type, given: Type, node: Syntax) -> None:
    if shape(wanted) != shape(given):
        other = "one of another shape" if type(wanted) is type(given) else describe(given)
        raise LanguageError(f"{describe(wanted)} is needed here, not {other}", node)
