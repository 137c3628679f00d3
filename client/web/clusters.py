"""What the dashboard keeps of a cluster: whose it is, and how each of its jobs ended."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...classad import ClassAd, dags, endings
from ...classad.endings import RERUN_OF, RERUN_OF_CLUSTER, Ending, ending_of
from .._display.table import text, whole

# All that a cluster's jobs have in common, so that a summary of the queue stays small.
SHARED_ATTRIBUTES = [
    *("ClusterId", "ProcId", "Owner", "JobBatchName", "QDate", "TotalSubmitProcs", RERUN_OF_CLUSTER),
    *(dags.PARENT_JOB, dags.NODE_NAME, dags.TOTAL, dags.DONE, dags.FAILED, dags.FUTILE, dags.DAG_FILE),
]
ENDED_ATTRIBUTES = [*SHARED_ATTRIBUTES, *endings.ATTRIBUTES, "EnteredCurrentStatus"]
RERUN_ATTRIBUTES = ["ClusterId", "ProcId", RERUN_OF]
_LONGEST_NAME = 200


@dataclass
class Cluster:
    """Several threads read it, so it does not change once it has been handed on."""

    number: int
    user: str
    names: set[str]  # Its jobs' batch names, which may differ. "" stands for none.
    submitted: int
    size: int
    rerun_of: int = 0  # The cluster whose jobs it runs again.
    parent: int = 0  # The cluster of the DAG of which it is a node.
    node: str = ""
    nodes: Counter[str] | None = None  # Only for a DAG's own job.
    dag_file: str = ""  # Likewise.
    ended: int = 0  # When the last of its jobs did.
    endings: dict[int, Ending] = field(default_factory=dict)  # By proc.
    reruns: dict[int, ClassAd] = field(default_factory=dict)  # By proc, with the RERUN_ATTRIBUTES.
    queued: dict[str, int] = field(default_factory=dict)  # Its jobs in the queue, by state.
    unborn: int = 0
    reasons: dict[tuple[str, str], int] = field(default_factory=dict)  # Why jobs wait, by state and text.

    @classmethod
    def of(cls, job: ClassAd) -> "Cluster":
        """From any of its jobs, with the SHARED_ATTRIBUTES."""
        return cls(
            number=whole(job, "ClusterId"),
            user=text(job, "Owner"),
            names={batch_name(job)},
            submitted=whole(job, "QDate"),
            size=whole(job, "TotalSubmitProcs"),
            rerun_of=whole(job, RERUN_OF_CLUSTER),
            parent=whole(job, dags.PARENT_JOB),
            node=shown_name(text(job, dags.NODE_NAME)),
            nodes=_count_nodes(job) if dags.TOTAL in job else None,
            dag_file=shown_name(text(job, dags.DAG_FILE)),
        )

    def add(self, job: ClassAd) -> None:
        """Notes a job that has ended, or is a rerun."""
        proc = whole(job, "ProcId")
        self.names.add(batch_name(job))
        if ending := ending_of(job):
            self.endings[proc] = ending
            self.ended = max(self.ended, whole(job, "CompletionDate") or whole(job, "EnteredCurrentStatus"))
        if self.rerun_of and RERUN_OF in job:
            self.reruns[proc] = ClassAd({name: job[name] for name in RERUN_ATTRIBUTES})

    def with_jobs_of(self, earlier: "Cluster | None") -> "Cluster":
        """A copy that also has the jobs that were known before."""
        if not earlier:
            return self
        return replace(
            self,
            names=earlier.names | self.names,
            ended=max(self.ended, earlier.ended),
            endings=earlier.endings | self.endings,
            reruns=earlier.reruns | self.reruns,
        )

    @property
    def name(self) -> str:
        """Empty unless all its jobs have the same."""
        return next(iter(self.names)) if len(self.names) == 1 else ""

    @cached_property
    def ending_counts(self) -> Counter[str]:
        return Counter(self.endings.values())

    @property
    def is_active(self) -> bool:
        return bool(self.unborn or self.queued.keys() - {"ended"})

    def count_jobs(self) -> Counter[str]:
        """They add up to its size."""
        counts = self.ending_counts + Counter({**self.queued, "unborn": self.unborn})
        del counts["ended"]
        # A job that ended just after the queue was read is also among the endings.
        for state in ("running", "idle", "held", "unborn"):
            counts[state] -= min(counts[state], max(0, counts.total() - self.size))
        counts["unknown"] = max(0, self.size - counts.total())
        return +counts

    def count_nodes(self) -> Counter[str]:
        """Of a DAG. A node that will never run has not failed."""
        counts = Counter(self.nodes)
        left = max(0, counts.pop("total", 0) - counts["succeeded"] - counts["failed"] - counts["futile"])
        if not self.is_active:
            counts["removed" if Ending.REMOVED in self.ending_counts else "futile"] += left
            return +Counter({**counts, "held": 0, "running": 0})
        held = left if "held" in self.queued else min(left, counts["held"])
        running = min(left - held, counts["running"])
        return +Counter({**counts, "held": held, "running": running, "idle": left - held - running})


def shown_name(name: str) -> str:
    """One that fits a table and a link, and still differs from others."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:120]}…{name[-40:]} ({zlib.crc32(name.encode(errors='replace')):08x})"


def batch_name(job: ClassAd) -> str:
    return shown_name(text(job, "JobBatchName"))


def add_jobs(clusters: dict[int, Cluster], jobs: Iterable[ClassAd]) -> None:
    """Notes jobs with the ENDED_ATTRIBUTES, each in its cluster."""
    for job in jobs:
        if (number := whole(job, "ClusterId")) not in clusters:
            clusters[number] = Cluster.of(job)
        clusters[number].add(job)


def _count_nodes(dag: ClassAd) -> Counter[str]:
    names = {"total": dags.TOTAL, "succeeded": dags.DONE, "failed": dags.FAILED, "futile": dags.FUTILE}
    names |= {"running": dags.RUNNING, "held": dags.HELD}
    return Counter({state: max(0, whole(dag, name)) for state, name in names.items()})
