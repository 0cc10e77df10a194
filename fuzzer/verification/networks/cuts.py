"""Cuts through the operands of curves and products, on which a search branches as GenBaB does.

A cut narrows one operand's interval, so every activation that reads it gets tighter planes in that
branch. A beta enforces it, as for a split ReLU. Each takes a slot after those of the neurons.
"""

from typing import NamedTuple

import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks.lanes import LANES, lane_array
from fuzzer.verification.networks.network import FIRST_CURVE, LOG_ADD_EXP, MAX, ZERO, Network
from fuzzer.verification.networks.planes import (
    ABOVE,
    BELOW,
    PLANE_FIELDS,
    largest_terms,
    log_add_exp_planes,
)
from fuzzer.verification.networks.relaxations import PLANE_ROUNDINGS, Relaxation, enclosed

OPERAND, LIMIT, BETA, SPLIT, FIELDS = range(5)
"""A slot's fields. A cut says that split * (operand - limit) >= 0. A neuron's slot starts with its
alphas BELOW and ABOVE, and its split says that split * (left - right) >= 0."""
MOST_CUTS = 64


class Operands(NamedTuple):
    """What the unstable curves and products of one region read. Number 0 is always zero."""

    plus: np.ndarray
    minus: np.ndarray
    """Each is the difference of two neurons."""
    low: np.ndarray
    high: np.ndarray
    rounding: np.ndarray
    """What a unit of a cut's multiplier costs in float32."""
    first_reader: np.ndarray
    readers: np.ndarray
    """The slots that read operand k lie between first_reader[k] and first_reader[k + 1]."""
    slots: np.ndarray
    """Per slot: its kind, its two operands, and the operand that a curve's own result is."""

    @classmethod
    def of(cls, network: Network, known: Relaxation, neurons: np.ndarray) -> "Operands":
        net, kinds, size = network.packed, network.kinds[neurons], network.size
        left, right = (
            np.where(kinds == MAX, ZERO, each[neurons]) for each in (net.left, net.right)
        )
        is_gap = kinds == LOG_ADD_EXP
        # A gap goes by its activation's number, past those of the neurons.
        keys = np.stack([np.where(is_gap, size + neurons, left), np.where(is_gap, ZERO, right)])
        distinct = np.union1d(keys, [ZERO])
        own, is_gap = distinct % size, distinct >= size
        plus, minus = np.where(is_gap, [net.left[own], net.right[own]], [own, 0 * own])
        low = np.where(is_gap, known.gap_low[0, net.slots[own] * is_gap], known.low[0, own])
        high = np.where(is_gap, known.gap_high[0, net.slots[own] * is_gap], known.high[0, own])
        sizes = np.maximum(-known.low[0], known.high[0])
        rounding = (network.fan_out + MOST_CUTS + 4) * UNIT * (sizes[plus] + sizes[minus])
        reads = np.searchsorted(distinct, keys)
        order = np.argsort(reads, axis=None, kind="stable")
        firsts = np.searchsorted(reads.ravel()[order], np.arange(len(distinct) + 1))
        is_read = (kinds >= FIRST_CURVE) & np.isin(neurons, distinct)
        slots = np.c_[kinds, reads.T, np.searchsorted(distinct, neurons) * is_read]
        readers = order % max(len(neurons), 1)
        return cls(plus, minus, low, high, rounding, firsts, readers, np.ascontiguousarray(slots))


class Cuts(NamedTuple):
    """The cuts of a batch of branches, as back-substitution needs them."""

    first: int
    """The slot of the first cut."""
    depth: int
    """The most cuts that a branch has."""
    plus: np.ndarray
    minus: np.ndarray
    rounding: np.ndarray
    places: np.ndarray
    """[tile, slot]: where a neuron's `planes` are, or 0 if no lane has changed them."""
    planes: np.ndarray
    """[place, side, field, lane]"""

    @classmethod
    def of(
        cls, operands: Operands, planes: np.ndarray, alpha_beta: np.ndarray, fan_out: int
    ) -> "Cuts":
        """`planes` are the root's, by slot. `alpha_beta` is laid out as in `Tuning`."""
        first, tiles = len(planes), len(alpha_beta)
        depth = int(alpha_beta[:, first * FIELDS + SPLIT :: FIELDS].any(axis=(0, 2)).sum())
        if not depth:
            return NO_CUTS
        places, own = (
            np.zeros((tiles, first), np.uint32),
            lane_array(tiles * first + 1, 2, PLANE_FIELDS),
        )
        cuts = cls(first, depth, operands.plus, operands.minus, operands.rounding, places, own)
        _narrow_planes(operands, planes, alpha_beta, cuts, fan_out)
        return cuts


_NONE = np.zeros(0, np.int64)
NO_CUTS = Cuts(0, 0, _NONE, _NONE, np.zeros(0), np.zeros((1, 1), np.uint32), lane_array(1, 2, 2))


@kernel(allocates=True)
def _narrow_planes(
    operands: Operands, roots: np.ndarray, alpha_beta: np.ndarray, cuts: Cuts, fan_out: int
) -> None:
    low, high, planes = operands.low.copy(), operands.high.copy(), roots[0].copy()
    waiting, used = np.empty(cuts.depth * (len(roots) + 1), np.int64), 0
    for tile in range(len(alpha_beta)):
        for lane in range(LANES):
            count = _apply_cuts(alpha_beta[tile], lane, cuts, low, high, waiting)
            done = 0
            while done < count:
                operand, done = waiting[done], done + 1
                for place in range(
                    operands.first_reader[operand], operands.first_reader[operand + 1]
                ):
                    slot = operands.readers[place]
                    least, most = _relax_reader(operands.slots[slot], low, high, planes, fan_out)
                    if not cuts.places[tile, slot]:
                        used += 1
                        cuts.places[tile, slot] = used
                        _copy(roots[slot], cuts.planes[used], 0, LANES)
                    _copy(planes, cuts.planes[cuts.places[tile, slot]], lane, lane + 1)
                    result = operands.slots[slot, 3]  # Such as a gate, which a product reads.
                    if result and (least > low[result] or most < high[result]):
                        low[result] = min(max(low[result], least), high[result])
                        high[result] = max(min(high[result], most), low[result])
                        waiting[count], count = result, count + 1
            for operand in waiting[:count]:
                low[operand], high[operand] = operands.low[operand], operands.high[operand]


@inner
def _apply_cuts(
    alpha_beta: np.ndarray,
    lane: int,
    cuts: Cuts,
    low: np.ndarray,
    high: np.ndarray,
    narrowed: np.ndarray,
) -> int:
    """Narrow the intervals to one branch's, list the operands that it cuts, and count them.

    If the cuts leave nothing, no input takes the branch, and any interval will do.
    """
    count = 0
    for at in range(cuts.first * FIELDS, (cuts.first + cuts.depth) * FIELDS, FIELDS):
        operand, split = np.int64(alpha_beta[at + OPERAND, lane]), alpha_beta[at + SPLIT, lane]
        if not split:
            break
        limit = min(max(np.float64(alpha_beta[at + LIMIT, lane]), low[operand]), high[operand])
        (low if split > 0 else high)[operand] = limit
        narrowed[count], count = operand, count + 1
    return count


@inner
def _relax_reader(
    slot: np.ndarray, low: np.ndarray, high: np.ndarray, planes: np.ndarray, fan_out: int
) -> tuple[float, float]:
    """Write an activation's planes, allowing for their own rounding, and give its interval."""
    kind, left, right = slot[0], slot[1], slot[2]
    least, most = -np.inf, np.inf
    if kind == LOG_ADD_EXP:  # Its slopes lie from 0 to 1, which the root's noise allows for.
        log_add_exp_planes(planes, low[left], high[left])
    else:
        least, most, _ = enclosed(planes, kind, low[left], high[left], low[right], high[right])
    sizes = max(-low[left], high[left]), max(-low[right], high[right])
    room = (fan_out + PLANE_ROUNDINGS) * UNIT * largest_terms(planes, *sizes)
    planes[BELOW, 2] -= room
    planes[ABOVE, 2] += room
    return least, most


@inner
def _copy(planes: np.ndarray, lanes: np.ndarray, first: int, end: int) -> None:
    for side in range(2):
        for field in range(PLANE_FIELDS):
            for lane in range(first, end):
                lanes[side, field, lane] = planes[side, field]
