"""A campaign's findings by cause: a few in full, more in a list, and a count of the rest."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from corpus.schema import PARTNER, Finding
from fuzzer.inputs.resizing import Resizer
from fuzzer.inputs.sizes import Axis
from fuzzer.reporting.explanation import (
    EXPLAINED,
    answer_text,
    blame_lines,
    condition_lines,
    effect_lines,
)
from fuzzer.reporting.pages.inputs import InputView, input_views
from fuzzer.reporting.pages.pictures import Picture
from fuzzer.reporting.results import Summary, fails_unchanged
from fuzzer.reporting.text import by_cause, intricacy
from mutators.device import Batch
from mutators.domain import Domain

_MOST_CAUSES = 60
_LEAST_EXAMPLES, _MOST_EXAMPLES, _EXAMPLES_PER_CAUSE = 4, 15, 3
_MOST_VALUES = 1_200_000
"""In all examples together, so that large pictures keep a page small and quick."""
_MOST_LISTED, _LISTED_PER_CAUSE = 300, 50
_LONGEST_DETAIL = 400


@dataclass(frozen=True)
class Example:
    finding: Finding
    inputs: list[InputView]
    answers: list[tuple[str, str, float | None]]
    """Who says what, and how surely."""
    remarks: list[str]
    other_details: dict[str, str]
    """Those that no sentence covers, as a user's own objective may give."""


@dataclass(frozen=True)
class Group:
    cause: str
    findings: list[Finding]
    """The worst first, or if they are not ranked, the simplest."""
    examples: list[Example]
    listed: list[Finding]
    unchanged: int
    """How many seeds fail as they are."""

    @cached_property
    def details(self) -> dict[str, Any]:
        return self.findings[0].details

    @cached_property
    def effect(self) -> str:
        """The margin is left out, as the first finding's need not be the largest."""
        lines = list(effect_lines(self.details))[: 1 if "answers" in self.details else None]
        return " ".join([*lines, *condition_lines(self.details)])

    @cached_property
    def margin(self) -> float:
        return max(finding.margin or 0 for finding in self.findings)

    @cached_property
    def thumbnail(self) -> Picture | None:
        views = self.examples[0].inputs if self.examples else []
        return next((p for view in views for p in view.pictures if p.title != "Seed"), None)


def cause_groups(
    summary: Summary, domain: Domain, axes: Sequence[Axis], seed_of: Callable[[int], Batch]
) -> tuple[list[Group], int]:
    """Return the causes that break the most seeds, and how many causes there are in all."""
    causes = sorted(by_cause(summary.findings).items(), key=lambda each: -len(each[1]))
    shown, groups = causes[:_MOST_CAUSES], []
    size = sum(space.size for space in domain.inputs)
    room = min(_MOST_EXAMPLES, max(_LEAST_EXAMPLES, _MOST_VALUES // size))
    for place, (cause, findings) in enumerate(shown):
        if not summary.ranked:
            findings.sort(key=intricacy)
        full = min(_EXAMPLES_PER_CAUSE, room // len(shown) + (place < room % len(shown)))
        examples = [_example(each, domain, axes, seed_of(each.seed)) for each in findings[:full]]
        listed = findings[full:][: min(_LISTED_PER_CAUSE, _MOST_LISTED // len(shown))]
        unchanged = sum(fails_unchanged(each, summary.seeds.total) for each in findings)
        groups.append(Group(cause, findings, examples, listed, unchanged))
    return groups, len(causes)


def _example(finding: Finding, domain: Domain, axes: Sequence[Axis], seed: Batch) -> Example:
    resize = Resizer(domain, axes, finding.size)
    domain, seed = resize.domain, resize.one(seed)
    details, versions = finding.details, {"Seed": seed, "Finding": finding.inputs}
    if PARTNER in finding.related:
        versions["Its partner"] = finding.related[PARTNER]
    answers = [
        (
            "finding" if each["of"] == "input" else each["of"],
            answer_text(each),
            each.get("probability"),
        )
        for each in details.get("answers", ())
    ]
    # The first line of a difference says what the answers do.
    remarks = [*effect_lines(details), *blame_lines(details)][bool(answers) :]
    others = {
        key: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_DETAIL]
        for key, value in details.items()
        if key not in EXPLAINED
    }
    return Example(finding, input_views(domain, versions), answers, remarks, others)
