"""`watch -files`: counting the jobs of event logs. It needs no pool."""

import os
import time
from collections import Counter

from ....classad import ClassAd
from ....classad.endings import Ending, ending_of
from ....classad.vocabulary import JobStatus
from ..._display.job_columns import ACTIVE
from ..._display.table import whole
from ..._jobs.event_log import POLL_INTERVAL_S
from ..._pool import Pool
from ..args.flags import Options, UsageError
from ..args.logged_jobs import LoggedJobs, not_a_log
from ..output.queue_tables import count_statuses, reason_notes
from .wait import log_is_complete
from .watch import Batch


class LoggedBatches:
    """A log has no batch names, so a line is for a cluster, or for a whole log."""

    def __init__(self, paths: list[str], is_by_log: bool) -> None:
        self._logs, self._is_by_log = {path: LoggedJobs(path) for path in paths}, is_by_log
        self.notes: list[str] = []

    def refresh(self) -> list[Batch]:
        groups: dict[str, dict[tuple[int, int], ClassAd]] = {}
        for path, jobs in self._read().items():
            for job in jobs:
                cluster = whole(job, "ClusterId")
                name = path if self._is_by_log else f"ID: {cluster}"
                groups.setdefault(name, {})[cluster, whole(job, "ProcId")] = job  # Two logs may both have it.
        self.notes = reason_notes((job for jobs in groups.values() for job in jobs.values()), JobStatus.HELD)
        return [_counted(name, list(jobs.values())) for name, jobs in groups.items()]

    def _read(self) -> dict[str, list[ClassAd]]:
        """If every logged job has ended, a running pool is asked whether more are to come."""
        is_complete = False
        while True:
            logged = {path: log.read() for path, log in self._logs.items()}
            if not all(ending_of(job) for jobs in logged.values() for job in jobs):
                return logged
            if is_complete:
                break
            if not (is_complete := all(log_is_complete(Pool(), path, []) for path in logged)):
                time.sleep(POLL_INTERVAL_S)
        for path, jobs in logged.items():
            if not jobs and os.path.getsize(path):
                raise not_a_log(path, "files")
        return logged


def _counted(name: str, jobs: list[ClassAd]) -> Batch:
    statuses, endings = count_statuses(jobs), Counter(map(ending_of, jobs))
    return Batch(
        name,
        total=len(jobs),
        running=sum(statuses[status] for status in ACTIVE),
        idle=statuses[JobStatus.IDLE],
        held=statuses[JobStatus.HELD],
        failed=endings[Ending.FAILED],
        removed=endings[Ending.REMOVED],
    )


def logged_batches(options: Options, *, is_by_log: bool) -> LoggedBatches:
    for flag in ("clusters", "users", "allusers", "batches", "name", "schedd"):
        options.one_of("files", flag)
    if options.words:
        raise UsageError(f"-files and {options.words[0]!r} cannot be used together. Choose one.")
    for path in options.values("files"):
        os.stat(path)  # Or a misspelt name would pass for a log with no jobs.
    return LoggedBatches(options.values("files"), is_by_log)
