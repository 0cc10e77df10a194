"""Queries: a path quantifier around conditions on states."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lark import Tree

from fuzzer.errors import InputError
from fuzzer.verification.timed.language import values
from fuzzer.verification.timed.language.expressions import Reader
from fuzzer.verification.timed.language.network import Network
from fuzzer.verification.timed.language.syntax import (
    Label,
    Syntax,
    Unsupported,
    UnsupportedFeature,
    blank,
    without_comments,
)
from fuzzer.verification.timed.language.terms import TRUE, Term, truth

_OUTSIDE = {
    r"^Pr\s*\[|^Pr\s*\(": "a probability query (Pr)",
    r"^simulate\b": "a simulation query (simulate)",
    r"^E\s*\[[^\]]*(<=|;)": "an expected-value query (E[...])",
    r"^(min|max)(E|Pr)\s*[\[(]": "a learning query (minE, maxE)",
    r"^(strategy\s|(load|save)Strategy\b)|\b(under|imitate)\s+\w+\s*$": "a strategy",
    r"\bcontrol(_t\*?)?\s*(\([^)]*\))?\s*:": "controller synthesis (control)",
    r"^bounds\s*[:{]": "a bounds query (sup and inf give the two ends)",
    r"^sat\s*:": "a scenario query (sat)",
    r".[^\w.][AE]\s*(<>|\[\s*\])": "a path quantifier inside another",
}
_PATH = re.compile(r"\s*([AE]\s*(?:<\s*>|\[\s*\]))")
_EXTREME = re.compile(r"\s*(sup|inf)\s*(?:\{(.*)\})?\s*:", re.S)


class Measure(NamedTuple):
    term: Term
    """An integer, or the number of a clock."""
    is_clock: bool


@dataclass
class Query:
    kind: str
    """E<>, A[], E[], A<>, -->, sup or inf."""
    condition: Term
    """For p --> q, this is q."""
    premise: Term | None = None
    """The p of p --> q, or of a condition `p imply q`."""
    measures: list[Measure] = field(default_factory=list)


def refuse_by_form(text: str) -> None:
    for pattern, feature in _OUTSIDE.items():
        if re.search(pattern, without_comments(text).strip(), re.S):
            raise Unsupported(f"This needs {feature}, which cannot be checked.")


def read_query(network: Network, text: str) -> Query:
    refuse_by_form(text)
    processes = {process.name: process.scope for process in network.processes}
    reader = Reader(replace(network.scope, processes=processes))
    place = f"{network.file}: query '{' '.join(text.split())}'"
    text = without_comments(text)

    def part(start: int, end: int | None = None) -> Label:
        label = Label(place, "expressions", blank(text[:start]) + text[start:end])
        if not label.parts:
            raise InputError(f"{place}: a condition is missing. Write one, as in A[] not deadlock.")
        return label

    def condition(label: Label, tree: Syntax = None) -> Term:
        if len(label.parts) > 1:
            raise InputError(f"{place}: a comma does not join conditions. Write && instead.")
        with label.reading():
            return truth(reader.condition(tree or label.parts[0]))

    if found := _EXTREME.match(text):
        where = condition(part(*found.span(2))) if (found[2] or "").strip() else TRUE
        with (listed := part(found.end())).reading():
            return Query(found[1], where, None, [_measure(reader, tree) for tree in listed.parts])
    if found := _PATH.match(text):
        if "-->" in text:
            raise InputError(f"{place}: --> stands on its own. Leave out {found[1]}.")
        label = part(found.end())
        whole, premise = condition(label), _premise(label.parts[0])
        return Query("".join(found[1].split()), whole, premise and condition(label, premise))
    if (arrow := text.find("-->")) >= 0:
        premise = condition(part(0, arrow))
        return Query("-->", condition(part(arrow + 3)), premise)
    raise InputError(f"{place} is no query. Use A[] p, E<> p, A<> p, E[] p, p --> q, sup or inf.")


def _measure(reader: Reader, tree: Syntax) -> Measure:
    value, memory = reader.value(tree), reader.scope.memory
    if value.kind != "clock":
        return Measure(values.number(memory, value, tree), is_clock=False)
    if not value.stored or value.term.op != "const":
        raise UnsupportedFeature(
            "the bound of an expression over clocks, other than one named clock,", tree
        )
    return Measure(memory.load(value.term), is_clock=True)


def _premise(tree: Syntax) -> Syntax:
    """The left side, if the outermost operator is `imply`."""
    if tree.data == "group":
        return _premise(tree.children[0])
    if tree.data == "quantified" and tree.children[0] != "sum":
        word, binding, body = tree.children
        inner = _premise(body)
        return inner and Tree("quantified", [word.update(value="exists"), binding, inner])
    if tree.data != "operation":
        return None
    for position in range(len(tree.children) - 2, 0, -2):
        operator = tree.children[position].children[0]
        if operator in ("||", "or", "xor"):
            break
        if operator == "imply":
            left = tree.children[:position]
            return Tree("operation", left) if len(left) > 1 else left[0]
    return None
