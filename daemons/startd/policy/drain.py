"""Why the machine takes no jobs: a drain, an `off`, its closing time, or a peaceful stop."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ....protocol.commands.attempts import LeaveWhenSaved
from ....protocol.commands.machine import Drain
from ....protocol.commands.outages import Outage, Outages
from ....protocol.commands.workers import is_worker
from ...core.pool.collector_client import CollectorClient
from ...core.pool.outages import DRAIN_FILE, KeptOutage, drained, faulted, lifted, why_out
from ...core.runtime.context import Context
from ..claims.driver import tell_starter
from ..claims.state import Claim
from .closing_time import Closing, closing_at


class MachineDrain:
    def __init__(self, context: Context, link: CollectorClient, on_change: Callable[[], None]) -> None:
        """`on_change` is called when `reason` may have changed, except by `begin` or the passing of time."""
        self.closing: Closing | None = None
        self._context, self._on_change = context, on_change
        self._host = link.membership.claims.host
        self._kept = KeptOutage(context, link, DRAIN_FILE, on_change)
        self._why_not_ready = ""
        # The attempt and reason of each claim's last LeaveWhenSaved.
        self._asked_to_leave: WeakKeyDictionary[Claim, tuple[str, str]] = WeakKeyDictionary()

    @property
    def order(self) -> Outage | None:
        """The drain that is in force."""
        return self._kept.current if self._kept.current.is_out else None

    def due_closing(self) -> Closing | None:
        """The closing for which the machine is draining by now."""
        return self.closing if self.closing and self._context.world.now() >= self.closing.drains else None

    def reason(self) -> str:
        """Why the machine takes no jobs. It is empty if the machine does."""
        # The master may have yet to act on an `off` that only the manager knew of.
        at_manager = self._kept.at_manager or Outages()
        if reason := why_out(Outages(self._kept.current, at_manager.off)):
            return reason
        if closing := self.due_closing():
            return closing.reason
        return "the machine is stopping peacefully" if self._context.is_draining else self._why_not_ready

    def update(self, now: float, *, has_claims: bool) -> None:
        """Ends a drain that was to last until the machine is empty, and finds the next closing."""
        if self.order and self.order.resumes and not has_claims:
            self._context.log.info("The drain is complete")
            self._kept.replace(lifted(self.order, self._kept.now()))
        self.closing = closing_at(self._context.config, now)

    def begin(self, request: Drain, by: str) -> Outage:
        """Gives the drain that is now in force. The caller applies it to the claims."""
        kept = self._kept
        order = drained(kept.current, kept.now(), by, request.reason, request.pace, resumes=request.resumes)
        kept.replace(order)
        return order

    def begin_for_fault(self, fault: str) -> None:
        """Drains the machine because a prolog or an epilog failed. The other jobs go on, as in any drain."""
        self._context.log.warning("Draining the machine until `pycondor drain -cancel`, as %s", fault)
        by = f"{self._context.world.account}@{self._host}"
        self._kept.replace(faulted(self._kept.current, self._kept.now(), by, fault))
        self._on_change()

    def cancel(self) -> None:
        self._kept.replace(lifted(self._kept.current, self._kept.now()))
        self._on_change()

    async def confirm(self) -> list[str]:
        """Waits a moment for the manager to have the last change. Gives warnings."""
        return await self._kept.confirm()

    def keep_jobs_off(self, reason: str) -> None:
        """Refuses jobs until it is called with no reason."""
        self._why_not_ready = reason
        self._on_change()

    def ask_to_leave_when_saved(self, claim: Claim) -> None:
        """In a drain, has a job leave at its next checkpoint. Afterwards, lets it stay.

        An executor's worker would never end by itself, so it leaves whenever the machine takes no jobs.
        """
        if not claim.attempt or not claim.starter_has_job:
            return
        reason = self.reason() if self.order or is_worker(claim.job) else ""
        asked_attempt, asked_reason = self._asked_to_leave.get(claim, ("", ""))
        if reason != (asked_reason if asked_attempt == claim.attempt else ""):
            self._asked_to_leave[claim] = claim.attempt, reason
            tell_starter(claim, LeaveWhenSaved(claim.attempt, reason))
