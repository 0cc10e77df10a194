"""Print a verb's result, and exit with its code."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from fuzzer.errors import InputError
from fuzzer.processes.phases import phase

if TYPE_CHECKING:
    from fuzzer.reporting.results import Summary

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class Exit(IntEnum):
    CLEAN = 0
    FOUND = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    FAULT = 70


EXIT_CODES = {"pass": Exit.CLEAN, "fail": Exit.FOUND, "undecided": Exit.UNDECIDED}


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Turn bad input into one message, and keep standard output for JSON."""
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with phase("Working"):
                yield
    except InputError as error:
        refuse(as_json, str(error))
        raise typer.Exit(Exit.BAD_INPUT) from None


def complain(message: str) -> None:
    from fuzzer.reporting.wording import printable

    print(f"Error: {printable(message)}", file=sys.stderr)


def refuse(as_json: bool, message: str) -> None:
    complain(message)
    if as_json:
        print(json.dumps({"error": message}), flush=True)


def finish(as_json: bool, facts: dict[str, Any], text: str, code: Exit = Exit.CLEAN) -> NoReturn:
    from fuzzer.reporting.wording import printable

    print(json.dumps(facts, allow_nan=False) if as_json else printable(text))
    raise typer.Exit(code)


def finish_summary(as_json: bool, summary: "Summary", *, searched: bool) -> NoReturn:
    from fuzzer.reporting.text import summary_text

    code = EXIT_CODES[summary.verdict] if searched else Exit.CLEAN
    finish(as_json, summary.to_json(), summary_text(summary), code)


def wrote(path: str | PathLike[str] | None) -> str:
    """Return the last line of a verb that was asked for a file."""
    return f"\nWrote {path}." if path else ""
