"""The receiving side of a transfer."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ..errors import ProtocolError
from ..host import create_folder, long_path, mode_to_keep, set_mode, start_writing, unless_refused
from ..wire.codec import decode
from .cache_offers import Cache, Follow
from .disk import Disk, DiskOf, directly
from .item_stream import ItemStream, keep_buffers
from .modes import Destination, Mode, Modes
from .open_files import wait_for_turn
from .problems import MAX_DEPTH, MAX_PROBLEMS, Problem, note_problem
from .spare_files import SpareFiles

# Gives the path for a name's parts, inside a folder that holds no links. May raise OSError to refuse it,
# as it must for a name that this system cannot hold.
Place = Callable[[list[str]], str]

_WRITE_BEHIND_BYTES = 8 * 1024 * 1024  # The disk works meanwhile, so the final sync finds little to do.
_UNTIL_KNOWN = Mode(0o600)
_NO_SPARES = SpareFiles({})
_NO_NAMES = frozenset({"", ".", ".."})
_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)  # O_EXCL follows no link.


@dataclass
class Received:
    """What a transfer wrote, and what failed at either end."""

    byte_count: int = 0
    paths: list[str] = field(default_factory=list)  # In the form of `long_path`.
    unsent: list[Problem] = field(default_factory=list)  # What the sender could not read.
    unwritten: list[Problem] = field(default_factory=list)
    file_count: int = 0


async def receive_files(
    stream: ItemStream,
    place: Place,
    *,
    later_by_s: int = 0,
    umask: int = 0,
    destination: Destination | None = None,
    cache: Cache | None = None,
    spares: SpareFiles | None = None,
    is_to_be_synced: bool = False,
    disk_of: DiskOf = directly,
) -> Received:
    """Receives files and folders, and writes each where `place` says.

    `later_by_s` is added to the files' times, and `umask` is taken from their modes.
    With a `destination`, the modes are fitted to it, and give way to their folder's default ACL.
    Only with a `cache` may files be offered. Small files are written over `spares`, if any are left.
    `disk_of` is given a file's name, and says how to call `place` for it and to write it.
    """
    modes, spares = Modes(destination), spares or _NO_SPARES
    receiver = _Receiver(stream, place, later_by_s * 10**9, is_to_be_synced, disk_of, modes, spares)
    while True:
        match await stream.receive():
            case ["file", str(name), int(mode), int(mtime_ns), bytes(data), bool(more)]:
                await receiver.take_file(name, mode & ~umask, mtime_ns, data, more)
            case ["folder", str(name), int(mode)]:
                spares.clear()
                await receiver.make_folder(name, mode & ~umask)
            case ["offer", str(name), int(mode), int(mtime_ns), int(size), bytes(key)] if cache:
                spares.clear()
                await receiver.take_offer(cache, name, mode & ~umask, mtime_ns, size, key)
            case ["data" | "drop", *_]:
                pass  # The rest of a file that could not be written.
            case ["end", list(problems)]:
                spares.clear()
                receiver.received.unsent = [decode(Problem, problem) for problem in problems[:MAX_PROBLEMS]]
                return receiver.received
            case _:
                raise ProtocolError("a file transfer is malformed")


async def skip_files(stream: ItemStream) -> None:
    """Reads a transfer to its end, and keeps nothing."""
    while True:
        match await stream.receive():
            case ["offer", *_]:
                await stream.send(False)
            case ["end", *_]:
                return


def split_name(name: str) -> list[str]:
    """Splits a received name into its parts. Raises ProtocolError if it could lead out of its folder."""
    parts = name.split("/")
    try:
        is_valid = b"\0" not in name.encode("utf-8", "surrogateescape")
    except UnicodeError:
        is_valid = False
    if not is_valid or len(parts) > MAX_DEPTH + 1 or not _NO_NAMES.isdisjoint(parts):
        raise ProtocolError(f"the transferred name {name!r:.200} could leave its folder")
    return parts


def create(path: str, mode: int = 0o600) -> int:
    """Creates a file without following a link, and gives its descriptor."""
    try:
        return os.open(path, _CREATING, mode)
    except FileExistsError:  # Of two files with one name the later wins, as in HTCondor.
        os.unlink(path)
        return os.open(path, _CREATING, mode)


class _NewFile:
    """A file that is being written. Its methods block."""

    def __init__(self, is_to_be_synced: bool, modes: Modes, spares: SpareFiles) -> None:
        self.path = ""
        self.size = 0
        self._is_to_be_synced = is_to_be_synced
        self._modes, self._spares = modes, spares
        self._is_spare = False
        self._mode = _UNTIL_KNOWN
        self._flushed = 0
        self._descriptor: int | None = None

    def begin(self, place: Place, parts: list[str], mode: int, data: bytes) -> None:
        self.path = long_path(place(parts))
        self._mode = self._modes.of_file(self.path, mode)
        self._descriptor = self._spares.take(self.path, self._mode.bits, len(data))
        self._is_spare = self._descriptor is not None
        if not self._is_spare:
            # With its mode from the start, as some file systems take none later.
            self._descriptor = create(self.path, self._mode.bits | 0o600)
        self.write(data)

    def write_whole(self, place: Place, parts: list[str], mode: int, data: bytes, mtime_ns: int) -> None:
        self.begin(place, parts, mode, data)
        self.finish(mtime_ns)

    def write(self, data: bytes) -> None:
        assert self._descriptor is not None
        while data:
            written = os.write(self._descriptor, data)
            self.size += written
            data = data[written:]
        if self._is_to_be_synced and self.size - self._flushed >= _WRITE_BEHIND_BYTES:
            start_writing(self._descriptor, self._flushed, self.size - self._flushed)
            self._flushed = self.size

    def finish(self, mtime_ns: int) -> None:
        self.close()
        if not self._is_spare:
            self._modes.complete(self.path, self._mode)
        _set_time(self.path, mtime_ns)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def discard(self) -> None:
        """Deletes the file, as half of one must never be taken for the whole."""
        with contextlib.suppress(OSError):
            self.close()
        if self.path:
            os.unlink(self.path)


def _set_time(path: str, mtime_ns: int) -> None:
    with unless_refused():
        os.utime(path, ns=(mtime_ns, mtime_ns))


def _make_folder(place: Place, parts: list[str], sent: int, modes: Modes) -> str:
    path = long_path(place(parts))
    mode = modes.of_folder(path, sent)
    with contextlib.suppress(FileExistsError):
        create_folder(path, mode.bits)
    set_mode(path, mode.bits, among=mode.exact)
    return path


class _Receiver:
    def __init__(
        self,
        stream: ItemStream,
        place: Place,
        later_by_ns: int,
        is_to_be_synced: bool,
        disk_of: DiskOf,
        modes: Modes,
        spares: SpareFiles,
    ) -> None:
        self.received = Received()
        self._is_to_be_synced = is_to_be_synced
        self._stream, self._place, self._later_by_ns = stream, place, later_by_ns
        self._disk_of, self._modes, self._spares = disk_of, modes, spares

    async def make_folder(self, name: str, mode: int) -> None:
        make = partial(_make_folder, self._place, split_name(name), mode, self._modes)
        try:
            self.received.paths.append(await self._disk_of(name).run(make))
        except OSError as error:
            note_problem(self.received.unwritten, name, error)

    async def take_file(
        self, name: str, mode: int, mtime_ns: int, data: bytes, more: bool, follow: Follow | None = None
    ) -> bool:
        """Writes a file, given its first chunk. Gives whether all of it is written."""
        parts = split_name(name)
        disk = self._disk_of(name)
        file = _NewFile(self._is_to_be_synced, self._modes, self._spares)
        mtime_ns += self._later_by_ns
        is_whole = True
        end_turn = await wait_for_turn("receive") if more else None
        try:
            if more:
                await disk.run(partial(file.begin, self._place, parts, mode, data))
                if is_whole := await self._take_rest(disk, file, name, follow):
                    await disk.run(partial(file.finish, mtime_ns))
            else:  # On a file server, each `run` is a trip to a thread.
                await disk.run(partial(file.write_whole, self._place, parts, mode, data, mtime_ns))
            if is_whole:
                self.received.paths.append(file.path)
                self.received.file_count += 1
                return True
        except OSError as error:
            note_problem(self.received.unwritten, name, error)
        except BaseException:
            disk.run_later(file.close)
            raise
        finally:
            self.received.byte_count += file.size
            if end_turn:
                end_turn()
        disk.run_later(file.discard)
        return False

    async def take_offer(
        self, cache: Cache, name: str, mode: int, mtime_ns: int, size: int, key: bytes
    ) -> None:
        """Provides an offered file from the cache, or else asks for it."""
        is_answered = False

        async def fetch(follow: Follow | None) -> bool:
            nonlocal is_answered
            is_answered = True
            is_written = False
            before = self.received.byte_count
            await self._stream.send(True)
            while True:
                match await self._stream.receive():
                    case ["file", sent, int(mode), int(mtime_ns), bytes(data), bool(more)] if sent == name:
                        is_written = await self.take_file(name, mode, mtime_ns, data, more, follow)
                    case ["data" | "drop", *_]:
                        pass
                    case ["vouch", bool(is_unchanged)]:
                        return is_written and is_unchanged and self.received.byte_count - before == size
                    case _:
                        raise ProtocolError(f"the transfer of {name!r:.200} is malformed")

        try:
            path = long_path(self._place(split_name(name)))
            if await cache.provide(key, size, path, fetch):
                set_mode(path, mode_to_keep(mode))
                _set_time(path, mtime_ns + self._later_by_ns)
                self.received.paths.append(path)
        except OSError as error:
            note_problem(self.received.unwritten, name, error)
        if not is_answered:
            await self._stream.send(False)

    async def _take_rest(self, disk: Disk, file: _NewFile, name: str, follow: Follow | None) -> bool:
        """Writes a file's further chunks. Gives False if the sender drops it."""
        keep_buffers()
        while True:
            match await self._stream.receive():
                case ["data", bytes(data), bool(more)]:
                    await disk.run(partial(file.write, data))
                    if follow:
                        follow(file.size)
                    if not more:
                        return True
                case ["drop"]:
                    return False
                case _:
                    raise ProtocolError(f"the transfer of {name!r:.200} is malformed")
