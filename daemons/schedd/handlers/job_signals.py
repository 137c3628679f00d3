"""`suspend`, `continue` and `vacate-job`, which the job's machine carries out."""

import asyncio
from collections.abc import Callable
from functools import partial

from ....classad.vocabulary import JobStatus
from ....protocol.commands.machine import AttemptSteered, SteerAttempt
from ....protocol.commands.queue import JobAction
from ....protocol.errors import Cause, PeerError, Refused
from ...core.pool.collector_client import CollectorClient
from ..claims.table import ClaimTable
from ..queue.model import Attempt, Claim, Job
from ..services import Services
from ..startd_client import call_startd

SIGNALS = (JobAction.SUSPEND, JobAction.CONTINUE, JobAction.VACATE, JobAction.VACATE_FAST)
_TIMEOUT_S = 10.0
_RETRY_S = 0.1


async def signal_job(
    services: Services, claims: ClaimTable, action: JobAction, reason: str, job: Job
) -> str | None:
    """Has the job's machines carry out the action. Returns why not, or None once it is done."""
    queue, attempt, gang = services.queue, job.attempt, claims.gangs.get(job)
    parts = [node.attempt for node in gang.whole.nodes if not node.attempt.outcome] if gang else [attempt]
    runs = [
        (each, claims.drivers[each.claim].claim) for each in parts if each and each.claim in claims.drivers
    ]
    not_placed = "not suspended" if action is JobAction.CONTINUE else "not running"
    if not attempt or attempt.is_ahead or not queue.is_wanted(job, attempt) or not runs:
        return not_placed
    if runs[0][1].is_local:
        return "runs on the submit node, where it can only be held or removed"
    if action is JobAction.CONTINUE and job.status is not JobStatus.SUSPENDED and attempt.started:
        return "not suspended"
    note = gang.suspension_seen if gang else partial(queue.suspension_seen, job)

    async def signal_one(part: Attempt, claim: Claim) -> str | None:
        request = SteerAttempt(claim.key, part.id, action, reason)
        try:
            steered = await _ask(services.link, claim.node, request, lambda: job.attempt is attempt)
        except Refused as refusal:
            # The first node to be vacated takes the others with it.
            return None if gang and gang.whole.culprit is not None else f"not changed: {refusal}"
        except (PeerError, TimeoutError):
            return "may be unchanged: its machine does not answer. Try again"
        if not steered:
            return not_placed
        note(part, steered.suspension_serial, services.context.world.now())
        if action is JobAction.CONTINUE and steered.is_machines_wish:
            return "stays suspended until its machine lets it go on"
        return None

    return next(filter(None, await asyncio.gather(*(signal_one(*run) for run in runs))), None)


async def _ask(
    link: CollectorClient, node: str, request: SteerAttempt, is_current: Callable[[], bool]
) -> AttemptSteered | None:
    """Asks until the attempt has its slot. Gives None if it ends first."""
    async with asyncio.timeout(_TIMEOUT_S):
        while is_current():
            try:
                return await call_startd(link, node, request, _TIMEOUT_S)
            except Refused as refusal:
                if refusal.cause is not Cause.UNAVAILABLE:  # Otherwise it is on its way there, or home.
                    raise
            await asyncio.sleep(_RETRY_S)
    return None
