"""The commands by which a schedd gets, uses, renews and releases a claim. Each is safe to receive twice."""

import asyncio
from collections.abc import Callable

from ....protocol.commands import claims as commands
from ....protocol.commands.credentials import LogOn, LogonAnswer
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.rpc.dispatch import Dispatcher
from ...core.jobs.accounts import is_foreign_user
from ...core.jobs.enforcer import Enforcer
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic
from ...core.runtime.user_processes import UserProcesses
from .accounts import LOGON_TIMEOUT_S, JobAccounts, session_owner
from .driver import ClaimDriver
from .fencing import Fencing
from .state import Claim, ClaimTable


class ClaimHandlers:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        claims: ClaimTable,
        driver: ClaimDriver,
        accounts: JobAccounts,
        starters: UserProcesses,
        fencing: Fencing,
        enforcer: Enforcer[Claim],
        longest_grace_s: Callable[[Claim], float],
    ) -> None:
        self._context, self._link, self._claims, self._driver = context, link, claims, driver
        self._accounts, self._starters, self._fencing, self._enforcer = accounts, starters, fencing, enforcer
        self._longest_grace_s = longest_grace_s
        self._expected_releases: dict[str, asyncio.Event] = {}  # By claim id.
        link.membership.on_dismissal.append(self._end_dismissed_claims)

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(commands.RequestClaim, self._request)
        dispatcher.add(commands.ChangeClaim, self._change)
        dispatcher.add(LogOn, self._log_on)
        dispatcher.add(commands.ActivateClaim, self._activate)
        dispatcher.add(commands.ExtendRun, self._extend)
        dispatcher.add(commands.RecallRun, self._recall)
        dispatcher.add(commands.RenewClaims, self._renew)
        dispatcher.add(commands.ReleaseClaim, self._release)

    def expect_release(self, claim: Claim) -> asyncio.Event:
        """Gives an event that is set once the claim's schedd has been told that it is over."""
        return self._expected_releases.setdefault(claim.key.id, asyncio.Event())

    async def _request(self, request: commands.RequestClaim, call: Incoming) -> commands.ClaimGranted:
        now = self._driver.now()
        if not self._link.membership.news:  # The offer was for an earlier life's slot.
            raise Refused(Cause.DECLINED, "the machine has yet to learn from the manager if it may take jobs")
        owner = self._accounts.owner_for(request, call.peer)
        is_new = not self._claims.has(request.claim)
        claim = self._claims.grant(request, owner, call.peer.node, now)
        if is_new:
            self._starters.dismiss_if_renumbered(owner)
            self._context.log.info(
                "%s: claimed for %s by %s", claim.slot.name, claim.job_owner, call.peer.host
            )
            self._link.changed(urgent=True)
        as_owner = not is_foreign_user(claim.owner)
        return commands.ClaimGranted(claim.slot.ad, claim.generation, as_owner, now.wall)

    async def _change(self, request: commands.ChangeClaim, call: Incoming) -> commands.ClaimChanged:
        claim = self._claims.find(request.claim)
        frees_cores = request.cpus < claim.slot.free.cpus
        changes = self._claims.change(claim, request)
        self._link.changed(urgent=frees_cores)
        return commands.ClaimChanged(changes)

    async def _log_on(self, request: LogOn, call: Incoming) -> LogonAnswer:
        claim = self._claims.find(request.claim)
        owner = session_owner(claim.owner, claim.submit_node, request)
        claim.log_on(owner, wait_until=monotonic() + LOGON_TIMEOUT_S)
        return await self._accounts.sessions.log_on(owner, request)

    async def _activate(self, request: commands.ActivateClaim, call: Incoming) -> commands.Activated:
        claim = self._claims.find(request.claim)
        assignment = request.assignment
        assignment.machine_ahead_s += claim.stepped_s
        is_new = assignment.attempt not in claim.run
        if is_new:
            self._accounts.sessions.check_fits(claim.owner, assignment.job)
        self._driver.perform(claim, claim.activate(request.serial, assignment, self._driver.now()))
        if is_new:
            self._context.metrics.add(activations=1)
            if claim.submit_node != self._link.membership.node:
                self._fencing.begin(claim, in_place=assignment.in_place)
        port = await self._driver.starter_port(claim, can_ask_again=request.can_ask_again)
        return commands.Activated(port, self._driver.takes_followers)

    async def _extend(self, request: commands.ExtendRun, call: Incoming) -> commands.Activated:
        claim = self._claims.find(request.claim)
        if not self._driver.takes_followers:
            raise Refused(Cause.DECLINED, "the machine runs a script between two jobs")
        for follower in request.followers:
            follower.assignment.machine_ahead_s += claim.stepped_s
            self._accounts.sessions.check_fits(claim.owner, follower.assignment.job)
        self._driver.perform(claim, claim.extend(request, self._driver.now()))
        self._context.metrics.add(activations=len(request.followers))
        return commands.Activated(await self._driver.starter_port(claim, can_ask_again=False), True)

    async def _recall(self, request: commands.RecallRun, call: Incoming) -> commands.RunRecalled:
        claim = self._claims.find(request.claim)
        claim.renew(monotonic())
        turns = await self._driver.recall(claim)
        return commands.RunRecalled(claim.starter.port if claim.starter else 0, turns)

    async def _renew(self, request: commands.RenewClaims, call: Incoming) -> commands.ClaimsRenewed:
        known = (each for each in request.claims if self._claims.has(each.claim))
        renewals = {self._claims.find(each.claim): each for each in known}
        for claim in renewals:
            claim.renew(monotonic())
        return self._fencing.renew(renewals)

    async def _release(self, request: commands.ReleaseClaim, call: Incoming) -> commands.ClaimReleased:
        usage = None
        if self._claims.has(request.claim):
            claim = self._claims.find(request.claim)
            grace_s = request.grace_s and min(self._longest_grace_s(claim), request.grace_s)
            self._driver.vacate(claim, request.reason, grace_s)
            await claim.freed.wait()
            usage = claim.usage
        if released := self._expected_releases.get(request.claim.id):
            released.set()
        return commands.ClaimReleased(usage, self._enforcer.overrun(request.claim.id))

    def _end_dismissed_claims(self) -> None:
        for claim in self._claims:
            if self._link.membership.is_cut_off(claim.submit_node):
                self._driver.vacate(claim, "this machine or the job's submit node was revoked from the pool")
