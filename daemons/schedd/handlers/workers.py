"""The jobs of PoolExecutors. Each executor hears what becomes of its own, which stay only while it does."""

import asyncio
from dataclasses import dataclass, field

from ....classad.vocabulary import JobStatus
from ....protocol.commands.workers import ABANDONED, ABSENCE_S, EXECUTOR, FollowWorkers, WorkerJob, is_worker
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.jobs.attributes import text
from ...core.pool.queries import in_turns
from ...core.runtime.context import Context, monotonic, wait_for
from ..authorization import Owners
from ..claims.table import ClaimTable
from ..matching.claim_reuse import ClaimReuse
from ..matching.wait_reasons import WaitReasons
from ..queue.model import Cluster, Job
from ..queue.state import JobQueue
from .queries import Queries

_LOCAL_ABSENCE_S = 2.0  # No network can have come between.
_REVIEW_S = 0.5  # Wait reasons and the negotiator's wishes change with no event.

_Key = tuple[str, str]  # The owner, and the executor's id.


@dataclass
class _Executor:
    jobs: dict[Job, None] = field(default_factory=dict)
    changed: dict[Job, None] = field(default_factory=dict)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    follower: Incoming | None = None
    removal: asyncio.TimerHandle | None = None


class Workers:
    def __init__(
        self,
        context: Context,
        queue: JobQueue,
        owners: Owners,
        claims: ClaimTable,
        queries: Queries,
        reuse: ClaimReuse,
        reasons: WaitReasons,
    ) -> None:
        self._context, self._queue, self._owners = context, queue, owners
        self._claims, self._queries, self._reuse, self._reasons = claims, queries, reuse, reasons
        self._executors: dict[_Key, _Executor] = {}
        self._by_job: dict[Job, _Executor] = {}

    def cluster_queued(self, cluster: Cluster) -> None:
        if not is_worker(cluster.ad):
            return
        key = cluster.owner, text(cluster.ad, EXECUTOR)
        executor = self._executors.setdefault(key, _Executor())
        for job in cluster.jobs.values():
            executor.jobs[job], self._by_job[job] = None, executor
            self.job_changed(job)
        if not executor.follower:
            self._remove_later(key, ABSENCE_S)

    def job_changed(self, job: Job) -> None:
        if executor := self._by_job.get(job):
            executor.changed[job] = None
            executor.has_news.set()

    def job_left(self, job: Job) -> None:
        if job in self._by_job:
            self.job_changed(job)
            del self._by_job.pop(job).jobs[job]

    async def follow(self, request: FollowWorkers, call: Incoming) -> Done:
        key = self._owners.owner(call.peer), request.executor
        executor = self._executors.setdefault(key, _Executor())
        executor.follower = call  # An earlier one's connection may be dead without our knowing.
        if executor.removal:
            executor.removal.cancel()
        try:
            await self._report(executor, call)
        finally:
            if executor.follower is call:
                executor.follower = None
                self._remove_later(key, ABSENCE_S if call.peer.node else _LOCAL_ABSENCE_S)
        raise Refused(Cause.INVALID, "another connection follows this executor's jobs")

    async def _report(self, executor: _Executor, call: Incoming) -> None:
        told: dict[Job, WorkerJob] = {}
        review_at, is_first = 0.0, True
        while executor.follower is call:
            executor.has_news.clear()
            jobs, executor.changed = executor.changed, {}
            if monotonic() >= review_at:
                jobs, review_at = jobs | executor.jobs, monotonic() + _REVIEW_S
            news = []
            async for job in in_turns(list(jobs)):
                if (state := self._state_of(job)) != told.pop(job, None):
                    news.append(encode(state))
                if not state.is_gone:
                    told[job] = state
            if news or is_first:
                await call.send(news)
            is_first = False
            await wait_for(executor.has_news, _REVIEW_S)

    def _state_of(self, job: Job) -> WorkerJob:
        is_waiting = job.status is JobStatus.IDLE and not job.attempt and not job.is_unmaterialized
        is_stuck = is_waiting and (not job.autocluster or self._reasons.most_stuck([job.autocluster]))
        state = WorkerJob.of(self._queries.shown(job) if is_stuck else job.ad)
        state.is_gone = job not in self._by_job
        if job.attempt and job.attempt.started and not state.is_gone:
            state.attempt = job.attempt.id
            if (claim := self._claims.claim_of(job.attempt)) and not claim.is_local:
                state.must_leave = not self._reuse.may_go_on(claim.node, claim.submitter)
        return state

    def _remove_later(self, key: _Key, after_s: float) -> None:
        executor = self._executors[key]
        if executor.removal:
            executor.removal.cancel()
        executor.removal = asyncio.get_running_loop().call_later(after_s, self._remove, key)

    def _remove(self, key: _Key) -> None:
        if self._context.stopping.is_set():  # The executor is waiting for the next schedd.
            return
        executor = self._executors[key]
        for job in list(executor.jobs):
            self._queue.remove(job, ABANDONED, self._context.world.now())
        if executor.jobs:  # One that was just completing may be kept for its outputs.
            self._remove_later(key, ABSENCE_S)
        else:
            del self._executors[key]
