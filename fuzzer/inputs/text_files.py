"""Text files, in the encodings that editors and spreadsheets save."""

from io import StringIO
from os import PathLike
from pathlib import Path


def read_text(path: str | PathLike[str]) -> str:
    """Read UTF-8, UTF-16 with its byte-order mark, or Windows-1252. Each line ends in `\\n`."""
    from bs4 import UnicodeDammit

    content = Path(path).read_bytes() or b"\n"  # The library warns of an empty file.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return StringIO(decoded.unicode_markup, newline=None).read()
