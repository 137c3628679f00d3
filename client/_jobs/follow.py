"""Waiting for submitted jobs to end, and fetching the outputs of those that were spooled."""

import time
from collections.abc import Sequence
from contextlib import suppress

from ...classad import ClassAd
from ...classad.vocabulary import ON_TRIAL, AdType, JobId, JobStatus
from ...protocol.commands.queue import QueryHistory, QueryJobs
from ...protocol.commands.spool import STOPPED_BY_POLICY
from .._display.job_columns import job_id
from .._errors import JobsHeldError, NoPoolError, PoolError
from .._results import Fetched, JobCounts, Submitted
from .._rpc.connect import LocalNode
from . import operations

HAS_FINISHED = f"(JobStatus == {JobStatus.COMPLETED} || {STOPPED_BY_POLICY} =?= true)"
_UNMATCHED_TIMEOUT_S = 2.0
_PAUSE_AFTER_FAULT_S = 1.0


class _StuckChanged(Exception):
    """The jobs have become stuck, or ceased to be."""


class _TimeToFetch(Exception):
    """Some jobs have finished, and the others may be waiting for the room that those take in the spool."""


class Observer:
    """Hears how the jobs are getting on. This one does nothing."""

    def on_counts(self, counts: JobCounts) -> None:
        """The unfinished jobs have changed, or a new wait has begun."""

    def on_warning(self, warning: str) -> None:
        """Something that the user should know has happened."""

    async def look(self) -> float | None:
        """Called between waits. Gives the seconds after which to call it again, or None for no hurry."""
        return None


class Follower:
    """`constraint` selects the jobs to wait for, if they are more than those that were submitted."""

    def __init__(
        self,
        node: LocalNode,
        submitted: Sequence[Submitted],
        observer: Observer,
        constraint: str | None = None,
    ) -> None:
        self._node, self._submitted, self._observer = node, submitted, observer
        self._constraint = constraint
        self._spooled = [each for each in submitted if each.spooled]

    async def wait(self, *, gives_up: bool = False) -> str | None:
        """Waits while any job may yet run. If it gives up on idle jobs, it returns why they cannot."""
        node, stuck = self._node, None
        unfetched, heard_at = sum(each.count for each in self._submitted), time.monotonic()

        def hear(counts: JobCounts) -> None:
            nonlocal stuck, unfetched, heard_at
            heard_at = time.monotonic()
            if self._spooled and (counts.idle_reason or counts.stalled_reason) and counts.total < unfetched:
                unfetched = counts.total
                raise _TimeToFetch
            self._observer.on_counts(counts)
            now_stuck = counts if gives_up and counts.idle_reason and not counts.running else None
            if now_stuck != stuck:
                stuck = now_stuck
                raise _StuckChanged

        jobs = None if self._constraint else self._submitted
        looks_often = False
        while True:
            # Asked before the wait, so that the jobs get all of it to be matched after a trial's end.
            on_trial = f"{ON_TRIAL} isnt undefined"
            is_on_trial = stuck and await operations.list_ads(node, AdType.MACHINE, on_trial, [], 1)
            try:
                pause_s = await self._observer.look()
                looks_often = pause_s is not None
                with suppress(JobsHeldError):
                    timeout_s = _UNMATCHED_TIMEOUT_S if stuck else pause_s
                    await operations.wait(node, jobs, self._constraint, timeout_s, hear, False)
                return None
            except _StuckChanged:
                continue
            except _TimeToFetch:
                await self.fetch(HAS_FINISHED)
            except TimeoutError:
                if stuck and not is_on_trial:
                    return stuck.idle_reason
            except PoolError as error:
                # Short waits must together outlast an outage as long as a single one does.
                is_lasting = time.monotonic() > heard_at + operations.LONGEST_OUTAGE_S
                if isinstance(error, NoPoolError) or not looks_often or is_lasting:
                    raise
                await node.transport.sleep(_PAUSE_AFTER_FAULT_S)

    async def fetch(self, constraint: str) -> Fetched:
        """Brings home the outputs of those spooled jobs."""
        if not self._spooled:
            return Fetched(changed=[], refused={})
        from .transfer_data import transfer_data

        fetched = await transfer_data(self._node, self._spooled, constraint)
        for warning in fetched.warnings:
            self._observer.on_warning(warning)
        return fetched

    async def fetch_all(self) -> dict[JobId, str]:
        """Gives why each finished job's outputs are not here. Those of a held job may say why it is held."""
        await self.fetch(f"JobStatus == {JobStatus.HELD}")
        return (await self.fetch(HAS_FINISHED)).refused

    async def ads(self, attributes: list[str]) -> list[ClassAd]:
        """The submitted jobs, in order."""
        ads = []
        for place in (QueryJobs, QueryHistory):  # A job that leaves the queue meanwhile is then found.
            ads += await operations.list_jobs(self._node, place, self._submitted, None, attributes, None)
        return [ad for _, ad in sorted({job_id(ad): ad for ad in ads}.items())]
