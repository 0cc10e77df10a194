"""Types, and the variables that hold their values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from fuzzer.verification.timed.language.syntax import LanguageError
from fuzzer.verification.timed.language.terms import INT_MAX, INT_MIN, Term, const

_MOST_VARIABLES = 1_000_000
_MOST_CLOCKS = 1_000


class Integer(NamedTuple):
    low: int
    high: int
    boolean: bool = False


@dataclass(frozen=True)
class Channel:
    urgent: bool
    broadcast: bool


@dataclass(frozen=True)
class Array:
    element: "Type"
    low: int
    length: int


@dataclass(frozen=True)
class Struct:
    fields: dict[str, "Type"]


@dataclass(frozen=True)
class UnsupportedType:
    """A type such as `double`, which may be declared but not used."""

    feature: str


Type: TypeAlias = Integer | Channel | Array | Struct | UnsupportedType | Literal["clock", "void"]
Storage: TypeAlias = Literal["state", "local", "fixed"]

INT = Integer(-32768, 32767)
WIDE = Integer(INT_MIN, INT_MAX)
BOOL = Integer(0, 1, boolean=True)


def size(kind: Type) -> int:
    if isinstance(kind, Array):
        return kind.length * size(kind.element)
    return sum(map(size, kind.fields.values())) if isinstance(kind, Struct) else 1


def leaves(name: str, kind: Type) -> Iterator[tuple[str, Type]]:
    if isinstance(kind, Array):
        for index in range(kind.low, kind.low + kind.length):
            yield from leaves(f"{name}[{index}]", kind.element)
    elif isinstance(kind, Struct):
        for member, inner in kind.fields.items():
            yield from leaves(f"{name}.{member}", inner)
    else:
        yield name, kind


def shape(kind: Type) -> object:
    """A key that is equal for types whose values can stand for each other."""
    if isinstance(kind, Array):
        return kind.length, shape(kind.element)
    if isinstance(kind, Struct):
        return [shape(inner) for inner in kind.fields.values()]
    return kind if isinstance(kind, str) else type(kind)


class Variable(NamedTuple):
    name: str
    range: Integer
    fixed: bool


@dataclass
class Memory:
    """Allocates variables: the state's from address 0 up, and constants and locals below 0.

    `meta` variables are part of the state, since leaving them out is unsound if they are read
    later.
    """

    variables: dict[int, Variable] = field(default_factory=dict)
    state: list[int] = field(default_factory=list)
    """The initial state."""
    rest: dict[int, int] = field(default_factory=dict)
    clocks: list[str] = field(default_factory=lambda: ["0"])
    channels: list[str] = field(default_factory=lambda: ["none", "internal"])

    def allocate(self, name: str, kind: Type, storage: Storage) -> int:
        if len(self.variables) + size(kind) > _MOST_VARIABLES:
            raise LanguageError(
                f"{name} takes the model past {_MOST_VARIABLES:,} values. Make it smaller"
            )
        parts = list(leaves(name, kind))
        if storage == "state" and any(isinstance(leaf, Integer) for _, leaf in parts):
            base = len(self.state)
            self.state += [0] * len(parts)
        else:
            base = -len(self.rest) - len(parts)
        for address, (title, leaf) in enumerate(parts, base):
            if isinstance(leaf, Integer):
                self.variables[address] = Variable(title, leaf, storage == "fixed")
                self.initialise(address, 0 if leaf.low <= 0 <= leaf.high else leaf.low)
            else:
                number = self._number(title, leaf)
                self.variables[address] = Variable(title, Integer(number, number), fixed=True)
                self.initialise(address, number)
        return base

    def temporary(self, kind: Type = WIDE, name: str = "an intermediate value") -> Term:
        return const(self.allocate(name, kind, "local"))

    def initial(self, address: int) -> int:
        return self.state[address] if address >= 0 else self.rest[address]

    def initialise(self, address: int, value: int) -> None:
        (self.state if address >= 0 else self.rest)[address] = value

    def load(self, address: Term) -> Term:
        if address.op == "const" and self.variables[address.data].fixed:
            return const(self.initial(address.data))
        return Term("load", (address,))

    def _number(self, name: str, kind: Type) -> int:
        if isinstance(kind, UnsupportedType):
            return 0
        if kind == "void":
            raise LanguageError(f"{name} cannot be void. Give it a type")
        if kind == "clock" and len(self.clocks) > _MOST_CLOCKS:
            raise LanguageError(f"{name} takes the model past {_MOST_CLOCKS:,} clocks. Use fewer")
        names = self.clocks if kind == "clock" else self.channels
        names.append(name)
        return len(names) - 1
