"""Starting a job's program, or a command beside it, as a child of this process.

`subprocess` is quickest, but stops its caller until the child's exec has returned. So a program with a path
on a file server gets a real fork, which opens the streams itself: its parent waits without blocking, can kill
it, and never holds a file of that server's. A starter that has given up root leaves any program with private
folders to its mounter.
"""

import asyncio
import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from ....protocol.host import python_command
from ...core.platform.world import Program
from . import mounter, private_folders, user_ipc
from .children import Child
from .executing import Invocation, check_report, execute
from .marks import mark_of

_mounter: socket.socket | None = None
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
        _mounter = ours
        process.returncode = 0  # Or Popen would later wait for it, which is for `Children` to do.
    else:
        ours.close()
        process.wait()


def spawn(program: Program) -> Child:
    """Returns once the program runs. Its streams must be open already. Raises OSError or ValueError."""
    if _mounter and program.private:
        pid, report = fork_program(program)
        try:
            check_report(report)
        except OSError:
            os.waitpid(pid, 0)
            raise
        finally:
            os.close(report)
        return _Forked(pid)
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

    with private_folders.seen_by(program):
        return user_ipc.start(program, create_process)


def fork_program(program: Program) -> tuple[int, int]:
    """Gives the child's pid, and a descriptor for `until_started`. Raises OSError or ValueError."""
    invocation = _invocation(program)
    _check_words(invocation)
    reader, writer = os.pipe()
    try:
        with open(writer, "wb", buffering=0):
            if _mounter and program.private:
                _ask_mounter(_mounter, program, writer)
            else:
                with private_folders.seen_by(program):
                    pid = user_ipc.start(program, lambda: os.fork() or execute(lambda: invocation, writer))
                return pid, reader
        return _pid_from_mounter(reader), reader
    except OSError:
        os.close(reader)
        raise


async def until_started(reader: int) -> None:
    """Waits for the child's exec or its end, and closes the descriptor. Raises the child's OSError."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(reader, is_readable.set)
    try:
        await is_readable.wait()
        check_report(reader)
    finally:
        loop.remove_reader(reader)
        os.close(reader)


def _invocation(program: Program) -> Invocation:
    words, streams = [program.path, *program.arguments], [program.stdin, program.stdout, program.stderr]
    return Invocation(words, program.environment, program.folder, streams, program.umask)


def _check_words(invocation: Invocation) -> None:
    environment = invocation.environment
    if any(not name or "=" in name for name in environment):
        raise ValueError("illegal environment variable name")
    if any(b"\0" in os.fsencode(word) for word in (*invocation.words, *environment, *environment.values())):
        raise ValueError("embedded null byte")


def _ask_mounter(link: socket.socket, program: Program, report: int) -> None:
    assert program.private
    invocation, open_files = _invocation(program), resource.getrlimit(resource.RLIMIT_NOFILE)
    request = invocation, open_files, program.private.sandbox, private_folders.entries_to_show(program)
    open_streams = [each for each in invocation.streams if isinstance(each, int)]
    with open(os.memfd_create("request"), "wb") as file:
        file.write(json.dumps(request).encode())
        file.flush()
        order = mounter.ORDER.pack(mark_of(program.attempt), user_ipc.is_for(program))
        try:
            socket.send_fds(link, [order], [report, file.fileno(), *open_streams])
        except ConnectionError:
            _exit_without_mounter()


def _pid_from_mounter(report: int) -> int:
    if not (answer := os.read(report, mounter.ANSWER.size)):
        _exit_without_mounter()
    pid: int = mounter.ANSWER.unpack(answer)[0]
    if pid < 0:
        raise OSError(-pid, os.strerror(-pid))
    return pid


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
