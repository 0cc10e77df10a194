"""Conditions and properties, from a formula or a file of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuzzer.errors import InputError
from fuzzer.properties.binding import TWO_COPY, Binder
from fuzzer.properties.formula import (
    TRUE,
    Claim,
    Formula,
    Input,
    Output,
    Sum,
    all_of,
    any_of,
    compare,
    negated,
    reads_outputs,
)
from fuzzer.properties.names import Names
from fuzzer.properties.syntax import FormulaSource, Line, Node, Text, parse_lines, read_formula

_Lines = Sequence[tuple[Line, Node]]


def parse_condition(source: FormulaSource | Text | None, names: Names) -> Formula:
    with _depth_limited():
        return _formula(_condition_lines(source), names)


def parse_claims(
    source: FormulaSource | Text,
    names: Names,
    condition: FormulaSource | Text | None = None,
) -> list[Claim]:
    """One claim for all the lines about a single row, if any, then one per two-copy property."""
    text = read_formula(source, "--property")
    given, plain, claims = _condition_lines(condition), [], []
    with _depth_limited():
        for line, tree in parse_lines(text):
            for premises, node in _conclusions(tree):
                if _is_two_copy(node):
                    lines = [*given, *((line, premise) for premise in premises)]
                    claims.append(_two_copy(line, node, lines, names))
                else:
                    escapes = (negated(Binder(line, names).formula(each)) for each in premises)
                    plain.append(any_of([*escapes, Binder(line, names).formula(node)]))
        if not plain and not claims:
            raise InputError(f"{text.origin} holds no formula. Write one, such as y >= 0.")
        return [Claim(all_of(plain), _formula(given, names)), *claims] if plain else claims


@contextmanager
def _depth_limited() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError("A formula is nested too deeply. Write it on several lines.") from None


def _condition_lines(source: FormulaSource | Text | None) -> _Lines:
    return [] if source is None else list(parse_lines(read_formula(source, "--condition")))


def _formula(lines: _Lines, names: Names, varied: tuple[int, ...] = ()) -> Formula:
    return all_of(Binder(line, names, varied).formula(tree) for line, tree in lines)


def _is_two_copy(node: Node) -> bool:
    return node.data == "call" and str(node.children[0]).lower() in TWO_COPY


def _conclusions(node: Node) -> Iterator[tuple[list[Node], Node]]:
    """Split an implication into premises and conclusions.

    `a => b && c` concludes b and c from a. It is taken apart only to reach a two-copy part.
    """
    parts: list[Any] = node.children
    if node.data not in ("all", "implies") or not any(node.find_pred(_is_two_copy)):
        yield [], node
    elif node.data == "all":
        for part in parts:
            yield from _conclusions(part)
    else:
        for premises, conclusion in _conclusions(parts[1]):
            yield [parts[0], *premises], conclusion


def _two_copy(line: Line, call: Node, conditions: _Lines, names: Names) -> Claim:
    parts: list[Any] = call.children
    function, first = parts[0].lower(), Binder(line, names)
    relation, usage = TWO_COPY[function], f"Write {function}(OUTPUT, FEATURE)."
    if len(parts) < 3 or not (first.is_class(parts[1]) or reads_outputs(first.term(parts[1]))):
        raise line.error(call, f"{function} takes an output, and then a feature. {usage}")
    found = dict.fromkeys(variable for node in parts[2:] for variable in first.find(node))
    if not all(isinstance(variable, Input) for variable in found):
        raise line.error(parts[2], f"only a feature can be varied. {usage}")
    varied = tuple(variable.index for variable in found)
    groups = [names.features[index].group for index in varied]
    if lone := next((group for group in groups if group and groups.count(group) == 1), None):
        # The two rows would be the same, so any model would pass.
        raise line.error(
            parts[2],
            f"a one-hot column cannot change alone. Write independent(OUTPUT, {lone}).",
        )
    second = Binder(line, names, varied)
    condition = [_formula(conditions, names), _formula(conditions, names, varied)]
    if relation != "==":
        if len(varied) > 1 or any(isinstance(x, str) for x in names.features[varied[0]].labels):
            raise line.error(parts[2], f"{function} takes one feature that has an order.")
        before, after = Sum.of(Input(varied[0])), Sum.of(Input(len(names.inputs)))
        condition.append(second.compared(before, "<", after))
    if first.is_class(parts[1]) and (index := names.class_index()):
        formula = compare(index, relation, Output(index.index + second.first_output))
    elif first.is_class(parts[1]):
        positions = range(len(names.classes))
        formula = all_of(
            negated(all_of([names.predicts(one), names.predicts(other, second.first_output)]))
            for one in positions
            for other in positions
            if compare(one, relation, other) != TRUE
        )
    else:
        formula = second.compared(first.term(parts[1]), relation, second.term(parts[1]))
    return Claim(formula, all_of(condition), varied)
