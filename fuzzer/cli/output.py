"""What the verbs share: printing and exit codes."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from fuzzer.errors import InputError

if TYPE_CHECKING:
    from fuzzer.reporting.results import Summary


class Exit(IntEnum):
    CLEAN = 0
    FOUND = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    FAULT = 70


EXIT_CODES = {"pass": Exit.CLEAN, "fail": Exit.FOUND, "undecided": Exit.UNDECIDED}


@contextmanager
def working(as_json: bool) -> Iterator[None]:
    """Around an API call: bad input becomes one message, and JSON keeps standard output."""
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout), warnings.catch_warnings():
            warnings.simplefilter("ignore")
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


def wrote(path: Path | None) -> str:
    """A last line for a verb that was asked for a file."""
    return f"\nWrote {path}." * bool(path)
