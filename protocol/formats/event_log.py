"""The job event log, in HTCondor's text format: a header line, indented lines, and a line of three dots."""

import re
import time
from enum import IntEnum
from functools import lru_cache

from ...classad import ClassAd, lazy_re
from ...classad.parallel import FAILED_NODES, RENAMED_OUTPUTS, renaming_note
from ...classad.vocabulary import JobId
from ..wire.lazy_dataclass import dataclass
from . import file_notes


class EventType(IntEnum):
    SUBMIT = 0
    EXECUTE = 1
    JOB_EVICTED = 4
    JOB_TERMINATED = 5
    IMAGE_SIZE = 6
    GENERIC = 8
    JOB_ABORTED = 9
    JOB_SUSPENDED = 10
    JOB_UNSUSPENDED = 11
    JOB_HELD = 12
    JOB_RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15


_HEADER = lazy_re.compile(r"(\d{3}) \((\d+)\.(-?\d+)\.-?\d+\) (\S++ \S++|\S[^\sT]*+T\S++) (.*)")
_CONTROL_CHARACTERS = lazy_re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]")
_FIGURES = (
    *("RequestCpus", "CpusProvisioned"),
    *("DiskUsage", "RequestDisk", "DiskProvisioned"),
    *("MemoryUsage", "RequestMemory", "MemoryProvisioned"),
)
EVENT_END = b"\n...\n"  # As pycondor writes it.
_END = lazy_re.compile(rb"^\.\.\.\r?\n", re.MULTILINE)


@dataclass(frozen=True)
class JobEvent:
    type: int  # An EventType, unless another program wrote the event.
    job: JobId
    time: str  # The writer's local time.
    summary: str
    details: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Tells it from a log's other events, unless its job had the like in the same second."""
        return f"{self.type} {self.job} {self.time}"

    def __str__(self) -> str:
        header = "%03d (%03d.%03d.000) %s %s" % (self.type, *self.job, self.time, self.summary)  # noqa: UP031
        return "\n\t".join((header, *self.details)) + "\n...\n"


def parse_events(data: bytes) -> tuple[list[JobEvent], int]:
    """The whole events in `data`, and how many bytes they take. What is no event is passed over."""
    events, start = [], 0
    for end in _END.finditer(data):
        lines = (
            data[start : end.start()].decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")[:-1]
        )
        start = end.end()
        for index, line in enumerate(lines):
            if header := _HEADER.fullmatch(line):
                kind, cluster, proc, stamp, summary = header.groups()
                details = tuple(detail.removeprefix("\t") for detail in lines[index + 1 :])
                events.append(
                    JobEvent(int(kind), JobId(int(cluster[:18]), int(proc[:18])), stamp, summary, details)
                )
                break
    return events, start


def split_events(data: bytes) -> list[bytes]:
    """Cuts what pycondor itself wrote into whole events."""
    return [event + EVENT_END for event in data.split(EVENT_END)[:-1]]


@lru_cache(maxsize=4)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _event(kind: EventType, job: JobId, now: float, summary: str, *details: str) -> JobEvent:
    return JobEvent(kind, job, _local_time(int(now)), summary, details)


def _one_line(text: str) -> str:
    """Users' text must not be able to end an event or begin another."""
    return (text if text.isprintable() else _CONTROL_CHARACTERS.sub(" ", text))[:4096]


def submitted(job: JobId, now: float, address: str, notes: str = "") -> JobEvent:
    details = [_one_line(notes)] if notes else []
    return _event(EventType.SUBMIT, job, now, f"Job submitted from host: {address}", *details)


def executing(job: JobId, now: float, address: str, slot: str) -> JobEvent:
    summary = f"Job executing on host: {_one_line(address)}"
    return _event(EventType.EXECUTE, job, now, summary, f"SlotName: {_one_line(slot)}")


def node_executing(job: JobId, now: float, node: int, address: str, slot: str) -> JobEvent:
    summary = f"Node {node} executing on host: {_one_line(address)}"
    return _event(EventType.NODE_EXECUTE, job, now, summary, f"SlotName: {_one_line(slot)}")


def node_terminated(job: JobId, now: float, node: int, ad: ClassAd, run_bytes: tuple[int, int]) -> JobEvent:
    """`ad` is the node's own record."""
    return _event(
        EventType.NODE_TERMINATED,
        job,
        now,
        f"Node {node} terminated.",
        *_ending_lines(ad),
        *_cpu_lines("Run", ad, "Remote"),
        *_cpu_lines("Total", ad, "Remote"),
        *(line.replace("Job", "Node") for span in ("Run", "Total") for line in _byte_lines(span, *run_bytes)),
        *["Stopped, as the job had ended."] * bool(ad.get("WasStopped")),
    )


def remarked(job: JobId, now: float, remark: str) -> JobEvent:
    return _event(EventType.GENERIC, job, now, _one_line(remark))


def grown(job: JobId, now: float, memory_kib: int) -> JobEvent:
    return _event(
        EventType.IMAGE_SIZE,
        job,
        now,
        f"Image size of job updated: {memory_kib}",
        f"{-(-memory_kib // 1024)}  -  MemoryUsage of job (MB)",
        f"{memory_kib}  -  ResidentSetSize of job (KB)",
    )


def suspended(job: JobId, now: float) -> JobEvent:
    count = "Number of processes actually suspended: 1"  # HTCondor's reader insists on a figure.
    return _event(EventType.JOB_SUSPENDED, job, now, "Job was suspended.", count)


def unsuspended(job: JobId, now: float) -> JobEvent:
    return _event(EventType.JOB_UNSUSPENDED, job, now, "Job was unsuspended.")


def held(job: JobId, now: float, reason: str, code: int, subcode: int) -> JobEvent:
    return _event(
        EventType.JOB_HELD, job, now, "Job was held.", _one_line(reason), f"Code {code} Subcode {subcode}"
    )


def released(job: JobId, now: float, reason: str) -> JobEvent:
    return _event(EventType.JOB_RELEASED, job, now, "Job was released.", _one_line(reason))


def aborted(job: JobId, now: float, reason: str) -> JobEvent:
    return _event(EventType.JOB_ABORTED, job, now, "Job was aborted.", _one_line(reason))


def evicted(
    job: JobId, now: float, ad: ClassAd, run_bytes: tuple[int, int], reason: str, why_unsaved: str | None
) -> JobEvent:
    saved = "(1) Job was checkpointed."
    if why_unsaved:
        saved = f"(0) Job was not checkpointed. Cause: {_one_line(why_unsaved)}."
    if "CheckpointNumber" in ad:
        saved += f" It resumes from checkpoint {_whole(ad, 'CheckpointNumber')}"
        saved += f" of {_local_time(_whole(ad, 'JobLastCheckpointTime'))}."
    return _event(
        EventType.JOB_EVICTED,
        job,
        now,
        "Job was evicted.",
        saved,
        *_cpu_lines("Run", ad, "Remote"),
        *_byte_lines("Run", *run_bytes),
        f"Reason: {_one_line(reason)}",
        *_resource_lines(ad),
    )


def requeued(job: JobId, now: float, ad: ClassAd, run_bytes: tuple[int, int], reason: str) -> JobEvent:
    """The job exited by itself, and its policy runs it again."""
    return _event(
        EventType.JOB_EVICTED,
        job,
        now,
        "Job was evicted.",
        "(0) Job terminated and was requeued",
        *_cpu_lines("Run", ad, "Remote"),
        *_byte_lines("Run", *run_bytes),
        *_ending_lines(ad),
        _one_line(reason),
        *_resource_lines(ad),
    )


def terminated(job: JobId, now: float, ad: ClassAd, run_bytes: tuple[int, int]) -> JobEvent:
    """`run_bytes` is what this run sent and received; the rest is read from the finished job's ad."""
    return _event(
        EventType.JOB_TERMINATED,
        job,
        now,
        "Job terminated.",
        *_ending_lines(ad),
        *_cpu_lines("Run", ad, "Remote"),
        *_cpu_lines("Total", ad, "CumulativeRemote"),
        *_byte_lines("Run", *run_bytes),
        # The ad counts bytes as the submit side sees them.
        *_byte_lines("Total", _whole(ad, "BytesRecvd"), _whole(ad, "BytesSent")),
        *_resource_lines(ad),
        *node_notes(ad),
        *file_notes.event_lines(ad),
    )


def node_notes(ad: ClassAd) -> list[str]:
    """What a parallel job's own exit status does not show."""
    notes = []
    if isinstance(failed := ad.get(FAILED_NODES), list) and failed:
        notes.append(f"Failed nodes: {', '.join(map(str, failed))}.")
    if renamed := _whole(ad, RENAMED_OUTPUTS):
        notes.append(renaming_note(renamed))
    return notes


def _ending_lines(ad: ClassAd) -> list[str]:
    if ad.get("ExitBySignal"):
        return [f"(0) Abnormal termination (signal {ad['ExitSignal']})", "(0) No core file"]
    return [f"(1) Normal termination (return value {ad['ExitCode']})"]


def _whole(ad: ClassAd, name: str) -> int:
    if type(value := ad.evaluate(name)) is int:
        return value
    return int(value) if isinstance(value, (int, float)) and abs(value) < 2**63 else 0


def _duration(seconds: int) -> str:
    return f"{seconds // 86400} {seconds // 3600 % 24:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def _cpu_lines(span: str, ad: ClassAd, prefix: str) -> tuple[str, str]:
    return _usage_lines(span, _whole(ad, f"{prefix}UserCpu"), _whole(ad, f"{prefix}SysCpu"))


@lru_cache(maxsize=64)
def _usage_lines(span: str, user_s: int, system_s: int) -> tuple[str, str]:
    return (
        f"\tUsr {_duration(user_s)}, Sys {_duration(system_s)}  -  {span} Remote Usage",
        f"\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage",
    )


def _byte_lines(span: str, sent: int, received: int) -> tuple[str, str]:
    return f"{sent}  -  {span} Bytes Sent By Job", f"{received}  -  {span} Bytes Received By Job"


def _resource_lines(ad: ClassAd) -> list[str]:
    cpus = ad.get("CpusUsage")
    figures = [str(_whole(ad, name)) for name in _FIGURES]
    cells = ["Usage", "Request", "Allocated", f"{cpus:.2f}" if isinstance(cpus, float) else "", *figures]
    # Readers find each column by the end of its heading, so all rows share the widths.
    return _resource_table(max(map(len, cells))).format(*cells).split("\n")


@lru_cache(maxsize=32)
def _resource_table(width: int) -> str:
    labels = ("Partitionable Resources", "   Cpus", "   Disk (KB)", "   Memory (MB)")
    return "\n".join(f"{label:<23} :" + f" {{:>{width}}}" * 3 for label in labels)
