"""The doctor's calls on other daemons.

It looks up the manager and tries its ports. Then it finds each peer's route, policy and clock.
"""

import asyncio
import contextlib
import dataclasses
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....classad import ClassAd, Expr
from ....classad.vocabulary import AdType
from ....classad.wire import from_wire
from ....protocol.auth.tokens import Claims, Credential
from ....protocol.commands.broker import Introduce, Introduced
from ....protocol.commands.collector import Locate, Located, QueryAds
from ....protocol.commands.diagnosis import (
    AccessTold,
    AskAccess,
    AskAccessBack,
    Check,
    Diagnosis,
    Observation,
    Status,
)
from ....protocol.errors import Cause, Dismissed, PeerError, Refused, Unreachable
from ....protocol.identity import Access, Role, Service
from ....protocol.net.addresses import Address
from ....protocol.net.happy_eyeballs import AllFailed, race
from ....protocol.rpc.connection import Connection
from ....protocol.rpc.endpoint import describe
from ....protocol.rpc.routing import Callee, Router, Way
from ...core.jobs.attributes import text
from ...core.pool.clock_skew import surely_ahead_s
from ...core.runtime.context import Context
from ...host.system import advice
from ..network import is_ip

_LOOKUP_S = 5.0
_CONNECT_S = 3.5  # Three tries, as TCP paces them.
_HANDSHAKE_S = 5.0
_PORTS = {Service.COLLECTOR: ("collector", "COLLECTOR_PORT"), Service.CCB: ("broker", "CCB_PORT")}
ANSWER_S = 5.0
MOST_PEERS = 64
NOTABLE_SKEW_S = 10.0
SET_THE_CLOCK = f"Turn on time synchronisation on whichever is wrong: {advice.TO_SET_CLOCK}."
_NEXT_WAY_DELAY_S = 1.0  # Longer than a daemon's, so that a slow way is not taken for a closed one.
_MOST_SHOWN = 5
_CALL_BACK_S = 30.0  # For a schedd to try each way to this node.
_WAYS = {
    Way.DIRECT: "Direct",
    Way.REVERSED: "Reversed (they dial this node)",
    Way.RELAYED: "Relayed (through the broker)",
}
_KINDS = {Service.STARTD: (AdType.MACHINE, "execute"), Service.SCHEDD: (AdType.SCHEDULER, "submit")}

AskBroker = Callable[[Introduce], Awaitable[Introduced]]


class PortProbe(NamedTuple):
    """What came of trying one address: a connection, the right daemon's refusal, or a fault and its fix."""

    address: Address
    connection: Connection | None = None
    refusal: Refused | None = None
    fault: str = ""
    fix: str = ""


async def look_up(diagnosis: Diagnosis, addresses: list[Address]) -> list[Address]:
    """Looks up the manager's names, and gives the addresses that can be dialled."""
    names = list(dict.fromkeys(each.host for each in addresses if not is_ip(each.host)))
    answers = dict(zip(names, await asyncio.gather(*map(_resolve, names)), strict=True))
    usable = [each for each in addresses if each.host not in answers or answers[each.host][0]]
    told = "; ".join(words for _, words in answers.values())
    if not usable:
        fix = (
            f"Correct the name in DNS or {advice.HOSTS_FILE}, "
            "or set CONDOR_HOST here to the manager's address."
        )
        diagnosis.fail(Check.NAME, f"{told}.", fix)
    elif any(is_known for is_known, _ in answers.values()):
        diagnosis.ok(Check.NAME, f"{told}.")
    else:
        diagnosis.ok(Check.NAME, f"The manager is known by its address{told and f', though {told}'}.")
    return usable


async def _resolve(name: str) -> tuple[bool, str]:
    try:
        async with asyncio.timeout(_LOOKUP_S):
            answers = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return False, f"{name} cannot be looked up: {describe(error)}"
    return True, f"{name} is {', '.join(dict.fromkeys(str(each[4][0]) for each in answers))}"


async def try_port(
    diagnosis: Diagnosis, context: Context, service: Service, addresses: list[Address], credential: Credential
) -> PortProbe | None:
    """Gives the best of the addresses at which that daemon answers."""
    tasks = [asyncio.create_task(_probe_port(context, service, each, credential)) for each in addresses]
    try:
        for next_probe in asyncio.as_completed(tasks):
            if (await next_probe).connection:
                break
        probes = [task.result() for task in tasks if task.done()]
    finally:
        for task in tasks:
            task.cancel()
    best = min(probes, key=lambda probe: (not probe.connection, not probe.refusal))
    if best.fault:
        fixes = dict.fromkeys(each.fix for each in probes)
        diagnosis.fail(Check.PORT, " ".join(each.fault for each in probes), " ".join(fixes))
        return None
    diagnosis.ok(Check.PORT, f"The {_PORTS[service][0]} answers at {best.address}.")
    return best


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _probe_port(
    context: Context, service: Service, address: Address, credential: Credential
) -> PortProbe:
    try:
        async with asyncio.timeout(_CONNECT_S):
            await context.world.network.connect(address, _HangUp())
    except OSError as error:
        return _closed_port(service, address, error)
    try:
        async with asyncio.timeout(_HANDSHAKE_S):
            return PortProbe(address, await context.endpoint.connect(address, service, credential))
    except (PeerError, TimeoutError) as error:
        if isinstance(error, Refused) and not str(error).startswith("this is the "):
            return PortProbe(address, refusal=error)
        name, knob = _PORTS[service]
        fault = f"What listens at {address} is not pycondor's {name} ({str(error) or 'it says nothing'})."
        fix = f"Stop that program, or make what forwards the port agree with the manager's {knob}."
        if service is Service.COLLECTOR:
            fix = f"Put the manager's name and {knob} in CONDOR_HOST, or stop that program."
        return PortProbe(address, fault=fault, fix=fix)


def _closed_port(service: Service, address: Address, error: OSError) -> PortProbe:
    name, port = _PORTS[service][0], address.port
    if isinstance(error, TimeoutError):
        fault = f"Nothing answers at {address}, the {name}'s port: packets are being dropped."
        fix = f"Open TCP port {port} in the firewalls on the way, and check that the manager is on."
    elif isinstance(error, ConnectionRefusedError):
        fault = f"The connection to {address}, the {name}'s port, is refused."
        fix = f"Have the manager's firewall accept TCP port {port}, and any NAT before it forward that."
        if service is Service.COLLECTOR:  # The broker is known to be running.
            fix = f"Start pycondor-master on the manager, or have its firewall accept TCP port {port}."
    else:
        fault = f"{address}, the {name}'s port, cannot be reached: {describe(error)}."
        fix = f"Check this machine's network, CONDOR_HOST, and that no firewall rejects TCP port {port}."
    return PortProbe(address, fault=fault, fix=fix)


@dataclass
class _PeerProbe:
    service: Service
    machine: str
    node: str
    way: Way | None = None
    fault: Observation | None = None
    skew_s: float = 0.0
    cannot_claim: Observation | None = None  # Why this schedd cannot use this node's slots.


def callee_of(
    context: Context, claims: Claims, collector: Connection, service: Service, at: Located
) -> Callee:
    is_here = at.node == claims.token_id
    host = context.launch.interface.own_host if is_here else at.host or collector.far_ip
    return Callee(service, at.node, Address(host, at.port), at.ticket, is_here)


async def ask_access(context: Context, daemon: Connection) -> tuple[AccessTold, float]:
    """Asks a daemon what it allows this caller. Also gives how far its clock is surely ahead."""
    before = context.world.now()
    told = await daemon.call(AskAccess(), ANSWER_S)
    return told, surely_ahead_s(told.now, before, context.world.now())


async def query_ads(collector: Connection, request: QueryAds) -> list[ClassAd]:
    async with asyncio.timeout(2 * ANSWER_S):
        with collector.open(request) as call:
            return [from_wire(wire) async for batch in call for wire in batch]


def shown_skew(ahead_s: float) -> str:
    size_s = abs(ahead_s)
    unit_s, unit = (3600, "h") if size_s >= 7200 else (60, "min") if size_s >= 120 else (1, "s")
    return f"{size_s / unit_s:.0f} {unit} {'ahead of' if ahead_s > 0 else 'behind'}"


class PeerProbes:
    def __init__(
        self, context: Context, claims: Claims, roles: list[Role], collector: Connection, broker: AskBroker
    ) -> None:
        self._context, self._claims, self._roles, self._collector = context, claims, roles, collector
        self._router = Router(context.endpoint, broker, context.log)

    async def run(
        self, diagnosis: Diagnosis, machines: list[str], user: Locate, *, has_startd: bool
    ) -> list[str]:
        """Gives the execute nodes that were tried.

        `user` asks for a ticket in the name of whoever is running the doctor.
        """
        probes = await self._choose(diagnosis, machines)
        await asyncio.gather(*(self._probe(each, user) for each in probes))
        if has_startd:
            schedds = [each for each in probes if each.service is Service.SCHEDD]
            await self._have_schedds_call_back(diagnosis, schedds)
        for service in _KINDS:
            for way, words in _WAYS.items():
                if names := [each.machine for each in probes if each.way is way and each.service is service]:
                    diagnosis.ok(Check.ROUTE, f"{words}: the {service} on {_listed(names)}.")
        for check in (Check.ROUTE, Check.AUTHORISATION):
            faults = [
                (each.fault, each.machine) for each in probes if each.fault and each.fault.check is check
            ]
            faults.sort(key=lambda pair: pair[0].status is not Status.FAILED)
            diagnosis.observations += [fault for fault, _ in faults[:_MOST_SHOWN]]
            if rest := faults[_MOST_SHOWN:]:
                more = f"Likewise {_listed([machine for _, machine in rest])}."
                diagnosis.observations.append(Observation(check, rest[0][0].status, more, "As above."))
        sound = (each for each in probes if each.way and not each.fault and not each.cannot_claim)
        if admitting := sorted({each.machine for each in sound}):
            diagnosis.ok(Check.AUTHORISATION, f"The daemons on {_listed(admitting)} allow what is needed.")
        skewed = {each.machine: each.skew_s for each in probes if abs(each.skew_s) >= NOTABLE_SKEW_S}
        if skewed:
            told = _listed([f"{name} ({shown_skew(skew_s)} this node)" for name, skew_s in skewed.items()])
            diagnosis.warn(Check.CLOCK, f"The clock differs on {told}.", SET_THE_CLOCK)
        return [each.node for each in probes if each.service is Service.STARTD]

    async def _have_schedds_call_back(self, diagnosis: Diagnosis, schedds: list[_PeerProbe]) -> None:
        """Checks that schedds can reach this startd.

        Shutting out some may be meant, so only all is a fault.
        """
        own = self._claims.token_id
        await asyncio.gather(*(self._call_back(each) for each in schedds if each.way or each.node == own))
        faults = [each.cannot_claim for each in schedds if each.cannot_claim]
        status = Status.FAILED if len(faults) == len(schedds) else Status.WARNING
        for fault in faults[:_MOST_SHOWN]:
            diagnosis.observations.append(Observation(fault.check, status, fault.detail, fault.fix))

    async def _call_back(self, schedd: _PeerProbe) -> None:
        try:
            connection = await self._connect(schedd, Locate(Service.SCHEDD, schedd.node))
            with contextlib.closing(connection):
                told = await connection.call(AskAccessBack(), _CALL_BACK_S)
        except PeerError as error:
            if isinstance(error, Refused) and error.cause is Cause.UNKNOWN:
                return  # The submit node has yet to be upgraded.
            detail = f"The schedd on {schedd.machine} cannot reach this node's startd: {error}."
            fix = f"Run `pycondor doctor {self._claims.host}` on {schedd.machine}."
            schedd.cannot_claim = Observation(Check.ROUTE, Status.FAILED, detail, fix)
        else:
            schedd.cannot_claim = told.judge([Access.DAEMON], Service.STARTD, self._claims.host)

    async def _choose(self, diagnosis: Diagnosis, machines: list[str]) -> list[_PeerProbe]:
        services = [Service.STARTD] if Role.SUBMIT in self._roles else []
        if not services or Role.MANAGER in self._roles or Role.EXECUTE in self._roles:
            services.append(Service.SCHEDD)
        probes, asleep = [], await _report_offline(diagnosis, self._collector, machines)
        for service in services:
            probes += (present := await self._list(service))
            if not present and not machines and not (asleep and service is Service.STARTD):
                role = _KINDS[service][1]
                fix = f"Start one, or add a node with `pycondor token create --role {role}`."
                diagnosis.warn(Check.ROUTE, f"The pool has no {service}, so no job can run.", fix)
        if machines:
            wanted = {name.lower().rpartition("@")[2] for name in machines}
            probes = [each for each in probes if wanted & _names(each)]
            for name in sorted(wanted.difference(asleep, *map(_names, probes)))[:_MOST_SHOWN]:
                fix = "Check the name with `pycondor status -any`, or run `pycondor doctor` there."
                diagnosis.fail(Check.ROUTE, f"The pool has no {' or '.join(services)} on {name!r:.80}.", fix)
        if len(probes) > MOST_PEERS:
            detail = f"Only {MOST_PEERS} of {len(probes)} peers were tried; name any other."
            diagnosis.skip(Check.ROUTE, detail)
            probes = self._context.world.random.sample(probes, MOST_PEERS)
        return sorted(probes, key=lambda each: each.machine)

    async def _list(self, service: Service) -> list[_PeerProbe]:
        awake = Expr.parse("DynamicSlot =!= true && Offline =!= true")
        request = QueryAds(_KINDS[service][0], awake, ["NodeId", "Machine"])
        ads = await query_ads(self._collector, request)
        machines = {text(ad, "NodeId"): text(ad, "Machine") for ad in ads}
        return [_PeerProbe(service, machine, node) for node, machine in machines.items()]

    async def _probe(self, probe: _PeerProbe, user: Locate) -> None:
        service, roles = probe.service, self._roles
        try:
            if service is Service.STARTD or Role.MANAGER in roles:
                told = await self._ask(probe, Locate(service, probe.node))
                needed = Access.DAEMON if service is Service.STARTD else Access.NEGOTIATOR
                probe.fault = told.judge([needed], service, probe.machine)
            # The command asks this node's own schedd itself, as a local user.
            if service is Service.SCHEDD and not probe.fault and probe.node != self._claims.token_id:
                request = dataclasses.replace(user, node=probe.node)
                told = await self._ask(probe, request)
                may_submit = Role.USER in roles or Role.MANAGER in roles
                probe.fault = told.judge([Access.READ, *[Access.WRITE] * may_submit], service, probe.machine)
                if probe.fault and Role.USER not in roles:  # This node does its work without that.
                    probe.fault.status = Status.WARNING
        except PeerError as error:
            fix = (
                f"Run `pycondor doctor` on {probe.machine}. Both nodes need the manager's broker port, "
                "unless one can reach the other's ports, which LOWPORT and HIGHPORT confine."
            )
            detail = f"No way to the {service} on {probe.machine}: {error}."
            probe.way, probe.fault = None, Observation(Check.ROUTE, Status.FAILED, detail, fix)

    async def _ask(self, probe: _PeerProbe, locate: Locate) -> AccessTold:
        with contextlib.closing(await self._connect(probe, locate)) as connection:
            told, probe.skew_s = await ask_access(self._context, connection)
        return told

    async def _connect(self, probe: _PeerProbe, locate: Locate) -> Connection:
        """Connects by the way that has worked before, or else by the first that does, which it notes."""
        located = await self._collector.call(locate, ANSWER_S)
        callee = callee_of(self._context, self._claims, self._collector, probe.service, located)
        ways = [Way.DIRECT] if callee.is_here else [probe.way] if probe.way else list(Way)
        attempts = [partial(self._router.connect_by, way, callee) for way in ways]
        try:
            index, connection = await race(attempts, _NEXT_WAY_DELAY_S, PeerError, decisive=Dismissed)
        except AllFailed as lost:
            causes = (f"{way}: {error}" for way, error in zip(ways, lost.errors, strict=True))
            raise Unreachable("; ".join(causes)) from None
        probe.way = ways[index]
        return connection


def _names(probe: _PeerProbe) -> set[str]:
    return {probe.machine.lower(), probe.machine.lower().partition(".")[0]}


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_SHOWN} more" if len(names) > _MOST_SHOWN else ""
    return ", ".join(names[:_MOST_SHOWN]) + more


async def _report_offline(diagnosis: Diagnosis, collector: Connection, machines: list[str]) -> set[str]:
    """Reports which of `machines`, or of all, are asleep. Gives their names, in full and in short."""
    request = QueryAds(AdType.MACHINE, Expr.parse('State == "Offline"'), ["Machine", "WakeError"])
    ads = await query_ads(collector, request)
    wanted = {name.lower().rpartition("@")[2] for name in machines}
    errors = {
        name: text(ad, "WakeError")
        for ad in ads
        if (name := text(ad, "Machine")) and (not wanted or wanted & {name, name.partition(".")[0]})
    }
    for name in sorted(name for name in errors if errors[name])[:_MOST_SHOWN]:
        fix = f"Switch it on, or try `pycondor wake {name}` on the manager."
        diagnosis.warn(Check.ROUTE, f"{name} is asleep, and {errors[name]}.", fix)
    if errors:
        diagnosis.skip(Check.ROUTE, f"{len(errors)} machine(s) are asleep, such as {min(errors)}.")
    return {*errors, *(name.partition(".")[0] for name in errors)}
