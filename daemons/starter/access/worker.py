"""A PoolExecutor's worker, on its machine.

The program's standard input and output are pipes, whose other ends are joined to its client. What it prints
goes to two files, which are read before each piece of its output is passed on, and so arrives first.
"""

import asyncio
import contextlib
import dataclasses
import errno
import os
import re
from collections.abc import Coroutine
from functools import partial
from typing import Any, BinaryIO

from ....classad.vocabulary import HoldCode
from ....protocol.commands.attempts import Exit, Hold
from ....protocol.commands.queue import Visit, VisitEnded
from ....protocol.commands.workers import ABSENCE_S, FOLDER, Kind
from ....protocol.errors import Cause, ProtocolError, Refused
from ....protocol.host import create_private_folder
from ....protocol.rpc.connection import Incoming
from ....protocol.transfer.cache_offers import Follow
from ....protocol.transfer.sending import CHUNK_BYTES
from ....protocol.wire.resumable import ResumableStream
from ...core.platform.world import JobProcess, Program
from ...core.runtime.context import wait_for
from ...host.stream_threads import StreamThreads
from ..job import Hook, JobContext
from ..sandbox.listing import Signature
from ..sandbox.software_folders import kind_of_software

_GATHER_S = 0.001  # Results that come faster than this cross the daemons together.
_PRINTED_GAP_S = 0.5
_LAST_RESULTS_S = 1.0  # For how long a job that is being stopped waits to deliver them.
_MOST_FILES_LISTED_AT_ONCE = 32


class Worker(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        job.options.reports_start_at_once = True
        self._stream = ResumableStream()
        self._pipes: StreamThreads | None = None
        self._programs_ends = contextlib.ExitStack()
        self._printed: dict[Kind, BinaryIO] = {}
        self._files: dict[str, Signature] | None = None  # In the sandbox, if new ones would go home.
        self._gathered: list[bytes] = []  # Of the program's standard output.
        self._has_gathered = asyncio.Event()
        self._arriving: dict[str, asyncio.Queue[bytes]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._forwarding: asyncio.Task[None] | None = None
        self._carrying: asyncio.Task[None] | None = None
        self._is_stopping = asyncio.Event()

    def wrap(self, program: Program) -> Program:
        if self._pipes:
            raise OSError(errno.ENOTSUP, "a PoolExecutor's worker cannot be started again")
        create_private_folder(self._path())
        for kind, name in ((Kind.OUT, "out"), (Kind.ERR, "err")):
            self._printed[kind] = open(self._path(name), "xb+", buffering=0)  # noqa: SIM115
        errors = self._programs_ends.enter_context(open(self._path("err"), "ab"))  # noqa: SIM115
        (stdin, to_program), (from_program, stdout) = os.pipe(), os.pipe()
        for descriptor in (stdin, stdout):
            self._programs_ends.callback(os.close, descriptor)
        self._pipes = StreamThreads(to_program, {1: from_program}, _GATHER_S)
        if not self.job.workspace.is_shared and self.job.files.outputs != []:
            self._files = self.job.sandbox.inputs
        return dataclasses.replace(program, stdin=stdin, stdout=stdout, stderr=errors.fileno())

    def launched(self, process: JobProcess) -> None:
        self._programs_ends.close()
        self._forwarding = self._spawn(self._forward(process))

    async def connect(self, call: Incoming, visit: Visit) -> VisitEnded:
        """Serves the client until the job has ended, or another call takes over. Raises Refused."""
        if visit.worker != self.job.assignment.attempt or self.job.over.is_set():
            raise Refused(Cause.UNKNOWN, "that run of the job has ended")
        earlier = self._carrying

        async def carry() -> None:
            if earlier:  # Its connection may be dead without our knowing.
                earlier.cancel()
                await asyncio.gather(earlier, return_exceptions=True)
            await self._stream.carry(call, self._take)

        mine = self._carrying = asyncio.create_task(carry())
        try:
            await asyncio.wait([mine])
        finally:
            mine.cancel()
        if not mine.cancelled():
            mine.result()
        return VisitEnded(0)

    def leave_when_saved(self, reason: str) -> None:
        self._stream.put(Kind.LEAVE, reason)

    def take_over_stop(self, reason: str, grace_s: float, hold: Hold | None) -> bool:
        self._is_stopping.set()
        return False

    def evicted(self) -> None:
        self._stream.put(Kind.STOPPING)

    async def after_wait(self, ending: Exit) -> Exit:
        """Keeps the job until the client has its last results."""
        assert self._forwarding
        stopping = asyncio.create_task(self._is_stopping.wait())
        await asyncio.wait([self._forwarding, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if self._carrying and not self._carrying.done() and not self.job.lifecycle.eviction:
            await asyncio.wait([self._forwarding], timeout=_LAST_RESULTS_S)
        return ending

    def close(self) -> None:
        for task in filter(None, (self._carrying, *self._tasks)):
            task.cancel()
        self._programs_ends.close()
        for file in self._printed.values():
            file.close()
        if self._pipes:
            self._pipes.close()

    async def _gather(self) -> None:
        assert self._pipes
        async for _, data in self._pipes.output():
            self._gathered.append(data)
            self._has_gathered.set()
            await self._stream.room()

    async def _forward(self, process: JobProcess) -> None:
        gathering = self._spawn(self._gather())
        gathering.add_done_callback(lambda _: self._has_gathered.set())
        while self._gathered or not gathering.done():
            await wait_for(self._has_gathered, _PRINTED_GAP_S)
            self._has_gathered.clear()
            gathered, self._gathered = self._gathered, []
            await self._forward_printed()
            if gathered:
                await self._look_for_outputs()
            for data in gathered:
                self._stream.put(Kind.DATA, data)
        ending = await process.wait()
        await self._forward_printed()
        self._stream.put(Kind.ENDED, -ending.signal if ending.signal else ending.code or 0)
        await self._stream.all_sent()
        with contextlib.suppress(TimeoutError):  # A client that is stopped finds them when it goes on.
            await asyncio.wait_for(self._stream.all_confirmed(), ABSENCE_S)

    async def _forward_printed(self) -> None:
        for kind, file in self._printed.items():
            if os.fstat(file.fileno()).st_size < file.tell():  # As by `> /dev/stderr`.
                file.seek(0)
            while data := file.read(CHUNK_BYTES):
                self._stream.put(kind, data)
                if len(data) < CHUNK_BYTES:
                    break
                await self._stream.room()

    async def _look_for_outputs(self) -> None:
        if (before := self._files) is None:
            return
        is_quick = len(before) <= _MOST_FILES_LISTED_AT_ONCE
        self._files = (
            self._list_files() if is_quick else await self.job.context.world.offload(self._list_files)
        )
        if not self._files.items() <= before.items():
            self._stream.put(Kind.WROTE)

    def _list_files(self) -> dict[str, Signature]:
        try:
            entries = self.job.sandbox.listing().descendants(lambda folder: not kind_of_software(folder))
        except OSError:
            return {}
        return {entry.path: entry.signature for entry in entries if not entry.is_folder}

    def _take(self, kind: int, value: Any) -> None:
        match kind, value:
            case Kind.DATA, bytes(data) if self._pipes:
                self._pipes.write_later(data)  # The program may itself be waiting for a confirmation.
            case Kind.OFFER, [str(key), int(size), bool(is_cached)] if _is_key(key):
                self._spawn(self._store(key, size, is_cached))
            case Kind.PIECE, [str(key), bytes(data)]:
                if key in self._arriving:
                    self._arriving[key].put_nowait(data)
            case Kind.DROP, str(key) if _is_key(key):
                with contextlib.suppress(OSError):
                    os.unlink(self._path(key))
            case _:
                raise ProtocolError("an item for a worker is malformed")

    async def _store(self, key: str, size: int, is_cached: bool) -> None:
        """Puts a piece in the sandbox. It is asked for only if no other worker here has had it."""
        job, fetch = self.job, partial(self._fetch, key, size)
        if is_cached and (cache := job.workspace.inputs.cache):
            await cache.provide(key.encode(), size, self._path(key), fetch)
        else:
            await fetch(None)
        if not job.lifecycle.progress.hold:
            self._stream.put(Kind.STORED, key)
        elif job.process:
            job.process.kill()

    async def _fetch(self, key: str, size: int, follow: Follow | None) -> bool:
        chunks = self._arriving[key] = asyncio.Queue()
        self._stream.put(Kind.WANTED, key)
        try:
            with open(self._path(key), "wb") as file:
                while file.tell() < size:
                    file.write(await chunks.get())
        except OSError as error:
            reason = f"A call's argument cannot be written on {self.job.machine}: {error.strerror}."
            self.job.lifecycle.fault_found(
                Hold(HoldCode.TRANSFER_INPUT_ERROR.value, error.errno or 0, reason)
            )
            return False
        finally:
            del self._arriving[key]
        return True

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self.job.context.spawn(work, self.job.name))
        task.add_done_callback(self._tasks.discard)
        return task

    def _path(self, *name: str) -> str:
        return self.job.sandbox.inside(FOLDER, *name)


def _is_key(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None
