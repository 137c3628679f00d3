"""`pycondor help`, and each command's `-help`."""

import textwrap
from collections.abc import Sequence

from ....classad.vocabulary import JobStatus, Universe
from ..._display.terminal import write
from .. import COMMANDS, load
from ..args.flags import Flag, Options, Subcommand, UsageError

_WIDTH = 100

_OVERVIEW = """\
Usage: pycondor COMMAND [FLAG...] [ARGUMENT...]

{commands}
Start here:
  pycondor run job.sub          Run a submit file's jobs on this machine.
  pycondor-master               Keep a pool running, for submit, q and the rest.

`pycondor help COMMAND` gives a command's flags, with examples. Flags take one dash or two.
"""


def describe(command: Subcommand, topics: Sequence[str] = ()) -> str:
    """The command's help. For `q`, the topics Universe and State add the numbers that ads have for those."""
    about = f"{COMMANDS[command.name][1]} {command.about}".strip()
    text = f"Usage: pycondor {command.name} [FLAG...] {command.arguments}".rstrip()
    text += f"\n\n{textwrap.fill(about, _WIDTH, break_on_hyphens=False)}\n\nFlags:\n"
    text += _two_columns([(_spellings(flag), flag.help) for flag in command.flags])
    if command.refused:
        names = " ".join(f"-{name}" for name in sorted(command.refused))
        sentence = f"HTCondor's flags that it refuses, each with a reason: {names}"
        text += f"\n{textwrap.fill(sentence, _WIDTH, break_on_hyphens=False)}\n"
    for title, numbers in (("Universe", Universe), ("State", JobStatus)):
        if command.name == "q" and any(title.lower().startswith(topic.lower()) for topic in topics):
            text += f"\n{title}s:\n" + _two_columns(
                [(str(each.value), each.name.lower()) for each in numbers]
            )
    if command.examples:
        text += "\nExamples:\n" + "".join(
            f"  pycondor {command.name} {e}".rstrip() + "\n" for e in command.examples
        )
    return text


def _spellings(flag: Flag) -> str:
    return ", ".join(f"-{spelling}" for spelling in (*flag.also, flag.spelling))


def _two_columns(rows: list[tuple[str, str]]) -> str:
    indent = " " * (min(max(len(left) for left, _ in rows), 28) + 4)
    lines = []
    for left, right in rows:
        first = f"  {left}  ".ljust(len(indent))
        if len(first) > len(indent):
            lines.append(first.rstrip())
            first = indent
        lines += textwrap.wrap(
            right, _WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
        )
    return "\n".join(lines) + "\n"


def _help(options: Options) -> int:
    match options.words:
        case []:
            rows = [(name, summary) for name, (_, summary) in COMMANDS.items()]
            write(_OVERVIEW.format(commands=_two_columns(rows)))
        case [name]:
            write(describe(load(name)))
        case _:
            raise UsageError("name one command, as in `pycondor help submit`.")
    return 0


HELP = Subcommand("help", _help, arguments="[COMMAND]", examples=["submit"])
