"""Put a repaired model to a campaign's own test: its findings again, and then a fresh search."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.campaign.lifecycle import Campaign
from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.request import Request
from fuzzer.inputs.code import objects_by_name
from fuzzer.objectives.registry import definition_of
from fuzzer.options.run import RunOptions
from fuzzer.outputs.measures import OVERTURNED_LEAD
from fuzzer.processes.phases import phase
from fuzzer.processes.scratch import Scratch
from fuzzer.record import Record
from fuzzer.record.settings import DEFAULT_SECONDS, Budget, Settings
from fuzzer.reporting.doubts import unjudged_line
from fuzzer.reporting.live import Silent
from fuzzer.reporting.results import Summary
from fuzzer.triage.sizes import OtherSizes


@dataclass(frozen=True)
class Outcome:
    failures: list[Finding]
    """The old findings that still fail, and the new ones."""
    margin: float | None = None
    """The worst that was seen, even if it is within the goal."""
    executions: int = 0
    proved: bool = False
    doubts: list[str] = field(default_factory=list)
    """The reasons for which no failure would be no answer."""


class Retest:
    def __init__(self, store: Store, overrides: Overrides, seconds: float) -> None:
        """`seconds` is for all the searches together."""
        self.store, self._overrides, self.seconds = store, overrides, seconds
        self.campaign = StoredCampaign(store, overrides)
        self.campaign.require_originals()
        self.settings: Settings = self.campaign.settings
        """What a candidate is tested under. A repair may change the goal and the precision."""
        self.findings = store.findings()
        self._random_seeds = count(self.settings.seed + 1)

    @property
    def budget(self) -> Budget:
        """The campaign's own. One that ended early is not held to all that it was allowed."""
        record = self.campaign.record
        seconds = min(record.budget.seconds or math.inf, max(record.seconds, DEFAULT_SECONDS))
        return Budget(seconds, record.budget.executions)

    def judge_of(self, candidate: Any, settings: Settings | None = None) -> OtherSizes:
        """Open a candidate, if any, in place of the twin or, if there is none, of the model."""
        overrides = self._overrides
        if candidate is not None and self.campaign.record.against:
            overrides = replace(overrides, against=[candidate])
        elif candidate is not None:
            overrides = replace(overrides, model=candidate)
        stored = StoredCampaign(self.store, overrides)
        stored.settings = settings or self.settings
        return stored.to_replay()

    def places(self, findings: Sequence[Finding]) -> list[int]:
        """Give the place of each finding's seed among those that the store holds."""
        return np.searchsorted(self.store.seed_numbers(), [each.seed for each in findings]).tolist()

    def failing(self, judge: OtherSizes, findings: Sequence[Finding]) -> list[Finding]:
        """Give the findings that still fail, each as it fails now."""
        sites = map(judge.site, (each.size for each in findings), self.places(findings))
        causes = (
            at.replayer.replay(each, at.place) for each, at in zip(findings, sites, strict=True)
        )
        return [
            replace(finding, cause=now[0].name, details=now[0].details)
            for finding, now in zip(findings, causes, strict=True)
            if now
        ]

    def test(self, candidate: Any, *, to_the_end: bool = False) -> Outcome:
        """Replay, and search. The first failure ends the test, unless it goes on `to_the_end`."""
        with phase("Replaying the findings"):
            judge = self.judge_of(candidate)
            old = self.failing(judge, self.findings)
        if old and not to_the_end:
            return Outcome(old, worst_margin(old))
        if self.seconds <= 0:
            return Outcome(
                old, worst_margin(old), doubts=["--time left nothing for a fresh search."]
            )
        with Scratch() as folder, Campaign.create(self._request(candidate, folder)) as fresh:
            summary = self._search(fresh, None if to_the_end else 1)
            doubts = self._doubts(summary, Record.of(fresh.store))
        doubts = [*doubts, *map(unjudged_line, judge.unjudged.items())]
        failures = list(
            {(each.seed, each.cause): each for each in (*old, *summary.findings)}.values()
        )
        is_proved = not failures and summary.seeds.proved == summary.seeds.total
        leads = (
            size for name, size in summary.largest_differences.items() if OVERTURNED_LEAD in name
        )
        margin = worst_margin(failures) if failures else max(leads, default=None)
        return Outcome(failures, margin, summary.executions, is_proved, doubts)

    def _request(self, candidate: Any, folder: Path) -> Request:
        """Ask for a campaign with the same seeds, domain and settings, and no head start."""
        settings, is_compared = self.settings, bool(self.campaign.record.against)
        options = RunOptions(
            candidate,
            objective=settings.objective,
            seeds=self.store.directory,
            against=[candidate] if is_compared else (),
            trust=self._overrides.trust,
            out=folder / "campaign",
        )
        request = Request.of(options, definition_of(settings.objective, {}))
        names = request.settings.objective_options.against
        asked = replace(settings.objective_options, against=names)
        return replace(
            request,
            source=self.campaign.model.source if is_compared else request.source,
            settings=replace(
                settings, objective_options=asked, seed=next(self._random_seeds), guidance=True
            ),
            objects=objects_by_name(self._overrides.parts),
            inherits=False,
        )

    def _search(self, fresh: Campaign, findings: int | None) -> Summary:
        """Spend the campaign's budget, and go on if that gave fewer executions than it had."""
        started, budget, least = time.monotonic(), self.budget, self.campaign.record.executions
        first = Budget(min(budget.seconds or math.inf, self.seconds), budget.executions, findings)
        with phase("Searching the repaired model"):
            summary = replace(fresh, budget=first).search(Silent())
            if Record.of(fresh.store).ended_by == "time" and summary.executions < least:
                rest = Budget(None if self.seconds == math.inf else self.seconds, least, findings)
                summary = replace(fresh, budget=rest).search(Silent())
        self.seconds -= time.monotonic() - started
        if Record.of(fresh.store).ended_by == "signal":
            raise KeyboardInterrupt
        return summary

    def _doubts(self, summary: Summary, record: Record) -> list[str]:
        least, seconds = self.campaign.record.executions, self.budget.seconds or 0
        if record.ended_by == "time" and (summary.executions < least or summary.seconds < seconds):
            return [
                f"--time ended the fresh search after {summary.executions:,} executions in "
                f"{summary.seconds:.0f} s, and it needs the campaign's budget. Give more."
            ]
        return summary.doubts


def worst_margin(findings: Sequence[Finding]) -> float | None:
    return max((each.margin for each in findings if each.margin is not None), default=None)
