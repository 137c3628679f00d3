"""Giving a job a /tmp of its own, in a mount namespace.

Code in the child would rule out vfork. So the starter's main thread makes the namespace, starts the program
in it, and goes back. For that a starter keeps two capabilities, which are in effect only during those calls.
The job's account can change the sandbox meanwhile, so every mount is made between open descriptors.
"""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator
from functools import cache

from ....protocol.host import file_server_of
from ...core.isolation import FOR_ALL, PRIVATE_FOLDER, SHARED_MEMORY, PrivateFolders, name_in_sandbox
from ...core.world import Program
from . import kernel
from .programs import LinuxPrograms

_PLACE = os.O_PATH | os.O_NOFOLLOW
_FOLDER = _PLACE | os.O_DIRECTORY


@contextlib.contextmanager
def seen_by(program: Program) -> Iterator[None]:
    """A process that is started in this block has the program's private folders. Raises OSError."""
    if not program.private or (home := _own_namespace()) is None:
        yield
        return
    words = _words_of(program, program.private)
    try:
        with _capabilities():
            _enter_new_namespace()
            _cover(program.private, words)
        yield
    finally:
        with _capabilities():
            _enter(home)


@cache
def _own_namespace() -> int | None:
    """A descriptor by which to come back. None if this process cannot leave and return."""
    with contextlib.suppress(OSError), _capabilities():
        home, root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", _FOLDER)
        try:
            _enter(home)
            if not os.path.samestat(os.fstat(root), os.stat("/")):  # That has taken it out of a chroot.
                os.fchdir(root)
                os.chroot(".")
                return None
            _enter_new_namespace()
        finally:
            os.close(root)
        _enter(home)
        return home
    return None


@contextlib.contextmanager
def _capabilities() -> Iterator[None]:
    if os.geteuid() == 0:
        yield
        return
    kernel.set_capabilities(effective=kernel.MOUNTING, permitted=kernel.MOUNTING)
    try:
        yield
    finally:
        kernel.set_capabilities(effective=0, permitted=kernel.MOUNTING)


def _enter_new_namespace() -> None:
    kernel.call("unshare", kernel.CLONE_NEWNS)
    kernel.mount("", "/", kernel.MS_REC | kernel.MS_SLAVE)  # The machine's later mounts still arrive.


def _enter(namespace: int) -> None:
    kernel.call("unshare", kernel.CLONE_FS)  # A thread that shares its root with others may not move.
    kernel.call("setns", namespace, kernel.CLONE_NEWNS)


def _words_of(program: Program, private: PrivateFolders) -> str:
    """All the text in which the job may name a path, one word a line."""
    paths = [program.path, sys.prefix, __file__]
    if not file_server_of(program.path):
        paths.append(LinuxPrograms().interpreter_of(program.path))
    return "\n".join(
        (*paths, private.sandbox, *private.named, *program.arguments, *program.environment.values())
    )


def _cover(private: PrivateFolders, words: str) -> None:
    with contextlib.ExitStack() as opened:

        def held(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        # Everything is opened first, as the sandbox may be in a folder that is about to be covered.
        store = held(_own_folder(os.path.join(private.sandbox, PRIVATE_FOLDER), None, 0o700))
        originals = {each: held(os.open(each, _FOLDER)) for each in private.folders}
        for folder, original in originals.items():
            if folder == SHARED_MEMORY:
                kernel.mount_tmpfs(folder, FOR_ALL)
            else:
                own = held(_own_folder(name_in_sandbox(folder), store, FOR_ALL))
                kernel.mount(kernel.path_of(own), folder, kernel.MS_BIND)
            if names := _names_in(folder, words):
                cover = held(os.open(folder, _FOLDER))
                for name in names:
                    # Most often the job is to create it, and it is then the job's own.
                    with contextlib.suppress(OSError):
                        _show(name, original, cover)


def _own_folder(name: str, parent: int | None, mode: int) -> int:
    """Opens it, and makes it if need be."""
    try:
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
    except FileNotFoundError:
        os.mkdir(name, dir_fd=parent)
        descriptor = os.open(name, _FOLDER, dir_fd=parent)
        os.chmod(kernel.path_of(descriptor), mode)
    if os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise OSError(errno.EPERM, f"{name} belongs to another account")
    return descriptor


def _names_in(folder: str, words: str) -> set[str]:
    """The entries of a folder that the words may mean. A name may have spaces, or end at one."""
    if folder not in words:
        return set()
    whole = set(re.findall(rf"(?<![\w/.]){re.escape(folder)}/+([^/\n]+)", words))
    first = re.findall(rf"(?<![\w/.]){re.escape(folder)}/+([^/\s:;,'\"]+)", words)
    return whole.union(first) - {os.curdir, os.pardir}


def _show(name: str, original: int, cover: int) -> None:
    """Makes an entry of the machine's folder appear in the job's."""
    with contextlib.suppress(OSError):  # Unless it is a link.
        os.symlink(os.readlink(name, dir_fd=original), name, dir_fd=cover)
        return
    with contextlib.ExitStack() as opened:
        try:
            source, make = os.open(name, _FOLDER, dir_fd=original), os.mkdir
        except NotADirectoryError:
            source, make = os.open(name, _PLACE, dir_fd=original), os.mknod
        opened.callback(os.close, source)
        with contextlib.suppress(FileExistsError):
            make(name, dir_fd=cover)
        target = os.open(name, _PLACE, dir_fd=cover)
        opened.callback(os.close, target)
        kernel.mount(kernel.path_of(source), kernel.path_of(target), kernel.MS_BIND | kernel.MS_REC)
