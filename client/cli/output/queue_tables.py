"""The layouts of `pycondor q`, which are condor_q's, and the notes that a terminal gets beneath them."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from ....classad import ClassAd, dags
from ....classad.parallel import NODES
from ....classad.vocabulary import WAIT_REASON, JobId, JobStatus, Universe
from ....protocol.commands.queue import ALIKE
from ..._display.job_columns import (
    ACTIVE,
    ID,
    OWNER,
    RUN_TIME,
    STATUS,
    SUBMITTED,
    cpu_time,
    current_run_time,
    how_many,
    job_id,
    last_job_id,
    shown_command,
    unmaterialized,
)
from ..._display.table import Column, Table, date, number_column, real, size, text, text_column, whole
from ..._display.terminal import Style, one_line

_MAX_NOTES = 3
_COUNT_STYLES = {"DONE": Style.GREEN, "RUN": Style.CYAN, "IDLE": Style.YELLOW, "HOLD": Style.RED}
_FACTORY_COUNTS = {"RUN": "Running", "IDLE": "Idle", "HOLD": "Held"}
_UNIVERSES = {universe.value: universe.name.title() for universe in Universe}

_program = lru_cache(maxsize=64)(os.path.basename)

_EVERY_VIEW = ["ClusterId", "ProcId", "Owner", "JobStatus"]
_TIMES = ["QDate", "RemoteWallClockTime", "JobCurrentStartDate", "ServerTime"]
PROJECTIONS = {
    "batch": [
        *_EVERY_VIEW,
        "QDate",
        "JobBatchName",
        "TotalSubmitProcs",
        "JobMaterializeNextProcId",
        dags.TOTAL,
        dags.DONE,
        dags.PARENT_JOB,
    ],
    "nobatch": [
        *_EVERY_VIEW,
        *_TIMES,
        "JobPrio",
        "MemoryUsage",
        "ImageSize",
        "Cmd",
        "Arguments",
        "Args",
        "JobDescription",
    ],
    "run": [*_EVERY_VIEW, *_TIMES, "RemoteHost", "AllRemoteHosts"],
    "nodes": [*_EVERY_VIEW, NODES],
    "hold": [*_EVERY_VIEW, "EnteredCurrentStatus", "HoldReason"],
    "idle": [
        *_EVERY_VIEW,
        "JobUniverse",
        "RequestCpus",
        "RequestMemory",
        "NumJobStarts",
        "LastRemoteHost",
        WAIT_REASON,
    ],
    "totals": ["JobStatus"],
    "hold-codes": [*_EVERY_VIEW, "EnteredCurrentStatus", "HoldReason", "HoldReasonCode", "HoldReasonSubCode"],
    "io": [*_EVERY_VIEW, "NumJobStarts", "BytesSent", "BytesRecvd", "RemoteWallClockTime"],
    "factory": [*_EVERY_VIEW, "QDate", "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit"],
}
# Flag: what takes the place of RUN_TIME, and the attributes that it needs too.
TIME_COLUMNS = {
    "cumulative-time": (RUN_TIME, []),
    "currentrun": (Column("RUN_TIME", current_run_time, 12, right=True), ["LastRemoteWallClockTime"]),
    "cputime": (Column("CPU_TIME", cpu_time, 12, right=True), ["RemoteUserCpu", "RemoteSysCpu"]),
}
PROJECTIONS["dag"] = [
    *PROJECTIONS["nobatch"],
    dags.PARENT_JOB,
    dags.NODE_NAME,
    dags.TOTAL,
    dags.DONE,
    dags.FAILED,
]
NOTE_ATTRIBUTES = ["ClusterId", "ProcId", "HoldReason", WAIT_REASON]
CLAIM_ATTRIBUTES = [
    "NumClaimFailures",
    *(f"LastClaimFailure{part}" for part in ("Machine", "Step", "Reason", "Time")),
]


def universe_name(ad: ClassAd) -> str:
    return _UNIVERSES.get(whole(ad, "JobUniverse"), "?")


def size_mib(ad: ClassAd) -> str:
    return f"{real(ad, 'MemoryUsage') or real(ad, 'ImageSize') / 1024:.1f}"


def _hosts(ad: ClassAd) -> str:
    machines = dict.fromkeys(slot.rpartition("@")[2] for slot in text(ad, "AllRemoteHosts").split(","))
    return ",".join(machines) or text(ad, "RemoteHost", "?")


def _transfer_rate(ad: ClassAd) -> str:
    seconds = real(ad, "RemoteWallClockTime")
    return f"{size((real(ad, 'BytesSent') + real(ad, 'BytesRecvd')) / max(seconds, 1))}/s" if seconds else ""


_HELD_SINCE = Column("HELD_SINCE", lambda ad: date(whole(ad, "EnteredCurrentStatus")), 11)
_HOLD_REASON = text_column("HOLD_REASON", "HoldReason", styles={"": Style.RED})
_COLUMNS = {
    "nobatch": [
        ID,
        OWNER,
        SUBMITTED,
        RUN_TIME,
        STATUS,
        Column("PRI", lambda ad: whole(ad, "JobPrio")),
        Column("SIZE", size_mib, right=True),
        Column("CMD", lambda ad: shown_command(ad, _program(text(ad, "Cmd")))),
    ],
    "run": [ID, OWNER, SUBMITTED, RUN_TIME, Column("HOST(S)", _hosts)],
    "hold": [ID, OWNER, _HELD_SINCE, _HOLD_REASON],
    "hold-codes": [
        ID,
        OWNER,
        _HELD_SINCE,
        number_column("CODE", "HoldReasonCode"),
        number_column("SUB", "HoldReasonSubCode"),
        _HOLD_REASON,
    ],
    "io": [
        ID,
        OWNER,
        number_column("RUNS", "NumJobStarts"),
        STATUS,
        # The ad counts bytes as the submit side sees them.
        Column("INPUT", lambda ad: size(real(ad, "BytesSent")), 8, right=True),
        Column("OUTPUT", lambda ad: size(real(ad, "BytesRecvd")), 8, right=True),
        Column("RATE", _transfer_rate, 10, right=True),
    ],
    "factory": [
        Column(" ID", lambda ad: f"{whole(ad, 'ClusterId'):4}.", 8),
        OWNER,
        SUBMITTED,
        Column("LIMIT", lambda ad: whole(ad, "JobMaterializeLimit") or "_", 6, right=True),
        number_column("PRESNT", "JobsPresent"),
        *(number_column(heading, f"Jobs{name}", 6) for heading, name in _FACTORY_COUNTS.items()),
        number_column("NEXTID", "JobMaterializeNextProcId"),
        Column("MODE", lambda ad: "Norm" if unmaterialized([ad]) else "Done"),
    ],
    "idle": [
        ID,
        OWNER,
        Column("UNIVERSE", universe_name, 9),
        number_column("CPUS", "RequestCpus"),
        number_column("MEMORY", "RequestMemory"),
        number_column("STARTS", "NumJobStarts"),
        Column("LAST_HOST", lambda ad: text(ad, "LastRemoteHost", "undefined")),
        text_column("REASON", WAIT_REASON),
    ],
}


def job_table(
    view: str, max_width: int | None, time: Column = RUN_TIME, added: Sequence[Column] = ()
) -> Table | None:
    """For the views with a line for each job. `time` takes the place of RUN_TIME."""
    if (usual := _COLUMNS.get("nobatch" if view == "dag" else view)) is None:
        return None
    others = {RUN_TIME: time, OWNER: text_column("OWNER/NODENAME", "Owner", 16) if view == "dag" else OWNER}
    return Table([*(others.get(each, each) for each in usual), *added], max_width=max_width)


def first_of_each_hold_code(jobs: list[ClassAd]) -> Iterable[ClassAd]:
    firsts: dict[tuple[int, int], ClassAd] = {}
    for job in jobs:
        firsts.setdefault((whole(job, "HoldReasonCode"), whole(job, "HoldReasonSubCode")), job)
    return firsts.values()


def factories(jobs: list[ClassAd]) -> Iterator[ClassAd]:
    """An ad for each cluster, with the counts of its jobs that are in the queue."""
    for _, members in groupby(jobs, lambda job: whole(job, "ClusterId")):
        cluster = list(members)
        statuses = count_statuses(cluster)
        counts = {
            "JobsPresent": statuses.total(),
            "JobsRunning": sum(statuses[status] for status in ACTIVE),
            "JobsIdle": statuses[JobStatus.IDLE],
            "JobsHeld": statuses[JobStatus.HELD],
        }
        yield ClassAd(counts, parent=max(cluster, key=lambda job: whole(job, "JobMaterializeNextProcId")))


def under_their_dags(jobs: list[ClassAd]) -> Iterator[ClassAd]:
    listed = {whole(job, "ClusterId") for job in jobs if dags.TOTAL in job}
    nodes: dict[int, list[ClassAd]] = {}
    for job in reversed(jobs):
        parent = whole(job, dags.PARENT_JOB)
        nodes.setdefault(parent if parent in listed and parent < whole(job, "ClusterId") else 0, []).append(
            job
        )
    pending = [(job, 0) for job in nodes.pop(0, [])]
    while pending:
        job, depth = pending.pop()
        shown = ClassAd({"Owner": f"{' ' * depth}|-{text(job, dags.NODE_NAME)}"} if depth else {}, parent=job)
        if dags.TOTAL in job:
            failed = f", {whole(job, dags.FAILED)} failed" if whole(job, dags.FAILED) else ""
            progress = f"{whole(job, dags.DONE)} of {whole(job, dags.TOTAL)} nodes done{failed}"
            shown["JobDescription"] = f"{text(job, 'JobDescription')}: {progress}"
        yield shown
        pending += [(node, depth + 1) for node in nodes.pop(whole(job, "ClusterId"), [])]


def batch_lines(jobs: Iterable[ClassAd], *, whole_clusters: bool, max_width: int | None = None) -> list[str]:
    """Jobs that are not listed count as done, so DONE is known only for `whole_clusters`."""
    batches: dict[tuple[str, str | int], list[ClassAd]] = {}
    for job in jobs:
        name = text(job, "JobBatchName") or whole(job, "ClusterId")
        batches.setdefault((text(job, "Owner", "?"), name), []).append(job)
    rows = [_batch_row(*key, batch, whole_clusters) for key, batch in batches.items()]
    rows.sort(key=lambda row: row["Owner"])
    shows_holds = not rows or any(row["HOLD"] for row in rows)
    counts = ["DONE", "RUN", "IDLE", *(["HOLD"] if shows_holds else []), "TOTAL"]
    return Table(
        [
            text_column("OWNER", "Owner"),
            text_column("BATCH_NAME", "Name", 11),
            SUBMITTED,
            *map(_count_column, counts),
            text_column("JOB_IDS", "Ids"),
        ],
        max_width=max_width,
    ).lines(rows)


def _count_column(name: str) -> Column:
    styles = {"_": Style.DIM, "?": Style.DIM, "": _COUNT_STYLES[name]} if name in _COUNT_STYLES else None
    return Column(
        "RUN " if name == "RUN" else name, lambda row: row[name] or "_", 6, right=True, styles=styles
    )


def _batch_row(owner: str, name: str | int, jobs: list[ClassAd], whole_clusters: bool) -> ClassAd:
    managers = [job for job in jobs if dags.TOTAL in job and dags.PARENT_JOB not in job]
    statuses = count_statuses(
        job for job in jobs if dags.TOTAL not in job or whole(job, "JobStatus") not in ACTIVE
    )
    clusters = [list(cluster) for _, cluster in groupby(jobs, lambda job: whole(job, "ClusterId"))]
    total = min(
        max(sum(whole(cluster[0], "TotalSubmitProcs") for cluster in clusters), how_many(jobs)), 2**62
    )
    running = sum(statuses[status] for status in ACTIVE)
    idle, held = statuses[JobStatus.IDLE], statuses[JobStatus.HELD]
    done = max(total - running - idle - held - sum(map(unmaterialized, clusters)), 0)
    if managers:  # A DAG's line counts nodes.
        done, total = (
            min(sum(whole(job, name) for job in managers), 2**62) for name in (dags.DONE, dags.TOTAL)
        )
    return ClassAd(
        {
            "Owner": owner,
            "Name": name if isinstance(name, str) else f"ID: {name}",
            "QDate": whole(jobs[0], "QDate"),
            "DONE": done if whole_clusters or managers else "?",
            "RUN": running,
            "IDLE": idle,
            "HOLD": held,
            "TOTAL": total,
            "Ids": _id_range(job_id(jobs[0]), max(map(last_job_id, jobs))),
        }
    )


def _id_range(first: JobId, last: JobId) -> str:
    if first.cluster != last.cluster:
        return f"{first} ... {last}"
    return str(first) if first == last else f"{first}-{last.proc}"


def count_statuses(jobs: Iterable[ClassAd]) -> Counter[int]:
    statuses: Counter[int] = Counter()
    for job in jobs:
        statuses[whole(job, "JobStatus")] += job.get(ALIKE, 1)
    return statuses


def totals_line(whose: str, statuses: Counter[int]) -> str:
    running = statuses[JobStatus.RUNNING] + statuses[JobStatus.TRANSFERRING_OUTPUT]
    return (
        f"Total for {whose}: {statuses.total()} jobs; {statuses[JobStatus.COMPLETED]} completed, "
        f"{statuses[JobStatus.REMOVED]} removed, {statuses[JobStatus.IDLE]} idle, {running} running, "
        f"{statuses[JobStatus.HELD]} held, {statuses[JobStatus.SUSPENDED]} suspended"
    )


def reason_notes(jobs: Iterable[ClassAd], status: JobStatus, most: int = _MAX_NOTES) -> list[str]:
    """Why jobs are held or idle: a line for each of the first few reasons."""
    attribute = "HoldReason" if status is JobStatus.HELD else WAIT_REASON
    by_reason: dict[str, list[ClassAd]] = {}
    for job in jobs:
        if whole(job, "JobStatus") == status and (reason := text(job, attribute)):
            by_reason.setdefault(reason, []).append(job)
    state, notes = status.name.lower(), []
    for reason, ads in list(by_reason.items())[:most]:
        first, more = job_id(ads[0]), how_many(ads) - 1
        who = f"Job {first} and {more} more are" if more else f"Job {first} is"
        notes.append(f"{who} {state}: {one_line(reason)}")
    if others := sum(map(how_many, list(by_reason.values())[most:])):
        notes.append(f"Another {others} job(s) are {state} for other reasons.")
    return notes


def claim_notes(jobs: Iterable[ClassAd]) -> list[str]:
    """Of failed claims, the latest few machines and steps, unless one is why the job is said to be idle."""
    alike: dict[tuple[str, str], list[ClassAd]] = {}
    for job in jobs:
        if text(job, "LastClaimFailureReason") not in text(job, WAIT_REASON):
            place = text(job, "LastClaimFailureMachine"), text(job, "LastClaimFailureStep")
            alike.setdefault(place, []).append(job)
    groups = sorted(alike.values(), key=lambda group: -max(map(_failure_time, group)))
    return [one_line(_claim_note(group)) for group in groups[:_MAX_NOTES]]


def _failure_time(job: ClassAd) -> int:
    return whole(job, "LastClaimFailureTime")


def _claim_note(jobs: list[ClassAd]) -> str:
    last = max(jobs, key=_failure_time)
    count = sum(whole(job, "NumClaimFailures") * how_many([job]) for job in jobs)
    others = f" and {how_many(jobs) - 1} more" if how_many(jobs) > 1 else ""
    machine, step, reason = (text(last, f"LastClaimFailure{part}") for part in ("Machine", "Step", "Reason"))
    when = date(_failure_time(last)).strip()
    return (
        f"Job {job_id(last)}{others} had {count} failed claim(s). "
        f"The last, on {machine} at {when}, failed at {step}: {reason}"
    )
