"""Shrink boxes to where their own linear bounds still allow a counterexample."""

import numpy as np

from fuzzer.verification.compiling import inner, kernel

_ROUNDS = 3
_PAD = 1e-12


@kernel(allocates=True)
def clip_boxes(
    low: np.ndarray,
    high: np.ndarray,
    whole: np.ndarray,
    planes: np.ndarray,
    ends: np.ndarray,
    is_open: np.ndarray,
    corners: np.ndarray,
) -> None:
    """Close the goals that no point of a box can meet, and shrink it to the hull of the rest.

    `planes` is [box, part, input + 1], with the constant last. Goal g is met only where its
    parts, ends[g] to ends[g + 1], are all at most zero. `corners` gets a point to try.
    """
    inputs = low.shape[1]
    least, most, hull_low, hull_high = np.empty((4, inputs))
    mix = np.empty(inputs + 1)
    for box in range(len(low)):
        for axis in range(inputs):
            hull_low[axis], hull_high[axis] = np.inf, -np.inf
        worst = np.inf
        for goal in range(len(ends) - 1):
            if not is_open[box, goal]:
                continue
            for axis in range(inputs):
                least[axis], most[axis] = low[box, axis], high[box, axis]
            parts = planes[box, ends[goal] : ends[goal + 1]]
            is_open[box, goal] = _clip(parts, least, most, whole, mix)
            if not is_open[box, goal]:
                continue
            bound = _lowest(mix, mix, 0.0, least, most)
            for axis in range(inputs):
                hull_low[axis] = min(hull_low[axis], least[axis])
                hull_high[axis] = max(hull_high[axis], most[axis])
                if bound < worst:
                    corners[box, axis] = least[axis] if mix[axis] > 0 else most[axis]
            worst = min(worst, bound)
        for axis in range(inputs):
            low[box, axis], high[box, axis] = hull_low[axis], hull_high[axis]


@inner
def _clip(
    parts: np.ndarray, low: np.ndarray, high: np.ndarray, whole: np.ndarray, mix: np.ndarray
) -> bool:
    """Clip a box by a weighted mean of the parts, which must be at most zero too.

    `mix` climbs to the highest.
    """
    for axis in range(len(mix)):
        mix[axis] = parts[0, axis]
    for _ in range(_ROUNDS if len(parts) > 1 else 1):
        for part in range(len(parts)):
            if not _cut(parts[part], low, high, whole):
                return False
            if len(parts) > 1:
                _blend(mix, parts[part], low, high)
                if not _cut(mix, low, high, whole):
                    return False
    return True


@inner
def _blend(mix: np.ndarray, plane: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Mix in the best share of `plane`: 0, 1, or one at which a slope changes its sign."""
    best, highest = 0.0, _lowest(mix, plane, 0.0, low, high)
    for axis in range(len(mix)):
        share = mix[axis] / (mix[axis] - plane[axis]) if axis < len(low) else 1.0
        if share > 0 and share <= 1:
            bound = _lowest(mix, plane, share, low, high)
            if bound > highest:
                best, highest = share, bound
    for axis in range(len(mix)):
        mix[axis] = (1 - best) * mix[axis] + best * plane[axis]


@inner
def _lowest(
    first: np.ndarray, second: np.ndarray, share: float, low: np.ndarray, high: np.ndarray
) -> float:
    total = (1 - share) * first[-1] + share * second[-1]
    for axis in range(len(low)):
        slope = (1 - share) * first[axis] + share * second[axis]
        term = slope * (low[axis] if slope > 0 else high[axis])
        total += term - _PAD * abs(term)
    return total


@inner
def _cut(plane: np.ndarray, low: np.ndarray, high: np.ndarray, whole: np.ndarray) -> bool:
    room = -_lowest(plane, plane, 0.0, low, high)
    if room < 0:
        return False
    for axis in range(len(low)):
        reach = room / abs(plane[axis]) * (1 + _PAD)
        reach = np.floor(reach) if whole[axis] else reach
        if reach < high[axis] - low[axis]:
            if plane[axis] > 0:
                high[axis] = low[axis] + reach
            else:
                low[axis] = high[axis] - reach
    return True
