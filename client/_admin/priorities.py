"""Users' priorities, written once for Pool and AsyncPool."""

import math

from ...classad import ClassAd
from ...protocol.commands.inquiries import QueryPriorities, SetPriority
from ...protocol.identity import Service
from .._jobs.operations import collect
from .._rpc.connect import LocalNode


async def priorities(node: LocalNode) -> list[ClassAd]:
    return await collect(node, Service.NEGOTIATOR, QueryPriorities())


async def set_priority(
    node: LocalNode, user: str | None, factor: float | None, real_priority: float | None, reset_usage: bool
) -> str:
    if user == "" or (factor is None and real_priority is None and not reset_usage):
        raise ValueError("name a user, and give factor, real_priority or reset_usage")
    if not all(math.isfinite(each or 0) for each in (factor, real_priority)):
        raise ValueError("factor and real_priority are finite numbers")
    request = SetPriority(user or "", factor, real_priority, reset_usage)
    return (await node.call(Service.NEGOTIATOR, request)).name
