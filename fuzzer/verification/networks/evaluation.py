"""The lowered network's own values and gradients, for the attack."""

import numpy as np

from fuzzer.verification.compiling import inner, kernel
from fuzzer.verification.networks import curves, gates
from fuzzer.verification.networks.lanes import (
    LANES,
    any_lane,
    greater,
    lane_array,
    load,
    narrow,
    store,
    where,
)
from fuzzer.verification.networks.network import (
    AFFINE,
    FIRST_GATE,
    MAX,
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


def evaluate(network: Network, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The values of some cells at each point, in float32."""
    tiles = -(-len(points) // LANES)
    padded = np.zeros((tiles * LANES, network.inputs), np.float32)
    padded[: len(points)] = points
    lanes = np.ascontiguousarray(padded.reshape(tiles, LANES, network.inputs).transpose(0, 2, 1))
    found = lane_array(tiles, len(cells))
    state = np.full(network.size, LIVE, np.uint8)
    _read_cells(network.packed, lanes, state, Scratch.of(network), cells.astype(np.int64), found)
    return found.transpose(0, 2, 1).reshape(tiles * LANES, len(cells))[: len(points)]


@kernel()
def _read_cells(
    net: Packed,
    points: np.ndarray,
    state: np.ndarray,
    scratch: Scratch,
    cells: np.ndarray,
    found: np.ndarray,
) -> None:
    for tile in range(len(points)):
        _forward(net, points[tile], state, scratch)
        for place, cell in enumerate(cells):
            store(found[tile], place, load(scratch.values, cell))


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
) -> None:
    """Each row's value and gradient at its own point. Points are [tile, input, lane]."""
    values, coefficients = scratch.values, scratch.coefficients
    for tile in range(len(points)):
        _forward(net, points[tile], state, scratch)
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
            for cell in scratch.trail[before:length]:
                own, left, right = load(coefficients, cell), net.left[cell], net.right[cell]
                scratch.marks[left] = scratch.marks[right] = 1
                if kind == MAX:
                    gap = load(values, left) - load(values, right)
                    add_to(coefficients, left, where(gap > 0, own, 0))
                    add_to(coefficients, right, where(gap > 0, 0, own))
                    continue
                for lane in range(LANES):
                    x = np.float64(values[left, lane])
                    slope = (
                        curves.derivative(kind, x)
                        if kind < FIRST_GATE
                        else gates.derivative(kind, x)
                    )
                    coefficients[left, lane] += slope * coefficients[cell, lane]
        for cell in range(points.shape[1]):
            store(gradients[tile], cell, load(coefficients, cell + 1))
        clear(scratch, follow_marks(scratch, np.int64(ZERO), net.layers[0, 1], length, WITH_ZEROS))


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
        for cell in range(inputs):
            scratch.trail[cell] = cell + 1
            store(scratch.coefficients, cell + 1, load(slopes[tile], cell))
        least(regions, region, load(radii, tile), scratch, np.int64(0), inputs)
        for cell in range(inputs):
            store(points[tile], cell, load(scratch.values, cell + 1))
        clear(scratch, inputs)


@inner
def _forward(net: Packed, points: np.ndarray, state: np.ndarray, scratch: Scratch) -> None:
    values, state[ZERO] = scratch.values, DEAD
    for cell in range(len(points)):
        store(values, cell + 1, load(points, cell))
    for layer in range(len(net.layers)):
        kind, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
        if kind == AFFINE:
            for step in range(end - start):
                scratch.trail[step] = end - 1 - step
            scratch.ends[layer + 1], scratch.ends[layer] = 0, end - start
            sweep_affine(net, layer, state, scratch, FORWARD)
            continue
        for cell in range(np.uint64(start), np.uint64(end)):
            left, right = net.left[cell], net.right[cell]
            if kind == MAX:
                value = greater(load(values, left), load(values, right))
                store(values, cell, value)
                state[cell] = LIVE if right != ZERO or any_lane(value > narrow(0)) else DEAD
                continue
            for lane in range(LANES):
                x = np.float64(values[left, lane])
                if kind < FIRST_GATE:
                    values[cell, lane] = curves.middle(kind) + curves.odd_part(kind, x)
                else:
                    values[cell, lane] = gates.value(kind, x)
