"""The oracles for neural networks: `cert`, `branch` and `smt`."""

import time
from collections.abc import Callable

import numpy as np

from fuzzer.oracles import HOLDS, TIMED_OUT, Answer
from fuzzer.properties.formula import Claim, Output, all_of, variables
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verify.networks.bounds import OutOfTime
from fuzzer.verify.networks.encoding import Encoder, nearest_row
from fuzzer.verify.networks.lowering import lower
from fuzzer.verify.networks.problem import Undecidable, Violated
from fuzzer.verify.networks.search import Search
from fuzzer.verify.networks.softmax import Softmax
from fuzzer.verify.running import output_sizes, violates

TOO_LOOSE = "the bounds are too loose without branching"
_SAMPLES = 4


class _NetworkOracle:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads
        self._encoders: dict[object, Encoder] = {}

    def settle(self, search: Search) -> None:
        """Returns once the problem is proved. See `Search` for what it raises."""
        raise NotImplementedError

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        def confirm(box: Region, point: np.ndarray) -> np.ndarray | None:
            row = nearest_row(box, point)
            return row if violates(model, region, claim, row) else None

        deadline, answer = time.monotonic() + seconds, HOLDS
        violation = all_of([claim.violation, region.rules])
        try:
            encoder = self._encoder(model, region, claim)
            problems = encoder.problems(region, violation, confirm)
            searches = [Search(problem, self.threads) for problem in problems]
        except Undecidable as error:
            return Answer("unknown", reason=str(error))
        # An easy counterexample in one box must not wait for a hard proof in another.
        glances = [(search, _glance) for search in searches if len(searches) > 1]
        for search, step in [*glances, *((search, self.settle) for search in searches)]:
            search.allow(deadline - time.monotonic())
            found = outcome(step, search)
            if found.verdict == "violated" or found is TIMED_OUT:
                return found
            answer = answer if found is HOLDS else found
        return answer

    def _encoder(self, model: Model, region: Region, claim: Claim) -> Encoder:
        sizes = output_sizes(model)
        starts, total = np.cumsum([0, *sizes.values()]).tolist(), sum(sizes.values())
        spans = {name: range(*starts[n : n + 2]) for n, name in enumerate(sizes)}
        read = {v.index % total for v in variables(claim.violation) if isinstance(v, Output)}
        names = tuple(name for name, span in spans.items() if not read.isdisjoint(span))
        key = model, names, claim.varied
        if key not in self._encoders:
            lowered = lower(model, region.batch(_samples(region)), names)
            network, copies = lowered.network, np.arange(lowered.network.size)[None]
            if claim.varied:
                network, copies = network.doubled(claim.varied)
            outputs, softmaxes = {}, []
            for number, copy in enumerate(copies):
                for name in names:
                    span = range(
                        spans[name].start + number * total, spans[name].stop + number * total
                    )
                    outputs |= dict(zip(span, copy[lowered.outputs[name]].tolist(), strict=True))
                    if name in lowered.softmaxed:
                        softmaxes.append(Softmax(span, lowered.softmaxed[name]))
            self._encoders[key] = Encoder(network, outputs, softmaxes)
        return self._encoders[key]


class NetworkCert(_NetworkOracle):
    """Linear bounds, and then tuned ones. It proves, and never branches."""

    def settle(self, search: Search) -> None:
        if not search.certify():
            raise Undecidable(TOO_LOOSE)


class NetworkBranch(_NetworkOracle):
    def settle(self, search: Search) -> None:
        search.branch()


NETWORK_ORACLES = {"cert": NetworkCert, "branch": NetworkBranch}


def outcome(step: Callable[[Search], object], search: Search) -> Answer:
    """`HOLDS` stands for a step that ran to its end."""
    try:
        step(search)
    except Violated as found:
        return Answer("violated", found.row)
    except Undecidable as error:
        return Answer("unknown", reason=str(error))
    except OutOfTime:
        return TIMED_OUT
    return HOLDS


def _glance(search: Search) -> None:
    if not search.bound():
        search.attack()


def _samples(region: Region) -> np.ndarray:
    low, high = (np.nan_to_num(end, posinf=1, neginf=-1) for end in (region.low, region.high))
    rows = low + (high - low) * np.random.default_rng(0).random((_SAMPLES, len(low)))
    return np.where(region.whole, np.rint(rows), rows)
