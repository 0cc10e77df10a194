"""Lines that stay below a curve on an interval. One method serves every curve.

Each function takes a `sign`, and works on sign * curve, so that -1 gives the lines above.
"""

from math import inf

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.curves import next_knot, period, value_and_slope

_MOST_CUTS, _MOST_CHORDS = 40, 6
_CLOSE = 2e-3
"""The share of a first estimate's error at which a search stops. Stopping early is safe."""


@inner
def support(
    kind: int, sign: float, slope: float, low: float, high: float
) -> tuple[float, float, float]:
    """Bound the least of sign * curve - slope * x, which is a line's highest safe intercept.

    Also give the x that came closest to that, and the value there.
    """
    bound, touch, reached = inf, low, inf
    start, repeat = low, period(kind)
    while start <= high:
        knot = next_knot(kind, start)
        end = high if knot > high else max(start, knot - abs(knot) * 2.0**-52 - 1e-300)
        own_bound, own_touch, own_reached = _on_piece(kind, sign, slope, start, end)
        bound = min(bound, own_bound)
        if own_reached < reached:
            touch, reached = own_touch, own_reached
        # A curve that repeats is lowest in its first period or in its last.
        start = max(knot, high - 2 * repeat) if knot > low + 2 * repeat else knot
    return bound, touch, reached


@inner
def line_below(
    kind: int, sign: float, low: float, high: float, at: float
) -> tuple[float, float, float, float]:
    """The slope and intercept of the line below sign * curve that is highest at `at`.

    Also give the interval around `at` on which no other line is higher.
    """
    height, slope = _tilted(kind, sign, 0.0, at)
    first, first_slope = _tilted(kind, sign, 0.0, low)
    last, last_slope = _tilted(kind, sign, 0.0, high)
    if next_knot(kind, low) > high:
        if first_slope <= last_slope:
            return slope, height - slope * at, at, at
        slope = (last - first) / (high - low)
        return slope, min(first - slope * low, last - slope * high), low, high
    intercept, _, reached = support(kind, sign, slope, low, high)
    loss = height - slope * at - reached
    if not loss > 0:
        return slope, intercept, at, at
    # The tangent cuts the curve. Move the ends of a chord to where it is cut, until it is not.
    left, right = low, high
    for _ in range(_MOST_CHORDS):
        chord = (last - first) / (right - left)
        bound, touch, reached = support(kind, sign, chord, low, high)
        if chord * at + bound > slope * at + intercept:
            slope, intercept = chord, bound
        if not first - chord * left - reached > _CLOSE * loss or touch == at:
            return slope, intercept, left, right
        if touch < at:
            left, first = touch, reached + chord * touch
        else:
            right, last = touch, reached + chord * touch
    return slope, intercept, at, at


@inner
def _on_piece(
    kind: int, sign: float, slope: float, left: float, right: float
) -> tuple[float, float, float]:
    """`support` between two knots.

    If the curve falls and then rises there, it is convex, and so lies above the point where two
    tangents cross. Otherwise it is least at an end.
    """
    first, fall = _tilted(kind, sign, slope, left)
    last, rise = _tilted(kind, sign, slope, right)
    bound, enough = min(first, last), 0.0
    for cut in range(_MOST_CUTS if fall < 0 < rise else 0):
        bound = (rise * first - fall * last + fall * rise * (right - left)) / (rise - fall)
        if cut == 0:
            enough = _CLOSE * (min(first, last) - bound)
        x = (first - last + rise * right - fall * left) / (rise - fall)
        if min(first, last) - bound <= enough or not left < x < right:
            break
        height, tilt = _tilted(kind, sign, slope, x)
        if tilt < 0:
            left, first, fall = x, height, tilt
        else:
            right, last, rise = x, height, tilt
    return min(bound, first, last), left if first < last else right, min(first, last)


@inner
def _tilted(kind: int, sign: float, slope: float, x: float) -> tuple[float, float]:
    value, derivative = value_and_slope(kind, x)
    return sign * value - slope * x, sign * derivative - slope
