"""A campaign on disk: one SQLite database, changed only by whole transactions."""

import json
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np

from corpus import schema
from corpus.entries import NO_ENTRY, Entries
from corpus.locking import try_lock
from corpus.schema import Finding, RowFormat

DATABASE = "campaign.sqlite"
_ROLES, _SHAPES = "related", "shapes"
_LOCK = "writer.lock"
_LOCK_SECONDS = 1.0  # A process that was just killed may take a moment to let go.
_WRITING = (
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16000000"
)
_BLOCK_ROWS, _BLOCK_BYTES = 1024, 1 << 22
_FULL = 1 << 26  # Free bytes; a commit that fails gives back what it took.
_AT_LIMIT = "it has outgrown its disk or --max-disk. Make room or raise that limit"


class StoreError(Exception):
    """A campaign cannot be read or written. The message names the cause and the remedy."""


class Store:
    """An open campaign. As a context manager, it also turns SQLite's errors into `StoreError`."""

    def __init__(self, directory: Path, *, write: bool = False, name: Path | None = None) -> None:
        self.directory = directory
        self.name = name or directory
        """What a command calls it: the bundle, if `directory` is only its unpacked copy."""
        if not (directory / DATABASE).is_file():
            raise StoreError(
                f"{directory} holds no campaign: name the folder that `fuzz run` printed."
            )
        with ExitStack() as stack:
            stack.enter_context(_explained(directory))
            if write:
                stack.enter_context(_only_writer(directory))
            self._db = stack.enter_context(closing(sqlite3.connect(directory / DATABASE, 30)))
            self._check_format()
            if not write:
                self._db.execute("BEGIN")  # One snapshot, though a writer may be at work.
            self._format = RowFormat(self.meta()["row_format"])
            if write:
                self._check_pages()
                self._db.executescript(_WRITING)
                stack.callback(self._leave_one_file)
            self._resources = stack.pop_all()

    @classmethod
    def create(
        cls,
        directory: Path,
        seeds: Mapping[str, np.ndarray],
        meta: dict[str, Any],
        state: Mapping[str, np.ndarray] | None = None,
        numbers: Iterable[int] | None = None,
    ) -> Self:
        """Write a new campaign, which appears whole or not at all."""
        row_format = RowFormat.of(seeds)
        draft = directory / f"{DATABASE}.new"
        with _explained(directory):
            directory.mkdir(parents=True, exist_ok=True)
            with _only_writer(directory):
                if (directory / DATABASE).exists():
                    raise StoreError(
                        f"{directory} already holds a campaign: choose another folder."
                    )
                draft.unlink(missing_ok=True)
                with closing(sqlite3.connect(draft)) as db, db:
                    db.executescript("PRAGMA journal_mode = OFF;" + schema.TABLES)
                    rows = zip(
                        count() if numbers is None else numbers,
                        row_format.pack(seeds),
                        strict=False,
                    )
                    db.executemany("INSERT INTO seeds VALUES (?, ?)", rows)
                    _write_records(db, {**meta, "row_format": row_format.fields}, state)
                draft.replace(directory / DATABASE)
        return cls(directory, write=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._resources.__exit__(*error)

    def meta(self) -> dict[str, Any]:
        with _decoding():
            return {key: json.loads(text) for key, text in self._db.execute("SELECT * FROM meta")}

    def array(self, key: str) -> np.ndarray | None:
        """Read one part of the state."""
        row = self._db.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        with _decoding():
            return row and schema.unpack_array(row[0])

    def state(self) -> dict[str, np.ndarray]:
        rows = self._db.execute("SELECT * FROM state")
        with _decoding():
            return {key: schema.unpack_array(value) for key, value in rows}

    def seeds(self) -> dict[str, np.ndarray]:
        rows = self._db.execute("SELECT inputs FROM seeds ORDER BY id")
        with _decoding():
            return self._format.unpack(inputs for (inputs,) in rows)

    def seed(self, number: int) -> dict[str, np.ndarray]:
        """Read one seed, without a batch axis."""
        row = self._db.execute("SELECT inputs FROM seeds WHERE id = ?", (number,)).fetchone()
        with _decoding():
            return {name: rows[0, ...] for name, rows in self._format.unpack(row).items()}

    def seed_numbers(self) -> np.ndarray:
        """Return the row that each of `seeds` had. An excerpt holds only some."""
        return np.array([n for (n,) in self._db.execute("SELECT id FROM seeds ORDER BY id")], int)

    def entries(self) -> Iterator[Entries]:
        """Yield the entries in the batches in which they were admitted."""
        return map(self._as_entries, self._batches())

    def blocks(self) -> Iterator[tuple[Entries, list[int]]]:
        """Yield many batches of entries at once, with where each one ends, which is quicker when
        they are small.

        A block has the step and stage of its first, and holds only seeds or none."""
        for _, batches in groupby(self._batches(), lambda batch: batch[0][3] == NO_ENTRY):
            rows, ends = [], []
            for batch in batches:
                rows += batch
                ends.append(len(rows))
                if len(rows) * len(rows[0][6] or b" ") >= _BLOCK_BYTES or len(rows) >= _BLOCK_ROWS:
                    yield self._as_entries(rows), ends
                    rows, ends = [], []
            if rows:
                yield self._as_entries(rows), ends

    def _batches(self) -> Iterator[list[tuple[Any, ...]]]:
        rows = self._db.execute(
            "SELECT step, stage, seed, coalesce(parent, ?), vector, distances, inputs, id "
            "FROM entries ORDER BY id",
            (NO_ENTRY,),
        )
        return (list(batch) for _, batch in groupby(rows, itemgetter(0, 1)))

    def _as_entries(self, rows: list[tuple[Any, ...]]) -> Entries:
        steps, stages, seeds, parents, vectors, distances, inputs, ids = zip(*rows, strict=True)
        with _decoding():
            return Entries(
                steps[0],
                stages[0],
                np.array(seeds),
                np.array(parents),
                self._format.unpack(filter(None, inputs)),
                np.frombuffer(b"".join(vectors), "<f4").reshape(len(seeds), -1),
                np.frombuffer(b"".join(distances), "<f8").reshape(len(seeds), -1),
                np.array(ids),
            )

    def findings(self) -> list[Finding]:
        rows = self._db.execute("SELECT * FROM findings ORDER BY executions, seed, cause")
        columns = [name for name, *_ in rows.description]
        with _decoding():
            return [self._finding(dict(zip(columns, row, strict=True))) for row in rows]

    def counts_by_stage(self) -> tuple[Counter[str], Counter[str]]:
        """Count the entries and the findings that each stage has made."""
        entries, findings = (
            Counter(dict(self._db.execute(f"SELECT stage, count(*) FROM {table} GROUP BY stage")))
            for table in ("entries", "findings")
        )
        return entries, findings

    def stack(self, findings: Sequence[Finding], role: str = "") -> dict[str, np.ndarray]:
        """Stack findings of one size as a batch, which has the seeds' shape when there are none.

        With a `role`, the related input of those that have it.
        """
        shapes = self._format.other_shapes(findings[0].inputs) if findings else {}
        rows = (self._packed(each.related.get(role, each.inputs)) for each in findings)
        return self._format.reshaped(shapes).unpack(rows)

    def commit(
        self,
        meta: Mapping[str, Any],
        state: Mapping[str, np.ndarray] | None = None,
        entries: Iterable[Entries] = (),
        findings: Iterable[Finding] = (),
        evicted: Iterable[int] = (),
    ) -> None:
        with self._db as db:
            _write_records(db, meta, state)
            rows = (row for batch in entries for row in self._entry_rows(batch))
            db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany("DELETE FROM entries WHERE id = ?", zip(evicted))
            db.executemany(
                "REPLACE INTO findings VALUES (:id, :seed, :cause, :executions, :seconds, :parent, "
                ":stage, :change, :details, :environment, :inputs)",
                map(self._finding_row, findings),
            )

    def replace_entries(
        self, meta: Mapping[str, Any], state: Mapping[str, np.ndarray], entries: Iterable[Entries]
    ) -> None:
        """Commit new versions of entries that the store has."""
        with self._db as db:
            _write_records(db, meta, state)
            rows = (row for batch in entries for row in self._entry_rows(batch))
            db.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def limit(self, size: int) -> None:
        """Make a commit that would grow the database past `size` bytes fail as on a full disk."""
        (page,) = self._db.execute("PRAGMA page_size").fetchone()
        self._db.execute(f"PRAGMA max_page_count = {max(size // page, 1):d}")

    def _entry_rows(self, entries: Entries) -> Iterator[tuple[Any, ...]]:
        are_seeds = entries.parents[0] == NO_ENTRY
        absent = [None] * len(entries)
        return zip(
            entries.ids.tolist(),
            [entries.step] * len(entries),
            [entries.stage] * len(entries),
            entries.seeds.tolist(),
            absent if are_seeds else entries.parents.tolist(),
            (vector.tobytes() for vector in entries.vectors.astype("<f4")),
            (distances.tobytes() for distances in entries.distances.astype("<f8")),
            absent if are_seeds else self._format.pack(entries.inputs),
            strict=True,
        )

    def _packed(self, inputs: Mapping[str, np.ndarray]) -> bytes:
        (row,) = self._format.pack({name: value[None] for name, value in inputs.items()})
        return row

    def _finding_row(self, finding: Finding) -> dict[str, Any]:
        layout = {_ROLES: list(finding.related), _SHAPES: self._format.other_shapes(finding.inputs)}
        return vars(finding) | {
            "details": json.dumps(finding.details | {k: v for k, v in layout.items() if v}),
            "environment": json.dumps(finding.environment),
            "inputs": b"".join(map(self._packed, (finding.inputs, *finding.related.values()))),
        }

    def _finding(self, row: dict[str, Any]) -> Finding:
        details = json.loads(row["details"])
        batch = self._format.reshaped(details.pop(_SHAPES, {})).unpack([row["inputs"]])
        roles = details.pop(_ROLES, [])
        inputs, *rest = ({k: v[n, ...] for k, v in batch.items()} for n in range(1 + len(roles)))
        row.update(details=details, environment=json.loads(row["environment"]), inputs=inputs)
        return Finding(**row, related=dict(zip(roles, rest, strict=True)))

    def _check_format(self) -> None:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        path = self.directory / DATABASE
        if application != schema.APPLICATION_ID:
            raise StoreError(f"{path} is not a modelfuzz campaign: check the folder's name.")
        if version > schema.FORMAT_VERSION:
            raise StoreError(
                f"{path} has format version {version}, and this modelfuzz reads up to "
                f"{schema.FORMAT_VERSION}: upgrade modelfuzz."
            )

    def _check_pages(self) -> None:
        """Refuse a damaged store before anything is written, so that it stays as it is."""
        (answer,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if answer != "ok":
            raise sqlite3.DatabaseError(answer.splitlines()[-1])

    def _leave_one_file(self) -> None:
        """Fold in the write-ahead log, so that the campaign can be read from a read-only disk."""
        with suppress(sqlite3.OperationalError):  # A reader still has it open.
            self._db.executescript("PRAGMA busy_timeout = 200; PRAGMA journal_mode = DELETE")


def _write_records(
    db: sqlite3.Connection, meta: Mapping[str, Any], state: Mapping[str, np.ndarray] | None
) -> None:
    rows = ((key, json.dumps(value)) for key, value in meta.items())
    db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)
    arrays = ((key, schema.pack_array(array)) for key, array in (state or {}).items())
    db.executemany("REPLACE INTO state VALUES (?, ?)", arrays)


@contextmanager
def _only_writer(directory: Path) -> Iterator[None]:
    if not (lock := try_lock(directory / _LOCK, _LOCK_SECONDS)):
        raise StoreError(f"{directory} is in use by a running campaign: stop it first.")
    with closing(lock):
        yield


@contextmanager
def _decoding() -> Iterator[None]:
    """Report undecodable content as damage. SQLite checks its pages, but not what they hold."""
    try:
        yield
    except (ValueError, EOFError) as error:
        raise sqlite3.DatabaseError(f"a record cannot be read: {error}") from error


@contextmanager
def _explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_FULL":
            is_full = shutil.disk_usage(directory).free < _FULL
            why = "its disk is full. Free some space" if is_full else _AT_LIMIT
            raise StoreError(
                f"Cannot save the campaign in {directory}: {why}, and resume it. "
                "What it saved before is intact."
            ) from error
        raise StoreError(
            f"Cannot use the campaign in {directory}: {error}. "
            "Check the folder's permissions and the free space on its disk."
        ) from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise StoreError(
            f"{directory / DATABASE} is damaged ({error}): restore it from a copy."
        ) from error
