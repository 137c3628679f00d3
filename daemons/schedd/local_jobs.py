"""The local and scheduler universes: jobs that run on the submit node at once, with no slot and no match.

The schedd stands in for a startd, with starters of its own. Unlike other jobs, these end with it.
"""

import asyncio
from collections import Counter

from ...classad import ClassAd
from ...classad.matching import accepts, is_true
from ...classad.vocabulary import Universe
from ...config import knobs
from ...protocol.addresses import Address
from ...protocol.commands.attempts import AddAttempt, Assignment, RemoveAttempt
from ...protocol.commands.claims import ClaimKey, ClaimReleased
from ...protocol.errors import PeerError
from ...protocol.identity import Service
from ..core.attributes import number
from ..core.context import monotonic, wait_for
from ..core.helpers import Helper, Helpers
from ..core.queries import in_turns
from ..core.resources import NAMES
from ..core.sandboxes import Sandboxes
from ..core.world import Account
from .claim_failures import ClaimFailure
from .jobs import Attempt, Claim, Job
from .runner import ClaimRunner, Lost, Surroundings
from .shapes import Shape

_RETRY_S = 5.0
_FRONT = 50
_SHARE_OF_TIME = 0.05  # A long line is gone through less often.
_LEASE_S = 60.0
_START = {Universe.LOCAL: knobs.START_LOCAL_UNIVERSE, Universe.SCHEDULER: knobs.START_SCHEDULER_UNIVERSE}


class _LocalRunner(ClaimRunner):
    def __init__(self, around: Surroundings, claim: Claim, starters: Helpers, sandboxes: Sandboxes) -> None:
        super().__init__(around, claim)
        self._starters, self._sandboxes = starters, sandboxes
        self._handed: tuple[Helper, str] | None = None
        self.is_inherited = False
        self.failure: str | None = None  # Why the job did not start.

    def _failed(self, job: Job, failure: ClaimFailure) -> None:
        self.failure = failure.cause

    async def _activate(self, attempt: Attempt, assignment: Assignment) -> Address:
        if self.is_inherited:
            raise Lost("the schedd restarted")
        if not self._handed:
            starter = await self._starters.get(self.claim.owner)
            self._handed = starter, attempt.id
            sandbox = self._sandboxes.path(starter.launch.run_as, attempt.id)
            try:
                await starter.link.call(AddAttempt(assignment, self.claim.slot, sandbox))
            except PeerError as error:
                raise Lost(f"the starter did not take the job: {error}") from None
        if self._handed[0].link.error:
            raise Lost("the starter died")
        return Address(self._context.launch.interface.own_host, self._handed[0].port)

    async def _give_back(self, reason: str, grace_s: float) -> ClaimReleased:
        if not self._handed:
            return ClaimReleased()
        starter, attempt = self._handed
        try:
            removed = await starter.link.call(RemoveAttempt(attempt, reason, grace_s), timeout_s=None)
            return ClaimReleased(removed.usage)
        except PeerError:
            starter.process.kill()
            await starter.gone.wait()
            await self._sandboxes.remove(self._sandboxes.path(starter.launch.run_as, attempt))
            return ClaimReleased()


class LocalJobs:
    def __init__(self, around: Surroundings, runners: dict[str, ClaimRunner]) -> None:
        self._around, self._context, self._runners = around, around.context, runners
        self._folder = self._context.config[knobs.SPOOL] / "local"
        self._sandboxes = Sandboxes(self._context, self._folder, around.link.standing.node, knobs.SPOOL.name)
        self.starters = Helpers(self._context, Service.STARTER, self._has_jobs_of, self._prepare_account)
        self.wake = asyncio.Event()
        self._running: Counter[int] = Counter()
        self._resumes, self._failure = 0.0, ""

    async def adopt(self, claims: list[Claim], jobs: dict[str, Job]) -> None:
        await self._sandboxes.clear_leftovers()
        for claim in claims:
            runner = _LocalRunner(self._around, claim, self.starters, self._sandboxes)
            runner.is_inherited = True
            self._start(runner, jobs.get(claim.key.id), 0)

    async def run(self, schedd: ClassAd) -> None:
        """Tries the front of each line at every change, and all the rest every few seconds."""
        lines, next_full_try = self._around.queue.waiting.local, 0.0
        while not self._context.stopping.is_set():
            self.wake.clear()
            began = monotonic()
            is_full_try = began >= next_full_try
            for universe, line in list(lines.items()):
                shapes = line.front(line.size if is_full_try else _FRONT)
                async for shape in in_turns(shapes):
                    self._start_jobs_of(shape, Universe(universe), schedd)
            if is_full_try:
                next_full_try = monotonic() + max(_RETRY_S, (monotonic() - began) / _SHARE_OF_TIME)
            await wait_for(self.wake, _RETRY_S if any(line.size for line in lines.values()) else None)

    def _start_jobs_of(self, shape: Shape, universe: Universe, schedd: ClassAd) -> None:
        world, start = self._context.world, _START[universe]
        while shape.count and not self._context.is_draining:
            if monotonic() < self._resumes:
                shape.reason = self._failure
                return
            job, host = shape.first, self._host_ad(schedd)
            shape.could_run = accepts(job.ad, host, world.now())
            if not shape.could_run:
                shape.reason = "the submit machine does not meet its requirements"
                return
            if not is_true(self._context.config[start].evaluate(host, job.ad, now=world.now())):
                shape.reason = f"{start.name} does not let it start yet"
                return
            host.update(Cpus=max(1, int(number(job.ad, "RequestCpus", 1))), Memory=0, Disk=0)
            claim = Claim(ClaimKey(world.random.randbytes(8).hex(), b""), "", shape.owner, host, _LEASE_S)
            self._around.journal.save_claim(claim)
            runner = _LocalRunner(self._around, claim, self.starters, self._sandboxes)
            runner.begin(job)
            self._start(runner, job, universe)
            self.wake.set()  # The next in line may be beyond the front that is being tried.

    def _host_ad(self, schedd: ClassAd) -> ClassAd:
        ad, config = schedd.copy(), self._context.config
        ad.update({name: config.text(name) or "" for name in ("Arch", "OpSys", "OpSysAndVer")})
        size = (config[knobs.NUM_CPUS], config[knobs.MEMORY], self._context.world.free_disk_kib(self._folder))
        ad["HasJobDeferral"] = True
        ad.update(zip(NAMES, size, strict=True))
        ad["TotalLocalJobsRunning"] = self._running[Universe.LOCAL]
        ad["TotalSchedulerJobsRunning"] = self._running[Universe.SCHEDULER]
        return ad

    def _start(self, runner: _LocalRunner, job: Job | None, universe: int) -> None:
        self._runners[runner.claim.key.id] = runner
        self._running[universe] += 1
        self._context.spawn(self._see_through(runner, job, universe), "local job")

    async def _see_through(self, runner: _LocalRunner, job: Job | None, universe: int) -> None:
        await runner.run(job)
        del self._runners[runner.claim.key.id]
        if runner.failure and not runner.is_inherited:
            self._resumes = monotonic() + _RETRY_S
            self._failure = f"starting on the submit machine failed: {runner.failure}"
        self._running[universe] -= 1
        self.wake.set()

    def _prepare_account(self, owner: str) -> Account | None:
        self._sandboxes.prepare(account := self._around.accounts.for_jobs(owner))
        return account

    def _has_jobs_of(self, owner: str) -> bool:
        return any(each.claim.owner == owner and each.claim.is_local for each in self._runners.values())
