"""Attacks lower one goal's distance from each parent, for all parents at once.

A point is a row of all the mutable features.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from fuzzer.engine.evaluator import BatchEvaluator, Outcome
from fuzzer.engine.tasks import Task
from fuzzer.objectives import RESTART_NOISE, pull_back
from fuzzer.objectives.protocols import Differentiable, SeeksCoverage
from mutators.device import Array, Batch, Device, padded_length, row_count
from mutators.domain import Domain
from mutators.draws import Draws


class Attack:
    """One step of an attack. A subclass implements `search`.

    `point` and `distance` are each parent's best so far. Parents that are done drop out.
    """

    def __init__(self, task: Task, evaluator: BatchEvaluator, draws: Draws) -> None:
        assert task.goals is not None
        self.task, self.evaluator, self.draws = task, evaluator, draws
        self.domain = domain = evaluator.components.domain
        self.device, self.xp = evaluator.device, evaluator.device.xp
        self.goals = self.device.put(task.goals)
        self.reach = self.device.put(domain.reaches)
        self.point = domain.join(self.device.put_batch(task.parents), self.device)
        self.centre = domain.join(evaluator.centres, self.device)
        self.distance = self.device.put(np.full(len(task.seeds), np.inf, np.float32))
        self.objective = objective = evaluator.components.objective
        self._coverage = objective if isinstance(objective, SeeksCoverage) else None
        self._restart_noise = None
        if (
            evaluator.components.traits.takes_restart_noise
            and task.stalled is not None
            and task.stalled.any()
        ):
            self._restart_noise = draws.uniform(len(task.seeds)) * self.device.put(task.stalled)
        self._done: list[tuple[np.ndarray, Array]] = []

    def search(self) -> None:
        raise NotImplementedError

    def run(self) -> Outcome:
        """Search, and start the run of each parent's best point. The caller reads it."""
        self.search()
        points = self.point
        if self._done:
            numbers, pieces = zip(*self._done, (self.evaluator.active, points), strict=True)
            points = self.xp.concat(pieces)[self.device.put(np.argsort(np.concatenate(numbers)))]
            self.evaluator.focus(np.arange(len(points)))
        return self.evaluator.start(self.project(points[:, None])[0])

    def can_afford(self, per_parent: int) -> bool:
        needed = len(self.point) * per_parent + len(self.task.seeds)
        has_room = self.evaluator.inputs + needed <= self.task.inputs
        return has_room and self.evaluator.has_time_for(needed)

    def drop(self, done: np.ndarray) -> Array | None:
        """Drop the parents that are done, and give the rows that stay, or None if all do.

        Batches keep to a few sizes, so some that are done may stay on.
        """
        if self.device.compiles:  # Each new shape would cost more than all the rows.
            return None
        left = int((~done).sum())
        size = padded_length(left)
        size = next(n for n in (size * 5 // 8, size * 3 // 4, size * 7 // 8, size) if n >= left)
        if size >= len(done):
            return None
        order = np.argsort(done, kind="stable")
        kept, gone = (self.device.put(np.sort(rows)) for rows in (order[:size], order[size:]))
        self._done.append((self.evaluator.active[np.sort(order[size:])], self.point[gone]))
        self.evaluator.focus(self.evaluator.active[np.sort(order[:size])])
        self.point, self.centre = self.point[kept], self.centre[kept]
        self.distance, self.goals = self.distance[kept], self.goals[kept]
        self._restart_noise = None if self._restart_noise is None else self._restart_noise[kept]
        return kept

    def project(self, points: Array) -> tuple[Batch, Array]:
        """Move `points`, of shape (parent, trial, feature), into the domain, overwriting them."""
        project = self.device.compiled(_projected, self.domain, self.device)
        batch, points = project(points, self.evaluator.centres)
        return self.domain.in_order(batch), points

    def attempt(self, points: Array) -> tuple[Array, Array]:
        """Run the points. Give them as they ran, and each one's distance for its parent's goal."""
        batch, points = self.project(points)
        self.last = self.evaluator.run(batch)
        if self._coverage:
            found = self._coverage.distances(
                self.last.results, np.repeat(self.goals, points.shape[1])
            )
            return points, found.reshape(points.shape[:2])
        if self._restart_noise is not None:
            first, *rest = self.last.results
            results = [
                first | {RESTART_NOISE: self.device.repeat(self._restart_noise, points.shape[1])},
                *rest,
            ]
            self.last = replace(
                self.last, results=results, distances=self.objective.judge(*results).distances
            )
        distances = self.last.distances.reshape(*points.shape[:2], -1)
        return points, self.device.compiled(_for_goals, self.device)(distances, self.goals)

    def move_to_best(self, points: Array, distances: Array) -> tuple[Array, Array]:
        """Move each parent to its best trial if that is closer. Say which, and whether it was."""
        self.point, self.distance, best, better = self.device.compiled(_best, self.device)(
            self.point, self.distance, points, distances
        )
        return best, better

    def slope(self, outcome: Outcome) -> Array:
        """Give the gradient of each row's distance in each feature."""
        objective = cast(Differentiable, self.objective)  # Or this attack would not be chosen.
        return self.gradient(outcome.batch, objective.cotangents(outcome.results, self.goals))

    def gradient(self, batch: Batch, cotangents: Sequence[Batch]) -> Array:
        components = self.evaluator.components
        gradients = pull_back(components.objective, components.model, batch, cotangents)
        self.evaluator.inputs += row_count(batch)
        return self.device.compiled(_joined, self.domain, self.device)(batch, gradients)

    def toward_corner(self, point: Array, slope: Array) -> Array:
        """Give the move to where the domain would let a linear distance fall furthest."""
        downhill = self.downhill(slope) * self.reach
        return finite(self.project((point + downhill)[:, None])[1][:, 0] - point, self.xp)

    def downhill(self, slope: Array) -> Array:
        """Give the steepest way under the domain's norm, at most 1 in any feature."""
        spaces = self.domain.mutable
        if all(each.norm == "inf" and not hasattr(each, "constraint") for each in spaces):
            return -self.xp.sign(slope)
        if any(each.norm == "1" for each in spaces):
            slope = normalised(slope, self.xp) ** 5
        if any(each.norm != "inf" for each in spaces):
            order = max(int(each.norm) for each in spaces if each.norm != "inf")
            lengths = self.xp.linalg.vector_norm(slope, ord=order, axis=1, keepdims=True)
            return -finite(slope / lengths, self.xp)
        # A constraint keeps the largest moves, so they must show where the slope is steepest.
        return -self.xp.sign(slope) * abs(normalised(slope, self.xp)) ** 0.25


def _projected(
    domain: Domain, device: Device, points: Array, centres: Batch
) -> tuple[Batch, Array]:
    batch = domain.project(domain.split(points.reshape(-1, domain.size)), centres, device)
    return batch, domain.join(batch, device).reshape(points.shape)


def _joined(domain: Domain, device: Device, batch: Batch, gradients: Batch) -> Array:
    zeros = {each.name: device.xp.zeros_like(batch[each.name]) for each in domain.mutable}
    return finite(domain.join(zeros | gradients, device), device.xp)


def _for_goals(device: Device, distances: Array, goals: Array) -> Array:
    return device.xp.take_along_axis(distances, goals[:, None, None], axis=2)[..., 0]


def _best(
    device: Device, point: Array, distance: Array, points: Array, distances: Array
) -> tuple[Array, Array, Array, Array]:
    xp = device.xp
    best, parents = xp.argmin(distances, axis=1), device.put(np.arange(len(points)))
    better = distances[parents, best] < distance
    point = xp.where(better[:, None], points[parents, best], point)
    distance = xp.where(better, distances[parents, best], distance)
    return point, distance, best[:, None], better[:, None]


def finite(values: Array, xp: Array) -> Array:
    return xp.where(xp.isfinite(values), values, 0.0)


def normalised(cotangents: Array, xp: Array) -> Array:
    cotangents = finite(cotangents, xp)
    return finite(cotangents / xp.max(xp.abs(cotangents), axis=1, keepdims=True), xp)
