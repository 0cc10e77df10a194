"""Open a stored campaign, and find its model file again."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from corpus.store import Store, StoreError
from fuzzer.errors import InputError, as_input_error

PathLike = str | os.PathLike[str]


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


@contextmanager
def open_store(directory: PathLike, *, write: bool = False) -> Iterator[Store]:
    with store_errors(), Store(Path(directory), write=write) as store:
        yield store


def file_hash(path: Path) -> str:
    with (
        as_input_error(f"{path} cannot be read", "Check the path.", OSError),
        path.open("rb") as file,
    ):
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class ModelFile:
    """Two ways to the model, so that the campaign can move with it or without it."""

    path: str
    relative_path: str
    sha256: str

    @classmethod
    def of(cls, path: Path, directory: Path) -> "ModelFile":
        path = relative = path.resolve()
        with suppress(ValueError):  # On another drive.
            relative = Path(os.path.relpath(path, directory.resolve()))
        return cls(str(path), relative.as_posix(), file_hash(path))

    def locate(self, directory: Path) -> tuple[Path | None, bool]:
        """The file if there is one, and whether it is unchanged."""
        nearby = Path(os.path.normpath(directory.resolve() / self.relative_path))
        found = [path for path in dict.fromkeys([nearby, Path(self.path)]) if path.is_file()]
        unchanged = next((path for path in found if file_hash(path) == self.sha256), None)
        return unchanged or next(iter(found), None), unchanged is not None
