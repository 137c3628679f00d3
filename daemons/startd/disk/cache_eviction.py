"""Keeps the starters' caches of inputs and of Python packages, taken together, to room that no job needs."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ....config import knobs
from ....protocol.commands.attempts import CacheGrant
from ...core.jobs.cached_trees import Mark, mark_at
from ...core.jobs.sandboxes import Sandboxes
from ...core.runtime.context import Context
from ...core.runtime.user_processes import UserProcess, UserProcesses
from .full_disk import FullDiskWatch

_WATCH_S = 0.5  # While anything is cached.


class _File(NamedTuple):
    used_ns: int
    path: str
    size_kib: int
    mark: Mark | None  # If it stands for a folder.


class CacheEvictor:
    def __init__(
        self,
        context: Context,
        sandboxes: Sandboxes,
        starters: UserProcesses,
        requested_kib: Callable[[], int],
        full_disk: FullDiskWatch,
    ) -> None:
        self._context, self._sandboxes, self._starters = context, sandboxes, starters
        self._execute = context.config[knobs.EXECUTE]
        self._requested_kib, self._full_disk = requested_kib, full_disk
        self._held_kib = self._room_kib = 0
        self._busy_kib = (
            0  # Of folders that jobs are using. That counts towards the limit, and cannot give way.
        )
        self._watching: asyncio.Task[None] | None = None

    def free_disk_kib(self) -> int:
        """The free space under EXECUTE. What is cached counts as free, as it gives way. Raises OSError."""
        held_kib = min(self._held_kib, self._most_kib)  # Users can write files of such names.
        return self._context.world.free_disk_kib(self._execute) + held_kib

    async def grant(self, starter: UserProcess, submit_node: str) -> CacheGrant:
        """Makes room for a job that is about to start, and says how much its starter may cache."""
        if self._held_kib or (self._most_kib and not self._room_kib):
            await self._trim_if_over()
        return CacheGrant(self._prefix(starter), self._room_kib, submit_node)

    async def trim(self) -> None:
        """Finds what the starters have cached, and evicts the least recently used of what is too much."""
        found = self._files(map(self._prefix, self._starters.registered()))
        files = [file for file in found if not (file.mark and file.mark.is_busy)]
        self._held_kib = sum(file.size_kib for file in files)
        self._busy_kib = sum(file.size_kib for file in found) - self._held_kib
        self._measure_room()
        # A folder that could never fit goes first, or it would drive out all the rest.
        files.sort(
            key=lambda file: (not file.mark or file.size_kib <= self._room_kib, file[:2]), reverse=True
        )
        evicted = []
        while self._held_kib > self._room_kib:
            evicted.append(files.pop())
            self._held_kib -= evicted[-1].size_kib
        if self._held_kib and (not self._watching or self._watching.done()):
            self._watching = self._context.spawn(self._watch(), "caches")
        if evicted:
            await self._full_disk.check()
        for file in evicted:
            await self._evict(file)
        if evicted:
            self._context.log.info(
                "Evicted %d cached inputs, as there is room for %d KiB", len(evicted), self._room_kib
            )

    async def clear_after(self, starter: UserProcess) -> None:
        for entry in _entries([self._prefix(starter)]):
            await self._sandboxes.remove(entry.path)
        await self.trim()

    async def _evict(self, file: _File) -> None:
        if file.mark:
            try:
                os.unlink(file.path)
            except OSError:  # A job has just taken the folder.
                return
        await self._sandboxes.remove(file.mark.folder if file.mark else file.path)

    @property
    def _most_kib(self) -> int:
        return self._context.config[knobs.INPUT_CACHE_SIZE] * 1024

    def _prefix(self, starter: UserProcess) -> str:
        return self._sandboxes.cache_prefix(starter.launch.run_as, starter.process.pid)

    async def _watch(self) -> None:
        while self._held_kib:
            await asyncio.sleep(_WATCH_S)
            await self._trim_if_over()

    async def _trim_if_over(self) -> None:
        self._measure_room()
        if self._held_kib > self._room_kib:
            await self.trim()

    def _measure_room(self) -> None:
        """Half of what is spare, so that a job that writes more than it asked for is seen in time."""
        asked_kib = self._requested_kib()
        try:
            spare_kib = self.free_disk_kib() - self._context.config[knobs.RESERVED_DISK] * 1024 - asked_kib
        except OSError:
            spare_kib = 0
        self._room_kib = max(0, min(self._most_kib - self._busy_kib, spare_kib // 2))

    def _files(self, prefixes: Iterable[str]) -> list[_File]:
        files = []
        for entry in _entries(prefixes):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.lstat(entry.path)).st_mode):
                    mark = mark_at(entry.path)
                    size_kib = mark.size_kib if mark else -(-status.st_size // 1024)
                    files.append(_File(status.st_mtime_ns, entry.path, size_kib, mark))
        return files


def _entries(prefixes: Iterable[str]) -> list[os.DirEntry[str]]:
    wanted, found = tuple(prefixes), list[os.DirEntry[str]]()
    for folder in set(map(os.path.dirname, wanted)):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            found += (entry for entry in entries if entry.path.startswith(wanted))
    return found
