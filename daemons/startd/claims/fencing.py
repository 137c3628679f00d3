"""Making sure that this machine is heard, and pausing jobs that run in place when it may not be.

Hearing the others proves nothing, as a network can fail in one direction. Only an answer does: the
collector's to a ping, or the schedd's echo of our clock. A sandboxed job runs on, as its results can be
refused.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from ....protocol.commands.claims import ClaimsRenewed, Renewal
from ....protocol.errors import PeerError
from ....protocol.rpc.connection import HEARTBEAT_S
from ....protocol.timeouts import LEAST_SILENCE_TIMEOUT_S
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic
from .driver import ClaimDriver
from .state import SILENCE, Claim

_CHECK_S = 1.0
_MARGIN_S = 5.0  # Between the pause and the moment when the schedd gives up on this machine.
_PINGS_PER_TIMEOUT = 10
_PING_TIMEOUT_S = 10.0
_LEAST_SLEEP_S = 5.0


@dataclass
class _Grant:
    in_place: bool
    timeout_s: float
    heard_by_schedd: float
    is_paused: bool = False


class Fencing:
    def __init__(self, context: Context, link: CollectorClient, driver: ClaimDriver) -> None:
        self._context, self._link, self._driver = context, link, driver
        self._grants: dict[Claim, _Grant] = {}
        self._has_grants, self._has_job_in_place = asyncio.Event(), asyncio.Event()
        self._heard_by_collector = float("-inf")
        self._slept_s, self._clock_offset = 0.0, context.world.now() - monotonic()
        context.spawn(self._pause_when_unheard(), "fencing")
        context.spawn(self._keep_pinging(), "ping the collector")

    def begin(self, claim: Claim, *, in_place: bool) -> None:
        """Watches another node's run, which can start only after its schedd has heard of this moment."""
        self._grants[claim] = _Grant(in_place, min(LEAST_SILENCE_TIMEOUT_S, claim.lease_s), self._elapsed_s())
        self._has_grants.set()
        if in_place:
            self._has_job_in_place.set()

    def end(self, claim: Claim) -> None:
        self._grants.pop(claim, None)

    def renew(self, renewals: dict[Claim, Renewal]) -> ClaimsRenewed:
        """Notes when each schedd last heard this machine, and resumes the jobs that this makes safe."""
        renewed = ClaimsRenewed(self._elapsed_s())
        for claim, renewal in renewals.items():
            if not (grant := self._grants.get(claim)) or renewal.serial < claim.serial:
                continue
            grant.timeout_s = renewal.patience_s
            if renewal.heard is not None:
                grant.heard_by_schedd = max(grant.heard_by_schedd, min(renewal.heard, renewed.tick))
            if grant.is_paused and renewed.tick < grant.heard_by_schedd + grant.timeout_s - _MARGIN_S:
                grant.is_paused = False
                self._driver.resume(claim, SILENCE)
            renewed.is_waiting |= grant.is_paused
        return renewed

    def _elapsed_s(self) -> float:
        """Gives monotonic time with sleep counted in, as the schedd's time-out runs on through that."""
        earlier, self._clock_offset = self._clock_offset, self._context.world.now() - monotonic()
        if self._clock_offset - earlier > _LEAST_SLEEP_S:
            self._slept_s += self._clock_offset - earlier
        return monotonic() + self._slept_s

    async def _pause_when_unheard(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_S)
            await _until(
                self._has_job_in_place, lambda: any(grant.in_place for grant in self._grants.values())
            )
            now = self._elapsed_s()
            for claim, grant in self._grants.items():
                unheard_s = now - max(grant.heard_by_schedd, self._heard_by_collector)
                if grant.in_place and not grant.is_paused and unheard_s >= grant.timeout_s - _MARGIN_S:
                    grant.is_paused = True
                    self._context.log.info("%s: nobody has heard us for %.0f s", claim.slot.name, unheard_s)
                    self._driver.suspend(claim, SILENCE)

    async def _keep_pinging(self) -> None:
        while True:
            timeout_s = min(
                (grant.timeout_s for grant in self._grants.values()), default=LEAST_SILENCE_TIMEOUT_S
            )
            # A large pool allows that much more silence, but not to a job in place, which would pause.
            is_in_place = any(grant.in_place for grant in self._grants.values())
            more_s = 0 if is_in_place else self._link.membership.spread_s
            await asyncio.sleep(min(timeout_s / _PINGS_PER_TIMEOUT + more_s, HEARTBEAT_S))
            await _until(self._has_grants, lambda: bool(self._grants))
            with contextlib.suppress(PeerError):
                collector = await self._link.collector()
                asked = self._elapsed_s()
                if await collector.answers(_PING_TIMEOUT_S + more_s):
                    self._heard_by_collector = asked
                elif monotonic() - collector.heard_at >= _PING_TIMEOUT_S + more_s:
                    # A new one is through as soon as the network is; this one waits ever longer to resend.
                    collector.cut(f"{collector.label} was silent for {_PING_TIMEOUT_S:g} s")


async def _until(event: asyncio.Event, is_so: Callable[[], bool]) -> None:
    if not is_so():
        event.clear()
        await event.wait()
