"""What the schedd does for DAGs: it tells each how its nodes' jobs fare, and removes them with it."""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....classad import dags
from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.attempts import Exit
from ....protocol.commands.dags import EndDag, FollowDag, NodeJob, RemoveDagLock
from ....protocol.commands.spool import FETCHED
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.jobs.attributes import text
from ..authorization import Owners
from ..queue.model import Job
from ..queue.spooled_ads import awaits_fetch
from ..services import Services
from ..storage.event_outbox import Outbox

_JOBS_PER_ITEM = 1000


@dataclass(eq=False)
class _Follower:
    jobs: dict[Job, None]
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class Dags:
    def __init__(self, services: Services, owners: Owners, outbox: Outbox) -> None:
        self._context, self._queue, self._journal = services.context, services.queue, services.journal
        self._shadows, self._owners, self._outbox = services.shadows, owners, outbox
        self._followers: dict[tuple[str, int], list[_Follower]] = {}
        self._removed: list[Job] = []

    async def follow(self, request: FollowDag, call: Incoming) -> Done:
        key = owner, _ = self._owners.owner(call.peer), request.cluster
        follower = _Follower(dict.fromkeys(self._jobs_of(*key)))
        self._followers.setdefault(key, []).append(follower)
        own = self._queue.find(JobId(request.cluster, 0))  # Once: a detached DAG's leaves as it is removed.
        try:
            for turn in itertools.count():
                follower.has_news.clear()
                jobs = [own, *follower.jobs] if own and _is_stopped(own, owner) else follower.jobs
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

    async def end(self, request: EndDag, call: Incoming) -> Done:
        job = self._queue.find(JobId(request.cluster, 0))
        if job and not job.is_kept:
            if job.cluster.owner != self._owners.owner(call.peer) or not _is_detached(job):
                raise Refused(Cause.DENIED, f"job {job.id} is not a detached DAG of {call.peer}")
            if job.status is not JobStatus.IDLE or job.attempt or job.is_unmaterialized:
                raise Refused(Cause.UNAVAILABLE, f"job {job.id} cannot end until it is released")
            if not 0 <= request.code < 256:
                raise Refused(Cause.INVALID, f"{request.code} is not an exit code")
            now = self._context.world.now()
            if job.cluster.spool:  # It has no outputs to wait with.
                self._queue.record(job, {FETCHED: int(now)})
            self._queue.complete_unstarted(job, Exit(request.code), now)
        await self._journal.committed()
        return Done()

    def job_left(self, job: Job) -> None:
        """Has the lock file of a DAG deleted, unless its manager has lived to do that."""
        if not job.cluster.is_dag or job.cluster.spool:
            return
        if job.ad.get(dags.IS_OVER) is not True or job.ad.get("ExitBySignal") is True:
            request = RemoveDagLock(text(job.ad, dags.DAG_FILE))
            self._context.spawn(self._ask_shadow(job.cluster.owner, request), "DAG's lock")

    async def _ask_shadow(self, owner: str, request: RemoveDagLock) -> None:
        try:
            await (await self._shadows.get(owner)).link.call(request)
        except PeerError as error:
            self._context.log.info("The lock of %s may stay: %s", request.dag_file, error)

    def remove_orphans(self) -> Iterator[None]:
        """Removes the jobs of the DAGs that were just removed, and of the DAGs among those, one a step."""
        while self._removed:
            dag = self._removed.pop()
            for job in self._jobs_of(dag.cluster.owner, dag.id.cluster):
                if job.id.proc in job.cluster.jobs and not awaits_fetch(job):  # Its outputs would be lost.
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
        if not cluster.dag and not cluster.is_dag and not self._followers:
            return
        for follower in self._followers.get((cluster.owner, cluster.dag), ()):
            follower.jobs[job] = None
            follower.has_news.set()
        if cluster.is_dag and job.status is JobStatus.REMOVED:
            self._removed.append(job)
            asyncio.get_running_loop().call_soon(self._remove_orphans_now)
        if _is_stopped(job, cluster.owner):
            for follower in self._followers.get((cluster.owner, cluster.id), ()):
                follower.has_news.set()


def _is_detached(job: Job) -> bool:
    return job.cluster.is_dag and dags.HOST in job.ad


def _is_stopped(job: Job, owner: str) -> bool:
    """Whether a DAG's manager has to be told of its job. One that is a job gets a signal when it is held."""
    is_held = job.status is JobStatus.HELD and _is_detached(job)
    return (is_held or job.status is JobStatus.REMOVED) and job.cluster.owner == owner
