"""What names stand for."""

from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

from fuzzer.verification.timed.language.evaluator import Evaluator
from fuzzer.verification.timed.language.memory import WIDE, Memory, Type
from fuzzer.verification.timed.language.syntax import LanguageError, Syntax, UnsupportedFeature
from fuzzer.verification.timed.language.terms import Body, Fault, Term

_MOST_ROUNDS = 1_000_000


class Value(NamedTuple):
    term: Term
    kind: Type = WIDE
    stored: bool = False
    """Whether the term gives the value's address, not the value."""
    assignable: bool = False


class Alias(NamedTuple):
    kind: Type
    constant: bool = False


class Parameter(NamedTuple):
    name: str
    kind: Type
    by_reference: bool
    constant: bool


@dataclass
class Function:
    parameters: list[tuple[Parameter, Term]]
    """Each with the address of its variables."""
    kind: Type
    result: Term
    body: Body


Symbol: TypeAlias = Value | Alias | Function | UnsupportedFeature


@dataclass
class Scope:
    memory: Memory
    parent: "Scope | None" = None
    owner: str = ""
    """Goes before the names of the variables declared here, as in `Train(1).`."""
    function: Function | None = None
    processes: dict[str, "Scope"] | None = None
    """Visible in queries only."""
    names: dict[str, Symbol] = field(default_factory=dict)

    def inner(self) -> "Scope":
        return replace(self, parent=self, names={})

    def define(self, name: Syntax, symbol: Symbol) -> None:
        if name in self.names:
            raise LanguageError(f"{name} is declared twice. Rename one", name)
        self.names[str(name)] = symbol

    def find(self, name: str) -> Symbol | None:
        return self.names.get(name) or (self.parent.find(name) if self.parent else None)

    def look_up(self, name: Syntax) -> Symbol:
        symbol = self.find(name)
        if isinstance(symbol, UnsupportedFeature):
            raise UnsupportedFeature(str(symbol), name)
        if symbol is None:
            raise LanguageError(f"{name} is not declared. {self._hint(name)}", name)
        return symbol

    def evaluate(self, term: Term, node: Syntax, *, initially: bool = False) -> int:
        """A constant; with `initially`, variables count at their initial values."""
        state = self.memory.state if initially else None
        try:
            return int(Evaluator(self.memory, state, rounds_left=_MOST_ROUNDS)(term))
        except Fault as fault:
            raise LanguageError(f"a constant is needed here, but {fault}", node) from None

    def _hint(self, name: str) -> str:
        processes = self.processes or {}
        if name in processes:
            return f"It is a process: name one of its locations or variables after {name} and a dot"
        if local := [key for key, scope in processes.items() if name in scope.names]:
            return f"Name its process too, as in {local[0]}.{name}"
        known: list[str] = []
        scope: Scope | None = self
        while scope:
            known += scope.names
            scope = scope.parent
        return suggestion(name, known) or "Declare it before it is used"


def suggestion(name: str, known: list[str]) -> str:
    by_case = {key.lower(): key for key in known}
    close = get_close_matches(name.lower(), by_case, 1)
    return f"The nearest name is {by_case[close[0]]}" if close else ""
