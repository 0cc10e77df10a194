"""Open the campaign that a new one is held to, and refuse one that cannot be compared with it."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corpus.schema import RowFormat
from fuzzer.campaign.compatibility import baseline_terms, first_difference
from fuzzer.campaign.recoding import lost_categories, recoded, shared_categories, with_categories_of
from fuzzer.campaign.stored import open_store
from fuzzer.errors import InputError
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.traits import Traits
from fuzzer.options.types import PathLike
from fuzzer.record import Record
from fuzzer.record.settings import Budget, Settings
from fuzzer.reporting.baseline.standing import Standing
from fuzzer.reporting.baseline.verdict import Reference
from fuzzer.reporting.wording import listing
from mutators.device import Batch, row_count
from mutators.domain import Domain, TableDomain

_LEAST_SHARED = 0.9  # With fewer, each seed has another part of the executions.
_DOMAIN_OPTIONS = {"low": "range", "high": "range", "frozen": "frozen inputs"}
_LONGEST_VALUE = 60
_MOST_LOST = 5


class Baseline:
    def __init__(self, directory: PathLike, settings: Settings, traits: Traits) -> None:
        self._directory, self._traits = str(directory), traits
        if not traits.has_findings:
            raise InputError(
                "--baseline compares findings, and --objective coverage has none. Remove it, or "
                "compare two models with `fuzz coverage --compare`."
            )
        try:
            with open_store(directory) as store:
                self._record = record = Record.of(store)
                if record.excerpt:
                    raise InputError(f"{directory} holds only findings: name a whole campaign.")
                self._standing = Standing.of(store, record, store.findings())
                self._seeds, self._labels = store.seeds(), store.array("labels")
        except InputError as error:
            raise InputError(f"--baseline: {error}") from error
        if record.head_start:
            raise InputError(
                f"The baseline {directory} began with another campaign's corpus, so its executions "
                "do not tell how long it searched. Make a baseline from the seeds alone."
            )
        stored, now = baseline_terms(record.settings), baseline_terms(settings)
        if option := first_difference(now, stored):
            self._require_same(option, stored[option], now[option])
        if record.seeds_mutated < record.seeds:
            raise InputError(
                f"The baseline {directory} ended before it mutated every seed. Continue it with: "
                f"fuzz resume {shlex.quote(self._directory)} --time 1m"
            )
        self.varies_sizes = bool(record.sizes.axes)
        reference = record.baseline_reference
        self.drawn_with: int = reference["drawn_with"] if reference else record.settings.seed

    def budget(self, findings: int | None) -> Budget:
        """Return the budget of a campaign that is given none."""
        if self._standing.is_finished:  # It needed less than it was given; the new one may not.
            return replace(self._record.budget, findings=findings)
        return Budget(None, self._standing.executions, findings)

    def applied_to(self, context: ObjectiveContext) -> ObjectiveContext:
        """Give `context` the baseline's tolerances, as a worse model would calibrate wider ones."""
        domain = context.domain
        self._require_same("number of inputs", len(self._record.domain), len(domain.inputs))
        earlier = list(self._record.domain)
        for n, (old, new) in enumerate(
            zip(Domain.from_json(earlier).inputs, domain.inputs, strict=True)
        ):
            if isinstance(old, TableDomain) and isinstance(new, TableDomain):
                earlier[n] = _as_stored(Domain([self._in_new_codes(old, new)]))[0]
        self._rows = self._paired(context)
        for stored, space in zip(earlier, _as_stored(domain), strict=True):
            for key in (key for key in space if key in stored and key not in ("name", "source")):
                what = f"{_DOMAIN_OPTIONS.get(key, key)} for {space['name']}"
                self._require_same(what, *(_shown(each, key) for each in (stored, space)))
        tolerances = {
            key: values
            for key, values in self._record.calibration.items()
            if key.startswith("tolerance ")
        }
        return replace(context, calibration=context.calibration | tolerances)

    def reference(self, context: ObjectiveContext) -> Reference:
        """Return what the new campaign keeps of the baseline. `context` is calibrated."""
        names = self._record.calibration.get("names", ())
        names = dict(zip(names, context.calibration.get("names", ()), strict=True))
        standing = self._standing.renamed({c: _renamed(c, names) for c in self._standing.firsts})
        traits = self._traits
        return Reference(
            self._directory,
            standing.renumbered(self._rows),
            sorted(set(range(row_count(context.seeds))) - set(self._rows.values())),
            traits.compares_outputs or (not traits.judges_finiteness and bool(standing.firsts)),
            self.drawn_with,
        )

    def _in_new_codes(self, old: TableDomain, new: TableDomain) -> TableDomain:
        """Recode the baseline's seeds and table. The new one may have more categories."""
        for column in shared_categories(old, new):
            if lost := lost_categories(old.features[column], new.features[column]):
                raise InputError(
                    f"The baseline {self._directory} also searched {listing(lost, _MOST_LOST)} in "
                    f"{old.features[column].name!r}. Give the same --spec, or make a new baseline."
                )
        self._seeds = self._seeds | {old.name: recoded(self._seeds[old.name], old, new)}
        return with_categories_of(old, new)

    def _paired(self, context: ObjectiveContext) -> dict[int, int]:
        """Find the new row of each of the baseline's seeds that is still there."""
        labels = self._labels, context.labels
        if not self._traits.uses_labels:
            labels = None, None
        self._require_same("use of labels", *("no" if each is None else "yes" for each in labels))
        places = defaultdict(list)
        for row, content in enumerate(_contents(context.seeds, labels[1])):
            places[content].append(row)
        stored = enumerate(_contents(self._seeds, labels[0]))
        rows = {row: places[content].pop() for row, content in stored if places[content]}
        counts = self._record.seeds, row_count(context.seeds)
        if len(rows) < _LEAST_SHARED * max(counts):
            raise InputError(
                f"The baseline {self._directory} has other seeds or labels: {len(rows):,} of its "
                f"{counts[0]:,} are among these {counts[1]:,}. Give the same --seeds and scaling, "
                "or make a new baseline."
            )
        return rows

    def _require_same(self, what: str, stored: Any, now: Any) -> None:
        if stored != now:
            values = f": {stored} there, and {now} here"
            if len(values) >= 2 * _LONGEST_VALUE:
                values = ""
            raise InputError(
                f"The baseline {self._directory} differs in its {what}{values}. "
                "Give the same options, or make a new baseline."
            )


def _as_stored(domain: Domain) -> list[dict[str, Any]]:
    return json.loads(json.dumps(domain.to_json()))


def _shown(space: Mapping[str, Any], key: str) -> Any:
    return f"{space['low']} to {space['high']}" if key in ("low", "high") else space[key]


def _contents(seeds: Batch, labels: np.ndarray | None) -> Iterator[tuple[bytes, str]]:
    names: Sequence[Any] = [None] * row_count(seeds) if labels is None else labels.tolist()
    return zip(RowFormat.of(seeds).pack(seeds), map(str, names), strict=True)


def _renamed(cause: str, names: Mapping[str, str]) -> str:
    """Put the new models' names in a cause, since each version's file may have its own."""
    what, colon, who = cause.partition(": ")
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return what + colon + re.sub(pattern, lambda match: names[match[0]], who) if names else cause
