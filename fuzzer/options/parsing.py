"""Read durations, sizes and lists of numbers as users type them."""

import math
import re

from fuzzer.errors import InputError

SECONDS_IN = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SIZE_PREFIXES = "kmgt"


def parse_seconds(option: str, time: float | str) -> float:
    text = str(time).strip().lower()
    if text in ("forever", "inf"):
        return math.inf
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *([a-z]*)", text)
    if not match or match[2] not in SECONDS_IN or float(match[1]) <= 0:
        raise InputError(
            f"{option} {time} is not a duration. Write it as 30s, 10m, 12h, 2d or forever."
        )
    return float(match[1]) * SECONDS_IN[match[2]]


def parse_bytes(option: str, size: int | str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match:
        power = _SIZE_PREFIXES.index(match[2]) + 1 if match[2] else 0
        if (count := int(float(match[1]) * (1024 if match[3] else 1000) ** power)) >= 1e6:
            return count
    raise InputError(f"{option} {size} is not a size of 1MB or more. Write it as 500MB or 8GB.")


def ranges_by_name(values: list[str]) -> dict[str | None, tuple[float, float]]:
    parsed = dict(map(name_and_numbers, values))
    if any(len(found) != 2 for found in parsed.values()):
        raise _not_valid("--range", values, "LOW HIGH")
    return {name: (low, high) for name, (low, high) in parsed.items()}


def sizes_by_axis(values: list[str]) -> dict[str | None, tuple[float, ...]]:
    parsed = dict(map(name_and_numbers, values))
    if None in parsed or any(len(found) != 2 for found in parsed.values()):
        raise InputError(f"--size {' '.join(values)} is not valid. Write --size AXIS LOW HIGH.")
    return {name: tuple(found) for name, found in parsed.items()}


def radii_by_name(values: list[str]) -> dict[str | None, float | list[float]]:
    # 0,05 may have a decimal comma, so two numbers need a space between them.
    lists = (
        each if re.search(r"(^| )\d+,\d+$", each) else each.replace(",", " ") for each in values
    )
    parsed = dict(map(name_and_numbers, lists))
    if not all(parsed.values()):
        raise _not_valid("--epsilon", values, "E, like 0.03 or 8/255, or one E per channel")
    return {name: found if len(found) > 1 else found[0] for name, found in parsed.items()}


def _not_valid(option: str, values: list[str], usage: str) -> InputError:
    given = " ".join(values)
    return InputError(f"{option} {given} is not valid. Write {option} [NAME] {usage}.")


def numbers(option: str, value: str) -> list[float]:
    name, found = name_and_numbers(value.replace(",", " "))
    if name or not found:
        raise InputError(
            f"{option} {value} is not valid. Give a number, like 0.5 or 1/255, or one per channel."
        )
    return found


def name_and_numbers(value: str) -> tuple[str | None, list[float]]:
    """Split words into a name, if there is one, and the numbers after it."""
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
