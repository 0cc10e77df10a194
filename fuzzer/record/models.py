"""Identify a campaign's model files, and find them again."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from corpus.store import Store
from fuzzer.errors import as_input_error
from fuzzer.inputs.hub import is_on_hub

HASH_IN_NAME = 12
"""How much of its hash names a model that is kept in a campaign's folder."""


def model_files(path: Path, companions: Sequence[str] = ()) -> list[Path]:
    """List a model's own files. Of a folder with `companions`, only those count."""
    if path.is_dir() and companions:
        return [path / name for name in companions if (path / name).is_file()]
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def file_hash(path: Path, companions: Sequence[str] = ()) -> str:
    """Return a file's SHA-256; for a model in several files, that of their hashes in turn."""
    if is_on_hub(path):  # Its name ends in a commit, which fixes its content.
        return hashlib.sha256(path.as_posix().encode()).hexdigest()
    files = model_files(path, companions)
    if not path.is_dir():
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
    """A model's file, by two paths, so that the campaign can move with it or without it.

    For a model on the Hub, both are its name at a commit.
    """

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
        if is_on_hub(path):
            return cls(path.as_posix(), path.as_posix(), None, [], file_hash(path))
        # Not `resolve`: a link in a model cache leads to a file with no suffix.
        path = relative = path.parent.resolve() / path.name
        with suppress(ValueError):  # On another drive.
            relative = Path(os.path.relpath(path, directory.resolve()))
        return cls(
            str(path), relative.as_posix(), attribute, list(companions), file_hash(path, companions)
        )

    def matches(self, path: Path) -> bool:
        return file_hash(path, self.companions) == self.sha256

    def is_kept(self, store: Store, path: Path) -> bool:
        """Whether the file that `locate` found is the campaign's own copy, and not the user's."""
        home, is_bundle = store.directory.resolve(), store.name != store.directory
        is_copy = path.parent == home and path.stem.endswith(self.sha256[:HASH_IN_NAME])
        return is_copy or (is_bundle and path.is_relative_to(home))

    def locate(self, directory: Path) -> tuple[Path | None, bool]:
        """Return the file if there is one, and whether it is unchanged."""
        if is_on_hub(self.path):
            return Path(self.path), True
        nearby = Path(os.path.normpath(directory.resolve() / self.relative_path))
        found = [path for path in dict.fromkeys([nearby, Path(self.path)]) if path.exists()]
        unchanged = next(filter(self.matches, found), None)
        return unchanged or next(iter(found), None), unchanged is not None


@dataclass(frozen=True)
class ModelEntry:
    """One of a campaign's models."""

    file: ModelFile | None
    """None if it was in memory only."""
    fingerprint: str
    """Identifies a model that has no file."""
    environment: dict[str, str]
    twin: str | None = None
    """How it is made from the model under test, if it is."""
    processor: ModelFile | None = None

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "ModelEntry":
        file = entry["model"] and ModelFile(**entry["model"])
        processor = ModelFile(**entry["processor"]) if "processor" in entry else None
        return cls(file, entry["fingerprint"], entry["environment"], entry.get("twin"), processor)

    def to_json(self) -> dict[str, Any]:
        file = self.file and asdict(self.file)
        entry = {"model": file, "fingerprint": self.fingerprint, "environment": self.environment}
        return entry | ({"processor": asdict(self.processor)} if self.processor else {})
