"""Join campaigns on one model and objective into a new one."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from corpus.entries import NO_ENTRY, Entries
from corpus.merging import Union
from corpus.schema import Finding, RowFormat
from corpus.store import DATABASE, Store, StoreError
from fuzzer.campaign.compatibility import first_difference, merge_terms
from fuzzer.campaign.page import write_report
from fuzzer.campaign.search_totals import joint_totals, searches_in
from fuzzer.campaign.stored import open_store
from fuzzer.campaign.summary import summarise
from fuzzer.engine.finding_index import precedence, unused_id
from fuzzer.engine.progress import largest_of
from fuzzer.engine.tasks import SEED_STAGE
from fuzzer.errors import InputError, as_input_error, reason
from fuzzer.inputs.sizes import Sizes
from fuzzer.options.types import PathLike
from fuzzer.processes.scratch import Scratch
from fuzzer.record import Ending, Record
from fuzzer.record.models import ModelEntry, ModelFile
from fuzzer.record.settings import Budget, Resources
from fuzzer.reporting.doubts import is_cut_short
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.results import Summary
from fuzzer.targets.batching import joined_rows
from mutators.device import take_rows

_HINTS = {
    "domain": " Where a default comes from the seeds, give it with --range, --epsilon or --spec.",
    "calibration": " Where a default comes from the seeds, give it with --tolerance or --profile.",
}
_SEEDS_PER_STEP = 4096


def merge_campaigns(folder: Path, directories: Sequence[PathLike]) -> Summary:
    if not directories:
        raise InputError("Nothing to merge. Name the new folder, and then the campaigns.")
    with as_input_error(f"{folder} cannot be used", "Choose another folder.", OSError):
        if (folder / DATABASE).exists():
            raise InputError(f"{folder} already holds a campaign. Name a new folder first.")
    with ExitStack() as stack:
        unique = {Path(each).resolve(): each for each in directories}
        stores = [stack.enter_context(open_store(each)) for each in unique.values()]
        records = list(map(Record.of, stores))
        _require_alike(records, list(map(str, unique.values())))
        merger, problem = _Merger(stores, records), f"{folder} cannot be written"
        try:
            with as_input_error(problem, "Choose another folder.", OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with Scratch(folder) as draft:
                    merger.write(draft, folder)
                    (draft / DATABASE).replace(folder / DATABASE)
        except StoreError as error:  # Its own message is about the draft.
            cause = reason(error.__cause__ or error)
            raise InputError(f"{problem}: {cause}. The campaigns are as they were.") from error
    with open_store(folder) as store:
        summary = summarise(store)
        warnings = [*summary.warnings, *merger.repeats()]
        return replace(summary, report=write_report(store, summary), warnings=warnings)


def _require_alike(records: Sequence[Record], names: Sequence[str]) -> None:
    first = merge_terms(records[0])
    for record, name in zip(records, names, strict=True):
        if record.excerpt:
            raise InputError(f"{name} holds only findings. Name the whole campaign.")
        if record.corpus_size < record.seeds:
            raise InputError(f"{name} has not yet run all its seeds. Resume it first.")
        if what := first_difference(merge_terms(record), first):
            raise InputError(
                f"{name} has another {what} than {names[0]}, so they cannot be merged. "
                f"Merge campaigns that agree in it.{_HINTS.get(what, '')}"
            )


class _Merger:
    def __init__(self, stores: Sequence[Store], records: Sequence[Record]) -> None:
        self._stores, self._records = stores, records
        self._places: list[np.ndarray] = []
        """For each campaign, the row that each of its seeds has in the union."""
        self._fresh: list[np.ndarray] = []
        """For each campaign, which of its seeds no earlier one has."""
        self._searches: list[dict[str, Any]] = []
        known: dict[tuple[bytes, int], int] = {}
        batches = []
        for store, record in zip(stores, self._records, strict=True):
            seeds, copies, first = store.seeds(), Counter[bytes](), len(known)
            places, whole = [], hashlib.sha256()
            for row in RowFormat.of(seeds).pack(seeds):
                copies[digest := hashlib.sha256(row).digest()] += 1
                places.append(known.setdefault((digest, copies[digest]), len(known)))
                whole.update(digest)
            self._searches.append(searches_in(record, whole.hexdigest()))
            self._places.append(np.array(places))
            self._fresh.append(self._places[-1] >= first)
            batches.append(take_rows(seeds, self._fresh[-1]))
        self._seeds, self._count = joined_rows(batches), len(known)

    def write(self, draft: Path, folder: Path) -> None:
        """Write the merged campaign in `draft`, with paths that hold once it is in `folder`."""
        record, seeds = self._joint_record(folder), self._seed_entries()
        # Under a criterion, only an equal vector is sure to cover nothing more.
        threshold = 0.0 if record.settings.criterion else min(r.threshold for r in self._records)
        union, findings = Union(seeds, threshold), list[Finding]()
        with Store.create(draft, self._seeds, record.to_json(), self._labels()) as new:
            new.commit({}, entries=seeds)
            for store, places in zip(self._stores, self._places, strict=True):
                ids: dict[int, int] = {}
                new.commit({}, entries=union.joined(store.entries(), places, ids))
                findings += [_moved(each, places, ids) for each in store.findings()]
            state, coverage = self._state(record.stages), record.coverage
            if coverage and "cells" in state:
                covered, by_seeds = np.unpackbits(state["cells"], axis=1).sum(axis=1).tolist()
                coverage = coverage | {"covered": covered, "by_seeds": by_seeds}
            merged = replace(
                record,
                steps=max(record.steps, union.steps),
                corpus_size=union.size,
                seeds_mutated=int(state["mutated"]),
                coverage=coverage,
            )
            new.commit(merged.changes_from(record), state, findings=_best(findings, record.ranked))

    def repeats(self) -> Iterator[str]:
        first_in: dict[str, Path] = {}
        for store, searches in zip(self._stores, self._searches, strict=True):
            if earlier := next(filter(None, map(first_in.get, searches)), None):
                yield (
                    f"{store.name} repeats a search of {earlier}, which is counted once. "
                    "To search more, give each campaign its own --seed."
                )
            first_in = dict.fromkeys(searches, store.name) | first_in

    def _seed_entries(self) -> list[Entries]:
        vectors, distances = [], []
        for store, fresh in zip(self._stores, self._fresh, strict=True):
            batches = list(takewhile(lambda each: each.parents[0] == NO_ENTRY, store.entries()))
            vectors.append(np.concatenate([each.vectors for each in batches])[fresh])
            distances.append(np.concatenate([each.distances for each in batches])[fresh])
        rows, parents = np.arange(self._count), np.full(self._count, NO_ENTRY)
        columns = np.concatenate(vectors), np.concatenate(distances)
        whole = Entries(0, SEED_STAGE, rows, parents, {}, *columns, rows)
        return [
            replace(whole.only(slice(start, start + _SEEDS_PER_STEP)), step=step)
            for step, start in enumerate(range(0, self._count, _SEEDS_PER_STEP))
        ]

    def _labels(self) -> dict[str, np.ndarray]:
        given = [store.array("labels") for store in self._stores]
        if not (known := [each for each in given if each is not None]):
            return {}
        if len(known) == len(given):
            labels = np.concatenate([k[fresh] for k, fresh in zip(known, self._fresh, strict=True)])
            if all(np.array_equal(labels[p], k) for p, k in zip(self._places, known, strict=True)):
                return {"labels": labels}
        raise InputError("The campaigns label their seeds differently. Merge those that agree.")

    def _joint_record(self, folder: Path) -> Record:
        """Join the records. A merge earns no pass that its parts have not."""
        records, first, store = self._records, self._records[0], self._stores[0]
        totals = joint_totals(self._searches)
        return replace(
            first,
            **totals,
            model=_model_in(folder, first.model, store),
            against=[_model_in(folder, each, store) for each in first.against],
            settings=first.settings.with_code_at(store.directory.resolve().joinpath),
            budget=Budget(None, totals["executions"]),
            resources=_strictest([each.resources for each in records]),
            needs_trust=any(each.needs_trust for each in records),
            sizes=Sizes.joined([each.sizes for each in records]),
            inherited=0,
            head_start=True,
            baseline_reference=None,
            baseline=None,
            seeds=self._count,
            seeds_wrong=int(self._any("wrong").sum()),
            accuracy=first.accuracy if self._count == first.seeds else None,
            # A step's number seeds its randomness, so a resume must begin past them all.
            steps=sum(each.steps for each in records),
            inputs_tried=self._count + max(each.inputs_tried - each.seeds for each in records),
            ended_by=_joint_ending(records),
            sweep=None,
            largest_differences=largest_of(each.largest_differences for each in records),
            seed_differences=first.seed_differences if self._count == first.seeds else {},
            uncompared=list(dict.fromkeys(name for each in records for name in each.uncompared)),
            accidents={k: v for each in records for k, v in each.accidents.items()},
            fatal=any(each.fatal for each in records),
            covers=next((each.covers for each in records if each.covers), None),
            false_proof=self._has_false_proof,
        )

    def _state(self, stages: dict[str, int]) -> dict[str, np.ndarray]:
        """Join what is known of each seed. How best to search is learnt again."""
        bandit = np.zeros((4, len(stages)))
        bandit[-1] = list(stages.values())
        is_open = np.ones((self._count, len(self._records[0].goals)), bool)
        is_mutated = np.zeros(self._count + 1, bool)
        for store, record, places in zip(self._stores, self._records, self._places, strict=True):
            is_open[places] &= store.array("open")
            is_mutated[places[: record.seeds_mutated]] = True
        state = {
            "bandit": bandit,
            "open": is_open,
            "mutated": np.array(is_mutated.argmin()),
            "proved": self._proved(),
            "wrong": self._any("wrong"),
        }
        covered = [each for store in self._stores if (each := store.array("cells")) is not None]
        return state | ({"cells": np.bitwise_or.reduce(covered)} if covered else {})

    @property
    def _has_false_proof(self) -> bool:
        return any(record.false_proof for record in self._records)

    def _proved(self) -> np.ndarray:
        """Mark the proved seeds. One part's `covers` must not vouch for proofs that have none."""
        if self._has_false_proof:
            return np.zeros(self._count, bool)
        return self._any("proved", only_covered=any(each.covers for each in self._records))

    def _any(self, key: str, only_covered: bool = False) -> np.ndarray:
        marks = np.zeros(self._count, bool)
        for store, record, places in zip(self._stores, self._records, self._places, strict=True):
            if (own := store.array(key)) is not None and (record.covers or not only_covered):
                marks[places] |= own
        return marks


def _model_in(folder: Path, entry: ModelEntry, store: Store) -> ModelEntry:
    """Give a model paths from the new folder, and a copy there if `store` keeps one."""
    file = entry.file
    path, is_same = file.locate(store.directory) if file else (None, False)
    if not (file and path and is_same):
        return entry
    if file.is_kept(store, path):
        path = _copied(path, file, folder)
    return replace(entry, file=ModelFile.of(path, file.attribute, file.companions, folder))


def _copied(path: Path, file: ModelFile, folder: Path) -> Path:
    """Copy a model into the new campaign's folder, where no file of the user's makes way for it."""
    if path.is_dir() or file.companions or file.attribute:
        raise InputError(f"{path} is a model in several files, inside a zip file. Unzip it first.")
    if not (copy := folder / path.name).exists():
        with drafted(copy) as draft:
            shutil.copyfile(path, draft)
    if not file.matches(copy):
        raise InputError(f"{copy} exists, and is another model. Choose another folder.")
    return copy


def _joint_ending(records: Sequence[Record]) -> Ending:
    if any(map(is_cut_short, records)):
        return "signal"
    is_by_clock = all(each.ended_by in ("time", "signal", None) for each in records)
    return "time" if is_by_clock else "executions"


def _strictest(resources: Sequence[Resources]) -> Resources:
    """Take the lowest limits, under which whatever hung or outgrew a higher one still replays."""
    return replace(
        resources[0],
        timeout=min((each.timeout for each in resources if each.timeout), default=None),
        max_memory=min((each.max_memory for each in resources if each.max_memory), default=None),
    )


def _moved(finding: Finding, places: np.ndarray, ids: dict[int, int]) -> Finding:
    seed = int(places[finding.seed])
    parent = None if finding.parent is None else ids.get(finding.parent, seed)
    return replace(finding, seed=seed, parent=parent)


def _best(findings: Sequence[Finding], by_margin: bool) -> list[Finding]:
    """Keep the best finding for each seed and cause, dated when any campaign first found it."""
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.seed, finding.cause), []).append(finding)
    kept: dict[str, Finding] = {}
    for group in groups.values():
        best = min(group, key=lambda each: precedence(each, by_margin))
        first = min(group, key=lambda each: each.executions)
        name = unused_id(group[0].id.partition("-")[0], kept)
        kept[name] = replace(best, id=name, executions=first.executions, seconds=first.seconds)
    return list(kept.values())
