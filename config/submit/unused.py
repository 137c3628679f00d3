"""Finds the lines and item variables that have no effect, or not the one meant, so that none goes unsaid."""

import re
from collections.abc import Iterable, Iterator

from ...classad import lazy_re
from ..errors import closest, shown, suggestion
from ..macros import Definition
from .commands import BY_SPELLING, COMMANDS, OTHER_COMMANDS, OTHER_PREFIXES
from .items import Items
from .job import JobCursor, SubmitContext
from .variables import SubmitMacros

_MOST_WARNINGS = 100
_DIGITS = "0123456789"
_SHELL_PROGRAMS = ("date", "hostname", "ls", "mktemp", "nproc", "pwd", "uname", "whoami")
_LIKELY_MEANT = {
    "memory": "request_memory",
    "cpus": "request_cpus",
    "disk": "request_disk",
    "gpus": "request_gpus",
    "out": "output",
    "err": "error",
}
_REFERENCE = lazy_re.compile(r"\$\(([\w.]+)\)")
_MOST_NAMES = 20


def unused_lines(definitions: Iterable[Definition], used: set[str]) -> Iterator[str]:
    idle = [definition for definition in definitions if definition.text and _is_idle(definition, used)]
    for name, _, place in idle[:_MOST_WARNINGS]:
        key = name.lower()
        if key in OTHER_COMMANDS:
            yield f"{place}: {name} is not supported and has no effect. Remove the line."
        elif key in BY_SPELLING:
            yield f"{place}: {name} has no effect, because {BY_SPELLING[key].name} is set too. Keep only one."
        elif match := _LIKELY_MEANT.get(key) or closest(key, [*COMMANDS, *OTHER_COMMANDS]):
            yield f"{place}: {name} is not a submit command, and nothing uses it. Did you mean {match}?"
        elif key.startswith(OTHER_PREFIXES):
            yield f"{place}: {name} is not supported and has no effect. Remove the line."
        else:
            yield (
                f"{place}: {name} is not a submit command, and nothing uses it. "
                f"Remove it, or write +{name} to put it in the job's ad."
            )
    if len(idle) > _MOST_WARNINGS:
        yield f"{idle[_MOST_WARNINGS].place}: {len(idle) - _MOST_WARNINGS} more lines have no effect."


def misspelt_references(macros: SubmitMacros, variables: Iterable[str]) -> Iterator[str]:
    """An unset macro is often meant to be optional, so only likely slips are reported."""
    known = {*macros.definitions, *variables, *macros.counters, *macros.built_in}
    for name, place in list(macros.unset.items())[:_MOST_WARNINGS]:
        # Numbered names, such as arg2 beside arg1, are not misspellings of each other.
        stem = name.lower().rstrip(_DIGITS)
        if name in _SHELL_PROGRAMS:
            yield f"{place}: $({name}) is an unset macro here, and so empty. For the shell, write `{name}`."
        elif match := closest(name, (key for key in known if key.rstrip(_DIGITS) != stem), cutoff=0.85):
            yield f"{place}: $({name}) is not set, and so is empty. Did you mean $({match})?"


def _is_idle(definition: Definition, used: set[str]) -> bool:
    key = definition.name.lower()
    return key not in used and not key.startswith("my.")


def unquoted_variables(job: JobCursor) -> list[str]:
    """The item's variables that stand among other words in `arguments`, with no quotes to hold them."""
    macros, source = job.context.macros, job.sources.get("arguments")
    if source is None or source.name.lower() in macros.lists or _REFERENCE.fullmatch(source.text):
        return []
    text = re.sub("'[^']*'", "", source.text) if source.text.startswith('"') else source.text
    return [name for name in dict.fromkeys(_REFERENCE.findall(text.lower())) if name in macros.item]


def check_one_word(context: SubmitContext, place: str, name: str) -> None:
    """Warns of an unquoted variable's value that is empty or has blanks, unless it looks like options."""
    value = context.macros.item[name]
    if value.startswith("-") and "'" not in value:
        return
    context.warn(
        place,
        f"words of {name}",
        f"$({name}) is {shown(value)} for a job, which makes {len(value.split())} arguments. "
        f"To pass one, write arguments = \"... '$({name})' ...\", or in Python give a list.",
    )


def check_variables(context: SubmitContext, items: Items) -> None:
    """Warns of a variable that nothing used, once the jobs of a queue statement are made."""
    if items.named_by_header:
        _check_columns(context, items)
        return
    for name in items.variables:
        if name not in context.macros.used and name != "item":
            remedy = suggestion(name, COMMANDS, f"Refer to it as $({name}), or leave it out.")
            context.warn(items.place, name, f"nothing uses the queue variable {name}. {remedy}")


def _check_columns(context: SubmitContext, items: Items) -> None:
    """A table may have spare columns. But the user did not choose their names, which may clash."""
    macros = context.macros
    columns = ", ".join(items.variables[:_MOST_NAMES])
    if macros.used.isdisjoint(items.variables):
        context.warn(
            items.place,
            "columns",
            f"the table's first row is taken for a header, but nothing uses its columns ({columns}). "
            "If it is data, name the variables: queue a, b from FILE.",
        )
    for name, place in list(macros.unset.items())[:_MOST_NAMES]:
        context.warn(place, name, f"$({name}) is empty, as it is not a column. Use one of {columns}.")
    for name in filter(macros.used.__contains__, items.variables):
        if name in macros.definitions or name in macros.counters or name in macros.built_in:
            effect = f"hides the macro $({name})"
        elif name in BY_SPELLING and "_" not in name and name not in ("arguments", "args"):
            effect = f"sets the submit command {BY_SPELLING[name].name}"
        else:
            continue
        context.warn(
            items.place,
            name,
            f"the column {name} {effect}. Rename the column or, if that is meant, name it: "
            f"queue {name}, ... from FILE.",
        )
