"""Access lists, which do on Windows what modes do on Linux. Failures are OSErrors."""

import errno
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

import win32file
import win32security

from .windows import (
    ADMINISTRATORS,
    SYSTEM,
    account_name,
    as_os_errors,
    attributes_from,
    descriptor_from,
    own_sid,
    trusted_sids,
)
from .windows_files import is_link

_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"  # TrustedInstaller
_OWNER_RIGHTS = "S-1-3-4"  # Whoever owns the file.
_EVERYONE, _SIGNED_IN, _USERS = "S-1-1-0", "S-1-5-11", "S-1-5-32-545"
ADMINISTRATIVE = {SYSTEM, ADMINISTRATORS, _INSTALLER}

_FOR_FILES, _FOR_FOLDERS, _ONE_LEVEL, _NOT_FOR_ITSELF, _INHERITED = 1, 2, 4, 8, 16
_FOR_ALL = _FOR_FILES | _FOR_FOLDERS
_FULL, _READ, _DELETE = 0x1F01FF, 0x1200A9, 0x10000
_READS = 0x90000001  # The data, by name or as GENERIC_READ or GENERIC_ALL.
_ADD, _DELETE_CHILD = 0x6, 0x40
_REPLACES = 0x100C0000 | _DELETE | _DELETE_CHILD  # With GENERIC_ALL, and changing the owner or the list.
_WRITES = _REPLACES | _ADD | 0x40000000
_ALLOWING = (0, 9)  # The kinds of entry that allow: always, or on a condition.
_DACL = win32security.DACL_SECURITY_INFORMATION


class Grant(NamedTuple):
    sid: str
    rights: int
    inheritance: int = 0


class Security(NamedTuple):
    owner: str
    grants: list[Grant]
    is_protected: bool = False  # It inherits nothing.


class _Entry(NamedTuple):
    kind: int
    flags: int
    body: bytes


# What a folder of a shared node allows besides administrators.
PASSABLE = [Grant(_SIGNED_IN, _READ)]
FILES_READABLE = [Grant(_SIGNED_IN, _READ, _FOR_FILES | _ONE_LEVEL)]
ALL_READABLE = [Grant(_SIGNED_IN, _READ, _FOR_ALL)]


def for_account(sid: str) -> list[Grant]:
    """It can do anything inside, but cannot move the folder itself or open it to others."""
    return [Grant(sid, _READ | _ADD | _DELETE_CHILD), Grant(sid, _FULL, _FOR_ALL | _NOT_FOR_ITSELF)]


def security_of(path: Path) -> Security:
    with as_os_errors(path):
        found = win32security.GetFileSecurity(
            os.fspath(path), _DACL | win32security.OWNER_SECURITY_INFORMATION
        )
    entries = _entries(found)
    owner, text = found.GetSecurityDescriptorOwner(), win32security.ConvertSidToStringSid
    grants = [Grant(_EVERYONE, _FULL)]  # Where there is no list, as on FAT.
    if entries is not None:
        grants = [_grant(each) for each in entries if each.kind in _ALLOWING]
    is_protected = bool(found.GetSecurityDescriptorControl()[0] & win32security.SE_DACL_PROTECTED)
    return Security(_EVERYONE if owner is None else text(owner), grants, is_protected)


def _entries(descriptor: Any) -> list[_Entry] | None:
    """None if it has no list. Read from its bytes, as pywin32 raises an error for a conditional entry."""
    if (entries := descriptor.GetSecurityDescriptorDacl()) is None:
        return None
    data, found = bytes(descriptor), []
    (list_offset,) = struct.unpack_from("<16xI", data)
    offset = list_offset + 8  # Past the list's header.
    for _ in range(entries.GetAceCount()):
        kind, flags, size = struct.unpack_from("<BBH", data, offset)
        found.append(_Entry(kind, flags, data[offset + 4 : offset + size]))
        offset += size
    return found


def _grant(entry: _Entry) -> Grant:
    rights, revision, count, authority = struct.unpack_from("<IBB6s", entry.body)
    numbers = revision, int.from_bytes(authority), *struct.unpack_from(f"<{count}I", entry.body, 12)
    return Grant("-".join(("S", *map(str, numbers))), rights, entry.flags)


def create_private(folder: Path) -> None:
    """Makes a folder for this account, SYSTEM and administrators.

    The account is named, so that it can use what it made while elevated. That is left out in a folder of
    administrators alone, such as the service's. On a share the owner may be another account than this one.
    """
    sids = [SYSTEM, ADMINISTRATORS, _OWNER_RIGHTS]
    if own_sid() not in sids and not _is_for_administrators(folder.parent):
        sids.append(own_sid())
    _create(folder, [Grant(sid, _FULL, _FOR_ALL) for sid in sids])


def _is_for_administrators(folder: Path) -> bool:
    try:
        return not _meddler(folder, _WRITES)
    except OSError:  # One may be allowed to add to a folder, and not to read its list.
        return False


def copy_own_list(model: Path, path: Path, *, with_own_access: bool = False) -> None:
    """Gives `path` the access list of `model`, unless that only has what it inherits.

    `with_own_access` is for what this account must be able to delete, whatever that list says.
    """
    with as_os_errors(model):
        found = win32security.GetFileSecurity(os.fspath(model), _DACL)
    if (entries := _entries(found)) is None:
        return
    is_protected = found.GetSecurityDescriptorControl()[0] & win32security.SE_DACL_PROTECTED
    if not is_protected and all(each.flags & _INHERITED for each in entries):
        return
    with as_os_errors(path):
        win32security.SetFileSecurity(
            os.fspath(path), _DACL, _with_own_access(found) if with_own_access else found
        )


def _with_own_access(descriptor: Any) -> Any:
    """The new entry is not inherited. It comes first, and so before any that denies."""
    revision = win32security.SDDL_REVISION_1
    text = win32security.ConvertSecurityDescriptorToStringSecurityDescriptor(descriptor, revision, _DACL)
    flags, opening, entries = text.partition("(")
    return descriptor_from(f"{flags}(A;;FA;;;{own_sid()}){opening}{entries}")


def keep_private(place: Path) -> list[Path]:
    """Leaves it and its files to this account, SYSTEM and administrators. Gives those that were not."""
    exposed = exposed_in(place)
    for path in exposed:
        _set_grants(path, [Grant(sid, _FULL, _FOR_ALL * path.is_dir()) for sid in trusted_sids()])
    return exposed


def exposed_in(place: Path) -> list[Path]:
    trusted = {*trusted_sids(), _OWNER_RIGHTS}
    paths = [place, *place.iterdir()] if place.is_dir() else [place] * place.exists()
    return [path for path in paths if any(each.sid not in trusted for each in security_of(path).grants)]


def all_may_read(path: Path) -> bool:
    return not _holders(security_of(path), _READS).isdisjoint((_EVERYONE, _SIGNED_IN, _USERS))


def way_to_change(path: Path) -> str:
    """How somebody who is no administrator could change it, or put another in its place. Empty if none."""
    return _meddler(path, _WRITES) or way_to_replace(path)


def way_to_replace(path: Path) -> str:
    parents = dict.fromkeys((*path.parents, *path.resolve().parents))
    ways = (_meddler(each, _REPLACES & ~_DELETE if each == each.parent else _REPLACES) for each in parents)
    return next(filter(None, ways), "")


def take_charge(folder: Path, others: list[Grant], *, holds_users_files: bool = False) -> None:
    """Makes a folder, or takes one that only administrators have touched, and sets who else may use it."""
    grants = [Grant(SYSTEM, _FULL, _FOR_ALL), Grant(ADMINISTRATORS, _FULL, _FOR_ALL), *others]
    if not folder.parent.exists():
        take_charge(folder.parent, PASSABLE)
    _refuse(folder, way_to_replace(folder))
    if not os.path.lexists(folder):
        _create(folder, grants)
        return
    _refuse(folder, "it is a whole drive" if folder == folder.parent else "")
    now = security_of(folder)
    was_guarded = now.grants == grants and now.is_protected
    _refuse(folder, _planted(folder, 0, is_deep=not (holds_users_files or was_guarded)))
    if not was_guarded:
        _set_grants(folder, grants)
    if not holds_users_files:  # Again, now that nobody can add to it.
        _refuse(
            folder, _planted(folder, _WRITES, is_deep=True, skips_links=was_guarded and others == PASSABLE)
        )


def _create(folder: Path, grants: list[Grant]) -> None:
    attributes = attributes_from(_as_text(grants))
    with as_os_errors(folder):  # Never open to others, even for a moment.
        win32file.CreateDirectory(os.fspath(folder), attributes)


def _planted(path: Path, rights: int, *, is_deep: bool, skips_links: bool = False) -> str:
    """A folder with a list of its own is left for whoever uses it to take charge of.

    A job can turn its own folder into a link. That must stop its owner's jobs only, hence `skips_links`.
    """
    try:
        if is_link(os.fspath(path)):
            return f"{path} is a link"
        if way := _meddler(path, rights):
            return way
        for each in path.iterdir() if is_deep and path.is_dir() else ():
            if skips_links and is_link(os.fspath(each)):
                continue
            is_apart = each.is_dir() and security_of(each).is_protected
            if way := _planted(each, 0 if is_apart else rights, is_deep=not is_apart):
                return way
    except FileNotFoundError:  # As a log that has just been rotated.
        pass
    return ""


def _refuse(folder: Path, way: str) -> None:
    if way:
        raise PermissionError(errno.EACCES, f"it cannot be trusted, because {way}", os.fspath(folder))


def _meddler(path: Path, rights: int) -> str:
    security = security_of(path)
    if security.owner not in ADMINISTRATIVE:
        return f"{path} belongs to {account_name(security.owner)}"
    others = sorted(_holders(security, rights) - ADMINISTRATIVE - {_OWNER_RIGHTS})
    return f"{account_name(others[0])} can change {path}" if others else ""


def _holders(security: Security, rights: int) -> set[str]:
    return {
        each.sid
        for each in security.grants
        if each.rights & rights and not each.inheritance & _NOT_FOR_ITSELF
    }


def _as_text(grants: list[Grant]) -> str:
    def flags(grant: Grant) -> str:
        return "".join(
            name for bit, name in enumerate(("OI", "CI", "NP", "IO")) if grant.inheritance >> bit & 1
        )

    return "D:P" + "".join(f"(A;{flags(each)};{each.rights:#x};;;{each.sid})" for each in grants)


def _set_grants(path: Path, grants: list[Grant]) -> None:
    parts = _DACL | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    allowed = descriptor_from(_as_text(grants)).GetSecurityDescriptorDacl()
    nothing: Any = None
    with as_os_errors(path):
        win32security.SetNamedSecurityInfo(
            os.fspath(path), win32security.SE_FILE_OBJECT, parts, nothing, nothing, allowed, nothing
        )
