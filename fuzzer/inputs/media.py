"""Seeds that are text, pictures or sound, and not arrays."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs import LABEL_NAMES, PICTURES, SOUND, TEXT, Entry, InputSpec, images, plain
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.sounds import holds_sound, read_sounds, waveform_length

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq", *WORKBOOKS)
TEXTS = (".txt", ".text")
TEXT_COLUMNS = ("text", "sentence", "prompt", "review", "content", "message", "query", "question")
LEVELS = Scaling(std=0.0039215685, is_applied=True)
"""For 8-bit levels, whose range and epsilon users give from 0 to 1. The unit is just under 1/255,
so that 8/255 never rounds down to 7 levels."""


def medium_of(seeds: Any) -> str | None:
    """Say what the seeds are, if a processor could take them."""
    if isinstance(seeds, str | PathLike):
        path, column = split_column(seeds)
        suffix = path.suffix.lower()
        if path.exists() and holds_sound(path):
            return SOUND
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


def recordings(
    path: Path, inputs: Sequence[InputSpec]
) -> tuple[np.ndarray, np.ndarray | None, InputSpec]:
    """Read sound for the model's input. Give the rows, any labels, and the input with its rate."""
    spec = inputs[0] if inputs else InputSpec("x", "float32", (None,))
    if len(inputs) > 1 or spec.is_text:
        takes = ", ".join(each.name for each in inputs)
        raise InputError(f"{path} holds sound, but the model takes {takes}. Give it those.")
    entry = spec.entry or Entry(spec.name)
    rows, labels, rate = read_sounds(path, entry.rate, waveform_length(spec.shape, str(path)))
    rows = rows if "float" in spec.dtype else (rows * full_scale(spec.dtype)).round()
    return rows, labels, replace(spec, entry=replace(entry, rate=rate))


def full_scale(dtype: str) -> float:
    """The loudest sample."""
    return 1.0 if "float" in dtype else float(np.iinfo(dtype).max)


def as_levels(rows: np.ndarray, spec: InputSpec, origin: str) -> np.ndarray:
    """Give pictures as a processor takes them. Those with their channels last are sized first."""
    assert spec.sizing
    if rows.dtype.kind not in "fiu" or (rows % 1).any() or not 0 <= rows.min() <= rows.max() <= 255:
        raise InputError(
            f"{origin} holds no 8-bit pictures, which the model's processor takes. Give a folder "
            "of them, or whole numbers from 0 to 255."
        )
    if rows.ndim == 4 and rows.shape[-1] == 3:
        return np.moveaxis(np.stack(list(map(spec.sizing, rows.astype(np.uint8)))), -1, 1)
    return rows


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
