"""The attacks that serve only the coverage objective."""

import numpy as np

from fuzzer.criteria.mcdc import Paired
from fuzzer.engine.attacks import Attack, finite
from fuzzer.engine.evaluator import Outcome
from fuzzer.objectives.protocols import SeeksCoverage
from mutators import EachInput, image

POLICY = "policy"
_CHANGES, _AMOUNTS = 4, 8
_NEWTON_STEPS = 5
_SIDES = np.array([(a, b) for a in (-1, 1, 4) for b in (-1, 1, 4)], np.float32)
_NEAR_ZERO = 1e-3


class Policy(Attack):
    """The gradient of the open neurons' pre-activations is the policy vector. Of many natural
    changes, only the one that goes furthest along it is run."""

    MOST = 3

    def search(self) -> None:
        policy = -self.slope(self.evaluator.run(self.project(self.point[:, None] + 0)[0]))
        changes, candidates = list(image.NATURAL.values()), []
        pictures = [space for space in self.domain.mutable if space.image]
        for number in self.draws.generator.choice(len(changes), _CHANGES, replace=False):
            mutate = EachInput([(space, changes[number]) for space in pictures])
            children = mutate(self.domain.split(self.point.repeat(_AMOUNTS, axis=0)), self.draws)
            joined = self.domain.join(children, self.device)
            candidates.append(self.project(joined.reshape(len(self.point), _AMOUNTS, -1))[1])
        points = np.concatenate(candidates, axis=1)
        gains = ((points - self.point[:, None]) @ policy[..., None])[..., 0]
        self.point = points[np.arange(len(points)), gains.argmax(axis=1)]


class Crossing(Attack):
    """Cover an MC/DC pair by Newton's method, from where both of its neurons are zero.

    Around that point, each can change its sign or its size while all others keep their signs.
    """

    MOST = 3 * _NEWTON_STEPS + len(_SIDES)

    def run(self) -> Outcome:
        objective = self.objective
        assert isinstance(objective, SeeksCoverage) and isinstance(objective.criterion, Paired)
        assert objective.gauge
        neurons, rows = objective.gauge.neurons, np.arange(len(self.point))[:, None]
        columns, point = np.stack(objective.criterion.neurons(self.goals), axis=1), self.point
        for step in range(_NEWTON_STEPS):
            batch, points = self.project(point[:, None] + 0)
            point, tensors = points[:, 0], self.evaluator.run(batch).results[0]
            values = neurons.inputs(tensors)
            picks = (np.arange(values.shape[1]) == each[:, None] for each in columns.T)
            slopes = np.stack(
                [self.gradient(batch, [neurons.spread(p, tensors)]) for p in picks], 1
            )
            offsets = -values[rows, columns][:, None]
            if step == _NEWTON_STEPS - 1:
                size = max(neurons.rules.value_change or 0, 2 * _NEAR_ZERO) / 2
                offsets = offsets + size * _SIDES
            # Features at a limit cannot go on, so the others have to do their share.
            move = _solved(slopes, offsets[:, :1])
            is_free = self.project(point[:, None] + move)[1] != point[:, None]
            moves = _solved(slopes * is_free, offsets)
            point = point + moves[:, 0] * (step < _NEWTON_STEPS - 1)
        return self.evaluator.run(self.project(point[:, None] + moves)[0])


def _solved(slopes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Give the shortest moves that change both neurons by each pair of `offsets`."""
    return finite(offsets @ np.linalg.pinv(slopes @ slopes.mT, rtol=1e-6) @ slopes, np)
