"""The system definition: from templates and their instantiations to a network."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

from lark import Token

from fuzzer.errors import InputError
from fuzzer.verification.timed.language import values
from fuzzer.verification.timed.language.automata import add_process
from fuzzer.verification.timed.language.declarations import (
    create,
    declare,
    global_scope,
    parameters,
)
from fuzzer.verification.timed.language.document import Document, Template
from fuzzer.verification.timed.language.expressions import Reader
from fuzzer.verification.timed.language.memory import BOOL, INT, Channel, Integer, leaves
from fuzzer.verification.timed.language.network import INTERNAL, Network
from fuzzer.verification.timed.language.scope import Alias, Parameter, Scope, Value, suggestion
from fuzzer.verification.timed.language.syntax import (
    Label,
    LanguageError,
    Syntax,
    UnsupportedFeature,
)
from fuzzer.verification.timed.language.terms import binary, const

_MOST_PROCESSES = 10_000
_FOREIGN = {"import": "an external function", "dynami": "a dynamic template"}


@dataclass
class _Instance:
    """`name(parameters) = base(arguments);`"""

    label: Label
    parameters: Label
    base_name: Token
    base: "_Instance | Template | None"
    arguments: list[Syntax]


def build_network(document: Document) -> Network:
    network = Network(document.name, global_scope())
    known: dict[str, _Instance | Template] = dict(document.templates)
    for label in document.declarations:
        with label.reading():
            for tree in label.parts:
                if tree.data == "instance":
                    name, listed, base, arguments = tree.children
                    own = Label(label.place, "parameters", listed)
                    given = arguments.children if arguments else []
                    known[name] = _Instance(label, own, base, known.get(base), given)
                elif tree.data == "system":
                    _system(network, known, tree.children)
                elif tree.data == "priorities":
                    _channel_priorities(network, tree.children[1:-1])
                elif tree.data == "foreign":
                    text = tree.children[0]
                    raise UnsupportedFeature(
                        _FOREIGN.get(text[:6], "before_update or after_update"), text
                    )
                elif tree.data != "template":
                    declare(network.scope, tree)
    if not network.processes:
        raise InputError(f"{document.name} has no system line. Add one, such as: system P, Q;")
    _add_location_variables(network)
    return network


def _system(network: Network, known: dict[str, _Instance | Template], words: list[Token]) -> None:
    if network.processes:
        raise LanguageError("there is a system line already. Join the two", words[0])
    priority = 0
    names = words[1::2]
    for position, (before, name) in enumerate(zip(words[::2], names, strict=False)):
        priority += before == "<"
        if name not in known:
            hint = suggestion(name, list(known)) or "Define it first"
            raise LanguageError(f"there is no template or instance {name}. {hint}", name)
        if name in names[:position]:
            raise LanguageError(f"{name} is listed twice. Make two instances of it", name)
        ranges = _free_ranges(network.scope, known[name], name)
        if len(network.processes) + prod(map(len, ranges)) > _MOST_PROCESSES:
            raise LanguageError(
                f"{name} makes over {_MOST_PROCESSES:,} processes. Make fewer", name
            )
        for numbers in product(*ranges):
            title = f"{name}({','.join(map(str, numbers))})" if numbers else str(name)
            arguments = [Value(const(number)) for number in numbers]
            template, scope = _instantiate(network.scope, title, known[name], arguments, name)
            add_process(network, title, template, scope, priority)


def _free_ranges(scope: Scope, source: _Instance | Template, name: Token) -> list[range]:
    with source.parameters.reading():
        free = list(parameters(scope, source.parameters.parts))
    ranges = []
    for title, kind, by_reference, _ in free:
        if by_reference or not isinstance(kind, Integer) or kind.high - kind.low >= INT.high:
            raise LanguageError(
                f"the parameter {title} of {name} is not a bounded integer, so it needs an "
                f"argument. Write {name}1 = {name}(...); and list {name}1 instead",
                name,
            )
        ranges.append(range(kind.low, kind.high + 1))
    return ranges


def _instantiate(
    outer: Scope, title: str, source: _Instance | Template, arguments: list[Value], node: Token
) -> tuple[Template, Scope]:
    """The template behind a chain of instances, and a scope with its parameters bound."""
    scope = replace(outer.inner(), owner=f"{title}.")
    trees = source.parameters.parts
    if len(trees) != len(arguments):
        raise LanguageError(f"{node} takes {len(trees)} arguments, not {len(arguments)}", node)
    for tree, argument in zip(trees, arguments, strict=True):
        with source.parameters.reading():
            (parameter,) = parameters(scope, [tree])
        if isinstance(source, _Instance) and not parameter.by_reference:
            parameter = parameter._replace(constant=True)
        try:
            _bind(scope, parameter, argument)
        except LanguageError as mistake:
            mistake.node = node
            raise
    if isinstance(source, Template):
        return source, scope
    with source.label.reading():
        if source.base is None:
            raise LanguageError(f"there is no template {source.base_name}", source.base_name)
        given = [Reader(scope).value(tree) for tree in source.arguments]
        return _instantiate(outer, title, source.base, given, source.base_name)


def _bind(scope: Scope, parameter: Parameter, argument: Value) -> None:
    name, kind, by_reference, constant = parameter
    plain_data = all(isinstance(leaf, Integer) for _, leaf in leaves("", kind))
    if (by_reference and (argument.stored or not constant)) or not plain_data:
        values.check_reference(parameter, argument, name)
        address = const(scope.evaluate(argument.term, name))
        # The argument decides whether a channel is urgent or broadcast.
        kind = kind if plain_data else argument.kind
        scope.define(name, Value(address, kind, stored=True, assignable=not constant))
    else:
        create(scope, name, Alias(kind, constant), [(0, kind, argument)])


def _channel_priorities(network: Network, words: list[Syntax]) -> None:
    if network.channel_priorities:
        raise LanguageError("channel priorities are declared already. Join the two", words[0])
    level = 1
    for before, item in zip(words[::2], words[1::2], strict=True):
        level += before == "<"
        if item == "default":
            network.channel_priorities[INTERNAL] = level
            continue
        value = Reader(network.scope).value(item)
        for position, (_, leaf) in enumerate(leaves("", value.kind)):
            if not isinstance(leaf, Channel):
                raise LanguageError("only channels have priorities here", item)
            address = network.scope.evaluate(value.term, item) + position
            network.channel_priorities[network.memory.initial(address)] = level


def _add_location_variables(network: Network) -> None:
    for process in network.processes:
        span = Integer(process.locations[0], process.locations[-1])
        variable = const(network.memory.allocate(process.name, span, "state"))
        network.memory.initialise(variable.data, process.initial)
        for number in process.locations:
            here = binary("==", network.memory.load(variable), const(number))
            process.scope.names[network.locations[number].name] = Value(here, BOOL)
