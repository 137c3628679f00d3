"""The record of which job of a cluster each returned file belongs to, so that no job replaces another's.

It is a file of JSON lines, which only grows. An attempt's files are entered while they are staged, and the
entry is synced with them. A file is known by its place together with its inode, or else its size and time,
all of which a rename keeps. So the entries of an attempt that never lands match nothing, and do no harm.
"""

import errno
import json
import os
import threading
from typing import NamedTuple
from weakref import WeakValueDictionary

from ...classad import ClassAd
from ...classad.endings import RERUN_SINCE
from ...classad.job_attributes import submitted_at
from ..util.private_folders import ensure_private_folder
from .spooling import input_key

FORMAT = 1
SEVERAL_JOBS = -1  # In place of a job's number, for a file that more than one job has returned.
_FILE_NAME = "returned-files"
_APPENDING = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Writer(NamedTuple):
    proc: int
    attempt: str


class Fingerprint(NamedTuple):
    path: str
    inode: int
    size: int
    mtime_ns: int

    @staticmethod
    def of(path: str, status: os.stat_result) -> "Fingerprint":
        return Fingerprint(os.path.normcase(path), status.st_ino, status.st_size, status.st_mtime_ns)

    def keys(self) -> list[int]:
        """The surest first. Some file systems have no inodes, or number them afresh at each mount."""
        by_inode = [hash((self.path, self.inode))] if self.inode else []
        return [*by_inode, hash((self.path, self.size, self.mtime_ns))]


def has_siblings(job: ClassAd) -> bool:
    count = job.get("TotalSubmitProcs")
    return type(count) is int and count > 1


def shares_folder(job: ClassAd) -> bool:
    """Whether other jobs' files may be beside its own: its siblings', or those of the job that it reruns."""
    return has_siblings(job) or RERUN_SINCE in job


def folder_name(job: ClassAd) -> str:
    """The name of the folder for its cluster's record. The hash tells apart clusters of one number."""
    cluster = job.get("ClusterId")
    identity = repr((submitted_at(job.get("GlobalJobId")), job.get("User")))
    return f"{abs(cluster) if type(cluster) is int else 0}-{input_key(identity)[:12]}"


class ReturnedFiles:
    """One cluster's record. Its methods block, may raise OSError, and may be called from several threads."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, _FILE_NAME)
        self._is_name_durable = False
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        # The file is read only when a name turns out to be in use, which a new sweep's never is.
        self._read_bytes = 0
        self._writers: dict[int, Writer] = {}
        self._renamed: dict[str, dict[str, str]] = {}

    @property
    def paths(self) -> tuple[str, ...]:
        """What a sync must cover for an entry to be durable."""
        if self._is_name_durable:
            return (self._path,)
        folder = os.path.dirname(self._path)
        return self._path, folder, os.path.dirname(folder)

    def note_synced(self, paths: tuple[str, ...]) -> None:
        """`paths` were read after an `add`, and have been synced."""
        if len(paths) > 1:
            self._is_name_durable = True

    def lock(self, path: str) -> threading.Lock:
        """The lock to hold from finding that a name is free until a file has it."""
        with self._guard:
            return self._locks.setdefault(os.path.normcase(path), threading.Lock())

    def add(self, writer: Writer, files: list[Fingerprint], renamed: dict[str, str] | None = None) -> None:
        entry = {"format": FORMAT, **writer._asdict(), "files": files, "renamed": renamed or {}}
        # A line break comes first too, as a crash or a full disk may have cut the last line short.
        line = f"\n{json.dumps(entry)}\n".encode()
        with self._guard:
            descriptor = self._open_to_append()
            try:
                while line:
                    line = line[os.write(descriptor, line) :]
            finally:
                os.close(descriptor)

    def writer_of(self, file: Fingerprint) -> Writer | None:
        """Gives the attempt that returned a file, or None if no job of the cluster did."""
        self._catch_up()
        return next(filter(None, map(self._writers.get, file.keys())), None)

    def renamed_for(self, attempt: str) -> dict[str, str]:
        """Where the attempt's files went whose places were taken."""
        self._catch_up()
        return dict(self._renamed.get(attempt, {}))

    def _open_to_append(self) -> int:
        try:
            return os.open(self._path, _APPENDING)
        except FileNotFoundError:
            self._is_name_durable = False
            ensure_private_folder(os.path.dirname(self._path), parents=True)
            return os.open(self._path, _APPENDING | os.O_CREAT, 0o666)

    def _catch_up(self) -> None:
        with self._guard:
            if not os.path.exists(self._path):
                return
            with open(self._path, "rb") as file:
                file.seek(self._read_bytes)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._take(line)
                    self._read_bytes += len(line)

    def _take(self, line: bytes) -> None:
        try:
            entry = json.loads(line)
            if entry["format"] > FORMAT:
                raise OSError(errno.EINVAL, f"a later pycondor wrote {self._path}", self._path)
            writer = Writer(entry["proc"], entry["attempt"])
            for file in entry["files"]:
                self._writers.update(dict.fromkeys(Fingerprint(*file).keys(), writer))
            if entry["renamed"]:
                self._renamed.setdefault(writer.attempt, {}).update(entry["renamed"])
        except (ValueError, KeyError, TypeError):
            pass  # An empty line, or one that was cut short. Its attempt has staged its files again since.
