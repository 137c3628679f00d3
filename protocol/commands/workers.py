"""A PoolExecutor's workers: jobs whose standard input and output are joined to the client that queued them.

The client reaches one by a `Visit` that names its attempt. That call carries a `ResumableStream` of `Kind`s.
"""

from enum import IntEnum
from typing import Self

from ...classad import ClassAd
from ...classad.endings import REMOVED_BY_POLICY
from ...classad.vocabulary import WAIT_REASON, HoldCode, JobId, JobStatus
from ..identity import Access
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass

WORKER = "PoolExecutorWorker"  # True in a worker's ad.
EXECUTOR = "PoolExecutorBatch"  # The id of its executor.
HAS_WORKERS = "HasPoolExecutor"  # In the ad of a slot that can run one.
OUTAGE_S = 60.0  # For how long a client tries to reach its schedd.
ABSENCE_S = OUTAGE_S + 30  # For how long its jobs wait for it.
ABANDONED = "its PoolExecutor has gone"  # Why they are then removed.
FOLDER = ".condor_worker"  # In the sandbox. It has the files `out` and `err`, and the stored pieces by key.


def is_worker(job: ClassAd) -> bool:
    return job.get(WORKER) is True


class Kind(IntEnum):
    """What an item of a worker's stream holds. A *piece* is a large part of a call, and has a key."""

    DATA = 0  # For the program's standard input, or from its standard output.
    # From the starter.
    OUT = 1  # What the program has printed.
    ERR = 2
    WROTE = 3  # The sandbox has new outputs, which reach home only if the job completes.
    LEAVE = 4  # Why the machine wants its slot back. It is empty if the machine no longer does.
    WANTED = 5  # The key of a piece that the machine lacks.
    STORED = 6  # The key of a piece that is now in FOLDER.
    STOPPING = 7  # The job is about to be evicted, held or removed.
    ENDED = 8  # The program's status, which is negative for a signal. Nothing follows.
    # From the client.
    OFFER = 9  # [key, size, whether to cache it]
    PIECE = 10  # [key, some of its bytes]
    DROP = 11  # The key of a piece that no call needs.


@dataclass
class WorkerJob:
    """What a client has to know of one of its jobs."""

    job: JobId
    status: JobStatus
    reason: str = ""  # Why it waits, or was held or removed.
    is_by_person: bool = False  # The hold or the removal.
    attempt: str = ""  # While it has one whose program has been started.
    must_leave: bool = False  # Its slot is wanted for other jobs.
    is_gone: bool = False  # From the queue.

    @classmethod
    def of(cls, ad: ClassAd) -> Self:
        state = cls(JobId(ad["ClusterId"], ad["ProcId"]), JobStatus(ad["JobStatus"]))
        if state.status is JobStatus.REMOVED:
            state.reason, state.is_by_person = str(ad.get("RemoveReason", "")), REMOVED_BY_POLICY not in ad
        elif state.status is JobStatus.HELD:
            state.reason = str(ad.get("HoldReason", ""))
            state.is_by_person = ad.get("HoldReasonCode") == HoldCode.USER_REQUEST
        else:
            state.reason = str(ad.get(WAIT_REASON, ""))
        return state


@command(Access.WRITE)
class FollowWorkers(Command[Done]):
    """From an executor to the schedd, which keeps its jobs only while it makes this call.

    Items from the schedd: lists of encoded WorkerJobs. The first has all of them, and the others the changes.
    """

    executor: str
