"""Work out a loaded question's verdict, extremes and ranges."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.loading.region import is_unbounded
from fuzzer.oracles.inquiry import Inquiry
from fuzzer.processes.phases import each_in_phase, phase
from fuzzer.properties.cases import Case
from fuzzer.properties.formula import TRUE, Claim, Formula, Output, Sum, all_of, compare
from fuzzer.properties.language import parse_condition
from fuzzer.properties.names import CLASS, Names
from fuzzer.properties.syntax import Text
from fuzzer.properties.writing import number
from fuzzer.proving.config import Config
from fuzzer.proving.ranges import RangeFinder
from fuzzer.reporting.verification import Counterexample, Extreme, Extremes, Row, Verification
from fuzzer.targets.outputs import output_sizes
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.running import flat_outputs
from fuzzer.verification.scope import FALSE_PROOF, Scope, cause_of

_PROVING_SECONDS, _SEARCHING_SECONDS = 300.0, 30.0
"""Unless a limit is given."""
FUZZ = "fuzz"


@dataclass(frozen=True)
class Work:
    inquiry: Inquiry
    names: Names
    cases: Sequence[Case]
    condition: Formula
    config: Config
    may_be_vacuous: bool = False

    @property
    def claims(self) -> list[Claim]:
        return [case.claim for case in self.cases]

    def result(self, seconds: float | None, ranges: bool, extremes: bool) -> Verification:
        """Prove what is asked. If no oracle can read the model, search for a counterexample."""
        try:
            return self._proved(seconds or _PROVING_SECONDS, ranges, extremes)
        except InputError as refusal:
            if not (self.cases and self.inquiry.oracles.are_built_in):
                raise
            cause = cause_of(refusal)
        found = self._searched(seconds or _SEARCHING_SECONDS, cause)
        notes = [f"Ranges and extremes need proofs. {cause}."] * (ranges or extremes)
        return replace(found, notes=[*self.config.notes, *notes])

    @phase("Searching for a counterexample")
    def _searched(self, seconds: float, refusal: str) -> Verification:
        from fuzzer.verification.fuzzing import find_counterexample

        start, model, region = time.perf_counter(), self.inquiry.model, self.inquiry.region
        found = find_counterexample(model, region, self.cases, Deadline(seconds))
        result = Verification("violated", time.perf_counter() - start, FUZZ)
        if found:
            return replace(result, counterexample=self._counterexample(found[0].claim, found[1]))
        reason = f"fuzzing found no counterexample, and nothing is proved. {refusal}"
        return replace(result, verdict="unknown", reason=reason)

    def _proved(self, seconds: float, ranges: bool, extremes: bool) -> Verification:
        with phase("Reading the model"):
            self.inquiry.oracles.prepare(self.inquiry.model, self.inquiry.region)
        start, deadline = time.perf_counter(), Deadline(seconds)
        self.inquiry.deadline = deadline
        result = self._verdict(deadline)
        if result.fault:  # Extremes and ranges would rest on the same oracle.
            extremes = ranges = False
        if extremes and not result.vacuous:
            share = 0.5 if ranges and result.counterexample else 1
            found = self._extremes(Deadline(deadline.left * share))
            result = replace(result, extremes=found) if found else _faulty(result)
        if ranges and result.counterexample and not result.fault:
            result = self._with_ranges(result, result.counterexample, deadline)
        elif ranges and result.verdict == "holds":
            result = replace(result, ranges=[])
        notes = [*self.config.notes, *result.notes]
        if result.fault:
            notes.append(FALSE_PROOF)
        covers = Scope.of(self.inquiry.model, self.inquiry.region.domain)
        return replace(result, seconds=time.perf_counter() - start, notes=notes, covers=covers)

    @phase("Proving")
    def _verdict(self, deadline: Deadline) -> Verification:
        notes, claims = [], self.claims or [Claim(TRUE, self.condition)]
        try:
            # First, since a search can take long to learn that its condition is empty.
            for claim in () if self.may_be_vacuous else claims:
                if self.inquiry.is_vacuous(claim, Deadline(deadline.left / 4)):
                    rows = "pair of valid inputs" if claim.varied else "valid input"
                    reason = f"no {rows} satisfies the condition"
                    return Verification("unknown", 0.0, reason=reason, vacuous=True)
        except Undecided as why:
            notes.append(f"It is not known whether any input meets the condition: {why}.")
        if not self.claims:
            return Verification(None, 0.0)
        claim, oracle, answer = self.inquiry.decide(self.cases, deadline)
        if answer.input is None:
            return Verification(answer.verdict, 0.0, oracle, answer.reason or None, notes=notes)
        found = self._counterexample(claim, answer.input)
        return Verification(
            answer.verdict, 0.0, oracle, counterexample=found, fault=answer.is_fault
        )

    def _counterexample(self, claim: Claim, row: np.ndarray) -> Counterexample:
        copies = self.inquiry.region.doubled(claim.varied).copies(row[None])
        first, *second = (self._row(each[0]) for each in copies)
        return Counterexample(**vars(first), other=second[0] if second else None)

    def _row(self, row: np.ndarray) -> Row:
        outputs = flat_outputs(self.inquiry.model, self.inquiry.region, row[None])[0].tolist()
        inputs = list(map(number, row.tolist()))
        named = {
            feature.name: feature.labels[int(x)] if feature.labels and not math.isnan(x) else x
            for feature, x in zip(self.names.features, inputs, strict=True)
        }
        shown: dict[str, Any] = dict(zip(self.names.outputs, outputs, strict=True))
        classes = self.inquiry.model.target.traits.classes
        if len(outputs) == len(self._scores) + 1 and len(classes) and not math.isnan(outputs[-1]):
            shown[CLASS] = classes[int(outputs[-1])]
        return Row(inputs, outputs, named, shown)

    @property
    def _scores(self) -> list[str]:
        """Name the outputs, without the position of a class that the model picks by itself."""
        return self.names.outputs[: sum(output_sizes(self.inquiry.model).values())]

    def _extremes(self, deadline: Deadline) -> dict[str, Extremes] | None:
        """Bound each output. None if the runtime passes a bound."""
        ends: list[Extreme] = []
        wanted = list(np.ndindex(len(self._scores), 2))
        for output, sign in each_in_phase("Finding the extremes", wanted):
            side, share = 1 - 2 * sign, 1 / (len(wanted) - len(ends))
            if not deadline.left:
                ends.append(Extreme(None, -side * math.inf, False, None))
                continue
            term = Sum.of(Output(output)).times(side)
            found = self.inquiry.minimum(self.condition, term, Deadline(deadline.left * share))
            if math.isfinite(found.bound):
                claim = Claim(compare(term, ">=", found.bound), self.condition)
                if self.inquiry.refutes(claim, [] if found.input is None else [found.input]):
                    return None
            row = None if found.input is None else self._row(found.input)
            value = row.outputs[output] if row else None
            ends.append(Extreme(value, side * float(found.bound) + 0.0, bool(found.exact), row))
        return dict(zip(self._scores, map(Extremes, ends[::2], ends[1::2]), strict=True))

    @phase("Finding the violating ranges")
    def _with_ranges(self, result: Verification, witness: Row, deadline: Deadline) -> Verification:
        finder = RangeFinder(
            self.inquiry, self.names, self.claims, self.condition, self.config.ratio
        )
        boxes, suggestions, is_resolved = finder.find(
            np.array(witness.inputs, float), deadline, self.config.probe_timeout
        )
        outside = " && ".join(f"!({box.condition})" for box in boxes)
        rest = parse_condition(Text(outside, "The ranges"), self.names)
        for claim in self.claims:
            if self.inquiry.refutes(replace(claim, condition=all_of([claim.condition, rest]))):
                return _faulty(result)
        notes = []
        if not is_resolved:
            notes.append("Some proofs were not finished, so a range may be wider than it need be.")
        if (unbounded := is_unbounded(self.inquiry.region.narrowed(self.condition)[0])).any():
            name = self.names.inputs[unbounded.argmax()]
            notes.append(f"{name!r} has no limit, so its ranges are coarse. Give one in the spec.")
        return replace(result, ranges=boxes, suggestions=suggestions, notes=notes)


def _faulty(result: Verification) -> Verification:
    """Withdraw everything that rests on a proof."""
    if result.counterexample:
        return replace(result, fault=True, extremes=None)
    return replace(result, fault=True, verdict="unknown", reason="a proved bound was false")
