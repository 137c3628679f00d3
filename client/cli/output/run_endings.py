"""What `run` says when its jobs have ended."""

import os
from collections.abc import Iterable, Sequence

from ....classad import ClassAd, dags, endings
from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.spool import SPOOL_NAME
from ....protocol.formats import file_notes
from ....protocol.formats.file_notes import FILES_LEFT, FILES_RENAMED, LeftFile, describe_left, summed
from ..._display.job_columns import job_id
from ..._display.table import text, whole
from ..._pool import Pool
from ..._results import Submitted
from .node_tables import NODE_ATTRIBUTES, failed_node_notes, renaming_notes

ATTRIBUTES = [
    *(*endings.ATTRIBUTES, *NODE_ATTRIBUTES, *file_notes.ATTRIBUTES),
    *(file_notes.RENAMED_STREAMS, "Out", "Err", SPOOL_NAME),
    *(dags.DAG_FILE, dags.FAILURES, dags.DONE, dags.TOTAL),
]
_MOST_JOBS = _MOST_NAMES = 5
_MOST_LISTED = 10


def words_for(pool: Pool, submitted: Sequence[Submitted]) -> str:
    """The words that select these jobs in a command."""
    name = ["-name", pool._node.schedd] if pool._node.schedd else []
    return " ".join([*name, *(str(each.cluster) for each in submitted)])


def notes_on_files(jobs: list[ClassAd], unfetched: dict[JobId, str]) -> list[str]:
    """Of the files that were not fetched, were renamed, or were left behind."""
    refusals = [f"Job {job} {why}" for job, why in list(unfetched.items())[:_MOST_LISTED]]
    return [*refusals, *renaming_notes(jobs), *_renamed_notes(jobs), *_left_notes(jobs)]


def shortfall(
    pool: Pool,
    submitted: Sequence[Submitted],
    jobs: list[ClassAd],
    unmatched_reason: str | None,
    *,
    is_temporary: bool,
    is_command: bool = False,
) -> list[str]:
    """The report's short form, for jobs that have not all succeeded.

    A command's held jobs, like a temporary pool's, cannot be released.
    """
    from dataclasses import replace  # Like the report, it is slow to import.

    from .report_text import short_form

    report, words = pool.report(submitted), "-wait " * is_temporary + words_for(pool, submitted)
    lines = short_form(replace(report, held=0) if is_temporary or is_command else report, words)
    if unmatched_reason:
        idle = sum(job.get("JobStatus") == JobStatus.IDLE for job in jobs)
        lines.append(f"Gave up on {idle} job(s) that this machine cannot run: {unmatched_reason}")
    return [*failed_node_notes(jobs), *lines, f"{report.total} job(s): {report.counts}."]


def dag_shortfall(job: ClassAd) -> list[str]:
    """For a DAG that has ended, and has not succeeded."""
    from ..._dag.failures import failure_line, failures_of

    failures, here = failures_of(job), os.getcwd() + os.sep
    path = text(job, dags.DAG_FILE).removeprefix(here)
    lines = [
        failure_line(each._replace(error_file=each.error_file.removeprefix(here)))
        for each in failures[:_MOST_LISTED]
    ]
    return [
        *lines,
        f"{path}.dagman.out has the details, and `pycondor run {path}` goes on where the DAG stopped.",
        f"{whole(job, dags.DONE)} of {whole(job, dags.TOTAL)} node(s) succeeded.",
    ]


def _renamed_notes(jobs: list[ClassAd]) -> list[str]:
    """What to say of one cluster's files that got another name."""
    # Fetching has already told of a spooled job's.
    renamed = [job for job in jobs if SPOOL_NAME not in job and file_notes.renamed_files(job)]
    notes = []
    for job in renamed[:_MOST_JOBS]:
        listed = file_notes.renamed_files(job)
        pairs = ", ".join(f"{each.name} as {each.saved_as}" for each in listed[:_MOST_NAMES])
        others = len(listed[_MOST_NAMES:]) + file_notes.unlisted_renames(job)
        likewise = f", and {others} more likewise" if others else ""
        notes.append(f"Job {job_id(job)} found names taken, and saved {pairs}{likewise}.")
    if len(renamed) > _MOST_JOBS:
        command = _listing_command(jobs, f"Out Err {FILES_RENAMED}")
        notes.append(f"Another {len(renamed) - _MOST_JOBS} job(s) have such files. {command}")
    return notes


def _left_notes(jobs: list[ClassAd]) -> list[str]:
    """What to say of the files that jobs left behind. Jobs that left the same names share a line."""
    alike: dict[tuple[str, ...], list[ClassAd]] = {}
    for job in jobs:
        if names := tuple(each.name for each in file_notes.left_files(job)):
            alike.setdefault(names, []).append(job)
    groups = list(alike.values())
    notes = []
    for group in groups[:_MOST_JOBS]:
        who = f"Job {job_id(group[0])}" + (f" and {len(group) - 1} more" if group[1:] else "")
        notes.append(f"{who} left behind {', '.join(map(describe_left, _totals(group)))}.")
    if others := sum(map(len, groups[_MOST_JOBS:])):
        notes.append(f"Another {others} job(s) left files behind. {_listing_command(jobs, FILES_LEFT)}")
    return notes


def _totals(jobs: list[ClassAd]) -> Iterable[LeftFile]:
    for same_name in zip(*map(file_notes.left_files, jobs), strict=True):
        yield summed(same_name[0].name, list(same_name))


def _listing_command(jobs: list[ClassAd], attributes: str) -> str:
    return f"`pycondor history {job_id(jobs[0]).cluster} -af:j {attributes}` lists them."
