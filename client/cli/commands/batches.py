"""Keeping count of batches of jobs, also after their jobs have left the queue."""

from collections.abc import Iterable
from dataclasses import dataclass

from ....classad import ClassAd, Expr, dags
from ....classad.vocabulary import JobStatus
from ....protocol.commands.queue import QueryJobs
from ....protocol.identity import Service
from ..._display.job_columns import ACTIVE, unmaterialized
from ..._display.table import text, whole
from ..._jobs.operations import collect
from ..._jobs.selection import Jobs, select
from ..._pool import Pool
from ..._rpc.transport import run_blocking
from ..output.queue_tables import NOTE_ATTRIBUTES, PROJECTIONS, count_statuses, reason_notes

_ATTRIBUTES = PROJECTIONS["batch"] + NOTE_ATTRIBUTES + [dags.FAILED, dags.FUTILE, dags.RUNNING, dags.HELD]
_FAILED = (
    "JobStatus == 3 || JobStatus == 4 && (ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0))"
)


@dataclass
class Batch:
    name: str
    total: int = 0
    running: int = 0
    idle: int = 0
    held: int = 0
    failed: int = 0  # Or removed. These are among the done.

    @property
    def active(self) -> int:
        return self.running + self.idle + self.held

    @property
    def done(self) -> int:
        return self.total - self.active


@dataclass
class _Cluster:
    owner: str
    name: str
    total: int
    is_dag: bool
    counted_done: int = 0  # How many were done when the failures were last counted.
    failed: int = 0


class Batches:
    def __init__(self, pool: Pool, named: Jobs | None, constraint: Expr | None) -> None:
        self._pool, self._named, self._constraint = pool, named, constraint
        self._clusters: dict[int, _Cluster] = {}
        self._in_dags: set[int] = set()  # Their nodes are counted by their own jobs.
        self.notes: list[str] = []

    def recall(self, cluster: int) -> bool:
        """Whether the cluster exists. One that has already finished is shown too."""
        return any(
            self._meet(find(cluster, constraint=self._constraint, attributes=_ATTRIBUTES, limit=1))
            for find in (self._pool.jobs, self._pool.history)
        )

    def refresh(self) -> list[Batch]:
        request = QueryJobs(select(self._named, self._constraint), _ATTRIBUTES, is_summary=True)
        request.selection.with_nodes = True
        jobs = run_blocking(collect(self._pool._node, Service.SCHEDD, request))
        queued = self._meet(jobs)
        self.notes = reason_notes(jobs, JobStatus.IDLE) + reason_notes(jobs, JobStatus.HELD)
        has_many_owners = len({cluster.owner for cluster in self._clusters.values()}) > 1
        batches: dict[str, Batch] = {}
        for number, cluster in sorted(self._clusters.items()):
            count = self._count_nodes if cluster.is_dag else self._count_jobs
            running, idle, held = count(number, cluster, queued.get(number, []))
            name = f"{cluster.owner}: {cluster.name}" if has_many_owners else cluster.name
            batch = batches.setdefault(name, Batch(name))
            batch.total += cluster.total
            batch.running += running
            batch.idle += idle
            batch.held += held
            batch.failed += cluster.failed
        return list(batches.values())

    def _count_jobs(self, number: int, cluster: _Cluster, jobs: list[ClassAd]) -> tuple[int, int, int]:
        statuses = count_statuses(jobs)
        running, held = sum(statuses[status] for status in ACTIVE), statuses[JobStatus.HELD]
        idle = statuses[JobStatus.IDLE] + unmaterialized(jobs)
        cluster.total = max(cluster.total, running + idle + held)
        if (done := cluster.total - running - idle - held) != cluster.counted_done:
            cluster.counted_done, cluster.failed = done, min(self._failures(number), done)
        return running, idle, held

    def _count_nodes(self, number: int, cluster: _Cluster, jobs: list[ClassAd]) -> tuple[int, int, int]:
        """A node that will never run counts as failed."""
        if not jobs and cluster.counted_done:
            return 0, 0, 0
        ad = next(iter(jobs or self._pool.history(number, attributes=_ATTRIBUTES)), ClassAd())
        cluster.total = whole(ad, dags.TOTAL) or cluster.total
        left = max(0, cluster.total - whole(ad, dags.DONE))
        if not jobs:
            cluster.counted_done, cluster.failed = cluster.total, left
            return 0, 0, 0
        cluster.failed = min(left, whole(ad, dags.FAILED) + whole(ad, dags.FUTILE))
        left -= cluster.failed
        held = left if whole(ad, "JobStatus") == JobStatus.HELD else min(left, whole(ad, dags.HELD))
        running = min(left - held, whole(ad, dags.RUNNING))
        return running, left - held - running, held

    def _meet(self, jobs: Iterable[ClassAd]) -> dict[int, list[ClassAd]]:
        by_cluster: dict[int, list[ClassAd]] = {}
        for job in jobs:
            by_cluster.setdefault(whole(job, "ClusterId"), []).append(job)
        for number, (first, *_) in by_cluster.items():
            if number not in self._clusters and whole(first, dags.PARENT_JOB) not in self._in_dags:
                name = text(first, "JobBatchName") or f"ID: {number}"
                self._clusters[number] = _Cluster(
                    text(first, "Owner"), name, whole(first, "TotalSubmitProcs"), dags.TOTAL in first
                )
            self._in_dags.update([number] if dags.TOTAL in first else [])
        return by_cluster

    def _failures(self, cluster: int) -> int:
        # The queue first: a job that leaves it meanwhile is then in the history.
        return len(
            {
                whole(job, "ProcId")
                for find in (self._pool.jobs, self._pool.history)
                for job in find(cluster, constraint=_FAILED, attributes=["ProcId"])
            }
        )
