"""`pycondor user`"""

from functools import partial

from ..._admin.users import UserChange
from ..._display.terminal import one_line, say, say_on_stderr
from ..._pool import Pool
from ..args.actions import Actions, flags_of, run_action
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..output.records import moment, write_json, write_table


def _disable(options: Options, words: list[str]) -> None:
    name = _one_name(words)
    change = Pool().disable_user(name, reason=options.value("reason") or "", force="force" in options)
    say(f"Disabled {_who(name, change)}. {change.jobs} job(s) are held.")
    if change.running:
        say(f"{change.running} running job(s) go on. To stop them, on each submit node: pycondor hold {name}")
    _note_unreached(change)


def _enable(options: Options, words: list[str]) -> None:
    name = _one_name(words)
    change = Pool().enable_user(name)
    say(f"Enabled {_who(name, change)}. {change.jobs} job(s) were released.")
    _note_unreached(change)


def _one_name(words: list[str]) -> str:
    if len(words) != 1:
        raise UsageError("name one user, as NAME or NAME@DOMAIN. A reason of several words needs quotes.")
    return words[0]


def _who(name: str, change: UserChange) -> str:
    return name if change.names in ([], [name]) else f"{name} ({', '.join(change.names)})"


def _note_unreached(change: UserChange) -> None:
    for schedd, cause in change.unreached.items():
        say_on_stderr(
            one_line(f"WARNING: {schedd} has not confirmed this, and follows when it can: {cause}.")
        )


def _list(options: Options, words: list[str]) -> None:
    users = Pool().disabled_users()
    if "json" in options:
        write_json(users)
    elif not users:
        say("Nobody is disabled.")
    else:
        rows = ((user.name, moment(user.since), user.by, user.reason) for user in users)
        write_table(("USER", "SINCE", "BY", "REASON"), rows)


_ACTIONS: Actions = {
    "disable": (
        _disable,
        [
            Flag("reason TEXT", "Why. The user sees it, and so does anyone who lists their jobs."),
            Flag("force", "Also a name that the pool does not know."),
        ],
    ),
    "enable": (_enable, []),
    "list": (_list, [Flag("json", "As JSON.")]),
}

USER = Subcommand(
    "user",
    partial(run_action, "user", _ACTIONS, ("disable", "enable")),
    arguments="disable NAME | enable NAME | list",
    about="Run it on the manager, as the user that runs its master. A disabled user's tokens stop working, "
    "no submit node takes their commands, and their waiting jobs are held. Running jobs go on. "
    "NAME means that name in every domain, and NAME@DOMAIN in one.",
    flags=flags_of(_ACTIONS),
    examples=['disable user1 -reason "has left"', "enable user1", "list"],
)
