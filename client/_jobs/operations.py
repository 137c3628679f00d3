"""Querying, acting and waiting, written once for Pool and AsyncPool."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, cast

from ...classad import ClassAd
from ...classad.vocabulary import AdType, JobId
from ...classad.wire import from_listing
from ...protocol.commands.queue import (
    ActOnJobs,
    EditJobs,
    JobAction,
    JobsEdited,
    QueryHistory,
    QueryJobs,
    Selection,
    Tally,
    WatchJobs,
    takes_effect_at_once,
)
from ...protocol.errors import Cause, ProtocolError, Refused, Unreachable
from ...protocol.identity import Service
from ...protocol.wire.codec import decode
from ...protocol.wire.command import Command, Reply
from .._errors import JobsHeldError, RefusedError
from .._results import ActionResult, JobCounts
from .._rpc.connect import RESTART_TIMEOUT_S, RETRY_INTERVAL_S, LocalNode, as_pool_errors
from .._rpc.transport import DaemonSilent
from .selection import Constraint, Jobs, as_expr, select

# Even a wait with no time left hears the schedd's first answer.
_LEAST_TIMEOUT_S = 2.0
_LONGEST_PAUSE_S = 5.0
LONGEST_OUTAGE_S = 600.0  # A laptop changes networks while it waits.


async def query(
    node: LocalNode, service: Service, request: Command[Reply], on_ads: Callable[[list[ClassAd]], object]
) -> Reply:
    """Hands over the ads as they come. While none has come, a daemon that is restarting is asked again."""
    deadline, delivered = time.monotonic() + RESTART_TIMEOUT_S, False
    if node.hides_secrets and service is Service.SCHEDD:
        on_ads = _without_secrets(on_ads)

    def deliver(batch: Any) -> None:
        nonlocal delivered
        delivered = True
        try:
            ads = from_listing(batch)
        except (ValueError, TypeError) as error:
            raise ProtocolError(str(error)) from None
        on_ads(ads)

    if isinstance(request, QueryHistory) and not (node.has_role or node.schedd or node.is_running()):
        from .stored_history import history_files, read_history

        if paths := await node.transport.offload(lambda: history_files(node)):
            return cast(Reply, await node.transport.offload(lambda: read_history(paths, request, on_ads)))
    with as_pool_errors(service, timeout_s=node.query_timeout_s):
        while True:
            with closing(await node.connect(service)) as channel:
                try:
                    return await channel.call(
                        request, on_item=deliver, next_timeout_s=lambda: node.query_timeout_s
                    )
                except (Unreachable, Refused) as error:
                    lasting = isinstance(error, Refused) and error.cause is not Cause.UNAVAILABLE
                    if lasting or delivered or time.monotonic() > deadline:
                        raise
            await node.transport.sleep(RETRY_INTERVAL_S)


async def collect(node: LocalNode, service: Service, request: Command[Any]) -> list[ClassAd]:
    """All the ads that a query gives."""
    found: list[ClassAd] = []
    await query(node, service, request, found.extend)
    return found


def _without_secrets(on_ads: Callable[[list[ClassAd]], object]) -> Callable[[list[ClassAd]], object]:
    from ...classad.privacy import public_view

    return lambda ads: on_ads(list(map(public_view, ads)))


async def list_jobs(
    node: LocalNode,
    kind: type[QueryJobs] | type[QueryHistory],
    jobs: Jobs | None,
    constraint: Constraint | None,
    attributes: Iterable[str] | None,
    limit: int | None,
) -> list[ClassAd]:
    request = kind(select(jobs, constraint), _projection(attributes), _checked_limit(limit))
    return await collect(node, Service.SCHEDD, request)


async def find_job(node: LocalNode, job: JobId, attributes: Iterable[str] | None = None) -> ClassAd:
    # The queue first: a job that leaves it meanwhile is then in the history.
    for place in (QueryJobs, QueryHistory):
        if found := await list_jobs(node, place, job, None, attributes, 1):
            return found[0]
    raise RefusedError(f"job {job} is in neither the queue nor the history. `pycondor q` lists your jobs.")


async def list_ads(
    node: LocalNode,
    kind: AdType | None,
    constraint: Constraint | None,
    attributes: Iterable[str] | None,
    limit: int | None,
    absent: bool = False,
) -> list[ClassAd]:
    from ...protocol.commands.collector import QueryAds

    ad_type = None if kind is None else AdType(kind)
    request = QueryAds(ad_type, as_expr(constraint), _projection(attributes), _checked_limit(limit), absent)
    return await collect(node, Service.MASTER, request)


async def list_outages(node: LocalNode, constraint: str | None = None) -> list[ClassAd]:
    """Gives the ads of `status -out`. A manager of 0.1.0 has none."""
    try:
        return await list_ads(node, AdType.OUTAGE, constraint, None, None)
    except RefusedError:
        return []


async def submit_nodes(node: LocalNode) -> list[str]:
    """The names of all that belong to the pool, whether or not their schedds or masters are running."""
    wanted = f'MyType == "{AdType.SCHEDULER}" || MyType == "{AdType.MASTER}" && IsSubmitNode'
    present = await list_ads(node, None, wanted, ["Name"], None)
    absent = await list_ads(node, AdType.SCHEDULER, None, ["Name"], None, absent=True)
    names = {str(ad["Name"]).lower(): str(ad["Name"]) for ad in absent + present}
    return sorted(names.values())


def _projection(attributes: Iterable[str] | None) -> list[str] | None:
    if isinstance(attributes, str):
        raise TypeError(f"attributes is a list of names: write [{attributes!r}]")
    return None if attributes is None else list(attributes)


def _checked_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise ValueError("limit cannot be negative; None means no limit")
    return limit


async def act(
    node: LocalNode, action: JobAction, jobs: Jobs | None, constraint: Constraint | None, reason: str | None
) -> ActionResult:
    return await change(node, ActOnJobs(action, chosen(jobs, constraint), reason))


def chosen(jobs: Jobs | None, constraint: Constraint | None) -> Selection:
    if jobs is None and constraint is None:
        raise ValueError('name the jobs, or pass constraint="true" for all of them')
    return select(jobs, constraint)


async def change(node: LocalNode, request: Command[Any]) -> ActionResult:
    result = ActionResult(changed=[], refused={})

    def record(batch: Any) -> None:
        for cluster, proc, why_not, *_ in batch:
            if why_not is None:
                result.changed.append(JobId(cluster, proc))
            else:
                result.refused[JobId(cluster, proc)] = why_not

    reply = await node.call(
        Service.SCHEDD, request, on_item=record, advice="See with `pycondor q` whether the jobs changed."
    )
    if isinstance(request, EditJobs) and isinstance(reply, JobsEdited):
        later = tuple(name for name in request.attributes if not takes_effect_at_once(name))
        result.from_next_run.update(dict.fromkeys(reply.running, later))
    return result


class Stranded(JobsHeldError):
    """The only jobs that are not held wait for others that are, because of a failure."""


async def wait(
    node: LocalNode,
    jobs: Jobs | None,
    constraint: Constraint | None,
    timeout_s: float | None,
    progress: Callable[[JobCounts], object] | None,
    through_holds: bool,
    *,
    is_check: bool = False,
) -> None:
    """A check also ends, with Stranded, when the jobs can go on only after a rerun."""
    request = WatchJobs(select(jobs, constraint), wants_progress=is_check or progress is not None)
    request.selection.reruns_of = request.selection.clusters
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    latest: JobCounts | None = None

    def next_timeout_s() -> float | None:
        if deadline is None:
            return None
        left_s = deadline - time.monotonic()
        if latest is None or not latest.total:
            return max(left_s, _LEAST_TIMEOUT_S)
        if left_s <= 0:
            raise DaemonSilent
        return left_s

    def report(item: Any) -> None:
        nonlocal latest
        tally = decode(Tally, item)
        counts = _as_counts(tally)
        is_news, latest = counts != latest, counts
        if progress and is_news:
            progress(counts)
        if is_check and tally.stranded_reason and not (tally.leaving or tally.to_be_released):
            raise Stranded(f"{tally.idle} job(s) wait behind one that is held. {tally.stranded_reason}")
        can_move = tally.idle or tally.running or tally.leaving or tally.to_be_released
        if tally.held and not can_move and not through_holds:
            others = f"keep {tally.unborn} more waiting" if tally.unborn else "no others remain"
            raise JobsHeldError(f"{tally.held} job(s) are held and {others}: {tally.held_reason}")

    pause_s = RETRY_INTERVAL_S
    with as_pool_errors(Service.SCHEDD):
        while True:
            left_s = LONGEST_OUTAGE_S if deadline is None else deadline - time.monotonic()
            outage_s = max(RESTART_TIMEOUT_S, min(left_s, LONGEST_OUTAGE_S) if latest else 0)
            with closing(await node.connect(Service.SCHEDD, outage_s)) as channel:
                try:
                    await channel.call(request, on_item=report, next_timeout_s=next_timeout_s)
                    return
                except Unreachable:
                    pass  # The schedd is restarting, or needed the connection for another caller.
                except DaemonSilent:
                    raise TimeoutError(f"the jobs had not left the queue after {timeout_s:g} s") from None
            await node.transport.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _as_counts(tally: Tally) -> JobCounts:
    return JobCounts(
        idle=tally.idle + tally.unborn,
        running=tally.running,
        held=tally.held,
        leaving=tally.leaving,
        idle_reason=tally.idle_reason,
        held_reason=tally.held_reason,
        stalled_reason=tally.stalled_reason,
    )
