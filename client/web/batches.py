"""Clusters grouped into batches: a user's clusters of one name, with their reruns and their DAG's nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ...classad.endings import Ending, latest_runs
from ...classad.vocabulary import JobId
from .._display.job_columns import job_id
from .clusters import Cluster

T = TypeVar("T")


@dataclass
class Batch:
    """A history may have tens of thousands, so one is counted only when it is to be shown."""

    schedd: str
    user: str
    name: str
    clusters: list[Cluster] = field(default_factory=list)  # The oldest first.
    counted: list[Cluster] = field(default_factory=list)  # All but those that a DAG counts as its nodes.
    is_active: bool = False
    ended: int = 0

    @property
    def dag(self) -> int:
        """The cluster of its latest DAG's job, or 0."""
        return max((each.number for each in self.counted if each.nodes is not None), default=0)

    @property
    def job_names(self) -> set[str]:
        """The batch names of its jobs, which need not be its own."""
        return {name for each in self.clusters for name in each.names if name}

    @cached_property
    def earlier_tries(self) -> set[int]:
        """The clusters of the DAGs and the nodes that have been run again since."""
        runs = (each for each in self.clusters if each.nodes is not None)
        if not (dags := {each.number: each.dag_file or each.rerun_of or each.number for each in runs}):
            return set()
        nodes = {each.number: (dags[each.parent], each.node) for each in self.clusters if each.parent in dags}
        work = dags | nodes
        latest = {work[number]: number for number in sorted(work)}
        return work.keys() - latest.values() - {each.number for each in self.clusters if each.is_active}

    @cached_property
    def replaced(self) -> dict[JobId, str]:
        """The jobs that have been run again, each with its Ending, or "unknown" if that is forgotten."""
        clusters = {each.number: each for each in self.clusters}
        earlier = {JobId(number, proc) for number in self.earlier_tries for proc in clusters[number].endings}
        if reruns := [job for each in self.clusters for job in each.reruns.values()]:
            latest = latest_runs(reruns)
            earlier |= {*latest, *map(job_id, reruns)} - set(map(job_id, latest.values()))
        return {
            job: clusters[job.cluster].endings.get(job.proc, "unknown")
            for job in earlier
            if job.cluster in clusters
        }

    @cached_property
    def counts(self) -> Counter[str]:
        """Of its jobs and of its DAGs' nodes, by their latest runs."""
        plain = {each.number: each for each in self.counted if each.nodes is None}
        counts = _sum(each.count_jobs() for each in plain.values())
        counts += _sum(each.count_nodes() for each in self._latest_dags())
        return counts - Counter(ending for job, ending in self.replaced.items() if job.cluster in plain)

    @property
    def has_failed_dag(self) -> bool:
        """A DAG can fail with no node at fault."""
        return any(Ending.FAILED in each.ending_counts for each in self._latest_dags())

    def _latest_dags(self) -> list[Cluster]:
        dags = (each for each in self.counted if each.nodes is not None)
        return [each for each in dags if each.number not in self.earlier_tries]

    @cached_property
    def has_failures(self) -> bool:
        may_have = any(each.nodes or Ending.FAILED in each.ending_counts for each in self.counted)
        return may_have and bool(self.counts["failed"] or self.has_failed_dag)

    def count_queued(self) -> Counter[str]:
        return _sum(each.queued for each in self.clusters)

    def reasons(self) -> Counter[tuple[str, str]]:
        return _sum(each.reasons for each in self.clusters)

    def ended_jobs(self, cluster: Cluster, *, only_failed: bool) -> list[JobId]:
        procs = sorted(
            proc for proc, ending in cluster.endings.items() if ending is Ending.FAILED or not only_failed
        )
        jobs = (JobId(cluster.number, proc) for proc in procs)
        return [job for job in jobs if job not in self.replaced] if only_failed else list(jobs)


def count_jobs(batches: list[Batch]) -> Counter[str]:
    """By the lists that show them. A job that was run again is among the finished, but not the failed."""
    clusters = [each for batch in batches for each in batch.clusters]
    rerun = (batch for batch in batches if len(batch.clusters) > 1)
    counts = _sum(each.queued for each in clusters)
    counts["queued"] = counts.total()
    counts["finished"] = sum(len(each.endings) for each in clusters)
    counts["failed"] = sum(each.ending_counts.get(Ending.FAILED, 0) for each in clusters)
    counts["failed"] -= sum(ending is Ending.FAILED for batch in rerun for ending in batch.replaced.values())
    return counts


def _sum(counts: Iterator[Mapping[T, int]]) -> Counter[T]:
    total = Counter[T]()
    for each in filter(None, counts):
        total.update(each)
    return total


def group(schedd: str, clusters: Mapping[int, Cluster]) -> dict[tuple[str, str], Batch]:
    """Gives the batches by user and name."""
    batches: dict[tuple[str, str], Batch] = {}
    batch_of: dict[int, Batch] = {}
    counted: set[int] = set()
    for number in sorted(clusters):
        cluster = clusters[number]
        origin = cluster.rerun_of or cluster.parent
        batch = batch_of.get(origin)
        if batch and batch.user == cluster.user and (cluster.rerun_of or clusters[origin].nodes is not None):
            is_counted = bool(cluster.rerun_of) and origin in counted
        else:
            key, is_counted = (cluster.user, cluster.name or f"ID: {cluster.rerun_of or number}"), True
            batch = batches.get(key) or batches.setdefault(key, Batch(schedd, *key))
        batch_of[number] = batch
        batch.clusters.append(cluster)
        if is_counted:
            counted.add(number)
            batch.counted.append(cluster)
        batch.is_active = batch.is_active or cluster.is_active
        batch.ended = max(batch.ended, cluster.ended)
    return batches
