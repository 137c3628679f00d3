"""`pycondor ssh-to-job`, which is `condor_ssh_to_job`: `exec` with the arguments of ssh."""

import os
import shlex
import time

from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.queue import Visit, VisitJob
from ..._display.terminal import say_on_stderr
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, one_job, schedd_name
from ..interruptions import Interrupted, on_interruption
from .exec import visit

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
_NO_SSH = "The session goes through the pool's own connections, and uses no ssh."


def _ssh_to_job(options: Options) -> int:
    pool = Pool(schedd=schedd_name(options))
    name, *command = options.words or [""]
    job, node = _job_and_node(pool, name)
    request = VisitJob(job, Visit(_shell_words(options, command)), node)

    def stop(number: int) -> None:
        raise Interrupted(number)

    if "remove-on-interrupt" in options:
        on_interruption(stop)
    try:
        if "auto-retry" in options:
            _wait_until_started(pool, job)
        return visit(schedd_name(options), request, wants_terminal=not command)
    except Interrupted as interruption:
        say_on_stderr(f"Interrupted. Removing job {job}.")
        pool.remove(job, reason="condor_ssh_to_job was interrupted")
        return interruption.exit_status


def _job_and_node(pool: Pool, word: str) -> tuple[JobId, int]:
    name, _, node = word.rpartition(".")
    has_node = word.count(".") == 2 and node.isascii() and node.isdigit() and len(node) < 10
    if not (job := one_job(pool, name if has_node else word)):
        raise UsageError("name one job first, as in `condor_ssh_to_job 12.0 ls -l`.")
    return job, int(node) if has_node else 0


def _shell_words(options: Options, command: list[str]) -> list[str]:
    """As with ssh, a shell reads the command's words, joined. No words ask for the usual shell."""
    command = command[1:] if command[:1] == ["--"] else command
    if not command and "shells" not in options:
        return []
    shells = (options.value("shells") or os.environ.get("SHELL", "")).split(",")
    choice = f'for s in {shlex.join(shells)}; do command -v "$s" >/dev/null && exec "$s" "$@"; done'
    arguments = ["-c", " ".join(command)] if command else []
    return ["/bin/sh", "-c", f'{choice}; exec /bin/sh "$@"', "sh", *arguments]


def _wait_until_started(pool: Pool, job: JobId) -> None:
    """It also returns if the job is held or gone, which the visit then reports."""
    pause_s = _FIRST_PAUSE_S
    while pool.jobs(job, constraint=f"JobStatus == {JobStatus.IDLE}", attributes=[]):
        if pause_s == _FIRST_PAUSE_S:
            say_on_stderr("Waiting for job to start...")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


SSH_TO_JOB = Subcommand(
    "ssh-to-job",
    _ssh_to_job,
    arguments="CLUSTER[.PROC[.NODE]] [COMMAND...]",
    about="Flags come before the job. A shell on the job's machine reads the COMMAND, whose exit status "
    "becomes this one's. For a job on Windows, use `exec`.",
    flags=[
        Flag("auto-retry", "Wait for an idle job to start."),
        Flag("remove-on-interrupt", "Remove the job if this command is interrupted."),
        Flag("shells A,B", "Use the first of these shells that the machine has, or else /bin/sh."),
        Flag("x", "Do not forward X11. This is the default."),
        NAME,
        POOL,
    ],
    refused={
        "ssh": f"{_NO_SSH} To copy files, use `rsync -e condor_ssh_to_job JOB:FILE .`",
        "keygen-options": _NO_SSH,
        "X": f"{_NO_SSH} It forwards no display.",
    },
    examples=["12.3", "-auto-retry 12.3 'ls -l | head'"],
    flags_come_first=True,
)
