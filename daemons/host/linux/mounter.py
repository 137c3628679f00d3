"""The program that starts jobs in a /tmp of their own, for a starter that has given up root.

A starter runs it just before it changes its user id, and then keeps no capability. This program takes the
job's account too before it reads anything, and keeps only the capabilities to mount. It can cover just the
folders in the Settings, and only with a folder that the account owns, and make only such a folder read-only.
Those capabilities are not in effect when a stream or a program is opened, and end with the exec. So does its
saved user id of 0, by which the startd knows it.

Its argument is its Settings, in JSON. Its standard input is a socket, at whose end it exits. For each job it
gets a message with open files: a pipe for its answer, a Request in JSON, and any streams that are open.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import struct
import sys
from functools import partial
from typing import NamedTuple

from . import kernel, siblings
from .executing import Invocation, execute, number_of
from .kept_namespaces import KeptNamespaces
from .private_folders import enter_covered, enter_namespace, enter_new_namespace, right_to_mount

READY = b"ready"
ANSWER = struct.Struct("q")  # A job's pid, or minus the number of an error. The report of its exec follows.
_MOST_FILES = 5


class MounterSettings(NamedTuple):
    uid: int
    folders: list[str]
    users_namespace: int | None  # A descriptor of the mount namespace that has the user's /dev/shm.


class Request(NamedTuple):
    invocation: Invocation
    mark: int
    open_files: tuple[int, int]  # The limit.
    sandbox: str
    shown: dict[str, list[str]]
    read_only: list[str]
    has_users_memory: bool
    may_hang: bool  # It has a path on a file server, so nobody is to wait for its exec.


def main() -> None:
    settings = MounterSettings(*json.loads(sys.argv[1]))
    if not siblings.CAN_FORK or not _may_mount():
        return
    mounter, starter = _Mounter(settings), socket.socket(fileno=0)
    starter.send(READY)
    while True:
        if not select.select([starter], [], [], mounter.kept.close_old())[0]:
            continue
        message, files, _, _ = socket.recv_fds(starter, 1, _MOST_FILES)
        if not message:
            return
        mounter.serve(*files)


def _may_mount() -> bool:
    """In most containers, and in a chroot, root may not."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        enter_new_namespace()
        os._exit(0)
    finally:
        os._exit(1)


class _Mounter:
    def __init__(self, settings: MounterSettings) -> None:
        """Leaves this process as a job should find itself, but for what `serve` sets."""
        self.kept, self._settings = KeptNamespaces(), settings
        self._home, self._null = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open(os.devnull, os.O_RDWR)
        if settings.users_namespace is not None:
            os.set_inheritable(settings.users_namespace, False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        os.setresuid(settings.uid, settings.uid, 0)
        kernel.set_capabilities(effective=0, permitted=kernel.MOUNTING)

    def serve(self, report: int, request_file: int, *open_streams: int) -> None:
        """Starts one job, and closes these files."""
        files = (report, request_file, *open_streams)
        for file in files:
            os.set_inheritable(file, False)
        try:
            request = self._read(request_file, open_streams)
            if siblings.CAN_SPAWN and not request.may_hang:
                pid, error = self._spawn(request)
                os.write(report, ANSWER.pack(pid) + b"%d" % error)
            elif not siblings.fork():
                execute(partial(self._prepare_child, request, report), report)
        except (OSError, ValueError) as error:
            os.write(report, ANSWER.pack(-number_of(error)))
        for file in files:
            os.close(file)
        with right_to_mount():
            enter_namespace(self._home)

    def _read(self, file: int, open_streams: tuple[int, ...]) -> Request:
        request = Request(*json.loads(os.pread(file, os.fstat(file).st_size, 0)))
        invocation, given = Invocation(*request.invocation), iter(open_streams)
        streams = [next(given) if isinstance(each, int) else each for each in invocation.streams]
        shown = {each: request.shown[each] for each in self._settings.folders if each in request.shown}
        return request._replace(invocation=invocation._replace(streams=streams), shown=shown)

    def _base(self, request: Request) -> int:
        users = self._settings.users_namespace
        return users if request.has_users_memory and users is not None else self._home

    def _spawn(self, request: Request) -> tuple[int, int]:
        words, environment, folder, streams, umask = request.invocation
        with right_to_mount():
            self.kept.enter(
                self._base(request), request.mark, request.sandbox, request.shown, request.read_only
            )
        os.chdir(folder)
        descriptors = [each if isinstance(each, int) else self._null for each in streams]
        return siblings.spawn(words, environment, descriptors, umask, _limits(request))

    def _prepare_child(self, request: Request, report: int) -> Invocation:
        try:
            for kind, limit in _limits(request).items():  # First, as the mark tells whose child this is.
                with contextlib.suppress(OSError, ValueError):
                    resource.setrlimit(kind, limit)
        finally:
            os.write(report, ANSWER.pack(os.getpid()))
        with right_to_mount():
            enter_covered(self._base(request), request.sandbox, request.shown, request.read_only)
        os.setresuid(*[self._settings.uid] * 3)
        kernel.set_capabilities(effective=0, permitted=0)
        return request.invocation


def _limits(request: Request) -> dict[int, tuple[int, int]]:
    mark = request.mark, resource.RLIM_INFINITY
    return {kernel.RLIMIT_LOCKS: mark, resource.RLIMIT_NOFILE: request.open_files}


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # The starter has gone.
        main()
