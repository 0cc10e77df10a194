"""The corpus, kept in step with the workers' indexes and with the store."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from corpus.entries import NO_ENTRY, Corpus, Entries, beats
from corpus.eviction import least_useful
from corpus.novelty import squared_distances
from fuzzer.engine.components import Components
from fuzzer.engine.executors import Executor
from fuzzer.engine.tasks import SEED_STAGE, Candidates, Task
from fuzzer.objectives import WRONG

_SEEDS_INDEXED = 50_000
_NOVELTY_SHARE = 0.9  # The rest of a full corpus is kept for inputs that are closer to failing.
_SURVIVING_SHARE = 0.65
_EXECUTIONS_PER_RELOADED = 200  # So that evicting takes a few percent of the time at most.


class CorpusManager:
    def __init__(
        self, components: Components, executor: Executor, goals: int, width: int, capacity: int
    ) -> None:
        """`capacity` is the most entries beyond the seeds."""
        self._components, self._executor, self._capacity = components, executor, capacity
        self.corpus = Corpus(components.context.seeds, goals, width)
        self.coverage_map = components.context.gauge.new_map() if components.context.gauge else None
        self.hit_by_seeds = np.zeros(len(self.coverage_map.hit) if self.coverage_map else 0, bool)
        self.wrong = np.zeros(self.corpus.seed_count, bool)
        """The seeds that the model gets wrong as they are."""
        self.unsaved: list[Entries] = []
        self._next_id = self._evicted_at = 0

    @property
    def grown(self) -> int:
        """Negative until every seed has run."""
        return len(self.corpus) - self.corpus.seed_count

    @property
    def room(self) -> int:
        """For inputs that are only new."""
        return max(0, int(self._capacity * _NOVELTY_SHARE) - self.grown)

    @property
    def is_full(self) -> bool:
        return self.grown >= self._capacity

    def admit(self, task: Task, parents: np.ndarray, candidates: Candidates) -> float:
        """Add a step's candidates to the corpus, and give their progress toward failing."""
        origins, are_seeds = candidates.origins, task.stage == SEED_STAGE
        entries = Entries(
            task.step,
            task.stage,
            task.seeds[origins],
            np.full(len(origins), NO_ENTRY) if are_seeds else self.corpus.ids[parents[origins]],
            candidates.inputs,
            candidates.vectors,
            candidates.distances,
            self._next_id + np.arange(len(origins)),
        )
        if not are_seeds and len(entries) > self._capacity - self.grown:
            entries = entries.only(slice(max(0, self._capacity - self.grown)))
        if not len(entries):
            return 0.0
        self.unsaved.append(entries)
        return self._remember(entries, [len(entries)])

    def still_wanted(self, task: Task, candidates: Candidates, known: int) -> Candidates:
        """Drop the candidates that other workers have outdone since the corpus had `known`."""
        corpus, origins, vectors = self.corpus, candidates.origins, candidates.vectors
        if known == len(corpus) or task.stage == SEED_STAGE or not len(origins):
            return candidates
        if self.coverage_map:
            is_new = self.coverage_map.gains(vectors, task.vectors[origins]) > 0
        else:
            others = corpus.vectors[known : len(corpus)].astype(np.float64)
            is_new = squared_distances(vectors, others).min(axis=1) > task.threshold**2
        gaps = candidates.gaps * is_new
        records = np.minimum(task.records[origins], corpus.records[task.seeds[origins]])
        is_closer = beats(candidates.distances, records).any(axis=1)
        return replace(candidates, gaps=gaps).only((gaps > 0) | is_closer)

    def wants_eviction(self, executions: int) -> bool:
        """Say whether to evict now.

        Under a criterion the corpus is the test set, and every entry covers something.
        """
        is_due = executions - self._evicted_at >= _EXECUTIONS_PER_RELOADED * len(self.corpus)
        has_surplus = self.grown > self._survivors and not self.room and not self.coverage_map
        return has_surplus and (is_due or self.grown > self._capacity)

    def choose_evicted(self, executions: int, lineage: Iterable[int]) -> np.ndarray:
        """Choose entries to evict. Once the store has lost them, `load` what is left."""
        self._evicted_at = executions
        return least_useful(self.corpus, self.grown - self._survivors, np.fromiter(lineage, int))

    def state(self, evicted: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "picks": np.delete(self.corpus.picks[: len(self.corpus)], evicted),
            "open": self.corpus.open,
            "wrong": self.wrong,
            "evictions": np.array([self._next_id, self._evicted_at]),
        } | (
            {"cells": np.packbits([self.coverage_map.hit, self.hit_by_seeds], axis=1)}
            if self.coverage_map
            else {}
        )

    def load(
        self, blocks: Iterable[tuple[Entries, list[int]]], state: dict[str, np.ndarray]
    ) -> None:
        """Rebuild the corpus from the store. An eviction and a resume both end here, so a kill
        between the two changes nothing.

        Only the original batches, in their order, rebuild the index exactly.
        """
        corpus = self.corpus
        corpus.clear()
        self._executor.forget()
        for entries, ends in blocks:
            self._remember(entries, ends)
        corpus.picks[: len(corpus)] = state.get("picks", 0)
        corpus.open[:] = state.get("open", corpus.open)
        self._next_id, self._evicted_at = map(int, state.get("evictions", (self._next_id, 0)))

    @property
    def _survivors(self) -> int:
        return int(self._capacity * _SURVIVING_SHARE)

    def _remember(self, entries: Entries, ends: Sequence[int]) -> float:
        corpus, coverage_map, are_seeds = (
            self.corpus,
            self.coverage_map,
            entries.stage == SEED_STAGE,
        )
        if are_seeds and WRONG in (facts := self._components.facts.of(entries.seeds) or {}):
            self.wrong[entries.seeds] = facts[WRONG]
            corpus.retire(entries.seeds[facts[WRONG]])
        progress, self._next_id = corpus.add(entries, ends), int(entries.ids[-1]) + 1
        # Indexing a million seeds would take longer than the default budget.
        stride = 1 + corpus.seed_count // _SEEDS_INDEXED if are_seeds and not coverage_map else 1
        for start, end in pairwise([0, *ends]):
            vectors, parents = np.ascontiguousarray(entries.vectors[start:end:stride]), None
            if coverage_map and not are_seeds:
                parents = corpus.vectors[corpus.numbers(entries.parents[start:end])]
            self._executor.learn(vectors, parents)
            if coverage_map:
                coverage_map.add(vectors, parents)
        if coverage_map and are_seeds:
            self.hit_by_seeds = coverage_map.hit.copy()
        return progress
