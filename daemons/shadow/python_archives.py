"""One owner's archives of Python packages, which lie in their spool folder and serve all of their jobs."""

import contextlib
import os
import re
from functools import partial
from pathlib import Path

from ...classad.python_environment import DIGEST
from ...protocol.commands.python_archives import (
    ArchivesLacking,
    ArchivesLeft,
    DropArchives,
    FindArchives,
    StoreArchive,
)
from ...protocol.errors import Cause, ProtocolError, Refused
from ...protocol.formats.python_archive import digest_of
from ...protocol.rpc.connection import Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.transfer import Source, receive_files, send_files
from ...protocol.util.files import publish
from ...protocol.wire.command import Done
from ..core.runtime.context import Context
from ..core.storage.spool_layout import ARCHIVE_PREFIX, owner_folder

_ARCHIVE = re.compile(rf"{ARCHIVE_PREFIX}({DIGEST})\.zip")
_DRAFT = re.compile(rf"{ARCHIVE_PREFIX}[0-9a-f]+\.new")


class PythonArchives:
    """An archive's modification time is when it was last needed."""

    def __init__(self, context: Context) -> None:
        self._world = context.world
        self._folder = owner_folder(context.launch.spool, context.launch.account)
        self._drafts: set[str] = set()

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(FindArchives, self._find)
        dispatcher.add(StoreArchive, self._store)
        dispatcher.add(DropArchives, self._drop)

    async def send(self, digest: str, call: Incoming) -> int:
        """Gives how many bytes it has sent."""
        sent = await send_files(call, [Source(str(self._path(digest)), digest, digest)])
        return sent.byte_count

    async def drop_if_damaged(self, digest: str) -> None:
        """So that the next submit sends it again."""
        with contextlib.suppress(OSError):
            if await self._world.offload(partial(digest_of, str(self._path(digest)))) != digest:
                _remove(self._path(digest))

    def _path(self, digest: str) -> Path:
        if not _ARCHIVE.fullmatch(name := f"{ARCHIVE_PREFIX}{digest}.zip"):
            raise ProtocolError(f"{digest!r:.80} is not an archive's digest")
        return self._folder / name

    def _touch(self, digest: str) -> bool:
        """Gives whether it is there."""
        with contextlib.suppress(OSError):
            os.utime(self._path(digest), (self._world.now(),) * 2)
        return self._path(digest).exists()

    async def _find(self, request: FindArchives, call: Incoming) -> ArchivesLacking:
        return ArchivesLacking([digest for digest in request.digests if not self._touch(digest)])

    async def _store(self, request: StoreArchive, call: Incoming) -> Done:
        if not _DRAFT.fullmatch(request.draft):
            raise ProtocolError(f"{request.draft!r:.80} is not a draft's name")
        draft = self._folder / request.draft

        def place(parts: list[str]) -> str:
            return str(draft)

        self._drafts.add(request.draft)
        try:
            received = await receive_files(call, place, is_to_be_synced=True)
            for problem in (*received.unsent, *received.unwritten):
                raise OSError(problem.errno, problem.cause)
            if await self._world.offload(partial(digest_of, str(draft))) != request.digest:
                raise Refused(Cause.INVALID, "the Python environment's archive is damaged. Submit again")
            await self._world.offload(partial(publish, draft, self._path(request.digest), self._world.sync))
            self._touch(request.digest)
        except OSError as error:
            raise Refused(Cause.UNAVAILABLE, f"the spool cannot be written: {error.strerror}") from None
        finally:
            self._drafts.remove(request.draft)
            _remove(draft)
        return Done()

    async def _drop(self, request: DropArchives, call: Incoming) -> ArchivesLeft:
        """It never waits, so no archive that has just been found is dropped by an earlier request."""
        left, needed = ArchivesLeft(0, 0), set(request.needed)
        for path in self._folder.glob(f"{ARCHIVE_PREFIX}*"):
            if _DRAFT.fullmatch(path.name) and path.name not in self._drafts:
                _remove(path)
            elif match := _ARCHIVE.fullmatch(path.name):
                if match[1] in needed:
                    self._touch(match[1])
                elif self._unused_s(path) >= request.unused_s and _remove(path):
                    left.dropped += 1
                    continue
                left.count += 1
        return left

    def _unused_s(self, path: Path) -> float:
        with contextlib.suppress(OSError):
            return max(0.0, self._world.now() - path.lstat().st_mtime)
        return 0.0


def _remove(path: Path) -> bool:
    with contextlib.suppress(OSError):
        (path.rmdir if path.is_dir() else path.unlink)()
        return True
    return False
