"""Negotiation: shows the negotiator the waiting jobs, claims the slots that it offers, and starts them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from functools import partial

from ....classad import ClassAd
from ....classad.sharing import factored
from ....protocol.auth.tokens import SECRET_BYTES
from ....protocol.commands.attempts import Step
from ....protocol.commands.claims import ClaimKey, ReleaseClaim, RequestClaim
from ....protocol.commands.matching import (
    Demand,
    ExplainWaits,
    ListDemand,
    OfferAnswered,
    OffersAnswered,
    OfferSlot,
    OfferSlots,
    Place,
)
from ....protocol.errors import PeerError, Refused
from ....protocol.identity import Service
from ....protocol.rpc.connection import Incoming
from ....protocol.util.limiter import Limiter
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.jobs.accounts import is_by_name_only
from ...core.jobs.attributes import number, text
from ...core.jobs.run_as_owner import wants_owner
from ...core.jobs.submitters import limits_of
from ...core.pool.clock_skew import surely_ahead_s
from ...core.runtime.context import monotonic
from ..claims.claim_backoff import ClaimBackoff, ClaimFailure
from ..claims.driver import ClaimDriver
from ..claims.leases import Leases
from ..claims.local_universe import LocalJobs
from ..claims.parallel import gang
from ..claims.parallel.gang import Gang
from ..claims.placement import Placement
from ..claims.table import ClaimTable
from ..queue.autoclusters import Autocluster
from ..queue.model import Claim, Job, ParallelAttempt
from ..recovery.retry_policy import RetryPolicy
from ..restart_impact import claims_of_dags
from ..services import Services
from ..startd_client import Startd, call_startd
from .claim_reuse import ClaimReuse
from .listing import Listing
from .wait_reasons import WaitReasons

_CLAIM_TIMEOUT_S = 10.0
_WILDEST_CLOCK_S = 2.0**32
_CLAIMS_FIRST_S = 0.01  # For claims with brief jobs to take a new one, before the negotiator is woken for it.
# Thousands of slots may be offered at once, or be found again after a restart.
_STARTS_AT_ONCE, _USUAL_START_S = 200, 2.0
_ADOPTIONS_AT_ONCE, _USUAL_ADOPTION_S = 200, 0.25


class Offers:
    def __init__(
        self,
        services: Services,
        claims: ClaimTable,
        reuse: ClaimReuse,
        local_jobs: LocalJobs,
        retry_policy: RetryPolicy,
        on_reasons: Callable[[], None],
    ) -> None:
        """`on_reasons` is called when the negotiator has said why jobs wait."""
        self.demand_serial = 0  # Advertised, so that the negotiator knows when to ask again.
        self._services, self._context, self._waiting = services, services.context, services.queue.waiting
        self._claims, self._local_jobs, self._reuse = claims, local_jobs, reuse
        self._retry_policy, self._on_reasons = retry_policy, on_reasons
        self._being_claimed: Counter[str] = Counter()
        self._starting = Limiter(_STARTS_AT_ONCE, _USUAL_START_S)
        self._adopting = Limiter(_ADOPTIONS_AT_ONCE, _USUAL_ADOPTION_S)
        self._backoff, self._last_slot = ClaimBackoff(), ClassAd()
        self._listing = Listing(self._waiting)
        self._next_round: asyncio.TimerHandle | None = None
        self._hurry: asyncio.TimerHandle | None = None
        self.reasons = WaitReasons(self._context, services.link, self._waiting, self._backoff)
        self._context.on_draining.append(self.demand_changed)
        self._context.on_reconfig.append(self.demand_changed)
        leases = Leases(self._context, services.link, claims.by_node, self._backoff)
        self._context.spawn(leases.run(), "renew claims")

    def has_claims(self) -> bool:
        """Whether any are held or being made, besides those on which DAGs' managers run."""
        if self._being_claimed or self._claims.gangs:
            return True
        drivers = self._claims.drivers
        return bool(drivers and drivers.keys() - claims_of_dags(self._services.queue))

    async def adopt(self, claims: list[Claim]) -> None:
        """Takes up the stored claims of the schedd's last life, and their attempts."""
        by_claim: dict[str, list[Job]] = {}
        attempts = [(job.attempt, job) for job in self._services.queue.jobs() if job.attempt]
        for attempt, job in sorted(attempts, key=lambda pair: pair[0].serial):
            if isinstance(attempt, ParallelAttempt):
                self._context.log.info("Job %s: looking for its nodes", job.id)
                self._start_gang(job, claims, None)
            else:
                by_claim.setdefault(attempt.claim, []).append(job)
        await self._local_jobs.adopt([claim for claim in claims if claim.is_local], by_claim)
        for claim in claims:
            if claim.is_local or claim.key.id in self._claims.drivers:
                continue
            driver = self._remote_driver(claim)
            for job in by_claim.get(claim.key.id, ()):
                self._context.log.info("Job %s: looking for it on %s", job.id, driver.slot_name)
                driver.take_up(job, is_inherited=True)
            self._start(driver, None)

    async def list_demand(self, request: ListDemand, call: Incoming) -> Done:
        """Sends the negotiator the autoclusters that it is to match in this round."""
        self._waiting.add_significant(request.significant)
        self.reasons.asked()
        self._retry_policy.most_memory_mib = request.most_memory_mib
        self._local_jobs.wake.set()  # That may have made their autoclusters anew, without reasons.
        self._backoff.forget_old(monotonic())
        self._reuse.hear_bounds(request.bounds)
        being_claimed = filter(None, map(self._waiting.autoclusters.get, self._being_claimed))
        taken = {each for each in being_claimed if self._being_claimed[each.id] >= each.count}
        self._listing.renew(request, monotonic(), taken)
        demands = [self._demand(each) for each in self._listing.autoclusters.values()]
        for demand in demands if self._context.starts_jobs else ():
            if demand.count > 0:
                await call.send(encode(demand))
        return Done()

    async def explain_waits(self, request: ExplainWaits, call: Incoming) -> Done:
        """Records why the negotiator found no slot for some jobs, and plans the next round."""
        moves = [self.reasons.hear(wait) for wait in request.waits]
        self._reuse.hear_waits(request.waits)
        self._on_reasons()
        if self._next_round:
            self._next_round.cancel()
        pause_s = self._listing.pause_after_round_s(
            has_room=request.has_room, has_moved_any=any(moves), is_busy=self._reuse.is_busy
        )
        if pause_s is not None and self._context.starts_jobs:
            self._next_round = asyncio.get_running_loop().call_later(pause_s, self._ask_for_round)
        return Done()

    def request_match(self, job: Job) -> None:
        """Has the negotiator try a waiting job now, wherever it is in its line."""
        if job.autocluster:
            self._listing.request(job.autocluster)
            self.demand_changed()

    async def take_offer(self, offer: OfferSlot, call: Incoming) -> OfferAnswered:
        """Claims a slot that the negotiator has matched, and starts a job on it."""
        autocluster = self._waiting.autoclusters.get(offer.shape)
        autocluster = autocluster or self._listing.autoclusters.get(offer.shape)
        if not autocluster or autocluster.is_local or autocluster.groups or not self._needs_slot(autocluster):
            return OfferAnswered(None)
        self._being_claimed[autocluster.id] += 1
        answer = OfferAnswered(None)
        # In a task of its own: a claim must not be dropped halfway because the negotiator went away.
        claiming = self._context.spawn(self._claim(autocluster, offer, answer), f"claim {offer.slot}")
        await asyncio.wait([claiming])
        return answer

    async def take_offers(self, offer: OfferSlots, call: Incoming) -> OffersAnswered:
        """Claims a slot for each node of a parallel job, or none."""
        autocluster, answer = self._waiting.autoclusters.get(offer.shape), OffersAnswered([])
        ads = [group.ad for group in autocluster.groups for _ in range(group.size)] if autocluster else []
        if autocluster and ads and len(ads) == len(offer.places) and self._needs_slot(autocluster):
            self._being_claimed[autocluster.id] += 1
            claiming = self._context.spawn(self._claim_all(autocluster, ads, offer, answer), "claim slots")
            await asyncio.wait([claiming])
        return answer

    def _needs_slot(self, autocluster: Autocluster) -> bool:
        if self._context.is_draining:
            return False
        if autocluster.count:
            return autocluster.count > self._being_claimed[autocluster.id]
        # Running claims took its jobs during the round. If every job has an autocluster of its own, they
        # always will, so the slot is worth trying for the owner's next.
        lines = self._waiting.lines_for(autocluster.owner, autocluster.submitter)
        return sum(line.size for line in lines if line.could_run) > self._being_claimed.total()

    def _demand(self, autocluster: Autocluster) -> Demand:
        avoid, suspects = self._backoff.avoided(autocluster.id, monotonic()), self._backoff.suspects()
        count, first = autocluster.count - self._being_claimed[autocluster.id], autocluster.first.id
        demand = Demand(
            autocluster.id,
            text(autocluster.ad, "User"),
            autocluster.ad,
            count,
            autocluster.priority,
            first,
            avoid,
            suspects,
            autocluster.groups,
            self._retry_policy.avoided_nodes(autocluster),
            has_more_behind=autocluster in self._listing.last_of_fronts,
        )
        if self._listing.is_partial:
            demand.waiting_since = number(autocluster.first.ad, "EnteredCurrentStatus")
        return self._services.credentials.restrict_demand(autocluster.owner, demand)

    async def _request(self, autocluster: Autocluster, ad: ClassAd, place: Place) -> tuple[Claim, int] | None:
        """Asks a startd for a claim. Returns it with the slot's generation, or None."""
        random = self._context.world.random
        key = ClaimKey(random.randbytes(8).hex(), random.randbytes(SECRET_BYTES))
        link, lease_s, step = self._services.link, self._reuse.lease_s(autocluster), Step.CONNECT
        try:
            async with asyncio.timeout(_CLAIM_TIMEOUT_S):
                await link.connect(Service.STARTD, place.node)
            step, asked = Step.REQUEST, self._context.world.now()
            request = RequestClaim(key, place.slot, ad, lease_s, asked, is_by_name_only(autocluster.owner))
            granted = await call_startd(link, place.node, request, _CLAIM_TIMEOUT_S)
        except (PeerError, TimeoutError) as error:
            if step is Step.REQUEST and not isinstance(error, Refused):
                reason = "the schedd did not hear that it was granted"
                self._context.spawn(self._withdraw(place.node, key, reason), "withdraw a claim")
                step = Step.CONNECT
            self._not_claimed(autocluster.id, place.node, ClaimFailure.of(place.slot, step, error))
            return None
        ahead_s = surely_ahead_s(granted.now or asked, asked, self._context.world.now())
        slot = self._last_slot = factored(self._last_slot, granted.slot)
        claim = Claim(key, place.node, autocluster.owner, slot, lease_s, granted.as_owner)
        claim.submitter = autocluster.submitter
        claim.limits = limits_of(ad)
        claim.run_as_owner = wants_owner(ad)
        claim.machine_ahead_s = ahead_s if abs(ahead_s) < _WILDEST_CLOCK_S else 0.0
        return claim, granted.generation

    async def _claim(self, autocluster: Autocluster, offer: OfferSlot, answer: OfferAnswered) -> None:
        release_permit = await self._starting.enter()
        granted = None
        if self._waiting.by_owner.get(autocluster.owner) and not self._context.is_draining:
            granted = await self._request(autocluster, autocluster.ad, Place(offer.node, offer.slot))
        self._claimed_one(autocluster)
        if not granted:
            release_permit()
            return
        claim, answer.generation = granted
        if not autocluster.could_run:
            self._waiting.forget_judgement(autocluster)
        driver = self._remote_driver(claim)
        self._services.journal.save_claim(driver.claim)
        if still_wanted := self._waiting.autoclusters.get(autocluster.id):
            driver.begin(still_wanted.first)
        self._start(driver, autocluster.id, release_permit)

    def _claimed_one(self, autocluster: Autocluster) -> None:
        self._being_claimed[autocluster.id] -= 1
        if not self._being_claimed[autocluster.id]:
            del self._being_claimed[autocluster.id]

    async def _claim_all(
        self, autocluster: Autocluster, ads: list[ClassAd], offer: OfferSlots, answer: OffersAnswered
    ) -> None:
        requests = (
            self._request(autocluster, ad, place) for ad, place in zip(ads, offer.places, strict=True)
        )
        granted = list(filter(None, await asyncio.gather(*requests)))
        self._claimed_one(autocluster)
        claims, still_wanted = [claim for claim, _ in granted], self._waiting.autoclusters.get(autocluster.id)
        if len(claims) < len(ads) or not still_wanted:
            reason = "its parallel job cannot start now"
            await asyncio.gather(*(self._withdraw(claim.node, claim.key, reason) for claim in claims))
            return
        answer.generations = [generation for _, generation in granted]
        self._waiting.forget_judgement(still_wanted)
        for claim in claims:
            self._services.journal.save_claim(claim)
        job = still_wanted.first
        gang.begin(self._services, job, claims)
        self._start_gang(job, claims, autocluster.id)

    def _start_gang(self, job: Job, claims: list[Claim], autocluster_id: str | None) -> Gang:
        async def run() -> None:
            for node, failure in await started.run():
                self._not_started(node, job, failure)
            if self._claims.gangs.get(job) is started:
                del self._claims.gangs[job]

        started = self._claims.gangs[job] = Gang(self._services, job, claims, is_inherited=not autocluster_id)
        for driver in started.drivers.values():
            self._start(driver, autocluster_id, is_reusable=False)
        for claim in claims if autocluster_id else ():
            if claim.key.id not in self._claims.drivers:  # Its node could not even begin.
                self._start(self._remote_driver(claim), None)
        self._context.spawn(run(), f"job {job.id}")
        return started

    async def _withdraw(self, node: str, key: ClaimKey, reason: str) -> None:
        """Releases a claim that has run nothing. If this fails too, the startd frees the slot by itself."""
        with contextlib.suppress(PeerError):
            await call_startd(self._services.link, node, ReleaseClaim(key, reason), _CLAIM_TIMEOUT_S)

    def _not_claimed(self, autocluster_id: str, node: str, failure: ClaimFailure) -> None:
        """Records a failed claim on the job that would have had it, once for all of a round's offers."""
        is_news = self._avoid(autocluster_id, node, failure)
        autocluster = self._waiting.autoclusters.get(autocluster_id)
        if is_news and autocluster and not failure.is_declined:
            job = autocluster.first
            self._services.queue.record(job, failure.attributes(job.ad, self._context.world.now()))
            self._not_started(node, job, failure)  # The record may have given it another autocluster.

    def _not_started(self, node: str, job: Job, failure: ClaimFailure) -> None:
        if autocluster := job.autocluster:
            self._avoid(autocluster.id, node, failure)

    def _remote_driver(self, claim: Claim) -> ClaimDriver:
        host = Startd(self._services.link, claim)
        placement = Placement(host, self._services.queue, partial(self._not_started, claim.node))
        return ClaimDriver(self._services, claim, placement)

    def _start(
        self,
        driver: ClaimDriver,
        autocluster_id: str | None,
        release_permit: Callable[[], None] | None = None,
        *,
        is_reusable: bool = True,
    ) -> None:
        """Runs a claim in a task of its own. It has no `autocluster_id` if it is inherited.

        `release_permit` frees its place among the claims that are starting.
        """
        claim = driver.claim

        def on_start() -> None:
            if release_permit:
                release_permit()
            self._backoff.clear(autocluster_id, claim.node)

        async def run() -> None:
            if is_reusable:
                if not autocluster_id:
                    await self._adopting.enter()
                await self._reuse.run(driver, is_new=autocluster_id is not None)
            else:
                await driver.drive()
            if release_permit:
                release_permit()
            self._claims.remove(claim)
            self._reuse.count(claim, -1)

        driver.on_start = on_start
        self._claims.add(driver)
        self._reuse.count(claim, +1)
        self._context.spawn(run(), f"claim {claim.key.id}")

    def _avoid(self, autocluster_id: str, node: str, failure: ClaimFailure) -> bool:
        """Has the autocluster avoid the node for a while. Returns False if it did already."""
        if pause_s := self._backoff.add(autocluster_id, node, failure, monotonic()):
            self._context.log.info("Avoiding a machine for %g s, as %s", pause_s, failure)
            asyncio.get_running_loop().call_later(pause_s + 0.01, self.demand_changed)
        self.demand_changed()
        return bool(pause_s)

    def demand_changed(self, *, is_urgent: bool = True, was_idle: bool = False) -> None:
        self._local_jobs.wake.set()
        self._reuse.demand_changed()
        claims_go_first = is_urgent and self._reuse.is_busy
        if claims_go_first and not self._hurry:
            self._hurry = asyncio.get_running_loop().call_later(_CLAIMS_FIRST_S, self._hurry_if_jobs_wait)
        self._ask_for_round(is_urgent=is_urgent and not claims_go_first, was_idle=was_idle)

    def _hurry_if_jobs_wait(self) -> None:
        self._hurry = None
        if self._waiting.by_owner:
            self._services.link.changed(urgent=True)

    def _ask_for_round(self, *, is_urgent: bool = True, was_idle: bool = False) -> None:
        self.demand_serial += 1
        self.reasons.demand_changed(was_idle=was_idle)
        self._services.link.changed(urgent=is_urgent)
