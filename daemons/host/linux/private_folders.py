"""Giving a job a /tmp of its own, in a mount namespace.

A starter that has given up root has its mounter do that. One that is root, or confined in a user namespace of
its own, enters the namespace in its main thread, starts the program there, and goes back, which allows vfork.
The job's account can change the sandbox meanwhile, so every mount is made between open descriptors.
"""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from ....protocol.host import file_server_of, set_mode
from ...core.platform.isolation import FOR_ALL, PRIVATE_FOLDER, SHARED_MEMORY, name_in_sandbox
from . import kernel
from .programs import LinuxPrograms

if TYPE_CHECKING:  # The less the mounter loads, the faster it forks.
    from ...core.platform.world import Program

_PLACE = os.O_PATH | os.O_NOFOLLOW
_FOLDER = _PLACE | os.O_DIRECTORY
# Where programs look for the X server and for NVIDIA's Multi-Process Service without being told.
_SOCKET_FOLDERS = ("/tmp/.X11-unix", "/tmp/nvidia-mps")


@cache
def own_namespace() -> int | None:
    """A descriptor by which to come back. None if this process cannot leave and return."""
    with contextlib.suppress(OSError), right_to_mount():
        home, root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", _FOLDER)
        try:
            enter_namespace(home)
            if not os.path.samestat(os.fstat(root), os.stat("/")):  # That has taken it out of a chroot.
                os.fchdir(root)
                os.chroot(".")
                return None
            enter_new_namespace()
        finally:
            os.close(root)
        enter_namespace(home)
        return home
    return None


@contextlib.contextmanager
def right_to_mount() -> Iterator[None]:
    if os.geteuid() == 0:
        yield
        return
    kernel.set_capabilities(effective=kernel.MOUNTING, permitted=kernel.MOUNTING)
    try:
        yield
    finally:
        kernel.set_capabilities(effective=0, permitted=kernel.MOUNTING)


def enter_covered(base: int, sandbox: str, shown: dict[str, list[str]], read_only: list[str]) -> None:
    """Goes to a new copy of a namespace, in which a job has its own folders, and cannot write some others."""
    enter_namespace(base)
    enter_new_namespace()
    _cover(sandbox, shown)
    for folder in read_only:
        with contextlib.suppress(OSError):  # It needs Linux 5.12.
            _protect(folder)


def enter_new_namespace() -> None:
    kernel.call("unshare", kernel.CLONE_NEWNS)
    kernel.mount("", "/", kernel.MS_REC | kernel.MS_SLAVE)  # The machine's later mounts still arrive.


def enter_namespace(namespace: int) -> None:
    kernel.call("unshare", kernel.CLONE_FS)  # A thread that shares its root with others may not move.
    kernel.call("setns", namespace, kernel.CLONE_NEWNS)


def entries_to_show(program: "Program") -> dict[str, list[str]]:
    """For each private folder, the entries of the machine's that the program may need."""
    private = program.private
    assert private
    paths = [program.path, private.sandbox]
    if not file_server_of(program.path) and (interpreter := LinuxPrograms().interpreter_of(program.path)):
        paths.append(interpreter)
    paths += [_real_path(path) for path in paths if not file_server_of(path)]
    paths += [sys.prefix, __file__, *_SOCKET_FOLDERS, *private.named]
    words = "\n".join((*paths, *program.arguments, *program.environment.values()))
    return {folder: sorted(_names_in(folder, words)) for folder in private.folders}


def _cover(sandbox: str, shown: dict[str, list[str]]) -> None:
    """Mounts the job's own over each of these folders, with the named entries of the machine's in it."""
    with contextlib.ExitStack() as opened:

        def held(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        # Everything is opened first, as the sandbox may be in a folder that is about to be covered.
        store = held(_own_folder(os.path.join(sandbox, PRIVATE_FOLDER), None, 0o700))
        originals = {each: held(os.open(each, _FOLDER)) for each in shown}
        for folder, original in originals.items():
            if folder == SHARED_MEMORY:
                kernel.mount_tmpfs(kernel.path_of(original), FOR_ALL)
            else:
                own = held(_own_folder(name_in_sandbox(folder), store, FOR_ALL))
                kernel.mount(kernel.path_of(own), kernel.path_of(original), kernel.MS_BIND)
            mounted = held(os.open(folder, _FOLDER))
            for name in shown[folder]:
                # Most often the job is to create it, and it is then the job's own.
                with contextlib.suppress(OSError):
                    _show(name, original, mounted)


def _protect(folder: str) -> None:
    """Mounts one of the account's own folders read-only over itself."""
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, below := _checked_as_own(os.open(folder, _FOLDER), folder))
        kernel.mount(kernel.path_of(below), kernel.path_of(below), kernel.MS_BIND | kernel.MS_REC)
        opened.callback(os.close, above := _checked_as_own(os.open(folder, _FOLDER), folder))
        kernel.make_read_only(kernel.path_of(above), 0)


def _real_path(path: str) -> str:
    """As `os.path.realpath`, in three calls however deep it is."""
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return os.readlink(kernel.path_of(descriptor))
        finally:
            os.close(descriptor)
    except OSError:
        return os.path.realpath(path)


def _own_folder(name: str, parent: int | None, mode: int) -> int:
    """Opens it, and makes it if need be."""
    try:
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
    except FileNotFoundError:
        os.mkdir(name, dir_fd=parent)
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        set_mode(kernel.path_of(descriptor), mode, among=0o7777)
    return _checked_as_own(descriptor, name)


def _checked_as_own(descriptor: int, name: str) -> int:
    if os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise OSError(errno.EPERM, f"{name} belongs to another account")
    return descriptor


def _names_in(folder: str, words: str) -> set[str]:
    """The entries of a folder that the words may mean. A name may have spaces, or end at one."""
    return {name for pattern in _entry_patterns(folder) for name in pattern.findall(words)}


@cache
def _entry_patterns(folder: str) -> list[re.Pattern[str]]:
    """They begin with the folder, and then look behind it, because a literal is sought much faster."""
    name = re.escape(folder)
    start = rf"{name}(?:(?<![\w/.]{name})|(?<=-\w{name})|(?<=file://{name}))/+"  # Also as in -I/tmp/include.
    return [re.compile(rf"{start}({entry}+)") for entry in (r"[^/\n]", r"[^/\s:;,'\"]")]


def _show(name: str, original: int, mounted: int) -> None:
    """Makes an entry of the machine's folder appear in the job's."""
    if os.sep in name or name in (os.curdir, os.pardir):
        return
    with contextlib.suppress(OSError):  # Unless it is a link.
        os.symlink(os.readlink(name, dir_fd=original), name, dir_fd=mounted)
        return
    with contextlib.ExitStack() as opened:
        try:
            source, make = os.open(name, _FOLDER, dir_fd=original), os.mkdir
        except NotADirectoryError:
            source, make = os.open(name, _PLACE, dir_fd=original), os.mknod
        opened.callback(os.close, source)
        with contextlib.suppress(FileExistsError):
            make(name, dir_fd=mounted)
        target = os.open(name, _PLACE, dir_fd=mounted)
        opened.callback(os.close, target)
        kernel.mount(kernel.path_of(source), kernel.path_of(target), kernel.MS_BIND | kernel.MS_REC)
