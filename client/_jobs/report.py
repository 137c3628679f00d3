"""Summing up a batch: how its jobs ended, why some failed, and what they used."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from ...classad import ClassAd, Expr, dags, endings
from ...classad.endings import (
    ERROR_LINE,
    RERUN_OF,
    RERUN_OF_CLUSTER,
    Ending,
    ending_of,
    first_job,
    has_exited,
)
from ...classad.parallel import FAILED_NODES, NODE_PLACEHOLDER
from ...classad.vocabulary import STATED_REQUESTS, JobStatus
from ...config.paths import rules_of
from ...protocol.commands.queue import QueryHistory, QueryJobs, Selection
from ...protocol.commands.spool import SUBMIT_IWD
from ...protocol.identity import Service
from .._dag.failures import failure_line, failures_of
from .._display.job_columns import ACTIVE, exit_words, job_id, unmaterialized
from .._display.table import real, text, whole
from .._report_results import Report, ResourceUse, Trouble
from .._rpc.connect import LocalNode
from .operations import collect

_SIZES = ["ClusterId", "ProcId", "TotalSubmitProcs", "JobMaterializeNextProcId"]
ATTRIBUTES = [
    *endings.ATTRIBUTES,
    *_SIZES,
    *(
        dags.FAILURES,
        dags.HOST,
        dags.DAG_FILE,
        "JobBatchName",
        "HoldReason",
        "HoldReasonCode",
        "NumJobStarts",
    ),
    *("Iwd", SUBMIT_IWD, "Err", ERROR_LINE, "MemoryUsage", "DiskUsage", "CpusUsage"),
    *("LastRemoteWallClockTime", "RemoteWallClockTime", "AllowedExecuteDuration", "AllowedJobDuration"),
    *("RequestMemory", "RequestDisk", "RequestCpus", "NumInputTransferStarts", *STATED_REQUESTS.values()),
]

_OF_A_NODE = ("User", "JobBatchName", dags.NODE_NAME, dags.DAG_FILE, "UserLog")
_STEPS = 8
_MARGIN = 1.2  # Over the most that a job has used.
_TIME_MARGIN = 2.0  # Machines differ more in speed than jobs do in size.
_LEAST_REQUEST_MIB, _LEAST_LIMIT_MINUTES = 128, 10
_LEAST_TIMED_S = 5  # A briefer job's use of cores is mostly its start.


async def latest_jobs(
    node: LocalNode, selection: Selection, attributes: list[str] | None
) -> tuple[list[ClassAd], int]:
    """The selected jobs from the queue and the history, each replaced by its latest rerun.

    It also gives how many jobs of the selected clusters the history has forgotten.
    """
    named = await from_queue_and_history(node, selection, attributes)
    firsts = set(map(first_job, named))
    reruns = []
    if clusters := sorted({job.cluster for job in firsts}):
        # A schedd of 0.1.0 does not know `reruns_of`, and goes by the constraint.
        is_rerun = Expr.parse(f"{RERUN_OF_CLUSTER} isnt undefined")
        reruns = await from_queue_and_history(
            node, Selection(constraint=is_rerun, reruns_of=clusters), attributes
        )
    owners = {first_job(job): job.get("User") for job in named}
    reruns = [job for job in reruns if first_job(job) in firsts and owners[first_job(job)] == job.get("User")]
    forgotten = 0 if selection.constraint else await _forgotten(node, named, selection)
    return _with_last_tries(list(endings.latest_runs(named + reruns).values())), forgotten


async def clusters_of_batch(node: LocalNode, name: str) -> list[int]:
    """A DAG stands for its nodes, which it may yet try again."""
    jobs, _ = await latest_jobs(
        node, Selection(owners=[name]), [*_SIZES, *endings.ATTRIBUTES, dags.PARENT_JOB]
    )
    has_dag = any(dags.DAG_FILE in job and dags.PARENT_JOB not in job for job in jobs)
    own = (job for job in jobs if not (has_dag and dags.PARENT_JOB in job))
    return sorted({cluster for job in own for cluster in (job["ClusterId"], first_job(job).cluster)})


def _with_last_tries(jobs: list[ClassAd]) -> list[ClassAd]:
    """Leaves out the ended jobs of a DAG, or of its node, that has been tried again. They are in id order."""
    of_dags = [job for job in jobs if dags.NODE_NAME in job or dags.DAG_FILE in job]
    nodes = {job_id(job): tuple(text(job, name) for name in _OF_A_NODE) for job in of_dags}
    last = {node: job.cluster for job, node in nodes.items()}
    ended = (job_id(job) for job in of_dags if ending_of(job))
    earlier = {job for job in ended if job.cluster < last[nodes[job]]}
    return [job for job in jobs if job_id(job) not in earlier] if earlier else jobs


async def from_queue_and_history(
    node: LocalNode, selection: Selection, attributes: list[str] | None
) -> list[ClassAd]:
    projection = attributes and [*attributes, *_OF_A_NODE]
    is_stopped = not (node.has_role or node.schedd or await node.transport.offload(node.is_running))
    # The queue first: a job that leaves it meanwhile is then in the history.
    ads = [] if is_stopped else await collect(node, Service.SCHEDD, QueryJobs(selection, projection))
    ads += await collect(node, Service.SCHEDD, QueryHistory(selection, projection))
    return list({job_id(ad): ad for ad in ads}.values())


async def _forgotten(node: LocalNode, jobs: list[ClassAd], selection: Selection) -> int:
    def missing(found: list[ClassAd]) -> int:
        return max(0, whole(found[0], "TotalSubmitProcs") - len(found) - unmaterialized(found))

    one_by_one = {job.cluster for job in selection.jobs} - set(selection.clusters)
    short = [id for id, found in _by_cluster(jobs).items() if id not in one_by_one and missing(found)]
    if not short:
        return 0
    # The others may only be in another batch.
    jobs = await from_queue_and_history(node, Selection(clusters=short), _SIZES)
    return sum(map(missing, _by_cluster(jobs).values()))


def _by_cluster(jobs: list[ClassAd]) -> dict[int, list[ClassAd]]:
    clusters: dict[int, list[ClassAd]] = {}
    for job in jobs:
        clusters.setdefault(job["ClusterId"], []).append(job)
    return clusters


async def report(node: LocalNode, selection: Selection) -> Report:
    jobs, forgotten = await latest_jobs(node, selection, ATTRIBUTES)
    return replace(await node.transport.offload(lambda: summarise(jobs)), forgotten=forgotten)


def summarise(jobs: list[ClassAd]) -> Report:
    """Of jobs that have the `ATTRIBUTES`, and of which none is a rerun of another. No I/O."""
    ended = [(job, ending_of(job)) for job in jobs]
    counts = Counter(ending or whole(job, "JobStatus") for job, ending in ended)
    clusters, finished = (
        _by_cluster(jobs),
        [job for job, ending in ended if ending not in (None, Ending.REMOVED)],
    )
    held = [job for job in jobs if job.get("JobStatus") == JobStatus.HELD]
    # One that was stopped for using too much has shown the least that it needs.
    uses = _uses([job for job in finished + held if job.get("NumJobStarts")])
    return Report(
        names=sorted({text(job, "JobBatchName") for job in jobs} - {""}),
        clusters=sorted(clusters.keys() | {first_job(job).cluster for job in jobs}),
        succeeded=counts[Ending.SUCCEEDED],
        failed=counts[Ending.FAILED],
        removed=counts[Ending.REMOVED],
        held=len(held),
        running=sum(counts[status] for status in ACTIVE),
        idle=counts[JobStatus.IDLE] + sum(map(unmaterialized, clusters.values())),
        forgotten=0,
        failures=_grouped((job for job, ending in ended if ending is Ending.FAILED), cause_of_failure),
        holds=_grouped(held, lambda job: text(job, "HoldReason", "no reason was given")),
        restarts={job_id(job): starts - 1 for job in jobs if (starts := whole(job, "NumJobStarts")) > 1},
        reruns=[job_id(job) for job in jobs if RERUN_OF in job],
        uses=uses,
        next_requests=_next_requests(uses),
    )


def cause_of_failure(job: ClassAd) -> str:
    if not has_exited(job):
        return f"removed by policy: {text(job, 'RemoveReason')}"
    has_own_fault = job.get("ExitBySignal") or job.get("ExitCode") != whole(job, "JobSuccessExitCode")
    return exit_words(job) if has_own_fault or not job.get(FAILED_NODES) else "a node failed"


def error_file(job: ClassAd) -> str:
    """The full path of the job's standard error where it was submitted. Empty if it keeps none."""
    folder, path = text(job, SUBMIT_IWD) or text(job, "Iwd"), text(job, "Err")
    rules = rules_of(folder)
    return rules.join(folder, path).replace(NODE_PLACEHOLDER, "*") if path and not rules.is_null(path) else ""


def _grouped(jobs: Iterable[ClassAd], cause_of: Callable[[ClassAd], str]) -> list[Trouble]:
    """Messages that differ only in their numbers, as in a file's name, tell of the same trouble."""
    groups: dict[tuple[str, str], Trouble] = {}
    for job in jobs:
        nodes, detached = failures_of(job), text(job, dags.DAG_FILE) if dags.HOST in job else ""
        if nodes or (detached and ending_of(job)):
            cause = f"a DAG with {len(nodes)} failed node(s)" if nodes and has_exited(job) else cause_of(job)
            groups[str(job_id(job)), ""] = Trouble(
                cause=cause, jobs=[job_id(job)], nodes=tuple(map(failure_line, nodes)), detached_dag=detached
            )
            continue
        cause, line = cause_of(job), text(job, ERROR_LINE)
        key = cause if has_exited(job) else re.sub(r"\d+", "0", cause), re.sub(r"\d+", "0", line)
        if key not in groups:
            path = error_file(job) if job.get("NumJobStarts") else ""
            code = whole(job, "HoldReasonCode") if job.get("JobStatus") == JobStatus.HELD else None
            groups[key] = Trouble(cause=cause, jobs=[], error_line=line, error_file=path, hold_code=code)
        groups[key].jobs.append(job_id(job))
    return sorted(groups.values(), key=lambda group: -len(group.jobs))


def _run_time_s(job: ClassAd) -> float:
    return real(job, "LastRemoteWallClockTime") or real(job, "RemoteWallClockTime")


def _uses(jobs: list[ClassAd]) -> list[ResourceUse]:
    # A job can end before its memory has been looked at, and one that runs in place has no disk of its own.
    sampled = [job for job in jobs if real(job, "MemoryUsage")]
    sandboxed = [job for job in jobs if job.get("NumInputTransferStarts")]
    timed = [job for job in jobs if _run_time_s(job) >= _LEAST_TIMED_S]
    limits = (real(job, name) for job in jobs for name in ("AllowedExecuteDuration", "AllowedJobDuration"))
    measured = {
        "time": (map(_run_time_s, jobs), limits),
        "memory": ((real(job, "MemoryUsage") for job in sampled), _stated(jobs, "Memory", 1)),
        "disk": ((real(job, "DiskUsage") / 1024 for job in sandboxed), _stated(jobs, "Disk", 1024)),
        "cores": ((real(job, "CpusUsage") for job in timed), (real(job, "RequestCpus") for job in jobs)),
    }
    return [
        _use(resource, amounts, max(requests, default=0) or None)
        for resource, (used, requests) in measured.items()
        if (amounts := sorted(used))
    ]


def _stated(jobs: list[ClassAd], resource: str, per_mib: int) -> Iterable[float]:
    stated = (job for job in jobs if job.get(STATED_REQUESTS[resource]))
    return (real(job, f"Request{resource}") / per_mib for job in stated)


def _use(resource: str, amounts: list[float], requested: float | None) -> ResourceUse:
    most = amounts[-1]
    steps = Counter(min(_STEPS - 1, int(_STEPS * each / most)) if most > 0 else 0 for each in amounts)
    return ResourceUse(
        resource=resource,
        least=amounts[0],
        median=statistics.median(amounts),
        most=most,
        requested=requested,
        histogram=[steps[step] for step in range(_STEPS)],
    )


def _next_requests(uses: list[ResourceUse]) -> dict[str, str]:
    """Names a request that is too tight, or more than twice what is needed. Small needs go unmentioned."""
    requests = {}
    for use in uses:
        if use.resource == "cores":
            if (cores := max(1, math.ceil(use.most - 0.2))) != use.requested:
                requests["request_cpus"] = str(cores)
        elif use.resource == "time":
            minutes = max(_LEAST_LIMIT_MINUTES, _round_number(use.most * _TIME_MARGIN / 60))
            if use.requested and not use.most * _MARGIN <= use.requested <= 2 * 60 * minutes:
                requests["allowed_execute_duration"] = f"{minutes}m"
        else:
            size = max(_LEAST_REQUEST_MIB, _round_number(use.most * _MARGIN))
            fits = (
                use.most * 1.1 <= use.requested <= 2 * size if use.requested else size == _LEAST_REQUEST_MIB
            )
            if not fits:
                requests[f"request_{use.resource}"] = f"{size}MB" if size % 1024 else f"{size // 1024}GB"
    return requests


def _round_number(least: float) -> int:
    """The first of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on that is enough."""
    power = 1 << max(0, math.ceil(math.log2(max(least, 1))))
    return three_quarters if power > 2 and (three_quarters := power * 3 // 4) >= least else power
