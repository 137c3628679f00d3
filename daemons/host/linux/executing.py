"""Turning a process that has just been forked into a job's program."""

import errno
import gc
import os
import signal
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from ...core.platform.programs import STREAM_FLAGS
from .programs import LinuxPrograms

_REPORT = 3  # The child's end of the pipe on which it says why it failed. An exec closes it.
FAILED = 127


class Invocation(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    folder: str
    streams: list[int | str | None]  # Each is a descriptor, a path to open, or None for the null device.
    umask: int | None


def execute(prepare: Callable[[], Invocation], report: int) -> NoReturn:
    """Runs what `prepare` gives. If either fails, it writes the error's number to `report`, and exits."""
    try:
        gc.disable()  # A collection could close a descriptor whose number has been given to a stream.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        words, environment, folder, streams, umask = prepare()
        if umask is not None:
            os.umask(umask)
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
        os.chdir(folder)
        os.execve(words[0], words, environment)
    except BaseException as error:
        os.write(report, b"%d" % number_of(error))
    finally:
        os._exit(FAILED)


def number_of(error: BaseException) -> int:
    return getattr(error, "errno", None) or errno.EINVAL


def check_report(report: int) -> None:
    """Waits for the child's exec or its end. Raises the child's OSError."""
    if number := int(os.read(report, 32) or 0):
        raise OSError(number, os.strerror(number))
