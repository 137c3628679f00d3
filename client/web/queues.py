"""One submit node's queue as batches, from a summary that stays small however many jobs there are."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ...classad import ClassAd, dags
from ...classad.vocabulary import WAIT_REASON, JobStatus
from ...protocol.commands.queue import QueryJobs, Selection
from ...protocol.identity import Service
from .._display.job_columns import how_many, unmaterialized
from .._display.table import text, whole
from .._errors import PoolError
from .._jobs.operations import query
from .._pool import Pool
from .._rpc.transport import run_blocking

_ENDING_ATTRIBUTES = ["ClusterId", "ProcId", "JobStatus", "ExitCode", "ExitBySignal", "JobSuccessExitCode"]
MOST_AT_ONCE = 10_000
_ENDED_MEANWHILE = 200  # Between the look at the queue and the one at the history.

Latest = Callable[[list[int], int], list[ClassAd]]  # At most so many of these clusters' jobs.
STATES = {
    JobStatus.IDLE: "idle",
    JobStatus.RUNNING: "running",
    JobStatus.TRANSFERRING_OUTPUT: "running",
    JobStatus.SUSPENDED: "running",
    JobStatus.HELD: "held",
}
_ATTRIBUTES = [
    *("ClusterId", "ProcId", "Owner", "JobStatus", "JobBatchName", "QDate", "HoldReason", WAIT_REASON),
    *("TotalSubmitProcs", "JobMaterializeNextProcId"),
    *(dags.PARENT_JOB, dags.TOTAL, dags.DONE, dags.FAILED, dags.FUTILE, dags.RUNNING, dags.HELD),
]


def outcome(ad: ClassAd) -> str:
    """Of a job that has ended."""
    if whole(ad, "JobStatus") == JobStatus.REMOVED:
        return "removed"
    has_failed = ad.get("ExitBySignal") or whole(ad, "ExitCode") != whole(ad, "JobSuccessExitCode")
    return "failed" if has_failed else "done"


class Endings:
    """How the jobs that have left a batch ended. Only the history knows, so it is read as it grows.

    It is of one queue, and for one thread at a time.
    """

    def __init__(self) -> None:
        self._gone: Mapping[int, int] = {}
        self._mishaps: dict[int, dict[int, str]] = {}  # By cluster and proc.

    def update(self, gone: Mapping[int, int], latest: Latest) -> None:
        """`gone` is how many jobs each cluster in the queue has lost. Raises what `latest` does."""
        self._mishaps = {cluster: jobs for cluster, jobs in self._mishaps.items() if cluster in gone}
        grown = {cluster: n for cluster in gone if (n := gone[cluster] - self._gone.get(cluster, 0)) > 0}
        if grown:
            for ad in latest(list(grown), min(sum(grown.values()) + _ENDED_MEANWHILE, MOST_AT_ONCE)):
                if (how := outcome(ad)) != "done":
                    self._mishaps.setdefault(whole(ad, "ClusterId"), {})[whole(ad, "ProcId")] = how
        self._gone = gone

    def of(self, cluster: int, gone: int) -> Counter[str]:
        """They add up to `gone`. A job that the history does not have is done."""
        known = Counter(self._mishaps.get(cluster, {}).values())
        failed = min(known["failed"], gone)
        removed = min(known["removed"], gone - failed)
        return Counter(done=gone - failed - removed, failed=failed, removed=removed)


@dataclass
class Batch:
    schedd: str
    user: str
    name: str
    submitted: int
    dag: int = 0  # The cluster of its DAG's job.
    clusters: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # For a DAG, of nodes.
    jobs: Counter[str] = field(default_factory=Counter)  # In the queue.
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)  # By state and text.


@dataclass
class QueueSummary:
    batches: dict[tuple[str, str], Batch]  # By user and name.
    warnings: list[str]


def usual_schedd(pool: Pool) -> str:
    """The name of the one that a command would use here."""
    return run_blocking(query(pool._node, Service.SCHEDD, QueryJobs(Selection(clusters=[0])), len)).name


def read_queue(pool: Pool, schedd: str, endings: Endings) -> QueueSummary:
    ads: list[ClassAd] = []
    info = run_blocking(
        query(pool._node, Service.SCHEDD, QueryJobs(Selection(), _ATTRIBUTES, is_summary=True), ads.extend)
    )
    clusters: dict[int, list[ClassAd]] = {}
    for ad in ads:
        clusters.setdefault(whole(ad, "ClusterId"), []).append(ad)
    batches: dict[tuple[str, str], Batch] = {}
    of_dag: dict[tuple[str, int], Batch] = {}
    plain: dict[int, Batch] = {}
    for number, groups in sorted(clusters.items()):
        first = groups[0]
        user, is_dag = text(first, "Owner"), dags.TOTAL in first
        if not (batch := of_dag.get((user, whole(first, dags.PARENT_JOB)))):
            name = text(first, "JobBatchName") or f"ID: {number}"
            batch = batches.setdefault((user, name), Batch(schedd, user, name, whole(first, "QDate")))
            batch.counts += _count_nodes(first) if is_dag else _count_jobs(groups)
            batch.dag = batch.dag or (number if is_dag else 0)
            if not is_dag:
                plain[number] = batch
        if is_dag:
            of_dag[user, number] = batch
        batch.clusters.append(number)
        for group in groups:
            batch.jobs[state_of(group)] += (size := how_many([group]))
            # Running jobs are grouped whatever each waits for. The schedd's warnings tell of those.
            if (reason := text(group, WAIT_REASON)) and whole(group, "JobStatus") in (
                JobStatus.IDLE,
                JobStatus.HELD,
            ):
                batch.reasons[state_of(group), reason] += size
    gone = {number: _gone(clusters[number]) for number in plain}
    with suppress(PoolError):  # A history that cannot be read hides no queue.
        endings.update(
            gone, lambda among, most: pool.history(among, attributes=_ENDING_ATTRIBUTES, limit=most)
        )
    for number, batch in plain.items():
        batch.counts += endings.of(number, gone[number])
    return QueueSummary(batches, info.troubles)


def state_of(ad: ClassAd) -> str:
    return STATES.get(ad.get("JobStatus", 0), "done")


def _count_jobs(groups: list[ClassAd]) -> Counter[str]:
    counts = Counter(unborn=unmaterialized(groups))
    for group in groups:
        counts[state_of(group)] += how_many([group])
    return counts


def _gone(groups: list[ClassAd]) -> int:
    return max(0, whole(groups[0], "TotalSubmitProcs") - _count_jobs(groups).total())


def _count_nodes(ad: ClassAd) -> Counter[str]:
    """A node that will never run counts as failed."""
    done, failed = whole(ad, dags.DONE), whole(ad, dags.FAILED) + whole(ad, dags.FUTILE)
    left = max(0, whole(ad, dags.TOTAL) - done - failed)
    held = left if state_of(ad) == "held" else min(left, whole(ad, dags.HELD))
    running = min(left - held, whole(ad, dags.RUNNING))
    return Counter(done=done, failed=failed, held=held, running=running, idle=left - held - running)
