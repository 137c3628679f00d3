"""Holds a claim, and gives it attempts until it has no more. `attempt.py` takes each of them to its end."""

import asyncio
from collections.abc import Awaitable, Callable

from ....classad.vocabulary import HoldCode
from ....config import knobs
from ....protocol.auth.tokens import SECRET_BYTES
from ....protocol.commands.attempts import Hold, Outcome, Progress, RunAttempt
from ....protocol.commands.claims import ChangeClaim, ClaimReleased
from ....protocol.errors import PeerError
from ...core.jobs.attributes import text
from ...core.jobs.job_files import runs_in_place
from ...core.jobs.resources import Resources
from ...core.runtime.context import Backoff, monotonic
from ..metering import new_meter
from ..queue.meter import Meter
from ..queue.model import Attempt, Claim, Job
from ..services import Services
from ..startd_client import call_startd
from .attempt import AttemptDriver
from .attempt_state import START_TIMEOUT_S
from .dollar_dollar import fixed_for_attempt
from .leases import Contact, unsaved_work_s
from .placement import Placement
from .run import Run

_PROMPT_S = 1.0


class ClaimDriver:
    """Holds what outlasts one attempt: the claim's lease, and whether it may take another job."""

    def __init__(self, services: Services, claim: Claim, placement: Placement) -> None:
        self.claim, self.placement = claim, placement
        self.slot_name, self.address = text(claim.slot, "Name"), text(claim.slot, "MyAddress")
        self.is_here = claim.node in ("", services.link.membership.node)
        self.attempts: dict[str, AttemptDriver] = {}  # Those that have not ended, in order, by id.
        self.serial = 0  # Of its latest attempt.
        self.run = Run(services, self)
        self.changed = asyncio.Event()  # It may want another job, or have to give some back.
        self.on_start: Callable[[], None] | None = None  # Called as each job's program starts.
        self.contact = Contact(claim.key, 0, claim.lease_s, monotonic())
        self.renewal_sent = monotonic()  # Answered or not, it may have extended the lease.
        self.silence: str | None = None  # Why the machine has been given up, if it has.
        self.is_releasing = False
        self.why_released: str | None = None
        self._services, self._context = services, services.context
        self._undriven: list[AttemptDriver] = []
        self._meter: Meter | None = None
        self._release_reason = "it has no more work"
        self._is_retired = self._has_release_failed = False

    async def drive(self, feed: Callable[[], Awaitable[None]] | None = None) -> None:
        """Runs the claim's attempts until there is none, and then releases the claim.

        After each change `feed` may give it more, with `begin` or `send_ahead`. `ClaimReuse` supplies that.
        """
        while True:
            for attempt in self._undriven:
                attempt.task = self._context.spawn(attempt.run(), attempt.attempt.id)
            self._undriven.clear()
            if self.attempts:
                await self.changed.wait()
            self.changed.clear()
            if feed and not self._is_retired and not self.is_releasing:
                await feed()
            if not self.attempts:
                break
        await self.release(self._release_reason)
        self._services.journal.drop_claim(self.claim)

    def begin(self, job: Job) -> None:
        """Begins a run with an idle job, which is marked as running."""
        now = self._context.world.now()
        self._services.queue.begin(job, self._new_attempt(job, now), self.claim.slot, now)
        self.take_up(job, is_inherited=False)

    def send_ahead(self, job: Job) -> bool:
        """Puts an idle job behind the others of the run. Returns False if it has to begin one of its own."""
        attempt = self._new_attempt(job, self._context.world.now())
        if attempt.outcome or attempt.in_place != self.run.in_place:
            return False
        attempt.is_follower = True
        self._services.queue.send_ahead(job, attempt)
        self.take_up(job, is_inherited=False)
        return True

    def take_up(self, job: Job, *, is_inherited: bool) -> None:
        """Takes charge of a job's attempt. It `is_inherited` if an earlier life of the schedd made it."""
        attempt = job.attempt
        assert attempt
        if not self.attempts:
            self.contact = Contact(self.claim.key, attempt.serial, self.claim.lease_s, monotonic())
            self.run.begin(job, attempt)
        self.serial = attempt.serial
        self.attempts[attempt.id] = AttemptDriver(self._services, self, job, is_inherited=is_inherited)
        self._undriven.append(self.attempts[attempt.id])

    def attempt_ended(self, ended: AttemptDriver) -> None:
        del self.attempts[ended.attempt.id]
        self.changed.set()

    def _new_attempt(self, job: Job, now: float) -> Attempt:
        random, slot = self._context.world.random, self.claim.slot
        name = job.new_attempt_id(random)
        key = random.randbytes(SECRET_BYTES)
        attempt = Attempt(name, key, self.claim.key.id, self.serial + 1, in_place=True)
        attempt.meter = self._meter = new_meter(job, self.claim, now, self._meter)
        try:
            attempt.overrides = fixed_for_attempt(job.ad, slot, now)
        except ValueError as error:
            attempt.outcome = Outcome(Progress(hold=Hold(HoldCode.UNSPECIFIED.value, 0, str(error))))
        attempt.in_place = runs_in_place(job.ad_for(attempt), slot, as_owner=self.claim.as_owner)
        return attempt

    async def change_claim(self, size: Resources, lease_s: float, limits: str, submitter: str) -> None:
        """Has the machine fit the claim to its next job. Raises PeerError."""
        claim = self.claim
        request = ChangeClaim(claim.key, self.serial, *size[:3], lease_s, limits, submitter)
        changed = await call_startd(self._services.link, claim.node, request, START_TIMEOUT_S)
        claim.slot = claim.slot.copy()  # Others may still use the ad as it was.
        claim.slot.update(changed.changes)
        claim.lease_s, claim.limits, claim.submitter = lease_s, limits, submitter
        self._meter = None
        self._services.journal.save_claim(claim)

    def reach(self, attempt: Attempt) -> RunAttempt | None:
        """How a shadow reaches the attempt, while that is supervised."""
        driver = self.attempts.get(attempt.id)
        return driver.last_run if driver and driver.lifecycle.is_supervised else None

    @property
    def job_at_risk(self) -> Job | None:
        """The furthest of the jobs that cannot move on until the machine is heard, or given up."""
        furthest = None
        for each in self.attempts.values():
            if each.lifecycle.awaits_machine and (each.attempt.started or not furthest):
                furthest = each.job
        return furthest

    @property
    def is_nearly_done(self) -> bool:
        """Whether it is about to record a job's end, or to be released."""
        attempts = self.attempts.values()
        if not attempts:
            is_gone = self.silence or self._has_release_failed
            return not is_gone and monotonic() - self.contact.heard_at < _PROMPT_S
        return any(each.lifecycle.is_finishing for each in attempts)

    def silence_timeout_s(self) -> float:
        """How long the job is worth waiting for, should its machine fall silent."""
        job, least_s = self.job_at_risk, self._context.config[knobs.SILENT_MACHINE_PATIENCE]
        attempt = job and job.attempt
        last_heard = self._context.world.now() - (monotonic() - self.contact.heard_at)
        unsaved_s = unsaved_work_s(job.ad, last_heard) if job and attempt and attempt.started else 0
        return self.contact.timeout_s(unsaved_s, least_s, is_binding=bool(attempt and attempt.in_place))

    def interrupt(self, only: Attempt | None = None) -> None:
        """Ends the attempts' supervision, as a job was held or removed, or the machine is given up."""
        for driver in self.attempts.values():
            if not only or driver.attempt is only:
                driver.interrupt()

    def give_up(self, silence: str) -> None:
        """Lets the job move on. The claim is renewed no more, and is released when its machine is back."""
        job = self.job_at_risk
        self._context.log.info("Job %s: giving it up on %s, as %s", job and job.id, self.slot_name, silence)
        self.silence = silence
        self.is_releasing = True
        self.retire(f"the schedd gave the job up, because {silence}")
        self.interrupt()

    def retire(self, reason: str | None) -> None:
        """Has the claim take no further job."""
        self._is_retired = True
        self._release_reason = reason or self._release_reason

    async def release(self, reason: str, grace_s: float = 0) -> ClaimReleased:
        """Ends the claim. Returns when the machine confirms that, or cannot be running the job any more."""
        if self.why_released:
            return ClaimReleased()
        await self._services.journal.committed()  # The last job's results must be safe before they go.
        self.is_releasing = True
        host, backoff, released = self.placement.host, Backoff(0.05, 5.0), ClaimReleased()
        deadline = self.renewal_sent + host.longest_survival_s() + grace_s
        while monotonic() < deadline:
            if host.is_cut_off():  # The startd ends the claim when it hears so, and cannot tell us.
                break
            if self.silence and self.job_at_risk:  # The job waits no longer, and `run` tries again.
                return released
            try:
                released = await host.release(reason, grace_s)
                break
            except PeerError:
                self._has_release_failed = True
                await asyncio.sleep(backoff.next_s())
        else:
            self._context.log.warning(
                "%s never confirmed the end of a claim; its lease is over", self.slot_name
            )
        self.why_released = f"its claim was ended, as {reason}"
        self.interrupt()
        return released
