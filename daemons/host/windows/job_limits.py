"""The startd's hold on jobs. It finds each by the name of the Job Object in which its starter has put it."""

import contextlib
import ctypes
import threading
from ctypes import wintypes
from typing import Any

import psutil
import win32api
import win32con
import win32file
import win32job

from ....protocol.host.windows import as_os_errors
from ...core.platform.job_limits import Caps, Reading
from . import job_objects
from .job_objects import JobObject

_FREEZING_ROUNDS = 100


class JobObjectMonitor:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._caps: dict[str, Caps] = {}
        self._frozen: dict[str, set[psutil.Process]] = {}  # Suspensions add up, so each gets only one.
        self._freezing = threading.Lock()

    def add(self, attempt: str, starter_pid: int, caps: Caps) -> None:
        self._names[attempt] = job_objects.name_for(starter_pid, attempt)
        self._caps[attempt] = caps

    def drop(self, attempt: str) -> None:
        self._names.pop(attempt, None)
        self._caps.pop(attempt, None)
        self._frozen.pop(attempt, None)

    def survey(self) -> dict[str, Reading]:
        readings = {attempt: self._read(attempt) for attempt in list(self._names)}
        return {attempt: reading for attempt, reading in readings.items() if reading != Reading()}

    def exact_memory_kib(self, attempt: str) -> int:
        return self._read(attempt).memory_kib

    def available_memory_kib(self) -> int:
        return psutil.virtual_memory().available // 1024

    def nameless_files_kib(self, attempt: str, folder: str) -> int:
        """Few programs open a file so that it can be deleted meanwhile, and Windows does not list those."""
        return 0

    def freeze(self, attempt: str) -> None:
        with self._freezing:
            frozen = self._frozen.setdefault(attempt, set())
            for _ in range(_FREEZING_ROUNDS):  # Until it has caught up with those that they start.
                if not (fresh := self._processes(attempt) - frozen):
                    return
                frozen |= fresh
                for process in fresh:
                    with contextlib.suppress(psutil.Error):
                        process.suspend()

    def thaw(self, attempt: str) -> None:
        with self._freezing:
            for process in self._frozen.pop(attempt, ()):
                with contextlib.suppress(psutil.Error):
                    process.resume()

    def kill(self, attempt: str) -> None:
        if job := self._find(attempt):
            job_objects.kill(job)

    def wake(self, starter_pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            psutil.Process(starter_pid).resume()

    def _find(self, attempt: str) -> JobObject | None:
        return job_objects.find(name) if (name := self._names.get(attempt)) else None

    def _pids(self, attempt: str) -> list[int]:
        return job_objects.pids(job) if (job := self._find(attempt)) else []

    def _processes(self, attempt: str) -> set[psutil.Process]:
        found = set()
        for pid in self._pids(attempt):
            with contextlib.suppress(psutil.Error):
                found.add(psutil.Process(pid))
        return found

    def _read(self, attempt: str) -> Reading:
        if not (job := self._find(attempt)):
            return Reading()
        measure = job_objects.at_present(job)
        return Reading(measure.memory_kib, measure.processes)


class _Port(ctypes.Structure):
    _fields_ = (("key", wintypes.LPVOID), ("port", wintypes.HANDLE))


class _Enclosure:
    """A Job Object that only the startd can reach, and the port at which Windows reports its limits."""

    def __init__(self, caps: Caps) -> None:
        self.job = job_objects.create(memory_bytes=(caps.memory_kib or 0) * 1024, processes=caps.tasks or 0)
        self._heard: set[int] = set()
        nothing: Any = None
        with as_os_errors():
            self._port: Any = win32file.CreateIoCompletionPort(win32file.INVALID_HANDLE_VALUE, nothing, 0, 1)
        port, kind = _Port(None, int(self._port)), win32job.JobObjectAssociateCompletionPortInformation
        handle = wintypes.HANDLE(int(self.job))
        if not ctypes.windll.kernel32.SetInformationJobObject(
            handle, kind, ctypes.byref(port), ctypes.sizeof(port)
        ):
            raise ctypes.WinError()

    def add_refusals(self, reading: Reading) -> Reading:
        # pywin32 would take the process id that comes with each message for a pointer.
        message, key, pid = wintypes.DWORD(), wintypes.LPVOID(), wintypes.LPVOID()
        port, places = wintypes.HANDLE(int(self._port)), [ctypes.byref(each) for each in (message, key, pid)]
        while ctypes.windll.kernel32.GetQueuedCompletionStatus(port, *places, 0):
            self._heard.add(message.value)
        reading.hit_task_cap = win32job.JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT in self._heard
        if win32job.JOB_OBJECT_MSG_JOB_MEMORY_LIMIT in self._heard:
            reading.hit_memory_cap, reading.memory_kib = True, job_objects.on_record(self.job).memory_kib
        return reading


class JobObjectLimiter(JobObjectMonitor):
    """Puts each job into a second Job Object, whose limits its account cannot lift."""

    place = "Job Objects"

    def __init__(self) -> None:
        super().__init__()
        self._enclosures: dict[str, _Enclosure] = {}

    def drop(self, attempt: str) -> None:
        super().drop(attempt)
        self._enclosures.pop(attempt, None)

    def admit_starter(self, pid: int, caps: Caps) -> None:
        """A job runs no instruction before it is enclosed, so its starter needs no caps."""

    def dismiss_starter(self, pid: int) -> None:
        pass

    def enclose(self, attempt: str) -> None:
        if not (caps := self._caps.get(attempt)):
            return
        enclosure = self._enclosures[attempt] = _Enclosure(caps)
        for pid in self._pids(attempt):
            try:
                with as_os_errors():
                    process = win32api.OpenProcess(
                        win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, 0, pid
                    )
                job_objects.enclose(enclosure.job, int(process))
            except OSError as error:
                if pid in self._pids(attempt):  # Or it has been killed meanwhile.
                    raise OSError(error.errno, error.strerror, "its Job Object") from None

    def close(self, attempt: str) -> Reading:
        if not (enclosure := self._enclosures.pop(attempt, None)):
            return Reading()
        job_objects.kill(enclosure.job)
        return enclosure.add_refusals(Reading())

    def dissolve(self) -> None:
        self._enclosures.clear()

    def _read(self, attempt: str) -> Reading:
        reading, enclosure = super()._read(attempt), self._enclosures.get(attempt)
        return enclosure.add_refusals(reading) if enclosure else reading
