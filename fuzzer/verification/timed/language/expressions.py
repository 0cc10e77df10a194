"""Expressions and types, from syntax to typed terms."""

from dataclasses import dataclass

from lark import Token, Tree

from fuzzer.verification.timed.language import terms, values
from fuzzer.verification.timed.language.memory import (
    BOOL,
    INT,
    WIDE,
    Array,
    Channel,
    Integer,
    Struct,
    Type,
    UnsupportedType,
    size,
)
from fuzzer.verification.timed.language.scope import (
    Alias,
    Function,
    Scope,
    Symbol,
    Value,
    suggestion,
)
from fuzzer.verification.timed.language.syntax import (
    LanguageError,
    Syntax,
    UnsupportedFeature,
    first_token,
)
from fuzzer.verification.timed.language.terms import ONE, ZERO, Dimension, Term, binary, const

_LOOSEST_FIRST = (
    *("|| or xor imply", "&& and", "|", "^", "&", "== !=", "< <= >= >"),
    *("<? >?", "<< >>", "+ -", "* / %", "**"),
)
_LEVELS = {op: level for level, ops in enumerate(_LOOSEST_FIRST) for op in ops.split()}
_MOST_UNROLLED = 10_000
_SETTLED_BY = {"&&": ZERO, "and": ZERO, "imply": ZERO, "||": ONE, "or": ONE}


class _NoInstance(LanguageError):
    """A process that does not exist, as P(i + 1) for the last i, which a query may yet name."""


@dataclass
class Reader:
    """Lowers syntax to terms.

    A public method that is named after a grammar rule reads that rule.
    """

    scope: Scope
    effects: bool = False
    """Whether assignments are allowed."""

    def value(self, tree: Syntax) -> Value:
        return getattr(self, tree.data)(*tree.children)

    def condition(self, tree: Syntax) -> Term:
        return values.condition(self.scope.memory, self.value(tree), tree)

    def integer(self, tree: Syntax) -> Term:
        return values.number(self.scope.memory, self.value(tree), tree)

    def constant(self, tree: Syntax) -> int:
        return self.scope.evaluate(self.integer(tree), tree)

    def type(self, tree: Syntax) -> Alias:
        *prefixes, base = tree.children
        words = {prefix.children[0] for prefix in prefixes}
        constant = "const" in words
        if isinstance(base, Token):
            alias = self.scope.look_up(base)
            if not isinstance(alias, Alias):
                raise LanguageError(f"{base} is not a type", base)
            kind, constant = alias.kind, constant or alias.constant
        elif base.data == "basic":
            basic: dict[str, Type] = {
                "int": WIDE if constant else INT,
                "bool": BOOL,
                "clock": UnsupportedType("a hybrid clock") if "hybrid" in words else "clock",
                "chan": Channel(urgent=False, broadcast=False),
                "void": "void",
                "double": UnsupportedType("a double"),
            }
            kind = basic[base.children[0]]
        elif base.data == "struct":
            kind = Struct(
                {
                    str(field.children[0]): self.array(self.type(first).kind, field.children[1])
                    for first, *fields in (line.children for line in base.children)
                    for field in fields
                }
            )
        else:
            kind = self._range(base)
        if isinstance(kind, Channel):
            kind = Channel(kind.urgent or "urgent" in words, kind.broadcast or "broadcast" in words)
        return Alias(kind, constant)

    def array(self, element: Type, sizes: Syntax) -> Type:
        for tree in reversed(sizes.children):
            alias = self.scope.find(tree.children[0]) if tree.data == "name" else None
            index = alias.kind if isinstance(alias, Alias) else self._range(tree)
            if not isinstance(index, Integer):
                raise LanguageError("an array's size must be a number or an integer type", tree)
            element = Array(element, index.low, index.high - index.low + 1)
        return element

    def binding(self, tree: Syntax) -> tuple[Token, Integer]:
        name, type_tree = tree.children
        kind = self.type(type_tree).kind
        if not isinstance(kind, Integer):
            raise LanguageError(f"{name} must range over bounded integers or a scalar set", name)
        return name, kind

    def counting(self, name: Token, kind: Integer) -> tuple["Reader", Term]:
        """A reader in which the name is a loop's counter, and the counter's address."""
        variable = self.scope.memory.temporary(kind, name)
        return self._with(name, Value(variable, kind, stored=True)), variable

    def name(self, name: Token) -> Value:
        if name == "deadlock" and self.scope.processes is not None:
            return Value(Term("deadlock", data=True, timed=True), BOOL)
        return self._as_value(self.scope.look_up(name), name)

    def number(self, digits: Token) -> Value:
        if int(digits) > 2**31 - 1:
            raise LanguageError(f"{digits} does not fit in 32 bits. Use a larger unit", digits)
        return Value(const(int(digits)))

    def real(self, text: Token) -> Value:
        raise UnsupportedFeature(
            "a string" if text.type == "STRING" else f"the double {text}", text
        )

    def group(self, inner: Syntax) -> Value:
        return self.value(inner)

    def derivative(self, clock: Syntax) -> Value:
        raise UnsupportedFeature("a stopwatch or clock rate (x')", clock)

    def element(self, base: Syntax, position: Syntax) -> Value:
        array, index = self.value(base), self.integer(position)
        if not isinstance(kind := array.kind, Array):
            raise LanguageError(f"{values.describe(kind)} cannot be indexed", position)
        stride = size(kind.element)
        if index.op == "const" and 0 <= index.data - kind.low < kind.length:
            address = values.offset(array.term, (index.data - kind.low) * stride)
        else:
            name = base.children[1] if base.data == "member" else first_token(base)
            dimension = Dimension(kind.low, kind.length, stride, str(name))
            address = Term("index", (array.term, index), dimension)
        return array._replace(term=address, kind=kind.element)

    def member(self, base: Syntax, name: Token) -> Value:
        if process := self._process(base):
            return self._as_value(self._local(process, name), name)
        struct = self.value(base)
        if not isinstance(struct.kind, Struct) or name not in struct.kind.fields:
            raise LanguageError(
                f"this is {values.describe(struct.kind)} with no field {name}", name
            )
        fields = struct.kind.fields
        before = sum(map(size, list(fields.values())[: list(fields).index(name)]))
        return struct._replace(term=values.offset(struct.term, before), kind=fields[name])

    def call(self, callee: Syntax, listed: Syntax) -> Value:
        function, name = None, callee.children[-1]
        if callee.data == "name":
            function = self.scope.look_up(name)
        elif callee.data == "member" and (process := self._process(callee.children[0])):
            function = self._local(process, name)
        if not isinstance(function, Function):
            raise LanguageError("this is not a function", callee)
        arguments = [self.value(tree) for tree in listed.children] if listed else []
        return values.call(self.scope.memory, function, arguments, callee)

    def signed(self, sign: Syntax, operand: Syntax) -> Value:
        op = sign.children[0]
        if op in ("!", "not"):
            return Value(terms.negated(self.condition(operand)), BOOL)
        if op == "-" and operand == Tree("number", [str(2**31)]):
            return Value(const(-(2**31)))
        return values.operate(self.scope.memory, str(op), Value(ZERO), self.value(operand), op)

    def before(self, step: Syntax, target: Syntax) -> Value:
        op = step.children[0]
        return Value(values.modify(self.scope.memory, op[0], self._target(target), Value(ONE), op))

    def after(self, target: Syntax, step: Syntax) -> Value:
        undo = "-" if step.children[0] == "++" else "+"
        return Value(binary(undo, self.before(step, target).term, ONE))

    def assignment(self, left: Syntax, assigner: Syntax, right: Syntax) -> Value:
        op, memory = assigner.children[0], self.scope.memory
        target, source = self._target(left), self.value(right)
        if op not in ("=", ":="):
            return Value(values.modify(memory, op[:-1], target, source, op))
        term = values.assign(memory, target.term, target.kind, source, op)
        return Value(term) if term.op in ("store", "reset") else Value(term, "void")

    def conditional(self, test: Syntax, first: Syntax, second: Syntax) -> Value:
        parts = map(self.value, (test, first, second))
        return values.choose(self.scope.memory, list(parts), test)

    def quantified(self, word: Token, binding: Syntax, body: Syntax) -> Value:
        name, kind = self.binding(binding)
        # A process's name, as in P(i), and a clock constraint must be known without running.
        if self.scope.processes is None:
            reader, variable = self.counting(name, kind)
            term = reader.integer(body) if word == "sum" else reader.condition(body)
            if not term.timed:
                return self._looped(word, variable, kind, term)
        if kind.high - kind.low >= _MOST_UNROLLED:
            raise LanguageError(f"{name} has over {_MOST_UNROLLED:,} values. Narrow its type", name)
        readers = (self._with(name, Value(const(k))) for k in range(kind.low, kind.high + 1))
        if word == "sum":
            return Value(_total([reader.integer(body) for reader in readers]))
        cases = (reader.condition(body) for reader in readers)
        return Value(terms.joined("and" if word == "forall" else "or", cases), BOOL)

    def operation(self, *parts: Syntax) -> Value:
        """Read operands that alternate with operators, which all associate to the left."""
        operators = [part.children[0] for part in parts[1::2]]
        loosest = min(_LEVELS[op] for op in operators)
        cuts = [2 * k + 1 for k, op in enumerate(operators) if _LEVELS[op] == loosest]
        spans = zip([-1, *cuts], [*cuts, len(parts)], strict=True)
        first, *others = (parts[cut + 1 : end] for cut, end in spans)
        result = self._operand(first)
        for cut, operand in zip(cuts, others, strict=True):
            op = parts[cut].children[0]
            try:
                other = self._operand(operand)
            except _NoInstance:
                if result.stored or result.term != _SETTLED_BY.get(op):
                    raise
                other = result
            result = values.operate(self.scope.memory, str(op), result, other, op)
        return result

    def _operand(self, parts: tuple[Syntax, ...]) -> Value:
        return self.operation(*parts) if parts[1:] else self.value(parts[0])

    def _looped(self, word: str, variable: Term, kind: Integer, term: Term) -> Value:
        def each(body: Term) -> Term:
            return Term("each", (variable, body), (kind.low, kind.high))

        if word == "forall":
            return Value(each(term), BOOL)
        if word == "exists":
            return Value(terms.negated(each(terms.negated(term))), BOOL)
        total = self.scope.memory.temporary()
        so_far = Term("load", (total,))
        add = Term("store", (total, binary("+", so_far, term)))
        clear = Term("store", (total, ZERO))
        return Value(terms.sequence(clear, each(terms.sequence(add, ONE)), so_far))

    def _with(self, name: Token, value: Value) -> "Reader":
        scope = self.scope.inner()
        scope.define(name, value)
        return Reader(scope, self.effects)

    def _range(self, tree: Syntax) -> Integer:
        if tree.data == "bounded":
            low, high = map(self.constant, tree.children)
        else:
            low, high = 0, self.constant(tree.children[0] if tree.data == "scalar" else tree) - 1
        if low > high:
            raise LanguageError(f"the range [{low}, {high}] is empty", tree)
        return Integer(low, high)

    def _target(self, tree: Syntax) -> Value:
        if not self.effects:
            raise LanguageError("only an update may assign. To compare, write ==", tree)
        target = self.value(tree)
        if not target.assignable:
            raise LanguageError("this is not a variable, so it cannot be assigned", tree)
        return target

    def _process(self, tree: Syntax) -> Scope | None:
        """The process that a query names before a dot."""
        processes = self.scope.processes
        head, listed = tree.children if tree.data == "call" else (tree, None)
        if processes is None or head.data != "name":
            return None
        title = name = head.children[0]
        known = name in processes or any(key.startswith(f"{name}(") for key in processes)
        if not known and self.scope.find(name):
            return None
        if known and listed:
            title = f"{name}({','.join(str(self.constant(part)) for part in listed.children)})"
        if title not in processes:
            names = [*list(processes)[:12], *["..."] * (len(processes) > 12)]
            kind = _NoInstance if known and listed else LanguageError
            raise kind(f"there is no process {title}. Choose from: {', '.join(names)}", name)
        return processes[title]

    def _local(self, process: Scope, name: Token) -> Symbol:
        if name not in process.names:
            hint = suggestion(name, list(process.names)) or "Check the name"
            raise LanguageError(
                f"{process.owner[:-1]} has no location or variable {name}. {hint}", name
            )
        return process.look_up(name)

    def _as_value(self, symbol: Symbol, name: Token) -> Value:
        if not isinstance(symbol, Value):
            what = "a type" if isinstance(symbol, Alias) else "a function"
            raise LanguageError(f"{name} is {what}, not a value", name)
        return symbol


def _total(parts: list[Term]) -> Term:
    """Sum terms as a balanced tree, so that a long sum stays shallow."""
    half = len(parts) // 2
    return binary("+", _total(parts[:half]), _total(parts[half:])) if half else parts[0]
