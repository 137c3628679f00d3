"""Turning nodes on and off, restarting and reconfiguring them, written once for Pool and AsyncPool."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from ...classad.vocabulary import AdType
from ...protocol.commands.master import (
    AwaitSettled,
    DescribeNode,
    Manner,
    Reconfigure,
    Restart,
    Settled,
    TurnOff,
    TurnOn,
)
from ...protocol.commands.outages import Change, ChangeOutage
from ...protocol.errors import Cause, PeerError, Refused, Unreachable
from ...protocol.identity import Service
from ...protocol.timeouts import MASTERS_RETURN_S
from .._admin_results import NodeResult
from .._errors import NoPoolError, PoolError, RefusedError
from .._jobs.operations import list_ads, list_outages
from .._jobs.selection import Constraint, as_list
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.gather import gather
from .._rpc.transport import Channel, DaemonSilent
from .machines import is_manager, leave_with_manager, sleeping

ACTIONS = ("on", "off", "restart", "reconfig")
DAEMONS = ("master", "collector", "negotiator", "ccb", "schedd", "startd")
_RETURN_TIMEOUT_S = 60.0
_RETURN_CHECK_S = 0.2

Order = TurnOn | TurnOff | Restart | Reconfigure


async def control(
    node: LocalNode,
    action: str,
    nodes: Iterable[str] | None,
    constraint: Constraint | None,
    daemons: Iterable[str],
    manner: str | None,
    reason: str = "",
) -> list[NodeResult]:
    order, names = _order(action, daemons, manner, reason), None if nodes is None else _names(nodes)
    # A personal pool's `off -master` takes no machine out. It is how that pool is stopped.
    if isinstance(order, TurnOff) and Service.MASTER in order.daemons and not node.has_role:
        if reason:
            raise ValueError("this only stops a personal pool, so no reason is kept. Leave it out")
        order.manner = Manner(manner or Manner.GRACEFUL)
    own = await _own_name(node)

    async def carry_out(name: str) -> NodeResult | None:
        background_call = _BackgroundCall(node, name, is_local=name == own)
        return await background_call.run(order, is_named=names is not None or constraint is None)

    if constraint is None and names in (None, [own.lower()]):
        return list(filter(None, [await carry_out(own)]))
    results, is_surely_meant = [], _is_surely_meant(own, names, constraint)
    if isinstance(order, TurnOn) and is_surely_meant and await _lacks_collector(node):
        results.append(await carry_out(own))
    collectors = await list_ads(node, AdType.COLLECTOR, None, ["Name", "DaemonStartTime"], None)
    for ad in collectors:
        if ad["Name"] == own and 0 <= (age_s := time.time() - ad["DaemonStartTime"]) < MASTERS_RETURN_S:
            await node.transport.sleep(MASTERS_RETURN_S - age_s)
    targets = await _targets(node, names, constraint)
    is_for_all = names is None and str(constraint).lower() == "true"
    if is_for_all and isinstance(order, TurnOn | TurnOff) and is_manager(node):
        targets = sorted({*targets, *(ad["Name"] for ad in await list_outages(node))})
    targets = [name for name in targets if not (results and name == own)]
    # The way to the others leads through this node and the manager, so those two go last.
    last = [name for name in dict.fromkeys([*(ad["Name"] for ad in collectors), own]) if name in targets]
    results += await gather(node.transport, carry_out, [name for name in targets if name not in last])
    results += [await carry_out(name) for name in last]
    return list(filter(None, results))


async def connect_to_master(node: LocalNode, name: str | None) -> Channel:
    """This node's needs no collector."""
    if name is None or _is_surely_meant(await _own_name(node), names := _names([name]), None):
        return await node.connect(Service.MASTER)
    return await node.reach(Service.MASTER, (await _targets(node, names, None))[0])


async def _own_name(node: LocalNode) -> str:
    return (await node.call(Service.MASTER, DescribeNode())).name


def _order(action: str, daemons: Iterable[str], manner: str | None, reason: str) -> Order:
    if manner is None:
        manner = Manner.PEACEFUL if action == "off" else Manner.GRACEFUL
    named = [name.lower() for name in as_list(daemons)]
    for kind, given, known in (
        ("action", [action], ACTIONS),
        ("daemon", named, DAEMONS),
        ("manner", [manner], [*Manner]),
    ):
        if unknown := [word for word in given if word not in known]:
            raise ValueError(f"there is no {kind} {unknown[0]!r:.40}. Choose from {', '.join(known)}")
    services = [Service(name) for name in named]
    if action == "off":
        return TurnOff(services, Manner(manner), reason)
    if reason:
        raise ValueError(f"{action} takes nothing out of service, so it keeps no reason")
    if action == "restart":
        return Restart(services, Manner(manner))
    if manner != Manner.GRACEFUL:
        raise ValueError(f"{action} stops nothing, so it cannot be {manner}")
    if action == "reconfig" and services:
        raise ValueError("a node's daemons are reconfigured together. Name none")
    return TurnOn(services) if action == "on" else Reconfigure()


def _names(nodes: Iterable[str]) -> list[str]:
    """A slot's name stands for its machine."""
    names = [name.rpartition("@")[2].strip().lower() for name in as_list(nodes)]
    if "" in names:
        raise ValueError("a node's name is empty. `pycondor status -master` lists them")
    return names


def _is_surely_meant(own: str, names: list[str] | None, constraint: Constraint | None) -> bool:
    """As far as can be told with no collector."""
    is_named = names is None or not {own.lower(), own.lower().partition(".")[0]}.isdisjoint(names)
    return is_named and (constraint is None or str(constraint).lower() == "true")


async def _lacks_collector(node: LocalNode) -> bool:
    if node.has_role and "manager" not in node.roles:
        return False
    try:
        (await node.transport.connect(node.home_name, Service.COLLECTOR)).close()
    except PeerError as error:
        return isinstance(error, Unreachable)
    return False


async def _targets(node: LocalNode, names: list[str] | None, constraint: Constraint | None) -> list[str]:
    """A name that fits no node, or several, is left for the collector to refuse."""

    async def listed(constraint: Constraint | None) -> list[str]:
        return sorted(ad["Name"] for ad in await list_ads(node, AdType.MASTER, constraint, ["Name"], None))

    if names is None:
        # A sleeper would wake with its old settings, and take jobs, so it is reported.
        asleep = await sleeping(node) if str(constraint).lower() == "true" else []
        return sorted({*await listed(constraint), *asleep})
    known = await listed(None)
    unwanted = set(known) - set(await listed(constraint)) if constraint is not None else set()

    def in_full(name: str) -> str:
        fitting = [each for each in known if each.lower() == name]
        fitting = fitting or [each for each in known if each.lower().partition(".")[0] == name]
        return fitting[0] if len(fitting) == 1 else name

    return [name for name in dict.fromkeys(map(in_full, names)) if name not in unwanted]


class _BackgroundCall:
    """One order to one node. Whatever goes wrong is part of the result."""

    def __init__(self, node: LocalNode, name: str, *, is_local: bool) -> None:
        self._node, self._name, self._is_local = node, name, is_local

    async def run(self, order: Order, *, is_named: bool) -> NodeResult | None:
        """None if the node has none of the order's daemons, and was only one of many."""
        try:
            try:
                with as_pool_errors(Service.MASTER):
                    channel = await self._connect()
            except PoolError as failure:
                if self._is_local or not isinstance(order, TurnOn | TurnOff):
                    raise
                return await self._leave_with_manager(order, failure, is_named=is_named)
            with (
                as_pool_errors(
                    Service.MASTER, "The order may have been carried out: see the node's MasterLog."
                ),
                closing(channel),
            ):
                if not isinstance(order, Reconfigure):
                    if order.daemons and not is_named:
                        present = (await channel.call(DescribeNode())).daemons
                        order = replace(order, daemons=[each for each in order.daemons if each in present])
                        if not order.daemons:
                            return None
                    return await self._switch(channel, order)
                reply = await channel.call(order)
        except PoolError as error:
            return NodeResult(node=self._name, state="failed", error=str(error))
        return NodeResult(
            node=self._name,
            state="reconfigured",
            applied=tuple(reply.applied),
            needs_restart={each.setting: each.daemon.value for each in reply.pending},
            warnings=tuple(reply.warnings),
        )

    async def _leave_with_manager(
        self, order: TurnOn | TurnOff, failure: PoolError, *, is_named: bool
    ) -> NodeResult | None:
        request = ChangeOutage(self._name, Change.ON, daemons=order.daemons)
        if isinstance(order, TurnOff):
            request.change, request.reason = Change.OFF, order.reason
        changed = await leave_with_manager(self._node, request, failure)
        if not changed.daemons:
            if is_named:
                raise failure
            return None
        return NodeResult(
            node=changed.name,
            state=request.change.value,
            daemons=tuple(service.value for service in changed.daemons),
            is_away=True,
            warnings=tuple(changed.warnings),
        )

    async def _connect(self) -> Channel:
        if self._is_local:
            return await self._node.connect(Service.MASTER)
        return await self._node.reach(Service.MASTER, self._name)

    async def _switch(self, channel: Channel, order: TurnOn | TurnOff | Restart) -> NodeResult:
        accepted = await channel.call(order)
        state, warnings = "draining", accepted.warnings
        if not accepted.awaits_jobs:
            state = {TurnOn: "on", TurnOff: "off", Restart: "restarted"}[type(order)]
            question = AwaitSettled(accepted.daemons)
            try:
                settled = await channel.call(question, next_timeout_s=lambda: None)
            except (Unreachable, Refused) as error:
                is_cut = not isinstance(error, Refused) or error.cause is Cause.UNAVAILABLE
                # The master has gone, or the broker that relayed to it.
                if not is_cut or {Service.MASTER, Service.CCB}.isdisjoint(accepted.daemons):
                    raise
                settled = Settled([]) if isinstance(order, TurnOff) else await self._await_return(question)
            else:
                # A master that has restarted or exited does not answer on this connection.
                if settled.running != ([] if isinstance(order, TurnOff) else accepted.daemons):
                    raise RefusedError("a later order overruled this one. The node's MasterLog says whose.")
            warnings = warnings + settled.warnings
        daemons = tuple(service.value for service in accepted.daemons)
        return NodeResult(node=self._name, state=state, daemons=daemons, warnings=tuple(warnings))

    async def _await_return(self, question: AwaitSettled) -> Settled:
        deadline = time.monotonic() + _RETURN_TIMEOUT_S
        while True:
            await self._node.transport.sleep(_RETURN_CHECK_S)
            is_connected = False
            try:
                with closing(await self._connect()) as channel:
                    is_connected = True
                    return await channel.call(question, next_timeout_s=lambda: None)
            except (PeerError, DaemonSilent, NoPoolError) as error:
                if is_connected and isinstance(error, Refused) and error.cause is not Cause.UNAVAILABLE:
                    raise
                if time.monotonic() > deadline:
                    raise PoolError(
                        f"the master stopped, and was not back within {_RETURN_TIMEOUT_S:g} s. "
                        "See its MasterLog, and its standard error."
                    ) from None
