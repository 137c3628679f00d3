"""`pycondor token`"""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial

from ..._admin_results import RestoredRecord, Token
from ..._display.terminal import say, say_on_stderr, write
from ..._errors import PoolError
from ..._pool import Pool
from ..args.actions import Actions, flags_of, run_action
from ..args.flags import Flag, Options, Subcommand, UsageError, as_usage_errors
from ..output.records import moment, write_json, write_table

_HEADINGS = ("ID", "ROLE", "STATE", "NODE", "USES", "EXPIRES", "KEY", "DETAILS")
_MOST_NAMES_SHOWN = 20
_LIVE = ("valid", "connected", "disabled")
_EXPIRES = Flag("expires TIME", "As 12h, 30d or never. By default 7d, and for a user 1y.", also=["lifetime"])


def _create(options: Options, words: list[str]) -> None:
    roles = options.values("role") or ["user" if "user" in options else "execute"]
    with as_usage_errors():
        token = Pool().create_token(
            ",".join(roles),
            lifetime_s=_lifetime_s(options),
            max_uses=options.count("uses"),
            subnets=_split(options.values("subnet")),
            user=options.value("user") or "",
            uid_domain=options.value("uid-domain") or "",
            addresses=_split(options.values("address")),
            note=options.value("note") or "",
            group=options.value("group") or "",
        )
    say(token.text)
    if "user" in token.roles and not token.user:
        say_on_stderr("Note: without -user NAME, whoever joins is ACCOUNT@LAPTOP, and no submit node's user.")
    if "submit" in token.roles:
        say_on_stderr(
            "Note: whoever joins can act as any user of the node's domain. "
            "For another person's machine, use -user NAME instead of -role submit."
        )
    if sys.stderr is not None and sys.stderr.isatty():
        say_on_stderr(
            f"\nToken {token.id} admits {token.max_uses or 'any number of'} "
            f"{','.join(token.roles)} node(s) {_until(token)}.\n"
            f"Keep it secret. It names the manager as {', '.join(token.managers)}.\n"
            "On each machine, run `pycondor-master --join`, and paste it when asked."
            + f"\nAdd --accept-config there, to take the settings of {token.group}."
            * bool(token.group)
        )


def _until(token: Token) -> str:
    return f"until {moment(token.expires)}" if token.expires else "until it is revoked"


def _split(values: list[str]) -> list[str]:
    return [word for value in values for word in value.replace(",", " ").split() or [value]]


def _lifetime_s(options: Options) -> float | None:
    return math.inf if (options.value("expires") or "").lower() == "never" else options.seconds("expires")


def _list(options: Options, words: list[str]) -> None:
    tokens = Pool().tokens()
    if "all" not in options:
        live = [token for token in tokens if token.state in _LIVE]
        wanted = {id for token in live for id in (token.id, token.parent)}
        tokens = [token for token in tokens if token.id in wanted]
    if "json" in options:
        write_json(tokens)
    else:
        _print_table(tokens)


def _print_table(tokens: list[Token]) -> None:
    order = {token.id: index for index, token in enumerate(tokens)}
    tokens.sort(key=lambda token: order.get(token.parent or token.id, 0))  # Nodes under their token.
    write_table(_HEADINGS, map(_row, tokens))


def _row(token: Token) -> list[str]:
    uses = f"{token.uses}/{token.max_uses}" if token.max_uses else str(token.uses)
    details = [token.user, token.uid_domain and f"domain {token.uid_domain}", *token.subnets, token.note]
    if token.parent:
        details = [token.user, f"joined from {token.joined_from}", "reset" * token.is_reset]
    details.append(token.group and f"group {token.group}")
    return [
        token.id,
        ",".join(token.roles),
        token.state,
        token.node or "-",
        "-" if token.parent else uses,
        moment(token.expires) if token.expires else "never",
        token.key_id,
        "; ".join(filter(None, details)),
    ]


def _revoke(options: Options, words: list[str]) -> None:
    if not words:
        raise UsageError("name the token by its id, or a node by its name. `pycondor token list` shows both.")
    for word in words:
        which = _token_id(word)
        nodes = Pool().revoke_token(which, keep_nodes="keep-nodes" in options)
        left = f" {len(nodes)} node(s) left the pool: {_some(nodes)}" if nodes else ""
        say(f"Revoked {which}.{left}")
        tokens = Pool().tokens()
        if reset := _reset_nodes(each for each in tokens if each.parent.startswith(which.lower())):
            say(f"{reset} If those images hold only this token, they cannot come back.")
        users = {token.node: token.user for token in tokens if token.node in nodes}
        for user in sorted(filter(None, set(users.values()))):
            say(f"The queued jobs of {user} go on. To hold them all: pycondor user disable {user}")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + ", ..." * (len(names) > _MOST_NAMES_SHOWN)


def _reset_nodes(tokens: Iterable[Token]) -> str:
    names = [each.node for each in tokens if each.is_reset and each.state in _LIVE]
    return f"The disks of {len(names)} node(s), such as {names[0]}, are reset to an image." if names else ""


def _renew(options: Options, words: list[str]) -> None:
    if not words:
        raise UsageError("name the join token by its id. `pycondor token list -all` shows them.")
    for word in words:
        token = Pool().renew_token(_token_id(word), lifetime_s=_lifetime_s(options))
        say(f"The token {token.id} is valid {_until(token)}.")


def _readmit(options: Options, words: list[str]) -> None:
    if not words:
        raise UsageError("name the node that was revoked. `pycondor token list -all` shows them.")
    for word in words:
        Pool().readmit(word)
        say(f"The machine of {word} may join again, once a reset or you have removed its `keys` folder.")


def _token_id(word: str) -> str:
    """The token itself will do for its id."""
    from ....protocol.auth.join_token import JoinToken

    try:
        return JoinToken.parse(word).id if re.match(r"pycondor\d+\..{60}", word) else word
    except ValueError as error:
        raise UsageError(f"that is no join token: {error}. Name it by its id.") from None


def _rotate(options: Options, words: list[str]) -> None:
    if "retire" in options:
        lost = Pool().retire_keys()
        say(f"The older keys are retired, and with them {lost} token(s) and node(s) that had not re-keyed.")
        return
    behind = Pool().rotate_key()
    say("The pool has a new key. Nodes take it by themselves, and jobs go on.")
    if behind:
        say(
            f"The old key stays valid until {behind} token(s) and node(s) have re-keyed or lapsed. "
            "`pycondor token list` shows their keys; `pycondor token rotate -retire` drops it at once."
        )
    if reset := _reset_nodes(Pool().tokens()):
        say(f"{reset} Renew those images before you retire the old key, or they cannot come back.")


def _confirm(options: Options, words: list[str]) -> None:
    if not (record := Pool().confirm_restore(dry_run=True)):
        say("The manager is not waiting to be confirmed after a restore.")
        return
    _describe_record(record)
    if "yes" not in options and not _agrees("Admit them? Type yes: "):
        raise PoolError(
            "nobody was admitted. Use `pycondor token revoke` and `pycondor user disable` for any that must "
            "stay out, and then run `pycondor token confirm -yes`."
        )
    Pool().confirm_restore()
    say("Confirmed. The nodes come back within seconds.")


def _describe_record(record: RestoredRecord) -> None:
    tokens = Pool().tokens()
    say(f"The backup is of {moment(record.backup_date)}. These tokens and nodes would be admitted:")
    _print_table([token for token in tokens if token.state in _LIVE])
    since = [each.node or each.id for each in tokens if (each.revoked or 0) >= record.backup_date]
    say(f"Revoked since, and staying out: {_some(since) or 'none that is known'}.")
    say(f"Disabled users: {_some(record.disabled_users) or 'none that is known'}.")
    if record.witnesses:
        last = moment(record.known_until) if record.known_until else "before the backup"
        say(
            f"{len(record.witnesses)} node(s) returned their list of revocations: {_some(record.witnesses)}. "
            f"The latest is from {last}. A node that was revoked itself would return an older one."
        )
    else:
        say("No node has returned a list of revocations, so only you can tell what was revoked since.")
    if record.with_other_key:
        say(
            f"The pool key seems to have been rotated since, so these must join again: "
            f"{_some(record.with_other_key)}. If the old key had leaked, first run `pycondor token rotate`, "
            "and then `pycondor token rotate -retire`."
        )


def _agrees(question: str) -> bool:
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    write(question)
    sys.stdout.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


_ACTIONS: Actions = {
    "create": (
        _create,
        [
            Flag(
                "role ROLE",
                "execute (the default), submit, both, or user (a laptop that only submits).",
                repeats=True,
            ),
            _EXPIRES,
            Flag("uses N", "How many nodes may join with it. By default, any number."),
            Flag("subnet NETWORK", "Its nodes may connect only from there, as 10.1.0.0/16.", repeats=True),
            Flag("user NAME", "Make a user's token, for NAME or NAME@DOMAIN."),
            Flag(
                "uid-domain DOMAIN",
                "The nodes' UID_DOMAIN. By default a submit node's users are in the manager's.",
            ),
            Flag("address HOST", "Where nodes find the manager, in place of CONDOR_HOST.", repeats=True),
            Flag("group NAME", "Whose central settings its nodes get, if they consent."),
            Flag("note TEXT", "A reminder, for the list."),
        ],
    ),
    "list": (_list, [Flag("all", "Also what is revoked, expired or used up."), Flag("json", "As JSON.")]),
    "revoke": (_revoke, [Flag("keep-nodes", "Admit no more nodes, but keep those that have joined.")]),
    "renew": (_renew, [_EXPIRES]),
    "readmit": (_readmit, []),
    "confirm": (_confirm, [Flag("yes", "Admit those in the restored record without asking.")]),
    "rotate": (
        _rotate,
        [Flag("retire", "Make no new key: drop the older ones, and whoever still needs them.")],
    ),
}


TOKEN = Subcommand(
    "token",
    partial(run_action, "token", _ACTIONS, ("revoke", "renew", "readmit")),
    arguments="create | list | renew ID... | revoke ID-OR-NODE... | readmit NODE... | rotate | confirm",
    about="Run it on the manager, as the user that runs its master. Each machine trades a join token for an "
    "identity of its own. Revoking either cuts the nodes off at once, and workers' jobs run elsewhere.",
    flags=flags_of(_ACTIONS),
    examples=[
        "create -expires 1h",
        "create -role submit -uses 1 -subnet 10.1.0.0/16",
        "create -user user1",
        "create -role execute -group classroom -uses 40 -expires never",
        "list",
        "revoke pc-17",
    ],
)
