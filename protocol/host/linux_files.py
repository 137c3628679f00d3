"""Opening, locking, syncing, copying and removing files on Linux. Failures are OSErrors."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

from .linux_permissions import has_default_acl, restrict_like
from .modes import is_refusal, mode_under_default_acl, unless_refused

if TYPE_CHECKING:
    from pathlib import Path

replace = os.replace
is_link = os.path.islink

_MANY_FILES = 64
_THREADS = 8
# ext4, XFS, Btrfs, F2FS and tmpfs. On others, such as FUSE, syncfs may promise less than fsync does.
_SYNCED_WHOLE = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x01021994}
_FIRST_TO_REPORT_ERRORS = (5, 8)  # Of the kernels, in syncfs.
_WORTH_BYTES = 256 * 1024  # A disk writes about this much in the time of one fsync.


def mode_to_send(status: os.stat_result, opening: bytes = b"") -> int:
    return status.st_mode & 0o777


def mode_to_keep(sent: int) -> int:
    return sent & 0o777


def own_umask() -> int | None:
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    # The only other way to read it is to set it, and another thread may create a file meanwhile.
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def open_promptly(path: str | Path, flags: int, umask: int | None = None) -> int:
    """An opener that a named pipe with nobody at its other end cannot hold up.

    If it creates the file, `umask` takes the place of this process's own.
    """
    flags |= os.O_NONBLOCK
    if umask is None or not flags & os.O_CREAT:
        return os.open(path, flags, 0o666)
    mode = 0o666 & ~umask
    if has_default_acl(os.path.dirname(path) or os.curdir):
        return os.open(path, flags, mode_under_default_acl(mode, umask))
    try:
        descriptor = os.open(path, flags | os.O_EXCL, mode)
    except FileExistsError:
        return os.open(path, flags, mode)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
            os.fchmod(descriptor, mode)
    return descriptor


def move_onto(source: str, target: str) -> None:
    """A rename that lets nobody read or write `target` who could not before."""
    with contextlib.suppress(OSError):  # It is new, or its file system has no modes.
        restrict_like(source, target)
    os.replace(source, target)


def lock(descriptor: int, *, wait: bool = False, shared: bool = False) -> None:
    """Until the file is closed. Raises BlockingIOError if another holds it and `wait` is false."""
    fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))


def start_writing(descriptor: int, offset: int, count: int) -> None:
    """Sends a part of a file on its way to the disk. Pages that are dirty stay cached."""
    with contextlib.suppress(OSError):
        os.posix_fadvise(descriptor, offset, count, os.POSIX_FADV_DONTNEED)


def sync(*paths: str | Path) -> None:
    if len(paths) >= _MANY_FILES:
        _sync_many(paths)
    else:
        for path in paths:
            _sync(path)


def _sync(path: str | Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:  # Writable but not readable.
        os.sync()
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not _cannot_be_synced(descriptor, error):
            raise
    finally:
        os.close(descriptor)


def _cannot_be_synced(descriptor: int, error: OSError) -> bool:
    """True of devices, and of folders on some file systems. A file's EACCES may be a write that was lost."""
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        return is_refusal(error) or error.errno == errno.EBADF
    return error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


def copy_part(source: BinaryIO, target: BinaryIO, offset: int, count: int) -> None:
    """Appends to `target`, which is `offset` long. Where the file system can, the two share their blocks."""
    reader, writer, end = source.fileno(), target.fileno(), offset + count
    while offset < end:
        try:
            copied = os.copy_file_range(reader, writer, end - offset, offset)
        except (OSError, AttributeError):  # Not every kernel or Python has it. A real fault comes again.
            copied = os.sendfile(writer, reader, offset, end - offset)
        if not copied:
            raise OSError(errno.EIO, "it is shorter than it was")
        offset += copied


def stored_bytes(status: os.stat_result) -> int:
    """A file's size, less its holes."""
    return min(status.st_size, status.st_blocks * 512)


def remove_tree(path: str) -> None:
    """Removes whatever a job has left at `path`: read-only, too deep for `shutil`, or no folder at all.

    Follows no link, even one that is swapped in meanwhile. Raises OSError.
    """
    import shutil  # It is slow to import, and every command loads this module.

    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    except (OSError, RecursionError):
        while os.path.isdir(path) and not os.path.islink(path):
            with contextlib.suppress(FileNotFoundError):  # An earlier call may still be at work.
                _remove_by_flattening(path)
        if os.path.lexists(path):
            raise


def _remove_by_flattening(path: str) -> None:
    with _opened(path, None) as top:
        while entries := list(os.scandir(top)):
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry.name, dir_fd=top)
                    continue
                with _opened(entry.name, top) as folder:
                    for inner in list(os.scandir(folder)):
                        if inner.is_dir(follow_symlinks=False):
                            _make_writable(inner.name, folder)
                            name = f".removing-{inner.inode()}"
                            os.rename(inner.name, name, src_dir_fd=folder, dst_dir_fd=top)
                        else:
                            os.unlink(inner.name, dir_fd=folder)
                os.rmdir(entry.name, dir_fd=top)
    os.rmdir(path)


@contextlib.contextmanager
def _opened(name: str, parent: int | None) -> Iterator[int]:
    _make_writable(name, parent)
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _make_writable(name: str, parent: int | None) -> None:
    if os.geteuid() == 0:  # Root needs no permission.
        return
    # By its descriptor, as chmod would follow a link that a confined job has swapped in.
    folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with unless_refused():
            os.chmod(f"/proc/self/fd/{folder}", 0o700)
    finally:
        os.close(folder)


def _sync_many(paths: Sequence[str | Path]) -> None:
    """Making many files durable without waiting for the disk once for each."""
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and few commands get here.

    by_device: dict[int, list[str | Path]] = {}
    own_bytes = 0
    for path in paths:
        status = os.stat(path)
        by_device.setdefault(status.st_dev, []).append(path)
        own_bytes += status.st_size
    # Others' unwritten data would be waited for too.
    is_worth_it = _dirty_bytes() <= own_bytes + len(paths) * _WORTH_BYTES
    for group in by_device.values():
        if is_worth_it and _sync_file_system(group[0]):
            _sync(group[0])  # Without a journal, ext4 writes its metadata after it has flushed the drive.
        else:
            with ThreadPoolExecutor(_THREADS) as threads:  # Syncs that overlap share commits and flushes.
                shares = (group[first::_THREADS] for first in range(_THREADS))
                list(threads.map(lambda share: list(map(_sync, share)), shares))


def _sync_file_system(path: str | Path) -> bool:
    """False also after an error, which may be another file's. An fsync then tells."""
    import ctypes

    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _FIRST_TO_REPORT_ERRORS:
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        libc, facts = ctypes.CDLL(None), (ctypes.c_ulong * 64)()  # struct statfs, which begins with the type.
        if libc.fstatfs(descriptor, facts) or facts[0] not in _SYNCED_WHOLE:
            return False
        return not libc.syncfs(descriptor)
    finally:
        os.close(descriptor)


def _dirty_bytes() -> int:
    try:
        with open("/proc/meminfo", "rb") as memory:
            found = re.search(rb"^Dirty: *(\d+) kB", memory.read(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0
