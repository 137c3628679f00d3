"""The attempts of one claim, which take its slot in turn.

The schedd sends brief jobs ahead, so that the next can start as the last ends. Each gets its inputs while it
waits. The turn passes only from a job that has exited and has left little on the disk. After any other end
those that wait are called off, and the schedd decides what runs next.
"""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from ...protocol.commands.attempts import Turns
from ...protocol.timeouts import REPORT_DELAY_S

if TYPE_CHECKING:
    from .attempt import Attempt

_MOST_LEFT_KIB = 16 * 1024  # It stays on the disk beside the next job's files until it has gone home.


class ReportBatch:
    """Holds reports back for a moment, so that the shadow and the schedd wake once for many."""

    def __init__(self) -> None:
        self._due: asyncio.Event | None = None

    async def wait(self) -> None:
        if not self._due:
            self._due = asyncio.Event()
            asyncio.get_running_loop().call_later(REPORT_DELAY_S, self.send)
        await self._due.wait()

    def send(self) -> None:
        if self._due:
            self._due.set()
        self._due = None


class Run:
    def __init__(self, claim: str, reports: ReportBatch) -> None:
        self.claim = claim
        self.attempts: dict[str, Attempt] = {}
        self.spares: list[Attempt] = []  # Released. Their sandboxes are for the next batch, until a recall.
        self._reports = reports
        self._holder: Attempt | None = None
        self._waiting: deque[Attempt] = deque()

    def add(self, attempt: "Attempt") -> None:
        self.attempts[attempt.id] = attempt
        self._waiting.append(attempt)
        self.pass_turn()

    def remove(self, attempt: "Attempt") -> None:
        """Forgets an attempt that is over."""
        del self.attempts[attempt.id]
        if self._holder is attempt:
            self._holder = None

    def pass_turn(self) -> None:
        """Gives the slot to the next attempt, if it is free."""
        while self._waiting and (not self._holder or self._holder.job.lifecycle.is_over):
            last = self._holder.job.lifecycle.progress if self._holder else None
            if last and (not last.exit or last.usage.disk_kib > _MOST_LEFT_KIB):
                self.recall()
            elif not (attempt := self._waiting.popleft()).job.lifecycle.is_over:
                self._holder = attempt
                attempt.turn.set()

    def recall(self) -> Turns:
        """Calls off the attempts that are waiting for their turn."""
        waiting, self._waiting = self._waiting, deque()
        for attempt in waiting:
            attempt.recall()
        if waiting:
            self._reports.send()
        return Turns(self._holder.id if self._holder else "", list(self.attempts))

    async def await_report(self) -> None:
        """Returns when an attempt that is over is to say so: at once, unless the slot has more work."""
        if self._waiting:
            await self._reports.wait()
        elif len(self.attempts) > 1:  # So that the earlier ones' reports come first.
            self._reports.send()
            await asyncio.sleep(0)
