"""Variables, types and functions."""

from collections.abc import Iterator
from dataclasses import replace

from fuzzer.verification.timed.language import terms, values
from fuzzer.verification.timed.language.expressions import Reader
from fuzzer.verification.timed.language.memory import (
    BOOL,
    Array,
    Integer,
    Memory,
    Storage,
    Struct,
    Type,
    UnsupportedType,
    leaves,
    shape,
    size,
)
from fuzzer.verification.timed.language.scope import Alias, Function, Parameter, Scope, Value
from fuzzer.verification.timed.language.syntax import (
    Label,
    LanguageError,
    Syntax,
    UnsupportedFeature,
)
from fuzzer.verification.timed.language.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Body,
    Term,
    const,
    sequence,
)

_PRELUDE = """
const int INT8_MIN = -128, INT8_MAX = 127, UINT8_MAX = 255, INT16_MIN = -32768, INT16_MAX = 32767,
    UINT16_MAX = 65535, INT32_MIN = -2147483648, INT32_MAX = 2147483647;
typedef int[INT8_MIN, INT8_MAX] int8_t;
typedef int[0, UINT8_MAX] uint8_t;
typedef int[INT16_MIN, INT16_MAX] int16_t;
typedef int[0, UINT16_MAX] uint16_t;
typedef int[INT32_MIN, INT32_MAX] int32_t;
int32_t abs(int32_t value) { return value >? -value; }
"""
_ON_DOUBLES = """
    fabs fmod fma fmax fmin fdim exp exp2 expm1 ln log log10 log2 log1p pow sqrt cbrt hypot sin cos
    tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma ceil floor
    trunc round fint ldexp ilogb logb nextafter copysign signbit random random_normal
    random_poisson random_arcsine random_beta random_gamma random_tri random_weibull
    M_PI M_E DBL_MAX DBL_MIN
"""


def global_scope() -> Scope:
    """Make an empty scope inside that of the built-in names, which a model may declare again."""
    scope = Scope(Memory())
    scope.names |= {"true": Value(TRUE, BOOL), "false": Value(FALSE, BOOL)}
    scope.names |= {
        name: UnsupportedFeature(f"{name}, on doubles,") for name in _ON_DOUBLES.split()
    }
    scope.names["string"] = Alias(UnsupportedType("a string"))
    for tree in Label("the built-in declarations", "declarations", _PRELUDE).parts:
        declare(scope, tree)
    return scope.inner()


def declare(scope: Scope, tree: Syntax) -> list[Term]:
    """Declare names, and return what must run to initialise a function's locals."""
    if tree.data == "function":
        _function(scope, *tree.children)
        return []
    if tree.data not in ("variables", "typedef"):
        raise LanguageError(
            "this belongs in the global declarations or the system definition", tree
        )
    reader = Reader(scope, effects=scope.function is not None)
    base = reader.type(tree.children[0])
    steps = []
    for declarator in tree.children[1:]:
        name, sizes, initialiser = declarator.children
        kind = reader.array(base.kind, sizes)
        if tree.data == "typedef":
            scope.define(name, Alias(kind, base.constant))
            continue
        if base.constant and initialiser is None:
            raise LanguageError(f"the constant {name} needs a value", name)
        given = list(_initial_values(reader, kind, initialiser, 0)) if initialiser else []
        known = all(value.term.op == "const" and not value.stored for _, _, value in given)
        if scope.function and not (base.constant and known):
            steps += _local(scope, name, Alias(kind, base.constant), given)
        else:
            create(scope, name, Alias(kind, base.constant), given)
    return steps


def create(scope: Scope, name: Syntax, alias: Alias, given: list[tuple[int, Type, Value]]) -> None:
    """A variable or constant of the model, with values for the parts at the given offsets."""
    memory = scope.memory
    storage: Storage = "fixed" if alias.constant else "state"
    base = memory.allocate(scope.owner + name, alias.kind, storage)
    for start, kind, value in given:
        if kind == "clock":
            if values.number(memory, value, name) != ZERO:
                raise UnsupportedFeature("a clock that does not start at 0", name)
            continue
        if not isinstance(kind, Integer) and shape(kind) != shape(value.kind):
            raise LanguageError(f"the value does not have the shape of {name}", name)
        for position, (_, leaf) in enumerate(leaves("", kind)):
            part = value
            if leaf is not kind:
                part = Value(values.offset(value.term, position), leaf, stored=True)
            term = values.number(memory, part, name)
            title, (low, high, boolean), _ = memory.variables[base + start + position]
            found = scope.evaluate(
                terms.truth(term) if boolean else term, name, initially=not alias.constant
            )
            if not low <= found <= high:
                raise LanguageError(
                    f"{title} starts at {found}, out of range [{low}, {high}]", name
                )
            memory.initialise(base + start + position, found)
    scope.define(name, Value(const(base), alias.kind, stored=True, assignable=not alias.constant))


def parameters(scope: Scope, trees: list[Syntax]) -> Iterator[Parameter]:
    """Yield the parameters one at a time, since a type may use those before it."""
    for tree in trees:
        type_tree, reference, name, sizes = tree.children
        reader = Reader(scope)
        base = reader.type(type_tree)
        yield Parameter(name, reader.array(base.kind, sizes), bool(reference), base.constant)


def effect(reader: Reader, trees: list[Syntax]) -> Term:
    """A comma-separated list of expressions, run for what they change."""
    found = [reader.value(tree) for tree in trees]
    for tree, value in zip(trees, found, strict=True):
        if value.term.timed or (value.kind == "clock" and not value.stored):
            raise LanguageError(
                "a clock constraint belongs in a guard. To set a clock, write =", tree
            )
    return sequence(*(value.term for value in found))


def _initial_values(
    reader: Reader, kind: Type, tree: Syntax, start: int
) -> Iterator[tuple[int, Type, Value]]:
    if isinstance(kind, UnsupportedType):
        return
    if tree.data != "braces":
        value = reader.value(tree)
        if isinstance(kind, Integer):
            value = Value(values.number(reader.scope.memory, value, tree))
        yield start, kind, value
        return
    if not isinstance(kind, Array | Struct):
        raise LanguageError("braces give the value of an array or a struct only", tree)
    wanted = kind.length if isinstance(kind, Array) else len(kind.fields)
    if len(tree.children) != wanted:
        raise LanguageError(f"{wanted} values are needed here, not {len(tree.children)}", tree)
    parts = [kind.element] * wanted if isinstance(kind, Array) else kind.fields.values()
    for part, child in zip(parts, tree.children, strict=True):
        yield from _initial_values(reader, part, child, start)
        start += size(part)


def _local(
    scope: Scope, name: Syntax, alias: Alias, given: list[tuple[int, Type, Value]]
) -> list[Term]:
    memory = scope.memory
    address = _local_variables(scope, name, alias.kind)
    scope.define(name, Value(address, alias.kind, stored=True, assignable=not alias.constant))
    if not given:
        defaults = const(memory.allocate(name, alias.kind, "fixed"))
        given = [(0, alias.kind, Value(defaults, alias.kind, stored=True))]
    return [
        values.assign(memory, values.offset(address, start), kind, value, name)
        for start, kind, value in given
    ]


def _local_variables(scope: Scope, name: Syntax, kind: Type) -> Term:
    address = scope.memory.temporary(kind, scope.owner + name)
    for _, leaf in leaves("", kind):
        if isinstance(leaf, UnsupportedType):
            raise UnsupportedFeature(leaf.feature, name)
        if not isinstance(leaf, Integer):
            raise LanguageError(
                f"a function can hold {values.describe(leaf)} by reference only", name
            )
    return address


def _function(scope: Scope, result: Syntax, name: Syntax, listed: Syntax, block: Syntax) -> None:
    if name.startswith("__ON_"):
        raise UnsupportedFeature(f"the event handler {name}", name)
    inner = replace(scope.inner(), owner=f"{scope.owner}{name}().")
    try:
        kind = Reader(scope).type(result).kind
        returned = (
            ZERO if kind == "void" else _local_variables(inner, name.update(value="result"), kind)
        )
        function = inner.function = Function([], kind, returned, Body(str(name), ZERO))
        inner.define(name, UnsupportedFeature("recursion"))
        inner = inner.inner()
        for parameter in parameters(inner, listed.children):
            if parameter.by_reference:
                address = Term("load", (variable := scope.memory.temporary(),))
            else:
                address = variable = _local_variables(inner, parameter.name, parameter.kind)
            function.parameters.append((parameter, variable))
            inner.define(
                parameter.name, Value(address, parameter.kind, True, not parameter.constant)
            )
        ending = ZERO if kind == "void" else Term("fail", data=f"{name} ends with no return")
        function.body.term = sequence(_statement(inner, block), ending)
        scope.define(name, function)
    except UnsupportedFeature as feature:
        # Models often keep functions that only their statistical queries call.
        scope.define(name, UnsupportedFeature(f"{feature} in {name}()"))


def _statement(scope: Scope, tree: Syntax) -> Term:
    reader = Reader(scope, effects=True)

    def test(listed: Syntax) -> Term:
        *others, last = listed.children
        return sequence(*(effect(reader, [other]) for other in others), reader.integer(last))

    def run(part: Syntax) -> Term:
        return _statement(scope, part) if part else ZERO

    match tree.data, tree.children:
        case "block", parts:
            inner = scope.inner()
            return sequence(*(_statement(inner, part) for part in parts))
        case "variables" | "typedef", _:
            return sequence(*declare(scope, tree))
        case "expressions", parts:
            return effect(reader, parts)
        case "if", [condition, then, otherwise]:
            return terms.conditional(test(condition), run(then), run(otherwise))
        case "while", [condition, body]:
            return Term("loop", (test(condition), run(body)), False)
        case "do", [body, condition]:
            return Term("loop", (test(condition), run(body)), True)
        case "for", [start, condition, step, body]:
            parts = (test(condition) if condition else TRUE, sequence(run(body), run(step)))
            return sequence(run(start), Term("loop", parts, False))
        case "each", [binding, body]:
            name, kind = reader.binding(binding)
            counting, variable = reader.counting(name, kind)
            body = sequence(_statement(counting.scope, body), ONE)
            return Term("each", (variable, body), (kind.low, kind.high))
        case "return", [word, value, _]:
            return _return(reader, word, value)
        case "assert", [condition]:
            failure = Term("fail", data=f"an assertion in {scope.owner[:-1]} fails")
            return terms.conditional(reader.integer(condition), ZERO, failure)
        case "jump", [word, _]:
            raise UnsupportedFeature(f"'{word}', which UPPAAL lacks too,", word)
    return ZERO


def _return(reader: Reader, word: Syntax, tree: Syntax) -> Term:
    function = reader.scope.function
    assert function
    if function.kind == "void":
        return sequence(effect(reader, [tree] if tree else []), Term("return"))
    if tree is None:
        raise LanguageError(f"{function.body.name} must return a value", word)
    value = reader.value(tree)
    given = values.assign(reader.scope.memory, function.result, function.kind, value, word)
    return sequence(given, Term("return"))
