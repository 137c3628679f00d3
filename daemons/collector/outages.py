"""The manager's record of each node's drain, `off` and departure, and the ads that show them."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...classad import ClassAd
from ...classad.vocabulary import AdType
from ...config import knobs
from ...config.errors import suggestion
from ...protocol.auth.tokens import Claims
from ...protocol.commands.membership import TokenEntry
from ...protocol.commands.outages import (
    Change,
    ChangeOutage,
    Outage,
    OutageChanged,
    Outages,
    ReportOutages,
    plain_line,
)
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Role, Service
from ...protocol.rpc.connection import Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.timeouts import NODES_RETURN_S
from ...protocol.wire.command import Done
from ..core.jobs.attributes import number, text
from ..core.pool.outages import drained, lifted, still_drained, turned_off, turned_on
from ..core.runtime.context import Context, monotonic
from ..core.storage.migrations import check_format
from .ads import AdStore, Advertiser
from .membership.registry import Registry
from .power.offline_ads import OfflineAds
from .record_store import RecordStore, save_in_bursts

OUTAGES_FILE = "keys/outages.sqlite"
MIGRATIONS = ["CREATE TABLE nodes (id TEXT PRIMARY KEY, node BLOB NOT NULL)"]
_DAEMONS = {Role.EXECUTE: Service.STARTD, Role.SUBMIT: Service.SCHEDD}


@dataclass
class NodeRecord:
    """One node's outages. It is stored under the name, which a PC keeps even with a new identity."""

    node: str
    outages: Outages = field(default_factory=Outages)
    left_at: int = 0  # While its master is not in the pool.
    was_stopped: bool = False  # In good order.


def check_outages(home: Path) -> None:
    check_format(home / OUTAGES_FILE, MIGRATIONS)


def daemons_of(node: TokenEntry) -> list[Service]:
    return [service for role, service in _DAEMONS.items() if role in node.roles]


class OutageRecords:
    def __init__(
        self,
        context: Context,
        registry: Registry,
        manager: Claims,
        may_run_jobs: Callable[[TokenEntry], bool],
        on_change: Callable[[str], None],
    ) -> None:
        """`on_change` is given the id of a node whose drain or `off` has changed."""
        self._context, self._registry, self._on_change = context, registry, on_change
        self._may_run_jobs = may_run_jobs
        self._manager = TokenEntry(manager.token_id, manager.roles, "", 0, name=manager.host)
        if_lost = "each node reports its own again"
        self._file = RecordStore(context.world, context.home / OUTAGES_FILE, MIGRATIONS, "outages", if_lost)
        self._records = self._file.read("nodes", NodeRecord)
        self._unsaved: set[str] = set()
        self._has_unsaved = asyncio.Event()
        context.spawn(save_in_bursts(context, self._has_unsaved, self._save), "save departures")

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(ReportOutages, self._report)
        dispatcher.add(ChangeOutage, self._change)

    def nodes(self) -> list[TokenEntry]:
        """The manager, and the execute and submit nodes whose identities are valid."""
        return [self._manager, *filter(daemons_of, self._registry.valid_nodes(self._context.world.now()))]

    def of(self, node: TokenEntry) -> NodeRecord:
        record = self._records.get(node.name)
        if record and record.node != node.id:
            earlier = self._registry.entries.get(record.node)
            if not (earlier and earlier.machine and earlier.machine == node.machine):
                record = None  # Another machine has taken over a retired one's name.
        return record or NodeRecord(node.id)

    def outages_of(self, node_id: str) -> Outages:
        node = self._entry(node_id)
        return self.of(node).outages if node else Outages()

    def arrived(self, node_id: str) -> None:
        if (node := self._entry(node_id)) and node.name in self._records:
            self._note(node, NodeRecord(node.id, self.of(node).outages))

    def left(self, node_id: str, at: float, *, was_stopped: bool) -> None:
        if (node := self._entry(node_id)) and node.parent and not node.node_lifetime_s:
            self._note(node, NodeRecord(node.id, self.of(node).outages, int(at), was_stopped))

    def _entry(self, node_id: str) -> TokenEntry | None:
        if node_id == self._manager.id:
            return self._manager
        node = self._registry.entries.get(node_id)
        return node if node and node.revoked is None else None  # Its name may be another's by now.

    def _note(self, node: TokenEntry, record: NodeRecord) -> None:
        if record != self._records.get(node.name):
            self._records[node.name] = record
            self._unsaved.add(node.name)
            self._has_unsaved.set()

    def _save(self) -> None:
        self._file.write("nodes", {name: self._records[name] for name in self._unsaved})
        self._unsaved.clear()

    def _commit(self, node: TokenEntry, outages: Outages) -> None:
        """Raises Refused."""
        if outages != (earlier := self.of(node)).outages:
            record = dataclasses.replace(earlier, node=node.id, outages=outages)
            self._file.write("nodes", {node.name: record})
            self._records[node.name] = record
            self._on_change(node.id)

    async def _report(self, request: ReportOutages, call: Incoming) -> Done:
        if not (node := self._entry(call.peer.node)):
            raise Refused(Cause.DENIED, f"{call.peer} is no node's daemon")
        ours, theirs = self.of(node).outages, request.outages
        drain = theirs.drain if theirs.drain.serial > ours.drain.serial else ours.drain
        off = theirs.off if theirs.off.serial > ours.off.serial else ours.off
        self._commit(node, Outages(drain, off))
        return Done()

    async def _change(self, request: ChangeOutage, call: Incoming) -> OutageChanged:
        node, now, by = self._named(request.name), self._context.world.now(), call.peer.user
        outages = dataclasses.replace(self.of(node).outages)
        present, warnings = daemons_of(node), []
        if request.change in (Change.DRAIN, Change.CANCEL_DRAIN):
            daemons = [Service.STARTD] if Service.STARTD in present else []
        elif request.daemons and Service.MASTER not in request.daemons:
            daemons = [each for each in present if each in request.daemons]
        else:
            daemons = present
        match request.change:
            case Change.DRAIN:
                outages.drain = drained(outages.drain, now, by, request.reason, request.pace, resumes=False)
            case Change.CANCEL_DRAIN:
                outages.drain = lifted(outages.drain, now)
                if Service.STARTD in outages.off.daemons:
                    warnings = [f"It is still off ({outages.off.why}). `pycondor on` ends that."]
            case Change.OFF:
                outages.off = turned_off(outages.off, now, by, request.reason, daemons)
            case Change.ON:
                outages.off, warnings = turned_on(outages.off, now, daemons), still_drained(outages.drain)
        if daemons:
            self._commit(node, outages)
            self._context.log.info(
                "%s orders `%s` for %s, which is away", call.peer, request.change, node.name
            )
        return OutageChanged(node.name, daemons, self._may_run_jobs(node), warnings)

    def _named(self, name: str) -> TokenEntry:
        nodes, name = {each.name.lower(): each for each in self.nodes()}, name.lower()
        found = [name] if name in nodes else [each for each in nodes if each.partition(".")[0] == name]
        if len(found) > 1:
            names = ", ".join(found[:10])
            raise Refused(Cause.INVALID, f"several nodes are called {name}. Choose from {names}")
        if not found:
            remedy = suggestion(name, nodes, "`pycondor token list` shows them.")
            raise Refused(Cause.UNKNOWN, f"the pool has no node called {name!r:.80}. {remedy}")
        return nodes[found[0]]


class OutageAds:
    """The ads of `pycondor status -out`: one for each cause that keeps a node out of service."""

    def __init__(
        self,
        context: Context,
        records: OutageRecords,
        ad_store: AdStore,
        offline_ads: OfflineAds,
        spread_s: Callable[[bool], float],
    ) -> None:
        self._context = context
        self._records = records
        self._ad_store = ad_store
        self._offline_ads = offline_ads
        self._started = context.world.now()
        self._all_back_at = monotonic() + NODES_RETURN_S + spread_s(False)
        self._daemon_left_at: dict[str, dict[Service, float]] = {}  # For nodes whose masters are there.
        context.spawn(self._record_missing_nodes(), "missing nodes")

    def left(self, advertiser: Advertiser, heard_at: float) -> None:
        """Notes that a daemon has left. A master that stops in good order has withdrawn its ad."""
        node = advertiser.peer.node
        if self._context.stopping.is_set():
            return
        if advertiser.service is Service.MASTER:
            self._records.left(node, heard_at, was_stopped=not advertiser.keys)
            self._daemon_left_at.pop(node, None)
        elif node in self._ad_store.advertisers[Service.MASTER]:
            self._daemon_left_at.setdefault(node, {})[advertiser.service] = heard_at

    def ads(self) -> list[ClassAd]:
        return [ad for node in self._records.nodes() for ad in self._ads_of(node)]

    async def _record_missing_nodes(self) -> None:
        """Records the nodes that went while there was no collector to see it."""
        await asyncio.sleep(self._all_back_at - monotonic())
        for node in self._records.nodes():
            if not self._has(node, Service.MASTER) and not self._records.of(node).left_at:
                self._records.left(node.id, max(self._started, node.created), was_stopped=False)

    def _has(self, node: TokenEntry, service: Service) -> bool:
        return node.id in self._ad_store.advertisers[service]

    def _slots_of(self, node: TokenEntry) -> Iterator[ClassAd]:
        startd = self._ad_store.advertisers[Service.STARTD].get(node.id)
        return (self._ad_store.ads[key] for key in (startd.keys if startd else ()))

    def _count_jobs(self, node: TokenEntry) -> int:
        return sum("JobId" in slot for slot in self._slots_of(node))

    def may_run_jobs(self, node: TokenEntry) -> bool:
        if self._offline_ads.is_asleep(node.id):
            return False
        if self._has(node, Service.MASTER):
            return self._has(node, Service.STARTD)
        return not self._records.of(node).was_stopped

    def _ads_of(self, node: TokenEntry) -> Iterator[ClassAd]:
        def ad(state: str, reason: str, since: float, user: str = "") -> ClassAd:
            row = ClassAd({"MyType": AdType.OUTAGE, "Name": node.name, "Machine": node.name, "State": state})
            row.update(Reason=plain_line(reason), User=user, Since=int(since), Responding=is_responding)
            row.update(RunningJobs=self._count_jobs(node), IsExecuteNode=Service.STARTD in daemons_of(node))
            return row

        def ordered(state: str, outage: Outage) -> ClassAd:
            return ad(state, outage.reason, outage.since, outage.by)

        ad_store, outages = self._ad_store, self._records.of(node).outages
        is_responding = self._has(node, Service.MASTER)
        drain, off = outages.drain, outages.off
        if not is_responding and node.node_lifetime_s:
            return  # A pilot that has left is not expected back.
        master = ad_store.ads.get((AdType.MASTER, node.name))
        if master and "IsExecuteNode" not in master:
            drain, off = Outage(), Outage()  # A node of 0.1.0 obeys no order that was left for it.
        if drain.is_out:
            state = "Draining" if self._count_jobs(node) else "Drained"
            yield ordered("Failed" if drain.is_fault else state, drain)
        if off.is_out:
            row = ordered("Stopping" if any(self._has(node, each) for each in off.daemons) else "Off", off)
            row["Daemons"] = ", ".join(off.daemons)
            yield row
        is_ordered_out = drain.is_out or off.is_out
        if slot := next(self._slots_of(node), None):
            yield from (ad(*cause) for cause in _causes_in(slot, is_ordered_out=is_ordered_out))
        if is_responding and not self._offline_ads.is_asleep(node.id):
            yield from (ad(*cause) for cause in self._missing_daemons(node, off))
        elif not is_ordered_out:
            yield from (ad(*cause) for cause in self._absence(node))

    def _missing_daemons(self, node: TokenEntry, off: Outage) -> Iterator[tuple[str, str, float]]:
        master = self._ad_store.ads.get((AdType.MASTER, node.name))
        if not master or monotonic() < self._all_back_at:
            return
        for service in daemons_of(node):
            is_wanted = master.get("IsExecuteNode" if service is Service.STARTD else "IsSubmitNode") is True
            if is_wanted and service not in off.daemons and not self._has(node, service):
                since = self._daemon_left_at.get(node.id, {}).get(service, number(master, "DaemonStartTime"))
                yield "Down", f"its {service} is not running; see `pycondor logs {node.name}`", since

    def _absence(self, node: TokenEntry) -> Iterator[tuple[str, str, float]]:
        record, context = self._records.of(node), self._context
        since = record.left_at or max(self._started, node.created)
        if slot := self._offline_ads.slot_of(node.id):
            if error := text(slot, "WakeError"):
                yield "Unwakeable", error, number(slot, "LastHeardFrom")
        elif since < context.world.now() - context.config[knobs.ABSENT_EXPIRE_ADS_AFTER]:
            return
        elif record.was_stopped:
            yield "Stopped", "its master was stopped", since
        elif record.left_at or monotonic() >= self._all_back_at:
            yield "Absent", "not responding", since


def _causes_in(slot: ClassAd, *, is_ordered_out: bool) -> Iterator[tuple[str, str, float]]:
    """Yields the outages that a machine's own ads tell of, and that end by themselves."""
    if (reason := text(slot, "DrainReason")) and not is_ordered_out:
        yield "Closed", reason, number(slot, "EnteredCurrentState")
    if reason := text(slot, "QuarantineReason"):
        yield "Quarantined", reason, number(slot, "QuarantineStart")
    if since := number(slot, "DiskFullSince"):
        yield "DiskFull", "EXECUTE has no free space beyond RESERVED_DISK", since
