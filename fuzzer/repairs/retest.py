"""Put a repaired model to a campaign's own test: its findings again, and then a fresh search."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.lifecycle import Campaign
from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.request import Request
from fuzzer.engine.provers import provers_for
from fuzzer.errors import InputError
from fuzzer.inputs.code import objects_by_name
from fuzzer.loading.source import Source
from fuzzer.objectives.registry import definition_of
from fuzzer.options.run import RunOptions
from fuzzer.outputs.measures import OVERTURNED_LEAD
from fuzzer.processes.phases import phase
from fuzzer.processes.scratch import Scratch
from fuzzer.record import Record
from fuzzer.record.settings import DEFAULT_SECONDS, Budget
from fuzzer.reporting.doubts import unjudged_line
from fuzzer.reporting.live import Silent
from fuzzer.reporting.results import Summary
from fuzzer.triage.sizes import OtherSizes


@dataclass(frozen=True)
class Outcome:
    failures: Sequence[Finding]
    """The old findings that still fail, and the new ones."""
    margin: float | None = None
    """The worst that was seen, even if it is within the goal."""
    executions: int = 0
    proved: bool = False
    doubts: Sequence[str] = ()
    """The reasons for which no failure would be no answer."""


class Retest:
    """A candidate is a path or an object. It takes the place of the twin, of the model in its
    lower precision, or of the model itself."""

    def __init__(self, store: Store, overrides: Overrides, seconds: float) -> None:
        self.store, self._overrides = store, overrides
        self.seconds = seconds
        """What is left for all the searches together."""
        self.campaign = StoredCampaign(store, overrides)
        self.campaign.require_originals()
        self.record, self.findings = self.campaign.record, store.findings()
        self.min_margin = self.record.settings.objective_options.min_margin
        """The goal, which a repair may change."""
        self._random_seeds = count(self.record.settings.seed + 1)

    @property
    def is_about_a_conversion(self) -> bool:
        in_float32 = any(each.details.get("float32_fails_too") for each in self.findings)
        return bool(self.record.against or (self.record.settings.precision and not in_float32))

    def test(self, candidate: Any, *, to_the_end: bool = False) -> Outcome:
        """Replay, and search. The first failure ends the test, unless it goes on `to_the_end`."""
        with phase("Replaying the findings", hides_inner=True):
            judge = self.judge_of(candidate, self.min_margin)
            old = self._failing(judge)
        if old and not to_the_end:
            return Outcome(old, worst_margin(old))
        if self.seconds <= 0:
            return Outcome(old, worst_margin(old), doubts=["--time left none for a fresh search."])
        with (
            phase("Searching the repaired model", hides_inner=True),
            Scratch() as folder,
            Campaign.create(self._request(candidate, folder)) as fresh,
        ):
            summary = self._search(_with_a_prover(fresh), None if to_the_end else 1)
            doubts = self._doubts(summary, Record.of(fresh.store))
        broken = {each.seed for each in summary.findings}
        failures = [*summary.findings, *(each for each in old if each.seed not in broken)]
        leads = (v for name, v in summary.largest_differences.items() if OVERTURNED_LEAD in name)
        return Outcome(
            failures,
            worst_margin(failures) if failures else max(leads, default=None),
            summary.executions,
            not failures and summary.seeds.proved == summary.seeds.total,
            [*doubts, *map(unjudged_line, judge.unjudged.items())],
        )

    def judge_of(self, candidate: Any, min_margin: float | None) -> OtherSizes:
        """Open what replays inputs on a candidate or, for None, on the campaign's own models."""
        stored = StoredCampaign(self.store, self._with(candidate))
        asked = replace(stored.settings.objective_options, min_margin=min_margin)
        stored.settings = replace(stored.settings, objective_options=asked)
        return stored.to_replay()

    def places(self, findings: Sequence[Finding]) -> list[int]:
        """Give the place of each finding's seed among those that the store holds."""
        return np.searchsorted(self.store.seed_numbers(), [each.seed for each in findings]).tolist()

    def _with(self, candidate: Any) -> Overrides:
        overrides = self._overrides
        if candidate is None:
            return overrides
        if self.record.against:
            return replace(overrides, against=[candidate])
        if self.is_about_a_conversion:
            execution = replace(overrides.execution, converted=Source.of(candidate))
            return replace(overrides, execution=execution)
        return replace(overrides, model=candidate)

    def _failing(self, judge: OtherSizes) -> list[Finding]:
        """Give the campaign's findings that still fail, each as it fails now."""
        failing = []
        for finding, place in zip(self.findings, self.places(self.findings), strict=True):
            site = judge.site(finding.size, place)
            for cause in site.replayer.replay(finding, site.place)[:1]:
                failing.append(replace(finding, cause=cause.name, details=cause.details))
        return failing

    def _request(self, candidate: Any, folder: Path) -> Request:
        """Ask for a campaign with the same seeds, domain and settings, and no head start."""
        settings, overrides = self.campaign.settings, self._with(candidate)
        options = RunOptions(
            candidate,
            objective=settings.objective,
            seeds=self.store.directory,
            against=[candidate] if self.record.against else (),
            trust=overrides.trust,
            out=folder / "campaign",
        )
        request = Request.of(options, definition_of(settings.objective, {}))
        asked = replace(
            settings.objective_options,
            against=request.settings.objective_options.against,
            min_margin=self.min_margin,
        )
        seed = next(self._random_seeds)
        return replace(
            request,
            source=self.campaign.model.source if self.is_about_a_conversion else request.source,
            settings=replace(
                settings, objective_options=asked, seed=seed, guidance=True, oracles=()
            ),
            objects=objects_by_name(overrides.parts),
            execution=overrides.execution,
            inherits=False,
        )

    @property
    def _seconds_needed(self) -> float:
        """A campaign that ended early does not set all that it was allowed as the budget."""
        allowed = self.record.budget.seconds or math.inf
        return min(allowed, max(self.record.seconds, DEFAULT_SECONDS))

    def _search(self, fresh: Campaign, findings: int | None) -> Summary:
        """Spend the campaign's budget, and go on if that gave fewer executions than it had."""
        started, least = time.monotonic(), self.record.executions
        seconds = min(self._seconds_needed, self.seconds)
        budget = Budget(seconds, self.record.budget.executions, findings)
        summary = replace(fresh, budget=budget).search(Silent())
        if Record.of(fresh.store).ended_by == "time" and summary.executions < least:
            budget = Budget(None if self.seconds == math.inf else self.seconds, least, findings)
            summary = replace(fresh, budget=budget).search(Silent())
        self.seconds -= time.monotonic() - started
        if Record.of(fresh.store).ended_by == "signal":
            raise KeyboardInterrupt
        return summary

    def _doubts(self, summary: Summary, record: Record) -> list[str]:
        is_short = summary.executions < self.record.executions
        if record.ended_by == "time" and (is_short or summary.seconds < self._seconds_needed * 0.9):
            return [
                f"--time ended the fresh search after {summary.executions:,} executions in "
                f"{summary.seconds:.0f} s, short of the campaign's own budget. Give more."
            ]
        return summary.doubts


def worst_margin(findings: Sequence[Finding]) -> float | None:
    return max((each.margin for each in findings if each.margin is not None), default=None)


def _with_a_prover(fresh: Campaign) -> Campaign:
    """Let a search for NaNs end as soon as it is proved that there are none, where it can be."""
    components = fresh.assembly.components
    with suppress(InputError):
        if components.traits.judges_finiteness:
            asking = replace(components, settings=replace(components.settings, oracles=["cert"]))
            return replace(fresh, provers=provers_for(asking))
    return fresh
