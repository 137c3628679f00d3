"""Whether a job runs in place, where no file is transferred, and the umask of its files."""

from functools import cache
from typing import NamedTuple

from ....classad import ClassAd
from ....classad.sharing import derived, reads_only
from ....classad.vocabulary import Universe
from ....config.paths import WINDOWS
from ....protocol.commands.spool import SPOOL_NAME, SUBMIT_IWD
from ....protocol.formats.file_notes import SHARES_OUTPUTS
from ....protocol.host import own_umask
from ....protocol.transfer.checkpoints import CheckpointPlan
from ....protocol.transfer.job_files import (
    PATH_ATTRIBUTES,
    STDERR,
    STDOUT,
    JobFiles,
    StandardFile,
    path_rules,
    umask_of,
)
from .attributes import number, text

__all__ = ["PATH_ATTRIBUTES", "STDERR", "STDOUT", "JobFiles", "StandardFile"]

SCRATCH_PLACEHOLDER = "#CoNdOrScRaTcHdIr#"  # Stands for $$(CondorScratchDir) until the starter knows it.
LOCAL_UNIVERSES = (Universe.LOCAL, Universe.SCHEDULER)

_daemons_umask = cache(own_umask)


def umask_to_set(job: ClassAd) -> int | None:
    """None if this daemon's own will do. Files are then created as usual, so default ACLs still apply."""
    umask = umask_of(job)
    return None if umask == _daemons_umask() else umask


def runs_in_place(job: ClassAd, slot: ClassAd, *, as_owner: bool = True) -> bool:
    if isinstance(needed := _needed_to_run_in_place(job), bool):
        return needed
    if not as_owner or needed != derived(slot, _file_system_of):
        return False
    try:
        return not JobFiles.of(job).depends_on_transfer
    except ValueError:
        return False  # The shadow meets the same fault, and holds the job.


class _FileSystem(NamedTuple):
    domain: str
    is_windows: bool  # Two systems may share a disk, but not its paths.


@reads_only(
    (
        *(SPOOL_NAME, "JobUniverse", "ShouldTransferFiles", "FileSystemDomain", SHARES_OUTPUTS),
        *("Iwd", SUBMIT_IWD),  # For `path_rules`.
        *("SuccessCheckpointExitCode", "WhenToTransferOutput"),  # Whether there is a `CheckpointPlan`.
    )
)
def _needed_to_run_in_place(job: ClassAd) -> _FileSystem | bool:
    """Gives True or False if the machine makes no difference."""
    if SPOOL_NAME in job:
        return False
    if number(job, "JobUniverse") in LOCAL_UNIVERSES:
        return True
    mode = text(job, "ShouldTransferFiles", "IF_NEEDED").upper()
    if mode != "IF_NEEDED":
        return mode == "NO"
    if CheckpointPlan.of(job):  # Or its state would be at home on one machine, and in the spool on the next.
        return False
    if job.get(SHARES_OUTPUTS) is True:  # In place, each job would write over the others' results.
        return False
    domain = text(job, "FileSystemDomain").lower()
    return _FileSystem(domain, path_rules(job) is WINDOWS) if domain else False


def _file_system_of(slot: ClassAd) -> _FileSystem:
    return _FileSystem(text(slot, "FileSystemDomain").lower(), text(slot, "OpSys").upper() == "WINDOWS")
