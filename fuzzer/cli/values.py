"""Options that take several words."""

import re
from collections.abc import Iterator
from math import inf
from typing import Any

from typer.core import TyperCommand

from fuzzer.errors import InputError

_MOST_NUMBERS = {"--range": 2, "--epsilon": inf, "--scale": inf, "--mean": inf, "--std": inf}


class SeveralWords(TyperCommand):
    """Joins `--range image 0 1` or `--mean .5 .4 .3` into one value for the parser."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_joined(args)))


def _joined(args: list[str]) -> Iterator[str]:
    rest = list(args)
    while rest:
        option, equals, attached = rest[0].partition("=")
        if option not in _MOST_NUMBERS:
            yield rest.pop(0)
            continue
        rest[:1] = [attached] if equals else []
        words = [rest.pop(0)] if rest and not rest[0].startswith("--") else []
        while (
            rest
            and _split(rest[0].replace(",", " "))[0] is None
            and len(_split(" ".join(words))[1]) < _MOST_NUMBERS[option]
        ):
            words.append(rest.pop(0))
        yield f"{option}={' '.join(words)}"


def ranges_by_name(values: list[str] | None) -> dict[str | None, tuple[float, float]]:
    parsed = dict(map(_split, values or ()))
    if any(len(found) != 2 for found in parsed.values()):
        raise _not_valid("--range", values, "LOW HIGH")
    return {name: (low, high) for name, (low, high) in parsed.items()}


def radii_by_name(values: list[str] | None) -> dict[str | None, float | list[float]]:
    # 0,05 may have a decimal comma, so two numbers need a space between them.
    lists = (
        each if re.search(r"(^| )\d+,\d+$", each) else each.replace(",", " ")
        for each in values or ()
    )
    parsed = dict(map(_split, lists))
    if not all(parsed.values()):
        raise _not_valid("--epsilon", values, "E, like 0.03 or 8/255, or one E per channel")
    return {name: found if len(found) > 1 else found[0] for name, found in parsed.items()}


def scaling(scale: str | None, mean: str | None, std: str | None) -> dict[str, Any]:
    """As the API's keywords."""
    given = {"scale": scale, "mean": mean, "std": std}
    return {key: numbers(f"--{key}", value) for key, value in given.items()}


def _not_valid(option: str, values: list[str] | None, usage: str) -> InputError:
    given = " ".join(values or ())
    return InputError(f"{option} {given} is not valid. Write {option} [NAME] {usage}.")


def numbers(option: str, value: str | None) -> list[float] | None:
    if value is None:
        return None
    name, found = _split(value.replace(",", " "))
    if name or not found:
        raise InputError(
            f"{option} {value} is not valid. Give a number, like 0.5 or 1/255, or one per channel."
        )
    return found


def _split(value: str) -> tuple[str | None, list[float]]:
    """The name, if any, and the numbers after it."""
    words = value.replace("=", " ").split()
    found: list[float] = []
    while words and (number := _number(words[-1])) is not None:
        found.insert(0, number)
        words.pop()
    return " ".join(words) or None, found


def _number(word: str) -> float | None:
    top, _, bottom = word.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None
