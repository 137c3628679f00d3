"""The negotiator daemon: it follows the pool's ads, and runs a negotiation cycle whenever they change.

In a cycle, schedd_poller.py asks the schedds for their idle jobs, cycle.py matches them to the slots of
pool_view.py, and offers.py sends the results. The schedds then claim the slots themselves.
"""

import asyncio
import contextlib
import math
from dataclasses import replace

from ...classad import ClassAd, Expr
from ...classad.vocabulary import AdType
from ...classad.wire import from_wire
from ...config import knobs
from ...protocol.commands.collector import AdChanges, QueryAds, WatchAds
from ...protocol.commands.matching import ListDemand, Wait
from ...protocol.errors import PeerError, Unreachable
from ...protocol.timeouts import SCHEDDS_RETURN_S
from ...protocol.util.log_throttle import LogThrottle
from ...protocol.wire.codec import decode
from ..core.jobs.attributes import number, text
from ..core.pool.clock_skew import ahead_of_manager_s
from ..core.pool.collector_client import CollectorClient, daemon_ad
from ..core.pool.serving import public_dispatcher, serve_locally, serve_network
from ..core.runtime.context import Context, monotonic, wait_for
from .analysis.wait_reasons import NO_MACHINES, why_no_machines
from .cycle import CarryOver, Cycle
from .fairshare.accountant import StoredAccountant
from .fairshare.groups import AccountingGroups
from .fairshare.shares import Shares, bounds_of
from .handlers import NegotiatorHandlers
from .matching.slow_job_throttle import SlowJobThrottle
from .offers import OfferSender
from .pool_view import PoolView
from .request import Match, Request
from .schedd_poller import DemandListing, ScheddPoller

_RETRY_S = 1.0
_QUICK_CYCLE_S = 0.1
_PUT_OFF_S = 0.05
_SAVE_INTERVAL_S = 60.0
_EVALUATIONS_PER_LINE, _LEAST_PER_LINE = 1000, 4
_NEW_SWEEP_JOBS = 50
_OUTAGES_CHECK_S = 15.0  # No change of theirs starts a cycle.
_EXECUTE_NODES_OUT = Expr.parse('IsExecuteNode && (State != "Off" || regexp("startd", Daemons))')
_TOO_SLOW = "its expressions are so slow to evaluate that it is tried only now and then; simplify them"


class Negotiator:
    def __init__(self, context: Context) -> None:
        self.view = PoolView()
        self.last_cycle: Cycle | None = None
        self._context, self._link = context, CollectorClient(context)
        self.accountant = StoredAccountant(context, context.config[knobs.PRIORITY_HALFLIFE])
        self._is_unsaved, self._saving = asyncio.Event(), asyncio.Lock()
        self._groups = AccountingGroups(context.config)
        self._bounds = bounds_of(context.config, self._groups)
        self._cycle_wanted = asyncio.Event()
        self._poller = ScheddPoller(context, self._link, self._cycle_wanted.set)
        self._offers = OfferSender(context, self._link, self._cycle_wanted.set)
        self._throttle = SlowJobThrottle()
        self._carry_over = CarryOver()
        self._log_throttle = LogThrottle(context.log)
        self._no_cycle_until = 0.0
        self._has_placed_all = False
        self._put_off: asyncio.TimerHandle | None = None
        self._idle_jobs = 0  # At the last cycle.
        context.on_reconfig.append(self._reconfigured)
        context.metrics.add(rounds=0, round_seconds=0, matches=0)

    async def run(self) -> None:
        context, membership = self._context, self._link.membership
        dispatcher = public_dispatcher(context, f"{context.world.account}@{membership.claims.domain}")
        NegotiatorHandlers(context, self, self._cycle_wanted.set).serve(dispatcher)
        address = await serve_network(context, membership.verify_ticket, dispatcher)
        await serve_locally(context, membership.claims, dispatcher)
        ad = daemon_ad(context, AdType.NEGOTIATOR, membership.claims.host, address)
        self._link.advertise(lambda: {(AdType.NEGOTIATOR, ad["Name"]): ad}, address.port)
        context.spawn(self._follow_pool(), "follow the pool")
        context.spawn(self._negotiate_on_change(), "negotiate")
        context.spawn(self._keep_usage_saved(), "save priorities")
        await context.stopping.wait()
        if self._is_unsaved.is_set():
            await self._save_or_warn()

    def count_shares(self) -> Shares:
        """Works out what each submitter holds now, and charges the time since the last count."""
        config, view = self._context.config, self.view
        self.accountant.catch_up(config[knobs.PRIORITY_HALFLIFE])
        pool_cores = sum(int(number(slot, "TotalSlotCpus")) for slot in view.whole_slots())
        shares = Shares(config, self._groups, self.accountant, pool_cores, view.holdings())
        shares.count_at_least(view.limits_in_use())
        self.accountant.cores = shares.cores + shares.group_cores
        if self.accountant.cores:
            self._is_unsaved.set()
        return shares

    async def save_usage(self) -> None:
        """Writes the submitters' usage and priority factors to disk. Raises OSError."""
        async with self._saving:
            snapshot = self.accountant.snapshot()
            await self._context.world.offload(lambda: self.accountant.write(snapshot))

    async def _keep_usage_saved(self) -> None:
        while True:
            await self._is_unsaved.wait()
            await asyncio.sleep(_SAVE_INTERVAL_S)
            self._is_unsaved.clear()
            await self._save_or_warn()

    async def _save_or_warn(self) -> None:
        self.count_shares()
        try:
            await self.save_usage()
        except OSError as error:
            self._log_throttle.add(f"Cannot save the priorities: {error.filename}: {error.strerror}")

    def _reconfigured(self) -> None:
        self._groups = AccountingGroups(self._context.config)
        self._bounds = bounds_of(self._context.config, self._groups)
        self.view.serial += 1
        self._cycle_wanted.set()

    async def _follow_pool(self) -> None:
        """Keeps the view up to date with the collector's ads. A new connection starts a new view."""
        while True:
            try:
                collector = await self._link.collector(timeout_s=None)
                # Or the first schedd to come back would take every free slot, whatever its users' priority.
                if len(self.accountant.accounts) > 1:
                    self._no_cycle_until = monotonic() + SCHEDDS_RETURN_S
                request = WatchAds([AdType.MACHINE, AdType.SCHEDULER], takes_differences=True)
                with collector.open(request) as watch:
                    changed: set[AdType] = set()
                    async for item in watch:
                        update = decode(AdChanges, item)
                        for change in update.changes:
                            if self.view.apply(change, is_difference=update.are_differences):
                                changed.add(change.type)
                        if changed and not update.more:
                            self._ask_for_cycle(changed)
                            changed.clear()
            except Unreachable:
                pass  # The link logs it.
            except PeerError as error:
                self._log_throttle.add(f"Cannot follow the pool's ads, so nothing is matched: {error}")
            self.view = PoolView(self.view.serial)
            await asyncio.sleep(0.1)

    def _ask_for_cycle(self, changed: set[AdType]) -> None:
        """A change of slots can wait if no job does. It is often the claim of a job that is just starting."""
        if AdType.SCHEDULER in changed or not self._has_placed_all:
            self._cycle_wanted.set()
        elif not self._put_off:
            self._put_off = asyncio.get_running_loop().call_later(_PUT_OFF_S, self._cycle_wanted.set)

    async def _negotiate_on_change(self) -> None:
        """Runs a cycle whenever one is wanted, and now and then while jobs wait."""
        timeout_s: float | None = None
        while True:
            await wait_for(self._cycle_wanted, timeout_s)
            if (grace_s := self._no_cycle_until - monotonic()) > 0:
                await asyncio.sleep(grace_s)
            self._cycle_wanted.clear()
            if self._put_off:
                self._put_off.cancel()
            self._put_off, self._has_placed_all = None, False
            began = monotonic()
            interval_s = self._context.config[knobs.NEGOTIATOR_INTERVAL]
            cycle = self.last_cycle = await self._negotiate(orders_last_s=2 * interval_s)
            self._offers.preempt(self.view, cycle.reservations if cycle else [], for_s=2 * interval_s)
            # Priorities, and expressions that read the clock, change with no ad changing.
            timeout_s = min(interval_s, cycle.next_cycle_s) if cycle and cycle.waits else None
            if self._poller.is_incomplete or (cycle and self._throttle.has_untried):
                timeout_s = _RETRY_S if timeout_s is None else min(timeout_s, _RETRY_S)
            self._has_placed_all = timeout_s is None and (not cycle or cycle.next_cycle_s == math.inf)
            self._context.metrics.add(rounds=1, round_seconds=monotonic() - began)
            await self._pause_after(monotonic() - began)

    async def _pause_after(self, cycle_s: float) -> None:
        """Pauses, so that a burst of changes gets one cycle, and a large pool's ads can be followed."""
        # A schedd that was slow to answer is no reason for a long pause.
        own_s = min(cycle_s - max(0, self._poller.waited_s - _QUICK_CYCLE_S), _RETRY_S)
        await asyncio.sleep(own_s + 2 * max(0, own_s - _QUICK_CYCLE_S))

    async def _negotiate(self, orders_last_s: float) -> Cycle | None:
        """Polls the schedds, matches their jobs and tells them the result. None if no schedd listed any."""
        view, config = self.view, self._context.config
        listings = await self._poll_schedds(view)
        shares = self.count_shares()
        now = self._context.world.now()
        if not listings:
            self._carry_over = CarryOver()
            return None
        schedds = {node: listing.schedd for node, listing in listings.items()}
        listed = [request for listing in listings.values() for request in listing.requests]
        any_slot = next(iter(view.whole_slots()), None)
        requests = await self._throttle.admit(listed, any_slot, now) if any_slot else listed

        def offer(matches: list[Match]) -> None:
            self._context.metrics.add(matches=len(matches))
            self._offers.offer(view, schedds[matches[0].request.schedd], matches)

        rule = config[knobs.PREEMPTION_REQUIREMENTS]
        cycle = Cycle(view, requests, shares, self._carry_over, now, offer)
        await cycle.run(
            may_preempt=config[knobs.NEGOTIATOR_CONSIDER_PREEMPTION],
            rule=None if str(rule) == "false" else rule,
        )
        self._offers.wake_machines(cycle.wake_plan.nodes)
        self._offers.ask_to_yield(schedds, cycle.claims_to_yield(), orders_last_s)
        waits = {
            each: Wait(each.demand.shape, _TOO_SLOW, could_run=False, is_untried=True)
            for each in self._throttle.untried(listed)
        }
        waits |= cycle.waits if any_slot else await self._explain_no_machines(cycle)
        has_room = bool(view.free_slots() or view.offline)
        for listing in listings.values():
            its_waits = [waits[each] for each in listing.requests if each in waits]
            self._offers.explain(listing.schedd, its_waits, has_room=has_room)
        return cycle

    async def _explain_no_machines(self, cycle: Cycle) -> dict[Request, Wait]:
        """Gives the cycle's waits, with the reason why the pool has no slots at all."""
        outages: list[ClassAd] = []
        with contextlib.suppress(PeerError, TimeoutError):
            async with asyncio.timeout(_RETRY_S):
                with (await self._link.collector()).open(QueryAds(AdType.OUTAGE, _EXECUTE_NODES_OUT)) as call:
                    outages = [from_wire(wire) async for batch in call for wire in batch]
        reason = why_no_machines(outages)
        cycle.next_cycle_s = min(cycle.next_cycle_s, _OUTAGES_CHECK_S)
        return {
            request: replace(wait, reason=wait.reason.replace(NO_MACHINES, reason))
            for request, wait in cycle.waits.items()
        }

    async def _poll_schedds(self, view: PoolView) -> dict[str, DemandListing]:
        """Asks each schedd that has idle jobs for its autoclusters. Gives the answers by node."""
        # One whose finished jobs wait for room in its spool has to hear whether their slots are needed.
        schedds = {
            text(ad, "NodeId"): ad
            for ad in view.schedds.values()
            if number(ad, "TotalIdleJobs") or ad.get("HasOutputsWaiting")
        }
        question = self._question(view, list(schedds.values())) if schedds else ListDemand([])
        listings = await self._poller.poll(list(schedds), question)
        for node, listing in listings.items():
            for request in listing.requests:
                request.ahead_s = ahead_of_manager_s(schedds[node])
        return listings

    def _question(self, view: PoolView, schedds: list[ClassAd]) -> ListDemand:
        """Tells the schedds enough of the pool for them to group their jobs, and to choose which to list."""
        slots = view.whole_slots()
        idle_jobs = sum(int(number(ad, "TotalIdleJobs")) for ad in schedds)
        has_new_sweep = idle_jobs > self._idle_jobs + _NEW_SWEEP_JOBS
        self._idle_jobs = idle_jobs
        # Each autocluster is tried on each class of slot. New jobs may tell all slots apart, as by name.
        classes = self.last_cycle.slot_class_count if self.last_cycle and not has_new_sweep else len(slots)
        with_room = (*view.free_slots(), *view.offline.values())
        return ListDemand(
            view.significant_names(),
            most_memory_mib=int(max((number(slot, "TotalSlotMemory") for slot in slots), default=0)),
            free_cores=sum(int(number(slot, "Cpus")) for slot in with_room),
            most_in_a_row=max(_LEAST_PER_LINE, _EVALUATIONS_PER_LINE // max(classes, 1)),
            pool_serial=view.serial,
            bounds=replace(self._bounds, has_rivals=len(schedds) > 1),
        )
