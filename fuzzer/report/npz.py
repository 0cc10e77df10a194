"""Findings as NumPy arrays."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from corpus.store import Store
from mutators.domain import Domain, TableDomain, TextDomain


def write_npz(store: Store, path: Path) -> int:
    """One row per finding. The file is replaced only once it is whole."""
    findings = store.findings()
    inputs = store.stack(findings)
    arrays = {
        "seed": np.array([finding.seed for finding in findings], np.int64),
        "id": np.array([finding.id for finding in findings], str),
        "cause": np.array([finding.cause for finding in findings], str),
    }
    for space in Domain.from_json(store.meta()["domain"]).inputs:
        name, rows = space.name, inputs[space.name]
        if isinstance(space, TextDomain):
            rows = np.array(space.present(rows), str)
        if isinstance(space, TableDomain):
            for feature, column in space.present(rows).items():
                arrays[f"feature:{feature}"] = _plain(column)
        key = "x" if len(inputs) == 1 else name
        arrays[f"input_{key}" if key in arrays else key] = rows
    draft = path.with_name(f".{path.name}.partial")
    try:
        with zipfile.ZipFile(draft, "w") as archive:  # `savez` reserves some names for itself.
            for name, rows in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, rows, allow_pickle=False)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return len(findings)


def _plain(column: Any) -> np.ndarray:
    """Without Python objects, which would need a pickle. A missing category is an empty string."""
    values = column.to_numpy()
    return values if values.dtype != object else column.astype(object).fillna("").to_numpy(str)
