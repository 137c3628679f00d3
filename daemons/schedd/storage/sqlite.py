"""The queue, the history, usage and unsent mail in SQLite. Every method blocks.

Ads and records are stored as msgpack, in the form that they have on the wire. A cluster's ad is stored
once, and stays for its jobs' history. Each is followed by its CRC-32, as SQLite checks only its own
structure. To change the format, append a step to `_MIGRATIONS`.
"""

import contextlib
import itertools
import math
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter, length_hint
from pathlib import Path
from typing import Any, TypeVar

from ....protocol.formats.queue_file import (
    LAST_CLUSTER,
    TABLE_OF_TYPES,
    find_damage,
    is_damage,
    open_to_read,
    sealed,
    unsealed,
)
from ....protocol.util.private_folders import ensure_private_folder
from ...core.platform.world import World
from ...core.runtime.context import CannotRun
from ...core.storage.migrations import DURABLE_COMMITS, check_format, migrate, require_sqlite, stored_format
from .commit_mark import CommitMark, read_mark, write_mark

T = TypeVar("T")

_MIGRATIONS = [
    """
    CREATE TABLE clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, ad BLOB NOT NULL);
    CREATE TABLE jobs (
        cluster INTEGER NOT NULL, proc INTEGER NOT NULL, ad BLOB NOT NULL, attempt BLOB,
        PRIMARY KEY (cluster, proc)
    ) WITHOUT ROWID;
    CREATE TABLE claims (id TEXT PRIMARY KEY, claim BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY, owner TEXT NOT NULL, path BLOB NOT NULL, text BLOB NOT NULL
    );
    CREATE TABLE history (
        number INTEGER PRIMARY KEY, cluster INTEGER NOT NULL, proc INTEGER NOT NULL, ad BLOB NOT NULL
    );
    CREATE INDEX history_by_cluster ON history (cluster);
    CREATE TABLE forgotten (last_cluster INTEGER NOT NULL);
    INSERT INTO forgotten VALUES (0);
    CREATE TABLE usage (
        month TEXT NOT NULL, user TEXT NOT NULL, accounting_group TEXT NOT NULL,
        runs INTEGER NOT NULL, core_ms INTEGER NOT NULL, cpu_ms INTEGER NOT NULL, gpu_ms INTEGER NOT NULL,
        wasted_core_ms INTEGER NOT NULL, wasted_gpu_ms INTEGER NOT NULL,
        PRIMARY KEY (month, user, accounting_group)
    ) WITHOUT ROWID;
    CREATE TABLE mail (
        kind TEXT NOT NULL, key TEXT NOT NULL, record BLOB NOT NULL, PRIMARY KEY (kind, key)
    );
    """,
    """
    CREATE TABLE commits (count INTEGER NOT NULL);
    INSERT INTO commits VALUES (0);
    CREATE TABLE boot (record BLOB NOT NULL)
    """,
]
SCHEMA_VERSION = len(_MIGRATIONS)
_FIRST_FORMAT_WITH_COMMITS = 2
_COMMITS = "SELECT count FROM commits"
_LONGEST_PATH_BYTES = 500
_KEPT_WAL_BYTES = 8 * 2**20
_ROW_OVERHEAD_BYTES = 32
_VALUES_PER_STATEMENT = 990  # An old SQLite takes 999.
_BYTES_PER_STATEMENT = 8 * 2**20  # No other thread runs while they are copied.
_ROWS_PER_READ = 10_000
_TRIMMED_ROWS = 2000  # For one commit, so that a lowered limit holds up no job.
_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)
_HAS_LEFT = "NOT EXISTS (SELECT 1 FROM jobs WHERE cluster = clusters.id)"
_AMOUNTS = ("runs", "core_ms", "cpu_ms", "gpu_ms", "wasted_core_ms", "wasted_gpu_ms")
_CHARGE = (
    "INSERT INTO usage VALUES {} ON CONFLICT (month, user, accounting_group) DO UPDATE SET "
    + ", ".join(f"{name} = {name} + excluded.{name}" for name in _AMOUNTS)
)

Row = tuple[Any, ...]


@dataclass
class Batch:
    """One transaction."""

    clusters: list[Row] = field(default_factory=list)
    jobs: list[Row] = field(default_factory=list)
    finished: list[Row] = field(default_factory=list)
    claims: list[Row] = field(default_factory=list)
    ended_claims: list[Row] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    delivered_events: list[Row] = field(default_factory=list)
    charges: list[Row] = field(default_factory=list)
    mail: list[Row] = field(default_factory=list)
    ended_mail: list[Row] = field(default_factory=list)
    boot: bytes | None = None


def may_pass(error: Exception) -> bool:
    """Whether the disk is at fault rather than the file. SQLite reports a quota as an I/O error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING


def check_queue(path: Path) -> None:
    check_format(path, _MIGRATIONS)


def create_queue(database: sqlite3.Connection, path: Path) -> None:
    migrate(database, path, _MIGRATIONS)


class QueueDamaged(CannotRun):
    """The file has to be salvaged."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"The queue in {path} cannot be read: {cause}. It has been left as it is. "
            "Restore it from a backup with `pycondor restore`, or move it away, with the -wal and -shm files "
            "beside it, to start with an empty queue."
        )
        self.cause = str(cause)


class Store:
    def __init__(self, world: World, path: Path, before_new: Callable[[], None] | None = None) -> None:
        """`before_new` is called if there is no queue yet, before one is made."""
        require_sqlite()
        self.path, self._world = path, world
        self.max_history_bytes: float = math.inf
        self._writing, self._reading = threading.Lock(), threading.Lock()  # Against closing under a thread.
        self._connections: list[sqlite3.Connection] = []
        if len(os.fsencode(os.path.realpath(path))) > _LONGEST_PATH_BYTES:
            raise CannotRun(
                f"The queue's path, {path}, is over SQLite's limit of {_LONGEST_PATH_BYTES} bytes. "
                "Set SPOOL to a folder with a shorter one."
            )
        try:
            ensure_private_folder(path.parent, parents=True)
            if not self._inspect() and before_new:
                before_new()
            path.touch(0o600)  # It holds claims' secrets and jobs' environments.
            self._connect()
            world.sync(path.parent)
            self._measure()
        except OSError as error:
            self._disconnect()
            raise CannotRun(f"Cannot open {path}: {error.strerror}. Check SPOOL and its disk.") from None
        except (sqlite3.Error, UnicodeError) as error:  # The latter if SQLite quotes a garbled schema.
            self._disconnect()
            raise self.unreadable(error) from None

    def unreadable(self, error: Exception) -> CannotRun:
        if is_damage(error):
            return QueueDamaged(self.path, error)
        return CannotRun(
            f"The queue in {self.path} cannot be used: {error}. It has been left as it is. "
            "Free some space on that disk, or check it for faults."
        )

    def _inspect(self) -> int:
        """Looks for damage without changing the files, and gives their format; 0 if there is no queue."""
        if damage := find_damage(self.path):
            raise sqlite3.DatabaseError(damage)
        version, commits = 0, 0
        if self.path.exists() and self.path.stat().st_size:
            # Only a writer can undo the switch to a write-ahead log, if a crash has cut that short.
            must_undo = self.path.with_name(f"{self.path.name}-journal").exists()
            connect = self._world.open_database if must_undo else open_to_read
            with contextlib.closing(connect(self.path)) as database:
                version = stored_format(database, self.path, _MIGRATIONS)
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(verdict.splitlines()[-1])
                if version >= _FIRST_FORMAT_WITH_COMMITS:
                    commits = _number(database.execute(_COMMITS).fetchall())
        mark = read_mark(self.path)
        if mark and mark.commits > commits:
            raise sqlite3.DatabaseError(
                f"its last {mark.commits - commits} commit(s) are missing"
                if version
                else "it is missing or empty"
            )
        return version

    def _connect(self) -> None:
        self._writer = self._world.open_database(self.path)
        self._connections.append(self._writer)
        self._writer.execute(DURABLE_COMMITS)
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._writer.execute(f"PRAGMA journal_size_limit = {_KEPT_WAL_BYTES}")
        self._writer.execute("PRAGMA cache_size = -512")  # In KiB. It writes at the tables' ends.
        migrate(self._writer, self.path, _MIGRATIONS)
        self._reader = self._world.open_database(self.path)  # So that a search of history delays no commit.
        self._connections.append(self._reader)

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def _measure(self) -> None:
        self._history_bytes = self._measure_history()
        commits, last_cluster = (self._writer.execute(each).fetchall() for each in (_COMMITS, LAST_CLUSTER))
        self._mark = CommitMark(_number(commits), _number(last_cluster))

    def close(self) -> bool:
        """Gives whether all is in the main file now. A full disk, or a backup under way, may prevent it."""
        with self._writing, self._reading:
            try:
                (is_blocked, *_) = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            except sqlite3.Error:
                is_blocked = True
            self._disconnect()
        return not is_blocked

    def replace_file(self, replace: Callable[[], T]) -> T:
        """Closes the file while `replace` runs. Commits and reads wait meanwhile."""
        with self._writing, self._reading:
            self._disconnect()
            try:
                result = replace()
            finally:
                self._connect()
            self._measure()
            return result

    def mark_commits(self) -> None:
        """Notes the commits so far beside the queue, where the next start checks that none is missing."""
        write_mark(self.path, self._mark)

    def commit(self, batch: Batch) -> None:
        """All or nothing, so one that failed can be tried again."""
        with self._writing:
            self._write(batch)
            last_cluster = max([self._mark.last_cluster, *(row[0] for row in batch.clusters)])
            self._mark = CommitMark(self._mark.commits + 1, last_cluster)

    def _write(self, batch: Batch) -> None:
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._writer.execute("UPDATE commits SET count = count + 1")
            clusters = ((id, owner, sealed(ad)) for id, owner, ad in batch.clusters)
            self._for_all("INSERT OR REPLACE INTO clusters VALUES {}", clusters)
            jobs = ((cluster, proc, sealed(ad), sealed(attempt)) for cluster, proc, ad, attempt in batch.jobs)
            self._for_all("INSERT OR REPLACE INTO jobs VALUES {}", jobs)
            finished = [(cluster, proc, sealed(ad)) for cluster, proc, ad in batch.finished]
            for cluster, rows in itertools.groupby(sorted(batch.finished), itemgetter(0)):
                leaving = (row[1:2] for row in rows)
                self._for_all("DELETE FROM jobs WHERE cluster = ? AND proc IN ({})", leaving, cluster)
            self._for_all("INSERT INTO history (cluster, proc, ad) VALUES {}", finished)
            claims = ((id, sealed(claim)) for id, claim in batch.claims)
            self._for_all("INSERT OR REPLACE INTO claims VALUES {}", claims)
            self._for_all("DELETE FROM claims WHERE id IN ({})", batch.ended_claims)
            self._for_all("INSERT INTO outbox VALUES {}", batch.events)
            self._for_all("DELETE FROM outbox WHERE number IN ({})", batch.delivered_events)
            self._for_all(_CHARGE, batch.charges)
            mail = ((kind, key, sealed(record)) for kind, key, record in batch.mail)
            self._for_all("INSERT OR REPLACE INTO mail VALUES {}", mail)
            for row in batch.ended_mail:
                self._writer.execute("DELETE FROM mail WHERE kind = ? AND key = ?", row)
            if batch.boot:
                self._writer.execute("DELETE FROM boot")
                self._writer.execute("INSERT INTO boot VALUES (?)", (sealed(batch.boot),))
            history_bytes = self._history_bytes + self._growth(finished)
            if history_bytes > self.max_history_bytes:
                history_bytes -= self._forget(history_bytes - self.max_history_bytes, len(finished))
        self._history_bytes = history_bytes

    def _for_all(self, statement: str, rows: Iterable[Row], *first: object) -> None:
        """Many rows to a statement, as after each this thread must wait for Python's lock."""
        remaining = iter(rows)
        for row in remaining:
            some = [row, *itertools.islice(remaining, _VALUES_PER_STATEMENT // len(row) - 1)]
            self._for_some(statement, some, first)

    def _for_some(self, statement: str, rows: list[Row], first: Row) -> None:
        values = (*first, *itertools.chain.from_iterable(rows))
        if (half := len(rows) // 2) and sum(map(length_hint, values)) > _BYTES_PER_STATEMENT:
            self._for_some(statement, rows[:half], first)
            self._for_some(statement, rows[half:], first)
        else:
            places = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(rows))
            self._writer.execute(statement.format(places), values)

    def make_room(self) -> None:
        """Once the write-ahead log has been copied into the file, its space is used again."""
        with self._writing, contextlib.suppress(sqlite3.Error):
            self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _measure_history(self) -> int:
        """A cluster's ad counts from when its last job has left the queue."""
        jobs = f"SELECT total(length(ad) + {_ROW_OVERHEAD_BYTES}) FROM history"
        clusters = f"SELECT total(length(ad)) FROM clusters WHERE {_HAS_LEFT}"
        return int(self._writer.execute(f"SELECT ({jobs}) + ({clusters})").fetchone()[0])

    def _growth(self, finished: list[Row]) -> int:
        query = f"SELECT total(length(ad)) FROM clusters WHERE id = ? AND {_HAS_LEFT}"
        shared = (self._writer.execute(query, id).fetchone()[0] for id in {row[:1] for row in finished})
        return int(sum(shared) + sum(len(row[2]) + _ROW_OVERHEAD_BYTES for row in finished))

    def _forget(self, excess_bytes: float, added_rows: int) -> int:
        """Drops the oldest jobs, and gives how much that freed."""
        execute, freed = self._writer.execute, 0
        for _ in range(added_rows + _TRIMMED_ROWS):
            oldest = "SELECT number, cluster, length(ad) FROM history ORDER BY number LIMIT 1"
            if freed >= excess_bytes or not (row := execute(oldest).fetchone()):
                break
            number, cluster, size = row
            execute("DELETE FROM history WHERE number = ?", (number,))
            freed += size + _ROW_OVERHEAD_BYTES
            unused = f"""SELECT length(ad) FROM clusters WHERE id = ?1 AND {_HAS_LEFT}
                AND NOT EXISTS (SELECT 1 FROM history WHERE cluster = ?1)"""
            if row := execute(unused, (cluster,)).fetchone():
                execute("UPDATE forgotten SET last_cluster = max(last_cluster, ?)", (cluster,))
                execute("DELETE FROM clusters WHERE id = ?", (cluster,))
                freed += row[0]
        return freed

    def _read(self, query: str, *values: object) -> list[Row]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()

    def last_cluster(self) -> int:
        return _number(self._read(LAST_CLUSTER))

    def has_clusters(self) -> bool:
        return bool(self._read("SELECT 1 FROM clusters LIMIT 1"))

    def queued_clusters(self) -> Iterator[Row]:
        query = f"SELECT * FROM clusters WHERE NOT {_HAS_LEFT} ORDER BY id"
        return ((id, owner, unsealed(ad)) for id, owner, ad in _checked("clusters", self._read(query)))

    def queued_jobs(self, cluster: int) -> Iterator[list[Row]]:
        """Lots of rows of proc, ad and attempt, which are still sealed."""
        rows = self._reader.execute(
            "SELECT proc, ad, attempt FROM jobs WHERE cluster = ? ORDER BY proc", (cluster,)
        )
        return iter(lambda: rows.fetchmany(_ROWS_PER_READ), [])

    def job_count(self) -> int:
        return int(self._reader.execute("SELECT count(*) FROM jobs").fetchone()[0])

    def claims(self) -> Iterator[Row]:
        return ((unsealed(claim),) for (claim,) in self._reader.execute("SELECT claim FROM claims"))

    def undelivered_events(self) -> list[Row]:
        rows = _checked("outbox", self._read("SELECT * FROM outbox ORDER BY number"))
        if not all(are_whole_events(path, texts) for _, _, path, texts in rows):
            raise sqlite3.DatabaseError("an event that waits for its log is garbled")
        return rows

    def mail(self, kind: str) -> list[Row]:
        """Rows of key and record, which is still sealed."""
        return self._read("SELECT key, record FROM mail WHERE kind = ?", kind)

    def boot(self) -> bytes | None:
        """The record of the boot that the jobs' dates go by, if there is one yet."""
        rows = self._read("SELECT record FROM boot")
        return unsealed(rows[0][0]) if rows else None

    def usage_page(self, after: Row, last_month: str, size: int) -> list[Row]:
        """`after` is a month, a user and a group, which is the rows' order."""
        query = """SELECT * FROM usage WHERE (month, user, accounting_group) > (?, ?, ?) AND month <= ?
            ORDER BY month, user, accounting_group LIMIT ?"""
        return _checked("usage", self._read(query, *after, last_month, size))

    def cluster(self, cluster_id: int) -> Row | None:
        """None once the history has forgotten it."""
        return self.clusters([cluster_id]).get(cluster_id)

    def clusters(self, ids: Collection[int]) -> dict[int, Row]:
        """The owner and the ad of each that has not been forgotten."""
        rows = self._read(f"SELECT * FROM clusters WHERE id IN ({', '.join('?' * len(ids))})", *ids)
        return {id: (owner, unsealed(ad)) for id, owner, ad in _checked("clusters", rows)}

    def clusters_with(self, part: bytes, after: int) -> list[Row]:
        """Rows of id and ad, of the later clusters whose ad has these bytes."""
        rows = self._read("SELECT * FROM clusters WHERE id > ? AND instr(ad, ?)", after, part)
        return [(id, unsealed(ad)) for id, _, ad in _checked("clusters", rows)]

    def history_page(
        self, before: int, clusters: list[int] | None, size: int, procs: Collection[int] = ()
    ) -> list[Row]:
        """Rows of number, cluster, proc and ad, the latest first. If `procs` has any, only those."""
        among = "" if clusters is None else f"AND cluster IN ({', '.join('?' * len(clusters))})"
        among += f" AND proc IN ({', '.join('?' * len(procs))})" if procs else ""
        query = f"SELECT * FROM history WHERE number < ? {among} ORDER BY number DESC LIMIT ?"
        rows = _checked("history", self._read(query, before, *(clusters or ()), *procs, size))
        return [(*row, unsealed(ad)) for *row, ad in rows]


def are_whole_events(path: bytes, texts: bytes) -> bool:
    """Whether a row of the outbox, which has no checksum, looks as it should."""
    return texts[:3].isdigit() and texts.endswith(b"\n...\n") and b"\0" not in path + texts


def _checked(table: str, rows: list[Row]) -> list[Row]:
    if any(TABLE_OF_TYPES.get(tuple(map(type, row))) != table for row in rows):
        raise sqlite3.DatabaseError(f"a row of its {table} table has a value of the wrong type")
    return rows


def _number(rows: list[Row]) -> int:
    """The result of a query for one number."""
    match rows:
        case [(int(number),)]:
            return number
    raise sqlite3.DatabaseError("one of its counters is missing")
