"""Jobs' ads, as far as their event log tells of them."""

import re
import time
from collections.abc import Iterable
from typing import Any

from ....classad import ClassAd
from ....classad.vocabulary import JobId, JobStatus
from ....protocol.formats.event_log import EventType, JobEvent
from ....protocol.host import own_account
from ..._display.job_columns import ACTIVE
from ..._jobs.event_log import EventLog
from ...htcondor2._event_attributes import attributes_of
from .flags import UsageError

_SHADOW_EXCEPTION, _RECONNECT_FAILED = 7, 24
_ENDS_OF_A_RUN = (EventType.JOB_EVICTED, _SHADOW_EXCEPTION, _RECONNECT_FAILED)
_STATUS_AFTER: dict[int, JobStatus] = {
    EventType.SUBMIT: JobStatus.IDLE,
    EventType.EXECUTE: JobStatus.RUNNING,
    EventType.NODE_EXECUTE: JobStatus.RUNNING,
    **dict.fromkeys(_ENDS_OF_A_RUN, JobStatus.IDLE),
    EventType.JOB_TERMINATED: JobStatus.COMPLETED,
    EventType.JOB_ABORTED: JobStatus.REMOVED,
    EventType.JOB_SUSPENDED: JobStatus.SUSPENDED,
    EventType.JOB_UNSUSPENDED: JobStatus.RUNNING,
    EventType.JOB_HELD: JobStatus.HELD,
    EventType.JOB_RELEASED: JobStatus.IDLE,
}
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk")
# An event's attribute, and the job's that it sets.
_COPIED = {
    **{
        name: name
        for name in (*_HOLD, *_REQUESTS, "SubmitHost", "MemoryUsage", "ResidentSetSize", "DiskUsage")
    },
    "Size": "ImageSize",
    "ExecuteHost": "StartdIpAddr",
    "TotalSentBytes": "BytesRecvd",  # The ad counts bytes as the submit side sees them.
    "TotalReceivedBytes": "BytesSent",
}
_USAGE = re.compile(r"(Usr|Sys) (\d{1,9}) (\d\d):(\d\d):(\d\d)")


class LoggedJobs:
    """Follows one log. A log names no owner and no program, so Owner is the reader, and Cmd is `???`."""

    def __init__(self, path: str) -> None:
        self._log, self._jobs = EventLog(path), dict[JobId, ClassAd]()
        self._shared = ClassAd({"MyType": "Job", "Owner": own_account(), "Cmd": "???", "UserLog": path})

    def read(self) -> list[ClassAd]:
        """Every job that the log has by now, in the order of their ids."""
        while events := self._log.read():
            self._apply(events)
        return self.add(())

    def add(self, events: Iterable[JobEvent]) -> list[ClassAd]:
        """As `read`, for events that were read elsewhere."""
        self._apply(events)
        return [self._jobs[job] for job in sorted(self._jobs)]

    def _apply(self, events: Iterable[JobEvent]) -> None:
        for event in events:
            told = attributes_of(event)
            now = _timestamp(told.get("EventTime", ""))
            is_new = event.job not in self._jobs and event.type in _STATUS_AFTER
            if event.job.proc >= 0 and (is_new or event.type == EventType.SUBMIT):
                self._jobs[event.job] = self._new_job(event.job, now)
            if (job := self._jobs.get(event.job)) is None:
                continue
            # The end of a run may be logged after the hold or the removal that caused it.
            is_late = event.type in _ENDS_OF_A_RUN and job["JobStatus"] not in ACTIVE
            if event.type in _STATUS_AFTER and not is_late:
                _change_status(job, _STATUS_AFTER[event.type], told, now)
            job.update({name: told[source] for source, name in _COPIED.items() if source in told})

    def _new_job(self, job: JobId, now: int) -> ClassAd:
        ids = {"ClusterId": job.cluster, "ProcId": job.proc, "JobStatus": int(JobStatus.IDLE), "QDate": now}
        return ClassAd({**ids, "NumJobStarts": 0, "RemoteWallClockTime": 0.0}, parent=self._shared)


def not_a_log(path: str, flag: str) -> UsageError:
    return UsageError(f"{path} has no job's events. -{flag} takes the file that a submit file's `log` names.")


def _change_status(job: ClassAd, status: JobStatus, told: dict[str, Any], now: int) -> None:
    was_active = job["JobStatus"] in ACTIVE
    if status in ACTIVE and not was_active:
        job.update(JobCurrentStartDate=now, NumJobStarts=job["NumJobStarts"] + 1)
        job["RemoteHost"] = told.get("SlotName") or told.get("ExecuteHost", "?")
    elif was_active and status not in ACTIVE:
        seconds = float(max(now - job["JobCurrentStartDate"], 0))
        job.update(LastRemoteWallClockTime=seconds, RemoteWallClockTime=job["RemoteWallClockTime"] + seconds)
        job["LastRemoteHost"] = job.pop("RemoteHost")
    for name in _HOLD:
        job.pop(name, None)
    job.update(JobStatus=int(status), EnteredCurrentStatus=now)
    if status is JobStatus.REMOVED and "Reason" in told:
        job["RemoveReason"] = told["Reason"]
    if status is JobStatus.COMPLETED:
        job.update(CompletionDate=now, ExitBySignal="TerminatedBySignal" in told)
        for source, name in (("ReturnValue", "ExitCode"), ("TerminatedBySignal", "ExitSignal")):
            job.update({name: told[source]} if source in told else {})
    for kind, *parts in _USAGE.findall(told.get("RunRemoteUsage", "")):
        days, hours, minutes, seconds = map(float, parts)
        name = "RemoteUserCpu" if kind == "Usr" else "RemoteSysCpu"
        job[name] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _timestamp(local_time: str) -> int:
    """0 for a time that cannot be read."""
    try:
        return int(time.mktime(time.strptime(local_time[:19], "%Y-%m-%dT%H:%M:%S")))
    except (ValueError, OverflowError):
        return 0
