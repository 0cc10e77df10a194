"""Where a model comes from: a file, the Hub, a name in a Python file, or an object in memory."""

from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from fuzzer import demo
from fuzzer.errors import InputError
from fuzzer.inputs.code import import_name, split_name
from fuzzer.inputs.hub import HubName, is_on_hub
from fuzzer.processes.phases import phase
from fuzzer.targets import Options, Target
from fuzzer.targets.huggingface.folder import downloaded, is_saved_model, processor_beside
from fuzzer.targets.opening import open_target

_PARTS = ("saved_model.pb", "config.json", "model.safetensors", "pytorch_model.bin")
"""Files that stand for their folder."""


@dataclass(frozen=True)
class Source:
    path: Path | None = None
    attribute: str | None = None
    model: Any = None
    processor: Path | None = None
    """The folder of its tokenizer or processor. Either path may be a name on the Hub."""

    @classmethod
    def of(cls, model: Any) -> "Source":
        if not isinstance(model, str | PathLike):
            return cls(model=model)
        if is_on_hub(model):
            name = HubName.of(fspath(model)).pinned()
            path = Path(str(name))
            return cls(path, processor=None if name.file else processor_beside(path))
        path, attribute = split_name(fspath(model)) or (Path(model), None)
        if not path.exists():
            raise InputError(f"{path}: no such model file. Check the path.")
        if path.suffix == ".py" and not attribute:
            raise InputError(f"Name the model or function inside {path}, as in {path}:predict.")
        is_part = path.name in _PARTS and (path.suffix == ".pb" or is_saved_model(path.parent))
        path = path.parent if is_part else path
        return cls(path, attribute, processor=processor_beside(path) if path.is_dir() else None)

    @property
    def name(self) -> str:
        if self.path and self.path.parent == demo.FOLDER:
            return self.path.name
        if self.path and is_on_hub(self.path):
            return HubName.of(self.path).title
        if self.path:
            return f"{self.path}:{self.attribute}" if self.attribute else str(self.path)
        name = getattr(self.model, "name", None) or getattr(self.model, "__name__", None)
        return name if isinstance(name, str) else type(self.model).__name__

    def load(self, trust: bool = False) -> Any:
        """Return a path or an object. Pickles and code are downloaded only with `trust`."""
        if self.path and is_on_hub(self.path):
            return downloaded(self.path, trust)
        if self.path and self.attribute:
            return import_name(self.path, self.attribute)
        return self.path or self.model

    def open(self, options: Options) -> Target:
        with phase(f"Loading {self.name}"):
            return open_target(self.load(options.trust), options, self.processor, self.name)
