"""How the ad of a spooled job differs from the one that was submitted."""

from pathlib import Path

from ....classad import UNDEFINED, ClassAd, Expr, dags
from ....classad.parallel import is_parallel
from ....classad.printing import format_value
from ....classad.vocabulary import JobStatus, Universe
from ....protocol.commands.spool import FETCHED, SEAL, SPOOL_NAME, STOPPED_BY_POLICY, SUBMIT_IWD, SUBMIT_LOG
from ....protocol.transfer.job_files import FILE_SWITCHES, PATH_ATTRIBUTES
from ...core.jobs.attributes import number, text
from ...core.storage.spool_layout import LOG
from .model import Cluster, Job

OURS = (SPOOL_NAME, SUBMIT_IWD, SUBMIT_LOG)
_UNTIL_FETCHED = f"(JobStatus == 4 || {STOPPED_BY_POLICY} =?= true) && {FETCHED} =?= undefined"
# As version 0.1.0 began a spooled job's LeaveJobInQueue.
_FOR_TEN_DAYS = f"JobStatus == 4 && {FETCHED} =?= undefined && time() - CompletionDate < 864000"
_FIXED = frozenset(map(str.lower, (*PATH_ATTRIBUTES, *FILE_SWITCHES, "UserLog", "ShouldTransferFiles", SEAL)))


def move_job(ad: ClassAd, folder: Path, proc: int) -> None:
    """Raises ValueError for a job that cannot be spooled. Its cluster's ad is still as it was submitted."""
    if number(ad, "JobUniverse", Universe.VANILLA) not in (
        Universe.VANILLA,
        *_others(ad),
    ) and not is_parallel(ad):
        raise ValueError("only the vanilla, standard and parallel universes can be spooled")
    if text(ad, "ShouldTransferFiles").upper() == "NO":
        raise ValueError("a spooled job needs file transfer. Set should_transfer_files = YES")
    own, log = set(map(str.lower, ad.own())), ad.get("UserLog", "")
    ad.update({SUBMIT_IWD: text(ad, "Iwd"), "Iwd": str(folder / str(proc))})
    ad.update({SUBMIT_LOG: log, "UserLog": str(folder / LOG)} if log else {})
    ad.update({name: value for name, value in _pinned(ad).items() if name.lower() in own})
    if "leavejobinqueue" in own:
        _keep_until_fetched(ad)


def move_cluster(ad: ClassAd, folder: Path) -> None:
    ad.update({SPOOL_NAME: folder.name, **_pinned(ad)})
    _keep_until_fetched(ad)


def drop_expiry(cluster: Cluster) -> None:
    """Has the jobs that version 0.1.0 spooled stay until they are fetched."""
    if not cluster.spool or not format_value(cluster.ad.get("LeaveJobInQueue")).startswith(_FOR_TEN_DAYS):
        return
    for ad in (*(job.ad for job in cluster.jobs.values()), cluster.ad):
        if "leavejobinqueue" in map(str.lower, ad.own()):
            written = format_value(ad["LeaveJobInQueue"])
            if written.startswith(_FOR_TEN_DAYS):
                ad["LeaveJobInQueue"] = Expr.parse(_UNTIL_FETCHED + written.removeprefix(_FOR_TEN_DAYS))


def awaits_fetch(job: Job) -> bool:
    """Whether it is over, and has results in the spool that its owner has yet to fetch."""
    has_results = job.status is JobStatus.COMPLETED or job.ad.get(STOPPED_BY_POLICY) is True
    return bool(job.cluster.spool) and job.is_kept and has_results and FETCHED not in job.ad


def objection_to_edit(job: ClassAd, attributes: ClassAd) -> str | None:
    fixed = (name for name in attributes if name.lower() in _FIXED and SPOOL_NAME in job)
    return next((f"not edited, because {name} was fixed when its files were spooled" for name in fixed), None)


def _others(ad: ClassAd) -> tuple[Universe, ...]:
    """A detached DAG's job is in the scheduler universe, where a spooled job is never started."""
    return (Universe.STANDARD, Universe.SCHEDULER) if dags.HOST in ad else (Universe.STANDARD,)


def _pinned(ad: ClassAd) -> dict[str, object]:
    """Plain values, as an expression could come to mean another universe later."""
    kept = (each for each in (Universe.PARALLEL, *_others(ad)) if ad.get("JobUniverse") == each)
    universe = next(kept, Universe.VANILLA)
    return {"JobUniverse": universe.value, "ShouldTransferFiles": "YES"}


def _keep_until_fetched(ad: ClassAd) -> None:
    """The user's own leave_in_queue can keep a job longer, and never costs its outputs."""
    written = ad.get("LeaveJobInQueue", False)
    is_set = written is not False and written is not UNDEFINED
    ad["LeaveJobInQueue"] = Expr.parse(_UNTIL_FETCHED + (f" || ({format_value(written)})" if is_set else ""))
