"""`pycondor submit`"""

import os
import re
from collections.abc import Iterable

from ....classad import ClassAd
from ....classad.parallel import NODE_PLACEHOLDER
from ....classad.printing import format_long
from ....config.submit import Submission
from ....config.submit.frozen_copies import NAME_PATTERN
from ..._description import Description, ExpansionInputs
from ..._display.table import text
from ..._display.terminal import on_terminal, one_line, say, say_on_stderr, write
from ..._pool import Pool
from ..._results import Submitted
from ..._rpc.transport import run_blocking
from ..args.description import DESCRIPTION_ARGUMENTS, DESCRIPTION_FLAGS, Request
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, schedd_name

_MAX_DOTS = 60
_OF_UNUSED_LINE = "is not a submit command, and nothing uses it"

DESTINATION_FLAGS = [
    NAME,
    Flag("spool", "Send the inputs along. On a machine that joined with a user's token, this is implied."),
    Flag("remote SCHEDD", "Both -name SCHEDD and -spool."),
]


def destination(options: Options) -> tuple[Pool, bool | None]:
    """The pool, and whether to spool."""
    pool = Pool(schedd=schedd_name(options, options.one_of("name", "remote") or "name"))
    return pool, "spool" in options or "remote" in options or None


def fetch_command(pool: Pool, jobs: object) -> str:
    name = pool._node.schedd
    return f"`pycondor transfer-data {f'-name {name} ' if name else ''}{jobs}`"


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say_on_stderr(f"WARNING: {warning}")


def submit_line(submitted: Submitted) -> str:
    return f"{submitted.count} job(s) submitted to cluster {submitted.cluster}."


def _submit(options: Options) -> int:
    mode = options.one_of("terse", "verbose", "dry-run")
    options.one_of("terse", "verbose", "interactive")
    if (target := options.value("dry-run")) is not None:
        return _dry_run(options, target)
    pool, spool = destination(options)
    request = Request(options)
    if "interactive" in options:
        from .interactive import open_shell

        return open_shell(pool._node.schedd, _description(request, options), spool)
    description, planned = _description(request, options)._recording()
    submitted = pool.submit(description, spool=spool)
    warn(submitted.warnings)
    if request.command and request.has_unclaimed_stdin:
        warn(["the jobs do not get this command's standard input. Give them input=FILE, or input=/dev/null."])
    if mode == "terse":
        say(f"{submitted.cluster}.0 - {submitted.cluster}.{submitted.count - 1}")
        return 0
    say("Submitting job(s)" + "." * min(submitted.count, _MAX_DOTS))
    if mode == "verbose":
        from ..._display.job_columns import job_id

        # The queue first: a job that leaves it meanwhile is then in the history.
        ads = {job_id(ad): ad for ad in pool.jobs(submitted) + pool.history(submitted)}
        for job in sorted(ads):
            write(f"** Proc {job}:\n{format_long(ads[job])}\n")
    if request.command:
        say(_where_streams_go(planned))
    if on_terminal() and re.fullmatch(NAME_PATTERN, os.path.basename(program := text(planned[0], "Cmd"))):
        say(f"The jobs run a copy of the executable, {program.removeprefix(os.getcwd() + os.sep)}")
    say(submit_line(submitted))
    if on_terminal():
        from ..._jobs.why import why_hopeless

        if reason := run_blocking(why_hopeless(pool._node, submitted.cluster)):
            advice = f"It stays queued; `pycondor why {submitted.cluster}` says what to change."
            warn([one_line(f"No machine in the pool can run this job: {reason}. {advice}")])
    if submitted.spooled and on_terminal():
        say(f"When they have finished, {fetch_command(pool, submitted.cluster)} brings their outputs.")
    return 0


def _description(request: Request, options: Options) -> Description:
    """With the check of -maxjobs, and without the warnings that -unused turns off."""
    is_unlimited = re.fullmatch("-[0-9]+", options.value("maxjobs") or "")
    most_jobs = None if is_unlimited else options.count("maxjobs")
    description = request.description()
    if not most_jobs and "unused" not in options:
        return description

    def expand(inputs: ExpansionInputs) -> Submission:
        submission = description._expand(inputs)
        if most_jobs and (count := len(submission.jobs)) > most_jobs:
            raise UsageError(
                f"nothing was queued: the description makes {count} jobs, and -maxjobs allows {most_jobs}. "
                "Check its `queue` statement, or raise the limit."
            )
        if "unused" in options:
            submission.warnings[:] = [each for each in submission.warnings if _OF_UNUSED_LINE not in each]
        return submission

    return description._expanding(expand)


def _where_streams_go(jobs: list[ClassAd]) -> str:
    def place(job: ClassAd, name: str) -> str:
        path = os.path.join(text(job, "Iwd"), text(job, name)).replace(NODE_PLACEHOLDER, "*")
        return path.removeprefix(os.getcwd() + os.sep)

    whose = f"The output of job {jobs[0]['ClusterId']}.0" if jobs[1:] else "Its output"
    others = " The other jobs have theirs likewise." if jobs[1:] else ""
    return f"{whose} goes to {place(jobs[0], 'Out')}, and its errors to {place(jobs[0], 'Err')}.{others}"


def _dry_run(options: Options, target: str) -> int:
    _check_overwrite(target, options)
    description = _description(Request(options), options)
    if "interactive" in options:
        from ..._interactive.job import InteractiveJob

        description = InteractiveJob(description).description
    result = Pool().dry_run(description)
    warn(result.warnings)
    if target == "-":
        all(map(write, _long_forms(result.jobs)))
        return 0
    with open(target, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(_long_forms(result.jobs))
    say(f"{len(result.jobs)} job(s) dry-run to cluster 1.")
    return 0


def _check_overwrite(target: str, options: Options) -> None:
    """`submit -dry-run job.sub` is an easy slip, and would replace the submit file."""
    if target == "-" or not os.path.isfile(target):
        return
    sources = [name for name in options.words + options.values("file") if os.path.exists(name)]
    has_source = sources or "-" in options.words or options.command
    if any(os.path.samefile(target, name) for name in sources) or not has_source:
        raise UsageError(
            f"-dry-run would overwrite {target}: it takes the file to write first. "
            f"To see that file's jobs, use `pycondor submit -dry-run - {target}`."
        )


def _long_forms(jobs: list[ClassAd]) -> Iterable[str]:
    return (("\n" if index else "") + format_long(job) for index, job in enumerate(jobs))


SUBMIT = Subcommand(
    "submit",
    _submit,
    arguments=DESCRIPTION_ARGUMENTS,
    about="A COMMAND runs with your environment and folder, and job 12.3 writes pycondor-12.3.out and .err. "
    "With neither that nor a FILE, the description is read from stdin. A NAME=VALUE acts as a line before "
    "the file, so the file wins. Either every job is queued or none is.",
    flags=[
        *DESCRIPTION_FLAGS,
        *DESTINATION_FLAGS,
        Flag("interactive", "Open a shell in a slot, in place of the job's program. It needs no FILE."),
        Flag("terse", "Print only the first and last job ids."),
        Flag("verbose", "Also print each job's ad."),
        Flag(
            "dry-run OUT",
            "Write the jobs' ads to OUT (- for stdout) and queue nothing. Needs no pool.",
            also=["dump"],
        ),
    ],
    rare_flags=[
        Flag("maxjobs N", "Queue nothing if there would be more than N jobs. 0 is no limit."),
        Flag("disable", "Do not check the input and output files, as with skip_filechecks = true."),
        Flag("unused", "Do not warn of lines that nothing uses."),
        Flag("factory", "Have `q -factory` list the cluster, as with a max_materialize that is no limit."),
        Flag("single-cluster", "Make only one cluster, as every submit does."),
        POOL,
    ],
    refused={"allow-crlf-script": "Such a script cannot start on Linux. Convert it, as with dos2unix."},
    examples=[
        "job.sub",
        "job.sub seed=7 -append 'request_memory = 2GB' -batch-name sweep",
        "template.sub -queue 'input matching *.csv'",
        "request_memory=4GB -- python fit.py data.csv",
        "-after 12 -queue 'f matching *.dat' -- gzip '$(f)'",
        "-interactive request_memory=4GB",
        "-dry-run - job.sub",
    ],
)
