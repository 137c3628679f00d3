"""The commands with which a client submits, queries and changes jobs, all served by the schedd."""

from enum import StrEnum

from ...classad import ClassAd, Expr
from ...classad.vocabulary import RETRY_MEMORY, JobId
from ..identity import Access
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass, field

MAX_JOB_AD_BYTES = 1024 * 1024
ALIKE, LAST_PROC = "PycondorAlike", "PycondorLastProcId"
UMASK = "JobUmask"  # The submitter's, in a job's ad.
# A job's standard output and error in its sandbox. Hidden, so that a job's `rm *` spares them.
STREAM_FILES = ("._condor_stdout", "._condor_stderr")
# Begins lines that a stopping schedd logs. A temporary pool repeats them, as its log goes with it.
UNSENT_MAIL = "Unsent at the stop: "


@dataclass
class Selection:
    """The jobs that a client's command is about.

    They are those named by id, cluster or owner (all jobs, if none is named) that also meet the constraint.
    A word among the `owners` may also be the name of one of the caller's batches.
    """

    jobs: list[JobId] = field(default_factory=list)
    clusters: list[int] = field(default_factory=list)
    owners: list[str] = field(default_factory=list)
    constraint: Expr | None = None
    mine: bool = False  # Names the caller as an owner, as only the schedd knows who that is.
    with_nodes: bool = False  # In the queue, a DAG's cluster stands for its nodes' clusters too.
    reruns_of: list[int] = field(default_factory=list)  # Names the clusters that rerun these clusters' jobs.


@dataclass
class ClusterReserved:
    """The schedd's reply to ReserveCluster: what the client needs to expand its description."""

    cluster: int
    owner: str
    must_spool: bool = False  # The caller is on this node, which cannot act as them.
    honours_after: bool = False  # An older schedd would start such jobs at once.
    keeps_python: bool = False  # An older schedd would start jobs without their python_environment.
    lends_account: bool = False  # The caller's jobs run under a spare account, even on the submit node.
    lists_detached_dags: bool = False  # An older schedd could not end their jobs.


@command(Access.WRITE)
class ReserveCluster(Command[ClusterReserved]):
    """From a client to the schedd: give a cluster number, good for one SubmitJobs on the same connection."""


@dataclass
class JobsSubmitted:
    """The schedd's reply to SubmitJobs."""

    count: int
    warnings: list[str] = field(default_factory=list)


@command(Access.WRITE)
class SubmitJobs(Command[JobsSubmitted]):
    """From a client to the schedd: queue a cluster's jobs.

    Items to the schedd: lists of wire ads, each what one job adds to `ad`, in order from ProcId 0. Nothing is
    queued until the stream ends, and the reply follows the commit.
    """

    cluster: int
    ad: ClassAd


@dataclass
class Tally:
    """The schedd's count of some jobs by status, with reasons for a client that waits for them."""

    idle: int = 0
    running: int = 0
    suspended: int = 0  # Of those that are running.
    held: int = 0
    leaving: int = 0  # Removed, and still being stopped.
    completed: int = 0  # These two are kept in the queue by leave_in_queue, and nobody waits for them.
    removed: int = 0
    unborn: int = 0  # Held back by max_idle or max_materialize, and not yet in the queue.
    to_be_released: bool = False  # Whether a policy will release one of the held jobs in time.
    idle_reason: str | None = None  # Why no machine in the pool can run one of the idle jobs.
    held_reason: str | None = None  # Of one of the held jobs.
    is_hopeless: bool = False  # Time alone will not end `idle_reason`.
    is_judged: bool = True  # The negotiator has seen all of its owners' idle jobs.
    stalled_reason: str | None = None  # Which file server one of the running jobs waits for.
    stranded_reason: str | None = None  # The failure that all the idle jobs wait behind, through other jobs.

    @property
    def total(self) -> int:
        return self.idle + self.running + self.held + self.leaving + self.unborn


@dataclass
class ScheddInfo:
    """The schedd's reply to a query, for the heading and the totals of a listing."""

    name: str
    address: str
    all_users: Tally
    caller: str = ""  # As an owner.
    troubles: list[str] = field(default_factory=list)  # What the caller should know, such as a full disk.


@command(Access.READ)
class QueryJobs(Command[ScheddInfo]):
    """From a client to the schedd: list jobs in the queue.

    Items from the schedd: listings of ads, in id order. A projection brings what it refers to.

    In a summary, one ad may stand for ALIKE jobs of its cluster, up to LAST_PROC, that differ in nothing else
    of the projection than ProcId.
    """

    selection: Selection
    projection: list[str] | None = None
    limit: int | None = None
    is_summary: bool = False


@command(Access.READ)
class QueryHistory(Command[ScheddInfo]):
    """From a client to the schedd: list jobs that have left the queue, the latest first. As QueryJobs."""

    selection: Selection
    projection: list[str] | None = None
    limit: int | None = None


@dataclass
class MissingEvents:
    """The schedd's reply to AskMissingEvents."""

    are_waiting: bool  # The schedd has events that it has yet to write to the log.
    lost_clusters: list[int]  # Damage to the queue took jobs of theirs, and none of their jobs is left.


@command(Access.READ)
class AskMissingEvents(Command[MissingEvents]):
    """From `pycondor wait` to the schedd: say whether an event log will get some clusters' last events."""

    paths: list[str]  # The ways to spell the log's.
    clusters: list[int]


class JobAction(StrEnum):
    REMOVE = "remove"
    FORCE_REMOVE = "force-remove"
    HOLD = "hold"
    RELEASE = "release"
    VACATE = "vacate"
    VACATE_FAST = "vacate-fast"
    SUSPEND = "suspend"
    CONTINUE = "continue"


@command(Access.WRITE)
class ActOnJobs(Command[Done]):
    """From a client to the schedd: remove, hold, release, vacate, suspend or continue jobs.

    Items from the schedd, after the commit: lists of `[cluster, proc, None or why it was not done]`. Jobs
    that are not in the queue are left out.
    """

    action: JobAction
    selection: Selection
    reason: str | None = None


@command(Access.READ)
class WatchJobs(Command[Done]):
    """From a client to the schedd: report on jobs until they have left the queue.

    Items from the schedd: an encoded Tally, at once and after each change, at most ten a second. The reply
    comes when the total is 0, and their events are in their logs.
    """

    selection: Selection
    wants_progress: bool = True  # If not, the first Tally is followed only by those in which no job can move.


def takes_effect_at_once(name: str) -> bool:
    """Whether an edit of this attribute counts for a run that is under way, as only the schedd reads it."""
    from ...classad.job_attributes import POLICIES

    retries = (
        "JobMaxRetries",
        "JobSuccessExitCode",
        *(RETRY_MEMORY + end for end in ("", "Max", "Increase")),
    )
    labels = ("JobBatchName", "JobBatchId", "JobDescription", "ProjectName")
    news = ("JobNotification", "NotifyUser", "UserLog")
    return name.lower() in map(str.lower, (*POLICIES, *retries, *labels, *news))


@dataclass
class JobsEdited:
    """The schedd's reply to EditJobs."""

    running: list[JobId] = field(default_factory=list)  # The edited jobs whose runs go on as they began.


@command(Access.WRITE)
class EditJobs(Command[JobsEdited]):
    """From a client to the schedd: set attributes of jobs.

    Items from the schedd: as for ActOnJobs. An attribute that may not be edited refuses the whole request.

    With `evaluate`, each job gets the value that the expression has in its own ad, as for `JobPrio + 5`.
    """

    selection: Selection
    attributes: ClassAd
    evaluate: bool = False


@dataclass
class Excerpt:
    """The part of a running job's file that `tail` asks for: one of STREAM_FILES, or a path in its folder."""

    name: str
    offset: int  # From the end, if negative.
    follow: bool = False  # Go on until the job ends.


@command(Access.WRITE)
class PeekJob(Command[Done]):
    """From a job's owner to the schedd: read part of a running job's file, by way of its shadow and starter.

    Items from the schedd: bytes. Refused as UNAVAILABLE while the job has yet to start, and as UNKNOWN once
    it is not in the queue.
    """

    job: JobId
    excerpt: Excerpt
    node: int = 0  # Of a parallel job.


@dataclass
class Terminal:
    """The owner's terminal, which the starter imitates for a Visit."""

    kind: str
    rows: int
    columns: int


class ShellStep(StrEnum):
    """What a Visit does with an interactive job's own shell.

    The first item from the shell is empty, and says that it listens.
    """

    OPEN = "open"
    RESUME = "resume"
    HANG_UP = "hang-up"


@dataclass
class Visit:
    """A command that a job's owner wants the starter to run beside the job's program.

    Items to it: bytes for its input, or `[rows, columns]`. Items from it: `[1 or 2, bytes]`.
    """

    words: list[str]  # Empty for a shell.
    terminal: Terminal | None = None
    step: ShellStep | None = None
    worker: str = ""  # An attempt, to whose own program the call is joined instead. See workers.py.


@dataclass
class VisitEnded:
    """How a Visit's command ended, from the starter back to the owner."""

    code: int  # Negative for a signal.
    reason: str = ""  # Why the machine ended it.


@command(Access.WRITE)
class VisitJob(Command[VisitEnded]):
    """From a job's owner to the schedd: run a command beside the job, by way of its shadow and starter."""

    job: JobId
    visit: Visit
    node: int = 0
