"""Where a page may be written. It replaces nothing but an earlier page, and only once whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzer.errors import InputError, as_input_error

_MARK = b'<meta name="generator" content="modelfuzz">'


def page_file(name: str | os.PathLike[str], option: str = "--report") -> Path:
    """Checked before the work, so that none is lost to a mistyped path."""
    path = Path(name)
    with _scratch(path, option):
        if path.exists() and not (path.is_file() and _may_replace(path)):
            raise InputError(
                f"{path} exists, and is no report of modelfuzz. Name another file with {option}."
            )
    return path


def save_page(path: Path, page: str) -> Path:
    with _scratch(path, "path") as draft:
        draft.write_text(page, "utf-8")
        draft.replace(path)
    return path


def _may_replace(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(200)
    return not start or _MARK in start


@contextmanager
def _scratch(path: Path, option: str) -> Iterator[Path]:
    with (
        as_input_error(f"{path} cannot be written", f"Choose another {option}.", OSError),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder,
    ):
        yield Path(folder, "draft")
