"""Sending a claim's brief jobs ahead, and calling them back.

A *run* begins with an ordinary attempt. While jobs end quickly, *followers* are put behind it, several with
one commit and one request. The starter gives each the slot as the one before it ends, with no round trip. A
claim gets as many ahead as it has just finished in RUN_AHEAD_S, so a run of long jobs has no follower.

A follower's job is idle until its turn is known to have come: from its own report, from that of the one
before it, or from a recall. A recall has the starter call off those that still wait. Each then reports that
through its shadow, as any attempt reports its end, and its job waits for a slot again.
"""

import asyncio
import contextlib
from bisect import bisect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from ....classad import ClassAd, Expr
from ....classad.matching import uses
from ....classad.sharing import reads_only
from ....protocol.commands.attempts import Assignment, Outcome, Turns
from ....protocol.commands.claims import Follower
from ....protocol.commands.interactive import is_interactive
from ....protocol.commands.workers import is_worker
from ....protocol.errors import PeerError, Refused
from ....protocol.net.addresses import Address
from ....protocol.timeouts import RUN_AHEAD_S
from ....protocol.transfer.checkpoints import CheckpointPlan
from ...core.jobs.attributes import number
from ...core.runtime.context import Backoff, monotonic
from ..queue.model import Attempt, Job
from ..services import Services
from ..startd_client import Startd

if TYPE_CHECKING:
    from .attempt import AttemptDriver
    from .driver import ClaimDriver

T = TypeVar("T")

_MOST_AHEAD = 64
_MOST_KEPT = 4 * _MOST_AHEAD  # The machine keeps every sandbox from the oldest unfinished attempt's on.
_MOST_AD_BYTES = 2 * 2**20  # Of the followers in one request.
_MOST_DISK_KIB = 4 * 1024  # For each follower's files, which are on the machine beside the running job's.
_LEAST_SPOOL_ROOM_BYTES = 256 * 2**20  # With less, the quota decides on each start.
_DELIVERY_TIMEOUT_S = 5.0


@reads_only(("Requirements",))
def _requirements_can_lapse(job: ClassAd) -> bool:
    """Whether they depend on the time, and so could be false when the job's turn comes."""
    return isinstance(requirements := job.get("Requirements"), Expr) and uses(requirements, job).volatile


def ad_bytes(job: Job) -> int:
    return job.size_bytes + job.cluster.size_bytes


class Pace:
    """How many jobs a claim has finished of late. No I/O."""

    def __init__(self) -> None:
        self._ends: list[float] = []

    def hear(self, outcome: Outcome, success_code: float, monotonic_now: float) -> None:
        progress, usage = outcome.progress, outcome.progress.usage
        is_light = usage.wall_s <= RUN_AHEAD_S and usage.disk_kib <= _MOST_DISK_KIB
        if not progress.exit or progress.hold or not is_light:
            self.reset()
        elif progress.exit.code == success_code:
            self._ends.append(monotonic_now)
            del self._ends[:-_MOST_AHEAD]
        else:  # A broken machine fails every job at once, and must not be sent more for that.
            del self._ends[: len(self._ends) // 2 + 1]

    def reset(self) -> None:
        self._ends.clear()

    def depth(self, monotonic_now: float) -> int:
        """How many jobs may be ahead. A brief job that was the last to end is always worth one."""
        recent = len(self._ends) - bisect(self._ends, monotonic_now - RUN_AHEAD_S)
        return max(recent, bool(self._ends))


class Answer(Generic[T]):
    """The result of one call to the machine, for which several attempts wait."""

    _result: T

    def __init__(self) -> None:
        self._done = asyncio.Event()
        self._error: PeerError | None = None

    async def fill(self, call: Callable[[], Awaitable[T]]) -> None:
        try:
            self._result = await call()
        except PeerError as error:
            self._error = error
        self._done.set()

    async def get(self) -> T:
        """Raises PeerError."""
        await self._done.wait()
        if self._error:
            raise self._error
        return self._result


class Run:
    """The latest run of one claim."""

    def __init__(self, services: Services, driver: "ClaimDriver") -> None:
        self.pace = Pace()
        self.priority, self.in_place = 0, True  # Of all its jobs.
        self._services, self._driver = services, driver
        self._is_activated = False
        self._first_needed = 0
        self._calling = asyncio.Lock()  # The machine hears of followers and recalls in order.
        self._unsent: list[Follower] = []
        self._sending: Answer[Address] | None = None  # These two have yet to leave, so others may join them.
        self._recalling: Answer[tuple[Address, Turns]] | None = None
        self._recalls = 0

    def begin(self, job: Job, attempt: Attempt) -> None:
        self.priority, self.in_place = int(number(job.ad, "JobPrio")), attempt.in_place
        self._is_activated = False

    def activated(self) -> None:
        """Notes that the machine has the run's first attempt."""
        self._is_activated = True
        if self.room():
            self._driver.changed.set()

    def ahead(self) -> list["AttemptDriver"]:
        return [each for each in self._driver.attempts.values() if each.attempt.is_ahead]

    @property
    def has_followers(self) -> bool:
        return any(each.attempt.is_follower for each in self._driver.attempts.values())

    def first_supervised(self) -> "AttemptDriver | None":
        """The attempt that decides when a machine that is out of touch is given up."""
        return next((each for each in self._driver.attempts.values() if each.lifecycle.is_supervised), None)

    def room(self) -> int:
        """How many more jobs to send ahead. It is 0 until there is room for a batch."""
        claim = self._driver.claim
        # Users rely on a concurrency limit to keep one job's files from the next until it has ended.
        if not self._is_activated or self._recalls or claim.limits or claim.run_as_owner:
            return 0
        if not self._driver.placement.host.takes_followers or not (depth := self.pace.depth(monotonic())):
            return 0
        oldest = next(iter(self._driver.attempts.values()))
        if self._driver.serial - oldest.attempt.serial >= _MOST_KEPT:
            return 0
        room = depth - len(self.ahead())
        return room if 2 * room >= depth else 0

    def suits(self, job: Job) -> bool:
        """Whether the job may be a follower."""
        ad, cluster = job.ad, job.cluster
        if not self.in_place and number(ad, "DiskUsage") > _MOST_DISK_KIB:
            return False
        if cluster.spool and self._services.quota.room_bytes(cluster.owner) < _LEAST_SPOOL_ROOM_BYTES:
            return False
        if _requirements_can_lapse(ad):
            return False
        return not ("DeferralTime" in ad or is_interactive(ad) or is_worker(ad) or CheckpointPlan.of(ad))

    def room_bytes(self) -> int:
        """How large the ads of more followers may be. All that are ahead may go in one request."""
        return _MOST_AD_BYTES - sum(ad_bytes(each.job) for each in self.ahead())

    def promote_next(self) -> None:
        """Marks the next follower as running, if all before it have been reported on."""
        awaited = (each for each in self._driver.attempts.values() if each.lifecycle.awaits_machine)
        if (first := next(awaited, None)) and not first.is_recalled:
            first.take_turn()

    def hear(self, job: Job, outcome: Outcome) -> None:
        """Notes an attempt's last report. If its program exited, the next follower has the slot."""
        self.pace.hear(outcome, number(job.ad, "JobSuccessExitCode"), monotonic())
        if outcome.progress.exit:
            self.promote_next()
        self._driver.changed.set()

    async def send(self, serial: int, assignment: Assignment, first_needed: int) -> Address:
        """Sends a follower to the machine, with the others of its commit. Raises PeerError."""
        self._unsent.append(Follower(serial, assignment))
        self._first_needed = max(self._first_needed, first_needed)
        if not self._sending:
            self._sending = Answer()
            self._services.context.spawn(self._sending.fill(self._send_unsent), "send ahead")
        return await self._sending.get()

    def recall(self) -> Answer[tuple[Address, Turns]]:
        """Calls back the followers that wait. The answer has the starter's address, and who has the slot."""
        self.pace.reset()
        for each in self._driver.attempts.values():
            each.is_recalled = True
        if not self._recalling:
            self._recalls += 1
            self._recalling = Answer()
            self._services.context.spawn(self._recalling.fill(self._recall), "recall")
        return self._recalling

    async def call_back(self) -> None:
        """Returns when each follower is known to have had its turn, or is waiting for a slot again."""
        with contextlib.suppress(PeerError):
            await self.recall().get()
        if tasks := [each.task for each in self.ahead() if each.task]:
            await asyncio.wait(tasks)

    async def clear_way_to_stop(self, stopping: "AttemptDriver") -> bool:
        """Finds out whether an attempt has the slot. If so, it waits until a release would hurt no other."""
        backoff = Backoff(0.05, 5.0)
        while self.has_followers and not self._driver.is_releasing:
            try:
                _, turns = await self.recall().get()
            except PeerError as error:
                if isinstance(error, Refused) or not self.first_supervised():
                    break
                await asyncio.sleep(backoff.next_s())
                continue
            if turns.holder != stopping.attempt.id:
                return False
            self._driver.retire(None)
            attempts = self._driver.attempts.values()
            if others := [each.task for each in attempts if each is not stopping and each.task]:
                await asyncio.wait(others, timeout=_DELIVERY_TIMEOUT_S)
            break
        return True

    async def _send_unsent(self) -> Address:
        async with self._calling:
            followers, self._unsent, self._sending = self._unsent, [], None
            self._driver.renewal_sent = monotonic()
            return await self._startd().extend(followers, self._first_needed)

    async def _recall(self) -> tuple[Address, Turns]:
        try:
            async with self._calling:
                self._recalling = None
                await self._startd().connect()  # A request that cannot leave does not extend the lease.
                self._driver.renewal_sent = monotonic()
                starter, turns = await self._startd().recall()
        finally:
            self._recalls -= 1
        if holder := self._driver.attempts.get(turns.holder):
            holder.take_turn()
        self.pace.reset()
        return starter, turns

    def _startd(self) -> Startd:
        return Startd(self._services.link, self._driver.claim)
