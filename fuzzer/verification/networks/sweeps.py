"""Carry lanes through an affine layer, either way, touching only the neurons that matter.

A backward sweep marks the neurons that receive a coefficient, so the rows of a convolution visit
their receptive field and nothing else. It leaves a trail, which a forward sweep follows back.

This runs in Numba, and not in the array API, because rows touch few neurons and most are dead.
"""

from typing import NamedTuple

import numpy as np

from fuzzer.verification.compiling import inner
from fuzzer.verification.networks.lanes import (
    LANES,
    Lanes,
    any_lane,
    lane_array,
    lesser,
    load,
    magnitude,
    narrow,
    store,
)
from fuzzer.verification.networks.network import ZERO, Network, Packed, Rows

DEAD, LEFT, RIGHT, UNSTABLE, LIVE = range(5)
"""A neuron's state in a region: always zero, always one operand, relaxed, or affine."""
BACKWARD, FORWARD = WITH_ZEROS, WITHOUT_ZEROS = np.True_, np.False_
"""Numba would compile a function once more for each of Python's own two constants."""
_AT_ONCE = 4
_WORD = 8


class Scratch(NamedTuple):
    """One thread's working memory. Between sweeps, `coefficients` and `marks` are all zero."""

    coefficients: np.ndarray
    values: np.ndarray
    marks: np.ndarray
    mark_words: np.ndarray
    """The same memory, to skip eight neurons at a time."""
    trail: np.ndarray
    """The neurons that were visited, in descending order."""
    ends: np.ndarray
    """The trail through layer k lies between ends[k + 1] and ends[k]. The inputs follow it."""
    own: np.ndarray
    taps: np.ndarray
    """The neurons on the two sides of one position, each with its offset into the weights."""

    @classmethod
    def of(cls, network: Network) -> "Scratch":
        words = np.zeros(network.size // _WORD + 1, np.uint64)
        longest = network.packed.layers[:, 3:5].max(initial=0) + _AT_ONCE
        own, taps = np.zeros((2, longest, 2), np.uint32)
        coefficients, values = lane_array(2, network.size)
        trail, ends = np.zeros(network.size, np.uint32), np.zeros(len(network.starts), np.int64)
        return cls(coefficients, values, words.view(np.uint8), words, trail, ends, own, taps)


def tiles_of(rows: Rows, width: int = LANES) -> np.ndarray:
    """The first row of each run of up to `width` rows in one region, and then the row count."""
    numbers = np.arange(len(rows.region))
    rank = numbers - np.searchsorted(rows.region, rows.region)
    return np.append(numbers[rank % width == 0], len(numbers))


def lanes_of(tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's tile and lane."""
    tile = np.repeat(np.arange(len(tiles) - 1), np.diff(tiles))
    return tile, np.arange(len(tile)) - tiles[tile]


@inner
def seed(scratch: Scratch, rows: Rows, first: int, end: int) -> None:
    for row in range(first, end):
        plus, minus = rows.plus[row], rows.minus[row]
        scratch.coefficients[plus, row - first] += 1
        scratch.coefficients[minus, row - first] -= 1
        scratch.marks[plus] = scratch.marks[minus] = 1


@inner
def follow_marks(scratch: Scratch, start: int, end: int, length: int, with_zeros: bool) -> int:
    """Add the marked neurons of a layer to a trail of that length, and return its new length."""
    marks, neuron = scratch.marks, end - 1
    while neuron >= start:
        at = np.uint64(neuron)
        if not scratch.mark_words[at // np.uint64(_WORD)]:
            neuron = (neuron & -_WORD) - 1
            continue
        if marks[at]:
            marks[at] = 0
            scratch.trail[np.uint64(length)] = neuron
            # NaN counts as 1. If it were left behind, it would hide a later row's terms.
            sizes = lesser(magnitude(load(scratch.coefficients, neuron)), 1)
            length += with_zeros | any_lane(sizes > 0)
        neuron -= 1
    return length


@inner
def clear(scratch: Scratch, length: int) -> None:
    for step in range(length):
        store(scratch.coefficients, scratch.trail[step], 0)


@inner
def sweep_affine(
    net: Packed, layer: int, state: np.ndarray, scratch: Scratch, backward: bool
) -> None:
    """Pass the trail's coefficients to the neurons that it reads, or else compute its values."""
    _, start, _, width, taps, groups, first_read, first_weight = net.layers[layer]
    lanes = scratch.coefficients if backward else scratch.values
    step, end = scratch.ends[layer + 1], scratch.ends[layer]
    while step < end:
        position = np.uint32(scratch.trail[step] - start) // np.uint32(width)
        first_neuron, first_tap = start + position * width, first_read + position * taps
        kernel = first_weight + np.uint32(position) % np.uint32(groups) * width * taps
        own_count = tap_count = np.uint64(0)
        while step < end and scratch.trail[np.uint64(step)] >= first_neuron:
            neuron = scratch.trail[np.uint64(step)]
            scratch.own[own_count, 0] = neuron
            scratch.own[own_count, 1] = kernel + (neuron - first_neuron) * taps
            if not backward:
                store(lanes, neuron, net.bias[neuron])
            own_count += np.uint64(1)
            step += 1
        for tap in range(taps):
            read = net.reads[np.uint64(first_tap + tap)]
            is_live = state[read] != DEAD
            scratch.taps[tap_count, 0], scratch.taps[tap_count, 1] = read, tap
            scratch.marks[read] |= is_live & backward
            tap_count += np.uint64(is_live)
        if backward:
            _accumulate(lanes, net.weights, scratch.taps, tap_count, scratch.own, own_count)
        else:
            _accumulate(lanes, net.weights, scratch.own, own_count, scratch.taps, tap_count)


@inner
def _accumulate(
    lanes: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    target_count: int,
    sources: np.ndarray,
    source_count: int,
) -> None:
    """The matrix product. Four sums at once keep the processor's pipelines full."""
    count = np.int64(target_count)
    for spare in range(count, count + _AT_ONCE - 1):
        targets[spare, 0], targets[spare, 1] = ZERO, targets[0, 1]
    for k in range(0, count, _AT_ONCE):
        i, j, m, n = targets[k, 1], targets[k + 1, 1], targets[k + 2, 1], targets[k + 3, 1]
        a = b = c = d = narrow(0)
        for source in range(source_count):
            value, offset = load(lanes, sources[source, 0]), sources[source, 1]
            a += value * weights[offset + i]
            b += value * weights[offset + j]
            c += value * weights[offset + m]
            d += value * weights[offset + n]
        add_to(lanes, targets[k, 0], a)
        add_to(lanes, targets[k + 1, 0], b)
        add_to(lanes, targets[k + 2, 0], c)
        add_to(lanes, targets[k + 3, 0], d)
    store(lanes, ZERO, 0)


@inner
def add_to(lanes: np.ndarray, neuron: int, amount: Lanes) -> None:
    store(lanes, neuron, load(lanes, neuron) + amount)
