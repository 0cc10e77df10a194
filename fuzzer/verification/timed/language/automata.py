"""One process's locations and edges."""

from collections.abc import Iterator
from itertools import product
from math import prod

from fuzzer.errors import InputError
from fuzzer.verification.timed.language import values
from fuzzer.verification.timed.language.declarations import declare, effect
from fuzzer.verification.timed.language.document import Arrow, Template
from fuzzer.verification.timed.language.expressions import Reader
from fuzzer.verification.timed.language.memory import Channel, Integer
from fuzzer.verification.timed.language.network import Edge, Location, Network, Process, Sync
from fuzzer.verification.timed.language.scope import Scope, Value
from fuzzer.verification.timed.language.syntax import Label, LanguageError, UnsupportedFeature
from fuzzer.verification.timed.language.terms import Term, binary, const, joined, sequence

_MOST_CHOICES = 1_000_000
_MOST_CASES = 1_000


def add_process(
    network: Network, name: str, template: Template, scope: Scope, priority: int
) -> None:
    where = f"{network.file}: template {template.name}"
    with template.declarations.reading():
        for tree in template.declarations.parts:
            declare(scope, tree)
    first = len(network.locations)
    numbers: dict[str, int] = {}
    taken = set(scope.names)
    for key, place in template.places.items():
        if "branchpoint" in place.flags:
            continue
        if place.name in taken:
            raise InputError(f"{where} uses the name {place.name} twice. Rename the location.")
        taken.add(place.name)
        numbers[key] = len(network.locations)
        committed = "committed" in place.flags
        invariant = _invariant(scope, place.invariant)
        network.locations.append(
            Location(place.name, invariant, committed, committed or "urgent" in place.flags)
        )
    if template.initial not in numbers:
        raise InputError(f"{where} has no initial location. Mark one.")
    for arrow in template.arrows:
        if arrow.source in numbers:
            for route in _routes(template, [arrow]):
                _add_edges(network, scope, route, numbers)
    span = range(first, len(network.locations))
    network.processes.append(Process(name, scope, priority, span, numbers[template.initial]))


def _routes(template: Template, route: list[Arrow]) -> Iterator[list[Arrow]]:
    """Join the edges into and out of each branchpoint, which is no state."""
    target = route[-1].target
    if "branchpoint" not in template.places[target].flags:
        yield route
        return
    for arrow in template.arrows:
        if arrow.source == target:
            with arrow.guard.reading():
                if arrow.guard.tree or any(arrow is earlier for earlier in route):
                    raise UnsupportedFeature("a guard or a cycle after a branchpoint")
            yield from _routes(template, [*route, arrow])


def _add_edges(network: Network, scope: Scope, route: list[Arrow], numbers: dict[str, int]) -> None:
    selects: list[tuple[str, Integer]] = []
    choices, sync, updates = 1, None, []
    for arrow in route:
        scope = scope.inner()
        with arrow.select.reading():
            for tree in arrow.select.parts:
                name, kind = Reader(scope).binding(tree)
                count = kind.high - kind.low + 1
                position = binary("%", binary("/", Term("choice"), const(choices)), const(count))
                scope.define(name, Value(binary("+", position, const(kind.low))))
                selects.append((str(name), kind))
                choices *= count
                if choices > _MOST_CHOICES:
                    raise LanguageError(f"this selects from over {_MOST_CHOICES:,} values", name)
        if arrow is route[0]:
            with arrow.guard.reading():
                guards = _convex_cases(_conjunction(scope, arrow.guard))
        with arrow.sync.reading():
            if sync and arrow.sync.tree:
                raise UnsupportedFeature("a synchronisation both before and after a branchpoint")
            sync = sync or _sync(scope, arrow.sync)
            if sync and sync.kind.urgent and any(guard.timed for guard in guards):
                raise LanguageError("an edge on an urgent channel cannot have a clock guard")
        with arrow.update.reading():
            updates.append(effect(Reader(scope, effects=True), arrow.update.parts))
    source, target = numbers[route[0].source], numbers[route[-1].target]
    for guard in guards:
        edge = Edge(
            len(network.processes),
            source,
            target,
            selects,
            choices,
            guard,
            sync,
            sequence(*updates),
        )
        network.edges.append(edge)
        network.locations[source].edges.append(edge)


def _sync(scope: Scope, label: Label) -> Sync | None:
    if not label.tree:
        return None
    tree, direction = label.parts
    channel = Reader(scope).value(tree)
    if not isinstance(channel.kind, Channel):
        raise LanguageError(f"a channel is needed here, not {values.describe(channel.kind)}", tree)
    return Sync(scope.memory.load(channel.term), channel.kind, direction == "!")


def _conjunction(scope: Scope, label: Label) -> Term:
    return joined("and", [Reader(scope).condition(tree) for tree in label.parts])


def _invariant(scope: Scope, label: Label) -> Term:
    with label.reading():
        invariant, *others = _convex_cases(_conjunction(scope, label))
        if others:
            raise LanguageError(
                "an invariant cannot choose between clock constraints. Join them with &&"
            )
        return invariant


def _convex_cases(term: Term) -> list[Term]:
    """Alternatives in which each `or` has at most one part with clocks, and that one last."""
    if not term.timed or term.op == "bound":
        return [term]
    if term.op == "or":
        plain = [part for part in term.args if not part.timed]
        timed = [case for part in term.args if part.timed for case in _convex_cases(part)]
        return [joined("or", [*plain, timed[0]]), *timed[1:]]
    options = [_convex_cases(part) for part in term.args]
    if prod(map(len, options)) > _MOST_CASES:
        raise UnsupportedFeature(f"a choice between over {_MOST_CASES:,} clock constraints")
    return [joined("and", parts) for parts in product(*options)]
