"""`pycondor vacate`, `drain` and `wake`"""

from collections.abc import Callable
from functools import partial

from ..._admin_results import NodeResult
from ..._display.terminal import say, say_on_stderr
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError, as_usage_errors

_TARGETS = [
    Flag("name MACHINE", "As `pycondor status` names it. By default, this one.", also=["n"], repeats=True),
    Flag("all", "Every machine."),
    Flag("constraint EXPR", "Those with a slot whose ad satisfies it."),
]
_WHO = "It is for the machine's owner, or the manager's."
AWAY = "off or out of touch; the manager keeps the order, and the node obeys it when it is back."


def on_chosen(options: Options, method: Callable[..., list[NodeResult]], kind: str) -> list[NodeResult]:
    """Gives an order to those that the command line chooses. `kind` is "machine" or "node"."""
    names = options.words + options.values("name")
    if "all" in options and (names or "constraint" in options):
        raise UsageError(f"-all means every {kind}. Leave it out, or name no others.")
    constraint = "true" if "all" in options else options.value("constraint")
    with as_usage_errors():
        results = method(names or None, constraint=constraint)
    if not results:
        listing = "pycondor status -master" if kind == "node" else "pycondor status"
        raise UsageError(f"no {kind} was selected. `{listing}` lists them.")
    return results


def _run(options: Options, method: Callable[..., list[NodeResult]], words: Callable[[str], str]) -> int:
    return _report(on_chosen(options, method, "machine"), words)


def _report(results: list[NodeResult], words: Callable[[str], str]) -> int:
    for result in results:
        if result.error:
            say_on_stderr(f"ERROR: {result.node}: {result.error}")
        elif result.is_away:
            say(f"{result.node}: {AWAY}")
        else:
            say(f"{result.node}: {words(f'{result.jobs} job' + 's' * (result.jobs != 1))}")
        for warning in result.warnings:
            say_on_stderr(f"WARNING: {result.node}: {warning}")
    return int(any(result.error for result in results))


def _vacate(options: Options) -> int:
    vacate = partial(Pool().vacate, fast=options.one_of("graceful", "fast") == "fast")
    return _run(options, vacate, lambda jobs: f"evicting {jobs}.")


def _drain(options: Options) -> int:
    manner, resumes = options.one_of("graceful", "quick", "fast", "cancel"), "resume-on-completion" in options
    if manner == "cancel":
        if resumes or "reason" in options or "wait" in options:
            raise UsageError("-cancel takes no -reason, -wait or -resume-on-completion. Leave them out.")
        return _run(options, Pool().cancel_drain, lambda jobs: "no longer being drained.")
    reason, waits = options.value("reason") or "", "wait" in options
    drain = partial(Pool().drain, manner=manner or "graceful", reason=reason, resume=resumes, wait=waits)
    until = "it is empty" if resumes else "`pycondor drain -cancel`"
    if waits:
        after = "it takes jobs again" if resumes else f"it takes no jobs until {until}"
        return _run(options, drain, lambda jobs: f"drained; {after}.")
    fate = {"quick": "being evicted", "fast": "being killed"}.get(
        manner or "", "left to finish or checkpoint"
    )
    return _run(options, drain, lambda jobs: f"{jobs} {fate}; it takes no more until {until}.")


def _wake(options: Options) -> int:
    if bool(options.words) == ("all" in options):
        raise UsageError("name the machines, or give -all. `pycondor status -offline` lists them.")
    if not (results := Pool().wake(options.words or None)):
        say("No machine is asleep.")
    return _report(results, lambda jobs: "being woken.")


WAKE = Subcommand(
    "wake",
    _wake,
    arguments="[MACHINE...]",
    about="For the manager's owner. Waiting jobs wake machines by themselves; this is for maintenance, "
    "and for trying Wake-on-LAN out. It does not wait for the machines.",
    flags=[Flag("all", "Every machine that sleeps.")],
    examples=["pc-17", "-all"],
)
VACATE = Subcommand(
    "vacate",
    _vacate,
    arguments="[MACHINE | SLOT ...]",
    about=f"The jobs run again, perhaps on the same machine: `pycondor drain` keeps them off it. {_WHO}",
    flags=[
        *_TARGETS,
        Flag("graceful", "Jobs get their signal, and time to save and exit. The default."),
        Flag("fast", "Jobs are killed at once."),
    ],
    rare_flags=[POOL],
    examples=["pc-17", "slot1_2@pc-17 -fast", "-constraint 'RemoteOwner == \"user1@lab\"'"],
)
DRAIN = Subcommand(
    "drain",
    _drain,
    arguments="[MACHINE...]",
    about="No job starts until -cancel, even after a reboot. `pycondor status -out` lists the machine. "
    f"A second drain can hurry the first. {_WHO}",
    flags=[
        *_TARGETS,
        Flag("graceful", "Jobs finish, or leave at a checkpoint. No work is lost. The default."),
        Flag("quick", "Jobs are evicted, with time to save and exit."),
        Flag("fast", "Jobs are killed at once."),
        Flag("reason TEXT", "Why, for `pycondor status -out` and `pycondor why`."),
        Flag("wait", "Return only when the last job has left."),
        Flag("resume-on-completion", "Take jobs again once the last has left."),
        Flag("cancel", "Take jobs again now, also after a prolog or an epilog has failed."),
    ],
    rare_flags=[POOL],
    examples=["pc-17 -reason 'new disk' -wait", "-cancel pc-17"],
)
