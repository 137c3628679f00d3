"""The schedd: builds its parts, connects them, and starts and stops them in order."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...classad import ClassAd
from ...classad.vocabulary import AdType
from ...config import knobs
from ...config.home import HISTORY_HOME_VARIABLE, NUMBERS_HOME_VARIABLE
from ...protocol.commands.attempts import DropNodes, Progress, RegisterHelper
from ...protocol.commands.broker import IntroduceShadow
from ...protocol.commands.dags import EndDag, FollowDag
from ...protocol.commands.diagnosis import AskAccessBack
from ...protocol.commands.file_waits import ReportFileWait
from ...protocol.commands.interactive import AwaitSlot
from ...protocol.commands.matching import ExplainWaits, ListDemand, OfferSlot, OfferSlots, YieldClaims
from ...protocol.commands.parallel import PassQuestion
from ...protocol.commands.python_archives import OfferArchives, UploadArchive
from ...protocol.commands.queue import (
    UNSENT_MAIL,
    ActOnJobs,
    AskMissingEvents,
    ClusterReserved,
    EditJobs,
    MissingEvents,
    PeekJob,
    QueryHistory,
    QueryJobs,
    ReserveCluster,
    SubmitJobs,
    VisitJob,
    WatchJobs,
)
from ...protocol.commands.spool import AskSpoolRoom, FetchEvents, FetchOutputs, SpoolJobs
from ...protocol.commands.usage import QueryUsage
from ...protocol.commands.users import DescribeUser
from ...protocol.commands.workers import FollowWorkers
from ...protocol.formats.cluster_numbers import ClusterNumbers
from ...protocol.formats.queue_file import QUEUE_FILE
from ...protocol.formats.stored_history import RUN_HISTORY_FILE, StoredHistory
from ...protocol.identity import Service
from ...protocol.rpc.connection import Incoming
from ...protocol.timeouts import SCHEDD_SHUTDOWN_S
from ...protocol.wire.command import Command
from ..core.jobs.accounts import Accounts
from ..core.pool.collector_client import Ads, CollectorClient, daemon_ad
from ..core.pool.peers import MOVED
from ..core.pool.queries import in_turns
from ..core.pool.serving import public_dispatcher, serve_locally, serve_network
from ..core.runtime.context import CannotRun, Context
from ..core.runtime.garbage import making_no_garbage
from ..core.runtime.user_processes import UserProcesses, serve_registrations
from .authorization import Owners
from .claims.file_waits import FileWaits
from .claims.local_universe import LocalJobs
from .claims.table import ClaimTable
from .clock_steps import ClockSteps
from .credentials.delivery import CredentialDelivery
from .credentials.handlers import CredentialHandlers
from .handlers.after import After
from .handlers.chirp import Chirp
from .handlers.dags import Dags
from .handlers.exec_tail import ExecTail
from .handlers.interactive import InteractiveJobs
from .handlers.job_signals import signal_job
from .handlers.mutations import Mutations
from .handlers.queries import Queries, tally_of
from .handlers.watching import Watchers
from .handlers.workers import Workers
from .holds.dependants import Dependants
from .holds.known_accounts import KnownAccounts
from .holds.users import UserHolds
from .mail.notifier import Notifier
from .matching.claim_reuse import ClaimReuse
from .matching.offers import Offers
from .metering import Metering
from .periodic_policy import apply_periodically
from .queue import events
from .queue.model import Attempt, Cluster, Job, PendingEvents, StartBlock
from .queue.policy import system_rules
from .queue.state import JobQueue
from .recovery.after_restore import AfterRestore
from .recovery.retry_policy import RetryPolicy
from .restart_impact import restart_impact
from .services import Services
from .spool.folders import Spool, set_files_aside
from .spool.python_archives import PythonArchives
from .spool.quota import SpoolQuota
from .startd_client import ask_access_back
from .storage.event_outbox import Outbox
from .storage.group_commit import Changed
from .storage.repair import Repairs, open_queue
from .storage.run_history import RunHistory, hand_over
from .submit.admission import Admission
from .submit.requirements import Requirements


class Schedd:
    def __init__(self, context: Context) -> None:
        self._context, self._link = context, CollectorClient(context)
        self._dispatcher = public_dispatcher(context)
        self._is_open = asyncio.Event()
        self._dispatcher.guard = self._wait_until_open
        context.launch.spool = str(context.config[knobs.SPOOL])
        self._store, self._journal, self._recovered = open_queue(
            context.world, context.config[knobs.SPOOL] / QUEUE_FILE, partial(set_files_aside, context)
        )
        self._store.max_history_bytes = context.config[knobs.MAX_HISTORY_LOG]
        self._numbers = _open_numbers(context, self._recovered.last_cluster)
        self._run_history = RunHistory(context, self._store, self._journal)
        self._ad = ClassAd()  # Filled in once the schedd has an address.
        self._system_rules = system_rules(context.config)
        link, journal, node = self._link, self._journal, self._link.membership.claims
        queue = self._queue = JobQueue(journal, self, self._on_queue_event, context.log)

        # Users, and their files.
        accounts = Accounts(context, half=1)
        known = self._known_accounts = KnownAccounts(
            context, queue, accounts, node, self._account_changed, self._forget_account
        )
        owners = self._owners = Owners(context, accounts, known, node, self._dispatcher)
        shadows = self._shadows = UserProcesses(
            context, Service.SHADOW, self._has_work_for, accounts.for_files
        )
        requirements = Requirements(context, self._ad_with_totals)
        credentials = CredentialDelivery(context, link, queue)
        self._metering = Metering(context.world, queue, journal)
        quota = self._quota = SpoolQuota(context, queue, journal, node.domain)
        self._notifier = Notifier(context, queue, journal)
        self._file_waits = FileWaits(queue, shadows, quota, node.host)
        outbox = self._outbox = Outbox(context, journal, queue, shadows, accounts, quota.why_exceeded)
        spool = self._spool = Spool(context, queue, shadows, accounts, owners, quota, outbox)
        self._archives = PythonArchives(context, queue, shadows, owners, spool, quota, outbox)
        self._user_holds = UserHolds(context, queue, journal, link, accounts, known)
        self._dependants = Dependants(context, queue, journal)

        # Claims.
        claims = self._claims = ClaimTable(link, shadows)
        self._retry_policy = RetryPolicy(context, queue, link, requirements, claims)
        reuse = self._reuse = ClaimReuse(context, link, queue.waiting, self._retry_policy.avoided_nodes)
        services = self._services = Services(
            context,
            queue,
            journal,
            link,
            shadows,
            accounts,
            credentials,
            self._metering,
            quota,
            spool,
            reuse.must_yield,
        )
        self._local_jobs = LocalJobs(services, claims)
        self._offers = Offers(
            services, claims, reuse, self._local_jobs, self._retry_policy, self._reasons_changed
        )
        self._repairs = Repairs(context, self._store, journal, queue, claims.all)

        # Commands.
        self._dags = Dags(services, owners, outbox)
        self._admission = Admission(context, queue, requirements, self._notifier)
        self._after = After(services, self._dependants, self._store, self._repairs, self._run_history)
        self._queries = Queries(
            services,
            owners,
            claims,
            self._offers,
            self._file_waits,
            self._store,
            self._repairs,
            outbox,
            self._notifier.sender,
            self._run_history,
            self._ad,
        )
        self._watchers = Watchers(
            services,
            owners,
            self._queries,
            self._offers.reasons,
            self._file_waits,
            outbox,
            self._system_rules,
            self._dependants.prerequisites,
        )
        self._mutations = Mutations(
            services,
            owners,
            known,
            outbox,
            self._queries,
            self._admission,
            self._after,
            self._ad,
            self._numbers,
            partial(signal_job, services, claims),
            self._finish_change,
            reuse.called_back,
        )
        self._interactive = InteractiveJobs(context, queue, owners, claims, self._queries)
        self._workers = Workers(context, queue, owners, claims, self._queries, reuse, self._offers.reasons)

        self._link.peers.on_move.append(self._tell_shadows_of_move)
        context.on_reconfig.append(self._reconfigured)
        context.metrics.sources.append(self._metrics)

    def _on_queue_event(self, event: events.QueueEvent) -> None:
        """Tells each part what it has to know of a transition, once that is complete."""
        # Not `match`, which takes several times as long, and each job has half a dozen events.
        if isinstance(event, events.StatusChanged):
            self._dags.job_changed(event.job)
            self._notifier.status_changed(event.job, event.old, event.new)
            self._quota.job_changed(event.job)
            self._workers.job_changed(event.job)
            self._dependants.job_changed(event.job)
        elif isinstance(event, events.JobLeft):
            self._spool.job_left(event.job)
            self._after.job_left(event.job)
            self._dags.job_left(event.job)
            self._workers.job_left(event.job)
            self._dependants.job_changed(event.job)
            self._admission.job_limit.wake(event.job.cluster.allowance)
        elif isinstance(event, events.RemovalFinished):
            self._dags.job_changed(event.job)
            self._notifier.removal_finished(event.job)
            self._dependants.job_changed(event.job)
        elif isinstance(event, events.JobStarted):
            self._notifier.job_started(event.job)
            self._workers.job_changed(event.job)
        elif isinstance(event, events.AttemptEnded):
            job, attempt, outcome, was_wanted = event
            self._metering.attempt_ended(attempt, outcome, was_wanted)
            self._quota.attempt_ended(job, outcome)
            self._workers.job_changed(job)
        elif isinstance(event, events.DemandChanged):
            self._offers.demand_changed(is_urgent=event.is_urgent, was_idle=event.was_idle)
        elif isinstance(event, events.AttemptUnwanted):
            self._claims.interrupt(event.attempt)
        elif isinstance(event, events.ClusterQueued):
            self._interactive.watch(event.cluster)
            self._workers.cluster_queued(event.cluster)
            self._after.cluster_queued(event.cluster)
            self._dependants.cluster_queued(event.cluster)
        elif isinstance(event, events.SubmittedOnHold):
            for job in event.cluster.jobs.values() if event.cluster.dag else ():
                self._dags.job_changed(job)
        elif isinstance(event, events.ClusterBarred):
            self._user_holds.review([event.cluster])
        elif isinstance(event, events.CheckpointsExpected):
            self._spool.expect_checkpoints(event.job)
        elif isinstance(event, events.CheckpointReported):
            self._quota.changed(event.job.cluster.owner)

    def _finish_change(self) -> Iterator[None]:
        """The last steps of a command's transaction."""
        yield from self._dags.remove_orphans()
        yield from self._dependants.save_gates()

    # The queue's `Rules`.

    def bar(self, cluster: Cluster) -> StartBlock | None:
        return self._user_holds.bar(cluster)

    def awaited(self, job: Job) -> str:
        return self._dependants.wait_reason(job)

    def objection_to_release(self, job: Job) -> str | None:
        return self._spool.objection_to_release(job)

    def may_grow(self, job: Job, size_bytes: int) -> bool:
        return not self._quota.objection_to_growth(job, size_bytes)

    def waits_for_files(self, job: Job) -> bool:
        return bool(self._file_waits.reason(job))

    def retry_reason(self, job: Job, attempt: Attempt, progress: Progress) -> str | None:
        return self._retry_policy.retry_reason(job, attempt, progress)

    async def run(self) -> None:
        context, recovered = self._context, self._recovered
        del self._recovered
        with making_no_garbage():
            for cluster in recovered.clusters.values():
                self._queue.restore(cluster)
            self._dependants.recover(self._repairs.has_lost_any)
        self._known_accounts.start()
        ClockSteps(context, self._queue, self._journal).start(recovered.claims, self._claims.all)
        membership = self._link.membership
        address = await serve_network(context, membership.verify_ticket, self._dispatcher)
        self._ad.update(daemon_ad(context, AdType.SCHEDULER, membership.claims.host, address))
        self._queue.address = str(address)
        commits = self._journal.run(self._committed, self._commits_stalled, self._repairs.repair)
        committing = context.spawn(commits, "commit")
        self._notifier.start()
        self._serve()
        after_restore = AfterRestore(context, self._queue, self._journal, self._shadows, self._numbers)
        if was_restored := after_restore.is_due:
            self._notifier.sender.drop_all()
            await serve_locally(context, membership.claims, self._dispatcher)  # Shadows read the event logs.
            await after_restore.review(recovered.events, self._notifier.drop_finished)
        self._outbox.post(recovered.events, recovered=True)
        if was_restored:
            await after_restore.finish()
        self._repairs.resume()
        with making_no_garbage():
            await self._offers.adopt(recovered.claims)
        context.has_jobs = self._offers.has_claims
        context.restart_impact = lambda: restart_impact(self._claims.all(), self._queue)
        self._user_holds.start()
        self._dependants.start()
        context.spawn(self._run_local_jobs(), "local jobs")
        periodic = apply_periodically(
            context, self._queue, self._system_rules, self._quota, self._offers.request_match
        )
        context.spawn(periodic, "periodic policy")
        self._spool.sweep(keeps_unknown=self._repairs.has_losses)
        context.spawn(self._run_history.take_in(), "history of temporary pools")
        self._dispatcher.guard = None
        self._is_open.set()
        if not was_restored:
            await serve_locally(context, membership.claims, self._dispatcher)
        self._link.advertise(self._ads, address.port)
        context.log.info(
            "Listening at %s, with %d jobs in the queue", address, sum(self._queue.counts.values())
        )
        await context.stopping.wait()
        await self._shut_down()
        committing.cancel()
        await self._close_store()

    async def _wait_until_open(self, kind: type[Command[Any]], call: Incoming) -> None:
        if kind is not RegisterHelper:
            await self._is_open.wait()

    def _serve(self) -> None:
        serve_registrations(self._dispatcher, self._shadows, self._local_jobs.starters)
        roles = self._link.membership.claims.roles
        CredentialHandlers(self._context, self._services.credentials, self._owners, roles).serve(
            self._dispatcher
        )
        add = self._dispatcher.add
        add(ReserveCluster, self._reserve_cluster)
        add(DescribeUser, self._user_holds.describe_user)
        add(SubmitJobs, self._mutations.submit_jobs)
        add(SpoolJobs, self._mutations.spool_jobs)
        add(OfferArchives, self._archives.offer)
        add(UploadArchive, self._archives.upload)
        add(AskSpoolRoom, self._spool.give_room)
        add(FetchOutputs, self._spool.fetch_outputs)
        add(FetchEvents, self._spool.fetch_events)
        add(ActOnJobs, self._mutations.act_on_jobs)
        add(EditJobs, self._mutations.edit_jobs)
        exec_tail = ExecTail(self._context, self._queue, self._owners, self._shadows, self._claims)
        add(PeekJob, exec_tail.peek_job)
        add(VisitJob, exec_tail.visit_job)
        add(AwaitSlot, self._interactive.await_slot)
        add(FollowWorkers, self._workers.follow)
        add(PassQuestion, Chirp(self._services, self._claims, self._mutations.edit_as_owner).answer)
        add(QueryJobs, self._queries.query_jobs)
        add(QueryHistory, self._queries.query_history)
        add(QueryUsage, self._queries.query_usage)
        add(WatchJobs, self._watchers.watch_jobs)
        add(AskMissingEvents, self._tell_missing_events)
        add(FollowDag, self._dags.follow)
        add(EndDag, self._dags.end)
        add(IntroduceShadow, self._claims.introduce_shadow)
        add(ReportFileWait, self._file_waits.hear)
        add(AskAccessBack, partial(ask_access_back, self._link))
        add(ListDemand, self._offers.list_demand)
        add(OfferSlot, self._offers.take_offer)
        add(OfferSlots, self._offers.take_offers)
        add(YieldClaims, self._reuse.yield_claims)
        add(ExplainWaits, self._offers.explain_waits)

    async def _run_local_jobs(self) -> None:
        await self._user_holds.await_news()
        await self._local_jobs.run(self._ad)

    async def _reserve_cluster(self, request: ReserveCluster, call: Incoming) -> ClusterReserved:
        await self._user_holds.await_news()
        return await self._mutations.reserve_cluster(request, call)

    def _reasons_changed(self) -> None:
        self._queries.queue_changed()
        self._watchers.reasons_changed()

    def _account_changed(self, name: str) -> None:
        self._user_holds.review_owner(name)

    def _forget_account(self, name: str) -> None:
        self._outbox.drop_all(name)
        for processes in (self._shadows, self._local_jobs.starters):
            processes.dismiss_if_renumbered(name)

    async def _tell_missing_events(self, request: AskMissingEvents, call: Incoming) -> MissingEvents:
        lost = [each async for each in in_turns(request.clusters) if self._repairs.has_lost(each)]
        # Events reach the outbox with their commit.
        await self._journal.unless_stalled(self._journal.committed())
        return MissingEvents(self._outbox.has_events_for(set(request.paths)), lost)

    def _tell_shadows_of_move(self, node: str) -> None:
        for shadow in self._shadows.registered():
            shadow.link.open(DropNodes([node], MOVED)).let_finish()

    def _reconfigured(self) -> None:
        self._store.max_history_bytes = self._context.config[knobs.MAX_HISTORY_LOG]
        self._system_rules[:] = system_rules(self._context.config)
        self._local_jobs.wake.set()

    def _ads(self) -> Ads:
        ad = self._ad_with_totals()
        ad["DemandSerial"] = self._offers.demand_serial
        ad["ConcurrencyLimits"] = self._reuse.limits_in_use()
        if self._quota.has_waits():
            ad["HasOutputsWaiting"] = True
        return {(AdType.SCHEDULER, ad["Name"]): ad}

    def _ad_with_totals(self) -> ClassAd:
        """The schedd's ad. Submit requirements see it, so an attribute that jobs have would hide theirs."""
        ad, tally = self._ad.copy(), tally_of(self._queue.counts)
        ad.update(TotalIdleJobs=tally.idle, TotalRunningJobs=tally.running, TotalHeldJobs=tally.held)
        ad["TotalJobAds"] = tally.total
        return ad

    def _metrics(self) -> dict[str, float]:
        tally = tally_of(self._queue.counts)
        jobs = {"jobs_idle": tally.idle, "jobs_running": tally.running, "jobs_held": tally.held}
        return {**self._queue.totals, **jobs, "queue_unwritable": bool(self._context.error_status)}

    def _committed(self, logged: list[PendingEvents], changed: Changed) -> None:
        self._outbox.post(logged)
        self._queries.queue_changed()
        self._watchers.committed(changed)
        self._link.changed()

    def _commits_stalled(self, error: str) -> None:
        if error:
            self._context.log.warning("T%s", error[1:])
        else:
            self._context.log.info("The queue can be written again")
        self._context.set_error_status(error)

    def _has_work_for(self, owner: str) -> bool:
        return (
            self._outbox.has_events_of(owner)
            or self._spool.is_busy(owner)
            or any(claim.owner == owner for claim in self._claims.all())
            or any(job.cluster.owner == owner for job in self._claims.gangs)
        )

    async def _shut_down(self) -> None:
        """Finishes what is nearly done. That is not for safety, but spares a wait for the next start."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._context.is_hurried else SCHEDD_SHUTDOWN_S):
                self._reuse.demand_changed()  # Claims that linger are released, and followers called back.
                while any(each.is_nearly_done for each in self._claims.drivers.values()):
                    await asyncio.sleep(0.01)
                await self._outbox.settled()
                await self._notifier.flushed()  # A temporary pool has no next start.
                if NUMBERS_HOME_VARIABLE in os.environ:
                    await self._outbox.emptied()
                await self._journal.committed()
        self._notifier.log_unsent()
        for unwritten in self._outbox.unwritten():
            self._context.log.info("%s%s", UNSENT_MAIL, unwritten)
        if home := os.environ.get(HISTORY_HOME_VARIABLE):
            self._hand_over_history(Path(home))
        self._context.endpoint.close()
        await asyncio.gather(self._shadows.stop(), self._local_jobs.starters.stop())

    def _hand_over_history(self, home: Path) -> None:
        try:
            hand_over(self._context.world, self._store, self._queue.clusters, home)
        except (CannotRun, OSError, sqlite3.Error) as error:
            self._context.log.info("%sits history could not be kept in %s: %s", UNSENT_MAIL, home, error)

    async def _close_store(self) -> None:
        if not await self._context.world.offload(self._store.close):
            self._context.log.warning(
                "A part of the queue is still in %s-wal: keep that too", self._store.path
            )
        with contextlib.suppress(OSError):
            self._numbers.settle()


def _open_numbers(context: Context, last_in_queue: int) -> ClusterNumbers:
    home = Path(os.environ.get(NUMBERS_HOME_VARIABLE) or context.home)
    numbers = ClusterNumbers(home, context.world.instance(home), context.world.sync)
    try:
        numbers.skip_past(max(last_in_queue, StoredHistory(home / RUN_HISTORY_FILE).last_cluster()))
    except (OSError, sqlite3.Error) as error:
        raise CannotRun(
            f"The cluster numbers in {home} cannot be used: {error}. Check that folder."
        ) from None
    return numbers
