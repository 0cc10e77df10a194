"""Temporary folders that do not pile up when a process is killed.

Each is locked by the process that made it. One whose lock is free was abandoned, and is removed by
the next process that works in the same place.
"""

import os
import shutil
import sqlite3
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from corpus.locking import try_lock

_PREFIX = "modelfuzz-"
_SWEPT = (_PREFIX, f".{_PREFIX}", "pymp-")  # The last holds the fork server's socket.
_LOCK, _MARK, _FILES = "modelfuzz.lock", "modelfuzz.scratch", "files"


class Scratch:
    """An empty folder, `path`, until this object is closed or collected.

    It is hidden in `parent`, from where a file can be renamed into place, or else with the
    system's temporary files.
    """

    def __init__(self, parent: Path | None = None) -> None:
        sweep(parent)
        folder = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}" if parent else _PREFIX, dir=parent))
        self._remove = weakref.finalize(self, _remove, folder.absolute(), claim(folder))
        self.path = folder / _FILES
        self.path.mkdir()

    def close(self) -> None:
        self._remove()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def claim(folder: Path) -> sqlite3.Connection | None:
    """Let `sweep` remove a folder once the lock that is returned has ended."""
    with suppress(sqlite3.Error, OSError):  # Where nothing can be locked, nothing is swept.
        lock = try_lock(folder / _LOCK)
        (folder / _MARK).touch()  # Only now, or a sweep could take the lock first.
        return lock
    return None


def sweep(parent: Path | None = None) -> None:
    """Remove the folders that this user's killed processes left in `parent`."""
    with suppress(OSError), os.scandir(parent or tempfile.gettempdir()) as entries:
        for folder in [Path(each) for each in entries if each.name.startswith(_SWEPT)]:
            with suppress(sqlite3.Error, OSError):
                if _is_ours(folder) and (lock := try_lock(folder / _LOCK)):
                    _remove(folder, lock)


def _is_ours(folder: Path) -> bool:
    is_mine = os.name != "posix" or folder.lstat().st_uid == os.getuid()
    return is_mine and not folder.is_symlink() and (folder / _MARK).is_file()


def _remove(folder: Path, lock: sqlite3.Connection | None) -> None:
    """Remove a folder, with its mark last, so that one cut short is finished later."""
    shutil.rmtree(folder / _FILES, ignore_errors=True)
    if lock:
        lock.close()
    shutil.rmtree(folder, ignore_errors=True)
