"""A daemon's process on Windows, as its parent sees it."""

import asyncio
import contextlib
import os
import subprocess
import threading
from typing import IO, cast

import psutil
import win32job

from ....config.pinning import pinned_like_us
from ....protocol.commands.attempts import Exit
from ....protocol.host import DETACHED, python_command
from ....protocol.identity import Service
from ...core.platform.world import Launch
from ..control_pipe import PRINT_STACK, LaunchedDaemon
from . import accounts, job_objects, power
from .other_users import UsersProcess

_KILL_POLL_S = 0.01
_KILL_POLLS = 500


class WindowsDaemon(LaunchedDaemon):
    """In a Job Object, which holds whatever it starts. Its pipes can only be read by threads."""

    def __init__(self, launch: Launch) -> None:
        # The startd's probes of idle time belong to users' sessions. Jobs cannot leave their own Job Objects.
        flags = win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK if launch.service is Service.STARTD else 0
        self._job, self._cpu_s = job_objects.create(flags), 0.0
        with contextlib.ExitStack() as undo:
            process = _start(launch, undo)
            # It starts nothing until it has its Launch.
            job_objects.enclose(self._job, job_objects.handle_of(process))
            self._logon = undo.pop_all()
        super().__init__(process, launch)
        threading.Thread(target=_pass_on, args=(process.stderr,), daemon=True).start()
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._exit is not None

    def kill(self) -> None:
        if not self._exit:
            self._process.kill()

    def has_worked(self) -> bool:
        before = self._cpu_s
        with contextlib.suppress(psutil.Error):
            self._cpu_s = sum(psutil.Process(self.pid).cpu_times()[:2])
        return self._cpu_s > before

    def cpu_s(self) -> float:
        """With all that it has started."""
        return max(sum(measure(self._job)[:2]) for measure in (job_objects.on_record, job_objects.at_present))

    async def stack(self) -> list[str]:
        self._tell(PRINT_STACK)
        return await self._printed_stack()

    async def end_orphans(self) -> int:
        count = len(job_objects.pids(self._job))
        job_objects.kill(self._job)
        for _ in range(_KILL_POLLS):
            if not job_objects.pids(self._job):
                break
            await asyncio.sleep(_KILL_POLL_S)
        await asyncio.to_thread(self._logon.close)
        return count

    def _follow(self) -> None:
        while self._process.stdout and (data := self._process.stdout.read(65536)):
            self._loop.call_soon_threadsafe(self._hear, data)
        self._loop.call_soon_threadsafe(self._end, Exit(code=self._process.wait()))


def _start(launch: Launch, undo: contextlib.ExitStack) -> "subprocess.Popen[bytes]":
    command, variables = python_command(f"pycondor.daemons.{launch.service}")
    if launch.run_as:
        token, environment = undo.enter_context(accounts.logged_on(launch.run_as))
        variables |= {power.KEEP_AWAKE: "1"} if power.KEEP_AWAKE in os.environ else {}
        logon = accounts.Logon(token, pinned_like_us(environment | variables))
        return cast("subprocess.Popen[bytes]", UsersProcess.piped(logon, command))
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL if launch.account else subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        env={**os.environ, **variables},
        **DETACHED,
    )


def _pass_on(stderr: IO[bytes]) -> None:
    """Its console is hidden."""
    with stderr:
        while data := stderr.read(65536):
            with contextlib.suppress(OSError):
                os.write(2, data)
