"""Branch and bound over the inputs, for networks that have few."""

from collections.abc import Iterator

import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.verification.deadline import Undecided
from fuzzer.verification.networks.bounds import Bounder, Schedule
from fuzzer.verification.networks.clipping import clip_boxes
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.frontier import Frontier
from fuzzer.verification.networks.network import ZERO, Activation, Rows
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.relaxations import Relaxation
from fuzzer.verification.networks.sweeps import UNSTABLE

_SCHEDULE = Schedule(steps=3, rate=0.5, decay=0.7)
_MOST_SLOPES = 2**22
_ROUNDS_PER_CHECK = 8
_LARGEST_BATCH = 512
_PATIENCE = 20
"""Rounds spent seeking a counterexample once a proof is known to be out of reach."""
_ON_CONSTRAINT = 1e-4
_TINY = 1e-300
_TIE_BREAK = 1e-6


class InputSplitting:
    def __init__(self, problem: Problem, bounder: Bounder) -> None:
        self._problem, self._bounder, network = problem, bounder, problem.network
        self._parts = np.concatenate(problem.goals)
        self._ends = np.cumsum([0, *map(len, problem.goals)])
        self._limits = np.full(len(self._parts), problem.margin)
        self._is_constraint = np.isin(self._parts[:, 0], [ZERO, *problem.constraints])
        self._is_constraint &= self._parts[:, 1] == ZERO
        self._watched = np.concatenate([1 + np.arange(network.inputs), network.activations])
        self._has_slopes = len(network.activations) * network.inputs <= _MOST_SLOPES
        # A box hands these neurons' intervals to its halves. What a pooling neuron stands for can
        # differ between the two, so only affine neurons qualify.
        layers = [layer for layer in network.layers if isinstance(layer, Activation)]
        operands = np.unique([0, *(c for each in layers for c in (*each.left, *each.right))])
        self._kept = np.setdiff1d(operands[operands > network.inputs], network.activations)

    def rounds(self) -> Iterator[None]:
        """Split boxes a round at a time, until every goal is proved out of reach."""
        region, unknown = self._problem.region, np.full((1, len(self._kept)), np.inf)
        is_open = np.ones((1, len(self._problem.goals)), bool)
        frontier = Frontier(region.low, region.high, is_open, -unknown, unknown)
        slopes = len(self._watched) * self._problem.network.inputs
        batch = max(1, min(self._bounder.batch_size, _MOST_SLOPES // slopes, _LARGEST_BATCH))
        self._rounds, self._give_up = 0, np.inf
        while frontier and self._rounds < self._give_up:
            self._rounds += 1
            self._advance(frontier, *frontier.pop(batch))
            yield
        if self._give_up < np.inf:
            raise Undecided("it comes within rounding error of failing")

    def _advance(self, frontier: Frontier, *branches: np.ndarray) -> None:
        low, high, is_open, kept_low, kept_high = branches
        known, planes, blame = self._bound(Regions.boxes(low, high), is_open, kept_low, kept_high)
        corners, whole = (low + high) / 2, self._problem.whole
        could_split = np.count_nonzero(_splittable(low, high), axis=1) > 0
        clip_boxes(low, high, whole, planes, self._ends, is_open, corners)
        left = np.flatnonzero(is_open.any(axis=1))
        if not len(left):
            return
        low, high, is_open = low[left], high[left], is_open[left]
        margins = self._try(corners[left], low, high)
        is_splittable = _splittable(low, high)
        scores = np.where(is_splittable, (blame[left] + _TINY) * (high - low), -1)
        can_split = is_splittable.any(axis=1)
        is_kept = could_split[left].all() or self._concede()
        boxes = np.flatnonzero(can_split)
        axes = scores[boxes].argmax(axis=1)
        middle = (low[boxes, axes] + high[boxes, axes]) / 2
        below = np.where(whole[axes], np.floor(middle), middle)
        # A box that was just clipped to a point is bounded once more, as it is.
        both = np.r_[boxes, boxes, np.flatnonzero((could_split[left] | is_kept) & ~can_split)]
        low, high = low[both], high[both]
        high[np.arange(len(boxes)), axes] = below
        low[np.arange(len(boxes)) + len(boxes), axes] = below + whole[axes]
        kept = (ends[left[both, None], self._kept] for ends in (known.low, known.high))
        frontier.push(margins[both], low, high, is_open[both], *kept)

    def _bound(
        self, boxes: Regions, is_open: np.ndarray, kept_low: np.ndarray, kept_high: np.ndarray
    ) -> tuple[Relaxation, np.ndarray, np.ndarray]:
        """Bound each box. Also give a plane below each part, and how much each input loosens it."""
        network, inputs = self._problem.network, self._problem.network.inputs
        known = Relaxation.start(network, boxes)
        known.low[:, self._kept], known.high[:, self._kept] = kept_low, kept_high
        shape = boxes.total, len(network.activations), inputs
        slopes = np.zeros(shape, np.float32) if self._has_slopes else None
        self._bounder.relax(boxes, known=known, slopes=slopes)
        box, part = np.nonzero(np.repeat(is_open, np.diff(self._ends), axis=1))
        rows = Rows.of(box, *self._parts[part].T)
        found = self._bounder.bound(boxes, known, rows, _SCHEDULE, self._watched)
        tilt = found.coefficients[:, :inputs].astype(np.float64)
        lowest = (tilt * np.where(tilt > 0, boxes.low[box], boxes.high[box])).sum(axis=1)
        is_settled = found.best > self._limits[part]
        constant = np.where(is_settled, 1, found.last - lowest - self._limits[part])
        is_usable = np.isfinite(constant)
        tilt[~is_usable] = 0
        planes = np.zeros((boxes.total, len(self._parts), inputs + 1))
        planes[box, part] = np.c_[tilt * ~is_settled[:, None], np.where(is_usable, constant, -1)]
        firsts = np.searchsorted(box, np.arange(boxes.total))
        blame = np.add.reduceat(np.abs(tilt), firsts)
        if slopes is None:
            return known, planes, blame
        pull = np.add.reduceat(np.abs(found.coefficients[:, inputs:]), firsts)
        return known, planes, self._looseness(boxes, known, slopes, pull) + _TIE_BREAK * blame

    def _looseness(
        self, boxes: Regions, known: Relaxation, slopes: np.ndarray, pull: np.ndarray
    ) -> np.ndarray:
        """Each unstable neuron's cost to the bound, shared among the inputs that keep it open."""
        box, slot = np.nonzero(known.state[:, self._problem.network.activations] == UNSTABLE)
        below, above = known.gap_low[box, slot], known.gap_high[box, slot]
        own = slopes[box, slot]
        with np.errstate(all="ignore"):
            height = np.where(below * above < 0, -below * above / (above - below), above - below)
            spread = np.einsum("ci,ci->c", own, (boxes.high - boxes.low)[box])
            weights = np.zeros(pull.shape, np.float32)
            weights[box, slot] = np.nan_to_num(pull[box, slot] * height / spread, posinf=0)
            return np.nan_to_num((weights[:, None] @ slopes)[:, 0])

    def _try(self, corners: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Look for a counterexample at each box's corner and middle. Gives its least margin."""
        problem, both = self._problem, np.tile(np.arange(len(low)), 2)
        points = problem.repaired(np.r_[corners, (low + high) / 2], low[both], high[both])
        margins = self._margins(points)
        self._replay(points, margins)
        if self._rounds % _ROUNDS_PER_CHECK == 0 and self._give_up == np.inf:
            self._check_provable(points[margins.argmin()])
        return margins.reshape(2, -1).min(axis=0)

    def _margins(self, points: np.ndarray) -> np.ndarray:
        """Give margins that are at most zero where a goal seems to be met."""
        values = evaluate(self._problem.network, points, self._parts.ravel())
        parts = values[:, ::2] - values[:, 1::2] - self._limits
        parts[self._is_constraint & (parts < _ON_CONSTRAINT)] = -np.inf
        return np.maximum.reduceat(parts, self._ends[:-1], axis=1).min(axis=1)

    def _replay(self, points: np.ndarray, margins: np.ndarray) -> None:
        self._problem.try_points(points, margins + self._problem.margin)

    def _check_provable(self, point: np.ndarray) -> None:
        """Give up if not even one point can be proved, since no box around it can."""
        alone = Regions.boxes(point, point)
        rows = Rows.of(0, *self._parts.T)
        best = self._bounder.bound(alone, self._bounder.relax(alone), rows, _SCHEDULE).best
        if not np.logical_or.reduceat(best > self._limits, self._ends[:-1]).all():
            self._concede()

    def _concede(self) -> bool:
        """Respond to a point that cannot be proved, and return whether it now may be."""
        self._give_up = min(self._give_up, self._rounds + _PATIENCE)
        return False


def _splittable(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low > np.maximum(abs(low), abs(high)) * UNIT
