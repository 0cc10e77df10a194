"""The lowered network's own values and gradients, for the attack."""

import numpy as np

from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks.curves import FLOOR, SIGN, SOFTPLUS, value_and_slope
from fuzzer.verification.networks.lanes import (
    LANES,
    Lanes,
    any_lane,
    greater,
    lane_array,
    load,
    magnitude,
    narrow,
    root,
    store,
    where,
)
from fuzzer.verification.networks.network import (
    AFFINE,
    LOG_ADD_EXP,
    MAX,
    PRODUCT,
    ZERO,
    Network,
    Packed,
    Rows,
)
from fuzzer.verification.networks.regions import Regions, least
from fuzzer.verification.networks.sweeps import (
    BACKWARD,
    DEAD,
    FORWARD,
    LIVE,
    WITH_ZEROS,
    WITHOUT_ZEROS,
    Scratch,
    add_to,
    clear,
    follow_marks,
    seed,
    sweep_affine,
)

_STEP_WIDTH, _TINY = 0.2, 1e-20


def evaluate(network: Network, points: np.ndarray, neurons: np.ndarray) -> np.ndarray:
    """The values of some neurons at each point, in float32."""
    tiles = -(-len(points) // LANES)
    padded = np.zeros((tiles * LANES, network.inputs), np.float32)
    padded[: len(points)] = points
    lanes = np.ascontiguousarray(padded.reshape(tiles, LANES, network.inputs).transpose(0, 2, 1))
    found = lane_array(tiles, len(neurons))
    state = np.full(network.size, LIVE, np.uint8)
    _read_neurons(
        network.packed, lanes, state, Scratch.of(network), neurons.astype(np.int64), found
    )
    return found.transpose(0, 2, 1).reshape(tiles * LANES, len(neurons))[: len(points)]


def activated(kinds: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The values of curves and products, from operands that are shaped [point, activation]."""
    found = np.array(left, np.float32, order="C")
    _activate(kinds, found, np.ascontiguousarray(right, np.float32))
    return found


@kernel()
def _activate(kinds: np.ndarray, values: np.ndarray, right: np.ndarray) -> None:
    for point in range(len(values)):
        for place, kind in enumerate(kinds):
            x, y = values[point, place], right[point, place]
            values[point, place] = x * y if kind == PRODUCT else _curve(kind, x, y)[0]


@kernel()
def _read_neurons(
    net: Packed,
    points: np.ndarray,
    state: np.ndarray,
    scratch: Scratch,
    neurons: np.ndarray,
    found: np.ndarray,
) -> None:
    for tile in range(len(points)):
        _forward(net, points[tile], state, scratch)
        for place, neuron in enumerate(neurons):
            store(found[tile], place, load(scratch.values, neuron))


@kernel()
def differentiate(
    net: Packed,
    rows: Rows,
    tiles: np.ndarray,
    points: np.ndarray,
    state: np.ndarray,
    scratch: Scratch,
    margins: np.ndarray,
    gradients: np.ndarray,
    spreads: np.ndarray,
    blurs: np.ndarray,
) -> None:
    """Each row's value and gradient at its own point. Points are [tile, input, lane].

    If each neuron has one of `spreads`, the slope of a maximum is smoothed over that, times its
    lane's blur. It then also shows the neurons that are nearly on.
    """
    values, coefficients = scratch.values, scratch.coefficients
    for tile in range(len(points)):
        _forward(net, points[tile], state, scratch)
        if len(spreads):
            state[1:] = LIVE
        for lane, row in enumerate(range(tiles[tile], tiles[tile + 1])):
            margins[tile, lane] = values[rows.plus[row], lane] - values[rows.minus[row], lane]
        seed(scratch, rows, tiles[tile], tiles[tile + 1])
        length = np.int64(0)
        for layer in range(len(net.layers) - 1, -1, -1):
            kind, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
            before, length = length, follow_marks(scratch, start, end, length, WITHOUT_ZEROS)
            scratch.ends[layer] = length
            if kind == AFFINE:
                sweep_affine(net, layer, state, scratch, BACKWARD)
                continue
            widths = _step_widths(net, values, start, end) if kind == SIGN else narrow(1)
            for neuron in scratch.trail[before:length]:
                own, left, right = load(coefficients, neuron), net.left[neuron], net.right[neuron]
                scratch.marks[left] = scratch.marks[right] = 1
                if kind == MAX:
                    gap = load(values, left) - load(values, right)
                    share = where(gap > 0, own, 0)
                    if len(spreads):
                        width = load(blurs, tile) * spreads[neuron]
                        share = own * (0.5 + 0.5 * gap / root(gap * gap + width * width + _TINY))
                    add_to(coefficients, left, share)
                    add_to(coefficients, right, own - share)
                    continue
                if kind == PRODUCT:
                    add_to(coefficients, left, own * load(values, right))
                    add_to(coefficients, right, own * load(values, left))
                    continue
                if kind in (SIGN, FLOOR):  # Their own slope is 0, so a smooth one stands in.
                    far = load(values, left) / widths if kind == SIGN else narrow(0)
                    add_to(coefficients, left, own / (widths * (1 + far * far)))
                    continue
                for lane in range(LANES):
                    slope = _curve(kind, values[left, lane], values[right, lane])[1]
                    coefficients[left, lane] += slope * coefficients[neuron, lane]
                    coefficients[right, lane] += (1 - slope) * coefficients[neuron, lane]
        for neuron in range(points.shape[1]):
            store(gradients[tile], neuron, load(coefficients, neuron + 1))
        clear(scratch, follow_marks(scratch, np.int64(ZERO), net.layers[0, 1], length, WITH_ZEROS))


@inner
def _step_widths(net: Packed, values: np.ndarray, start: int, end: int) -> Lanes:
    """How near to 0 a sign's operand counts as about to flip: a share of its layer's mean size."""
    total = narrow(_TINY)
    for neuron in range(start, end):
        total += magnitude(load(values, net.left[neuron]))
    return total * narrow(_STEP_WIDTH / (end - start))


@kernel()
def lowest_points(
    regions: Regions,
    owners: np.ndarray,
    radii: np.ndarray,
    slopes: np.ndarray,
    scratch: Scratch,
    points: np.ndarray,
) -> None:
    """Where each lane's slopes are least in its tile's region, within that lane's radius."""
    inputs = slopes.shape[1]
    for tile, region in enumerate(owners):
        for neuron in range(inputs):
            scratch.trail[neuron] = neuron + 1
            store(scratch.coefficients, neuron + 1, load(slopes[tile], neuron))
        least(regions, region, load(radii, tile), scratch, np.int64(0), inputs)
        for neuron in range(inputs):
            store(points[tile], neuron, load(scratch.values, neuron + 1))
        clear(scratch, inputs)


@inner
def _forward(net: Packed, points: np.ndarray, state: np.ndarray, scratch: Scratch) -> None:
    values, state[ZERO] = scratch.values, DEAD
    for neuron in range(len(points)):
        store(values, neuron + 1, load(points, neuron))
    for layer in range(len(net.layers)):
        kind, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
        if kind == AFFINE:
            for step in range(end - start):
                scratch.trail[step] = end - 1 - step
            scratch.ends[layer + 1], scratch.ends[layer] = 0, end - start
            sweep_affine(net, layer, state, scratch, FORWARD)
            continue
        for neuron in range(np.uint64(start), np.uint64(end)):
            left, right = net.left[neuron], net.right[neuron]
            if kind == MAX:
                value = greater(load(values, left), load(values, right))
                store(values, neuron, value)
                state[neuron] = LIVE if right != ZERO or any_lane(value > narrow(0)) else DEAD
                continue
            if kind == PRODUCT:
                store(values, neuron, load(values, left) * load(values, right))
                continue
            for lane in range(LANES):
                values[neuron, lane] = _curve(kind, values[left, lane], values[right, lane])[0]


@inner
def _curve(kind: int, left: float, right: float) -> tuple[float, float]:
    """The value of a curve or a LOG_ADD_EXP, and its slope in the left operand."""
    if kind != LOG_ADD_EXP:
        return value_and_slope(kind, np.float64(left))
    excess, share = value_and_slope(SOFTPLUS, -abs(np.float64(left) - right))
    return max(left, right) + excess, share if left < right else 1 - share
