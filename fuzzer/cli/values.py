"""Options that take several words."""

from collections.abc import Iterator
from math import inf
from typing import Any

from typer.core import TyperCommand

from fuzzer.errors import InputError

_AFTER_NAME = {"--range": 2, "--epsilon": 1}
_LISTS = ("--scale", "--mean", "--std")


class SeveralWords(TyperCommand):
    """Joins `--range image 0 1` or `--mean .5 .4 .3` into one value for the parser."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_joined(args)))


def _joined(args: list[str]) -> Iterator[str]:
    rest = list(args)
    while rest:
        option, equals, attached = rest[0].partition("=")
        if option not in (*_AFTER_NAME, *_LISTS):
            yield rest.pop(0)
            continue
        rest[:1] = [attached] if equals else []
        words = [rest.pop(0)] if rest and not rest[0].startswith("--") else []
        while (
            rest
            and _number(rest[0].rstrip(",")) is not None
            and len(_split(" ".join(words))[1]) < _AFTER_NAME.get(option, inf)
        ):
            words.append(rest.pop(0))
        yield f"{option}={' '.join(words)}"


def ranges_by_name(values: list[str] | None) -> dict[str | None, tuple[float, float]]:
    return {name: (low, high) for name, (low, high) in _per_input("--range", values).items()}


def radii_by_name(values: list[str] | None) -> dict[str | None, float]:
    return {name: radius for name, (radius,) in _per_input("--epsilon", values).items()}


def scaling(scale: str | None, mean: str | None, std: str | None) -> dict[str, Any]:
    """As the API's keywords."""
    given = {"scale": scale, "mean": mean, "std": std}
    return {key: _numbers(f"--{key}", value) for key, value in given.items()}


def _per_input(option: str, values: list[str] | None) -> dict[str | None, list[float]]:
    parsed = dict(map(_split, values or ()))
    if any(len(found) != _AFTER_NAME[option] for found in parsed.values()):
        usage = "LOW HIGH" if option == "--range" else "E"
        raise InputError(
            f"{option} {' '.join(values or ())} is not valid. Write {option} [NAME] {usage}."
        )
    return parsed


def _numbers(option: str, value: str | None) -> list[float] | None:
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
