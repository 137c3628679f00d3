"""The archives of jobs' Python environments: taking each once, and dropping those that no job needs.

One that is no longer needed is kept for a week, for a rerun or a later submit, unless its owner lacks room.
"""

import asyncio
import contextlib
from collections import defaultdict
from weakref import WeakKeyDictionary

from ....classad.parallel import is_parallel, node_groups
from ....classad.python_environment import archives_of
from ....classad.vocabulary import PYTHON_ARCHIVES
from ....protocol.commands.python_archives import (
    ArchivesLacking,
    ArchivesLeft,
    DropArchives,
    FindArchives,
    OfferArchives,
    StoreArchive,
    UploadArchive,
)
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.formats.home_locks import BACKUP_LOCK, is_locked
from ....protocol.rpc.connection import Connection, Incoming
from ....protocol.wire.command import Done
from ...core.runtime.context import Context
from ...core.runtime.user_processes import UserProcesses
from ...core.storage.spool_layout import ARCHIVE_PREFIX
from ..authorization import Owners
from ..queue.state import JobQueue
from ..storage.event_outbox import Outbox
from .folders import Spool
from .quota import SpoolQuota

_KEPT_S = 7 * 86400
_REVIEW_S = 86400
_MOST_OFFERED = 10_000  # On one connection.


class PythonArchives:
    def __init__(
        self,
        context: Context,
        queue: JobQueue,
        shadows: UserProcesses,
        owners: Owners,
        spool: Spool,
        quota: SpoolQuota,
        outbox: Outbox,
    ) -> None:
        self._context, self._queue, self._shadows, self._owners = context, queue, shadows, owners
        self._spool, self._quota, self._outbox = spool, quota, outbox
        self._offered: defaultdict[str, WeakKeyDictionary[Connection, set[str]]] = defaultdict(
            WeakKeyDictionary
        )
        self._reviewed: set[str] = set()  # The owners who may have some.
        spool.on_archives_found, quota.free_room = self._keep_reviewing, self._drop_spare

    async def offer(self, request: OfferArchives, call: Incoming) -> ArchivesLacking:
        owner = self._owners.owner(call.peer)
        offered = self._offered[owner].setdefault(call.connection, set())
        if len(offered.union(request.digests)) > _MOST_OFFERED:
            raise Refused(Cause.INVALID, "nothing was queued: these jobs have too many Python environments.")
        offered.update(request.digests)
        try:
            with self._spool.using_folder(owner):
                return await (await self._shadows.get(owner)).link.call(FindArchives(request.digests))
        except PeerError as error:
            raise Refused(Cause.UNAVAILABLE, f"nothing was queued, because {error}.") from None

    async def upload(self, request: UploadArchive, call: Incoming) -> Done:
        owner = self._owners.owner(call.peer)
        draft = f"{ARCHIVE_PREFIX}{self._context.world.random.randbytes(8).hex()}.new"
        self._keep_reviewing(owner)
        try:
            with self._spool.using_folder(owner):
                await self._spool.store(owner, draft, StoreArchive(request.digest, draft), call)
        finally:
            self._quota.changed(owner)
        return Done()

    def _keep_reviewing(self, owner: str) -> None:
        async def review() -> None:
            while True:
                left = await self._drop(owner, _KEPT_S)
                if left and not left.count and not self._spool.is_busy(owner):
                    self._reviewed.remove(owner)
                    return
                await asyncio.sleep(_REVIEW_S)

        if owner not in self._reviewed:
            self._reviewed.add(owner)
            self._context.spawn(review(), f"review the Python archives of {owner}")

    async def _drop_spare(self, owner: str) -> bool:
        """Gives whether it has made room."""
        left = await self._drop(owner, 0) if owner in self._reviewed else None
        return bool(left and left.dropped)

    async def _drop(self, owner: str, unused_s: float) -> ArchivesLeft | None:
        """None if it cannot be done now."""
        with contextlib.suppress(PeerError):
            shadow = await self._shadows.get(owner)
            earlier = self._needed(owner)
            await self._outbox.flushed({owner})  # The jobs' leaving must be on disk before their files go.
            if not is_locked(self._context.home / BACKUP_LOCK):  # Its copy of the queue may still have them.
                left = await shadow.link.call(DropArchives(sorted(earlier | self._needed(owner)), unused_s))
                if left.dropped:
                    self._quota.changed(owner)
                return left
        return None

    def _needed(self, owner: str) -> set[str]:
        offers = self._offered[owner].items()
        needed = {digest for connection, digests in offers if not connection.error for digest in digests}
        for cluster in (each for each in self._queue.clusters.values() if each.owner == owner):
            ads = [cluster.ad]
            if is_parallel(cluster.ad):
                ads += (group.ad for job in cluster.jobs.values() for group in node_groups(job.ad))
            elif PYTHON_ARCHIVES.lower() in cluster.own_names:
                ads += (job.ad for job in cluster.jobs.values())
            for ad in ads:
                with contextlib.suppress(ValueError):  # Such a job is held when it is to start.
                    needed |= archives_of(ad)
        return needed
