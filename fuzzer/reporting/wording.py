"""Phrases and tables that every verb's output shares."""

from collections.abc import Iterator, Sequence


def printable(text: str) -> str:
    """Escape control characters, so that names from users' files cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listing(items: Sequence[object], most: int) -> str:
    """List the first few, and how many more there are."""
    first, rest = ", ".join(map(str, items[:most])), len(items) - most
    return f"{first} and {rest:,} more" if rest > 0 else first


def rough_percent(share: float) -> str:
    """Write a share to two digits, with no exponent for the likes of 100%."""
    return f"{float(f'{100 * share:.2g}'):g}%"


def norm_name(norm: str) -> str:
    return "L-infinity" if norm == "inf" else f"L{norm}"


def aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for first, *rest in table:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
