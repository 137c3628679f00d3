"""Does small writes from many jobs together, as a database's group commit does.

They share one trip to a thread and each sync of a folder, and do not fight each other for the interpreter.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ...protocol.transfer.staging import SyncMany
from ..core.jobs.file_servers import JobDisk
from ..core.runtime.context import Context

_LARGEST_BATCH = 16
_LONGEST_WAIT_S = 0.005  # Behind a slow disk, the next batch goes ahead in another thread.


@dataclass
class _Request:
    change: Callable[[], None] | None
    settle: Callable[[SyncMany], None]
    done: asyncio.Future[None]
    error: Exception | None = None


@dataclass
class _SyncOnce:
    sync: SyncMany
    results: dict[str, OSError | None] = field(default_factory=dict)

    def __call__(self, *paths: str) -> None:
        if len(paths) > _LARGEST_BATCH:
            self.sync(*paths)
            return
        for path in paths:
            if path not in self.results:
                try:
                    self.sync(path)
                    self.results[path] = None
                except OSError as error:  # Kept, as the kernel would not report it again.
                    self.results[path] = error
            if failure := self.results[path]:
                raise failure


class GroupFsync:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: list[_Request] = []
        self._under_way = 0
        self._timer: asyncio.Handle | None = None

    async def run(
        self,
        disk: JobDisk,
        change: Callable[[], None] | None,
        settle: Callable[[SyncMany], None],
        *,
        is_small: bool,
    ) -> None:
        """Calls `change` and then `settle`, which syncs, in a thread.

        A batch's changes all come before its first sync, so `settle` must change nothing that it syncs.
        """
        if not disk.is_local:  # It may hang, and must then keep no other request waiting.
            await disk.offload(partial(_work_alone, change, settle, self._context.world.sync))
            return
        loop = asyncio.get_running_loop()
        request = _Request(change, settle, loop.create_future())
        if not is_small:
            self._context.spawn(self._run_in_thread([request]), "disk work")
        else:
            self._waiting.append(request)
            if len(self._waiting) >= _LARGEST_BATCH:
                self._start_batch()
            elif not self._timer and not self._under_way:
                self._timer = loop.call_soon(self._start_batch)  # The rest of a burst comes first.
            elif not self._timer:
                self._timer = loop.call_later(_LONGEST_WAIT_S, self._start_batch)
        await request.done
        if request.error:
            raise request.error

    def _start_batch(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        requests, self._waiting = self._waiting, []
        self._under_way += 1
        self._context.spawn(self._run_batch(requests), "disk work")

    async def _run_batch(self, requests: list[_Request]) -> None:
        await self._run_in_thread(requests)
        self._under_way -= 1
        if self._waiting:
            self._start_batch()

    async def _run_in_thread(self, requests: list[_Request]) -> None:
        world = self._context.world
        await world.offload(partial(_work, requests, _SyncOnce(world.sync)))
        for request in requests:
            if not request.done.cancelled():
                request.done.set_result(None)


def _work_alone(
    change: Callable[[], None] | None, settle: Callable[[SyncMany], None], sync: SyncMany
) -> None:
    if change:
        change()
    settle(sync)


def _work(requests: list[_Request], sync: SyncMany) -> None:
    for request in requests:
        try:
            if request.change:
                request.change()
        except Exception as error:  # Its own caller raises it.
            request.error = error
    for request in requests:
        try:
            if not request.error:
                request.settle(sync)
        except Exception as error:
            request.error = error
