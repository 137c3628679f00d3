"""The counters, times and notes that a job's ad keeps of its runs. docs/classad.md says what each means."""

from typing import Any

from ....classad import ClassAd
from ....classad.endings import ERROR_LINE
from ....classad.job_attributes import DATES_IN_DOUBT, EXIT, INITIAL, UPLOADING
from ....classad.sharing import derived, remove
from ....classad.vocabulary import HoldCode, JobStatus, VacateCode, label_of
from ....protocol.commands.attempts import (
    Checkpointing,
    Exit,
    Hold,
    Outcome,
    Progress,
    SandboxActivity,
    Usage,
)
from ....protocol.commands.spool import STOPPED_BY_POLICY
from ....protocol.formats import file_notes
from ....protocol.formats.file_notes import STREAMS_LEFT, WHOLE_SANDBOX, FileNotes, LeftFile
from ....protocol.transfer.checkpoints import LAST_ERROR, LAST_TIME, NUMBER
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import offered
from ...core.pool.clock_skew import moved_dates
from .meter import Meter
from .model import Attempt, Cluster, Job

_IDLE, _RUNNING = JobStatus.IDLE.value, JobStatus.RUNNING.value
_BLOCKS_PER_KIB = 2
_LEAST_DATE_ERROR_S = 600  # A program's own time leaves out the saving of its checkpoints.
_DATES_OF_THE_RUN = (
    *("EnteredCurrentStatus", "LastMatchTime", "LastSuspensionTime"),
    *("JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("JobCurrentStartTransferInputDate", "JobCurrentFinishTransferInputDate"),
    *("TransferInStarted", "TransferInFinished"),
)
_DATES_OF_A_SLOT = (
    *("JobStartDate", "JobCurrentStartDate", "LastMatchTime"),
    *("JobCurrentStartTransferInputDate", "TransferInStarted"),
)
_OF_THE_LAST_RUN = (*EXIT, ERROR_LINE, "StdoutMtime", "StderrMtime")
_PLATFORM = "LastCheckpointPlatform"
_RESTORE_FAILED_ON, _RESTORE_FAILED_AT = "RestoreFailedOn", "LastRestoreFailureTime"
_ASKED_FOR_HOLDS = (HoldCode.USER_REQUEST, HoldCode.JOB_POLICY, HoldCode.SYSTEM_POLICY)


def add(ad: ClassAd, name: str, amount: float) -> None:
    if amount:
        ad[name] = number(ad, name) + amount


def add_missing_counters(cluster: Cluster) -> None:
    """Brings a cluster that version 0.1.0 queued up to date."""
    if "CommittedSlotTime" in cluster.ad:
        return
    cluster.ad.update({name: zero for name, zero in INITIAL.items() if name not in cluster.ad})
    for job in cluster.jobs.values():
        if "JobRunCount" not in job.ad:
            add(job.ad, "JobRunCount", number(job.ad, "NumShadowStarts"))
        if job.attempt:
            job.ad["CurrentHosts"] = len(job.attempt.runs)


def attempt_began(ad: ClassAd, attempt: Attempt, slot: ClassAd, now: float) -> None:
    date, count = int(now), int(number(ad, "NumShadowStarts")) + 1
    facts = {"NumShadowStarts": count, "JobRunCount": count, "CurrentHosts": len(attempt.runs)}
    facts |= derived(slot, _provision)
    if "JobStartDate" in ad:
        facts["JobLastStartDate"] = ad.get("JobCurrentStartDate")
    else:
        facts["JobStartDate"] = date
    facts["JobCurrentStartDate"] = date
    if "SlotID" in slot:  # A local job has no slot, and so no match.
        add(ad, "NumJobMatches", 1)
        facts["LastMatchTime"] = date
    if _transfers_files(attempt):
        add(ad, "NumInputTransferStarts", 1)
        facts["JobCurrentStartTransferInputDate"] = facts["TransferInStarted"] = date
    ad.update(facts)


def _provision(slot: ClassAd) -> dict[str, Any]:
    return {"RemoteHost": text(slot, "Name"), **offered(slot).attributes(suffix="Provisioned")}


def as_begun(ad: ClassAd, attempt: Attempt, slot: ClassAd, now: float) -> ClassAd:
    """The ad of a job that is sent ahead, as the job is to see it when it runs."""
    begun, date = ClassAd(parent=ad), int(now)
    attempt_began(begun, attempt, slot, now)
    begun.update({"JobStatus": _RUNNING, "LastJobStatus": _IDLE, "EnteredCurrentStatus": date})
    if "FirstJobMatchDate" not in ad:
        begun["FirstJobMatchDate"] = date
    return begun


def waiting_for_script(ad: ClassAd, now: float) -> dict[str, object]:
    """What to record while the machine runs a prolog or an epilog, which no limit on the job should count."""
    first = ["JobStartDate"] if ad.get("JobRunCount") == 1 else []
    return dict.fromkeys(["JobCurrentStartDate", "EnteredCurrentStatus", *first], int(now))


def attempt_declined(ad: ClassAd, attempt: Attempt) -> None:
    """Takes back what `attempt_began` counted, so that no policy takes the attempt for a run."""
    for name in ("NumShadowStarts", "JobRunCount", "NumJobMatches"):
        _take_one(ad, name)
    if _transfers_files(attempt):
        _take_one(ad, "NumInputTransferStarts")
    if "JobLastStartDate" in ad:
        ad["JobCurrentStartDate"] = ad.pop("JobLastStartDate")
    for name in ("RemoteHost", "CurrentHosts", DATES_IN_DOUBT):
        ad.pop(name, None)
    if "JobRunCount" not in ad:
        for name in _DATES_OF_A_SLOT:
            ad.pop(name, None)


def _take_one(ad: ClassAd, name: str) -> None:
    if (count := int(number(ad, name))) > 1:
        ad[name] = count - 1
    else:
        ad.pop(name, None)


def job_started(ad: ClassAd, attempt: Attempt, progress: Progress, now: float) -> None:
    date, began = int(now), int(number(ad, "JobCurrentStartDate", now))
    add(ad, "NumJobStarts", 1)
    ad["JobCurrentStartExecutingDate"] = date
    ad["ActivationSetupDuration"] = max(0, date - began)
    if "InitialWaitDuration" not in ad:
        queued = ad.get("JobMaterializeDate") or ad.get("QDate")
        ad["InitialWaitDuration"] = max(0, date - queued) if type(queued) is int else 0
    if NUMBER in ad:
        add(ad, "NumRestarts", 1)
    if _transfers_files(attempt):
        # A parallel job tells of no one transfer. It starts when all its nodes have their inputs.
        input_s = max(0, date - began) if progress.input_s is None else progress.input_s
        ad["JobCurrentFinishTransferInputDate"] = ad["TransferInFinished"] = min(date, began + round(input_s))
        _add_seconds(ad, "CumulativeTransferTime", input_s)
    remove(ad, _OF_THE_LAST_RUN)


def suspended(ad: ClassAd, now: float) -> None:
    add(ad, "TotalSuspensions", 1)
    ad["LastSuspensionTime"] = int(now)


def suspension_ended(ad: ClassAd, now: float) -> None:
    if since := number(ad, "LastSuspensionTime"):
        add(ad, "CumulativeSuspensionTime", max(0, int(now - since)))
        add(ad, "UncommittedSuspensionTime", max(0, int(now - since)))
        ad["LastSuspensionTime"] = 0


def held(ad: ClassAd, code: int) -> None:
    add(ad, "NumHolds", 1)
    _count_by_reason(ad, "NumHoldsByReason", code)
    if code not in _ASKED_FOR_HOLDS:
        add(ad, "NumSystemHolds", 1)


def vacated(ad: ClassAd, progress: Progress, reason: str, now: float) -> None:
    """Records that the job has lost its slot, and is idle again."""
    usual = VacateCode.JOB_SHOULD_REQUEUE if progress.started else VacateCode.JOB_NOT_STARTED
    cause = progress.hold or Hold(progress.vacate_code or usual.value, 0, reason)
    ad.update(VacateReason=reason, VacateReasonCode=cause.code, VacateReasonSubCode=cause.subcode)
    ad["LastVacateTime"] = int(now)
    add(ad, "NumVacates", 1)
    _count_by_reason(ad, "NumVacatesByReason", cause.code)
    if not progress.started:
        add(ad, "NumVacatesPreExecution", 1)
        _count_by_reason(ad, "NumVacatesByReasonPreExecution", cause.code)


def reconnecting(ad: ClassAd, now: float, shadow_fault: str | None) -> dict[str, object]:
    """What to record when the schedd is out of touch with a running job, and is about to try again."""
    facts: dict[str, object] = {
        "JobDisconnectedDate": int(number(ad, "JobDisconnectedDate", now)),
        "JobCurrentReconnectAttempt": int(number(ad, "JobCurrentReconnectAttempt")) + 1,
        "TotalJobReconnectAttempts": int(number(ad, "TotalJobReconnectAttempts")) + 1,
    }
    if shadow_fault:
        facts["NumShadowExceptions"] = int(number(ad, "NumShadowExceptions")) + 1
        facts["LastShadowException"] = shadow_fault
    return facts


def progress_seen(ad: ClassAd, attempt: Attempt, progress: Progress, now: float) -> None:
    usage = progress.usage
    if usage.wall_s and ad.pop(DATES_IN_DOUBT, False):
        _correct_run_dates(ad, attempt, now - usage.wall_s)
    if _forget_disconnection(ad):
        add(ad, "NumJobReconnects", 1)
    if progress.is_uploading or UPLOADING in ad:
        ad[UPLOADING] = progress.is_uploading
    if usage.sandbox:
        _activity_seen(ad, usage.sandbox, now)
    if not (progress.exit and usage.wall_s):  # Or `attempt_ended` is about to record the same.
        _usage_seen(ad, usage)


def checkpoint_seen(ad: ClassAd, attempt: Attempt, news: Checkpointing, now: float) -> None:
    _image_seen(ad, news, now)
    if news.number is not None:
        if news.number > (earlier := int(number(ad, NUMBER, -1))):
            ad[LAST_TIME] = int(now)
            add(ad, "NumCkpts", news.number - earlier)
            _commit(ad, attempt)
        ad[NUMBER] = news.number
    elif not attempt.in_place:  # A machine knows only of this attempt's, but a shadow of all that there are.
        ad.pop(NUMBER, None)
        ad.pop(LAST_TIME, None)
    if news.error:
        ad[LAST_ERROR] = news.error
    elif news.error is not None:
        ad.pop(LAST_ERROR, None)


def _image_seen(ad: ClassAd, news: Checkpointing, now: float) -> None:
    """Records where the job's image can be restored, for its requirements. The ad has the old number."""
    if news.number is None:
        ad.pop(_PLATFORM, None)
    elif news.platform:
        ad[_PLATFORM] = news.platform
    if news.number != ad.get(NUMBER):
        ad.pop(_RESTORE_FAILED_ON, None)
        ad.pop(_RESTORE_FAILED_AT, None)
    elif news.unrestorable and news.number is not None:
        machine = (text(ad, "RemoteHost") or text(ad, "LastRemoteHost")).rpartition("@")[2]
        machines = {*text(ad, _RESTORE_FAILED_ON).split(","), machine} - {""}
        ad[_RESTORE_FAILED_ON], ad[_RESTORE_FAILED_AT] = ",".join(sorted(machines)), int(now)


def attempt_ended(ad: ClassAd, attempt: Attempt, outcome: Outcome, now: float) -> None:
    progress = outcome.progress
    ad["LastRemoteHost"] = ad.pop("RemoteHost", "")
    remove(ad, (DATES_IN_DOUBT, "CurrentHosts"))  # The cluster's ad has 0 hosts.
    _forget_disconnection(ad)
    suspension_ended(ad, now)
    _transfers_ended(ad, outcome, now)
    if progress.started and progress.usage.wall_s:
        _usage_seen(ad, progress.usage)
    else:  # The startd's figure for an overrun may be all that there is, if the job has silenced its starter.
        if progress.usage.peak_memory_kib:
            _memory_seen(ad, progress.usage)
        _disk_seen(ad, progress.usage)
    if not progress.started:
        return
    ad.pop("NumPids", None)
    if progress.error_line:
        ad[ERROR_LINE] = progress.error_line
    add(ad, "CumulativeRemoteUserCpu", number(ad, "RemoteUserCpu"))
    add(ad, "CumulativeRemoteSysCpu", number(ad, "RemoteSysCpu"))
    _add_run_time(ad, meters_of(attempt), progress.usage.wall_s)
    if progress.exit or (progress.checkpoint and progress.checkpoint.is_current):
        _commit(ad, attempt)
    ad.pop("UncommittedSuspensionTime", None)
    if progress.exit:
        add(ad, "NumJobCompletions", 1)
        ad.pop("NumBriefLosses", None)
        note_exit(ad, progress.exit)


def record_files(job: Job, attempt: Attempt, outcome: Outcome) -> None:
    """Notes what was left and renamed, and whether the streams came home, as an attempt ends."""
    ad, progress = job.ad, outcome.progress
    if not progress.started and not progress.files and not outcome.staged:
        return  # It never ran, so what an earlier run left still stands.
    remove(ad, file_notes.ATTRIBUTES)
    if outcome.returned:
        ad.update(file_notes.with_returned(ad, outcome.returned))
    notes = progress.files
    is_unheard = bool(progress.evicted) and not progress.has_streams and _transfers_files(attempt)
    if job.cluster.spool and job.status is JobStatus.REMOVED and STOPPED_BY_POLICY not in ad:
        is_unheard = True
        notes = FileNotes([LeftFile(WHOLE_SANDBOX, "a spooled job's files go when it is removed", 0)])
    elif is_unheard and not notes:
        notes = FileNotes([LeftFile(WHOLE_SANDBOX, f"the run was cut short, as {progress.evicted}", 0)])
    if notes:
        ad.update(file_notes.to_attributes(notes))
    # There was no room for them at home, say.
    was_discarded = progress.hold and not outcome.staged and not attempt.in_place
    if is_unheard or was_discarded:
        ad[STREAMS_LEFT] = True
    elif outcome.staged and not number(ad, "NumJobStarts"):  # It was stopped before we heard of its start.
        ad[STREAMS_LEFT] = False


def note_exit(ad: ClassAd, ending: Exit) -> None:
    ad["ExitBySignal"] = ending.signal is not None
    if ending.signal is None:
        ad["ExitCode"] = ad["ExitStatus"] = ending.code or 0
    else:
        ad["ExitSignal"] = ending.signal


def meters_of(attempt: Attempt) -> list[Meter]:
    return [run.meter for run in attempt.runs if run.meter]


def _transfers_files(attempt: Attempt) -> bool:
    return not all(run.in_place for run in attempt.runs)


def _add_seconds(ad: ClassAd, name: str, seconds: float) -> None:
    ad[name] = round(number(ad, name) + seconds, 3)


def _add_run_time(ad: ClassAd, meters: list[Meter], program_s: float) -> None:
    """Adds the run's times, from the meters, which no change of the clock affects."""
    held_s, slot_s = program_s, 0.0
    for meter in meters:
        held_s = max(held_s, meter.held_ms / 1000)
        slot_s += meter.weight * meter.held_ms / 1000
    ad["LastRemoteWallClockTime"] = round(held_s, 3)
    _add_seconds(ad, "RemoteWallClockTime", held_s)
    _add_seconds(ad, "CumulativeSlotTime", slot_s)
    # For a lost machine, which reports nothing, all the time since the start counts as execution.
    setup_s = number(ad, "ActivationSetupDuration")
    program_s = program_s or max(0, held_s - setup_s)
    ad["ActivationDuration"] = round(held_s)
    ad["ActivationExecutionDuration"] = round(program_s)
    ad["ActivationTeardownDuration"] = max(0, round(held_s - setup_s - program_s))


def _commit(ad: ClassAd, attempt: Attempt) -> None:
    """Counts the run's work up to now as committed: it cannot be lost any more."""
    longest_s, slot_s = 0.0, 0.0
    for meter in meters_of(attempt):
        new_s = meter.commit() / 1000
        longest_s = max(longest_s, new_s)
        slot_s += meter.weight * new_s
    _add_seconds(ad, "CommittedTime", longest_s)
    _add_seconds(ad, "CommittedSlotTime", slot_s)
    if "UncommittedSuspensionTime" in ad:
        add(ad, "CommittedSuspensionTime", number(ad, "UncommittedSuspensionTime"))
        ad.pop("UncommittedSuspensionTime", None)


def _transfers_ended(ad: ClassAd, outcome: Outcome, now: float) -> None:
    add(ad, "BytesSent", outcome.input_bytes)
    add(ad, "BytesRecvd", outcome.output_bytes)
    if outcome.input_files is not None:
        _add_transfer_stats(ad, "TransferInputStats", outcome.input_files, outcome.input_bytes)
    if outcome.output_files is not None:
        _add_transfer_stats(ad, "TransferOutputStats", outcome.output_files, outcome.output_bytes)
        add(ad, "NumOutputTransferStarts", 1)
        ad["JobCurrentStartTransferOutputDate"] = ad["TransferOutStarted"] = int(now - outcome.output_s)
        ad["JobCurrentFinishTransferOutputDate"] = ad["TransferOutFinished"] = int(now)
        _add_seconds(ad, "CumulativeTransferTime", outcome.output_s)


def _add_transfer_stats(ad: ClassAd, name: str, files: int, size_bytes: int) -> None:
    """Counts a transfer. Cedar is HTCondor's name for its own, as against a plug-in's."""
    earlier = _nested(ad, name)
    ad[name] = {
        "CedarFilesCountLastRun": files,
        "CedarFilesCountTotal": number(earlier, "CedarFilesCountTotal") + files,
        "CedarSizeBytesLastRun": size_bytes,
        "CedarSizeBytesTotal": number(earlier, "CedarSizeBytesTotal") + size_bytes,
    }


def _count_by_reason(ad: ClassAd, name: str, code: int) -> None:
    counts = _nested(ad, name).copy()
    add(counts, label_of(code), 1)
    ad[name] = counts


def _nested(ad: ClassAd, name: str) -> ClassAd:
    value = ad.get(name)
    return value if isinstance(value, ClassAd) else ClassAd()


def _correct_run_dates(ad: ClassAd, attempt: Attempt, started: float) -> None:
    """Moves this run's dates onto the present clock, by which its program `started` then."""
    error_s = round(started - number(ad, "JobCurrentStartExecutingDate", started))
    if abs(error_s) >= _LEAST_DATE_ERROR_S:
        ad.update(moved_dates(ad, _DATES_OF_THE_RUN, error_s))
        for meter in meters_of(attempt):
            meter.began_ms += error_s * 1000


def _forget_disconnection(ad: ClassAd) -> bool:
    """Gives whether the job was out of touch."""
    if ad.pop("JobDisconnectedDate", None) is None:
        return False
    ad.pop("JobCurrentReconnectAttempt", None)
    return True


def _activity_seen(ad: ClassAd, activity: SandboxActivity, now: float) -> None:
    ad["ScratchDirFileCount"] = activity.files
    for name, silent_s in (
        ("StdoutMtime", activity.stdout_silent_s),
        ("StderrMtime", activity.stderr_silent_s),
    ):
        if silent_s is not None and 0 <= silent_s < now:
            ad[name] = int(now - silent_s)


def _usage_seen(ad: ClassAd, usage: Usage) -> None:
    ad["RemoteUserCpu"], ad["RemoteSysCpu"] = round(usage.user_cpu_s, 3), round(usage.system_cpu_s, 3)
    if usage.wall_s > 0.001:
        ad["CpusUsage"] = round((usage.user_cpu_s + usage.system_cpu_s) / usage.wall_s, 3)
    if usage.processes:
        ad["NumPids"] = usage.processes
    if usage.read_blocks or usage.written_blocks or ad.get("BlockReads") or ad.get("BlockWrites"):
        ad["BlockReads"], ad["BlockReadKbytes"] = usage.read_blocks, usage.read_blocks // _BLOCKS_PER_KIB
        ad["BlockWrites"] = usage.written_blocks
        ad["BlockWriteKbytes"] = usage.written_blocks // _BLOCKS_PER_KIB
    _memory_seen(ad, usage)
    _disk_seen(ad, usage)


def _memory_seen(ad: ClassAd, usage: Usage) -> None:
    ad["ResidentSetSize"], ad["MemoryUsage"] = usage.peak_memory_kib, -(-usage.peak_memory_kib // 1024)
    if usage.peak_memory_kib > number(ad, "ImageSize"):
        ad["ImageSize"] = usage.peak_memory_kib


def _disk_seen(ad: ClassAd, usage: Usage) -> None:
    if usage.disk_kib > number(ad, "DiskUsage"):
        ad["DiskUsage"] = usage.disk_kib
