"""The numbers and names in job and machine ads. They are HTCondor's, and mean what they mean there."""

from enum import IntEnum, StrEnum
from typing import NamedTuple


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"


class JobStatus(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


class Universe(IntEnum):
    STANDARD = 1
    VANILLA = 5
    SCHEDULER = 7
    PARALLEL = 11
    LOCAL = 12


class HoldCode(IntEnum):
    UNSPECIFIED = 0
    USER_REQUEST = 1
    JOB_POLICY = 3
    CORRUPTED_CREDENTIAL = 4
    FAILED_TO_CREATE_PROCESS = 6
    UNABLE_TO_OPEN_OUTPUT = 7
    UNABLE_TO_OPEN_INPUT = 8
    TRANSFER_OUTPUT_ERROR = 12
    TRANSFER_INPUT_ERROR = 13
    IWD_ERROR = 14
    SUBMITTED_ON_HOLD = 15
    MISSED_DEFERRED_EXECUTION_TIME = 20
    STARTD_HELD_JOB = 21
    UNABLE_TO_INIT_USER_LOG = 22
    FAILED_TO_ACCESS_USER_ACCOUNT = 23
    SYSTEM_POLICY = 26
    JOB_OUT_OF_RESOURCES = 34
    FAILED_TO_CHECKPOINT = 36
    JOB_DURATION_EXCEEDED = 46
    JOB_EXECUTE_EXCEEDED = 47
    RESTORED_FROM_BACKUP = 900  # HTCondor has no such code.
    USER_DISABLED = 901  # Nor this.
    PREREQUISITE_FAILED = 902  # Nor this.


class VacateCode(IntEnum):
    """Why a job lost its slot. One that went over a limit has that limit's HoldCode instead."""

    JOB_NOT_STARTED = 1003
    USER_VACATE_JOB = 1004
    JOB_SHOULD_REQUEUE = 1005  # Any other cause.
    RECONNECT_FAILED = 1008
    STARTD_VACATE_COMMAND = 1010
    STARTD_PREEMPT_EXPRESSION = 1011
    STARTD_SHUTDOWN = 1013
    STARTD_DRAINING = 1014
    STARTD_PREEMPTING_CLAIM_RANK = 1018
    STARTD_PREEMPTING_CLAIM_USER_PRIO = 1019


def label_of(code: int) -> str:
    """The name that a hold or vacate code has in NumHoldsByReason and its kin, such as JobPolicy."""
    member = next((each for each in (*HoldCode, *VacateCode) if each == code), HoldCode.UNSPECIFIED)
    return member.name.title().replace("_", "")


class Shortage(IntEnum):
    """The subcodes of JOB_OUT_OF_RESOURCES. HTCondor has none for processes."""

    PROCESSES = 0
    MEMORY = 102
    DISK = 104


# pycondor's own attributes: true if the user wrote the request, which is then also a limit.
STATED_REQUESTS = {"Memory": "RequestMemoryStated", "Disk": "RequestDiskStated"}
RETRY_MEMORY = "RetryRequestMemory"  # Sizes, or false. With `Max` or `Increase` added, those commands.
# The clusters, jobs and batches that must succeed, or only end, before a job starts. Commas part them.
AFTER, AFTER_ANY = "AfterJobs", "AfterAnyJobs"
AWAITED = "PycondorAwaited"  # In a cluster's ad while it waits for other jobs.
NOT_WAITING = "PycondorDoesNotWait"  # In the ad of such a cluster's job that may start all the same.
# `python_environment`: a file's path or "current", and the user's modules that go with the job.
PYTHON_ENVIRONMENT, PYTHON_MODULES = "PythonEnvironment", "PythonModules"
# What was built from it, and what a machine then needs. See python_environment.py.
PYTHON_ARCHIVES, PYTHON_PACKAGES = "PythonArchives", "PythonPackages"
PYTHON_REQUIREMENTS = "PythonRequirements"
PYTHON_BUILT = (PYTHON_ARCHIVES, PYTHON_PACKAGES, PYTHON_REQUIREMENTS)
PLUGINS = "FileTransferPlugins"  # In a slot's ad: an ad for each.
HAS_PLUGINS = "HasJobTransferPlugins"  # It runs a job's own, and sends outputs to URLs.
SHARES_DESTINATION = "SharesOutputDestination"  # So its outputs also go home, where they are kept apart.
WAIT_REASON = "WaitReason"  # Every idle or held job has one.
ON_TRIAL = (
    "ProgramsOnTrial"  # In a slot's ad, until it is known whether they work: Apptainer, CRIU or an MPI.
)


class AdType(StrEnum):
    """The values of `MyType` in the collector."""

    MACHINE = "Machine"
    SCHEDULER = "Scheduler"
    NEGOTIATOR = "Negotiator"
    COLLECTOR = "Collector"
    MASTER = "DaemonMaster"
    OUTAGE = "Outage"  # Why a node is out of service. These are given only to those who ask for the type.
