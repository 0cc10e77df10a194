"""Decide, for many seeds at once, whether a classifier's answer can change around each."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fuzzer.errors import unknown_name
from fuzzer.oracles import HOLDS, TIMED_OUT, Answer
from fuzzer.oracles.networks import NETWORK_ORACLES, outcome
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verify.networks.classifier import Classifier
from fuzzer.verify.networks.encoding import covering, nearest_row
from fuzzer.verify.networks.problem import Undecidable
from fuzzer.verify.networks.search import QUICK, Search
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain

Accept = Callable[[int, np.ndarray], bool]
_SHARE = 2.0
"""A seed may take this many times an even share of the time left, since most need less."""


class SeedOracle:
    """Raises `InputError` if the model cannot be lowered."""

    def __init__(self, model: Model, domain: Domain, samples: Batch, threads: int | None) -> None:
        self._region, self._threads = Region.of(domain), threads
        ordered = {space.name: samples[space.name] for space in domain.inputs}
        self._classifier = Classifier.of(model, ordered)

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
        deadline = time.monotonic() + seconds

        def search_for(row: int) -> Search:
            region, label = self._region.around(take_rows(seeds, [row])), int(labels[row])
            if label == target:
                raise Undecidable("its class is the target")

            def confirm(point: np.ndarray) -> np.ndarray | None:
                near = nearest_row(region, point)
                is_broken = region.contains(near[None])[0]
                is_broken = is_broken and self._classifier.is_overtaken(near, label, target)
                return near if is_broken and (accept is None or accept(row, near)) else None

            problem = self._classifier.problem(
                covering(region), label, target, confirm, region.whole
            )
            return Search(problem, self._threads)

        # Only the bounds are kept between stages, since a search can take many megabytes.
        bounds: dict[int, np.ndarray | None] = dict.fromkeys(range(row_count(seeds)))
        stages = [Search.bound, partial(_second_look, attacks=oracle != "cert")]
        settle = NETWORK_ORACLES[oracle](self._threads).settle
        for stage in [*stages, settle]:
            closest = sorted(
                bounds, key=lambda row: -np.min(b) if (b := bounds[row]) is not None else 0
            )
            for waiting, row in zip(range(len(closest), 0, -1), closest, strict=True):
                left = deadline - time.monotonic()
                if left <= 0:
                    break
                try:
                    search = search_for(row)
                except Undecidable as error:
                    answer = Answer("unknown", reason=str(error))
                else:
                    search.bounds = search.bounds if (b := bounds[row]) is None else b
                    search.allow(left * min(_SHARE / waiting, 1) if stage is settle else left)
                    answer, bounds[row] = outcome(stage, search), search.bounds
                    if answer is HOLDS and not search.is_proved:
                        continue
                del bounds[row]
                yield row, answer
        yield from ((row, TIMED_OUT) for row in bounds)


def _second_look(search: Search, attacks: bool) -> None:
    if attacks:
        search.attack()
    search.bound(QUICK)
