"""How a job ended, and which jobs are runs of the same work. Every part that counts failures asks here."""

import re
from collections.abc import Iterable
from enum import StrEnum

from .ad import ClassAd
from .parallel import FAILED_NODES
from .vocabulary import JobId, JobStatus

REMOVED_BY_POLICY = "RemovedByPolicy"
ERROR_LINE = "LastErrorLine"  # The last line of a failed job's standard error.
RERUN_OF = "RerunOf"  # The id of the job that first had this work, as text.
RERUN_OF_CLUSTER = "RerunOfCluster"  # That job's cluster, which is the same for all jobs of a rerun.
RERUN_SINCE = "RerunSince"  # A file that is newer, where it has an output to put, may be another job's.
ATTRIBUTES = [
    *("ClusterId", "ProcId", "JobStatus", "CompletionDate", "ExitBySignal", "ExitCode", "ExitSignal"),
    *("JobSuccessExitCode", "RemoveReason", REMOVED_BY_POLICY, FAILED_NODES, RERUN_OF),
]

# Version 0.1.0 recorded a removal by policy only in these words.
_POLICY_REASON = "^The (job attribute PeriodicRemove|system macro SYSTEM_PERIODIC_REMOVE)"
# As `ending_of(job) is Ending.FAILED`, for the schedd to evaluate.
HAS_FAILED = (
    "(JobStatus == 4 || JobStatus == 3 && (CompletionDate ?: 0) > 0) ? "
    "(ExitBySignal =?= true || ExitCode =!= (JobSuccessExitCode ?: 0) || "
    f"size({FAILED_NODES} ?: {{}}) > 0) : "
    f'(JobStatus == 3 && ({REMOVED_BY_POLICY} =?= true || regexp("{_POLICY_REASON}", RemoveReason ?: "")))'
)


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # By its exit code, by a signal, or removed by a policy.
    REMOVED = "removed"  # By a person, or with its DAG.


def has_exited(job: ClassAd) -> bool:
    """Whether its program ran to its end. A job that leave_in_queue kept may have been removed since."""
    status = job.get("JobStatus")
    return bool(status == JobStatus.COMPLETED or (status == JobStatus.REMOVED and job.get("CompletionDate")))


def ending_of(job: ClassAd) -> Ending | None:
    """None if it has not ended. The ad needs the `ATTRIBUTES`."""
    if has_exited(job):
        success = job.evaluate("JobSuccessExitCode") if "JobSuccessExitCode" in job else 0
        has_failed = job.get("ExitBySignal") or job.get(FAILED_NODES) or job.get("ExitCode") != success
        return Ending.FAILED if has_failed else Ending.SUCCEEDED
    if job.get("JobStatus") != JobStatus.REMOVED:
        return None
    is_by_policy = job.get(REMOVED_BY_POLICY) is True or re.match(
        _POLICY_REASON, str(job.get("RemoveReason"))
    )
    return Ending.FAILED if is_by_policy else Ending.REMOVED


def first_job(job: ClassAd) -> JobId:
    """The job that first had this one's work: itself, unless it is a rerun."""
    if RERUN_OF in job and (found := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", str(job[RERUN_OF]))):
        return JobId(int(found[1]), int(found[2]))
    return JobId(job["ClusterId"], job["ProcId"])


def latest_runs(jobs: Iterable[ClassAd]) -> dict[JobId, ClassAd]:
    """The newest of the jobs that had each piece of work, by its `first_job`, in that order."""
    in_order = sorted(jobs, key=lambda job: job["ClusterId"])
    return dict(sorted({first_job(job): job for job in in_order}.items()))
