"""The `pycondor` command. Each `Subcommand` is in a module that is loaded only when it is run."""

import contextlib
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import _caller
from .._display.terminal import say_on_stderr, write
from .._errors import PoolError
from .args.flags import VERSION_FLAG, Subcommand, UsageError

# Name: module, and what it is for.
COMMANDS = {
    "run": ("run", "Run a command, a submit file or a DAG, and wait. It needs no running pool."),
    "submit": ("submit", "Queue a command, or the jobs that a submit file describes."),
    "submit-dag": ("submit_dag", "Run a workflow that a DAGMan file describes."),
    "dagman": ("dagman", "Be a DAG's own job, in a submit file that runs condor_dagman."),
    "q": ("queue", "List the jobs in the queue."),
    "status": ("status", "List the pool's slots or daemons."),
    "history": ("history", "List the jobs that have left the queue."),
    "report": ("report", "Sum up a batch: what failed and why, and what its jobs used."),
    "rerun": ("rerun", "Queue failed jobs again, perhaps with other requests."),
    "why": ("why", "Say why a job waits, and what would let it run; or why a machine is idle."),
    "story": ("why", "Show a job's timeline, from the logs of every daemon that handled it."),
    "userprio": ("userprio", "Show or change users' priorities, and show groups' quotas."),
    "usage": ("usage", "Report core, CPU, GPU and wasted hours by user, group and month."),
    "watch": ("watch", "Show each batch's progress until its jobs have finished."),
    "web": ("web", "Serve a read-only dashboard of the pool, and its metrics for Prometheus."),
    "tail": ("tail", "Show the end of a job's output."),
    "exec": ("exec", "Run a command, or open a shell, beside a running job."),
    "ssh-to-job": ("ssh_to_job", "Do what `exec` does, with the arguments of condor_ssh_to_job."),
    "run-shell": ("run_shell", "Run a shell's command line as a job, with the arguments of condor_run."),
    "wait": ("wait", "Wait for jobs to finish."),
    "transfer-data": ("transfer_data", "Fetch the outputs of jobs that were submitted with -spool."),
    "rm": ("act", "Remove jobs."),
    "hold": ("act", "Stop jobs, and keep them in the queue."),
    "release": ("act", "Let held jobs run again."),
    "vacate-job": ("act", "Evict running jobs, so that they run again."),
    "suspend": ("act", "Pause running jobs."),
    "continue": ("act", "Let suspended jobs go on."),
    "qedit": ("edit", "Change the attributes of jobs in the queue."),
    "prio": ("edit", "Change the priority of jobs."),
    "reschedule": ("reschedule", "Check that a schedd answers, for scripts that call condor_reschedule."),
    "store-cred": ("store_cred", "Store your Windows password, for jobs that have run_as_owner."),
    "token": (
        "token",
        "Create, list and revoke the tokens with which machines join, or rotate the pool key.",
    ),
    "user": ("user", "Disable a person in the whole pool, enable them again, or list who is disabled."),
    "central": ("central", "Configure a group of machines from the manager, and see which has what."),
    "glidein": ("glidein", "Borrow workers from a Slurm or HTCondor cluster while jobs wait."),
    "on": ("control", "Start a node's daemons again."),
    "off": ("control", "Stop a node's daemons when their jobs have finished, and keep them off."),
    "restart": ("control", "Restart a node with the code and configuration that are on disk."),
    "reconfig": ("control", "Apply a changed configuration, without disturbing jobs."),
    "vacate": ("machines", "Evict a machine's jobs."),
    "drain": ("machines", "Empty a machine, and keep jobs off it."),
    "wake": ("machines", "Wake sleeping machines."),
    "doctor": ("doctor", "Check each step from this node to its pool, and say how to mend one that fails."),
    "logs": ("logs", "Show the end of a daemon's log, on any node."),
    "backup": ("backup", "Copy this node's keys, configuration and queue into one file."),
    "restore": ("backup", "Bring back a lost manager or submit node from a backup."),
    "service": ("service", "Install or remove the Windows service that runs this PC's node."),
    "shims": ("shims", "Write condor_submit, condor_q and the rest into a folder."),
    "completion": ("completion", "Print a script that makes Tab complete commands and flags."),
    "config-val": ("config_val", "Show configuration values, and where they were set."),
    "version": ("version", "Show the version."),
    "help": ("help", "Describe the commands, or one of them."),
}

_SPELLED_AS_FLAGS = {"h": "help", "help": "help", "version": "version"}
_INTERRUPTED = 130


def load(name: str) -> Subcommand:
    if name not in COMMANDS:
        from ...config.errors import closest, shown

        habits = {
            "queue": "q",
            "ls": "q",
            "remove": "rm",
            "cancel": "rm",
            "kill": "rm",
            "config": "config-val",
            "resume": "continue",
            "edit": "qedit",
            "ssh": "exec",
        }
        match = habits.get(name) or closest(name.removeprefix("condor_"), COMMANDS, 0.6)
        remedy = f"Did you mean `pycondor {match}`?" if match else "`pycondor help` lists the commands."
        raise UsageError(f"there is no command {shown(name)}. {remedy}")
    if name == "dagman":
        from .commands import dagman

        return Subcommand(
            name, lambda options: dagman.main(options.words), arguments="[WORD]...", is_unparsed=True
        )
    variable = name.upper().replace("-", "_")
    # Loading `importlib` would take 0.5 ms.
    module = __import__(f"{__name__}.commands.{COMMANDS[name][0]}", fromlist=[variable])
    command: Subcommand = getattr(module, variable)
    return command


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = (sys.argv[1:] if argv is None else argv) or ["help"]
    if name.startswith("-"):
        name = _SPELLED_AS_FLAGS.get(name.lstrip("-"), name)
    try:
        command = load(name)
        options = command.parse(words)
        if "help" in options:
            from .commands.help import describe

            write(describe(command, options.words))
            return 0
        if "version" in options and VERSION_FLAG in command.flags:
            return main(["version"])
        if (pool := options.value("pool")) is not None:
            from .args.pool_name import require_own_pool

            require_own_pool(pool)
        return command.run(options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (UsageError, PoolError) as error:
        say_on_stderr(f"ERROR: {error}")
    except OSError as error:
        place = "" if error.filename is None else f"{error.filename}: "
        say_on_stderr(f"ERROR: {place}{error.strerror or error}.")
    except Exception as error:
        from ...config.errors import SourceError

        if not isinstance(error, SourceError):
            raise
        say_on_stderr(f"ERROR: {error}")
    return 1


def script() -> NoReturn:
    """The program. Collections would take a tenth of a short command's time, and so would an orderly exit."""
    gc.set_threshold(100_000)
    _caller.is_command = True
    status = main()
    if "threading" not in sys.modules:  # Or there may be something to wait for, or to clear up.
        with contextlib.suppress(OSError, ValueError, AttributeError):  # The orderly exit reports it.
            sys.stdout.flush()
            os._exit(status)
    sys.exit(status)
