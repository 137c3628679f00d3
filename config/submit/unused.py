"""Finds the lines of a submit description that have no effect, so that none is ignored in silence."""

from collections.abc import Iterable, Iterator

from ..errors import closest
from ..macros import Definition
from .commands import BY_SPELLING, COMMANDS, OTHER_COMMANDS, OTHER_PREFIXES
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
