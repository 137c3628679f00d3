"""How the ad of a spooled job differs from the one that was submitted."""

from pathlib import Path

from ...classad import UNDEFINED, ClassAd, Expr
from ...classad.parallel import is_parallel
from ...classad.printing import format_value
from ...classad.vocabulary import Universe
from ...protocol.commands.spool import FETCHED, SEAL, SPOOL_NAME, STOPPED_BY_POLICY, SUBMIT_IWD, SUBMIT_LOG
from ...protocol.transfer.job_files import FILE_SWITCHES, PATH_ATTRIBUTES
from ..core.attributes import number, text
from ..core.spool_layout import LOG

OURS = (SPOOL_NAME, SUBMIT_IWD, SUBMIT_LOG)
_KEPT_S = 10 * 24 * 3600
_UNTIL_FETCHED = (
    f"(JobStatus == 4 || {STOPPED_BY_POLICY} =?= true) && {FETCHED} =?= undefined"
    f" && time() - EnteredCurrentStatus < {_KEPT_S}"
)
_FIXED = frozenset(map(str.lower, (*PATH_ATTRIBUTES, *FILE_SWITCHES, "UserLog", "ShouldTransferFiles", SEAL)))


def move_job(ad: ClassAd, folder: Path, proc: int) -> None:
    """Raises ValueError for a job that cannot be spooled. Its cluster's ad is still as it was submitted."""
    if number(ad, "JobUniverse", Universe.VANILLA) not in (
        Universe.VANILLA,
        Universe.STANDARD,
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


def objection_to_edit(job: ClassAd, attributes: ClassAd) -> str | None:
    fixed = (name for name in attributes if name.lower() in _FIXED and SPOOL_NAME in job)
    return next((f"not edited, because {name} was fixed when its files were spooled" for name in fixed), None)


def _pinned(ad: ClassAd) -> dict[str, object]:
    """Plain values, as an expression could come to mean another universe later."""
    kept = (each for each in (Universe.PARALLEL, Universe.STANDARD) if ad.get("JobUniverse") == each)
    universe = next(kept, Universe.VANILLA)
    return {"JobUniverse": universe.value, "ShouldTransferFiles": "YES"}


def _keep_until_fetched(ad: ClassAd) -> None:
    """The user's own leave_in_queue can keep a job longer, and never costs its outputs."""
    written = ad.get("LeaveJobInQueue", False)
    is_set = written is not False and written is not UNDEFINED
    ad["LeaveJobInQueue"] = Expr.parse(_UNTIL_FETCHED + (f" || ({format_value(written)})" if is_set else ""))
