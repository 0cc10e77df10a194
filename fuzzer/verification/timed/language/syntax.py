"""Text to syntax trees, and errors that say where in the file they arose."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from fuzzer.errors import InputError
from fuzzer.verification.timed.cache import cache_file

Syntax: TypeAlias = Any
"""A Lark tree or token; None where an optional part is left out."""

_STARTS = ["declarations", "parameters", "selects", "sync", "expressions"]
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)


class LanguageError(Exception):
    """Text that breaks the language's rules. `Label.reading` adds the place."""

    def __init__(self, message: str, node: Syntax = None) -> None:
        super().__init__(message)
        self.node = node


class UnsupportedFeature(LanguageError):
    """A feature that lies outside symbolic checking. The message is its name."""


class Unsupported(Exception):
    """A query or a model that cannot be checked. The message names the feature and the place."""


@dataclass
class Label:
    """A piece of a model: an XML element's text, or the tree of a part of an .xta file."""

    place: str
    start: str
    source: Syntax

    @cached_property
    def tree(self) -> Syntax:
        if not isinstance(self.source, str):
            return self.source
        if not without_comments(self.source).strip():
            return None
        try:
            return _parser().parse(self.source, self.start)
        except UnexpectedInput as error:
            raise InputError(
                f"{self.place}, line {error.line}, column {error.column}: "
                f"{_surprise(error, self.source)}. Correct the syntax there."
            ) from None

    @property
    def parts(self) -> list[Syntax]:
        return self.tree.children if self.tree else []

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedFeature as error:
            raise Unsupported(f"{self._at(error.node)}: {error} cannot be checked.") from None
        except LanguageError as error:
            raise InputError(f"{self._at(error.node)}: {error}.") from None
        except RecursionError:
            raise InputError(f"{self.place}: this is nested too deeply. Split it up.") from None

    def _at(self, node: Syntax) -> str:
        token = first_token(node) or first_token(self.tree)
        return f"{self.place}, line {token.line}, column {token.column}" if token else self.place


def first_token(node: Syntax) -> Token | None:
    if isinstance(node, Tree):
        return next(filter(None, map(first_token, node.children)), None)
    return node


def without_comments(text: str) -> str:
    """Blank out comments, so that every other character keeps its line and column."""
    return _COMMENT.sub(lambda comment: blank(comment[0]), text)


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _surprise(error: UnexpectedInput, text: str) -> str:
    if not isinstance(error, UnexpectedToken):
        return f"unexpected character {text[error.pos_in_stream or 0]!r}"
    found = (
        "the text ends too soon" if error.token.type == "$END" else f"unexpected '{error.token}'"
    )
    return f"{found}; a ';' may be missing" if "SEMICOLON" in (error.accepts or ()) else found


@cache
def _parser() -> Lark:
    stored = cache_file("grammar.pickle")
    return Lark.open(
        "grammar.lark", __file__, parser="lalr", start=_STARTS, cache=bool(stored) and str(stored)
    )
