"""A claim's life on this machine. This file decides, without I/O, and `driver.py` acts.

A claim lends one slot to one schedd, for one job after another. The slot is taken when the claim is granted,
and is given back only once the job's processes and sandbox are gone, so it is never lent twice. Every claim
has a deadline, so no slot is lost: a short one until its first job, and then its lease. When that passes, the
job is killed with no grace, because the schedd may now run it elsewhere.

Each event is a method of `Claim` or `ClaimTable`, and no other file changes a claim. An event takes the time
as an argument, and returns any actions that it calls for. One that raises `Refused` has changed nothing.

    From                  Event               To        Actions, besides Log and Advertise
    --------------------  ------------------  --------  -----------------------------------------------
                          grant               IDLE
    IDLE, STARTING, BUSY  activate            STARTING  HandOver; none for a repeated request
    STARTING              sent_to_starter     BUSY
    BUSY                  extend              BUSY      HandOver, RecallLater
    any with followers    recalled            the same  TellStarter, if it is suspended
    IDLE, STARTING, BUSY  vacate, evict       VACATING  StopJobAndFreeSlot
    VACATING, KILLING     vacate, evict       the same  ShortenGrace, if this grace is shorter
    VACATING              grace_ended         KILLING
    VACATING, KILLING     free                FREE
    any but FREE          check_deadline      as for vacate, if the deadline has passed
    any with a starter    shadow_checked      as for vacate, if no shadow has come for the job
    any with a job        suspend, resume     the same  FreezeOrThaw, TellStarter, Recall
    any with a job        preempt, displace   the same  Recall

A claim stays BUSY between two jobs, as the starter keeps the last one's results until the next one comes.
In any state its job may also be suspended, or retiring: allowed to finish, but followed by no other.

Brief jobs come in *runs*. `activate` begins one, and `extend` approves followers, which the starter starts in
turn without asking. All of them are under their limits from then on, but the startd does not know which has
the slot. The approval is short: RUN_LAPSE_S after the last follower came, or as soon as the claim is
suspended or retiring, the starter is told to call off those that wait. Its answer names the job that has the
slot.
"""

import asyncio
import hmac
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ....classad import ClassAd
from ....classad.privacy import public_view
from ....classad.sharing import over
from ....classad.vocabulary import VacateCode
from ....protocol.commands.attempts import Assignment, Hold, NewAttempt, NoteSuspension, Usage
from ....protocol.commands.claims import ChangeClaim, ClaimKey, ExtendRun, RequestClaim
from ....protocol.errors import Cause, Refused
from ...core.jobs.attributes import number, text
from ...core.jobs.timing import stated_duration_s
from ...core.pool.clock_skew import JOB_TIMES, Clocks, moved_dates, notable
from ...core.runtime.user_processes import UserProcess
from ..slots.state import Slot, Slots, SlotState, admit, unlike

UNUSED_CLAIM_S = 10.0
# A cause of suspension. Another copy of the job may be running by now, so not even a vacate resumes this one.
SILENCE = "silence"
_SHADOW_TIMEOUT_S = 12.0
_LEAST_SHORTENING_S = 1.0
_REMEMBERED_ENDINGS = 1000


class ClaimState(Enum):
    IDLE = auto()  # It has had no job yet.
    STARTING = auto()  # A job has been accepted, and has yet to be sent to the starter.
    BUSY = auto()
    VACATING = auto()  # The job is being stopped, and its sandbox deleted.
    KILLING = auto()  # The same, once a grace has run out.
    FREE = auto()


class Now(NamedTuple):
    wall: float  # For the dates in ads.
    monotonic: float  # For deadlines.


class Log(NamedTuple):
    text: str


class Advertise(NamedTuple):
    is_urgent: bool = False


class HandOver:
    """Give the run's new jobs to their owner's starter, and have it release those that have left the run."""


class Recall:
    """Have the starter call off the followers that wait, and then call `recalled`."""


class RecallLater:
    """Do that after RUN_LAPSE_S, unless more followers come."""


class StopJobAndFreeSlot(NamedTuple):
    """Stop the job, delete its sandbox, and then call `free`."""

    grace_s: float
    hold: Hold | None


class ShortenGrace:
    """Tell the starter of the claim's new `kill_at`."""


class FreezeOrThaw:
    """Make the job's processes agree with `must_be_frozen`."""


class TellStarter(NamedTuple):
    message: NoteSuspension


Action = (Log | Advertise | HandOver | Recall | RecallLater) | (
    StopJobAndFreeSlot | ShortenGrace | FreezeOrThaw | TellStarter
)
_ENDING = (ClaimState.VACATING, ClaimState.KILLING, ClaimState.FREE)


class Accepted(NamedTuple):
    serial: int
    assignment: Assignment


@dataclass(eq=False)
class Claim:
    """All that the startd knows of one claim. Deadlines and other moments are on the monotonic clock."""

    key: ClaimKey
    slot: Slot
    generation: int
    as_matched: dict[str, object]  # As in Reservation.
    job_owner: str  # The Owner that each of its jobs must have.
    owner: str  # Whose starter runs them. See accounts.py.
    submit_node: str
    lease_s: float
    deadline: float
    state: ClaimState = ClaimState.IDLE
    stepped_s: int = 0  # How far this machine's clock has been set since the schedd compared it with its own.

    # The latest run.
    serial: int = 0  # Of its first attempt.
    first_needed: int = 0  # Attempts before this one have been released, and are never accepted again.
    run: dict[str, Accepted] = field(default_factory=dict)  # The others, by id.
    followers: list[str] = field(default_factory=list)  # Those that may have taken the slot from `attempt`.

    # The last job that is known to have had the slot.
    attempt: str | None = None
    job: ClassAd = field(default_factory=ClassAd)  # With its times on this machine's clock.
    suspended_for: frozenset[str] = frozenset()  # It runs only while no cause remains.
    suspension_serial: int = 0  # Counts its stops and continuations, so that reports can be put in order.
    counted_s: float = 0.0  # Its run time up to `counted_at`.
    counted_at: float = 0.0

    # What the starter has, which is an earlier job or none while the claim is STARTING.
    starter: UserProcess | None = None
    sandboxes: dict[str, str] = field(default_factory=dict)  # By attempt.
    sent_slot: ClassAd = field(default_factory=ClassAd)
    started_attempt: str | None = None  # The last whose program is known to have started.
    script_ended_at: float = -math.inf  # The last prolog or epilog. No shadow can come before then.

    # Why it is retiring.
    is_draining: bool = False
    is_preempted: bool = False
    hold: Hold | None = None  # For a preempted job, if its retirement runs out.
    displaced: str = ""  # Why the negotiator wants the slot for another job. That can be called off.
    displaced_until: float = 0.0

    # How it ends.
    end_reason: str = ""
    refusal: Cause = Cause.UNKNOWN  # What a schedd is then told.
    vacate_code: int = 0  # And the job's ad, if it was evicted.
    kill_at: float = 0.0
    has_no_grace: bool = False  # Not even for files that are on their way home.
    stays_frozen: bool = False  # It was suspended, and is killed as it is.
    usage: Usage | None = None

    # What the driver's tasks wait on. No event touches these.
    starter_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # The starter hears of things in order.
    grace_shortened: asyncio.Event = field(default_factory=asyncio.Event)
    freed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_ending(self) -> bool:
        return self.state in _ENDING

    @property
    def is_suspended(self) -> bool:
        return bool(self.suspended_for)

    @property
    def must_be_frozen(self) -> bool:
        return self.is_suspended or self.stays_frozen

    @property
    def runs_script(self) -> bool:
        """Whether the latest job waits for its prolog, or for the epilog of the one before."""
        return self.script_ended_at == math.inf

    @property
    def starter_has_job(self) -> bool:
        return self.starter is not None and self.attempt in self.sandboxes

    @property
    def sent_attempt(self) -> str | None:
        """The job that has the slot, as far as the starter knows."""
        return self.attempt if self.attempt in self.sandboxes else next(reversed(self.sandboxes), None)

    @property
    def may_be_running(self) -> list[str]:
        return [self.attempt, *self.followers] if self.attempt else []

    def ran_s(self, monotonic: float) -> float:
        """The job's run time, without the time for which it was suspended."""
        return self.counted_s + (0 if self.is_suspended else monotonic - self.counted_at)

    def refuse_if_ending(self) -> None:
        if self.is_ending:
            raise Refused(self.refusal, self.end_reason)

    # The schedd's requests.

    def log_on(self, owner: str, wait_until: float) -> None:
        """Moves the claim to the starter of a logon, for which it may have to wait. Raises Refused."""
        if self.attempt and owner != self.owner:
            raise Refused(Cause.DECLINED, "the claim was for an earlier password")
        self.owner = owner
        self.deadline = max(self.deadline, wait_until)

    def activate(self, serial: int, assignment: Assignment, now: Now) -> list[Action]:
        """Begins a run with this job. A repeated request only renews the lease. Raises Refused."""
        self.refuse_if_ending()
        if assignment.attempt in self.run:
            self.renew(now.monotonic)
            return []
        if serial <= self.serial:
            raise Refused(Cause.INVALID, "the claim has gone on to a later attempt")
        self._admit([assignment], now)
        self.serial = self.first_needed = serial
        self.run, self.followers = {assignment.attempt: Accepted(serial, assignment)}, []
        self.suspended_for, self.suspension_serial = frozenset(), 0
        self.state = ClaimState.STARTING
        self._take_slot(assignment, now)
        self.renew(now.monotonic)
        return [Log(f"busy with attempt {self.attempt}"), Advertise(), HandOver()]

    def extend(self, request: ExtendRun, now: Now) -> list[Action]:
        """Approves followers, and releases the attempts that are needed no more. Raises Refused."""
        self.refuse_if_ending()
        first_needed = max(self.first_needed, request.first_needed)
        new = {
            each.assignment.attempt: Accepted(each.serial, each.assignment)
            for each in request.followers
            if each.serial >= first_needed and each.assignment.attempt not in self.run
        }
        if not new:
            return []
        if self.state is not ClaimState.BUSY or self.is_suspended:
            raise Refused(Cause.DECLINED, "the job before them is not running")
        in_place = next(iter(self.run.values())).assignment.in_place
        if any(each.assignment.in_place != in_place for each in new.values()):  # Fencing goes by the run.
            raise Refused(Cause.INVALID, "a run's jobs must all work in place, or all in sandboxes")
        self._admit([each.assignment for each in new.values()], now)
        self.first_needed = first_needed
        self.run = {name: each for name, each in self.run.items() if each.serial >= first_needed} | new
        self.followers = [name for name in (*self.followers, *new) if name in self.run]
        if self.attempt not in self.run:
            self._take_slot(self.run[self.followers.pop(0)].assignment, now)
        self.renew(now.monotonic)
        return [Log(f"next come attempts {', '.join(new)}"), Advertise(), HandOver(), RecallLater()]

    def recalled(self, asked_of: list[str], holder: str, now: Now) -> list[Action]:
        """Notes that of these attempts, only the `holder` of the slot can still be running."""
        if self.is_ending:
            return []
        has_moved_on = holder in self.followers
        self.followers = [name for name in self.followers if name not in asked_of and name != holder]
        if not has_moved_on:
            return []
        self._take_slot(self.run[holder].assignment, now)
        report = self._report_suspension() if self.is_suspended else []
        return [Log(f"busy with attempt {holder}"), Advertise(), *report]

    def _admit(self, assignments: list[Assignment], now: Now) -> None:
        """Raises Refused unless the claim may take all these jobs."""
        if any(text(each.job, "Owner") != self.job_owner for each in assignments):
            raise Refused(Cause.DENIED, f"the claim on {self.slot.name} is for {self.job_owner}'s jobs only")
        if self.is_preempted:
            raise Refused(Cause.DECLINED, "the machine's PREEMPT has ended the claim")
        if self.displaced:
            raise Refused(Cause.DECLINED, self.displaced)
        clocks = _clocks(assignments[0], now)
        for job in map(public_view, unlike([each.job for each in assignments], self.slot)):  # As matched.
            if self.serial:  # The schedd chose it by an ad that may be out of date, which is no fault.
                admit(job, self.slot, clocks, refusal=Cause.DECLINED)
            else:
                admit(job, self.slot, clocks, self.as_matched)

    def _take_slot(self, assignment: Assignment, now: Now) -> None:
        job, clocks = public_view(assignment.job), _clocks(assignment, now)  # The policy may publish it.
        self.attempt, self.job = assignment.attempt, clocks.job_for_slot(job)
        self.counted_s, self.counted_at = 0.0, now.monotonic
        self.slot.enter(
            self._activity,
            now.wall,
            JobId=_job_id(job),
            JobStart=int(now.wall),
            ExpectedJobDuration=stated_duration_s(job),
            CurrentRank=clocks.slot_rank(job, self.slot.ad),
        )

    def renew(self, monotonic: float) -> None:
        """Extends the lease. A claim that has had no job keeps its short deadline."""
        if self.attempt:
            self.deadline = monotonic + self.lease_s

    # The steps of a hand-over.

    def starter_found(self, starter: UserProcess, sandbox_of: Callable[[str], str]) -> list[NewAttempt]:
        """Gives the jobs of the run that the starter has yet to get."""
        self.starter = starter
        slot = self.sent_slot = over(self.sent_slot.parent, self.slot.ad)
        new = []
        for name, (_, assignment) in self.run.items():
            if name not in self.sandboxes:
                new.append(NewAttempt(assignment, slot.copy(), sandbox_of(name)))
                new[-1].slot["JobId"] = _job_id(assignment.job)
        return new

    def sent_to_starter(self, new: list[NewAttempt]) -> list[str]:
        """Notes that the starter may have these, which must be removed before the slot is free.

        Gives the attempts that it is to release.
        """
        released = [name for name in self.sandboxes if name not in self.run]
        for name in released:
            del self.sandboxes[name]
        self.sandboxes |= {each.assignment.attempt: each.sandbox for each in new}
        if self.state is ClaimState.STARTING and self.starter_has_job:
            self.state = ClaimState.BUSY
        return released

    def starter_accepted(self) -> list[Action]:
        """Reports any suspension that came while the job was on its way."""
        return self._report_suspension() if self.suspension_serial else []

    def script_began(self) -> None:
        self.script_ended_at = math.inf

    def script_ended(self, monotonic: float) -> None:
        self.script_ended_at = monotonic

    # Time-outs.

    def check_deadline(self, now: Now) -> list[Action]:
        """Ends a claim whose deadline has passed, with no grace."""
        # A schedd goes on renewing a claim that the machine is ending, but not one that it has released.
        is_renewed = not self.is_ending or self.refusal is Cause.DECLINED
        if not is_renewed or now.monotonic < self.deadline:
            return []
        return self.vacate("the claim's lease ran out" if self.attempt else "the claim was never used", now)

    def shadow_checked(self, attempt: str, has_started: bool, alone_s: float, now: Now) -> list[Action]:
        """Ends a claim whose shadow never came, or left before the job started, ahead of its lease."""
        if has_started:
            self.started_attempt = attempt
        waited_s = min(alone_s, now.monotonic - self.script_ended_at)
        if attempt != self.attempt or waited_s < _SHADOW_TIMEOUT_S:
            return []
        if attempt != next(iter(self.run)):  # The results of those before it are kept for the whole lease.
            return []
        return self.vacate("no shadow came to start the job", now)

    # Suspension and retirement.

    def suspend(self, cause: str, now: Now) -> list[Action]:
        if not self.attempt or cause in self.suspended_for or (self.is_ending and cause != SILENCE):
            return []
        return self._set_suspended_for(self.suspended_for | {cause}, f"suspended for {cause}", now)

    def resume(self, cause: str, now: Now) -> list[Action]:
        if cause not in self.suspended_for:
            return []
        return self._set_suspended_for(self.suspended_for - {cause}, f"no longer suspended for {cause}", now)

    def _set_suspended_for(self, causes: frozenset[str], change: str, now: Now) -> list[Action]:
        actions: list[Action] = [Log(f"attempt {self.attempt} is {change}"), FreezeOrThaw()]
        was_suspended = self.is_suspended
        self.counted_s, self.counted_at = self.ran_s(now.monotonic), now.monotonic
        self.suspended_for = causes
        if self.is_suspended == was_suspended:
            return actions
        self.suspension_serial += 1
        self.show_activity(now.wall)
        return [*actions, Advertise(), *self._report_suspension(), *self.withdraw_approval()]

    def _report_suspension(self) -> list[Action]:
        """Tells the starter, which passes it on to the job's queue and log."""
        if not self.attempt or not self.starter_has_job:
            return []
        return [TellStarter(NoteSuspension(self.attempt, self.suspension_serial))]

    def withdraw_approval(self) -> list[Action]:
        """Lets no more followers start."""
        return [Recall()] if self.followers else []

    def preempt(self, hold: Hold | None) -> list[Action]:
        """Retires the job for good. The slot shows that from the next `show_activity`."""
        self.is_preempted, self.hold = True, hold
        return [Log("retiring, as PREEMPT is true"), Advertise(), *self.withdraw_approval()]

    def displace(self, reason: str, until: float, now: Now) -> list[Action]:
        """Retires the job to make room for another or, with no reason, calls that off."""
        self.displaced_until = until
        if self.is_ending or bool(reason) == bool(self.displaced):
            return []
        self.displaced = reason
        self.show_activity(now.wall)
        change = f"retiring, as {reason}" if reason else "no longer wanted for another job"
        return [Log(change), Advertise(), *self.withdraw_approval()]

    def set_draining(self, is_draining: bool, wall: float) -> None:
        self.is_draining = is_draining
        self.show_activity(wall)

    def show_activity(self, wall: float) -> None:
        """Puts the slot of a running job in Busy, Retiring or Suspended."""
        if self.attempt and not self.is_ending and self._activity is not self.slot.state:
            self.slot.enter(self._activity, wall)

    @property
    def _activity(self) -> SlotState:
        if self.is_suspended:
            return SlotState.SUSPENDED
        return (
            SlotState.RETIRING if self.is_preempted or self.displaced or self.is_draining else SlotState.BUSY
        )

    # The end.

    def evict(
        self, code: VacateCode, reason: str, now: Now, grace_s: float = 0.0, hold: Hold | None = None
    ) -> list[Action]:
        """Vacates the claim by the machine's own choice, for which the schedd blames nobody."""
        actions: list[Action] = []
        if self.attempt and not self.is_ending:
            actions.append(Log(f"evicting, with {grace_s:.0f} s to exit: {reason}"))
        self.refusal = Cause.DECLINED
        self.vacate_code = self.vacate_code or code.value
        return actions + self.vacate(reason, now, grace_s if self.attempt else 0, hold)

    def vacate(self, reason: str, now: Now, grace_s: float = 0.0, hold: Hold | None = None) -> list[Action]:
        """Ends the claim, and gives its job `grace_s` to exit. A later call can only shorten that."""
        if self.is_ending:
            return self._shorten_grace(grace_s, now.monotonic)
        self.state, self.end_reason = ClaimState.VACATING, reason
        self.slot.enter(SlotState.VACATING, now.wall)
        actions: list[Action] = []
        if self.is_suspended and (SILENCE in self.suspended_for or not grace_s):
            self.stays_frozen, grace_s = True, 0.0
        else:
            for cause in sorted(self.suspended_for):  # So that the job can get its signal.
                actions += self.resume(cause, now)
        self.kill_at, self.has_no_grace = now.monotonic + grace_s, not grace_s
        return [*actions, Advertise(), StopJobAndFreeSlot(grace_s, hold)]

    def _shorten_grace(self, grace_s: float, monotonic: float) -> list[Action]:
        is_shorter = not grace_s or monotonic + grace_s < self.kill_at - _LEAST_SHORTENING_S
        if self.has_no_grace or not is_shorter:
            return []
        self.kill_at, self.has_no_grace = min(self.kill_at, monotonic + grace_s), not grace_s
        return [ShortenGrace()]

    def grace_ended(self, now: Now) -> list[Action]:
        self.state = ClaimState.KILLING
        self.slot.enter(SlotState.KILLING, now.wall)
        return [Advertise()]


def _clocks(assignment: Assignment, now: Now) -> Clocks:
    return Clocks(now.wall - notable(assignment.machine_ahead_s), now.wall)


def _job_id(job: ClassAd) -> str:
    return f"{job.get('ClusterId')}.{job.get('ProcId')}"


class ClaimTable:
    """The machine's claims, and the events that also move resources between slots."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._claims: dict[str, Claim] = {}
        self._endings: dict[str, tuple[Cause, str]] = {}  # For a schedd that asks after a claim has gone.

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._claims.values())

    def __len__(self) -> int:
        return len(self._claims)

    def has(self, key: ClaimKey) -> bool:
        return key.id in self._claims

    def has_owner(self, owner: str) -> bool:
        return any(claim.owner == owner for claim in self)

    def requested_disk_kib(self) -> int:
        return sum(int(number(claim.job, "RequestDisk", 0, claim.slot.ad)) for claim in self)

    def find(self, key: ClaimKey) -> Claim:
        """Raises Refused if the claim has ended, or the secret is wrong."""
        claim = self._claims.get(key.id)
        if not claim:
            raise Refused(*self._endings.get(key.id, (Cause.UNKNOWN, "the machine no longer has the claim")))
        if not hmac.compare_digest(claim.key.secret, key.secret):
            raise Refused(Cause.DENIED, f"the secret given for the claim on {claim.slot.name} is wrong")
        return claim

    def grant(self, request: RequestClaim, owner: str, submit_node: str, now: Now) -> Claim:
        """Takes a slot for a new claim. A repeated request gets the same claim. Raises Refused."""
        if self.has(request.claim):
            return self.find(request.claim)
        ahead_s = now.wall - (request.now or now.wall)  # Of the submit node's clock.
        clocks = Clocks(now.wall - notable(ahead_s), now.wall)
        claim = self._claims[request.claim.id] = Claim(
            request.claim,
            *self._slots.reserve(request.slot, request.job, clocks),
            job_owner=text(request.job, "Owner"),
            owner=owner,
            submit_node=submit_node,
            lease_s=request.lease_s,
            deadline=now.monotonic + UNUSED_CLAIM_S,
        )
        return claim

    def change(self, claim: Claim, request: ChangeClaim) -> ClassAd:
        """Fits a claim whose job has ended to the next. Gives its slot's changes. Raises Refused."""
        claim.refuse_if_ending()
        if request.serial < claim.serial:
            raise Refused(Cause.INVALID, "the claim has gone on to a later attempt")
        # What a displaced job leaves is for the job that displaced it.
        changes = self._slots.change(claim.slot, request, may_grow=not any(each.displaced for each in self))
        claim.lease_s = request.lease_s
        return changes

    def free(self, claim: Claim, usage: Usage | None, now: Now) -> list[Action]:
        """Gives the slot back, now that the job's processes and sandbox are gone."""
        assert claim.is_ending
        claim.state, claim.starter, claim.usage = ClaimState.FREE, None, usage
        del self._claims[claim.key.id]
        self._endings[claim.key.id] = claim.refusal, claim.end_reason
        if len(self._endings) > _REMEMBERED_ENDINGS:
            del self._endings[next(iter(self._endings))]
        self._slots.release(claim.slot, now.wall)
        return [Log(f"free again, as {claim.end_reason}"), Advertise(is_urgent=True)]

    def move_dates(self, step_s: int) -> None:
        """Keeps the time since each date as it was, after the clock has been set by that much."""
        for claim in self:
            claim.stepped_s += step_s
            claim.job = claim.job.copy()
            claim.job.update(moved_dates(claim.job, JOB_TIMES, step_s))
