"""Convert, search, and convert more exactly, until a search finds nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpus.schema import Finding
from fuzzer.processes.phases import each_in_phase
from fuzzer.repairs.conversions.candidates import Candidates, Plan
from fuzzer.repairs.conversions.converter import Converter
from fuzzer.repairs.probe import BROKEN, Probe
from fuzzer.repairs.retest import Outcome, Retest
from fuzzer.reporting.repair import Change, LayerSensitivity, Trial

_CALIBRATION_ROWS, _MEASURED_SEEDS, _MEASURED_FINDINGS, _NEW_FINDINGS = 100, 6, 8, 4
_UNSEEN_EVERY, _LEAST_SEEDS = 4, 8
_LEAST_STEP, _LARGEST_STEP, _ROOM = 0.7, 0.35, 0.85
_WORTH_CHANGING = 0.9  # Of the error. Less of a gain may be the noise of measuring it.
_MOST_ROUNDS = 24


class Refinement:
    """A search's worst margin grows with a conversion's usual error, so each round aims at an
    error that is smaller by as much as the last one missed the goal."""

    def __init__(
        self, retest: Retest, probe: Probe, converter: Converter, folder: Path, max_float: float
    ) -> None:
        self._retest, self._probe, self._converter = retest, probe, converter
        count = probe.seed_count
        self.unseen = list(range(1, count, _UNSEEN_EVERY)) if count >= _LEAST_SEEDS else []
        """The places of the seeds that nothing is fitted to."""
        seen = sorted(set(range(count)) - set(self.unseen))
        calibration = probe.feeds(probe.seed_rows(_CALIBRATION_ROWS, seen))
        self._seeds = probe.feeds(probe.seed_rows(_MEASURED_SEEDS, seen))
        self.candidates = Candidates(converter, probe, calibration, folder, max_float)
        self._found: list[Any] = []
        self.trials: list[Trial] = []

    def run(self) -> Outcome:
        self._learn(self._retest.findings)
        plans = [self._in_range(Plan(recipe)) for recipe in self._converter.recipes]
        plan: Plan | None = self._best(plans) if plans[1:] else plans[0]
        while plan:
            self.plan, (self.model, self.path) = plan, self.candidates.make(plan)
            outcome = self._retest.test(self.model)
            share, error = self.candidates.share(plan.kept), self.candidates.error(plan)
            self.trials.append(Trial(share, error, outcome.margin, not outcome.failures))
            if not outcome.failures or self._retest.seconds <= 0:
                return outcome
            self._learn(outcome.failures)
            plan = self._refined(plan, outcome) if len(self.trials) < _MOST_ROUNDS else None
        whole = self._retest.test(self.model, to_the_end=True)  # To say all that is left.
        return whole if whole.failures else outcome

    @property
    def changes(self) -> Iterator[Change]:
        covering = ", calibrated on the findings too" if self.plan.covers_findings else ""
        yield Change("the whole model", f"converted anew: {self.plan.recipe}{covering}")
        for layer in self._converter.layers:
            for name in (layer.name, *layer.followers) if layer.name in self.plan.kept else ():
                yield Change(name, "kept in float32")

    @property
    def float_share(self) -> dict[str, float]:
        weights, arithmetic = self.candidates.shares(self.plan.kept)
        return {"weights": weights, "arithmetic": arithmetic}

    @property
    def layers(self) -> list[LayerSensitivity]:
        errors, share = self.candidates.sensitivity, self.candidates.share
        return [
            LayerSensitivity(
                e.name, e.kind, errors.get(e.name), share([e.name]), e.name in self.plan.kept
            )
            for e in self._converter.layers
        ]

    def _learn(self, failures: Sequence[Finding]) -> None:
        """Measure on the worst failures too. An unseen seed's are used only if no others are."""
        places = self._retest.places(failures)
        pairs = sorted(zip(failures, places, strict=True), key=lambda p: -(p[0].margin or BROKEN))
        chosen = ([each for each in pairs if each[1] not in self.unseen] or pairs)[:_NEW_FINDINGS]
        self.unseen = sorted(set(self.unseen) - {place for _, place in chosen})
        rows = [{n: values[None] for n, values in each.inputs.items()} for each, _ in chosen]
        self._found += self._probe.feeds(rows)
        self.candidates.measure_on(self._seeds, self._found[-_MEASURED_FINDINGS:])

    def _in_range(self, plan: Plan) -> Plan:
        """Keep the layers that are known to overflow, or nearly."""
        names = self._converter.out_of_range([*self._seeds, *self._found[-_MEASURED_FINDINGS:]])
        return replace(
            plan, kept=plan.kept.union(self.candidates.affordable(sorted(names), plan.kept))
        )

    def _best(self, plans: Sequence[Plan]) -> Plan:
        """Give the first plan, unless another is clearly more exact."""
        best = min(each_in_phase("Trying recipes", plans), key=self.candidates.error)
        is_better = self.candidates.error(best) < _WORTH_CHANGING * self.candidates.error(plans[0])
        return best if is_better else plans[0]

    def _refined(self, plan: Plan, outcome: Outcome) -> Plan | None:
        """Give the next plan to test, or None if none is left that would be more exact."""
        error_of, error = self.candidates.error, self.candidates.error(plan)
        if (wider := self._in_range(plan)) != plan:
            return wider
        goal, worst = self._retest.min_margin, outcome.margin
        step = _ROOM * goal / worst if goal and worst else _LEAST_STEP
        wanted = min(error, 1) * min(max(step, _LARGEST_STEP), _LEAST_STEP)
        if self._converter.is_calibrated:
            plan = self._best([plan, replace(plan, covers_findings=not plan.covers_findings)])
        if error_of(plan) > wanted:
            plan = self.candidates.cheapest(plan, wanted)
        if error_of(plan) < _WORTH_CHANGING * error:
            return plan
        costly = [replace(plan, recipe=recipe) for recipe in self._converter.costly_recipes]
        return next((each for each in costly if error_of(each) < _WORTH_CHANGING * error), None)
