"""Archives of Python packages, each unpacked once into a *tree* that the user's jobs here share.

A tree is read-only, but its owner or root can change that. So before each job it is checked, which costs
nothing unless the system has reported a change. An altered tree is given to no further job.
"""

import asyncio
import contextlib
import itertools
import os
import stat
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from ....protocol.commands.attempts import CacheGrant
from ....protocol.formats.python_archive import SITE, unpack_archive
from ....protocol.host import create_private_folder, long_path, remove_tree, set_mode
from ...core.jobs.cached_trees import ENDING, Mark
from ...core.platform.world import FolderWatch, Program
from ...core.runtime.context import Context
from ...core.runtime.run_program import run_to_end

Fetch = Callable[[str], Awaitable[None]]  # Writes the archive at a path. Raises OSError or PeerError.
_Key = tuple[str, str]  # The digest, and the Python that its bytecode is for.
_Listing = dict[str, tuple[int, int, int]]

_STAYS_BUSY_S = 2.0  # So a tree that the cache has no room for still serves a sweep's next job.
_COMPILING_S = 600.0
_RARELY_IMPORTED = r"[/\\]tests[/\\]"
_ENTRY_KIB = 2  # What a file wastes of its last block, on average.


@dataclass(eq=False)
class Tree:
    path: str
    size_kib: int = 0
    users: int = 0
    listing: _Listing = field(default_factory=dict)
    watch: FolderWatch | None = None
    idle_timer: asyncio.TimerHandle | None = None
    is_busy: bool = True  # As its mark says.

    def mark(self, *, is_busy: bool) -> str:
        return Mark(self.path, self.size_kib, is_busy).path


class PythonTrees:
    def __init__(self, context: Context) -> None:
        self._context, self._world = context, context.world
        self._trees: dict[_Key, Tree] = {}
        self._turns: dict[_Key, asyncio.Lock] = {}
        self._serials = itertools.count()

    async def take(self, digest: str, python: str, cores: int, grant: CacheGrant, fetch: Fetch) -> Tree:
        """Gives a sound tree, which stays until it is given back. Raises OSError or PeerError."""
        key = digest, python
        async with self._turns.setdefault(key, asyncio.Lock()):
            if (tree := self._trees.get(key)) and await self._reuse(key, tree):
                return tree
            await self._forget_evicted()
            tree = Tree(f"{grant.prefix}{next(self._serials)}{ENDING}", users=1)
            try:
                await self._fill(tree, key, cores, fetch)
            except BaseException:
                await self._delete(tree)
                raise
            self._trees[key] = tree
            return tree

    def give_back(self, tree: Tree) -> None:
        tree.users -= 1
        if tree.users:
            return
        if tree in self._trees.values():
            tree.idle_timer = asyncio.get_running_loop().call_later(_STAYS_BUSY_S, self._mark_idle, tree)
        else:
            self._context.spawn(self._delete(tree), "delete a tree")

    async def _reuse(self, key: _Key, tree: Tree) -> bool:
        tree.users += 1
        if tree.idle_timer:
            tree.idle_timer.cancel()
        with contextlib.suppress(OSError):  # The startd has evicted it.
            if not tree.is_busy:
                os.rename(tree.mark(is_busy=False), tree.mark(is_busy=True))
                tree.is_busy = True
            if tree.watch and not tree.watch.has_news():
                return True
            if await self._world.offload(partial(_list, tree.path)) == tree.listing:
                return True
            self._context.log.info("Dropping %s from the cache: it has been altered", tree.path)
        self._trees.pop(key, None)
        self.give_back(tree)
        return False

    async def _fill(self, tree: Tree, key: _Key, cores: int, fetch: Fetch) -> None:
        (digest, python), archive = key, os.path.join(tree.path, "archive")
        create_private_folder(tree.path)
        await fetch(archive)
        free_bytes = self._world.free_disk_kib(tree.path) * 1024
        await self._world.offload(partial(unpack_archive, archive, digest, tree.path, free_bytes))
        await self._world.offload(partial(remove_tree, archive))
        await self._compile(tree, python, cores)
        await self._world.offload(partial(_protect, tree.path))
        with contextlib.suppress(OSError):  # It is then listed before each job.
            tree.watch = await self._world.offload(partial(self._world.watch_folder, tree.path))
        tree.listing = await self._world.offload(partial(_list, tree.path))
        tree.size_kib = sum(size // 1024 + _ENTRY_KIB for _, size, _ in tree.listing.values())
        open(tree.mark(is_busy=True), "xb").close()

    async def _compile(self, tree: Tree, python: str, cores: int) -> None:
        """Jobs cannot write bytecode here. A file that does not compile is no fault."""
        environment = self._world.programs.environment([], tree.path, "")
        words = ["-I", "-S", "-m", "compileall", "-qq", f"-j{cores}", "-x", _RARELY_IMPORTED, SITE]
        attempt = self._world.random.randbytes(8).hex()
        program = Program(python, words, environment, tree.path, None, None, None, attempt, False)
        with contextlib.suppress(TimeoutError):
            await run_to_end(self._world.start_job, program, _COMPILING_S)

    def _mark_idle(self, tree: Tree) -> None:
        with contextlib.suppress(OSError):
            os.utime(tree.mark(is_busy=True), (self._world.now(),) * 2)  # The startd evicts by it.
            os.rename(tree.mark(is_busy=True), tree.mark(is_busy=False))
            tree.is_busy = False

    async def _forget_evicted(self) -> None:
        for key, tree in list(self._trees.items()):
            if not tree.is_busy and not os.path.exists(tree.mark(is_busy=False)) and key in self._trees:
                await self._delete(self._trees.pop(key))

    async def _delete(self, tree: Tree) -> None:
        def delete() -> None:
            if watch:
                watch.close()
            for path in (tree.mark(is_busy=False), tree.path, tree.mark(is_busy=True)):
                with contextlib.suppress(OSError):  # The startd clears up after the starter.
                    remove_tree(path)

        watch, tree.watch = tree.watch, None
        await self._world.offload(delete)


def _protect(folder: str) -> None:
    for parent, _, names in os.walk(long_path(folder)):
        for name in names if parent.endswith("__pycache__") else ():
            os.chmod(os.path.join(parent, name), 0o444)
        set_mode(parent, 0, among=0o222)


def _list(folder: str) -> _Listing:
    """Each file's mode, size and time. It leaves out the bytecode that a job as root has added."""
    listing, pending = {}, [long_path(folder)]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(entry.path)
                elif not (entry.name.endswith(".pyc") and status.st_mode & 0o200):
                    listing[entry.path] = status.st_mode, status.st_size, status.st_mtime_ns
    return listing
