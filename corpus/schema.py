"""The campaign's file format. docs/store.md describes it."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"MFUZ")

TABLES = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE state (key TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE seeds (id INTEGER PRIMARY KEY, inputs BLOB NOT NULL);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, step INTEGER NOT NULL, stage TEXT NOT NULL, seed INTEGER NOT NULL,
    parent INTEGER, vector BLOB NOT NULL, distances BLOB NOT NULL, inputs BLOB
);
CREATE TABLE findings (
    id TEXT PRIMARY KEY, seed INTEGER NOT NULL, cause TEXT NOT NULL, executions INTEGER NOT NULL,
    seconds REAL NOT NULL, parent INTEGER, stage TEXT NOT NULL, change REAL NOT NULL,
    details TEXT NOT NULL, environment TEXT NOT NULL, inputs BLOB NOT NULL
);
"""


@dataclass(frozen=True)
class Finding:
    """The best failing input for one seed and one cause."""

    id: str
    seed: int
    cause: str
    executions: int
    seconds: float
    parent: int | None
    """The corpus entry that was mutated; None if the seed itself fails."""
    stage: str
    change: float
    """The Euclidean distance from the seed."""
    details: dict[str, Any]
    environment: dict[str, str]
    inputs: dict[str, np.ndarray]
    """The exact arrays that ran, without a batch axis. They need not have the seeds' shapes."""
    related: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """More inputs, by role: the `PARTNER` of a pair, the `ORIGINAL` before minimising, and each
    `NEIGHBOUR` in its batch, numbered from 0."""

    @property
    def neighbours(self) -> list[dict[str, np.ndarray]]:
        return [row for role, row in self.related.items() if role.startswith(NEIGHBOUR)]

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(values.shape) for name, values in self.inputs.items()}

    @property
    def size(self) -> dict[str, int]:
        """The lengths that are not its seed's, by the name of their axis."""
        return self.details.get(SIZE, {})

    @property
    def margin(self) -> float | None:
        return self.details.get("margin")


PARTNER, ORIGINAL, NEIGHBOUR = "partner", "original", "neighbour"
SIZE = "size"


class RowFormat:
    """One input row as bytes: each named array in turn, little-endian, in C order."""

    def __init__(self, fields: Iterable[Sequence[Any]]) -> None:
        self.fields = [(name, dtype, tuple(shape)) for name, dtype, shape in fields]
        self._record = np.dtype(
            [(name, np.dtype(dtype).newbyteorder("<"), shape) for name, dtype, shape in self.fields]
        )

    @classmethod
    def of(cls, batch: Mapping[str, np.ndarray]) -> "RowFormat":
        return cls((name, rows.dtype.name, rows.shape[1:]) for name, rows in batch.items())

    def reshaped(self, shapes: Mapping[str, Sequence[int]]) -> "RowFormat":
        """Give the format of rows in which some arrays have other shapes."""
        if not shapes:
            return self
        return RowFormat((n, dtype, shapes.get(n, shape)) for n, dtype, shape in self.fields)

    def other_shapes(self, row: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
        """Give the shapes in one row, with no batch axis, that are not this format's."""
        return {name: row[name].shape for name, _, shape in self.fields if row[name].shape != shape}

    def pack(self, batch: Mapping[str, np.ndarray]) -> Iterable[bytes]:
        columns = [
            batch[name].astype(self._record[name].base, copy=False) for name, *_ in self.fields
        ]
        rows = [column.reshape(len(column), -1) for column in columns]
        return (b"".join(part.tobytes() for part in parts) for parts in zip(*rows, strict=True))

    def unpack(self, rows: Iterable[bytes]) -> dict[str, np.ndarray]:
        records = np.frombuffer(b"".join(rows), self._record)
        return {name: records[name].astype(dtype, order="C") for name, dtype, _ in self.fields}


def pack_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_array(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
