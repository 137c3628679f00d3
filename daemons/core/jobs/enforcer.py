"""Holds the jobs that pass their limits. It measures and kills them itself, as a user controls a starter."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from ....classad import ClassAd
from ....config import knobs
from ....protocol.commands.attempts import ConfineAttempt, HoldAttempt, NewAttempt, Overrun
from ....protocol.commands.claims import ClaimKey
from ....protocol.errors import PeerError, Unreachable
from ..platform.job_limits import CannotConfine, Caps, JobLimiter, JobMonitor, Reading
from ..runtime.context import CannotRun, Context, monotonic
from ..runtime.user_processes import UserProcess
from ..storage.files import tree_size_kib
from .attributes import text
from .limits import Limits, Use, disk_overrun, exceeded, memory_overrun, quota_overrun, task_overrun

# The shortest and longest pause between checks. Within these, checking takes a tenth of the time.
_PROCESS_PAUSES_S = (0.25, 5.0)
_DISK_PAUSES_S = (1.0, 60.0)
_STARTER_TIMEOUT_S = 15.0  # The job is frozen meanwhile.
_REMEMBERED_OVERRUNS = 1000
_SMALL_SANDBOX_KIB = 1024  # Its job is not what has filled a quota.
_NO_USE = Use(0, 0, is_bound=False)


class _Claim(Protocol):
    @property
    def key(self) -> ClaimKey: ...


Claim = TypeVar("Claim", bound=_Claim)


@dataclass(eq=False)
class _Job(Generic[Claim]):
    attempt: str
    ad: ClassAd
    slot: ClassAd
    sandbox: str
    claim: Claim
    starter: UserProcess
    caps: Caps
    overrun: Overrun | None = None
    may_be_killed: bool = False  # The starter knows of the overrun, or is dead.
    is_closed: bool = False  # Its cgroup is gone.
    confining: asyncio.Task[None] | None = None
    memory: Use = _NO_USE  # By the last quick reading.
    disk: Use = _NO_USE
    has_run: bool = True  # Since its disk was measured.


class Enforcer(Generic[Claim]):
    def __init__(
        self,
        context: Context,
        node: str | None,
        memory_mib: int,
        free_disk_kib: Callable[[], int],
        *,
        passed_quota: Callable[[str, int], str | None] | None = None,
        before_kill: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """With a `node` it takes over that node's cgroup if it can, which only one of its daemons may do.

        `passed_quota` gives the quota, if an owner's sandboxes of so many KiB in all are over it.
        """
        self._context, self._world = context, context.world
        self._free_disk_kib, self._passed_quota, self._before_kill = free_disk_kib, passed_quota, before_kill
        self._limits = Limits(context.config, memory_mib)
        self._jobs: dict[str, _Job[Claim]] = {}  # By attempt.
        self._has_jobs = asyncio.Event()
        self._running: list[str] = []  # The attempts that had processes at the last check.
        self._overruns: dict[str, Overrun] = {}
        self._starters: set[UserProcess] = set()
        self._cgroups: JobLimiter | None = None
        enforcing = self._choose_monitor(node)
        self.monitor = enforcing or self._world.watch_jobs()  # Jobs without limits may still be suspended.
        if enforcing:
            context.spawn(self._keep_checking(enforcing, self._check_processes, *_PROCESS_PAUSES_S), "limits")
            if self._limits.on_disk:
                context.spawn(
                    self._keep_checking(enforcing, self._check_disk, *_DISK_PAUSES_S), "disk limits"
                )

    async def add(self, claim: Claim, starter: UserProcess, request: NewAttempt) -> None:
        """Puts a job under its limits, before it is sent. Raises PeerError."""
        await self._add_starter(starter)
        attempt, ad, slot = request.assignment.attempt, request.assignment.job, request.slot
        job = _Job(attempt, ad, slot, request.sandbox, claim, starter, self._limits.caps(ad, slot))
        self._jobs[attempt] = job
        self.monitor.add(attempt, starter.process.pid, job.caps)
        self._has_jobs.set()

    @property
    def uses_cgroups(self) -> bool:
        return self._cgroups is not None

    def impose_limits(self, attempt: str, vacate: Callable[[Claim, str], None]) -> None:
        """With cgroups, puts a job that its starter has taken in one. Calls `vacate` if that fails."""
        if self._cgroups and (job := self._jobs.get(attempt)):
            job.confining = self._context.spawn(self._confine(self._cgroups, job, vacate), "confine")

    async def finish(self, attempt: str) -> None:
        """Forgets a job, which should be gone. With cgroups, it then is."""
        if not (job := self._jobs.pop(attempt, None)):
            return
        if self._cgroups and not job.is_closed:
            if job.confining:
                job.confining.cancel()
            await self._world.offload(partial(self._cgroups.close, job.attempt))
        self.monitor.drop(job.attempt)

    async def wake_starter(self, starter: UserProcess, overdue: list[str]) -> None:
        """Wakes a starter that is slow to end a job, as its user may have stopped it. Freezes late jobs."""
        if not starter.link.error:
            self.monitor.wake(starter.process.pid)
            # Not killed, or the starter might report that as an ordinary end.
            for attempt in filter(self._jobs.__contains__, overdue):
                await self._world.offload(partial(self.monitor.freeze, attempt))

    def overrun(self, claim_id: str) -> Overrun | None:
        """The claim's last overrun, for a schedd that did not hear of it from the starter."""
        return self._overruns.get(claim_id)

    async def stop(self) -> None:
        if self._cgroups:
            await self._clean_up(self._cgroups.dissolve)

    def _choose_monitor(self, node: str | None) -> JobMonitor | None:
        method, log = self._context.config[knobs.ENFORCE_LIMITS], self._context.log
        why_not = f"ENFORCE_LIMITS is {method}"
        if node is None:
            return None if method == "none" else self._world.watch_jobs()
        if method == "none":
            log.info("Jobs' limits are not enforced, because %s", why_not)
            return None
        if method != "watch":
            try:
                self._cgroups = self._world.confine_jobs(node[:8])
                log.info("Jobs' limits are enforced by %s", self._cgroups.place)
                return self._cgroups
            except CannotConfine as error:
                if method == "cgroup":
                    remedy = "Run the master in a cgroup of its own (Delegate=yes), or set it to auto."
                    raise CannotRun(f"{why_not}, but {error}. {remedy}") from None
                why_not = str(error)
        log.info("Jobs' limits are enforced by watching their processes, not by cgroups, because %s", why_not)
        return self._world.watch_jobs()

    async def _add_starter(self, starter: UserProcess) -> None:
        if not self._cgroups or starter in self._starters:
            return
        pid, caps = starter.process.pid, self._limits.starter_caps()
        try:
            await self._world.offload(partial(self._cgroups.admit_starter, pid, caps))
        except OSError as error:
            raise Unreachable(self._log_cgroup_error(error)) from None
        if starter not in self._starters:
            self._starters.add(starter)
            self._context.spawn(self._remove_starter_at_exit(self._cgroups, starter), "starter's cgroup")

    async def _remove_starter_at_exit(self, limiter: JobLimiter, starter: UserProcess) -> None:
        await starter.gone.wait()
        self._starters.remove(starter)
        await self._clean_up(partial(limiter.dismiss_starter, starter.process.pid))

    async def _clean_up(self, work: Callable[[], None]) -> None:
        try:
            await self._world.offload(work)
        except OSError as error:
            self._log_cgroup_error(error)

    def _log_cgroup_error(self, error: OSError) -> str:
        message = f"{error.filename} cannot be changed: {error.strerror}"
        self._context.log.warning("%s", message)
        return message

    async def _confine(
        self, limiter: JobLimiter, job: _Job[Claim], vacate: Callable[[Claim, str], None]
    ) -> None:
        # A starter that has died, or has let the attempt go, is the daemon's concern.
        with contextlib.suppress(PeerError), job.starter.link.open(ConfineAttempt(job.attempt)) as call:
            while await call.receive():  # The program starts again after each checkpoint.
                try:
                    await self._world.offload(partial(limiter.enclose, job.attempt))
                except OSError as error:
                    vacate(job.claim, f"the job cannot be confined, as {self._log_cgroup_error(error)}")
                    await call.reply()  # It stays paused until it is killed.
                    return
                await call.send(None)
            reading = await self._world.offload(partial(limiter.close, job.attempt))
            job.is_closed = True
            self._check_caps(limiter, job, reading)
            if job.overrun:  # Or the starter would report an ordinary end.
                await job.starter.link.call(HoldAttempt(job.overrun))
            await call.send(None)
            call.let_finish()

    async def _keep_checking(
        self,
        monitor: JobMonitor,
        check: Callable[[JobMonitor], Awaitable[None]],
        least_s: float,
        most_s: float,
    ) -> None:
        took_s = 0.0
        while True:
            if not self._jobs:
                self._has_jobs.clear()
                await self._has_jobs.wait()
            await asyncio.sleep(min(max(least_s, took_s * 9), most_s))
            began = monotonic()
            await check(monitor)
            took_s = monotonic() - began

    async def _check_processes(self, monitor: JobMonitor) -> None:
        readings = await self._world.offload(monitor.survey)
        self._running = list(readings)
        jobs = self._running_jobs()
        for attempt, job in jobs.items():
            if not (reading := readings[attempt]).is_at_rest:
                job.memory = self._limits.memory_use(job.ad, job.slot, reading.memory_kib)
                job.has_run = True
                self._check_caps(monitor, job, reading)
        for job in [job for job in jobs.values() if job.may_be_killed]:
            await self._world.offload(partial(monitor.kill, job.attempt))
        is_any_beyond_slot = any(job.memory.used_kib > job.memory.slot_kib for job in jobs.values())
        if is_any_beyond_slot and self._limits.memory_policy != "none":
            await self._check_memory(monitor, jobs)

    def _running_jobs(self) -> dict[str, _Job[Claim]]:
        return {attempt: job for attempt in self._running if (job := self._jobs.get(attempt))}

    def _check_caps(self, monitor: JobMonitor, job: _Job[Claim], reading: Reading) -> None:
        memory_kib, tasks = job.caps.memory_kib, job.caps.tasks
        if memory_kib is not None and reading.hit_memory_cap:
            use = self._limits.memory_use(job.ad, job.slot, reading.memory_kib)
            self._hold(monitor, job, memory_overrun(job.attempt, job.ad, job.slot, use, memory_kib))
        elif tasks is not None and (reading.hit_task_cap or reading.tasks > tasks):
            self._hold(monitor, job, task_overrun(job.attempt, job.slot, reading.tasks, tasks))

    async def _check_memory(self, monitor: JobMonitor, jobs: dict[str, _Job[Claim]]) -> None:
        limits, uses = self._limits, {attempt: job.memory for attempt, job in jobs.items()}
        # The quick figure, then the exact one twice: processes change while they are being added up.
        for is_last in (False, False, True):
            unused_kib = limits.machine_kib - sum(use.used_kib for use in uses.values())
            over = self._exceeded(jobs, uses, min(monitor.available_memory_kib(), unused_kib))
            if not over or is_last:
                break
            for attempt, use in uses.items():
                if use.used_kib > use.slot_kib:
                    exact_kib = await self._world.offload(partial(monitor.exact_memory_kib, attempt))
                    uses[attempt] = use._replace(used_kib=exact_kib)
        for job, limit_kib in over.items():
            overrun = memory_overrun(job.attempt, job.ad, job.slot, uses[job.attempt], limit_kib)
            self._hold(monitor, job, overrun)

    async def _check_disk(self, monitor: JobMonitor) -> None:
        def measure(job: _Job[Claim]) -> int:
            return tree_size_kib(job.sandbox) + monitor.nameless_files_kib(job.attempt, job.sandbox)

        jobs = self._running_jobs()
        if due := [job for job in jobs.values() if job.has_run]:
            for job in due:
                job.has_run = False
            sizes = await self._world.offload(lambda: {job: measure(job) for job in due})
            for job, size_kib in sizes.items():
                job.disk = self._limits.disk_use(job.ad, job.slot, size_kib)
        uses = {attempt: job.disk for attempt, job in jobs.items()}
        try:
            free_kib = self._free_disk_kib()
        except OSError:
            return  # The sandboxes have gone with their folder.
        for job, limit_kib in self._exceeded(jobs, uses, free_kib - self._limits.reserved_disk_kib).items():
            self._hold(
                monitor, job, disk_overrun(job.attempt, job.ad, job.slot, uses[job.attempt], limit_kib)
            )
        self._check_quotas(monitor, {job: job.disk.used_kib for job in jobs.values() if not job.overrun})

    def _check_quotas(self, monitor: JobMonitor, sizes_kib: dict[_Job[Claim], int]) -> None:
        """Holds the largest job of each owner who is over."""
        if not self._passed_quota:
            return
        by_starter: dict[UserProcess, list[_Job[Claim]]] = {}
        for job in sizes_kib:
            by_starter.setdefault(job.starter, []).append(job)
        for starter, jobs in by_starter.items():
            largest = max(jobs, key=sizes_kib.__getitem__)
            if sizes_kib[largest] < _SMALL_SANDBOX_KIB:
                continue
            if quota := self._passed_quota(starter.launch.account, sum(sizes_kib[job] for job in jobs)):
                self._hold(monitor, largest, quota_overrun(largest.attempt, sizes_kib[largest], quota))

    def _exceeded(
        self, jobs: dict[str, _Job[Claim]], uses: dict[str, Use], free_kib: int
    ) -> dict[_Job[Claim], int]:
        """The jobs to hold, with their limits. What held jobs are about to give back counts as free."""
        staying = {attempt: use for attempt, use in uses.items() if not jobs[attempt].overrun}
        free_kib += sum(use.used_kib for attempt, use in uses.items() if attempt not in staying)
        limits = exceeded(staying, free_kib, self._limits.spare_percent)
        return {jobs[attempt]: limit_kib for attempt, limit_kib in limits.items()}

    def _hold(self, monitor: JobMonitor, job: _Job[Claim], overrun: Overrun) -> None:
        if job.overrun or self._jobs.get(job.attempt) is not job:
            return
        job.overrun = self._overruns[job.claim.key.id] = overrun
        if len(self._overruns) > _REMEMBERED_OVERRUNS:
            del self._overruns[next(iter(self._overruns))]
        self._context.log.info(
            "%s: holding attempt %s. %s", text(job.slot, "Name"), job.attempt, overrun.hold.reason
        )
        self._context.spawn(self._kill(monitor, job, overrun), "hold")

    async def _kill(self, monitor: JobMonitor, job: _Job[Claim], overrun: Overrun) -> None:
        """Kills a job that has overrun. The starter hears first, or it would report an ordinary end."""
        starter = job.starter
        await self._world.offload(partial(monitor.freeze, job.attempt))
        try:
            if not starter.link.error:
                monitor.wake(starter.process.pid)
            if self._before_kill:
                await self._before_kill()
            await starter.link.call(HoldAttempt(overrun), _STARTER_TIMEOUT_S)
        except PeerError as error:
            self._context.log.info("Killing the starter of attempt %s: %s", job.attempt, error)
            starter.process.kill()
        job.may_be_killed = True
        await self._world.offload(partial(monitor.kill, job.attempt))
