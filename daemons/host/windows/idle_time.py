"""Whether somebody is using a Windows machine. Its load is the number of cores in use."""

import contextlib
import math
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil
import pywintypes
import win32api
import win32file
import win32pipe
import win32ts
import winerror

from ....protocol.host.windows import (
    CALLERS_RIGHTS,
    PIPE_PREFIX,
    as_os_errors,
    attributes_from,
    own_sid,
    user_of,
)
from ...core.platform.world import Idleness
from ..portable import DeviceIdleness
from . import idle_probe
from .accounts import Logon
from .other_users import UsersProcess
from .power import uptime_s
from .session_idleness import SessionIdleness

_FIRST_INSTANCE, _REJECT_REMOTE_CLIENTS = 0x80000, 8
_BUFFER_BYTES = 65536
_FIRST_REPORT_S, _SILENCE_MS = 3.0, 10_000
_WRITING = CALLERS_RIGHTS | win32file.FILE_GENERIC_WRITE
_ts: Any = win32ts
_pipes: Any = win32pipe
_LOAD_MEMORY_S = 60.0


class SessionProbe:
    """Failures are OSErrors."""

    def __init__(self, token: Any) -> None:
        name = f"{PIPE_PREFIX}idle-{secrets.token_hex(16)}"
        attributes = attributes_from(f"D:(A;;GA;;;{own_sid()})(A;;{_WRITING:#x};;;{user_of(token)})")
        mode = win32pipe.PIPE_ACCESS_INBOUND | _FIRST_INSTANCE
        self._pipe = _pipes.CreateNamedPipe(
            name, mode, _REJECT_REMOTE_CLIENTS, 1, 0, _BUFFER_BYTES, 0, attributes
        )
        python = getattr(sys, "_base_executable", sys.executable)
        self._process = UsersProcess(
            Logon(token, {"SystemRoot": win32api.GetWindowsDirectory()}),
            [python, "-I", "-S", idle_probe.__file__, name],
            r"WinSta0\Default",
            subprocess.DETACHED_PROCESS
            | subprocess.CREATE_BREAKAWAY_FROM_JOB,  # A Job Object has one session.
        )
        self._report: tuple[int, ...] = ()

    def idle_s(self) -> float:
        deadline = time.monotonic() + _FIRST_REPORT_S
        while not self._read() and not self._process.has_ended and time.monotonic() < deadline:
            time.sleep(0.05)
        if self._process.has_ended:
            raise OSError("its probe has ended")
        if not self._report:
            raise BlockingIOError("its probe has not started yet")
        silent_ms, idle_ms = ((win32api.GetTickCount() - tick) % 2**32 for tick in self._report)
        if silent_ms > _SILENCE_MS:
            raise OSError("its probe is silent")
        return idle_ms / 1000

    def close(self) -> None:
        self._pipe.Close()
        self._process.kill()

    def _read(self) -> bool:
        with contextlib.suppress(pywintypes.error):  # Before the probe has connected, and after it has gone.
            waiting, size = _pipes.PeekNamedPipe(self._pipe, 0)[1], idle_probe.REPORT.size
            if waiting >= size:
                data: Any = win32file.ReadFile(self._pipe, waiting - waiting % size)[1]
                self._report = idle_probe.REPORT.unpack(data[-size:])
        return bool(self._report)


class Sessions:
    """Users' sessions, as a service sees them. Only a process inside one can ask about its input.

    Failures are OSErrors.
    """

    uptime_s = staticmethod(uptime_s)

    def console(self) -> int:
        return int(_ts.WTSGetActiveConsoleSessionId())

    def connected(self) -> list[int]:
        """A locked one too, but none that its user has switched or disconnected from."""
        with as_os_errors():
            sessions = _ts.WTSEnumerateSessions(win32ts.WTS_CURRENT_SERVER_HANDLE)
        return [each["SessionId"] for each in sessions if each["State"] == win32ts.WTSActive]

    def probe(self, session: int) -> SessionProbe | None:
        """None if nobody is logged on there."""
        try:
            with as_os_errors(), contextlib.closing(_ts.WTSQueryUserToken(session)) as token:
                return SessionProbe(token)
        except OSError as error:
            if error.winerror != winerror.ERROR_NO_TOKEN:
                raise
        return None


def session_idle_s() -> float:
    """Since the last key or mouse movement in this process's own session."""
    return (win32api.GetTickCount() - win32api.GetLastInputInfo()) % 2**32 / 1000


class Rate:
    """How fast a total has grown since it was last asked."""

    def __init__(self, total: Callable[[], float]) -> None:
        self._total, self._last = total, (time.monotonic(), total())

    def __call__(self) -> float:
        (then_s, before), self._last = self._last, (time.monotonic(), self._total())
        return max(0.0, self._last[1] - before) / max(self._last[0] - then_s, 0.1)


class LoadAverage:
    def __init__(self) -> None:
        self._busy_cores = Rate(lambda: psutil.cpu_times().user + psutil.cpu_times().system)
        self._load, self._looked_s = 0.0, time.monotonic()

    def __call__(self) -> float:
        kept = math.exp((self._looked_s - time.monotonic()) / _LOAD_MEMORY_S)
        self._looked_s = time.monotonic()
        self._load = self._load * kept + self._busy_cores() * (1 - kept)
        return self._load


class WindowsIdleMonitor:
    def __init__(self, own_cpu_s: Callable[[], float]) -> None:
        self.own_load = Rate(own_cpu_s)
        self._of_sessions = SessionIdleness(Sessions())
        self._devices = DeviceIdleness(uptime_s)

    def idleness(self, console_devices: list[str]) -> Idleness:
        try:
            if console_devices:
                idle_s = min(map(self._devices.idle_s, console_devices))
            elif win32ts.ProcessIdToSessionId(os.getpid()):  # type: ignore[no-untyped-call]
                idle_s = session_idle_s()
            else:
                return self._of_sessions()
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
            return Idleness(0, 0, f"idle time cannot be read ({cause}). Correct CONSOLE_DEVICES")
        except pywintypes.error as error:
            return Idleness(0, 0, f"idle time cannot be read ({error.strerror.rstrip('.')})")
        return Idleness(idle_s, idle_s)
