"""Findings as NumPy arrays."""

import zipfile
from pathlib import Path

import numpy as np

from corpus.store import Store


def write_npz(store: Store, path: Path) -> int:
    """One row per finding. The file is replaced only once it is whole."""
    findings = store.findings()
    inputs = store.stack(findings)
    arrays = {
        "seed": np.array([finding.seed for finding in findings], np.int64),
        "id": np.array([finding.id for finding in findings], str),
        "cause": np.array([finding.cause for finding in findings], str),
    }
    for name, rows in inputs.items():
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
