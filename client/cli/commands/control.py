"""`pycondor on`, `off`, `restart` and `reconfig`"""

from functools import partial

from ..._admin.control import DAEMONS
from ..._admin_results import NodeResult
from ..._display.terminal import say, say_on_stderr
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand
from .machines import AWAY, on_chosen

_TARGETS = [
    Flag(
        "name NODE",
        "A node, as `pycondor status -master` names it. By default, this one.",
        also=["n"],
        repeats=True,
    ),
    Flag("all", "Every node. Only `on` and `off`, on the manager, reach those that are down."),
    Flag("constraint EXPR", "The nodes whose master's ad satisfies it."),
]
_DAEMONS = [
    Flag("daemon NAME", "The same as -NAME.", also=["subsystem"], repeats=True),
    Flag("master", "The whole node."),
    *(Flag(name, f"Only the {name}.") for name in DAEMONS[1:]),
]
_MANNERS = {
    "peaceful": "No job starts, and those that run may finish. The command does not wait for them.",
    "graceful": "Jobs get time to save and exit, and run again later.",
    "fast": "Jobs are killed at once, and run again later.",
}
_WHO = "It is for the node's owner, or the manager's. The exit status is 1 if any node failed."


def _pace_flags(usual: str) -> list[Flag]:
    return [Flag(name, words + " The default." * (name == usual)) for name, words in _MANNERS.items()]


def _run(action: str, options: Options) -> int:
    daemons = options.values("daemon") + [name for name in DAEMONS if name in options]
    manner, reason = options.one_of(*_MANNERS), options.value("reason") or ""
    order = partial(Pool().control, action, daemons=daemons, manner=manner, reason=reason)
    results = on_chosen(options, order, "node")
    for result in results:
        _report(action, result)
    return int(any(result.error for result in results))


def _report(action: str, result: NodeResult) -> None:
    for warning in result.warnings:
        say_on_stderr(f"WARNING: {result.node}: {warning}")
    if result.error:
        say_on_stderr(f"ERROR: {result.node}: {result.error}")
    elif result.is_away:
        say(f"{result.node}: {AWAY}")
    elif action == "reconfig":
        _report_changes(result)
    else:
        what = "the whole node" if result.daemons == ("master",) else ", ".join(result.daemons) or "nothing"
        say(
            f"{result.node}: "
            + {
                "on": f"running {what}.",
                "off": f"stopped {what}.",
                "restarted": f"restarted {what}.",
                "draining": f"starts no more jobs, and will {'stop' if action == 'off' else action} {what} "
                f"when the last has finished. `{_to_hurry(action, result)}` would evict them.",
            }[result.state]
        )


def _to_hurry(action: str, result: NodeResult) -> str:
    """It names the node and the daemons, or it would stop all those of the node where it is typed."""
    flags = (f"-{daemon}" for daemon in result.daemons)
    return " ".join(["pycondor", action, "-graceful", *flags, result.node])


def _report_changes(result: NodeResult) -> None:
    if result.applied or not result.needs_restart:
        say(
            f"{result.node}: " + (f"applied {', '.join(result.applied)}." if result.applied else "no change.")
        )
    for daemon in sorted(set(result.needs_restart.values())):
        settings = ", ".join(name for name, needed in result.needs_restart.items() if needed == daemon)
        command = "pycondor restart" + f" -{daemon}" * (daemon != "master")
        say(f"{result.node}: not applied until `{command}`: {settings}.")


def _command(action: str, about: str, flags: list[Flag], examples: list[str]) -> Subcommand:
    return Subcommand(
        action,
        partial(_run, action),
        arguments="[NODE...]",
        about=f"{about} {_WHO}",
        flags=[*_TARGETS, *flags],
        rare_flags=[POOL],
        examples=examples,
    )


ON = _command(
    "on",
    "It checks the configuration, starts the daemons, and waits until they are in the pool. "
    "It also calls off a peaceful stop.",
    _DAEMONS,
    ["pc-17", "-all"],
)
OFF = _command(
    "off",
    "The daemons stay off until `pycondor on`, even after a reboot. The master stays, and on a manager the "
    "collector and the broker, so that `on` works from afar. After -master, start the master first.",
    [*_DAEMONS, *_pace_flags("peaceful"), Flag("reason TEXT", "Why, for `pycondor status -out`.")],
    ["pc-17 -reason 'new disk'", "-all -fast", "-master"],
)
RESTART = _command(
    "restart",
    "The master checks the configuration, stops its daemons, and starts again with the version that is "
    "installed and the configuration on disk. A single daemon restarts with the version that the node runs.",
    [*_DAEMONS, *_pace_flags("graceful")],
    ["-all -peaceful", "-schedd"],
)
RECONFIG = _command(
    "reconfig",
    "Running jobs go on. A configuration with an error changes nothing. What needs a restart is named.",
    [],
    ["-all", "pc-17 pc-18"],
)
