"""Performs the actions that a claim's events call for (`state.py`), and turns their outcomes into events."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from ....classad.vocabulary import VacateCode
from ....protocol.commands.attempts import (
    AddAttempts,
    AttemptRemoved,
    Hold,
    RecallAttempts,
    RemoveAttempt,
    Turns,
    Usage,
)
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.timeouts import CLEANUP_MARGIN_S, RUN_LAPSE_S
from ....protocol.wire.command import Command
from ...core.jobs.enforcer import Enforcer
from ...core.jobs.sandboxes import Sandboxes
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic, wait_for
from ...core.runtime.user_processes import UserProcess, UserProcesses
from ..disk.cache_eviction import CacheEvictor
from ..disk.full_disk import FullDiskWatch
from . import state
from .job_scripts import JobScripts, end_variables, job_variables
from .state import Claim, ClaimState, ClaimTable, Now
from .suspension import Freezer

_SCRIPT_WAIT_S = 5.0  # A schedd is then told to ask again.
_STARTER_CHECK_S = 2.0
_STARTER_SILENCE_S = 60.0  # Its user's other jobs die with it.


def tell_starter(claim: Claim, message: Command[Any]) -> None:
    """Sends a message without waiting for the answer. A dead starter is noticed elsewhere."""
    assert claim.starter
    with contextlib.suppress(PeerError):
        claim.starter.link.open(message).let_finish()


class ClaimDriver:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        claims: ClaimTable,
        starters: UserProcesses,
        sandboxes: Sandboxes,
        enforcer: Enforcer[Claim],
        caches: CacheEvictor,
        full_disk: FullDiskWatch,
        scripts: JobScripts,
        why_draining: Callable[[], str],
        on_free: Callable[[Claim], None],
    ) -> None:
        """`why_draining` and `on_free` come from daemon.py. The second is called when a claim has ended."""
        self._context, self._link, self._claims = context, link, claims
        self._starters, self._sandboxes, self._enforcer = starters, sandboxes, enforcer
        self._caches, self._full_disk, self._scripts = caches, full_disk, scripts
        self._why_draining, self._on_free = why_draining, on_free
        self._freezer = Freezer(context, enforcer.monitor)
        self._hand_overs: dict[Claim, asyncio.Task[None]] = {}  # Each claim's latest.
        self._lapses: dict[Claim, asyncio.TimerHandle] = {}
        self.used_starters: set[UserProcess] = set()  # Those that live, and have been given a job.

    def now(self) -> Now:
        return Now(self._context.world.now(), monotonic())

    def perform(self, claim: Claim, actions: list[state.Action]) -> None:
        """Starts each action. Long ones run as tasks, which go on if the schedd that asked goes away."""
        context = self._context
        for action in actions:
            match action:
                case state.Log():
                    context.log.info("%s: %s", claim.slot.name, action.text)
                case state.Advertise():
                    self._link.changed(urgent=action.is_urgent)
                case state.HandOver():
                    self._hand_overs[claim] = context.spawn(self._hand_over(claim), "hand over")
                case state.Recall():
                    context.spawn(self.withdraw_approval(claim), "recall")
                case state.RecallLater():
                    self._cancel_lapse(claim)
                    self._lapses[claim] = asyncio.get_running_loop().call_later(
                        RUN_LAPSE_S, lambda: self.perform(claim, claim.withdraw_approval())
                    )
                case state.StopJobAndFreeSlot():
                    context.spawn(self._empty(claim, *action), f"vacate {claim.slot.name}")
                case state.ShortenGrace():
                    claim.grace_shortened.set()
                case state.FreezeOrThaw():
                    self._freezer.follow(claim)
                case state.TellStarter():
                    tell_starter(claim, action.message)
                case _:
                    assert_never(action)

    def vacate(self, claim: Claim, reason: str, grace_s: float = 0.0) -> None:
        self.perform(claim, claim.vacate(reason, self.now(), grace_s))

    def suspend(self, claim: Claim, cause: str) -> None:
        self.perform(claim, claim.suspend(cause, self.now()))

    def resume(self, claim: Claim, cause: str) -> None:
        self.perform(claim, claim.resume(cause, self.now()))

    @property
    def takes_followers(self) -> bool:
        """A prolog or an epilog has to run between two jobs."""
        return not self._scripts.are_set

    async def recall(self, claim: Claim) -> Turns:
        """Calls off the followers that wait, and learns which job has the slot. Raises PeerError."""
        async with claim.starter_lock:
            claim.refuse_if_ending()
            if not claim.starter:
                return Turns("", [])
            sent = list(claim.sandboxes)
            asking = claim.starter.link.open(RecallAttempts(claim.key.id))
        with asking:  # Outside the lock, or a starter that is stopped could keep its claim from ending.
            turns = await asking.reply()
        self.perform(claim, claim.recalled(sent, turns.holder, self.now()))
        for attempt in sent:
            if attempt not in claim.may_be_running and not claim.is_ending:
                await self._enforcer.finish(attempt)
        return turns

    async def withdraw_approval(self, claim: Claim) -> None:
        if claim.followers:
            with contextlib.suppress(PeerError):  # The claim is ending, which calls them off too.
                await self.recall(claim)

    def _cancel_lapse(self, claim: Claim) -> None:
        if lapse := self._lapses.pop(claim, None):
            lapse.cancel()

    async def starter_port(self, claim: Claim, *, can_ask_again: bool) -> int:
        """Waits until the starter has the claim's job. Gives 0 if a script delays that. Raises Refused."""
        if not (hand_over := self._hand_overs.get(claim)):
            raise Refused(Cause.INVALID, "the claim has no job")
        may_be_slow = can_ask_again and (self._scripts.are_set or claim.runs_script)
        while not (await asyncio.wait([hand_over], timeout=_SCRIPT_WAIT_S if may_be_slow else None))[0]:
            claim.refuse_if_ending()
            if claim.runs_script:
                return 0
        claim.refuse_if_ending()
        if not claim.starter:
            raise Refused(claim.refusal, "the attempt was replaced")
        return claim.starter.port

    async def _hand_over(self, claim: Claim) -> None:
        """Runs the last job's epilog, gives the next jobs to the starter, and runs the first one's prolog."""
        async with claim.starter_lock:
            if claim.is_ending or claim.run.keys() == claim.sandboxes.keys():
                return
            is_first = claim.state is ClaimState.STARTING
            if is_first and claim.sent_attempt and self._scripts.owes_epilog(claim.sent_attempt):
                request = RemoveAttempt(claim.sent_attempt, "its claim went on to another job", 0)
                await self._wait_for_script(claim, self._stop_and_run_epilog(claim, request))
                if claim.is_ending:
                    return
            try:
                await self._send_jobs(claim)
            except PeerError as error:
                if is_first:
                    self.vacate(claim, f"the starter did not take the job: {error}")
                else:  # Their shadow finds that they are not there, and the job before them goes on.
                    self._context.log.info("%s: the starter took no more jobs: %s", claim.slot.name, error)
            if is_first and self._scripts.are_set and not claim.is_ending and (sent := claim.sent_attempt):
                # The sandbox is there, and has none of the user's files: no shadow knows of the attempt yet.
                variables = job_variables(claim, self._context.world.account)
                await self._wait_for_script(claim, self._scripts.run_prolog(sent, variables))

    async def _send_jobs(self, claim: Claim) -> None:
        """Gives the starter its new jobs, each under its limits from the first moment. Raises PeerError."""
        starter = claim.starter or await self._starters.get(claim.owner)
        new = claim.starter_found(starter, partial(self._sandboxes.path, starter.launch.run_as))
        if starter not in self.used_starters:
            self.used_starters.add(starter)
            starter.link.on_close(lambda: self._starter_died(starter))
        cache = await self._caches.grant(starter, claim.submit_node)
        self._full_disk.start()
        await self._full_disk.check()  # The claim's earlier sandboxes are about to go.
        released = claim.sent_to_starter(new)
        for attempt in released:
            await self._enforcer.finish(attempt)
        for each in new:
            each.cache, each.is_confined = cache, self._enforcer.uses_cgroups
            await self._enforcer.add(claim, starter, each)
        try:
            await starter.link.call(AddAttempts(claim.key.id, new, released), timeout_s=None)
        finally:  # A starter that refuses one has taken those before it, which cannot run until confined.
            for each in new:
                self._enforcer.impose_limits(each.assignment.attempt, self.vacate)
        self.perform(claim, claim.starter_accepted())

    async def _wait_for_script(self, claim: Claim, script: Awaitable[bool]) -> None:
        """Ends the claim if the script fails, which has drained the machine."""
        claim.script_began()
        has_passed = await script
        claim.script_ended(monotonic())
        if not has_passed:
            self.perform(claim, claim.evict(VacateCode.STARTD_DRAINING, self._why_draining(), self.now()))

    async def _empty(self, claim: Claim, grace_s: float, hold: Hold | None) -> None:
        """Has the starter stop the job and delete its sandbox, and then frees the claim."""
        watchers = [self._context.spawn(self._keep_starter_awake(claim), "keep the starter awake")]
        if grace_s:
            watchers.append(self._context.spawn(self._time_grace(claim), "grace"))
        async with claim.starter_lock:
            await self._full_disk.check()
            # The last first, or it might get its turn as the one before it is stopped.
            removals = (self._remove_job(claim, each, grace_s, hold) for each in reversed(claim.sandboxes))
            usage = next(filter(None, await asyncio.gather(*removals)), None)
            for attempt in claim.sandboxes:
                await self._enforcer.finish(attempt)
        for watcher in watchers:
            watcher.cancel()
        self._hand_overs.pop(claim, None)
        self._cancel_lapse(claim)
        self.perform(claim, self._claims.free(claim, usage, self.now()))
        claim.freed.set()
        self._on_free(claim)

    async def _remove_job(
        self, claim: Claim, attempt: str, grace_s: float, hold: Hold | None
    ) -> Usage | None:
        request = RemoveAttempt(attempt, claim.end_reason, grace_s, hold, claim.vacate_code)
        if self._scripts.owes_epilog(attempt):
            await self._stop_and_run_epilog(claim, request)
        if removed := await self._remove_attempt(claim, request):
            return removed.usage
        await self._sandboxes.remove(claim.sandboxes[attempt])
        return None

    async def _stop_and_run_epilog(self, claim: Claim, request: RemoveAttempt) -> bool:
        """Runs the epilog once the job's processes are gone, and not its sandbox. Gives whether it passed."""
        removed = await self._remove_attempt(claim, replace(request, keeps_sandbox=True))
        await self._enforcer.finish(request.attempt)
        return await self._scripts.run_epilog(request.attempt, end_variables(claim, removed))

    async def _remove_attempt(self, claim: Claim, request: RemoveAttempt) -> AttemptRemoved | None:
        """Gives the starter's answer, or None if it has died or has had to be killed."""
        assert claim.starter
        try:
            return await claim.starter.link.call(request, request.grace_s + CLEANUP_MARGIN_S)
        except PeerError:
            if not self._context.no_grace.is_set():  # Or it has just been told to stop.
                claim.starter.process.kill()  # The startd has the last word.
            await claim.starter.gone.wait()
            return None

    async def _time_grace(self, claim: Claim) -> None:
        """Notes the end of a job's grace. The starter keeps that time itself, and is told if it shortens."""
        while True:
            timeout_s = None if claim.state is ClaimState.KILLING else claim.kill_at - monotonic()
            if not await wait_for(claim.grace_shortened, timeout_s):
                self.perform(claim, claim.grace_ended(self.now()))
                continue
            claim.grace_shortened.clear()
            left_s = max(0, claim.kill_at - monotonic())
            for attempt in reversed(claim.sandboxes) if left_s or claim.has_no_grace else ():
                request = RemoveAttempt(attempt, claim.end_reason, left_s)
                request.keeps_sandbox = self._scripts.owes_epilog(attempt)
                tell_starter(claim, request)

    async def _keep_starter_awake(self, claim: Claim) -> None:
        """Wakes a stopped starter, and kills a silent one, or its user could keep a slot or a job going."""
        heard_at = monotonic()
        while True:
            await asyncio.sleep(_STARTER_CHECK_S)
            if not (starter := claim.starter) or starter.link.error:
                continue
            is_overdue = monotonic() > claim.kill_at + _STARTER_CHECK_S
            await self._enforcer.wake_starter(starter, list(claim.sandboxes) if is_overdue else [])
            if await starter.link.answers(_STARTER_CHECK_S):
                heard_at = monotonic()
            elif monotonic() - heard_at > _STARTER_SILENCE_S:
                self._context.log.warning("Killing the starter for %s, which does not answer", claim.owner)
                starter.process.kill()

    def _starter_died(self, starter: UserProcess) -> None:
        self.used_starters.remove(starter)
        for claim in self._claims:
            if claim.starter is starter:
                self.vacate(claim, "the starter died")
        if not self._context.stopping.is_set():
            self._context.spawn(self._clean_up_after(starter), "clean up")

    async def _clean_up_after(self, starter: UserProcess) -> None:
        """Deletes a dead starter's cache, and any sandboxes of jobs whose claims had moved on."""
        await starter.gone.wait()
        await self._caches.clear_after(starter)
        with contextlib.suppress(OSError):
            in_use = {sandbox for claim in self._claims for sandbox in claim.sandboxes.values()}
            # Where starters share a folder, another may be deleting one of these too, which is harmless.
            for sandbox in sorted(set(self._sandboxes.on_disk(starter.launch.run_as)) - in_use):
                await self._sandboxes.remove(sandbox)
