"""Whether a slot's START can ever accept a job, and if not, which part of it is in the way.

`&&` is as good as its worst operand, and `||` as its best. Any other part is judged by its value for an
ordinary job, and by whether what it reads can differ: between jobs, or from one moment to the next.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from ....classad import ClassAd, Expr, tree
from ....classad.ad import to_tree
from ....classad.expr import from_tree
from ....classad.job_attributes import SET_LATER
from ....classad.matching import is_true, is_volatile
from ....classad.printing import format_value
from ....classad.scope import CURRENT_TIME, SCOPE_NAMES, SELF_NAMES, TARGET_NAMES
from ....classad.values import ERROR
from ....config.errors import closest
from ....config.submit.commands import BY_ATTRIBUTE
from ...core.jobs.attributes import text
from ...core.jobs.resources import GPUS, extra_names, offered, unit_of

ORDINARY_JOB = ClassAd({"JobUniverse": 5, "RequestCpus": 1, "RequestMemory": 128, "RequestDisk": 1024})
_JOB_NAMES = (
    *("Owner", "ClusterId", "ProcId", "JobStatus", "Iwd", "AccountingGroup", "FileSystemDomain"),
    *("ExecutableSize", "TransferInputSizeMB", "MinHosts", "MaxHosts", "InteractiveJob"),
    *SET_LATER,
    *(command.attribute for command in BY_ATTRIBUTE.values() if command.attribute),
)
_JOB_KEYS = frozenset(map(str.lower, _JOB_NAMES))
_IDLE_TIMES = frozenset(("keyboardidle", "consoleidle"))
_CHANGING = _IDLE_TIMES | {
    *("loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg", "clockmin", "clockday"),
    *("state", "activity", "enteredcurrentstate", "enteredcurrentactivity", "cpus", "memory", "disk", "gpus"),
}
_MISSPELT = 0.85  # Two names that are this much alike differ by a slip.
_MOST_PARTS = 100  # Any more are not taken apart, as attributes may refer to each other without end.
_SHOWN_CHARACTERS = 200
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "=?=": "=?="}


class Outlook(IntEnum):
    NEVER = 0
    LATER = 1
    MARKED_JOBS = 2  # Only jobs that set an attribute of the site's own.
    OWN_JOBS = 3  # Only the jobs of users whom the machine need not confine.
    SOME_JOBS = 4
    NOW = 5


class Assessment(NamedTuple):
    outlook: Outlook
    cause: str = ""  # To follow the name of the expression.
    remedy: str = ""


class _Read(NamedTuple):
    scope: str  # "my", "target" or empty.
    name: str  # As it is spelt.


def judge(expression: object, slot: ClassAd, now: float, *, wanted: bool = True) -> Assessment:
    """How near the expression is to being true, or with `wanted=False`, to not being true."""
    parts = itertools.count()

    def judge_part(node: tree.Node) -> Assessment:
        node = tree.without_parentheses(node)
        value = from_tree(node).evaluate(slot, ORDINARY_JOB, now=now)
        if is_true(value):
            return Assessment(Outlook.NOW)
        if cause := _why_impossible(node, slot):
            return Assessment(Outlook.NEVER, cause, "Change that")
        if next(parts) < _MOST_PARTS and (operands := _operands(node, slot)):
            choose = max if isinstance(node, tree.Chain) and node.operators[0] == "||" else min
            assessment = choose(map(judge_part, operands), key=lambda each: each.outlook)
            if assessment.outlook < Outlook.NOW:  # An error in an earlier operand of `||` spoils a true one.
                return assessment
        return _judge_clause(node, value, slot)

    root = to_tree(expression)
    if wanted:
        return judge_part(root)
    if is_true(from_tree(root).evaluate(slot, now=now)):
        return judge_part(tree.Unary("!", tree.Parentheses(root)))
    return Assessment(Outlook.NOW)


def _operands(node: tree.Node, slot: ClassAd) -> Sequence[tree.Node]:
    """Those of `&&` or `||`, or the expression that a name stands for."""
    if isinstance(node, tree.Chain) and node.operators[0] in ("&&", "||"):
        return node.children
    if isinstance(node, tree.Name) and isinstance(slot.get(node.name), Expr):
        return [to_tree(slot[node.name])]
    return []


def _judge_clause(node: tree.Node, value: object, slot: ClassAd) -> Assessment:
    """Assesses a clause that is not true now, by what it reads."""
    clause = str(from_tree(node))[:_SHOWN_CHARACTERS]
    reads = list(_reads(node, slot))
    of_slot = {name.lower() for scope, name in reads if scope != "target" and name in slot}
    lacking = [read for read in reads if read.scope == "target" or read.name not in slot]
    of_jobs = _JOB_KEYS.union(f"request{name.lower()}" for name in extra_names(slot))
    undefined = [read for read in lacking if read.scope == "my" or read.name.lower() not in of_jobs]
    for read in undefined:
        if meant := _meant(read, slot):
            return Assessment(Outlook.NEVER, f"reads {_spelt(read)}, which nothing defines", f"Write {meant}")
    reads_clock = is_volatile(ClassAd({"Clause": from_tree(node)}, parent=slot), ["Clause"])
    is_changing = reads_clock or bool(of_slot & _CHANGING)
    has_branches = isinstance(node, tree.Conditional | tree.Call) and (is_changing or lacking != undefined)
    if (unknown := [read for read in undefined if read.scope != "target"]) and not has_branches:
        name = unknown[0].name
        remedy = (
            f'Correct the name, add it to STARTD_ATTRS, or write "{name}" for text or TARGET.{name} '
            "for an attribute that jobs set"
        )
        return Assessment(Outlook.NEVER, f"reads {_spelt(unknown[0])}, which nothing defines", remedy)
    if of_slot & _IDLE_TIMES and (fault := text(slot, "IdleTimeError")) and not lacking:
        remedy = "Mend that, or start the master with `--policy dedicated` if nobody works at this machine"
        return Assessment(Outlook.NEVER, f"needs {clause}, and the machine counts as in use: {fault}", remedy)
    if undefined:
        return Assessment(Outlook.MARKED_JOBS, f"needs {clause}, so a job must set +{undefined[0].name}")
    if lacking:
        return Assessment(Outlook.SOME_JOBS, f"needs {clause}")
    if is_changing and value is not ERROR:
        return Assessment(Outlook.LATER, f"needs {clause}")
    cause = f"is {clause}" if tree.is_literal(node) else f"needs {clause}, which is {format_value(value):.40}"
    return Assessment(Outlook.NEVER, cause, "Change that")


def _reads(root: tree.Node, slot: ClassAd) -> Iterator[_Read]:
    """The attributes that an expression reads, also through those of the slot."""
    pending = [root]
    followed: set[str] = set()
    while pending:
        match node := pending.pop():
            case tree.Select(base=tree.Name(name=scope), name=name) if scope.lower() in SCOPE_NAMES:
                read = _Read("target" if scope.lower() in TARGET_NAMES else "my", name)
            case tree.Name(name=name) if name.lower() not in (*SCOPE_NAMES, CURRENT_TIME):
                read = _Read("", name)
            case _:
                pending += () if isinstance(node, tree.Record) else reversed(node.children)
                continue
        yield read
        if read.scope != "target" and name.lower() not in followed and isinstance(slot.get(name), Expr):
            followed.add(name.lower())
            pending.append(to_tree(slot[name]))


def _meant(read: _Read, slot: ClassAd) -> str | None:
    """The right spelling or prefix, if the name looks like a slip."""
    if read.scope == "my" and read.name.lower() in _JOB_KEYS:
        return f"TARGET.{read.name}"
    if read.scope == "target" and read.name in slot:
        return f"MY.{read.name}"
    known = _JOB_NAMES if read.scope == "target" else (*slot, *_JOB_NAMES)
    return closest(read.name, known, _MISSPELT)


def _spelt(read: _Read) -> str:
    return f"{read.scope.upper()}.{read.name}" if read.scope else read.name


class _Range(NamedTuple):
    low: int
    high: int
    meaning: str  # Why it is no wider.


def _why_impossible(root: tree.Node, slot: ClassAd) -> str:
    """Finds comparisons that no possible value passes, such as `ClockMin > 1080 && ClockMin < 480`.

    Looks at the clauses that `&&` joins. Gives words to follow "START", or none if they can all be met.
    """
    ranges = _ranges(slot)
    clauses: dict[str, list[str]] = {}
    for clause in _conjuncts(root):
        for name, operator, bound in _comparisons(clause, slot):
            if name not in ranges:
                continue
            left = ranges[name] = _narrowed(ranges[name], operator, bound)
            clauses.setdefault(name, []).append(str(from_tree(clause)))
            if left.low > left.high:
                return f"needs {' && '.join(clauses[name]):.200}, which nothing can meet ({left.meaning})"
    return ""


def _ranges(slot: ClassAd) -> dict[str, _Range]:
    ranges = {
        "my.clockmin": _Range(0, 1439, "ClockMin counts the minutes since midnight, from 0 to 1439"),
        "my.clockday": _Range(0, 6, "ClockDay runs from 0, for Sunday, to 6"),
    }
    sizes = {GPUS: 0} | offered(slot, "TotalSlot").amounts()
    del sizes["Disk"]  # It grows when files are deleted.
    for name, size in sizes.items():
        possible = _Range(0, size, f"the slot has {size} {unit_of(name)}")
        ranges[f"my.{name.lower()}"] = ranges[f"target.request{name.lower()}"] = possible
    return ranges


def _conjuncts(node: tree.Node) -> Iterator[tree.Node]:
    node = tree.without_parentheses(node)
    if isinstance(node, tree.Chain) and node.operators[0] == "&&":
        for operand in node.children:
            yield from _conjuncts(operand)
    else:
        yield node


def _comparisons(clause: tree.Node, slot: ClassAd) -> Iterator[tuple[str, str, float]]:
    """The attribute, operator and number, if the clause compares an attribute with a constant."""
    if not isinstance(clause, tree.Chain) or len(clause.operators) > 1:
        return
    if (operator := clause.operators[0]) not in _MIRRORED:
        return
    left, right = map(tree.without_parentheses, clause.children)
    for attribute, relation, other in ((left, operator, right), (right, _MIRRORED[operator], left)):
        bound = from_tree(other).evaluate() if _is_constant(other) else None
        if isinstance(bound, int | float) and math.isfinite(bound):
            yield _full_name(attribute, slot), relation, bound


def _is_constant(node: tree.Node) -> bool:
    return not isinstance(node, tree.Name | tree.Call) and all(map(_is_constant, node.children))


def _full_name(node: tree.Node, slot: ClassAd) -> str:
    """In lower case, after `my.` or `target.`. Empty if the node is no attribute."""
    match node:
        case tree.Name(name=name):
            return f"{'my' if name in slot else 'target'}.{name.lower()}"
        case tree.Select(base=tree.Name(name=scope), name=name) if scope.lower() in SELF_NAMES:
            return f"my.{name.lower()}"
        case tree.Select(base=tree.Name(name=scope), name=name) if scope.lower() in TARGET_NAMES:
            return f"target.{name.lower()}"
    return ""


def _narrowed(values: _Range, operator: str, bound: float) -> _Range:
    low, high = values.low, values.high
    if operator not in ("<", "<="):
        low = max(low, math.floor(bound) + 1 if operator == ">" else math.ceil(bound))
    if operator not in (">", ">="):
        high = min(high, math.ceil(bound) - 1 if operator == "<" else math.floor(bound))
    return values._replace(low=low, high=high)
