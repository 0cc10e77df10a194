"""Open a stored campaign, from its folder or from a bundle."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corpus.schema import Finding
from corpus.store import Store, StoreError
from fuzzer.errors import InputError, unknown_name
from fuzzer.options.types import PathLike
from fuzzer.processes.scratch import Scratch, sweep
from fuzzer.reporting.archives import unpack


@contextmanager
def store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


@contextmanager
def open_store(directory: PathLike, *, write: bool = False) -> Iterator[Store]:
    """Open a campaign's folder or, for reading, a bundle."""
    path = Path(directory)
    if not (path.is_file() and zipfile.is_zipfile(path)):
        sweep()
        with store_errors(), Store(path, write=write) as store:
            if write:
                sweep(path)
            yield store
        return
    if write:
        raise InputError(f"{path} is a bundle, which is read-only. Unzip it first.")
    with Scratch() as scratch:
        unpack(path, folder := scratch.resolve())
        try:
            with store_errors(), Store(folder, name=path) as store:
                yield store
        except InputError as error:
            error.args = (str(error).replace(str(folder), str(path)),)
            raise


def as_named(store: Store, text: str) -> str:
    """Name the files of an unpacked bundle by the bundle, which outlasts the command."""
    return text.replace(str(store.directory), str(store.name))


def select(findings: list[Finding], prefix: str | None) -> list[Finding]:
    """Return all the findings, or the one whose id starts with `prefix`."""
    if prefix is None:
        return findings
    matches = [finding for finding in findings if finding.id.startswith(prefix.lower())]
    matches = [finding for finding in matches if finding.id == prefix] or matches
    if len(matches) != 1:
        raise unknown_name("single finding", prefix, (each.id for each in matches or findings))
    return matches
