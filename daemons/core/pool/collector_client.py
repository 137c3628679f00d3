"""A daemon's place in the pool: its connection to the collector, and its ads."""

import asyncio
import contextlib
from collections.abc import Callable

from ....classad import ClassAd, sharing
from ....classad.vocabulary import AdType
from ....config.version import CONDOR_VERSION, VERSION, condor_platform
from ....protocol.commands.collector import ADS_PER_MESSAGE, AdChange, Advertise
from ....protocol.commands.membership import CheckIn, PoolNews
from ....protocol.errors import Dismissed, PeerError, Refused, Unreachable
from ....protocol.identity import Service
from ....protocol.net.addresses import Address
from ....protocol.rpc.connection import Connection
from ....protocol.timeouts import COLLECTOR_RETRY_S
from ....protocol.wire.codec import decode
from ..runtime.context import Backoff, Context, monotonic, wait_for
from .connections import watch_own_address
from .manager_address import dial_collector
from .membership import Membership
from .peers import Peers

_ROUTINE_GAP_S = 0.1
_COLLECTOR_TIMEOUT_S = 5.0
_SLOW_START_S = 30.0
_QUIET_OUTAGE_S = 5.0  # The collector starts with us, and restarts in less than this.
_AFTER_REFUSAL_S = 3.0
_FLUSH_TIMEOUT_S = 1.0

Ads = dict[tuple[AdType, str], ClassAd]


def daemon_ad(context: Context, kind: AdType, host: str, address: Address | None = None) -> ClassAd:
    ad = ClassAd({"MyType": kind, "Name": host, "Machine": host, "PycondorVersion": VERSION})
    ad["CondorVersion"], ad["CondorPlatform"] = CONDOR_VERSION, condor_platform()
    ad["DaemonStartTime"] = int(context.world.now())
    if address:
        ad["MyAddress"] = str(address)
    return ad


def differences(sent: Ads, current: Ads) -> list[AdChange]:
    changes = [AdChange(kind, name) for kind, name in sent if (kind, name) not in current]
    for (kind, name), ad in current.items():
        old = sent.get((kind, name))
        if old is None:
            changes.append(AdChange(kind, name, ad))
        elif old is not ad and any(found := sharing.changes(old, ad)):
            changes.append(AdChange(kind, name, *found))
    return changes


class CollectorClient:
    def __init__(self, context: Context, on_refusal: Callable[[Refused], None] | None = None) -> None:
        self.membership = Membership(context)
        self.peers = Peers(context, self)
        self.manager_ip = ""
        self.connected_at = 0.0
        self._flushes: list[asyncio.Event] = []
        self._on_refusal = on_refusal
        self._context = context
        self._collector: Connection | None = None
        self.fault = "it has yet to answer"  # Why the collector was last out of reach.
        self._connected, self._changed, self._urgent = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self._connected.is_set()

    def advertise(self, ads: Callable[[], Ads] | None, port: int = 0) -> None:
        """`ads` is asked again after each `changed`, and must not alter an ad that it has given.

        Without it the daemon checks in, but cannot be found: that is a user's own machine.
        """
        context = self._context
        context.spawn(self._stay_connected(ads, port), "collector link")
        # In a personal pool nobody needs the broker, and the master only checks that it is there.
        needs_broker = not context.launch.is_personal or context.launch.service is Service.MASTER
        if needs_broker and context.launch.service is not Service.CCB:
            context.spawn(self.peers.stay_registered(), "broker link")
        if self.membership.stored.managers:
            context.spawn(watch_own_address(context), "own address")

    def changed(self, *, urgent: bool = False) -> None:
        """Has the daemon's ads sent again. Routine changes are batched, and urgent ones leave at once."""
        self._changed.set()
        if urgent:
            self._urgent.set()

    async def flush(self) -> None:
        """Waits a moment for the collector to have the ads as they are now."""
        self._flushes.append(done := asyncio.Event())
        self.changed(urgent=True)
        await wait_for(done, _FLUSH_TIMEOUT_S)

    def reconnect(self, reason: str) -> None:
        """For when the collector may have given up on the connection, which would only fall silent."""
        if self._collector:
            self._collector.cut(reason)

    async def collector(self, timeout_s: float | None = _COLLECTOR_TIMEOUT_S) -> Connection:
        if not await wait_for(self._connected, timeout_s) or not self._collector:
            raise Unreachable(f"this node is out of touch with the collector: {self.fault}")
        return self._collector

    async def connect(self, service: Service, node: str) -> Connection:
        return await self.peers.connect(service, node)

    async def _stay_connected(self, ads: Callable[[], Ads] | None, port: int) -> None:
        context, backoff = self._context, Backoff(0.02, COLLECTOR_RETRY_S)
        # A manager's own collector may be slow to start, as under a virus scanner.
        down_since, warned_of = monotonic() + (0 if self.membership.stored.managers else _SLOW_START_S), ""
        while True:
            try:
                self.membership.reload()
                membership = self.membership.stored
                connection = await dial_collector(context, membership.managers, membership.token)
                with contextlib.closing(connection):
                    await self._check_in(connection)
                    await self._keep_advertised(connection, ads, port)
            except PeerError as error:
                was_connected, self.fault = self._connected.is_set(), str(error)
                self._connected.clear()
                if context.stopping.is_set():
                    return
                if was_connected:
                    context.log.info("Lost the collector: %s", error)
                    down_since, warned_of = monotonic(), ""
                    backoff.reset()
                if isinstance(error, Refused):
                    self._refused(error, is_news=warned_of != self.fault)
                    warned_of = self.fault
                    await asyncio.sleep(_AFTER_REFUSAL_S * context.world.random.uniform(0.5, 1.5))
                elif not warned_of and monotonic() - down_since > _QUIET_OUTAGE_S:
                    context.log.warning("No collector, and still trying: %s", error)
                    warned_of = self.fault
            await asyncio.sleep(self.membership.pause_before_return_s(backoff))

    def _refused(self, refusal: Refused, *, is_news: bool) -> None:
        if self._on_refusal:
            self._on_refusal(refusal)
        if is_news and not self._context.stopping.is_set():
            self._context.log.warning("The collector refuses this node: %s", refusal)
        if isinstance(refusal, Dismissed) and refusal.is_final:
            self.membership.dismiss([self.membership.node])

    async def _check_in(self, connection: Connection) -> None:
        async def follow_news() -> None:
            with contextlib.suppress(PeerError), contextlib.closing(connection):
                async for item in news:
                    self.membership.apply_news(decode(PoolNews, item))

        news = connection.open(CheckIn(self._context.world.instance(self._context.home)))
        self.membership.apply_news(decode(PoolNews, await news.receive()))
        self.manager_ip = connection.far_ip
        self._context.spawn(follow_news(), "pool news")

    async def _keep_advertised(
        self, connection: Connection, ads: Callable[[], Ads] | None, port: int
    ) -> None:
        connection.on_close(lambda: self.changed(urgent=True))
        launch = self._context.launch
        host = launch.interface.host or connection.own_ip
        sent: Ads = {}
        while not connection.error:
            self._changed.clear()
            self._urgent.clear()
            flushes, self._flushes = self._flushes, []
            if ads:
                current = ads()
                changes, sent = differences(sent, current), current
                for start in range(0, len(changes) or not self.is_connected, ADS_PER_MESSAGE):
                    batch = changes[start : start + ADS_PER_MESSAGE]
                    await connection.call(
                        Advertise(launch.service, host, port, batch, self._context.world.now())
                    )
            for done in flushes:
                done.set()
            if not self.is_connected:
                self._context.log.info("Connected to %s", connection.label)
                self._collector, self.connected_at = connection, monotonic()
                self._connected.set()
            await wait_for(self._urgent, _ROUTINE_GAP_S)
            await self._changed.wait()
        raise connection.error
