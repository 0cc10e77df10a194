"""A model with every template instantiated and every name resolved."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fuzzer.verification.timed.language.memory import Channel, Integer, Memory
from fuzzer.verification.timed.language.scope import Scope
from fuzzer.verification.timed.language.terms import Term

INTERNAL = 1
"""The number of the channel that stands for no synchronisation."""


class Sync(NamedTuple):
    channel: Term
    kind: Channel
    sends: bool


@dataclass(eq=False)
class Edge:
    process: int
    source: int
    target: int
    selects: list[tuple[str, Integer]]
    choices: int
    """How many combinations the selected values have."""
    guard: Term
    """Once the variables are known, a conjunction of clock constraints."""
    sync: Sync | None
    update: Term

    def selected(self, choice: int) -> dict[str, int]:
        found = {}
        for name, (low, high, _) in self.selects:
            choice, position = divmod(choice, high - low + 1)
            found[name] = low + position
        return found


@dataclass
class Location:
    name: str
    invariant: Term
    committed: bool
    urgent: bool
    """Committed locations are urgent too."""
    edges: list[Edge] = field(default_factory=list)


@dataclass
class Process:
    name: str
    scope: Scope
    priority: int
    locations: range
    initial: int


@dataclass
class Network:
    """A flat network of processes, with locations numbered across all of them."""

    file: str
    scope: Scope
    processes: list[Process] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    channel_priorities: dict[int, int] = field(default_factory=dict)

    @property
    def memory(self) -> Memory:
        return self.scope.memory

    @property
    def first_location_variable(self) -> int:
        """The address of the processes' locations, with which the state ends."""
        return len(self.memory.state) - len(self.processes)

    @property
    def prioritised(self) -> bool:
        return bool(self.channel_priorities) or any(each.priority for each in self.processes)

    def channel_priority(self, channel: int) -> int:
        return self.channel_priorities.get(channel, self.channel_priorities.get(INTERNAL, 0))
