"""Projected gradient descent (PGD; Madry et al., 2018) with momentum and shrinking steps."""

from functools import cached_property

from fuzzer.engine.attacks import Attack, finite, normalised
from fuzzer.objectives.protocols import HasBoundary
from mutators.device import Array

_OPENING = 6
_FIRST_STEP = 0.5  # Of the reach, which is the ball's diameter.
_LATER_STEP = 0.3
_MOMENTUM = 0.5
_PATIENCE = 5.0


class PGD(Attack):
    """Step along the sign of the gradient, and project into the domain."""

    LEAST = 4
    """Inputs for each parent: its own run, a gradient, one step, and the run that ends a turn."""
    MOST = 24
    """Steps."""

    def search(self) -> None:
        assert self.task.turns is not None and self.task.stalled is not None
        xp, device, count = self.xp, self.device, len(self.point)
        stalled, is_new = (device.put(f) for f in (self.task.stalled, self.task.turns == 0))
        iterations = self.MOST if self.task.turns.any() else _OPENING
        iterations = min(iterations, max(self.task.inputs // count // 2, 2))
        first_step = xp.where(is_new | stalled, _FIRST_STEP, _LATER_STEP)[:, None]
        point = xp.where(stalled[:, None], self._restart(), self.point)
        momentum, earlier = xp.zeros_like(point), self.distance

        for iteration in range(iterations):
            points, distances = self.attempt(point[:, None])
            point, distance, outcome = points[:, 0], distances[:, 0], self.last
            self.move_to_best(points, distances)
            done, left = self.distance == 0, 1 - iteration / iterations
            if iteration % 4 == 3:
                # At its recent pace, a point would not arrive in several times the steps left.
                done |= (
                    self.distance > _PATIENCE * (earlier - self.distance) * left * iterations / 4
                )
                earlier = self.distance
            done = device.fetch(done)
            if done.all() or iteration == iterations - 1 or not self.can_afford(2):
                return
            if (kept := self.drop(done)) is not None:
                state = point, distance, momentum, first_step, earlier
                point, distance, momentum, first_step, earlier = (v[kept] for v in state)
                outcome = outcome.rows(kept)
            slope = self.slope(outcome)
            momentum = _MOMENTUM * momentum + normalised(slope * self.reach, xp)
            # The last steps are tiny, as a defended network's best corner is found pixel by pixel.
            step = first_step * (left if iterations <= _OPENING else left**2)
            point = point + self._move(point, distance, slope, momentum, step)
            if self.domain.units.any():  # Rounding at random keeps a step that is less than a unit.
                point += (self.draws.uniform(*point.shape) - 0.5) * device.put(self.domain.units)

    def _restart(self) -> Array:
        """Give each parent another start: for a seed, anywhere in its ball, and else nearby."""
        shape, is_seed = self.point.shape, self.xp.all(self.point == self.centre, axis=1)
        near = self.draws.normal(*shape) * self.draws.scales(0.02, 0.5, shape[0], 1)
        kick = self.xp.where(is_seed[:, None], self.draws.uniform(*shape) - 0.5, near)
        return self.point + kick * self.reach

    @cached_property
    def _has_boundary(self) -> bool:
        return isinstance(self.objective, HasBoundary) and bool(self.objective.noise)

    def _move(
        self, point: Array, distance: Array, slope: Array, momentum: Array, step: Array
    ) -> Array:
        """Give the next step.

        Between twins, what fails is a thin sheet that a full step would cross.
        """
        if not self._has_boundary:
            return self.downhill(momentum) * step * self.reach
        xp, wanted = self.xp, point + self.downhill(slope) * step * self.reach
        move = self.project(wanted[:, None])[1][:, 0] - point
        gain = -xp.sum(move * slope, axis=1)
        return move * xp.clip(finite(distance / gain, xp), 0.0, 1.0)[:, None]
