"""The master daemon: it wires its parts together, starts the node, says when it is ready, and stops it."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from functools import partial

from ...classad import ClassAd
from ...classad.vocabulary import AdType
from ...config import Config, knobs
from ...config.home import read_roles
from ...protocol.commands.collector import AdChanges, QueryAds, WatchAds
from ...protocol.commands.diagnosis import Diagnose
from ...protocol.commands.inquiries import SearchLogs
from ...protocol.commands.master import (
    AwaitReady,
    DescribeNode,
    Manner,
    NodeDescribed,
    NodeReady,
    Reach,
    ReadLog,
)
from ...protocol.commands.metrics import ReportFigures
from ...protocol.errors import Cause, Dismissed, PeerError, Refused, Unreachable
from ...protocol.host import make_private
from ...protocol.identity import Role, Service
from ...protocol.net.network import Network
from ...protocol.rpc.connection import Incoming
from ...protocol.wire.codec import decode
from ..core.jobs.resources import offered, total
from ..core.platform.world import Launch, LogSettings
from ..core.pool.collector_client import CollectorClient, daemon_ad
from ..core.pool.manager_address import manager_addresses
from ..core.pool.serving import load_policy, public_dispatcher, serve_locally, serve_network
from ..core.runtime.context import CannotRun, Context, wait_for
from ..core.storage.keys import KEYS_FOLDER
from . import console
from .central.agent import CentralAgent
from .doctor.checks import Doctor
from .gateway import Gateway, exit_when_idle
from .logs import read_log, search_logs
from .membership.reimage_detection import report_start
from .membership.roles import DAEMONS, chosen_services, found_pool, node_roles
from .membership.upkeep import RevocationBackup, keep_token_current
from .network import chosen_interface
from .supervision.daemon_set import STOP_MARGIN_S, DaemonSet, MetricsHandler
from .supervision.handlers import ControlHandlers
from .supervision.upgrader import Upgrader
from .systemd import UNIT_TIMEOUT_S, Systemd
from .upgrade.versions import Versions
from .wake_on_lan import send_wake_packets

_STATUS_GAP_S = 1.0
_SLOW_STOP_S = 3.0
_READY_CHECK_S = 10.0


def log_settings(config: Config) -> LogSettings:
    return LogSettings(
        str(config[knobs.LOG]), config[knobs.MAX_DEFAULT_LOG], config[knobs.MAX_NUM_DEFAULT_LOG]
    )


def master_launch(config: Config, network: Network, *, is_joining: bool = False) -> Launch:
    """Joining listens on no adapter, so it needs none. The start that follows waits for the right one."""
    is_personal = read_roles(config.home) is None
    interface = chosen_interface(config, network, is_personal=is_personal or is_joining)
    return Launch(Service.MASTER, str(config.home), log_settings(config), interface, is_personal)


class Master:
    def __init__(
        self,
        context: Context,
        say: Callable[[str], None],
        systemd: Systemd | None = None,
        versions: Versions | None = None,
        *,
        is_restarted: bool = False,
        how_to_stop: str = "Ctrl-C",
    ) -> None:
        self._context, self._say, self._how_to_stop = context, say, how_to_stop
        self._systemd = systemd or Systemd({})
        self._roles = node_roles(context.home)
        self._services = chosen_services(context.config, self._roles)
        load_policy(context)  # Before anything is written.
        self._prepare_folders()
        found_pool(context)
        self._link = CollectorClient(context, self._refused)
        self._revocations = RevocationBackup(context, self._link)
        owner = f"{context.world.account}@{self._link.membership.claims.domain}"
        self._dispatcher = public_dispatcher(context, owner)
        self._daemons = DaemonSet(context, self._services, self._on_fault)
        versions = versions or Versions()
        self._control = ControlHandlers(
            context, self._link, self._daemons, self._systemd, versions, self._await_own_ads
        )
        self._upgrader = Upgrader(context, self._daemons, self._control, versions, self._link.changed)
        self._ready = asyncio.Event()
        self._slots: list[ClassAd] = []
        self._failure: str | None = None
        self._has_left = False
        # Whoever started it is there to read why it stops. After a restart, it has to stay reachable.
        self._is_attended = not is_restarted

    async def run(self) -> None:
        context = self._context
        console.log_config_warnings(context, self._link.membership.claims)
        context.on_hangup = self._control.hang_up
        context.spawn(self._daemons.run(), "daemons")
        context.spawn(self._upgrader.run(), "upgrades")
        context.spawn(self._stop_fast_on_request(), "hurry")
        central = CentralAgent(context, self._link, self._daemons, self._control, self._own_slots)
        context.spawn(central.run(), "central")
        try:
            await self._serve()
            context.spawn(self._announce_when_ready(), "announce")
            if self._systemd.is_listening:
                context.spawn(self._systemd.feed_watchdog(), "watchdog")
                context.spawn(self._keep_systemd_informed(), "systemd")
            await context.stopping.wait()
            if not context.restarts and not self._failure:  # After a failure too, the master may start again.
                self._systemd.stopping(STOP_MARGIN_S + sum(map(self._daemons.stop_timeout_s, self._services)))
        finally:
            context.stopping.set()
            await self._stop()
        if self._failure:
            raise CannotRun(self._failure)

    def _prepare_folders(self) -> None:
        context = self._context
        try:
            for path in make_private(context.home / KEYS_FOLDER):
                context.log.warning("Other users had access to %s; it is private again", path)
            if context.is_shared:
                make_passable = context.world.folders.make_passable
                make_passable(context.home, "PYCONDOR_HOME")
                make_passable(context.home / "run", "PYCONDOR_HOME")
                make_passable(context.config[knobs.LOG], "LOG")
                if Service.SCHEDD in self._services:
                    make_passable(context.config[knobs.SPOOL], "SPOOL")
        except OSError as error:
            raise CannotRun(f"Cannot use {error.filename}: {error.strerror}.") from None

    async def _serve(self) -> None:
        context, link, dispatcher = self._context, self._link, self._dispatcher
        claims = link.membership.claims
        gateway = Gateway(link, context.endpoint)
        dispatcher.add(QueryAds, gateway.query_ads)
        dispatcher.add(Reach, gateway.reach)
        dispatcher.add(Diagnose, Doctor(context, link.peers.introduce).diagnose)
        dispatcher.add(SearchLogs, partial(search_logs, context))
        dispatcher.add(ReadLog, partial(read_log, context))
        dispatcher.add(ReportFigures, MetricsHandler(context, self._daemons).report)
        dispatcher.add(AwaitReady, self._await_ready)
        dispatcher.add(DescribeNode, self._describe)
        self._control.serve(dispatcher)
        context.spawn(keep_token_current(context, link), "rekey")
        context.spawn(self._revocations.run(), "revocations")
        context.spawn(report_start(context, link), "report start")
        await serve_locally(context, claims, dispatcher)
        if Role.USER in self._roles:
            link.advertise(None)
            context.spawn(exit_when_idle(context, gateway, link.membership), "idle exit")
            return
        address = await serve_network(context, link.membership.verify_ticket, dispatcher)
        ad = daemon_ad(context, AdType.MASTER, claims.host, address)
        if not context.launch.is_personal:
            context.spawn(send_wake_packets(context, link), "waking")
        ad["IsSubmitNode"] = Service.SCHEDD in self._services
        ad["IsExecuteNode"] = Service.STARTD in self._services
        key = AdType.MASTER, claims.host
        link.advertise(lambda: {} if self._has_left else {key: self._upgrader.with_state(ad)}, address.port)

    def _refused(self, refusal: Refused) -> None:
        fault = f"The manager refuses this node: {refusal}."
        if refusal.cause is Cause.DUPLICATE:
            # Even with jobs running: they now go to its copy, which it would also fight at the broker.
            self._failure = self._failure or fault
            self._context.stop()
        elif isinstance(refusal, Dismissed) and refusal.is_final:
            self._on_fault(fault)
        elif refusal.cause is Cause.UNAVAILABLE:
            self._revocations.return_to_manager()

    def _on_fault(self, fault: str) -> bool:
        """Stops the master if a person is waiting for its start. Gives whether to go on trying."""
        if self._is_attended and not self._ready.is_set():
            self._failure = self._failure or fault
            self._context.stop()
        return not self._failure

    async def _stop(self) -> None:
        daemons = self._daemons
        if self._context.restarts:
            self._say("Restarting.")
            return
        if self._ready.is_set():
            self._say("Stopping. Unfinished jobs stay in the queue." if self._services else "Stopping.")
        daemons.turn_off(self._services, Manner.GRACEFUL)
        await daemons.until(lambda: not daemons.running)
        if self._link.is_connected and self._link.membership.stored.managers and not self._failure:
            self._has_left = True  # With its ad withdrawn, the node is listed as stopped, and not as absent.
            await self._link.flush()

    async def _stop_fast_on_request(self) -> None:
        await self._context.stopping.wait()
        no_grace = self._context.no_grace
        if not await wait_for(no_grace, _SLOW_STOP_S) and Service.STARTD in self._daemons.running:
            self._say("Waiting for jobs to save and exit. Ctrl-C, or `pycondor off -fast`, kills them.")
        await no_grace.wait()
        self._daemons.turn_off(self._services, Manner.FAST)

    async def _keep_systemd_informed(self) -> None:
        """Reports status and readiness. A missing manager, or a fault after a restart, fails no unit."""
        is_alone = bool(self._link.membership.stored.managers) or not self._is_attended
        await wait_for(self._ready, UNIT_TIMEOUT_S if is_alone else None)
        shown = ""
        while not self._context.stopping.is_set():
            if (status := self._daemons.status(self._link.is_connected)) != shown:
                self._systemd.tell(STATUS=status)
                shown = status
            if not self._systemd.is_ready:
                self._systemd.ready()
            await asyncio.sleep(_STATUS_GAP_S)

    async def _announce_when_ready(self) -> None:
        while not (Service.COLLECTOR in self._services and Service.COLLECTOR in self._control.off.daemons):
            # With a time limit, as a daemon that is awaited may be turned off meanwhile.
            with contextlib.suppress(PeerError, TimeoutError):
                async with asyncio.timeout(_READY_CHECK_S):
                    await self._link.collector()  # Which may say that some are to be off.
                    self._slots = await self._own_slots(self._daemons.wanted)
                break
            await asyncio.sleep(0.05)
        self._announce()

    async def _await_own_ads(self, services: Collection[Service]) -> None:
        while True:
            try:
                await self._own_slots(services)
                return
            except Unreachable:
                if Service.COLLECTOR not in services:
                    raise
            await asyncio.sleep(0.05)

    async def _own_slots(self, services: Collection[Service]) -> list[ClassAd]:
        """Waits until the collector has the ads of all these daemons, and gives this node's slots."""
        missing = {kind for service in services if (kind := DAEMONS[service][1])}
        slots = []
        with (await self._link.collector()).open(WatchAds(sorted(missing), own=True)) as watch:
            async for item in watch:
                update = decode(AdChanges, item)
                for change in update.changes:
                    ad = change.attributes
                    if ad and ad.get("NodeId") == self._link.membership.node:
                        missing.discard(change.type)
                        if change.type is AdType.MACHINE and not ad.get("DynamicSlot"):
                            slots.append(ad)
                if not missing and not update.more:
                    break
        if Service.CCB in services:
            await self._link.peers.registered.wait()
        return slots

    def _announce(self) -> None:
        """Marks the node as ready, and describes it on the terminal."""
        context, slots, claims = self._context, self._slots, self._link.membership.claims
        self._ready.set()
        sizes = {slot["Name"]: offered(slot, "TotalSlot") for slot in slots}
        size = f" with {total(sizes.values())}" if slots else ""
        context.log.info("The node is ready%s", size)
        lines = list(console.when_ready(context, claims, self._roles, size, self._how_to_stop, slots))
        notes = list(console.policy_notices(context.config, slots[0])) if slots else []
        if (off := self._control.off).is_out:
            notes.append(f"These are off until `pycondor on`: {', '.join(off.daemons)} ({off.why}).")
        for note in notes:
            context.log.info("%s", note)
        if slots and (reason := slots[0].get("DrainReason")):
            notes.append(f"It takes no jobs, as {reason}.")
        self._say("\n".join(lines + notes))

    async def _await_ready(self, request: AwaitReady, call: Incoming) -> NodeReady:
        await self._ready.wait()
        return NodeReady(self._context.world.pid, len({slot["Name"] for slot in self._slots}))

    async def _describe(self, request: DescribeNode, call: Incoming) -> NodeDescribed:
        managers = [
            str(each) for each in manager_addresses(self._context, self._link.membership.stored.managers)
        ]
        return NodeDescribed(self._link.membership.claims.host, [Service.MASTER, *self._services], managers)
