"""Reading a job event log. It needs no pool."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Self, cast

from ...classad import ClassAd
from ...protocol.formats import event_log
from .._jobs.event_log import POLL_INTERVAL_S, EventLog
from ._enums import JobEventType
from ._errors import HTCondorException
from ._event_attributes import attributes_of


class JobEvent(Mapping[str, Any]):
    """One event. Its keys, which ignore case, depend on its type."""

    _types: Any = JobEventType

    def __init__(self, event: event_log.JobEvent) -> None:
        self._event, self._attributes = event, ClassAd(attributes_of(event))

    @property
    def type(self) -> JobEventType:
        return cast(JobEventType, self._types(self._event.type))

    @property
    def cluster(self) -> int:
        return self._event.job.cluster

    @property
    def proc(self) -> int:
        return self._event.job.proc

    @property
    def timestamp(self) -> int:
        """Seconds since 1970, if the log was written in this time zone."""
        return int(datetime.fromisoformat(self["EventTime"]).timestamp())

    def __getitem__(self, key: str) -> Any:
        return self._attributes[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __str__(self) -> str:
        return str(self._event).removesuffix("...\n")

    def __repr__(self) -> str:
        job = f"cluster={self.cluster}, proc={self.proc}"
        return f"JobEvent(type={self.type}, {job}, timestamp={self.timestamp})"


class JobEventLog:
    """An iterator over a log's events. It keeps its place when it runs out, and when it is pickled."""

    _event_class = JobEvent

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        if not os.fspath(filename):
            raise ValueError("the event log's name is empty")
        try:
            open(filename, "rb").close()
        except OSError as error:
            raise HTCondorException(f"the event log {filename} cannot be read: {error.strerror}") from error
        self._reader: EventLog | None = EventLog(filename)
        self._unread: deque[event_log.JobEvent] = deque()
        self._deadline: float | None = None  # By the wall clock, which still holds after unpickling.

    def events(self, stop_after: float | None = None) -> Self:
        """Ends at the end of the log once `stop_after` seconds have passed. None waits for ever."""
        self._deadline = None if stop_after is None else time.time() + stop_after
        return self

    def close(self) -> None:
        """No more events are given."""
        self._reader = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobEvent:
        while reader := self._reader:
            if not self._unread:
                self._unread.extend(reader.read())
            if self._unread:
                return self._event_class(self._unread.popleft())
            if self._deadline is not None and time.time() >= self._deadline:
                break
            time.sleep(POLL_INTERVAL_S)
        raise StopIteration

    def __enter__(self) -> Self:
        return self.events()

    def __exit__(self, *exception: object) -> None:
        self.close()
