"""Carries committed events to their logs, in order, through each user's shadow.

Events are written at once, and synced a moment later, many together. Until then they stay in the queue's
file, from which they are written again if a power cut takes them.

A log that cannot be written keeps its events here. If that lasts, its idle jobs are held so that they add no
more, and in the end the events are dropped.
"""

import asyncio
import errno
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from ....protocol.commands.attempts import AppendEvents, EventsAppended, LogFailure, SyncEvents
from ....protocol.errors import PeerError
from ....protocol.formats.event_log import JobEvent, parse_events
from ....protocol.util.log_throttle import LogThrottle
from ...core.jobs.accounts import Accounts
from ...core.jobs.job_files import umask_to_set
from ...core.runtime.context import Backoff, Context, monotonic, wait_for
from ...core.runtime.user_processes import UserProcesses
from ..queue.model import Job, PendingEvents
from ..queue.state import JobQueue
from .group_commit import Journal
from .log_holds import LogHolds

HOLD_AFTER_S = 600.0
MOST_KEPT_BYTES = 64 * 2**20  # For one log. Beyond it, its idle jobs are held at once.
KEPT_DAYS = 7

_BATCH_BYTES = 512 * 1024
_SYNC_AFTER_S = 0.1
# A steady stream of events is gathered into fewer writes, unless somebody waits for them.
_FEW_EVENTS, _MANY_EVENTS, _PAUSE_PER_EVENT_S, _LONGEST_PAUSE_S = 3, 1000, 0.003, 0.05
_TIMEOUT_S = 20.0
_PROMPT_RETRY_S, _LONGEST_RETRY_S = 1.0, 30.0
_RETRIES_PER_S = 100
_MOST_PROBLEMS = 3
_PRIVATE_UMASK = 0o077


@dataclass
class _Log:
    events: deque[PendingEvents] = field(default_factory=deque)
    written: int = 0  # How many of the first rows are in the log, though not yet synced.
    doubtful: int = 0  # How many of the first rows may have been written already.
    sync_at: float = 0.0
    may_be_new: bool = False  # Then its folder has to be synced too.
    is_stuck: bool = False
    took_append: bool = False  # At the last try.
    size_bytes: int = 0
    failure: LogFailure | None = None  # Of the last try.
    failing_since: float = 0.0
    may_have_held_jobs: bool = False
    advanced: asyncio.Event = field(default_factory=asyncio.Event)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    is_awaited: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def first_unwritten(self) -> float:
        """That row's number, or infinity."""
        return self.events[self.written].number if self.written < len(self.events) else math.inf

    def count_unwritten(self) -> int:
        return sum(len(row.texts) for row in itertools.islice(self.events, self.written, None))

    def advance(self) -> None:
        """Wakes those who wait for the next try's result."""
        self.is_awaited.clear()
        self.advanced.set()
        self.advanced = asyncio.Event()


class Outbox:
    def __init__(
        self,
        context: Context,
        journal: Journal,
        queue: JobQueue,
        shadows: UserProcesses,
        accounts: Accounts,
        why_over_quota: Callable[[str], str | None],
    ) -> None:
        self._context, self._journal, self._shadows = context, journal, shadows
        self._accounts, self._why_over_quota = accounts, why_over_quota
        self._logs: dict[tuple[str, str], _Log] = {}
        self._queue, self._holds = queue, LogHolds(context, queue)
        self._log_throttle = LogThrottle(context.log)
        self._stepped_s = 0
        context.world.clock.follow(self._count_step)

    def post(self, events: list[PendingEvents], *, recovered: bool = False) -> None:
        """Takes committed events for delivery. Those that were `recovered` may be in their logs already."""
        for event in events:
            if recovered:
                event.umask = self._recall_umask(event)
            key = (event.owner, event.path)
            if key not in self._logs:
                self._logs[key] = _Log()
                self._context.spawn(self._deliver(*key), f"events for {event.path}")
            log = self._logs[key]
            log.events.append(event)
            log.has_news.set()
            log.size_bytes += event.size_bytes
            log.doubtful += recovered
            log.may_have_held_jobs |= recovered

    def drop_all(self, owner: str) -> None:
        """Drops an owner's events, as their name has passed to another account."""
        for (each, _), log in self._logs.items():
            if each == owner:
                self._drop_first(log, len(log.events))

    def has_events_of(self, owner: str) -> bool:
        return any(owner == each for each, _ in self._logs)

    def has_events_for(self, paths: set[str]) -> bool:
        return any(path in paths and log.written < len(log.events) for (_, path), log in self._logs.items())

    def is_failing(self, job: Job) -> bool:
        """Whether the job's log could not be written at the last try."""
        log = self._logs.get((job.cluster.owner, job.event_log or ""))
        return bool(log and log.failure)

    def problems(self, owner: str) -> list[str]:
        return [
            f"the event log {path} cannot be written ({log.failure.cause}). Its events are kept until "
            f"it can be, for up to {KEPT_DAYS} days"
            + (
                ""
                if log.failure.is_passing
                else f", and its idle jobs are held after {HOLD_AFTER_S / 60:g} minutes"
            )
            for (each, path), log in self._logs.items()
            if each == owner and log.failure
        ][:_MOST_PROBLEMS]

    async def flushed(self, owners: set[str] | None = None) -> None:
        """Returns once what has happened so far is in the logs, save those that are stuck."""
        await self._journal.committed()
        logs = (log for (owner, _), log in self._logs.items() if owners is None or owner in owners)
        timeout_s = _TIMEOUT_S
        for log, last in [(log, log.events[-1].number) for log in logs if log.events]:
            while log.first_unwritten <= last and not log.is_stuck:
                log.is_awaited.set()
                if not await wait_for(log.advanced, timeout_s):
                    log.is_stuck, timeout_s = True, 0  # The others have had as long.

    async def settled(self) -> None:
        """As `flushed`, and then until the logs are synced, which spares the next start a search."""
        await self.flushed()
        for log in list(self._logs.values()):
            log.sync_at = 0
            log.has_news.set()
            while log.written and not log.is_stuck:
                await log.advanced.wait()

    async def emptied(self) -> None:
        """Returns once no event is left, however long a log is stuck."""
        while self._logs:
            await next(iter(self._logs.values())).advanced.wait()

    def unwritten(self) -> list[str]:
        """Describes the first few logs that have events waiting."""
        return [
            f"{log.count_unwritten()} event(s) were not written to {path}"
            + (f" ({log.failure.cause})" if log.failure else "")
            for (_, path), log in self._logs.items()
            if log.written < len(log.events)
        ][:_MOST_PROBLEMS]

    def _recall_umask(self, row: PendingEvents) -> int | None:
        """Finds the umask, which is not stored. If the events' job has left, a new log is private."""
        event = _last_event(row)
        job = event and self._queue.find(event.job)
        return umask_to_set(job.ad) if job else _PRIVATE_UMASK

    async def _deliver(self, owner: str, path: str) -> None:
        """Has the owner's shadow append one log's events and sync them, until none is left."""
        log, backoff = self._logs[owner, path], Backoff(0.1, _LONGEST_RETRY_S)
        while log.events:
            log.has_news.clear()
            # After a crash only the first batch is looked for in the log, so no other may be written yet.
            batch = _first_batch(log)
            is_batch_written = log.written == len(batch) < len(log.events)
            try:
                if log.written and (is_batch_written or monotonic() >= log.sync_at):
                    await self._sync(owner, path)
                elif log.written < len(batch):
                    await self._append(owner, path, batch[log.written :])
                elif not await wait_for(log.has_news, log.sync_at - monotonic()):
                    log.sync_at = 0
            except PeerError:
                await asyncio.sleep(backoff.next_s())  # The shadow's fate is logged where it is seen.
                continue
            if not log.failure:
                backoff.reset()
            elif log.events:
                await asyncio.sleep(self._retry_gap_s(log, backoff))
        del self._logs[owner, path]
        log.advance()

    async def _append(self, owner: str, path: str, rows: list[PendingEvents]) -> None:
        """Writes the first rows that are not yet written. Raises PeerError."""
        log, texts = self._logs[owner, path], [text for row in rows for text in row.texts]
        doubtful = sum(len(row.texts) for row in rows[: log.doubtful - log.written])
        log.doubtful = max(log.doubtful, log.written + len(rows))
        reply = await self._ask_shadow(owner, AppendEvents(path, texts, doubtful, rows[0].umask))
        log.took_append = not reply.failure
        if reply.failure:
            self._failed(owner, path, reply.failure)
            return
        log.may_be_new |= reply.was_empty or doubtful > 0
        if not log.written:
            log.sync_at = monotonic() + _SYNC_AFTER_S
        if log.first_unwritten == rows[0].number:  # Or they have been dropped meanwhile.
            log.written += len(rows)
        if log.failure:  # It may be the syncs that fail.
            await self._sync(owner, path)
            return
        self._written(owner, path)
        if _FEW_EVENTS < len(texts) < _MANY_EVENTS:
            await wait_for(log.is_awaited, min(len(texts) * _PAUSE_PER_EVENT_S, _LONGEST_PAUSE_S))

    async def _sync(self, owner: str, path: str) -> None:
        """Has the written rows synced, and then drops them. Raises PeerError."""
        log = self._logs[owner, path]
        if failure := (await self._ask_shadow(owner, SyncEvents(path, log.may_be_new))).failure:
            log.written = 0
            self._failed(owner, path, failure)
            return
        log.may_be_new = False
        # Not left to `_append`, whose own sync may have been cut off.
        if log.failure and log.took_append:
            self._written(owner, path)
        self._drop_first(log, log.written)
        log.advance()
        await self._journal.committed()

    async def _ask_shadow(self, owner: str, request: AppendEvents | SyncEvents) -> EventsAppended:
        try:
            return await (await self._shadows.get(owner)).link.call(request, timeout_s=None)
        except PeerError:
            if not self._accounts.is_missing(owner):
                raise
            return EventsAppended(LogFailure(errno.ENOENT, f"there is no account {owner}", is_passing=True))

    def _retry_gap_s(self, log: _Log, backoff: Backoff) -> float:
        """The pause before a retry: short at first, as somebody may wait, unless many logs are failing."""
        if monotonic() - log.failing_since >= HOLD_AFTER_S:
            return _LONGEST_RETRY_S
        return min(backoff.next_s(), max(_PROMPT_RETRY_S, len(self._logs) / _RETRIES_PER_S))

    def _drop_first(self, log: _Log, count: int) -> None:
        dropped = [log.events.popleft() for _ in range(min(count, len(log.events)))]
        log.size_bytes -= sum(row.size_bytes for row in dropped)
        log.written, log.doubtful = max(0, log.written - count), max(0, log.doubtful - count)
        self._journal.drop_events(dropped)

    def _written(self, owner: str, path: str) -> None:
        log = self._logs[owner, path]
        if log.failure:
            self._context.log.info("%s can be written again", path)
        if log.may_have_held_jobs:
            self._holds.release(owner, path)
        log.failure, log.is_stuck, log.may_have_held_jobs = None, False, False
        log.advance()

    def _failed(self, owner: str, path: str, failure: LogFailure) -> None:
        """Keeps the events, and bounds how many more can follow and how long they are kept."""
        log = self._logs[owner, path]
        if not log.failure:
            log.failing_since = monotonic()
            self._log_throttle.add(
                f"Cannot write {path} ({failure.cause}); its events are kept until it can be"
            )
        log.failure, log.is_stuck = failure, True
        log.advance()
        is_overdue = monotonic() - log.failing_since >= HOLD_AFTER_S
        is_too_much = log.size_bytes > MOST_KEPT_BYTES or self._why_over_quota(owner)
        if (is_overdue and not failure.is_passing) or is_too_much:
            log.may_have_held_jobs = True
            self._holds.hold(owner, path, failure)
        if is_overdue:
            self._drop_expired(log, path, failure)

    def _count_step(self, step_s: int) -> None:
        """Notes a step of the clock. An event's text has its date, which cannot be moved with it."""
        self._stepped_s += step_s

    def _drop_expired(self, log: _Log, path: str, failure: LogFailure) -> None:
        oldest_kept = self._context.world.now() - max(0, self._stepped_s) - KEPT_DAYS * 86400
        expired = list(itertools.takewhile(lambda row: _time_of(row) < oldest_kept, log.events))
        if expired:
            self._drop_first(log, len(expired))
            self._log_throttle.add(
                f"Dropped events that could not be written to {path} for {KEPT_DAYS} days ({failure.cause})"
            )


def _time_of(row: PendingEvents) -> float:
    """When the row's last event happened; 0 if it does not say."""
    event = _last_event(row)
    try:
        return datetime.fromisoformat(event.time).timestamp() if event else 0
    except ValueError:
        return 0


def _last_event(row: PendingEvents) -> JobEvent | None:
    try:
        (event,), _ = parse_events(row.texts[-1])
    except (ValueError, IndexError):
        return None
    return event


def _first_batch(log: _Log) -> list[PendingEvents]:
    batch, size = [], 0
    for event in log.events:
        batch.append(event)
        size += event.size_bytes
        if size >= _BATCH_BYTES:
            break
    return batch
