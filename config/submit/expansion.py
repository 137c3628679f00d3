"""Turns queue statements into one cluster ad, and one small ad for each job."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...classad import UNDEFINED, ClassAd, Expr
from ...classad.parallel import NODE_PLACEHOLDER, SHUTDOWN_POLICY, check_shutdown_policy, is_parallel
from ..errors import SourceError
from . import after_rules
from .commands import BY_ATTRIBUTE
from .items import Items
from .job import JobCursor, SubmitContext
from .rules import Rule, rules_for
from .unused import check_one_word, check_variables, unquoted_variables
from .values import Attributes

# How the names of attributes begin that only the first statement can set.
_OF_THE_WHOLE = (
    *("userlog", "parallelshutdownpolicy", "periodic", "onexit", "jobmaxretries", "jobsuccessexitcode"),
    *("jobprio", "jobleaseduration", "allowed", "leavejobinqueue", "jobbatchname"),
)


class Submission(NamedTuple):
    """Each job's parent is `cluster_ad`. A description can come to no jobs at all."""

    cluster_ad: ClassAd
    jobs: list[ClassAd]
    warnings: list[str]


class _Spellings(dict[str, str]):
    """Names ignore case, so each maps to the spelling that it first had."""

    def __missing__(self, name: str) -> str:
        self[name] = self.setdefault(name.lower(), name)
        return self[name]


def _same(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) and one == other)


class _Plan(NamedTuple):
    """How the jobs of one queue statement differ from the cluster's first job."""

    # What a job has unless one of the varying rules sets it.
    shared: dict[str, Any]
    # The rules to run for each job, each with the names that a later rule sets for all jobs.
    varying: list[tuple[Rule, frozenset[str]]]


class ClusterBuilder:
    """Collects the jobs of one submission. `fixed` has the attributes that no command sets."""

    def __init__(self, context: SubmitContext, fixed: Attributes) -> None:
        self.context, self.fixed = context, fixed
        self.ad = ClassAd(fixed)
        self.jobs: list[ClassAd] = []
        context.budget.jobs = self.jobs
        self._spellings = _Spellings()
        self._first: Attributes = {}

    def add(self, items: Items, later_statements: int = 0) -> None:
        """Makes the jobs of one queue statement."""
        total = len(self.jobs) + items.size * items.repeats
        self._check_size(total, items.place)
        self.context.budget.expected_jobs = total + later_statements
        macros = self.context.macros
        macros.item_place, macros.item_is_literal = items.place, items.is_literal
        macros.item.update(dict.fromkeys(items.variables, ""))
        job = JobCursor(self.context, items.place)
        plan, awaited = None, [self._spellings[name] for name in after_rules.ATTRIBUTES.values()]
        for proc in self._positions(items, unquoted_variables(job) if items.is_literal else []):
            job.advance()
            if plan is None:
                plan = self._plan(job)
                has_nodes = is_parallel(self.ad)
            own = self._own_attributes(job, plan, proc)
            if not own.keys().isdisjoint(awaited):
                key, written = _source(job, next(name for name in awaited if name in own))
                raise job.fault(
                    key,
                    f"{written} must be the same for all jobs of a submission. "
                    "Set it once, before the first queue statement, or submit the jobs in parts.",
                )
            self.jobs.append(ClassAd(own, parent=self.ad))
            if has_nodes:
                _check_group(job, self.jobs[-1], self.jobs[0])
        macros.item.clear()
        if plan:
            check_variables(self.context, items)

    def _check_size(self, total: int, place: str) -> None:
        limit = self.context.macros.max_jobs
        if total > limit:
            raise SourceError(
                place,
                f"this would queue {total:,} jobs, and the limit for one submission is {limit:,}. "
                "Submit them in parts, or raise MAX_JOBS_PER_SUBMISSION.",
            )

    def _positions(self, items: Items, unquoted: list[str]) -> Iterator[int]:
        """Sets the per-job variables for each job in turn. `unquoted` are those that should be one word."""
        counters, item = self.context.macros.counters, self.context.macros.item
        blank = dict.fromkeys(items.variables, "")
        for index, fields in items.rows:
            item.update(blank)
            item.update(zip(items.variables, fields, strict=False))
            for name in unquoted:
                if " " in item[name] or not item[name]:
                    check_one_word(self.context, items.place, name)
            counters["row"] = counters["itemindex"] = str(index)
            for step in range(items.repeats):
                counters["step"] = str(step)
                counters["process"] = counters["procid"] = str(len(self.jobs))
                yield len(self.jobs)

    def _plan(self, job: JobCursor) -> _Plan:
        results = [(rule, job.derive(rule)) for rule in rules_for(job)]
        layers = [(rule, {self._spellings[name]: own[name] for name in own}) for rule, own in results]
        if not self.jobs:
            self._first = {name: value for _, layer in layers for name, value in layer.items()}
            self.ad = ClassAd(self.fixed | self._first)
        constant: Attributes = {}
        varying = []
        for rule, layer in reversed(layers):
            if job.varies(rule):
                varying.append((rule, frozenset(constant)))
            else:
                constant = layer | constant
        shared: dict[str, Any] = {name: UNDEFINED for name in self._first if name not in constant}
        shared |= {name: value for name, value in constant.items() if not _same(self._first.get(name), value)}
        return _Plan(shared, varying[::-1])

    def _own_attributes(self, job: JobCursor, plan: _Plan, proc: int) -> dict[str, Any]:
        own = {"ProcId": proc, **plan.shared}
        for rule, overridden in plan.varying:
            for written, value in job.derive(rule).items():
                name = self._spellings[written]
                if name in overridden:
                    continue
                if _same(self._first.get(name), value):
                    own.pop(name, None)
                else:
                    own[name] = value
        return own


def _check_group(job: JobCursor, ad: ClassAd, first: ClassAd) -> None:
    """Refuses, or warns of, what one queue statement of a parallel job cannot do."""
    try:
        check_shutdown_policy(ad)
    except ValueError as error:
        raise job.fault(_source(job, SHUTDOWN_POLICY)[0], f"{error}.") from None
    for name, value in ad.items():
        if isinstance(value, Expr) and NODE_PLACEHOLDER in str(value):
            key, written = _source(job, name)
            raise job.fault(
                key,
                f"{written} is an expression, where $(Node) has no value. "
                "Give nodes that differ a queue statement each.",
            )
        if name.lower().startswith(_OF_THE_WHOLE) and repr(value) != repr(first.get(name)):
            key, written = _source(job, name)
            advice = "Set it once, before the first queue statement."
            job.warn(key, name, f"{written} is for the whole parallel job, so this has no effect. {advice}")


def _source(job: JobCursor, attribute: str) -> tuple[str, str]:
    """The command's key, and its spelling."""
    command = BY_ATTRIBUTE.get(attribute.lower())
    keys = (f"my.{attribute.lower()}", command.name if command else "")
    return next(((key, job.spelling(key)) for key in keys if key in job.sources), ("", attribute))
