"""Between a DAG's manager, the schedd and the owner's shadow."""

from ...classad import ClassAd, dags
from ...classad.vocabulary import JobId, JobStatus
from ..identity import Access
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass

NOT_SUBMITTED, REMOVED, NOT_RUN = -1001, -1002, -1004  # In place of an exit code, as in HTCondor.


@dataclass
class NodeJob:
    job: JobId
    node: str
    retry: int
    siblings: int  # With itself.
    status: int
    code: int | None  # Once it is over; negative for a signal.

    @classmethod
    def of(cls, ad: ClassAd, *, is_over: bool) -> "NodeJob":
        def whole(name: str) -> int:
            return value if type(value := ad.get(name)) is int else 0

        code = -whole("ExitSignal") if ad.get("ExitBySignal") else whole("ExitCode")
        if whole("JobStatus") == JobStatus.REMOVED and not whole("CompletionDate"):
            code = REMOVED
        return cls(
            JobId(whole("ClusterId"), whole("ProcId")),
            str(ad.get(dags.NODE_NAME)),
            whole(dags.NODE_RETRY),
            whole("TotalSubmitProcs"),
            whole("JobStatus"),
            code if is_over else None,
        )


@command(Access.WRITE)
class FollowDag(Command[Done]):
    """For the DAG's owner. Items from the schedd: lists of encoded NodeJob, once they are on disk and logged.

    First come all that are in the queue, and an empty list; then those that change. The DAG's own job is
    among them once it has been removed, or a detached DAG's once it is held, and then comes first.
    There is no reply.
    """

    cluster: int


@command(Access.WRITE)
class EndDag(Command[Done]):
    """From a detached DAG's manager: the DAG's job has completed. Nothing is done if it is over already."""

    cluster: int
    code: int


@command(Access.LINK)
class RemoveDagLock(Command[Done]):
    """From the schedd to a shadow: delete the lock file of a DAG that has ended, unless it is locked."""

    dag_file: str
