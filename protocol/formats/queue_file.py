"""What the schedd and the commands both know of the queue's file, and chiefly how to find damage in it."""

import sqlite3
import sys
import zlib
from pathlib import Path
from types import NoneType

from .sqlite_pages import WAL_HEADER, Row, Salvaged, read_frames, salvage_tables, wal_of

QUEUE_FILE = "queue.sqlite"
MARK_SUFFIX = ".mark"  # In place of the queue's own, for the file that counts its commits.
LAST_CLUSTER = "SELECT max(last_cluster, (SELECT coalesce(max(id), 0) FROM clusters)) FROM forgotten"

# No two tables have columns of the same types, so these tell where a stray row belongs.
TABLE_OF_TYPES: dict[tuple[type, ...], str] = {
    (int, str, bytes): "clusters",
    (int, int, bytes, bytes): "jobs",
    (int, int, bytes, NoneType): "jobs",
    (str, bytes): "claims",
    (int, str, bytes, bytes): "outbox",
    (int, int, int, bytes): "history",
    (str, str, str, int, int, int, int, int, int): "usage",
    (str, str, bytes): "mail",
    (bytes,): "boot",
}
_ROOT_PAGES = range(2, 12)  # A new queue's tables and indexes take the first pages, and never move.
OLDEST_SQLITE = (3, 24, 0)  # The first with ON CONFLICT ... DO UPDATE.


def sealed(data: bytes | None) -> bytes | None:
    return None if data is None else data + zlib.crc32(data).to_bytes(4)


def unsealed(stored: object) -> bytes:
    if not isinstance(stored, bytes) or zlib.crc32(stored[:-4]).to_bytes(4) != stored[-4:]:
        raise sqlite3.DatabaseError("a record does not match its checksum")
    return stored[:-4]


def check_records(queue: sqlite3.Connection) -> None:
    """Those without which a schedd does not start. Raises sqlite3.Error."""
    for query in (
        "SELECT ad FROM clusters WHERE id IN (SELECT cluster FROM jobs)",
        "SELECT ad FROM jobs",
        "SELECT attempt FROM jobs WHERE attempt IS NOT NULL",
        "SELECT claim FROM claims",
    ):
        for (record,) in queue.execute(query):
            unsealed(record)


def find_damage(database: Path) -> str | None:
    """In the write-ahead log, before SQLite opens it. Raises OSError.

    SQLite takes any bad frame for the torn end that a crash leaves, and drops all that follows in silence.
    But each commit is synced before the next begins, so a bad frame with two commits after it is no torn end.
    """
    path = wal_of(database)
    if not path.exists() or path.stat().st_size <= WAL_HEADER.size:
        return None
    if not database.exists() or not database.stat().st_size:
        return f"it is missing or empty, although {path.name} is there"
    is_broken, lost_commits = False, 0
    with open(path, "rb") as file:
        try:
            for frame in read_frames(file):
                if frame.is_sound and frame.is_commit and lost_commits:
                    return f"{path.name} is damaged in the middle"
                is_broken |= not frame.is_sound
                lost_commits += is_broken and frame.is_current and frame.is_commit
        except ValueError:
            return f"the start of {path.name} is damaged"
    return None


def is_damage(error: Exception) -> bool:
    """Whether the file's contents are at fault, rather than its disk, its permissions or this program."""
    if isinstance(error, sqlite3.ProgrammingError):
        return False
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # 0 for what our own checks have found.
    return code in (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def read_damaged_queue(path: Path) -> tuple[dict[str, list[Row]], Salvaged]:
    """The rows of each table, with the more doubtful first, and all that was read. Raises OSError."""
    salvaged = salvage_tables(path, _ROOT_PAGES)
    tables: dict[str, list[Row]] = {table: [] for table in TABLE_OF_TYPES.values()}
    for row in salvaged.strays:
        table = TABLE_OF_TYPES.get(tuple(map(type, row)))
        if table and (table in salvaged.damaged or not salvaged.has_schema):
            tables[table].append(row)
    for name, rows in salvaged.tables.items():
        for row in rows:
            table = TABLE_OF_TYPES.get(tuple(map(type, row)))
            if table:
                tables[table].append(row)
            if name in tables and table != name:
                salvaged.damaged.add(name)
    return tables, salvaged


def open_to_read(path: Path) -> sqlite3.Connection:
    """Leaves the file and its write-ahead log as they are."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)


def why_sqlite_is_unfit() -> str:
    """The oldest SQLite that can keep pycondor's stores. Python uses whichever the system has.

    A clause and a remedy; empty if it is fit.
    """
    if sqlite3.sqlite_version_info >= OLDEST_SQLITE:
        return ""
    found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
    return (
        f"{sys.executable} has SQLite {found}, and a queue or a manager needs {needed} or later. "
        "Install pycondor under a Python that brings its own SQLite, such as conda-forge's."
    )
