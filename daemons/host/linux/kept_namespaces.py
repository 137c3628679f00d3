"""Letting a short job have the mount namespace of the last job in its sandbox.

A claim's jobs pass their folders on, and mounts follow a folder that is renamed. To make a namespace and end
it costs as much as to run a short program, and more on a machine with many mounts.
"""

import contextlib
import os
import select
import stat
import time
from typing import NamedTuple

from ...core.platform.isolation import FOR_ALL, PRIVATE_FOLDER, SHARED_MEMORY, name_in_sandbox
from .private_folders import enter_covered, enter_namespace

KEPT_S = 2.0  # From a job's start. What it has left in its /dev/shm lasts as long.
_MOST_KEPT = 1024


class _View(NamedTuple):
    """What a job is to see. A namespace holds on to these inodes, so their numbers go to no others."""

    base: int  # The namespace that is copied.
    has_own_memory: bool
    inodes: frozenset[tuple[str, int, int]]  # Each path that is mounted on, with a device and an inode.


class _Kept(NamedTuple):
    namespace: int
    mounts: int  # Its table, which `poll` marks once that has changed.
    mark: int  # Of its last job.
    until_s: float


class KeptNamespaces:
    def __init__(self) -> None:
        self._kept: dict[_View, _Kept] = {}  # Oldest first.

    def enter(
        self, base: int, mark: int, sandbox: str, shown: dict[str, list[str]], read_only: list[str]
    ) -> None:
        """As `enter_covered`, for the job with that mark. Raises OSError."""
        view = None if read_only else _view(base, sandbox, shown)  # Such a job's sandbox is not passed on.
        if view and (kept := self._kept.pop(view, None)):
            self._kept[view] = kept._replace(mark=mark, until_s=time.monotonic() + KEPT_S)
            if kept.mark != mark and _enter_if_unused(kept, view):  # Or its job may be running.
                return
            self._close(view)
        enter_covered(base, sandbox, shown, read_only)
        if view and len(self._kept) < _MOST_KEPT:
            with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                opened.callback(os.close, namespace := os.open("/proc/self/ns/mnt", os.O_RDONLY))
                mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
                self._kept[view] = _Kept(namespace, mounts, mark, time.monotonic() + KEPT_S)
                opened.pop_all()

    def close_old(self) -> float | None:
        """Gives the time until it should be called again, if any are left."""
        while view := next(iter(self._kept), None):
            if (left_s := self._kept[view].until_s - time.monotonic()) > 0:
                return left_s
            self._close(view)
        return None

    def _close(self, view: _View) -> None:
        kept = self._kept.pop(view)
        os.close(kept.mounts)
        os.close(kept.namespace)


def _view(base: int, sandbox: str, shown: dict[str, list[str]]) -> _View | None:
    """None if the namespace is not to be kept, as for a new sandbox, which may never be passed on."""
    store = os.path.join(sandbox, PRIVATE_FOLDER)
    sources = {folder: f"{store}/{name_in_sandbox(folder)}" for folder in shown if folder != SHARED_MEMORY}
    if not sources:  # Nothing would tie it to the sandbox.
        return None
    entries = (f"{folder}/{name}" for folder, names in shown.items() for name in names)
    sources |= {entry: entry for entry in entries if os.path.lexists(entry)}
    try:
        found = {path: os.lstat(source) for path, source in sources.items()}
    except OSError:
        return None
    if any(stat.S_ISLNK(status.st_mode) for status in found.values()):  # It is copied, and not mounted.
        return None
    inodes = frozenset((path, status.st_dev, status.st_ino) for path, status in found.items())
    return _View(base, SHARED_MEMORY in shown, inodes)


def _enter_if_unused(kept: _Kept, view: _View) -> bool:
    """Whether its last job has mounted nothing, and has left nothing in its /dev/shm."""
    changes = select.poll()
    changes.register(kept.mounts, select.POLLPRI)
    if changes.poll(0):
        return False
    enter_namespace(kept.namespace)
    return not view.has_own_memory or (
        os.stat(SHARED_MEMORY).st_mode == stat.S_IFDIR | FOR_ALL and not os.listdir(SHARED_MEMORY)
    )
