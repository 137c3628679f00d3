"""Who may use the node's folders, by access lists, and what file systems they are on."""

import contextlib
import ctypes
import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import win32api
import win32con
import win32file

from ....config.host import may_write
from ....protocol.host import long_path
from ....protocol.host import windows_access as access
from ....protocol.host.windows import as_os_errors
from ....protocol.host.windows_service import is_home_of_service
from ...core.platform.world import Account
from ...core.runtime.context import CannotRun
from ..portable import Mount
from . import accounts

_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
_ITSELF = 0x02200000  # A link and not its target; a folder too; and past its access list.
_READ_ATTRIBUTES = 0x80
_DISPOSITION_EX, _DELETE_NOW_EVEN_IF_READ_ONLY = 64, 0x13
_RETRY_GAPS_S = (0.05, 0.3, 0.7)  # Virus scanners hold new files open for a moment.
_READ_ONLY_VOLUME = 0x80000


def make_passable(folder: Path, knob: str) -> None:
    try:
        access.take_charge(folder, access.FILES_READABLE if knob == "PYCONDOR_HOME" else access.PASSABLE)
    except PermissionError as error:
        remedy = f"Move that away, or set {knob} to a new folder in one that only administrators can change."
        raise CannotRun(f"Cannot use {error.filename}: {error.strerror}. {remedy}") from None


make_room_for_users = make_passable
exposed_in = access.exposed_in


def private_folder(path: Path, account: Account) -> None:
    if path.resolve().name != path.name:
        raise OSError(
            f"{path} is in the way: it is a link, or another owner's whose name differs only in case"
        )
    sid = account.sid or accounts.sid_of(account.name)
    access.take_charge(path, access.for_account(sid), holds_users_files=True)


def remove_users_tree(path: str) -> None:
    """No part of `path` may be a link. Each entry is deleted by a handle known to be the right one."""
    accounts.enable_privileges("SeBackupPrivilege", "SeRestorePrivilege")  # A job can shut SYSTEM out.
    for gap_s in _RETRY_GAPS_S:
        with contextlib.suppress(OSError):
            return _remove(long_path(path))
        time.sleep(gap_s)
    return _remove(long_path(path))


def _remove(top: str) -> None:
    pending, failure = [(top, False)], None
    while pending:
        path, is_emptied = pending.pop()
        try:
            with _opened_in_place(path) as handle:
                attributes = win32file.GetFileInformationByHandle(handle)[0]
                kind = attributes & (stat.FILE_ATTRIBUTE_DIRECTORY | stat.FILE_ATTRIBUTE_REPARSE_POINT)
                if kind != stat.FILE_ATTRIBUTE_DIRECTORY or is_emptied:
                    _delete(handle, path)
                    continue
            pending += [(path, True), *((f"{path}\\{name}", False) for name in os.listdir(path))]
        except FileNotFoundError:
            pass
        except OSError as error:  # The rest can still go.
            failure = failure or error
    if failure:
        raise failure


@contextlib.contextmanager
def _opened_in_place(path: str) -> Iterator[Any]:
    with as_os_errors(path):
        rights = win32con.DELETE | _READ_ATTRIBUTES
        handle = win32file.CreateFile(path, rights, _SHARE_ALL, None, win32file.OPEN_EXISTING, _ITSELF, None)
        with contextlib.closing(handle):
            if os.path.normcase(win32file.GetFinalPathNameByHandle(int(handle), 0)) != os.path.normcase(path):
                raise OSError(errno.ELOOP, "a link leads to it", path)
            yield handle


def _delete(handle: Any, path: str) -> None:
    ntdll, outcome = ctypes.windll.ntdll, (ctypes.c_void_p * 2)()
    flags = ctypes.byref(ctypes.c_ulong(_DELETE_NOW_EVEN_IF_READ_ONLY))
    if status := ntdll.NtSetInformationFile(ctypes.c_void_p(int(handle)), outcome, flags, 4, _DISPOSITION_EX):
        code = ntdll.RtlNtStatusToDosError(status)
        raise OSError(0, ctypes.FormatError(code).rstrip("."), path, code)


def access_faults(
    home: Path, folder: Path, *, has_role: bool, is_settled: bool, is_live: bool
) -> Iterator[tuple[str, str]]:
    """For the doctor. The service mends the folder's own list."""
    if has_role and is_home_of_service(home):
        if way := access.way_to_replace(folder):
            yield f"{folder} cannot be trusted, because {way}.", "Leave that to administrators alone, or"
    elif not may_write(folder):
        yield f"{folder} cannot be written.", "Give the master's account access to it, or"


def is_open_to_all(path: str) -> bool:
    return os.path.isfile(path) and access.all_may_read(Path(path))


def mount_of(folder: Path) -> Mount:
    """Raises OSError."""
    with as_os_errors(folder):
        flags = win32api.GetVolumeInformation(folder.resolve().anchor)[3]
    is_read_only = bool(flags & _READ_ONLY_VOLUME)
    return Mount(shutil.disk_usage(folder).free, True, is_read_only, runs_programs=True)


def remote_kind(folder: Path) -> str | None:
    is_remote = win32file.GetDriveType(folder.resolve().anchor) == win32file.DRIVE_REMOTE
    return "a network drive" if is_remote else None
