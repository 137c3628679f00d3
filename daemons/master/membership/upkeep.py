"""What a master does to keep its node's place in the pool, through a new pool key or a restored manager."""

import asyncio
import contextlib
import dataclasses

from ....protocol.commands.membership import Rekey
from ....protocol.commands.revocations import FollowRevocations, ReturnRevocations
from ....protocol.errors import PeerError, Refused
from ...core.pool.collector_client import CollectorClient
from ...core.pool.manager_address import dial_collector
from ...core.runtime.context import Context, wait_for
from ...core.storage import keys

_REKEY_RETRY_S = 10.0
_FOLLOW_RETRY_S = 1.0
_RETURN_TIMEOUT_S = 30.0


async def keep_token_current(context: Context, link: CollectorClient) -> None:
    """After the pool key is rotated, has the node's token signed with the new one."""
    membership, heard = link.membership, asyncio.Event()
    membership.on_news.append(lambda news: heard.set())
    retry_s = None
    while True:
        await wait_for(heard, retry_s)
        heard.clear()
        retry_s = None
        if not membership.news or membership.news.key_ids[-1:] == [membership.claims.key_id]:
            continue
        try:
            collector = await link.collector()
            rekeyed = dataclasses.replace(membership.stored, token=(await collector.call(Rekey())).token)
            keys.write_membership(context.world, context.home, rekeyed)
        except (PeerError, OSError) as error:
            log = context.log.warning if isinstance(error, OSError) else context.log.info
            log("Cannot take the new pool key yet: %s", error)
            retry_s = _REKEY_RETRY_S
            continue
        context.log.info("The node's token is now signed with the pool key %s", rekeyed.claims.key_id)
        collector.close()  # Checking in with it tells the collector that the old one can go.


class RevocationBackup:
    """Keeps the manager's sealed list of revocations, and returns it if the manager is restored."""

    def __init__(self, context: Context, link: CollectorClient) -> None:
        self._context, self._link = context, link
        self._sealed = b""
        self._returning: asyncio.Task[None] | None = None

    @property
    def _is_needed(self) -> bool:
        """Whether this node keeps a list. The manager's would be lost with it; pilots and laptops leave."""
        membership = self._link.membership
        return bool(membership.stored.managers) and not (membership.claims.expires or membership.claims.user)

    async def run(self) -> None:
        while self._is_needed:
            with contextlib.suppress(PeerError):
                collector = await self._link.collector(None)
                # A manager of an earlier version refuses, and is asked again when it has restarted.
                with contextlib.suppress(Refused), collector.open(FollowRevocations()) as call:
                    async for item in call:
                        self._sealed = item if isinstance(item, bytes) else self._sealed
                await collector.closed()
            await asyncio.sleep(_FOLLOW_RETRY_S)

    def return_to_manager(self) -> None:
        if self._is_needed and (not self._returning or self._returning.done()):
            self._returning = self._context.spawn(self._return(), "return revocations")

    async def _return(self) -> None:
        """Sends the list to the manager. If that fails, the node is turned away again, and tries again."""
        membership = self._link.membership.stored
        with contextlib.suppress(PeerError):
            collector = await dial_collector(self._context, membership.managers, membership.token)
            with contextlib.closing(collector):
                await collector.call(ReturnRevocations(self._sealed), _RETURN_TIMEOUT_S)
