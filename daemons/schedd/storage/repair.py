"""What the schedd does about a damaged queue file, whether it finds that at its start or while it runs."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ....protocol.commands.attempts import Outcome, Progress
from ....protocol.formats.queue_file import is_damage
from ...core.platform.world import World
from ...core.runtime.context import CannotRun, Context
from ...core.storage.losses import Loss, announce, finish_replacing, losses_in
from ..queue.model import Claim
from ..queue.state import JobQueue
from .group_commit import Draft, Journal, Recovered
from .salvage import LOST_ATTEMPT, salvage_queue
from .sqlite import Batch, QueueDamaged, Store

Result = TypeVar("Result")

_MOST_PROBLEMS = 3


def open_queue(
    world: World, path: Path, when_empty: Callable[[], None] | None = None
) -> tuple[Store, Journal, Recovered]:
    """Salvages the file first, if it is damaged. `when_empty` is called if it is new, or nothing is left."""

    def open_and_read() -> tuple[Store, Journal, Recovered]:
        store = Store(world, path, when_empty)
        journal = Journal(world, store)
        try:
            return store, journal, journal.recover()
        except CannotRun:
            store.close()
            raise

    finish_replacing(world, path)
    try:
        return open_and_read()
    except QueueDamaged as damage:
        _salvage(world, path, damage.cause)
    store, journal, recovered = open_and_read()
    if when_empty and not store.has_clusters():
        when_empty()
    return store, journal, recovered


def _salvage(world: World, path: Path, cause: str, memory: Batch | None = None) -> Loss:
    try:
        return salvage_queue(world, path, cause, memory)
    except (OSError, sqlite3.Error) as error:
        raise CannotRun(
            f"The queue in {path} is damaged ({cause}), and cannot be salvaged: {error}. "
            "Make room on that disk for a copy of it, or restore a backup with `pycondor restore`."
        ) from None


class Repairs:
    def __init__(
        self,
        context: Context,
        store: Store,
        journal: Journal,
        queue: JobQueue,
        claims: Callable[[], Iterable[Claim]],
    ) -> None:
        self._context, self._store, self._journal = context, store, journal
        self._queue, self._claims = queue, claims
        self._losses = losses_in(store.path.parent)
        self._under_way: asyncio.Task[None] | None = None
        self._failure: CannotRun | None = None

    @property
    def has_losses(self) -> bool:
        return bool(self._losses)

    def problems(self) -> list[str]:
        return [str(loss) for loss in self._losses[:_MOST_PROBLEMS] if loss.folder.exists()]

    def has_lost_any(self, cluster: int) -> bool:
        """Whether damage took some of its jobs."""
        return any(first <= cluster <= last for loss in self._losses for first, last in loss.clusters)

    def has_lost(self, cluster: int) -> bool:
        """Whether it did, and the others have left the queue."""
        return cluster not in self._queue.clusters and self.has_lost_any(cluster)

    def resume(self) -> None:
        """Reports earlier losses, and ends the runs that they have left without a record."""
        for loss in self._losses:
            announce(self._context, loss)
        for job in self._queue.jobs() if self._losses else ():
            if job.attempt and job.attempt.id == LOST_ATTEMPT:
                outcome = Outcome(Progress(evicted="the record of its run was damaged"))
                self._queue.end(job, job.attempt, outcome, self._context.world.now())

    async def read(self, query: Callable[[], Result]) -> Result:
        """Runs one of the store's reads in a thread, and again after a repair if the file is damaged."""
        try:
            return await self._context.world.offload(query)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            await self.repair(error)
        return await self._context.world.offload(query)

    async def repair(self, error: Exception) -> None:
        """Replaces the file under the running schedd, whose memory has every queued job. Raises CannotRun."""
        if not self._under_way or self._under_way.done():
            # In a task of its own, as the command that met the damage may be called off.
            self._under_way = self._context.spawn(self._repair(str(error)), "salvage the queue")
        await asyncio.wait([self._under_way])
        if self._failure:
            raise self._failure

    async def _repair(self, cause: str) -> None:
        salvage = partial(_salvage, self._context.world, self._store.path, cause, self._memory())
        try:
            loss = await self._context.world.offload(partial(self._store.replace_file, salvage))
        except CannotRun as failure:
            self._failure = failure  # The old file is open again, and may serve for all else.
        except sqlite3.Error as error:
            raise self._store.unreadable(error) from None
        else:
            self._failure = None
            self._losses.insert(0, loss)
            announce(self._context, loss)

    def _memory(self) -> Batch:
        draft = Draft()
        for cluster in self._queue.clusters.values():
            draft.save_cluster(cluster)
            for job in cluster.jobs.values():
                draft.save_job(job)
        for claim in self._claims():
            draft.save_claim(claim)
        draft.batch.finished = self._journal.uncommitted_history()
        return draft.batch
