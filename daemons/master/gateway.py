"""Queries the collector and connects to other nodes for local users, who have no token.

On a user's own machine a command may start a master only for this. It leaves when it is no longer wanted.
"""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

from ...config import knobs
from ...config.home import ON_DEMAND_VARIABLE
from ...protocol.auth.join_token import HOW_TO_RENEW
from ...protocol.commands.collector import Locate, QueryAds
from ...protocol.commands.master import Reach, Reached
from ...protocol.errors import Cause, Refused, Unreachable
from ...protocol.formats.home_locks import MASTER_LOCK, RESTORE_MARK, AlreadyRunning, hold_lock
from ...protocol.identity import Role
from ...protocol.rpc.connection import Connection, Incoming
from ...protocol.rpc.endpoint import Endpoint
from ...protocol.wire.command import Done
from ..core.pool.collector_client import CollectorClient
from ..core.pool.membership import Membership
from ..core.runtime.context import CannotRun, Context, monotonic, wait_for

_DESCRIPTORS_PER_DIAL = 32  # A dial tries several routes at once, and must leave most of the reserve alone.
_HANDOVER_S = 5.0


class Gateway:
    def __init__(self, link: CollectorClient, endpoint: Endpoint) -> None:
        endpoint.descriptors_per_caller = 2  # Any caller may yet ask for a connection to another node.
        self._dials = asyncio.Semaphore(max(1, endpoint.open_file_limit() // _DESCRIPTORS_PER_DIAL))
        self._link = link
        self._users: set[Connection] = set()
        self._last_used = monotonic()

    @property
    def idle_s(self) -> float:
        return 0 if self._users else monotonic() - self._last_used

    async def query_ads(self, request: QueryAds, call: Incoming) -> Done:
        self._admit(call)
        return await (await self._collector()).relay(request, call)

    async def reach(self, request: Reach, call: Incoming) -> Reached:
        self._admit(call)
        user, peers, local = call.peer, self._link.peers, call.connection
        is_admin = Role.ADMIN in user.roles
        locate = Locate(request.service, name=request.name, account=user.account, is_admin=is_admin)
        located = await (await self._collector()).call(locate)
        async with self._dials:
            remote = await peers.router.connect(peers.callee(request.service, located))
        local.dispatch = remote.forward
        local.on_close(remote.close)
        remote.on_close(local.close)
        is_here = located.node == self._link.membership.node
        return Reached(located.name, peers.router.way_to(located.node), is_here)

    def _admit(self, call: Incoming) -> None:
        if call.peer.node or Role.USER not in call.peer.roles:
            raise Refused(
                Cause.DENIED, f"{call.peer} may not use this master as a gateway: only its local users may"
            )
        if call.connection not in self._users:
            self._users.add(call.connection)
            call.connection.on_close(lambda: self._left(call.connection))

    def _left(self, user: Connection) -> None:
        self._users.discard(user)
        self._last_used = monotonic()

    async def _collector(self) -> Connection:
        link = self._link
        try:
            return await (link.collector(0) if self._is_dismissed else link.collector())
        except Unreachable as error:
            if self._is_dismissed:
                raise Refused(Cause.DENIED, f"{error}. {HOW_TO_RENEW}") from None
            raise

    @property
    def _is_dismissed(self) -> bool:
        return self._link.membership.is_cut_off(self._link.membership.node)


def take_lock(home: Path) -> None:
    """Locks the home. A master that a person starts, perhaps with a new token, replaces a command's."""
    if (home / RESTORE_MARK).exists():
        raise CannotRun(f"A restore into {home} has not finished. Run `pycondor restore` again.")
    lock, mark = home / MASTER_LOCK, home / "run" / "on_demand.pid"
    if _is_on_demand():
        hold_lock(lock, _HANDOVER_S)  # The last one may be just leaving.
        mark.write_text(str(os.getpid()))
        return
    try:
        hold_lock(lock)
    except AlreadyRunning as running:
        if not (running.pid.isdigit() and mark.exists() and mark.read_text() == running.pid):
            raise
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(running.pid), signal.SIGTERM)
        hold_lock(lock, _HANDOVER_S)
    mark.unlink(missing_ok=True)


async def exit_when_idle(context: Context, gateway: Gateway, membership: Membership) -> None:
    if not _is_on_demand():
        return
    membership.on_dismissal.append(lambda: context.stop() if membership.is_cut_off(membership.node) else None)
    limit_s = context.config[knobs.MASTER_IDLE_EXIT]
    while not await wait_for(context.stopping, max(0, limit_s - gateway.idle_s)):
        if gateway.idle_s >= limit_s:
            context.log.info("No command has used this master for %d s", limit_s)
            context.stop()


def _is_on_demand() -> bool:
    return ON_DEMAND_VARIABLE in os.environ
