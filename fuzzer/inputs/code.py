"""Python files that the user names."""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from fuzzer.errors import InputError, as_input_error, unknown_name
from fuzzer.processes.settings import undo_on_return

_OURS = ("fuzzer", "corpus", "mutators")


def import_file(path: Path) -> ModuleType:
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f"{path}: no such Python file. Check the path.")
    name = f"{path.stem}_{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # For its imports of the files beside it.
        undo_on_return(_forget_folder, folder)
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with as_input_error(f"{path} failed on import", "Repair the file."):
            spec.loader.exec_module(module)
    except InputError:
        del sys.modules[name]
        raise
    return module


def _forget_folder(folder: str) -> None:
    sys.path[:] = [each for each in sys.path if each != folder]


def split_name(name: str) -> tuple[Path, str] | None:
    """The two halves of `FILE.py:NAME`."""
    file, _, attribute = name.rpartition(":")
    return (Path(file), attribute) if file.endswith(".py") else None


def part_name(part: Any) -> str:
    """What the settings record for a part, whatever the working directory is later."""
    if not isinstance(part, str):
        return f"<{getattr(part, '__name__', type(part).__name__)}>"
    split = split_name(part)
    return f"{split[0].resolve()}:{split[1]}" if split else part


def objects_by_name(parts: Iterable[Any]) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, str) and objects.setdefault(part_name(part), part) is not part:
            raise InputError(
                f"Two parts are both called {part_name(part)}. Give each its own name."
            )
    return objects


def short_name(name: str) -> str:
    """What to call a part: without its file, or the brackets of an object."""
    return name.rpartition(":")[2].strip("<>")


def import_name(path: Path, name: str) -> Any:
    module = import_file(path)
    if not hasattr(module, name):
        raise unknown_name(
            f"name in {path} such as", name, (n for n in vars(module) if n[0] != "_")
        )
    return getattr(module, name)


def find_part(name: str, objects: Mapping[str, Any]) -> Any:
    """Give what `FILE.py:NAME` or `<Name>` stands for, or None for any other name."""
    if split := split_name(name):
        return import_name(*split)
    if name.startswith("<") and name not in objects:
        raise InputError(f"This campaign uses the Python object {name}. Pass it again in `parts`.")
    return objects[name] if name.startswith("<") else None


def own_part(name: str, objects: Mapping[str, Any], *methods: str) -> Any:
    """Give the user's part of that name, built if it is a class. It must have one of `methods`."""
    if (part := find_part(name, objects)) is None:
        return None
    part = part() if isinstance(part, type) else part
    if not any(hasattr(part, method) for method in methods):
        raise InputError(f"{name} has no `{methods[-1]}` method. Check the name.")
    return part


def modules_beside(path: Path) -> list[str]:
    """The files that have been imported from a Python file's folder, relative to it."""
    folder, found = path.resolve().parent, []
    for name, module in list(sys.modules.items()):
        file, top = Path(getattr(module, "__dict__", {}).get("__file__") or ""), name.split(".")[0]
        if top not in _OURS and (file == folder / f"{top}.py" or file.is_relative_to(folder / top)):
            found.append(file.relative_to(folder).as_posix())
    return found
