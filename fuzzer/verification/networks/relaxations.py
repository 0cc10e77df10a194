"""Each layer's intervals, its allowance for rounding, and the planes around its activations.

Two kinds of rounding are allowed for: the runtime's, which can move a neuron's value, and that of
back-substitution, which works in float32. A row pays |coefficient| * noise at every neuron.
"""

from typing import NamedTuple

import numpy as np

from fuzzer.graph.rounding import CURVE_ERROR
from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks import curves, gates
from fuzzer.verification.networks.network import FIRST_GATE, MAX, ZERO, Network, Packed
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.sweeps import DEAD, LEFT, LIVE, RIGHT, UNSTABLE

UNIT = 2.0**-24
"""The relative error of one rounding in float32."""
BELOW, ABOVE = 0, 1
INTERVALS, SUBSTITUTED, TUNED = range(3)
_UNDERFLOW = 2.0**-126
_PLANE_ROUNDINGS = 24
_OWN_ROUNDINGS = 4
_LIKELY = 2 / 3
"""Where in their intervals operands tend to lie when a row pushes their maximum up."""


class Relaxation(NamedTuple):
    """What is known of every neuron, in each region of a batch."""

    low: np.ndarray
    high: np.ndarray
    noise: np.ndarray
    state: np.ndarray
    effort: np.ndarray
    """What a neuron's interval comes from: INTERVALS, SUBSTITUTED, or TUNED, which is the best."""
    gap_low: np.ndarray
    gap_high: np.ndarray
    """Bounds on left - right. These and the planes are per activation, not per neuron."""
    planes: np.ndarray
    """For an unstable neuron, BELOW and ABOVE it: a plane's left slope, right slope and intercept;
    what each gains as an alpha goes from 0 to 1; and where that alpha starts."""

    @classmethod
    def start(cls, network: Network, regions: Regions) -> "Relaxation":
        shape, slots = (regions.total, network.size), (regions.total, len(network.activations))
        low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
        low[:, ZERO] = high[:, ZERO] = 0
        low[:, network.input_neurons], high[:, network.input_neurons] = regions.low, regions.high
        state = np.full(shape, LIVE, np.uint8)
        state[:, ZERO] = DEAD
        gaps = np.full(slots, -np.inf), np.full(slots, np.inf)
        planes = np.empty((*slots, 2, 7), np.float32)
        effort = np.full(shape, INTERVALS, np.uint8)
        effort[:, : network.starts[0]] = TUNED
        noise = np.full(shape, np.inf, np.float32)
        noise[:, : network.starts[0]] = 0
        return cls(low, high, noise, state, effort, *gaps, planes)


@kernel(allocates=True, fastmath={"reassoc", "contract"})
def bound_affine(
    net: Packed,
    layer: int,
    known: Relaxation,
    sources: tuple[np.ndarray, np.ndarray],
    reach: np.ndarray,
    constants: np.ndarray,
    roundings: int,
    is_shifted: bool,
    fan_out: int,
) -> None:
    """Propagate intervals through an affine layer (IBP), widened by `reach`: [region, kernel]."""
    _, start, end, width, taps, groups, first_read, first_weight = net.layers[layer]
    middles, radii, sizes = np.empty(taps), np.empty(taps), np.empty(taps)
    for region in range(len(known.low)):
        low, high = known.low[region], known.high[region]
        for position in range((end - start) // width):
            terms = 1
            for tap in range(taps):
                read = net.reads[np.uint64(first_read + position * taps + tap)]
                least, most = sources[0][region, read], sources[1][region, read]
                middles[tap], radii[tap] = (most + least) / 2, (most - least) / 2
                sizes[tap] = abs(middles[tap]) + radii[tap]
                terms += is_shifted | (max(-low[read], high[read]) > 0)  # Adding a zero is exact.
            group = position % groups * width
            first = first_weight + group * taps
            growth = UNIT / max(1 - (terms + roundings + width + fan_out + 8) * UNIT, 0.0)
            for column in range(width):
                middle = 0.0
                radius = size = reach[region, group + column] if len(reach) else 0.0
                for tap in range(taps):
                    weight = np.float64(net.weights[np.uint64(first + column * taps + tap)])
                    middle += weight * middles[tap]
                    radius += abs(weight) * radii[tap]
                    size += abs(weight) * sizes[tap]
                neuron = np.uint64(start + position * width + column)
                middle += net.bias[neuron]
                size += constants[position, column]
                # No partial sum passes the total of the positive terms, or of the negative ones.
                partial = (size + abs(middle) + radius) / 2
                error = growth * (terms * partial + (roundings + 1) * size)
                error += (terms + roundings) * _UNDERFLOW
                own_error = growth * size * (width + fan_out + _OWN_ROUNDINGS)
                known.noise[region, neuron] = min(known.noise[region, neuron], error + own_error)
                low[neuron] = max(low[neuron], middle - radius - error)
                high[neuron] = min(high[neuron], middle + radius + error)


@kernel()
def relax(net: Packed, layer: int, known: Relaxation, fan_out: int) -> None:
    """Settle each activation's state, interval and planes from what is known of its operands."""
    kind, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
    for region in range(len(known.low)):
        low, high = known.low[region], known.high[region]
        for neuron in range(np.uint64(start), np.uint64(end)):
            left, right, slot = net.left[neuron], net.right[neuron], net.slots[neuron]
            state = _state(net, layer, known, region, neuron)
            gap_low, gap_high = known.gap_low[region, slot], known.gap_high[region, slot]
            size = max(-low[left], high[left]) + max(-low[right], high[right])
            error, known.effort[region, neuron] = 0.0, TUNED
            if state != UNSTABLE:
                source = left if state == LEFT else right
                least, most = low[source], high[source]
                known.effort[region, neuron] = known.effort[region, source]
                if not net.layers[layer, 3]:
                    least = max(low[left], low[right])
            elif kind == MAX:
                least, most = max(low[left], low[right]), max(high[left], high[right])
                _max_planes(known.planes[region, slot], low, high, left, right, gap_low, gap_high)
            elif kind >= FIRST_GATE:
                _gate_planes(known.planes[region, slot], kind, low[left], high[left])
                error, size = CURVE_ERROR * (size + 1), 2 * size + 2
                least, most = gates.intercepts(kind, 0.0, low[left], high[left])
                least, most = least - error, most + error
            else:
                _curve_planes(known.planes[region, slot], kind, low[left], high[left])
                error, size = CURVE_ERROR, size + 2
                least = curves.middle(kind) + curves.odd_part(kind, low[left]) - error
                most = curves.middle(kind) + curves.odd_part(kind, high[left]) + error
            low[neuron], high[neuron] = max(low[neuron], least), min(high[neuron], most)
            known.state[region, neuron] = DEAD if least == most == 0 else state
            roundings = fan_out + (_PLANE_ROUNDINGS if state == UNSTABLE else 0)
            known.noise[region, neuron] = error + roundings * UNIT * size


@kernel()
def undecided(net: Packed, layer: int, known: Relaxation, effort: int, rows: np.ndarray) -> int:
    """Write the rows that could tighten the layer's unstable neurons, and return how many there
    are.

    Each is a region, a plus and a minus neuron, and the activation if it bounds a gap. They come in
    pairs, of a difference and its negative.
    """
    count = 0
    for region in range(len(known.low)):
        for neuron in range(np.uint64(net.layers[layer, 1]), np.uint64(net.layers[layer, 2])):
            if _state(net, layer, known, region, neuron) != UNSTABLE:
                continue
            left, right = np.int64(net.left[neuron]), np.int64(net.right[neuron])
            for plus, minus in ((left, ZERO), (right, ZERO), (left, right)):
                if minus != ZERO or known.effort[region, plus] < effort:
                    if minus == ZERO:
                        known.effort[region, plus] = effort
                    for row in range(count, count + 2):
                        rows[0, row], rows[3, row] = region, net.slots[neuron]
                    rows[1, count], rows[2, count] = plus, minus
                    rows[1, count + 1], rows[2, count + 1] = minus, plus
                    count += 2
    return count


@inner
def _state(net: Packed, layer: int, known: Relaxation, region: int, neuron: int) -> int:
    low, high = known.low[region], known.high[region]
    left, right, slot = net.left[neuron], net.right[neuron], net.slots[neuron]
    gap_low = max(known.gap_low[region, slot], low[left] - high[right])
    gap_high = min(known.gap_high[region, slot], high[left] - low[right])
    known.gap_low[region, slot], known.gap_high[region, slot] = gap_low, gap_high
    if net.layers[layer, 0] != MAX:
        return UNSTABLE
    if left == right:
        return LEFT
    if net.layers[layer, 3] and min(high[left], high[right]) <= 0:
        return LEFT if high[left] > high[right] else RIGHT
    return RIGHT if gap_high <= 0 else LEFT if gap_low >= 0 else UNSTABLE


@inner
def _max_planes(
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
def _curve_planes(planes: np.ndarray, kind: int, low: float, high: float) -> None:
    """Relax a sigmoid, tanh or arctan.

    The alpha moves from the line of least area to the one that is tightest near the end at which a
    row's worst case is likely to lie.
    """
    middle = curves.middle(kind)
    for side in range(2):
        sign = 1.0 if side == BELOW else -1.0  # Above the curve is below its mirror image.
        start, end = (low, high) if side == BELOW else (-high, -low)
        first = curves.slope_below(kind, start, end, (start + end) / 2)
        second = curves.slope_below(kind, start, end, (3 * start + end) / 4)
        first_at_0 = middle + sign * curves.intercept_below(kind, first, start, end)
        second_at_0 = middle + sign * curves.intercept_below(kind, second, start, end)
        _set(planes, side, first, 0.0, first_at_0, second, 0.0, second_at_0, 0.0)


@inner
def _gate_planes(planes: np.ndarray, kind: int, low: float, high: float) -> None:
    """Relax a GELU or SiLU.

    The alpha moves from the chord's slope to the tangent's in the middle. It starts at the one that
    is closer there.
    """
    middle = (low + high) / 2
    chord = tangent = gates.derivative(kind, middle)
    if high - low > 1e-6 * (1 + abs(middle)):
        chord = (gates.value(kind, high) - gates.value(kind, low)) / (high - low)
    first, last = (
        gates.intercepts(kind, chord, low, high),
        gates.intercepts(kind, tangent, low, high),
    )
    for side in range(2):
        is_higher = tangent * middle + last[side] > chord * middle + first[side]
        alpha = np.float64(is_higher == (side == BELOW))
        _set(planes, side, chord, 0.0, first[side], tangent, 0.0, last[side], alpha)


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
    planes[side, 5], planes[side, 6] = last_intercept - intercept, alpha
