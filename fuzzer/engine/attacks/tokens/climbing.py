"""Hill climbing: the campaign's own mutators, again and again on the best sequence so far."""

import numpy as np

from fuzzer.engine.attacks.tokens import SequenceAttack
from mutators.device import flat
from mutators.text import BOLD

_OVERSAMPLING = 3  # Some children are not valid, or not new.
_PATIENCE = 2  # The rounds with nothing new to try, after which a turn ends.
_FADING, _BOLD_WEIGHT = 0.8, 4


class HillClimb(SequenceAttack):
    EFFORTS: tuple[int, ...] = 48, 96
    WIDTH = 8

    def search(self) -> None:
        mutators = self.evaluator.components.mutators.items()
        usable = {name: each for name, each in mutators if not getattr(each, "is_costly", False)}
        self._mutators = list(usable.values())
        self._weights = np.array([_BOLD_WEIGHT if name in BOLD else 1 for name in usable], float)
        self.measure(self.row[None])
        idle = 0
        while self.room and idle < _PATIENCE:
            before = self.evaluator.inputs
            self.climb()
            idle = (idle + 1) * (self.evaluator.inputs == before)

    def climb(self) -> None:
        """Try children of a few mutators, and favour those whose children come closer."""
        if not self._mutators:
            return
        drawn = self.random.choices(range(len(self._mutators)), self._weights.tolist(), k=4)
        children = [self._children(number, self.WIDTH // len(drawn)) for number in drawn]
        rows = np.stack(children, axis=1).reshape(-1, self.space.size)  # They take turns.
        if len(fresh := self.untried(rows)[: self.WIDTH]):
            before, makers = self.distance[0], np.take(drawn, fresh % len(drawn))
            helped = makers[self.measure(rows[fresh]) < before]
            self._weights[drawn] *= _FADING
            np.add.at(self._weights, helped, 1)

    def _children(self, mutator: int, count: int) -> np.ndarray:
        points = self.point.repeat(count * _OVERSAMPLING, axis=0)
        if self.space.epsilon is not None:  # The best may have no edit left.
            points[-count:] = self.centre
        parents = self.domain.split(points)
        parents = {n: rows.reshape(-1, *self.domain[n].shape) for n, rows in parents.items()}
        return flat(self._mutators[mutator](parents, self.draws)[self.space.name])
