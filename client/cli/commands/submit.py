"""`pycondor submit`, and the reading of a submit description from a command line."""

import os
import re
import sys
from collections.abc import Iterable

from ....classad import ClassAd
from ....classad.printing import format_long
from ....config import knobs
from ....config.reading import read_standard_input
from ..._description import Description
from ..._display.terminal import on_terminal, one_line, say, say_on_stderr, write
from ..._pool import Pool
from ..._results import Submitted
from ..._rpc.transport import run_blocking
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, schedd_name

_ASSIGNMENT = re.compile(r"\+?[A-Za-z_][\w.]*\s*=")
_MAX_DOTS = 60

DESCRIPTION_ARGUMENTS = "[FILE] [NAME=VALUE]..."
DESCRIPTION_FLAGS = [
    Flag("append LINE", "Add a line just before each `queue`, so that it wins.", also=["a"], repeats=True),
    Flag("queue ARGUMENTS...", "Supply the `queue` statement, for a file that has none."),
    Flag("batch-name NAME", "The name under which `pycondor q` groups the jobs."),
    Flag("file FILE", "The submit file, if its name could be taken for something else."),
]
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


def read_description(options: Options) -> Description:
    """With no file, or `-`, the description is on stdin, unless that is an interactive job's."""
    before = [word for word in options.words if _ASSIGNMENT.match(word) and not os.path.isfile(word)]
    files = [word for word in options.words if word not in before] + options.values("file")
    if len(files) > 1:
        raise UsageError(
            f"{files[0]!r} and {files[1]!r} are both taken for submit files. Submit one at a time."
        )
    append = options.values("append")
    if (name := options.value("batch-name")) is not None:
        append.append(f"batch_name = {name}")
    queue = " ".join(options.values("queue")) if "queue" in options else None
    is_interactive = "interactive" in options
    if is_interactive and files == ["-"]:
        raise UsageError("-interactive needs stdin for the shell. Name a submit file, or none.")
    if is_interactive and not files and (usual := Pool()._node.config()[knobs.INTERACTIVE_SUBMIT_FILE]):
        files, before, append = [str(usual)], [], before + append  # It has only defaults.
    if files and files != ["-"]:
        return Description.from_file(files[0], before=before, append=append, queue=queue)
    if not is_interactive and sys.stdin is not None and (files or not sys.stdin.isatty()):
        text = read_standard_input("stdin")
        return Description.from_text(text, name="stdin", before=before, append=append, queue=queue)
    if is_interactive or (before and queue is not None):
        return Description.from_text("", name="the command line", before=before, append=append, queue=queue)
    raise UsageError("name a submit file, such as job.sub, or `-` to type one in.")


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
    if "interactive" in options:
        from .interactive import open_shell

        return open_shell(pool._node.schedd, read_description(options), spool)
    submitted = pool.submit(read_description(options), spool=spool)
    warn(submitted.warnings)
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
    say(submit_line(submitted))
    if on_terminal():
        from ..._jobs.why import why_hopeless

        if reason := run_blocking(why_hopeless(pool._node, submitted.cluster)):
            advice = f"It stays queued; `pycondor why {submitted.cluster}` says what to change."
            warn([one_line(f"No machine in the pool can run this job: {reason}. {advice}")])
    if submitted.spooled and on_terminal():
        say(f"When they have finished, {fetch_command(pool, submitted.cluster)} brings their outputs.")
    return 0


def _dry_run(options: Options, target: str) -> int:
    _check_overwrite(target, options)
    description = read_description(options)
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
    if any(os.path.samefile(target, name) for name in sources) or (not sources and "-" not in options.words):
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
    about="With no FILE, the description is read from stdin. A NAME=VALUE acts as a line before the file, "
    "so the file wins. Either every job is queued or none is.",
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
    examples=[
        "job.sub",
        "job.sub seed=7 -append 'request_memory = 2GB' -batch-name sweep",
        "template.sub -queue 'input matching *.csv'",
        "-interactive request_memory=4GB",
        "-dry-run - job.sub",
    ],
)
