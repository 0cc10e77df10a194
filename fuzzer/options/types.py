"""The forms that the verbs' arguments may take."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def paths(files: Paths) -> list[Path]:
    return list(map(Path, listed(files)))
