import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from corpus.entries import NO_ENTRY, Entries
from corpus.merging import Union
from corpus.schema import Finding, RowFormat
from corpus.store import DATABASE, Store, StoreError
from fuzzer.campaign.compatibility import require_alike
from fuzzer.campaign.page import write_report
from fuzzer.campaign.search_totals import joint_totals, searches_in
from fuzzer.campaign.stored import open_store
from fuzzer.campaign.summary import summarise
from fuzzer.engine.finding_index import rank_of, unused_id
from fuzzer.engine.progress import largest_of
from fuzzer.engine.settings import Budget, Settings
from fuzzer.engine.tasks import SEED_STAGE
from fuzzer.errors import InputError, as_input_error, reason
from fuzzer.options.types import PathLike
from fuzzer.processes.scratch import Scratch
from fuzzer.record.models import ModelFile
from fuzzer.reporting.baseline.verdict import REFERENCE, VERDICT
from fuzzer.reporting.doubts import is_cut_short
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.results import Summary
from fuzzer.targets.batching import joined_rows
from mutators.device import take_rows

_NOT_CARRIED = (REFERENCE, VERDICT, "inherited", "sweep", "row_format")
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
        require_alike(stores, list(map(str, unique.values())))
        merger, problem = _Merger(stores), f"{folder} cannot be written"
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


class _Merger:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores, self._metas = stores, [store.meta() for store in stores]
        self._places: list[np.ndarray] = []
        """For each campaign, the row that each of its seeds has in the union."""
        self._fresh: list[np.ndarray] = []
        """For each campaign, which of its seeds no earlier one has."""
        self._searches: list[dict[str, Any]] = []
        known: dict[tuple[bytes, int], int] = {}
        batches = []
        for store, meta in zip(stores, self._metas, strict=True):
            seeds, copies, first = store.seeds(), Counter[bytes](), len(known)
            places, whole = [], hashlib.sha256()
            for row in RowFormat.of(seeds).pack(seeds):
                copies[digest := hashlib.sha256(row).digest()] += 1
                places.append(known.setdefault((digest, copies[digest]), len(known)))
                whole.update(digest)
            self._searches.append(searches_in(meta, whole.hexdigest()))
            self._places.append(np.array(places))
            self._fresh.append(self._places[-1] >= first)
            batches.append(take_rows(seeds, self._fresh[-1]))
        self._seeds, self._count = joined_rows(batches), len(known)

    def write(self, draft: Path, folder: Path) -> None:
        """`folder` is where the campaign will be."""
        first, metas = self._metas[0], self._metas
        settings = Settings.from_json(first["settings"])
        seeds = self._seed_entries()
        # Under a criterion, only an equal vector is sure to cover nothing more.
        threshold = 0.0 if settings.criterion else min(meta["threshold"] for meta in metas)
        union, findings = Union(seeds, threshold), list[Finding]()
        meta = {key: value for key, value in first.items() if key not in _NOT_CARRIED}
        with Store.create(draft, self._seeds, meta | self._models(folder), self._labels()) as new:
            new.commit({}, entries=seeds)
            for store, places in zip(self._stores, self._places, strict=True):
                ids: dict[int, int] = {}
                new.commit({}, entries=union.joined(store.entries(), places, ids))
                findings += [_moved(each, places, ids) for each in store.findings()]
            totals = self._totals()
            state = self._state(totals["stages"])
            totals |= {"corpus_size": union.size, "seeds_mutated": int(state["mutated"])}
            totals["steps"] = max(totals["steps"], union.steps)
            if "coverage" in first and "cells" in state:
                covered, by_seeds = np.unpackbits(state["cells"], axis=1).sum(axis=1).tolist()
                totals["coverage"] = first["coverage"] | {"covered": covered, "by_seeds": by_seeds}
            new.commit(totals, state, findings=_best(findings, first.get("ranked", False)))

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

    def _models(self, folder: Path) -> dict[str, Any]:
        """With paths from the new folder, and a copy of each model that the first one keeps."""
        first, home = self._metas[0], self._stores[0].directory

        def moved(entry: dict[str, Any]) -> dict[str, Any]:
            record = entry["model"] and ModelFile(**entry["model"])
            path, is_same = record.locate(home) if record else (None, False)
            if not (path and is_same):
                return entry
            if record.is_kept(self._stores[0], path):
                path = _copied(path, record, folder)
            record = ModelFile.of(path, record.attribute, record.companions, folder)
            return entry | {"model": asdict(record)}

        settings = Settings.from_json(first["settings"]).with_code_at(home.resolve().joinpath)
        return {
            "model": moved(first)["model"],
            "against": list(map(moved, first.get("against", ()))),
            "settings": asdict(settings),
        }

    def _totals(self) -> dict[str, Any]:
        metas = self._metas
        totals = joint_totals(self._searches)
        # A step's number seeds its randomness, so a resume must begin past them all.
        totals["steps"] = sum(meta["steps"] for meta in metas)
        if self._count != metas[0]["seeds"]:  # It was measured on the first one's seeds.
            totals["accuracy"] = None
        return totals | {
            "seeds": self._count,
            "seeds_wrong": int(self._any("wrong").sum()),
            "budget": asdict(Budget(None, totals["executions"])),
            "head_start": True,
            **_evidence(metas, self._count),
            "largest_differences": largest_of(
                each.get("largest_differences", {}) for each in metas
            ),
            "hosting": _strictest([meta.get("hosting", {}) for meta in metas]),
            "accidents": {k: v for meta in metas for k, v in meta.get("accidents", {}).items()},
            "covers": next((meta["covers"] for meta in metas if meta.get("covers")), None),
            "false_proof": self._has_false_proof,
            "fatal": any(meta.get("fatal") for meta in metas),
            "needs_trust": any(meta["needs_trust"] for meta in metas),
        }

    def _state(self, stages: dict[str, int]) -> dict[str, np.ndarray]:
        """What is known of each seed. How best to search is learnt again."""
        bandit = np.zeros((4, len(stages)))
        bandit[-1] = list(stages.values())
        is_open = np.ones((self._count, len(self._metas[0]["goals"])), bool)
        is_mutated = np.zeros(self._count + 1, bool)
        for store, meta, places in zip(self._stores, self._metas, self._places, strict=True):
            is_open[places] &= store.array("open")
            is_mutated[places[: meta["seeds_mutated"]]] = True
        state = {
            "bandit": bandit,
            "open": is_open,
            "mutated": np.array(is_mutated.argmin()),
            "proved": self._any("proved") & (not self._has_false_proof),
            "wrong": self._any("wrong"),
        }
        cells = [each for store in self._stores if (each := store.array("cells")) is not None]
        return state | ({"cells": np.bitwise_or.reduce(cells)} if cells else {})

    @property
    def _has_false_proof(self) -> bool:
        return any(meta.get("false_proof") for meta in self._metas)

    def _any(self, key: str) -> np.ndarray:
        marks = np.zeros(self._count, bool)
        for store, places in zip(self._stores, self._places, strict=True):
            if (own := store.array(key)) is not None:
                marks[places] |= own
        return marks


def _copied(path: Path, record: ModelFile, folder: Path) -> Path:
    """A model in the new campaign's folder, where no file of the user's makes way for it."""
    if path.is_dir() or record.companions or record.attribute:
        raise InputError(f"{path} is a model in several files, inside a zip file. Unzip it first.")
    if not (copy := folder / path.name).exists():
        with drafted(copy) as draft:
            shutil.copyfile(path, draft)
    if not record.matches(copy):
        raise InputError(f"{copy} exists, and is another model. Choose another folder.")
    return copy


def _evidence(metas: Sequence[dict[str, Any]], seeds: int) -> dict[str, Any]:
    """A merge earns no pass that its parts have not."""
    ends = {meta.get("ended_by", "done") for meta in metas}
    by_clock = ends <= {"time", "signal", None}
    mutants = max(meta.get("inputs_tried", 0) - meta["seeds"] for meta in metas)
    outputs = (name for meta in metas for name in meta.get("uncompared", ()))
    return {
        "ended_by": "signal"
        if any(map(is_cut_short, metas))
        else "time"
        if by_clock
        else "executions",
        "inputs_tried": seeds + mutants,
        "uncompared": list(dict.fromkeys(outputs)),
    }


def _strictest(hostings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What hangs or outgrows one limit does so under any lower one, and so still replays."""
    limits = {key: [h[key] for h in hostings if h.get(key)] for key in ("timeout", "max_memory")}
    return hostings[0] | {key: min(values) for key, values in limits.items() if values}


def _moved(finding: Finding, places: np.ndarray, ids: dict[int, int]) -> Finding:
    seed = int(places[finding.seed])
    parent = None if finding.parent is None else ids.get(finding.parent, seed)
    return replace(finding, seed=seed, parent=parent)


def _best(findings: Sequence[Finding], by_margin: bool) -> list[Finding]:
    """For each seed and cause, with the time at which any campaign first found it."""
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.seed, finding.cause), []).append(finding)
    kept: dict[str, Finding] = {}
    for group in groups.values():
        best = min(group, key=lambda each: rank_of(each, by_margin))
        first = min(group, key=lambda each: each.executions)
        name = unused_id(group[0].id.partition("-")[0], kept)
        kept[name] = replace(best, id=name, executions=first.executions, seconds=first.seconds)
    return list(kept.values())
