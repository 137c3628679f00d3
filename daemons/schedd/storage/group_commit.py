"""What has changed since the last commit. Changes made in one turn of the event loop commit together.

So do the steps of a *transaction*, between which other tasks run. No commit begins until it has ended.
"""

import asyncio
import contextlib
import os
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, TypeVar

from ....classad.parallel import is_parallel
from ....classad.privacy import public_text
from ....classad.sharing import own_names
from ....classad.vocabulary import JobId, JobStatus
from ....classad.wire import from_wire, own_to_wire, to_wire
from ....protocol.errors import PeerError
from ....protocol.formats.event_log import JobEvent, split_events
from ....protocol.formats.queue_file import is_damage, unsealed
from ....protocol.wire.codec import decode, encode
from ....protocol.wire.frames import pack, unpack
from ...core.jobs.job_files import umask_to_set
from ...core.platform.world import World
from ...core.pool.queries import in_turns
from ...core.runtime.context import Backoff, monotonic
from ...core.runtime.garbage import making_no_garbage
from ..queue.meter import Charge
from ..queue.model import JOB_BYTES, Attempt, Claim, Cluster, Job, ParallelAttempt, PendingEvents
from .sqlite import Batch, Row, Store, may_pass

Record = TypeVar("Record")
Repair = Callable[[Exception], Awaitable[None]]  # Replaces a damaged file.
# The jobs that a commit has changed or taken away. Those of a new cluster are not listed.
Changed = dict[Cluster, dict[Job, None]]

_LONGEST_RETRY_S = 2.0
_ROW_BYTES = 256 * 1024
_LARGE_BYTES, _LARGE_S = 2 * 2**20, 0.03  # Of a draft, and of a transaction.
_STATUSES = {status.value: status for status in JobStatus}


@dataclass
class Recovered:
    clusters: dict[int, Cluster]
    claims: list[Claim]
    events: list[PendingEvents]
    last_cluster: int


class Draft:
    """Changes that are ready to be stored."""

    def __init__(self) -> None:
        self.batch = Batch()
        self.events: list[PendingEvents] = []
        self.changed: Changed = {}
        self.growth_bytes: Counter[str] = Counter()  # Of each owner's ads and events.
        self._filling: dict[tuple[str, str], PendingEvents] = {}

    def save_cluster(self, cluster: Cluster) -> None:
        ad = pack(to_wire(cluster.ad))
        self.batch.clusters.append((cluster.id, cluster.owner, ad))
        self._resize(cluster.owner, cluster, len(ad))
        self.changed.setdefault(cluster, {})

    def save_job(self, job: Job) -> None:
        ad = pack(own_to_wire(job.ad))
        self.batch.jobs.append((*job.id, ad, job.attempt and pack(encode(job.attempt))))
        self._resize(job.cluster.owner, job, len(ad) + JOB_BYTES)

    def save_claim(self, claim: Claim) -> None:
        self.batch.claims.append((claim.key.id, pack(encode(claim))))

    def move_to_history(self, job: Job) -> None:
        self.batch.finished.append((*job.id, pack(own_to_wire(job.ad))))
        self._resize(job.cluster.owner, job, 0)
        if len(job.cluster.jobs) == 1:
            self._resize(job.cluster.owner, job.cluster, 0)

    def add_event(self, job: Job, make: Callable[[], JobEvent]) -> None:
        if path := job.event_log:
            row = self._filling.get(key := (job.cluster.owner, path))
            if not row or row.size_bytes >= _ROW_BYTES:
                self.events.append(row := PendingEvents(0, *key, umask=umask_to_set(job.ad)))
                self._filling[key] = row
            row.texts.append(text := public_text(str(make())).encode(errors="replace"))
            row.size_bytes += len(text)
            self.growth_bytes[row.owner] += len(text)

    def extend(self, later: "Draft") -> None:
        self.batch.clusters += later.batch.clusters
        self.batch.jobs += later.batch.jobs
        self.events += later.events
        self.changed |= later.changed
        self._filling |= later._filling
        self.growth_bytes.update(later.growth_bytes)

    def _resize(self, owner: str, stored: Cluster | Job, size_bytes: int) -> None:
        self.growth_bytes[owner] += size_bytes - stored.size_bytes
        stored.size_bytes = size_bytes


class _Changes(Draft):
    def __init__(self) -> None:
        super().__init__()
        self.jobs: dict[JobId, Job] = {}  # Encoded once, however often they change.
        self.charges: dict[Row, Row] = {}
        self.mail: dict[tuple[str, str], object] = {}
        self.waiters: list[asyncio.Future[None]] = []
        self.new_clusters: set[int] = set()
        self.is_large = False

    def encode_jobs(self) -> Iterator[None]:
        """Encodes a job at each step. If it changes again meanwhile, a later row replaces this one."""
        while self.jobs:
            for job_id in list(self.jobs):
                if job := self.jobs.pop(job_id, None):
                    self.save_job(job)
                    self.note(job)
                    yield

    def note(self, job: Job) -> None:
        self.changed.setdefault(job.cluster, {})[job] = None


class Journal:
    def __init__(self, world: World, store: Store) -> None:
        self.is_stalled = asyncio.Event()
        self.stored_bytes: Counter[str] = Counter()  # Each owner's queued ads and undelivered events.
        self._world, self._store = world, store
        self._open = _Changes()
        self._committing: _Changes | None = None
        self._is_dirty, self._is_behind = asyncio.Event(), asyncio.Event()  # The latter with a large change.
        self._whole = asyncio.Lock()  # Held while the open changes must not be cut off.
        self.is_in_transaction = False
        self._last_event = 0

    @making_no_garbage()
    def recover(self) -> Recovered:
        """Reads the stored queue, claims and undelivered events."""
        store = self._store
        try:
            clusters = {
                id: Cluster(id, owner, from_wire(unpack(ad)), size_bytes=len(ad))
                for id, owner, ad in store.queued_clusters()
            }
            for cluster in clusters.values():
                self.stored_bytes[cluster.owner] += cluster.size_bytes
                for rows in store.queued_jobs(cluster.id):
                    self.stored_bytes[cluster.owner] += _restore_jobs(cluster, rows)
            if sum(len(cluster.jobs) for cluster in clusters.values()) != store.job_count():
                raise ValueError("a job has no cluster")
            claims = [decode(Claim, unpack(claim)) for (claim,) in store.claims()]
            events = [
                PendingEvents(number, owner, os.fsdecode(path), split_events(texts), len(texts))
                for number, owner, path, texts in store.undelivered_events()
            ]
            for event in events:
                self.stored_bytes[event.owner] += event.size_bytes
            self._last_event = events[-1].number if events else 0
            return Recovered(clusters, claims, events, store.last_cluster())
        except (sqlite3.Error, PeerError, ValueError, KeyError, TypeError) as error:
            raise store.unreadable(error) from None

    def adopt(self, draft: Draft) -> None:
        """Takes in the draft of a new cluster."""
        changes = self._changes()
        changes.extend(draft)
        changes.new_clusters.update(cluster.id for cluster in draft.changed)
        if draft.growth_bytes.total() > _LARGE_BYTES:
            self._fall_behind()

    async def transact(self, steps: Iterable[None]) -> None:
        """Takes the steps in turns with other work, and stores them in one commit. Do not cancel it."""
        async with self._whole:
            self.is_in_transaction = True
            alarm = asyncio.get_running_loop().call_later(_LARGE_S, self._fall_behind)
            try:
                async for _ in in_turns(steps):
                    pass
            finally:
                alarm.cancel()
                self.is_in_transaction = False

    def save_cluster(self, cluster: Cluster) -> None:
        self._changes().save_cluster(cluster)

    def save_job(self, job: Job) -> None:
        self._changes().jobs[job.id] = job
        job.cluster.own_names.update(own_names(job.ad))

    def expect_growth(self, job: Job, size_bytes: int) -> None:
        """Counts a change to the job's ad at once. Saving the job then corrects the count."""
        job.size_bytes += size_bytes
        self.stored_bytes[job.cluster.owner] += size_bytes

    def move_to_history(self, job: Job) -> None:
        changes = self._changes()
        changes.jobs.pop(job.id, None)
        changes.move_to_history(job)
        changes.note(job)

    def add_history(self, batch: Batch) -> None:
        """Stores the history of jobs that were never in this queue."""
        changes = self._changes()
        changes.batch.clusters += batch.clusters
        changes.batch.finished += batch.finished

    def uncommitted_history(self) -> list[Row]:
        return [row for changes in self._uncommitted() for row in changes.batch.finished]

    def has_uncommitted_history(self) -> bool:
        return any(changes.batch.finished for changes in self._uncommitted())

    def is_any_arriving(self, clusters: Collection[int]) -> bool:
        """Whether one of these clusters has been queued, and is not yet on disk."""
        return any(not changes.new_clusters.isdisjoint(clusters) for changes in self._uncommitted())

    def save_claim(self, claim: Claim) -> None:
        self._changes().save_claim(claim)

    def drop_claim(self, claim: Claim) -> None:
        self._changes().batch.ended_claims.append((claim.key.id,))

    def add_event(self, job: Job, make: Callable[[], JobEvent]) -> None:
        self._changes().add_event(job, make)

    def drop_events(self, events: list[PendingEvents]) -> None:
        self._changes().batch.delivered_events += [(event.number,) for event in events]
        for event in events:
            self.stored_bytes[event.owner] -= event.size_bytes

    def charge(self, charges: list[Charge]) -> None:
        sums = self._changes().charges
        for key, amounts in charges:
            sums[key] = tuple(map(add, sums[key], amounts)) if key in sums else amounts

    def save_mail(self, kind: str, key: str, record: object) -> None:
        """Stores a record of unsent mail, or deletes it if `record` is None."""
        self._changes().mail[kind, key] = record

    def stored_mail(self, kind: str, record_type: type[Record]) -> tuple[list[Record], int]:
        """Returns the records, and how many were dropped as damaged: no mail is worth stopping jobs for."""
        records, rows = [], self._store.mail(kind)
        for key, record in rows:
            try:
                records.append(decode(record_type, unpack(unsealed(record))))
            except (sqlite3.Error, PeerError):
                self.save_mail(kind, key, None)
        return records, len(rows) - len(records)

    def save_boot(self, boot: object) -> None:
        self._changes().batch.boot = pack(encode(boot))

    def stored_boot(self, record_type: type[Record]) -> Record | None:
        """Returns the stored time of boot, or None if there is none or it is damaged."""
        with contextlib.suppress(sqlite3.Error, PeerError):
            if record := self._store.boot():
                return decode(record_type, unpack(record))
        return None

    async def committed(self) -> None:
        """Returns once every change made so far is on disk."""
        changes = self._open if self._is_dirty.is_set() else self._committing
        if changes:
            changes.waiters.append(asyncio.get_running_loop().create_future())
            await changes.waiters[-1]

    async def unless_stalled(self, waiting: Coroutine[Any, Any, None]) -> bool:
        """Awaits `waiting`, but gives up if commits stall on a full disk. Returns whether it finished."""
        return await _unless(waiting, self.is_stalled)

    async def catch_up(self, *, is_patient: bool) -> None:
        """Waits for the commit of what a query has seen. Only a patient one waits behind a large change."""
        if self._is_dirty.is_set() or self._committing:
            await _unless(self.committed(), self.is_stalled, *([] if is_patient else [self._is_behind]))

    async def run(
        self,
        on_commit: Callable[[list[PendingEvents], Changed], None],
        on_stall: Callable[[str], None],
        repair: Repair,
    ) -> None:
        """Commits the changes as they come. `on_stall` is told why that fails, and "" when it works again."""
        while True:
            await self._is_dirty.wait()
            await asyncio.sleep(0)  # For what the change has woken, such as a claim that takes the new job.
            async with self._whole:
                async for _ in in_turns(self._open.encode_jobs()):
                    pass
                self._is_dirty.clear()
                changes = self._committing = self._open
                self._open = _Changes()
            self.stored_bytes.update(changes.growth_bytes)
            changes.batch.charges = [(*key, *amounts) for key, amounts in changes.charges.items()]
            for key, record in changes.mail.items():
                if record is None:
                    changes.batch.ended_mail.append(key)
                else:
                    changes.batch.mail.append((*key, pack(encode(record))))
            for row in changes.events:
                self._last_event = row.number = self._last_event + 1
                changes.batch.events.append(
                    (row.number, row.owner, os.fsencode(row.path), b"".join(row.texts))
                )
            await self._commit(changes, on_stall, repair)
            self._committing = None
            if not self._open.is_large:
                self._is_behind.clear()
            on_commit(changes.events, changes.changed)
            for waiter in changes.waiters:
                if not waiter.done():
                    waiter.set_result(None)
            del changes  # It may be large, and the next may be long in coming.

    def _changes(self) -> _Changes:
        self._is_dirty.set()
        return self._open

    def _uncommitted(self) -> Iterator[_Changes]:
        return filter(None, (self._committing, self._open))

    def _fall_behind(self) -> None:
        self._changes().is_large = True
        self._is_behind.set()

    async def _commit(self, changes: _Changes, on_stall: Callable[[str], None], repair: Repair) -> None:
        """Writes one batch, and waits out a full disk. Jobs run on, but what depends on it waits."""
        backoff, has_failed = Backoff(0.1, _LONGEST_RETRY_S), False
        was_repaired = False
        while True:
            began = monotonic()
            try:
                await self._world.offload(partial(self._store.commit, changes.batch))
                break
            except sqlite3.Error as error:
                if is_damage(error) and not was_repaired:
                    await repair(error)
                    was_repaired = True
                    continue
                if not may_pass(error):
                    # Memory is ahead of the disk, so the schedd ends, and starts again from what is there.
                    raise self._store.unreadable(error) from None
                if has_failed and not self.is_stalled.is_set():
                    self.is_stalled.set()
                    on_stall(
                        f"the queue in {self._store.path} cannot be written ({error}). Running jobs go on, "
                        "and the others wait. Free some space on that disk, and it carries on by itself"
                    )
            has_failed = True
            await self._world.offload(self._store.make_room)
            await asyncio.sleep(max(backoff.next_s(), monotonic() - began))
        self._store.mark_commits()
        if self.is_stalled.is_set():
            self.is_stalled.clear()
            on_stall("")


async def _unless(waiting: Coroutine[Any, Any, None], *events: asyncio.Event) -> bool:
    """Awaits `waiting` until one of the events is set. Returns whether it finished."""
    main = asyncio.create_task(waiting)
    tasks: list[asyncio.Task[Any]] = [main, *(asyncio.create_task(event.wait()) for event in events)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return main in done and not main.result()
    finally:
        for task in tasks:
            task.cancel()


def _restore_jobs(cluster: Cluster, rows: list[Row]) -> int:
    """Adds stored jobs to their cluster. Returns what they count for in the spool quota."""
    total_bytes = 0
    ads = unpack(b"\xdd" + len(rows).to_bytes(4) + b"".join([unsealed(row[1]) for row in rows]))  # As a list.
    for (proc, stored, attempt), wire in zip(rows, ads, strict=True):
        ad = from_wire(wire, cluster.ad)
        cluster.jobs[proc] = job = Job(JobId(cluster.id, proc), cluster, ad, _STATUSES[ad.get("JobStatus")])
        job.size_bytes = len(stored) + JOB_BYTES
        total_bytes += job.size_bytes
        if attempt:
            job.attempt = decode(ParallelAttempt if is_parallel(ad) else Attempt, unpack(unsealed(attempt)))
    return total_bytes
