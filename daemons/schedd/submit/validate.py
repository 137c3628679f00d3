"""Checking a submitted cluster, or an edit. The schedd trusts neither: any program may have built it."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from ....classad import ClassAd, ClassAdSyntaxError
from ....classad.dags import DAG_FILE, HOST
from ....classad.endings import RERUN_OF, RERUN_OF_CLUSTER
from ....classad.job_attributes import INITIAL, RECORDED
from ....classad.matching import closure
from ....classad.parallel import FAILED_NODES, FURTHER_GROUPS, MPI, NODE_NUMBER, NODES, is_parallel
from ....classad.python_environment import with_python_clause
from ....classad.sharing import factored, inherit_all, without
from ....classad.vocabulary import (
    AFTER,
    AFTER_ANY,
    AWAITED,
    NOT_WAITING,
    PYTHON_ARCHIVES,
    PYTHON_BUILT,
    PYTHON_ENVIRONMENT,
    PYTHON_MODULES,
    STATED_REQUESTS,
    WAIT_REASON,
    HoldCode,
    JobId,
    JobStatus,
    Universe,
)
from ....classad.wire import from_wire, to_wire
from ....config.cron import FIELDS
from ....config.paths import rules_of
from ....protocol.commands.queue import MAX_JOB_AD_BYTES, UMASK
from ....protocol.commands.spool import SPOOL_NAME
from ....protocol.errors import Cause, ProtocolError, Refused
from ....protocol.identity import Peer
from ....protocol.wire.frames import pack
from ...core.jobs.accounts import is_foreign_user
from ...core.jobs.attributes import number, text
from ...core.jobs.job_files import LOCAL_UNIVERSES, PATH_ATTRIBUTES, JobFiles
from ...core.jobs.timing import has_schedule
from ..claims import claim_backoff
from ..claims.parallel.node_ads import edit_every_group, fold_groups
from ..queue import cron, spooled_ads
from ..queue.model import CHECKPOINT_MARK, UNMATERIALIZED_MARK, Cluster, Job

_UNIVERSES = (Universe.VANILLA, Universe.STANDARD, Universe.PARALLEL, *LOCAL_UNIVERSES)
_FIRST_STATUSES = {status.value: status for status in (JobStatus.IDLE, JobStatus.HELD)}
_FEW_JOBS = 8
_CLUSTERS_PER_PARENT = 64
_LONG_EXPRESSION_BYTES = 20_000
_ADDED_BYTES = 256  # For each job: what the schedd adds to its ad, and its submit event.
_HOLD = {
    "HoldReason": "submitted on hold at user's request",
    "HoldReasonCode": HoldCode.SUBMITTED_ON_HOLD.value,
    "HoldReasonSubCode": 0,
}
_IDENTITY = (
    "Owner",
    "User",
    "ClusterId",
    "ProcId",
    "QDate",
    "TotalSubmitProcs",
    UNMATERIALIZED_MARK,
    AWAITED,
    NOT_WAITING,
    FURTHER_GROUPS,
    NODE_NUMBER,
    *spooled_ads.OURS,
)
_OURS = frozenset(
    map(str.lower, (*RECORDED, *_IDENTITY, *_HOLD, CHECKPOINT_MARK, WAIT_REASON, "LastRejMatchReason"))
)
# A job that changes none of these, nor what they refer to, is as sound as its cluster.
_CHECKED = ("JobUniverse", UMASK, PYTHON_MODULES, *PATH_ATTRIBUTES)
_CRON_KEYS = frozenset(map(str.lower, FIELDS))
_FIXED = {
    **dict.fromkeys(
        map(str.lower, (*_IDENTITY, "GlobalJobId", "JobUniverse", "MyType")), "it is set at submit"
    ),
    **dict.fromkeys(("jobmaterializemaxidle", "jobmaterializelimit"), "it is set for the cluster at submit"),
    **dict.fromkeys(("remotehost", "exitcode", "exitbysignal", "exitsignal"), "it records what happened"),
    **dict.fromkeys(map(str.lower, claim_backoff.ATTRIBUTES), "it records what happened"),
    **dict.fromkeys(("minhosts", "maxhosts", MPI.lower()), "it is set at submit"),
    **dict.fromkeys(map(str.lower, (NODES, FAILED_NODES, CHECKPOINT_MARK)), "it records what happened"),
    **dict.fromkeys(map(str.lower, (DAG_FILE, HOST, RERUN_OF, RERUN_OF_CLUSTER)), "it is set at submit"),
    **dict.fromkeys(
        map(str.lower, (AFTER, AFTER_ANY)), "it is read at submit. Remove the jobs, and submit them again"
    ),
    **dict.fromkeys(
        map(str.lower, (PYTHON_ENVIRONMENT, PYTHON_MODULES, *PYTHON_BUILT)), "it is set at submit"
    ),
    "jobstatus": "use hold, release or rm",
}


class NewCluster:
    """Builds a cluster from a submit's ads, and checks each job."""

    def __init__(
        self,
        cluster_id: int,
        ad: ClassAd,
        peer: Peer,
        schedd: str,
        limit: int,
        now: float,
        *,
        owner: str = "",
        spool: Path | None = None,
    ) -> None:
        """`owner` is by default the peer's account. `spool` is the folder for its files, if they are sent."""
        if is_foreign_user(owner) and not spool:
            lack = (
                f"{peer.host} shares no accounts with"
                if peer.by_name_only
                else f"{peer.user} has no account on"
            )
            raise Refused(
                Cause.DENIED,
                f"{lack} {schedd}, so a job cannot use the files there. "
                "Submit with -spool, which sends them along.",
            )
        self._spool = spool
        self._peer, self._schedd, self._limit, self._now = peer, schedd, limit, int(now)
        self._shared_bytes = len(pack(to_wire(ad)))
        self.size_bytes = self._shared_bytes  # About what it takes to store.
        shared = self._without_ours(ad, None)
        shared.update(INITIAL, Owner=peer.account, User=peer.user, ClusterId=cluster_id)
        shared.update(QDate=self._now, EnteredCurrentStatus=self._now)
        shared.setdefault("JobStatus", JobStatus.IDLE)
        self._cluster = Cluster(cluster_id, owner or peer.account, shared)
        self._checked, self._log_names = closure(shared, _CHECKED), closure(shared, ("UserLog", "Iwd"))
        self._has_schedule = has_schedule(shared)
        self._is_log_unsettled, self._has_parallel_jobs = True, False
        with contextlib.suppress(ValueError):  # Each job's check meets the fault.
            self._is_log_unsettled = bool(_settled_log(shared))

    @property
    def least_count(self) -> int:
        """The fewest jobs that it will have, as a parallel job's groups will be one."""
        return 1 if self._has_parallel_jobs else len(self._cluster.jobs)

    def add(self, wire_ad: Any) -> None:
        cluster = self._cluster
        job_id = JobId(cluster.id, len(cluster.jobs))
        if job_id.proc >= self._limit:
            raise _invalid(f"one submit may queue at most {self._limit} jobs (MAX_JOBS_PER_SUBMISSION)")
        try:
            ad = self._without_ours(from_wire(wire_ad), cluster.ad)
        except ValueError as error:
            raise ProtocolError(f"job {job_id} is malformed: {error}") from None
        own_bytes = len(pack(wire_ad))
        self.size_bytes += own_bytes + _ADDED_BYTES
        if self._shared_bytes + own_bytes > MAX_JOB_AD_BYTES:
            raise _invalid(
                f"the ad of job {job_id} is over {MAX_JOB_AD_BYTES} bytes; pass large data in files"
            )
        status = self._check(ad, job_id)
        ad["ProcId"] = job_id.proc
        ad["GlobalJobId"] = f"{self._schedd}#{cluster.id}.{job_id.proc}#{self._now}"
        if status is JobStatus.HELD:
            ad.update(_HOLD)
        cluster.jobs[job_id.proc] = Job(job_id, cluster, ad, status)

    def finish(self) -> Cluster:
        if self._has_parallel_jobs:
            try:
                fold_groups(self._cluster, self._schedd)
            except ValueError as error:
                raise _invalid(f"the parallel job cannot be queued: {error}") from None
        self._cluster.ad["TotalSubmitProcs"] = len(self._cluster.jobs)
        if self._spool:
            try:
                spooled_ads.move_cluster(self._cluster.ad, self._spool)
            except ValueError as error:
                raise _invalid(f"leave_in_queue cannot be used: {error}") from None
        return self._cluster

    def discard(self) -> None:
        """Frees the jobs now. They form a cycle with their cluster, which a collection may not see."""
        self._cluster.jobs.clear()

    def _without_ours(self, ad: ClassAd, parent: ClassAd | None) -> ClassAd:
        if "Owner" in ad and ad["Owner"] != self._peer.account:
            raise Refused(
                Cause.DENIED, f"{self._peer} may not submit a job whose Owner is {ad['Owner']!s:.80}"
            )
        return without(ad, _OURS, parent)

    def _check(self, ad: ClassAd, job_id: JobId) -> JobStatus:
        status = ad.get("JobStatus")
        if type(status) is not int or status not in _FIRST_STATUSES:
            raise _invalid(f"job {job_id} must start idle (JobStatus 1) or held (5)")
        try:
            if self._is_log_unsettled or not all(inherit_all([ad], self._log_names)):
                ad.update(_settled_log(ad))
            if not job_id.proc or not all(inherit_all([ad], self._checked)):
                files = JobFiles.of(ad)
                self._has_parallel_jobs |= is_parallel(ad)
                if not self._spool:
                    files.check_is_at_home()
                if number(ad, "JobUniverse", Universe.VANILLA) not in _UNIVERSES:
                    raise ValueError(
                        "only the vanilla, standard, parallel, local and scheduler universes are supported"
                    )
            if self._has_schedule or not all(inherit_all([ad], _CRON_KEYS)):
                cron.defer(ad, self._now)
            if self._spool:
                spooled_ads.move_job(ad, self._spool, job_id.proc)
        except ValueError as error:
            raise _invalid(f"job {job_id} cannot be queued: {error}") from None
        return _FIRST_STATUSES[status]


def is_slow_to_parse(wire_ad: Any) -> bool:
    """Whether its expressions are so long that reading them would hold up the daemon's other work."""
    values = wire_ad.values() if isinstance(wire_ad, dict) else ()
    expressions = [value for value in values if type(value) is list]
    return bool(expressions) and len(pack(expressions)) > _LONG_EXPRESSION_BYTES


def check_editable(attributes: ClassAd) -> None:
    for name in attributes:
        if name.lower() in _FIXED:
            raise _invalid(f"{name} cannot be edited: {_FIXED[name.lower()]}")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
            raise _invalid(f"{name!r:.80} is not an attribute's name; use letters, digits and _")


def objection_to_edit(job: ClassAd, attributes: ClassAd) -> str | None:
    """Why the edit is unsound, if it is. It may add to `attributes`."""
    if objection := spooled_ads.objection_to_edit(job, attributes):
        return objection
    for resource, mark in STATED_REQUESTS.items():
        if f"Request{resource}" in attributes:
            attributes.setdefault(mark, True)
    if "Requirements" in attributes and isinstance(job.get(PYTHON_ARCHIVES), str):
        try:  # An older machine would run the job without its packages.
            attributes["Requirements"] = with_python_clause(attributes["Requirements"])
        except ClassAdSyntaxError as error:
            return f"not edited, because its Requirements would be too complex ({error})"
    edited = ClassAd(attributes, parent=job)
    try:
        attributes.update(_settled_log(edited))
        if not _CRON_KEYS.isdisjoint(map(str.lower, attributes)):
            if not has_schedule(job):
                raise ValueError("only a job that was submitted with a cron schedule can get another")
            cron.defer(ClassAd(parent=edited), number(job, "QDate"))
        edit_every_group(job, attributes)
        files = JobFiles.of(edited)
        if SPOOL_NAME not in job:
            files.check_is_at_home()
        if "JobPrio" in attributes and type(edited.evaluate("JobPrio")) is not int:
            raise ValueError("JobPrio must be a whole number")
    except ValueError as error:
        return f"not edited, because {error}"
    is_too_large = len(pack(to_wire(edited))) > MAX_JOB_AD_BYTES
    return f"not edited, because its ad would be over {MAX_JOB_AD_BYTES} bytes" if is_too_large else None


def _settled_log(ad: ClassAd) -> dict[str, str]:
    """What makes the log's path plain and absolute, so that no event has to evaluate it."""
    path = text(ad, "UserLog")
    if b"\0" in os.fsencode(path):
        raise ValueError("the job's UserLog contains a NUL character")
    if path and not (rules := rules_of(iwd := text(ad, "Iwd"))).is_absolute(path):
        path = rules.join(iwd, path)
    return {} if ad.get("UserLog", "") == path else {"UserLog": path}


def _invalid(message: str) -> Refused:
    return Refused(Cause.INVALID, message)


class SharedParents:
    """Lets an owner's small clusters share a parent ad, as tools and DAGs submit their jobs one by one."""

    def __init__(self) -> None:
        self._latest: dict[str, ClassAd] = {}

    def share_parent(self, cluster: Cluster) -> None:
        if len(cluster.jobs) > _FEW_JOBS:
            return
        # A parent only ever shrinks, so a new one is begun now and then.
        if (earlier := self._latest.get(cluster.owner)) and cluster.id % _CLUSTERS_PER_PARENT:
            cluster.ad = factored(earlier, cluster.ad)
            for job in cluster.jobs.values():
                job.ad = without(job.ad, frozenset(), cluster.ad)
        self._latest[cluster.owner] = cluster.ad
