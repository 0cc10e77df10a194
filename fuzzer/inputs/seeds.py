"""Read seeds and labels from wherever the user keeps them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import LABEL_NAMES, Entry, InputSpec, images, plain
from fuzzer.inputs.arrays import code_points, is_idx, read_idx, read_lines, read_numpy
from fuzzer.inputs.fitting import Arrays, fit_arrays, match_arrays
from fuzzer.inputs.folders import files_in
from fuzzer.inputs.media import (
    LEVELS,
    TABLES,
    TEXT_COLUMNS,
    TEXTS,
    as_levels,
    is_frame,
    recordings,
    split_column,
    text_column,
)
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.sounds import holds_sound
from fuzzer.inputs.undeclared import completed_inputs, inputs_from, with_labels

_EXPORTED = {"seed", "id", "cause"}  # What `fuzz export` writes beside the inputs.
_PREFIXES = ("feature", "original", "partner")


@dataclass(frozen=True)
class Expectations:
    """What the model asks of its seeds."""

    inputs: Sequence[InputSpec]
    """Empty if neither the model nor a spec declares them."""
    takes_objects: bool = False
    """Whether it is given strings and data frames, and not only arrays."""
    channels_first: bool = False
    """The layout for pictures, if the inputs do not show it."""
    takes_frames: bool = True
    parameters: Sequence[str] | None = None
    """If the model declares no inputs: the names under which it takes arrays."""
    withheld: Collection[str] = ()
    """Those of them that are not to be given the labels."""
    takes_unseen: bool = False
    """Whether a few seeds may hold categories that the model has not learnt."""
    takes_dates: bool = True
    """False if the dates in a text file are to stay words."""


@dataclass(frozen=True)
class Seeds:
    rows: Arrays
    inputs: Sequence[InputSpec]
    origin: str
    labels: np.ndarray | None = None
    scalings: Mapping[str, Scaling] = field(default_factory=dict)
    """By input."""
    capacities: Mapping[str, tuple[float, float] | None] = field(default_factory=dict)
    """What the files of the standardised inputs can hold."""
    are_pictures: bool = False

    def scaling_of(self, name: str) -> Scaling:
        return self.scalings.get(name, Scaling())


def load_seeds(source: Any, labels: Any, wanted: Expectations, scaling: Scaling) -> Seeds:
    """Read seeds from a path, an array, a dict of arrays, a data frame or a list of strings."""
    source, column = split_column(source) if isinstance(source, str | PathLike) else (source, None)
    origin = str(source) if isinstance(source, str | PathLike) else "seeds"
    if isinstance(source, Path) and source.exists() and _is_sound(source, wanted):
        sound, found_labels, spec = recordings(source, wanted.inputs)
        content, are_pictures = cast(Any, {"x": sound}), False
        wanted = replace(wanted, inputs=[spec], parameters=None)
    else:
        content, found_labels, are_pictures = _read(source, wanted)
    content, own_labels = _without_labels(content, labels, wanted, origin)
    if own_labels is not None or labels is not None:
        found_labels = _read_labels(labels, origin) if own_labels is None else own_labels
    specs = list(wanted.inputs)
    if is_frame(content) and (column or _takes_a_column(content, wanted)):
        texts = text_column(content, column, origin)
        content = {"x": np.array(texts.dropna().astype(str).tolist())}
        if found_labels is not None and len(found_labels) == len(texts):
            found_labels = found_labels[texts.notna().to_numpy()]
    is_table = is_frame(content)
    if is_table:
        from fuzzer.inputs.tables import table_seeds

        content, specs = table_seeds(
            content,
            _stored(specs),
            wanted.takes_objects,
            origin,
            wanted.takes_dates,
            wanted.takes_unseen,
        )
        specs += [spec for spec in wanted.inputs if _is_derived(spec)]
    arrays, specs = _with_text(content, specs, wanted, origin)
    if specs and specs[0].sizing:
        if scaling and not scaling.is_applied:
            raise InputError("The processor scales the pictures. Remove --scale, --mean and --std.")
        arrays = {name: as_levels(rows, specs[0], origin) for name, rows in arrays.items()}
        scaling = LEVELS
    if not specs:
        specs = inputs_from(arrays, wanted.takes_objects, bool(scaling))
    elif wanted.parameters is not None and not is_table:
        found = inputs_from(arrays, wanted.takes_objects, bool(scaling))
        specs = completed_inputs(specs, found, arrays, wanted.parameters, origin)
    given = arrays if found_labels is None or len(specs) == 1 else {"y": found_labels} | arrays
    rows = fit_arrays(given, _stored(specs), scaling, origin)
    found_labels = _checked(found_labels, len(next(iter(rows.values()))), origin)
    scalings, saved = scaling.by_input(_stored(specs)), match_arrays(given, _stored(specs), origin)
    capacities = {name: scaling.capacity(saved[name]) for name in scalings if scaling.standardises}
    return Seeds(rows, specs, origin, found_labels, scalings, capacities, are_pictures)


def _is_sound(path: Path, wanted: Expectations) -> bool:
    takes_pictures = any(spec.sizing or len(spec.shape) == 3 for spec in wanted.inputs)
    return holds_sound(path) and not (takes_pictures and files_in(path, images.SUFFIXES))


def _takes_a_column(frame: Any, wanted: Expectations) -> bool:
    return not wanted.takes_frames and (frame.shape[1] == 1 or _takes_text(wanted))


def _takes_text(wanted: Expectations) -> bool:
    return [spec.is_text for spec in wanted.inputs] == [True]


def _read(source: Any, wanted: Expectations) -> tuple[Any, np.ndarray | None, bool]:
    """A data frame or named arrays; the labels that come with them; whether they are pictures."""
    if is_frame(source):
        return source, None, False
    if not isinstance(source, str | PathLike):
        given = source if isinstance(source, Mapping) else {"x": source}
        with as_input_error("The seeds are not arrays", "Pass an array, or a dict of arrays."):
            return {name: np.asarray(values) for name, values in given.items()}, None, False
    path, suffix = Path(source), Path(source).suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such seeds file or folder. Check the path.")
    if path.is_dir() or suffix in images.SUFFIXES:
        if spec := next(
            (s for s in wanted.inputs if s.is_text or (s.entry and s.entry.rate)), None
        ):
            form = "text. Give a .txt file or a table" if spec.is_text else "sound. Give recordings"
            raise InputError(f"{path} holds nothing for a model that takes {form}.")
        shape = max((spec.shape for spec in wanted.inputs), key=len, default=None)
        if shape is None:
            channels = images.channels_in(path)
            shape = (channels, None, None) if wanted.channels_first else (None, None, channels)
        rows, labels = images.read_images(
            path, shape, next((s.sizing for s in wanted.inputs), None)
        )
        return {"x": rows}, labels, True
    if suffix in (".npy", ".npz"):
        return read_numpy(path), None, False
    if suffix in TABLES or (suffix in TEXTS and any(spec.features for spec in wanted.inputs)):
        from fuzzer.inputs.tables import read_table

        titles = [
            InputSpec(name, "str", (), features=(Entry(name, codes=("",)),))
            for name in TEXT_COLUMNS
        ]
        return read_table(path, titles if _takes_text(wanted) else wanted.inputs), None, False
    if suffix in TEXTS:
        return {"x": read_lines(path)}, None, False
    if is_idx(path):
        rows = read_idx(path)
        return {"x": rows}, None, rows.dtype == np.uint8
    raise InputError(
        f"{path} is not a kind of seeds that can be read. Use .npy, .npz, IDX, .csv, .tsv, "
        ".xlsx, .parquet, .txt, .wav, .flac, or a folder of pictures or recordings."
    )


def _without_labels(
    content: Any, key: Any, wanted: Expectations, origin: str
) -> tuple[Any, np.ndarray | None]:
    """Take the labels out of a frame or of named arrays, unless the model has them as an input."""
    if is_frame(content):
        from fuzzer.inputs.csv import require_clear
        from fuzzer.inputs.tables import find_columns

        column = next(find_columns(content, [key], origin)) if isinstance(key, str) else None
        name = None if column is None else column.name
        if column is not None:
            require_clear(column, content.attrs, origin)
    else:
        if content.keys() >= _EXPORTED or any(name.startswith("original:") for name in content):
            content = {
                n: v for n, v in content.items() if n.split(":")[0] not in (*_EXPORTED, *_PREFIXES)
            }
        keys = LABEL_NAMES if key is None else [plain(key)] if isinstance(key, str) else []
        name = next((n for n in content if plain(n) in keys and len(content) > 1), None)
    if name is None:
        return content, None
    rest = content.copy()
    labels = np.asarray(rest.pop(name))
    if plain(name) in (plain(spec.name) for spec in wanted.inputs):
        return content, labels
    if wanted.parameters and not is_frame(content):
        is_named = any(spec.features for spec in wanted.inputs)
        return with_labels(rest, name, labels, wanted.parameters, wanted.withheld, is_named), labels
    return rest, labels


def _is_derived(spec: InputSpec) -> bool:
    return bool(spec.entry and spec.entry.derived_from)


def _stored(specs: Sequence[InputSpec]) -> list[InputSpec]:
    return [spec for spec in specs if not _is_derived(spec)]


def _with_text(
    arrays: Arrays, specs: list[InputSpec], wanted: Expectations, origin: str
) -> tuple[Arrays, list[InputSpec]]:
    texts = [name for name, rows in arrays.items() if rows.dtype.kind in "UT"]
    if _takes_text(wanted) and not any(
        rows.dtype.kind in "UTO" or rows.dtype == np.uint32 for rows in arrays.values()
    ):
        raise InputError(
            f"{origin} holds numbers, but the model takes text. Give a .txt file or a table."
        )
    if not texts or (specs and not any(spec.is_text for spec in specs)):
        return arrays, specs
    if not wanted.takes_objects:
        raise InputError(
            f"{origin} holds text, but the model takes numbers. Name its tokenizer with "
            "--processor, or put both in one function, and name that as FILE.py:NAME."
        )
    limit = max((spec.entry.max_length or 0 for spec in specs if spec.entry), default=0)
    arrays = arrays | {name: code_points(arrays[name], limit, origin) for name in texts}
    if not specs:
        specs = inputs_from(arrays, wanted.takes_objects, False)
        specs = [replace(s, entry=Entry(s.name, "text")) if s.name in texts else s for s in specs]
    return arrays, specs


def _read_labels(source: Any, origin: str) -> np.ndarray:
    if not isinstance(source, str | PathLike):
        return np.asarray(source)
    path = Path(source)
    if not path.is_file():
        raise InputError(
            f"--labels {source} is no file, and no array or column of {origin}. Check the name."
        )
    titles = [InputSpec(name, "float64", ()) for name in LABEL_NAMES]
    content = _read(path, Expectations(titles if path.suffix.lower() in TABLES else []))[0]
    columns = {name: content[name].to_numpy() for name in content} if is_frame(content) else content
    named = [name for name in columns if plain(name) in LABEL_NAMES] or list(columns)
    name = "y" if "y" in named else named[0]
    if len(named) > 1 and name != "y":
        raise InputError(
            f"{path} holds several arrays or columns. Keep only the labels, or call them y."
        )
    if is_frame(content):
        from fuzzer.inputs.csv import require_clear

        require_clear(content[name], content.attrs, str(path))
    return columns[name]


def _checked(labels: np.ndarray | None, count: int, origin: str) -> np.ndarray | None:
    if labels is None:
        return None
    if labels.shape[:1] != (count,):
        raise InputError(f"{origin} has {count} seeds but {labels.size} labels. Give one per seed.")
    if labels.dtype.kind in "OT":
        labels = np.array([str(label).strip() for label in labels.ravel()]).reshape(labels.shape)
    return labels
