import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.api.source import Source
from fuzzer.api.verify_config import Config, read_config
from fuzzer.api.verify_loading import is_unbounded, load
from fuzzer.api.verify_ranges import RangeFinder
from fuzzer.errors import InputError
from fuzzer.inputs.domain import Limits, PerInput
from fuzzer.inputs.spaces import Range
from fuzzer.inputs.spec import SpecSource, output_names
from fuzzer.oracles import Oracle
from fuzzer.oracles.choice import choose_oracles
from fuzzer.oracles.inquiry import Inquiry
from fuzzer.properties.formula import TRUE, Claim, Formula, Output, Sum
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.properties.names import Names
from fuzzer.properties.syntax import FormulaSource
from fuzzer.properties.writing import number
from fuzzer.report.verification import Counterexample, Extreme, Extremes, Row, Verification
from fuzzer.targets import Options
from fuzzer.verify.deadline import Deadline, Undecided
from fuzzer.verify.running import flat_outputs, names_of

DEFAULT_SECONDS = 300.0
_Path = str | PathLike[str]


def verify(
    model: Any,
    *,
    spec: SpecSource | None = None,
    range: PerInput[Range] = None,
    condition: FormulaSource | None = None,
    property: FormulaSource | None = None,
    config: _Path | None = None,
    oracle: str | Oracle | None = None,
    ranges: bool = False,
    extremes: bool = False,
    timeout: float | None = None,
    threads: int | None = None,
    imports: _Path | Sequence[_Path] = (),
    trust: bool = False,
) -> Verification:
    """Prove that `property` is true of every valid input that meets `condition`, or refute it.

    Both are formulas or files of them. An option that is given overrides `config`.
    """
    stored = Config() if config is None else read_config(Path(config))
    spec = stored.spec if spec is None else spec
    condition = stored.condition if condition is None else condition
    property = stored.property if property is None else property
    seconds = (stored.timeout or DEFAULT_SECONDS) if timeout is None else timeout
    ranges = ranges or stored.ranges
    _check(bool(spec or range), property is not None, ranges, extremes, seconds, threads)

    source = Source.of(model)
    files = [imports] if isinstance(imports, str | PathLike) else imports
    target = source.open(Options("cpu", threads, trust=trust, imports=list(map(Path, files))))
    loaded, region = load(target, source.name, spec, Limits(range))
    names = names_of(loaded, region.domain, output_names(spec))
    claims = [] if property is None else parse_claims(property, names, condition)
    inquiry = Inquiry(loaded, region, choose_oracles(oracle, loaded, threads))
    work = _Work(inquiry, names, claims, parse_condition(condition, names), stored)
    return work.result(seconds, ranges, extremes)


def _check(
    has_limits: bool,
    has_property: bool,
    ranges: bool,
    extremes: bool,
    seconds: float,
    threads: int | None,
) -> None:
    if not has_limits:
        raise InputError(
            "Say which inputs are valid, with --spec, --range or --config. "
            "`fuzz inspect MODEL --seeds ROWS --write-spec FILE` drafts a spec."
        )
    if not has_property and (ranges or not extremes):
        raise InputError("There is nothing to prove. Give a --property, such as 'y >= 0'.")
    if not seconds > 0:
        raise InputError(f"--timeout {seconds:g} is not valid. Give seconds above 0, or inf.")
    if threads is not None and threads < 1:
        raise InputError(f"--threads {threads} is not valid. Give a whole number from 1 up.")


@dataclass(frozen=True)
class _Work:
    inquiry: Inquiry
    names: Names
    claims: Sequence[Claim]
    condition: Formula
    config: Config

    def result(self, seconds: float, ranges: bool, extremes: bool) -> Verification:
        self.inquiry.oracles.prepare(self.inquiry.model, self.inquiry.region)
        start, deadline = time.perf_counter(), Deadline(seconds)
        result = self._verdict(deadline)
        if extremes and not result.vacuous:
            share = 0.5 if ranges and result.counterexample else 1
            result = replace(result, extremes=self._extremes(Deadline(deadline.left * share)))
        if ranges and result.counterexample:
            result = self._with_ranges(result, result.counterexample, deadline)
        elif ranges and result.verdict == "holds":
            result = replace(result, ranges=[])
        notes = [*self.config.notes, *result.notes]
        return replace(result, seconds=time.perf_counter() - start, notes=notes)

    def _verdict(self, deadline: Deadline) -> Verification:
        result = Verification(None, 0.0)
        if self.claims:
            claim, oracle, answer = self.inquiry.decide(self.claims, deadline)
            found = None if answer.input is None else self._counterexample(claim, answer.input)
            result = Verification(answer.verdict, 0.0, oracle, answer.reason or None, False, found)
        if result.verdict not in ("holds", None):
            return result
        try:
            for claim in self.claims or [Claim(TRUE, self.condition)]:
                if self.inquiry.is_vacuous(claim, deadline):
                    rows = "pair of valid inputs" if claim.varied else "valid input"
                    reason = f"no {rows} satisfies the condition"
                    return Verification("unknown", 0.0, reason=reason, vacuous=True)
        except Undecided as why:
            return replace(result, notes=[f"No input that meets the condition was found: {why}."])
        return result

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
        return Row(inputs, outputs, named, dict(zip(self.names.outputs, outputs, strict=True)))

    def _extremes(self, deadline: Deadline) -> dict[str, Extremes]:
        ends: list[Extreme] = []
        for output, sign in np.ndindex(len(self.names.outputs), 2):
            side, share = 1 - 2 * sign, 1 / (2 * len(self.names.outputs) - len(ends))
            term = Sum.of(Output(output)).times(side)
            found = self.inquiry.minimum(self.condition, term, Deadline(deadline.left * share))
            row = None if found.input is None else self._row(found.input)
            value = row.outputs[output] if row else None
            ends.append(Extreme(value, side * found.bound, found.exact, row))
        return dict(zip(self.names.outputs, map(Extremes, ends[::2], ends[1::2]), strict=True))

    def _with_ranges(self, result: Verification, witness: Row, deadline: Deadline) -> Verification:
        finder = RangeFinder(
            self.inquiry, self.names, self.claims, self.condition, self.config.ratio
        )
        boxes, suggestions, is_resolved = finder.find(
            np.array(witness.inputs, float), deadline, self.config.probe_timeout
        )
        notes = []
        if not is_resolved:
            notes.append("Some proofs were not finished, so a range may be wider than it need be.")
        if (unbounded := is_unbounded(self.inquiry.region.narrowed(self.condition)[0])).any():
            name = self.names.inputs[unbounded.argmax()]
            notes.append(f"{name!r} has no limit, so its ranges are coarse. Give one in the spec.")
        return replace(result, ranges=boxes, suggestions=suggestions, notes=notes)
