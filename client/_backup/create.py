"""Copying a node's state into one file, whether or not its daemons are running. It blocks.

The queue is copied as of one commit. From before then until the end, the schedd deletes no job's files.
"""

import contextlib
import hashlib
import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from ...config import Config, knobs
from ...config.home import CENTRAL_FILE, CONSENT_FILE, ROLES_FILE
from ...config.host import IS_WINDOWS
from ...config.owner_policy import POLICY_FILE
from ...protocol.formats.cluster_numbers import ClusterNumbers
from ...protocol.formats.home_locks import BACKUP_LOCK, RESTORE_MARK, SCHEDD_LOCK, is_locked, locked
from ...protocol.formats.queue_file import check_records, find_damage, sealed
from ...protocol.formats.stored_history import RUN_HISTORY_FILE, StoredHistory
from ...protocol.host import is_open_to_others, set_mode
from ...protocol.util.files import publish
from ...protocol.util.private_folders import ensure_private_folder, new_private_folder
from .._admin_results import Backup
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .archive import ADDRESS, JOBS, KEYS, NOT_CONFIG, QUEUE, Manifest, Writer, looks_like_backup
from .file_owners import account_name, own_uid
from .job_folders import add_jobs

_MOST_NOTES = 10
_LOCK_TIMEOUT_S = 30.0
_WITHOUT_LOCKS = "win32-none" if IS_WINDOWS else "unix-none"  # SQLite's names for its file layers.


def back_up(node: LocalNode, destination: str | os.PathLike[str]) -> Backup:
    home, path = node.home, Path(os.path.abspath(destination))
    try:
        _check(home, path)
        ensure_private_folder(home / "run")
        with locked(home / BACKUP_LOCK, wait=True), _scratch_folder(home, path) as scratch:
            _create_privately(draft := scratch / "draft", path)
            manifest, notes = _write(node, draft)
            publish(draft, path)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise PoolError(
            f"no backup was made in {path}: {error.strerror}{place}. Put that right, or choose another place."
        ) from None
    return Backup(path=path, home=home, notes=notes, **vars(manifest))


def _check(home: Path, path: Path) -> None:
    if home.exists() and home.stat().st_uid != own_uid():
        owner = account_name(home.stat().st_uid) or home.stat().st_uid
        raise PoolError(f"the node in {home} belongs to {owner}. Make the backup as that user.")
    if not (home / KEYS).is_dir() or (home / RESTORE_MARK).exists():
        raise PoolError(f"there is no node in {home} to back up. For another folder, set PYCONDOR_HOME.")
    if not path.parent.is_dir():
        raise PoolError(f"there is no folder {path.parent}. Make it, or choose another place.")
    if os.path.lexists(path) and not looks_like_backup(path):
        raise PoolError(f"{path} exists, and is not an earlier backup. Name a new file.")


@contextlib.contextmanager
def _scratch_folder(home: Path, path: Path) -> Iterator[Path]:
    """First clears those that this node's backups left when they were killed, which hold its keys."""
    node = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{home}")).hexdigest()[:12]
    prefix = f".pycondor-backup-{node}-"
    scratch = new_private_folder(path.parent, prefix)
    try:
        owner = scratch.stat().st_uid  # A share may show our files as another account's.
        for left in path.parent.glob(f"{prefix}*"):
            if left != scratch and left.lstat().st_uid == owner:
                shutil.rmtree(left, ignore_errors=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _create_privately(draft: Path, path: Path) -> None:
    """Makes the empty file. On Windows it takes its access list from its folder."""
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    set_mode(draft, 0o600)
    if is_open_to_others(draft, moved_to=path):
        remedy = "" if IS_WINDOWS else ", or mount it for your account alone (for SMB, with file_mode=0600)"
        raise PoolError(
            f"no backup was made in {path}: it would hold the pool's keys, and that file system "
            f"would give other users access to it. Choose another place{remedy}."
        )


def _write(node: LocalNode, draft: Path) -> tuple[Manifest, list[str]]:
    home, config, created = node.home, node.config(), int(time.time())
    spool, queue, jobs = config[knobs.SPOOL], draft.with_name(QUEUE), 0
    with _reading(spool / QUEUE):
        # A log that is being written cannot be judged, and its schedd did so when it started.
        if not is_locked(home / SCHEDD_LOCK) and (damage := find_damage(spool / QUEUE)):
            raise sqlite3.DatabaseError(damage)
    if (spool / QUEUE).exists():
        _snapshot(spool / QUEUE, queue)
        with _reading(spool / QUEUE), _open_copy(queue) as copy:
            check_records(copy)
            _add_temporary_pools(copy, home)
            (jobs,) = copy.execute("SELECT count(*) FROM jobs").fetchone()
    manifest = Manifest(created, config.text("FULL_HOSTNAME") or "", node.roles, jobs)
    with open(draft, "r+b") as file:
        archive = Writer(file, manifest)
        notes = _add_configuration(archive, config)
        for name in (ROLES_FILE, ADDRESS):
            if (home / name).exists():
                archive.add_file(f"node/{name}", home / name)
        for name, data in _read_keys(home / KEYS, draft.parent).items():
            archive.add_bytes(f"node/{KEYS}/{name}", data)
        if queue.exists():
            archive.add_file(f"spool/{QUEUE}", queue)
        left_out = list(add_jobs(archive, spool / JOBS)) if (spool / JOBS).is_dir() else []
        archive.finish()
    notes += [f"Left out {each}." for each in left_out[:_MOST_NOTES]]
    if len(left_out) > _MOST_NOTES:
        notes.append(f"Left out another {len(left_out) - _MOST_NOTES} files.")
    return manifest, notes


@contextlib.contextmanager
def _reading(source: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        remedy = {
            sqlite3.SQLITE_FULL: "Free some space at the destination, or choose another.",
            sqlite3.SQLITE_BUSY: "Look for a daemon that is stuck with `pycondor doctor`, and try again.",
        }.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "If it is damaged, keep your earlier backups.")
        raise PoolError(f"no backup was made, as {source} cannot be copied: {error}. {remedy}") from None


@contextlib.contextmanager
def _open_copy(path: Path) -> Iterator[sqlite3.Connection]:
    """Nobody else uses a copy, so it does without the locks and shared memory that a share may lack."""
    uri = f"file:{quote(os.fsencode(path), safe='')}?vfs={_WITHOUT_LOCKS}"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as copy:
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")
        copy.execute("PRAGMA synchronous = OFF")  # Only the archive has to last.
        yield copy


def _snapshot(source: Path, copy: Path) -> None:
    with (
        _reading(source),
        contextlib.closing(
            sqlite3.connect(f"{source.as_uri()}?mode=ro", timeout=_LOCK_TIMEOUT_S, uri=True)
        ) as live,
        _open_copy(copy) as copied,
    ):
        # This takes the read lock, or gives up. `backup` would wait for it for ever.
        live.execute("BEGIN")
        live.execute("PRAGMA schema_version").fetchall()
        live.backup(copied)
        (verdict,) = copied.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def _add_temporary_pools(queue: sqlite3.Connection, home: Path) -> None:
    """Puts their history, and the cluster numbers that they have used, into the copy of the queue."""
    known = {id for (id,) in queue.execute("SELECT id FROM clusters")}
    jobs = [job for job in StoredHistory(home / RUN_HISTORY_FILE).jobs() if job.cluster not in known]
    clusters = {job.cluster: job for job in jobs}.values()
    with queue:
        queue.executemany(
            "INSERT INTO clusters VALUES (?, ?, ?)",
            [(job.cluster, job.owner, sealed(job.cluster_ad)) for job in clusters],
        )
        queue.executemany(
            "INSERT INTO history (cluster, proc, ad) VALUES (?, ?, ?)",
            [(job.cluster, job.proc, sealed(job.ad)) for job in reversed(jobs)],
        )
        last = ClusterNumbers(home).last()
        queue.execute("UPDATE forgotten SET last_cluster = max(last_cluster, ?)", (last,))


def _read_keys(folder: Path, scratch: Path) -> dict[str, bytes]:
    """Again if a key was rotated meanwhile, so that the keys and the registry agree."""

    def small_files() -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in sorted(folder.glob("*.json"))}

    while True:
        before, databases = small_files(), {}
        for path in folder.glob("*.sqlite"):
            _snapshot(path, scratch / path.name)
            databases[path.name] = (scratch / path.name).read_bytes()
        if small_files() == before:
            return before | databases


def _add_configuration(archive: Writer, config: Config) -> list[str]:
    notes = []
    remembered = [str(config.home / name) for name in (POLICY_FILE, CONSENT_FILE, CENTRAL_FILE)]
    for path in dict.fromkeys(Path(os.path.abspath(file)) for file in (*remembered, *config.files)):
        if not os.path.isfile(path):  # A command's output, or central settings.
            continue
        parts = path.relative_to(config.home).parts if path.is_relative_to(config.home) else ()
        if parts and parts[0] not in NOT_CONFIG:
            archive.add_file("/".join(("config", *parts)), path)
        else:
            archive.add_file("/".join(("elsewhere", *path.parts[1:])), path)
            notes.append(f"{path} is included, but a restore leaves it to you to put it back there.")
    return notes
