"""Run one input on the real runtime, by the call that a user would make."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from corpus.schema import Finding
from fuzzer.graph.source_lines import source_details
from fuzzer.objectives import NON_FINITE, UNCHANGED, Cause, Company, Objective, Results, Verdict
from fuzzer.objectives.facts import SeedFacts
from fuzzer.objectives.harness import Harness
from fuzzer.objectives.protocols import Explained, Recalling, WatchesRisks
from fuzzer.targets import RAISED
from fuzzer.targets.model import Model
from fuzzer.targets.presuming import presuming_errors
from fuzzer.triage import IN_A_BATCH, company_of, death_cause, exception_cause
from fuzzer.triage.blame import Blame, served_cause
from fuzzer.triage.unseen import with_unseen_categories
from mutators.device import Batch, row_count, take_rows

_CONFIRMATIONS = 4  # Further replays, where the noise of the model under test cannot be fixed.
_SIMPLER_REPLAYS = 3


@dataclass(frozen=True)
class Replayer:
    """Seeds are given by their place among those that `facts` knows."""

    harness: Harness
    name: str
    facts: SeedFacts
    in_float32: "Replayer | None" = None
    """The same test at full precision, if the model is run in less."""

    @property
    def model(self) -> Model:
        return self.harness.model

    @property
    def objective(self) -> Objective:
        return self.harness.objective

    @property
    def is_ranked(self) -> bool:
        """Whether the best finding is the one with the largest margin, and not the nearest."""
        return self.harness.traits.is_ranked

    def causes(
        self,
        row: Batch,
        seed: int,
        recorded: Mapping[str, Any] | None = None,
        company: Company | None = None,
    ) -> list[Cause]:
        """Say why the batch of one `row` fails, alone or else in `company`, if it does.

        `recorded` are the details of a finding that is being replayed.
        """
        replay = partial(self._causes, row, seed, recorded or {})
        with np.errstate(all="ignore"):
            causes = replay(None)
            if company and not causes and all(run.among is None for run in self.harness.runs):
                causes = [
                    replace(cause, name=cause.name + IN_A_BATCH, company=company)
                    for cause in replay(company)
                ]
            for _ in range(0 if self.model.repeats else _CONFIRMATIONS):
                if any("answers" in cause.details for cause in causes):
                    again = {cause.name for cause in replay(None)}
                    causes = [c for c in causes if c.name in again or "answers" not in c.details]
            causes = [self._with_unseen(cause, row, seed) for cause in causes]
        causes = list(map(self._with_mixing, causes))
        if not (causes and self.in_float32):
            return causes
        facts = {
            "precision": self.model.target.environment.get("precision", "float16"),
            "float32_fails_too": bool(self.in_float32.causes(row, seed, company=company)),
        }
        return [replace(cause, details=cause.details | facts) for cause in causes]

    def replay(self, finding: Finding, seed: int) -> list[Cause]:
        """Say why a stored finding fails now, if it does."""
        row = {name: values[None] for name, values in finding.inputs.items()}
        return self.causes(row, seed, finding.details, company_of(finding))

    def verdict(self, batch: Batch, seed: int) -> Verdict:
        """Judge many inputs of one seed at once, in NumPy. It proves nothing."""
        batch, fetch = self.model.device.put_batch(batch), self.model.device.fetch
        with np.errstate(all="ignore"), presuming_errors(self.harness.models):
            results = self.harness.run(batch)
            found = self.harness.judge([*results, *self._facts(seed, row_count(batch))])
        return found.mapped(fetch)

    def _causes(
        self, row: Batch, seed: int, recorded: Mapping[str, Any], company: Company | None
    ) -> list[Cause]:
        model, objective, harness = self.model, self.objective, self.harness
        is_seed, row = self.facts.is_seed(row, seed), model.device.put_batch(row)
        for run in harness.runs:
            sandbox = (run.model or model).sandbox
            if sandbox and (
                death := sandbox.failure_of(partial(run.on, model, names=run.tensors), row)
            ):
                return [death_cause(death, run.model.name if run.model else None)]
        if isinstance(objective, WatchesRisks):
            return self._nan_causes(objective, row, company)
        results = harness.as_served(row, harness.run(row), company)
        if any(RAISED in tensors for tensors in results):
            return self._errors(row, results)
        if (lost := self._non_finite(row, results)) and harness.comparing:
            return lost
        results += self._facts(seed, 1)
        if is_seed:
            results[0][UNCHANGED] = model.device.put(np.ones(1, bool))
        if isinstance(objective, Recalling):
            results[-1] |= model.device.put_batch(objective.recalled(recorded))
        if isinstance(objective, Explained):
            return objective.explain(row, results) or lost
        verdict = objective.judge(*results)
        if model.device.fetch(verdict.failed)[0]:
            return [Cause(self.name, goals=(0,) if verdict.distances.ndim == 1 else ())]
        return lost

    def _nan_causes(
        self, objective: WatchesRisks, row: Batch, company: Company | None
    ) -> list[Cause]:
        served = self.harness.outputs(0, row, company)
        if RAISED in served:
            return self._errors(row, [served])
        exact = self.in_float32.model if self.in_float32 else None
        if not company and (cause := Blame(self.model, objective, row, exact).cause()):
            return [cause]
        lost = self._non_finite(row, [served])
        if lost and company and self.model.batched:  # A batch's kernels may round another way.
            blame = Blame(self.model, objective, row, exact, company)
            return [blame.cause_of(lost[0].details["outputs"]) or lost[0]]
        if not lost or company:
            return lost
        tensors = [self.model.graph.outputs[name] for name in lost[0].details["outputs"]]
        is_constant = self.model.graph.ops and self.model.graph.varying.isdisjoint(tensors)
        return lost if is_constant else [served_cause(self.model, row, lost[0])]

    def _errors(self, row: Batch, results: Results) -> list[Cause]:
        """Describe the first run's exception.

        A crash has had its own replay, and did not come back.
        """
        for number, tensors in enumerate(results):
            run, model = self.harness.runs[number], self.harness.models[number]
            if RAISED in tensors and (error := model.errors.get(int(tensors[RAISED][0]))):
                cause = exception_cause(error, run.model.name if run.model else None)
                return [self._with_input_of(number, row, cause)]
        return []

    def _non_finite(self, row: Batch, results: Results) -> list[Cause]:
        """Describe the first run whose outputs are not finite."""
        comparing, fetch = self.harness.comparing, self.model.device.fetch
        for number, tensors in enumerate(results):
            found = self.harness.non_finite(number, tensors)
            if names := [name for name, rows in found.items() if fetch(rows)[0]]:
                cause = comparing.non_finite_cause(number, row) if comparing else Cause(NON_FINITE)
                details = {"effect": "output", "outputs": names} | cause.details
                return [self._with_input_of(number, row, replace(cause, details=details))]
        return []

    def _with_unseen(self, cause: Cause, row: Batch, seed: int) -> Cause:
        def first_failing(batch: Batch) -> Batch | None:
            for place in np.flatnonzero(self.verdict(batch, seed).failed)[:_SIMPLER_REPLAYS]:
                other = take_rows(batch, [place])
                if cause.name in (each.name for each in self._causes(other, seed, {}, None)):
                    return other
            return None

        if cause.company:
            return cause
        return with_unseen_categories(cause, row, self.model.domain, first_failing)

    def _with_mixing(self, cause: Cause) -> Cause:
        """Name the operation through which the other rows of a batch reach this one."""
        mixing = (model.first_to_mix_rows for model in self.harness.models if cause.company)
        if not (op := next(filter(None, mixing), None)):
            return cause
        label = f"{op.title} in {op.layer or 'the model'}"
        return replace(
            cause, details=source_details(op.source) | cause.details | {"mixed_by": label}
        )

    def _with_input_of(self, number: int, row: Batch, cause: Cause) -> Cause:
        return self.harness.runs[number].completed(cause, row, self.model.device)

    def _facts(self, seed: int, rows: int) -> list[Batch]:
        facts = self.facts.of(np.full(rows, seed))
        return [] if facts is None else [self.model.device.put_batch(facts)]
