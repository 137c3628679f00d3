"""The files of a standard job's checkpoint: CRIU's images, and the sandbox.

An image is two magic numbers, and then protocol buffers, each after its length. The field numbers are from
CRIU's core.proto and creds.proto. The protobuf package would need those compiled, to drop one field.

A restored process must find its whole sandbox, with its links, pipes, empty folders and modes. A transfer
carries only plain files. So those travel under numbers, and a list says what is where.
"""

import os
import re
import stat
import struct
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ....protocol.transfer import Source

CREDENTIALS = (5, 10)  # core_entry.thread_core.creds
_GROUPS = 14
_HEADER = struct.Struct("=8sI")
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_ERROR = re.compile(r"Error \(([^)]*)\): (.*)")
_HARMLESS = re.compile(r"net: Unexpected error|RLIMIT_NOFILE for self")  # CRIU says these and goes on.


def forget_groups(image: Path) -> None:
    """The job then keeps those that its account has here. CRIU would fail to set any others."""

    def without_groups(credentials: bytes) -> bytes:
        return b"".join(whole for number, whole, _ in fields(credentials) if number != _GROUPS)

    for core in image.glob("core-*.img"):
        core.write_bytes(edited_core(core.read_bytes(), without_groups))


def edited_core(data: bytes, edit_credentials: Callable[[bytes], bytes]) -> bytes:
    """Raises ValueError."""
    if len(data) < _HEADER.size:
        raise ValueError("the image is cut short")
    message = _edited(data[_HEADER.size :], CREDENTIALS, edit_credentials)
    return _HEADER.pack(data[:8], len(message)) + message


def fields(message: bytes) -> Iterator[tuple[int, bytes, bytes | None]]:
    """Each one's number, all of its bytes, and its contents if it has a length. Raises ValueError."""
    at = 0
    while at < len(message):
        start, contents = at, None
        key, at = _varint(message, at)
        if key & 7 == _VARINT:
            at = _varint(message, at)[1]
        elif key & 7 == _SIZED:
            size, at = _varint(message, at)
            contents, at = message[at : at + size], at + size
        else:
            at += _FIXED_BYTES.get(key & 7, len(message))
        if at > len(message):
            raise ValueError("a field is cut short")
        yield key >> 3, message[start:at], contents


def failure_in(log: str) -> str:
    """The first errors are the cause, and the later ones its consequences."""
    errors = [text for _, text in _ERROR.findall(log) if not _HARMLESS.search(text)]
    others = [line for line in log.splitlines() if not re.search(r"(Error|Warn) +\(", line)]
    said = " ".join("; ".join(errors[:2] or others[:2]).split())[:400].rstrip(".")
    return f'{"CRIU" if errors else "its launcher"} said "{said}"' if said else "CRIU ended without a word"


def _edited(message: bytes, path: tuple[int, ...], edit: Callable[[bytes], bytes]) -> bytes:
    if not path:
        return edit(message)
    parts = []
    for number, whole, contents in fields(message):
        if number == path[0] and contents is not None:
            contents = _edited(contents, path[1:], edit)
            whole = _as_varint(number << 3 | _SIZED) + _as_varint(len(contents)) + contents
        parts.append(whole)
    return b"".join(parts)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise ValueError("a number is cut short")


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


class SnapshotEntry(NamedTuple):
    path: str
    mode: int  # With its kind.
    link: str  # A symbolic link's target, or the earlier path of a hard link.


def describe(
    sandbox: str, leave_out: Collection[str], sent_in: str
) -> tuple[list[SnapshotEntry], list[Source]]:
    """Raises OSError. Folders come before what they hold."""
    entries, sources, first_paths = list[SnapshotEntry](), list[Source](), dict[int, str]()
    paths = [name for name in sorted(os.listdir(sandbox)) if name not in leave_out]
    for path in paths:
        status, link = os.lstat(real := os.path.join(sandbox, path)), ""
        if stat.S_ISDIR(status.st_mode):
            paths += (f"{path}/{name}" for name in sorted(os.listdir(real)))
        elif stat.S_ISLNK(status.st_mode):
            link = os.readlink(real)
        elif stat.S_ISREG(status.st_mode):
            if not (link := first_paths.get(status.st_ino, "")):
                first_paths[status.st_ino] = path
                sources.append(Source(real, f"{sent_in}/{len(entries)}", path))
        elif not stat.S_ISFIFO(status.st_mode):
            continue  # CRIU binds a socket again.
        entries.append(SnapshotEntry(path, status.st_mode, link))
    return entries, sources


def rebuild(listed: list[tuple[str, int, str]], arrived: Path, sandbox: str) -> None:
    """Raises OSError, or ValueError or TypeError for a list that `describe` did not make."""
    entries, folders, files = [SnapshotEntry(*each) for each in listed], {""}, set[str]()
    for index, (path, mode, link) in enumerate(entries):
        folder, name = os.path.split(path)
        if folder not in folders or name in ("", os.curdir, os.pardir):
            raise ValueError("a path could leave the sandbox")
        if os.path.lexists(real := os.path.join(sandbox, path)):
            raise ValueError("a path is listed twice")
        if stat.S_ISDIR(mode):
            os.mkdir(real, 0o700)
            folders.add(path)
        elif stat.S_ISLNK(mode):
            os.symlink(link, real)
        elif stat.S_ISFIFO(mode):
            os.mkfifo(real)
        elif not link:
            os.rename(arrived / str(index), real)
            files.add(path)
        elif link in files:
            os.link(os.path.join(sandbox, link), real)
        else:
            raise ValueError("a hard link could leave the sandbox")
    for path, mode, _ in reversed(entries):
        if not stat.S_ISLNK(mode):
            os.chmod(os.path.join(sandbox, path), stat.S_IMODE(mode))
