"""`pycondor store-cred`"""

import getpass
import sys
import time

from ....classad import ClassAd
from ....config.reading import decode_lines, decode_text, is_text
from ....config.run_as_owner import LONGEST_PASSWORD, check_account
from ..._display.terminal import say, say_on_stderr
from ..._pool import Pool
from ..args.flags import Flag, Options, Subcommand, UsageError, as_usage_errors

_FLAGS_OF = {"add": ("username", "input"), "delete": ("owner",), "query": ("allusers",)}
_MOST_BYTES = 16 * LONGEST_PASSWORD


def _store_cred(options: Options) -> int:
    # No word is repeated in a message, as it may be a password.
    if "password" in options or len(options.words) > 1:
        raise UsageError(
            "a password is never taken from the command line, which others can see. "
            "`pycondor store-cred add` asks for it. If you typed a real one, change it."
        )
    if (action := "".join(options.words).lower().removesuffix("-pwd")) not in _FLAGS_OF:
        raise UsageError("write `pycondor store-cred add`, `delete` or `query`. It keeps only passwords.")
    if stray := [flag for flag in options.uses if flag not in (*_FLAGS_OF[action], "name")]:
        raise UsageError(f"-{stray[0]} is not for `{action}`. `pycondor store-cred -help` lists the flags.")
    with as_usage_errors():
        pool = Pool(schedd=options.value("name"))
        return {"add": _add, "delete": _delete, "query": _query}[action](pool, options)


def _add(pool: Pool, options: Options) -> int:
    if (account := options.value("username")) is not None:
        check_account(account)
    pool.credentials()  # Nobody should type a password only to hear that the pool is down.
    source = options.value("input")
    is_typed = source in (None, "-") and sys.stdin is not None and sys.stdin.isatty()
    ad = pool.store_credential(_ask(account) if is_typed else _read(source or "-"), account=account)
    say(f"Stored the password of {ad['Account']} for {ad['User']}. It is first tried when a job starts.")
    if not ad["AllowedMachines"]:
        say_on_stderr(
            "WARNING: no machine may be given it yet: ALLOW_RUN_AS_OWNER is empty on the submit node."
        )
    return 0


def _ask(account: str | None) -> str:
    try:
        password = getpass.getpass(f"Windows password{f' of {account}' if account else ''}: ")
        if getpass.getpass("Again: ") != password:
            raise UsageError("the two passwords differ, so nothing was stored.")
    except EOFError:
        raise UsageError("no password was typed, so nothing was stored.") from None
    return password


def _read(source: str) -> str:
    with open(0 if source == "-" else source, "rb", closefd=source != "-") as file:
        data = file.read(_MOST_BYTES)
    name = "standard input" if source == "-" else source
    text = decode_text(data, name)
    if not is_text(text):  # The usual refusal would quote the password.
        raise UsageError("the password is neither UTF-8 nor UTF-16. Save it as UTF-8, or type it.")
    return "\n".join(filter(None, decode_lines(text, name)))


def _delete(pool: Pool, options: Options) -> int:
    owner = options.value("owner")
    if not pool.delete_credential(owner):
        raise UsageError(f"no password is stored for {owner or 'you'}.")
    say("Deleted the password. Jobs that are running stay logged on.")
    return 0


def _query(pool: Pool, options: Options) -> int:
    ads = pool.credentials(all_users="allusers" in options)
    for line in list(map(_described, ads)) or ["No password is stored."]:
        say(line)
    return int("allusers" not in options and (not ads or "Fault" in ads[0]))


def _described(ad: ClassAd) -> str:
    stored = time.strftime("%Y-%m-%d %H:%M", time.localtime(ad["StoredTime"]))
    state = f"cannot be used: {ad['Fault']}" if "Fault" in ad else "is ready for use"
    return f"{ad['User']}: the password of {ad['Account']}, stored {stored}, {state}."


STORE_CRED = Subcommand(
    "store-cred",
    _store_cred,
    arguments="add|delete|query",
    about="Your submit node keeps the password encrypted. It gives it only to the Windows machines that its "
    "administrator has allowed, and only to start your jobs that have run_as_owner = true. `add` asks for "
    "the password, and replaces an earlier one. `query` exits with 1 unless one is ready for use.",
    flags=[
        Flag(
            "username ACCOUNT",
            "For add: NAME, DOMAIN\\NAME or NAME@DOMAIN, if not your name here.",
            also=["u"],
        ),
        Flag("input FILE", "For add: read the password from a file, or with - from a pipe.", also=["i"]),
        Flag("password TEXT", "Refused, unlike in HTCondor: others can see a command line.", also=["p"]),
        Flag("name SCHEDD", "The submit node, if not the usual one.", also=["n"]),
        Flag("owner USER", "For delete, by an administrator: another user's."),
        Flag("allusers", "For query, by an administrator: everyone's.", also=["all"]),
    ],
    examples=["add", "add -u user1@ad.example.org", "query", "delete"],
)
