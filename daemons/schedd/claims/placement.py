"""Where a claim's attempts run, and who is told how they go.

Placement  Host          Tracker    Made in
remote     Startd        the queue   matching/offers.py
local      LocalStarter  the queue   claims/local_universe.py
parallel   Startd        its Gang    claims/parallel/gang.py
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ....protocol.commands.attempts import Assignment, Outcome, Progress
from ....protocol.commands.claims import ClaimReleased
from ....protocol.net.addresses import Address
from ..queue.model import Attempt, Job
from .claim_backoff import ClaimFailure


class CannotActivate(Exception):
    """The host will not run the attempt, and asking again is of no use."""

    def __init__(self, cause: str, *, is_declined: bool = False) -> None:
        super().__init__(cause)
        self.is_declined = is_declined


class Host(Protocol):
    """What hands a claim's attempts to a starter. Its calls raise PeerError if they are worth repeating."""

    takes_followers: bool  # Known from its first activation on. Only a `Startd` ever does.

    def is_cut_off(self) -> bool:
        """Whether it, or this node, has been revoked from the pool."""

    def longest_survival_s(self) -> float:
        """How long a job there can outlast the sending of the claim's last renewal."""

    async def connect(self) -> None: ...

    async def activate(self, serial: int, assignment: Assignment) -> Address | None:
        """Returns the starter's address, or None during a prolog or an epilog. Refused is final here."""

    async def release(self, reason: str, grace_s: float) -> ClaimReleased:
        """Ends the claim, and returns once its job has stopped."""


class Tracker(Protocol):
    """What keeps the record of an attempt. `JobQueue` says what each method means."""

    def is_wanted(self, job: Job, attempt: Attempt) -> bool: ...
    def why_unwanted(self, job: Job) -> str: ...
    def record(self, job: Job, facts: dict[str, object]) -> None: ...
    def progressed(
        self, job: Job, attempt: Attempt, progress: Progress, address: str, now: float
    ) -> None: ...
    def end(self, job: Job, attempt: Attempt, outcome: Outcome, now: float) -> None: ...


class Placement(NamedTuple):
    host: Host
    tracker: Tracker
    # The job could not start here, and its attempt has ended.
    on_failure: Callable[[Job, ClaimFailure], None]
    records_failures: bool = True  # In the job's ad.
    publishes_outputs: bool = True  # Otherwise they stay staged, for the tracker to publish.
