"""A descent by line search, for distances that span many orders of magnitude.

It follows the runtime's gradient, or else an estimate from mirrored probes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.engine.attacks import Attack, finite, normalised
from fuzzer.engine.components import Components
from mutators.device import Array

GRADIENT, ESTIMATE = "gradient", "estimate"

_MIRRORED_PAIRS = 64
_ITERATIONS = 16
_NOISY_ITERATIONS = 3
_PATIENCE = 3
_PROGRESS = 0.999
_SMALLEST_STEP = 1e-9


@dataclass(frozen=True)
class Effort:
    """The number of inputs that a descent tries for each parent."""

    slope: int
    line: int

    @classmethod
    def of(cls, stage: str, components: Components) -> "Effort":
        if stage == GRADIENT:
            return cls(slope=2, line=8)
        pairs = min(_MIRRORED_PAIRS, components.domain.size, max(1, components.batch_size // 2))
        return cls(slope=2 * pairs, line=min(32, max(8, components.batch_size)))

    @property
    def widest(self) -> int:
        return max(self.slope, self.line)

    def total(self, iterations: int = _ITERATIONS) -> int:
        return iterations * (self.slope + self.line) + 2


class Descent(Attack):
    """Find a slope, search along it, and repeat. Steps are shares of each feature's reach."""

    def search(self) -> None:
        self._effort = Effort.of(self.task.stage, self.evaluator.components)
        self._unit = self.device.put(self.domain.units)
        xp, count = self.xp, len(self.task.seeds)
        self.point, distances = self.attempt(self._start()[:, None])
        self.point, self.distance = self.point[:, 0], distances[:, 0]
        step = xp.full_like(self.distance, 0.25)[:, None]
        misses = np.zeros(count, int)
        slope = xp.zeros_like(self.point)
        probes = self._probes()
        while self.can_afford(self._effort.slope + self._effort.line):
            before = self.distance
            if self.task.stage == GRADIENT:
                slope = normalised(self._exact() * self.reach, xp)
            else:  # One estimate is mostly noise, so each keeps some of the last.
                slope = normalised(self._estimate(next(probes), step), xp) + 0.5 * slope
            step = self._search_line(slope, step)
            news = self.distance < before * _PROGRESS, self.distance == 0
            moved, arrived = self.device.fetch_all(news)
            misses = np.where(arrived, _PATIENCE, np.where(moved, 0, misses + 1))
            if (misses >= _PATIENCE).mean() > 0.75:
                break  # The few that still move go on in a later step, in a fuller batch.

    def _start(self) -> Array:
        assert self.task.stalled is not None
        point = self.point
        kick = (
            self.draws.scales(1e-2, 0.5, len(point), 1)
            * self.device.put(self.task.stalled)[:, None]
        )
        return point + self.draws.normal(*point.shape) * kick * self.reach

    def _exact(self) -> Array:
        self.attempt(self.point[:, None] + 0)
        return self.slope(self.last)

    def _probes(self) -> Iterator[Array]:
        """Directions to probe in each iteration.

        Noise shows the rough way soonest. Features taken in turn, alone or in runs of
        neighbours, then give the exact slope that the last stretch needs.
        """
        (count, size), pairs = self.point.shape, self._effort.slope // 2
        for _ in range(_NOISY_ITERATIONS if size > 2 * pairs else 0):
            yield self.draws.normal(count, pairs, size)
        groups = min(size, pairs * (_ITERATIONS - _NOISY_ITERATIONS))
        group_of = self.device.put(np.arange(size) * groups // size)
        order = self.draws.generator.permutation(groups)
        while True:
            chosen = self.device.put(order[:pairs])[:, None]
            yield self.device.cast(group_of == chosen, "float32")[None]
            order = np.roll(order, -pairs)

    def _estimate(self, offsets: Array, step: Array) -> Array:
        """Give the slope, from a mirrored pair of probes along each of `offsets`."""
        xp, count, pairs = self.xp, len(step), offsets.shape[1]
        radius = step * self.draws.scales(0.05, 1.0, count, 1) * self.reach
        radius = xp.maximum(radius, self._unit)
        points = offsets[:, None] * xp.stack([radius, -radius], axis=1)[:, :, None]
        points += self.point[:, None, None]
        points, distances = self.attempt(points.reshape(count, 2 * pairs, -1))
        # Distances span many orders of magnitude; their ratios say more than their differences.
        forward, backward = distances[:, :pairs], distances[:, pairs:]
        rises = self.device.cast(finite((forward - backward) / (forward + backward), xp), "float32")
        slope = self.device.cast((rises[:, None] @ offsets)[:, 0], self.domain.working_dtype)
        self.move_to_best(points, distances)
        return slope

    def _search_line(self, slope: Array, step: Array) -> Array:
        """Try several directions at many lengths, and return the length to try next."""
        xp, count, line = self.xp, len(slope), self._effort.line
        _, corner = self.project((self.point - xp.sign(slope) * self.reach)[:, None])
        to_corner = finite(corner[:, 0] - self.point, xp)
        downhill = normalised(-slope * (to_corner != 0), xp)
        steepest = downhill * (xp.abs(downhill) == 1)
        directions = xp.stack([to_corner, downhill * self.reach, steepest * self.reach], axis=1)
        directions = directions[:, self.device.put(np.resize([0, 1, 0, 2, 1, 0, 1, 2], line))]
        # From a few times the last step down; a wider search goes further down.
        spread = (
            self.device.put(np.arange(line, dtype=np.float32)) + self.draws.uniform(count, line)
        ) / line
        lengths = xp.clip(8 * step, None, 4.0) * (16.0 * line) ** -spread
        directions *= lengths[..., None]
        directions += self.point[:, None]
        best, better = self.move_to_best(*self.attempt(directions))
        # After a miss, any scale may be the right one.
        retry = xp.where(
            self.draws.uniform(count, 1) < 0.7, step / 16, self.draws.scales(1e-3, 1.0, count, 1)
        )
        return xp.clip(
            xp.where(better, xp.take_along_axis(lengths, best, axis=1), retry), _SMALLEST_STEP, 1.0
        )
