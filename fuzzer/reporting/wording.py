"""Phrases and tables that every verb's output shares."""

from collections.abc import Iterator, Sequence


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(items: Sequence[object], most: int) -> str:
    """The first few, and how many more there are."""
    rest = len(items) - most
    return ", ".join(map(str, items[:most])) + f" and {rest:,} more" * (rest > 0)


def norm_name(norm: str) -> str:
    return "L-infinity" if norm == "inf" else f"L{norm}"


def aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
