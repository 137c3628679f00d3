"""Opening files where no child process will inherit them.

A child starts with a copy of each of its parent's descriptors, and closes those. FUSE and NFS wait for their
server at every close. So while a starter held a file of a dead server's, it could start no job at all.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_CLOSE_RANGE, _CLOSE_RANGE_UNSHARE = 436, 2  # The call has this number on every architecture in use.
_CLONE_FILES = 0x400
_FIRST_OWN, _LAST = 3, 2**32 - 1
_libc = ctypes.CDLL(None)


def with_own_descriptors(work: Callable[[], T]) -> T:
    """Blocks. The work sees none of the process's descriptors, and those that it opens end with it."""
    result: Future[T] = Future()

    def in_own_thread() -> None:
        # A handler would write to the event loop's wake-up descriptor, whose number may be a file's here.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _leave_shared_table()
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=in_own_thread, daemon=True).start()
    return result.result()


def _leave_shared_table() -> None:
    """If neither call is allowed, the work is still done, and only this protection is lacking."""
    arguments = map(ctypes.c_ulong, (_CLOSE_RANGE, _FIRST_OWN, _LAST, _CLOSE_RANGE_UNSHARE))
    if _libc.syscall(*arguments) != 0 and _libc.unshare(_CLONE_FILES) == 0:  # Before Linux 5.9.
        os.closerange(_FIRST_OWN, os.sysconf("SC_OPEN_MAX"))
