"""`pycondor central`"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....config.errors import shown, suggestion
from ....config.reading import decode_lines, read_file, read_standard_input
from ....protocol.commands.central import State
from ..._admin_results import CentralNode, CentralRevision
from ..._display.terminal import one_line, say, say_on_stderr, write
from ..._pool import Pool
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..output.records import moment, write_json, write_table

_TIMEOUT_S = 420.0  # For a node that is cut off twice, and comes back to say so.
_POLL_S = 0.25
_NO_GROUP = "none"
_UNDER_WAY = (State.BEHIND, State.ON_TRIAL)
_FAILED = (State.REFUSED, State.ROLLED_BACK)
_MOST_NAMES_SHOWN = 20


def _set(options: Options, group: str, file: str) -> int:
    source = "standard input" if file == "-" else one_line(file)
    data = read_standard_input("central set") if file == "-" else read_file(file, "the file", file)
    text, pool = "\n".join(decode_lines(data, source)), Pool()
    before = {each.group: each.number for each in pool.central_revisions()}
    revision = pool.set_central(group, text, source=source)
    for warning in revision.warnings:
        say_on_stderr(f"WARNING: {warning}")
    is_new = revision.number != before.get(revision.group)
    say(
        f"{'Stored as' if is_new else 'Nothing differs from'} revision {revision.number} of {revision.group}."
    )
    return _follow(options, revision)


def _undo(options: Options, group: str) -> int:
    revision = Pool().undo_central(group)
    say(f"Revision {revision.number} of {revision.group} has the earlier settings again.")
    return _follow(options, revision)


def _follow(options: Options, revision: CentralRevision) -> int:
    """Waits for the nodes that were there, even if the settings then cut them off."""
    if "no-wait" in options:
        return 0
    pool, deadline = Pool(), time.monotonic() + _TIMEOUT_S
    nodes = pool.central_nodes(revision.group)
    awaited = {each.node for each in nodes if each.is_connected and each.state in _UNDER_WAY}
    if awaited:
        say(f"Waiting while {len(awaited)} node(s) check and try it. Ctrl-C stops only the waiting.")
    while any(each.node in awaited and each.state in _UNDER_WAY for each in nodes):
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_S)
        nodes = pool.central_nodes(revision.group)
    outcomes: dict[str, list[str]] = {}
    said = {each.partition(": ")[2] for each in revision.warnings}
    for node in nodes:
        news = tuple(each for each in node.warnings if each.partition(": ")[2] not in said)
        details = _details(dataclasses.replace(node, warnings=news))
        outcomes.setdefault("; ".join([node.state, *details]), []).append(node.node)
    for outcome, names in outcomes.items():
        say(f"{_some(names)}: {outcome}")
    return int(
        any(each.state in _FAILED or (each.node in awaited and each.state in _UNDER_WAY) for each in nodes)
    )


def _some(names: Sequence[str]) -> str:
    others = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + f" and {others} more" * (others > 0)


def _details(node: CentralNode) -> list[str]:
    details = [
        node.reason,
        "not connected" * (not node.is_connected),
        "run `pycondor central accept` there" * (node.state == State.NO_CONSENT),
        f"once no job runs: {', '.join(node.waiting)}" * bool(node.waiting),
        f"also set on the node: {', '.join(node.overridden)}" * bool(node.overridden),
        *(() if node.reason else node.warnings),
    ]
    return [each.rstrip(".") for each in details if each]


def _status(options: Options, group: str | None = None) -> int:
    pool = Pool()
    nodes = pool.central_nodes(group)
    if "json" in options:
        write_json(nodes)
        return 0
    newest = [each for each in pool.central_revisions() if not group or each.group == group.lower()]
    if newest:
        _show_revisions(newest)
    if newest and nodes:
        write("\n")
    if nodes:
        rows = (
            [each.node, each.group or "-", str(each.revision or "-"), each.state, "; ".join(_details(each))]
            for each in nodes
        )
        write_table(("NODE", "GROUP", "REVISION", "STATE", "DETAILS"), rows)
    else:
        say("It has no nodes." if group else "No node is in a group yet. `pycondor help central` says how.")
    return 0


def _history(options: Options, group: str) -> int:
    _show_revisions(Pool().central_revisions(group))
    return 0


def _show_revisions(revisions: list[CentralRevision]) -> None:
    rows = ([each.group, str(each.number), moment(each.created), each.author] for each in revisions)
    write_table(("GROUP", "REVISION", "SET", "BY"), rows)


def _show(options: Options, group: str) -> int:
    kept = {each.number: each for each in Pool().central_revisions(group)}
    number = max(kept) if (asked := options.count("revision")) is None else asked
    if number not in kept:
        raise UsageError(f"{group} has no revision {number}. `pycondor central history {group}` lists them.")
    write(kept[number].text)
    return 0


def _move(options: Options, group: str, *which: str) -> int:
    names = Pool().move_to_group(None if group.lower() == _NO_GROUP else group, which)
    place = "no group" if group.lower() == _NO_GROUP else group.lower()
    say(f"{len(names)} node(s) are now in {place}" + (f": {_some(names)}" if names else "."))
    return 0


def _accept(options: Options) -> int:
    Pool().accept_central()
    say("This node takes its group's settings from the manager, which can so run programs here.")
    return 0


def _refuse(options: Options) -> int:
    Pool().accept_central(False)
    say("This node drops its central settings, and takes no more. Running jobs go on.")
    return 0


class _Action(NamedTuple):
    run: Callable[..., int]
    arguments: str = ""
    flag: str = ""

    def takes(self, count: int) -> bool:
        words = self.arguments.split()
        least = sum(not word.startswith("[") for word in words)
        return least <= count and (count <= len(words) or self.arguments.endswith("..."))


_ACTIONS = {
    "set": _Action(_set, "GROUP FILE", "no-wait"),
    "undo": _Action(_undo, "GROUP", "no-wait"),
    "status": _Action(_status, "[GROUP]", "json"),
    "show": _Action(_show, "GROUP", "revision"),
    "history": _Action(_history, "GROUP"),
    "move": _Action(_move, "GROUP NODE-OR-TOKEN..."),
    "accept": _Action(_accept),
    "refuse": _Action(_refuse),
}


def _run(options: Options) -> int:
    name, *words = options.words or ["status"]
    if name not in _ACTIONS:
        remedy = suggestion(name, _ACTIONS, f"Choose from {', '.join(_ACTIONS)}.")
        raise UsageError(f"`pycondor central` has no action {shown(name)}. {remedy}")
    action = _ACTIONS[name]
    if stray := [flag for flag in options.uses if flag != action.flag]:
        raise UsageError(f"`pycondor central {name}` has no flag -{stray[0]}. Remove it.")
    if not action.takes(len(words)) or not all(words):
        raise UsageError(f"write `{f'pycondor central {name} {action.arguments}'.strip()}`.")
    return action.run(options, *words)


CENTRAL = Subcommand(
    "central",
    _run,
    arguments=" | ".join(f"{name} {action.arguments}".strip() for name, action in _ACTIONS.items()),
    about="A node is in its join token's group (`token create -group`), and takes the group's settings "
    "only if it consents (`pycondor-master --join --accept-config`). It checks them first, and rolls "
    "back if they harm it. `accept` and `refuse` are for the node, and the rest for the manager.",
    flags=[
        Flag("no-wait", "set, undo: Do not wait for the nodes' outcomes."),
        Flag("json", "status: The nodes, as JSON."),
        Flag("revision N", "show: That one, and not the newest."),
    ],
    examples=["set classroom classroom.conf", "status", "undo classroom", "move servers big-1 big-2"],
)
