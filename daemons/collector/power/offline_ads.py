"""The machines that sleep: their slots, kept through restarts, and the waking of them."""

import asyncio
import contextlib
import ipaddress
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ....classad import ClassAd, ClassAdSyntaxError
from ....classad.vocabulary import AdType
from ....config import knobs
from ....config.errors import closest
from ....protocol.commands.collector import AdChange
from ....protocol.commands.power import (
    GoOffline,
    WakeForJobs,
    WakeMachines,
    WakeOrder,
    Waking,
    Wakings,
    asleep_advice,
)
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.identity import Service
from ....protocol.net.addresses import Address
from ....protocol.rpc.connection import Incoming
from ....protocol.rpc.dispatch import Dispatcher
from ....protocol.wire.codec import decode
from ....protocol.wire.command import Done
from ...core.jobs.attributes import number, text
from ...core.platform.world import SleepState
from ...core.runtime.context import Backoff, CannotRun, Context, monotonic, wait_for
from ...core.storage.state_files import Damaged, read_stored, write_stored
from ..ads import AdKey, AdStore
from .subnets import Lan, Subnets, lan_of

FOLDER = "offline"
_RESEND_S = 10.0
_WAKE_TIMEOUT_S = 300.0  # Enough to boot.
_AFTER_NO_ANSWER_S = (900.0, 86400.0)
_AGEING_S = 60.0
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_LOADS = ("LoadAvg", "CondorLoadAvg", "TotalLoadAvg", "TotalCondorLoadAvg")
_MINUTES_A_DAY = 24 * 60
_FIRST_STAY_S = 3600
_MOST_DOUBLINGS = 5


@dataclass
class _OfflineRecord:
    """What is stored."""

    host: str
    since: float
    mac: str
    subnet: str
    behind: str
    slots: list[str]


@dataclass(eq=False)
class _OfflineMachine:
    node: str
    record: _OfflineRecord
    slots: list[ClassAd]
    waking: asyncio.Task[None] | None = None
    is_wanted_by_a_job: bool = False
    failures: int = 0
    unanswered_until: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(*_AFTER_NO_ANSWER_S))
    published: object = None

    @property
    def lan(self) -> Lan:
        return Lan(self.record.subnet, self.record.behind)


def aged(slot: ClassAd, slept_s: float) -> ClassAd:
    """Gives the slot as it would be if it woke now, for a START that reads the clock or the idle time."""
    later = slot.copy()
    later.update(dict.fromkeys(_LOADS, 0.0))
    if "IdleTimeError" not in slot:
        later.update({name: int(number(slot, name) + slept_s) for name in ("KeyboardIdle", "ConsoleIdle")})
    days, minute = divmod(int(number(slot, "ClockMin") + slept_s // 60), _MINUTES_A_DAY)
    later.update(ClockMin=minute, ClockDay=int(number(slot, "ClockDay") + days) % 7)
    return later


class OfflineAds:
    def __init__(
        self,
        context: Context,
        dismissed: Callable[[], set[str]],
        why_out: Callable[[str], str],
        on_change: Callable[[AdKey], None],
    ) -> None:
        self.ads: dict[AdKey, ClassAd] = {}
        self._why_out = why_out  # A node that is out is not woken for jobs.
        self._context, self._dismissed, self._on_change = context, dismissed, on_change
        self._machines: dict[str, _OfflineMachine] = {}
        self._nodes: dict[str, str] = {}  # By host name, which a new node can take over.
        self._stale, self._storing = asyncio.Event(), asyncio.Lock()
        self._wake_backoff = WakeBackoff()
        self._subnets = Subnets(self.is_asleep, self._stale.set)
        for path in sorted((context.home / FOLDER).glob("*.json")):
            self._load(path)

    def serve(self, dispatcher: Dispatcher) -> None:
        self._subnets.serve(dispatcher)
        dispatcher.add(GoOffline, self._go_offline)
        dispatcher.add(WakeForJobs, self._wake_for_jobs)
        dispatcher.add(WakeMachines, self._wake_machines)
        self._context.world.clock.follow(self._move_dates)
        self._context.spawn(self._refresh_forever(), "offline ads")

    def is_asleep(self, node: str) -> bool:
        return node in self._machines

    def slot_of(self, node: str) -> ClassAd | None:
        """One of the slots of a machine that sleeps."""
        machine = self._machines.get(node)
        return self.ads.get((AdType.MACHINE, machine.slots[0]["Name"])) if machine else None

    def republish(self, node: str) -> None:
        if machine := self._machines.get(node):
            self._publish(machine)

    def woke(self, node: str, host: str) -> None:
        for each in {node, self._nodes.get(host, node)} & self._machines.keys():
            self._context.log.info("%s is awake", host)
            if (machine := self._machines[each]).is_wanted_by_a_job:
                self._wake_backoff.woke(each, machine.slots, monotonic())
            self._forget(machine)

    def refuse_if_asleep(self, name: str) -> None:
        if len(hosts := self._hosts_called(name)) == 1:
            raise Refused(Cause.UNKNOWN, asleep_advice(hosts[0]))

    def _hosts_called(self, name: str) -> list[str]:
        name = name.rpartition("@")[2].lower()
        if name in self._nodes:
            return [name]
        return [each for each in self._nodes if each.partition(".")[0] == name]

    def _load(self, path: Path) -> None:
        try:
            record = decode(_OfflineRecord, read_stored(path))
            slots = [ClassAd.parse(each) for each in record.slots]
            if slots and all(text(slot, "Name") and text(slot, "NodeId") == path.stem for slot in slots):
                self._add(_OfflineMachine(path.stem, record, slots))
                return
        except (Damaged, PeerError, ClassAdSyntaxError):
            pass
        except CannotRun as error:
            self._context.log.warning("%s Until then, that machine has to be woken by hand.", error)
            return
        self._context.log.warning("%s is damaged. Delete it, and wake that machine by hand.", path)

    async def _go_offline(self, request: GoOffline, call: Incoming) -> Done:
        context, peer, adapter = self._context, call.peer, request.adapter
        lan, slots = lan_of(adapter, peer), self._stamped(request, call)
        if not _MAC.fullmatch(adapter.mac) or request.state not in [*SleepState] or not slots:
            raise Refused(Cause.INVALID, "that is no hardware address, state of sleep or list of slots")
        if objection := self._wake_backoff.objection_to_sleep(peer.node, slots, monotonic()):
            raise Refused(Cause.DECLINED, objection)
        needed = {lan} | self._subnets.lans_of(peer.node) & {each.lan for each in self._machines.values()}
        if alone := sorted(each for each in needed if not self._subnets.awake_on(each) - {peer.node}):
            raise Refused(
                Cause.DECLINED, f"no other node is awake on {alone[0]} to wake those that sleep there"
            )
        texts = list(map(str, slots))
        record = _OfflineRecord(peer.host, context.world.now(), adapter.mac, *lan, texts)
        machine = _OfflineMachine(peer.node, record, slots)
        self._add(machine)  # At once, so that two neighbours never count on each other.
        try:
            await self._store(peer.node)
        except OSError as error:
            self._forget(machine)
            raise Refused(
                Cause.UNAVAILABLE, f"the manager cannot write {error.filename}: {error.strerror}"
            ) from None
        context.log.info("%s goes to sleep (%s)", peer.host, SleepState(request.state).name)
        return Done()

    def _stamped(self, request: GoOffline, call: Incoming) -> list[ClassAd]:
        """Gives the request's slots as offline ads, checked and stamped as live ads are."""
        ad_store, network = AdStore(lambda key: None), ipaddress.IPv4Network(request.adapter.subnet)
        advertiser = ad_store.admit(call.peer, Service.STARTD, Address("", 0))
        for slot in request.slots:
            ad = ClassAd({**slot, "Offline": True, "State": "Offline", "HibernationState": request.state})
            ad.update(HardwareAddress=request.adapter.mac, SubnetMask=str(network.netmask))
            ad.update(dict.fromkeys(("EnteredCurrentState", "EnteredCurrentActivity"), int(request.now)))
            change = AdChange(AdType.MACHINE, text(slot, "Name"), ad)
            ad_store.apply(advertiser, change, self._context.world.now(), request.now)
        return list(ad_store.ads.values())

    def _add(self, machine: _OfflineMachine) -> None:
        for node in {machine.node, self._nodes.get(machine.record.host, "")} & self._machines.keys():
            self._forget(self._machines[node])
        self._machines[machine.node], self._nodes[machine.record.host] = machine, machine.node
        self._publish(machine)
        self._stale.set()

    def _forget(self, machine: _OfflineMachine) -> None:
        if self._machines.get(machine.node) is not machine:
            return
        del self._machines[machine.node], self._nodes[machine.record.host]
        if machine.waking:
            machine.waking.cancel()
        for slot in machine.slots:
            self.ads.pop(key := (AdType.MACHINE, slot["Name"]), None)
            self._on_change(key)
        self._stale.set()
        # If the file stays, the machine is forgotten again once it is seen.
        self._context.spawn(self._store_if_possible(machine.node), "delete offline ads")

    async def _store(self, node: str) -> None:
        world, path = self._context.world, self._context.home / FOLDER / f"{node}.json"
        async with self._storing:
            if machine := self._machines.get(node):
                await world.offload(lambda: write_stored(world, path, asdict(machine.record)))
            else:
                await world.offload(lambda: path.unlink(missing_ok=True))

    def _move_dates(self, step_s: int) -> None:
        for node, machine in self._machines.items():
            machine.record.since += step_s
            self._context.spawn(self._store_if_possible(node), "store offline ads")

    async def _store_if_possible(self, node: str) -> None:
        with contextlib.suppress(OSError):  # What is on disk matters only after a restart.
            await self._store(node)

    async def _refresh_forever(self) -> None:
        while True:
            await wait_for(self._stale, _AGEING_S if self._machines else None)
            self._stale.clear()
            if not self._machines:
                continue
            oldest = self._context.world.now() - self._context.config[knobs.OFFLINE_EXPIRE_ADS_AFTER]
            dismissed = self._dismissed()
            for machine in list(self._machines.values()):
                if machine.node in dismissed or machine.record.since < oldest:
                    self._forget(machine)
                else:
                    self._publish(machine)
            await asyncio.sleep(1)

    def _obstacle(self, machine: _OfflineMachine) -> str:
        if not self._subnets.awake_on(machine.lan):
            return f"no node is awake on {machine.lan} to wake it; switch one on"
        if monotonic() < machine.unanswered_until:
            return "it did not answer Wake-on-LAN; enable that in its firmware and for its network adapter"
        return ""

    def _publish(self, machine: _OfflineMachine) -> None:
        slept_s, obstacle = max(0, self._context.world.now() - machine.record.since), self._obstacle(machine)
        activity = "Waking" if machine.waking else "Unwakeable" if obstacle else "Asleep"
        why_out = self._why_out(machine.node)
        if machine.published != (published := (activity, obstacle, why_out, slept_s // _AGEING_S)):
            machine.published = published
            for slot in machine.slots:
                ad = self.ads[key := (AdType.MACHINE, slot["Name"])] = aged(slot, slept_s)
                ad.update(Activity=activity, WakeFailures=machine.failures)
                ad.update({"WakeError": obstacle} if obstacle else {})
                if why_out:
                    ad.update(Draining=True, DrainReason=why_out, Requirements=False)
                self._on_change(key)

    async def _wake_for_jobs(self, request: WakeForJobs, call: Incoming) -> Done:
        for machine in filter(None, map(self._machines.get, request.nodes)):
            if not self._obstacle(machine):
                machine.is_wanted_by_a_job = True
                self._wake(machine, "for a waiting job")
        return Done()

    async def _wake_machines(self, request: WakeMachines, call: Incoming) -> Wakings:
        names = sorted(self._nodes) if request.names is None else request.names
        return Wakings([self._wake_by_name(name.lower(), f"for {call.peer}") for name in names])

    def _wake_by_name(self, name: str, cause: str) -> Waking:
        if len(hosts := self._hosts_called(name)) != 1:
            fault = "several sleeping machines have that name" if hosts else "no machine of that name sleeps"
            match = hosts[0] if hosts else closest(name, self._nodes)
            remedy = (
                f"Did you mean {match}?" if match else "`pycondor status -offline` lists those that sleep."
            )
            return Waking(name, f"{fault}. {remedy}")
        machine = self._machines[self._nodes[hosts[0]]]
        machine.unanswered_until = 0
        if not (obstacle := self._obstacle(machine)):
            self._wake(machine, cause)
        return Waking(hosts[0], obstacle and f"{obstacle}.")

    def _wake(self, machine: _OfflineMachine, cause: str) -> None:
        async def resend_until_timeout() -> None:
            deadline = monotonic() + _WAKE_TIMEOUT_S
            while monotonic() < deadline:
                self._subnets.order(machine.lan, WakeOrder(record.subnet, record.mac))
                await asyncio.sleep(_RESEND_S)
            machine.waking = None
            machine.unanswered_until = monotonic() + machine.backoff.next_s()
            machine.failures += 1
            machine.is_wanted_by_a_job = False
            self._context.log.warning("%s stays asleep: %s", record.host, self._obstacle(machine))
            self._publish(machine)

        record = machine.record
        if not machine.waking:
            self._context.log.info("Waking %s, %s", record.host, cause)
            machine.waking = self._context.spawn(resend_until_timeout(), f"wake {record.host}")
            self._publish(machine)


@dataclass
class _Wakeup:
    at: float
    claims: tuple[float, float]
    useless_before: int


def _claims(slots: list[ClassAd]) -> tuple[float, float]:
    """Gives when the startd began, and how many claims it has had since."""
    return number(slots[0], "DaemonStartTime"), sum(number(slot, "SlotGeneration") for slot in slots)


class WakeBackoff:
    """Keeps a machine awake that is woken for jobs and runs none, as when waking resets START's idle time."""

    def __init__(self) -> None:
        self._latest: dict[str, _Wakeup] = {}
        self._in_a_row: dict[str, int] = {}

    def woke(self, node: str, slots: list[ClassAd], now: float) -> None:
        """`slots` are those with which it slept."""
        self._latest[node] = _Wakeup(now, _claims(slots), self._in_a_row.pop(node, 0))

    def objection_to_sleep(self, node: str, slots: list[ClassAd], now: float) -> str:
        """Says why it must stay awake. One useless wake-up is no fault: the job may have gone elsewhere."""
        waking, claims = self._latest.get(node), _claims(slots)
        if not waking or (claims[1] and claims != waking.claims):
            self._latest.pop(node, None)
            self._in_a_row.pop(node, None)
            return ""
        times = self._in_a_row[node] = waking.useless_before + 1
        stay_s = _FIRST_STAY_S * 2 ** min(times - 2, _MOST_DOUBLINGS) if times > 1 else 0
        if now >= waking.at + stay_s:
            return ""
        return f"it was woken {times} times in a row for jobs, and ran none, so it waits {stay_s / 3600:g} h"
