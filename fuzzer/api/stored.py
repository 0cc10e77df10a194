"""Open a stored campaign, and find its model file again."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from corpus.schema import Finding
from corpus.store import Store, StoreError
from fuzzer.api.arguments import PathLike
from fuzzer.errors import InputError, as_input_error, unknown_name


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


@contextmanager
def open_store(directory: PathLike, *, write: bool = False) -> Iterator[Store]:
    """`directory` may be a bundle, unless it is to be written."""
    with store_errors(), ExitStack() as stack:
        folder = Path(directory)
        if folder.is_file() and zipfile.is_zipfile(folder):
            if write:
                raise InputError(f"{folder} is a bundle, which is read-only. Unzip it first.")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with as_input_error(f"{directory} cannot be unpacked", "Copy it again."):
                shutil.unpack_archive(directory, folder, "zip")
        yield stack.enter_context(Store(folder, write=write))


def select(findings: list[Finding], prefix: str | None) -> list[Finding]:
    """All, or the one whose id starts with `prefix`."""
    if prefix is None:
        return findings
    matches = [finding for finding in findings if finding.id.startswith(prefix.lower())]
    matches = [finding for finding in matches if finding.id == prefix] or matches
    if len(matches) != 1:
        raise unknown_name("single finding", prefix, (each.id for each in matches or findings))
    return matches


def file_hash(path: Path, companions: Sequence[str] = ()) -> str:
    """Of a file; for a model in several, of their hashes in turn."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    files += filter(Path.is_file, (path.parent / name for name in companions))
    hashes = []
    for each in files:
        with (
            as_input_error(f"{each} cannot be read", "Check the path.", OSError),
            each.open("rb") as file,
        ):
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


@dataclass(frozen=True)
class ModelFile:
    """Two ways to the model, so that the campaign can move with it or without it."""

    path: str
    relative_path: str
    attribute: str | None
    """The model's name inside a Python file."""
    companions: Sequence[str]
    sha256: str

    @classmethod
    def of(
        cls, path: Path, attribute: str | None, companions: Sequence[str], directory: Path
    ) -> "ModelFile":
        # Not `resolve`: a link in a model cache leads to a file with no suffix.
        path = relative = path.parent.resolve() / path.name
        with suppress(ValueError):  # On another drive.
            relative = Path(os.path.relpath(path, directory.resolve()))
        return cls(
            str(path), relative.as_posix(), attribute, list(companions), file_hash(path, companions)
        )

    def matches(self, path: Path) -> bool:
        return file_hash(path, self.companions) == self.sha256

    def locate(self, directory: Path) -> tuple[Path | None, bool]:
        """The file if there is one, and whether it is unchanged."""
        nearby = Path(os.path.normpath(directory.resolve() / self.relative_path))
        found = [path for path in dict.fromkeys([nearby, Path(self.path)]) if path.exists()]
        unchanged = next(filter(self.matches, found), None)
        return unchanged or next(iter(found), None), unchanged is not None
