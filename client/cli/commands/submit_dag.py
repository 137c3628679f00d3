"""`pycondor submit-dag`"""

import contextlib
import os
import shlex

from ....classad import dags
from ....config.errors import SubmitError
from ....config.host import IS_WINDOWS
from ....config.reading import decode_lines, read_file
from ....config.references import literal
from ....protocol.formats.dag_progress import read_progress
from ..._dag import submit_file
from ..._dag.launching import checked_dag, manager_text
from ..._dag.options import LIMITS, DagOptions
from ..._dag.records import rescue_numbers
from ..._description import Description
from ..._display.terminal import say
from ..._pool import Pool
from ..._results import Submitted
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME
from .submit import destination, submit_line, warn

_MOST_DEBUG = 7
_USE_NAME = "Choose a submit node with -name."
_REFUSED = {
    "dagman": "A DAG is always run by pycondor's own manager.",
    "valgrind": "The manager is a Python program.",
    "dumprescue": "-no_submit checks a DAG without running it.",
    "schedd-address-file": _USE_NAME,
    "schedd-daemon-ad-file": _USE_NAME,
}


def _check_flags(options: Options) -> None:
    if options.value("submitmethod") not in (None, "1"):
        raise UsageError("-submitmethod can only be 1, as the manager submits the nodes itself.")
    if not options.words or not all(options.words):
        raise UsageError("name a DAG file, such as work.dag.")
    options.one_of("force", "dorescuefrom", "load_save", "dorecovery")
    options.one_of("no_recurse", "do_recurse")
    for flag in ("name", "remote", "spool"):
        options.one_of("no_submit", flag)  # `pycondor submit` takes those, with the file.


def _dag_options(options: Options) -> DagOptions:
    settings: dict[str, object] = {
        key: options.count(flag) for flag, key in LIMITS.items() if flag in options
    }
    if flag := options.one_of("alwaysrunpost", "dontalwaysrunpost"):
        settings["always_run_post"] = flag == "alwaysrunpost"
    priority, automatic = options.value("priority") or "0", (options.value("autorescue") or "1").lower()
    if not priority.removeprefix("-").isdecimal() or len(priority) > 9:
        raise UsageError(f"-priority takes a whole number, not {priority!r}.")
    if automatic not in ("0", "1", "false", "true"):
        raise UsageError(f"-autorescue takes 0 or 1, not {automatic!r}.")
    mail_flags = [name for name in options.uses if name.endswith("suppress_notification")]
    chosen = DagOptions(
        options.words[0],
        force="force" in options,
        rescue=options.count("dorescuefrom") or (None if automatic in ("1", "true") else 0),
        late_files="late-files" in options,
        priority=int(priority),
        config_file=options.value("config") or "",
        settings=settings,
        more_files=options.words[1:],
        uses_dag_dirs="usedagdir" in options,
        save_file=options.value("load_save") or "",
        suppresses_mail=mail_flags[-1:] == ["suppress_notification"],
    )
    if (level := options.count("debug")) is not None:
        if level > _MOST_DEBUG:
            raise UsageError(f"-debug takes a level from 0 to {_MOST_DEBUG}, not {level}.")
        chosen.debug_level = level
    if (most := options.count("maxhold")) is not None:
        chosen.max_hold = most
    if folder := options.value("outfile_dir"):
        chosen.log_in(folder)
    return chosen


def _added_lines(options: Options) -> list[str]:
    """The lines that flags add to the submit file of the DAG's own job."""
    lines = [f"notification = {literal(value)}" for value in options.values("notification")]
    lines += [f"batch_name = {name}" for name in options.values("batch-name")]
    if name := options.value("insert_sub_file"):
        lines += filter(None, decode_lines(read_file(name, "the file to insert", "-insert_sub_file"), name))
    lines += options.values("append")
    if any(line.lower().split()[:1] == ["queue"] for line in "\n".join(lines).splitlines()):
        raise UsageError("a DAG has one job of its own, so no queue line can be added. Remove that line.")
    return lines


def _variables(options: Options) -> dict[str, str]:
    entries: list[str] = []
    for value in options.values("insert_env"):
        separator = (
            value[0] if value[:1] in tuple("!#$%&*+,-/:;<>?@^`|~") else ";"
        )  # It may begin with its own.
        entries += filter(None, map(str.strip, value.split(separator)))
    if faulty := [each for each in entries if "=" not in each[1:]]:
        raise UsageError(f"-insert_env takes NAME=value, not {faulty[0]!r}.")
    return {name: value for name, _, value in (each.partition("=") for each in entries)}


def _check_not_queued(pool: Pool, path: str) -> None:
    with contextlib.suppress(SubmitError, OSError):  # The DAG's own checks meet those faults.
        if (earlier := read_progress(path)) and "over" not in earlier.facts:
            held = pool.jobs(job := earlier.job_id, constraint="JobStatus == 5", attributes=["GlobalJobId"])
            if any(ad.get("GlobalJobId") == earlier.job for ad in held):
                raise UsageError(f"this DAG is job {job}, which is held. Release or remove that.")


def _submit_dag(options: Options) -> int:
    _check_flags(options)
    (pool, spool), path = destination(options), options.words[0]
    config, chosen = pool._node.config(), _dag_options(options)
    added, variables = _added_lines(options), _variables(options)
    copied = None if "import_env" in options else options.values("include_env")
    cwd = chosen.settle_folder(os.getcwd())
    if "update_submit" in options:
        chosen.settings = submit_file.earlier_limits(path, config) | chosen.settings
    if "no_submit" not in options:
        _check_not_queued(pool, path)
    may_replace = "force" in options or "update_submit" in options
    if "do_recurse" in options:
        submit_file.write_for_subdags(chosen.read(cwd), cwd, config, may_replace=may_replace)
    dag = checked_dag(chosen, cwd, config)
    text = submit_file.submit_text(manager_text(chosen, dag, cwd, pool.home, variables, copied), path, added)
    description = Description.from_text(text, name=path + submit_file.ENDING, cwd=cwd)
    checked = pool.dry_run(description)  # So that a faulty line leaves the earlier file as it was.
    submit_file.write_submit_file(path, text, may_replace=may_replace)
    warn(dag.warnings)
    if "verbose" in options:
        say(text)
    if "no_submit" in options:
        warn(checked.warnings)
        say(f"The DAG is sound, with {len(dag.nodes)} node(s). `pycondor submit {path}.condor.sub` runs it.")
        return 0
    latest = max(rescue_numbers(path), default=0)  # Now, as a quick DAG may soon write another.
    submitted = pool.submit(description, spool=spool)
    warn(submitted.warnings)
    number = latest if chosen.rescue is None else chosen.rescue
    if number and not chosen.force and not chosen.save_file:
        say(f"Running rescue DAG {number}")
    _say_where(pool, submitted, path, chosen.log_file or f"{path}.dagman.out")
    say("Submitting job(s).")
    say(submit_line(submitted))
    return 0


def _say_where(pool: Pool, submitted: Submitted, path: str, progress: str) -> None:
    if any(dags.HOST in ad for ad in pool.jobs(submitted, attributes=[dags.HOST])):
        say("A background process on this machine runs the DAG. After a restart, submit it again to go on.")
    log = f"{path}.dagman.log" if IS_WINDOWS else shlex.quote(f"{path}.dagman.log")
    say(f"Its progress goes to {progress}, and `pycondor wait {log}` waits for it.")


SUBMIT_DAG = Subcommand(
    "submit-dag",
    _submit_dag,
    arguments="FILE...",
    about="It checks the file, and queues a job that submits each node when its parents are done. A DAG that "
    "has failed or been removed goes on where it stopped. `pycondor watch` and `q -dag` show its progress. "
    "Several files run as one DAG.",
    flags=[
        Flag("force", "Run every node again, and set rescue files aside.", also=["f"]),
        Flag("maxjobs N", "At most N nodes in the queue."),
        Flag("maxidle N", "Submit no more while N jobs are idle or held."),
        Flag("maxpre N", "At most N PRE scripts at once."),
        Flag("maxpost N", "At most N POST scripts at once."),
        Flag("priority N", "Add this to every node's priority."),
        Flag("batch-name NAME", "The name under which `pycondor q` groups the jobs."),
        Flag("append LINE", "A further submit line for the DAG's own job.", repeats=True),
        Flag("config FILE", "As CONFIG in the DAG."),
        Flag("usedagdir", "Run it in the folder of its file."),
        Flag("late-files", "Do not look for submit files that earlier nodes may write."),
        Flag("autorescue 0|1", "Whether to start from the latest rescue file."),
        Flag("dorescuefrom N", "Start from that rescue file, and set later ones aside."),
        Flag("alwaysrunpost", "Run a POST script even if the PRE script failed."),
        Flag("dontalwaysrunpost", "Do not."),
        Flag("import_env", "Give scripts, and nodes with getenv, your whole environment."),
        Flag("include_env NAMES", "Give them these variables too.", repeats=True),
        Flag("insert_env NAME=VALUE", "Set a variable for them.", repeats=True),
        Flag("no_submit", "Check it and write FILE.condor.sub, but queue nothing."),
    ],
    rare_flags=[
        Flag("maxhold N", "At most N HOLD scripts at once."),
        Flag("insert_sub_file FILE", "Further submit lines for that job, before those of -append."),
        Flag("notification WHEN", "When to send mail about that job."),
        Flag("suppress_notification", "Send no mail about the nodes' jobs."),
        Flag("dont_suppress_notification", "Leave that to their submit files, as is usual."),
        Flag("load_save FILE", "Start from that save point."),
        Flag("dorecovery", "Go on where an interrupted run stopped, as is usual.", also=["dorecov"]),
        Flag("update_submit", "Replace FILE.condor.sub even if edited, and keep limits such as -maxjobs."),
        Flag("do_recurse", "Also write the .condor.sub of each sub-DAG."),
        Flag("no_recurse", "Do not, as is usual."),
        Flag("outfile_dir DIR", "Write the .dagman.out there."),
        Flag("debug LEVEL", "How much it says: 0 for errors, 1 with warnings, 3 as usual, 4 to 7 for all."),
        Flag("verbose", "Also print FILE.condor.sub."),
        NAME,
        Flag("spool", "Run the DAG from this machine, and send each node's inputs along."),
        Flag("remote SCHEDD", "Both -name SCHEDD and -spool.", also=["r"]),
        Flag("allowversionmismatch", "Let another version run FILE.condor.sub, as is usual."),
        Flag("submitmethod 1", "Have the manager submit the nodes itself, as is usual."),
    ],
    refused=_REFUSED,
    examples=["work.dag", "-force -maxjobs 20 work.dag"],
)
