"""Where a page may be written. It replaces nothing but an earlier page."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzer.reporting.drafts import drafted, require_replaceable

_MARK = b'<meta name="generator" content="modelfuzz">'


def page_file(name: str | os.PathLike[str]) -> Path:
    """Check that a page can be written, before any work can be lost to a mistyped path."""
    with _draft(path := Path(name), "--report"):
        return path


def save_page(path: Path, page: str, option: str = "--report") -> Path:
    with _draft(path, option) as draft:
        draft.write_text(page, "utf-8")
    return path


@contextmanager
def _draft(path: Path, option: str) -> Iterator[Path]:
    remedy = f"Name another file with {option}."
    require_replaceable(path, _is_page, f"is no report of modelfuzz. {remedy}")
    with drafted(path, remedy) as draft:
        yield draft


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(200)
