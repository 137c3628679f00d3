"""This process's children. It is a subreaper, so a descendant whose parent dies becomes one of them."""

import asyncio
import contextlib
import ctypes
import os
import resource
import signal
from collections.abc import Callable
from typing import Protocol

from ....protocol.commands.attempts import Exit
from . import procfs

_PR_SET_CHILD_SUBREAPER = 36
_KILL_POLL_S = 0.005
_KILL_POLLS = 1000  # A process stuck in the kernel must not stop us for ever.
_STUCK_POLLS = 100  # Enough, if all that are left have only waited for that long.
_STUCK_LOOK_S = 0.25

OnExit = Callable[[Exit, resource.struct_rusage], None]


class Child(Protocol):
    pid: int
    returncode: int | None


def send_signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


async def kill_until_gone(find: Callable[[], list[int]]) -> int:
    killed: set[int] = set()
    stuck_polls = 0
    for _ in range(_KILL_POLLS):
        if not (pids := find()):
            break
        killed.update(pids)
        send_signal(pids, signal.SIGKILL)
        await asyncio.sleep(_KILL_POLL_S)
        stuck_polls = stuck_polls + 1 if all(map(procfs.is_stuck_dying, pids)) else 0
        if stuck_polls >= _STUCK_POLLS:
            break
    return len(killed)


class Children:
    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        # Called with an orphan's pid while it can still be examined; gives who should hear of its end.
        self.claim_orphan: Callable[[int], OnExit | None] = lambda pid: None
        self.after_reaping: Callable[[], None] = lambda: None
        self._started: dict[int, tuple[Child | None, OnExit]] = {}
        self._expected: dict[Callable[[], int], OnExit] = {}  # By what gives the pid, oldest first.
        self._signalled: set[int] = set()
        self._inherited = set(procfs.children(os.getpid()))  # From a shell that became us: not ours to end.
        loop = asyncio.get_running_loop()
        # uvloop refuses SIGCHLD in add_signal_handler.
        signal.signal(signal.SIGCHLD, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(self._reap))
        signal.siginterrupt(signal.SIGCHLD, False)

    def watch(self, process: Child, on_exit: OnExit) -> None:
        self._started[process.pid] = process, on_exit

    def redirect(self, pid: int, on_exit: OnExit) -> None:
        """Also for a descendant that is about to become a child."""
        self._started[pid] = self._started[pid][0] if pid in self._started else None, on_exit

    def expect(self, wait_for_pid: Callable[[], int], on_exit: OnExit) -> None:
        """For a child that another process is making. The function is called if one turns up unannounced."""
        self._expected[wait_for_pid] = on_exit

    def identify(self, wait_for_pid: Callable[[], int]) -> None:
        """Watches a child that was expected, unless it is watched already or could not be made."""
        if (on_exit := self._expected.pop(wait_for_pid, None)) and (pid := wait_for_pid()) > 0:
            self.redirect(pid, on_exit)

    def write_off(self, pid: int) -> None:
        """Nobody is to wait for this child, or hear of its end. Its descendants are killed."""
        send_signal(procfs.tree([pid]), signal.SIGKILL)
        self.redirect(pid, lambda *_: None)

    def end_if_stuck(self, pid: int, timeout_s: float) -> None:
        """For a child that was told to end. If it is stuck in dying for so long, it counts as killed."""
        loop, watched = asyncio.get_running_loop(), self._started.get(pid)

        def look(stuck_s: float) -> None:
            if not watched or self._started.get(pid) is not watched:
                self._signalled.discard(pid)
            elif stuck_s < timeout_s:
                stuck_s = stuck_s + _STUCK_LOOK_S if procfs.is_stuck_dying(pid) else 0
                loop.call_later(_STUCK_LOOK_S, look, stuck_s)
            else:
                self._signalled.discard(pid)
                self.write_off(pid)
                # Not a constant: Python 3.11 prints a SystemError for one that lasts until it exits.
                no_usage = resource.struct_rusage((0,) * 16)
                watched[1](Exit(signal=signal.SIGKILL.value), no_usage)
                self.after_reaping()

        if pid not in self._signalled:
            self._signalled.add(pid)
            loop.call_later(_STUCK_LOOK_S, look, 0)

    def orphans(self) -> list[int]:
        known = self._started
        unknown = [pid for pid in procfs.own_children() if pid not in known and pid not in self._inherited]
        return [pid for pid in unknown if not self._is_watched(pid)]

    async def end_orphans(self) -> int:
        count = await kill_until_gone(lambda: procfs.tree(self.orphans()))
        for pid in filter(procfs.is_stuck_dying, self.orphans()):
            self.write_off(pid)
        return count

    def _is_watched(self, pid: int) -> bool:
        while pid not in self._started and self._expected:
            self.identify(next(iter(self._expected)))
        return pid in self._started

    def _reap(self) -> None:
        has_reaped = False
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                pid, has_reaped = ended.si_pid, True
                is_watched = self._is_watched(pid)
                process, on_exit = self._started.pop(pid) if is_watched else (None, self.claim_orphan(pid))
                self._inherited.discard(pid)
                _, status, usage = os.wait4(pid, 0)
                code = os.waitstatus_to_exitcode(status)
                if process:
                    process.returncode = code  # Or Popen would wait for whatever next has this pid.
                if on_exit:
                    on_exit(Exit(code=code) if code >= 0 else Exit(signal=-code), usage)
        if has_reaped:
            self.after_reaping()
