"""This user's archives of Python packages, with records of what was built from what. Its methods block.

The submit node has its own copy of each archive that a queued job needs, so any of these may be deleted.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...protocol.formats.home_locks import locked
from ...protocol.formats.python_archive import digest_of, write_archive
from ...protocol.host import remove_tree
from ...protocol.util.files import publish, write_whole
from ...protocol.util.private_folders import ensure_private_folder, new_private_folder
from .._errors import PoolError

Entries = Iterable[tuple[str, str | bytes]]

FOLDER = "python"
_FORMAT = 1
_KEPT_S = 30 * 86400
_MOST_BYTES = 10 << 30
_IN_USE_S = 3600  # Another submit may be about to send it.
_WORK = "work-"
_LONGEST_WORK_S = 86400


def key_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


class Store:
    def __init__(self, home: Path) -> None:
        self.folder = home / FOLDER
        ensure_private_folder(home, parents=True)
        ensure_private_folder(self.folder)

    def path_of(self, digest: str) -> Path:
        return self.folder / f"{digest}.zip"

    def has(self, digests: Iterable[str]) -> bool:
        """Also marks them as just used."""
        try:
            for digest in digests:
                os.utime(self.path_of(digest))
        except FileNotFoundError:
            return False
        return True

    def is_sound(self, digest: str) -> bool:
        """Reads an archive, and deletes it if it is damaged."""
        if self.has([digest]) and digest_of(str(self.path_of(digest))) == digest:
            return True
        self.path_of(digest).unlink(missing_ok=True)
        return False

    @contextlib.contextmanager
    def record(self, key: str) -> Iterator[dict[str, Any]]:
        """Gives a record to read and change, and saves it. Another submit of the same thing waits."""
        path = self.folder / f"{key}.json"
        with locked(lock := path.with_suffix(".lock"), wait=True):
            os.utime(lock)
            record = self._read(path)
            before = json.dumps(record)
            yield record
            if (text := json.dumps(record)) != before or not path.exists():
                write_whole(path, text, 0o600)
            else:
                os.utime(path)

    def archive(self, key: str, entries: Callable[[], Entries]) -> str:
        """Gives the digest of the archive that `key` stands for, which it writes if need be."""
        with self.record(key) as record:
            if "digest" not in record or not self.has([record["digest"]]):
                with self.work_folder() as work:
                    with open(draft := work / "archive", "wb") as file:
                        write_archive(file, entries())
                    record["digest"] = digest_of(str(draft))
                    if not self.has([record["digest"]]):
                        publish(draft, self.path_of(record["digest"]))
                self._trim()
            return str(record["digest"])

    @contextlib.contextmanager
    def work_folder(self) -> Iterator[Path]:
        folder = new_private_folder(self.folder, _WORK)
        try:
            yield folder
        finally:
            remove_tree(str(folder))

    def _read(self, path: Path) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError):  # What it told of is built again.
            match record := json.loads(path.read_bytes()):
                case {"format": int(version)} if version > _FORMAT:
                    raise PoolError(f"{path} is from a later pycondor. Use that, or delete {self.folder}.")
                case {"format": int()}:
                    return dict(record)
        return {"format": _FORMAT}

    def _trim(self) -> None:
        """Deletes what is old, and the least recently used archives beyond the size limit."""
        found = []
        for path in self.folder.iterdir():
            with contextlib.suppress(OSError):
                found.append((time.time() - (status := path.lstat()).st_mtime, status.st_size, path))
        total = 0
        for age_s, size, path in sorted(found):
            total += size
            is_excess = path.suffix == ".zip" and total > _MOST_BYTES and age_s > _IN_USE_S
            if is_excess or age_s > (_LONGEST_WORK_S if path.name.startswith(_WORK) else _KEPT_S):
                with contextlib.suppress(OSError):
                    remove_tree(str(path))
