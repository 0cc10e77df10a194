"""Tell text, pictures and sound from arrays, and find the text in a table."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs import LABEL_NAMES, PICTURES, TEXT, images, plain

TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq")
TEXTS = (".txt", ".text")
TEXT_COLUMNS = ("text", "sentence", "prompt", "review", "content", "message", "query", "question")


def medium_of(seeds: Any) -> str | None:
    """Say what the seeds are, if a processor could take them."""
    if isinstance(seeds, str | PathLike):
        path, column = split_column(seeds)
        suffix = path.suffix.lower()
        if path.is_dir() or suffix in images.SUFFIXES:
            return PICTURES
        if column or suffix not in TABLES or not path.exists():
            return TEXT if column or suffix in TEXTS else None
        from fuzzer.inputs.tables import read_table

        seeds = read_table(path, ())
    if is_frame(seeds):
        return TEXT if _worded(seeds) else None
    is_list = isinstance(seeds, list | tuple | np.ndarray) or type(seeds).__name__ == "Series"
    return TEXT if is_list and isinstance(next(iter(seeds), None), str) else None


def is_frame(value: Any) -> bool:
    return type(value).__name__ == "DataFrame"


def split_column(seeds: str | PathLike[str]) -> tuple[Path, str | None]:
    """The two halves of `TABLE:COLUMN`, or the path alone."""
    file, _, column = str(seeds).rpartition(":")
    is_split = file.lower().endswith(TABLES) and not Path(seeds).exists()
    return (Path(file), column) if is_split else (Path(seeds), None)


def text_column(frame: Any, named: str | None, origin: str) -> Any:
    """Give the column that is `named`, or else the only one that could hold the text."""
    from fuzzer.inputs.tables import find_columns

    if named:
        if (column := next(find_columns(frame, [named], origin))) is None:
            raise unknown_name(f"column in {origin} such as", named, map(str, frame.columns))
        return column
    worded = list(frame.columns) if frame.shape[1] == 1 else _worded(frame)
    sentences = [name for name in worded if frame[name].astype(str).str.contains(" ").mean() > 0.5]
    for candidates in (worded, [n for n in worded if plain(n) == TEXT], sentences):
        if len(candidates) == 1:
            return frame[candidates[0]]
    if not worded:
        raise InputError(f"{origin} has no column of text, which the model takes. Add one.")
    raise InputError(
        f"{origin} has text in several columns: {', '.join(map(str, worded))}. Name one, as in "
        f"--seeds {origin}:{(sentences or worded)[0]}."
    )


def _worded(frame: Any) -> list[Any]:
    return [
        name
        for name, column in frame.items()
        if plain(name) not in LABEL_NAMES and any(isinstance(each, str) for each in column)
    ]
