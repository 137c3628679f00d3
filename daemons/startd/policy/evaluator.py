"""Applies the owner's policy, and any drain, to each claim: suspends, retires or evicts its job."""

import asyncio
import math

from ....classad.vocabulary import VacateCode
from ....config import knobs
from ....protocol.commands.attempts import Hold, MeasureAttempt, Usage
from ....protocol.commands.machine import BY_RANK
from ....protocol.commands.outages import Pace
from ....protocol.errors import Cause, PeerError, Refused
from ...core.runtime.context import Context, monotonic
from ..claims.driver import ClaimDriver
from ..claims.state import Claim, ClaimState, ClaimTable
from .activity import ActivityMonitor
from .drain import MachineDrain
from .expressions import BY_OWNER, Decision, OwnerPolicy, Scope
from .publisher import Publisher

_STARTER_TIMEOUT_S = 3.0


class PolicyEvaluator:
    def __init__(
        self,
        context: Context,
        claims: ClaimTable,
        driver: ClaimDriver,
        drain: MachineDrain,
        activity: ActivityMonitor,
        publisher: Publisher,
    ) -> None:
        self._context, self._claims, self._driver = context, claims, driver
        self._drain, self._activity, self._publisher = drain, activity, publisher
        self._policy = OwnerPolicy(context.config)
        context.on_reconfig.append(self._reconfigured)

    def _reconfigured(self) -> None:
        self._policy = OwnerPolicy(self._context.config)

    async def run(self) -> None:
        while True:
            await self._context.pause(self._context.config[knobs.POLLING_INTERVAL])
            await self.poll()

    async def poll(self) -> None:
        await self._activity.measure(has_jobs=bool(self._claims))
        await self.evaluate()

    async def evaluate(self) -> None:
        """Brings the slots' ads up to date, and then acts on every claim by them."""
        self._publisher.publish()
        in_doubt = []
        for claim in list(self._claims):
            if claim.displaced and monotonic() > claim.displaced_until:
                self._driver.perform(claim, claim.displace("", 0, self._driver.now()))
            self._apply_drain(claim)
            if claim.attempt and (self._policy.needs_usage(self._scope(claim)) or self._may_misjudge(claim)):
                in_doubt.append(claim)
            elif claim.attempt and claim.state is not ClaimState.FREE:
                self._apply_policy(claim, None)
        await asyncio.gather(*map(self._ask_starter_and_apply_policy, in_doubt))

    def evict(
        self, claim: Claim, code: VacateCode, reason: str, most_s: float = math.inf, hold: Hold | None = None
    ) -> None:
        """Ends a claim with the grace that the policy gives, or with `most_s` if that is less."""
        scope, closing = self._scope(claim), self._drain.closing
        grace_s = min(most_s, self._policy.grace_s(scope))
        if closing and scope.now < closing.closes:
            grace_s = min(grace_s, closing.closes - scope.now)
        self._driver.perform(claim, claim.evict(code, reason, self._driver.now(), max(0, grace_s), hold))

    def longest_grace_s(self, claim: Claim) -> float:
        """The owner's limit on the grace of a held or removed job, which its user must not outstay."""
        return self._policy.vacate_time_s(self._scope(claim))

    def _may_misjudge(self, claim: Claim) -> bool:
        """Whether the policy would act on a job from which a follower may have taken the slot."""
        if not claim.followers or claim.is_ending:
            return False
        return self._policy.decide(claim, claim.ran_s(monotonic()), self._scope(claim)) is not None

    async def _ask_starter_and_apply_policy(self, claim: Claim) -> None:
        if self._may_misjudge(claim):
            recall = self._context.spawn(self._driver.withdraw_approval(claim), "recall")
            await asyncio.wait([recall], timeout=_STARTER_TIMEOUT_S)
        attempt, usage = claim.attempt, None
        try:
            if self._policy.needs_usage(self._scope(claim)):
                usage = await _measure(claim)
        except Refused:
            if not claim.displaced:
                return  # The job is not running, and its ad may have the figures of an earlier run.
        except PeerError:
            pass  # A user who stops their starter does not escape the rest of the policy.
        if claim.attempt == attempt and claim.state is not ClaimState.FREE:
            self._apply_policy(claim, usage)

    def _apply_drain(self, claim: Claim) -> None:
        """Evicts what a closing or a drain does not let finish, and a displaced claim that has no job."""
        drain = self._drain
        if closing := drain.due_closing():
            self.evict(claim, VacateCode.STARTD_DRAINING, closing.reason)
        elif claim.displaced and not claim.attempt:
            self.evict(claim, *_why_retiring(claim))
        elif drain.order and (not claim.attempt or drain.order.pace is not Pace.GRACEFUL):
            most_s = 0 if drain.order.pace is Pace.FAST else math.inf
            self.evict(claim, VacateCode.STARTD_DRAINING, drain.reason(), most_s)
        else:
            if drain.reason():
                self._driver.perform(claim, claim.withdraw_approval())
            drain.ask_to_leave_when_saved(claim)

    def _apply_policy(self, claim: Claim, usage: Usage | None) -> None:
        scope = self._scope(claim).with_usage(usage) if usage else self._scope(claim)
        match self._policy.decide(claim, claim.ran_s(monotonic()), scope):
            case Decision.SUSPEND:
                self._driver.suspend(claim, BY_OWNER)
            case Decision.CONTINUE:
                self._driver.resume(claim, BY_OWNER)
            case Decision.RETIRE:
                self._driver.perform(claim, claim.preempt(self._policy.wanted_hold(scope)))
                self._apply_policy(claim, usage)  # Its retirement may be over already.
                claim.show_activity(scope.now)
            case Decision.EVICT:
                self.evict(claim, *_why_retiring(claim), self._policy.grace_s(scope), claim.hold)
            case Decision.KILL:
                self.evict(claim, VacateCode.STARTD_PREEMPT_EXPRESSION, "the machine's KILL is true", 0)

    def _scope(self, claim: Claim) -> Scope:
        return Scope(claim.slot.ad, claim.job, self._context.world.now())


async def _measure(claim: Claim) -> Usage:
    if not claim.starter or not claim.sent_attempt:
        raise Refused(Cause.UNKNOWN, "the job is not running")
    return await claim.starter.link.call(MeasureAttempt(claim.sent_attempt), _STARTER_TIMEOUT_S)


def _why_retiring(claim: Claim) -> tuple[VacateCode, str]:
    if claim.is_preempted:
        return VacateCode.STARTD_PREEMPT_EXPRESSION, "the machine's PREEMPT is true"
    if claim.displaced == BY_RANK:
        return VacateCode.STARTD_PREEMPTING_CLAIM_RANK, claim.displaced
    return VacateCode.STARTD_PREEMPTING_CLAIM_USER_PRIO, claim.displaced
