"""Freezes the processes of suspended jobs. The startd does that itself, as a starter is its user's."""

import asyncio
from functools import partial

from ...core.platform.job_limits import JobMonitor
from ...core.runtime.context import Context, wait_for
from .state import Claim, ClaimState

_REFREEZE_S = 0.5


class Freezer:
    def __init__(self, context: Context, monitor: JobMonitor) -> None:
        self._context, self._monitor = context, monitor
        self._changed: dict[Claim, asyncio.Event] = {}  # For each claim that has a task.

    def follow(self, claim: Claim) -> None:
        """Freezes or thaws the claim's job, as its `must_be_frozen` now says."""
        if claim not in self._changed:
            self._changed[claim] = asyncio.Event()
            self._context.spawn(self._keep_frozen(claim), f"suspend {claim.slot.name}")
        self._changed[claim].set()

    async def _keep_frozen(self, claim: Claim) -> None:
        """Freezes the job again and again: it may not have started yet, and its user may send it SIGCONT."""
        offload, changed = self._context.world.offload, self._changed[claim]
        while claim.state is not ClaimState.FREE:
            changed.clear()
            is_frozen = claim.must_be_frozen
            for attempt in claim.may_be_running:
                await offload(partial(self._monitor.freeze if is_frozen else self._monitor.thaw, attempt))
            if is_frozen:
                await wait_for(changed, _REFREEZE_S)
            elif not claim.must_be_frozen:
                break
        del self._changed[claim]
