"""What one address is to be told of one cluster, or of a whole DAG. No I/O."""

import re
import time
from dataclasses import dataclass, field
from enum import IntEnum

from ....classad import ClassAd
from ....classad.dags import NODE_NAME
from ....classad.endings import Ending, ending_of
from ....classad.parallel import FAILED_NODES
from ....classad.privacy import public_text
from ....classad.vocabulary import HoldCode, JobStatus
from ....protocol.commands.spool import SUBMIT_IWD
from ...core.jobs.attributes import number, text
from ..queue.model import Job
from .messages import Notice

_ENDS = (JobStatus.COMPLETED, JobStatus.REMOVED)
_MOST_PROBLEMS = 20
_LONGEST_LINE, _LONGEST_TITLE = 500, 60


class Notification(IntEnum):
    """The values of JobNotification."""

    NEVER = 0
    ALWAYS = 1
    COMPLETE = 2
    ERROR = 3
    START = 4

    @classmethod
    def of(cls, job: ClassAd) -> "Notification":
        value = number(job, "JobNotification")
        return cls(int(value)) if 0 <= value <= max(cls) else cls.NEVER


@dataclass
class Digest:
    cluster: int  # For a node, its outermost DAG's.
    recipient: str
    owner: str
    user: str
    title: str
    is_dag: bool
    succeeded: int = 0
    failed: int = 0
    removed: int = 0
    headline: str = ""  # The last news of the cluster's only job, or of a DAG's own.
    details: list[str] = field(default_factory=list)  # Of that job.
    troubles: list[str] = field(default_factory=list)  # Since the last notice, as is the next.
    more_troubles: int = 0
    has_news: bool = False
    is_urgent: bool = False  # Not to wait for the other jobs. Only the first notice can be.
    is_starting: bool = False  # Not to wait at all.
    was_sent: bool = False

    @classmethod
    def about(cls, root: Job, recipient: str) -> "Digest":
        cluster, ad = root.cluster, root.ad
        name = text(ad, "JobBatchName") or re.split(r"[/\\]", text(ad, "Cmd"))[-1]
        # It goes into the subject, where more than this could be taken for the header's own syntax.
        title = re.sub(r"[^\w .+-]", "_", public_text(name)[:_LONGEST_TITLE])
        return cls(cluster.id, recipient, cluster.owner, cluster.owner_name, title, cluster.is_dag)

    @property
    def key(self) -> str:
        return f"{self.cluster} {self.recipient}"

    def hear(self, job: Job, notification: Notification) -> None:
        """The job has just started for the first time, been held, completed or been removed."""
        is_own = job.id.cluster == self.cluster and job.ad.get("TotalSubmitProcs") == 1
        (what, why), ending = _news(job), ending_of(job.ad)
        has_failed = ending is Ending.FAILED
        is_held, has_ended = job.status is JobStatus.HELD, job.status in _ENDS
        if is_own:
            self.headline, self.details = what, _details(job.ad, "" if is_held else why)
        if is_held or (has_failed and not is_own):
            if len(self.troubles) < _MOST_PROBLEMS:
                node = f" (node {name})" if (name := text(job.ad, NODE_NAME)) else ""
                self.troubles.append(_line(f"{job.id}{node} {what}" + (f": {why}" if why else "")))
            else:
                self.more_troubles += 1
        if not (is_own and self.is_dag):
            self.failed += has_failed
            self.succeeded += ending is Ending.SUCCEEDED
            self.removed += ending is Ending.REMOVED
        is_alarm = (has_failed or is_held) and notification is not Notification.COMPLETE
        self.is_starting |= notification is Notification.START and not self.was_sent
        self.has_news |= is_alarm or (has_ended and notification is not Notification.ERROR)
        self.is_urgent |= is_alarm and not self.was_sent

    def notice(self, running: int, held: int, waiting: int, now: float) -> Notice:
        """The counts are of the jobs that are left. What it tells of is then no longer news."""
        counts = {"succeeded": self.succeeded, "failed": self.failed, "removed": self.removed}
        counts |= {"held": held, "running": running, "waiting": waiting}
        summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        kind, lines = "DAG" if self.is_dag else "Job" if self.headline else "Cluster", list(self.details)
        name = f"{kind} {self.cluster}{'.0' * (kind == 'Job')} ({self.title})"
        headline = self.headline or "has started" * self.is_starting
        subject = f"{name} {headline}" if headline else f"{name}: {summary or 'a job was held'}"
        if kind != "Job" and summary:
            lines.append(f"Jobs:      {summary}")
        lines += [_line(f"Owner:     {self.user}"), f"As of:     {_moment(now)}"]
        if self.troubles:
            lines += ["", *self.troubles, *[f"and {self.more_troubles} more"] * bool(self.more_troubles)]
        self.troubles, self.more_troubles, self.headline, self.details = [], 0, "", []
        self.has_news, self.is_urgent, self.is_starting, self.was_sent = False, False, False, True
        return Notice(subject, "\n".join(lines), now)


def is_of_interest(job: Job, notification: Notification) -> bool:
    """Whoever holds a job by hand knows of it."""
    if job.status is JobStatus.RUNNING or notification is Notification.START:
        return job.status is JobStatus.RUNNING and notification is Notification.START
    is_held_by_hand = job.status is JobStatus.HELD and job.ad.get("HoldReasonCode") == HoldCode.USER_REQUEST
    return notification is not Notification.NEVER and not is_held_by_hand


def _news(job: Job) -> tuple[str, str]:
    """What has happened, in none of the user's words, and why."""
    ad = job.ad
    match job.status:
        case JobStatus.RUNNING:
            return "has started", f"it runs on {text(ad, 'RemoteHost')}"
        case JobStatus.HELD:
            return "was held", text(ad, "HoldReason")
        case JobStatus.REMOVED:
            return "was removed", text(ad, "RemoveReason")
    if ad.get("ExitBySignal"):
        return f"was killed by signal {number(ad, 'ExitSignal')}", ""
    if (code := number(ad, "ExitCode")) != number(ad, "JobSuccessExitCode"):
        return f"failed with exit code {code}", ""
    return "had a node that failed" if ad.get(FAILED_NODES) else "succeeded", ""


def _details(ad: ClassAd, why: str) -> list[str]:
    cpu_s = number(ad, "CumulativeRemoteUserCpu") + number(ad, "CumulativeRemoteSysCpu")
    wall_s, memory_mib = number(ad, "RemoteWallClockTime"), number(ad, "MemoryUsage")
    facts = {
        "Detail": why,
        "Command": text(ad, "JobDescription")
        or f"{text(ad, 'Cmd')} {text(ad, 'Arguments') or text(ad, 'Args')}",
        "Folder": text(ad, SUBMIT_IWD) or text(ad, "Iwd"),
        "Submitted": _moment(number(ad, "QDate")),
        "Ran for": wall_s and f"{_span(wall_s)}, last on {text(ad, 'LastRemoteHost')}",
        "Used": wall_s and f"{_span(cpu_s)} of processor time, {memory_mib} MiB of memory",
    }
    return [_line(f"{name + ':':<11}{value}") for name, value in facts.items() if value]


def _line(words: str) -> str:
    words = public_text(words)[:_LONGEST_LINE]
    return "".join(each if each.isprintable() else " " for each in words).rstrip()


def _span(seconds: float) -> str:
    minutes, second = divmod(max(0, round(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def _moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(when))
