"""Keeping claims alive, and giving up on a machine that nobody has heard for as long as its job is worth.

A startd pauses a job that runs in place before the timeout that it was granted ends, so the two must agree:
the timeout used here is never less than one granted, and the silence never longer than the startd reckons.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ....classad import ClassAd
from ....protocol.commands.claims import ClaimKey, Renewal, RenewClaims
from ....protocol.commands.collector import AskSilence
from ....protocol.errors import PeerError
from ....protocol.identity import Service
from ....protocol.rpc.connection import CALL_TIMEOUT_S
from ....protocol.timeouts import LEAST_SILENCE_TIMEOUT_S, LONGEST_SLOWED_RENEWAL_GAP_S
from ...core.jobs.attributes import number
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic
from ..startd_client import call_startd
from .claim_backoff import ClaimBackoff

if TYPE_CHECKING:
    from .driver import ClaimDriver

_WORTH_WAITING = 0.1  # Of the work that would be lost.
_RENEWALS_PER_TIMEOUT = 5  # The startd learns that it was heard one renewal later.
_LONGEST_RENEWAL_GAP_S = 60.0
_CHECK_S = 2.0
_ANSWER_S = 5.0
_NODES_PER_TURN = 100
_RENEWALS_PER_S = 250


def unsaved_work_s(job: ClassAd, when: float) -> float:
    began = number(job, "JobCurrentStartExecutingDate", when)
    return when - max(began, number(job, "JobLastCheckpointTime"))


class Contact:
    """What the schedd and a claim's startd have told each other during one run, and when. No I/O."""

    def __init__(self, claim: ClaimKey, serial: int, lease_s: float, monotonic_now: float) -> None:
        self.heard_at = self.renewed_at = monotonic_now
        self.shortest_timeout_s = min(LEAST_SILENCE_TIMEOUT_S, lease_s)
        self._claim, self._serial, self._lease_s = claim, serial, lease_s
        self._machine_time: float | None = None
        self._agreed_s = self._most_offered_s = self.shortest_timeout_s

    def timeout_s(self, unsaved_s: float, least_s: float, *, is_binding: bool) -> float:
        """How long to wait for a silent machine: a share of the work that would be lost.

        An earlier offer `is_binding` for a job in place, which the machine lets run for all of it.
        """
        timeout_s = min(max(least_s, unsaved_s * _WORTH_WAITING), self._lease_s)
        return max(timeout_s, self._most_offered_s) if is_binding else timeout_s

    def is_due(self, monotonic_now: float, timeout_s: Callable[[], float], least_gap_s: float = 0) -> bool:
        if monotonic_now - self.renewed_at < min(least_gap_s, self._lease_s / _RENEWALS_PER_TIMEOUT):
            return False
        paced_s = (monotonic_now - self.renewed_at) * _RENEWALS_PER_TIMEOUT
        return paced_s >= self.shortest_timeout_s and (
            monotonic_now - self.renewed_at >= _LONGEST_RENEWAL_GAP_S
            or paced_s >= min(self._agreed_s, timeout_s())
        )

    def offer(self, timeout_s: float) -> Renewal:
        self._most_offered_s = max(self._most_offered_s, timeout_s)
        return Renewal(self._claim, self._serial, timeout_s, self._machine_time)

    def renewed(self, renewal: Renewal, machine_time: float, monotonic_now: float) -> None:
        # Until now the machine has had no proof of being heard later than the attempt's start.
        self._agreed_s = self.shortest_timeout_s if renewal.heard is None else renewal.patience_s
        self.heard_at = self.renewed_at = monotonic_now
        self._machine_time = machine_time


class Leases:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        by_node: dict[str, dict[str, "ClaimDriver"]],
        backoff: ClaimBackoff,
    ) -> None:
        self._context, self._link, self._by_node, self._backoff = context, link, by_node, backoff
        self._renewing: set[str] = set()
        self._judging: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Renews each claim when that is due, and gives up on machines that stay silent."""
        while True:
            suspects, turns = [], max(1, math.ceil(len(self._by_node) / _NODES_PER_TURN))
            nodes = list(self._by_node) if turns > 1 else None
            for turn in range(turns):
                await asyncio.sleep(_CHECK_S / turns)
                for node in nodes[turn::turns] if nodes else self._by_node:
                    suspects += self._look_at(node, monotonic())
            if suspects and (not self._judging or self._judging.done()):
                self._judging = self._context.spawn(self._judge(suspects), "silent machines")

    def _look_at(self, node: str, monotonic_now: float) -> list["ClaimDriver"]:
        """Renews its claims if that is due, and gives those that have been unheard for too long."""
        drivers = self._by_node.get(node, {}).values()
        live = [driver for driver in drivers if not driver.is_releasing]
        gap_s = min(len(self._by_node) / _RENEWALS_PER_S, LONGEST_SLOWED_RENEWAL_GAP_S)
        if node not in self._renewing and any(self._is_due(driver, monotonic_now, gap_s) for driver in live):
            self._renewing.add(node)
            self._context.spawn(self._renew(node, live), "renew")
        if node == self._link.membership.node:  # Its silence would be ours too.
            return []
        unheard = (
            each
            for each in drivers
            if monotonic_now - each.contact.heard_at >= each.contact.shortest_timeout_s
        )
        return list(filter(self._is_overdue, unheard))

    @staticmethod
    def _is_due(driver: "ClaimDriver", monotonic_now: float, slowed_gap_s: float) -> bool:
        """Whether to renew now. Only a job in place pauses without, so in a large pool others get fewer."""
        least_gap_s = 0 if driver.run.in_place else slowed_gap_s
        return driver.contact.is_due(monotonic_now, driver.silence_timeout_s, least_gap_s)

    async def _renew(self, node: str, drivers: list["ClaimDriver"]) -> None:
        try:
            if await self._renew_once(node, drivers):
                await self._renew_once(node, drivers)
        except PeerError:
            pass  # Each driver finds out for itself, and says so.
        finally:
            self._renewing.discard(node)

    async def _renew_once(self, node: str, drivers: list["ClaimDriver"]) -> bool:
        """Renews a node's claims. Returns whether a job there waits to learn that this was answered."""
        await self._link.connect(Service.STARTD, node)
        drivers = [driver for driver in drivers if not driver.is_releasing]
        offers = [(driver.contact, driver.contact.offer(driver.silence_timeout_s())) for driver in drivers]
        for driver in drivers:
            driver.renewal_sent = monotonic()
        request = RenewClaims([renewal for _, renewal in offers])
        renewed = await call_startd(self._link, node, request, CALL_TIMEOUT_S)
        for contact, renewal in offers:
            contact.renewed(renewal, renewed.tick, monotonic())
        return renewed.is_waiting

    def _is_overdue(self, driver: "ClaimDriver", collectors_silence_s: float = float("inf")) -> bool:
        link = self._link
        if not driver.job_at_risk or driver.silence:
            return False
        if not link.is_connected or not link.peers.registered.is_set():
            return False
        # While the collector or the broker was away, the machine may have had no way to be heard.
        since = max(driver.contact.heard_at, link.connected_at, link.peers.registered_at)
        silence_s = min(monotonic() - since, collectors_silence_s)
        return silence_s >= driver.contact.shortest_timeout_s and silence_s >= driver.silence_timeout_s()

    async def _judge(self, suspects: list["ClaimDriver"]) -> None:
        """Gives up the suspects whose machines the collector has not heard either."""
        nodes = sorted({driver.claim.node for driver in suspects})
        with contextlib.suppress(PeerError):
            if not await self._link.peers.broker_answers():
                return
            told = await (await self._link.collector()).call(AskSilence(nodes), _ANSWER_S)
            silences = dict(zip(nodes, told.seconds, strict=False))
            for driver in suspects:
                if self._is_overdue(driver, silences.get(driver.claim.node, 0.0)):
                    driver.give_up(f"its machine was silent for {driver.silence_timeout_s():.0f} s")
                    self._backoff.suspect(driver.claim.node, monotonic())
