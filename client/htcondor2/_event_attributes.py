"""An event's text as the attributes that HTCondor's own reader makes of it."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from ...protocol.formats.event_log import EventType, JobEvent

Attributes: TypeAlias = dict[str, Any]

# Lines of the form `value  -  label`.
_LABELLED: dict[str, tuple[str, Callable[[str], object]]] = {
    "Run Remote Usage": ("RunRemoteUsage", str),
    "Run Local Usage": ("RunLocalUsage", str),
    "Total Remote Usage": ("TotalRemoteUsage", str),
    "Total Local Usage": ("TotalLocalUsage", str),
    "Run Bytes Sent By Job": ("SentBytes", float),
    "Run Bytes Received By Job": ("ReceivedBytes", float),
    "Total Bytes Sent By Job": ("TotalSentBytes", float),
    "Total Bytes Received By Job": ("TotalReceivedBytes", float),
    "MemoryUsage of job (MB)": ("MemoryUsage", int),
    "ResidentSetSize of job (KB)": ("ResidentSetSize", int),
}
_ENDING = re.compile(r"\(\d\) (?:Normal|(Abnormal)) termination \((?:return value|signal) (\d+)\)")
_CODES = re.compile(r"Code (-?\d+) Subcode (-?\d+)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_TABLE_TITLE = "Partitionable Resources"
_COLUMNS = {"Usage": "{}Usage", "Request": "Request{}", "Allocated": "{}", "Assigned": "Assigned{}"}


def attributes_of(event: JobEvent) -> Attributes:
    """A kind of event that pycondor does not write has only the attributes that all share."""
    attributes = {
        "EventTypeNumber": int(event.type),
        "EventTime": _iso_time(event.time),
        "Cluster": event.job.cluster,
        "Proc": event.job.proc,
        "Subproc": 0,
    }
    if event.type in _KINDS:
        my_type, read = _KINDS[event.type]
        attributes |= {"MyType": my_type, **read(event)}
    return {name: value for name, value in attributes.items() if value != ""}


def _iso_time(text: str) -> str:
    if short := re.fullmatch(r"(\d\d)/(\d\d) (.*)", text):  # HTCondor's older form has no year.
        return f"{time.localtime().tm_year}-{short[1]}-{short[2]}T{short[3]}"
    return text.replace(" ", "T")


def _line(event: JobEvent, index: int) -> str:
    return "".join(event.details[index : index + 1]).strip()


def _subject(event: JobEvent) -> str:
    return event.summary.partition(": ")[2].strip()


def _labelled(event: JobEvent) -> Attributes:
    attributes = {}
    for line in event.details:
        value, _, label = line.strip().partition("  -  ")
        label = label.replace("By Node", "By Job")
        if label in _LABELLED and (value.isdigit() or _LABELLED[label][1] is str):
            name, read = _LABELLED[label]
            attributes[name] = read(value)
    return attributes


def _suspended(event: JobEvent) -> Attributes:
    count = re.search(r": (\d{1,9})$", _line(event, 0))
    return {"NumberOfPIDs": int(count[1])} if count else {}


def _ending(line: str) -> Attributes:
    if not (match := _ENDING.fullmatch(line)):
        return {"TerminatedNormally": False}
    name = "TerminatedBySignal" if match[1] else "ReturnValue"
    return {"TerminatedNormally": not match[1], name: int(match[2])}


def _resources(event: JobEvent) -> Attributes:
    """A cell may be blank, so each is found by where its heading ends."""
    attributes: Attributes = {}
    headings: list[re.Match[str]] = []
    for line in event.details:
        label, colon, cells = line.partition(" : ")
        if label.strip() == _TABLE_TITLE:
            headings = list(re.finditer(r"\S+", cells))
        elif colon and label.startswith(" ") and label.strip():
            start = 0
            for heading in headings:
                cell, start = cells[start : heading.end()].strip(), heading.end()
                if heading[0] in _COLUMNS and (number := _NUMBER.fullmatch(cell)):
                    name = _COLUMNS[heading[0]].format(label.split()[0])
                    attributes[name] = float(cell) if number[1] else int(cell)
    return attributes


def _submitted(event: JobEvent) -> Attributes:
    return {"SubmitHost": _subject(event), "LogNotes": _line(event, 0)}


def _executing(event: JobEvent) -> Attributes:
    label, _, slot = _line(event, 0).partition(": ")
    return {"ExecuteHost": _subject(event), "SlotName": slot if label == "SlotName" else ""}


def _node(event: JobEvent) -> Attributes:
    number = re.match(r"Node (\d{1,9}) ", event.summary)
    return {"Node": int(number[1])} if number else {}


def _node_terminated(event: JobEvent) -> Attributes:
    unset = {"ReturnValue": -1, "TerminatedBySignal": -1}
    return unset | _ending(_line(event, 0)) | _labelled(event) | _node(event)


def _evicted(event: JobEvent) -> Attributes:
    is_requeued = "requeued" in _line(event, 0)
    attributes = {"Checkpointed": _line(event, 0).startswith("(1)"), "TerminatedAndRequeued": is_requeued}
    attributes |= _labelled(event) | _ending(_line(event, 5) if is_requeued else "")
    reason = _line(event, 5 + is_requeued + ("TerminatedBySignal" in attributes))
    if reason.startswith(_TABLE_TITLE):
        return attributes
    return attributes | {"Reason": reason if is_requeued else reason.removeprefix("Reason:").strip()}


def _held(event: JobEvent) -> Attributes:
    codes = _CODES.fullmatch(_line(event, 1))
    code, subcode = map(int, codes.groups()) if codes else (0, 0)
    return {"HoldReason": _line(event, 0), "HoldReasonCode": code, "HoldReasonSubCode": subcode}


def _grown(event: JobEvent) -> Attributes:
    size = _subject(event)
    return {"Size": int(size) if size.isdigit() else "", **_labelled(event)}


_KINDS: dict[int, tuple[str, Callable[[JobEvent], Attributes]]] = {
    EventType.SUBMIT: ("SubmitEvent", _submitted),
    EventType.EXECUTE: ("ExecuteEvent", _executing),
    EventType.JOB_EVICTED: ("JobEvictedEvent", _evicted),
    EventType.JOB_TERMINATED: (
        "JobTerminatedEvent",
        lambda event: _ending(_line(event, 0)) | _labelled(event) | _resources(event),
    ),
    EventType.IMAGE_SIZE: ("JobImageSizeEvent", _grown),
    EventType.JOB_ABORTED: ("JobAbortedEvent", lambda event: {"Reason": _line(event, 0)}),
    EventType.JOB_SUSPENDED: ("JobSuspendedEvent", _suspended),
    EventType.JOB_UNSUSPENDED: ("JobUnsuspendedEvent", lambda event: {}),
    EventType.GENERIC: ("GenericEvent", lambda event: {"Info": event.summary}),
    EventType.NODE_EXECUTE: ("NodeExecuteEvent", lambda event: _executing(event) | _node(event)),
    EventType.NODE_TERMINATED: ("NodeTerminatedEvent", _node_terminated),
    EventType.JOB_HELD: ("JobHeldEvent", _held),
    EventType.JOB_RELEASED: ("JobReleaseEvent", lambda event: {"Reason": _line(event, 0)}),
}
