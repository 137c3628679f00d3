"""Pages of jobs, and one job's particulars. No environment is ever asked for."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

from ...classad import ClassAd, dags, endings
from ...classad.endings import RERUN_OF, Ending, ending_of
from ...classad.printing import format_value
from ...classad.vocabulary import WAIT_REASON, JobId, JobStatus
from ...protocol.commands.queue import Selection
from ...protocol.commands.spool import SUBMIT_IWD
from .._display.job_columns import ACTIVE, job_id, run_time, shown_command
from .._display.table import text, whole
from .._jobs.operations import find_job
from .._jobs.report import cause_of_failure, error_file, from_queue_and_history
from .._pool import Pool
from .._rpc.transport import run_blocking
from . import graphs
from .batches import Batch
from .clusters import Cluster, batch_name
from .queues import in_state, state_of

PAGE_SIZE = 50
LONGEST_TEXT = 1000
_MOST_STORY_LINES = 500
_MOST_ON_A_MACHINE = 500
_ID = ["ClusterId", "ProcId"]
_ROW = [
    *endings.ATTRIBUTES,
    *("Owner", "Cmd", "Args", "Arguments", "JobDescription", "QDate", "JobBatchName", dags.NODE_NAME),
    *("RemoteWallClockTime", "JobCurrentStartDate", "ServerTime", "RemoteHost", WAIT_REASON),
]
_FACTS = {
    "Cores": "RequestCpus",
    "Memory asked (MiB)": "RequestMemory",
    "Memory used (MiB)": "MemoryUsage",
    "GPUs": "RequestGPUs",
    "Starts": "NumJobStarts",
    "Folder": "Iwd",
}
_PARTICULARS = [
    *_ROW,
    *_FACTS.values(),
    *graphs.ATTRIBUTES,
    dags.PARENT_JOB,
    "Err",
    SUBMIT_IWD,
    "LastRemoteHost",
]

Json = dict[str, Any]


def queued_page(pool: Pool, batches: list[Batch], state: str, first: int) -> Json:
    """The jobs from position `first` on, in the order of their ids. The state "queued" is any."""
    clusters = sorted((each for batch in batches for each in batch.clusters), key=lambda each: each.number)
    wanted: list[int] = []
    reached = 0
    for cluster in clusters:  # Only those that the page has jobs of are searched.
        size = sum(cluster.queued.values()) if state == "queued" else cluster.queued.get(state, 0)
        if not wanted and size <= first:
            first -= size
        elif size and reached < first + PAGE_SIZE:
            wanted.append(cluster.number)
            reached += size
    if not wanted:
        return {"jobs": []}
    constraint = in_state(state) or None
    if first:  # Those before the page are many, so only their ids are fetched.
        ids = pool.jobs(wanted, constraint=constraint, attributes=_ID, limit=first + PAGE_SIZE)
        ads = pool.jobs(list(map(job_id, ids[first:])), attributes=_ROW)
    else:
        ads = pool.jobs(wanted, constraint=constraint, attributes=_ROW, limit=PAGE_SIZE)
    return {"jobs": list(map(_row, ads))}


def ended_page(pool: Pool, batches: list[Batch], first: int, *, only_failed: bool) -> Json:
    """The jobs from position `first` on, with the latest cluster first."""
    clusters = [(each, batch) for batch in batches for each in batch.clusters]
    jobs: list[JobId] = []
    for cluster, batch in sorted(clusters, key=lambda pair: -pair[0].number):
        if len(jobs) >= PAGE_SIZE:
            break
        if not only_failed and len(cluster.endings) <= first:
            first -= len(cluster.endings)
        elif not only_failed or Ending.FAILED in cluster.ending_counts:
            found = batch.ended_jobs(cluster, only_failed=only_failed)
            jobs += found[first : first + PAGE_SIZE - len(jobs)]
            first = max(0, first - len(found))
    ads = find_jobs(pool, jobs, _ROW)
    return {"jobs": list(map(_row, ads)), "forgotten": len(jobs) - len(ads)}


def find_jobs(pool: Pool, jobs: list[JobId], attributes: list[str]) -> list[ClassAd]:
    """In the order given, from the queue or the history. Those that neither has are left out."""
    # A selection that names no job is of all.
    ads = run_blocking(from_queue_and_history(pool._node, Selection(jobs), attributes)) if jobs else []
    found = {job_id(ad): ad for ad in ads}
    return [found[job] for job in jobs if job in found]


def rows_of(pool: Pool, jobs: list[JobId]) -> Json:
    return {"jobs": list(map(_row, find_jobs(pool, jobs, _ROW)))}


def on_machine(pool: Pool, clusters: Iterable[Cluster], machine: str) -> Json:
    """The jobs that have one of its slots. A slot's ad does not say which queue its job is from."""
    running = [each.number for each in clusters if "running" in each.queued]
    pattern = format_value(f"@{re.escape(machine)}(,|$)")
    constraint = f'({in_state("running")}) && regexp({pattern}, AllRemoteHosts ?: RemoteHost, "i")'
    ads = (
        pool.jobs(running, constraint=constraint, attributes=_ROW, limit=_MOST_ON_A_MACHINE)
        if running
        else []
    )
    return {"jobs": list(map(_row, ads))}


def of_node(pool: Pool, clusters: list[Cluster]) -> Json:
    """The jobs of a DAG's node: its latest try first, and within a try the failures."""
    jobs: list[JobId] = []
    for cluster in sorted(clusters, key=lambda each: -each.number):
        failed = sorted(proc for proc, ending in cluster.endings.items() if ending is Ending.FAILED)
        procs = dict.fromkeys([*failed, *range(min(cluster.size, PAGE_SIZE))])
        jobs += (JobId(cluster.number, proc) for proc in procs)
    return rows_of(pool, jobs[:PAGE_SIZE]) | {"count": sum(each.size for each in clusters)}


def particulars(pool: Pool, job: JobId) -> Json:
    ad = run_blocking(find_job(pool._node, job, _PARTICULARS))
    values = {label: ad.evaluate(name) for label, name in _FACTS.items()}
    if ending_of(ad) is Ending.FAILED and ad.get("NumJobStarts") and dags.TOTAL not in ad:
        values["Error file"] = error_file(ad)
    facts = {
        label: str(value)[:LONGEST_TEXT]
        for label, value in values.items()
        if type(value) in (int, str) and value
    }
    return _row(ad) | {
        "facts": facts,
        "parent": whole(ad, dags.PARENT_JOB),
        "rerun_of": text(ad, RERUN_OF)[:LONGEST_TEXT],
        "machine": (text(ad, "RemoteHost") or text(ad, "LastRemoteHost")).partition("@")[2],
        "dag": graphs.dag_of(ad),
    }


def explanation(pool: Pool, subject: JobId | str) -> Json:
    found = pool.why(subject)
    words = ["pycondor", "qedit", *(["-name", name] if (name := pool._node.schedd) else []), found.subject]
    words += [word for key, value in found.changes.items() for word in (key, format_value(value))]
    remedy = shlex.join(words) if found.changes else ""
    return {"reason": found.reason, "details": list(found.details), "remedy": remedy}


def story(pool: Pool, job: JobId) -> list[Json]:
    # A DAG's job edits its own counts at every step, which would bury the rest.
    told = [each for each in pool.story(job) if not each.text.startswith(f"Job {job}: edited DAG_")]
    return [
        {"time": each.time, "who": f"{each.daemon}@{each.node}", "text": each.text[:LONGEST_TEXT]}
        for each in told[-_MOST_STORY_LINES:]
    ]


def _row(ad: ClassAd) -> Json:
    state, note = _state_and_note(ad)
    return {
        "id": str(job_id(ad)),
        "user": text(ad, "Owner"),
        "batch": batch_name(ad),
        "state": state,
        "note": note[:LONGEST_TEXT],
        "node": text(ad, dags.NODE_NAME)[:LONGEST_TEXT],
        "command": shown_command(ad, re.split(r"[/\\]", text(ad, "Cmd"))[-1])[:LONGEST_TEXT],
        "submitted": whole(ad, "QDate"),
        "ran": run_time(ad),
    }


def _state_and_note(ad: ClassAd) -> tuple[str, str]:
    if ending := ending_of(ad):
        notes = {Ending.FAILED: cause_of_failure(ad), Ending.REMOVED: text(ad, "RemoveReason")}
        return ending, notes.get(ending, "")
    if (status := whole(ad, "JobStatus")) in ACTIVE:
        place = text(ad, "RemoteHost")
        detail = text(ad, WAIT_REASON) or (place and f"on {place}")
        return "suspended" if status == JobStatus.SUSPENDED else "running", detail
    return state_of(ad), text(ad, WAIT_REASON)
