"""The guided stages: descend one goal's distance from each parent, all parents at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import Task
from fuzzer.engine.trial import Outcome, Trial
from fuzzer.objectives import Sloped
from mutators.device import Array, Batch
from mutators.draws import Draws

GRADIENT, ESTIMATE = GUIDED_STAGES = ("gradient", "estimate")

_MIRRORED_PAIRS = 64
_ITERATIONS = 16
_NOISY_ITERATIONS = 3
_PATIENCE = 3
_PROGRESS = 0.999
_SMALLEST_STEP = 1e-9


@dataclass(frozen=True)
class Effort:
    """How many inputs a guided stage tries per parent."""

    slope: int
    line: int

    @classmethod
    def of(cls, stage: str, parts: Parts) -> "Effort":
        if stage == GRADIENT:
            return cls(slope=2, line=8)
        pairs = min(_MIRRORED_PAIRS, parts.domain.size, max(1, parts.batch_size // 2))
        return cls(slope=2 * pairs, line=min(32, max(8, parts.batch_size)))

    @property
    def widest(self) -> int:
        return max(self.slope, self.line)

    def total(self, iterations: int = _ITERATIONS) -> int:
        return iterations * (self.slope + self.line) + 2


def guided_stages(parts: Parts) -> list[str]:
    if not parts.settings.guidance or not parts.domain.reaches.any():
        return []
    has_floats = any(space.reach and not space.is_integer for space in parts.domain.mutable)
    exact = has_floats and isinstance(parts.objective, Sloped) and parts.model.has_gradients
    return [GRADIENT] * exact + [ESTIMATE]


class Descent:
    """Find a slope, search along it, and repeat. Steps are shares of each feature's reach."""

    def __init__(self, task: Task, trial: Trial, draws: Draws) -> None:
        assert task.goals is not None
        self._task, self._trial, self._draws = task, trial, draws
        self._domain = domain = trial.parts.domain
        self._device, self._xp = trial.device, trial.device.xp
        self._effort = Effort.of(task.stage, trial.parts)
        self._goals = self._device.put(task.goals)
        self._reach = self._device.put(domain.reaches)
        self._unit = self._device.put(domain.units)

    def run(self) -> Outcome:
        xp, count = self._xp, len(self._task.seeds)
        self._point, distances = self._try(self._start()[:, None])
        self._point, self._distance = self._point[:, 0], distances[:, 0]
        step = xp.full_like(self._distance, 0.25)[:, None]
        misses = np.zeros(count, int)
        slope = xp.zeros_like(self._point)
        probes = self._probes()
        while self._can_afford_more():
            before = self._distance
            if self._task.stage == GRADIENT:
                slope = _normalised(self._gradient(), xp)
            else:  # One estimate is mostly noise, so each keeps some of the last.
                slope = _normalised(self._estimate(next(probes), step), xp) + 0.5 * slope
            step = self._search_line(slope, step)
            moved = self._device.fetch(self._distance < before * _PROGRESS)
            arrived = self._device.fetch(self._distance == 0)
            misses = np.where(arrived, _PATIENCE, np.where(moved, 0, misses + 1))
            if (misses >= _PATIENCE).mean() > 0.75:
                break  # The few that still move go on in a later step, in a fuller batch.
        return self._trial.run(self._trial.project(self._domain.split(self._point)))

    def _can_afford_more(self) -> bool:
        needed = len(self._task.seeds) * (self._effort.slope + self._effort.line + 1)
        return self._trial.inputs + needed <= self._task.inputs

    def _start(self) -> Array:
        assert self._task.stalled is not None
        point = self._domain.join(self._trial.put(self._task.parents), self._device)
        kick = (
            self._draws.scales(1e-2, 0.5, len(point), 1)
            * self._device.put(self._task.stalled)[:, None]
        )
        return point + self._draws.normal(*point.shape) * kick * self._reach

    def _project(self, points: Array) -> tuple[Batch, Array]:
        """`points` is (parent, trial, feature), and is overwritten."""
        batch = self._trial.project(self._domain.split(points.reshape(-1, self._domain.size)))
        return batch, self._domain.join(batch, self._device).reshape(points.shape)

    def _try(self, points: Array) -> tuple[Array, Array]:
        """The points as they ran, and each one's distance for its parent's goal."""
        batch, points = self._project(points)
        distances = self._trial.run(batch).distances.reshape(*points.shape[:2], -1)
        return points, self._xp.take_along_axis(distances, self._goals[:, None, None], axis=2)[
            ..., 0
        ]

    def _move_to_best(self, points: Array, distances: Array) -> tuple[Array, Array]:
        """Which trial was best for each parent, and whether it beat the current point."""
        xp = self._xp
        best = xp.argmin(distances, axis=1)
        parents = self._device.put(np.arange(len(points)))
        better = distances[parents, best] < self._distance
        self._point = xp.where(better[:, None], points[parents, best], self._point)
        self._distance = xp.where(better, distances[parents, best], self._distance)
        return best[:, None], better[:, None]

    def _gradient(self) -> Array:
        parts, xp = self._trial.parts, self._xp
        assert isinstance(parts.objective, Sloped)
        batch, _ = self._project(self._point[:, None] + 0)
        slopes = parts.objective.slopes(self._trial.run(batch).tensors, self._goals)
        gradients = parts.model.pullback(batch, slopes)
        self._trial.inputs += len(self._point)
        zeros = {space.name: xp.zeros_like(batch[space.name]) for space in self._domain.mutable}
        return self._domain.join(zeros | gradients, self._device) * self._reach

    def _probes(self) -> Iterator[Array]:
        """Directions to probe in each iteration.

        Noise shows the rough way soonest. Features taken in turn, alone or in runs of
        neighbours, then give the exact slope that the last stretch needs.
        """
        (count, size), pairs = self._point.shape, self._effort.slope // 2
        for _ in range(_NOISY_ITERATIONS if size > 2 * pairs else 0):
            yield self._draws.normal(count, pairs, size)
        groups = min(size, pairs * (_ITERATIONS - _NOISY_ITERATIONS))
        group_of = self._device.put(np.arange(size) * groups // size)
        order = self._draws.generator.permutation(groups)
        while True:
            chosen = self._device.put(order[:pairs])[:, None]
            yield self._device.cast(group_of == chosen, "float32")[None]
            order = np.roll(order, -pairs)

    def _estimate(self, offsets: Array, step: Array) -> Array:
        """The slope, from a mirrored pair of probes along each of `offsets`."""
        xp, count, pairs = self._xp, len(step), offsets.shape[1]
        radius = step * self._draws.scales(0.05, 1.0, count, 1) * self._reach
        radius = xp.maximum(radius, self._unit)
        points = offsets[:, None] * xp.stack([radius, -radius], axis=1)[:, :, None]
        points += self._point[:, None, None]
        points, distances = self._try(points.reshape(count, 2 * pairs, -1))
        # Distances span many orders of magnitude; their ratios say more than their differences.
        forward, backward = distances[:, :pairs], distances[:, pairs:]
        rises = self._device.cast(
            _finite((forward - backward) / (forward + backward), xp), "float32"
        )
        slope = self._device.cast((rises[:, None] @ offsets)[:, 0], self._domain.working_dtype)
        self._move_to_best(points, distances)
        return slope

    def _search_line(self, slope: Array, step: Array) -> Array:
        """Try several directions at many lengths, and return the length to try next."""
        xp, count, line = self._xp, len(slope), self._effort.line
        _, corner = self._project((self._point - xp.sign(slope) * self._reach)[:, None])
        to_corner = _finite(corner[:, 0] - self._point, xp)
        downhill = _normalised(-slope * (to_corner != 0), xp)
        steepest = downhill * (xp.abs(downhill) == 1)
        directions = xp.stack([to_corner, downhill * self._reach, steepest * self._reach], axis=1)
        directions = directions[:, self._device.put(np.resize([0, 1, 0, 2, 1, 0, 1, 2], line))]
        # From a few times the last step down; a wider search goes further down.
        spread = (
            self._device.put(np.arange(line, dtype=np.float32)) + self._draws.uniform(count, line)
        ) / line
        lengths = xp.clip(8 * step, None, 4.0) * (16.0 * line) ** -spread
        directions *= lengths[..., None]
        directions += self._point[:, None]
        best, better = self._move_to_best(*self._try(directions))
        # After a miss, any scale may be the right one.
        retry = xp.where(
            self._draws.uniform(count, 1) < 0.7, step / 16, self._draws.scales(1e-3, 1.0, count, 1)
        )
        return xp.clip(
            xp.where(better, xp.take_along_axis(lengths, best, axis=1), retry), _SMALLEST_STEP, 1.0
        )


def _finite(values: Array, xp: Array) -> Array:
    return xp.where(xp.isfinite(values), values, 0.0)


def _normalised(slopes: Array, xp: Array) -> Array:
    slopes = _finite(slopes, xp)
    return _finite(slopes / xp.max(xp.abs(slopes), axis=1, keepdims=True), xp)
