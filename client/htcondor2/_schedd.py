"""Submitting to a schedd, and querying and changing its jobs."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from ... import classad as core
from ...classad.vocabulary import AdType, JobId, JobStatus
from ...config.submit import Submission
from ...protocol.commands.queue import QueryJobs, ScheddInfo
from ...protocol.identity import Service
from .._description import Description, ExpansionInputs
from .._jobs import operations
from .._jobs.selection import OwnJobs, select
from .._pool import Pool
from .._results import ActionResult
from .._rpc.transport import run_blocking
from ._arguments import JobSpec, attributes_of, check_flags, constraint_of, expression, limit_of, selection_of
from ._enums import JobAction, QueryOpt
from ._errors import HTCondorException, Partial, as_htcondor_errors, unsupported
from ._submit import FROM_QUEUE_STATEMENT, ItemData, Submit
from .classad import ClassAd, ExprTree, _literal, _Valueless

_ID = ["ClusterId", "ProcId"]


class SubmitResult:
    """A cluster that is safely in the queue."""

    def __init__(self, cluster: int, count: int, ad: ClassAd, spooled: bool) -> None:
        self._cluster, self._count, self._ad, self._spooled = cluster, count, ad, spooled

    def cluster(self) -> int:
        return self._cluster

    def clusterad(self) -> ClassAd:
        """The attributes that the jobs share, as they were submitted."""
        return self._ad

    def first_proc(self) -> int:
        return 0

    def num_procs(self) -> int:
        return self._count

    def __int__(self) -> int:
        return self._cluster

    def __repr__(self) -> str:
        return f"SubmitResult(cluster={self._cluster}, first_proc=0, num_procs={self._count})"


class Schedd(Partial):
    """The schedd that commands use, or the one at a `location` from `Collector.locate`."""

    _ad_class = ClassAd

    def __init__(self, location: ClassAd | None = None) -> None:
        if location is not None and not isinstance(location, ClassAd):
            raise TypeError(f"location is a ClassAd from Collector.locate, not {type(location).__name__}")
        self._pool = Pool(schedd=None if location is None else _name_at(location))
        schedd_info(self._pool)

    def submit(
        self,
        description: Submit,
        count: int = 0,
        spool: bool = False,
        itemdata: ItemData | None = FROM_QUEUE_STATEMENT,
        queue: str | None = None,
    ) -> SubmitResult:
        """Queues one cluster. `count`, `itemdata` and `queue` override the description's queue statement."""
        if not isinstance(description, Submit):
            raise TypeError(f"description is a Submit, not {type(description).__name__}")
        with as_htcondor_errors():
            return self._submit(Description._parsed(description._description(count, queue, itemdata)), spool)

    def _submit(self, description: Description, spool: bool) -> SubmitResult:
        expanded: list[Submission] = []

        def expand(inputs: ExpansionInputs) -> Submission:
            expanded.append(description._expand(inputs))
            return expanded[-1]

        submitted = self._pool.submit(Description._expanding(expand), spool=spool or None)
        for warning in submitted.warnings:
            warnings.warn(warning, stacklevel=3)
        ad = self._ad_class._around(expanded[-1].cluster_ad)
        return SubmitResult(submitted.cluster, submitted.count, ad, submitted.spooled)

    def spool(self, result: SubmitResult) -> None:
        """Only checks: `submit(spool=True)` has sent the files already, as one step with the jobs."""
        if not isinstance(result, SubmitResult):
            raise TypeError(f"result is what submit returned, not {type(result).__name__}")
        if not result._spooled:
            raise HTCondorException(f"cluster {result.cluster()} was not submitted with spool=True")

    def retrieve(self, job_spec: JobSpec) -> None:
        """Brings spooled jobs' outputs here. Completed jobs then leave the queue."""
        jobs, constraint = selection_of(job_spec)
        with as_htcondor_errors():
            result = self._pool.transfer_data(jobs, constraint=constraint)
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=2)
        for job, why in result.refused.items():
            raise HTCondorException(f"job {job} {why}")

    def query(
        self,
        constraint: str | ExprTree | None = "True",
        projection: Iterable[str] = (),
        callback: Callable[[ClassAd], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
    ) -> list[Any]:
        """The ads of the jobs in the queue, or what `callback` makes of them other than None."""
        if others := int(opts) & ~int(QueryOpt.DefaultMyJobsOnly | QueryOpt.SummaryOnly):
            raise unsupported(f"Schedd.query(opts={QueryOpt(others).name or others})")
        whose = OwnJobs() if opts & QueryOpt.DefaultMyJobsOnly else None
        wanted = constraint_of(constraint)
        with as_htcondor_errors():
            if opts & QueryOpt.SummaryOnly:
                found = [_summary(self._pool, whose, wanted)]
            else:
                found = self._pool.jobs(
                    whose, constraint=wanted, attributes=attributes_of(projection), limit=limit_of(limit)
                )
        ads = map(self._ad_class._around, found)
        return [each for each in (map(callback, ads) if callback else ads) if each is not None]

    def history(
        self,
        constraint: str | ExprTree | None = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: int | str | ExprTree | None = None,
    ) -> list[ClassAd]:
        """At most `match` jobs that have left the queue, the latest first.

        It stops short of the latest job that `since` names: a cluster, a job, or an expression.
        """
        wanted, attributes, last = constraint_of(constraint), attributes_of(projection), None
        with as_htcondor_errors():
            if since is not None:
                jobs, condition = selection_of(since)
                for ad in self._pool.history(jobs, constraint=condition, attributes=_ID, limit=1):
                    last = JobId(ad["ClusterId"], ad["ProcId"])
            if last:
                # The job to stop at has to be among the answers, whether or not it is wanted.
                is_last = f"ClusterId == {last.cluster} && ProcId == {last.proc}"
                wanted = wanted and expression(f"({is_last}) || ({wanted})")
                attributes = attributes and [*attributes, *_ID]
            found = self._pool.history(constraint=wanted, attributes=attributes, limit=limit_of(match))
        newer = takewhile(lambda ad: (ad.get("ClusterId"), ad.get("ProcId")) != last, found)
        return list(map(self._ad_class._around, newer))

    def act(self, action: JobAction, job_spec: JobSpec, reason: str | None = None) -> ClassAd:
        """Acts on the jobs. The ad counts them: `TotalSuccess`, `TotalNotFound` and more."""
        if not isinstance(action, JobAction):
            raise TypeError(f"action is a JobAction, not {type(action).__name__}")
        if reason is not None and not isinstance(reason, str):
            raise unsupported("Schedd.act with a reason that is not a str")
        methods: dict[JobAction, Callable[..., ActionResult]] = {
            JobAction.Hold: self._pool.hold,
            JobAction.Release: self._pool.release,
            JobAction.Remove: self._pool.remove,
            JobAction.RemoveX: partial(self._pool.remove, force=True),
            JobAction.Vacate: self._pool.vacate_jobs,
            JobAction.VacateFast: partial(self._pool.vacate_jobs, fast=True),
            JobAction.Suspend: lambda jobs, constraint, reason: self._pool.suspend(
                jobs, constraint=constraint
            ),
            JobAction.Continue: lambda jobs, constraint, reason: self._pool.resume(
                jobs, constraint=constraint
            ),
        }
        jobs, constraint = selection_of(job_spec)
        queued = schedd_info(self._pool).all_users.total
        with as_htcondor_errors():
            result = methods[action](jobs, constraint=constraint, reason=reason or "Python-initiated action")
        refusals = Counter(map(_kind_of_refusal, result.refused.values()))
        named = {job for job in jobs or () if isinstance(job, JobId)}
        return self._ad_class(
            {
                "TotalSuccess": len(result.changed),
                "TotalNotFound": len(named.difference(result.changed, result.refused)),
                "TotalError": 0,
                **{
                    f"Total{kind}": refusals[kind]
                    for kind in ("BadStatus", "AlreadyDone", "PermissionDenied")
                },
                "TotalJobAds": queued,
                "TotalChangedAds": int(bool(result.changed)),  # A flag in HTCondor too, despite its name.
            }
        )

    def edit(self, job_spec: JobSpec, attr: str, value: str | ExprTree | float, flags: int = 0) -> int:
        """Sets an attribute to an expression, so a string needs its quotes. Returns how many jobs changed."""
        check_flags(flags, "Schedd.edit")
        prints_otherwise = value is None or isinstance(value, _Valueless | list | tuple | dict)
        edited = expression(_literal(value) if prints_otherwise else value)
        jobs, constraint = selection_of(job_spec)
        with as_htcondor_errors():
            result = self._pool.edit(jobs, {attr: edited}, constraint=constraint)
        if result.refused and not result.changed:
            job, why = next(iter(result.refused.items()))
            raise HTCondorException(f"job {job} cannot be edited: {why}")
        return len(result.changed)

    def reschedule(self) -> None:
        """Only checks that the schedd answers: pycondor matches jobs as soon as anything changes."""
        schedd_info(self._pool)


def schedd_info(pool: Pool) -> ScheddInfo:
    with as_htcondor_errors():
        return run_blocking(
            operations.query(pool._node, Service.SCHEDD, QueryJobs(select([], None), limit=0), len)
        )


def _summary(pool: Pool, whose: OwnJobs | None, constraint: core.Expr | None) -> core.ClassAd:
    """Counts by status the jobs that were asked for, the caller's, and everyone's."""
    summary = core.ClassAd({"MyType": "Summary"})
    for prefix, jobs, wanted in (("", whose, constraint), ("My", OwnJobs(), None), ("Allusers", None, None)):
        ads = pool.jobs(jobs, constraint=wanted, attributes=["JobStatus"])
        counts = Counter(ad["JobStatus"] for ad in ads)
        counts[JobStatus.RUNNING] += counts.pop(JobStatus.TRANSFERRING_OUTPUT, 0)
        summary[f"{prefix}Jobs"] = len(ads)
        for name in ("Idle", "Running", "Removed", "Completed", "Held", "Suspended"):
            summary[prefix + name] = counts[JobStatus[name.upper()]]
    return summary


def _name_at(location: ClassAd) -> str | None:
    """None for the usual schedd, which may have only just started, and not be advertised yet."""
    name, address, usual = location.get("Name"), location.get("MyAddress"), Pool()
    with suppress(HTCondorException):
        own = schedd_info(usual)
        if own.name == name or (not name and own.address == address):
            return None
    if not name:
        with as_htcondor_errors():
            known = usual.ads(AdType.SCHEDULER, attributes=["Name", "MyAddress"])
        name = next((ad["Name"] for ad in known if ad.get("MyAddress") == address), None)
    if not name or not isinstance(name, str):
        raise HTCondorException("the location is no schedd's in this pool. Get one from Collector.locate.")
    return name


def _kind_of_refusal(why: str) -> str:
    if why.startswith("owned by"):
        return "PermissionDenied"
    return "AlreadyDone" if why in ("already held", "already removed") else "BadStatus"
