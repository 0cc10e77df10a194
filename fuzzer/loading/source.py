"""Where a model comes from: a file, a name in a Python file, or an object in memory."""

from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from fuzzer import demo
from fuzzer.errors import InputError
from fuzzer.inputs.code import import_name, split_name
from fuzzer.processes.phases import phase
from fuzzer.targets import Options, Target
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
        """Return a path or an object."""
        if self.path and self.attribute:
            return import_name(self.path, self.attribute)
        return self.path or self.model

    def open(self, options: Options) -> Target:
        with phase(f"Loading {self.name}"):
            return open_target(self.load(), options)
