"""How far outputs differ on the unchanged seeds, beside the worst that the search found."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate

_QUANTILES = {"median": 0.5, "p90": 0.9, "worst": 1.0}
_MOST_ROWS = 8


def quantiles(counts: Mapping[str, int]) -> dict[str, float]:
    """Sum up a histogram, which has the number of seeds for each difference."""
    sizes = sorted(counts, key=float)
    totals = list(accumulate(counts[size] for size in sizes))
    return {"seeds": totals[-1]} | {
        name: float(sizes[bisect_left(totals, share * totals[-1])])
        for name, share in _QUANTILES.items()
    }


def difference_table(
    largest: Mapping[str, float], on_seeds: Mapping[str, Mapping[str, float]]
) -> list[list[str]]:
    """Give a heading and a row for each quantity, or nothing if no output was compared."""
    if not largest:
        return []
    # An input that is compared with its own seed starts from no difference.
    keys = list(_QUANTILES) if any(each["worst"] for each in on_seeds.values()) else []
    table = [["Difference", *["Seeds: median", "90%", "worst"][: len(keys)], "Worst found"]]
    for name, found in list(largest.items())[:_MOST_ROWS]:
        seen = [_figure(on_seeds[name][key]) if name in on_seeds else "" for key in keys]
        table.append([name, *seen, _figure(found)])
    if (more := len(largest) - _MOST_ROWS) > 0:
        table.append([f"and {more:,} more", *[""] * (len(keys) + 1)])
    return table


def _figure(size: float) -> str:
    return f"{float(f'{size:.2g}'):,g}"
