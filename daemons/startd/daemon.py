"""Builds the startd's parts, connects them, and shuts them down. `claims/state.py` has a claim's life."""

import asyncio
import contextlib
from functools import partial

from ...classad.vocabulary import VacateCode
from ...config import knobs
from ...protocol.commands.broker import CallBack
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Service
from ...protocol.wire.command import Done
from ..core.jobs.enforcer import Enforcer
from ..core.jobs.sandboxes import Sandboxes
from ..core.pool.collector_client import CollectorClient
from ..core.pool.serving import public_dispatcher, serve_locally, serve_network
from ..core.runtime.context import Context, monotonic, wait_for
from ..core.runtime.user_processes import UserProcesses, serve_registrations
from .claims.accounts import JobAccounts
from .claims.confinement import Confinements, private_folders
from .claims.driver import ClaimDriver
from .claims.fencing import Fencing
from .claims.handlers import ClaimHandlers
from .claims.job_scripts import JobScripts
from .claims.state import Claim, ClaimTable
from .claims.timeouts import enforce_timeouts
from .disk.cache_eviction import CacheEvictor
from .disk.full_disk import FullDiskWatch
from .policy.activity import ActivityMonitor
from .policy.closing_time import check_closing
from .policy.drain import MachineDrain
from .policy.evaluator import PolicyEvaluator
from .policy.handlers import PolicyHandlers
from .policy.publisher import Publisher
from .power.hibernation import Hibernation
from .restart_impact import RestartImpact, shutdown_grace_s
from .slots.devices import take_inventory
from .slots.layout import machine_size, slot_layout
from .slots.machine_ad import machine_ad
from .slots.state import Slots

_SHUTTING_DOWN = "the machine is shutting down"
_REPORT_TIMEOUT_S = 1.0  # For a starter to say how a job ended, once the time to stop is up.
_RELEASE_TIMEOUT_S = 2.0
_CLEARING_TIMEOUT_S = 3.0


class Startd:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def run(self) -> None:
        context, config, world = self._context, self._context.config, self._context.world
        link = CollectorClient(context)
        membership = link.membership
        dispatcher = public_dispatcher(context, f"{world.account}@{membership.claims.domain}")
        context.launch.private_folders = private_folders(context)  # Its starters' launches are copies of it.
        context.metrics.add(activations=0)
        check_closing(config, world.now())

        # The machine and its slots.
        sandboxes = Sandboxes(context, config[knobs.EXECUTE], membership.node, knobs.EXECUTE.name)
        await sandboxes.clear_leftovers()
        inventory = take_inventory(context)
        total = machine_size(config, world.free_disk_kib(config[knobs.EXECUTE]), inventory.counts)
        layout = slot_layout(config, total)
        address = await serve_network(context, membership.verify_ticket, dispatcher)
        activity = ActivityMonitor(context)
        await activity.measure(has_jobs=False)
        describe = partial(machine_ad, context, membership.claims.host, address, total, inventory)
        slots = Slots(describe(), layout, world.now(), inventory)
        claims = ClaimTable(slots)

        # A part calls only those built before it, except through these three functions.
        def confinement_changed() -> None:
            publisher.republish()

        def drain_changed() -> None:
            publisher.publish()  # At once, as the slots may be about to be advertised.
            context.spawn(evaluator.evaluate(), "drain")

        def claim_freed(claim: Claim) -> None:
            fencing.end(claim)
            accounts.sessions.end_unused()
            publisher.claim_ended()

        # What runs the jobs.
        confinements = Confinements(context, membership, sandboxes, confinement_changed)
        accounts = JobAccounts(context, membership.node, sandboxes, confinements, claims.has_owner)
        starters = UserProcesses(context, Service.STARTER, claims.has_owner, accounts.prepare)
        full_disk = FullDiskWatch(context, starters, slots.has_claims)
        caches = CacheEvictor(context, sandboxes, starters, claims.requested_disk_kib, full_disk)
        enforcer = Enforcer[Claim](
            context, membership.node, total.memory_mib, caches.free_disk_kib, before_kill=full_disk.check
        )
        drain = MachineDrain(context, link, drain_changed)
        scripts = JobScripts(context, drain.begin_for_fault)
        driver = ClaimDriver(
            context,
            link,
            claims,
            starters,
            sandboxes,
            enforcer,
            caches,
            full_disk,
            scripts,
            why_draining=drain.reason,
            on_free=claim_freed,
        )
        fencing = Fencing(context, link, driver)

        # The owner's policy.
        publisher = Publisher(context, link, slots, claims, drain, activity, confinements, describe)
        evaluator = PolicyEvaluator(context, claims, driver, drain, activity, publisher)
        context.spawn(evaluator.run(), "policy")
        context.spawn(Hibernation(context, link, slots, evaluator.poll).run(), "hibernation")
        await confinements.start(starters)

        # What others may ask.
        handlers = ClaimHandlers(
            context, link, claims, driver, accounts, starters, fencing, enforcer, evaluator.longest_grace_s
        )
        handlers.serve(dispatcher)
        PolicyHandlers(context, slots, claims, driver, drain, evaluator, publisher).serve(dispatcher)
        serve_registrations(dispatcher, starters)
        link.peers.call_back_from_starter = partial(_call_back_from_starter, starters)
        context.has_jobs = slots.has_claims
        context.restart_impact = RestartImpact(context, claims).assess
        await serve_locally(context, membership.claims, dispatcher)

        for slot in slots.slots.values():
            context.log.info("%s is %s, with %s", slot.name, slot.ad["SlotType"].lower(), slot.free)
        context.spawn(publisher.keep_measuring_disk(caches.free_disk_kib), "measure")
        context.spawn(enforce_timeouts(claims, driver, caches), "deadlines")
        if scripts.has_overdue_epilogs():
            drain.keep_jobs_off("the epilogs of its last jobs are running")
            context.spawn(_run_overdue_epilogs(scripts, drain), "overdue epilogs")
        link.advertise(publisher.ads, address.port)
        await context.stopping.wait()

        # The shutdown.
        slots.closed = _SHUTTING_DOWN
        link.changed(urgent=True)
        if not context.is_hurried and not context.no_grace.is_set():
            context.spawn(_stop_starters_if_hurried(context, starters), "hurry")
        releases = [handlers.expect_release(claim) for claim in claims]
        await _evict_all(context, claims, evaluator, driver)
        await scripts.wait_for_epilogs()
        last_starters = list(driver.used_starters)
        await starters.stop()
        await enforcer.stop()
        await link.flush()  # With its slots withdrawn, the machine is not taken to be absent.
        # A schedd that has not heard that its claim is over must keep the job waiting for the whole lease.
        deadline = monotonic() + (0 if context.is_hurried else _RELEASE_TIMEOUT_S)
        for released in releases:
            await wait_for(released, deadline - monotonic())
        with contextlib.suppress(TimeoutError):  # The next start clears what is left.
            async with asyncio.timeout(0 if context.is_hurried else _CLEARING_TIMEOUT_S):
                for starter in last_starters:
                    await caches.clear_after(starter)


async def _call_back_from_starter(starters: UserProcesses, request: CallBack) -> Done:
    for starter in starters.registered():
        if starter.port == request.starter_port:
            return await starter.link.call(request)
    raise Refused(Cause.UNKNOWN, "that starter has gone")


async def _run_overdue_epilogs(scripts: JobScripts, drain: MachineDrain) -> None:
    await scripts.run_overdue_epilogs()
    drain.keep_jobs_off("")


async def _stop_starters_if_hurried(context: Context, starters: UserProcesses) -> None:
    await context.no_grace.wait()
    await starters.stop()


async def _evict_all(
    context: Context, claims: ClaimTable, evaluator: PolicyEvaluator, driver: ClaimDriver
) -> None:
    """Evicts every job for a shutdown, and waits a limited time for the claims to be free."""

    async def wait_then_kill(claim: Claim, grace_s: float) -> None:
        if not await wait_for(claim.freed, grace_s + _REPORT_TIMEOUT_S):
            driver.vacate(claim, _SHUTTING_DOWN)
            await wait_for(claim.freed, _REPORT_TIMEOUT_S)

    graces_s = {claim: shutdown_grace_s(context, claim) for claim in claims}
    for claim, grace_s in graces_s.items():
        evaluator.evict(claim, VacateCode.STARTD_SHUTDOWN, _SHUTTING_DOWN, grace_s)
    await asyncio.gather(*(wait_then_kill(claim, grace_s) for claim, grace_s in graces_s.items()))
