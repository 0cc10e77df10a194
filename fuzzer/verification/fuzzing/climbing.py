"""Climb toward one goal, by projected gradient steps and by keeping the best of some mutants."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from math import inf

import numpy as np

from fuzzer.verification.deadline import Deadline
from fuzzer.verification.fuzzing.goals import Goal, Scored
from fuzzer.verification.fuzzing.mutation import Mutator
from fuzzer.verification.points import corner_rows, nearest_row

_STEPS, _GENERATIONS = 30, 20
_RESTARTS, _FEWEST_MUTANTS, _MOST_MUTANTS = 4, 8, 256
_BATCH_SECONDS = 0.01
_MOMENTUM = 0.7
_PATIENCE = 3
"""After so many turns without progress, the climb starts elsewhere."""
_MOST_REPLAYS = 2
Confirm = Callable[[np.ndarray], bool]
"""Whether a row is a counterexample when it is run alone."""


class Climber:
    def __init__(
        self,
        goal: Goal,
        confirm: Confirm,
        generator: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self._goal, self._confirm = goal, confirm
        self._generator, self._deadline = generator, deadline
        self._best: np.ndarray | None = None
        self._score = self.record = -inf
        self._mutants, self._stalls = _FEWEST_MUTANTS, 0

    @cached_property
    def _mutator(self) -> Mutator:
        return Mutator(self._goal.region, self._goal.formula, self._generator)

    def sample(self, start: np.ndarray | None = None) -> np.ndarray | None:
        """Try a few corners, or a given row, and give a counterexample if one is among them."""
        region, formula = self._goal.region, self._goal.formula
        with np.errstate(all="ignore"):
            if start is None:
                rows = np.vstack([corner_rows(region, formula, 6), self._mutator.draw(2)])
            else:
                rows = self._mutator.projected(start[None])
            return self._hit(self._run(rows))

    def turn(self) -> np.ndarray | None:
        """Go on for a while, and give a counterexample if one is found."""
        before = self._score
        with np.errstate(all="ignore"):
            for scored in self._batches():
                if (row := self._hit(scored)) is not None:
                    return row
                if not self._deadline.left:
                    break
        self._stalls = 0 if self._score > before else self._stalls + 1
        if self._stalls >= _PATIENCE:
            self._best, self._score, self._stalls = None, -inf, 0
        return None

    def _batches(self) -> Iterator[Scored]:
        if self._goal.model.has_gradients and self._mutator.spans.any():
            yield from self._gradient_steps()
        for _ in range(_GENERATIONS):
            parent, score, started = self._best, self._score, time.monotonic()
            if parent is None:
                yield self._run(self._mutator.draw(self._mutants))
                continue
            yield (scored := self._run(self._mutator.mutate(parent, self._mutants)))
            is_quick = time.monotonic() - started < _BATCH_SECONDS
            self._mutants = self._mutants * 2 if is_quick else self._mutants // 2
            self._mutants = min(max(self._mutants, _FEWEST_MUTANTS), _MOST_MUTANTS)
            if len(better := scored.rows[scored.scores > score]) > 1:
                together = parent + np.nansum(better - parent, axis=0)
                yield self._run(self._mutator.projected(together[None]))

    def _gradient_steps(self) -> Iterator[Scored]:
        mutator, generator = self._mutator, self._generator
        rows = mutator.draw(_RESTARTS)
        rows[0] = rows[0] if self._best is None else self._best
        first = generator.choice([0.1, 0.3, 1.0], (_RESTARTS, 1))
        heading = np.zeros_like(rows)
        for stride in np.geomspace(first, first / 100, _STEPS):
            yield (scored := self._run(rows))
            slopes = np.nan_to_num(self._goal.slopes(scored, generator)) * (mutator.spans > 0)
            sizes = abs(slopes).mean(axis=1, keepdims=True)
            heading = _MOMENTUM * heading + slopes / np.where(sizes > 0, sizes, 1)
            noise = (generator.random(rows.shape) - 0.5) if self._goal.region.whole.any() else 0
            rows = rows + stride * self._steepest(heading, rows)
            # Rounding at random keeps a step that is less than a unit.
            rows = mutator.projected(rows + noise * (self._goal.region.whole & (slopes != 0)))

    def _steepest(self, heading: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Give the way up that reaches across the region."""
        region, moves = self._goal.region, np.sign(heading) * self._mutator.reaches(rows)
        for ball in region.balls:
            is_blocked = np.where(heading > 0, rows >= region.high, rows <= region.low)
            way = (heading * ~is_blocked)[:, ball.columns] ** (5 if ball.norm == 1 else 1)
            lengths = np.linalg.norm(way, ball.norm, axis=1, keepdims=True)
            moves[:, ball.columns] = way * 2 * ball.radius / np.where(lengths > 0, lengths, 1)
        return moves

    def _run(self, rows: np.ndarray) -> Scored:
        scored = self._goal.score(rows)
        # A row that left the region, or whose outputs are not numbers, leads nowhere.
        counts = self._goal.region.contains(rows) & ~np.isnan(scored.outputs).all(axis=1)
        scores = np.where(counts, scored.scores, -inf)
        if scores.max() >= self._score and counts.any():
            self._best, self._score = rows[scores.argmax()], scores.max()
            self.record = max(self.record, self._score)
        return scored

    def _hit(self, scored: Scored) -> np.ndarray | None:
        is_broken = np.isnan(scored.outputs).any(axis=1)
        scores = np.where(is_broken, np.maximum(scored.scores, 0), scored.scores)
        for place in np.argsort(-scores)[:_MOST_REPLAYS]:
            if scores[place] >= 0:
                row = scored.rows[place]
                for each in nearest_row(self._goal.region, row), row:
                    if self._confirm(each):
                        return each
        return None
