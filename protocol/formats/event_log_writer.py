"""Appending to a user's event log, so that each event appears once however often it is offered. It blocks."""

import contextlib
import errno
import os
import re
import stat
from collections import Counter
from collections.abc import Callable
from functools import partial

from .. import host
from ..util.files import Sync, read_tail
from .event_log import EVENT_END, split_events

_TAIL_SLACK_BYTES = 1024 * 1024  # For what other programs have appended since.
_JOB = re.compile(rb"\d{3} (\(\d+\.\d+\.\d+\))")


def append_events(path: str, umask: int | None, events: list[bytes], doubtful: int) -> bool:
    """Appends the next events of running jobs, for a shadow. `sync_log` puts them on disk.

    The first `doubtful` of them were offered before, and any leading part of those may be there already.
    Gives whether the log was empty or missing.
    """

    def unlogged(logged: list[bytes]) -> list[bytes]:
        # Only the last events of these jobs count: the same words can be an earlier, separate event.
        jobs = {_job_of(event) for event in events[:doubtful]}
        logged = [event for event in logged if _job_of(event) in jobs]
        counts = range(min(doubtful, len(logged)), 0, -1)
        present = next((n for n in counts if logged[-n] == events[0] and logged[-n:] == events[:n]), 0)
        return events[present:]

    tail_bytes = sum(map(len, events[:doubtful])) + _TAIL_SLACK_BYTES if doubtful else 0
    return _append(path, umask, events, unlogged, tail_bytes)


def sync_log(path: str, sync: Sync, *, with_folder: bool) -> None:
    """Syncs a log, unless it is a device or has been deleted."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(os.stat(path).st_mode):
            sync(path)
            if with_folder:
                sync(os.path.dirname(path))


def append_fetched_events(path: str, umask: int | None, events: list[bytes]) -> None:
    """Appends all the events of spooled jobs, any of which an earlier fetch may have written."""

    def unlogged(logged: list[bytes]) -> list[bytes]:
        present, missing = Counter(logged), []
        for event in events:
            present[event] -= 1
            if present[event] < 0:
                missing.append(event)
        return missing

    if os.path.exists(path) and not os.path.isfile(path):  # A command can wait for a pipe's reader.
        with open(path, "ab") as device:
            device.writelines(events)
    else:
        _append(path, umask, events, unlogged, None)
        sync_log(path, host.sync, with_folder=True)  # A fetch that was cut short may have made the file.


def _append(
    path: str,
    umask: int | None,
    events: list[bytes],
    unlogged: Callable[[list[bytes]], list[bytes]],
    tail_bytes: int | None,
) -> bool:
    """Appends the events that `unlogged` picks, given those in the log's tail (None: all of it)."""
    with open(path, "ab", buffering=0, opener=partial(host.open_promptly, umask=umask)) as log:
        status = os.fstat(log.fileno())
        if stat.S_ISREG(status.st_mode) and tail_bytes != 0:
            with open(path, "rb", opener=host.open_promptly) as reader:
                tail = reader.read() if tail_bytes is None else read_tail(reader, tail_bytes)
            torn = tail.split(EVENT_END)[-1]  # An event that a crash cut short is completed.
            data = b"".join(unlogged(split_events(tail))).removeprefix(torn)
        else:
            data = b"".join(events)
        while data:
            written = log.write(data)
            if not written:
                raise OSError(errno.EAGAIN, "nothing is reading it")
            data = data[written:]
    return not status.st_size


def _job_of(event: bytes) -> bytes | None:
    header = _JOB.match(event)
    return header[1] if header else None
