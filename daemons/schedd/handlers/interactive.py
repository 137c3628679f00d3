"""Interactive jobs in the queue. One that has no machine stays only while its owner waits for it."""

import asyncio
from collections import Counter

from ....classad.vocabulary import WAIT_REASON, JobId, JobStatus
from ....protocol.commands.interactive import AwaitSlot, SlotGiven, grace_of, is_interactive
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ...core.jobs.attributes import number, text
from ...core.runtime.context import Backoff, Context, monotonic
from ..authorization import Owners
from ..claims.table import ClaimTable
from ..queue.model import ON_A_MACHINE, Cluster, Job
from ..queue.state import JobQueue
from .queries import Queries

_FIRST_LOOK_S, _LONGEST_GAP_S = 0.02, 0.25  # Reasons change with no commit.
_QUIET_S = 1.0  # A wait that is shorter needs no explaining.


class InteractiveJobs:
    def __init__(
        self, context: Context, queue: JobQueue, owners: Owners, claims: ClaimTable, queries: Queries
    ) -> None:
        self._context, self._queue, self._owners = context, queue, owners
        self._claims, self._queries = claims, queries
        self._callers: Counter[JobId] = Counter()
        self._last_seen: dict[JobId, float] = {}

    def watch(self, cluster: Cluster) -> None:
        for job in cluster.jobs.values() if is_interactive(cluster.ad) else ():
            self._last_seen[job.id] = monotonic()
            self._context.spawn(self._remove_when_unattended(job), f"interactive job {job.id}")

    async def await_slot(self, request: AwaitSlot, call: Incoming) -> SlotGiven:
        job = self._queue.find(request.job)
        if not job or job.id not in self._last_seen:
            raise Refused(Cause.UNKNOWN, f"there is no interactive job {request.job} in the queue")
        if not self._owners.caller(call.peer).owns(job.cluster.owner):
            raise Refused(Cause.DENIED, f"{call.peer} may not use {job.cluster.owner_name}'s job {job.id}")
        self._callers[job.id] += 1
        try:
            return await self._explain_until_started(job, call)
        finally:
            self._callers -= Counter([job.id])
            if job.id in self._last_seen:
                self._last_seen[job.id] = monotonic()

    async def _explain_until_started(self, job: Job, call: Incoming) -> SlotGiven:
        gaps, told, began = Backoff(_FIRST_LOOK_S, _LONGEST_GAP_S), "", monotonic()
        while True:
            if job.attempt and job.status in ON_A_MACHINE:
                driver = self._claims.drivers.get(job.attempt.claim)
                slot = text(job.ad, "RemoteHost")
                if job.attempt.started and driver and driver.reach(job.attempt):
                    is_windows = text(driver.claim.slot, "OpSys").upper() == "WINDOWS"
                    return SlotGiven(slot, not is_windows, job.attempt.in_place)
                reason = f"it is {'out of touch with' if job.attempt.started else 'getting ready on'} {slot}"
            elif job.status is JobStatus.IDLE and not number(job.ad, "NumJobStarts"):
                reason = text(self._queries.shown(job), WAIT_REASON)
            else:
                raise Refused(Cause.UNKNOWN, f"job {job.id} will not start")
            if reason != told and monotonic() - began >= _QUIET_S:
                await call.send(told := reason)
            await asyncio.sleep(gaps.next_s())

    async def _remove_when_unattended(self, job: Job) -> None:
        """Removes a job that nobody waits for. On a machine the starter does that, and outputs return."""
        grace_s = grace_of(job.ad)
        while job.status not in (JobStatus.COMPLETED, JobStatus.REMOVED):
            if self._callers[job.id] or job.status in ON_A_MACHINE:
                self._last_seen[job.id] = monotonic()
            if (left_s := self._last_seen[job.id] + grace_s - monotonic()) <= 0:
                reason = f"nobody had waited for this interactive job for {grace_s:g} s"
                self._queue.remove(job, reason, self._context.world.now())
                break
            await asyncio.sleep(left_s)
        del self._last_seen[job.id]
