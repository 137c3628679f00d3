"""One submit node's batches, from its history and from a summary of its queue."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ...classad import ClassAd, dags
from ...classad.endings import RERUN_OF
from ...classad.vocabulary import WAIT_REASON, JobStatus
from ...protocol.commands.queue import QueryHistory, QueryJobs, Selection
from ...protocol.identity import Service
from .._display.job_columns import how_many, unmaterialized
from .._display.table import text, whole
from .._errors import PoolError
from .._jobs.operations import query
from .._pool import Pool
from .._rpc.transport import run_blocking
from .batches import Batch, count_jobs, group
from .clusters import ENDED_ATTRIBUTES, SHARED_ATTRIBUTES, Cluster, add_jobs, batch_name
from .history import History

STATES = {
    JobStatus.IDLE: "idle",
    JobStatus.RUNNING: "running",
    JobStatus.TRANSFERRING_OUTPUT: "running",
    JobStatus.SUSPENDED: "running",
    JobStatus.HELD: "held",
    JobStatus.COMPLETED: "ended",
    JobStatus.REMOVED: "ended",
}
_ATTRIBUTES = [
    *SHARED_ATTRIBUTES,
    *("JobStatus", "HoldReason", WAIT_REASON, "JobMaterializeNextProcId", dags.RUNNING, dags.HELD),
]


@dataclass
class QueueSummary:
    clusters: dict[int, Cluster]
    batches: dict[tuple[str, str], Batch]  # By user and name.
    warnings: list[str]
    is_whole: bool  # False while some of the history is missing.

    @cached_property
    def active(self) -> list[Batch]:
        return [batch for batch in self.batches.values() if batch.is_active]

    @cached_property
    def finished(self) -> list[Batch]:
        """The latest first."""
        batches = (batch for batch in reversed(self.batches.values()) if not batch.is_active)
        return sorted(batches, key=lambda batch: -batch.ended)

    @cached_property
    def batch_of_cluster(self) -> dict[int, Batch]:
        return {each.number: batch for batch in self.batches.values() for each in batch.clusters}

    @cached_property
    def job_counts(self) -> Counter[str]:
        return count_jobs(list(self.batches.values()))


def usual_schedd(pool: Pool) -> str:
    """The name of the one that a command would use here."""
    return run_blocking(query(pool._node, Service.SCHEDD, QueryJobs(Selection(clusters=[0])), len)).name


def state_of(ad: ClassAd) -> str:
    return STATES.get(ad.get("JobStatus", 0), "idle")


def in_state(state: str) -> str:
    """A constraint for the jobs in one of the STATES."""
    return " || ".join(f"JobStatus == {status:d}" for status, name in STATES.items() if name == state)


class QueueReader:
    """It is for one thread at a time."""

    def __init__(self, schedd: str, connect: Callable[[], Pool]) -> None:
        self._schedd, self._connect = schedd, connect
        self._history = History(self._read_latest)
        self._listed: dict[int, Cluster] = {}  # Of the clusters whose jobs were last read one by one.
        self._listed_for: dict[int, object] = {}

    def read(self) -> QueueSummary:
        ads: list[ClassAd] = []
        request = QueryJobs(Selection(), _ATTRIBUTES, is_summary=True)
        warnings = run_blocking(query(self._connect()._node, Service.SCHEDD, request, ads.extend)).troubles
        groups: dict[int, list[ClassAd]] = {}
        for ad in ads:
            groups.setdefault(whole(ad, "ClusterId"), []).append(ad)
        queued = {number: _queued_cluster(found) for number, found in groups.items()}
        self._list_jobs(queued)
        # The queue came first, so a job that has left it is in the history.
        try:
            self._history.update()
            fault = "its history is still being read" if self._history.is_partial else ""
        except PoolError as error:  # It hides no queue.
            fault = f"its history cannot be read ({error})"
        clusters = self._history.clusters | {
            number: cluster.with_jobs_of(self._listed.get(number)).with_jobs_of(
                self._history.clusters.get(number)
            )
            for number, cluster in queued.items()
        }
        warnings += [f"{fault}, so finished jobs are missing."] if fault else []
        return QueueSummary(clusters, group(self._schedd, clusters), warnings, is_whole=not fault)

    def _list_jobs(self, queued: dict[int, Cluster]) -> None:
        """Reads the jobs of which a summary says too little: reruns, and those that stay after their end."""
        wanted: dict[int, object] = {
            number: (
                each.submitted,
                each.names,
                each.unborn,
                each.queued.get("ended"),
                sum(each.queued.values()),
            )
            for number, each in queued.items()
            if each.rerun_of or "ended" in each.queued
        }
        listed = {n: each for n, each in self._listed.items() if wanted.get(n) == self._listed_for[n]}
        if changed := [n for n in wanted if wanted[n] != self._listed_for.get(n)]:
            constraint = f"{in_state('ended')} || {RERUN_OF} isnt undefined"
            add_jobs(
                listed, self._connect().jobs(changed, constraint=constraint, attributes=ENDED_ATTRIBUTES)
            )
        self._listed, self._listed_for = listed, wanted

    def _read_latest(self, limit: int | None, on_ads: Callable[[list[ClassAd]], None]) -> None:
        request = QueryHistory(Selection(), ENDED_ATTRIBUTES, limit)
        run_blocking(query(self._connect()._node, Service.SCHEDD, request, on_ads))


def _queued_cluster(groups: list[ClassAd]) -> Cluster:
    cluster = Cluster.of(groups[0])
    cluster.names, cluster.unborn = set(map(batch_name, groups)), unmaterialized(groups)
    for each in groups:
        state, size = state_of(each), how_many([each])
        cluster.queued[state] = cluster.queued.get(state, 0) + size
        # Running jobs are grouped whatever each waits for. The schedd's warnings tell of those.
        if state in ("idle", "held") and (reason := text(each, WAIT_REASON)):
            cluster.reasons[state, reason] = cluster.reasons.get((state, reason), 0) + size
    return cluster
