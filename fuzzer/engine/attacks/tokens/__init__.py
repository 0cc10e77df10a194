"""Attacks on texts and token ids. They edit one parent, as each round depends on the last."""

from collections.abc import Hashable
from functools import cached_property
from random import Random
from typing import cast

import numpy as np

from fuzzer.engine.attacks import Attack
from fuzzer.engine.attacks.tokens.vocabularies import Ids, Pieces, Tokenized
from fuzzer.engine.components import Components
from fuzzer.engine.evaluator import BatchEvaluator, Outcome
from fuzzer.engine.tasks import Task
from fuzzer.objectives.protocols import Differentiable
from fuzzer.targets.one_hot import embedding_of, one_hot_gradients
from mutators.device import Batch
from mutators.domain import TextDomain, TokenDomain
from mutators.draws import Draws


class SequenceAttack(Attack):
    """An attack on one input that is a sequence. Several such inputs take turns."""

    KIND: type[TokenDomain] = TokenDomain
    EFFORTS: tuple[int, ...]
    """The inputs that a goal's first turn tries, its second, and so on. The last holds."""
    PRIOR = 8.0
    """A sequence has so many edits that blind ones seldom pay."""

    def __init__(self, task: Task, evaluator: BatchEvaluator, draws: Draws) -> None:
        super().__init__(task, evaluator, draws)
        assert task.turns is not None and len(task.seeds) == 1
        self.turn = int(task.turns[0])
        spaces = [each for each in self.domain.mutable if isinstance(each, self.KIND)]
        self.space = spaces[self.turn % len(spaces)]
        self.seed = task.centres[self.space.name][0]
        self.random = Random(int(draws.generator.integers(1 << 62)))
        self.effort = min(self.EFFORTS[min(self.turn, len(self.EFFORTS) - 1)], task.inputs - 1)
        self._known: dict[Hashable, float] = {}
        self._best: Outcome | None = None
        """The run of the best sequence, unless only a shortcut has measured that."""

    def run(self) -> Outcome:
        self.search()
        return self._best or self.evaluator.start(self.batch_of(self.row[None]))

    @property
    def row(self) -> np.ndarray:
        """The best sequence so far."""
        return self.domain.split(self.point)[self.space.name][0].astype(self.space.dtype)

    @property
    def room(self) -> int:
        """How many more inputs this turn may try."""
        is_over = self.distance[0] == 0 or not self.can_afford(0)
        return 0 if is_over else max(self.effort - self.evaluator.inputs, 0)

    def rows_of(self, texts: list[str]) -> np.ndarray:
        instead = np.broadcast_to(self.seed, (len(texts), self.space.size))
        return cast(TextDomain, self.space).absorb(texts, instead)

    def batch_of(self, rows: np.ndarray) -> Batch:
        return self.project(self._points(rows))[0]

    def are_changed(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that are valid, and not the seed."""
        return (self.batch_of(rows)[self.space.name] != self.seed).any(axis=1)

    def untried(self, rows: np.ndarray) -> np.ndarray:
        """Give the numbers of the valid rows that have not run, without repeats."""
        projected = self.batch_of(rows)[self.space.name]
        keys, is_changed = self._keys(projected), (projected != self.seed).any(axis=1)
        fresh = {key: n for n, key in enumerate(keys) if is_changed[n]}
        return np.array([n for key, n in fresh.items() if key not in self._known], int)

    def measure(self, rows: np.ndarray) -> np.ndarray:
        """Give each row's distance, and move to the best. Past the turn's end, it is infinite."""
        rows = self.batch_of(rows)[self.space.name]
        keys = self._keys(rows)
        waiting = list({key: n for n, key in enumerate(keys) if key not in self._known}.values())
        while waiting and (count := min(self.room, self.evaluator.components.batch_size)):
            now, waiting = waiting[:count], waiting[count:]
            distances, outcome = self.distances(points := self._points(rows[now]))
            best, is_better = self.move_to_best(points, distances)
            if is_better.all():
                self._best = outcome and outcome.rows(best[0])
            self._known |= zip((keys[n] for n in now), distances[0].tolist(), strict=True)
        return np.array([self._known.get(key, np.inf) for key in keys])

    def distances(self, points: np.ndarray) -> tuple[np.ndarray, Outcome | None]:
        return self.attempt(points)[1], self.last

    def tokenized(self, row: np.ndarray) -> Tokenized:
        tokenizer = getattr(self.evaluator.components.model.target, "tokenizer", None)
        if tokenizer is not None and isinstance(self.space, TextDomain):
            return Pieces(row, self.space, tokenizer)
        return Ids(row, self.space)

    @cached_property
    def has_slopes(self) -> bool:
        return has_token_slopes(self.evaluator.components, self.space.name)

    def token_slopes(self, row: np.ndarray) -> np.ndarray | None:
        """Give the slope of a row's distance by place and one-hot token, if a model has one."""
        if not (self.has_slopes and self.room > 2):
            return None
        harness, name = self.evaluator.components.harness, self.space.name
        if not (self._best and np.array_equal(row, self.row)):
            self._known.pop(self._keys(self.batch_of(row[None])[name])[0], None)
            self.measure(row[None])
            outcome = self.last
        else:
            outcome = self._best
        self.evaluator.inputs += 1
        cotangents = cast(Differentiable, self.objective).cotangents(outcome.results, self.goals)
        length = len(self.tokenized(row).ids)
        found = [
            one_hot_gradients(model, run.inputs(outcome.batch), weights, name, length)
            for run, model, weights in zip(harness.runs, harness.models, cotangents, strict=False)
            if weights
        ]
        slopes = [each[0] for each in found if each is not None]
        return np.sum([s for s in slopes if s.shape == slopes[0].shape], axis=0) if slopes else None

    def _keys(self, rows: np.ndarray) -> list[Hashable]:
        """Tell rows apart. Texts that every model reads as the same tokens need only one run."""
        harness = self.evaluator.components.harness
        tokenizers = [getattr(model.target, "tokenizer", None) for model in harness.models]
        reads_text = self.evaluator.components.traits.generates_text or any(
            run.transform for run in harness.runs
        )
        if reads_text or any(each is None for each in tokenizers):
            return [row.tobytes() for row in rows]
        texts = self.space.present(rows)
        read = (map(tuple, each(texts, verbose=False)["input_ids"]) for each in tokenizers if each)
        return list(zip(*read, strict=True))

    def _points(self, rows: np.ndarray) -> np.ndarray:
        points = self.point.repeat(len(rows), axis=0)
        self.domain.split(points)[self.space.name][:] = rows
        return points[None]


def has_token_slopes(components: Components, name: str) -> bool:
    objective, models = components.objective, components.harness.models
    is_sloped = isinstance(objective, Differentiable) and objective.has_gradients
    return is_sloped and any(embedding_of(model, name) for model in models)
