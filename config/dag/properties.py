"""The commands that say something of one node, or of ALL_NODES. Each gives the name, and the change."""

import re
from collections.abc import Callable

from ...classad.arguments import split_old_arguments
from ..errors import shown
from .lines import Line
from .model import DagNode, Script, Variable

Property = tuple[str, Callable[[DagNode], object]]

NOT_FOR_FINAL = ("RETRY", "ABORT-DAG-ON", "ABORT_DAG_ON", "PRIORITY", "CATEGORY", "DONE")
_VARIABLE = re.compile(r'\s*(\+?[A-Za-z_][\w.]*+)\s*=\s*"((?>[^"\\]|\\.)*+)"', re.A)


def _setting(name: str, **values: object) -> Property:
    return name, lambda node: vars(node).update(values)


def _retry(line: Line) -> Property:
    name, retries = line.word("a node"), line.integer("the number of retries", 0)
    unless_exit = line.integer("the exit code") if line.takes("UNLESS-EXIT", "UNLESS_EXIT") else None
    return _setting(name, retries=retries, unless_exit=unless_exit)


def _abort(line: Line) -> Property:
    name, code = line.word("a node"), line.integer("the exit code")
    usual = code if 0 <= code < 256 else 1
    result = line.integer("the DAG's exit code", 0, 255) if line.takes("RETURN") else usual
    return _setting(name, abort_on=(code, result))


def _script(line: Line) -> Property:
    defer = (line.integer("the exit code"), line.integer("the delay", 0)) if line.takes("DEFER") else None
    debug = (line.word("a file"), line.choice("STDOUT", "STDERR", "ALL")) if line.takes("DEBUG") else None
    kind, name = line.choice("PRE", "POST", "HOLD"), line.word("a node")
    script = Script([line.word("a program"), *split_old_arguments(line.rest())], defer, debug)
    return name, lambda node: node.scripts.update({kind: script})


def _variables(line: Line) -> Property:
    name, when, text, at = line.word("a node"), line.takes("PREPEND", "APPEND"), line.rest(), 0
    variables: dict[str, Variable] = {}
    while at < len(text) or not variables:
        if not (found := _VARIABLE.match(text, at)) or found[1].lower().startswith("queue"):
            raise line.error(
                f'{shown(text[at:].strip())} is not a variable. Write name="value", with \\" for a quote, '
                "and a name that does not begin with queue."
            )
        value, at = re.sub(r'\\(["\\])', r"\1", found[2]), found.end()
        variables[found[1].lower()] = Variable(
            line.place, found[1], value, when == "APPEND" if when else None
        )
    return name, lambda node: node.variables.update(variables)


PROPERTIES: dict[str, Callable[[Line], Property]] = {
    "RETRY": _retry,
    "ABORT-DAG-ON": _abort,
    "ABORT_DAG_ON": _abort,
    "SCRIPT": _script,
    "VARS": _variables,
    "DONE": lambda line: _setting(line.word("a node"), is_done=True),
    "PRE_SKIP": lambda line: _setting(line.word("a node"), pre_skip=line.integer("the exit code", 1)),
    "PRIORITY": lambda line: _setting(line.word("a node"), priority=line.integer("the priority")),
    "CATEGORY": lambda line: _setting(line.word("a node"), category=line.word("a category")),
}
