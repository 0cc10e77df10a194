"""Measure how much error each layer's conversion adds, with few conversions."""

import heapq
import math
from collections.abc import Callable, Sequence

from fuzzer.processes.phases import phase
from fuzzer.repairs.probe import BROKEN

_LEAST_SHARE = 0.02  # Of a group's squared error, for a half whose own is only inferred.


def sensitivities(
    names: Sequence[str], error_of: Callable[[Sequence[str]], float], total: float, most: int
) -> dict[str, float]:
    """Give the error of the outputs when only one layer is converted, for each layer.

    `error_of` converts a group of layers, and is called about `most` times at the most. If those
    are too few for every layer, the group with the most error is halved again and again. Squared
    errors add up, so one half's gives the other's, and a group that is left shares its own evenly.
    """
    with phase("Measuring the layers' sensitivity", min(most, len(names))) as measuring:

        def measured(group: Sequence[str]) -> float:
            error = error_of(group)
            measuring.advance()
            return error

        if len(names) <= most:
            return {name: measured([name]) for name in names}
        found, groups = dict[str, float](), [(-total, list(names))]
        while groups:
            whole, group = -groups[0][0], heapq.heappop(groups)[1]
            if len(group) == 1 or measuring.done >= most:
                found |= dict.fromkeys(group, whole / math.sqrt(len(group)))
                continue
            first, second = group[: len(group) // 2], group[len(group) // 2 :]
            error = measured(first)
            if max(whole, error) >= BROKEN:
                rest = measured(second)
            else:
                rest = math.sqrt(max(whole**2 - error**2, _LEAST_SHARE * whole**2))
            heapq.heappush(groups, (-error, first))
            heapq.heappush(groups, (-rest, second))
    return {name: found[name] for name in names}
