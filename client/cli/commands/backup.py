"""`pycondor backup` and `pycondor restore`"""

import os
import time

from ..._admin_results import Backup
from ..._display.terminal import one_line, say
from ..._pool import Pool
from ..args.flags import Flag, Options, Subcommand, UsageError


def _backup(options: Options) -> int:
    backup = Pool().backup(_file("backup", options))
    _tell(f"Saved {_described(backup)} in {backup.path}.", backup)
    say("It holds the node's keys, so keep it private, and on another machine.")
    return 0


def _restore(options: Options) -> int:
    from ..._backup.restore import restore

    is_free = not os.environ.get("PYCONDOR_HOME")
    if "" in (previous := options.values("previous")):
        raise UsageError("-previous lacks a value. Write -previous FOLDER")
    backup = restore(Pool()._node, _file("restore", options), previous, may_choose_home=is_free)
    made = time.strftime("%Y-%m-%d %H:%M", time.localtime(backup.created))
    _tell(f"Restored {_described(backup)} in {backup.home}, as of {made}.", backup)
    say("Make sure that the original is not running, then start `pycondor-master`.")
    return 0


def _file(command: str, options: Options) -> str:
    if len(options.words) != 1 or options.words[0] in ("", "-"):
        raise UsageError(f"name one file, as in `pycondor {command} node.backup`.")
    return options.words[0]


def _described(backup: Backup) -> str:
    return f"{backup.host} ({', '.join(backup.roles) or 'a personal pool'}; {backup.jobs} queued job(s))"


def _tell(headline: str, backup: Backup) -> None:
    for line in (headline, *(f"  {note}" for note in backup.notes)):
        say(one_line(line))


BACKUP = Subcommand(
    "backup",
    _backup,
    arguments="FILE",
    about="It holds the keys, tokens, roles, configuration, queue, history, spooled files and checkpoints. "
    "Run it as the node's owner; the node may be running. An earlier backup in FILE is replaced.",
    examples=["/mnt/backups/manager.backup"],
)
RESTORE = Subcommand(
    "restore",
    _restore,
    arguments="FILE",
    about="The home must hold no node. Either all is restored, or nothing is. "
    "Jobs that cannot be shown to be still wanted come back held, and a manager admits no other node until "
    "`pycondor token confirm`.",
    flags=[
        Flag(
            "previous FOLDER",
            "The node's former home or SPOOL, as it was left. It shows what has happened since the backup.",
            repeats=True,
        )
    ],
    examples=["/mnt/backups/manager.backup", "/mnt/backups/manager.backup -previous /var/lib/pycondor.old"],
)
