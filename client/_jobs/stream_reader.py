"""Passing on a job's standard output or error once, first as it grows and then from the file at home."""

import itertools
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from ...classad.vocabulary import JobId
from ...protocol.commands.queue import Excerpt, PeekJob
from ...protocol.errors import PeerError
from .._description import NODE_SUFFIX
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .._rpc.transport import DaemonSilent
from .tail import peek, read_from

_COMPARED_BYTES = 4096


class StreamReader:
    """`name` is the stream's name in a sandbox, and `path` its file at home.

    A job that starts again begins the file anew. So each read starts with the last bytes that were passed on.
    If they have changed, `on_restart` is called and the stream is passed on from its start.
    """

    def __init__(
        self,
        node: LocalNode,
        job: JobId,
        name: str,
        path: str,
        write: Callable[[bytes], object],
        on_restart: Callable[[], object],
    ) -> None:
        self._node, self._job, self._name, self._path = node, job, name, path
        self._write, self._on_restart = write, on_restart
        self._offset, self._last = 0, b""

    async def read_news(self) -> bool:
        """Of a job that may be running. Gives whether there were any."""
        before = self._offset
        with suppress(PeerError, PoolError, DaemonSilent, FileNotFoundError):  # The rest comes at the end.
            while not await self._pass_on(self._growing(), is_whole=False):
                pass
        return self._offset != before

    async def read_rest(self) -> None:
        """Of a job whose files are at home. A parallel job's nodes follow one another."""
        for path in self._files():
            while not await self._pass_on(read_from(self._node, path, self._start), is_whole=True):
                pass
            self._offset, self._last = 0, b""
            with suppress(OSError):
                os.unlink(path)

    @property
    def _start(self) -> int:
        return self._offset - len(self._last)

    def _files(self) -> list[str]:
        of_nodes = (f"{self._path}{NODE_SUFFIX}{number}" for number in itertools.count())
        return (
            [self._path] if os.path.exists(self._path) else [*itertools.takewhile(os.path.exists, of_nodes)]
        )

    def _growing(self) -> AsyncGenerator[bytes, None]:
        if files := self._files():  # It runs in place.
            return read_from(self._node, files[0], self._start)
        return peek(self._node, PeekJob(self._job, Excerpt(self._name, self._start, False), 0))

    async def _pass_on(self, source: AsyncGenerator[bytes, None], *, is_whole: bool) -> bool:
        """Gives False if the stream has begun anew, and has to be read again."""
        expected, is_same = self._last, True
        async with aclosing(source) as chunks:
            async for chunk in chunks:
                known, new = chunk[: len(expected)], chunk[len(expected) :]
                if not (is_same := expected.startswith(known)):
                    break
                expected = expected[len(known) :]
                if new:
                    self._offset += len(new)
                    self._last = (self._last + new[-_COMPARED_BYTES:])[-_COMPARED_BYTES:]
                    self._write(new)
        if is_same and not (expected and is_whole):
            return True
        self._offset, self._last = 0, b""
        self._on_restart()
        return False
