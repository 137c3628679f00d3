"""The sending side of a transfer."""

import errno
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..errors import ProtocolError
from ..host import file_server_of, is_link, long_path, mode_to_send
from ..wire.codec import encode
from .cache_offers import SMALLEST_OFFER_BYTES, Digest, OfferKeys
from .disk import Disk, DiskOf, directly
from .item_stream import ItemStream, keep_buffers
from .open_files import wait_for_turn
from .problems import MAX_DEPTH, Problem, note_problem

CHUNK_BYTES = 256 * 1024
USUAL_UMASK = 0o022
_OPENING_BYTES = 4
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_MOST_NS = 2**63 - 1
_NO_BYTES = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # Halves of characters, which Windows lets into names.


class Source(NamedTuple):
    """A file or folder to send, and its name at the other end."""

    path: str
    name: str  # Empty to send a folder's contents without the folder.
    label: str  # What the user called it, for messages.
    folder_modes: tuple[int, ...] = ()  # Of the folders in its name, the outermost first, if they are known.


@dataclass
class Sent:
    """What a transfer sent, and what it could not read."""

    byte_count: int = 0
    problems: list[Problem] = field(default_factory=list)
    file_count: int = 0


async def send_files(
    stream: ItemStream,
    sources: Iterable[Source],
    *,
    confine: str | None = None,
    later_by_s: int = 0,
    umask: int | None = None,
    keys: OfferKeys | None = None,
    disk_of: DiskOf = directly,
) -> Sent:
    """Sends files and folders. One that cannot be read is reported, and the rest still go.

    With `confine` (a path without links), nothing is read from outside that folder.
    `later_by_s` is added to the files' times. With `keys`, large files are offered first.
    `umask` gives the mode of a folder that is known only from a name.
    `disk_of` is given each path, and says how to read it.
    """
    sender = _Sender(stream, confine, later_by_s, keys, disk_of)
    announced: set[str] = set()
    implied_mode = 0o777 & ~(USUAL_UMASK if umask is None else umask)
    for path, name, label, folder_modes in sources:
        parts = name.split("/")
        for length in range(1, len(parts)):
            if (folder := "/".join(parts[:length])) not in announced:
                announced.add(folder)
                mode = folder_modes[length - 1] if folder_modes else implied_mode
                await stream.send(["folder", folder, mode])
        await sender.send(long_path(path), name, label, ())
    await stream.send(["end", [encode(problem) for problem in sender.sent.problems]])
    return sender.sent


def real_path(path: str) -> str:
    """Gives the path without links, and in the form that may be of any length."""
    return long_path(os.path.realpath(long_path(path)))


def leads_to_another_server(path: str, folder: str) -> bool:
    """Whether a look at the path might hang on a file server that the folder is not on."""
    server = file_server_of(path)
    return server is not None and server != file_server_of(folder)


def is_within(path: str, folder: str) -> bool:
    """Whether a path, with its links followed, is inside `folder`."""
    if leads_to_another_server(path, folder):
        return False
    if _is_plainly_within(path, folder):
        return True
    inner, outer = (
        os.path.normcase(each).rstrip(os.sep) + os.sep for each in (real_path(path), long_path(folder))
    )
    return inner.startswith(outer)


def _is_plainly_within(path: str, folder: str) -> bool:
    """Whether it is spelled as being in the folder, with no link from there down. That takes fewer looks."""
    below = path.removeprefix(folder + os.sep)
    if os.altsep or below == path or is_link(folder):  # Windows has other ways to spell a path.
        return False
    for name in below.split(os.sep):
        folder += os.sep + name
        if name == os.pardir or is_link(folder):
            return False
    return True


def _look(path: str) -> tuple[os.stat_result, bytes | None]:
    """Gives a path's status, and its contents too if it is a file of one chunk. Blocks."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > CHUNK_BYTES:
        return status, None
    descriptor = os.open(path, _READING)
    try:
        data = b""
        while len(data) < status.st_size and (more := os.read(descriptor, status.st_size - len(data))):
            data += more
        return status, data
    finally:
        os.close(descriptor)


class _OpenFile:
    """A large file that is being read. Its methods block."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None

    def read(self, offset: int, count: int) -> bytes:
        descriptor = self._opened()
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count) if count else b""

    def status(self) -> os.stat_result:
        return os.fstat(self._opened())

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _opened(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self.path, _READING)
        return self._descriptor


class _Sender:
    def __init__(
        self,
        stream: ItemStream,
        confine: str | None,
        later_by_s: int,
        keys: OfferKeys | None,
        disk_of: DiskOf,
    ) -> None:
        self.sent = Sent()
        self._disk_of = disk_of
        self._stream, self._confine, self._later_by_s, self._keys = stream, confine, later_by_s, keys

    async def send(self, path: str, name: str, label: str, ancestors: tuple[tuple[int, int], ...]) -> None:
        """Sends a file, or a folder and all in it. `ancestors` are the folders above, to detect a loop."""
        try:
            # Below a source that is inside the folder, only a link can lead out.
            if self._confine and (not ancestors or is_link(path)) and not is_within(path, self._confine):
                raise OSError(errno.EPERM, "it leads outside the job's folder")
            if not name.isascii() and _NO_BYTES.search(name):
                raise OSError(errno.EINVAL, "its name is not valid text")
            disk = self._disk_of(path)
            status, data = await disk.run(partial(_look, path))
            if stat.S_ISREG(status.st_mode) and name:
                if data is None:
                    await self._send_large_file(disk, path, name, status)
                else:
                    self.sent.byte_count += len(data)
                    await self._stream.send([*self._header(name, status, data), data, False])
                self.sent.file_count += 1
            elif stat.S_ISDIR(status.st_mode):
                identity = (status.st_dev, status.st_ino)
                if (status.st_ino and identity in ancestors) or len(ancestors) >= MAX_DEPTH:
                    raise OSError(
                        errno.ELOOP, f"it links back to its own folder, or is over {MAX_DEPTH} folders deep"
                    )
                children = sorted(await disk.run(partial(os.listdir, path)))
                if name:
                    await self._stream.send(["folder", name, mode_to_send(status)])
                path = os.path.join(path, "")
                name = name and f"{name}/"
                within = f"{label.rstrip('/')}/"
                for child in children:
                    await self.send(path + child, name + child, within + child, (*ancestors, identity))
            elif not ancestors:  # Sockets and pipes inside a folder hold no data, and are passed over.
                raise OSError(
                    errno.EINVAL, "it is neither a file nor a folder" if name else "it is no folder"
                )
        except OSError as error:
            note_problem(self.sent.problems, label, error)

    async def _send_large_file(self, disk: Disk, path: str, name: str, status: os.stat_result) -> None:
        end_turn = await wait_for_turn("send")
        file = _OpenFile(path)
        try:
            if self._keys and status.st_size >= SMALLEST_OFFER_BYTES:
                if await self._offer(self._keys, disk, file, name):
                    return
                # Also if it has changed under the transfer: the receiver then has parts of two versions.
                await disk.run(file.close)  # Another file may have taken its name.
                status = await disk.run(file.status)
            await self._send_contents(disk, file, name, status)
        finally:
            disk.run_later(file.close)
            if end_turn:
                end_turn()

    async def _offer(self, keys: OfferKeys, disk: Disk, file: _OpenFile, name: str) -> bool:
        """Offers a file by its key, and sends it if it is needed. Gives whether the receiver has it now."""
        status = await disk.run(file.status)
        if (key := await keys.to_offer(file.path, status.st_size)) is None:
            return False
        mode = mode_to_send(status, await disk.run(partial(file.read, 0, _OPENING_BYTES)))
        await self._stream.send(["offer", name, mode, self._mtime_ns(status), status.st_size, key])
        if type(is_needed := await self._stream.receive()) is not bool:
            raise ProtocolError("the answer to the offer of a file is malformed")
        if not is_needed:
            return True
        digest = keys.digest()
        try:
            await self._send_contents(disk, file, name, status, digest)
        except OSError:
            await self._stream.send(["vouch", False])
            raise
        is_unchanged = digest.key() == key
        await self._stream.send(["vouch", is_unchanged])
        return is_unchanged

    async def _send_contents(
        self, disk: Disk, file: _OpenFile, name: str, status: os.stat_result, digest: Digest | None = None
    ) -> None:
        header: list[object] = []
        # The size is fixed now, so that a file that keeps growing cannot make the transfer endless.
        remaining = status.st_size
        more = True
        keep_buffers()
        while more:
            try:
                offset = status.st_size - remaining
                data = await disk.run(partial(file.read, offset, min(remaining, CHUNK_BYTES)))
            except OSError:
                if header:
                    await self._stream.send(["drop"])
                raise
            if digest:
                digest.update(data)
            remaining -= len(data)
            self.sent.byte_count += len(data)
            more = bool(data and remaining)
            header = header or self._header(name, status, data)
            await self._stream.send([*header, data, more])
            header = ["data"]

    def _header(self, name: str, status: os.stat_result, opening: bytes) -> list[object]:
        return ["file", name, mode_to_send(status, opening), self._mtime_ns(status)]

    def _mtime_ns(self, status: os.stat_result) -> int:
        return max(-_MOST_NS, min(status.st_mtime_ns + self._later_by_s * 10**9, _MOST_NS))
