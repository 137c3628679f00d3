"""`tail` and `exec`, which take a job's owner to where it runs."""

from ....classad.parallel import is_parallel, node_groups
from ....classad.vocabulary import JobStatus
from ....protocol.commands.attempts import PeekAttempt, RunAttempt, VisitAttempt
from ....protocol.commands.queue import PeekJob, VisitEnded, VisitJob
from ....protocol.commands.spool import SendExcerpt
from ....protocol.errors import Cause, Refused
from ....protocol.formats.file_notes import STREAMS_LEFT
from ....protocol.rpc.connection import Connection, Incoming
from ....protocol.wire.command import Done
from ...core.runtime.context import Context
from ...core.runtime.user_processes import UserProcesses
from ..authorization import Owners, from_there
from ..claims.table import ClaimTable
from ..queue.model import Job, ParallelAttempt
from ..queue.state import JobQueue


class ExecTail:
    def __init__(
        self, context: Context, queue: JobQueue, owners: Owners, shadows: UserProcesses, claims: ClaimTable
    ) -> None:
        self._context, self._queue, self._owners = context, queue, owners
        self._shadows, self._claims = shadows, claims

    async def peek_job(self, request: PeekJob, call: Incoming) -> Done:
        job = self._own_job(request, call)
        has_run = job.ad.get(STREAMS_LEFT, not job.ad.get("NumJobStarts")) is False
        is_held = job.status is JobStatus.HELD and not job.attempt and not request.excerpt.follow
        is_completed = job.is_kept and job.status is JobStatus.COMPLETED
        if job.cluster.spool and (is_completed or ((is_held or job.is_kept) and has_run)):
            node = request.node if is_parallel(job.ad) else None
            spooled = SendExcerpt(job.cluster.spool, job.id.proc, request.excerpt, node)
            return await (await self._shadow(job)).relay(spooled, call)
        peek = PeekAttempt(self._run(job, request.node), request.excerpt)
        return await (await self._shadow(job)).relay(peek, call)

    async def visit_job(self, request: VisitJob, call: Incoming) -> VisitEnded:
        job = self._own_job(request, call)
        visit = VisitAttempt(self._run(job, request.node), request.visit)
        if not request.visit.worker:
            self._context.log.info("Job %s: %s runs a command beside it", job.id, call.peer.user)
        return await (await self._shadow(job)).relay_both_ways(visit, call)

    def _own_job(self, request: PeekJob | VisitJob, call: Incoming) -> Job:
        job = self._queue.find(request.job)
        if not job:
            raise Refused(Cause.UNKNOWN, f"job {request.job} is not in the queue")
        if not self._owners.caller(call.peer).owns(job.cluster.owner):
            whose = f"{job.cluster.owner_name}'s job {job.id}{from_there(call.peer, job.cluster)}"
            raise Refused(Cause.DENIED, f"{call.peer} may not read the files of {whose}")
        nodes = sum(group.size for group in node_groups(job.ad)) or 1
        if not 0 <= request.node < nodes:
            raise Refused(Cause.INVALID, f"job {job.id} has {nodes} node(s), numbered from 0")
        return job

    def _run(self, job: Job, node: int) -> RunAttempt:
        if job.is_kept:
            raise Refused(Cause.UNKNOWN, f"job {job.id} has ended")
        attempt, name = job.attempt, f"job {job.id}"
        if isinstance(attempt, ParallelAttempt):
            attempt, name = attempt.nodes[node].attempt, f"node {node} of {name}"
        if not attempt or not attempt.started or not (run := self._claims.reach(attempt)):
            raise Refused(Cause.UNAVAILABLE, f"{name} is not running")
        return run

    async def _shadow(self, job: Job) -> Connection:
        return (await self._shadows.get(job.cluster.owner)).link
