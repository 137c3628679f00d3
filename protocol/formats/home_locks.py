"""Locks in a home, by which a command and the daemons keep out of each other's way."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..host import lock

MASTER_LOCK = "run/master.lock"
SCHEDD_LOCK = "run/schedd.lock"
BACKUP_LOCK = "run/backup.lock"  # While it is held, the schedd deletes no job's files.
RUN_HISTORY_LOCK = "run/run-history.lock"
RESTORE_MARK = "run/restoring.json"  # While it exists, the home is not whole.
# A note that `restore` leaves in SPOOL for the schedd, and in a manager's `keys` for the collector.
RESTORED_FILE, RESTORED_FORMAT = "restored.json", 1


@contextmanager
def locked(path: Path, *, wait: bool, mode: int = 0o600) -> Iterator[None]:
    """Raises BlockingIOError if another holds it and `wait` is false."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode)
    try:
        lock(descriptor, wait=wait)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            lock(file.fileno(), shared=True)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class AlreadyRunning(Exception):
    def __init__(self, pid: str) -> None:
        super().__init__(pid)
        self.pid = pid


def hold_lock(path: Path, timeout_s: float = 0.0) -> None:
    """Takes a lock that is held until this process ends, however it ends. Raises AlreadyRunning."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            lock(descriptor)
            break
        except BlockingIOError:
            if time.monotonic() >= deadline:
                holder = os.read(descriptor, 20).decode("ascii", "replace").strip()
                os.close(descriptor)
                raise AlreadyRunning(holder) from None
            time.sleep(0.02)
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"{os.getpid()}\n".encode())
