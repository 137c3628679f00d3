"""Keeping a file server that does not answer from holding up any job but those whose files are on it.

A call on a local path is made at once, on the event loop. One on a path that leads to a server is made in a
thread, and each server has threads of its own. Such a call cannot be interrupted. A job can stop waiting for
it, though, and its later calls queue behind it, so that they clean up in order when the server is back.
"""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ....protocol.host import plain_path
from ..platform.world import JobProcess, Program
from ..runtime.context import Context, monotonic

T = TypeVar("T")

SLOW_S = 1.0  # A wait of this long is reported, and again as often for as long as it lasts.
_PROBE_GAP_S = 3.0
_TIMEOUT_S = 5.0
NO_ANSWER = "its file server does not answer"

# Is told a job's name, and the path that it waits for. The path is empty once the wait is over.
Report = Callable[[str, str], None]


@dataclass(eq=False)
class _Wait:
    job: str
    paths: dict[str, str]  # One for each server, by its mount point.
    since: float
    timeout: asyncio.Timeout | None  # None if it is the job's own program that uses the paths.


@dataclass
class _Queue:
    """One job's calls."""

    last: asyncio.Task[None] | None = None
    is_called_off: bool = False


@dataclass
class _Probe:
    began: float
    task: asyncio.Task[None]


class FileServers:
    """One daemon's calls to file servers. If it `starts_programs`, those inherit no file of a server's."""

    def __init__(self, context: Context, report: Report, *, starts_programs: bool = False) -> None:
        self.world = context.world
        self._context, self._report, self._starts_programs = context, report, starts_programs
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        self._waits: dict[_Wait, None] = {}
        self._probes: dict[str, _Probe] = {}
        self._reporting: asyncio.Task[None] | None = None

    def disk_for(self, job: str) -> "JobDisk":
        """`job` names whatever waits: an attempt, or an event log."""
        return JobDisk(self, job, self._queues.setdefault(job, _Queue()))

    def call_off(self, job: str) -> None:
        """Makes the job's waits for servers raise OSError, from now until it has no calls left."""
        if queue := self._queues.get(job):
            queue.is_called_off = True
        for wait in self._waits:
            if wait.job == job and wait.timeout and not wait.timeout.expired():
                wait.timeout.reschedule(0)

    def submit(self, queue: _Queue, paths: dict[str, str], work: Callable[[], T]) -> asyncio.Future[T]:
        """The work is done even if the future is cancelled."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._starts_programs:
            work = partial(self.world.with_own_descriptors, work)
        # Work on two servers must not use up the threads of the one that answers.
        threads = "\0".join(sorted(paths))
        queue.last = self._context.spawn(self._call(queue, queue.last, threads, work, result), "file server")
        return result

    @contextlib.contextmanager
    def noting(self, wait: _Wait) -> Iterator[None]:
        self._waits[wait] = None
        if not self._reporting:
            self._reporting = self._context.spawn(self._report_waits(), "report waits")
        try:
            yield
        finally:
            del self._waits[wait]

    async def _call(
        self,
        queue: _Queue,
        earlier: asyncio.Task[None] | None,
        threads: str,
        work: Callable[[], Any],
        result: asyncio.Future[Any],
    ) -> None:
        if earlier:
            await asyncio.wait([earlier])
        try:
            value = await self.world.offload_to(threads, work)
            if not result.cancelled():
                result.set_result(value)
        except Exception as error:  # Whoever waits for it raises it.
            if not result.cancelled():
                result.set_exception(error)
        if queue.last is asyncio.current_task():
            queue.last = None

    async def _report_waits(self) -> None:
        reported: dict[str, str] = {}
        while self._waits or reported:
            await asyncio.sleep(SLOW_S / 2)
            for server in {server for wait in self._slow_waits(SLOW_S / 4) for server in wait.paths}:
                self._probe(server)
            await asyncio.sleep(SLOW_S / 2)
            earlier, reported = reported, self._awaited_paths()
            for job, path in (dict.fromkeys(earlier, "") | reported).items():
                if path and path != earlier.get(job):
                    self._context.log.info("Waiting for the file server of %s", path)
                self._report(job, path)
        self._reporting = None

    def _slow_waits(self, least_s: float) -> list[_Wait]:
        now = monotonic()
        return [wait for wait in self._waits if now - wait.since >= least_s]

    def _awaited_paths(self) -> dict[str, str]:
        """By job. A probe tells which of several servers is silent, and whether a running program's is."""
        probes = self._probes.items()
        silent = {server for server, probe in probes if not probe.task.done()}
        awaited: dict[str, str] = {}
        for wait in self._slow_waits(SLOW_S * 3 / 4):
            if server := next((server for server in wait.paths if server in silent), None):
                awaited[wait.job] = wait.paths[server]
            elif wait.timeout:
                awaited.setdefault(wait.job, " or ".join(wait.paths.values()))
        return awaited

    def _probe(self, server: str) -> None:
        async def ask() -> None:
            with contextlib.suppress(OSError):  # An error is an answer too.
                # Unlike a file's attributes, the free space is not cached.
                await self.world.offload_to(f"probe {server}", partial(self.world.free_disk_kib, server))

        last = self._probes.get(server)
        if not last or (last.task.done() and monotonic() - last.began >= _PROBE_GAP_S):
            self._probes[server] = _Probe(monotonic(), self._context.spawn(ask(), f"probe {server}"))


@dataclass
class JobDisk:
    """Makes one job's calls on certain paths. Those that wait raise OSError if they are called off."""

    _servers: FileServers
    _job: str
    _queue: _Queue
    _paths: dict[str, str] = field(default_factory=dict)  # One for each server, by its mount point.

    @property
    def is_local(self) -> bool:
        return not self._paths

    @property
    def is_busy(self) -> bool:
        """Whether an earlier call of the job's has yet to return."""
        return self._queue.last is not None

    @property
    def is_called_off(self) -> bool:
        return self._queue.is_called_off

    def call_off(self) -> None:
        self._servers.call_off(self._job)

    def at(self, *paths: str) -> "JobDisk":
        """For these paths too. An empty one stands for none."""
        found = self._paths
        for path in filter(None, paths):
            server = self._servers.world.file_server_of(path)
            if server and server not in found:
                found = found | {server: plain_path(path)}
        return self if found is self._paths else JobDisk(self._servers, self._job, self._queue, found)

    def searching(self, pattern: str) -> "JobDisk":
        """For a search through folders, any of which may turn out to lead to a server."""
        disk = self.at(pattern)
        if disk.is_local and self._servers.world.has_file_servers():
            return JobDisk(self._servers, self._job, self._queue, {os.sep: pattern})
        return disk

    async def run(self, work: Callable[[], T]) -> T:
        """Does work that is quick on a local disk. If the caller stops waiting first, it is not begun."""
        if self.is_local:
            return work()
        is_wanted = True

        def if_wanted() -> T:
            if not is_wanted:
                raise _called_off()
            return work()

        try:
            async with self.waiting():
                return await self._servers.submit(self._queue, self._paths, if_wanted)
        finally:
            is_wanted = False

    async def offload(self, work: Callable[[], T]) -> T:
        """Does work that may be slow on any disk. On a server it is done even if the caller stops waiting."""
        if self.is_local:
            return await self._servers.world.offload(work)
        result = self._servers.submit(self._queue, self._paths, work)
        try:
            async with self.waiting():
                return await result
        finally:
            result.cancel()

    def run_later(self, work: Callable[[], object]) -> None:
        """Cleans up after the earlier work, without waiting for it. An OSError is ignored."""
        if self.is_local:
            with contextlib.suppress(OSError):
                work()
        else:
            self._servers.submit(self._queue, self._paths, work).cancel()

    async def start(self, program: Program, *, may_yield: bool = False) -> JobProcess:
        """Starts a program that uses the paths. `may_yield` lets other tasks run even if those are local.

        A local start is never broken off, or the loss of a shadow could kill a program that has begun.
        """
        if self.is_local and not (may_yield and program.private):
            return self._servers.world.start_job(program)
        starting = partial(self._servers.world.start_job_off_loop, program, may_hang=not self.is_local)
        async with self.waiting():
            process = await (_uninterrupted(starting()) if self.is_local else starting())
        if self.is_called_off:  # In the very moment of its start.
            process.kill()
            raise _called_off()
        return process

    @contextlib.asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        """Around a wait that depends on the paths' servers: it is reported, and can be called off."""
        if self.is_local:
            yield
            return
        if self.is_called_off:
            raise _called_off()
        async with file_call_timeout(None) as timeout:
            with self._servers.noting(_Wait(self._job, self._paths, monotonic(), timeout)):
                yield

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        """Around the run of a program that uses the paths: a server that falls silent is reported."""
        return self._servers.noting(_Wait(self._job, self._paths, monotonic(), None))


@contextlib.asynccontextmanager
async def file_call_timeout(timeout_s: float | None = _TIMEOUT_S) -> AsyncIterator[asyncio.Timeout]:
    """As `asyncio.timeout`, but raises the OSError that says that a file server does not answer."""
    try:
        async with asyncio.timeout(timeout_s) as timeout:
            yield timeout
    except TimeoutError:
        if timeout.expired():
            raise _called_off() from None
        raise


async def _uninterrupted(work: Awaitable[T]) -> T:
    """Awaits brief work to its end. If the task is cancelled meanwhile, that comes at its next wait."""
    future, was_cancelled = asyncio.ensure_future(work), False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled and (task := asyncio.current_task()):
        task.cancel()
    return future.result()


def _called_off() -> OSError:
    return OSError(errno.ECANCELED, NO_ANSWER)
