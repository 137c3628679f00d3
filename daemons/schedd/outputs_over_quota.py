"""A job whose outputs do not fit in the spool quota. Its machine keeps them until they do."""

import asyncio
import errno
from collections.abc import Awaitable, Callable

from ...classad.vocabulary import HoldCode
from ...protocol.commands.attempts import Hold, Outcome
from ..core.context import Backoff, monotonic
from ..core.spool_layout import shown_size
from .jobs import Job
from .spool_quota import REMEDY, SpoolQuota

_LONGEST_GAP_S = 30.0


def reason_for(quota: SpoolQuota, job: Job, outcome: Outcome) -> str:
    return (
        f"its {shown_size(outcome.refused_bytes)} of outputs do not fit in its owner's "
        f"{quota.described(job.cluster.owner)}"
    )


async def deliver_when_room(
    quota: SpoolQuota,
    job: Job,
    outcome: Outcome,
    attend: Callable[[], Awaitable[Outcome]],
    check_machine: Callable[[], Awaitable[object]],
    must_give_way: Callable[[], bool],
) -> Outcome:
    """Gives the outcome of the try that succeeded, or else a hold."""
    owner, backoff = job.cluster.owner, Backoff(0.5, _LONGEST_GAP_S)
    quota.changed(owner)
    while outcome.refused_bytes and not must_give_way():
        next_try = monotonic() + backoff.next_s()
        async with quota.turn_to_deliver(owner, outcome.refused_bytes, _LONGEST_GAP_S) as has_room:
            if has_room:
                outcome = await attend()
                quota.changed(owner)
        if not has_room:
            await check_machine()
        elif outcome.refused_bytes:
            await asyncio.sleep(max(0, next_try - monotonic()))
    if outcome.refused_bytes:
        reason = (
            f"The job ended, but {reason_for(quota, job, outcome)}, and other jobs needed its machine. "
            f"{REMEDY}; then release the job to run it again."
        )
        outcome.progress.hold = Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, errno.EDQUOT, reason)
    return outcome
