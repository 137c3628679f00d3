"""The live ads and whose they are, and the slots of machines that left without a word."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...classad import ClassAd
from ...classad.vocabulary import AdType
from ...classad.wire import to_wire
from ...config import knobs
from ...config.pilots import PILOT
from ...protocol.commands.collector import MAX_AD_BYTES, MOST_ADS_EACH, AdChange
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Peer, Role, Service
from ...protocol.net.addresses import Address
from ...protocol.rpc.connection import HEARTBEAT_S, Connection
from ...protocol.timeouts import LEAST_SILENCE_TIMEOUT_S
from ...protocol.wire.frames import pack
from ..core.runtime.context import Context, monotonic

AdKey = tuple[AdType, str]

_ADVERTISERS = {
    Service.MASTER: (AdType.MASTER, {Role.MANAGER, Role.SUBMIT, Role.EXECUTE}),
    Service.COLLECTOR: (AdType.COLLECTOR, {Role.MANAGER}),
    Service.NEGOTIATOR: (AdType.NEGOTIATOR, {Role.MANAGER}),
    Service.CCB: (None, {Role.MANAGER}),
    Service.SCHEDD: (AdType.SCHEDULER, {Role.SUBMIT}),
    Service.STARTD: (AdType.MACHINE, {Role.EXECUTE}),
}
_SWEEP_S = 2.0
_ABSENT_AFTER_S = max(LEAST_SILENCE_TIMEOUT_S, 2 * HEARTBEAT_S)


@dataclass(eq=False)
class Advertiser:
    peer: Peer
    service: Service
    address: Address  # With no host for the manager's own daemons.
    keys: dict[AdKey, int] = field(default_factory=dict)  # With the most bytes that each ad can have.


class AdStore:
    def __init__(self, on_change: Callable[[AdKey], None]) -> None:
        self.ads: dict[AdKey, ClassAd] = {}  # Replaced, never altered, so a query can keep one.
        self.advertisers: dict[Service, dict[str, Advertiser]] = {each: {} for each in Service}
        self._on_change = on_change

    def admit(self, peer: Peer, service: Service, address: Address) -> Advertiser:
        """Lets a daemon advertise, if its roles allow. One that has restarted replaces its earlier self."""
        if service not in _ADVERTISERS or peer.roles.isdisjoint(_ADVERTISERS[service][1]):
            raise Refused(Cause.DENIED, f"{peer} may not advertise as a {service}: its token lacks that role")
        if earlier := self.advertisers[service].get(peer.node):
            self.withdraw(earlier)
        advertiser = self.advertisers[service][peer.node] = Advertiser(peer, service, address)
        return advertiser

    def keys_of(self, kind: AdType | None, node: str = "") -> list[AdKey]:
        """Lists the ads of that kind and node. With no `kind`, of every kind; with no `node`, of all."""
        by_node = [self.advertisers[each] for each, (its, _) in _ADVERTISERS.items() if kind in (None, its)]
        if node:
            return [key for each in by_node if node in each for key in each[node].keys]
        return [key for each in by_node for advertiser in each.values() for key in advertiser.keys]

    def is_current(self, advertiser: Advertiser) -> bool:
        return self.advertisers[advertiser.service].get(advertiser.peer.node) is advertiser

    def withdraw(self, advertiser: Advertiser) -> None:
        if self.is_current(advertiser):
            del self.advertisers[advertiser.service][advertiser.peer.node]
            for key in advertiser.keys:
                del self.ads[key]
                self._on_change(key)

    def move_dates(self, step_s: int) -> None:
        """Moves the ads' dates when the manager's clock is set, as they also give each node's skew."""
        for key, ad in list(self.ads.items()):
            self.ads[key] = moved = ad.copy()
            moved["LastHeardFrom"] += step_s
            self._on_change(key)

    def apply(
        self, advertiser: Advertiser, change: AdChange, now: float, its_now: float | None = None
    ) -> None:
        key, peer = (change.type, change.name), advertiser.peer
        if change.type is not _ADVERTISERS[advertiser.service][0]:
            raise Refused(Cause.DENIED, f"{peer} may not advertise a {change.type} as a {advertiser.service}")
        if change.name.rpartition("@")[2] != peer.host or (key in self.ads and key not in advertiser.keys):
            raise Refused(Cause.DENIED, f"{peer} may not advertise {change.name:.100}: that is not its name")
        if change.attributes is None:
            self.ads.pop(key, None)
            advertiser.keys.pop(key, None)
        else:
            ad = change.applied_to(self.ads.get(key))
            ad.update(MyType=change.type, Name=change.name, LastHeardFrom=int(now))
            ad["MyCurrentTime"] = int(its_now if its_now and 0 < its_now < 2**40 else now)
            ad.update(NodeId=peer.node, AuthenticatedIdentity=peer.user, Machine=peer.host)
            if advertiser.address.host and advertiser.address.port:
                ad["MyAddress"] = str(advertiser.address)
            advertiser.keys[key] = _checked_size(advertiser, key, ad, change.attributes)
            self.ads[key] = ad
        self._on_change(key)


def _checked_size(advertiser: Advertiser, key: AdKey, ad: ClassAd, added: ClassAd) -> int:
    """Bounds the ad's size, or raises Refused. It is measured only if its changes may take it too far."""
    size = advertiser.keys.get(key, MAX_AD_BYTES) + len(pack(to_wire(added)))
    if size > MAX_AD_BYTES and (size := len(pack(to_wire(ad)))) > MAX_AD_BYTES:
        raise Refused(
            Cause.DENIED,
            f"the ad of {key[1]:.100} has {size} bytes; the limit is {MAX_AD_BYTES}. Shorten STARTD_ATTRS",
        )
    if key not in advertiser.keys and len(advertiser.keys) >= MOST_ADS_EACH:
        raise Refused(Cause.DENIED, f"{advertiser.peer} may advertise at most {MOST_ADS_EACH} slots")
    return size


class _Departure(NamedTuple):
    heard_at: float
    slots: list[ClassAd]


class AbsentMachines:
    """When each machine was last heard, and the slots of those that left without a word."""

    def __init__(self, context: Context, spread_s: Callable[[bool], float]) -> None:
        """`spread_s` is told whether a machine has been here, and gives how long it may wait to return."""
        self._spread_s = spread_s
        self._context, self._started_at = context, monotonic()
        self._present: dict[str, Connection] = {}
        self._departed: dict[str, _Departure] = {}
        self._names: dict[str, str] = {}  # The departed node for each name, which a new node can take over.
        if not context.launch.is_personal:
            context.spawn(self._disconnect_silent(), "absence")

    def arrived(self, node: str, name: str, connection: Connection) -> None:
        self._present[node] = connection
        self._departed.pop(self._names.pop(name, node), None)

    def left(self, node: str, name: str, connection: Connection, slots: Iterable[ClassAd]) -> None:
        """Keeps the slots of a startd that has gone. One that stops in good order has withdrawn them."""
        if self._present.get(node) is not connection:
            return
        del self._present[node]
        silence_s = monotonic() - connection.heard_at
        marks = {"Absent": True, "LastHeardFrom": int(self._context.world.now() - silence_s)}
        whole = (slot for slot in slots if not slot.get("DynamicSlot") and PILOT not in slot)
        kept = [ClassAd({**slot, **marks}) for slot in whole]
        self._departed[node], self._names[name] = _Departure(connection.heard_at, kept), node
        if kept:
            self._context.log.info("%s is absent; it was last heard %.0f s ago", name, silence_s)

    def silence_s(self, node: str) -> float:
        """Gives how long the node has been silent, less the time that it was told to wait to reconnect."""
        known = self._present.get(node) or self._departed.get(node)
        heard_at = known.heard_at if known else self._started_at
        return max(0, monotonic() - heard_at - self._spread_s(known is not None))

    def slots(self, dismissed: set[str]) -> list[ClassAd]:
        oldest = monotonic() - self._context.config[knobs.ABSENT_EXPIRE_ADS_AFTER]
        departed = (each for node, each in self._departed.items() if node not in dismissed)
        return [slot for each in departed if each.heard_at > oldest for slot in each.slots]

    async def _disconnect_silent(self) -> None:
        while True:
            began = monotonic()
            await asyncio.sleep(_SWEEP_S)
            if monotonic() - began > 2 * _SWEEP_S:
                continue  # It is the collector that stood still, and it has yet to read what came meanwhile.
            for connection in list(self._present.values()):
                if monotonic() - connection.heard_at > _ABSENT_AFTER_S + _SWEEP_S:
                    connection.cut(f"it was silent for {_ABSENT_AFTER_S:g} s")
