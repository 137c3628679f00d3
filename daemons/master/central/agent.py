"""A consenting node's master takes the manager's settings: it checks them, applies them, and watches.

A revision is on trial until the daemons have run with all of it for a while, and are in the pool. Its
fallback stays on disk until then, so a trial outlasts a restart.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

from ....classad import ClassAd
from ....config import ConfigError, knobs
from ....config.central import read_consent
from ....config.loading import overridden
from ....protocol.commands.central import (
    FINAL_STRIKES,
    Failure,
    FollowSettings,
    Offer,
    Report,
    ReportSettings,
    Revision,
)
from ....protocol.commands.master import Manner, Pending
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.identity import Service
from ....protocol.wire.codec import decode
from ...core.platform.control_pipe import ControlRequest
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Context, monotonic, wait_for
from ..config_check import check_offer
from ..supervision.daemon_set import DaemonSet
from ..supervision.handlers import ControlHandlers
from ..supervision.supervisor import Supervisor
from .state import (
    MOST_REASON_CHARACTERS,
    StoredSettings,
    read_settings,
    rollback_notice,
    title,
    write_settings,
)

CONTACT_TIMEOUT_S = 90.0
_TRIAL_POLL_S, _IDLE_POLL_S = 0.5, 5.0
_ADS_TIMEOUT_S = 3.0
_RETRY_S = 600.0  # For a check that failed, as a folder may be missing; and for a restart that was refused.
_RECONNECT_S = 1.0
_ASK_AGAIN_S = 60.0  # After the manager has refused to send its settings.
_MOST_NAMES, _MOST_WARNINGS = 100, 10
_WHO = "The manager"


class CentralAgent:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        daemons: DaemonSet,
        control: ControlHandlers,
        own_slots: Callable[[Collection[Service]], Awaitable[list[ClassAd]]],
    ) -> None:
        """`own_slots` returns once the collector has those daemons' ads."""
        self._context, self._link, self._daemons, self._control = context, link, daemons, control
        self._own_slots = own_slots
        self._stored, self._accepts = StoredSettings(), False
        self._offer: Offer | None = None  # Only while connected.
        self._why_no_offer = ""  # The manager's last refusal, until it sends an offer.
        self._refusals: dict[str, Failure] = {}
        self._warnings: list[str] = []
        self._error = ""
        self._pending: list[Pending] = []
        self._seen_restarts: dict[Service, tuple[Supervisor, int]] = {}
        self._trial_began: float | None = None
        self._held: Supervisor | None = None
        self._reported: Report | None = None
        self._recheck_at = self._restart_at = 0.0
        self._is_applying = False
        self._wakeup = asyncio.Event()
        context.on_reconfig.append(self._reconfigured)

    async def run(self) -> None:
        context = self._context
        while not self._has_decided():
            await self._wakeup.wait()
            self._wakeup.clear()
        self._stored = read_settings(context.home)
        self._trial_began = monotonic() if self._stored.fallback else None
        if not self._link.is_connected and read_consent(context.home):
            await self._hold_jobs()
        context.spawn(self._listen(), "central offers")
        while not context.stopping.is_set():
            self._wakeup.clear()
            offer = self._offer  # One that comes during the step has not been considered.
            try:
                await self._step()
                self._error = ""
            except (OSError, ConfigError) as error:
                if self._error != (message := f"Cannot keep the central settings: {error}"):
                    context.log.warning("%s", message)
                self._error = message
            await self._report()
            if offer or self._why_no_offer or not self._accepts:
                await self._release_jobs()
            await wait_for(self._wakeup, _IDLE_POLL_S if self._trial_began is None else _TRIAL_POLL_S)

    def _has_decided(self) -> bool:
        with contextlib.suppress(ConfigError):
            return read_consent(self._context.home) is not None
        return False

    def _reconfigured(self) -> None:
        if not self._is_applying:  # Someone may have mended what the check found, or have consented.
            self._recheck_at = 0.0
            self._wakeup.set()

    async def _hold_jobs(self) -> None:
        """Starts no jobs yet: a node that was off or reset may be about to lose its settings."""
        if Service.STARTD in self._daemons.services:
            await self._daemons.until(lambda: Service.STARTD in self._daemons.running)
            self._held = self._daemons.running[Service.STARTD]
            await self._held.ask(ControlRequest.DRAIN)

    async def _release_jobs(self) -> None:
        held, self._held = self._held, None
        if held and Service.STARTD not in self._daemons.leaving:
            await held.ask(ControlRequest.RESUME)

    async def _listen(self) -> None:
        while True:
            pause_s = _RECONNECT_S
            with contextlib.suppress(PeerError):
                collector = await self._link.collector(None)
                try:
                    with collector.open(FollowSettings()) as offers:
                        async for item in offers:
                            self._offer, self._why_no_offer = decode(Offer, item), ""
                            self._wakeup.set()
                except Refused as refusal:
                    if refusal.cause is not Cause.UNAVAILABLE:
                        self._go_on_without_offer(str(refusal))
                        pause_s = _ASK_AGAIN_S
            self._offer = self._reported = None
            await asyncio.sleep(pause_s)

    def _go_on_without_offer(self, reason: str) -> None:
        """Lets jobs start under the settings in force. The manager may go on refusing for ever."""
        if reason != self._why_no_offer:
            self._context.log.warning("The manager sends no central settings: %s", reason)
        self._why_no_offer = reason
        self._wakeup.set()

    async def _step(self) -> None:
        self._accepts = bool(read_consent(self._context.home))
        if not self._accepts:
            await self._withdraw()
        if death := self._note_restarts():
            await self._roll_back(death, is_certain=True)
        await self._judge_trial()
        if self._accepts and self._offer:
            await self._consider(self._offer)
        await self._restart_if_idle()

    def _store(self, stored: StoredSettings) -> None:
        if stored != self._stored:
            write_settings(self._context.world, self._context.home, stored)
            self._stored = stored

    async def _withdraw(self) -> None:
        had_any, self._trial_began, self._refusals = self._stored.in_force.id, None, {}
        self._store(StoredSettings())
        if had_any:
            self._context.log.info("This node takes central settings no longer")
            with contextlib.suppress(Refused):  # It is logged.
                await self._apply()

    async def _consider(self, offer: Offer) -> None:
        self._store(self._stored.with_failures(offer.failures))
        is_due = monotonic() >= self._recheck_at
        for revision in offer.revisions:
            if revision.id == self._stored.in_force.id:
                return
            is_refused = revision.id in self._refusals and not is_due
            if is_refused or self._stored.strikes(revision) >= FINAL_STRIKES:
                continue
            if await self._passes_check(revision, offer):
                await self._take(revision)
                return

    async def _passes_check(self, revision: Revision, offer: Offer) -> bool:
        context, earlier = self._context, self._refusals.get(revision.id)
        self._store(replace(self._stored, offered=revision))
        try:
            self._warnings = await check_offer(
                context, self._daemons.services, offer.callers, self._link.manager_ip
            )
        except Refused as refusal:
            failure = Failure(revision.id, str(refusal)[:MOST_REASON_CHARACTERS])
            if failure != earlier:
                context.log.warning("Refusing %s: %s", title(revision), refusal)
            self._refusals = {id: each for id, each in self._refusals.items() if id in _ids(offer)}
            self._refusals[revision.id], self._recheck_at = failure, monotonic() + _RETRY_S
            self._store(replace(self._stored, offered=None))
            return False
        self._refusals.pop(revision.id, None)
        return True

    async def _take(self, revision: Revision) -> None:
        self._context.log.info("Taking %s, on trial", title(revision))
        self._store(self._stored.taking(revision))
        # A daemon that was failing already may yet die once more of the old settings.
        running = self._daemons.running.values()
        self._seen_restarts = {each.service: (each, each.restarts + bool(each.fault)) for each in running}
        try:
            await self._apply()
        except Refused as refusal:
            await self._roll_back(str(refusal), is_certain=False)
        else:
            self._trial_began = monotonic()  # Only now: a slow machine's check can outlast a trial.

    async def _apply(self) -> None:
        self._is_applying, self._restart_at = True, 0.0
        try:
            self._pending = (await self._control.apply(_WHO)).pending
        finally:
            self._is_applying = False

    async def _roll_back(self, fault: str, *, is_certain: bool) -> None:
        before = self._stored
        self._store(before.rolled_back(fault, is_certain=is_certain))
        self._context.log.warning("%s", rollback_notice(before, self._stored, fault))
        self._trial_began, self._warnings = None, []
        with contextlib.suppress(Refused):  # It is logged.
            await self._apply()

    def _note_restarts(self) -> str:
        """Notes the daemons that have restarted, and so taken up settings. Gives a death during the trial."""
        death = ""
        for service, supervisor in self._daemons.running.items():
            known, restarts = self._seen_restarts.get(service, (None, 0))
            has_died = supervisor.restarts > (restarts if known is supervisor else 0)
            if known is supervisor and not has_died:
                continue
            self._seen_restarts[service] = supervisor, supervisor.restarts
            had_waiting = any(each.daemon is service for each in self._pending)
            self._pending = [each for each in self._pending if each.daemon is not service]
            if has_died and self._trial_began is not None:
                death = supervisor.fault or f"The {service} died, or hung. See its log."
            elif self._stored.fallback and (had_waiting or known is not supervisor):
                self._trial_began = monotonic()
        return death

    async def _judge_trial(self) -> None:
        trial_s = self._context.config[knobs.CENTRAL_CONFIG_TRIAL_TIME]
        if self._trial_began is None or (age_s := monotonic() - self._trial_began) < trial_s:
            return
        if self._daemons.leaving or self._control.pending_action:
            return  # What starts next is what has to prove itself.
        if await self._slots_in_pool() is None:
            if age_s > trial_s + CONTACT_TIMEOUT_S:
                fault = f"The node was not in the pool {age_s:.0f} s after the change: {self._link.fault}."
                await self._roll_back(fault, is_certain=False)
        elif death := self._note_restarts():
            await self._roll_back(death, is_certain=True)
        else:
            is_untried = self._pending or self._daemons.wanted != set(self._daemons.services)
            self._store(replace(self._stored, starts=0) if is_untried else self._stored.proved())
            self._trial_began = None
            waiting = ", ".join(each.setting for each in self._pending)
            rest = f"; {waiting} will apply when no job runs" if waiting else ""
            self._context.log.info("The trial of %s is passed%s", title(self._stored.in_force), rest)

    async def _slots_in_pool(self) -> list[ClassAd] | None:
        """Gives the node's slots, or None unless the collector has the ads of all daemons that are on."""
        if self._link.is_connected:
            with contextlib.suppress(PeerError, TimeoutError):
                async with asyncio.timeout(_ADS_TIMEOUT_S):
                    return await self._own_slots(self._daemons.wanted)
        return None

    async def _restart_if_idle(self) -> None:
        """Restarts for settings that wait, if no job runs. A drain could keep a machine empty for days."""
        daemons, control = self._daemons, self._control
        needed = {each.daemon for each in self._pending}
        services = daemons.services if Service.MASTER in needed else list(needed)

        def is_left_alone() -> bool:
            is_stopping = control.pending_action or daemons.leaving
            return not is_stopping and daemons.wanted & daemons.running.keys() >= set(services)

        if not needed or monotonic() < self._restart_at or not is_left_alone():
            return
        free_to_work = [daemons.running[each] for each in services if daemons.running[each] is not self._held]
        answers = await asyncio.gather(*(each.ask(ControlRequest.PING) for each in free_to_work))
        if any(answer and answer.is_busy for answer in answers):
            return
        if is_left_alone():
            settings = ", ".join(each.setting for each in self._pending)
            whom = Service.MASTER if Service.MASTER in needed else " and ".join(sorted(needed))
            self._context.log.info("No job runs, so restarting the %s for %s", whom, settings)
            self._restart_at = monotonic() + _RETRY_S
            if Service.MASTER in needed:
                self._context.spawn(self._restart_master(), "restart for central settings")
            else:
                daemons.restart(services, Manner.PEACEFUL)

    async def _restart_master(self) -> None:
        with contextlib.suppress(Refused):  # It is logged.
            await self._control.restart_master(Manner.PEACEFUL)

    async def _report(self) -> None:
        if not self._offer or (report := self._current_report(self._offer)) == self._reported:
            return
        with contextlib.suppress(PeerError):
            await (await self._link.collector(0)).call(ReportSettings(report), _ADS_TIMEOUT_S)
            self._reported = report

    def _current_report(self, offer: Offer) -> Report:
        revision, failures = self._stored.in_force, {each.revision: each for each in self._stored.failures}
        failures |= self._refusals
        if self._error:
            failures.setdefault(offer.revisions[0].id, Failure(offer.revisions[0].id, self._error))
        return Report(
            self._accepts,
            revision.id,
            revision.group,
            revision.number,
            self._trial_began is not None,
            [each.setting[:100] for each in self._pending[:_MOST_NAMES]],
            [each.name[:100] for each in overridden(self._context.config).values()][:_MOST_NAMES],
            [each[:MOST_REASON_CHARACTERS] for each in self._warnings[:_MOST_WARNINGS]],
            [failures[id] for id in _ids(offer) if id in failures],
        )


def _ids(offer: Offer) -> list[str]:
    return [each.id for each in offer.revisions]
