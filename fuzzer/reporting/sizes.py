"""The sizes of a campaign in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from fuzzer.inputs.sizes import FAULTY, REFUSED, SEARCHED, UNREAD, Size, Sizes


def size_text(size: Size) -> str:
    return " and ".join(f"{name} {length:,}" for name, length in size.items())


def axis_lines(sizes: Sizes) -> Iterator[str]:
    """Say what will vary."""
    for axis in sizes.axes:
        line = f"{axis.name} from {axis.low:,} to {axis.high:,}; the seeds have {axis.usual:,}"
        yield line + (f", and no model takes less than {axis.low:,}" * (axis.low > axis.floor))
    if sizes.kept:
        yield f"{', '.join(sizes.kept)}: free, but kept as in the seeds"


def size_totals(sizes: Sizes) -> dict[str, Any] | None:
    """Give the `axes` with their ends, and the sizes by what became of them."""
    if not sizes.axes:
        return None
    return {
        "axes": {axis.name: [axis.low, axis.high] for axis in sizes.axes},
        "tried": sizes.ending_in(SEARCHED, FAULTY),
        "refused": sizes.ending_in(REFUSED),
        "unread": sizes.ending_in(UNREAD),
        "untried": sizes.ending_in(None, *sizes.unjudged.values()),
    }


def total_lines(totals: dict[str, Any] | None) -> Iterator[str]:
    titles = {
        "tried": "Other sizes tried",
        "refused": "Every model refuses",
        "unread": "Too small to compare, so only checked for errors and NaN",
        "untried": "Sizes not searched",
    }
    for key, title in titles.items():
        if totals and totals[key]:
            yield f"{title}: {size_list(totals[key])}."


def size_list(sizes: Sequence[Size]) -> str:
    by_axes = defaultdict(list)
    for size in sizes:
        by_axes[tuple(size)].append(tuple(size.values()))
    return "; ".join(
        f"{' by '.join(names)} " + ", ".join("x".join(map(str, each)) for each in sorted(lengths))
        for names, lengths in by_axes.items()
    )
