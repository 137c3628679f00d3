"""The smallest change to a job that would let one slot run it. Every change is tried before it is given.

A change corrects a slip, lowers the cores, memory or disk, or adds an attribute that the machine looks for.
None takes away anything else that the job asks for, as it would then start and fail, or give a wrong result.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....classad import UNDEFINED, ClassAd, Expr
from ....classad.job_attributes import SET_LATER
from ....classad.matching import bare_name, comparison, is_true, literals, references
from ....classad.parallel import is_parallel, node_groups
from ....classad.printing import format_value
from ....classad.vocabulary import JobId
from ....config.errors import closest
from ....protocol.commands.inquiries import Analysis
from ....protocol.commands.matching import Demand, Group
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import GPUS, NAMES, offered, requested, share_for, unit_of
from ...core.jobs.submitters import parse_limits
from ...core.pool.clock_skew import Clocks
from ..fairshare.shares import Shares
from ..matching.gang_placement import Shortfall, place
from ..request import Request, cores_of
from .clauses import clauses_of, meant_by, needed_python, refusing_clauses, shown, unknown_names

# How far each kind of change goes from what the user wrote.
_RESPELL, _LOWER, _REVALUE = 1, 2, 3
_SIZES = {name.lower(): name for name in NAMES}
_SIZE_REQUESTS = {f"request{key}": name for key, name in _SIZES.items()}
_KNOWN_NEED = {"Memory": "MemoryUsage", "Disk": "DiskUsage"}  # Measured, or the size of its inputs.
_NOT_THE_USERS = frozenset(map(str.lower, (*SET_LATER, "Mpi", "MinHosts", "MaxHosts")))
_STEADY_DISK = 0.95  # Free space changes by the second, so a request for all of it would soon be too much.
_INCLUSIVE = {">": ">=", "<": "<="}


@dataclass
class Suggestion:
    changes: ClassAd = field(default_factory=ClassAd)
    steps: list[str] = field(default_factory=list)
    cost: int = 0

    def note(self, step: str, cost: int) -> None:
        self.steps.append(f"{step}, if it can do with that" if cost == _LOWER else step)
        self.cost += cost


def suggest_changes(job: ClassAd, slot: ClassAd, clocks: Clocks) -> Suggestion | None:
    return _Suggester(job, slot, clocks).run()


def what_is_lacking(job: ClassAd, unmet: list[Expr]) -> list[str]:
    """Says what the pool lacks, for a job that no change helps. No machine meets the `unmet` clauses."""
    needs = [_need(job, clause) for clause in unmet]
    if not needs:
        return []
    return [f"The pool lacks a machine {', and '.join(needs)}. The job waits until there is one."]


def _need(job: ClassAd, clause: Expr) -> str:
    if python := needed_python(clause, job):
        return f"with {python}, for the job's python_environment"
    requests = sorted(name for name in references(clause) if name.startswith("request") and name in job)
    if len(requests) != 1 or type(amount := job.evaluate(requests[0])) is not int:
        return f"for which {shown(clause)} is true"
    resource = next(name for name in job if name.lower() == requests[0])[len("Request") :]
    if resource == GPUS and "RequireGPUs" in job:
        return f"with {amount} GPU(s) for which {shown(job['RequireGPUs'])}"
    return f"with {amount} {'GPU(s)' if resource == GPUS else unit_of(resource)}"


class _Suggester:
    def __init__(self, job: ClassAd, slot: ClassAd, clocks: Clocks) -> None:
        self._job, self._slot, self._clocks = ClassAd(parent=job), slot, clocks
        self._suggestion = Suggestion()

    def run(self) -> Suggestion | None:
        job, slot = self._job, self._slot
        asked, has = requested(job, slot).amounts(), offered(slot).amounts()
        for name in NAMES:
            size = int(has[name] * (_STEADY_DISK if name == "Disk" else 1))
            if asked[name] > has[name] and self._could_do_with(name, size):
                job[f"Request{name}"] = size
                self._suggestion.note(f"lower request_{name.lower()} from {asked[name]} to {size}", _LOWER)
        for clause in refusing_clauses(job, slot, self._clocks):
            self._satisfy_start(clause)
        self._correct_requirements(self._clocks.slot_for_job(slot))
        self._suggestion.changes = ClassAd(job.own())
        return self._suggestion if self._clocks.matches(job, slot) and share_for(job, slot) else None

    def _could_do_with(self, resource: str, size: object) -> bool:
        least = number(self._job, _KNOWN_NEED[resource]) if resource in _KNOWN_NEED else 0
        return isinstance(size, int | float) and not isinstance(size, bool) and size >= max(1, least)

    def _satisfy_start(self, clause: Expr) -> None:
        """Tries to meet a clause of START, by giving the job another size or an attribute that it lacks."""
        job, slot = self._job, self._slot
        for name in re.findall(r"[A-Za-z_]\w*", str(clause)):
            if name.lower() not in references(clause) - _NOT_THE_USERS or name in slot:
                continue
            resource = _SIZE_REQUESTS.get(name.lower())
            if not resource and name in job:
                continue
            stated = literals(clause)
            beside = [each + step for each in stated if type(each) is int for step in (-1, 1)]
            for value in (*stated, *beside, True):
                if resource and not self._could_do_with(resource, value):
                    continue
                # In a comparison true counts as 1, which is no amount to ask for.
                if name.lower().startswith("request") and (type(value) not in (int, float) or value < 0):
                    continue
                tried = ClassAd({name: value}, parent=job)
                if value != 0 and is_true(clause.evaluate(slot, tried, now=self._clocks.slot)):
                    job[name] = value
                    self._suggestion.note(f"set +{name} = {shown(format_value(value))}", _REVALUE)
                    return

    def _correct_requirements(self, target: ClassAd) -> None:
        written = clauses_of(self._job)
        corrected = [self._corrected(clause, target) for clause in written]
        if corrected != written:
            self._job["Requirements"] = Expr.parse(" && ".join(f"({each})" for each in corrected))

    def _corrected(self, clause: Expr, target: ClassAd) -> Expr:
        """Gives a corrected clause, or the clause itself if it holds or has no correction."""
        if not self._holds(clause, target):
            for other, cost in self._alternatives(clause, target):
                if self._holds(other, target):
                    self._suggestion.note(f"change {shown(clause)} to {shown(other)}", cost)
                    return other
        return clause

    def _holds(self, clause: Expr, target: ClassAd) -> bool:
        return is_true(clause.evaluate(self._job, target, now=self._clocks.job))

    def _alternatives(self, clause: Expr, target: ClassAd) -> Iterator[tuple[Expr, int]]:
        if str(clause) == "false":  # It asks for nothing.
            yield Expr.parse("true"), _REVALUE
        for name in unknown_names(clause, self._job, [target]):
            if (meant := meant_by(name, self._job, [target])) and self._is_misspelt(name, meant):
                clause = Expr.parse(re.sub(rf"(?<![\w\"]){re.escape(name)}(?![\w\"])", meant, str(clause)))
                yield clause, _RESPELL
        if not (sides := comparison(clause)):
            return
        left, operator, right = sides
        for own, fixed, pattern in ((left, right, "{0} {1} {2}"), (right, left, "{2} {1} {0}")):
            if not (key := (bare_name(own) or "").lower()) or key not in target:
                continue
            value = own.evaluate(self._job, target)
            is_size = key in _SIZES and self._could_do_with(_SIZES[key], value)
            if not references(fixed) and (is_size or _is_typo(key, fixed.evaluate(), value)):
                words = pattern.format(own, _INCLUSIVE.get(operator, operator), format_value(value))
                yield Expr.parse(words), _LOWER if is_size else _RESPELL
            elif isinstance(value, str) and operator == "==" and (word := bare_name(fixed)):  # No quotes.
                yield Expr.parse(pattern.format(own, operator, format_value(word))), _RESPELL

    def _is_misspelt(self, name: str, meant: str) -> bool:
        """HasOpenCL is not HasOpenGL, Cuda11Path is not Cuda12Path, and a requested resource is as named."""
        if sorted(name.lower()) == sorted(meant.lower()) and _digits(name) == _digits(meant):
            return f"Request{name}" not in self._job
        is_asked_for = name.lower().startswith("has") or f"Request{name}" in self._job
        return not is_asked_for and "gpu" not in name.lower() and _digits(name) == _digits(meant)


def _is_typo(key: str, wished: object, value: object) -> bool:
    """Whether the user surely meant the machine's value. Names of hosts and models are often close."""
    if not isinstance(wished, str) or not isinstance(value, str):
        return False
    if key == "machine":
        return value.lower().startswith(f"{wished.lower()}.")  # It lacks its domain.
    is_alike = len(wished) == len(value) and _digits(wished) == _digits(value)
    return key in ("opsys", "arch") and is_alike and closest(wished, [value]) is not None


def _digits(text: str) -> list[str]:
    return re.findall(r"\d+", text)


def request_for(job: ClassAd) -> Request:
    groups = [Group(*each) for each in node_groups(job)] if is_parallel(job) else []
    return Request("", Demand("", text(job, "User"), job, 1, 0, JobId(0, 0), groups=groups), 1)


def complete_suggestions(
    job: ClassAd, result: Analysis, shares: Shares, slots: list[ClassAd], now: float
) -> None:
    """Adds what the job's group and quota need, and drops all changes unless the job could then run."""

    def changed() -> Request:
        return request_for(ClassAd(result.changes, parent=job))

    if objection := shares.groups.objection(changed().submitter, text(job, "User")):
        result.lines += [f"{objection}.", "To run it under your own name, leave out accounting_group."]
        result.changes["AccountingGroup"] = UNDEFINED
    nodes = max(1, sum(group.size for group in changed().groups))
    _name_small_limits(changed(), nodes, result, shares)
    _fit_quota(changed(), nodes, result, shares)
    if result.changes and (obstacle := _obstacle(changed(), shares, slots, now)):
        result.lines.append(f"That is not enough, as {obstacle}.")
        result.changes = ClassAd()


def _name_small_limits(request: Request, nodes: int, result: Analysis, shares: Shares) -> None:
    """A limit often counts licences, and a job that claimed fewer would still use as many."""
    for name, amount in parse_limits(request.limits).items():
        with contextlib.suppress(ValueError):  # It is the administrator's to mend.
            if shares.is_beyond(name, amount * nodes):
                result.lines.append(
                    f"It needs {amount * nodes:g} of the concurrency limit {name}, and the pool has "
                    f"{shares.size_of(name):g}. An administrator can raise {name.upper()}_LIMIT."
                )


def _fit_quota(request: Request, nodes: int, result: Analysis, shares: Shares) -> None:
    quotas = (shares.quotas[name].most_cores for name in shares.groups.path(request.submitter))
    most = min(quotas, default=math.inf)
    if len(request.groups) == 1 and nodes <= most < nodes * number(request.demand.ad, "RequestCpus"):
        result.changes["RequestCpus"] = cores = int(most // nodes)
        result.lines.append(f"To keep within its group's quota, lower request_cpus to {cores}.")


def _obstacle(request: Request, shares: Shares, slots: list[ClassAd], now: float) -> str | None:
    found = place(request, slots, now)
    if isinstance(found, Shortfall) and found.room_for:
        return f"there would be room for only {found.room_for} of its nodes; ask for fewer or smaller ones"
    if isinstance(found, Shortfall):
        return "no machine would take it even then"
    blocker = shares.blocker(request, cores_of(found))
    return blocker.reason if blocker and blocker.is_permanent else None
