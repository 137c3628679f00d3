"""Finds the names that a job's policies read and nothing defines.

Such a name is undefined, and a policy that is undefined does nothing, with no word to the user.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from ...classad import ClassAd, Expr, dags, lazy_re, tree
from ...classad.ad import to_tree
from ...classad.job_attributes import NOT_KEPT, POLICIES, SET_LATER
from ...classad.matching import closure
from ...classad.parallel import is_parallel
from ...classad.scope import CURRENT_TIME, SCOPE_NAMES
from ...classad.sharing import inherit_all
from ...classad.values import UNDEFINED
from ..errors import closest
from ..macros import Definition
from .commands import BY_ATTRIBUTE, BY_SPELLING

_MOST_WARNINGS = 20
_MOST_JOBS_CHECKED = 100  # Of those that have policies of their own. They come from the same few lines.
_ONE_LETTER_OFF = 0.92  # About how alike two names then are.
_ALWAYS_KNOWN = frozenset({*map(str.lower, SET_LATER), *SCOPE_NAMES, CURRENT_TIME})
_NOT_KEPT = frozenset(map(str.lower, NOT_KEPT))
_EXACT_COMPARISONS = frozenset({"=?=", "=!=", "is", "isnt"})
_TYPE_TESTS = (
    "isundefined",
    "iserror",
    "isstring",
    "isinteger",
    "isreal",
    "isboolean",
    "islist",
    "isclassad",
)
_WORD = lazy_re.compile(r"[A-Z][a-z]*")
_EVALUATED_ELSEWHERE = ("countmatches", "evalineachcontext")  # Their first argument is, in other ads.
_LIKELY_MEANT = {
    "servertime": "time()",
    "now": "time()",
    "yes": "true",
    "no": "false",
    "shadowbday": "JobCurrentStartDate",
    "waitreason": "HoldReason",
    "memory": "MemoryProvisioned",
    "cpus": "CpusProvisioned",
    "disk": "DiskProvisioned",
    "machine": "RemoteHost",
}


def undefined_names(
    jobs: list[ClassAd], definitions: Mapping[str, Definition], place: str, policies: Sequence[str] = POLICIES
) -> list[str]:
    """Warnings about a cluster's jobs. `place` stands in for a line that cannot be found."""
    warnings: dict[tuple[str, str], str] = {}
    for job in _distinct_jobs(jobs):
        for policy in filter(job.__contains__, policies):
            for name in _undefined_in(job, policy):
                if (policy, name.lower()) not in warnings and len(warnings) < _MOST_WARNINGS:
                    line = _line_with(name, policy, definitions)
                    subject = f"{line.place}: {line.name}" if line else f"{place}: {policy}"
                    warnings[policy, name.lower()] = f"{subject} {_why_undefined(name, job)}"
    return list(warnings.values())


def _distinct_jobs(jobs: list[ClassAd]) -> list[ClassAd]:
    """The first job, and those that differ from their cluster in something that a policy reads."""
    if len(jobs) < 2:
        return jobs
    relevant = closure(jobs[0], POLICIES) - {"procid"}
    others = [job for job, is_alike in zip(jobs, inherit_all(jobs, relevant), strict=True) if not is_alike]
    # Spread out, so that each queue statement is likely to be among them.
    return [jobs[0], *others[:: len(others) // _MOST_JOBS_CHECKED + 1], *others[-1:]]


def _undefined_in(job: ClassAd, policy: str) -> list[str]:
    """As they are spelt, also in the job's other attributes that the policy leads to."""
    reads, followed, pending = _Reads(), {policy.lower()}, [policy]
    while pending:
        if isinstance(value := job.get(pending.pop()), Expr):
            reads.scan(to_tree(value))
            fresh = sorted(reads.spellings.keys() - followed)
            followed.update(fresh)
            pending += fresh
    undefined = list(reads.of_the_machine)
    for key, name in reads.spellings.items():
        if key in reads.tested or _is_defined(key, job):
            continue
        # `Done =?= true` is how one reads a flag that is set later, but `ExitCod =?= 0` is a slip.
        if key in reads.unguarded or closest(name, SET_LATER, cutoff=_ONE_LETTER_OFF):
            undefined.append(name)
    return undefined


class _Reads:
    """The attributes that expressions read, by their lower-cased names."""

    def __init__(self) -> None:
        self.spellings: dict[str, str] = {}
        self.tested: set[str] = set()  # Somewhere it is asked whether they are defined.
        self.unguarded: set[str] = set()  # Somewhere an undefined value would spread.
        self.of_the_machine: list[str] = []

    def scan(self, root: tree.Node) -> None:
        pending = [(root, self.unguarded)]
        while pending:
            node, kind = pending.pop()
            match node:
                case tree.Select(base=tree.Name(name=scope), name=name) if scope.lower() == "target":
                    if kind is self.unguarded:
                        self.of_the_machine.append(f"{scope}.{name}")
                case tree.Select(base=tree.Name(name=scope), name=name) if scope.lower() in SCOPE_NAMES:
                    self._note(name, kind)
                case tree.Name(name=name):
                    self._note(name, kind)
                case _:
                    pending += self._parts(node, kind)

    def _note(self, name: str, kind: set[str]) -> None:
        self.spellings.setdefault(name.lower(), name)
        kind.add(name.lower())

    def _parts(self, node: tree.Node, kind: set[str]) -> Iterator[tuple[tree.Node, set[str]]]:
        """A node's children, each with the set that its names belong in."""
        children = list(node.children)
        defaulted: list[tree.Node] = []
        if isinstance(node, tree.Record):  # Its names may be its own.
            children = []
        elif isinstance(node, tree.Call) and node.name.lower() in _EVALUATED_ELSEWHERE:
            children = children[1:]
        elif isinstance(node, tree.Call) and node.name.lower() in _TYPE_TESTS:
            kind = self.tested
        elif isinstance(node, tree.Conditional):
            defaulted = [test for test, value in node.arms if value is None]
        elif isinstance(node, tree.Chain) and node.operators[0] == "?:":
            defaulted = children[:-1]
        elif isinstance(node, tree.Chain) and _EXACT_COMPARISONS.issuperset(node.operators):
            is_test = kind is self.tested or any(map(_is_undefined, children))
            kind = self.tested if is_test else set()
        for child in children:
            yield child, self.tested if child in defaulted else kind


def _is_undefined(node: tree.Node) -> bool:
    node = tree.without_parentheses(node)
    return isinstance(node, tree.Literal) and node.value is UNDEFINED


def _is_defined(key: str, job: ClassAd) -> bool:
    if key in job or key in _ALWAYS_KNOWN:
        return True
    if key.endswith("provisioned"):
        return key == "gpusprovisioned" or f"Request{key.removesuffix('provisioned')}" in job
    if key.startswith("match_"):  # The value of a $$() reference.
        return any("$$(" in str(value) for value in job.values())
    if key.startswith("chirp"):  # A node sets it with condor_chirp.
        return is_parallel(job)
    return key.startswith("dag_") and dags.DAG_FILE in job and key not in _NOT_KEPT


def _line_with(name: str, policy: str, definitions: Mapping[str, Definition]) -> Definition | None:
    """The line that the policy comes from, or the one of an attribute that it reads."""
    attributes = {"retry_until": "OnExitRemove"}
    own, custom = [], []
    for key, line in definitions.items():
        attribute = BY_SPELLING[key].attribute if key in BY_SPELLING else key.removeprefix("my.")
        if (attributes.get(key) or attribute or "").lower() == policy.lower():
            own.append(line)
        elif key.startswith("my."):
            custom.append(line)
    mentions = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.I).search
    return next((line for line in own + custom if mentions(line.text)), own[0] if own else None)


def _why_undefined(name: str, job: ClassAd) -> str:
    key, undefined = name.lower(), "so it is always undefined"
    if key.startswith("target."):
        meant = _LIKELY_MEANT.get(key.removeprefix("target."))
        remedy = f"Did you mean {meant}?" if meant else "Use the job's own attributes."
        return f"reads {name}, but a policy sees no machine, {undefined}. {remedy}"
    if key in _NOT_KEPT or key.startswith("machineattr"):
        return f"reads {name}, which pycondor does not keep, {undefined}. Leave it out."
    if command := BY_ATTRIBUTE.get(key):
        return f"reads {name}, which this job does not have, {undefined}. Set {command.name}."
    meant = _LIKELY_MEANT.get(key) or _spelt_like(name, (*SET_LATER, *job))
    remedy = f"Did you mean {meant}?" if meant else f"Correct the name, or set it with +{name} = VALUE."
    return f"reads {name}, which nothing defines, {undefined}. {remedy}"


def _spelt_like(name: str, known: tuple[str, ...]) -> str | None:
    if command := BY_SPELLING.get(name.lower()):  # As in `request_memory` for RequestMemory.
        return command.attribute
    if slip := closest(name, known, cutoff=_ONE_LETTER_OFF):
        return slip
    words = set(_WORD.findall(name))
    longer = [each for each in known if len(words) > 1 and words <= set(_WORD.findall(each))]
    if longer:  # A word is left out, as in NumStarts.
        return min(longer, key=len)
    return closest(name.replace("_", ""), known, cutoff=0.75)
