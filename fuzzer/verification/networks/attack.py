"""The attack that comes before any branching: Frank-Wolfe steps on the lowered network.

Each step moves toward the point of the region where the gradient is least, so that a box, an L2
ball and an L1 ball need no projection.
"""

import numpy as np

from fuzzer.verification.deadline import Deadline
from fuzzer.verification.networks.evaluation import differentiate, evaluate, lowest_points
from fuzzer.verification.networks.lanes import lane_array
from fuzzer.verification.networks.network import MAX, Network, Rows
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.sweeps import LIVE, Scratch, lanes_of, tiles_of

_MOMENTUM = 0.6
_FIRST_STRIDES, _LAST_STRIDES = (0.5, 1.0, 1.0), (0.01, 0.03, 0.1, 0.3)
_TINY = 1e-30
_BLURS, _BLURRED_SHARE = (0.0, 0.3, 0.6, 1.0), 0.85
"""What a row's blur may start at, and the share of its steps over which that fades."""
_SHARP = np.zeros(0, np.float32)


class _Descent:
    """Frank-Wolfe from one point per row. Arrays are [tile, input, lane], or [tile, 1, lane]."""

    def __init__(self, network: Network, regions: Regions, rows: Rows) -> None:
        self._net, self._regions, self._rows = network.packed, regions, rows
        self._tiles, self._scratch = tiles_of(rows), Scratch.of(network)
        self._state = np.full(network.size, LIVE, np.uint8)
        self._owners = rows.region[self._tiles[:-1]]
        self.centre, self.low, self.high = (
            each[self._owners, :, None].astype(np.float32)
            for each in (regions.centre, regions.low, regions.high)
        )
        self.points, self.best, self.gradients, self._lowest = lane_array(4, *self.centre.shape[:2])
        self.margins, self.radii, self.scores = lane_array(3, len(self._owners), 1)
        self.points[:], self.best[:], self.scores[:] = self.centre, self.centre, np.inf
        self.radii[:] = regions.radius[self._owners, None, None]
        self.spreads, self.blurs = _SHARP, lane_array(len(self._owners))

    def measure(self) -> None:
        rows = self._rows, self._tiles, self.points
        margins = self.margins.reshape(len(self.margins), -1)
        found, blur = (margins, self.gradients), (self.spreads, self.blurs)
        differentiate(self._net, *rows, self._state, self._scratch, *found, *blur)

    def lowest(self, slopes: np.ndarray) -> np.ndarray:
        lowest_points(self._regions, self._owners, self.radii, slopes, self._scratch, self._lowest)
        return self._lowest

    def keep(self, scores: np.ndarray) -> None:
        is_better = scores < self.scores
        if is_better.any():
            np.copyto(self.best, self.points, where=is_better)
            np.copyto(self.scores, scores, where=is_better)

    def results(self) -> tuple[np.ndarray, np.ndarray]:
        tile, lane = lanes_of(self._tiles)
        return self.best[tile, :, lane].astype(np.float64), self.scores[tile, 0, lane]


def least_margins(
    network: Network,
    regions: Regions,
    rows: Rows,
    steps: int,
    generator: np.random.Generator,
    deadline: Deadline,
    is_blurred: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise each row from a random start, and give the best point and its value.

    If it `is_blurred`, most rows first follow smoothed slopes, and so pass the shallow minima that
    adversarial training leaves.
    """
    descent = _Descent(network, regions, rows)
    points = descent.points
    corners = descent.lowest(generator.random(points.shape, np.float32) - np.float32(0.5))
    if is_blurred:
        descent.spreads = _spreads(network, corners[0].T)
    blurs = generator.choice(_BLURS, descent.blurs.shape) if is_blurred else 0.0
    points += (corners - points) * generator.random(points.shape, np.float32) ** 0.5
    heading = np.zeros_like(points)
    # Long strides leave shallow minima, and short ones reach the bottom, so each row has its own.
    ends = (generator.choice(each, descent.radii.shape) for each in (_FIRST_STRIDES, _LAST_STRIDES))
    for step, stride in enumerate(np.geomspace(next(ends), next(ends), steps, dtype=np.float32)):
        deadline.check()
        descent.blurs[:] = blurs * max(1 - step / (_BLURRED_SHARE * steps), 0) ** 1.5
        descent.measure()
        descent.keep(descent.margins)
        heading *= _MOMENTUM
        heading += descent.gradients
        points += (descent.lowest(heading) - points) * stride
    descent.measure()
    descent.keep(descent.margins)
    return descent.results()


def _spreads(network: Network, corners: np.ndarray) -> np.ndarray:
    """For each maximum, how much the gap between its operands varies over some corners."""
    net, spreads = network.packed, np.zeros(network.size, np.float32)
    maxima = network.activations[network.kinds[network.activations] == MAX]
    left, right = np.split(
        evaluate(network, corners, np.r_[net.left[maxima], net.right[maxima]]), 2, 1
    )
    with np.errstate(all="ignore"):
        spreads[maxima] = np.nan_to_num((left - right).std(axis=0))
    return spreads


def nearest_crossings(
    network: Network, regions: Regions, rows: Rows, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's nearest point to the centre below zero, and its distance or infinity.

    Only the regions' boxes limit it. Their radii are a first guess.
    """
    descent = _Descent(network, regions, rows)
    points, centre, radii = descent.points, descent.centre, descent.radii
    descent.measure()
    first, moves = np.abs(descent.margins), np.zeros_like(points)
    heading = np.zeros_like(points)
    for step in range(steps):
        # Aim just past where the margin's tangent plane crosses zero, and further while that fails.
        overshoot = first * np.where(np.isinf(descent.scores), 0.02 * 1.6**step, 0.002)
        heading *= _MOMENTUM
        heading += descent.gradients
        way = descent.lowest(heading) - centre
        needed = descent.margins + overshoot - _dot(descent.gradients, moves)
        factor = needed / np.maximum(-_dot(descent.gradients, way), _TINY)
        factor = np.clip(factor, 0.5, 2).astype(np.float32)
        radii *= factor
        way *= factor
        moves += (way - moves) * np.float32(1 if step < 2 else 0.7 if step < steps / 2 else 0.4)
        np.minimum(np.maximum(centre + moves, descent.low, out=points), descent.high, out=points)
        np.subtract(points, centre, out=moves)
        descent.measure()
        distances = np.linalg.norm(moves, regions.norm, axis=1, keepdims=True)
        descent.keep(np.where(descent.margins < 0, distances, np.inf))
    return descent.results()


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("til,til->tl", left, right)[:, None]
