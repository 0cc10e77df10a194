"""Findings as NumPy arrays."""

import zipfile
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corpus.entries import NO_ENTRY
from corpus.schema import ORIGINAL, PARTNER, Finding
from corpus.store import Store
from fuzzer.inputs.sizes import label
from fuzzer.record import Record
from fuzzer.reporting.text import grouped
from fuzzer.targets.batching import joined_rows
from mutators.device import Batch
from mutators.domain import Domain, TableDomain, TextDomain

_MARK = b"Written by fuzz export --npz"


def write_npz(store: Store, findings: Sequence[Finding], path: Path) -> None:
    """Write one row per finding.

    Of several sizes, the seeds' or else the first has the plain names. Each other's begin with its
    label.
    """
    domain, arrays = Domain.from_json(Record.of(store).domain), Batch()
    by_size = grouped(sorted(findings, key=lambda f: bool(f.size)), lambda f: label(f.size))
    for size, alike in (by_size or {"": []}).items():
        prefix = f"{size}:" if arrays else ""
        arrays |= {prefix + name: rows for name, rows in _arrays(store, alike, domain).items()}
    _save(arrays, path)


def _arrays(store: Store, findings: Sequence[Finding], domain: Domain) -> Batch:
    arrays = {
        "seed": np.array([finding.seed for finding in findings], np.int64),
        "id": np.array([finding.id for finding in findings], str),
        "cause": np.array([finding.cause for finding in findings], str),
    }
    arrays |= _inputs(store.stack(findings), domain, arrays)
    for role in sorted({PARTNER, ORIGINAL} & {role for each in findings for role in each.related}):
        related = _inputs(store.stack(findings, role), domain, ())
        arrays |= {f"{role}:{name}": rows for name, rows in related.items()}
    return arrays | _batches(store, findings, domain)


def _batches(store: Store, findings: Sequence[Finding], domain: Domain) -> Batch:
    """Gather the whole batch of each finding that needs one, with that finding's id per row."""
    rows = []
    for finding in (each for each in findings if "batch" in each.details):
        batch = finding.neighbours
        batch.insert(finding.details["batch"]["place"], finding.inputs)
        rows += [replace(finding, inputs=row) for row in batch]
    if not rows:
        return {}
    arrays = {"id": np.array([row.id for row in rows], str)}
    arrays |= _inputs(store.stack(rows), domain, arrays)
    return {f"batch:{name}": values for name, values in arrays.items()}


def write_inputs(inputs: Batch, domain: Domain, beside: Batch, path: Path) -> None:
    _save(beside | _inputs(inputs, domain, beside), path)


def write_corpus(store: Store, path: Path) -> None:
    """Write the seeds, then each input that raised the coverage, with its stage as its cause."""
    grown = [each for each in store.entries() if each.parents[0] != NO_ENTRY]
    inputs = joined_rows([store.seeds(), *(each.inputs for each in grown)])
    seeds = np.concatenate([store.seed_numbers(), *(each.seeds for each in grown)])
    stages = ["seed"] * len(store.seed_numbers()) + [
        each.stage for each in grown for _ in each.seeds
    ]
    beside = {"seed": seeds, "id": np.arange(len(seeds)), "cause": np.array(stages)}
    write_inputs(inputs, Domain.from_json(Record.of(store).domain), beside, path)


def mark_export(path: Path) -> None:
    """Mark a file as ours in its zip comment, which NumPy neither reads nor copies."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = _MARK


def is_npz_export(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == _MARK
    return False


def _inputs(inputs: Batch, domain: Domain, taken: Container[str]) -> Batch:
    arrays = {}
    for space in domain.inputs:
        rows = inputs[space.name]
        if isinstance(space, TextDomain):
            rows = np.array(space.present(rows), str)
        if isinstance(space, TableDomain):
            for feature, column in space.present(rows).items():
                arrays[f"feature:{feature}"] = _plain(column)
        key = "x" if len(inputs) == 1 else space.name
        arrays[f"input_{key}" if key in taken else key] = rows
    return arrays


def _save(arrays: Batch, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # `savez` reserves some names for itself.
        for name, rows in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, rows, allow_pickle=False)


def _plain(column: Any) -> np.ndarray:
    """Convert Python objects, which would need a pickle. A missing category becomes empty."""
    values = column.to_numpy()
    return values if values.dtype != object else column.astype(object).fillna("").to_numpy(str)
