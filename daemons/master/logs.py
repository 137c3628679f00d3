"""Reads this node's logs for commands.

`pycondor story` gets the lines about one job, and `pycondor logs` the end of one log and what is added to it.
"""

import asyncio
import contextlib
import errno
import os
import re
import stat
import time
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ...classad.privacy import public_text
from ...protocol.commands.inquiries import LogEntries, LogEntry, SearchLogs
from ...protocol.commands.master import LOG_FILES, MOST_LOG_LINES, USERS_LOGS, ReadLog
from ...protocol.errors import Cause, Refused
from ...protocol.host import is_link, open_promptly
from ...protocol.rpc.connection import Incoming
from ...protocol.wire.command import Done
from ..core.runtime.context import Context

_WITH_JOBS = ("schedd", "shadow", "startd", "starter", "local-starter")
_DAEMONS = {LOG_FILES[each]: each.removeprefix("local-") for each in _WITH_JOBS}
_FILE = re.compile(rf"({'|'.join(_DAEMONS)})(\..*)?")
_ENTRY = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(\.\d{3}) (.*)")
_ATTEMPT = re.compile(r"\d+\.\d+-\d+-[0-9a-f]{6}")
_MOST_ENTRIES, _MOST_ATTEMPTS, _LONGEST_ENTRY = 2000, 200, 1000
_MOST_SEARCHED_BYTES = 256 * 2**20  # Of a file that a user can write.
_MOST_TAIL_BYTES = 32 * 2**20
_BLOCK_BYTES = 256 * 1024
_MOST_ROTATED = 1000
_LONGEST_LINE = 8192
_LINES_PER_ITEM = 64
_MOST_USERS_SHOWN = 50
_POLL_S = 0.2


async def search_logs(context: Context, request: SearchLogs, call: Incoming) -> LogEntries:
    if len(request.attempts) > _MOST_ATTEMPTS or not all(map(_ATTEMPT.fullmatch, request.attempts)):
        raise Refused(Cause.INVALID, f"name at most {_MOST_ATTEMPTS} attempts, as the schedd's log has them")
    entries = await context.world.offload(partial(_search, Path(context.launch.log.folder), request))
    return LogEntries(sorted(entries, key=lambda each: each.time)[-_MOST_ENTRIES:], context.world.now())


def _search(folder: Path, request: SearchLogs) -> list[LogEntry]:
    entries = []
    for path in (*folder.glob("*Log*"), *folder.glob("users/*/*Log*")):
        if not (name := _FILE.fullmatch(path.name)):
            continue
        daemon, words = _DAEMONS[name[1]], list(map(re.escape, request.attempts))
        if request.job and daemon == "schedd":
            words += [rf"Job {re.escape(str(request.job))}\b", f"Cluster {request.job.cluster}: "]
        for line in _lines(_read(path), "|".join(words), daemon == "startd") if words else ():
            if entry := _ENTRY.match(line):
                seconds = time.mktime(time.strptime(entry[1], "%Y-%m-%d %H:%M:%S")) + float(entry[2])
                text = public_text(entry[3])  # An earlier version may have written it.
                entries.append(LogEntry(seconds, daemon, text[:_LONGEST_ENTRY].rstrip("\r")))
    return entries


def _open_plain(path: Path) -> BinaryIO:
    """Opens a log, but no link: a user owns their logs' folder, and could link to a private file."""
    named, is_users = path.lstat(), path.parent.parent.name == "users"
    is_linked = is_link(str(path)) or (is_users and (named.st_nlink > 1 or is_link(str(path.parent))))
    if stat.S_ISREG(named.st_mode) and not is_linked:
        file = open(path, "rb", buffering=0, opener=open_promptly)  # noqa: SIM115
        if os.path.samestat(os.fstat(file.fileno()), named):
            return file
        file.close()
        raise FileNotFoundError(errno.ENOENT, "it was being replaced")
    raise OSError(errno.EINVAL, "it is not a plain file")


def _read(path: Path) -> str:
    with contextlib.suppress(OSError), _open_plain(path) as file:
        end = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, end - _MOST_SEARCHED_BYTES))
        return file.read(end - start).decode("utf-8", "replace")
    return ""


def _lines(log: str, pattern: str, follows_slot: bool) -> Iterator[str]:
    """Yields the lines that match. A startd names the attempt once, so its slot is followed from there."""
    for found in re.finditer(f"(?:{pattern}).*", log):
        yield (line := log[log.rfind("\n", 0, found.start()) + 1 : found.end()])
        if follows_slot and (slot := re.search(r" (\S+): busy with attempt", line)):
            for later in re.compile(rf" {re.escape(slot[1])}: (.*)").finditer(log, found.end()):
                if later[1].startswith("busy with"):
                    break
                if not re.search(pattern, later[1]):
                    yield log[log.rfind("\n", 0, later.start()) + 1 : later.end()]
                if later[1].startswith("free again"):
                    break


async def read_log(context: Context, request: ReadLog, call: Incoming) -> Done:
    if request.daemon not in LOG_FILES or not 0 <= request.lines <= MOST_LOG_LINES:
        raise Refused(
            Cause.INVALID, f"name one of {', '.join(LOG_FILES)}, and {MOST_LOG_LINES} lines at most."
        )
    offload, path = context.world.offload, Path(context.launch.log.folder)
    try:
        path = await offload(partial(_find, path, request))
        with contextlib.closing(_LogReader(path)) as reader:
            lines = await offload(partial(reader.last_lines, request.lines))
            while True:
                for start in range(0, len(lines), _LINES_PER_ITEM):
                    await call.send(list(map(_as_text, lines[start : start + _LINES_PER_ITEM])))
                if not request.follow:
                    return Done()
                if not lines:
                    await asyncio.sleep(_POLL_S)
                lines = await offload(reader.new_lines)
    except OSError as error:
        raise Refused(Cause.INVALID, f"{path} cannot be read: {error.strerror}.") from None


def _as_text(line: bytes) -> str:
    text = line[:_LONGEST_LINE].decode("utf-8", "backslashreplace").removesuffix("\r")
    return text + "..." * (len(line) > _LONGEST_LINE)


def _find(folder: Path, request: ReadLog) -> Path:
    """Finds the log that is asked for. No name from the caller becomes part of a path."""
    daemon, name = request.daemon, LOG_FILES[request.daemon]
    if daemon not in USERS_LOGS:
        if not os.path.lexists(folder / name):
            raise Refused(
                Cause.UNKNOWN, f"there is no {name} in {folder}, so no {daemon} has run on this node."
            )
        return folder / name
    paths = {*folder.glob(f"{name}.*"), *folder.glob(f"users/*/{name}.*")}
    current = [path for path in paths if not (path.suffix[1:].isdigit() and path.with_suffix("") in paths)]
    # Anyone can name a file in their own folder after somebody else.
    current.sort(key=lambda path: (path.name == f"{name}.{path.parent.name}", path))
    logs = {path.name.removeprefix(f"{name}."): path for path in current}
    wanted = re.sub(r"[^\w.@-]", "_", request.user, flags=re.ASCII)
    if wanted in logs:
        return logs[wanted]
    fitting = [user for user in logs if wanted in ("", user.partition("@")[0])]
    if len(fitting) == 1:
        return logs[fitting[0]]
    if not logs:
        raise Refused(Cause.UNKNOWN, f"no {daemon} has run on this node.")
    users = ", ".join(sorted(logs)[:_MOST_USERS_SHOWN])
    raise Refused(Cause.UNKNOWN, f"each user has a {daemon} of their own. Name one of these users: {users}.")


class _LogReader:
    """Reads whole lines of a log, through its rotations. Its methods block."""

    def __init__(self, path: Path) -> None:
        self._path, self._rest = path, b""
        self._file: BinaryIO | None = None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def last_lines(self, count: int) -> list[bytes]:
        self._file = file = _open_plain(self._path)
        end, blocks, breaks, size = file.seek(0, os.SEEK_END), [], 0, 0
        with contextlib.closing(self._backwards(file, end)) as backwards:
            for block in backwards:
                blocks.append(block)
                breaks, size = breaks + block.count(b"\n"), size + len(block)
                if breaks > count or size >= _MOST_TAIL_BYTES:
                    break
        file.seek(end)
        *lines, rest = b"".join(reversed(blocks)).rsplit(b"\n", count + 1)
        self._rest = rest[: _LONGEST_LINE + 1]
        is_cut = len(lines) > count or size >= _MOST_TAIL_BYTES
        return lines[1:] if is_cut else lines

    def new_lines(self) -> list[bytes]:
        assert self._file
        # Asked before the read, or the last lines of a file that is then rotated would be missed.
        was_rotated = self._was_rotated(self._file)
        if os.fstat(self._file.fileno()).st_size < self._file.tell():
            self._file.seek(0)
        data = self._file.read(_BLOCK_BYTES)
        if not data and was_rotated:
            with contextlib.suppress(FileNotFoundError):
                full, self._file = self._file, _open_plain(self._path)
                full.close()
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[: _LONGEST_LINE + 1]
        return lines

    def _was_rotated(self, file: BinaryIO) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return not os.path.samestat(os.fstat(file.fileno()), self._path.lstat())
        return False

    def _backwards(self, file: BinaryIO, end: int) -> Generator[bytes, None, None]:
        """Yields blocks from the end of the log backwards, and on into the rotated logs."""
        yield from _blocks_before(file, end)
        with contextlib.suppress(OSError):
            for age in range(1, _MOST_ROTATED + 1):
                with _open_plain(Path(f"{self._path}.{age}")) as older:
                    yield from _blocks_before(older, older.seek(0, os.SEEK_END))


def _blocks_before(file: BinaryIO, end: int) -> Iterator[bytes]:
    while end:
        start = file.seek(max(0, end - _BLOCK_BYTES))
        yield file.read(end - start)
        end = start
