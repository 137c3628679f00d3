"""What the queue is made of."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from ....classad import ClassAd, dags
from ....classad.vocabulary import NOT_WAITING, HoldCode, JobId, JobStatus
from ....protocol.commands.attempts import Assignment, Hold, Outcome, Post, means_suspended
from ....protocol.commands.claims import ClaimKey
from ....protocol.commands.spool import SPOOL_NAME, SUBMIT_LOG
from ....protocol.transfer.checkpoints import CheckpointPlan
from ...core.jobs.attributes import number
from ...core.jobs.job_files import runs_in_place
from ...core.storage.spool_layout import LOG
from .meter import Meter

if TYPE_CHECKING:
    from .autoclusters import Autocluster

CHECKPOINT_MARK = "PycondorUsesCheckpoints"
FAILED_ON = "FailedOnMachines"
FIRST_MEMORY = "OriginalRequestMemory"
JOB_BYTES = 512  # What a job counts for in the spool quota, besides its ad.
UNMATERIALIZED_MARK = "IsUnmaterialized"
MATERIALIZE_LIMITS = ("JobMaterializeMaxIdle", "JobMaterializeLimit")
MAIL_NAMES = frozenset({"jobnotification", "notifyuser"})
ON_A_MACHINE = (JobStatus.RUNNING, JobStatus.SUSPENDED)


class Extra(IntEnum):
    UNMATERIALIZED = -1  # Counted in place of a status.
    KEPT_REMOVED = -2  # Counted besides REMOVED.


Count = JobStatus | Extra
_REMOVED, _KEPT = JobStatus.REMOVED, (JobStatus.REMOVED, Extra.KEPT_REMOVED)


def no_counts() -> dict[Count, int]:
    """Gives a table in which every count is 0. A `Counter` takes three times as long to change."""
    return defaultdict(int)


class StartBlock(NamedTuple):
    """Why none of a cluster's jobs may start."""

    reason: str
    hold: Hold | None = None  # Without one they stay idle. With one, none of them can be released.


class Allowance(NamedTuple):
    """What MAX_JOBS_PER_OWNER bounds. DAGs count apart, or they could leave no room for their own nodes."""

    user: str
    is_for_dags: bool


@dataclass(eq=False)
class Claim:
    """The right to run one owner's jobs on a slot, for as long as its lease is renewed."""

    key: ClaimKey
    node: str
    owner: str
    slot: ClassAd
    lease_s: float
    as_owner: bool = True
    machine_ahead_s: float = 0.0  # Of this node's clock.
    # As it was negotiated. It takes only jobs that are alike in these.
    submitter: str = ""
    limits: str = ""
    run_as_owner: bool = False

    @property
    def is_local(self) -> bool:
        return not self.node


@dataclass
class Attempt:
    """One try at running a job, on one claim. `claims/attempt_state.py` has its life."""

    id: str
    key: bytes = field(repr=False)
    claim: str
    serial: int  # Among the claim's attempts.
    in_place: bool
    started: bool = False
    suspension_serial: int = 0  # The highest that its machine has told of.
    # Once this is committed the job has run, whatever happens next; only its outputs remain to be moved.
    outcome: Outcome | None = None
    # Where the ad that the attempt runs with differs from the job's: $$() filled in, and edits left out.
    overrides: ClassAd | None = None
    meter: Meter | None = None  # A parallel job's are its nodes'.
    is_follower: bool = False  # It was sent to its machine behind other attempts of the claim.
    is_ahead: bool = False  # And is not known to have had its turn, so its job is still idle.

    @property
    def runs(self) -> list["Attempt"]:
        """The attempts that are on claims: this one, or those of its nodes."""
        return [self]

    @property
    def is_suspended(self) -> bool:
        """Whether its machine has stopped it."""
        return means_suspended(self.suspension_serial)


@dataclass
class NodeRun:
    attempt: Attempt  # Its `outcome` is set once it has ended, and its outputs are staged or discarded.
    post: Post
    changes: int = 0  # That it has made to the key-value store.
    barriers: int = 0  # That it has reached.


@dataclass
class KeyValue:
    key: str
    value: bytes


@dataclass
class ParallelAttempt(Attempt):
    """The attempts of a job's nodes. Its `claim` is node 0's, and it has `started` once they all may."""

    nodes: list[NodeRun] = field(default_factory=list)
    culprit: int | None = None  # The node whose loss has aborted it.
    board: list[KeyValue] = field(default_factory=list)  # The nodes' key-value store.

    @property
    def runs(self) -> list[Attempt]:
        return [node.attempt for node in self.nodes]


@dataclass(eq=False)
class Cluster:
    """The jobs of one submit, and the ad that they share."""

    id: int
    owner: str
    ad: ClassAd
    jobs: dict[int, "Job"] = field(default_factory=dict)
    counts: dict[Count, int] = field(default_factory=no_counts)
    # May hold jobs that have since been materialized.
    unmaterialized: deque["Job"] = field(default_factory=deque)
    # Lower-cased, all that its jobs have set over its ad. They are alike in any other attribute.
    own_names: set[str] = field(default_factory=set)
    has_policy: bool = False
    may_want_mail: bool = False
    is_dependant: bool = False  # It waits for other jobs.
    size_bytes: int = 0  # What its own ad counts for in the spool quota.

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance(self.owner_name, self.is_dag)

    @cached_property
    def is_dag(self) -> bool:
        return dags.DAG_FILE in self.ad

    @cached_property
    def dag(self) -> int:
        """The cluster of the DAG that it is a node of, or 0."""
        return parent if type(parent := self.ad.get(dags.PARENT_JOB)) is int else 0

    @cached_property
    def materializes_late(self) -> bool:
        return any(name in self.ad for name in MATERIALIZE_LIMITS)

    @cached_property
    def spool(self) -> str:
        """The name of its folder, if it is spooled."""
        return str(self.ad.get(SPOOL_NAME, ""))

    @property
    def owner_name(self) -> str:
        return str(self.ad.get("User") or self.owner)


@dataclass(eq=False, slots=True)
class Job:
    id: JobId
    cluster: Cluster
    ad: ClassAd  # Its differences, over the cluster's ad.
    status: JobStatus
    attempt: Attempt | None = None
    autocluster: "Autocluster | None" = None  # While it waits for a slot.
    size_bytes: int = 0  # What it counts for in the spool quota.

    @property
    def is_unmaterialized(self) -> bool:
        """Stored, but held back from the queue by max_idle or max_materialize."""
        return self.cluster.materializes_late and UNMATERIALIZED_MARK in self.ad

    @property
    def is_kept(self) -> bool:
        """Over, and still here only because of leave_in_queue."""
        return self.status in (JobStatus.REMOVED, JobStatus.COMPLETED) and not self.attempt

    @property
    def waits_for_others(self) -> bool:
        """Whether `after` or `after_any` keeps it from starting."""
        return self.cluster.is_dependant and NOT_WAITING not in self.ad

    @property
    def is_held_for_others(self) -> bool:
        """Whether it is held because a job that it waits for has failed."""
        return self.status is JobStatus.HELD and self.ad.get("HoldReasonCode") == HoldCode.PREREQUISITE_FAILED

    @property
    def counted_as(self) -> tuple[Count, ...]:
        if self.status is _REMOVED and not self.attempt:
            return _KEPT
        return (
            Extra.UNMATERIALIZED
            if self.cluster.materializes_late and self.is_unmaterialized
            else self.status,
        )

    @property
    def may_have_checkpoints(self) -> bool:
        """Whether some may be in the spool, whatever has been edited since."""
        return CHECKPOINT_MARK in self.ad

    @property
    def would_add_to_spool(self) -> bool:
        """Whether a run would take more of the spool.

        A job that has begun to checkpoint only replaces what it has there, and frees it by finishing.
        """
        if self.may_have_checkpoints:
            return False
        is_saved_there = CheckpointPlan.of(self.ad) and not runs_in_place(self.ad, ClassAd())
        return bool(self.cluster.spool or is_saved_there)

    def new_attempt_id(self, random: Random) -> str:
        """Names its next attempt. The random part keeps apart other schedds, and a queue that was reset."""
        return f"{self.id}-{int(number(self.ad, 'NumShadowStarts')) + 1}-{random.randbytes(3).hex()}"

    def ad_for(self, attempt: Attempt) -> ClassAd:
        return ClassAd(attempt.overrides, parent=self.ad) if attempt.overrides else self.ad

    def assignment(self, attempt: Attempt, claim: Claim) -> Assignment:
        """What the attempt's starter and shadow are told of the job."""
        ad = self.ad_for(attempt)
        return Assignment(attempt.id, attempt.key, ad, attempt.in_place, claim.machine_ahead_s)

    @property
    def event_log(self) -> str | None:
        if spool := self.cluster.spool:  # Its shadow knows where that is, even if SPOOL has moved.
            return f"{spool}/{LOG}" if SUBMIT_LOG in self.ad else None
        path = self.ad.get("UserLog")  # Made plain and absolute when it was set.
        return path if path and isinstance(path, str) else None


@dataclass
class PendingEvents:
    """Events of one commit, on their way to a user's log."""

    number: int
    owner: str
    path: str
    texts: list[bytes] = field(default_factory=list)
    size_bytes: int = 0
    umask: int | None = None  # For a log that has to be created.
