"""Telling whose a process is.

Each job gets its own value of RLIMIT_LOCKS, a limit that Linux no longer enforces. Unlike a process group or
a variable, it survives `setsid` and `env -i`. It follows from the attempt, so the startd need not be told it.
"""

import hashlib
import os
from typing import NamedTuple

from ...core.platform.job_limits import Caps
from . import kernel, procfs


class WatchedJob(NamedTuple):
    attempt: str
    mark: int
    starter_pid: int
    caps: Caps
    added_s: float  # Since boot.


def mark_of(attempt: str) -> int:
    return int.from_bytes(hashlib.blake2b(attempt.encode(), digest_size=7).digest())


def is_mounter(pid: int) -> bool:
    """Whether a process is the child that a starter started before it gave up root."""
    real, effective, saved = procfs.user_ids(pid) or (0, 0, 0)
    # A job's setuid program has such ids too, while it acts as its user.
    return real == effective != saved == 0 and procfs.permitted_capabilities(pid) == kernel.MOUNTING


class WatchedJobs:
    """The attempts that may have processes. One thread adds and drops them, and any may ask."""

    def __init__(self) -> None:
        self._by_attempt: dict[str, WatchedJob] = {}
        self._by_starter: dict[int, dict[int, WatchedJob]] = {}  # And then by mark, oldest first.

    def add(self, attempt: str, starter_pid: int, caps: Caps) -> None:
        self.drop(attempt)
        watched = WatchedJob(attempt, mark_of(attempt), starter_pid, caps, procfs.uptime_s())
        self._by_attempt[attempt] = self._by_starter.setdefault(starter_pid, {})[watched.mark] = watched

    def drop(self, attempt: str) -> None:
        if watched := self._by_attempt.pop(attempt, None):
            del self._by_starter[watched.starter_pid][watched.mark]
            if not self._by_starter[watched.starter_pid]:
                del self._by_starter[watched.starter_pid]

    def get(self, attempt: str) -> WatchedJob | None:
        return self._by_attempt.get(attempt)

    def starter_pids(self) -> list[int]:
        return list(self._by_starter)

    def owner_of(self, pid: int, starter_pid: int) -> WatchedJob | None:
        """The job to which one of that starter's processes belongs."""
        by_mark = self._by_starter.get(starter_pid, {})
        if watched := by_mark.get(procfs.file_lock_limit(pid)):
            return watched
        jobs = list(by_mark.values())
        return _by_sandbox(pid, jobs) or _by_age(pid, jobs)


def _by_sandbox(pid: int, jobs: list[WatchedJob]) -> WatchedJob | None:
    sandbox = os.fsdecode(procfs.variable(pid, b"_CONDOR_SCRATCH_DIR"))
    if not sandbox:
        return None
    return next((watched for watched in jobs if sandbox.endswith(f"_{watched.attempt}")), None)


def _by_age(pid: int, jobs: list[WatchedJob]) -> WatchedJob | None:
    """A process that has shed both signs still counts, against one of the same user's jobs."""
    facts = procfs.facts(pid)
    if not facts or not jobs or procfs.footprint(pid).is_dying or is_mounter(pid):
        return None
    earlier = [watched for watched in jobs if watched.added_s <= facts.started_s + procfs.TICK_S]
    return earlier[-1] if earlier else jobs[0]
