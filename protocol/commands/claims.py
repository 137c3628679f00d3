"""The commands with which a schedd claims a slot of a startd, and runs attempts on it.

The order is RequestClaim, ActivateClaim for each run of jobs, and ReleaseClaim, with RenewClaims meanwhile.
Each is safe to send twice.

A *run* is the attempt that was activated, and any *followers* that ExtendRun has put behind it. They take the
slot one after another, with no call between them.
"""

from ...classad import ClassAd
from ..identity import Access, Role
from ..wire.command import Command, command
from ..wire.lazy_dataclass import dataclass, field
from .attempts import Assignment, Overrun, Turns, Usage

_LONGEST_NAME = 500


@dataclass(frozen=True)
class ClaimKey:
    """Names a claim. The schedd makes up the secret, and shows it to the startd with every later command."""

    id: str
    secret: bytes = field(repr=False)


@dataclass
class ClaimGranted:
    """The startd's reply to RequestClaim."""

    slot: ClassAd  # The slot that was claimed, or cut from a partitionable one.
    generation: int  # The SlotGeneration of the slot that was asked for.
    as_owner: bool  # Whether jobs run under their owner's account, and so can use their files in place.
    now: float | None = None  # By the machine's clock.

    def __post_init__(self) -> None:
        if len(str(self.slot.evaluate("Name"))) > _LONGEST_NAME:  # It goes into the job's ad.
            raise ValueError(f"a slot's name has at most {_LONGEST_NAME} characters")


@command(Access.DAEMON, Role.SUBMIT)
class RequestClaim(Command[ClaimGranted]):
    """From the schedd to the startd: claim a slot that the negotiator has offered, for jobs like `job`.

    The claim ends if it is not renewed for `lease_s`.
    """

    claim: ClaimKey
    slot: str
    job: ClassAd
    lease_s: float
    now: float | None = None  # By the submit node's clock.
    by_name_only: bool = False  # As in Peer, of whoever submitted the job. It gets no account of that name.


@dataclass
class ClaimChanged:
    """The startd's reply to ChangeClaim."""

    changes: ClassAd  # To the slot's ad.


@command(Access.SECRET)
class ChangeClaim(Command[ClaimChanged]):
    """From the schedd to the startd, between jobs: fit a claim to the next job.

    It is declined if the machine has too little free. `serial` is that of the claim's last attempt.
    """

    claim: ClaimKey
    serial: int
    cpus: int
    memory_mib: int
    disk_kib: int
    lease_s: float
    limits: str
    submitter: str


@dataclass
class Activated:
    """The startd's reply to ActivateClaim and ExtendRun: where the shadow finds the starter."""

    starter_port: int  # 0 while a prolog or an epilog is running: ask again.
    takes_followers: bool = False


@command(Access.SECRET)
class ActivateClaim(Command[Activated]):
    """From the schedd to the startd: begin a run with this attempt, or find that attempt again.

    Beginning one releases the last run's sandboxes. `serial` counts the claim's attempts, so that a late
    repeat cannot start an old one.
    """

    claim: ClaimKey
    serial: int
    assignment: Assignment
    can_ask_again: bool = False  # A schedd of 0.1.0 cannot, and is kept waiting instead.


@dataclass
class Follower:
    serial: int
    assignment: Assignment


@command(Access.SECRET)
class ExtendRun(Command[Activated]):
    """From the schedd to the startd: put these attempts behind those of the claim's run.

    It releases the sandboxes of the attempts before `first_needed`, whose ends are committed.
    """

    claim: ClaimKey
    followers: list[Follower]
    first_needed: int


@dataclass
class RunRecalled:
    """The startd's reply to RecallRun."""

    starter_port: int
    turns: Turns


@command(Access.SECRET)
class RecallRun(Command[RunRecalled]):
    """From the schedd to the startd: call off the followers that are still waiting for the slot."""

    claim: ClaimKey


@dataclass
class ClaimReleased:
    """The startd's reply to ReleaseClaim."""

    usage: Usage | None = None  # Of the attempt that was on it.
    overrun: Overrun | None = None  # The claim's last, in case its starter did not live to report it.


@command(Access.SECRET)
class ReleaseClaim(Command[ClaimReleased]):
    """From the schedd to the startd: end a claim. Answered once its processes and sandbox are gone.

    A job that is still running gets `grace_s` after its signal.
    """

    claim: ClaimKey
    reason: str
    grace_s: float = 0.0


@dataclass
class Renewal:
    """The schedd's keep-alive for one claim.

    The schedd promises to give the job to no other machine until this one has been silent for `patience_s`.
    It also returns the machine's last timestamp, so that the machine knows when it was last heard.
    """

    claim: ClaimKey
    serial: int  # Of an attempt in the run that `patience_s` is for.
    patience_s: float
    heard: float | None = None  # The latest `tick` that the schedd has had for this claim.


@dataclass
class ClaimsRenewed:
    """The startd's reply to RenewClaims."""

    tick: float  # On the machine's clock that never jumps. Only the machine reads it.
    is_waiting: bool = False  # A job is paused until the schedd shows that it has heard this.


@command(Access.SECRET)
class RenewClaims(Command[ClaimsRenewed]):
    """From the schedd to the startd: extend the leases of its claims on that machine."""

    claims: list[Renewal]
