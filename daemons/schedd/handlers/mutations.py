"""The commands that change the queue. Each is answered only when its change is on disk."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from ....classad import ClassAd, Expr
from ....classad.job_attributes import DATES
from ....classad.vocabulary import HoldCode, JobStatus
from ....config import knobs
from ....protocol.commands.attempts import Hold
from ....protocol.commands.queue import (
    ActOnJobs,
    ClusterReserved,
    EditJobs,
    JobAction,
    JobsEdited,
    JobsSubmitted,
    ReserveCluster,
    Selection,
    SubmitJobs,
)
from ....protocol.commands.spool import SpoolJobs
from ....protocol.errors import Cause, ProtocolError, Refused
from ....protocol.formats.cluster_numbers import ClusterNumbers
from ....protocol.identity import Peer
from ....protocol.rpc.connection import Connection, Incoming
from ....protocol.wire.command import Done
from ...core.jobs.accounts import is_foreign_user
from ...core.pool.clock_skew import moved_dates
from ...core.pool.queries import in_turns, satisfies
from ..authorization import Caller, Owners, from_there
from ..holds.known_accounts import KnownAccounts
from ..queue.edited_requests import consequences
from ..queue.model import JOB_BYTES, ON_A_MACHINE, Cluster, Job
from ..queue.waiting_jobs import Presorted
from ..services import Services
from ..storage.event_outbox import Outbox
from ..storage.group_commit import Draft
from ..submit.admission import Admission
from ..submit.requirements import SubmitWarning
from ..submit.validate import NewCluster, SharedParents, check_editable, is_slow_to_parse, objection_to_edit
from .after import After
from .job_signals import SIGNALS
from .queries import Queries
from .selection import named_jobs

_RESERVE_KIB = 1024
_MOST_RESERVED = 1000  # For one connection.
_RESULTS_PER_ITEM = 2000
_JOBS_PER_TRANSACTION = 25_000  # Nothing else is committed meanwhile, so no job starts.
_MAX_REASON_CHARACTERS = 4096
_COMMAND_NAMES = {
    JobAction.HOLD: "condor_hold",
    JobAction.RELEASE: "condor_release",
    **dict.fromkeys((JobAction.VACATE, JobAction.VACATE_FAST), "condor_vacate_job"),
}

_Result = tuple[int, int, str | None]


class Mutations:
    def __init__(
        self,
        services: Services,
        owners: Owners,
        known_accounts: KnownAccounts,
        outbox: Outbox,
        queries: Queries,
        admission: Admission,
        after: After,
        ad: ClassAd,
        numbers: ClusterNumbers,
        signal_job: Callable[[JobAction, str, Job], Awaitable[str | None]],
        after_change: Callable[[], Iterator[None]],
        called_back: Callable[[list[Job]], AbstractAsyncContextManager[None]],
    ) -> None:
        self._called_back, self._after = called_back, after
        self._admission, self._signal, self._after_change = admission, signal_job, after_change
        self._context, self._queue, self._owners = services.context, services.queue, owners
        self._outbox, self._queries, self._spool, self._ad = outbox, queries, services.spool, ad
        self._journal, self._numbers = services.journal, numbers
        self._quota, self._known_accounts = services.quota, known_accounts
        self._shared_parents = SharedParents()
        self._reserved: WeakKeyDictionary[Connection, list[int]] = WeakKeyDictionary()

    async def reserve_cluster(self, request: ReserveCluster, call: Incoming) -> ClusterReserved:
        try:
            cluster_id = self._numbers.take()
        except OSError as error:
            cause = f"{self._numbers.path} cannot be written: {error.strerror}"
            raise Refused(Cause.UNAVAILABLE, f"nothing was queued, because {cause}.") from None
        if (reserved := self._reserved.get(call.connection)) is None:
            reserved = self._reserved[call.connection] = []
            call.connection.on_close(partial(self._give_back, reserved))
        reserved[:] = *reserved[1 - _MOST_RESERVED :], cluster_id
        must_spool = not call.peer.node and is_foreign_user(self._owners.owner(call.peer))
        return ClusterReserved(
            cluster_id,
            call.peer.account,
            must_spool,
            honours_after=True,
            keeps_python=True,
            lends_account=self._owners.lends_account_to(call.peer),
            lists_detached_dags=True,
        )

    def _give_back(self, reserved: list[int]) -> None:
        """Returns an unused cluster number, so that a submit that failed its checks leaves no gap."""
        if reserved:
            with contextlib.suppress(OSError):
                self._numbers.give_back(reserved[-1])

    async def submit_jobs(self, request: SubmitJobs, call: Incoming) -> JobsSubmitted:
        return await self._submit(request, call, None)

    async def spool_jobs(self, request: SpoolJobs, call: Incoming) -> JobsSubmitted:
        with self._spool.new_folder(self._owners.owner(call.peer), request.cluster) as folder:
            return await self._submit(request, call, folder)

    async def _submit(
        self, request: SubmitJobs | SpoolJobs, call: Incoming, spool: Path | None
    ) -> JobsSubmitted:
        booted = self._context.world.clock.booted
        if request.cluster not in self._reserved.get(call.connection, ()):
            raise Refused(
                Cause.INVALID, f"cluster {request.cluster} is not reserved, or is already submitted"
            )
        now, limit = self._context.world.now(), self._context.config[knobs.MAX_JOBS_PER_SUBMISSION]
        owner, name = self._owners.owner(call.peer), self._ad["Name"]
        new = NewCluster(request.cluster, request.ad, call.peer, name, limit, now, owner=owner, spool=spool)
        self._reserved[call.connection].remove(request.cluster)
        try:
            with self._quota.submitting(owner) as admit:
                await self._read_jobs(new, call, admit, is_spooled=spool is not None)
                return await self._enqueue(new.finish(), call, booted, spool)
        finally:
            if request.cluster not in self._queue.clusters:
                new.discard()

    async def _read_jobs(
        self, new: NewCluster, call: Incoming, admit: Callable[[int], Awaitable[None]], *, is_spooled: bool
    ) -> None:
        """Reads a submit's ads from the call, and checks them. Raises Refused."""
        async for ads in call:
            if ads is None and is_spooled:
                break
            if not isinstance(ads, list):
                raise ProtocolError("an item of a submit is not a list of ads")
            async for ad in in_turns(ads):
                if is_slow_to_parse(ad):
                    await self._context.world.offload(partial(new.add, ad))
                else:
                    new.add(ad)
            self._admission.job_limit.check_size(new.least_count)
            await admit(new.size_bytes + JOB_BYTES * new.least_count)
        self._check_room(new.size_bytes)

    def _check_room(self, size_bytes: int) -> None:
        """Refuses a submit that the disk has no room for, as it would hold up the jobs that are there."""
        self._refuse_if_stalled()
        spool = Path(self._context.launch.spool)
        needed_kib = _RESERVE_KIB + 2 * size_bytes // 1024  # In the write-ahead log, and then in the file.
        if (free_kib := self._context.world.free_disk_kib(spool)) < needed_kib:
            raise Refused(
                Cause.UNAVAILABLE,
                f"nothing was queued: the disk that holds {spool} has {free_kib} KiB free, "
                f"and this submit needs {needed_kib}. Free some space there.",
            )

    def _refuse_if_stalled(self) -> None:
        if error := self._context.error_status:
            raise Refused(Cause.UNAVAILABLE, f"nothing was changed: {error}.")

    async def _saved(self, owners: set[str]) -> None:
        if not await self._journal.unless_stalled(self._outbox.flushed(owners)):
            raise Refused(
                Cause.UNAVAILABLE,
                "this is not saved yet. Do not repeat it: it takes effect once it is, unless the schedd "
                f"stops first. For now {self._context.error_status or 'the disk is full'}.",
            )

    async def _enqueue(
        self, cluster: Cluster, call: Incoming, booted: float, spool: Path | None = None
    ) -> JobsSubmitted:
        """Admits a cluster, queues it in one transaction, and waits until that is on disk.

        `booted` is the time of boot by the clock that gave the cluster its dates.
        """
        if not (count := len(cluster.jobs)):
            return JobsSubmitted(0)
        warnings = await self._admission.check_submit(cluster)
        async with (
            self._after.resolved(cluster, self._owners.caller(call.peer)) as awaited,
            self._admission.job_limit.room_for(cluster),
        ):
            if spool:
                await self._spool.store_inputs(cluster.owner, spool.name, call)
            self._shared_parents.share_parent(cluster)
            draft, now = Draft(), self._context.world.now()
            async for _ in in_turns(self._queue.draft(cluster, draft, now)):
                pass
            sorted_jobs = Presorted()
            async for _ in in_turns(self._queue.waiting.presort(cluster, sorted_jobs)):
                pass
            if step_s := round(self._context.world.clock.booted - booted):
                sorted_jobs = Presorted()  # A match may look at the dates.
                cluster.ad.update(moved_dates(cluster.ad, DATES, step_s))
                draft.save_cluster(cluster)
            self._after.check_is_only_rerun(cluster)  # Nothing is awaited from here until it is queued.
            if awaited:
                warnings += (SubmitWarning(cluster.jobs[0], text) for text in self._after.attach(awaited))
                draft.save_cluster(cluster)
            self._journal.adopt(draft)
            self._queue.submit(cluster, now, sorted_jobs)
        self._admission.log(warnings, now)
        await self._saved({cluster.owner})  # `wait` on the log may be the very next command.
        return JobsSubmitted(count, [warning.text for warning in warnings])

    async def act_on_jobs(self, request: ActOnJobs, call: Incoming) -> Done:
        default = f"via {_COMMAND_NAMES.get(request.action, 'condor_rm')} (by user {call.peer.account})"
        reason = (request.reason or default)[:_MAX_REASON_CHARACTERS]
        if request.action in SIGNALS:
            return await self._signal_jobs(request.selection, call, request.action, reason)
        act = partial(self._act, request.action, reason, self._owners.is_admin(call.peer))
        return await self._change(request.selection, call, act, Caller.is_user_of)

    async def edit_jobs(self, request: EditJobs, call: Incoming) -> JobsEdited:
        check_editable(request.attributes)
        reply = JobsEdited()
        edit = partial(self._edit, request, reply, self._owners.caller(call.peer))
        await self._change(request.selection, call, edit, Caller.owns)
        return reply

    def edit_as_owner(self, job: Job, attributes: ClassAd) -> str | None:
        """Gives any objection."""
        owner, request = Caller(job.cluster.owner, "", "", True), EditJobs(Selection(), attributes)
        return self._edit(request, JobsEdited(), owner, job, self._context.world.now())

    async def _signal_jobs(
        self, selection: Selection, call: Incoming, action: JobAction, reason: str
    ) -> Done:
        is_admin, caller = self._owners.is_admin(call.peer), self._owners.caller(call.peer)
        async with self._chosen(selection, call) as chosen:
            own = [job for job in chosen if is_admin or caller.is_user_of(job.cluster.owner)]
            answers = {
                job: await self._signal(action, reason, job) async for job in in_turns(own) if not job.attempt
            }
        placed = [job for job in own if job not in answers]
        given = await asyncio.gather(*(self._signal(action, reason, job) for job in placed))
        answers.update(zip(placed, given, strict=True))
        results = [(*job.id, answers.get(job, _not_theirs(call.peer, job))) for job in chosen]
        return await self._answer(call, chosen, results)

    @contextlib.asynccontextmanager
    async def _chosen(self, selection: Selection, call: Incoming) -> AsyncIterator[list[Job]]:
        """Gives the selected jobs. Within the block none of the caller's is waiting on a machine."""
        selection = self._queries.known(selection, call)
        chosen = named_jobs(self._queue, selection, with_unmaterialized=True)
        is_admin, caller = self._owners.is_admin(call.peer), self._owners.caller(call.peer)
        placed = [job for job in chosen if job.attempt and (is_admin or caller.is_user_of(job.cluster.owner))]
        async with self._called_back(placed):
            if (constraint := selection.constraint) is not None and str(constraint) != "true":
                # The time is read for each job, as the clock may be set between turns.
                now = self._context.world.now
                seen = partial(self._queries.seen, view=self._owners.view_for(call.peer))
                chosen = [job async for job in in_turns(chosen) if satisfies(seen(job), constraint, now())]
            self._refuse_if_stalled()
            yield chosen

    async def _change(
        self,
        selection: Selection,
        call: Incoming,
        change: Callable[[Job, float], str | None],
        has_right: Callable[[Caller, str], bool],
    ) -> Done:
        """Applies `change` to each selected job that the caller has the right to, and sends the results."""
        is_admin, caller = self._owners.is_admin(call.peer), self._owners.caller(call.peer)
        results: list[_Result] = []

        def change_each(jobs: list[Job]) -> Iterator[None]:
            now = self._context.world.now  # The clock may be set between turns.
            for job in jobs:
                if job.id.proc in job.cluster.jobs:
                    may = is_admin or has_right(caller, job.cluster.owner)
                    results.append((*job.id, change(job, now()) if may else _not_theirs(call.peer, job)))
                    yield
            yield from self._after_change()

        async def change_all() -> None:
            for start in range(0, len(chosen), _JOBS_PER_TRANSACTION):
                if start:
                    await self._journal.unless_stalled(self._journal.committed())
                await self._journal.transact(change_each(chosen[start : start + _JOBS_PER_TRANSACTION]))

        async with self._chosen(selection, call) as chosen:
            # In a task of its own, which outlasts the caller.
            await asyncio.wait([self._context.spawn(change_all(), "change jobs")])
        return await self._answer(call, chosen, results)

    async def _answer(self, call: Incoming, chosen: list[Job], results: list[_Result]) -> Done:
        await self._saved({job.cluster.owner for job in chosen})
        for start in range(0, len(results), _RESULTS_PER_ITEM):
            await call.send(results[start : start + _RESULTS_PER_ITEM])
        return Done()

    def _edit(self, request: EditJobs, reply: JobsEdited, editor: Caller, job: Job, now: float) -> str | None:
        attributes = request.attributes.copy()
        if request.evaluate:
            attributes = ClassAd(
                (name, value.evaluate(job.ad, now=now) if isinstance(value, Expr) else value)
                for name, value in attributes.items()
            )
        attributes.update(consequences(job.ad, attributes))
        is_exempt = not editor.owns(job.cluster.owner)  # An administrator is making an exception.
        objection = objection_to_edit(job.ad, attributes) or self._admission.objection_to_edit(
            job, attributes, is_exempt=is_exempt
        )
        if not objection and (excess := self._quota.objection_to_edit(job, attributes)):
            objection = f"not edited, because {excess}"
        if not objection:
            self._queue.edit(job, attributes, now)
            if job.status in ON_A_MACHINE or (job.attempt and job.attempt.is_ahead):
                reply.running.append(job.id)
        return objection

    def _act(self, action: JobAction, reason: str, is_admin: bool, job: Job, now: float) -> str | None:
        match action:
            case JobAction.HOLD:
                return self._queue.hold(job, Hold(HoldCode.USER_REQUEST.value, 0, reason), now)
            case JobAction.RELEASE:
                may_hand_over = is_admin and job.status is JobStatus.HELD
                refusal = self._known_accounts.hand_over(job.cluster) if may_hand_over else None
                return refusal or self._queue.release(job, reason, now)
            case JobAction.REMOVE:
                return self._queue.remove(job, reason, now)
            case _:
                assert action is JobAction.FORCE_REMOVE
                return self._queue.force_remove(job, now)


def _not_theirs(peer: Peer, job: Job) -> str:
    remedy = from_there(peer, job.cluster)
    return f"not to be changed{remedy}" if remedy else f"owned by {job.cluster.owner_name}"
