"""Files on Windows, where one that is open can be neither deleted nor replaced."""

import _winapi
import contextlib
import errno
import msvcrt
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import pywintypes
import win32file
import winerror

from ...config.paths import long_path
from .modes import unless_refused
from .windows import as_os_errors

_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
_APPEND_ONLY = 0x120194  # All of writing but FILE_WRITE_DATA, and reading attributes.
_LOCK_FAIL_IMMEDIATELY, _LOCK_EXCLUSIVE = 1, 2
_LOCKED_OFFSET = 2**30  # Nobody else can read a locked byte, so this is past all that the file holds.
_IN_USE = (winerror.ERROR_ACCESS_DENIED, winerror.ERROR_SHARING_VIOLATION, winerror.ERROR_DIR_NOT_EMPTY)
_UNSUPPORTED = (winerror.ERROR_INVALID_FUNCTION, winerror.ERROR_NOT_SUPPORTED)
_NAMES_ANOTHER = 0x20000000  # In the tag of a link or a junction, but not in that of a OneDrive folder.
_COPY_BYTES = 1024 * 1024
_RETRY_GAPS_S = (0.01, 0.04, 0.15, 0.3, 0.5)


def own_umask() -> int | None:
    """Windows has none: a new file takes its access list from its folder."""
    return None


def open_promptly(path: str | Path, flags: int, umask: int | None = None) -> int:
    """An opener whose files can be renamed and deleted meanwhile, and whose appends cannot collide."""
    writing = _APPEND_ONLY if flags & os.O_APPEND else _winapi.GENERIC_WRITE
    access = writing if flags & os.O_WRONLY else _winapi.GENERIC_READ
    creating = win32file.CREATE_ALWAYS if flags & os.O_TRUNC else win32file.OPEN_ALWAYS
    manner = creating if flags & os.O_CREAT else win32file.OPEN_EXISTING
    with as_os_errors(path):
        handle = win32file.CreateFile(long_path(os.fspath(path)), access, _SHARE_ALL, None, manner, 0, None)
    return msvcrt.open_osfhandle(int(handle.Detach()), flags & os.O_APPEND | os.O_NOINHERIT)


def lock(descriptor: int, *, wait: bool = False, shared: bool = False) -> None:
    """Until the file is closed. Raises BlockingIOError if another holds it and `wait` is false."""
    place = pywintypes.OVERLAPPED()
    place.Offset = _LOCKED_OFFSET
    flags = (0 if shared else _LOCK_EXCLUSIVE) | (0 if wait else _LOCK_FAIL_IMMEDIATELY)
    try:
        with as_os_errors():
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 1, 0, place)
    except OSError as error:
        if error.winerror == winerror.ERROR_LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, error.strerror) from None
        raise


def start_writing(descriptor: int, offset: int, count: int) -> None:
    """The lazy writer does so within a second."""


def sync(*paths: str | Path) -> None:
    for path in paths:
        _sync(path)


def _sync(path: str | Path) -> None:
    """Flushing takes write access. A folder that denies it is left to the file system's journal."""
    reachable = long_path(os.fspath(path))
    is_folder = os.path.isdir(reachable)
    with contextlib.suppress(*[OSError] * is_folder), _writable(reachable), as_os_errors(path):
        handle = win32file.CreateFile(
            reachable,
            win32file.GENERIC_WRITE,
            _SHARE_ALL,
            None,
            win32file.OPEN_EXISTING,
            0x02000000,  # FILE_FLAG_BACKUP_SEMANTICS, which opens folders too.
            None,
        )
        with contextlib.closing(handle):
            try:
                win32file.FlushFileBuffers(int(handle))
            except pywintypes.error as error:
                if error.winerror not in _UNSUPPORTED:
                    raise


@contextlib.contextmanager
def _writable(path: str) -> Iterator[None]:
    is_read_only = os.path.isfile(path) and not os.access(path, os.W_OK)
    if is_read_only:
        os.chmod(path, stat.S_IWRITE)
    try:
        yield
    finally:
        if is_read_only:
            os.chmod(path, stat.S_IREAD)


def replace(source: str | Path, target: str | Path) -> None:
    _with_retries(lambda: os.replace(source, target))


def move_onto(source: str, target: str) -> None:
    """As a rename on Linux, with its errors. A file that a viewer holds open is overwritten in place.

    An access list that was set on `target` is kept.
    """
    from .windows_access import copy_own_list  # It imports this module.

    is_folder = os.path.isdir(source)
    if os.path.isdir(target):
        if is_folder and is_link(target):
            raise OSError(errno.ENOTDIR, "a link is in its way")
        number = errno.ENOTEMPTY if is_folder else errno.EISDIR
        raise OSError(number, os.strerror(number))
    if os.path.lexists(target):
        if is_folder:
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if not is_link(target):
            with unless_refused():
                os.chmod(target, stat.S_IWRITE)
            with unless_refused():
                copy_own_list(Path(target), Path(source))
    try:
        replace(source, target)
    except OSError as error:
        if error.winerror not in _IN_USE or not os.path.isfile(target) or is_link(target):
            raise
        with unless_refused():
            copy_own_list(Path(target), Path(source), with_own_access=True)
        try:
            shutil.copyfile(source, target)
        except PermissionError:
            raise OSError(errno.EBUSY, "another program has it open, or it is not yours to change") from None
        with unless_refused():
            shutil.copystat(source, target)
        sync(target)
        _with_retries(lambda: os.unlink(source))


def is_link(path: str) -> bool:
    """A junction is one too."""
    try:
        return bool(os.lstat(path).st_reparse_tag & _NAMES_ANOTHER)
    except OSError:
        return False


def mode_to_send(status: os.stat_result, opening: bytes = b"") -> int:
    """Python makes up modes here that let everyone write. A file's opening shows if Linux could run it."""
    is_runnable = stat.S_ISDIR(status.st_mode) or opening.startswith((b"#!", b"\x7fELF"))
    return status.st_mode & 0o644 | 0o111 * is_runnable


def mode_to_keep(sent: int) -> int:
    """Never read-only, as such a file could be neither replaced nor deleted."""
    return sent & 0o777 | stat.S_IWRITE


def copy_part(source: BinaryIO, target: BinaryIO, offset: int, count: int) -> None:
    """Appends to `target`, which is `offset` long."""
    source.seek(offset)
    while count:
        if not (data := source.read(min(count, _COPY_BYTES))):
            raise OSError(errno.EIO, "it is shorter than it was")
        count -= target.write(data)


def stored_bytes(status: os.stat_result) -> int:
    return status.st_size


def remove_tree(path: str) -> None:
    """Removes whatever a job has left at `path`. Follows no link or junction. Raises OSError."""
    # Under Wine, removing the folder of a job that has just ended can fail with an invalid name.
    _with_retries(lambda: _remove(long_path(path)), (*_IN_USE, winerror.ERROR_INVALID_NAME))


def _remove(top: str) -> None:
    pending, folders, failure = [top], [], None
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(path)
            attributes, leads_elsewhere = status.st_file_attributes, status.st_reparse_tag & _NAMES_ANOTHER
            if attributes & stat.FILE_ATTRIBUTE_READONLY and not leads_elsewhere:
                os.chmod(path, stat.S_IWRITE)
            if attributes & stat.FILE_ATTRIBUTE_DIRECTORY and not leads_elsewhere:
                folders.append(path)
                pending += (os.path.join(path, name) for name in os.listdir(path))
            else:
                os.unlink(path)
        except FileNotFoundError:
            pass
        except OSError as error:  # The rest can still go.
            failure = failure or error
    if failure:
        raise failure
    for folder in reversed(folders):
        with contextlib.suppress(FileNotFoundError):  # The starter and the startd may both be removing it.
            os.rmdir(folder)


def _with_retries(act: Callable[[], None], passing_errors: tuple[int, ...] = _IN_USE) -> None:
    """Virus scanners and indexers hold new files open for a moment."""
    for gap_s in _RETRY_GAPS_S:
        try:
            return act()
        except OSError as error:
            if error.winerror not in passing_errors:
                raise
        time.sleep(gap_s)
    return act()
