"""Pages of jobs, and one job's particulars. No environment is ever asked for."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from ...classad import ClassAd, dags
from ...classad.printing import format_value
from ...classad.vocabulary import WAIT_REASON, JobId, JobStatus
from .._display.job_columns import ACTIVE, ending, job_id, run_time, shown_command
from .._display.table import text, whole
from .._errors import RefusedError
from .._jobs.operations import find_job
from .._pool import Pool
from .._rpc.transport import run_blocking
from .queues import STATES, Batch, outcome, state_of

PAGE_SIZE = 50
_LONGEST_TEXT = 1000
_MOST_STORY_LINES = 500
_ROW = [
    *("ClusterId", "ProcId", "Owner", "JobStatus", "Cmd", "Args", "Arguments", "JobDescription", "QDate"),
    *("RemoteWallClockTime", "JobCurrentStartDate", "ServerTime", "RemoteHost", "RemoveReason", WAIT_REASON),
    *("ExitCode", "ExitBySignal", "ExitSignal", "JobSuccessExitCode", dags.NODE_NAME),
]
_FACTS = {
    "Cores": "RequestCpus",
    "Memory asked (MiB)": "RequestMemory",
    "Memory used (MiB)": "MemoryUsage",
    "GPUs": "RequestGPUs",
    "Starts": "NumJobStarts",
    "Last machine": "LastRemoteHost",
    "Folder": "Iwd",
    "Batch": "JobBatchName",
}
_DAG = [dags.PARENT_JOB, dags.TOTAL, dags.DONE, dags.FAILED, dags.GRAPH, dags.NODE_STATES]

Json = dict[str, Any]


def queued_page(pool: Pool, batches: list[Batch], state: str, after: JobId) -> Json:
    """Only batches that have such jobs are searched, and only until the page is full."""
    wanted = (batch for batch in batches if not state or batch.jobs[state])
    clusters = [number for batch in wanted for number in batch.clusters if number >= after.cluster]
    constraint = f"(ProcId > {after.proc} || ClusterId > {after.cluster})"
    if state:
        statuses = (f"JobStatus == {status:d}" for status, name in STATES.items() if name == state)
        constraint += f" && ({' || '.join(statuses)})"
    ads = pool.jobs(clusters, constraint=constraint, attributes=_ROW, limit=PAGE_SIZE + 1) if clusters else []
    rows = list(map(_row, ads[:PAGE_SIZE]))
    return {"jobs": rows, "next": rows[-1]["id"] if len(ads) > PAGE_SIZE else None}


def finished_page(pool: Pool, user: str, batch: str) -> Json:
    """By the batch's name, as it may have left the queue."""
    clauses, clusters = [f"Owner =?= {format_value(user)}"] if user else [], None
    if unnamed := re.fullmatch(r"ID: ([0-9]{1,18})", batch):
        clusters = int(unnamed[1])
    elif batch:
        clauses.append(f"JobBatchName =?= {format_value(batch)}")
    ads = pool.history(clusters, constraint=" && ".join(clauses) or None, attributes=_ROW, limit=PAGE_SIZE)
    return {"jobs": list(map(_row, ads)), "next": None}


def job_of_node(pool: Pool, dag: int, name: str) -> str:
    constraint = f"{dags.PARENT_JOB} == {dag} && {dags.NODE_NAME} =?= {format_value(name)}"
    for find in (pool.jobs, pool.history):
        for ad in find(constraint=constraint, attributes=["ClusterId", "ProcId"], limit=1):
            return str(job_id(ad))
    raise RefusedError(f"node {name} has no job in the queue or the history.")


def particulars(pool: Pool, job: JobId) -> Json:
    ad = run_blocking(find_job(pool._node, job, [*_ROW, *_FACTS.values(), *_DAG]))
    values = ((label, ad.evaluate(name)) for label, name in _FACTS.items())
    facts = {
        label: str(value)[:_LONGEST_TEXT] for label, value in values if type(value) in (int, str) and value
    }
    return _row(ad) | {"facts": facts, "parent": whole(ad, dags.PARENT_JOB), "dag": _dag(ad)}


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
        {"time": each.time, "who": f"{each.daemon}@{each.node}", "text": each.text[:_LONGEST_TEXT]}
        for each in told[-_MOST_STORY_LINES:]
    ]


def _row(ad: ClassAd) -> Json:
    state, note = _state_and_note(ad)
    return {
        "id": str(job_id(ad)),
        "user": text(ad, "Owner"),
        "state": state,
        "note": note[:_LONGEST_TEXT],
        "node": text(ad, dags.NODE_NAME)[:_LONGEST_TEXT],
        "command": shown_command(ad, re.split(r"[/\\]", text(ad, "Cmd"))[-1])[:_LONGEST_TEXT],
        "submitted": whole(ad, "QDate"),
        "ran": run_time(ad),
    }


def _state_and_note(ad: ClassAd) -> tuple[str, str]:
    status = whole(ad, "JobStatus")
    if status == JobStatus.REMOVED:
        return "removed", text(ad, "RemoveReason")
    if status == JobStatus.COMPLETED:
        return ("failed", f"it {ending(ad)}") if outcome(ad) == "failed" else ("done", "")
    if status in ACTIVE:
        place = text(ad, "RemoteHost")
        detail = text(ad, WAIT_REASON) or (place and f"on {place}")
        return "suspended" if status == JobStatus.SUSPENDED else "running", detail
    return state_of(ad), text(ad, WAIT_REASON)


def _dag(ad: ClassAd) -> Json | None:
    if dags.TOTAL not in ad:
        return None
    counts = {"total": whole(ad, dags.TOTAL), "done": whole(ad, dags.DONE), "failed": whole(ad, dags.FAILED)}
    return counts | {"nodes": checked_graph(text(ad, dags.GRAPH)), "states": text(ad, dags.NODE_STATES)}


def checked_graph(source: str) -> list[Any] | None:
    """Its owner can write anything there."""
    with suppress(ValueError, TypeError, RecursionError):
        nodes = json.loads(source)
        if isinstance(nodes, list) and all(
            isinstance(name, str | None)
            and isinstance(parents, list)
            and all(type(parent) is int and 0 <= parent < place for parent in parents)
            for place, (name, parents) in enumerate(nodes)
        ):
            return nodes
    return None
