"""Jobs whose files travel with the submit, and wait on the submit node until they are fetched."""

from ...classad import ClassAd
from ...classad.vocabulary import JobId
from ..identity import Access
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass
from .queue import Excerpt, JobsSubmitted

# The schedd sets these three, and no submit or edit can.
SPOOL_NAME = "PycondorSpool"  # Of the cluster's folder in its owner's spool.
SUBMIT_IWD, SUBMIT_LOG = "SUBMIT_Iwd", "SUBMIT_UserLog"
SEAL = "PycondorSeal"  # The submitter's own signature on the places of the outputs.
INPUT_SEAL = "PycondorInputSeal"  # The same for the inputs, which a rerun sends again.
FETCHED = "StageOutFinish"
# True for a job that a policy has removed after it had started. It stays until its outputs have been fetched.
STOPPED_BY_POLICY = "StoppedByPolicy"


@command(Access.WRITE)
class SpoolJobs(Command[JobsSubmitted]):
    """As SubmitJobs. After the ads comes None, and then a transfer of the inputs, each under its key."""

    cluster: int
    ad: ClassAd


@command(Access.WRITE)
class FetchOutputs(Command[Done]):
    """For the job's owner. Items from the schedd: a transfer, with files named as in the sandbox."""

    job: JobId
    node: int | None = None  # Of a parallel job.


@command(Access.WRITE)
class FetchEvents(Command[Done]):
    """For the job's owner. Items from the schedd: bytes, the event log of the job's whole cluster."""

    job: JobId


@dataclass
class SpoolRoomGiven:
    size_bytes: int
    refusal: str = ""  # The quota that has no room.


@command(Access.SECRET)
class AskSpoolRoom(Command[SpoolRoomGiven]):
    """From a shadow to the schedd that launched it, before it writes outputs or a checkpoint in the spool."""

    least_bytes: int
    most_bytes: int


@command(Access.LINK)
class StoreInputs(Command[Done]):
    """From the schedd to a shadow, like the rest. Items: a transfer. Answered when all of it is on disk."""

    name: str


@command(Access.LINK)
class SendOutputs(Command[Done]):
    name: str
    proc: int
    node: int | None = None


@command(Access.LINK)
class SendExcerpt(Command[Done]):
    name: str
    proc: int
    excerpt: Excerpt
    node: int | None = None


@command(Access.LINK)
class SendEvents(Command[Done]):
    name: str


@dataclass
class SpoolPart:
    name: str
    procs: list[int] | None = None  # Jobs' outputs, or None for the whole of the cluster's folder.


@command(Access.LINK)
class ListSpool(Command[Done]):
    """Items from the shadow: an encoded SpoolPart for each folder, and for the outputs in it.

    One with only their prefix as its name stands for all the archives of Python packages.
    """


@command(Access.LINK)
class ClearSpool(Command[Done]):
    part: SpoolPart
