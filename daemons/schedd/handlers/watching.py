"""Reports on jobs to the clients that wait for them.

A client that shows no progress only has to hear when none of its jobs can move. One job that still can is
a *witness* that this time has not come, so nothing is counted for that client until the witness changes.
"""

import asyncio
from collections.abc import Iterator
from operator import attrgetter

from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.queue import Selection, Tally, WatchJobs
from ....protocol.rpc.connection import Incoming
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.jobs.attributes import text
from ...core.pool.queries import in_turns
from ...core.runtime.context import Backoff, monotonic, wait_for
from ..authorization import Owners, View
from ..claims.file_waits import FileWaits
from ..matching.wait_reasons import WaitReasons
from ..queue.autoclusters import Autocluster
from ..queue.model import Cluster, Job
from ..queue.policy import SystemRule, will_be_released
from ..queue.prerequisites import Prerequisites
from ..services import Services
from ..storage.event_outbox import Outbox
from ..storage.group_commit import Changed
from .census import Census
from .queries import Queries, tally_of
from .selection import named_clusters

_REPORT_GAP_S = 0.1
_PAUSE_PER_JOB_S = 0.0003  # No job is quicker, so the end is seen promptly.
_SHORTEST_PAUSE_S = 0.01
_REASON_CHECK_S = 1.0  # Reasons change with no commit.
_MOST_COMMITS_BEHIND = 2000
_SHARE_OF_TIME = 0.1
_autocluster = attrgetter("autocluster")


class _Inbox:
    """What has been committed since one client's jobs were last counted."""

    def __init__(self, selection: Selection) -> None:
        self.has_news = asyncio.Event()
        self.ids: set[int | JobId] = {*selection.clusters, *selection.jobs}  # Empty if any job may count.
        if selection.owners or selection.with_nodes:
            self.ids.clear()
        self.witness: Job | None = None
        self._commits: list[Changed] | None = None  # None if it is better to count all the jobs.

    def put(self, changed: Changed, ids: set[int | JobId]) -> None:
        """`ids` are those of the changed jobs and their clusters."""
        if self.ids and self.ids.isdisjoint(ids):
            return
        if not self.witness or self.witness.id in ids:
            self.has_news.set()
        if self._commits is not None and len(self._commits) < _MOST_COMMITS_BEHIND:
            self._commits.append(changed)
        else:
            self._commits = None  # Or jobs that have left would stay in memory.

    def take(self) -> Changed | None:
        self.has_news.clear()
        commits, self._commits = self._commits, []
        if commits is None:
            return None
        merged: dict[Cluster, dict[Job, None]] = {}
        for changed in commits:
            for cluster, jobs in changed.items():
                merged.setdefault(cluster, {}).update(jobs)
        return merged


class Watchers:
    def __init__(
        self,
        services: Services,
        owners: Owners,
        queries: Queries,
        reasons: WaitReasons,
        file_waits: FileWaits,
        outbox: Outbox,
        rules: list[SystemRule],
        prerequisites: Prerequisites,
    ) -> None:
        self._queue, self._now, self._owners = services.queue, services.context.world.now, owners
        self._queries, self._reasons, self._file_waits = queries, reasons, file_waits
        self._outbox, self._rules, self._prerequisites = outbox, rules, prerequisites
        self._inboxes: dict[_Inbox, None] = {}

    def committed(self, changed: Changed) -> None:
        if not changed or not self._inboxes:
            return
        ids = {cluster.id for cluster in changed} | {job.id for jobs in changed.values() for job in jobs}
        for inbox in self._inboxes:
            inbox.put(changed, ids)

    def reasons_changed(self) -> None:
        for inbox in self._inboxes:
            if not inbox.witness:
                inbox.has_news.set()

    async def watch_jobs(self, request: WatchJobs, call: Incoming) -> Done:
        selection = self._queries.known(request.selection, call)
        self._inboxes[inbox := _Inbox(selection)] = None
        try:
            await self._report(selection, inbox, call, request.wants_progress)
        finally:
            del self._inboxes[inbox]
        return Done()

    async def _report(
        self, selection: Selection, inbox: _Inbox, call: Incoming, wants_progress: bool
    ) -> None:
        """Sends a tally when it has changed, until no job is left."""
        view = self._owners.view_for(call.peer)
        census = Census(self._queue, selection, view, self._now)
        # Only their logs, as another user's may be on a file server that has hung.
        owners = {
            self._owners.owner(call.peer),
            *(cluster.owner for cluster in named_clusters(self._queue, selection)),
        }
        told, tally, next_report = None, Tally(), 0.0
        in_vain = Backoff(_SHORTEST_PAUSE_S, _REPORT_GAP_S)
        while True:
            began, earlier = monotonic(), tally
            await census.update(inbox.take())
            tally = tally_of(census.counts)
            is_still = not (tally.idle or tally.running or tally.leaving)
            if is_wanted := wants_progress or is_still or not told:
                await self._explain(tally, census, view)
            inbox.witness = None if wants_progress else census.last_that_can_move()
            cost_s = monotonic() - began
            if is_still:
                await self._outbox.flushed(owners)
                counted = tally_of(census.counts)
                await census.update(inbox.take())  # During a long count, a job may have submitted another.
                if tally_of(census.counts) != counted:
                    continue
            if is_wanted and tally != told and (is_still or monotonic() >= next_report):
                await call.send(encode(tally))
                told, next_report = tally, monotonic() + _REPORT_GAP_S
            if not tally.total:
                return
            pause_s = max(min(_PAUSE_PER_JOB_S * tally.total, _REPORT_GAP_S), cost_s / _SHARE_OF_TIME)
            if tally == earlier and not (inbox.ids or inbox.witness):  # It was woken for the jobs of others.
                pause_s = max(pause_s, in_vain.next_s())
            else:
                in_vain.reset()
            await asyncio.sleep(pause_s)
            await wait_for(inbox.has_news, _REPORT_GAP_S if is_wanted and tally != told else _REASON_CHECK_S)
            while inbox.witness and census.can_move(inbox.witness):
                inbox.has_news.clear()
                await wait_for(inbox.has_news, _REASON_CHECK_S)

    async def _explain(self, tally: Tally, census: Census, view: View) -> None:
        """Adds to a tally why its jobs wait."""
        if tally.idle and not tally.running and self._prerequisites.gates:
            tally.stranded_reason = await self._why_stranded(census)
        if tally.held:
            await self._explain_held(tally, census, view)
        if self._file_waits.has_any():
            waits = (self._file_waits.reason(job) for job in _jobs(census) if job.attempt)
            tally.stalled_reason = next(filter(None, waits), None)
        if tally.idle:
            await self._explain_idle(tally, census)

    async def _why_stranded(self, census: Census) -> str | None:
        """None unless every idle job waits, however indirectly, for one that has failed."""
        fault, known = None, dict[Cluster, str]()
        async for job in in_turns(_jobs(census)):
            if job.status is JobStatus.IDLE and not job.is_unmaterialized:
                fault = self._prerequisites.fault_behind(job.cluster, known) if job.waits_for_others else ""
                if not fault:
                    return None
        return fault

    async def _explain_held(self, tally: Tally, census: Census, view: View) -> None:
        clusters = [cluster for cluster in census.clusters if cluster.counts[JobStatus.HELD]]
        if first := next(_held(census, clusters), None):
            tally.held_reason = text(self._queries.seen(first, view), "HoldReason")
        if (tally.idle and not tally.stranded_reason) or tally.running:
            return
        # The counts are as of the last commit, and a job may have been released since.
        tally.to_be_released = not first
        with_policy = [each for each in census.clusters if self._rules or each.has_policy]
        async for job in in_turns(job for cluster in with_policy for job in census.jobs_of(cluster)):
            if job.is_unmaterialized or job.is_kept or (tally.stranded_reason and job.waits_for_others):
                continue
            if job.status is not JobStatus.HELD or will_be_released(job.ad, self._rules, self._now()):
                tally.to_be_released = True
                return

    async def _explain_idle(self, tally: Tally, census: Census) -> None:
        queue, waiting, reasons = self._queue, self._queue.waiting, self._reasons
        owners = {cluster.owner for cluster in census.clusters}
        if reasons.may_any_be_stuck(owners):
            autoclusters: dict[Autocluster | None, None] = {}
            async for cluster in in_turns(census.clusters):
                autoclusters |= dict.fromkeys(map(_autocluster, census.jobs_of(cluster)))
            if stuck := reasons.most_stuck(filter(None, autoclusters)):
                tally.idle_reason, tally.is_hopeless = reasons.of(stuck), stuck.is_hopeless
        if not tally.idle_reason and not owners.isdisjoint(queue.full_spools):
            idle = (job for job in _jobs(census) if job.status is JobStatus.IDLE and not job.autocluster)
            tally.idle_reason = next(filter(None, map(queue.why_kept_back, idle)), None)
        if not tally.idle_reason:
            dependants = (
                each for each in census.clusters if each.is_dependant and each.counts[JobStatus.IDLE]
            )
            firsts = (next(iter(each.jobs.values())) for each in dependants)
            tally.idle_reason = next(
                (queue.why_kept_back(job) for job in firsts if job.waits_for_others), None
            )
        lines = (line for owner in owners for line in (*waiting.lines_of(owner), *waiting.local.values()))
        tally.is_judged = all(reasons.of(autocluster) for line in lines for autocluster in line.front(1))


def _jobs(census: Census) -> Iterator[Job]:
    return (job for cluster in census.clusters for job in census.jobs_of(cluster))


def _held(census: Census, clusters: list[Cluster]) -> Iterator[Job]:
    return (job for cluster in clusters for job in census.jobs_of(cluster) if job.status is JobStatus.HELD)
