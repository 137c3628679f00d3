"""`pycondor run -- COMMAND`. Its stdout is the jobs' alone, so all else goes to stderr."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ....classad import ClassAd
from ....classad.endings import Ending, ending_of, has_exited
from ..._description import Description
from ..._display.job_columns import ending, job_id
from ..._display.table import text
from ..._display.terminal import one_line, say_on_stderr, write_bytes
from ..._errors import NoPoolError, PoolError
from ..._jobs.follow import Observer
from ..._jobs.run_command import CommandRun, as_shell_status, exit_code_of
from ..._jobs.run_files import RunFiles
from ..._pool import Pool
from ..._results import JobCounts
from ..._rpc.transport import run_blocking
from ..args.description import Request
from ..interruptions import Interrupted
from ..output import run_endings
from ..output.node_tables import failed_node_notes
from ..output.progress import DelayNotes
from .submit import warn

_CHUNK_BYTES = 256 * 1024
_SILENT_READ_S, _SILENT_WAIT_S = 2.0, 3.0
# The schedd says it of jobs whose `after` has failed. But a command's held jobs are removed.
_PROMISE = r"\. It goes on when `[^`]*` succeeds"
_BROKEN_PIPE, _HIGHEST_STATUS = 141, 255


class _Console(Observer):
    def __init__(self) -> None:
        self.jobs = ""  # The words that select them.
        self.since: float | None = None  # When they were queued, until one has started.
        self._notes, self._is_mid_line = DelayNotes(self.note), False

    def on_output(self, stream: int, data: bytes) -> None:
        self.since = None
        if stream == 2 or (os.isatty(1) and os.isatty(2)):
            self._is_mid_line = not data.endswith(b"\n")
        if not write_bytes(data, is_error=stream == 2):
            raise BrokenPipeError

    def on_counts(self, counts: JobCounts) -> None:
        self._notes.show(counts)
        if counts.running or counts.idle_reason:
            self.since = None
        if counts.idle and self.since and time.monotonic() > self.since + _SILENT_WAIT_S:
            self._notes.once("queued", f"Waiting in the queue. `pycondor why {self.jobs}` says why.")

    def on_warning(self, warning: str) -> None:
        self.note(f"WARNING: {warning}")

    def note(self, line: str) -> None:
        say_on_stderr("\n" * self._is_mid_line + one_line(line))
        self._is_mid_line = False


def command_runner(pool: Pool, request: Request, spool: bool | None) -> Callable[[Pool, bool], int]:
    """Checks the request, and gives the work for `run.in_some_pool`. `pool` is the user's usual one."""
    description = request.description()
    files = RunFiles(pool._node, is_spooled=spool or pool._node.is_user_node)
    return partial(_run_in, request, description, files, spool)


def _read_stdin(files: RunFiles) -> None:
    """A job may start late, or twice, so it gets a copy of the whole input."""
    note = "Reading standard input to its end, for the job. If it needs none, add input=/dev/null."
    timer = threading.Timer(_SILENT_READ_S, say_on_stderr, [note])
    timer.start()
    try:
        files.write_input(iter(partial(sys.stdin.buffer.read, _CHUNK_BYTES), b""))
    finally:
        timer.cancel()


def _run_in(
    request: Request,
    description: Description,
    files: RunFiles,
    spool: bool | None,
    pool: Pool,
    is_temporary: bool,
) -> int:
    console = _Console()
    run, has_reader = CommandRun(pool._node, files, console.on_output, console), True
    reason = "`pycondor run` was stopped"
    try:
        if request.has_unclaimed_stdin:
            _read_stdin(files)
        submitted = run_blocking(run.submit(description, spool))
        warn(re.sub(_PROMISE, "", each) for each in submitted.warnings)
        console.jobs, console.since = run_endings.words_for(pool, [submitted]), time.monotonic()
        jobs = run_blocking(run.follow(run_endings.ATTRIBUTES, gives_up=is_temporary))
        reason = "it could not go on, and `pycondor run` gave it up"
        for line in _last_words(pool, run, jobs, is_temporary):
            console.note(re.sub(_PROMISE, "", line))
        if run.keeps_input:
            console.note(f"For `pycondor rerun`, the input is kept in {files.input}")
        is_incomplete = bool(run.unfetched) or len(jobs) < submitted.count
        return min(as_shell_status(exit_code_of(jobs)), _HIGHEST_STATUS) or int(is_incomplete)
    except BrokenPipeError:
        has_reader = False
        return _BROKEN_PIPE
    except Interrupted:
        if run.submitted:
            console.note(f"Interrupted. Removing the jobs of cluster {run.submitted.cluster}.")
        raise
    except NoPoolError:
        if not run.submitted:
            raise
        raise PoolError(f"the pool stopped before cluster {run.submitted.cluster} had finished.") from None
    finally:
        with suppress(BrokenPipeError):  # Ctrl-C ends the pipe's reader too.
            run_blocking(run.close(reason, passes_on=has_reader))


def _last_words(pool: Pool, run: CommandRun, jobs: list[ClassAd], is_temporary: bool) -> list[str]:
    """Nothing for jobs that succeeded, one line for a single job that did not, and else the short report."""
    assert run.submitted
    lines = run_endings.notes_on_files(jobs, run.unfetched)
    if [*map(ending_of, jobs)].count(Ending.SUCCEEDED) == run.submitted.count:
        return lines
    if run.submitted.count > 1 or not jobs or run.unmatched_reason:
        return lines + run_endings.shortfall(
            pool, [run.submitted], jobs, run.unmatched_reason, is_temporary=is_temporary, is_command=True
        )
    job, name = jobs[0], f"Job {job_id(jobs[0])}"
    if has_exited(job):
        return lines + (failed_node_notes(jobs) or [f"{name} {ending(job)}."])
    if ending_of(job):
        return [*lines, f"{name} was removed: {text(job, 'RemoveReason', 'no reason was given')}"]
    return [*lines, f"{name} is removed, as it was held: {text(job, 'HoldReason', 'no reason was given')}"]
