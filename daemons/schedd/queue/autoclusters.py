"""Autoclusters: groups of waiting jobs that are equal in every attribute that a match can look at.

In a sweep each job may have an autocluster of its own, so one must be cheap. Its ad and its id are those of
its cluster, plus the few attributes in which its jobs differ from that.
"""

import hashlib
import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, NamedTuple

from ....classad import ClassAd, dags
from ....classad.matching import closure
from ....classad.parallel import is_parallel, node_groups
from ....classad.privacy import public_view
from ....classad.sharing import differences_in, reads_only
from ....classad.vocabulary import STATED_REQUESTS, JobId
from ....classad.wire import from_wire, own_to_wire, to_wire
from ....protocol.commands.matching import Group
from ...core.jobs import submitters, timing
from ...core.jobs.attributes import number
from ...core.jobs.job_files import LOCAL_UNIVERSES
from .model import FAILED_ON, Cluster, Job

if TYPE_CHECKING:
    from .lines import Line

_HEAP_SLACK = 100
_ALWAYS_SIGNIFICANT = frozenset(
    {"requirements", "rank", "requestcpus", "requestmemory", "requestdisk"}
    | {"owner", "user", "jobprio", "jobleaseduration", "jobuniverse", "deferraltime", "runasowner"}
    | {
        name.lower()
        for name in (
            *timing.DURATION_NAMES,
            *submitters.NAMES,
            FAILED_ON,
            dags.DEPTH,
            "RequestGPUs",
            "RequireGPUs",
        )
    }
    | {STATED_REQUESTS["Disk"].lower()}
)
_SIGNIFICANT_FOR_NODES = ("minhosts", "scheduler", "mpi")


@dataclass(eq=False, slots=True)
class Autocluster:
    id: str  # The same whenever such jobs wait.
    owner: str
    ad: ClassAd  # Only the attributes that bear on a match, and no secret: any machine may probe it.
    priority: int
    is_local: bool
    submitter: str
    limits: str
    groups: list[Group]  # Of each job, if they are parallel.
    count: int = 0
    line: "Line | None" = None  # Where it waits, while it has jobs.
    reason: str | None = None  # Why its jobs wait, as the negotiator last said.
    could_run: bool = True
    is_hopeless: bool = False
    has_room_kept: bool = False
    # Oldest first. A job that has stopped waiting stays here until it comes to the top.
    _heap: list[tuple[JobId, int, Job]] = field(default_factory=list)

    @property
    def first(self) -> Job:
        """Its oldest job."""
        while self._heap[0][-1].autocluster is not self:
            heapq.heappop(self._heap)
        return self._heap[0][-1]

    @property
    def jobs(self) -> list[Job]:
        return list(self._entries())

    @property
    def clusters(self) -> set[Cluster]:
        """Those of its jobs, and perhaps of some that have stopped waiting."""
        return set(map(attrgetter("cluster"), map(itemgetter(-1), self._heap)))

    def add(self, jobs: list[Job], arrival: int) -> None:
        """Takes in jobs. `arrival` tells apart the entries of one that has come back."""
        self.count += len(jobs)
        for job in jobs:
            job.autocluster = self
            heapq.heappush(self._heap, (job.id, arrival, job))

    def discard(self, job: Job) -> None:
        job.autocluster = None
        self.count -= 1
        if not self.count:
            self._heap.clear()
        elif len(self._heap) > 2 * self.count + _HEAP_SLACK:  # Or jobs that have left stay in memory.
            self._heap = sorted(self._entries().values())

    def forget_judgement(self) -> None:
        self.reason, self.could_run, self.is_hopeless = None, True, False

    def _entries(self) -> dict[Job, tuple[JobId, int, Job]]:
        return {entry[-1]: entry for entry in self._heap if entry[-1].autocluster is self}


class _Common(NamedTuple):
    """What bears on a match in a cluster's ad."""

    cluster: Cluster
    names: frozenset[str]
    ad: ClassAd
    digest: str


class Classifier:
    """Works out a job's autocluster."""

    def __init__(self) -> None:
        self.significant = _ALWAYS_SIGNIFICANT
        self._describe = _describer(self.significant)
        self._last: _Common | None = None

    def add_significant(self, names: Iterable[str]) -> frozenset[str]:
        """Makes these attributes bear on a match too. Gives those that did not before."""
        fresh = frozenset(map(str.lower, names)) - self.significant
        if fresh:
            self.significant |= fresh
            self._describe, self._last = _describer(self.significant), None
        return fresh

    def names_for(self, cluster: Cluster) -> frozenset[str]:
        """The attributes that bear on a match. A job that sets none is in its cluster's autocluster."""
        return self._common(cluster).names

    def classify(self, job: Job, known: dict[str, Autocluster]) -> Autocluster:
        """Gives one of the `known` autoclusters, or else a new and empty one."""
        common = self._common(job.cluster)
        ad = public_view(differences_in(job.ad, common.names, common.ad))
        differences = own_to_wire(ad)
        autocluster_id = _digest(common.digest, ascii(differences)) if differences else common.digest
        groups = self._groups(job) if is_parallel(ad) else []
        for group in groups:
            autocluster_id = _digest(autocluster_id, _text_of(group.ad))
        if autocluster_id in known:
            return known[autocluster_id]
        priority = int(number(ad, "JobPrio"))
        return Autocluster(autocluster_id, job.cluster.owner, ad, priority, *_charges(ad), groups)

    def _common(self, cluster: Cluster) -> _Common:
        if not self._last or self._last.cluster is not cluster:
            names, ad, text = self._describe(cluster.ad)
            self._last = _Common(cluster, names, ad, _digest(cluster.owner, text))
        return self._last

    def _groups(self, job: Job) -> list[Group]:
        names = (*self.significant, *_SIGNIFICANT_FOR_NODES)
        return [Group(_only(ad, closure(ad, names)), size) for ad, size in node_groups(job.ad)]


@reads_only(("JobUniverse", "User", *submitters.NAMES))
def _charges(ad: ClassAd) -> tuple[bool, str, str]:
    is_local = number(ad, "JobUniverse") in LOCAL_UNIVERSES
    return is_local, submitters.submitter_of(ad), submitters.limits_of(ad)


def _describer(significant: frozenset[str]) -> Callable[[ClassAd], tuple[frozenset[str], ClassAd, str]]:
    @reads_only(significant)
    def describe(ad: ClassAd) -> tuple[frozenset[str], ClassAd, str]:
        names = closure(ad, significant)
        part = _only(ad, names)
        return names, part, _text_of(part)

    return describe


def _only(ad: ClassAd, names: frozenset[str]) -> ClassAd:
    return public_view(from_wire(to_wire(ad, names)))


def _text_of(ad: ClassAd) -> str:
    return ascii(sorted((name.lower(), repr(value)) for name, value in to_wire(ad).items()))


def _digest(prefix: str, text: str) -> str:
    return hashlib.blake2b(f"{prefix!a}{text}".encode(), digest_size=12).hexdigest()
