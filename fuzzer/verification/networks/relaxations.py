"""Each layer's intervals, its allowance for rounding, and the planes around its activations.

Two kinds of rounding are allowed for: the runtime's, which can move a neuron's value, and that of
back-substitution, which works in float32. A row pays |coefficient| * noise at every neuron.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks import curves
from fuzzer.verification.networks.envelopes import support
from fuzzer.verification.networks.network import LOG_ADD_EXP, MAX, PRODUCT, ZERO, Network, Packed
from fuzzer.verification.networks.planes import (
    PLANE_FIELDS,
    curve_planes,
    largest_terms,
    log_add_exp_planes,
    max_planes,
    product_planes,
)
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.sweeps import DEAD, LEFT, LIVE, RIGHT, UNSTABLE

INTERVALS, SUBSTITUTED, TUNED = range(3)
LARGEST_NOISE = 1e24
"""Noise is at least 1e-7 of a neuron's size, so below this nothing overflows in float32."""
PLANE_ROUNDINGS = 24
_UNDERFLOW = 2.0**-126
_OWN_ROUNDINGS = 4
_FAR_BELOW = 25.0
"""A logit this far below another adds under one rounding to their log-sum-exp."""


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
    """Those around each unstable neuron, as the module `planes` lays them out."""

    @classmethod
    def start(cls, network: Network, regions: Regions) -> "Relaxation":
        shape, slots = (regions.total, network.size), (regions.total, len(network.activations))
        low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
        low[:, ZERO] = high[:, ZERO] = 0
        low[:, network.input_neurons], high[:, network.input_neurons] = regions.low, regions.high
        state = np.full(shape, LIVE, np.uint8)
        state[:, ZERO] = DEAD
        gaps = np.full(slots, -np.inf), np.full(slots, np.inf)
        planes = np.empty((*slots, 2, PLANE_FIELDS), np.float32)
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
            state, planes = _state(net, layer, known, region, neuron), known.planes[region, slot]
            gap_low, gap_high = known.gap_low[region, slot], known.gap_high[region, slot]
            sizes = max(-low[left], high[left]), max(-low[right], high[right])
            error, size = 0.0, sizes[0] + sizes[1]
            # Substitution seldom beats the interval of a maximum or a curve.
            known.effort[region, neuron] = INTERVALS if kind in (PRODUCT, LOG_ADD_EXP) else TUNED
            if state != UNSTABLE:
                source = left if state == LEFT else right
                least, most = low[source], high[source]
                known.effort[region, neuron] = known.effort[region, source]
                if not net.layers[layer, 3]:
                    least = max(low[left], low[right])
                if kind == LOG_ADD_EXP:
                    error, size, most = UNIT, max(-least, most), most + UNIT
            elif kind == MAX:
                least, most = max(low[left], low[right]), max(high[left], high[right])
                max_planes(planes, low, high, left, right, gap_low, gap_high)
            elif kind == LOG_ADD_EXP:
                least = np.logaddexp(low[left], low[right])
                most = np.logaddexp(high[left], high[right])
                is_finite = gap_high - gap_low < inf
                log_add_exp_planes(
                    planes, gap_low if is_finite else 0, gap_high if is_finite else 0
                )
                error, size = UNIT if is_finite else inf, size + largest_terms(planes, *sizes)
            else:
                ends = low[left], high[left], low[right], high[right]
                least, most, error = enclosed(planes, kind, *ends)
                size = largest_terms(planes, *sizes)
            low[neuron], high[neuron] = max(low[neuron], least), min(high[neuron], most)
            known.state[region, neuron] = DEAD if least == most == 0 else state
            roundings = fan_out + (PLANE_ROUNDINGS if state == UNSTABLE else 0)
            known.noise[region, neuron] = error + roundings * UNIT * size


@inner
def enclosed(
    planes: np.ndarray, kind: int, low: float, high: float, other_low: float, other_high: float
) -> tuple[float, float, float]:
    """Write the planes of a product or a curve. Give its interval, and the runtime's error.

    The error is infinite where the result may be no number.
    """
    if kind == PRODUCT:
        product_planes(planes, low, high, other_low, other_high)
        corners = low * other_low, low * other_high, high * other_low, high * other_high
        size, other = max(-low, high), max(-other_low, other_high)
        flushed = _UNDERFLOW * (1 + size + other) if size and other else 0.0
        error = UNIT * size * other + flushed
        return min(corners) - error, max(corners) + error, error
    low = 0.0 if 0 < low < _UNDERFLOW else low  # The operand may be flushed.
    high = 0.0 if -_UNDERFLOW < high < 0 else high
    if curves.is_defined(kind, low, high):
        least, most = support(kind, 1.0, 0.0, low, high)[0], -support(kind, -1.0, 0.0, low, high)[0]
        if most - least < LARGEST_NOISE / UNIT:
            curve_planes(planes, kind, low, high)
            size = max(-low, high)
            below, above = curves.error(kind, size, abs(least)), curves.error(kind, size, abs(most))
            return least - below, most + above, max(below, above)
    product_planes(planes, 0.0, 0.0, 0.0, 0.0)
    return -inf, inf, inf


@kernel()
def undecided(net: Packed, layer: int, known: Relaxation, effort: int, rows: np.ndarray) -> int:
    """Write the rows that could tighten the layer's unstable neurons, and return how many there
    are.

    Each is a region, a plus and a minus neuron, and the activation if it bounds a gap. They come in
    pairs, of a difference and its negative.
    """
    count, kind = 0, net.layers[layer, 0]
    for region in range(len(known.low) if kind != curves.SLACK else 0):
        low, high = known.low[region], known.high[region]
        for neuron in range(np.uint64(net.layers[layer, 1]), np.uint64(net.layers[layer, 2])):
            if _state(net, layer, known, region, neuron) != UNSTABLE:
                continue
            left, right = np.int64(net.left[neuron]), np.int64(net.right[neuron])
            if kind == PRODUCT and (low[left] == high[left] or low[right] == high[right]):
                continue  # It is linear here.
            for plus, minus in ((left, ZERO), (right, ZERO), (left, right)):
                is_wanted = kind != LOG_ADD_EXP and known.effort[region, plus] < effort
                if is_wanted if minus == ZERO else kind != PRODUCT:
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
    if net.layers[layer, 0] == LOG_ADD_EXP:  # One operand may be masked.
        return RIGHT if gap_high < -_FAR_BELOW else LEFT if gap_low > _FAR_BELOW else UNSTABLE
    if net.layers[layer, 0] != MAX:
        return UNSTABLE
    if left == right:
        return LEFT
    if net.layers[layer, 3] and min(high[left], high[right]) <= 0:
        return LEFT if high[left] > high[right] else RIGHT
    return RIGHT if gap_high <= 0 else LEFT if gap_low >= 0 else UNSTABLE
