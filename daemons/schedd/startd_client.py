"""Calling a startd, and telling one that is slow from a connection that is dead."""

import asyncio
import contextlib

from ...protocol.commands.attempts import Assignment, Turns
from ...protocol.commands.claims import (
    ActivateClaim,
    ClaimReleased,
    ExtendRun,
    Follower,
    RecallRun,
    ReleaseClaim,
    RenewClaims,
)
from ...protocol.commands.diagnosis import AccessTold, AskAccess, AskAccessBack
from ...protocol.errors import Cause, PeerError, Refused, Unreachable
from ...protocol.identity import Service
from ...protocol.net.addresses import Address
from ...protocol.rpc.connection import CALL_TIMEOUT_S, HEARTBEAT_S, MISSED_HEARTBEATS, Incoming
from ...protocol.timeouts import LEASE_MARGIN_S
from ...protocol.wire.command import Command, Reply
from ..core.pool.collector_client import CollectorClient
from ..core.runtime.context import monotonic
from .queue.model import Claim

_QUIET_S = 2.0
_LONGEST_QUIET_S = 30.0
_PROBE_S = 5.0
_ACTIVATION_TIMEOUT_S = 20.0  # A starter may have to be launched, on a busy machine.
# A request that is held up for longer finds that the startd has dropped the connection.
_LONGEST_DELIVERY_S = (MISSED_HEARTBEATS + 1) * HEARTBEAT_S


class Startd:
    """The `Host` of a claim on a machine of the pool."""

    def __init__(self, link: CollectorClient, claim: Claim) -> None:
        self.takes_followers = False  # As the machine last said.
        self._link, self._claim = link, claim

    def is_cut_off(self) -> bool:
        return self._link.membership.is_cut_off(self._claim.node)

    def longest_survival_s(self) -> float:
        return _LONGEST_DELIVERY_S + self._claim.lease_s + LEASE_MARGIN_S

    async def connect(self) -> None:
        await self._link.connect(Service.STARTD, self._claim.node)

    async def activate(self, serial: int, assignment: Assignment) -> Address | None:
        request = ActivateClaim(self._claim.key, serial, assignment, can_ask_again=True)
        activated = await self._call(request)
        self.takes_followers = activated.takes_followers
        return self._starter(activated.starter_port) if activated.starter_port else None

    async def extend(self, followers: list[Follower], first_needed: int) -> Address:
        """Puts attempts behind those of the claim's run. Returns the starter's address."""
        return self._starter(
            (await self._call(ExtendRun(self._claim.key, followers, first_needed))).starter_port
        )

    async def recall(self) -> tuple[Address, Turns]:
        """Calls off the followers that are still waiting. Also returns the starter's address."""
        recalled = await self._call(RecallRun(self._claim.key))
        return self._starter(recalled.starter_port), recalled.turns

    async def _call(self, request: Command[Reply]) -> Reply:
        return await call_startd(self._link, self._claim.node, request, _ACTIVATION_TIMEOUT_S)

    def _starter(self, port: int) -> Address:
        return Address(self._link.peers.host_of(Service.STARTD, self._claim.node), port)

    async def release(self, reason: str, grace_s: float) -> ClaimReleased:
        request = ReleaseClaim(self._claim.key, reason, grace_s)
        return await call_startd(self._link, self._claim.node, request, grace_s + CALL_TIMEOUT_S)


async def call_startd(link: CollectorClient, node: str, request: Command[Reply], timeout_s: float) -> Reply:
    """Sends a request. Raises PeerError. A dead connection is ended, so that no later call waits on it."""
    startd = await link.connect(Service.STARTD, node)
    # Under load, hanging up on all who are slow would bring a storm of dials.
    began, more_s = monotonic(), link.membership.spread_s / 2
    with startd.open(request) as call:
        while (waited_s := monotonic() - began) < timeout_s:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(max(_QUIET_S + more_s, waited_s / 2), _LONGEST_QUIET_S)):
                    return await call.reply()
            try:
                with contextlib.suppress(Refused):
                    await startd.call(RenewClaims([]), _PROBE_S + more_s)
            except Unreachable:
                if not startd.error:
                    link.peers.hang_up(Service.STARTD, node, f"{startd.label} has stopped answering")
                return await call.reply()
    raise Unreachable(f"{startd.label} did not answer {type(request).__name__} within {timeout_s:g} s")


async def ask_access_back(link: CollectorClient, request: AskAccessBack, call: Incoming) -> AccessTold:
    """Asks the caller's startd what it allows this schedd, for `pycondor doctor` there."""
    try:
        return await call_startd(link, call.peer.node, AskAccess(), _PROBE_S)
    except PeerError as error:
        raise Refused(Cause.UNAVAILABLE, str(error)) from None
