"""UPPAAL's semantics on concrete states, written plainly. It shares no code with the search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise, product

from fuzzer.verification.timed.answers import Time
from fuzzer.verification.timed.language.evaluator import Evaluator
from fuzzer.verification.timed.language.network import INTERNAL, Edge, Network
from fuzzer.verification.timed.language.terms import Fault, Term
from fuzzer.verification.timed.schedule import Action

_Offer = tuple[Edge, int]


class ModelError(Exception):
    """An invalid evaluation, with the label in which it happened."""


@dataclass(frozen=True)
class State:
    values: list[int]
    now: Time
    origins: list[Time]
    """When each clock was 0."""

    def clock(self, number: int) -> Time:
        return self.now - self.origins[number]

    def at(self, time: Time) -> "State":
        return State(self.values, time, self.origins)


@dataclass(kw_only=True)
class _Run(Evaluator):
    """Evaluates terms in a state, and in what an action has made of it so far."""

    simulator: "Simulator"
    before: State
    resets: dict[int, int] = field(default_factory=lambda: {0: 0})

    def timed(self, term: Term) -> int:
        if term.op == "deadlock":
            return self.simulator.deadlocked(self.before) == term.data
        if term.op == "reset":
            clock, value = map(self, term.args)
            if value < 0 or not self.writable:
                why = "which is negative" if value < 0 else "which only an update may do"
                raise Fault(f"the clock {self.memory.clocks[clock]} is set to {value}, {why}")
            self.resets[clock] = value
            return value
        i, j, limit = map(self, term.args)
        first, second = (
            self.resets[k] if k in self.resets else self.before.clock(k) for k in (i, j)
        )
        slack = limit - first + second
        if rate := (j in self.resets) - (i in self.resets):
            self.simulator.turning_points.add(self.before.now + slack * rate)
        return slack > 0 if term.data else slack >= 0


class Simulator:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.turning_points: set[Time] = set()
        """The times at which the clock constraints that were evaluated change their value."""
        self.initial = State(network.memory.state, 0, [0] * len(network.memory.clocks))

    def locations(self, values: list[int]) -> list[int]:
        return values[self.network.first_location_variable :]

    def holds(self, condition: Term, state: State) -> bool:
        return bool(self._evaluate(self._run(state), condition, "the query"))

    def is_valid(self, state: State) -> bool:
        return not self.broken_invariant(state)

    def broken_invariant(self, state: State) -> str | None:
        return self._broken_invariant(self._run(state))

    def may_delay(self, state: State) -> bool:
        if any(self.network.locations[here].urgent for here in self.locations(state.values)):
            return False
        return not any(self._actions(state, urgent_only=True))

    def take(self, state: State, action: Action) -> State | None:
        """Take an action; None if it is not possible."""
        actions = dict(self._actions(state))
        if action not in actions:
            return None
        for other, priority in actions.items():
            if priority > actions[action] and self._successor(state, other):
                return None
        return self._successor(state, action)

    def successors(self, state: State) -> list[State]:
        actions = dict(self._actions(state))
        for level in sorted(set(actions.values()), reverse=True):
            tried = (
                self._successor(state, action) for action in actions if actions[action] == level
            )
            if found := list(filter(None, tried)):
                return found
        return []

    def deadlocked(self, state: State) -> bool:
        def cannot_move(later: State) -> bool:
            return not (self.is_valid(later) and self.successors(later))

        return self.throughout(state, None if self.may_delay(state) else state.now, cannot_move)

    def throughout(self, state: State, until: Time | None, test: Callable[[State], bool]) -> bool:
        """Whether the test holds at every time from the state's to `until`, or for ever.

        It is tried at, between and after the turning points of whatever it evaluates.
        """
        points, tried = {state.now, state.now if until is None else until}, set[Time]()
        while True:
            ordered = sorted(points)
            between = [Fraction(earlier + later, 2) for earlier, later in pairwise(ordered)]
            beyond = [ordered[-1] + 1] if until is None else []
            untried = {*ordered, *between, *beyond} - tried
            if not untried:
                return True
            outer, self.turning_points = self.turning_points, set()
            held = all(test(state.at(time)) for time in sorted(untried))
            seen, self.turning_points = self.turning_points, outer | self.turning_points
            if not held:
                return False
            tried |= untried
            points |= {
                time for time in seen if state.now < time and (until is None or time < until)
            }

    def channel(self, state: State, offer: _Offer) -> int:
        edge, choice = offer
        if not edge.sync:
            return INTERNAL
        return self._evaluate(self._run(state, choice), edge.sync.channel, "synchronisation", edge)

    def _run(self, state: State, choice: int = 0) -> _Run:
        return _Run(self.network.memory, state.values, choice=choice, simulator=self, before=state)

    def _evaluate(self, run: _Run, term: Term, label: str, edge: Edge | None = None) -> int:
        try:
            return run(term)
        except Fault as fault:
            if edge:
                names = (self.network.locations[end].name for end in (edge.source, edge.target))
                process = self.network.processes[edge.process].name
                label = f"{process}, {label} of {' -> '.join(names)}"
            raise ModelError(f"{label}: {fault}") from None

    def _broken_invariant(self, run: _Run) -> str | None:
        assert run.state is not None
        for process, here in zip(self.network.processes, self.locations(run.state), strict=True):
            location = self.network.locations[here]
            label = f"{process.name}, invariant of {location.name}"
            if not self._evaluate(run, location.invariant, label):
                return label
        return None

    def _actions(
        self, state: State, *, urgent_only: bool = False
    ) -> Iterator[tuple[Action, tuple[int, int]]]:
        """The actions whose guards hold, with their priorities."""
        network = self.network
        current = [network.locations[here] for here in self.locations(state.values)]
        committed = {process for process, location in enumerate(current) if location.committed}
        offers = [
            ((edge, choice), self.channel(state, (edge, choice)))
            for location in current
            for edge in location.edges
            if edge.sync or location.committed or not committed
            if not urgent_only or (edge.sync and edge.sync.kind.urgent)
            for choice in range(edge.choices)
            if self._evaluate(self._run(state, choice), edge.guard, "guard", edge)
        ]
        receivers: dict[int, dict[int, list[_Offer]]] = {}
        for (edge, choice), channel in offers:
            if edge.sync and not edge.sync.sends:
                receivers.setdefault(channel, {}).setdefault(edge.process, []).append(
                    (edge, choice)
                )
        for offer, channel in offers:
            sync, sender = offer[0].sync, offer[0].process
            others = [
                own for process, own in receivers.get(channel, {}).items() if process != sender
            ]
            if sync and not sync.sends:
                continue
            binary = sync and not sync.kind.broadcast
            for partners in (
                [(one,) for own in others for one in own] if binary else product(*others)
            ):
                processes = {sender, *(edge.process for edge, _ in partners)}
                if not committed or committed & processes:
                    rank = max(network.processes[process].priority for process in processes)
                    yield (offer, *partners), (network.channel_priority(channel), rank)

    def _successor(self, state: State, action: Action) -> State | None:
        values = list(state.values)
        run = replace(self._run(state), state=values, writable=True)
        for edge, run.choice in action:
            self._evaluate(run, edge.update, "assignment", edge)
            values[self.network.first_location_variable + edge.process] = edge.target
        run.writable = False
        if self._broken_invariant(run):
            return None
        origins = list(state.origins)
        for clock, value in run.resets.items():
            origins[clock] = state.now - value
        return State(values, state.now, origins)
