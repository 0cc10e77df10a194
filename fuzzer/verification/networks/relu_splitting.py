"""Branch and bound over unstable neurons (beta-CROWN), for networks with many inputs.

All branches share the root's intervals. They differ in their splits, which enter the bound through
Lagrange multipliers, the betas. A branch's alphas and betas start where its parent's ended.
ReLUs and maxima are split here, and the operands of curves and products are cut by `cutting`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fuzzer.verification.deadline import Undecided
from fuzzer.verification.networks.bounds import UNTUNED, Bounder, Bounds, Schedule
from fuzzer.verification.networks.cuts import (
    BETA,
    FIELDS,
    MOST_CUTS,
    NO_CUTS,
    SPLIT,
    Cuts,
    Operands,
)
from fuzzer.verification.networks.cutting import Cutter
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.frontier import Frontier
from fuzzer.verification.networks.lanes import LANES, lane_array
from fuzzer.verification.networks.network import MAX, Rows
from fuzzer.verification.networks.planes import ABOVE, BELOW, START
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.relaxations import Relaxation
from fuzzer.verification.networks.sweeps import UNSTABLE

_ROOT = Schedule(steps=40, rate=0.3, decay=0.93)
_BRANCH = Schedule(steps=5, rate=0.3, decay=0.8)
_STALLED = Schedule(steps=20, rate=0.3, decay=0.93)
_CANDIDATES = 4
_MOST_DIALS = 2**21
_LARGEST_BATCH = 128
_CUTS_PER_LP = 8
_PATIENCE = 20
"""Rounds in which a point meets the goal without replaying. No split can prove such a point."""
_BELOW_WEIGHT = 0.05
"""Tuning recovers most of what a plane below a neuron loses, and none of what one above does."""


class ReluSplitting:
    def __init__(
        self,
        problem: Problem,
        bounder: Bounder,
        known: Relaxation,
        settle: Callable[[int, np.ndarray], bool],
    ) -> None:
        """`settle` proves a goal in a leaf, from the sign of each unstable neuron's split."""
        self._problem, self._bounder, self._known, self._settle = problem, bounder, known, settle
        network = bounder.network
        self._neurons = np.flatnonzero(known.state[0] == UNSTABLE)
        self._slots = np.zeros(network.size, np.uint32)
        self._slots[self._neurons] = np.arange(len(self._neurons))
        self._watched = np.concatenate([1 + np.arange(network.inputs), self._neurons])
        own = network.packed.slots[self._neurons]
        self._planes = known.planes[0, own]
        self._can_split = network.kinds[self._neurons] == MAX
        below, above = known.gap_low[0, own], known.gap_high[0, own]
        with np.errstate(all="ignore"):  # A curve, which is never split, may have no width.
            self._heights = (-below * above / (above - below)).astype(np.float32)
        self._cutter = None
        if not self._can_split.all() and np.isfinite(known.low).all():
            self._operands = Operands.of(network, known, self._neurons)
            self._cutter = Cutter(self._operands, self._planes)
            self._watched = np.concatenate([self._watched, self._cutter.watched])

    def rounds(self, goal: int) -> Iterator[None]:
        """Split neurons a round at a time, until the goal is proved out of reach."""
        self._goal, self._pair = goal, self._problem.joined[1][goal]
        count = len(self._neurons)
        root = np.zeros((1, count + MOST_CUTS * bool(self._cutter), FIELDS), np.float32)
        root[0, :count, BELOW], root[0, :count, ABOVE] = self._planes[:, :, START].T
        batch = min(max(_MOST_DIALS // (root.size * _CANDIDATES + 1), LANES), _LARGEST_BATCH)
        frontier, schedule, self._false_alarms = Frontier(root, np.array([-np.inf])), _ROOT, 0
        while frontier:
            alpha_beta, before = frontier.pop(batch)
            self._advance(frontier, alpha_beta, before, schedule)
            schedule = _BRANCH
            yield

    def _advance(
        self, frontier: Frontier, alpha_beta: np.ndarray, before: np.ndarray, schedule: Schedule
    ) -> None:
        problem, inputs = self._problem, self._bounder.network.inputs
        found, alpha_beta = self._bound(alpha_beta, schedule, self._watched)
        # A child that has not passed its parent needs more tuning, and not yet another split.
        if (stalled := np.flatnonzero(found.best <= np.minimum(before, problem.margin))).size:
            again, alpha_beta[stalled] = self._bound(alpha_beta[stalled], _STALLED, self._watched)
            for old, new in zip(found, again, strict=True):
                old[stalled] = new
        is_open = ~(found.best > problem.margin)
        if not is_open.any():
            return
        alpha_beta, bounds = alpha_beta[is_open], found.best[is_open]
        points = found.values[is_open, :inputs][np.argsort(bounds)[:LANES]]
        values = evaluate(self._bounder.network, points, self._pair)
        margins = values[:, 0] - values[:, 1]
        problem.try_points(points.astype(np.float64), margins)
        self._false_alarms += margins.min() <= problem.margin
        if self._false_alarms > _PATIENCE:
            raise Undecided("it fails only between valid inputs, or within rounding error")
        pulls, values = (np.nan_to_num(each[is_open, inputs:]) for each in found[2:])
        parents, children = self._branch(alpha_beta, pulls[:, : len(self._neurons)], values)
        frontier.push(bounds[parents], children, bounds[parents])

    def _branch(
        self, alpha_beta: np.ndarray, pulls: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Split or cut each branch, whichever gains more. Give each child's parent, and itself."""
        count = len(self._neurons)
        is_free = self._can_split & (alpha_beta[:, :count, SPLIT] == 0)
        costs = np.where(pulls < 0, -pulls, _BELOW_WEIGHT * pulls) * self._heights
        costs, is_split = np.where(is_free, costs, -1), is_free.any(axis=1)
        cuts, is_cut = alpha_beta[:, count:], np.zeros(len(alpha_beta), bool)
        if self._cutter:
            choice = self._cutter.choose(cuts, pulls, values[:, :count], values[:, count:])
            is_cut = choice.gain > costs.max(axis=1).clip(0)
        # An LP sees splits that contradict each other, which no cut does.
        is_due = np.count_nonzero(cuts[:, :, SPLIT], axis=1) % _CUTS_PER_LP == 0
        for leaf in np.flatnonzero(~is_split & (~is_cut | is_due & self._can_split.any())):
            if self._settle(self._goal, np.sign(alpha_beta[leaf, :count, SPLIT])):
                is_cut[leaf] = False
            elif not is_cut[leaf]:
                raise Undecided("a fully split case could be neither proved nor broken")
        split, cut = np.flatnonzero(is_split & ~is_cut), np.flatnonzero(is_cut)
        children = [alpha_beta[np.tile(cut, 2)]]
        if len(cut):
            children[0][:, count:] = np.concatenate(choice.take(cut).applied(cuts[cut]))
        if len(split):
            children.append(self._split(alpha_beta[split], pulls[split], costs[split]))
        return np.r_[cut, cut, split, split], np.concatenate(children) if len(cut) else children[-1]

    def _split(self, alpha_beta: np.ndarray, pulls: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Try the few neurons that cost the bound most, and keep the one with the best child."""
        count = min(_CANDIDATES, int((costs != -1).sum(axis=1).min()))
        candidates = np.argpartition(-costs, count - 1, axis=1)[:, :count]
        parents = np.arange(len(alpha_beta))
        tried = self._children(alpha_beta, pulls, np.repeat(parents, count), candidates.ravel())
        bounds = self._bound(tried, UNTUNED, self._watched[:0])[0].best.reshape(
            2, len(alpha_beta), count
        )
        chosen = bounds.max(axis=0).argmax(axis=1)
        return self._children(alpha_beta, pulls, parents, candidates[parents, chosen])

    def _children(
        self, alpha_beta: np.ndarray, pulls: np.ndarray, parents: np.ndarray, slots: np.ndarray
    ) -> np.ndarray:
        """Make the branches in which the left operand is the greater, and then the others.

        A split is scaled by the neuron's coefficient, so that one step size suits all multipliers.
        These start where the child's bound is its parent's, if there is such a place.
        """
        children = alpha_beta[np.tile(parents, 2)].reshape(2, len(parents), *alpha_beta.shape[1:])
        pull, mix, rows = (
            pulls[parents, slots],
            alpha_beta[parents, slots, BELOW],
            range(len(parents)),
        )
        scale = np.maximum(np.abs(pull), np.abs(pulls).mean(axis=1)[parents]) + np.float32(1e-20)
        for child, sign, start in zip(children, (1, -1), (1 - mix, mix), strict=True):
            child[rows, slots, SPLIT] = sign * scale
            child[rows, slots, BETA] = np.maximum(pull, 0) / scale * start
        return children.reshape(-1, *alpha_beta.shape[1:])

    def _bound(
        self, alpha_beta: np.ndarray, schedule: Schedule, watched: np.ndarray
    ) -> tuple[Bounds, np.ndarray]:
        """Bound each branch, and give its alphas and betas as tuning left them."""
        count, tiles = len(alpha_beta), -(-len(alpha_beta) // LANES)
        flat = alpha_beta.reshape(count, alpha_beta.shape[1] * FIELDS)
        lanes = lane_array(tiles, flat.shape[1])
        for tile in range(tiles):
            part = flat[tile * LANES : (tile + 1) * LANES]
            lanes[tile, :, : len(part)] = part.T
        cuts, fan_out = NO_CUTS, self._bounder.network.fan_out
        if self._cutter:
            cuts = Cuts.of(self._operands, self._planes, lanes, fan_out)
        found = self._bounder.bound(
            self._problem.region,
            self._known,
            Rows.of(np.zeros(count), *self._pair),
            schedule._replace(enough=self._problem.margin),
            watched,
            (self._slots, lanes, cuts),
        )
        if schedule.steps:
            alpha_beta = lanes.transpose(0, 2, 1).reshape(tiles * LANES, *alpha_beta.shape[1:])[
                :count
            ]
        return found, alpha_beta
