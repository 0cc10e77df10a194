"""Terms as programs for the kernel's stack machine. Each term leaves one value on the stack."""

from fuzzer.verification.timed.kernel.layout import ALWAYS, ON_STACK, Op
from fuzzer.verification.timed.language.terms import ONE, TRUE, Body, Term, binary, const, sequence

_BINARY = {
    "+": Op.ADD,
    "-": Op.SUBTRACT,
    "*": Op.MULTIPLY,
    "/": Op.DIVIDE,
    "%": Op.REMAINDER,
    "**": Op.POWER,
    "<<": Op.SHIFT_LEFT,
    ">>": Op.SHIFT_RIGHT,
    "&": Op.AND,
    "|": Op.OR,
    "^": Op.XOR,
    "<?": Op.MINIMUM,
    ">?": Op.MAXIMUM,
    "<": Op.LESS,
    "<=": Op.AT_MOST,
    "==": Op.EQUAL,
    "!=": Op.UNEQUAL,
    ">=": Op.AT_LEAST,
    ">": Op.GREATER,
}
_DIRECT = {
    "const": Op.CONST,
    "load": Op.LOAD,
    "store": Op.STORE,
    "point": Op.STORE,
    "field": Op.ADD,
    "copy": Op.COPY,
    "same": Op.SAME,
    "reset": Op.RESET,
    "return": Op.RETURN,
    "choice": Op.CHOICE,
    "deadlock": Op.DEADLOCK,
}


class Assembler:
    def __init__(self) -> None:
        self.code: list[int] = [Op.CONST, 1, Op.END, 0]
        self._programs = {TRUE: ALWAYS}
        self._functions: dict[Body, int] = {}

    def program(self, term: Term) -> int:
        """Where the term's program starts."""
        if term not in self._programs:
            self._programs[term] = len(self.code)
            self._term(term)
            self._emit(Op.END)
        return self._programs[term]

    def _emit(self, op: Op, argument: int = 0) -> int:
        """Append an instruction, and return the position of its argument for `_land`."""
        self.code += [op, argument]
        return len(self.code) - 1

    def _land(self, *jumps: int) -> None:
        for jump in jumps:
            self.code[jump] = len(self.code)

    def _unless(self, test: Term) -> int:
        self._term(test)
        return self._emit(Op.JUMP_IF_ZERO)

    def _discard(self, term: Term) -> None:
        self._term(term)
        self._emit(Op.POP)

    def _otherwise(self, jumps: list[int], term: Term) -> None:
        """The value where the jumps land, in place of the one just made."""
        done = self._emit(Op.JUMP)
        self._land(*jumps)
        self._term(term)
        self._land(done)

    def _term(self, term: Term) -> None:
        op, args, data, _ = term
        match op:
            case "load" if args[0].op == "const":
                self._emit(Op.LOAD_AT, args[0].data)
            case "index":
                self._term(args[0])
                self._term(binary("-", args[1], const(data.low)))
                self._emit(Op.CHECK_INDEX, data.length)
                if data.stride > 1:
                    self._emit(Op.MULTIPLY, data.stride)
                self._emit(Op.ADD, ON_STACK)
            case "and":
                failures = [self._unless(part) for part in args[:-1]]
                self._term(args[-1])
                self._otherwise(failures, const(0))
            case "or":
                successes = [self._unless(Term("==", (part, const(0)))) for part in args[:-1]]
                self._term(args[-1])
                self._otherwise(successes, ONE)
            case "if":
                failure = self._unless(args[0])
                self._term(args[1])
                self._otherwise([failure], args[2])
            case "seq":
                for part in args[:-1]:
                    self._discard(part)
                self._term(args[-1])
            case "loop":
                self._loop(*args, body_first=data)
            case "each":
                self._each(args[0], args[1], *data)
            case "invoke":
                self._invoke(data)
            case "fail":
                self._emit(Op.FAIL)
            case _ if op in _BINARY and args[1].op == "const":
                self._term(args[0])
                self._emit(_BINARY[op], args[1].data)
            case _:
                for part in args:
                    self._term(part)
                if op in _BINARY:
                    self._emit(_BINARY[op], ON_STACK)
                elif op == "bound":
                    self._emit(Op.BOUND, not data)
                else:
                    self._emit(_DIRECT[op], 1 if data is None else data)

    def _loop(self, test: Term, body: Term, *, body_first: bool) -> None:
        into_body = [self._emit(Op.JUMP)] if body_first else []
        start = len(self.code)
        finished = self._unless(test)
        self._land(*into_body)
        self._discard(body)
        self._emit(Op.JUMP, start)
        self._land(finished)
        self._emit(Op.CONST)

    def _each(self, variable: Term, body: Term, low: int, high: int) -> None:
        counter = Term("load", (variable,))
        self._discard(Term("store", (variable, const(low))))
        start = len(self.code)
        failed = self._unless(body)
        finished = self._unless(binary("<", counter, const(high)))
        self._discard(Term("store", (variable, binary("+", counter, ONE))))
        self._emit(Op.JUMP, start)
        self._land(finished)
        self._term(ONE)
        self._otherwise([failed], const(0))

    def _invoke(self, body: Body) -> None:
        """Emit a call. The function's code goes before its first one."""
        if body not in self._functions:
            past = self._emit(Op.JUMP)
            self._functions[body] = len(self.code)
            self._term(sequence(body.term, Term("return")))
            self._land(past)
        self._emit(Op.CALL, self._functions[body])
