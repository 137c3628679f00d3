"""Who may use a new file or folder: modes, groups and default ACLs. Failures are OSErrors."""

from __future__ import annotations

import errno
import os
import stat
import struct
from typing import TYPE_CHECKING

from .modes import unless_refused

if TYPE_CHECKING:
    from pathlib import Path

_ACCESS_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
_ACL_HEADER_BYTES, _ACL_ENTRY = 4, struct.Struct("<HHI")  # An entry's kind, rights, and user or group.
_SHIFTS_IN_MODE = {0x01: 6, 0x10: 3, 0x20: 0}  # By kind: the owner, the mask, and others.
_CLONE_FS = 0x200


def create_folder(path: str, mode: int) -> None:
    """The umask, or the default ACL of the folder above, may be taken from `mode`."""
    os.mkdir(path, mode)
    if mode & 0o077 and _would_lose_setgid(os.stat(path), mode):
        os.rmdir(path)
        _create_without_umask(path, mode)


def _would_lose_setgid(folder: os.stat_result, mode: int) -> bool:
    """Whether it needs a chmod to get `mode`, which clears setgid unless its caller is in the group."""
    if not folder.st_mode & stat.S_ISGID or not mode & ~folder.st_mode or os.geteuid() == 0:
        return False
    return folder.st_gid not in (os.getegid(), *os.getgroups())


def _create_without_umask(path: str, mode: int) -> None:
    """In a thread that has a umask of its own, as other threads may be creating files."""
    import ctypes  # Both are slow to import, and few users get here.
    from concurrent.futures import ThreadPoolExecutor

    def create() -> None:
        if ctypes.CDLL(None).unshare(_CLONE_FS) == 0:
            os.umask(0)
        os.mkdir(path, mode)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(create).result()


def create_private_folder(path: str | Path) -> None:
    os.mkdir(path, 0o700)


def set_mode(path: str | Path, mode: int, among: int = 0o777) -> bool:
    """Changes only the bits `among`, so a folder stays setgid. Gives whether they differed.

    Does nothing where modes are refused.
    """
    present = stat.S_IMODE(os.stat(path).st_mode)
    if (wanted := present & ~among | mode & among) != present:  # A needless chmod can drop a server's ACL.
        with unless_refused():
            os.chmod(path, wanted)
    return wanted != present


def has_default_acl(folder: str) -> bool:
    return bool(_acl(folder, _DEFAULT_ACL))


def hand_down_like(folder: str, model: str) -> None:
    """Has what is made in `folder` get the group and ACL that it would get in `model`, if allowed."""
    own, other = os.stat(folder), os.stat(model)
    with unless_refused():
        if other.st_mode & stat.S_ISGID and own.st_gid != other.st_gid:
            os.chown(folder, -1, other.st_gid)
        set_mode(folder, other.st_mode, among=stat.S_ISGID)
    if (acl := _acl(model, _DEFAULT_ACL)) != _acl(folder, _DEFAULT_ACL):
        with unless_refused():
            if acl:
                os.setxattr(folder, _DEFAULT_ACL, acl)
            else:
                os.removexattr(folder, _DEFAULT_ACL)


def restrict_like(path: str, model: str) -> None:
    """Leaves `path` open to nobody who cannot use `model`. After a crash it may be repeated."""
    earlier, status = os.lstat(model), os.lstat(path)
    if stat.S_IFMT(status.st_mode) != stat.S_IFMT(earlier.st_mode):
        return
    allowed = earlier.st_mode | 0o7700
    if stat.S_ISREG(status.st_mode):
        allowed |= (earlier.st_mode & 0o044) >> 2  # Whoever could read it may run it.
    if status.st_gid != earlier.st_gid:
        try:
            os.chown(path, -1, earlier.st_gid)
        except OSError:  # The new group gets no more than everyone had.
            allowed &= ~0o070 | (allowed & 0o007) << 3
    mode = stat.S_IMODE(status.st_mode) & allowed
    # With an ACL, the group's bits are only a limit on its entries, so the mode does not say who has access.
    if (acl := _acl(model, _ACCESS_ACL)) != _acl(path, _ACCESS_ACL):
        try:
            if acl:
                os.setxattr(path, _ACCESS_ACL, _with_mode(acl, mode))
            else:
                os.removexattr(path, _ACCESS_ACL)
        except OSError:
            mode &= ~0o077
    set_mode(path, mode)


def _acl(path: str, kind: str) -> bytes:
    """Empty if it has none."""
    try:
        return os.getxattr(path, kind)
    except OSError:
        return b""


def _with_mode(acl: bytes, mode: int) -> bytes:
    """The ACL as a chmod would leave it. Setting an ACL also sets the mode."""
    changed = acl[:_ACL_HEADER_BYTES]
    for kind, rights, who in _ACL_ENTRY.iter_unpack(acl[_ACL_HEADER_BYTES:]):
        shift = _SHIFTS_IN_MODE.get(kind)
        changed += _ACL_ENTRY.pack(kind, rights if shift is None else mode >> shift & 0o7, who)
    return changed


def make_private(place: Path) -> list[Path]:
    """A file, or a folder and its files. Gives what others had access to, as after a careless copy."""
    paths = [place, *place.iterdir()] if place.is_dir() else [place] * place.exists()
    exposed = [path for path in paths if path.stat().st_mode & 0o077]
    for path in exposed:
        set_mode(path, 0, among=0o7077)
        if path.is_file() and is_open_to_others(path):
            raise OSError(
                errno.EPERM, "other users have access to it, and its mode cannot be changed", str(path)
            )
    return exposed


def is_open_to_others(path: Path, moved_to: Path | None = None) -> bool:
    """Whether its mode lets others read or write it, and the folders above it let them in.

    With `moved_to`, it is judged as if it were there.
    """
    folders = (moved_to.parent.resolve() / moved_to.name if moved_to else path.resolve()).parents
    return bool(path.stat().st_mode & 0o066) and all(each.stat().st_mode & 0o011 for each in folders)
