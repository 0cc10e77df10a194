"""Walk along the twin's decision boundary, to where the original is surest that it is wrong.

Each round changes a patch, finds the boundary again by secants, and samples beside it, where
rounding decides.
"""

from fuzzer.engine.attacks import finite
from fuzzer.engine.attacks.square_attack import SquareAttack
from fuzzer.objectives.protocols import HasBoundary
from mutators.device import Array, Batch

_SECANTS = 4
_SAMPLES = 8
_ROUNDS = 4
_FLAT = 20.0  # In logits.
_TILES = 400  # The coarser ones, which a round picks from.


class BoundaryWalk(SquareAttack):
    ROUND = 2 + _SECANTS + _SAMPLES
    MOST = _ROUNDS * ROUND + 2

    def search(self) -> None:
        assert self.task.goals is not None
        objective = self.objective
        assert isinstance(objective, HasBoundary) and objective.noise
        self._objective, self._noise = objective, objective.noise
        is_pushing = self.task.goals[:, None] >= len(objective.plain_goals)
        self.move_to_best(*self.attempt(self.point[:, None] + 0))
        for lap in range(_ROUNDS):
            if not self.can_afford(self.ROUND):
                return
            moved = self.changed(self.draws.generator.integers(_TILES, size=len(self.point)))[:, 0]
            self._land(self.xp.where(self.device.put(is_pushing | (lap > 1)), moved, self.point))

    def _land(self, point: Array) -> None:
        xp = self.xp
        point, lead, _, cotangents = self._lead_at(point)
        slope = xp.zeros_like(point)
        if cotangents:
            slope = self.gradient(self.last.batch, [cotangents])
            way = self.toward_corner(point, slope * xp.sign(lead)[:, None])
            rate = xp.sum(way * slope, axis=1)
        else:  # The seed lies on one side of the boundary, and the way from it leads to the other.
            way = point - self.centre
            rate = (lead - self._lead_at(point - 0.2 * way)[1]) / 0.2
        at = xp.zeros_like(lead)
        for _ in range(_SECANTS):
            step = finite(-lead / rate, xp).clip(-1 - at, 1 - at)
            _, now, parted, _ = self._lead_at(point + (at + step)[:, None] * way)
            # A change within the noise says nothing of the rate.
            rate = xp.where(abs(now - lead) > 4 * self._noise, (now - lead) / step, rate)
            at, lead = at + step, now
        spread = (self.draws.uniform(len(at), _SAMPLES) * 2 - 1) * 2 * self._noise
        places = at[:, None] + finite((spread - lead[:, None]) / rate[:, None], xp).clip(-1, 1)
        samples = self.project(point[:, None] + places[..., None] * way[:, None])[1]
        wider = xp.sign(slope * xp.where(parted < 0, -1, 1)[:, None])
        self.move_to_best(*self.attempt(self._unseen_by_twin(samples, wider[:, None])))

    def _unseen_by_twin(self, points: Array, way: Array) -> Array:
        """Move each feature as far as a half-precision twin's rounding of its input hides.

        The twin sees no change and the original does, which doubles the margin.
        """
        if (dtype := self._objective.twin_dtype) is None:
            return points
        xp, cast, wide = self.xp, self.device.cast, self.domain.working_dtype
        seen = cast(points, dtype.name)
        next_up = cast(xp.nextafter(seen, cast(way * xp.inf, dtype.name)), wide)
        seen = cast(seen, wide)
        moved = seen + 0.49 * (next_up - seen)
        return xp.where(xp.isfinite(moved), moved, points)

    def _lead_at(self, point: Array) -> tuple[Array, Array, Array, Batch]:
        """Give the point as it ran, the twin's lead there, by how much the original's is greater,
        and the slopes of the original's."""
        points, distances = self.attempt(point[:, None] + 0)
        self.move_to_best(points, distances)
        own, twin, cotangents = self._objective.ridge(self.last.results, self.goals)
        # Far from the boundary, a twin's rounded probabilities are flat.
        lead = self.xp.where(abs(own - twin) > _FLAT, own, twin)
        return points[:, 0], lead, own - twin, cotangents
