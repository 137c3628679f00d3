"""A DAG's lock file. It is there until the DAG has ended, and is locked while a manager runs the DAG."""

import errno
import hashlib
import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from ..host import is_refusal, lock
from .home_locks import is_locked

_PAUSE_S = 0.02
_MOST_MISMATCHES = 3  # Some file servers give one file a new number at each look.


def lock_path(dag_path: str) -> str:
    return f"{dag_path}.lock"


def is_running(dag_path: str) -> bool:
    """False also where files cannot be locked. The DAG's manager then finds out."""
    return is_locked(Path(lock_path(dag_path)))


def remove_unused_lock(dag_path: str) -> None:
    """For a DAG that has ended while it had no manager. Raises OSError."""
    if os.path.isfile(lock_path(dag_path)):
        with suppress(BlockingIOError), DagLock(dag_path, patience_s=0) as held:
            held.has_ended = True


class DagLock:
    """Entering it raises BlockingIOError if another manager runs the DAG.

    It waits for `patience_s` first, because those who only look at the lock hold it for a moment too.
    """

    def __init__(self, dag_path: str, patience_s: float = 1.0) -> None:
        self.has_ended = False  # Set it, and the file is deleted on exit.
        self.warning = ""
        self._path, self._patience_s, self._held = lock_path(dag_path), patience_s, ExitStack()

    def __enter__(self) -> Self:
        deadline, mismatches = time.monotonic() + self._patience_s, 0
        while True:
            with ExitStack() as held:
                try:
                    if self._take(held) or mismatches >= _MOST_MISMATCHES:
                        self._held = held.pop_all()
                        return self
                    mismatches += 1
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise
            time.sleep(_PAUSE_S)

    def __exit__(self, *_: object) -> None:
        with self._held:
            if sys.platform == "win32":  # It deletes no file that is open, so none that another has locked.
                self._held.close()
            if self.has_ended:
                with suppress(OSError):
                    os.unlink(self._path)

    def _take(self, held: ExitStack) -> bool:
        """False if the last holder deleted the file after it was opened here."""
        # In a group's folder, a colleague may go on with the DAG.
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o660)
        held.callback(os.close, descriptor)
        try:
            lock(descriptor)
        except OSError as error:
            if sys.platform == "win32" or not (error.errno == errno.ENOLCK or is_refusal(error)):
                raise
            _claim_on_this_machine(held.enter_context(socket.socket(socket.AF_UNIX)), self._path)
            self.warning = (
                f"{self._path} cannot be locked ({error.strerror}), "
                "so a second run is refused only on this machine"
            )
            return True
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self._path))
        except FileNotFoundError:
            return False


def _claim_on_this_machine(holder: socket.socket, path: str) -> None:
    """Like a lock, a name in the abstract namespace has one holder, and is freed when that ends."""
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    try:
        holder.bind(f"\0pycondor-dag-{name}")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BlockingIOError(errno.EAGAIN, error.strerror) from None
        raise
