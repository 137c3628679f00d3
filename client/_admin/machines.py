"""Vacating, draining and waking machines, written once for Pool and AsyncPool."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from ...classad.vocabulary import AdType
from ...protocol.commands.machine import AskDrain, CancelDrain, Drain, Vacate
from ...protocol.commands.master import DescribeNode, NodeDescribed
from ...protocol.commands.outages import Change, ChangeOutage, OutageChanged, Pace
from ...protocol.commands.power import WakeMachines, asleep_advice
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Role, Service
from .._admin_results import NodeResult
from .._errors import PoolError, RefusedError
from .._jobs.operations import list_ads, list_outages
from .._jobs.selection import Constraint, as_list
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.gather import gather
from .._rpc.transport import Channel

Names = Iterable[str] | None
# Given a channel to the startd, and the slot that was named, if any.
_Operation = Callable[[Channel, str], Awaitable[NodeResult]]
# Given the machine's name, and why its startd was not reached. Raises PoolError.
_IfAway = Callable[[str, PoolError], Awaitable[NodeResult]]
_EMPTY_CHECK_S = 0.5
_EXIT_CHECKS = 4
_OLD_DRAIN = (
    "it runs pycondor 0.1.0, where a drain evicts the jobs at once and cannot be waited for. "
    "Use `pycondor off -peaceful -startd MACHINE`, or `drain -quick` to evict them."
)


async def vacate(
    node: LocalNode, names: Names, constraint: Constraint | None, fast: bool
) -> list[NodeResult]:
    async def operation(startd: Channel, slot: str) -> NodeResult:
        return NodeResult(node="", state="vacated", jobs=(await startd.call(Vacate(slot, fast))).jobs)

    return await _on_each(node, names, constraint, operation, by_slot=True)


async def drain(
    node: LocalNode,
    names: Names,
    constraint: Constraint | None,
    manner: str,
    reason: str,
    resume: bool,
    wait: bool,
) -> list[NodeResult]:
    async def operation(startd: Channel, slot: str) -> NodeResult:
        is_old = await _is_old(startd)
        if is_old and (manner == Pace.GRACEFUL or wait):
            raise RefusedError(_OLD_DRAIN)
        affected = await startd.call(request)
        if is_old:
            affected.warnings.append("It runs pycondor 0.1.0, so a restart ends the drain.")
        return NodeResult(node="", state="draining", jobs=affected.jobs, warnings=tuple(affected.warnings))

    async def if_away(machine: str, failure: PoolError) -> NodeResult:
        changed = await leave_with_manager(
            node, ChangeOutage(machine, Change.DRAIN, reason, request.pace), failure
        )
        if not changed.daemons:
            raise failure
        if wait and changed.may_run_jobs:
            raise PoolError(
                "it is not responding, so jobs may still be running there. The manager keeps the drain."
            )
        return NodeResult(node="", state="drained" if wait else "draining", is_away=True)

    if manner not in [*Pace]:
        raise ValueError(f"there is no manner {manner!r:.40}. Choose from {', '.join(Pace)}")
    request = Drain(Pace(manner), reason, resume)
    # A machine that is away is empty, or cannot say when it is, so there is no drain to end by itself.
    results = await _on_each(node, names, constraint, operation, None if resume else if_away)
    if not wait:
        return results
    # Only now, so that no machine goes on taking jobs while others are waited for.
    return await gather(node.transport, partial(_await_empty, node, resumes=resume), results)


async def _is_old(startd: Channel) -> bool:
    """Whether it is of version 0.1.0. Any other refusal is left for the drain itself to meet."""
    try:
        await startd.call(AskDrain())
    except Refused as refusal:
        return refusal.cause is Cause.UNKNOWN
    return False


async def _await_empty(node: LocalNode, result: NodeResult, *, resumes: bool) -> NodeResult:
    if result.state != "draining":
        return result
    try:
        with (
            as_pool_errors(Service.STARTD, "The drain stands. Run the command again to go on waiting."),
            closing(await _connect(node, await _describe(node), result.node)) as startd,
        ):
            while (state := await startd.call(AskDrain())).is_drained and not state.is_empty:
                await node.transport.sleep(_EMPTY_CHECK_S)
    except PoolError as error:
        if await _has_turned_off(node, result.node):
            return replace(result, state="drained")
        return replace(result, state="failed", error=str(error))
    if not state.is_drained and not resumes:
        return replace(result, state="failed", error="its drain has been cancelled.")
    return replace(result, state="drained")


async def _has_turned_off(node: LocalNode, machine: str) -> bool:
    """After `off`, a startd exits with its last job. The manager may learn that a moment after we do."""
    with suppress(PoolError):
        for _ in range(_EXIT_CHECKS):
            await node.transport.sleep(_EMPTY_CHECK_S)
            for ad in await list_outages(node, 'State == "Off" && regexp("startd", Daemons)'):
                if ad["Machine"].lower() == machine:
                    return bool(ad["Responding"])
    return False


async def cancel_drain(node: LocalNode, names: Names, constraint: Constraint | None) -> list[NodeResult]:
    async def operation(startd: Channel, slot: str) -> NodeResult:
        cancelled = await startd.call(CancelDrain())
        closed = [f"It still takes no jobs: {cancelled.still_closed}."] if cancelled.still_closed else []
        return NodeResult(node="", state="on", warnings=(*closed, *cancelled.warnings))

    async def if_away(machine: str, failure: PoolError) -> NodeResult:
        changed = await leave_with_manager(node, ChangeOutage(machine, Change.CANCEL_DRAIN), failure)
        if not changed.daemons:
            raise failure
        return NodeResult(node="", state="on", is_away=True, warnings=tuple(changed.warnings))

    return await _on_each(node, names, constraint, operation, if_away)


async def sleeping(node: LocalNode) -> list[str]:
    slots = await list_ads(node, AdType.MACHINE, 'State == "Offline"', ["Machine"], None)
    return sorted({str(slot["Machine"]) for slot in slots})


async def wake(node: LocalNode, machines: Iterable[str] | None) -> list[NodeResult]:
    if not is_manager(node):
        raise PoolError("machines are woken by the pool's manager, and this node is not it. Run it there.")
    names = None if machines is None else as_list(machines)
    wakings = await node.call(Service.COLLECTOR, WakeMachines(names))
    return [
        NodeResult(node=each.machine, state="failed" if each.error else "waking", error=each.error)
        for each in wakings.machines
    ]


async def _describe(node: LocalNode) -> NodeDescribed:
    return await node.call(Service.MASTER, DescribeNode())


async def _connect(node: LocalNode, own: NodeDescribed, machine: str) -> Channel:
    """To the machine's startd. Raises PoolError."""
    with as_pool_errors(Service.STARTD):
        if machine != own.name.lower():
            return await node.reach(Service.STARTD, machine)
        if Service.STARTD not in own.daemons:
            raise RefusedError("this node runs no jobs. Name a machine that `pycondor status` lists.")
        return await node.connect(Service.STARTD)  # It needs no collector.


async def _on_each(
    node: LocalNode,
    names: Names,
    constraint: Constraint | None,
    operation: _Operation,
    if_away: _IfAway | None = None,
    *,
    by_slot: bool = False,
) -> list[NodeResult]:
    """With `if_away`, every machine means those that sleep or are down too."""
    own = await _describe(node)

    async def reach(slot: str, machine: str) -> NodeResult:
        try:
            if machine in asleep:
                raise PoolError(asleep_advice(machine))
            startd = await _connect(node, own, machine)
        except PoolError as failure:
            if not if_away:
                raise
            return await if_away(machine, failure)
        with as_pool_errors(Service.STARTD), closing(startd):
            return await operation(startd, slot)

    async def carry_out(name: str) -> NodeResult:
        slot, _, machine = name.rpartition("@")
        try:
            return replace(await reach(slot, machine), node=name)
        except PoolError as error:
            return NodeResult(node=name, state="failed", error=str(error))

    asleep: list[str] = []
    if names is None and constraint is None:
        return [await carry_out(own.name.lower())]
    targets, asleep = await _targets(node, names, constraint), await sleeping(node)
    if names is None and not if_away:
        targets = [name for name in targets if name.rpartition("@")[2] not in asleep]
    elif names is None and str(constraint).lower() == "true" and is_manager(node):
        targets = sorted(
            {*targets, *(ad["Name"].lower() for ad in await list_outages(node, "IsExecuteNode"))}
        )
    targets = targets if by_slot else [name.rpartition("@")[2] for name in targets]
    return await gather(node.transport, carry_out, list(dict.fromkeys(targets)))


async def _targets(node: LocalNode, names: Names, constraint: Constraint | None) -> list[str]:
    """Machines or slots. A name that fits no machine, or several, is left for the collector to refuse."""
    wanted = [] if names is None else [name.strip().lower() for name in as_list(names)]
    if not all(name.rpartition("@")[2] for name in wanted):
        raise ValueError("a machine's name is empty. `pycondor status` lists them")
    if any(name.startswith("@") for name in wanted):
        raise ValueError("a slot's name is empty. For the whole machine, leave out the @")
    slots = await list_ads(node, AdType.MACHINE, constraint, ["Name", "Machine"], None)
    machines = sorted({str(slot["Machine"]).lower() for slot in slots})
    if names is None and str(constraint).lower() == "true":
        return machines

    def in_full(name: str) -> str:
        slot, at, host = name.rpartition("@")
        fitting = [each for each in machines if each.partition(".")[0] == host]
        return slot + at + fitting[0] if len(fitting) == 1 and host not in machines else name

    wanted = list(map(in_full, wanted))
    if constraint is None:
        return wanted
    matching = sorted(str(slot["Name"]).lower() for slot in slots)
    return [name for name in matching if names is None or {name, name.rpartition("@")[2]} & set(wanted)]


def is_manager(node: LocalNode) -> bool:
    return not node.has_role or Role.MANAGER in node.roles


async def leave_with_manager(node: LocalNode, order: ChangeOutage, failure: PoolError) -> OutageChanged:
    """Has the manager keep an order for a node that cannot be reached.

    `failure` is why the node was not reached. It is raised if the manager does not take the order.
    """
    try:
        if is_manager(node):
            return await node.call(Service.COLLECTOR, order)
        is_away = any(ad["Name"].lower() == order.name.lower() for ad in await list_outages(node))
    except PoolError:
        raise failure from None
    if is_away:
        raise PoolError(
            "it is off or out of touch. Give this order on the manager, which keeps it for the node."
        )
    raise failure
