"""The last cluster number that was given out in a home, by its own schedd or by a temporary pool's.

It is kept apart from the queue, so that no loss there makes a number repeat. The file is rewritten in place,
under a lock. It is synced only when its `ceiling` is raised, once in a hundred numbers. After a power cut
`last` may be out of date, and so the count goes on from the ceiling.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..host import lock, sync

NUMBERS_FILE = "last-cluster"
FORMAT = 1
_NUMBERS_PER_SYNC = 100
_FILE_BYTES = 256  # Always the same, and within one sector, so that a write is whole or not at all.

# HTCondor's tools keep a cluster number in 32 bits. What is left above this is for submits.
SKIPS_END = 2 * 10**9
_DAY_S = 86400
# How many numbers may have been given out since a backup. A burst does not last for days.
_LEAST_SKIPPED, _SKIPPED_PER_S_AT_FIRST, _SKIPPED_PER_S_LATER = 100_000, 100, 5


def last_possible(last: int, age_s: int) -> int:
    """The highest number that a queue may have given out by now, if it was at `last` so long ago.

    It grows with every second of any age, so that another restore of the same backup passes the numbers given
    out after this one. To stay within 32 bits, it grows more slowly as it nears `SKIPS_END`.
    """
    wanted = min(age_s, _DAY_S) * _SKIPPED_PER_S_AT_FIRST + max(0, age_s - _DAY_S) * _SKIPPED_PER_S_LATER
    room = max(1, SKIPS_END - last)
    return last + _LEAST_SKIPPED + wanted * room // (wanted + room)


@dataclass
class _Count:
    last: int = 0
    ceiling: int = 0  # No number above it has been given out.
    boot: str = ""  # Of the machine, when `last` was written.


class ClusterNumbers:
    """Its methods raise OSError."""

    def __init__(self, home: Path, boot: str = "", sync: Callable[[Path], None] = sync) -> None:
        """`boot` differs each time that the machine starts. Only those who take numbers need it."""
        self.path = home / NUMBERS_FILE
        self._boot, self._sync = boot, sync
        self._highest_seen = 0  # In case the file is deleted or damaged meanwhile.

    def take(self) -> int:
        with self._counting() as count:
            count.last += 1
            if count.last > count.ceiling:
                count.ceiling = count.last + _NUMBERS_PER_SYNC
        return count.last

    def give_back(self, number: int) -> None:
        """Has no effect if a later number has been taken."""
        with self._counting() as count:
            if count.last == number:
                count.last -= 1

    def last(self) -> int:
        """Only reads."""
        stored = self._parse(self.path.read_bytes()) if self.path.exists() else None
        return stored.last if stored else 0

    def skip_past(self, number: int) -> None:
        """Makes sure that the next is higher."""
        with self._counting() as count:
            count.last = max(count.last, number)
            count.ceiling = max(count.ceiling, count.last)

    def settle(self) -> None:
        """At a clean stop, so that the numbers have no gap after a reboot."""
        with self._counting() as count:
            count.ceiling = count.last

    @contextmanager
    def _counting(self) -> Iterator[_Count]:
        with open(self.path, "r+b", buffering=0, opener=_creating) as file:
            lock(file.fileno(), wait=True)
            stored = self._parse(file.read(_FILE_BYTES))
            count = replace(stored) if stored else _Count(self._highest_seen, self._highest_seen)
            if self._boot and count.boot != self._boot:
                count.last, count.boot = count.ceiling, self._boot
            yield count
            if count != stored:
                file.seek(0)
                file.write(json.dumps({"format": FORMAT, **vars(count)}).encode().ljust(_FILE_BYTES))
            if not stored or count.ceiling != stored.ceiling:
                self._sync(self.path)
            if not stored:
                self._sync(self.path.parent)
            self._highest_seen = max(self._highest_seen, count.last)

    def _parse(self, data: bytes) -> _Count | None:
        try:
            fields = json.loads(data)
        except ValueError:
            return None
        match fields:
            case {"format": int(version)} if version > FORMAT:
                raise OSError(0, f"it was written by a later pycondor (format {version})", str(self.path))
            case {"last": int(last), "ceiling": int(ceiling), "boot": str(boot)}:
                return _Count(last, ceiling, boot)
        return None


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
