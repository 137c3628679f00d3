"""What the schedd does for DAGs: it tells each how its nodes' jobs fare, and removes them with it."""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.dags import FollowDag, NodeJob
from ....protocol.rpc.connection import Incoming
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.runtime.context import Context
from ..authorization import Owners
from ..queue.model import Job
from ..queue.state import JobQueue
from ..storage.event_outbox import Outbox
from ..storage.group_commit import Journal

_JOBS_PER_ITEM = 1000


@dataclass(eq=False)
class _Follower:
    jobs: dict[Job, None]
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class Dags:
    def __init__(
        self, context: Context, queue: JobQueue, journal: Journal, owners: Owners, outbox: Outbox
    ) -> None:
        self._context, self._queue, self._owners, self._outbox = context, queue, owners, outbox
        self._journal = journal
        self._followers: dict[tuple[str, int], list[_Follower]] = {}
        self._removed: list[Job] = []

    async def follow(self, request: FollowDag, call: Incoming) -> Done:
        key = owner, _ = self._owners.owner(call.peer), request.cluster
        follower = _Follower(dict.fromkeys(self._jobs_of(*key)))
        self._followers.setdefault(key, []).append(follower)
        try:
            for turn in itertools.count():
                follower.has_news.clear()
                own = self._queue.find(JobId(request.cluster, 0))
                jobs = [own, *follower.jobs] if own and _is_removed(own, owner) else follower.jobs
                news, follower.jobs = [NodeJob.of(job.ad, is_over=job.is_kept) for job in jobs], {}
                await self._outbox.flushed({owner})
                for start in range(0, len(news), _JOBS_PER_ITEM):
                    await call.send(list(map(encode, news[start : start + _JOBS_PER_ITEM])))
                if not turn:
                    await call.send([])
                await follower.has_news.wait()
        finally:
            self._followers[key].remove(follower)
            if not self._followers[key]:
                del self._followers[key]
        return Done()

    def remove_orphans(self) -> Iterator[None]:
        """Removes the jobs of the DAGs that were just removed, and of the DAGs among those, one a step."""
        while self._removed:
            dag = self._removed.pop()
            for job in self._jobs_of(dag.cluster.owner, dag.id.cluster):
                if job.id.proc in job.cluster.jobs:
                    self._queue.remove(job, f"its DAG, job {dag.id}, was removed", self._context.world.now())
                    yield

    def _remove_orphans_now(self) -> None:
        if not self._journal.is_in_transaction:  # A command removes them as its last steps.
            for _ in self.remove_orphans():
                pass

    def _jobs_of(self, owner: str, dag: int) -> list[Job]:
        clusters = (each for each in self._queue.clusters.values() if each.dag == dag and each.owner == owner)
        return [job for cluster in clusters for job in cluster.jobs.values()]

    def job_changed(self, job: Job) -> None:
        cluster = job.cluster
        if not cluster.dag and not cluster.is_dag:
            return
        for follower in self._followers.get((cluster.owner, cluster.dag), ()):
            follower.jobs[job] = None
            follower.has_news.set()
        if cluster.is_dag and job.status is JobStatus.REMOVED:
            self._removed.append(job)
            asyncio.get_running_loop().call_soon(self._remove_orphans_now)
            for follower in self._followers.get((cluster.owner, cluster.id), ()):
                follower.has_news.set()


def _is_removed(job: Job, owner: str) -> bool:
    return job.status is JobStatus.REMOVED and job.cluster.owner == owner
