"""Rules for a job that saves itself, or that CRIU saves."""

from ..errors import shown
from ..job_text import split_file_list, url_scheme
from ..paths import HERE
from . import values
from .file_rules import transfer_mode
from .job import JobCursor
from .program_rules import universe
from .values import Attributes


def _exit_code(text: str) -> int:
    if not 0 <= (code := values.integer(text)) <= 255:
        raise ValueError("is not a code that a program can exit with. Choose one up to 255, such as 85.")
    return code


def _interval(text: str) -> int:
    if (seconds := values.whole_seconds(text)) is None:
        seconds = values.integer(text)
    if seconds < 1:
        raise ValueError("is too short. Give a number of seconds, such as 3600, or a time such as 1h.")
    return seconds


def _signal(text: str) -> str:
    if (name := values.signal(values.unquoted(text))) in ("SIGKILL", "SIGSTOP"):
        raise ValueError("is a signal that no program can catch. Choose another, such as SIGUSR2.")
    return name


def _files(text: str) -> str:
    text = values.unquoted(text) if text.count('"') == 2 else text
    for name in split_file_list(text):
        if url_scheme(name) or HERE.leads_outside(name):
            raise ValueError(
                f"lists {shown(name)}, which is outside the job's folder. Save inside that folder."
            )
    return text


def standard_clauses(job: JobCursor) -> list[str]:
    """For its requirements. The schedd keeps the job's side of these up to date."""
    if job.derive(universe) != "standard":
        return []
    return [
        "TARGET.HasCheckpointing",
        "(MY.LastCheckpointPlatform =?= undefined || TARGET.CheckpointPlatform == MY.LastCheckpointPlatform)",
        "(MY.RestoreFailedOn =?= undefined || !stringListMember(TARGET.Machine, MY.RestoreFailedOn)"
        " || time() >= MY.LastRestoreFailureTime + (MY.RestoreRetryDelay ?: 3600))",
    ]


def _standard(job: JobCursor) -> Attributes:
    for command in filter(job.text, ("checkpoint_exit_code", "checkpoint_sig", "transfer_checkpoint_files")):
        raise job.fault(
            command,
            f"{job.spelling(command)} is for a program that saves itself, and the standard universe saves "
            "all of a job from outside. Remove it, or use the vanilla universe.",
        )
    if job.derive(transfer_mode) == "NO":
        raise job.fault(
            "should_transfer_files", "a job of the standard universe moves with its sandbox. Set this to YES."
        )
    if job.text("request_gpus") not in ("", "0"):
        job.warn("request_gpus", "standard", "a program cannot be checkpointed while it has a GPU open.")
    interval = job.read("checkpoint_interval", _interval)
    return {} if interval is None else {"CheckpointInterval": interval}


def checkpoints(job: JobCursor) -> Attributes:
    if job.derive(universe) == "standard":
        return _standard(job)
    attributes = {
        "SuccessCheckpointExitCode": (code := job.read("checkpoint_exit_code", _exit_code)),
        "TransferCheckpoint": (files := job.read("transfer_checkpoint_files", _files)),
        "CheckpointInterval": job.read("checkpoint_interval", _interval),
        "CheckpointSig": job.read("checkpoint_sig", _signal),
    }
    if job.derive(universe) == "parallel":
        if code is not None:
            raise job.fault("checkpoint_exit_code", "a parallel job cannot take checkpoints. Leave this out.")
        if job.text("when_to_transfer_output").upper() == "ON_EXIT_OR_EVICT":
            job.warn(
                "when_to_transfer_output", "parallel", "a parallel job's files come back only when it ends."
            )
    if code is None and not job.text("my.successcheckpointexitcode"):
        for command in filter(job.text, ("checkpoint_interval", "checkpoint_sig")):
            raise job.fault(
                command,
                f"{job.spelling(command)} needs checkpoint_exit_code, by which the job says it has saved. "
                "Add checkpoint_exit_code = 85, and have the program exit with that code.",
            )
        if files and job.text("when_to_transfer_output").upper() != "ON_EXIT_OR_EVICT":
            advice = "Add checkpoint_exit_code, or when_to_transfer_output = ON_EXIT_OR_EVICT."
            job.warn("transfer_checkpoint_files", "idle", f"the job never takes a checkpoint. {advice}")
    if code == 0:
        job.warn(
            "checkpoint_exit_code", "zero", "the job will be restarted whenever it succeeds. Use 85, say."
        )
    if files and job.derive(transfer_mode) == "NO":
        job.warn(
            "transfer_checkpoint_files",
            "off",
            "no copy of these files is kept without transfers. Set should_transfer_files = YES.",
        )
    return {name: value for name, value in attributes.items() if value is not None}
