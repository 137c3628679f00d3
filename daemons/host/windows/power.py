"""Putting a Windows machine to sleep, keeping it awake while jobs run, and its time since boot."""

import asyncio
import ctypes
import os

from ...core.platform.world import JobProcess, SleepState
from ..power import PortablePower
from .accounts import enable_privileges

KEEP_AWAKE = "_PYCONDOR_KEEP_AWAKE"  # Set if the service was installed for that.
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 1
_BETWEEN_JOBS_S = 120.0  # The PC's own timer has long run out, and outputs are still to be sent.
_KERNEL = ctypes.WinDLL("kernel32")
_KERNEL.GetTickCount64.restype = ctypes.c_uint64


class WindowsPower(PortablePower):
    async def _ask_to_sleep(self, state: SleepState) -> None:
        if state is not SleepState.SHUTDOWN:
            await asyncio.to_thread(_suspend, to_disk=state is SleepState.DISK)
            return
        # With no delay it is not forced, so a program with unsaved work can refuse.
        await self._run(os.path.join(os.environ["SYSTEMROOT"], "System32", "shutdown.exe"), "/s", "/t", "0")

    def _slept_s(self) -> float:
        awake = ctypes.c_uint64()
        _KERNEL.QueryUnbiasedInterruptTime(ctypes.byref(awake))
        return uptime_s() - awake.value / 1e7


def _suspend(*, to_disk: bool) -> None:
    enable_privileges("SeShutdownPrivilege")
    suspend = ctypes.WinDLL("powrprof", use_last_error=True).SetSuspendState
    suspend.argtypes, suspend.restype = [ctypes.c_ubyte] * 3, ctypes.c_ubyte
    if not suspend(to_disk, False, False):
        cause = ctypes.FormatError(ctypes.get_last_error()).rstrip(".")
        raise OSError(f"Windows refused: {cause}. `powercfg /a` lists the states that this PC has")


class Wakefulness:
    """Only for the event loop's thread, as Windows keeps the request by thread."""

    def __init__(self) -> None:
        self._holds: set[asyncio.Task[None]] = set()

    def last_through(self, job: JobProcess) -> None:
        async def hold() -> None:
            await job.wait()
            await asyncio.sleep(_BETWEEN_JOBS_S)

        self._holds.add(task := asyncio.create_task(hold()))
        task.add_done_callback(self._release)
        self._tell_windows()

    def _release(self, task: asyncio.Task[None]) -> None:
        self._holds.remove(task)
        self._tell_windows()

    def _tell_windows(self) -> None:
        state = _CONTINUOUS | _SYSTEM_REQUIRED * bool(self._holds)
        ctypes.windll.kernel32.SetThreadExecutionState(ctypes.c_uint32(state))


def uptime_s() -> float:
    """The time since boot, with that for which the machine has slept."""
    return float(_KERNEL.GetTickCount64() / 1e3)
