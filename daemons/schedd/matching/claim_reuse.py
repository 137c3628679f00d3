"""Taking a claim from job to job without negotiation, within what the negotiator allows.

A claim whose jobs are brief is sent several ahead (`claims/run.py`). They are called back for whatever would
have come before them if they had waited here: a command, a job of higher priority, another user's share, or a
claim that has nothing to do.
"""

import asyncio
import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, takewhile

from ....config import knobs
from ....protocol.commands.matching import Bounds, Wait, YieldClaims
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.timeouts import RUN_LAPSE_S
from ....protocol.wire.command import Done
from ...core.jobs.attributes import number
from ...core.jobs.submitters import NICE, bounded_limits, parse_limits
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic, wait_for
from ..claims.driver import ClaimDriver
from ..claims.run import ad_bytes
from ..queue.autoclusters import Autocluster
from ..queue.lines import Line
from ..queue.model import Claim, Job
from ..queue.waiting_jobs import WaitingJobs
from .next_job import Choice, NextJob

_SHORTEST_LEASE_S = 20.0
_MOST_REFUSALS = 4  # Of a larger slot, for one choice.
_BRIEF_S = 1.0
_BUSY_S = 0.1
_MOST_SUBMITTERS_TRIED = 1000
_EPSILON = 1e-6
_LINGER_S = 0.05  # Long enough for a DAG's next node, or a program's next submit.
_CALL_BACK_TIMEOUT_S = 2 * RUN_LAPSE_S  # By then a machine that does not answer has called them off itself.


@dataclass(eq=False)
class _Reused:
    """A claim that goes from job to job."""

    driver: ClaimDriver
    chooser: NextJob
    retires_at: float
    fed_at: float  # When it last got a job. It is minus infinity for an inherited one.
    demand_serial: int = 0  # As it was when its followers were last compared with the waiting jobs.


class ClaimReuse:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        waiting: WaitingJobs,
        avoided_nodes: Callable[[Autocluster], list[str]],
    ) -> None:
        self._context, self._link, self._waiting = context, link, waiting
        self._avoided_nodes = avoided_nodes
        self._bounds, self._bounds_heard_at = Bounds(), 0
        self._yielding: dict[str, frozenset[str] | None] = {}
        self._yielding_until = self._busy_until = 0.0
        self._limits: defaultdict[str, float] = defaultdict(float)
        self._claims_of: Counter[str] = Counter()  # By submitter.
        # When each claim last took a job here, and from which autocluster. The latest comes last.
        self._choices: dict[ClaimDriver, tuple[float, str]] = {}
        # The submitters for whose jobs no slot was free, and who have given back no claim since.
        self._short_of_slots: set[str] = set()
        self._demand_serial = 0
        self._watching: dict[ClaimDriver, None] = {}  # Those that have jobs ahead, or linger.
        self._commands = 0  # While one is choosing its jobs, none is sent ahead.
        self._changing_for: Counter[Autocluster] = Counter()  # How many claims are being changed for each.

    @property
    def bounds(self) -> Bounds:
        """The negotiator's last bounds. It tells no changes to a schedd that has no waiting jobs."""
        return self._bounds if self._bounds_heard_at == self._waiting.times_emptied else Bounds()

    @property
    def is_busy(self) -> bool:
        """Whether a brief job has just ended."""
        return monotonic() < self._busy_until

    def hear_bounds(self, bounds: Bounds) -> None:
        self._bounds, self._bounds_heard_at = bounds, self._waiting.times_emptied

    def hear_waits(self, waits: list[Wait]) -> None:
        unplaced = (self._waiting.autoclusters.get(each.shape) for each in waits if each.could_run)
        self._short_of_slots &= self._claims_of.keys()
        self._short_of_slots.update(each.submitter for each in unplaced if each)

    async def run(self, driver: ClaimDriver, *, is_new: bool) -> None:
        """Runs the jobs that are on the claim, and then others, until the claim has ended."""
        chooser = NextJob(driver.claim, self.lease_s, self._avoided_nodes)
        worklife_s = self._context.config[knobs.CLAIM_WORKLIFE]
        retires_at = monotonic() + worklife_s if worklife_s >= 0 else math.inf
        reused = _Reused(driver, chooser, retires_at, monotonic() if is_new else -math.inf)
        if is_new and not driver.attempts:  # Other claims have taken the job for which this one was made.
            await self._begin_next(reused, was_brief=True)
        # Of an inherited claim with no job, nothing says how many attempts its machine has had.
        await driver.drive(partial(self._feed, reused) if driver.attempts else None)
        self._choices.pop(driver, None)
        self._watching.pop(driver, None)
        self._short_of_slots.discard(driver.claim.submitter)

    def demand_changed(self) -> None:
        """Has the claims that linger, or have jobs ahead, look at the waiting jobs again."""
        self._demand_serial += 1
        for driver in self._watching:
            driver.changed.set()

    @contextlib.asynccontextmanager
    async def called_back(self, jobs: list[Job]) -> AsyncIterator[None]:
        """Within the block, each of these jobs is here, or its turn on a machine is known to have come."""
        claims = {job.attempt.claim for job in jobs if job.attempt}
        self._commands += 1
        try:
            await self._call_back(each for each in self._watching if each.claim.key.id in claims)
            yield
        finally:
            self._commands -= 1

    async def yield_claims(self, request: YieldClaims, call: Incoming) -> Done:
        self._yielding = {
            each.submitter: None if each.nodes is None else frozenset(each.nodes) for each in request.claims
        }
        self._yielding_until = monotonic() + request.for_s
        self.demand_changed()
        return Done()

    def lease_s(self, autocluster: Autocluster) -> float:
        default_s = self._context.config[knobs.JOB_DEFAULT_LEASE_DURATION]
        return max(_SHORTEST_LEASE_S, number(autocluster.ad, "JobLeaseDuration", default_s))

    def count(self, claim: Claim, change: int) -> None:
        """Notes that a claim has begun or ended, for its submitter and its concurrency limits."""
        self._claims_of[claim.submitter] += change
        if not self._claims_of[claim.submitter]:
            del self._claims_of[claim.submitter]
        for name, amount in parse_limits(claim.limits).items():
            self._limits[name] += change * amount
            if self._limits[name] < _EPSILON:
                del self._limits[name]
        if claim.limits and bounded_limits(claim.limits, self.bounds.limits):
            self._link.changed(urgent=True)

    def limits_in_use(self) -> str:
        """The bounded limits that claims hold. The negotiator cannot count machines out of its sight."""
        in_use = ",".join(f"{name}:{amount:f}" for name, amount in sorted(self._limits.items()))
        return ",".join(
            f"{name}:{amount:f}" for name, amount in bounded_limits(in_use, self.bounds.limits).items()
        )

    async def _feed(self, reused: _Reused) -> None:
        """Gives a claim its next job if it has none, and otherwise keeps its followers as they should be."""
        driver = reused.driver
        was_brief = monotonic() - reused.fed_at < _BRIEF_S
        if was_brief:
            self._busy_until = monotonic() + _BUSY_S
        if driver.attempts:
            self._review_followers(reused)
            return
        self._watching[driver] = None
        lingers_until = monotonic() + _LINGER_S
        while monotonic() < reused.retires_at and not await self._begin_next(reused, was_brief):
            may_linger = was_brief and self._may_linger(driver)
            if not may_linger or not await wait_for(driver.changed, lingers_until - monotonic()):
                break
            driver.changed.clear()
        del self._watching[driver]

    def _may_linger(self, driver: ClaimDriver) -> bool:
        """Whether nothing is known to be waiting for the slot: neither a job, a limit nor an epilog."""
        claim = driver.claim
        is_wanted = self._waiting.by_owner or self._bounds.has_rivals or claim.limits
        return not is_wanted and driver.placement.host.takes_followers and self.may_go_on(claim.node, "")

    async def _begin_next(self, reused: _Reused, was_brief: bool) -> bool:
        """Begins the next job on a claim that has none. Returns whether there was one."""
        claim = reused.driver.claim
        if runs := [each for each in self._watching if self._has_jobs_for(claim, each)]:
            choice = self._choose(claim, reused.chooser, was_brief)
            is_dry = not self._waiting.lines_for(claim.owner, claim.submitter)
            await self._call_back(
                each
                for each in runs
                if is_dry or (choice and each.run.priority > choice.autocluster.priority)
            )
        if autocluster := await self._next_autocluster(reused.driver, reused.chooser, was_brief):
            self._note_choice(reused.driver, autocluster)
            reused.driver.begin(autocluster.first)
            reused.fed_at = monotonic()
        return autocluster is not None

    def _note_choice(self, driver: ClaimDriver, autocluster: Autocluster) -> None:
        self._choices.pop(driver, None)
        self._choices[driver] = monotonic(), autocluster.id

    def _run_side_by_side(self, autocluster: Autocluster, driver: ClaimDriver) -> bool:
        """Whether another claim is at work on such jobs too, so that they are in no order anyway."""
        since = monotonic() - _BRIEF_S
        recent = takewhile(lambda each: each[1][0] > since, reversed(self._choices.items()))
        return any(
            chosen == autocluster.id and other is not driver and other.attempts
            for other, (_, chosen) in recent
        )

    @staticmethod
    def _has_jobs_for(claim: Claim, other: ClaimDriver) -> bool:
        """Whether jobs that this claim might run are waiting behind another's."""
        if (other.claim.owner, other.claim.submitter) != (claim.owner, claim.submitter):
            return False
        last = next(reversed(other.attempts.values()), None)
        return last is not None and last.attempt.is_ahead and not last.is_recalled

    async def _call_back(self, drivers: Iterable[ClaimDriver]) -> None:
        if tasks := [
            self._context.spawn(each.run.call_back(), "call back") for each in drivers if each.attempts
        ]:
            await asyncio.wait(tasks, timeout=_CALL_BACK_TIMEOUT_S)

    def _review_followers(self, reused: _Reused) -> None:
        driver, run, claim = reused.driver, reused.driver.run, reused.driver.claim
        if reused.demand_serial != self._demand_serial and self._has_jobs_for(claim, driver):
            reused.demand_serial = self._demand_serial
            choice = self._choose(claim, reused.chooser, was_brief=False)
            is_outranked = (
                choice.autocluster.priority > run.priority if choice else reused.chooser.is_making_way
            )
            if is_outranked or not self.may_go_on(claim.node, claim.submitter):
                run.recall()
        if not self._commands and monotonic() < reused.retires_at and self._send_ahead(reused, run.room()):
            reused.fed_at = monotonic()
            run.promote_next()
            self._watching[driver] = None
        elif not run.has_followers:
            self._watching.pop(driver, None)

    def _send_ahead(self, reused: _Reused, room: int) -> int:
        """Sends up to so many jobs ahead, but leaves the other claims their part. Returns how many."""
        driver, run, claim = reused.driver, reused.driver.run, reused.driver.claim
        sent = room_bytes = 0
        while sent < room and (choice := self._choose(claim, reused.chooser, was_brief=False)):
            autocluster = choice.autocluster
            if choice.needs_change or autocluster.priority != run.priority or not autocluster.line:
                break
            if not autocluster.reason and claim.submitter not in self._short_of_slots:
                break  # The negotiator may have a slot for it, and is not shown jobs that are ahead.
            if not sent:
                room_bytes = run.room_bytes()
                share = max(autocluster.count, autocluster.line.size) // self._claims_of[claim.submitter]
                room = min(room, share - len(run.ahead()))
            # A follower gets its inputs, and starts, before the last job's outputs are in place.
            if not run.in_place and not self._run_side_by_side(autocluster, driver):
                break
            self._note_choice(driver, autocluster)
            # A later cluster's jobs may be younger than another autocluster's.
            cluster = autocluster.first.cluster
            while sent < room and autocluster.count and (job := autocluster.first).cluster is cluster:
                room_bytes -= ad_bytes(job)
                if room_bytes < 0 or not run.suits(job) or not driver.send_ahead(job):
                    return sent
                sent += 1
        return sent

    async def _next_autocluster(
        self, driver: ClaimDriver, chooser: NextJob, was_brief: bool
    ) -> Autocluster | None:
        """Chooses whose first job the claim takes next, and has the claim changed if that job needs it."""
        for _ in range(_MOST_REFUSALS):
            if not (choice := self._choose(driver.claim, chooser, was_brief)):
                return None
            if not choice.needs_change:
                return choice.autocluster
            try:
                await self._change(driver, choice)
            except PeerError as error:
                if not isinstance(error, Refused) or error.cause is not Cause.DECLINED:
                    return None
                chooser.note_refusal(choice.request)
                continue
            if choice.autocluster.count and self.may_go_on(driver.claim.node, driver.claim.submitter):
                return choice.autocluster
        return None

    def _choose(self, claim: Claim, chooser: NextJob, was_brief: bool) -> Choice | None:
        lines = self._waiting.lines_for(claim.owner, claim.submitter)
        if not self.may_go_on(claim.node, claim.submitter if lines else ""):
            return None
        if not lines and was_brief:
            lines = self._lines_of_another_submitter(claim.owner)
        taken = {each for each, claims in self._changing_for.items() if claims >= each.count}
        return chooser.choose(lines, taken, self.bounds, self._context.world.now())

    def _lines_of_another_submitter(self, owner: str) -> list[Line]:
        """Finds other jobs for an owner who charges each to another name, and has the pool to themselves.

        The name is one that no claim has. Fair share would choose among those too, but by past use.
        """
        by_owner = self._waiting.by_owner
        if self.bounds.has_groups or self.bounds.has_rivals or by_owner.keys() != {owner}:
            return []
        served = {each.submitter for each in self._changing_for}
        for name, lines in islice(by_owner[owner].items(), _MOST_SUBMITTERS_TRIED):
            if name not in served and name not in self._claims_of and not name.startswith(NICE):
                return lines.all
        return []

    async def _change(self, driver: ClaimDriver, choice: Choice) -> None:
        """Has the machine fit the claim to the chosen job. Raises PeerError."""
        autocluster, before = choice.autocluster, replace(driver.claim)
        self._changing_for[autocluster] += 1
        try:
            await driver.change_claim(
                choice.request, self.lease_s(autocluster), autocluster.limits, autocluster.submitter
            )
        finally:
            self._changing_for[autocluster] -= 1
            if not self._changing_for[autocluster]:
                del self._changing_for[autocluster]
        self.count(driver.claim, +1)
        self.count(before, -1)

    def may_go_on(self, node: str, submitter: str) -> bool:
        """Whether a claim there may take a job of that submitter's; or of anyone's, if it is empty."""
        return self._context.starts_jobs and not self.must_yield(node, submitter)

    def must_yield(self, node: str, submitter: str) -> bool:
        """Whether the negotiator wants such a claim's slot for other jobs."""
        places = (self._yielding[name] for name in ("", submitter) if name in self._yielding)
        return monotonic() < self._yielding_until and any(each is None or node in each for each in places)
