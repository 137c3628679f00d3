"""Counting the jobs of a selection as the queue changes, at a cost that follows the changes.

A constraint is evaluated once for a cluster if none of its jobs has set an attribute that it reads, and the
cluster's own counts then serve. Otherwise it is evaluated for the jobs that have changed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter

from ....classad import ClassAd, Expr
from ....classad.matching import uses
from ....classad.values import SCALARS
from ....classad.vocabulary import JobStatus
from ....protocol.commands.queue import Selection
from ...core.pool.queries import in_turns, satisfies
from ..authorization import View
from ..queue.model import ON_A_MACHINE, Cluster, Count, Job
from ..queue.state import JobQueue
from ..storage.group_commit import Changed
from .selection import jobs_among, named_clusters, named_procs, whole_clusters

_MOST_VERDICTS = 10_000
COMPARABLE = frozenset({str, int, type(None)})  # Unlike 1, 1.0 and true, equal ones are the same to a query.
_MOVING = (JobStatus.IDLE, *ON_A_MACHINE)
_FIXED = SCALARS | COMPARABLE


class _Sieve:
    """Tries a constraint on the jobs of one cluster, once for those that are alike in what it reads."""

    def __init__(self, cluster: Cluster, constraint: Expr | None, view: View) -> None:
        self._cluster, self._constraint, self._view = cluster, constraint, view
        self._names: frozenset[str] = frozenset()
        self.is_volatile = False  # A verdict may change although its job does not.
        if constraint is not None:
            self._names, computes_names, is_volatile = uses(constraint, cluster.ad)
            self.is_volatile = computes_names or is_volatile
        self._varied, self._inherited = self._basis()
        self.tells_jobs_apart = bool(self._varied) or (constraint is not None and computes_names)
        self._verdicts: dict[tuple[object, ...], bool] = {}

    @property
    def is_outdated(self) -> bool:
        return bool(self._names) and (self._varied, self._inherited) != self._basis()

    def passes(self, ad: ClassAd, now: Callable[[], float]) -> bool:
        values = tuple(map(ad.get, self._varied))
        is_plain = not self.is_volatile and COMPARABLE.issuperset(map(type, values))
        if is_plain and values in self._verdicts:
            return self._verdicts[values]
        verdict = satisfies(self._view(self._cluster.owner, ad), self._constraint, now())
        if not is_plain:
            self.is_volatile |= not _FIXED.issuperset(map(type, values))  # An expression may read anything.
        elif len(self._verdicts) < _MOST_VERDICTS:
            self._verdicts[values] = verdict
        return verdict

    def _basis(self) -> tuple[frozenset[str], list[object]]:
        return self._names & self._cluster.own_names, list(map(self._cluster.ad.get, self._names))


class _Part:
    """The selected jobs of one cluster."""

    def __init__(self, sieve: _Sieve, procs: Collection[int] | None) -> None:
        self.sieve, self.procs = sieve, procs  # Those that are named, or None for all.
        self.is_whole = False
        self.jobs: dict[Job, tuple[Count, ...]] = {}  # As each was counted, unless the part is whole.
        self.counts: dict[Count, int] = {}


class Census:
    def __init__(self, queue: JobQueue, selection: Selection, view: View, now: Callable[[], float]) -> None:
        self._queue, self._selection, self._view, self._now = queue, selection, view, now
        self.counts: Counter[Count] = Counter()
        self.clusters: dict[Cluster, _Part] = {}  # Those that have a selected job.
        self._parts: dict[Cluster, _Part] = {}
        self._volatile: dict[Cluster, None] = {}  # Where the time alone may make a difference.
        self._procs = named_procs(selection)

    def jobs_of(self, cluster: Cluster) -> list[Job]:
        part = self.clusters[cluster]
        return list(cluster.jobs.values() if part.is_whole else part.jobs)

    def last_that_can_move(self) -> Job | None:
        """A selected job that is idle or running, and likely to be among the last to end."""
        for cluster, part in reversed(self.clusters.items()):
            if any(map(part.counts.get, _MOVING)):
                jobs = cluster.jobs.values() if part.is_whole else part.jobs.keys()
                return next((job for job in reversed(jobs) if job.counted_as[0] in _MOVING), None)
        return None

    def can_move(self, job: Job) -> bool:
        """Whether a job that was selected still is, and is idle or running. It needs no update."""
        ad = self._view(job.cluster.owner, job.ad)
        return job.status in _MOVING and satisfies(ad, self._selection.constraint, self._now())

    async def update(self, changed: Changed | None) -> None:
        """Brings the counts up to date. None stands for any change, and has all the jobs counted."""
        afresh = [*self._volatile]
        if changed is None:
            named = named_clusters(self._queue, self._selection)
            afresh = [*self._parts, *sorted(named, key=attrgetter("id"))]
        for cluster in afresh:
            self._forget(cluster)
        async for _ in in_turns(self._steps({cluster: {} for cluster in afresh} | (changed or {}))):
            pass

    def _steps(self, changed: Changed) -> Iterator[None]:
        unknown = [cluster for cluster in changed if cluster not in self._parts]
        whole = whole_clusters(self._queue, self._selection, unknown) if unknown else set()
        for cluster, jobs in changed.items():
            part = self._parts.get(cluster)
            if not cluster.jobs:
                self._forget(cluster)
            elif part and not part.sieve.is_outdated:
                yield from self._count(cluster, part, jobs)
            elif part:
                yield from self._count_afresh(cluster, part.procs)
            elif cluster.id in whole or cluster.id in self._procs:
                yield from self._count_afresh(
                    cluster, None if cluster.id in whole else self._procs[cluster.id]
                )
            yield

    def _count_afresh(self, cluster: Cluster, procs: Collection[int] | None) -> Iterator[None]:
        self._forget(cluster)
        sieve = _Sieve(cluster, self._selection.constraint, self._view)
        part = self._parts[cluster] = _Part(sieve, procs)
        if procs is not None or sieve.tells_jobs_apart:
            jobs = list(jobs_among(cluster, procs))
        else:
            jobs, part.is_whole = [], sieve.passes(cluster.ad, self._now)
        yield from self._count(cluster, part, jobs)

    def _count(self, cluster: Cluster, part: _Part, changed: Iterable[Job]) -> Iterator[None]:
        counts = dict(cluster.counts if part.is_whole else part.counts)
        for job in changed if part.sieve.tells_jobs_apart or part.procs is not None else ():
            for count in part.jobs.pop(job, ()):
                counts[count] -= 1
            is_named = job.id.proc in cluster.jobs and (part.procs is None or job.id.proc in part.procs)
            if is_named and part.sieve.passes(job.ad, self._now):
                part.jobs[job] = job.counted_as
                for count in part.jobs[job]:
                    counts[count] = counts.get(count, 0) + 1
            yield
        self._set_counts(cluster, part, counts)
        if part.sieve.is_volatile:
            self._volatile[cluster] = None

    def _set_counts(self, cluster: Cluster, part: _Part, counts: dict[Count, int]) -> None:
        for count in part.counts.keys() | counts.keys():
            self.counts[count] += counts.get(count, 0) - part.counts.get(count, 0)
        part.counts = counts
        if any(counts.values()):
            self.clusters[cluster] = part
        else:
            self.clusters.pop(cluster, None)

    def _forget(self, cluster: Cluster) -> None:
        if part := self._parts.pop(cluster, None):
            self._set_counts(cluster, part, {})
            self._volatile.pop(cluster, None)
