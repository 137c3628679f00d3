"""The commands that only read: the queue, the history, and usage."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from ....classad import ClassAd, Expr
from ....classad.sharing import inherit_all
from ....classad.vocabulary import WAIT_REASON, JobStatus
from ....protocol.commands.queue import (
    ALIKE,
    LAST_PROC,
    QueryHistory,
    QueryJobs,
    ScheddInfo,
    Selection,
    Tally,
)
from ....protocol.commands.usage import MonthsUsage, QueryUsage
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.wire.codec import encode
from ...core.pool.queries import AdSender, in_turns, satisfies
from ...core.runtime.context import CannotRun, monotonic, wait_for
from ..authorization import Owners, View
from ..claims.file_waits import FileWaits
from ..claims.table import ClaimTable
from ..mail.sender import MailSender
from ..matching.offers import Offers
from ..queue.autoclusters import Autocluster
from ..queue.model import Count, Extra, Job
from ..services import Services
from ..storage.event_outbox import Outbox
from ..storage.repair import Repairs
from ..storage.run_history import RunHistory
from ..storage.sqlite import Row, Store
from .census import COMPARABLE
from .selection import first_named_jobs, named_by_cluster, named_history, with_batches

_MOST_PROBLEMS = 3
_FEW_JOBS = 20
_JUDGING_S = 1.0
_USAGE_ROWS_PER_ITEM = 500
_JOBS_AT_ONCE = 20_000
_COMPARED = frozenset({"procid", "jobstatus", "holdreason"})
_ad, _autocluster = attrgetter("ad"), attrgetter("autocluster")

ReasonOf = Callable[[Autocluster], str | None]


def tally_of(counts: dict[Count, int]) -> Tally:
    return Tally(
        idle=counts[JobStatus.IDLE],
        running=counts[JobStatus.RUNNING] + counts[JobStatus.SUSPENDED],
        suspended=counts[JobStatus.SUSPENDED],
        held=counts[JobStatus.HELD],
        leaving=counts[JobStatus.REMOVED] - counts[Extra.KEPT_REMOVED],
        completed=counts[JobStatus.COMPLETED],
        removed=counts[Extra.KEPT_REMOVED],
        unborn=counts[Extra.UNMATERIALIZED],
    )


class Queries:
    def __init__(
        self,
        services: Services,
        owners: Owners,
        claims: ClaimTable,
        offers: Offers,
        file_waits: FileWaits,
        store: Store,
        repairs: Repairs,
        outbox: Outbox,
        mail: MailSender,
        run_history: RunHistory,
        ad: ClassAd,
    ) -> None:
        self._context, self._world, self._link = services.context, services.context.world, services.link
        self._queue, self._journal, self._owners = services.queue, services.journal, owners
        self._undelivered = services.undelivered
        self._claims, self._offers, self._file_waits = claims, offers, file_waits
        self._store, self._repairs, self._run_history = store, repairs, run_history
        self._outbox, self._mail, self._ad = outbox, mail, ad
        self._changed = asyncio.Event()

    def queue_changed(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def query_jobs(self, request: QueryJobs, call: Incoming) -> ScheddInfo:
        sender = AdSender(call, request.projection, request.limit, now := self._world.now())
        selection = self.known(request.selection, call)
        constraint, projection = selection.constraint, request.projection
        view = self._owners.view_for(call.peer)
        await self._await_reasons(selection)
        clusters = named_by_cluster(self._queue, selection)
        if request.is_summary and projection and constraint is None and request.limit is None:
            async for first, last, size in in_turns(summarise(clusters, projection, self._offers.reasons.of)):
                await sender.add(self.seen(first, view), **{ALIKE: size, LAST_PROC: last.id.proc})
        else:
            async for job in in_turns(chain.from_iterable(clusters)):
                if sender.is_full:
                    break
                if job.id.proc in job.cluster.jobs and satisfies(ad := self.seen(job, view), constraint, now):
                    await sender.add(ad)
        await sender.flush()
        # A submitter who was cut off asks whether the cluster was queued, and acts on the answer.
        named = {*request.selection.clusters, *(job.cluster for job in request.selection.jobs)}
        await self._journal.catch_up(is_patient=self._journal.is_any_arriving(named))
        return self._info(call)

    async def query_history(self, request: QueryHistory, call: Incoming) -> ScheddInfo:
        await self._run_history.take_in()
        # A job that the user no longer sees in the queue must be here.
        await self._journal.catch_up(is_patient=self._journal.has_uncommitted_history())
        sender = AdSender(call, request.projection, request.limit, now := self._world.now())
        selection, view = request.selection, self._owners.view_for(call.peer)
        caller, domain = self._owners.caller(call.peer), self._link.membership.claims.domain
        try:
            async for owner, whole in named_history(self._repairs, self._store, selection, caller, domain):
                if sender.is_full:
                    break
                if satisfies(ad := view(owner, whole), selection.constraint, now):
                    await sender.add(ad)
        except (sqlite3.Error, CannotRun) as error:
            raise self._unreadable(error) from None
        await sender.flush()
        return self._info(call)

    async def query_usage(self, request: QueryUsage, call: Incoming) -> ScheddInfo:
        since, until = request.since or "0000-01", request.until or "9999-12"
        if not (since.isascii() and until.isascii()):
            raise Refused(Cause.INVALID, "a month is written as 2027-01")
        await self._journal.catch_up(is_patient=False)
        after: Row = (since, "", "")
        try:
            while rows := await self._repairs.read(
                partial(self._store.usage_page, after, until, _USAGE_ROWS_PER_ITEM)
            ):
                await call.send([encode(MonthsUsage(*row)) for row in rows])
                after = rows[-1][:3]
        except (sqlite3.Error, CannotRun) as error:
            raise self._unreadable(error) from None
        return self._info(call)

    def _unreadable(self, error: Exception) -> Refused:
        explained = error if isinstance(error, CannotRun) else self._store.unreadable(error)
        return Refused(Cause.UNKNOWN, str(explained))

    def known(self, selection: Selection, call: Incoming) -> Selection:
        caller, domain = self._owners.caller(call.peer), self._link.membership.claims.domain
        return with_batches(selection, self._queue, caller, domain)

    def seen(self, job: Job, view: View) -> ClassAd:
        return view(job.cluster.owner, self.shown(job))

    def shown(self, job: Job) -> ClassAd:
        """The job's ad, secrets and all, with the reason why it waits."""
        if job.status is JobStatus.HELD:
            return ClassAd({WAIT_REASON: job.ad.get("HoldReason")}, parent=job.ad)
        if job.attempt and (reason := self._file_waits.reason(job)):
            return ClassAd({WAIT_REASON: reason}, parent=job.ad)
        if job.status is not JobStatus.IDLE:
            return job.ad
        if job.attempt and job.attempt.is_ahead and (claim := self._claims.claim_of(job.attempt)):
            reason = f"it has been sent to {claim.slot.get('Name')}, to start after the brief jobs before it"
            return ClassAd({WAIT_REASON: reason}, parent=job.ad)
        if not (autocluster := job.autocluster):
            kept_back = not job.attempt and self._queue.why_kept_back(job)
            return ClassAd({WAIT_REASON: kept_back or "its last run is still being stopped"}, parent=job.ad)
        if reason := self._offers.reasons.of(autocluster):
            return ClassAd({WAIT_REASON: reason, "LastRejMatchReason": reason}, parent=job.ad)
        return ClassAd({WAIT_REASON: "it is being matched"}, parent=job.ad)

    async def _await_reasons(self, selection: Selection) -> None:
        """If the jobs are few, has the negotiator judge those too far down their line to have a reason."""
        jobs = first_named_jobs(self._queue, selection, _FEW_JOBS + 1)
        if len(jobs) > _FEW_JOBS:
            return
        is_unjudged = self._offers.reasons.is_too_far_down
        unjudged = [
            job
            for job in jobs
            if job.autocluster and not job.autocluster.is_local and is_unjudged(job.autocluster)
        ]
        for job in unjudged:
            self._offers.request_match(job)
        deadline = monotonic() + _JUDGING_S
        while (
            any(job.autocluster and is_unjudged(job.autocluster) for job in unjudged)
            and monotonic() < deadline
        ):
            await wait_for(self._changed, deadline - monotonic())

    def _info(self, call: Incoming) -> ScheddInfo:
        owner = self._owners.owner(call.peer)
        caller = "@".join(owner.split(":")[:2])
        undelivered = [why for job, why in self._undelivered.items() if job.cluster.owner == owner]
        problems = [
            self._context.error_status,
            *self._outbox.problems(owner),
            *undelivered[:_MOST_PROBLEMS],
            self._queue.full_spools.get(owner, ""),
            *self._mail.problems(owner, self._owners.is_admin(call.peer)),
            self._link.membership.unconfirmed.why(),
            *self._file_waits.problems(owner),
            *self._repairs.problems(),
        ]
        tally = tally_of(self._queue.counts)
        return ScheddInfo(
            self._ad["Name"], self._ad["MyAddress"], tally, caller, list(filter(None, problems))
        )


class Alike(NamedTuple):
    first: Job
    last: Job
    size: int


def summarise(clusters: Iterable[list[Job]], projection: list[str], reason_of: ReasonOf) -> Iterator[Alike]:
    """Groups each cluster's jobs that would be listed alike, quickly enough for a million.

    The jobs are in id order, and so are the groups' first ones unless jobs change meanwhile.
    """
    others = frozenset(map(str.lower, projection)) - _COMPARED
    for jobs in filter(None, clusters):
        if Expr in map(type, map(jobs[0].cluster.ad.get, projection)):
            yield from (Alike(job, job, 1) for job in jobs)
            continue
        for start in range(0, len(jobs), _JOBS_AT_ONCE):
            yield from _groups(jobs[start : start + _JOBS_AT_ONCE], others, reason_of)


def _groups(jobs: list[Job], others: frozenset[str], reason_of: ReasonOf) -> Iterator[Alike]:
    keys = _keys(jobs, others, reason_of)
    if keys[0] and keys.count(keys[0]) == len(keys):
        yield Alike(jobs[0], jobs[-1], len(jobs))
        return
    first, last = dict(zip(keys[::-1], jobs[::-1], strict=True)), dict(zip(keys, jobs, strict=True))
    for key, size in Counter(filter(None, keys)).items():
        # The caller pauses between groups. A job that has moved on meanwhile cannot speak for the others.
        if size == 1 or _keys([first[key]], others, reason_of) == [key]:
            yield Alike(first[key], last[key], size)
        else:
            alike = [job for job, own in zip(jobs, keys, strict=True) if own == key]
            yield from _groups(alike, others, reason_of)


def _keys(jobs: list[Job], others: frozenset[str], reason_of: ReasonOf) -> list[Hashable]:
    """A key for each of some siblings, equal for those that are listed alike. None if a job has left."""
    autoclusters = list(map(_autocluster, jobs))
    waits = {each: (JobStatus.IDLE, reason_of(each)) for each in set(autoclusters) if each}
    states: list[Hashable] = list(map(waits.get, autoclusters))
    if not all(states):
        states = [state or _state(job) for job, state in zip(jobs, states, strict=True)]
    if not (varied := others & jobs[0].cluster.own_names):
        return states
    return [
        state if is_plain or not state else _particulars(job, state, varied)
        for job, state, is_plain in zip(jobs, states, inherit_all(map(_ad, jobs), varied), strict=True)
    ]


def _state(job: Job) -> Hashable:
    if job.id.proc not in job.cluster.jobs:
        return None
    if job.status is not JobStatus.HELD:
        return job.status
    return (job.status, reason) if type(reason := job.ad.get("HoldReason")) is str else job


def _particulars(job: Job, state: Hashable, names: frozenset[str]) -> Hashable:
    values = tuple(map(job.ad.get, names))
    is_plain = COMPARABLE.issuperset(map(type, values))
    return (state, values) if is_plain else job
