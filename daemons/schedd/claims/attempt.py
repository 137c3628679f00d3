"""Takes one attempt to its end, by performing the actions of its state machine (`attempt_state.py`)."""

import asyncio
import contextlib
from functools import partial
from typing import TYPE_CHECKING

from ....config import knobs
from ....protocol.commands.attempts import (
    Assignment,
    DiscardOutputs,
    Outcome,
    Progress,
    PublishOutputs,
    RunAttempt,
    Step,
)
from ....protocol.commands.claims import ClaimReleased
from ....protocol.errors import Cause, PeerError, Refused, Unreachable
from ....protocol.formats.file_notes import FILES_RETURNED
from ....protocol.net.addresses import Address
from ....protocol.wire.codec import decode
from ...core.jobs.attributes import number
from ...core.runtime.context import monotonic
from ...core.runtime.user_processes import UserProcess
from ..metering import Stopwatch
from ..queue import job_attributes
from ..queue.model import Job
from ..queue.policy import hold_after_loss
from ..services import Services
from ..spool.outputs_over_quota import deliver_when_room, reason_for
from ..spool.quota import REMEDY
from . import attempt_state as state
from .attempt_state import START_TIMEOUT_S, Action, Do, Event, Lifecycle, Signal
from .placement import CannotActivate
from .shadow_client import call_shadow, last_report

if TYPE_CHECKING:
    from .driver import ClaimDriver


class _FalseStart(Unreachable):
    """The shadow did not get far enough for the job to start."""


class _NeverArrived(CannotActivate):
    """The starter does not have the follower, which therefore has not started."""


class AttemptDriver:
    """Performs the actions of one attempt's `Lifecycle`, and gives it the results and its `Facts`."""

    def __init__(self, services: Services, driver: "ClaimDriver", job: Job, *, is_inherited: bool) -> None:
        assert job.attempt
        self.job, self.attempt = job, job.attempt
        self.lifecycle = Lifecycle(
            job.attempt,
            driver.slot_name,
            driver.claim.lease_s,
            is_inherited=is_inherited,
            publishes_outputs=driver.placement.publishes_outputs,
        )
        self.last_run: RunAttempt | None = None  # What a shadow was last asked to attend.
        self._services, self._context = services, services.context
        self._driver, self._claim = driver, driver.claim
        self._host, self._tracker = driver.placement.host, driver.placement.tracker
        self.step = Step.CONNECT
        self.is_recalled = False
        # The ends of all attempts before this one are committed no later than this attempt is.
        self._first_needed = next(iter(driver.attempts.values()), self).attempt.serial
        self.task: asyncio.Task[None] | None = None
        self._stopwatch: Stopwatch | None = None
        self._shadow: UserProcess | None = None  # The one that was last asked.
        self._supervision: asyncio.Timeout | None = None

    @property
    def monotonic_now(self) -> float:
        return monotonic()

    @property
    def is_wanted(self) -> bool:
        return self._tracker.is_wanted(self.job, self.attempt)

    @property
    def why_unwanted(self) -> str:
        return self._tracker.why_unwanted(self.job)

    @property
    def is_removed_by_force(self) -> bool:
        return self.job.attempt is not self.attempt

    @property
    def is_cut_off(self) -> bool:
        return self._host.is_cut_off()

    @property
    def silence(self) -> str | None:
        return self._driver.silence or self._driver.why_released

    @property
    def is_behind(self) -> bool:
        return self._driver.run.first_supervised() not in (self, None)

    async def run(self) -> None:
        if not self.attempt.in_place:
            self._services.spool.expect_outputs(self.job)
        actions = self.lifecycle.start()
        while self.lifecycle.state is not state.State.ENDED:
            if self.lifecycle.is_supervised:
                actions = await self._supervise(actions)
            else:
                actions = self._tell(await self._perform(actions))
        await self._perform(actions)
        self._driver.attempt_ended(self)

    def take_turn(self) -> None:
        """Marks a job that was sent ahead as running."""
        if self.attempt.is_ahead and self.is_wanted:
            self._services.queue.begin(self.job, self.attempt, self._claim.slot, self._context.world.now())
            if self._stopwatch:
                self._stopwatch.turn_came()

    def interrupt(self) -> None:
        self.is_recalled = True
        if self._supervision and not self._supervision.expired():
            self._supervision.reschedule(0)

    async def _supervise(self, actions: list[Action]) -> list[Action]:
        """Takes the attempt through its supervised states, and returns the actions that follow them."""
        try:
            # One scope for all those states, or an interrupt could be lost between two of them.
            async with asyncio.timeout(None) as self._supervision:
                while self.lifecycle.is_supervised:
                    try:
                        event = await self._perform(actions)
                    except _NeverArrived:
                        event = Signal.NEVER_ARRIVED
                    except CannotActivate as refusal:
                        event = state.ActivationRefused(str(refusal), refusal.is_declined)
                    except PeerError as error:
                        self._services.undelivered.pop(self.job, None)
                        event = state.ContactLost(
                            str(error), isinstance(error, _FalseStart), self._is_broker_away()
                        )
                    actions = self._tell(event)
            if isinstance(event, state.Reported):
                self._driver.run.hear(self.job, event.outcome)
            return actions
        except TimeoutError:
            return self._tell(Signal.INTERRUPTED)
        finally:
            self._supervision = None
            self._services.undelivered.pop(self.job, None)

    def _tell(self, event: Event) -> list[Action]:
        return self.lifecycle.step(event, self)

    async def _perform(self, actions: list[Action]) -> Event:
        """Performs the actions in order, and returns what came of the last."""
        job, attempt, services, now = self.job, self.attempt, self._services, self._context.world.now
        event: Event = Signal.DONE
        for action in actions:
            match action:
                case Do.COMMIT:
                    await services.journal.committed()
                case Do.ACTIVATE:
                    event = state.Activated(await self._activate())
                case state.Attend(run):
                    event = state.Reported(await self._attend(run))
                case state.RecordOutcome(outcome):
                    services.queue.record_outcome(job, attempt, outcome)
                case Do.PUBLISH_OUTPUTS:
                    has_failed = not (attempt.outcome and attempt.outcome.progress.is_success(job.ad))
                    request = PublishOutputs(
                        attempt.id, job.ad_for(attempt), has_failed or FILES_RETURNED in job.ad
                    )
                    event = await call_shadow(services, self._claim.owner, request)
                case state.End(outcome, failure):
                    if not outcome.progress.exit:
                        self._driver.run.pace.reset()
                    self._tracker.end(job, attempt, outcome, now())
                    if failure:
                        self._driver.placement.on_failure(job, failure)
                case state.Sleep(seconds):
                    await asyncio.sleep(seconds)
                case state.Log(message):
                    self._context.log.info("Job %s: %s", job.id, message)
                case Do.RECORD_RECONNECT:
                    self._record_reconnect()
                case state.RecordFailure(failure):
                    if self._driver.placement.records_failures:
                        self._tracker.record(job, failure.attributes(job.ad, now()))
                case Do.WARN_OF_FULL_DISK:
                    self._services.undelivered[job] = problem = (
                        f"job {job.id} has ended, but the disk for its outputs is full. "
                        f"{self._driver.slot_name} keeps them for {self._claim.lease_s:g} s: free some space"
                    )
                    self._context.log.warning("J%s", problem[1:])
                case state.AwaitQuota(outcome):
                    event = state.Reported(await self._await_quota(outcome))
                case state.Stop(reason, is_lost):
                    event = await self._stop(reason, is_lost=is_lost)
                case Do.DISCARD_OUTPUTS:
                    discard = DiscardOutputs(attempt.id, job.ad_for(attempt))
                    await call_shadow(services, self._claim.owner, discard)
                case state.Charge(progress, loss):
                    if loss:
                        progress.hold = hold_after_loss(job.ad, loss, now())
                    services.metering.hear(job, attempt, progress)
                case state.RetireClaim(reason):
                    self._driver.retire(reason)
        return event

    async def _activate(self) -> RunAttempt:
        """Gets the attempt to its starter, or finds it there. Returns what a shadow needs to attend it."""
        job, attempt, claim, driver = self.job, self.attempt, self._claim, self._driver
        assignment = job.assignment(attempt, claim)
        if attempt.is_ahead:
            now = self._context.world.now()
            assignment.job = job_attributes.as_begun(assignment.job, attempt, claim.slot, now)
        try:
            starter = await (self._join_run if attempt.is_follower else self._begin_run)(assignment)
        except Refused as refusal:
            raise CannotActivate(str(refusal), is_declined=refusal.cause is Cause.DECLINED) from None
        driver.contact.heard_at = monotonic()
        return RunAttempt(
            assignment, claim.node, driver.is_here, str(starter), driver.slot_name, attempt.started
        )

    async def _begin_run(self, assignment: Assignment) -> Address:
        job, attempt, claim, driver = self.job, self.attempt, self._claim, self._driver
        self.step = Step.CONNECT
        await self._host.connect()
        self.step = Step.ACTIVATE
        driver.renewal_sent = monotonic()
        if claim.run_as_owner and not attempt.started:
            await self._services.credentials.log_on(claim, job, lambda: self.is_wanted)
            driver.renewal_sent = monotonic()
        while not (starter := await self._host.activate(attempt.serial, assignment)):
            self._tell(Signal.SCRIPT_RUNNING)
            driver.contact.heard_at = driver.renewal_sent = monotonic()
            if self.lifecycle.awaits_machine:
                now = self._context.world.now()
                self._tracker.record(job, job_attributes.waiting_for_script(job.ad, now))
        driver.run.activated()
        return starter

    async def _join_run(self, assignment: Assignment) -> Address:
        self.step = Step.ACTIVATE
        if not self.lifecycle.may_be_running:
            return await self._driver.run.send(self.attempt.serial, assignment, self._first_needed)
        starter, turns = await self._driver.run.recall().get()
        if self.attempt.id in turns.attempts:
            return starter
        cause = "the starter does not have the job"
        raise CannotActivate(cause) if self.attempt.started else _NeverArrived(cause)

    async def _attend(self, run: RunAttempt) -> Outcome:
        """Has the owner's shadow attend the job until its outputs are staged, and records its progress."""
        self.step = Step.SHADOW
        self._shadow = await self._services.shadows.get(self._claim.owner)
        self.last_run = run
        self.step = Step.STARTER if self.attempt.in_place else Step.INPUTS
        stopwatch = self._stopwatch = Stopwatch(self._services.metering, self.job, self.attempt)
        with self._shadow.link.open(run) as call:
            self._tell(Signal.SHADOW_ASKED)
            try:
                async for item in call:
                    self._record_progress(decode(Progress, item), stopwatch)
                    await self._perform(self._tell(Signal.PROGRESSED))
                outcome = await call.reply()
            except (PeerError, asyncio.CancelledError) as error:
                is_lost = isinstance(error, PeerError) or self._driver.silence  # Or the run was called off.
                stopwatch.stop(self._driver.contact.heard_at if is_lost else monotonic())
                raise
        if outcome.false_start:
            self.step = outcome.false_start.step
            raise _FalseStart(outcome.false_start.cause)
        self._record_progress(outcome.progress, stopwatch)
        return outcome

    def _record_progress(self, progress: Progress, stopwatch: Stopwatch) -> None:
        if self.attempt.is_ahead and (progress.started or progress.exit or progress.hold):
            self.take_turn()
        stopwatch.hear(progress)
        self._driver.contact.heard_at = monotonic()
        if progress.started and not self.attempt.started and self._driver.on_start:
            self._driver.on_start()
        self._tracker.progressed(
            self.job, self.attempt, progress, self._driver.address, self._context.world.now()
        )

    def _record_reconnect(self) -> None:
        shadow, self._shadow = self._shadow, None
        fault = str(shadow.link.error) if shadow and shadow.link.error else None
        facts = job_attributes.reconnecting(self.job.ad, self._context.world.now(), fault)
        self._tracker.record(self.job, facts)

    def _is_broker_away(self) -> bool:
        return not self._context.launch.is_personal and not self._services.link.peers.registered.is_set()

    async def _await_quota(self, outcome: Outcome) -> Outcome:
        """Fetches the outputs again when the spool quota has room for them."""
        job, claim, quota = self.job, self._claim, self._services.quota

        async def fetch() -> Outcome:
            return await self._attend(await self._activate())

        # The outputs are never discarded before the wait has cost as much as a rerun would.
        kept_until = monotonic() + max(claim.lease_s, outcome.progress.usage.wall_s)
        reason = f"{reason_for(quota, job, outcome)}. {self._driver.slot_name} keeps them until there is room"
        wait_reason = f"it has ended, but {reason}. {REMEDY}, or have the quota raised"
        self._services.undelivered[job] = f"job {job.id} has ended, but {reason}"
        self._context.log.info("Job %s has ended, but %s", job.id, reason)
        is_slot_needed = partial(self._services.must_yield, claim.node, claim.submitter)
        with quota.keeping_outputs(job, outcome.refused_bytes, wait_reason):
            self._services.link.changed()
            outcome = await deliver_when_room(
                quota, job, outcome, fetch, self._activate, is_slot_needed, kept_until
            )
        self._services.undelivered.pop(self.job, None)
        return outcome

    async def _stop(self, reason: str, *, is_lost: bool) -> state.Stopped:
        """Releases the claim if the job has its slot, while a shadow takes what the job sends home."""
        has_slot = is_lost or await self._driver.run.clear_way_to_stop(self)
        usual_s = self._context.config[knobs.JOB_DEFAULT_MAX_VACATE_TIME]
        grace_s = 0 if is_lost else max(0, number(self.job.ad, "JobMaxVacateTime", usual_s))
        run = None if is_lost else await self._run_to_stop()
        async with last_report(self._services, self.job, run) as last:
            released = await self._driver.release(reason, grace_s) if has_slot else ClaimReleased()
        return state.Stopped(released, last.outcome)

    async def _run_to_stop(self) -> RunAttempt | None:
        """How a shadow can reach a job that is to be stopped, if that has anything to send home.

        The shadow also tells the starter why, which chooses the signal.
        """
        has_signals = "RemoveKillSig" in self.job.ad or "HoldKillSig" in self.job.ad
        if (self.attempt.in_place and not has_signals) or self._host.is_cut_off():
            return None
        if not self.last_run and self.attempt.started:  # In an earlier life of the schedd.
            with contextlib.suppress(PeerError, CannotActivate, TimeoutError):
                async with asyncio.timeout(START_TIMEOUT_S):
                    return await self._activate()
        return self.last_run
