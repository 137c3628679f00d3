"""`pycondor run`"""

import os
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress

from ....classad import ClassAd
from ....classad.parallel import FAILED_NODES, NODE_PLACEHOLDER
from ....classad.vocabulary import ON_TRIAL, JobStatus
from ....config.paths import NULL_FILE
from ....protocol.commands.spool import SPOOL_NAME, STOPPED_BY_POLICY, SUBMIT_IWD
from ....protocol.formats import file_notes
from ....protocol.formats.file_notes import FILES_LEFT, FILES_RENAMED, LeftFile, describe_left, summed
from ..._description import Description
from ..._display.job_columns import ending, job_id
from ..._display.table import text, whole
from ..._display.terminal import one_line, say, say_on_stderr
from ..._errors import JobsHeldError, NoPoolError, PoolError
from ..._pool import Pool
from ..._results import Fetched, JobCounts, Submitted
from ..args.flags import Options, Subcommand
from ..interruptions import Interrupted, on_interruption
from ..output.listing import local_node
from ..output.node_tables import NODE_ATTRIBUTES, failed_node_notes, renaming_notes
from ..output.progress import ProgressLine
from ..output.queue_tables import reason_notes
from .submit import (
    DESCRIPTION_ARGUMENTS,
    DESCRIPTION_FLAGS,
    DESTINATION_FLAGS,
    destination,
    fetch_command,
    read_description,
    submit_line,
    warn,
)

_FILE_ATTRIBUTES = [*file_notes.ATTRIBUTES, file_notes.RENAMED_STREAMS, "Out", "Err", SPOOL_NAME]
_MOST_JOBS = _MOST_NAMES = 5
_UNMATCHED_TIMEOUT_S = 2.0
_MAX_LISTED = 10
_OUTCOME_ATTRIBUTES = [
    "ClusterId", "ProcId", "JobStatus", "ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode",
    "RemoveReason", "HoldReason", "Err", "Iwd", SUBMIT_IWD, FAILED_NODES, *NODE_ATTRIBUTES, *_FILE_ATTRIBUTES,
]  # fmt: skip


class _StuckChanged(Exception):
    """The jobs have become stuck, or ceased to be."""


class _TimeToFetch(Exception):
    """Some jobs have finished, and the others may be waiting for the room that those take in the spool."""


def _run(options: Options) -> int:
    description = read_description(options)

    def stop(number: int) -> None:
        raise Interrupted(number)

    on_interruption(stop)
    try:
        pool, spool = destination(options)
        if pool.is_running() or local_node().has_role or pool._node.schedd:
            return _submit_and_wait(pool, description, spool, is_temporary=False)
        say("No pool is running, so a temporary one is starting on this machine.")
        for warning in local_node().config().warnings:  # Its master has no terminal to say them on.
            say_on_stderr(f"WARNING: {warning}")
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                with Pool.temporary(keep_history=True) as pool:
                    return _submit_and_wait(pool, description, spool, is_temporary=True)
            finally:
                warn(one_line(str(each.message)) for each in caught)
    except Interrupted as interrupted:
        return interrupted.exit_status


def _submit_and_wait(pool: Pool, description: Description, spool: bool | None, *, is_temporary: bool) -> int:
    began = time.monotonic()
    submitted = pool.submit(description, spool=spool)
    cluster, progress = submitted.cluster, ProgressLine(submitted.count)
    to_fetch = f" {fetch_command(pool, cluster)} brings their outputs." if submitted.spooled else ""
    name = f"-name {pool._node.schedd} " if pool._node.schedd else ""
    try:
        warn(submitted.warnings)
        say(submit_line(submitted))
        try:
            unmatched_reason = _follow(pool, submitted, progress, gives_up=is_temporary)
        finally:
            progress.clear()
        is_here = not submitted.spooled or _fetch(pool, submitted)
    except Interrupted:
        say_on_stderr(
            "Interrupted. Stopping the temporary pool and its jobs."
            if is_temporary
            else f"Interrupted. The jobs go on: `pycondor q {name}{cluster}` shows them, "
            f"and `pycondor rm {name}{cluster}` removes them.{to_fetch}"
        )
        raise
    except NoPoolError:
        fate = "" if is_temporary else " Its jobs go on when `pycondor-master` is started again."
        raise PoolError(f"the pool stopped before cluster {cluster} had finished.{fate}") from None
    except PoolError as error:
        if not to_fetch or is_temporary:
            raise
        raise PoolError(f"{str(error).rstrip('.')}. The jobs go on, and{to_fetch}") from None

    # The queue first: a job that leaves it meanwhile is then in the history.
    ads = pool.jobs(submitted, attributes=_OUTCOME_ATTRIBUTES)
    ads += pool.history(submitted, attributes=_OUTCOME_ATTRIBUTES)
    jobs = [ad for _, ad in sorted({job_id(ad): ad for ad in ads}.items())]
    succeeded = sum(map(_succeeded, jobs))
    for note in (*renaming_notes(jobs), *_renamed_notes(jobs), *_left_notes(jobs)):
        say_on_stderr(one_line(note))
    if not is_here:
        say_on_stderr(f"Some outputs are still on the submit node.{to_fetch}")
    if succeeded == submitted.count and is_here:
        say(f"All {succeeded} job(s) succeeded in {time.monotonic() - began:.1f} s.")
        return 0
    for line in _shortfall(submitted, jobs, unmatched_reason, is_temporary):
        say_on_stderr(one_line(line))
    say_on_stderr(f"{succeeded} of {submitted.count} job(s) succeeded.")
    return 1


def _fetch_finished(pool: Pool, submitted: Submitted) -> Fetched:
    has_finished = f"JobStatus == {JobStatus.COMPLETED} || {STOPPED_BY_POLICY} =?= true"
    fetched = pool.transfer_data(submitted, constraint=has_finished)
    warn(fetched.warnings[:_MAX_LISTED])
    return fetched


def _fetch(pool: Pool, submitted: Submitted) -> bool:
    """Whether every completed job's outputs are here. Those of a held job may say why it is held."""
    pool.transfer_data(submitted, constraint=f"JobStatus == {JobStatus.HELD}")
    fetched = _fetch_finished(pool, submitted)
    for job, why in list(fetched.refused.items())[:_MAX_LISTED]:
        say_on_stderr(one_line(f"Job {job} {why}"))
    return not fetched.refused


def _follow(pool: Pool, submitted: Submitted, progress: ProgressLine, *, gives_up: bool) -> str | None:
    """Waits while any job may yet run. If it gives up on idle jobs, it returns why they cannot."""
    stuck: JobCounts | None = None
    unfetched = submitted.count

    def show(counts: JobCounts) -> None:
        nonlocal stuck, unfetched
        if submitted.spooled and (counts.idle_reason or counts.stalled_reason) and counts.total < unfetched:
            unfetched = counts.total
            raise _TimeToFetch
        progress.show(counts)
        now_stuck = counts if gives_up and counts.idle_reason and not counts.running else None
        if now_stuck != stuck:
            stuck = now_stuck
            raise _StuckChanged

    while True:
        # Asked before the wait, so that the jobs get all of it to be matched after a trial's end.
        is_on_trial = stuck and pool.ads(constraint=f"{ON_TRIAL} isnt undefined", attributes=[], limit=1)
        try:
            with suppress(JobsHeldError):
                pool.wait(submitted, progress=show, timeout_s=_UNMATCHED_TIMEOUT_S if stuck else None)
            return None
        except _StuckChanged:
            continue
        except _TimeToFetch:
            progress.clear()
            _fetch_finished(pool, submitted)
        except TimeoutError:
            if not is_on_trial:
                return stuck.idle_reason if stuck else None


def _succeeded(job: ClassAd) -> bool:
    return (
        job.get("JobStatus") == JobStatus.COMPLETED
        and not job.get("ExitBySignal")
        and not job.get(FAILED_NODES)
        and job.get("ExitCode") == whole(job, "JobSuccessExitCode")
    )


def _shortfall(
    submitted: Submitted, jobs: list[ClassAd], unmatched_reason: str | None, is_temporary: bool
) -> list[str]:
    ended = (JobStatus.COMPLETED, JobStatus.REMOVED)
    failed = [job for job in jobs if job.get("JobStatus") in ended and not _succeeded(job)]
    lines = [describe_failure(job) for job in failed[:_MAX_LISTED]]
    if len(failed) > _MAX_LISTED:
        lines.append(f"Another {len(failed) - _MAX_LISTED} job(s) failed.")
    if held := reason_notes(jobs, JobStatus.HELD, _MAX_LISTED):
        lines += held
        if not is_temporary:
            lines.append(
                f"Held jobs stay in the queue: `pycondor release {submitted.cluster}` tries them again, "
                f"and `pycondor rm {submitted.cluster}` removes them."
            )
    if unmatched_reason:
        idle = sum(job.get("JobStatus") == JobStatus.IDLE for job in jobs)
        lines.append(f"Gave up on {idle} job(s) that this machine cannot run: {unmatched_reason}")
    if missing := submitted.count - len(jobs):
        lines.append(
            f"Another {missing} job(s) were waiting their turn behind those."
            if held or unmatched_reason
            else f"The history no longer holds {missing} of the jobs, so how they ended is unknown. "
            "Raise MAX_HISTORY_LOG on the submit node."
        )
    return lines


def describe_failure(job: ClassAd) -> str:
    if job.get("JobStatus") == JobStatus.REMOVED:
        return f"Job {job_id(job)} was removed: {text(job, 'RemoveReason', 'no reason was given')}"
    notes = failed_node_notes([job])
    notes[1:] = [note.replace(f"Job {job_id(job)}: node", "Node", 1) for note in notes[1:]]
    summary = " ".join(notes) or f"Job {job_id(job)} {ending(job)}."
    if text(job, "Err", NULL_FILE) == NULL_FILE:
        return f"{summary} To keep its messages, set `error` in the submit file."
    path = os.path.join(text(job, SUBMIT_IWD) or text(job, "Iwd"), text(job, "Err"))
    return f"{summary} See {path.removeprefix(os.getcwd() + os.sep).replace(NODE_PLACEHOLDER, '*')}"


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


RUN = Subcommand(
    "run",
    _run,
    arguments=DESCRIPTION_ARGUMENTS,
    about="It exits 0 only if every job succeeded, and names those that failed or are held. Ctrl-C stops a "
    "temporary pool with its jobs; in a standing pool the jobs go on. It fetches the outputs of "
    "spooled jobs.",
    flags=[*DESCRIPTION_FLAGS, *DESTINATION_FLAGS],
    examples=["job.sub", "sweep.sub seed=7 -append 'request_memory = 2GB'"],
)
