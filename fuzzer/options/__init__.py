"""Every verb's options, each declared once, as a field of a typed record.

`fuzzer.cli.commands` builds a command from a record, and `takes` builds a Python function. A field
with no `Option` is for Python only. Nothing here imports NumPy, so that `--help` is quick.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import WRAPPER_ASSIGNMENTS, wraps
from inspect import signature
from typing import (
    Annotated,
    Any,
    ForwardRef,
    ParamSpec,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Option:
    """How a field appears on the command line."""

    metavar: str
    """Empty for a flag."""
    help: str
    names: tuple[str, ...] = ()
    """Its spellings, if they are not just the field's name."""
    repeatable: bool = False
    parse: Callable[[Any], object] | None = None
    """Turns the command line's words into the field's value."""


class Argument(Option):
    """A field that is given by its position."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
def option_group(cls: type[Options]) -> type[Options]:
    """Declare options for records to inherit. `run --help` lists them under the class's `title`."""
    # Generating methods that only the records need would slow each command's start.
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def declaration(annotation: Any) -> tuple[Any, Option | None]:
    """Split a field's annotation into its type and its `Option`."""
    if get_origin(annotation) is not Annotated:
        return annotation, None
    kind, option = get_args(annotation)
    return kind.__forward_arg__ if isinstance(kind, ForwardRef) else kind, option


def keywords(options: Any, *records: Any) -> dict[str, Any]:
    """Return the values of `options` by name: all, or those that `records` declare."""
    names = (each.name for record in records or [options] for each in fields(record))
    return {name: getattr(options, name) for name in names}


def takes(
    record: Callable[Keywords, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """Turn a function of one record into a function of that record's fields.

    Type checkers, editors and `inspect.signature` all see the fields.
    """

    def decorate(verb: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        @wraps(verb, assigned=set(WRAPPER_ASSIGNMENTS) - {"__annotations__"})
        def call(*arguments: Keywords.args, **named: Keywords.kwargs) -> Result:
            return verb(record(*arguments, **named))

        parameters = [
            each.replace(annotation=declaration(each.annotation)[0])
            for each in signature(record).parameters.values()
        ]
        call.__signature__ = signature(verb).replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate
