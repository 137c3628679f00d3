"""Adding up what the submit nodes have recorded, written once for Pool and AsyncPool."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from ...config import knobs
from ...protocol.commands.usage import MonthsUsage, QueryUsage
from ...protocol.identity import Service
from ...protocol.wire.codec import decode
from .._admin_results import Usage, UsageReport
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .._rpc.gather import gather
from .operations import submit_nodes
from .selection import as_list

KEYS = ("month", "group", "user", "schedd")
_HOUR_MS = 3_600_000


async def usage(
    node: LocalNode,
    users: Iterable[str],
    groups: Iterable[str],
    since: str | None,
    until: str | None,
    by: Iterable[str],
) -> UsageReport:
    users, groups, by = map(as_list, (users, groups, by))
    if unknown := [key for key in by if key not in KEYS]:
        raise ValueError(f"usage is added up by month, group, user or schedd; not by {unknown[0]!r:.40}")
    request = QueryUsage(_month(since, "01"), _month(until, "12"))
    if request.since and request.until and request.since > request.until:
        raise ValueError(f"{request.since} is after {request.until}. Swap them")
    answers, missing = await _gather(node, request)
    sums: defaultdict[tuple[str | None, ...], list[MonthsUsage]] = defaultdict(list)
    for schedd, rows in answers.items():
        for row in (row for row in rows if _is_chosen(row, users, groups)):
            names = zip(KEYS, (row.month, row.group, row.user, schedd), strict=True)
            sums[tuple(name if key in by else None for key, name in names)].append(row)
    ordered = sorted(sums, key=lambda names: [name or "" for name in names])
    return UsageReport(
        rows=[_total(names, sums[names]) for names in ordered], schedds=sorted(answers), missing=missing
    )


def _month(text: str | None, of_year: str) -> str | None:
    if text is None:
        return None
    if not (written := re.fullmatch(r"([0-9]{4})(?:-(0?[1-9]|1[0-2]))?", text.strip())):
        raise ValueError(f"{text!r:.40} is no month. Write one as 2027-01, or a year as 2027")
    return f"{written[1]}-{written[2] or of_year:0>2}"


def _is_chosen(row: MonthsUsage, users: list[str], groups: list[str]) -> bool:
    names = (row.user.lower(), row.user.rpartition("@")[0].lower())
    is_user = not users or any(user.lower() in names for user in users)
    return is_user and (not groups or any(f"{row.group}.".startswith(f"{each.lower()}.") for each in groups))


def _total(names: tuple[str | None, ...], rows: list[MonthsUsage]) -> Usage:
    month, group, user, schedd = names
    hours = {
        f"{kind}_hours": sum(getattr(row, f"{kind}_ms") for row in rows) / _HOUR_MS
        for kind in ("core", "cpu", "gpu", "wasted_core", "wasted_gpu")
    }
    return Usage(
        month=month, group=group, user=user, schedd=schedd, runs=sum(row.runs for row in rows), **hours
    )


async def _gather(
    node: LocalNode, request: QueryUsage
) -> tuple[dict[str, list[MonthsUsage]], dict[str, str]]:
    if node.schedd or not node.has_role:
        return dict([await _ask(node, request)]), {}
    names = await submit_nodes(node)
    answers: dict[str, list[MonthsUsage]] = {}
    missing: dict[str, str] = {}
    timeout_s = (await node.transport.offload(node.config))[knobs.Q_QUERY_TIMEOUT]

    async def ask(name: str) -> None:
        try:
            answers[name] = (await _ask(node.with_schedd(name, timeout_s), request))[1]
        except PoolError as error:
            missing[name] = str(error).rstrip(".")

    await gather(node.transport, ask, names)
    if not answers and not missing:
        raise PoolError("no schedd is running in the pool. Start a node with the submit role.")
    return answers, dict(sorted(missing.items()))


async def _ask(node: LocalNode, request: QueryUsage) -> tuple[str, list[MonthsUsage]]:
    rows: list[MonthsUsage] = []

    def on_item(item: Any) -> None:
        rows.extend(map(partial(decode, MonthsUsage), item))

    schedd = await node.call(Service.SCHEDD, request, on_item=on_item, timeout_s=node.query_timeout_s)
    return schedd.name, rows
