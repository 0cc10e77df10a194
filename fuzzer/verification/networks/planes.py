"""The planes below and above an activation, from the intervals of its operands.

Each side has a family of planes, of which an alpha from 0 to 1 picks one. It is held as
[side, field]: the left slope, the right slope and the intercept at 0; what each of these gains on
the way to 1; where the alpha starts; and a curve's RISE and FALL.
"""

import numpy as np

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.curves import SOFTPLUS
from fuzzer.verification.networks.envelopes import line_below

BELOW, ABOVE = 0, 1
START, RISE, FALL, PLANE_FIELDS = 6, 7, 8, 9
"""An intercept also gains min(alpha * RISE, (1 - alpha) * FALL) toward the curve. That makes the
family pass through a third line, which has the least area."""
_UNDERFLOW = 2.0**-126
_LIKELY = 2 / 3
"""Where in their intervals operands tend to lie when a row pushes their maximum up."""
_NEAR_END = 0.1
"""How far into its interval a curve's outer two lines touch it."""


def starting_planes(planes: np.ndarray) -> np.ndarray:
    """The slopes and the intercept where each alpha starts, from [..., side, field]."""
    alpha = planes[..., START].astype(np.float64)
    found = planes[..., :3] + alpha[..., None] * planes[..., 3:6]
    bulge = np.minimum(alpha * planes[..., RISE], (1 - alpha) * planes[..., FALL])
    found[..., 2] += bulge * [1, -1]
    return found


@inner
def max_planes(
    planes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    left: int,
    right: int,
    gap_low: float,
    gap_high: float,
) -> None:
    """Relax a maximum.

    Below: any mix of the operands. Above: any mix of two chords, one along the operands' difference
    and one along the operand that reaches higher. For a ReLU the chords are the same.
    """
    share = gap_high / (gap_high - gap_low)
    _set(planes, BELOW, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, np.float64(share > 0.5))
    top, other = (left, right) if high[left] >= high[right] else (right, left)
    slope = min((high[top] - high[other]) / max(high[top] - low[top], _UNDERFLOW), 1.0)
    intercept = max(high[other] - slope * low[top], (1 - slope) * high[top])
    on_left, on_right = (slope, 0.0) if top == left else (0.0, slope)
    likely_left = low[left] + _LIKELY * (high[left] - low[left])
    likely_right = low[right] + _LIKELY * (high[right] - low[right])
    along_gap = likely_right + share * (likely_left - likely_right - gap_low)
    alpha = np.float64(on_left * likely_left + on_right * likely_right + intercept < along_gap)
    _set(planes, ABOVE, share, 1 - share, -share * gap_low, on_left, on_right, intercept, alpha)


@inner
def product_planes(planes: np.ndarray, a: float, b: float, c: float, d: float) -> None:
    """Relax x * y on [a, b] x [c, d] by McCormick's planes.

    Each alpha starts where the slopes are least, as they pass on what the operands' own planes
    have lost. The slope on y counts more: x is a gate if either is.
    """
    for side, (first, last) in enumerate(((c, d), (d, c))):
        flat_in_x = first / (first - last) if c < d else 0.5
        flat_in_y = a / (a - b) if a < b else 0.5
        alpha = min(max(0.5 * flat_in_x + 1.5 * flat_in_y - 0.5, 0.0), 1.0)
        _set(planes, side, first, a, -a * first, last, b, -b * last, alpha)


@inner
def curve_planes(planes: np.ndarray, kind: int, low: float, high: float) -> None:
    """Relax a curve by the lines that are tightest near each end, and in the middle."""
    middle, reach = (low + high) / 2, (high - low) * (0.5 - _NEAR_END)
    for side in range(2):
        sign = 1.0 if side == BELOW else -1.0
        slope, at_0, start, end = line_below(kind, sign, low, high, middle)
        first, first_at_0, last, last_at_0 = slope, at_0, slope, at_0
        if middle - reach < start:
            first, first_at_0, _, _ = line_below(kind, sign, low, high, middle - reach)
        if middle + reach > end:
            last, last_at_0, _, _ = line_below(kind, sign, low, high, middle + reach)
        # The slopes rise from left to right, unless a search has stopped early.
        if not first < slope:
            first, first_at_0 = slope, at_0
        if not last > slope:
            last, last_at_0 = slope, at_0
        alpha = (slope - first) / (last - first) if last > first else 0.0
        ends = sign * first, 0.0, sign * first_at_0, sign * last, 0.0, sign * last_at_0
        _set(planes, side, *ends, alpha)
        bulge = at_0 - first_at_0 - alpha * (last_at_0 - first_at_0)
        if bulge > 0 and 1e-9 < alpha < 1 - 1e-9:
            planes[side, RISE], planes[side, FALL] = bulge / alpha, bulge / (1 - alpha)


@inner
def log_add_exp_planes(planes: np.ndarray, gap_low: float, gap_high: float) -> None:
    """Relax log(exp(left) + exp(right)), which is right + softplus(left - right)."""
    curve_planes(planes, SOFTPLUS, gap_low, gap_high)
    for side in range(2):
        planes[side, 1], planes[side, 4] = 1 - planes[side, 0], -planes[side, 3]


@inner
def largest_terms(planes: np.ndarray, left: float, right: float) -> float:
    """The most that the terms of any of the planes add up to, for operands of those sizes."""
    total = 0.0
    for side in range(2):
        for part, size in enumerate((left, right, 1.0)):
            first, gain = np.float64(planes[side, part]), np.float64(planes[side, part + 3])
            total += (abs(first) + abs(gain)) * size
    return total


@inner
def _set(
    planes: np.ndarray,
    side: int,
    left: float,
    right: float,
    intercept: float,
    last_left: float,
    last_right: float,
    last_intercept: float,
    alpha: float,
) -> None:
    planes[side, 0], planes[side, 1], planes[side, 2] = left, right, intercept
    planes[side, 3], planes[side, 4] = last_left - left, last_right - right
    planes[side, 5], planes[side, START] = last_intercept - intercept, alpha
    planes[side, RISE] = planes[side, FALL] = 0
