"""The collector daemon: it wires its parts together, and serves the commands for ads and tickets."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterable
from dataclasses import dataclass, field, replace

from ...classad import ClassAd
from ...classad.sharing import changes
from ...classad.vocabulary import AdType
from ...config import knobs
from ...protocol.auth.tokens import Kind, sign
from ...protocol.commands.collector import (
    AD_COUNT,
    ADS_PER_MESSAGE,
    AdChange,
    AdChanges,
    Advertise,
    AskSilence,
    Locate,
    Located,
    QueryAds,
    Silences,
    WatchAds,
)
from ...protocol.commands.membership import TokenEntry
from ...protocol.commands.outages import Outages
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Peer, Role, Service
from ...protocol.net.addresses import Address
from ...protocol.rpc.connection import Connection, Incoming
from ...protocol.util.files import write_whole
from ...protocol.wire.codec import encode
from ...protocol.wire.command import Done
from ..core.jobs import run_as_owner
from ..core.pool.collector_client import daemon_ad
from ..core.pool.manager_address import condor_host
from ..core.pool.outages import why_out
from ..core.pool.queries import AdSender, in_turns, satisfies
from ..core.pool.serving import public_dispatcher, serve_locally, serve_network
from ..core.runtime.context import CannotRun, Context, monotonic, wait_for
from ..core.storage import keys
from ..core.storage.losses import announce, losses_in
from .ads import AbsentMachines, AdKey, AdStore, Advertiser
from .central.handlers import CentralHandlers
from .membership.handlers import MembershipService, token_of
from .membership.revocations import RevocationService
from .membership.sessions import DaemonSessions
from .membership.tickets import find_callee, ticket_claims
from .outages import OutageAds, OutageRecords
from .power.offline_ads import OfflineAds

_BROKER_TIMEOUT_S = 3.0


@dataclass(eq=False)
class _Watcher:
    types: list[AdType]
    host: str  # Empty for every node.
    stale: dict[AdKey, None]  # Only the names wait for a slow reader, so its backlog is bounded.
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    sent: dict[AdKey, ClassAd] = field(default_factory=dict)  # Only if it takes differences.

    def difference(self, key: AdKey, ad: ClassAd | None) -> AdChange:
        """Gives what the watcher lacks of the ad, and counts that as sent."""
        earlier = self.sent.pop(key, None)
        if ad is None:
            return AdChange(*key)
        self.sent[key] = ad
        return AdChange(*key, *changes(earlier, ad)) if earlier else AdChange(*key, ad)


class Collector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._claims = claims = keys.read_membership(context.home).claims
        self._port = 0  # Known once it listens.
        self._advertisers: dict[Connection, Advertiser] = {}
        self._watchers: dict[_Watcher, None] = {}
        self._ad_store = AdStore(self._tell_watchers)
        sessions = DaemonSessions(context, self._outages_of)
        self._membership = membership = MembershipService(context, claims, sessions, lambda: self._port)
        self._revocations = RevocationService(context, membership, claims)
        self._absent = AbsentMachines(context, membership.spread_s)
        self._outages = OutageRecords(
            context, membership.registry, claims, self._may_run_jobs, self._outage_changed
        )
        self._offline_ads = OfflineAds(context, membership.dismissed, self._why_out, self._tell_watchers)
        self._outage_ads = OutageAds(
            context, self._outages, self._ad_store, self._offline_ads, membership.spread_s
        )
        self._between_turns = asyncio.Lock()  # Shared by all queries and watchers.
        self._has_broker = asyncio.Event()
        self._dispatcher = public_dispatcher(context)
        context.metrics.sources.append(lambda: {"ads": len(self._ad_store.ads)})

    async def run(self) -> None:
        context, dispatcher = self._context, self._dispatcher
        dispatcher.add(Advertise, self._advertise)
        dispatcher.add(QueryAds, self._query)
        dispatcher.add(WatchAds, self._watch)
        dispatcher.add(AskSilence, self._tell_silence)
        dispatcher.add(Locate, self._locate)
        context.world.clock.follow(self._ad_store.move_dates)
        self._membership.serve(dispatcher)
        self._revocations.serve(dispatcher)
        self._offline_ads.serve(dispatcher)
        self._outages.serve(dispatcher)
        central = CentralHandlers(context, self._membership, self._claims, self._offline_ads.is_asleep)
        central.serve(dispatcher)
        for loss in losses_in(context.home / keys.KEYS_FOLDER):
            announce(context, loss)
        address = await self._listen()
        self._port = address.port
        await serve_locally(context, self._claims, dispatcher)
        own = Address(context.launch.interface.own_host, address.port)
        if keys.read_collector_address(context.home) != own:  # So that a full disk prevents no restart.
            write_whole(context.home / keys.COLLECTOR_ADDRESS_FILE, f"{own}\n", 0o600, context.world.sync)
        ad = daemon_ad(context, AdType.COLLECTOR, self._claims.host, address)
        myself = self._ad_store.admit(self._claims.peer(), Service.COLLECTOR, address)
        self._ad_store.apply(myself, AdChange(AdType.COLLECTOR, ad["Name"], ad), context.world.now())
        context.log.info("Listening at %s", address)
        await context.stopping.wait()

    async def _listen(self) -> Address:
        context, verify = self._context, self._revocations.verify
        port = 0
        if not context.launch.is_personal:
            port = context.config[knobs.COLLECTOR_PORT]
            # Where both are set, something in between maps one port to the other.
            is_set = context.config.is_set(knobs.COLLECTOR_PORT.name)
            host = None if is_set else condor_host(context.config, port)
            port = host.port if host else port
        if not port and (last := keys.read_collector_address(context.home)):
            with contextlib.suppress(CannotRun):  # The same port if it is free, so that others find us again.
                return await serve_network(context, verify, self._dispatcher, last.port)
        return await serve_network(context, verify, self._dispatcher, port, knobs.COLLECTOR_PORT.name)

    async def _advertise(self, request: Advertise, call: Incoming) -> Done:
        """Applies a daemon's changes to its ads. They last until its connection ends."""
        peer = call.peer
        advertiser = self._advertisers.get(call.connection) or self._joined(request, call)
        if not self._ad_store.is_current(advertiser):
            raise Refused(
                Cause.DENIED, f"another {advertiser.service} has connected with the token of {peer}"
            )
        for change in request.changes:
            if change.attributes and change.attributes.get(run_as_owner.ABILITY) is True:
                self._membership.registry.mark_for_passwords(peer.node)
            self._ad_store.apply(advertiser, change, self._context.world.now(), request.now)
        if advertiser.service is Service.STARTD and any(each.attributes for each in request.changes):
            self._offline_ads.woke(peer.node, peer.host)
        return Done()

    def _joined(self, request: Advertise, call: Incoming) -> Advertiser:
        connection, peer = call.connection, call.peer
        host = "" if peer.node == self._claims.token_id else _checked_host(request)
        advertiser = self._ad_store.admit(peer, request.service, Address(host, request.port))
        self._advertisers[connection] = advertiser
        self._context.log.info("The %s of %s joined from %s", request.service, peer.host, peer.ip)
        connection.on_close(lambda: self._left(connection))
        if request.service is Service.STARTD:
            self._absent.arrived(peer.node, peer.host, connection)
        elif request.service is Service.MASTER:
            self._outages.arrived(peer.node)
        elif request.service is Service.CCB:
            self._has_broker.set()
        return advertiser

    def _left(self, connection: Connection) -> None:
        advertiser = self._advertisers.pop(connection)
        self._context.log.info("The %s of %s left", advertiser.service, advertiser.peer.host)
        if not self._ad_store.is_current(advertiser):
            return  # It has restarted, and its ads are its successor's.
        if advertiser.service is Service.STARTD:
            slots = [self._ad_store.ads[key] for key in advertiser.keys]
            self._absent.left(advertiser.peer.node, advertiser.peer.host, connection, slots)
        self._outage_ads.left(advertiser, self._context.world.now() - (monotonic() - connection.heard_at))
        self._ad_store.withdraw(advertiser)

    def _outages_of(self, node: str) -> Outages:
        return self._outages.outages_of(node)

    def _why_out(self, node: str) -> str:
        return why_out(self._outages_of(node))

    def _may_run_jobs(self, node: TokenEntry) -> bool:
        return self._outage_ads.may_run_jobs(node)

    def _outage_changed(self, node: str) -> None:
        self._membership.sessions.tell(node)
        self._offline_ads.republish(node)

    async def _tell_silence(self, request: AskSilence, call: Incoming) -> Silences:
        return Silences([self._absent.silence_s(node) for node in request.nodes])

    def _keys_of(self, kind: AdType | None, node: str = "") -> list[AdKey]:
        asleep = self._offline_ads.ads if kind in (None, AdType.MACHINE) and not node else ()
        return self._ad_store.keys_of(kind, node) + [key for key in asleep if key not in self._ad_store.ads]

    def _ad(self, key: AdKey) -> ClassAd | None:
        return self._ad_store.ads.get(key) or self._offline_ads.ads.get(key)

    def _refuse_disabled_token(self, peer: Peer) -> None:
        """Refuses a disabled user's node. It may still check in, to take new keys and work once enabled."""
        if peer.node:
            self._membership.users.check(token_of(peer).user)

    async def _query(self, request: QueryAds, call: Incoming) -> Done:
        self._refuse_disabled_token(call.peer)
        now = self._context.world.now()
        if request.absent:
            ads = self._absent_ads(request.type, now)
        elif request.type is AdType.OUTAGE:
            ads = self._outage_ads.ads()
        else:
            ads = list(filter(None, map(self._ad, self._keys_of(request.type))))
        found = (
            ad async for ad in in_turns(ads, self._between_turns) if satisfies(ad, request.constraint, now)
        )
        if request.tallied:
            summary = await count_alike(found, request.projection or [])
            found = (ad async for ad in in_turns(summary, self._between_turns))
        sender = AdSender(call, None if request.tallied else request.projection, request.limit, now)
        while not sender.is_full and (ad := await anext(found, None)) is not None:
            await sender.add(ad)
        await sender.flush()
        return Done()

    def _absent_ads(self, kind: AdType | None, now: float) -> list[ClassAd]:
        if kind in (None, AdType.MACHINE):
            return self._absent.slots(self._membership.dismissed())
        if kind is not AdType.SCHEDULER:
            return []
        masters = self._ad_store.advertisers[Service.MASTER].values()
        joined = self._membership.registry.names_with(Role.SUBMIT, now)
        absent = joined - {each.peer.host.lower() for each in masters}
        return [ClassAd({"MyType": AdType.SCHEDULER, "Name": name}) for name in sorted(absent)]

    async def _watch(self, request: WatchAds, call: Incoming) -> Done:
        """Sends the ads that are asked for, and then each one again when it changes."""
        node, host = "", ""
        if request.own:
            node, host = call.peer.node or self._claims.token_id, call.peer.host
        else:
            self._refuse_disabled_token(call.peer)
        first = (key for kind in dict.fromkeys(request.types) for key in self._keys_of(kind, node))
        watcher = _Watcher(request.types, host, dict.fromkeys(first))
        self._watchers[watcher] = None
        try:
            while True:
                watcher.changed.clear()
                current = [(key, self._ad(key)) for key in watcher.stale]
                watcher.stale = {}
                starts = range(0, len(current) or 1, ADS_PER_MESSAGE)
                async for start in in_turns(starts, self._between_turns):
                    end = start + ADS_PER_MESSAGE
                    news = [
                        watcher.difference(key, ad) if request.takes_differences else AdChange(*key, ad)
                        for key, ad in current[start:end]
                    ]
                    await call.send(encode(AdChanges(news, end < len(current), request.takes_differences)))
                await watcher.changed.wait()
        finally:
            del self._watchers[watcher]

    def _tell_watchers(self, key: AdKey) -> None:
        host = key[1].rpartition("@")[2]
        for watcher in self._watchers:
            if key[0] in watcher.types and watcher.host in ("", host):
                watcher.stale[key] = None
                watcher.changed.set()

    async def _locate(self, request: Locate, call: Incoming) -> Located:
        """Gives a daemon's address, and a ticket with which the caller can connect to it."""
        if request.service is Service.COLLECTOR:
            raise Refused(Cause.INVALID, "the collector takes tokens, not tickets")
        if request.service is Service.CCB:  # It starts when everyone else does.
            await wait_for(self._has_broker, _BROKER_TIMEOUT_S)
        now = self._context.world.now()
        try:
            callee = find_callee(self._ad_store, self._membership.registry, request, now)
        except Refused:
            if request.service in (Service.MASTER, Service.STARTD):
                self._offline_ads.refuse_if_asleep(request.name)
            raise
        claims = ticket_claims(token_of(call.peer), token_of(callee.peer), request, now)
        if request.service is Service.CCB:  # Which leads nowhere without another ticket.
            claims = replace(claims, subnets=" ".join(self._membership.subnets_of(call.peer)))
        else:
            self._membership.users.check(claims.user)
        ticket = sign(Kind.TICKET, self._membership.secret_of(callee.peer), claims)
        return Located(callee.peer.node, callee.peer.host, *callee.address, ticket)


def _checked_host(request: Advertise) -> str:
    try:
        return Address.parse(str(Address(request.host, request.port or 1))).host
    except ValueError as error:
        raise Refused(Cause.INVALID, str(error)) from None


async def count_alike(ads: AsyncIterable[ClassAd], names: list[str]) -> list[ClassAd]:
    """Gives one ad, with a count, for all that agree in `names`. A summary then need not carry every slot."""
    counts: Counter[tuple[str | None, ...]] = Counter()
    async for ad in ads:
        counts[tuple([value if type(value := ad.evaluate(name)) is str else None for name in names])] += 1
    rows = (zip((*names, AD_COUNT), (*texts, count), strict=True) for texts, count in counts.items())
    return [ClassAd({name: value for name, value in row if value is not None}) for row in rows]
