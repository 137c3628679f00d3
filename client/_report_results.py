"""What `report` and `rerun` return."""

from dataclasses import dataclass

from ..classad.vocabulary import JobId
from ._results import Submitted


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """Jobs that failed, or are held, for one cause and with one last line of standard error."""

    cause: str  # Such as "exit code 3".
    jobs: list[JobId]
    error_line: str = ""  # The first job's. Those of the others may differ in their numbers.
    error_file: str = ""  # The first job's, as a full path.
    nodes: tuple[str, ...] = ()  # For a DAG: a line on each node that failed.
    hold_code: int | None = None  # For held jobs: their HoldReasonCode.
    detached_dag: str = ""  # The file of a DAG whose manager was detached. `rerun` refuses those.


@dataclass(frozen=True, kw_only=True)
class ResourceUse:
    """How much of one resource the jobs that ended have used."""

    resource: str  # "time" in seconds, "memory" or "disk" in MiB, or "cores".
    least: float
    median: float
    most: float
    requested: float | None  # The largest request or time limit, if the jobs stated one.
    histogram: list[int]  # How many jobs fall in each of some equal steps from 0 to `most`.


@dataclass(frozen=True, kw_only=True)
class Report:
    """A summary of some jobs, finished or not. Of a job that was rerun, only the latest run counts."""

    names: list[str]  # Of the batches.
    clusters: list[int]
    succeeded: int
    failed: int
    removed: int  # By a person.
    held: int
    running: int
    idle: int
    forgotten: int  # They have ended, and the history no longer has them.
    failures: list[Trouble]  # The commonest first.
    holds: list[Trouble]
    restarts: dict[JobId, int]  # For each job that was started more than once: how many more times.
    reruns: list[JobId]  # The jobs that count in place of earlier ones.
    uses: list[ResourceUse]
    next_requests: dict[str, str]  # Submit commands that would fit these jobs, where theirs fit less well.

    @property
    def total(self) -> int:
        return self.succeeded + self.failed + self.removed + self.forgotten + self.unfinished

    @property
    def unfinished(self) -> int:
        return self.held + self.running + self.idle

    @property
    def counts(self) -> str:
        """Such as `8 succeeded, 3 failed, 1 held`."""
        states = ("succeeded", "failed", "removed", "held", "running", "idle")
        counts = [f"{count} {state}" for state in states if (count := getattr(self, state))]
        return ", ".join(counts + [f"{self.forgotten} no longer in the history"] * bool(self.forgotten))

    @property
    def has_succeeded(self) -> bool:
        """Whether there are jobs, and all are known to have succeeded."""
        return 0 < self.succeeded == self.total


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """What `rerun` has queued. Any method that selects jobs takes `submitted`."""

    submitted: list[Submitted]  # A cluster for each that the jobs came from.
    jobs: dict[JobId, JobId]  # The new job for each old one.
    unfinished: int  # Of the selected jobs, which were left as they are.
    kept_errors: list[str]  # Where the old jobs' standard error has been copied.
    warnings: tuple[str, ...] = ()
