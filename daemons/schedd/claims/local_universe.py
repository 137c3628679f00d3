"""The local and scheduler universes: jobs that run on the submit node at once, with no slot and no match.

The schedd stands in for a startd, with starters of its own. Unlike other jobs, these end with it.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from functools import partial

from ....classad import ClassAd, dags
from ....classad.matching import accepts, is_true
from ....classad.vocabulary import Universe
from ....config import knobs
from ....protocol.commands.attempts import AddAttempts, Assignment, NewAttempt, RemoveAttempt
from ....protocol.commands.claims import ClaimKey, ClaimReleased
from ....protocol.errors import PeerError
from ....protocol.identity import Service
from ....protocol.net.addresses import Address
from ...core.jobs.enforcer import Enforcer
from ...core.jobs.limits import states_a_limit
from ...core.jobs.resources import NAMES, requested, rounded
from ...core.jobs.sandboxes import Sandboxes
from ...core.platform.world import Account
from ...core.pool.queries import in_turns
from ...core.runtime.context import Context, monotonic, wait_for
from ...core.runtime.user_processes import UserProcess, UserProcesses
from ..queue.autoclusters import Autocluster
from ..queue.model import Claim, Job
from ..services import Services
from .claim_backoff import ClaimFailure
from .driver import ClaimDriver
from .placement import CannotActivate, Placement
from .table import ClaimTable

_RETRY_S = 5.0
_FRONT = 50
_SHARE_OF_TIME = 0.05  # A long line is gone through less often.
_LEASE_S = 60.0
_DETACHED = (
    "its DAG is run from the machine in its DAG_Host, so this job stays idle until the DAG ends. "
    "If that machine has restarted, submit the DAG again there"
)
_START = {Universe.LOCAL: knobs.START_LOCAL_UNIVERSE, Universe.SCHEDULER: knobs.START_SCHEDULER_UNIVERSE}


@dataclass
class LocalStarter:
    """The `Host` of a local job's claim, which serves one attempt."""

    _context: Context
    _claim: Claim
    _starters: UserProcesses
    _sandboxes: Sandboxes
    _enforcer: Enforcer[Claim]
    _is_inherited: bool
    takes_followers = False
    _handed: tuple[UserProcess, str] | None = None  # The starter, and the attempt that it was given.

    def is_cut_off(self) -> bool:
        return False

    def longest_survival_s(self) -> float:
        return math.inf

    async def connect(self) -> None:
        pass

    async def activate(self, serial: int, assignment: Assignment) -> Address:
        if self._is_inherited:
            raise CannotActivate("the schedd restarted")
        if not self._handed:
            starter = await self._starters.get(self._claim.owner)
            self._handed = starter, assignment.attempt
            sandbox = self._sandboxes.path(starter.launch.run_as, assignment.attempt)
            new = NewAttempt(assignment, self._claim.slot, sandbox)
            request = AddAttempts(self._claim.key.id, [new])
            try:
                # A user who has the node to themselves gets no limit that they did not ask for.
                if self._context.is_shared or states_a_limit(assignment.job, self._claim.slot):
                    await self._enforcer.add(self._claim, starter, new)
                    await starter.link.call(request, timeout_s=None)
                else:
                    await starter.link.call(request)
            except PeerError as error:
                raise CannotActivate(f"the starter did not take the job: {error}") from None
        if self._handed[0].link.error:
            raise CannotActivate("the starter died")
        return Address(self._context.launch.interface.own_host, self._handed[0].port)

    async def release(self, reason: str, grace_s: float) -> ClaimReleased:
        if not self._handed:
            return ClaimReleased()
        starter, attempt = self._handed
        usage = None
        try:
            removed = await starter.link.call(RemoveAttempt(attempt, reason, grace_s), timeout_s=None)
            usage = removed.usage
        except PeerError:
            starter.process.kill()
            await starter.gone.wait()
            await self._sandboxes.remove(self._sandboxes.path(starter.launch.run_as, attempt))
        await self._enforcer.finish(attempt)
        return ClaimReleased(usage, self._enforcer.overrun(self._claim.key.id))


class LocalJobs:
    def __init__(self, services: Services, claims: ClaimTable) -> None:
        self._services, self._context, self._claims = services, services.context, claims
        self._folder = self._context.config[knobs.SPOOL] / "local"
        self._sandboxes = Sandboxes(
            self._context, self._folder, services.link.membership.node, knobs.SPOOL.name
        )
        self.starters = UserProcesses(
            self._context, Service.STARTER, self._has_jobs_of, self._prepare_account
        )
        self.wake = asyncio.Event()
        self._running: Counter[int] = Counter()
        self._running_of: Counter[tuple[str, int]] = Counter()  # By owner and universe.
        self._failures: dict[str, tuple[float, str]] = {}  # Until when each owner's jobs pause, and why.
        free_disk_kib = partial(self._context.world.free_disk_kib, self._folder)
        self._enforcer = Enforcer[Claim](
            self._context,
            None,
            self._context.config[knobs.MEMORY],
            free_disk_kib,
            passed_quota=self._passed_quota,
        )

    async def adopt(self, claims: list[Claim], jobs: dict[str, list[Job]]) -> None:
        await self._sandboxes.clear_leftovers()
        for claim in claims:
            self._start(claim, next(iter(jobs.get(claim.key.id, ())), None), 0, is_inherited=True)

    async def run(self, schedd: ClassAd) -> None:
        """Tries the front of each line at every change, and all the rest every few seconds."""
        lines, next_full_try = self._services.queue.waiting.local, 0.0
        while not self._context.stopping.is_set():
            self.wake.clear()
            began = monotonic()
            is_full_try = began >= next_full_try
            # Whoever has the fewest running gets the first chance of a free place.
            for (_, universe), line in sorted(lines.items(), key=lambda item: self._running_of[item[0]]):
                autoclusters = line.front(line.size if is_full_try else _FRONT)
                async for autocluster in in_turns(autoclusters):
                    self._start_jobs_of(autocluster, Universe(universe), schedd)
            if is_full_try:
                next_full_try = monotonic() + max(_RETRY_S, (monotonic() - began) / _SHARE_OF_TIME)
            await wait_for(self.wake, _RETRY_S if lines else None)

    def _start_jobs_of(self, autocluster: Autocluster, universe: Universe, schedd: ClassAd) -> None:
        world, start = self._context.world, _START[universe]
        while autocluster.count and not self._context.is_draining:
            resumes, failure = self._failures.get(autocluster.owner, (0.0, ""))
            if monotonic() < resumes:
                autocluster.reason = failure
                return
            job, host = autocluster.first, self._host_ad(schedd, autocluster.owner, universe)
            # Whatever its ad says, a spooled job never runs here: its owner may have no account on this node.
            if job.cluster.spool or dags.HOST in job.ad:
                autocluster.reason = _DETACHED
                return
            autocluster.could_run = accepts(job.ad, host, world.now())
            if not autocluster.could_run:
                autocluster.reason = "the submit machine does not meet its requirements"
                return
            if not is_true(self._context.config[start].evaluate(host, job.ad, now=world.now())):
                autocluster.reason = self._why_no_place(autocluster.owner, universe)
                return
            host.update(rounded(requested(job.ad, host)).attributes())
            claim = Claim(
                ClaimKey(world.random.randbytes(8).hex(), b""), "", autocluster.owner, host, _LEASE_S
            )
            self._services.journal.save_claim(claim)
            self._start(claim, job, universe, is_inherited=False)
            self.wake.set()  # The next in line may be beyond the front that is being tried.

    def _why_no_place(self, owner: str, universe: Universe) -> str:
        reason = f"{_START[universe].name} does not let it start yet"
        if not (total := self._running[universe]):
            return reason
        own = self._running_of[owner, universe]
        return (
            f"{reason}: {total} {universe.name.lower()} job(s) are running, and {own} of them are its owner's"
        )

    def _passed_quota(self, owner: str, sandboxes_kib: int) -> str | None:
        quota = self._services.quota
        return quota.described(owner) if quota.room_bytes(owner, sandboxes_kib * 1024) < 0 else None

    def _host_ad(self, schedd: ClassAd, owner: str, universe: Universe) -> ClassAd:
        ad, config = schedd.copy(), self._context.config
        ad.update({name: config.text(name) or "" for name in ("Arch", "OpSys", "OpSysAndVer")})
        size = (config[knobs.NUM_CPUS], config[knobs.MEMORY], self._context.world.free_disk_kib(self._folder))
        ad["HasJobDeferral"] = True
        ad.update(zip(NAMES, size, strict=True))
        ad["TotalLocalJobsRunning"] = self._running[Universe.LOCAL]
        ad["TotalSchedulerJobsRunning"] = self._running[Universe.SCHEDULER]
        ad["OwnerJobsRunning"] = self._running_of[owner, universe]
        ad["PlacesKeptForOthers"] = self._running_of[owner, universe] if self._context.is_shared else 0
        return ad

    def _start(self, claim: Claim, job: Job | None, universe: int, *, is_inherited: bool) -> None:
        failures: list[ClaimFailure] = []

        async def run() -> None:
            await driver.drive()
            self._claims.remove(claim)
            if failures and not is_inherited:
                reason = f"starting on the submit machine failed: {failures[0].cause}"
                self._failures[claim.owner] = monotonic() + _RETRY_S, reason
            self._running[universe] -= 1
            self._running_of[claim.owner, universe] -= 1
            self.wake.set()

        host = LocalStarter(
            self._context, claim, self.starters, self._sandboxes, self._enforcer, is_inherited
        )
        placement = Placement(
            host, self._services.queue, lambda _, failure: failures.append(failure), records_failures=False
        )
        driver = ClaimDriver(self._services, claim, placement)
        if job and is_inherited:
            driver.take_up(job, is_inherited=True)
        elif job:
            driver.begin(job)
        self._claims.add(driver)
        self._running[universe] += 1
        self._running_of[claim.owner, universe] += 1
        self._context.spawn(run(), "local job")

    def _prepare_account(self, owner: str) -> Account | None:
        self._sandboxes.prepare(account := self._services.accounts.for_jobs(owner))
        return account

    def _has_jobs_of(self, owner: str) -> bool:
        return any(claim.owner == owner and claim.is_local for claim in self._claims.all())
