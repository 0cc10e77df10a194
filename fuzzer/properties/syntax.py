"""The condition language's grammar, and errors that point at a column."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.text_files import read_text

FormulaSource: TypeAlias = str | os.PathLike[str]
Node: TypeAlias = Tree[Token]

_GRAMMAR = r"""
start: implies?
?implies: any | any "=>" implies
?any: all (_OR all)*
?all: unary (_AND unary)*
?unary: NOT unary -> negation | comparison
?comparison: sum (RELATION sum)*
    | sum _IN list -> member
    | sum NOT _IN list -> outsider
list: "(" sum ("," sum)* ","? ")" | "[" sum ("," sum)* ","? "]"
?sum: product (SIGN product)*
?product: signed (SCALE signed)*
?signed: SIGN signed | power
?power: atom | atom "**" signed
?atom: NUMBER -> number
    | STRING -> string
    | (NAME | QUOTED) -> name
    | (NAME | QUOTED) "[" NUMBER "]" -> element
    | NAME "(" implies ("," implies)* ")" -> call
    | "(" implies ")"

_OR.2: "||" | /or(?![\w.])/i
_AND.2: "&&" | /and(?![\w.])/i
_IN.2: /in(?![\w.])/i
NOT.2: /!(?!=)/ | /not(?![\w.])/i
RELATION: "<=" | ">=" | "==" | "!=" | "<" | ">"
SIGN: "+" | "-"
SCALE: /\*(?!\*)/ | "/" | "%"
NUMBER: /(?:(?:0|[1-9][0-9]*(?:_[0-9]{3})*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.])/
NAME: /[^\W\d][\w.]*/
QUOTED: /`[^`]+`/
STRING: /"[^"]*"/ | /'[^']*'/
%ignore /\s+/
%ignore /#(?!\w+#).*/
"""
_HINTS = {
    r"(?<=\d),\d|(?<=\d,)\d|(?<=\d )\d": "Write a number in one piece, as in 500000 or 0.5.",
    r"=": "Write ==, <=, >= or =>.",
    r"&": "Write && or `and`.",
    r"\|": "Write || or `or`.",
    r"\^": "Write a power as **.",
    r"#": "#name# stands for a converted value, which is not supported. Use the feature itself.",
    r"[\"'`]": "Close the quote.",
    r"\)": "It closes no bracket.",
    r"(?<=\w )\w": "Add an operator, or put a name with spaces in backquotes.",
}
_PATH = r"[^<>=!(\[#\n/\\]*(?:[/\\][^<>=!(\[\n]*|\.(?i:txt|prop))"
_SHOWN_AROUND = 60
_MOST_CHARACTERS = 5_000_000


@dataclass(frozen=True)
class Text:
    text: str
    origin: str
    """What to call it in a message."""


def read_formula(source: FormulaSource | Text, option: str) -> Text:
    """Read a formula, or the file of them that `source` names."""
    if isinstance(source, Text):
        return source
    looks_like_file = re.fullmatch(_PATH, str(source))
    # Path.is_file raises on a formula that is too long for a name.
    if isinstance(source, str) and not (looks_like_file or os.path.isfile(source)):  # noqa: PTH113
        return Text(source, option)
    with as_input_error(f"{option} {source} cannot be read", "Name a file of formulas."):
        return Text(read_text(source), str(source))


@dataclass(frozen=True)
class Line:
    text: str
    where: str

    def error(self, at: Node | int, problem: str) -> InputError:
        column = at if isinstance(at, int) else at.meta.column
        start = max(column - 1 - _SHOWN_AROUND, 0)
        shown = re.sub(r"\s", " ", self.text[start : column + _SHOWN_AROUND])
        pointer = " " * (column - 1 - start) + "^"
        return InputError(f"{self.where}, column {column}: {problem}\n  {shown}\n  {pointer}")


def parse_lines(source: Text) -> Iterator[tuple[Line, Node]]:
    """Each line that holds a formula."""
    if len(source.text) > _MOST_CHARACTERS:
        raise InputError(f"{source.origin} has over {_MOST_CHARACTERS:,} characters. Split it.")
    texts = source.text.splitlines()
    for number, text in enumerate(texts, 1):
        is_option = source.origin.startswith("--") and len(texts) == 1
        line = Line(text, source.origin if is_option else f"{source.origin}, line {number}")
        try:
            trees = _parser().parse(text).children
        except UnexpectedInput as error:
            raise _syntax_error(line, error) from None
        yield from ((line, tree) for tree in trees if isinstance(tree, Tree))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", propagate_positions=True)


def _syntax_error(line: Line, error: UnexpectedInput) -> InputError:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        is_open = "RPAR" in (error.accepts or ())
        remedy = "Close the bracket." if is_open else "Complete it on this line."
        return line.error(error.token.end_column or 1, f"the formula ends too soon. {remedy}")
    assert isinstance(error, UnexpectedToken | UnexpectedCharacters)
    position = error.column - 1
    found = re.match(r"[\w.]+|[<>=&|*]+|.", line.text[position:])
    hints = (hint for start, hint in _HINTS.items() if re.compile(start).match(line.text, position))
    hint = next(hints, "Use names, numbers, + - * / % **, comparisons, !, &&, || and =>.")
    return line.error(error.column, f"{found and found[0]!r} is not expected here. {hint}")
