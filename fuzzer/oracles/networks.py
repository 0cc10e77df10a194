"""The oracles for neural networks: `cert`, `branch` and `smt`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from fuzzer.oracles import HOLDS, TIMED_OUT, Answer, Minimum
from fuzzer.properties.evaluation import evaluate, value
from fuzzer.properties.formula import (
    Claim,
    Compare,
    Formula,
    Output,
    Sum,
    all_of,
    atoms,
    reads_outputs,
    variables,
)
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.encoding import Confirm, Encoder
from fuzzer.verification.networks.lowering import lower
from fuzzer.verification.networks.minimising import BoxMinimising
from fuzzer.verification.networks.problem import Violated
from fuzzer.verification.networks.search import MANY_INPUTS, Search, free_inputs, load_kernels
from fuzzer.verification.networks.softmax import Softmax
from fuzzer.verification.points import nearest_row
from fuzzer.verification.running import flat_outputs, violates

_SAMPLES = 4
_NO_LIMIT = 1e12


class _NetworkOracle:
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads
        self._encoders: dict[object, Encoder] = {}

    def prepare(self, model: Model, region: Region) -> None:
        """Lower the model now, unless it has several outputs: a claim says which are needed."""
        if len(output_sizes(model)) == 1:
            self._encoder(model, region, [Sum.of(Output(0))])
        load_kernels()

    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        def confirm(box: Region, point: np.ndarray) -> np.ndarray | None:
            row = nearest_row(box, point)
            return row if violates(model, region, claim, row) else None

        deadline, violation = Deadline(seconds), all_of([claim.violation, region.rules])
        encoder = self._encoder(model, region, [violation])
        encoder.tightest = []
        answer = outcome(partial(self._prove, encoder, region, violation, confirm, deadline))
        return replace(answer, tightest=encoder.tightest)

    def _prove(
        self, encoder: Encoder, region: Region, violation: Formula, confirm: Confirm, end: Deadline
    ) -> None:
        """Prove that the violation is impossible, or raise `Violated` or `Undecided`."""
        raise NotImplementedError

    def _encoder(self, model: Model, region: Region, parts: list[Formula | Sum]) -> Encoder:
        """Lower the outputs that are read, and give their encoder."""
        sizes = output_sizes(model)
        owners = np.repeat(list(sizes), list(sizes.values()))
        read = [v.index for part in parts for v in variables(part) if isinstance(v, Output)]
        names = tuple(sorted(set(owners.take(read, mode="wrap").tolist())))
        key = model, names, region.varied
        if key not in self._encoders:
            lowered = lower(model, region.batch(_samples(region)), names)
            network, copies = lowered.network, np.arange(lowered.network.size)[None]
            if region.varied:
                network, copies = network.doubled(region.varied)
            outputs: dict[int, int] = {}
            softmaxes = []
            for number, copy in enumerate(copies):
                for name, neurons in lowered.outputs.items():
                    first = number * len(owners) + int(np.argmax(owners == name))
                    outputs |= dict(enumerate(copy[neurons].tolist(), first))
                    if name in lowered.softmaxed:
                        span = range(first, first + len(neurons))
                        softmaxes.append(Softmax(span, lowered.softmaxed[name]))
            self._encoders[key] = Encoder(network, outputs, softmaxes)
        return self._encoders[key]


class NetworkCert(_NetworkOracle):
    """Proves by CROWN, and then by alpha-CROWN. It never looks for a counterexample."""

    def _prove(
        self, encoder: Encoder, region: Region, violation: Formula, confirm: Confirm, end: Deadline
    ) -> None:
        for problem in encoder.problems(region, violation, confirm, end):
            (search := Search(problem, end, self._threads)).certify()
            encoder.note_tightest(region, search.tightest())


class NetworkBranch(_NetworkOracle):
    def decide(self, model: Model, region: Region, claim: Claim, seconds: float) -> Answer:
        """Decide by branch and bound.

        Z3 may do better only in a ball, or on a claim that is of inputs alone or not linear.
        """
        answer = super().decide(model, region, claim, seconds)
        if answer.verdict != "unknown":
            return answer
        if answer.reason != TIMED_OUT.reason and any(
            each.softmaxes for each in self._encoders.values()
        ):
            answer = replace(answer, reason=f"{answer.reason}, or needs a softmax's exact values")
        if all(a.sum.is_linear for a in atoms(claim.violation) if isinstance(a, Compare)):
            return replace(answer, is_final=reads_outputs(claim.formula) and not region.balls)
        return replace(answer, reason="branching cannot prove a formula that is not linear")

    def _prove(
        self, encoder: Encoder, region: Region, violation: Formula, confirm: Confirm, end: Deadline
    ) -> None:
        # An easy counterexample in one box must not wait for a hard proof in another.
        hard, failure = [], None
        for problem in encoder.problems(region, violation, confirm, end):
            if (search := Search(problem, end, self._threads)).glance():
                encoder.note_tightest(region, search.tightest())
            else:
                hard.append(search)
        for search in hard:
            try:
                search.branch()
                encoder.note_tightest(region, search.tightest())
            except OutOfTime:
                raise
            except Undecided as error:
                failure = error
        if failure:
            raise failure

    def minimise(
        self, model: Model, region: Region, condition: Formula, term: Sum, seconds: float
    ) -> Minimum | None:
        """Minimise by input splitting.

        With many inputs, or if it takes half of the time, a bisection does as well.
        """
        least, best, bound, end = inf, None, inf, Deadline(seconds / 2)

        def record(point: np.ndarray) -> float:
            nonlocal least, best
            rows = nearest_row(region, point)[None]
            outputs = flat_outputs(model, region, rows)
            is_valid = region.contains(rows)[0] and evaluate(condition, rows, outputs).holds[0]
            if is_valid and (found := float(value(term, rows, outputs)[0])) < least:
                least, best = found, rows[0]
            return least

        encoder = self._encoder(model, region, [condition, term])
        region, valid = region.narrowed(condition)[0], all_of([condition, region.rules])
        try:
            for plain in encoder.problems(region, valid, lambda box, point: None, end):
                problem = encoder.with_objective(plain, term)
                if problem is None or free_inputs(problem.region) >= MANY_INPUTS:
                    return None
                bounder = Bounder(problem.network, self._threads)
                bounder.deadline = end
                bound = min(bound, BoxMinimising(problem, bounder, record).bound())
        except Undecided:
            return None
        return Minimum(bound, best, exact=True)


class NetworkSmt(_NetworkOracle):
    def _prove(
        self, encoder: Encoder, region: Region, violation: Formula, confirm: Confirm, end: Deadline
    ) -> None:
        from fuzzer.verification.networks.smt import solve

        solve(encoder, region, violation, partial(confirm, region.narrowed(violation)[0]), end)


NETWORK_ORACLES = {"cert": NetworkCert, "branch": NetworkBranch, "smt": NetworkSmt}


def outcome(step: Callable[[], object]) -> Answer:
    """Run one step of a proof. `HOLDS` stands for one that ran to its end."""
    try:
        with np.errstate(all="ignore"):  # Bounds may be infinite.
            step()
    except Violated as found:
        return Answer("violated", found.row)
    except Undecided as why:
        return Answer("unknown", reason=str(why))
    return HOLDS


def _samples(region: Region) -> np.ndarray:
    """Draw rows to check the lowering on.

    Without a real limit they stay small, so none overflows.
    """
    near = np.nan_to_num(np.clip(0, region.low, region.high), posinf=0, neginf=0)
    low = np.where(abs(region.low) < _NO_LIMIT, region.low, near - 1)
    high = np.where(abs(region.high) < _NO_LIMIT, region.high, near + 1)
    rows = low + (high - low) * np.random.default_rng(0).random((_SAMPLES, len(low)))
    return np.where(region.whole, np.rint(rows), rows)
