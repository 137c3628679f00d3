"""An interactive job, on its machine.

Its first process, the *holder*, only keeps the slot. Its owner's shell is started as by `pycondor exec`, and
its end is the job's. It outlives any one connection, and is hung up on when it has had none for too long.
"""

import asyncio
import dataclasses
import os

from ....config.signals import signal_number
from ....protocol.commands.attempts import Exit, Hold
from ....protocol.commands.interactive import grace_of
from ....protocol.commands.queue import ShellStep, Visit, VisitEnded
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ...core.platform.world import ExecProcess, JobProcess, Program
from ..job import Hook, JobContext
from .exec import prepare_command, relay

_HANG_UP_GRACE_S = 1.0  # For programs that save when they are hung up on. The shell does not wait for them.
_IDLE_PROMPT = {"TMOUT": "7200"}  # Bash leaves a prompt that is forgotten for this many seconds.
_HUNG_UP = Exit(signal=signal_number("SIGHUP"))


class InteractiveShell(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        job.options.program_name = "a shell"
        job.options.checks_executable = False
        job.sandbox.hides_new_dot_files = True
        self._timeout_s = grace_of(job.ad)
        self._holder: JobProcess | None = None
        self._pipe: tuple[int, ...] = ()
        self._shell: ExecProcess | None = None
        self._has_terminal = self._is_suspended = False
        self._call: Incoming | None = None
        self._relaying: asyncio.Task[VisitEnded] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._why_ended: str | None = None

    def wrap(self, program: Program) -> Program:
        """Gives the holder: the system's shell, waiting on a pipe that nobody writes to."""
        if self.job.assignment.node is not None:
            return program
        self._pipe = os.pipe()
        path = self.job.context.world.programs.shell({"PATH": os.defpath})
        return dataclasses.replace(program, path=path, arguments=[], stdin=self._pipe[0])

    def launched(self, process: JobProcess) -> None:
        self._holder = process
        self._await_owner()

    def take_over_stop(self, reason: str, grace_s: float, hold: Hold | None) -> bool:
        if not self._holder or not grace_s or hold:
            return False
        self._hang_up(reason)  # It cannot run again, so its files go home.
        return True

    async def after_wait(self, ending: Exit) -> Exit:
        self._why_ended = self._why_ended or ""
        return await self._shell.wait() if self._shell else _HUNG_UP

    async def connect(self, call: Incoming, visit: Visit) -> VisitEnded:
        """Starts the shell or returns to it, and relays until it ends or is taken over. Raises Refused."""
        if visit.step is ShellStep.HANG_UP:
            self._hang_up("its owner has left")
            return VisitEnded(0)
        start = (
            None
            if self._shell
            else await prepare_command(self.job, visit, _IDLE_PROMPT if visit.terminal else {})
        )
        if not self._holder:
            raise Refused(Cause.UNAVAILABLE, "the job is not running")
        if self._why_ended is not None or (not self._shell and visit.step is ShellStep.RESUME):
            raise Refused(Cause.UNKNOWN, "the job has ended")
        if not self._shell:
            if self._is_suspended:
                self._await_owner()
                raise Refused(Cause.UNAVAILABLE, "the job is suspended")
            self._has_terminal = visit.terminal is not None
            assert start
            self._shell = start()
            self.job.context.spawn(self._end_with(self._shell, self._holder), f"{self.job.name}'s shell")
        elif visit.terminal:
            self._shell.resize(visit.terminal.rows, visit.terminal.columns)
        return await self._relay(self._shell, call)

    def _hang_up(self, reason: str) -> None:
        if self._why_ended is not None or not self._holder:
            return
        self._why_ended = reason
        self.job.log(f"ending its shell, as {reason}")
        if self._shell and not self._is_suspended:
            self._shell.hang_up()
            asyncio.get_running_loop().call_later(_HANG_UP_GRACE_S, self._holder.kill)
        else:
            self._holder.kill()

    def suspension_changed(self) -> None:
        is_suspended = self.job.lifecycle.is_suspended
        if is_suspended != self._is_suspended and self._call:
            change = "is suspended, and its shell with it" if is_suspended else "goes on"
            line_end = "\r\n" if self._has_terminal else "\n"
            line = f"{line_end}The job {change}.{line_end}".encode()
            self.job.context.spawn(self._call.send([2, line]), f"{self.job.name}'s notice")
        self._is_suspended = is_suspended

    def close(self) -> None:
        for descriptor in self._pipe:
            os.close(descriptor)
        self._pipe = ()
        if self._deadline:
            self._deadline.cancel()
        if self._shell and not self._relaying:  # Or its last output is still on its way.
            self._shell.close()

    async def _end_with(self, shell: ExecProcess, holder: JobProcess) -> None:
        await shell.wait()
        if self._why_ended is None:
            holder.kill()

    async def _relay(self, shell: ExecProcess, call: Incoming) -> VisitEnded:
        async def greet_and_relay() -> VisitEnded:
            await call.send([1, b""])  # The caller may begin to type.
            return await relay(shell, call, self._end_input)

        if self._deadline:
            self._deadline.cancel()
        if self._relaying:  # Its connection may be dead without our knowing.
            self._relaying.cancel()
        mine = self._relaying = asyncio.create_task(greet_and_relay())
        self._call = call
        try:
            await asyncio.wait([mine])
        finally:
            mine.cancel()
            if self._relaying is mine:
                self._relaying = self._call = None
                if self._pipe:
                    self._await_owner()
                else:
                    shell.close()
        if mine.cancelled():
            raise Refused(Cause.INVALID, "another connection has taken the shell over")
        return VisitEnded(mine.result().code, self._why_ended or "")

    def _end_input(self) -> None:
        if self._has_terminal:
            self._hang_up("its owner's terminal has closed")
        elif self._shell:
            self._shell.end_input()

    def _await_owner(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        reason = f"its owner was away for {self._timeout_s:g} s"
        self._deadline = asyncio.get_running_loop().call_later(self._timeout_s, self._hang_up, reason)
