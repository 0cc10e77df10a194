"""Folders of pictures or recordings, which may have a sub-folder for each label."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in suffixes
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)
    )


def folder_labels(folder: Path, files: Sequence[Path]) -> np.ndarray | None:
    """Give each file's sub-folder, if all have one."""
    places = [file.relative_to(folder).parts[:-1] for file in files]
    return np.array([parts[0] for parts in places]) if all(places) else None
