"""Where a model comes from: a file, a name in a Python file, or an object in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from fuzzer import demo
from fuzzer.api.status import file_warnings
from fuzzer.api.stored import ModelFile
from fuzzer.errors import InputError
from fuzzer.inputs.code import import_name, split_name
from fuzzer.targets import Options, Target
from fuzzer.targets.model import Model
from fuzzer.targets.opening import open_target


@dataclass(frozen=True)
class Source:
    path: Path | None = None
    attribute: str | None = None
    model: Any = None

    @classmethod
    def of(cls, model: Any) -> "Source":
        if not isinstance(model, str | PathLike):
            return cls(model=model)
        path, attribute = split_name(fspath(model)) or (Path(model), None)
        if not path.exists():
            raise InputError(f"{path}: no such model file. Check the path.")
        if path.suffix == ".py" and not attribute:
            raise InputError(f"Name the model or function inside {path}, as in {path}:predict.")
        return cls(path.parent if path.name == "saved_model.pb" else path, attribute)

    @property
    def name(self) -> str:
        if self.path and self.path.parent == demo.FOLDER:
            return self.path.name
        if self.path:
            return f"{self.path}:{self.attribute}" if self.attribute else str(self.path)
        name = getattr(self.model, "name", None) or getattr(self.model, "__name__", None)
        return name if isinstance(name, str) else type(self.model).__name__

    def load(self) -> Any:
        """A path or an object."""
        if self.path and self.attribute:
            return import_name(self.path, self.attribute)
        return self.path or self.model

    def open(self, options: Options) -> Target:
        return open_target(self.load(), options)

    def record(self, target: Target, directory: Path) -> ModelFile | None:
        if self.path is None:
            return None
        return ModelFile.of(self.path, self.attribute, target.traits.companions, directory)


class StoredModel:
    """One of a campaign's models, or the one that the caller gives in its place."""

    def __init__(
        self, directory: Path, entry: Mapping[str, Any], given: Any, trust: bool, option: str
    ) -> None:
        """`entry` has the `model` and the `fingerprint` that the campaign recorded."""
        self._fingerprint = entry["fingerprint"]
        record = entry["model"] and ModelFile(**entry["model"])
        self._file_matches: bool | None = None
        if given is not None:
            self.source = Source.of(given)
            if record and self.source.path:
                self._file_matches = (
                    record.matches(self.source.path) and record.attribute == self.source.attribute
                )
            return
        path, self._file_matches = record.locate(directory) if record else (None, False)
        if path is None:
            raise InputError(file_warnings(directory, entry["model"], option)[0])
        if record.attribute:
            require_trust(directory, path, trust)
        self.source = Source(path, record.attribute)

    def has_changed(self, model: Model | None = None) -> bool:
        """Without two files to compare, only the loaded `model` can show a change."""
        if self._file_matches is not None:
            return not self._file_matches
        return model is not None and model.fingerprint != self._fingerprint


def require_trust(directory: Path, code: Path, trust: bool) -> None:
    Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {code}")
