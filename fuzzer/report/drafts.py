"""A file is replaced only once the new one is whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzer.errors import as_input_error


@contextmanager
def drafted(path: Path, remedy: str = "Choose another path.") -> Iterator[Path]:
    """A name in a folder of its own. Whatever is written there becomes `path`, if all goes well."""
    with (
        as_input_error(f"{path} cannot be written", remedy, OSError),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder,
    ):
        yield (draft := Path(folder, "draft"))
        if draft.exists():
            draft.replace(path)
