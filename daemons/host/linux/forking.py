"""Starting a program whose folder, streams or file may be on a server that does not answer.

`subprocess` stops its caller until the child's exec has returned. Here the child is a real fork, which opens
the streams itself: its parent waits without blocking, can kill it, and never holds a file of that server's.
"""

import asyncio
import errno
import gc
import os
import signal
from typing import NoReturn

from ...core.programs import STREAM_FLAGS
from ...core.world import Program
from .programs import LinuxPrograms

_REPORT = 3  # The child's end of the pipe on which it says why it failed. An exec closes it.
_FAILED = 127


def fork_program(program: Program) -> tuple[int, int]:
    """Gives the child's pid, and a descriptor for `until_started`. Raises OSError or ValueError."""
    _check_words(program)
    reader, writer = os.pipe()
    try:
        if not (pid := os.fork()):
            _become(program, writer)
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)
    return pid, reader


async def until_started(reader: int) -> None:
    """Waits for the child's exec or its end, and closes the descriptor. Raises the child's OSError."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(reader, is_readable.set)
    try:
        await is_readable.wait()
        report = os.read(reader, 32)
    finally:
        loop.remove_reader(reader)
        os.close(reader)
    if report:
        raise OSError(int(report), os.strerror(int(report)))


def _check_words(program: Program) -> None:
    if any(not name or "=" in name for name in program.environment):
        raise ValueError("illegal environment variable name")
    words = (program.path, *program.arguments, *program.environment, *program.environment.values())
    if any(b"\0" in os.fsencode(word) for word in words):
        raise ValueError("embedded null byte")


def _become(program: Program, report: int) -> NoReturn:
    try:
        gc.disable()  # A collection could close a descriptor whose number has been given to a stream.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        if program.umask is not None:
            os.umask(program.umask)
        streams = [program.stdin, program.stdout, program.stderr]
        # Before anything can hang, it lets go of the starter's connections and of other jobs' files.
        for target, stream in enumerate(streams):
            os.dup2(stream if isinstance(stream, int) else os.open(os.devnull, os.O_RDWR), target)
        report = os.dup2(report, _REPORT, inheritable=False) if report != _REPORT else report
        os.closerange(_REPORT + 1, os.sysconf("SC_OPEN_MAX"))
        for target, stream in enumerate(streams):
            if isinstance(stream, str):
                descriptor = LinuxPrograms().open_stream(stream, STREAM_FLAGS[target])
                os.dup2(descriptor, target)
                os.close(descriptor)  # Not left to the exec, in which a wait would block readers of /proc.
        os.chdir(program.folder)
        os.execve(program.path, [program.path, *program.arguments], program.environment)
    except BaseException as error:
        os.write(report, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
    finally:
        os._exit(_FAILED)
