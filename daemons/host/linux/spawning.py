"""Starting a job's program, or a command beside it, as a child of this process.

`subprocess` is quickest, but stops its caller until the child's exec has returned. So a program with a path
on a file server gets a real fork, which opens the streams itself: its parent waits without blocking, can kill
it, and never holds a file of that server's. A starter that has given up root leaves any program with private
folders to its mounter, and need not wait for that either.
"""

import asyncio
import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeVar

from ....protocol.host import python_command
from ...core.platform.world import Program
from . import mounter, private_folders, user_ipc
from .children import Child, send_signal
from .executing import Invocation, check_report, execute
from .kept_namespaces import KeptNamespaces
from .marks import mark_of


class _Mounter(NamedTuple):
    pid: int
    link: socket.socket


_mounter: _Mounter | None = None
_kept = KeptNamespaces()  # Where there is no mounter.
_closing: asyncio.TimerHandle | None = None
T = TypeVar("T")

_CLOSE_RANGE, _CLOSE_RANGE_UNSHARE = 436, 2  # The call has this number on every architecture in use.
_CLONE_FILES = 0x400
_FIRST_OWN, _LAST = 3, 2**32 - 1
_libc = ctypes.CDLL(None)


@dataclass
class _Forked:
    pid: int
    returncode: int | None = None


def start_mounter(settings: mounter.MounterSettings) -> None:
    """While this process is still root. The mounter exits at once if root may not mount."""
    global _mounter
    if not settings.folders:
        return
    command = [*python_command(mounter.__name__)[0], json.dumps(settings)]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        inherited = [] if settings.users_namespace is None else [settings.users_namespace]
        process = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=inherited)
    if ours.recv(len(mounter.READY)):
        _mounter = _Mounter(process.pid, ours)
        process.returncode = 0  # Or Popen would later wait for it, which is for `Children` to do.
    else:
        ours.close()
        process.wait()


def needs_mounter(program: Program) -> bool:
    return bool(_mounter and program.private)


def spawn(program: Program) -> Child:
    """Returns once the program runs. Its streams must be open already. Raises OSError or ValueError."""
    if needs_mounter(program):
        with contextlib.closing(Start(program, may_hang=False)) as start:
            try:
                start.check()
            except OSError:
                if start.pid() > 0:
                    os.waitpid(start.pid(), 0)
                raise
            return _Forked(start.pid())
    words, environment, folder, streams, umask = _invocation(program)
    stdin, stdout, stderr = (each if isinstance(each, int) else subprocess.DEVNULL for each in streams)

    def create_process() -> Child:
        return subprocess.Popen(
            words,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env=environment,
            start_new_session=True,
            umask=-1 if umask is None else umask,
        )

    with _private_folders_of(program):
        return user_ipc.start(program, create_process)


@contextlib.contextmanager
def _private_folders_of(program: Program) -> Iterator[None]:
    """A process that is started in this block has the program's private folders. Raises OSError."""
    if not program.private or (home := private_folders.own_namespace()) is None:
        yield
        return
    shown = private_folders.entries_to_show(program)
    try:
        with private_folders.right_to_mount():
            _kept.enter(
                home, mark_of(program.attempt), program.private.sandbox, shown, program.private.read_only
            )
        yield
    finally:
        with private_folders.right_to_mount():
            private_folders.enter_namespace(home)
        if not _closing:
            _close_old_namespaces()


def _close_old_namespaces() -> None:
    global _closing
    left_s = _kept.close_old()
    _closing = (
        None if left_s is None else asyncio.get_running_loop().call_later(left_s, _close_old_namespaces)
    )


class Start:
    """A child on its way to its exec. It is the mounter's work or a fork, and reports on a pipe."""

    def __init__(self, program: Program, *, may_hang: bool) -> None:
        """Raises OSError or ValueError."""
        invocation = _invocation(program)
        _check_words(invocation)
        self._pid, self._may_hang = 0, may_hang
        self._report, writer = os.pipe()
        try:
            if needs_mounter(program):
                _ask_mounter(program, invocation, writer, may_hang=may_hang)
            else:
                with _private_folders_of(program):
                    self._pid = user_ipc.start(
                        program, lambda: os.fork() or execute(lambda: invocation, writer)
                    )
        except BaseException:
            self.close()
            raise
        finally:
            os.close(writer)

    def pid(self) -> int:
        """Blocks until the mounter has answered. With no child, it gives minus the number of the error."""
        if not self._pid:
            answer = os.read(self._report, mounter.ANSWER.size) or _exit_without_mounter()
            self._pid = mounter.ANSWER.unpack(answer)[0]
        return self._pid

    def check(self) -> None:
        """Blocks until the child's exec or its end. Raises the child's OSError."""
        if self.pid() < 0:
            raise OSError(-self._pid, os.strerror(-self._pid))
        check_report(self._report)

    async def wait(self) -> None:
        """As `check`, without blocking."""
        await _until_readable(self._report)
        if self._may_hang and self.pid() > 0:  # That may have been only its pid.
            await _until_readable(self._report)
        self.check()

    def close(self) -> None:
        os.close(self._report)


async def _until_readable(descriptor: int) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_readable.set)
    os.set_blocking(descriptor, True)  # uvloop has just changed that.
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(descriptor)


def _invocation(program: Program) -> Invocation:
    words, streams = [program.path, *program.arguments], [program.stdin, program.stdout, program.stderr]
    return Invocation(words, program.environment, program.folder, streams, program.umask)


def _check_words(invocation: Invocation) -> None:
    environment = invocation.environment
    if "" in environment or "=" in "".join(environment):
        raise ValueError("illegal environment variable name")
    if b"\0" in os.fsencode("".join((*invocation.words, *environment, *environment.values()))):
        raise ValueError("embedded null byte")


def _ask_mounter(program: Program, invocation: Invocation, report: int, *, may_hang: bool) -> None:
    assert _mounter and program.private
    request = mounter.Request(
        invocation,
        mark_of(program.attempt),
        resource.getrlimit(resource.RLIMIT_NOFILE),
        program.private.sandbox,
        private_folders.entries_to_show(program),
        program.private.read_only,
        user_ipc.is_for(program),
        may_hang,
    )
    open_streams = [each for each in invocation.streams if isinstance(each, int)]
    send_signal([_mounter.pid], signal.SIGCONT)  # A job may have stopped all of its account's processes.
    file = os.memfd_create("request")
    try:
        os.write(file, json.dumps(request).encode())
        socket.send_fds(_mounter.link, [b"\n"], [report, file, *open_streams])
    except ConnectionError:
        _exit_without_mounter()
    finally:
        os.close(file)


def _exit_without_mounter() -> NoReturn:
    """Only a new starter can have another. An error would hold every later job, for no fault of theirs."""
    print("A starter is exiting, as the process that mounts its jobs' /tmp has ended.", file=sys.stderr)
    os._exit(1)


def with_own_descriptors(work: Callable[[], T]) -> T:
    """Blocks, while the work opens files where no child process will inherit them.

    A child starts with a copy of each of its parent's descriptors, and closes those. FUSE and NFS wait for
    their server at every close. So while a starter held a file of a dead server's, it could start no job.

    The work sees none of the process's descriptors, and those that it opens end with it.
    """
    result: Future[T] = Future()

    def in_own_thread() -> None:
        # A handler would write to the event loop's wake-up descriptor, whose number may be a file's here.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _leave_shared_table()
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=in_own_thread, daemon=True).start()
    return result.result()


def _leave_shared_table() -> None:
    """If neither call is allowed, the work is still done, and only this protection is lacking."""
    arguments = map(ctypes.c_ulong, (_CLOSE_RANGE, _FIRST_OWN, _LAST, _CLOSE_RANGE_UNSHARE))
    if _libc.syscall(*arguments) != 0 and _libc.unshare(_CLONE_FILES) == 0:  # Before Linux 5.9.
        os.closerange(_FIRST_OWN, os.sysconf("SC_OPEN_MAX"))
