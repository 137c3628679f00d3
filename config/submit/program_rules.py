"""Rules for what runs: the universe, the program, its arguments and its environment."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...classad.dags import is_condor_dagman
from ...classad.parallel import MOST_NODES, MPI, MPI_NAMES, NODE_PLACEHOLDER
from ..errors import SourceError, closest, shown
from ..host import OLD_ENVIRONMENT_SEPARATOR, SHELL_COMMAND
from ..job_text import join_words, parse_arguments, parse_old_environment, parse_variables, unquote_words
from . import values
from .command_words import is_own_program
from .job import JobCursor
from .values import Attributes

UNIVERSES = {
    "vanilla": 5,
    "standard": 1,
    "scheduler": 7,
    "grid": 9,
    "java": 10,
    "parallel": 11,
    "local": 12,
    "vm": 13,
    "docker": 5,
    "container": 5,
}
_IMAGES = {"docker": ("docker_image", "WantDocker"), "container": ("container_image", "WantContainer")}
_INTERPRETER = r"(python[0-9.]*|(ba|da|z)?sh|Rscript|perl|ruby|julia|node)(\.exe)?"
PYTHON = r"python(3(\.[0-9]+)?)?"
# A join token in the submitter's shell would be readable by everyone who can list the queue.
_NEVER_COPIED = ("PYCONDOR_JOIN",)


class Executable(NamedTuple):
    command: str
    is_transferred: bool
    size: int = 0


def universe(job: JobCursor) -> str:
    name = job.read("universe", lambda text: values.choice(text, tuple(UNIVERSES))) or "vanilla"
    job.uses("universe", name)
    if name in ("vanilla", "container"):
        name = next((kind for kind, (image, _) in _IMAGES.items() if job.text(image)), name)
    job.context.macros.built_in["node"] = NODE_PLACEHOLDER if name == "parallel" else ""
    return name


def universe_attributes(job: JobCursor) -> Attributes:
    name = job.derive(universe)
    attributes: Attributes = {"JobUniverse": UNIVERSES[name]}
    if name in _IMAGES:
        image, wish = _IMAGES[name]
        if not job.text(image):
            raise job.fault("universe", f"the {name} universe needs an image. Add {image}.")
        attributes[wish] = True
    nodes = job.read("machine_count", values.integer)
    if name == "parallel":
        if nodes is None or nodes < 1:
            raise job.fault(
                "universe" if nodes is None else "machine_count",
                "the parallel universe needs a number of nodes. Set machine_count to 1 or more.",
            )
        if nodes > MOST_NODES:
            raise job.fault(
                "machine_count",
                f"a job has at most {MOST_NODES} nodes. Give each more cores with request_cpus.",
            )
        attributes |= {"MinHosts": nodes, "MaxHosts": nodes}
    elif nodes is not None:
        if nodes != 1:
            job.warn(
                "machine_count", "idle", "each job runs on one machine. Add universe = parallel for more."
            )
        attributes |= {"MinHosts": 1, "MaxHosts": 1}
    return attributes | ({MPI: kind} if (kind := job.derive(mpi)) else {})


def mpi(job: JobCursor) -> str | None:
    is_parallel, is_ours = job.derive(universe) == "parallel", job.text("mpi").lower() in MPI_NAMES
    if is_parallel and is_ours:
        return job.text("mpi").lower()
    # HTCondor has no such command, so a file that was written for it may have a macro of that name.
    if not job.text("mpi") or any("(mpi" in str(text).lower() for _, text, _ in job.definitions.values()):
        return None
    job.read("mpi", lambda text: values.choice(text, tuple(MPI_NAMES)))
    raise job.fault("mpi", "an MPI job is a parallel one. Add universe = parallel and machine_count.")


def _wants_transfer(job: JobCursor) -> bool | None:
    text = job.text("transfer_executable")
    if text.lower() in ("yes", "no"):
        message = f"transfer_executable = {text} is ignored, as in HTCondor. Write true or false."
        job.warn("transfer_executable", "boolean", message)
        return None
    return job.read("transfer_executable", values.boolean)


def _no_executable(job: JobCursor) -> SourceError:
    if typo := closest(
        "executable", set(job.definitions) - {"executable", "transfer_executable"}, cutoff=0.75
    ):
        name, _, place = job.definitions[typo]
        return SourceError(
            place, f"the job has no executable, and {name} is no command. Did you mean executable?"
        )
    return job.fault("executable", "the job has no executable. Add 'executable = PROGRAM' before queue.")


def _command_program(job: JobCursor, name: str) -> tuple[str, bool]:
    """Finds a command's program as a shell would. Gives its name, and whether it travels with the job."""
    context, is_frozen = job.context, bool(job.read("copy_to_spool", values.boolean))
    if os.path.dirname(name) or job.derive(universe) in _IMAGES:
        return name, is_own_program(name, context.cwd) or (is_frozen and os.path.isabs(name))
    found, is_in_folder = context.files.on_path(name), os.path.isfile(os.path.join(context.cwd, name))
    if found and (is_in_folder or is_frozen):  # A bare name is sought in the job's folder first.
        return os.path.abspath(found), is_frozen
    if not found and not is_in_folder and not job.text("python_environment"):
        job.warn(
            "executable",
            "path",
            f"{shown(name)} is not on your PATH, so the job fails unless its machine has it.",
        )
    return name, is_in_folder


def program(job: JobCursor) -> Executable:
    kind, name, wanted = job.derive(universe), job.text("executable"), _wants_transfer(job)
    if job.text("shell"):
        for other in filter(job.text, ("executable", "arguments")):
            job.warn(other, "shell", f"{other} has no effect, because shell is set. Remove one of them.")
        return Executable(SHELL_COMMAND[0], False)
    if not name:
        if kind in ("docker", "container", "vm", "grid") or not job.context.needs_program:
            return Executable("", False)
        raise _no_executable(job)
    if job.text("python_environment") and (python := re.search(rf"(^|[/\\])({PYTHON})(\.exe)?$", name)):
        return Executable(python[2], False)  # Wherever it is here, the job has its environment's.
    if wanted is None and job.context.macros.has_command:
        name, wanted = _command_program(job, name)
    if kind == "scheduler" and is_condor_dagman(name):  # The submit puts pycondor's own in its place.
        return Executable(name, False)
    if wanted is False or kind == "vm" or (wanted is None and kind in _IMAGES and os.path.isabs(name)):
        return Executable(name, False)
    path = os.path.join(job.context.cwd, name)
    if "$$(" in name or NODE_PLACEHOLDER in name:
        return Executable(path, True)
    try:
        has_python = bool(job.text("python_environment"))
        return Executable(path, True, job.context.files.program_size(path, name, has_python=has_python))
    except ValueError as error:
        raise job.fault("executable", str(error)) from None


def _frozen(job: JobCursor, command: str, *, is_here: bool) -> str:
    if not is_here:
        job.warn(
            "copy_to_spool",
            "absent",
            "copy_to_spool has no effect, because the executable is not one file that is sent from here.",
        )
    elif re.fullmatch(_INTERPRETER, name := os.path.basename(command)):
        message = (
            f"copy_to_spool freezes {name}, and not the script that it runs. "
            "Give the script a #! line, and name it as the program."
        )
        if job.context.macros.has_command:
            raise job.fault("copy_to_spool", message)
        job.warn("copy_to_spool", "interpreter", message)
    if not is_here or job.context.dry_run:
        return command
    try:
        return job.context.files.frozen_copy(os.path.normpath(command), job.context.cwd)
    except ValueError as error:
        raise job.fault("copy_to_spool", str(error)) from None


def program_attributes(job: JobCursor) -> Attributes:
    command, is_transferred, size = job.derive(program)
    if job.read("copy_to_spool", values.boolean):
        command = _frozen(job, command, is_here=size > 0)
    size_kib = -(-size // values.KIB)
    attributes: Attributes = {"Cmd": command, "ExecutableSize": size_kib, "ImageSize": size_kib}
    if not is_transferred or _wants_transfer(job):
        attributes["TransferExecutable"] = is_transferred
    return attributes


def arguments(job: JobCursor) -> Attributes:
    if "shell" in job.sources and (line := job.text("shell")):
        words = [*SHELL_COMMAND[1:], line]
    else:
        text = job.text("arguments")
        words = job.read("arguments", parse_arguments) or []
        if text.startswith(("\u201c", "\u201d")):
            job.warn("arguments", "quotes", "curly quotes do not group arguments. Type straight ones.")
        # Arguments hides Args, so once the cluster may have it, later jobs use it too.
        if words and not text.startswith('"') and not job.context.has_new_arguments:
            return {"Args": " ".join(words)}
    job.context.has_new_arguments = True
    return {"Arguments": join_words(words)}


def _variables(text: str) -> dict[str, str]:
    words = unquote_words(text) if text.startswith('"') else None
    try:
        return (
            parse_old_environment(text, OLD_ENVIRONMENT_SEPARATOR)
            if words is None
            else parse_variables(words)
        )
    except ValueError as error:
        raise ValueError(f"is not valid: {error}. Write \"A=1 B='two words'\".") from None


def _name_filter(text: str) -> Callable[[str], bool]:
    if text.lower() in ("true", "false", "1", "0"):
        return lambda name: text.lower() in ("true", "1")
    patterns = [pattern for pattern in re.split(r"[,;\s]+", values.unquoted(text).upper()) if pattern]
    refused = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = ["*" if pattern == "TRUE" else pattern for pattern in patterns if not pattern.startswith("!")]

    def matches(name: str, choices: list[str]) -> bool:
        return any(fnmatchcase(name.upper(), pattern) for pattern in choices)

    return lambda name: matches(name, wanted or ["*"]) and not matches(name, refused)


def _copied_variables(job: JobCursor) -> dict[str, str]:
    is_wanted = job.read("getenv", _name_filter)
    if is_wanted is None:
        return {}
    if job.text("getenv").lower() == "yes":
        job.warn("getenv", "boolean", "getenv = yes copies only a variable named YES. Write getenv = true.")
    copied = {}
    for name, value in job.context.environ.items():
        if not is_wanted(name) or not name or "=" in name or name in _NEVER_COPIED:
            continue
        if re.search("[\ud800-\udfff]", name + value):
            job.warn("getenv", name, f"getenv skips {name!a}, which is not UTF-8 text. Unset or correct it.")
        elif "\n" not in value:  # As in HTCondor: an ad's long form has no way to write a line break.
            copied[name] = value
    if job.text("python_environment"):
        from ..index_variables import without_credentials

        return without_credentials(copied)
    return copied


def _entries(variables: dict[str, str]) -> dict[str, str]:
    return {name: join_words([f"{name}={value}"]) for name, value in variables.items()}


def _copied_entries(job: JobCursor) -> dict[str, str]:
    return _entries(_copied_variables(job))


def environment(job: JobCursor) -> Attributes:
    entries = job.derive(_copied_entries) | _entries(job.read("environment", _variables) or {})
    return {"Environment": " ".join(entries.values())}
