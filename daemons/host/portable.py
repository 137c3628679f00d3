"""The part of a World that is the same on every system, and what each system's part builds on."""

import asyncio
import atexit
import contextlib
import os
import shutil
import socket
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from random import Random, SystemRandom
from typing import Any, NamedTuple, TypeVar

from ...protocol.host import file_server_of, has_file_servers, own_account, sync
from ...protocol.net.network import Network, SocketNetwork
from ..core.platform.apptainer import Apptainer
from ..core.platform.criu import Criu, CriuNamespace
from ..core.platform.isolation import Confinement
from ..core.platform.logons import Logons
from ..core.platform.wall_clock import WallClock
from ..core.platform.world import World
from ..core.runtime.run_program import output_of
from . import gpus, pythons

T = TypeVar("T")

_THREADS_PER_SERVER = 64
_MPI_TIMEOUT_S = 60


class _Threads:
    """For blocking work from one event loop. A hand-over costs half of what it does with an executor."""

    def __init__(self, most: int, *, may_hang: bool = False) -> None:
        self._most, self._may_hang, self._unfinished = most, may_hang, 0
        self._threads: list[threading.Thread] = []
        self._queue: SimpleQueue[tuple[Callable[[], object], asyncio.Future[Any]] | None] = SimpleQueue()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        if len(self._threads) <= self._unfinished and len(self._threads) < self._most:
            self._add_thread()
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        self._queue.put((work, future))
        return future

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        self._threads.append(thread)
        if len(self._threads) == 1 and not self._may_hang:
            atexit.register(self._finish)

    def _serve(self) -> None:
        while task := self._queue.get():
            self._do(*task)
            del task  # Or its result would stay in memory until the next.

    def _do(self, work: Callable[[], object], future: asyncio.Future[Any]) -> None:
        result, failure = None, None
        try:
            result = None if future.cancelled() else work()
        except BaseException as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            future.get_loop().call_soon_threadsafe(self._deliver, future, result, failure)

    def _deliver(self, future: asyncio.Future[Any], result: object, failure: BaseException | None) -> None:
        self._unfinished -= 1
        if future.cancelled():
            return
        if failure:
            future.set_exception(failure)
        else:
            future.set_result(result)

    def _finish(self) -> None:
        """Work that has begun is not cut short by the exit."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()


class PortableWorld:
    logons: Logons | None = None
    has_file_servers = staticmethod(has_file_servers)
    file_server_of = staticmethod(file_server_of)
    sync = staticmethod(sync)
    find_gpus = staticmethod(gpus.find_gpus)
    find_pythons = staticmethod(pythons.find_pythons)

    def __init__(self, uptime_s: Callable[[], float]) -> None:
        self.network: Network = SocketNetwork()
        self.random: Random = SystemRandom()
        self._threads = _Threads(min(32, (os.cpu_count() or 1) + 4))
        self._servers_threads: dict[str, _Threads] = {}
        self.clock = WallClock(time.time, uptime_s)
        self.account, self.pid = own_account(), os.getpid()

    def name_of(self, ip: str) -> str:
        with contextlib.suppress(OSError, UnicodeError):
            name = socket.gethostbyaddr(ip)[0].lower()
            if any(found[4][0] == ip for found in socket.getaddrinfo(name, None)):
                return name
        return ""

    def footprint(self, pid: int) -> tuple[float, int] | None:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            return sum(process.cpu_times()[:2]), process.memory_info().rss
        return None

    def now(self) -> float:
        return self.clock.now()

    async def offload(self, work: Callable[[], T]) -> T:
        return await self._threads.run(work)

    async def offload_to(self, threads: str, work: Callable[[], T]) -> T:
        if threads not in self._servers_threads:
            self._servers_threads[threads] = _Threads(_THREADS_PER_SERVER, may_hang=True)
        return await self._servers_threads[threads].run(work)

    def with_own_descriptors(self, work: Callable[[], T]) -> T:
        return work()

    def open_database(self, path: Path) -> sqlite3.Connection:
        return sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    async def find_apptainer(self, chosen: str) -> Apptainer | None:
        return None

    async def find_criu(self, chosen: str, prefix: Path, *, is_shared: bool) -> Criu | None:
        return None

    async def try_mpi(self: World, kind: str, mpiexec: str, prefix: Path, *, is_shared: bool) -> str:
        environment = self.programs.environment([], str(prefix.parent), "")
        try:
            await output_of(self.start_job, [mpiexec, "-n", "2", "hostname"], environment, _MPI_TIMEOUT_S)
        except OSError as error:
            raise OSError(f"{mpiexec} launches no ranks ({error})") from None
        return ""

    async def try_confinement(self, confinement: Confinement, secret: Path) -> str:
        return "on Windows only the service keeps users apart"

    def criu_namespace(self, criu: str, sandbox: str) -> CriuNamespace:
        raise OSError(0, "the standard universe needs Linux")

    def free_disk_kib(self, folder: str | Path) -> int:
        return shutil.disk_usage(folder).free // 1024

    def disk_size_kib(self, folder: str | Path) -> int:
        return shutil.disk_usage(folder).total // 1024


class DeviceIdleness:
    """How long a terminal or another device has not been read.

    A device's access time is a date, so it is looked at only when it changes. Uptime counts from there.
    """

    def __init__(self, uptime_s: Callable[[], float]) -> None:
        self._uptime_s = uptime_s
        self._last_uses: dict[str, tuple[float, float]] = {}  # Each device's, as a date and as an uptime.

    def idle_s(self, path: str | os.PathLike[str]) -> float:
        """Raises OSError."""
        name, accessed = os.fspath(path), os.stat(path).st_atime
        known_date, used_s = self._last_uses.get(name, (None, 0.0))
        if accessed != known_date:
            used_s = self._uptime_s() - max(0.0, time.time() - accessed)
            self._last_uses[name] = accessed, used_s
        return self._uptime_s() - used_s


class Mount(NamedTuple):
    """What each system's `mounts.py` reports about a file system."""

    free_bytes: int
    has_free_inodes: bool
    is_read_only: bool
    runs_programs: bool
