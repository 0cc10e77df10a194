"""Where the parser's tables are kept between runs."""

import os
from contextlib import suppress
from pathlib import Path


def cache_file(name: str) -> Path | None:
    """Place a file beside the bytecode, else in the user's cache; None if neither serves."""
    user = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "modelfuzz")
    for folder in (Path(__file__).with_name("__pycache__"), user):
        with suppress(OSError, RuntimeError):
            folder = folder.expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) or os.access(folder / name, os.R_OK):
                return folder / name
    return None
