"""Jobs' processes on Windows: starting them, measuring them, and ending every one of them."""

import asyncio
import contextlib
import ctypes
import dataclasses
import os
import subprocess
import threading
import time

import win32api
import win32con
import win32job
import win32process

from ....config.signals import SIGKILL, signal_number
from ....protocol.commands.attempts import Exit, Usage
from ....protocol.commands.queue import Terminal
from ....protocol.host import python_command
from ....protocol.host.windows import as_os_errors
from ....protocol.host.windows_drives import folder_for
from ...core.platform.programs import STREAM_FLAGS
from ...core.platform.world import Program
from ..stream_threads import StreamThreads
from . import job_objects
from .job_objects import KILLED_STATUS, Measure
from .programs import WindowsPrograms, command_for

# A crash would otherwise wait behind a dialog that nobody sees.
_LIMITS = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
# A console with a window, though a hidden one: closing that is how a console program is asked to end.
_CREATION = win32con.CREATE_SUSPENDED | subprocess.CREATE_NEW_CONSOLE
_HIDDEN = subprocess.STARTUPINFO(dwFlags=subprocess.STARTF_USESHOWWINDOW, wShowWindow=subprocess.SW_HIDE)
_ENDED_BY_CONSOLE = 0xC000013A
_FIRST_SAMPLE_S, _LONGEST_SAMPLE_GAP_S = 0.1, 2.0
_POLL_S = 0.005
_SAVING_S = 60.0  # For the others, when an event that all of them got has ended the first process.
_UNKILLABLE_S = 30.0
_SESSION_IS_ENDING = 0x2000  # SM_SHUTTINGDOWN
_attaching = threading.Lock()  # A process has one console at a time.


class WindowsExecProcess(StreamThreads):
    """A command beside a job. It always has pipes, never a console that its owner could see."""

    def __init__(self, program: Program, job: job_objects.JobObject) -> None:
        command, self._own_job = command_for(program), job_objects.create()
        (stdin, feed), (out, stdout), (error, stderr) = os.pipe(), os.pipe(), os.pipe()
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as undo:
            for own, other in ((feed, stdin), (out, stdout), (error, stderr)):
                undo.callback(os.close, own)
                theirs.callback(os.close, other)
            self._drive = undo.enter_context(contextlib.ExitStack())
            self._process = subprocess.Popen(
                command.line,
                executable=command.executable,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=self._drive.enter_context(folder_for(command.executable, program.folder)),
                env=command.environment,
                creationflags=win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
            undo.callback(self._process.kill)
            for each in (job, self._own_job):
                job_objects.enclose(each, job_objects.handle_of(self._process))
            undo.pop_all()
        super().__init__(feed, {1: out, 2: error})
        ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(job_objects.handle_of(self._process)))
        threading.Thread(target=self._see_out, daemon=True).start()

    def resize(self, rows: int, columns: int) -> None:
        """It has no terminal."""

    def hang_up(self) -> None:
        if self.is_running:
            job_objects.kill(self._own_job)

    def close(self) -> None:
        self.hang_up()
        super().close()

    def _see_out(self) -> None:
        ending = Exit(code=self._process.wait())
        self._drive.close()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.ended, ending)


class WindowsJob:
    def __init__(self, program: Program, loop: asyncio.AbstractEventLoop) -> None:
        command = command_for(program)
        stdin, stdout, stderr = (
            file if isinstance(file, int) else subprocess.DEVNULL
            for file in (program.stdin, program.stdout, program.stderr)
        )
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # Deafness to Ctrl-C is inherited.
        self._job = job_objects.create(_LIMITS, job_objects.name_for(os.getpid(), program.attempt))
        self._started_s, self._ended_s = time.monotonic(), 0.0
        self._processes = 0  # At the last measurement.
        with contextlib.ExitStack() as drive:
            self._process = subprocess.Popen(
                command.line,
                executable=command.executable,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=drive.enter_context(folder_for(command.executable, program.folder)),
                env=command.environment,
                creationflags=_CREATION,
                startupinfo=_HIDDEN,
            )
            try:
                job_objects.enclose(self._job, handle := job_objects.handle_of(self._process))
                with as_os_errors():  # Its children inherit this.
                    win32process.SetPriorityClass(handle, win32process.BELOW_NORMAL_PRIORITY_CLASS)
            except OSError:
                self._process.kill()
                raise
            self._drive = drive.pop_all()
        self._most, self._signal = Measure(), 0
        self._loop, self._gone = loop, asyncio.Event()
        threading.Thread(target=self._see_out, daemon=True).start()
        if not program.is_paused:
            self.resume()

    @property
    def is_running(self) -> bool:
        return not self._ended_s

    async def wait(self) -> Exit:
        await self._gone.wait()
        status = self._process.returncode
        if status == KILLED_STATUS:
            return Exit(signal=SIGKILL)
        if status == _ENDED_BY_CONSOLE and self._signal:
            return Exit(signal=self._signal)
        return Exit(code=ctypes.c_int32(status).value)  # As %ERRORLEVEL% shows it.

    def usage(self) -> Usage:
        return Usage(
            wall_s=(self._ended_s or time.monotonic()) - self._started_s,
            user_cpu_s=self._most.user_cpu_s,
            system_cpu_s=self._most.system_cpu_s,
            peak_memory_kib=self._most.memory_kib,
            processes=self._processes if self.is_running else 0,
        )

    def signal(self, name: str) -> None:
        if signal_number(name) == SIGKILL:
            self.kill()
        elif self.is_running:
            self._signal = signal_number(name)
            way = "interrupt" if self._signal == signal_number("SIGINT") else "close"
            threading.Thread(target=self._send_messenger, args=(way,), daemon=True).start()

    def admit(self, program: Program, terminal: Terminal | None) -> WindowsExecProcess:
        if terminal:
            raise ValueError("a job on Windows has no terminal to give. Name a command, such as `-- cmd`")
        return WindowsExecProcess(program, self._job)

    def resume(self) -> None:
        ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(job_objects.handle_of(self._process)))

    def kill(self) -> None:
        if not self._gone.is_set():
            job_objects.kill(self._job)

    def _send_messenger(self, way: str) -> None:
        """A process can reach only the console that it is attached to, and shares that console's fate."""
        try:
            pids = [self._process.pid, *job_objects.pids(self._job)]
        except OSError:  # The job has just ended.
            return
        # While Windows logs off, no program can start, and an attempt shows a dialog.
        if win32api.GetSystemMetrics(_SESSION_IS_ENDING) or not _run_messenger(way, pids):
            from . import messenger

            with _attaching:
                messenger.deliver(way, pids)

    def _see_out(self) -> None:
        gap_s = _FIRST_SAMPLE_S
        while self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(gap_s)
            self._measure()
            gap_s = min(gap_s * 1.5, _LONGEST_SAMPLE_GAP_S)
        if self._signal:
            self._await_empty(_SAVING_S)
        self._ended_s = time.monotonic()
        job_objects.kill(self._job)
        self._await_empty(_UNKILLABLE_S)
        self._drive.close()
        self._loop.call_soon_threadsafe(self._let_go)

    def _measure(self) -> None:
        measures = job_objects.on_record(self._job), job_objects.at_present(self._job)
        self._processes = measures[1].processes
        self._most = Measure._make(map(max, self._most, *measures))

    def _await_empty(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while job_objects.pids(self._job) and time.monotonic() < deadline:
            time.sleep(_POLL_S)

    def _let_go(self) -> None:
        self._job.Close()  # A restart after a checkpoint takes its name.
        self._gone.set()


def _run_messenger(way: str, pids: list[int]) -> bool:
    """Gives whether it could run."""
    command, variables = python_command(f"{__package__}.messenger")
    try:
        status = subprocess.call(
            [*command, way, *map(str, pids)],
            env={**os.environ, **variables},
            creationflags=subprocess.DETACHED_PROCESS,
        )
    except OSError:
        return False
    return status in (0, _ENDED_BY_CONSOLE)


def start_paused(program: Program, loop: asyncio.AbstractEventLoop) -> WindowsJob:
    """Opens the streams that are given as paths, and starts the program. It blocks."""
    streams = [program.stdin, program.stdout, program.stderr]
    with contextlib.ExitStack() as opened:
        for index, stream in enumerate(streams):
            if index == 2 and program.stderr == program.stdout:  # Two handles would overwrite each other.
                streams[index] = streams[1]
            elif isinstance(stream, str):
                streams[index] = descriptor = WindowsPrograms().open_stream(stream, STREAM_FLAGS[index])
                opened.callback(os.close, descriptor)
        stdin, stdout, stderr = streams
        paused = dataclasses.replace(program, stdin=stdin, stdout=stdout, stderr=stderr, is_paused=True)
        return WindowsJob(paused, loop)
