"""The jobs that are waiting for a slot: each in an autocluster, and each autocluster in a line."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter, not_

from ....classad.matching import computes_names
from ....classad.parallel import is_parallel
from ....classad.sharing import inherit_all
from ....classad.vocabulary import JobStatus
from ....protocol.commands.matching import Wait
from ...core.jobs.attributes import number
from .autoclusters import Autocluster, Classifier
from .lines import Line, Lines
from .model import Cluster, Job

_WORTH_PRESORTING = 100


@dataclass
class Presorted:
    """Jobs' autoclusters, worked out in turns, so that a large sweep can then enter the queue at once."""

    significant: frozenset[str] = frozenset()  # They hold while no other attribute bears on a match.
    autoclusters: dict[Job, Autocluster] = field(default_factory=dict)


class WaitingJobs:
    def __init__(self) -> None:
        self.autoclusters: dict[str, Autocluster] = {}
        self.by_owner: dict[str, dict[str, Lines]] = {}  # And by submitter. Local jobs are not here,
        self.local: dict[tuple[str, int], Line] = {}  # but here, by owner and universe.
        self.times_emptied = 0
        self._classifier = Classifier()
        self._arrivals, self._count = itertools.count(), 0

    def __len__(self) -> int:
        return self._count

    def lines_of(self, owner: str) -> Iterator[Line]:
        for lines in self.by_owner.get(owner, {}).values():
            yield from lines.all

    def lines_for(self, owner: str, submitter: str) -> list[Line]:
        lines = self.by_owner.get(owner, {}).get(submitter)
        return lines.all if lines else []

    def add(self, job: Job) -> None:
        if not job.autocluster:
            self._add_to(self._classifier.classify(job, self.autoclusters), [job])

    def presort(self, cluster: Cluster, result: Presorted) -> Iterator[None]:
        """Classifies the unusual jobs of a cluster that is about to be queued, one at each step."""
        if cluster.materializes_late or len(cluster.jobs) < _WORTH_PRESORTING:
            return
        result.significant, made = self._classifier.significant, dict[str, Autocluster]()
        jobs = cluster.jobs.values()
        for job, is_usual in zip(jobs, self._are_usual(cluster, jobs), strict=True):
            if not is_usual and job.status is JobStatus.IDLE:
                autocluster = result.autoclusters[job] = self._classifier.classify(job, made)
                made[autocluster.id] = autocluster
            yield

    def add_siblings(self, jobs: list[Job], presorted: Presorted | None = None) -> None:
        """Adds jobs of one cluster, in order, that are not yet waiting."""
        is_current = presorted and presorted.significant is self._classifier.significant
        known = presorted.autoclusters if presorted and is_current else {}
        are_usual = list(self._are_usual(jobs[0].cluster, jobs))
        if usual := list(itertools.compress(jobs, are_usual)):
            self._add_to(self._classifier.classify(usual[0], self.autoclusters), usual)
        for job in itertools.compress(jobs, map(not_, are_usual)):
            if autocluster := known.get(job):
                self._add_to(self.autoclusters.get(autocluster.id, autocluster), [job])
            else:
                self.add(job)

    def discard(self, job: Job) -> None:
        if not (autocluster := job.autocluster):
            return
        assert autocluster.line
        autocluster.discard(job)
        self._count -= 1
        self.times_emptied += not self._count
        if autocluster.count:
            autocluster.line.reorder(autocluster)
        else:
            self._leave(autocluster)

    def judge(self, autocluster: Autocluster, wait: Wait) -> bool:
        """Records the negotiator's word. Gives whether that has moved the autocluster to another line."""
        autocluster.reason = wait.reason
        autocluster.could_run = wait.could_run
        autocluster.is_hopeless = wait.is_hopeless
        autocluster.has_room_kept = wait.has_room_kept
        return self.by_owner[autocluster.owner][autocluster.submitter].move(autocluster, wait.line)

    def forget_judgement(self, autocluster: Autocluster) -> None:
        autocluster.forget_judgement()
        if autocluster.line:
            self._leave(autocluster)
            self._enter(autocluster)

    def forget_judgements(self, line: Line) -> None:
        """Does that for all the autoclusters of a line that could not run, without moving each."""
        if not line.size or line.could_run:
            return
        for autocluster in line.in_order():
            autocluster.forget_judgement()
        self.by_owner[autocluster.owner][autocluster.submitter].reopen(line)

    def add_significant(self, names: Iterable[str]) -> None:
        """Notes that slots look at these attributes too, and regroups the jobs that differ in them."""
        if not (fresh := self._classifier.add_significant(names)):
            return

        @cache
        def is_affected(cluster: Cluster) -> bool:
            is_set = not fresh.isdisjoint(cluster.own_names) or any(name in cluster.ad for name in fresh)
            return is_set or computes_names(cluster.ad)

        by_cluster: dict[Cluster, list[Job]] = {}
        for autocluster in self.autoclusters.values():
            if autocluster.groups or any(map(is_affected, autocluster.clusters)):
                for job in autocluster.jobs:
                    by_cluster.setdefault(job.cluster, []).append(job)
        for job in itertools.chain.from_iterable(by_cluster.values()):
            self.discard(job)
        for jobs in by_cluster.values():
            self.add_siblings(sorted(jobs, key=lambda job: job.id))

    def _are_usual(self, cluster: Cluster, jobs: Collection[Job]) -> Iterator[bool]:
        """For each job, whether it leaves all that bears on a match to its cluster."""
        if is_parallel(cluster.ad):
            return itertools.repeat(False, len(jobs))
        return inherit_all(map(attrgetter("ad"), jobs), self._classifier.names_for(cluster))

    def _add_to(self, autocluster: Autocluster, jobs: list[Job]) -> None:
        autocluster.add(jobs, next(self._arrivals))
        self._count += len(jobs)
        if autocluster.line:
            autocluster.line.reorder(autocluster)
        else:
            self._enter(autocluster)

    def _enter(self, autocluster: Autocluster) -> None:
        self.autoclusters[autocluster.id] = autocluster
        if autocluster.is_local:
            self.local.setdefault(_local_key(autocluster), Line()).add(autocluster)
            return
        by_submitter = self.by_owner.setdefault(autocluster.owner, {})
        if autocluster.submitter not in by_submitter:
            by_submitter[autocluster.submitter] = Lines()
        by_submitter[autocluster.submitter].add_unjudged(autocluster)

    def _leave(self, autocluster: Autocluster) -> None:
        del self.autoclusters[autocluster.id]
        if autocluster.is_local:
            assert autocluster.line
            autocluster.line.remove(autocluster)
            if not self.local[key := _local_key(autocluster)].size:
                del self.local[key]
            return
        by_submitter = self.by_owner[autocluster.owner]
        by_submitter[autocluster.submitter].remove(autocluster)
        if by_submitter[autocluster.submitter].is_empty:
            del by_submitter[autocluster.submitter]
        if not by_submitter:
            del self.by_owner[autocluster.owner]


def _local_key(autocluster: Autocluster) -> tuple[str, int]:
    return autocluster.owner, int(number(autocluster.ad, "JobUniverse"))
