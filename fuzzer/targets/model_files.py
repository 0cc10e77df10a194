"""Which files belong to a model, wherever its links lead."""

import os
from pathlib import Path

from fuzzer.errors import InputError


def own_file(model: Path, name: str) -> Path:
    """The real place of a file that a model names, relative to the model's folder.

    A model from elsewhere could name any file on this machine, so that place must be its own.
    """
    folder = (model if model.is_dir() else model.parent).resolve()
    if not Path(os.path.normpath(folder / name)).is_relative_to(folder):
        raise InputError(f"{model} needs {name}, outside its folder. Save it in one piece.")
    real = Path(os.path.realpath(folder / name))
    moved_with_it = not model.is_dir() and real == model.resolve().parent / name
    if not (moved_with_it or any(map(real.is_relative_to, (folder, *_blob_stores(folder))))):
        raise InputError(
            f"{model} needs {name}, which is a link to {real}, outside its folder. "
            "If that file is part of the model, put a copy in the link's place."
        )
    return real


def _blob_stores(folder: Path) -> list[Path]:
    """In the Hugging Face cache, a snapshot links to its repository's blobs, or to shared ones."""
    return [
        home / "blobs"
        for snapshots in folder.parents
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--")
        for home in snapshots.parents[:2]
    ]
