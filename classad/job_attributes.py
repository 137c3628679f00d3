"""The attributes that pycondor itself writes into a job's ad. docs/classad.md says what each means."""

from . import dags, endings
from .parallel import FAILED_NODES, NODES, RENAMED_OUTPUTS
from .vocabulary import AWAITED, NOT_WAITING, PYTHON_BUILT

# Every job starts with these. As in HTCondor, the others are undefined until there is something to tell.
INITIAL = {
    "NumJobStarts": 0,
    "NumJobCompletions": 0,
    "NumShadowStarts": 0,
    "NumHolds": 0,
    "NumSystemHolds": 0,
    "NumCkpts": 0,
    "NumRestarts": 0,
    "CurrentHosts": 0,
    "RemoteWallClockTime": 0.0,
    "RemoteUserCpu": 0.0,
    "RemoteSysCpu": 0.0,
    "CumulativeRemoteUserCpu": 0.0,
    "CumulativeRemoteSysCpu": 0.0,
    "CumulativeSlotTime": 0,
    "CommittedTime": 0,
    "CommittedSlotTime": 0,
    "TotalSuspensions": 0,
    "LastSuspensionTime": 0,
    "CumulativeSuspensionTime": 0,
    "CommittedSuspensionTime": 0,
    "BytesSent": 0.0,
    "BytesRecvd": 0.0,
    "BlockReads": 0,
    "BlockReadKbytes": 0,
    "BlockWrites": 0,
    "BlockWriteKbytes": 0,
}
DATES_IN_DOUBT = "PycondorDatesInDoubt"  # A running job has it from a reboot until its machine is heard.
# The date of the backup that a job came from, until its machine or a person shows that it is still wanted.
UNCONFIRMED = "PycondorUnconfirmedSince"
UPLOADING = "TransferringOutput"  # Its program has ended, and its machine is sending its outputs to URLs.
MEMORY_EDITED = "RequestMemoryEdited"  # The job then learns no larger request from its siblings.
# When something happened, in seconds since 1970 by the submit node's clock.
DATES = (
    *("QDate", "EnteredCurrentStatus", "JobMaterializeDate", "CompletionDate"),
    *("FirstJobMatchDate", "LastMatchTime", "LastClaimFailureTime"),
    *("JobStartDate", "JobLastStartDate", "JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("JobCurrentStartTransferInputDate", "JobCurrentFinishTransferInputDate"),
    *("JobCurrentStartTransferOutputDate", "JobCurrentFinishTransferOutputDate"),
    *("TransferInStarted", "TransferInFinished", "TransferOutStarted", "TransferOutFinished"),
    *("LastSuspensionTime", "LastVacateTime", "JobDisconnectedDate", "StdoutMtime", "StderrMtime"),
    *("JobLastCheckpointTime", "LastRestoreFailureTime", "StageOutStart", "StageOutFinish"),
)
_COUNTERS = (
    *("JobRunCount", "NumJobMatches", "NumInputTransferStarts", "NumOutputTransferStarts"),
    *("NumVacates", "NumVacatesByReason", "NumVacatesPreExecution", "NumVacatesByReasonPreExecution"),
    *("NumJobReconnects", "TotalJobReconnectAttempts", "JobCurrentReconnectAttempt", "NumShadowExceptions"),
    *("NumHoldsByReason", "NumClaimFailures", "NumBriefLosses", "NumExcusedFailures"),
    *("TransferInputStats", "TransferOutputStats"),
)
_DURATIONS = (
    *("InitialWaitDuration", "LastRemoteWallClockTime", "CumulativeTransferTime"),
    *("ActivationDuration", "ActivationSetupDuration"),
    *("ActivationExecutionDuration", "ActivationTeardownDuration", "UncommittedSuspensionTime"),
)
_MEASUREMENTS = ("MemoryUsage", "ResidentSetSize", "NumPids", "ScratchDirFileCount")
EXIT = ("ExitBySignal", "ExitCode", "ExitSignal", "ExitStatus")
_FACTS = (
    *("GlobalJobId", "LastJobStatus", "RemoveReason", "VacateReasonCode", "VacateReasonSubCode"),
    *("RemoteHost", "LastRemoteHost", "AllRemoteHosts", NODES, FAILED_NODES, RENAMED_OUTPUTS),
    *("LastClaimFailureMachine", "LastClaimFailureStep", "LastClaimFailureReason", "LastShadowException"),
    *("CheckpointNumber", "LastCheckpointError", "LastCheckpointPlatform", "RestoreFailedOn"),
    *("FailedOnMachines", "OriginalRequestMemory", MEMORY_EDITED, DATES_IN_DOUBT, UNCONFIRMED),
    *("FilesLeft", "FilesRenamed", "NumFilesRenamed", "StreamsLeft", "StoppedByPolicy"),
    *(endings.REMOVED_BY_POLICY, endings.ERROR_LINE, AWAITED, NOT_WAITING, UPLOADING),
)
# The schedd alone sets these, so what a submitter sends for them is dropped.
RECORDED = (*INITIAL, *DATES, *_COUNTERS, *_DURATIONS, *_MEASUREMENTS, *EXIT, *_FACTS)

# All that a job may gain after it is submitted, apart from the families in config/submit/policy_names.py.
SET_LATER = (
    *RECORDED,
    *PYTHON_BUILT,
    *("User", "TotalSubmitProcs", "JobMaterializeNextProcId", "Scheduler", "JobUmask"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "ReleaseReason", "VacateReason"),
    *("LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"),
    *("CpusUsage", "DiskUsage", "ImageSize", "CpusProvisioned", "MemoryProvisioned", "DiskProvisioned"),
    *(dags.PARENT_JOB, dags.NODE_NAME, dags.NODE_RETRY, "DAGParentNodeNames"),
    *(endings.RERUN_OF, endings.RERUN_OF_CLUSTER, endings.RERUN_SINCE, "FilesReturned"),
)
# HTCondor's counters and times that no job has here.
NOT_KEPT = (
    *(
        "JobCoolDownExpiration",
        "NumJobCoolDowns",
        "LastRejMatchTime",
        "TransferInQueued",
        "TransferOutQueued",
    ),
    *("RecentBlockReads", "RecentBlockReadKbytes", "RecentBlockWrites", "RecentBlockWriteKbytes"),
    *("IOWait", "ProportionalSetSizeKb", "TransferInputFileCounts"),
    *("DAG_JobsSubmitted", "DAG_JobsCompleted", "DAG_AdUpdateTime", "DAG_InRecovery"),
)
# The expressions that the schedd evaluates against the job's ad alone, as it is at the time.
POLICIES = (
    *("OnExitRemove", "OnExitHold", "OnExitHoldReason", "OnExitHoldSubCode", "LeaveJobInQueue"),
    *("PeriodicHold", "PeriodicHoldReason", "PeriodicHoldSubCode", "PeriodicRelease", "PeriodicRemove"),
    *("AllowedExecuteDuration", "AllowedJobDuration"),
)


def submitted_at(global_job_id: object) -> int | None:
    """The QDate that a job was first given. Unlike QDate, it stays as it is when the clock is set."""
    date = str(global_job_id).rpartition("#")[2]
    return int(date) if date.isdecimal() and len(date) < 20 else None
