"""Why jobs wait and machines idle, written once for Pool and AsyncPool."""

import time
from contextlib import closing, suppress
from typing import Any

from ...classad import ClassAd
from ...classad.endings import ERROR_LINE
from ...classad.privacy import public_view
from ...classad.vocabulary import (
    AWAITED,
    NOT_WAITING,
    WAIT_REASON,
    AdType,
    HoldCode,
    JobId,
    JobStatus,
    Universe,
)
from ...protocol.commands.inquiries import AnalyseJob, AnalyseMachine
from ...protocol.commands.queue import QueryJobs, Selection, Tally, WatchJobs
from ...protocol.errors import PeerError
from ...protocol.identity import Service
from ...protocol.wire.codec import decode
from .._dag.failures import failure_line, failures_of
from .._errors import PoolError, RefusedError
from .._results import Explanation
from .._rpc.connect import LocalNode
from .._rpc.transport import DaemonSilent
from .operations import find_job, list_ads, list_jobs, list_outages
from .selection import parse_selector

_VERDICT_TIMEOUT_S = 1.0
_MOST_OUTAGES_SHOWN = 5


async def why(node: LocalNode, subject: JobId | str) -> Explanation:
    named = parse_selector(subject) if isinstance(subject, str) and subject.count(".") <= 1 else subject
    if isinstance(named, JobId):
        return await explain_job(node, await find_job(node, named))
    return await (explain_machine(node, named) if isinstance(named, str) else _explain_cluster(node, named))


async def _explain_cluster(node: LocalNode, cluster: int) -> Explanation:
    """Its first waiting job, or its only job; or else how its jobs have fared."""
    from .report import report

    found = await report(node, Selection(clusters=[cluster]))
    waits = f"{WAIT_REASON} isnt undefined"
    if found.unfinished and (waiting := await list_jobs(node, QueryJobs, cluster, waits, None, 1)):
        return await explain_job(node, waiting[0])
    if found.total <= 1:
        only = found.reruns[0] if found.reruns else JobId(cluster, 0)
        return await explain_job(node, await find_job(node, only))
    details = (f"{len(each.jobs)} failed, such as {each.jobs[0]}: {each.cause}" for each in found.failures)
    return Explanation(subject=str(cluster), state="cluster", reason=found.counts, details=tuple(details))


async def explain_job(node: LocalNode, ad: ClassAd) -> Explanation:
    job, status = JobId(ad["ClusterId"], ad["ProcId"]), JobStatus(ad["JobStatus"])
    reason, details, changes = str(ad.get(WAIT_REASON) or _state(ad, status)), [], ClassAd()
    if ad.get("NumClaimFailures") and status is JobStatus.IDLE:
        machine, step, cause = (ad.get(f"LastClaimFailure{part}") for part in ("Machine", "Step", "Reason"))
        details.append(f"{ad['NumClaimFailures']} claim(s) failed; the last on {machine}, at {step}: {cause}")
    details += map(failure_line, failures_of(ad))
    if line := ad.get(ERROR_LINE):
        details.append(f"The last line of its standard error: {line}")
    if status is JobStatus.HELD and ad.get("HoldReasonCode") == HoldCode.PREREQUISITE_FAILED:
        details.append(f"`pycondor release {job}` runs it without waiting.")
    elif status is JobStatus.HELD:
        details.append(f"Once that is put right, `pycondor release {job}` lets it run again.")
    elif status is JobStatus.IDLE and ad.get("JobUniverse") not in (Universe.LOCAL, Universe.SCHEDULER):
        try:
            analysis = await node.call(Service.NEGOTIATOR, AnalyseJob(public_view(ad)))  # As it is matched.
            if analysis.changes or AWAITED not in ad or NOT_WAITING in ad:  # Else machines are not the cause.
                details, changes = details + analysis.lines, analysis.changes
        except PoolError as error:
            details.append(f"The negotiator could say no more: {error}")
        with suppress(PoolError):
            details += _outage_lines(await list_outages(node, 'IsExecuteNode || State == "Off"'))
    return Explanation(
        subject=str(job),
        state=status.name.lower(),
        reason=reason,
        details=tuple(details),
        changes=dict(changes),
    )


def _outage_lines(ads: list[ClassAd]) -> list[str]:
    """Those that someone or something has taken out come before those that are only away."""
    if not ads:
        return []
    shown = sorted(ads, key=lambda ad: (not ad["User"], -ad["Since"]))[:_MOST_OUTAGES_SHOWN]
    count = len({ad["Machine"] for ad in ads})
    return [
        f"{count} machine(s) are out of service, as `pycondor status -out` shows:",
        *(f"{'':9}{ad['Machine']}: {_outage(ad)}" for ad in shown),
    ]


def _outage(ad: ClassAd) -> str:
    since = time.strftime("%Y-%m-%d %H:%M", time.localtime(ad["Since"]))
    by, reason = ad["User"] and f", by {ad['User']}", ad["Reason"] and f" ({ad['Reason']})"
    return f"{ad['State'].lower()} since {since}{by}{reason}"


def _state(ad: ClassAd, status: JobStatus) -> str:
    if status is JobStatus.REMOVED:
        return str(ad.get("RemoveReason", "no reason was given"))
    if status is JobStatus.COMPLETED:
        signal = ad.get("ExitSignal")
        return (
            f"it was killed by signal {signal}"
            if ad.get("ExitBySignal")
            else f"it exited with code {ad.get('ExitCode')}"
        )
    return f"it is on {ad.get('AllRemoteHosts') or ad.get('RemoteHost')}"


async def explain_machine(node: LocalNode, name: str) -> Explanation:
    try:
        found = await node.call(Service.NEGOTIATOR, AnalyseMachine(name))
        return Explanation(
            subject=found.name, state="machine", reason=found.reason, details=tuple(found.lines)
        )
    except RefusedError:
        wanted = name.rpartition("@")[2].lower()
        if own := [
            ad for ad in await list_outages(node) if f"{ad['Machine']}.".lower().startswith(f"{wanted}.")
        ]:
            causes = "; ".join(_outage(ad) for ad in own if ad["Machine"] == own[0]["Machine"])
            return Explanation(
                subject=own[0]["Machine"], state="machine", reason=f"it is out of service: {causes}"
            )
        for kind, is_absent in ((AdType.MACHINE, True), (AdType.MASTER, False)):
            for ad in await list_ads(node, kind, None, ["Machine", "LastHeardFrom"], None, is_absent):
                if f"{ad['Machine']}.".lower().startswith(f"{wanted}."):
                    heard = time.strftime("%Y-%m-%d %H:%M", time.localtime(ad["LastHeardFrom"]))
                    reason = f"it has been silent since {heard}" if is_absent else _NO_STARTD
                    return Explanation(subject=ad["Machine"], state="machine", reason=reason)
        raise


_NO_STARTD = "it runs no startd: it lacks the execute role, or was turned off"


class _Judged(Exception):
    pass


async def why_hopeless(node: LocalNode, cluster: int) -> str | None:
    """For jobs that have just been queued. It waits a moment for the negotiator's word."""
    reason, deadline = None, time.monotonic() + _VERDICT_TIMEOUT_S

    def on_item(item: Any) -> None:
        nonlocal reason
        tally = decode(Tally, item)
        reason = tally.idle_reason if tally.is_hopeless else None
        if reason or tally.is_judged or time.monotonic() > deadline:
            raise _Judged

    with (
        suppress(_Judged, DaemonSilent, PeerError, PoolError),
        closing(await node.connect(Service.SCHEDD)) as channel,
    ):
        watch = WatchJobs(Selection(clusters=[cluster]))
        await channel.call(
            watch, on_item=on_item, next_timeout_s=lambda: max(0.01, deadline - time.monotonic())
        )
    return reason
