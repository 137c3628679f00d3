"""Charging each run to its user and group, in the table that `pycondor usage` reads."""

from ...classad import ClassAd
from ...protocol.commands.attempts import Outcome, Progress
from ...protocol.timeouts import REPORT_DELAY_S
from ...protocol.transfer.checkpoints import NUMBER
from ..core.jobs.attributes import number, text
from ..core.jobs.resources import GPUS
from ..core.jobs.submitters import NICE
from ..core.platform.world import World
from ..core.runtime.context import monotonic
from .queue.meter import Meter, sane_count
from .queue.model import Attempt, Claim, Job
from .queue.state import JobQueue
from .storage.group_commit import Journal


def new_meter(job: Job, claim: Claim, now: float, last: Meter | None = None) -> Meter:
    """Makes an attempt's meter. `last` is the claim's last, which had the same slot and submitter."""
    began_ms, checkpoint = int(now * 1000), int(number(job.ad, NUMBER, -1))
    if last:
        return Meter(last.user, last.group, last.cores, last.gpus, began_ms, checkpoint)
    user, slot = job.cluster.owner_name, claim.slot
    cores, gpus = (0, 0) if claim.is_local else (number(slot, "Cpus"), number(slot, GPUS))
    names = _storable(user), _storable(group_of(claim.submitter, user, job.ad))
    return Meter(*names, sane_count(cores), sane_count(gpus), began_ms, checkpoint)


def group_of(submitter: str, user: str, job: ClassAd) -> str:
    """The group to charge, from the claim's negotiated name. AcctGroup alone may say anything."""
    if not submitter or submitter in (user, NICE + user):
        return ""
    name, own = submitter.rpartition("@")[0].lower(), user.rpartition("@")[0].lower()
    if f".{name}".endswith(f".{own}"):
        return name.removesuffix(own).removesuffix(".")
    stated = text(job, "AcctGroup").lower()
    return stated if stated and name.startswith(f"{stated}.") else name.rpartition(".")[0] or name


def _storable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


class Metering:
    def __init__(self, world: World, queue: JobQueue, journal: Journal) -> None:
        self._world, self._queue, self._journal = world, queue, journal

    def hear(self, job: Job, attempt: Attempt, progress: Progress, witnessed_ms: int = 0) -> None:
        """Charges the use that a machine reports. For a node, `job` stands for the one in the queue."""
        if attempt.meter and (charges := attempt.meter.hear(progress, witnessed_ms, self._world.now())):
            self._journal.charge(charges)
            if stored := self._queue.find(job.id):
                self._journal.save_job(stored)

    def attempt_ended(self, attempt: Attempt, outcome: Outcome, was_wanted: bool) -> None:
        """Charges a run that did not finish as wasted."""
        has_finished = was_wanted and outcome.progress.exit and not outcome.progress.hold
        for run in attempt.runs:
            if run.meter and not has_finished:
                self._journal.charge(run.meter.wasted())
            run.meter = None  # After `rm -forcex` its driver may hear more.


class Stopwatch:
    """Times a run by the schedd's own clock, for as long as one call to its shadow lasts."""

    def __init__(self, metering: Metering, job: Job, attempt: Attempt) -> None:
        self._metering, self._job, self._attempt = metering, job, attempt
        self._zero = monotonic() - (attempt.meter.held_ms / 1000 if attempt.meter else 0)
        self._is_running = not attempt.started  # Or it may have ended while nobody listened.

    def turn_came(self) -> None:
        """Starts again for a job that was sent ahead. Its reports are held back, which is not its time."""
        self._zero = monotonic() + REPORT_DELAY_S

    def hear(self, progress: Progress) -> None:
        self._is_running = self._is_running or not progress.is_over
        self._charge(progress, monotonic_now := monotonic())
        if meter := self._attempt.meter:  # Its machine may have told of time that went unseen.
            self._zero = min(self._zero, monotonic_now - meter.held_ms / 1000)

    def stop(self, monotonic_now: float) -> None:
        """Charges up to that moment, for a call that ends with no outcome."""
        self._charge(Progress(), monotonic_now)

    def _charge(self, progress: Progress, monotonic_now: float) -> None:
        witnessed_ms = max(0, round((monotonic_now - self._zero) * 1000)) if self._is_running else 0
        self._metering.hear(self._job, self._attempt, progress, witnessed_ms)
