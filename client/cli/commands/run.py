"""`pycondor run`"""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial

from ....classad import dags
from ....classad.endings import Ending, ending_of
from ....protocol.commands.queue import QueryJobs
from ..._description import Description
from ..._display.table import whole
from ..._display.terminal import one_line, say, say_on_stderr
from ..._errors import NoPoolError, PoolError
from ..._jobs.follow import Follower, Observer
from ..._jobs.operations import list_jobs
from ..._pool import Pool
from ..._results import JobCounts, Submitted
from ..._rpc.transport import run_blocking
from ..args.description import DESCRIPTION_ARGUMENTS, DESCRIPTION_FLAGS, Request
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.given_file import Kind, has_sbatch_lines
from ..interruptions import Interrupted, on_interruption
from ..output import run_endings
from ..output.listing import local_node
from ..output.progress import ProgressLine
from .submit import DESTINATION_FLAGS, destination, submit_line, warn

_MOST_WARNINGS = 10
_DAG_PAUSE_S = 0.5


class _JobsProgress(Observer):
    def __init__(self, total: int) -> None:
        self.line, self._total, self._warnings = ProgressLine(), total, 0

    def on_counts(self, counts: JobCounts) -> None:
        self.line.notes.show(counts)
        self.line.show(self._total - counts.idle - counts.running - counts.held, self._total, counts)

    def on_warning(self, warning: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            self.line.clear()
            warn([warning])


class _DagProgress(_JobsProgress):
    """Counts the nodes that are done, and the nodes' jobs that are not."""

    def __init__(self, pool: Pool, dag: Submitted) -> None:
        super().__init__(0)
        self._pool, self._dag, self._done = pool, dag, 0
        self._is_detached = False

    async def look(self) -> float:
        names = [dags.DONE, dags.TOTAL, dags.HOST]
        for job in await list_jobs(self._pool._node, QueryJobs, self._dag, None, names, 1):
            self._is_detached = dags.HOST in job
            self._done, self._total = whole(job, dags.DONE), whole(job, dags.TOTAL)
        return _DAG_PAUSE_S

    def on_counts(self, counts: JobCounts) -> None:
        self.line.notes.show(counts)
        # One of them is the DAG's own job, which is idle if its manager is detached.
        idle, running = counts.idle - self._is_detached, counts.running - (not self._is_detached)
        if self._total and min(idle, running) >= 0:
            of_nodes = JobCounts(idle=idle, running=running, held=counts.held)
            self.line.show(self._done, self._total, of_nodes, "node(s) ")


def _run(options: Options) -> int:
    request = Request(options)
    if "force" in options and request.kind is not Kind.DAG:
        raise UsageError("-force is for a DAG file. Leave it out.")
    if request.kind is Kind.SCRIPT:
        if has_sbatch_lines(request.files[0]):
            warn(["#SBATCH lines have no effect. Give submit commands, as in request_memory=4GB."])
        request.take_script_as_command()
    pool, spool = destination(options)
    if ("after" in options or "after-any" in options) and not _is_standing(pool):
        raise NoPoolError(
            "no pool is running, and a temporary one has no jobs to wait for. "
            "Start `pycondor-master`, or join the commands with && in place of -after."
        )
    if request.command is not None:
        from .run_command import command_runner

        return in_some_pool(pool, command_runner(pool, request, spool), is_quiet=True)
    description = _dag_description(request, options) if request.kind is Kind.DAG else request.description()
    return in_some_pool(pool, partial(_submit_and_wait, description, spool))


def _dag_description(request: Request, options: Options) -> Description:
    if others := [*request.files[1:], *request.settings, *(["-queue"] if "queue" in options else [])]:
        raise UsageError(f"a DAG's nodes take their settings from its files. Leave out {others[0]!r}.")
    return Description.from_dag(request.files[0], force="force" in options, append=request.appended_lines)


def _is_standing(pool: Pool) -> bool:
    return bool(pool.is_running() or local_node().has_role or pool._node.schedd)


def in_some_pool(pool: Pool, work: Callable[[Pool, bool], int], *, is_quiet: bool = False) -> int:
    """Does the work in `pool` or, if a personal one is not running, in a temporary one. Gives its status.

    The work is told whether the pool is temporary. A signal such as Ctrl-C raises Interrupted in it.
    """

    def stop(number: int) -> None:
        raise Interrupted(number)

    on_interruption(stop)
    try:
        if _is_standing(pool):
            return work(pool, False)
        if not is_quiet or os.isatty(2):
            tell = say_on_stderr if is_quiet else say
            tell("No pool is running, so a temporary one is starting on this machine.")
        for warning in local_node().config().warnings:  # Its master has no terminal to say them on.
            say_on_stderr(f"WARNING: {warning}")
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                with Pool.temporary(keep_history=True) as pool:
                    return work(pool, True)
            finally:
                warn(one_line(str(each.message)) for each in caught)
    except Interrupted as interrupted:
        return interrupted.exit_status


def _submit_and_wait(description: Description, spool: bool | None, pool: Pool, is_temporary: bool) -> int:
    submitted = pool.submit(description, spool=spool)
    warn(submitted.warnings)
    say(submit_line(submitted))
    return wait_and_report(pool, [submitted], is_temporary)


def wait_and_report(pool: Pool, submitted: Sequence[Submitted], is_temporary: bool = False) -> int:
    """Shows the jobs' progress, fetches spooled outputs and says how they ended. Gives the exit status."""
    began, total = time.monotonic(), sum(each.count for each in submitted)
    words, cluster = run_endings.words_for(pool, submitted), submitted[0].cluster
    is_spooled = any(each.spooled for each in submitted)
    to_fetch = f" `pycondor transfer-data {words}` brings their outputs." if is_spooled else ""
    try:
        is_dag = total == 1 and any(
            dags.DAG_FILE in ad for ad in pool.jobs(cluster, attributes=[dags.DAG_FILE])
        )
        progress = _DagProgress(pool, submitted[0]) if is_dag else _JobsProgress(total)
        with_nodes = f"ClusterId == {cluster} || {dags.PARENT_JOB} =?= {cluster}" if is_dag else None
        follower = Follower(pool._node, submitted, progress, with_nodes)
        try:
            unmatched_reason = run_blocking(follower.wait(gives_up=is_temporary))
        finally:
            progress.line.clear()
        unfetched = run_blocking(follower.fetch_all())
    except Interrupted:
        say_on_stderr(
            "Interrupted. Stopping the temporary pool and its jobs."
            if is_temporary
            else f"Interrupted. The jobs go on: `pycondor q {words}` shows them, "
            f"and `pycondor rm {words}` removes them.{to_fetch}"
        )
        raise
    except NoPoolError:
        fate = "" if is_temporary else " Its jobs go on when `pycondor-master` is started again."
        raise PoolError(f"the pool stopped before cluster {cluster} had finished.{fate}") from None
    except PoolError as error:
        if not to_fetch or is_temporary:
            raise
        raise PoolError(f"{str(error).rstrip('.')}. The jobs go on, and{to_fetch}") from None

    jobs = run_blocking(follower.ads(run_endings.ATTRIBUTES))
    lines = run_endings.notes_on_files(jobs, unfetched)
    lines += [f"Some outputs are still on the submit node.{to_fetch}"] if unfetched else []
    has_succeeded = [*map(ending_of, jobs)].count(Ending.SUCCEEDED) == total and not unfetched
    dag = jobs[0] if total == 1 and jobs and dags.DAG_FILE in jobs[0] and ending_of(jobs[0]) else None
    if not has_succeeded and dag is not None:
        lines += run_endings.dag_shortfall(dag)
    elif not has_succeeded:
        lines += run_endings.shortfall(pool, submitted, jobs, unmatched_reason, is_temporary=is_temporary)
    for line in lines:
        say_on_stderr(one_line(line))
    if has_succeeded:
        what = f"{total} job(s)" if dag is None else f"{whole(dag, dags.TOTAL)} node(s)"
        say(f"All {what} succeeded in {time.monotonic() - began:.1f} s.")
    return 0 if has_succeeded else 1


RUN = Subcommand(
    "run",
    _run,
    arguments=DESCRIPTION_ARGUMENTS,
    about="A COMMAND runs with your environment and folder. Its output comes here, its exit code is that of "
    "`run`, and Ctrl-C ends it. A script given as FILE is such a command. With a submit file or a DAG, `run` "
    "exits 0 only if every job succeeded, and says why others failed or are held; Ctrl-C then stops a "
    "temporary pool with its jobs, but in a standing pool they go on. It fetches spooled jobs' outputs.",
    flags=[
        *DESCRIPTION_FLAGS,
        *DESTINATION_FLAGS,
        Flag("force", "Run every node of a DAG again."),
    ],
    examples=[
        "request_memory=4GB -- python fit.py data.csv",
        "-queue 'f matching *.dat' -- gzip '$(f)'",
        "job.sub",
        "sweep.sub seed=7 -append 'request_memory = 2GB'",
        "work.dag",
    ],
)
