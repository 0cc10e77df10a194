"""Read whatever a Python function returns for a batch as named arrays with one row per input."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID

import numpy as np

from fuzzer.targets import FURTHER
from fuzzer.targets.texts import encode_texts
from mutators.device import Batch

_OUTPUT = "output"
_WRITTEN_OUT = date | time | timedelta | UUID | Enum
_ABSENT = object()
"""In a column: this row's record has no such field, as when its list of entities is shorter."""


class ResultReader:
    """Reads a function's results as named arrays.

    The first result settles the outputs. Where a number belongs, None and text become NaN.
    """

    def __init__(self, text_width: int) -> None:
        self._text_width = text_width
        self._lists_hold_rows = self._is_open_ended = False

    def settle(self, result: Any) -> None:
        """Learn the outputs from the result for one row."""
        self._lists_hold_rows = isinstance(result, list) and len(result) == 1
        self._is_open_ended = False
        arrays = {name: _array(column) for name, column in self._columns(result, 1)}
        kinds = {name: _kind(array) for name, array in arrays.items()}
        self.texts = frozenset(name for name, kind in kinds.items() if kind is str)
        self.unread = [name for name, kind in kinds.items() if kind is object]
        numbers = [name for name, kind in kinds.items() if kind is Number]
        # Beside a number, None is a field that is not always filled. Alone, it is a lost answer.
        if not numbers and result is not None:
            numbers = [name for name, kind in kinds.items() if kind is None]
        self._blank = {
            name: np.zeros_like(self._numbers(name, array))
            for name, array in arrays.items()
            if name in numbers or name in self.texts
        }
        self._is_open_ended |= len(self._blank) + len(self.unread) < len(arrays)

    def read(self, result: Any, rows: int) -> Batch:
        columns = dict(self._columns(result, rows))
        # A row that is None as a whole has lost each of its numbers.
        lost = [row is None for row in columns.get(_OUTPUT, ())] if self._is_records else []
        found = {}
        for name, blank in self._blank.items():
            column = columns.pop(name, [_ABSENT if self._is_open_ended else None] * rows)
            if isinstance(column, list):
                filler = "" if name in self.texts else blank[0]
                column = [filler if each is _ABSENT else each for each in column]
                for row in np.flatnonzero(lost):
                    column[row] = None
            found[name] = self._numbers(name, _array(column))
        if self._is_open_ended:
            further = (
                _digest(n, each, rows) for n, each in columns.items() if n not in self.unread
            )
            found[FURTHER] = sum(further, np.zeros(rows))
        return found

    @property
    def _is_records(self) -> bool:
        return self._lists_hold_rows and _OUTPUT not in self._blank

    def _numbers(self, name: str, array: np.ndarray) -> np.ndarray:
        if name in self.texts:
            codes = encode_texts(array, self._text_width)
            return codes.reshape(len(codes), -1)
        if array.dtype.kind in "fiub":
            return array
        if array.dtype.kind == "c":
            return np.stack([array.real, array.imag], axis=-1)
        numbers = [each if isinstance(each, Number | np.bool_) else np.nan for each in array.flat]
        return np.array(numbers, float).reshape(array.shape)

    def _columns(self, result: Any, rows: int, name: str = "") -> Iterator[tuple[str, Any]]:
        """Each output by its path: an array, or a list with a value for each row."""
        if result is None:
            yield name or _OUTPUT, [None] * rows
        elif isinstance(result, list) and (name or self._lists_hold_rows):
            yield from self._transposed(result, name)
        elif isinstance(result, np.ndarray) and result.dtype == object and result.ndim:
            yield from self._transposed(result.tolist(), name)
        elif (parts := _parts(result, name)) is not None:
            for path, part in parts:
                yield from self._columns(part, rows, path)
        else:
            yield name or _OUTPUT, result

    def _transposed(self, rows: list[Any], name: str) -> Iterator[tuple[str, list[Any]]]:
        records = [dict(self._fields(row, name)) for row in rows]
        for field in dict.fromkeys(field for record in records for field in record):
            yield field, [record.get(field, _ABSENT) for record in records]

    def _fields(self, value: Any, name: str) -> Iterator[tuple[str, Any]]:
        """The fields of one row. A list of only numbers, or of only strings, is one field."""
        if type(value) in (float, int, str):
            yield name or _OUTPUT, value
            return
        if isinstance(value, _WRITTEN_OUT) and not isinstance(value, Number):
            yield name or _OUTPUT, str(value)
            return
        is_sequence = isinstance(value, list | tuple)
        if is_sequence and not value:
            self._is_open_ended = True
            return
        if (is_sequence and _is_uniform(value)) or (parts := _parts(value, name)) is None:
            yield name or _OUTPUT, value
            return
        self._is_open_ended |= isinstance(value, list)
        for path, part in parts:
            yield from self._fields(part, path)


def _parts(value: Any, name: str) -> list[tuple[str, Any]] | None:
    """The members of a container by their paths; None if it is an array or a single value."""
    members: Any
    if isinstance(value, Mapping):
        members = value.items()
    elif isinstance(value, list | tuple):
        members = enumerate(value)
    elif is_dataclass(value):
        members = vars(value).items()
    elif getattr(getattr(value, "dtype", None), "names", None):
        members = ((field, value[field]) for field in value.dtype.names)
    elif hasattr(value, "columns") and np.asarray(value).dtype == object:
        members = ((column, value[column]) for column in value.columns)
    else:
        return None
    return [(f"{name}/{key}" if name else str(key), member) for key, member in members]


def _is_uniform(values: Any) -> bool:
    if any(isinstance(each, Mapping) or is_dataclass(each) for each in values):
        return False
    if nested := [each for each in values if isinstance(each, list | tuple)]:
        return all(map(_is_uniform, nested))
    return len({isinstance(each, str | bytes) for each in values if each is not None}) < 2


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    if not (isinstance(value, list) and value):
        return np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if len(kinds := set(map(type, value))) == 1 and kinds <= {float, int, bool, str}:
        return np.array(value)
    rows = list(map(_array, value))
    if len({row.shape for row in rows}) > 1:
        longest = max(rows, key=np.size)
        shape = longest.shape if all(r.shape in (longest.shape, ()) for r in rows) else longest.size
        rows = [np.resize(row, shape) for row in rows]
    if len({row.dtype.kind in "US" for row in rows}) > 1:  # NumPy would make text of the numbers.
        rows = [row.astype(object) for row in rows]
    return np.stack(rows)


def _kind(array: np.ndarray) -> type | None:
    """`Number`, `str`, `object` for what cannot be read, or None if it holds nothing."""
    if array.dtype.kind in "fiubc":
        return Number
    if array.dtype.kind in "US":
        return str
    if not (values := [each for each in array.flat if each is not None]):
        return None
    if all(isinstance(each, Number | np.bool_) for each in values):
        return Number
    return str if all(isinstance(each, str | bytes) for each in values) else object


def _digest(name: str, column: Any, rows: int) -> np.ndarray:
    """Give one number for each row, which changes with its value and with the field's name."""
    weight = 1 + zlib.crc32(name.encode()) % 1000 / 1000

    def number(value: Any) -> float:
        if value is None or value is _ABSENT:
            return 0.0
        if (array := _array(value)).dtype.kind in "fiub":
            return float(array.sum())
        return zlib.crc32(ascii(value).encode()) % 1000 if _kind(array) is str else 0.0

    values = column if np.iterable(column) else [column]
    return weight * np.resize([number(each) for each in values], rows)
