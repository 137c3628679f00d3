"""Bringing an SQLite store up to this version's format. Step N of a list takes it from format N to N + 1."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from ....protocol.formats.queue_file import open_to_read, why_sqlite_is_unfit
from ..runtime.context import CannotRun

# Without a write-ahead log, a commit is the deletion of the journal, and FULL does not sync that deletion.
# With such a log, EXTRA does no more than FULL.
DURABLE_COMMITS = "PRAGMA synchronous = EXTRA"


def require_sqlite() -> None:
    """Raises CannotRun. It comes before any look at a store, as too old an SQLite takes one for damaged."""
    if cause := why_sqlite_is_unfit():
        raise CannotRun(cause)


def stored_format(database: sqlite3.Connection, path: Path, steps: Sequence[str]) -> int:
    """0 for a new store. Raises CannotRun for one that is too new."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(steps):
        raise CannotRun(
            f"{path} was written by a later pycondor (format {version}; this one reads up to {len(steps)}). "
            "It has been left as it is. Install that version again, or restore an older backup."
        )
    return version


def check_format(path: Path, steps: Sequence[str]) -> None:
    """For a trial, beside a daemon that has the store open. Any other fault is left for that daemon."""
    require_sqlite()
    with contextlib.suppress(sqlite3.Error), contextlib.closing(open_to_read(path)) as database:
        stored_format(database, path, steps)


def migrate(database: sqlite3.Connection, path: Path, steps: Sequence[str]) -> None:
    """All of the steps or none, so that after a failure the earlier version can still read the store."""
    if (version := stored_format(database, path, steps)) == len(steps):
        return
    script = ";\n".join(
        ["BEGIN IMMEDIATE", *steps[version:], f"PRAGMA user_version = {len(steps)}", "COMMIT"]
    )
    try:
        database.executescript(script)
    except sqlite3.Error as error:
        database.rollback()
        if not version:
            raise
        raise CannotRun(
            f"{path} could not be brought from format {version} to {len(steps)}: {error}. "
            "It has been left as it was, so the earlier pycondor can still use it."
        ) from None
