"""Applies the periodic policies to the queue."""

from collections.abc import Callable

from ...classad import ClassAd
from ...classad.job_attributes import DATES_IN_DOUBT
from ...classad.vocabulary import JobStatus
from ...config import knobs
from ...protocol.commands.queue import JobAction
from ...protocol.commands.spool import STOPPED_BY_POLICY
from ..core.jobs.attributes import number
from ..core.jobs.timing import has_schedule, is_too_early_to_match, missed_deferral
from ..core.pool.queries import in_turns
from ..core.runtime.context import Context, monotonic
from .queue import cron
from .queue.model import ON_A_MACHINE, Job
from .queue.policy import SystemRule, periodic_decision
from .queue.spooled_ads import awaits_fetch
from .queue.state import JobQueue
from .spool.quota import SpoolQuota

_SHARE_OF_TIME = 0.05  # A long queue is looked at less often.


async def apply_periodically(
    context: Context,
    queue: JobQueue,
    rules: list[SystemRule],
    quota: SpoolQuota,
    on_due: Callable[[Job], None],
) -> None:
    """`on_due` is given each deferred job that could now be matched."""
    cost_s = 0.0
    while True:
        await context.pause(max(context.config[knobs.PERIODIC_EXPR_INTERVAL], cost_s / _SHARE_OF_TIME))
        began = monotonic()
        context.world.now()  # So that even an idle schedd notices a step of the clock.
        clusters = (cluster for cluster in queue.clusters.values() if rules or cluster.has_policy)
        async for job in in_turns([job for cluster in clusters for job in cluster.jobs.values()]):
            if job.attempt and quota.wait_of(job):  # It has ended, and stopping it would cost its outputs.
                continue
            if queue.find(job.id) and not job.is_unmaterialized and DATES_IN_DOUBT not in job.ad:
                _apply(queue, job, rules, on_due, context.world.now())
        cost_s = monotonic() - began


def _apply(
    queue: JobQueue, job: Job, rules: list[SystemRule], on_due: Callable[[Job], None], now: float
) -> None:
    if job.status is JobStatus.IDLE and has_schedule(job.ad) and missed_deferral(job.ad, now):
        cron.defer_again(deferred := ClassAd(parent=job.ad), now)  # No machine was free at its time.
        queue.record(job, {"DeferralTime": deferred["DeferralTime"]})
    decision = periodic_decision(job.ad, job.status, rules, now)
    if not decision:
        if job.is_kept:
            queue.leave_unless_kept(job, now)
        elif (
            job.status is JobStatus.IDLE
            and "DeferralTime" in job.ad
            and not is_too_early_to_match(job.ad, now)
        ):
            on_due(job)  # Its requirements have come true with nothing changing but the time.
    elif decision.action is JobAction.HOLD:
        queue.hold(job, decision.hold, now)
    elif decision.action is JobAction.RELEASE:
        queue.release_by_rule(job, decision.reason, now)
    elif job.cluster.spool:
        _remove_spooled(queue, job, decision.reason, now)
    else:
        queue.remove(job, decision.reason, now, is_by_policy=True)


def _remove_spooled(queue: JobQueue, job: Job, reason: str, now: float) -> None:
    """What the job has sent home stays until it is fetched."""
    if awaits_fetch(job) or (job.attempt and job.attempt.outcome):
        return
    if job.status in ON_A_MACHINE or (
        job.status is not JobStatus.COMPLETED and number(job.ad, "NumJobStarts")
    ):
        queue.record(job, {STOPPED_BY_POLICY: True})
    queue.remove(job, reason, now, is_by_policy=True)
