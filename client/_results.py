"""What the API returns about jobs.

These are apart from the wire's records, so that either can gain fields alone.
"""

from typing import Any

from ..classad import ClassAd
from ..classad.vocabulary import JobId
from ..protocol.wire.lazy_dataclass import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Submitted:
    """A cluster that is safely in the queue. Any method that selects jobs takes it."""

    cluster: int
    count: int
    spooled: bool = False  # Then `transfer_data` brings its outputs.
    warnings: tuple[str, ...] = ()

    @property
    def job_ids(self) -> list[JobId]:
        return [JobId(self.cluster, proc) for proc in range(self.count)]


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """The whole ads that a submit would have queued, numbered as cluster 1."""

    jobs: list[ClassAd]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ActionResult:
    """`refused` says why each job was left as it was. A job that is not in the queue is in neither.

    After an edit, `from_next_run` has each changed job that is running, with the attributes that take effect
    only when it next starts, if any. All else takes effect at once.
    """

    changed: list[JobId]
    refused: dict[JobId, str]
    from_next_run: dict[JobId, tuple[str, ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Fetched(ActionResult):
    """`changed` has the completed jobs whose outputs are now here.

    A job or cluster that was named by its number, and has left the queue, is looked up in the history. Its
    jobs are in `fetched_before`, with the time of that fetch, or else in `refused`, with what became of them.
    """

    fetched_before: dict[JobId, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Executed:
    """What came of a command that ran beside a job."""

    exit_code: int  # Negative for a signal.
    stdout: bytes
    stderr: bytes


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a job waits, or a machine is idle."""

    subject: str  # The job's or the cluster's id, or the machine's name.
    state: str  # A job's status in small letters, "cluster" or "machine".
    reason: str
    details: tuple[str, ...] = ()  # Lines for people.
    changes: dict[str, Any] = field(default_factory=dict)  # For `edit`, if any would let the job run.


@dataclass(frozen=True, kw_only=True)
class StoryEntry:
    time: float  # In seconds since 1970, by the submit node's clock.
    node: str
    daemon: str
    text: str


@dataclass(frozen=True, kw_only=True)
class JobCounts:
    """The selected jobs that have yet to finish."""

    idle: int = 0  # With those that max_idle or max_materialize still holds back.
    running: int = 0
    held: int = 0
    leaving: int = 0  # Removed, and not yet in the history.
    idle_reason: str | None = None  # Why no machine in the pool can run one of the idle jobs.
    held_reason: str | None = None  # Of one of the held jobs.
    stalled_reason: str | None = None  # Which file server one of the running jobs waits for.

    @property
    def total(self) -> int:
        return self.idle + self.running + self.held + self.leaving
