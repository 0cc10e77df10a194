"""A file is replaced only once the new one is whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzer.errors import InputError, as_input_error
from fuzzer.processes.scratch import Scratch


@contextmanager
def drafted(path: Path, remedy: str = "Choose another path.") -> Iterator[Path]:
    """Yield a scratch name, whose file becomes `path` if all goes well."""
    with (
        as_input_error(f"{path} cannot be written", remedy, OSError),
        Scratch(path.parent) as folder,
    ):
        yield (draft := folder / "draft")
        if draft.exists():
            draft.replace(path)


def require_replaceable(path: Path, is_ours: Callable[[Path], bool], problem: str) -> None:
    """Refuse to replace a file, unless it is empty or the same kind of output left it."""
    with as_input_error(f"{path} cannot be written", "Choose another path.", OSError):
        if path.exists() and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
            raise InputError(f"{path} exists, and {problem}")
