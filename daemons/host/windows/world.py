"""The `World` of a daemon on Windows."""

import asyncio
import ctypes
import hashlib
import os
import struct
from functools import cached_property, partial
from pathlib import Path

from ....protocol.host.windows import SYSTEM, own_sid
from ...core.platform.programs import Programs
from ...core.platform.world import Folders, Launch, Power, Program
from ..portable import PortableWorld
from . import accounts, folders, job_commands, logons, power
from .daemon_process import WindowsDaemon
from .folder_watch import WindowsFolderWatch
from .idle_time import LoadAverage, WindowsIdleMonitor
from .job_limits import JobObjectLimiter, JobObjectMonitor
from .jobs import WindowsJob, start_paused
from .power import WindowsPower, uptime_s
from .programs import WindowsPrograms, command_for

_TIME_OF_DAY_INFORMATION = 3


class WindowsWorld(PortableWorld):
    find_account = staticmethod(accounts.find_account)
    is_uid_taken = staticmethod(accounts.is_uid_taken)
    lent_account = staticmethod(accounts.lent_account)
    command_for = staticmethod(command_for)
    serve_job_commands = staticmethod(job_commands.serve_job_commands)

    def __init__(self) -> None:
        super().__init__(uptime_s)
        self.is_privileged = own_sid() == SYSTEM
        self.logons = logons if self.is_privileged else None
        self.programs: Programs = WindowsPrograms()
        self.power: Power = WindowsPower(self.start_job)
        self.folders: Folders = folders
        self._wakefulness = power.Wakefulness()
        self._daemons: list[WindowsDaemon] = []

    @cached_property
    def _load_average(self) -> LoadAverage:
        return LoadAverage()

    def is_in_directory(self, name: str) -> bool:
        return False  # No daemon acts as a person's account, so none waits for one.

    def spare_uids(self) -> range:
        return accounts.SPARE

    def instance(self, home: Path) -> str:
        times = ctypes.create_string_buffer(48)
        ctypes.windll.ntdll.NtQuerySystemInformation(_TIME_OF_DAY_INFORMATION, times, len(times), None)
        booted, adjustments = struct.unpack("<q24xq8x", times)  # To a tenth of a microsecond.
        return hashlib.sha256(ascii([os.path.realpath(home), booted - adjustments]).encode()).hexdigest()[:32]

    def load_average(self) -> float:
        return self._load_average()

    def launch(self, launch: Launch) -> WindowsDaemon:
        self._daemons.append(WindowsDaemon(launch))
        return self._daemons[-1]

    def start_job(self, program: Program) -> WindowsJob:
        return self._kept_awake(WindowsJob(program, asyncio.get_running_loop()))

    async def start_job_off_loop(self, program: Program, *, may_hang: bool) -> WindowsJob:
        def kill_if_started(done: asyncio.Future[WindowsJob]) -> None:
            if not done.cancelled() and not done.exception():
                done.result().kill()

        start = partial(start_paused, program, asyncio.get_running_loop())
        paths = (program.path, program.folder, program.stdin, program.stdout, program.stderr)
        servers = {self.file_server_of(path) or "" for path in paths if isinstance(path, str)}
        starting = asyncio.ensure_future(self.offload_to("\0".join(sorted(servers)), start))
        try:
            job = await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(kill_if_started)
            raise
        if not program.is_paused:
            job.resume()
        return self._kept_awake(job)

    def _kept_awake(self, job: WindowsJob) -> WindowsJob:
        if power.KEEP_AWAKE in os.environ:
            self._wakefulness.last_through(job)
        return job

    def watch_jobs(self) -> JobObjectMonitor:
        return JobObjectMonitor()

    def watch_folder(self, folder: str) -> WindowsFolderWatch:
        return WindowsFolderWatch(folder)

    def watch_owner(self) -> WindowsIdleMonitor:
        return WindowsIdleMonitor(lambda: sum(daemon.cpu_s() for daemon in list(self._daemons)))

    def confine_jobs(self, node: str) -> JobObjectLimiter:
        return JobObjectLimiter()

    async def end_orphans(self) -> int:
        ended = [daemon for daemon in self._daemons if daemon.has_ended]
        self._daemons = [daemon for daemon in self._daemons if not daemon.has_ended]
        return sum([await daemon.end_orphans() for daemon in ended])

    async def end_jobs_in(self, sandboxes: list[str]) -> int:
        """Windows has ended them, as their starter's end closed their Job Objects."""
        return 0
