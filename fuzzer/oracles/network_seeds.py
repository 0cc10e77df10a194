"""Decide, for many seeds at once, whether a classifier's answer can change around each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzer.errors import unknown_name
from fuzzer.oracles import HOLDS, TIMED_OUT, Answer
from fuzzer.oracles.networks import NETWORK_ORACLES, outcome
from fuzzer.outputs.heads import Scores
from fuzzer.properties.formula import TRUE, Output, Sum, any_of, compare
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.networks.classifier import Classifier
from fuzzer.verification.networks.encoding import Encoder
from fuzzer.verification.networks.rows import covering
from fuzzer.verification.networks.search import QUICK, Search, load_kernels
from fuzzer.verification.points import corner_rows, nearest_row
from mutators.device import Batch, take_rows
from mutators.domain import Domain

Accept = Callable[[int, np.ndarray], bool]
_CORNERS = 6
_SHARE = 2.0
"""A seed may take this many times an even share of the time left, since most need less."""


@dataclass(eq=False)
class _Seed:
    row: int
    region: Region
    label: int
    bounds: np.ndarray
    """On its lead over each rival. Only these last between stages: a search takes megabytes."""
    search: Search | None = None


class SeedOracle:
    """Decides seeds on the lowered model, and raises `InputError` if it cannot be lowered."""

    def __init__(
        self,
        model: Model,
        domain: Domain,
        samples: Batch,
        threads: int | None,
        head: Scores | None = None,
    ) -> None:
        self._region, self._threads = Region.of(domain), threads
        ordered = {space.name: samples[space.name] for space in domain.inputs}
        self._classifier = Classifier.of(model, ordered, head)
        load_kernels()

    def decide(
        self,
        seeds: Batch,
        labels: Sequence[int] | np.ndarray,
        oracle: str,
        seconds: float,
        target: int | None = None,
        accept: Accept | None = None,
    ) -> Iterator[tuple[int, Answer]]:
        """Each seed's row and answer, once, as soon as it is known. The cheap ones come first.

        "Holds" means that the label's score stays above every other, or above the target's.
        A counterexample has replayed, and `accept(row, input)` has agreed to it. `cert` gives none.
        """
        if oracle not in NETWORK_ORACLES:
            raise unknown_name("oracle", oracle, NETWORK_ORACLES)
        deadline, waiting = Deadline(seconds), dict.fromkeys(range(len(labels)), np.array(-np.inf))
        stages: list[Callable[[Search], object]] = [
            *([] if oracle == "cert" else [Search.attack]),
            Search.bound,
            partial(Search.bound, schedule=QUICK),
            Search.certify if oracle == "cert" else Search.branch,
        ]

        def attempt(seed: _Seed, stage: int, end: Deadline) -> None:
            search = seed.search = self._search(seed, target, accept, end)
            seed.bounds = search.bounds = np.maximum(search.bounds, seed.bounds)
            if oracle == "smt" and stages[stage] is Search.branch:
                self._solve(seed, search, target)
            else:
                stages[stage](search)

        for stage in range(len(stages)):
            is_last = stage == len(stages) - 1
            for row in sorted(waiting, key=lambda row: -waiting[row].min()):
                if not deadline.left:
                    break
                region = self._region.around(take_rows(seeds, [row]))
                seed = _Seed(row, region, int(labels[row]), waiting[row])
                share = min(_SHARE / len(waiting), 1) if is_last else 1
                answer = outcome(partial(attempt, seed, stage, Deadline(deadline.left * share)))
                waiting[row] = seed.bounds
                if answer is not HOLDS or is_last or seed.bounds.min() > self._classifier.margin:
                    del waiting[row]
                    yield row, self._audited(seed) if answer is HOLDS else answer
        yield from ((row, TIMED_OUT) for row in waiting)

    def _audited(self, seed: _Seed) -> Answer:
        """Try a proof's tightest points, and some corners, on the runtime."""
        assert seed.search
        tightest = (nearest_row(seed.region, each.astype(float)) for each in seed.search.tightest())
        rows = np.vstack([*tightest, corner_rows(seed.region, TRUE, _CORNERS)])
        for row in rows[self._classifier.predict(rows) != seed.label]:
            if (found := seed.search.problem.confirm(row)) is not None:
                return Answer("violated", found, is_fault=True)
        return HOLDS

    def _search(
        self, seed: _Seed, target: int | None, accept: Accept | None, end: Deadline
    ) -> Search:
        classifier, region = self._classifier, seed.region
        if seed.label == target or not 0 <= seed.label < len(classifier.scores):
            raise Undecided("its label is the target, or is no class of the model")

        def confirm(point: np.ndarray) -> np.ndarray | None:
            row = nearest_row(region, point)
            if region.contains(row[None])[0] and classifier.is_overtaken(row, seed.label, target):
                return row if accept is None or accept(seed.row, row) else None
            return None

        problem = classifier.problem(covering(region), seed.label, target, confirm, region.whole)
        return Search(problem, end, self._threads)

    def _solve(self, seed: _Seed, search: Search, target: int | None) -> None:
        from fuzzer.verification.networks.smt import solve

        classifier = self._classifier
        encoder = Encoder(classifier.network, dict(enumerate(classifier.scores.tolist())), [])
        violation = any_of(
            compare(Output(seed.label), "<=", Sum.of(Output(int(rival)), classifier.margin))
            for rival in classifier.rivals(seed.label, target)[search.open_goals]
        )
        solve(encoder, seed.region, violation, search.problem.confirm, search.deadline)
