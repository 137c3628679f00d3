"""The life of one attempt on a claim, as a state machine: events in, actions out, and no I/O.

`attempt.py` performs a step's actions in order, and the last of them gives the next event.

No job is lost, because each thing is committed before anything depends on it:

    commit the attempt -> activate the claim -> the shadow attends the job and stages its outputs
    -> commit the outcome -> rename the outputs -> commit the job's end -> release its sandbox

ENDED does not wait for its commit, which rides along with the next job's first. The request that sends that
job, or the claim's release, then frees the sandbox. Every step may be repeated, so after any break the
machine takes the step again. After a restart of the schedd it begins at COMMITTING, with the stored attempt.

No job runs twice at once, because an attempt that may be running leaves STOPPING only when its machine has
confirmed the end or cannot be running it any more. A starter starts a job only when a shadow has attached and
sent the last input. Until that may have happened, an attempt that meets an error is given up within seconds,
and without the machine's confirmation.

A *follower* is an attempt that was sent behind others on its claim (`run.py`). It goes the same way, with
these differences. Until it may be running, any trouble only sends its job back to wait, and the claim goes
on. While an earlier attempt is supervised, it leaves the giving up to that one. And to stop it, the
claim is released only if it has the slot.

    In                 On                                        Go to
    COMMITTING         DONE                                      ACTIVATING
                       DONE, with a stored outcome               (finish)
                       DONE, and the job is not wanted           (stop)
                       DONE, and the follower is recalled        ENDED
    ACTIVATING *       NEVER_ARRIVED                             ENDED
                       Activated                                 RUNNING
    RUNNING *          Reported                                  (finish)
                       Reported: the outputs are over the quota  WAITING_FOR_QUOTA
                       Reported: the disk here is full           WAITING_FOR_DISK, for up to a lease
    WAITING_FOR_QUOTA* Reported                                  (finish), or WAITING_FOR_DISK
    WAITING_FOR_DISK * DONE                                      ACTIVATING
    RECONNECTING *     DONE                                      ACTIVATING
                       DONE, and the machine is given up         (stop)
    any with *         ContactLost                               RECONNECTING, or (stop) after a timeout
                       ActivationRefused, INTERRUPTED            (stop)
    (finish)           the job is wanted, or was evicted         (deliver)
                       otherwise                                 (stop)
    (stop)             the job may be running                    STOPPING
                       it cannot have started                    ENDED
    STOPPING           Stopped                                   (deliver)
                       Stopped, with a sandbox and none staged   CLEANING_UP
    CLEANING_UP        DONE                                      ENDED
    (deliver)          outputs are staged                        PUBLISHING
                       the same, but it was removed by force     DISCARDING
                       none are, or the placement publishes      ENDED
    PUBLISHING         Published                                 ENDED
    DISCARDING         DONE                                      ENDED

The names in brackets are decisions that several states share, and each is a method below. A job is *wanted*
until it is held or removed. In the states with * the attempt is *supervised*, and can be interrupted.
"""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from ....classad.vocabulary import VacateCode
from ....protocol.commands.attempts import Outcome, Progress, Published, RunAttempt, Step, Usage
from ....protocol.commands.claims import ClaimReleased
from ....protocol.formats.file_notes import joined
from ...core.runtime.context import Backoff
from ..queue.model import Attempt
from .claim_backoff import ClaimFailure

START_TIMEOUT_S = 5.0
_TIMEOUT_WITH_THE_BROKER_S = 15.0  # It may be restarting.
_TIMEOUT_IN_DOUBT_S = 30.0  # The job may have started, and its work would be lost.
_MOST_BROKEN_TRANSFERS = 3
_LONGEST_DELIVERY_GAP_S = 30.0


class State(Enum):
    COMMITTING = auto()  # The attempt is on its way to disk.
    ACTIVATING = auto()  # The machine is asked to take it, or to say where its starter is.
    RUNNING = auto()  # A shadow sends the inputs, passes on the progress, and stages the outputs.
    RECONNECTING = auto()  # A pause before the machine is tried again.
    WAITING_FOR_QUOTA = auto()  # The job has ended, and its machine keeps the outputs.
    WAITING_FOR_DISK = auto()  # The same.
    STOPPING = auto()  # The claim is being released, which stops the job.
    CLEANING_UP = auto()  # What was half staged is being deleted.
    PUBLISHING = auto()  # The outcome is committed, and then the outputs are renamed.
    DISCARDING = auto()
    ENDED = auto()


_SUPERVISED = (
    *(State.ACTIVATING, State.RUNNING, State.RECONNECTING),
    *(State.WAITING_FOR_QUOTA, State.WAITING_FOR_DISK),
)


class Facts(Protocol):
    """What holds around the attempt as an event arrives. `AttemptDriver` works each out when it is asked."""

    step: Step  # How far the last try to reach the job has come.
    is_recalled: bool  # A follower that has yet to be sent is to stay here.

    @property
    def monotonic_now(self) -> float: ...
    @property
    def is_wanted(self) -> bool: ...
    @property
    def why_unwanted(self) -> str: ...
    @property
    def is_removed_by_force(self) -> bool: ...
    @property
    def is_cut_off(self) -> bool:
        """Whether the machine, or this node, has been revoked."""

    @property
    def silence(self) -> str | None:
        """Why the machine has been given up, or the claim ended for another attempt's sake, if it has."""

    @property
    def is_behind(self) -> bool:
        """Whether an earlier attempt of the claim is supervised."""


# Events. `Published`, the shadow's reply, is one too.


class Signal(Enum):
    DONE = auto()  # An action that has no result is over.
    INTERRUPTED = auto()  # The job was held or removed, or its machine was revoked or given up.
    NEVER_ARRIVED = auto()  # The starter says that it does not have the follower.
    # These come while an action is under way, and change no state.
    SHADOW_ASKED = auto()
    PROGRESSED = auto()
    SCRIPT_RUNNING = auto()  # The machine answers, but is busy with a prolog or an epilog.


class Activated(NamedTuple):
    run: RunAttempt


class ActivationRefused(NamedTuple):
    cause: str
    is_declined: bool  # The machine's owner wants no further job there, which is no failure.


class Reported(NamedTuple):
    outcome: Outcome


class ContactLost(NamedTuple):
    cause: str
    is_false_start: bool  # The shadow says that this try cannot have started the job.
    is_broker_away: bool


class Stopped(NamedTuple):
    released: ClaimReleased
    last_report: Outcome | None


Event = Signal | Activated | ActivationRefused | Reported | ContactLost | Stopped | Published

# Actions.


class Do(Enum):
    COMMIT = auto()
    ACTIVATE = auto()
    RECORD_RECONNECT = auto()
    WARN_OF_FULL_DISK = auto()
    PUBLISH_OUTPUTS = auto()
    DISCARD_OUTPUTS = auto()


class Attend(NamedTuple):
    run: RunAttempt


class AwaitQuota(NamedTuple):
    outcome: Outcome


class Sleep(NamedTuple):
    seconds: float


class Log(NamedTuple):
    message: str


class RecordFailure(NamedTuple):
    failure: ClaimFailure


class Stop(NamedTuple):
    reason: str
    is_lost: bool  # Then the job gets no time to exit, and no shadow waits for its last report.


class Charge(NamedTuple):
    """Accounts for a stopped run. A `loss` counts against the job, and may put a hold in `progress`."""

    progress: Progress
    loss: str | None


class RetireClaim(NamedTuple):
    """The claim takes no further job."""

    reason: str | None


class RecordOutcome(NamedTuple):
    outcome: Outcome


class End(NamedTuple):
    outcome: Outcome
    failure: ClaimFailure | None


Action = (
    Do | Attend | AwaitQuota | Sleep | Log | RecordFailure | Stop | Charge | RetireClaim | RecordOutcome | End
)


class _Outage(NamedTuple):
    since: float
    step: Step
    cause: str


class Lifecycle:
    """One attempt's state. It only reads `attempt`, which the queue changes."""

    _outcome: Outcome  # Once the attempt is no longer supervised.
    _released: ClaimReleased  # From Stopped on.

    def __init__(
        self, attempt: Attempt, slot: str, lease_s: float, *, is_inherited: bool, publishes_outputs: bool
    ) -> None:
        self.state = State.COMMITTING
        self.awaits_machine = not attempt.outcome  # The job cannot move on without its machine's word.
        self.is_finishing = False  # The job is over, and has yet to be recorded as such.
        self._attempt, self._slot, self._lease_s = attempt, slot, lease_s
        self._publishes_outputs = publishes_outputs
        # Of an attempt from an earlier life of the schedd, nothing is known.
        self.may_be_running = self._was_in_doubt = is_inherited
        self._outage: _Outage | None = None
        self._backoff = Backoff(0.02, 5.0)
        self._broken_transfers = 0
        self._has_missed_broker = False
        self._disk_wait: tuple[float, Backoff] | None = None  # Its deadline, and the gaps between tries.
        self._loss: str | None = None
        self._is_declined = False
        self._failure: ClaimFailure | None = None

    @property
    def is_supervised(self) -> bool:
        return self.state in _SUPERVISED

    def start(self) -> list[Action]:
        return [Do.COMMIT]

    def step(self, event: Event, facts: Facts) -> list[Action]:
        """Takes one transition, and returns what is to be done."""
        match self.state, event:
            case State.COMMITTING, Signal.DONE:
                return self._committed(facts)
            case State.ACTIVATING, Activated(run):
                return self._enter(State.RUNNING, Attend(run))
            case _, Signal.SHADOW_ASKED:
                self._was_in_doubt = self.may_be_running
                self.may_be_running = True
                return []
            case _, Signal.PROGRESSED | Signal.SCRIPT_RUNNING:
                is_back = self._outage and event is Signal.PROGRESSED
                self._outage = None
                return [Log(f"back in touch with {self._slot}")] if is_back else []
            case State.RUNNING, Reported(outcome) if outcome.refused_bytes:
                return self._enter(State.WAITING_FOR_QUOTA, AwaitQuota(outcome))
            case State.RUNNING | State.WAITING_FOR_QUOTA, Reported(outcome):
                if outcome.lacks_room:
                    return self._wait_for_disk(outcome, facts)
                return self._finish(outcome, facts)
            case State.PUBLISHING, Published() as published:
                progress = self._outcome.progress
                progress.hold = progress.hold or published.hold
                progress.files = joined(progress.files, published.files)
                self._outcome.returned = published.returned
                return self._end()
            case _, Signal.NEVER_ARRIVED if self.is_supervised:
                return self._send_back()
            case State.WAITING_FOR_DISK, Signal.DONE:
                return self._enter(State.ACTIVATING, Do.ACTIVATE)
            case State.RECONNECTING, Signal.DONE:
                return self._activate(facts)
            case _, ContactLost() as lost if self.is_supervised:
                return self._reconnect(lost, facts)
            case _, ActivationRefused() as refusal if self.is_supervised:
                return self._refused(refusal, facts)
            case _, Signal.INTERRUPTED if self.is_supervised:
                return self._give_up(None, facts)
            case State.STOPPING, Stopped(released, last_report):
                return self._stopped(released, last_report, facts)
            case State.CLEANING_UP, Signal.DONE:
                return self._account_for_stop(facts)
            case State.DISCARDING, Signal.DONE:
                return self._end()
        raise AssertionError(f"attempt {self._attempt.id} got {event} in {self.state}")

    def _enter(self, state: State, *actions: Action) -> list[Action]:
        self.state = state
        return list(actions)

    def _committed(self, facts: Facts) -> list[Action]:
        if self._attempt.outcome:
            return self._finish(self._attempt.outcome, facts)
        if not facts.is_wanted:
            return self._stop(facts)
        if facts.is_recalled and self._is_unstarted_follower:
            return self._send_back()
        if self._attempt.started:  # In an earlier life of the schedd.
            return [Do.RECORD_RECONNECT, *self._activate(facts)]
        return self._activate(facts)

    @property
    def _is_unstarted_follower(self) -> bool:
        return self._attempt.is_follower and not self.may_be_running

    def _send_back(self) -> list[Action]:
        """Ends a follower that cannot have started, with no blame for the job or the machine."""
        progress = Progress(evicted="it was called back before its turn", is_recalled=True)
        self._outcome, self.awaits_machine = Outcome(progress, is_declined=True), False
        return self._end()

    def _activate(self, facts: Facts) -> list[Action]:
        if facts.is_cut_off or facts.silence:
            return self._give_up(None, facts)
        return self._enter(State.ACTIVATING, Do.ACTIVATE)

    def _wait_for_disk(self, outcome: Outcome, facts: Facts) -> list[Action]:
        """While there is no room for the outputs here, the machine keeps them, for as long as a lease."""
        warning: list[Action] = []
        if not self._disk_wait:
            self._disk_wait = facts.monotonic_now + self._lease_s, Backoff(0.5, _LONGEST_DELIVERY_GAP_S)
            warning = [Do.WARN_OF_FULL_DISK]
        deadline, backoff = self._disk_wait
        if facts.monotonic_now >= deadline:
            return self._finish(outcome, facts)
        return self._enter(State.WAITING_FOR_DISK, *warning, Sleep(backoff.next_s()))

    def _reconnect(self, lost: ContactLost, facts: Facts) -> list[Action]:
        """Tries again after a pause, unless the machine has been out of touch for too long."""
        actions: list[Action] = []
        self._disk_wait = None
        self._has_missed_broker |= lost.is_broker_away
        if lost.is_false_start:
            self.may_be_running = self._was_in_doubt
        if self._is_unstarted_follower:
            return self._send_back()
        is_transfer = facts.step is Step.INPUTS and not self.may_be_running
        self._broken_transfers += is_transfer
        if self._outage and not is_transfer:
            since = self._outage.since
        else:  # A transfer that began was in touch.
            since = facts.monotonic_now
            self._backoff.reset()
            actions.append(Log(f"out of touch with {self._slot}: {lost.cause}"))
        self._outage = _Outage(since, facts.step, lost.cause)
        timeout_s = self._timeout_s()
        is_overdue = facts.monotonic_now - since >= timeout_s and not facts.is_behind
        if is_overdue or self._broken_transfers >= _MOST_BROKEN_TRANSFERS:
            outage = f"{self._slot} was out of touch for {timeout_s:g} s ({lost.cause})"
            return actions + self._give_up(outage if self._attempt.started else lost.cause, facts)
        pause_s = self._backoff.next_s()
        if self._attempt.started:
            return self._enter(State.RECONNECTING, *actions, Do.RECORD_RECONNECT, Sleep(pause_s))
        return self._enter(State.RECONNECTING, *actions, Sleep(min(pause_s, 1.0)))

    def _timeout_s(self) -> float:
        if self._attempt.started:
            return self._lease_s
        if self.may_be_running:
            return _TIMEOUT_IN_DOUBT_S
        return _TIMEOUT_WITH_THE_BROKER_S if self._has_missed_broker else START_TIMEOUT_S

    def _refused(self, refusal: ActivationRefused, facts: Facts) -> list[Action]:
        outage = self._outage
        could_not_start = not self._attempt.started and not refusal.is_declined
        if outage and outage.step in (Step.STARTER, Step.INPUTS) and could_not_start:
            # The machine may only have tired of waiting, so the earlier error is the one to report.
            return self._give_up(f"{outage.cause}; then {refusal.cause}", facts, outage.step)
        self._is_declined = refusal.is_declined
        return self._give_up(refusal.cause, facts)

    def _give_up(self, loss: str | None, facts: Facts, step: Step | None = None) -> list[Action]:
        """Ends the supervision with no outcome. If there is no `loss`, the facts say why."""
        actions: list[Action] = []
        self._loss = facts.silence or loss
        is_blameless = self._is_declined or self._attempt.started or self._attempt.is_ahead
        if self._loss and facts.is_wanted and not is_blameless:
            self._failure = ClaimFailure(self._slot, step or facts.step, self._loss)
            actions.append(RecordFailure(self._failure))
        if facts.is_cut_off:
            self._loss = f"{self._slot} or this submit node was revoked from the pool"
        return actions + self._stop(facts)

    def _finish(self, outcome: Outcome, facts: Facts) -> list[Action]:
        """Acts on the outcome that the machine has reported."""
        self.is_finishing = True
        evicted = outcome.progress.evicted
        if outcome.progress.is_recalled and not self._attempt.started:
            return self._send_back()
        if not evicted and not facts.is_wanted:
            return self._stop(facts)
        self.awaits_machine = False
        self._outcome = outcome
        actions: list[Action] = []
        if evicted:
            # The machine has stopped the job and is ending the claim, so there is nothing to wait for.
            actions.append(RetireClaim(None))
            if outcome.progress.is_disk_full:
                self._failure = ClaimFailure(self._slot, Step.ACTIVATE, evicted)
                actions.append(RecordFailure(self._failure))
        return actions + self._deliver(facts)

    def _stop(self, facts: Facts) -> list[Action]:
        """Makes sure that the job can no longer be writing at home, so that two copies never both do."""
        if self._is_unstarted_follower:
            return self._send_back()
        reason = self._loss or facts.why_unwanted
        self._outcome = Outcome(Progress(evicted=reason))
        if self.may_be_running:
            return self._enter(State.STOPPING, Stop(reason, is_lost=bool(self._loss)))
        # The job need not wait for the claim's release.
        return [RetireClaim(reason), Charge(self._outcome.progress, None), *self._deliver(facts)]

    def _stopped(self, released: ClaimReleased, last_report: Outcome | None, facts: Facts) -> list[Action]:
        self._released = released
        outcome, progress = self._outcome, self._outcome.progress
        progress.usage = released.usage or Usage()
        if self._loss and self._attempt.started:
            progress.vacate_code = VacateCode.RECONNECT_FAILED.value
        if last_report and not last_report.false_start:
            progress.files = last_report.progress.files
            progress.has_streams = outcome.staged = last_report.staged
            outcome.output_bytes = last_report.output_bytes
        if not self._attempt.in_place and not outcome.staged:
            return self._enter(State.CLEANING_UP, Do.DISCARD_OUTPUTS)
        return self._account_for_stop(facts)

    def _account_for_stop(self, facts: Facts) -> list[Action]:
        progress, overrun = self._outcome.progress, self._released.overrun
        loss = self._loss if self._attempt.started and not facts.is_cut_off else None
        if overrun and overrun.attempt == self._attempt.id:
            overrun.apply_to(progress)
            loss = None
        return [Charge(progress, loss), *self._deliver(facts)]

    def _deliver(self, facts: Facts) -> list[Action]:
        """Puts the staged outputs in place. Those of a job that was held or removed are only its streams."""
        self._outcome.is_declined = self._is_declined
        if not self._outcome.staged or not self._publishes_outputs:
            return self._end()
        if facts.is_removed_by_force:  # Its user may have moved on.
            return self._enter(State.DISCARDING, Do.DISCARD_OUTPUTS)
        if facts.is_wanted:
            return self._enter(State.PUBLISHING, RecordOutcome(self._outcome), Do.COMMIT, Do.PUBLISH_OUTPUTS)
        return self._enter(State.PUBLISHING, Do.COMMIT, Do.PUBLISH_OUTPUTS)

    def _end(self) -> list[Action]:
        return self._enter(State.ENDED, End(self._outcome, self._failure))
