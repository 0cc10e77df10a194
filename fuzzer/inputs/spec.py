"""Feature specs: read one, and lay it over the model's inputs."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from os import PathLike
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import Entry, InputSpec, are_numbered, plain, shape_text
from fuzzer.inputs.text_files import read_text

SpecSource = str | PathLike[str] | Mapping[str, Any]
TYPES = ("float", "int", "bool", "category", "date", "tokens", "text")
RULES = ("mask", "positions", "length")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, tuple) and all(map(test, values))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


_TEXT = _is_text, "a name"
_FLAG = (lambda value: isinstance(value, bool)), "true or false"
_COUNT = _is_count, "a whole number"
_LIMIT = (lambda v: _is_number(v) or _list_of(_is_number)(v)), "a number, or one per channel"
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": _TEXT,
    "type": (TYPES.__contains__, f"one of {', '.join(TYPES)}"),
    "lower": _LIMIT,
    "upper": _LIMIT,
    "cont_value_flag": _FLAG,
    "frozen": _FLAG,
    "missing": _FLAG,
    "values": (
        _list_of(lambda v: isinstance(v, str | bool) or _is_number(v)),
        "a list of categories",
    ),
    "unseen": _FLAG,
    "one_hot": _TEXT,
    "column": _TEXT,
    "shape": (_list_of(lambda v: _is_count(v) and v > 0), "a list of lengths"),
    "vocabulary": (
        lambda v: _is_count(v) or _is_text(v) or _list_of(_is_count)(v),
        "a size, a list of token ids, or a string of characters",
    ),
    "pad": ((lambda v: type(v) is int), "a token id"),
    "protected": (_list_of(_is_count), "a list of token ids"),
    "min_length": _COUNT,
    "max_length": _COUNT,
    "rate": ((lambda v: _is_count(v) and 0 < v <= 1_000_000), "the samples in a second"),
    "derived_from": _TEXT,
    "rule": (RULES.__contains__, f"one of {', '.join(RULES)}"),
}

# Other keys are notes, and are ignored. These would be missed limits.
_MEANT = {
    **dict.fromkeys(("min", "minimum", "low"), "lower"),
    **dict.fromkeys(("max", "maximum", "high"), "upper"),
    **dict.fromkeys(("categories", "choices"), "values"),
    "group": "one_hot",
}


def _read(source: SpecSource) -> tuple[list[Entry], str]:
    """The spec's inputs, and what to call it in a message."""
    records, origin = _section(source, "input")
    if not isinstance(records, list) or not records:
        raise InputError(f'{origin} lists no inputs. Write {{"input": [{{"name": ...}}, ...]}}.')
    entries = [_entry(record, origin) for record in records]
    names = [entry.name for entry in entries]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{origin} lists {repeated!r} twice. Remove one.")
    return entries, origin


def output_names(source: SpecSource | None) -> list[str]:
    """What the spec calls the model's outputs, if it says."""
    records, origin = _section(source or {}, "output")
    if not isinstance(records, list | None):
        raise InputError(f'{origin}: "output" is no list. Write "output": [{{"name": "y"}}].')
    return [_entry(record, origin).name for record in records or ()]


def spec_content(source: SpecSource) -> Any:
    with as_input_error(f"{source} cannot be read as JSON", "Check the path and the syntax."):
        return source if isinstance(source, Mapping) else json.loads(read_text(source))


def _section(source: SpecSource, key: str) -> tuple[Any, str]:
    spec, origin = spec_content(source), "The spec" if isinstance(source, Mapping) else str(source)
    return spec.get(key) if isinstance(spec, Mapping) else None, origin


def _entry(record: Any, origin: str) -> Entry:
    pairs = record.items() if isinstance(record, Mapping) else ()
    fields = {plain(key): _tidied(value) for key, value in pairs}
    if not fields.get("name"):
        raise InputError(f'{origin}: {record!r} has no name. Give each a "name".')
    where = f"{origin}, {fields['name']!r}"
    if isinstance(fields.get("type"), str):
        fields["type"] = fields["type"].lower()
    if fields.get("type") == "date":
        fields |= {key: _days(fields[key], where) for key in ("lower", "upper") if fields.get(key)}
    for key, value in fields.items():
        close = _MEANT.get(key) or next(iter(get_close_matches(key, _KEYS, 1, 0.75)), None)
        if key not in _KEYS and close:
            raise InputError(f"{where}: there is no key {key!r}. Did you mean {close!r}?")
        if key in _KEYS and value is not None and not _KEYS[key][0](value):
            raise InputError(f"{where}: {key} is {value!r}. It must be {_KEYS[key][1]}.")
    if fields.get("values") and fields.get("unseen") is None:
        fields["unseen"] = False
    return Entry(**{key: v for key, v in fields.items() if key in _KEYS and v is not None})


def _days(limit: Any, where: str) -> float:
    from fuzzer.inputs.dates import days

    with as_input_error(f"{where}: {limit!r} is no date", 'Write it as "2024-01-31".'):
        return float(days([datetime.fromisoformat(str(limit))])[0])


def _tidied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_tidied, value))
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15
        else value
    )


def apply_spec(inputs: Sequence[InputSpec], source: SpecSource | None) -> list[InputSpec]:
    """Lay a spec over the inputs.

    An entry describes the input of its name; the others are the features of the one left.
    """
    if source is None:
        return list(inputs)
    entries, origin = _read(source)
    if not inputs:
        return _inputs_of(entries, origin)
    by_name = {plain(entry.name): entry for entry in entries}
    if len(inputs) == 1 == len(entries) and _is_tensor(entries[0]):
        by_name = {plain(inputs[0].name): entries[0]}
    laid = []
    for spec in inputs:
        entry = by_name.get(plain(spec.name))
        is_feature = len(inputs) == 1 and len(entries) > 1
        laid.append(
            _with_entry(spec, by_name.pop(plain(spec.name)), origin)
            if entry and not is_feature
            else spec
        )
    if not by_name:
        return laid
    for table in (spec for spec in laid if not are_numbered(spec.features)):
        own = {plain(feature.name): Entry(feature.name) for feature in table.features}
        by_name = own | by_name if by_name.keys() < own.keys() else by_name
    tables = [
        n for n, spec in enumerate(laid) if spec is inputs[n] and _width_fits(spec, len(by_name))
    ]
    if len(tables) != 1 or any(map(_is_tensor, by_name.values())):
        raise InputError(
            f"{origin} describes {len(by_name)} features or inputs, such as "
            f"{next(iter(by_name.values())).name!r}, that do not fit the model's inputs "
            f"({', '.join(map(str, inputs))}). Draft a spec with `fuzz inspect --write-spec`."
        )
    laid[tables[0]] = _with_features(laid[tables[0]], tuple(by_name.values()), origin)
    return laid


def _is_tensor(entry: Entry) -> bool:
    is_sequence = entry.rate or entry.type in ("tokens", "text")
    return bool(entry.shape is not None or entry.derived_from or is_sequence)


def _width_fits(spec: InputSpec, count: int) -> bool:
    return [length for length in spec.shape if length != 1] in (
        [None],
        [count] if count > 1 else [],
    )


def _inputs_of(entries: Sequence[Entry], origin: str) -> list[InputSpec]:
    """Make inputs from a spec, for a model that declares none."""
    dtypes = {"float": "float32", None: "float32", "bool": "bool", "text": "uint32"}
    inputs = []
    for entry in filter(_is_tensor, entries):
        dtype = dtypes.get(entry.type or ("int" if entry.derived_from else None), "int64")
        shape = (
            entry.shape if entry.shape is not None else () if entry.rule == "length" else (None,)
        )
        inputs.append(InputSpec(entry.name, dtype, shape, entry=entry))
    if features := tuple(entry for entry in entries if not _is_tensor(entry)):
        inputs.append(_with_features(InputSpec("x", "float64", (None,)), features, origin))
    return inputs


def _with_entry(spec: InputSpec, entry: Entry, origin: str) -> InputSpec:
    if not _is_tensor(entry) and _width_fits(spec, 1) and None not in spec.shape:
        return _with_features(spec, (entry,), origin)
    shape = spec.shape if entry.shape is None else entry.shape
    pairs = zip(spec.shape, shape, strict=False)
    if len(shape) != len(spec.shape) or any(own not in (None, given) for own, given in pairs):
        raise InputError(
            f"{origin} gives {entry.name!r} the shape {shape_text(shape)}, but the model takes "
            f"{shape_text(spec.shape)}. Correct the spec."
        )
    if own := spec.entry:  # A processor decides what kind of input it takes.
        entry = replace(entry, type=own.type or entry.type, rate=own.rate or entry.rate)
    return replace(spec, shape=shape, entry=entry)


def _with_features(spec: InputSpec, entries: tuple[Entry, ...], origin: str) -> InputSpec:
    """Give an input its features.

    The model's own names and codes come first; the spec narrows them.
    """
    own = spec.features or tuple(Entry(entry.name) for entry in entries)
    by_name = {plain(entry.name): entry for entry in entries}
    if all(plain(feature.name) in by_name for feature in own):
        entries = tuple(replace(by_name[plain(each.name)], name=each.name) for each in own)
    elif are_numbered(tuple(replace(entry, column=None) for entry in entries)):
        entries = tuple(
            replace(entry, name=each.name) for entry, each in zip(entries, own, strict=True)
        )
    elif not are_numbered(own):
        absent = next(feature.name for feature in own if plain(feature.name) not in by_name)
        raise InputError(f"{origin} has no entry for the model's feature {absent!r}. Add one.")
    features = []
    for entry, feature in zip(entries, own, strict=True):
        named = any(isinstance(value, str) for value in entry.values)
        codes = feature.codes or (entry.values if named else ())
        missing = feature.missing if entry.missing is None else entry.missing
        is_silent = (entry.type, entry.lower, entry.upper) == (None, None, None)
        values = entry.values or (feature.values if is_silent else ())
        kind = entry.type or feature.type
        features.append(replace(entry, missing=missing, type=kind, values=values, codes=codes))
    shape = tuple(len(features) if length is None else length for length in spec.shape)
    return replace(spec, shape=shape, features=tuple(features))
