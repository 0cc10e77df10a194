"""A lock that is portable, and that ends with its process however that ends."""

import sqlite3
from pathlib import Path


def try_lock(file: Path, seconds: float = 0) -> sqlite3.Connection | None:
    """The lock, which lasts until it is closed, or None if another still holds it by then."""
    lock = sqlite3.connect(file, seconds, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock
