"""What an attempt sends home when it is over, or for a checkpoint."""

import asyncio
import contextlib
import os
import posixpath
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ....classad import ClassAd
from ....config.host import IS_WINDOWS
from ....protocol.commands.attempts import Attach, Exit, Progress
from ....protocol.formats.file_notes import WHOLE_SANDBOX, FileNotes, LeftFile, joined, left_stream
from ....protocol.rpc.connection import Incoming
from ....protocol.timeouts import LONGEST_SENDING_S
from ....protocol.transfer import Source, send_files
from ....protocol.wire.codec import encode
from ...core.jobs.job_files import STDERR, STDOUT, JobFiles
from ...core.platform.world import World
from ...core.runtime.context import wait_for
from .folder import OURS, Sandbox, stream_names
from .output_selection import TEMPORARY, OutputSelector, Selection

T = TypeVar("T")

_STOPPED = "the job was stopped"
_FAILED = "the job failed, with ON_SUCCESS"
_LARGEST_STREAM_BYTES = 64 * 2**20  # After a hold for disk. A larger one may be what filled it.
_SENDING_S = 10.0  # For the streams of a job that has been stopped, with a second more for each of these:
_SLOW_BYTES_PER_S = 2**20


class StageOut:
    """Sends the last report and the files of a job that has run in its sandbox."""

    def __init__(self, world: World, job: ClassAd, files: JobFiles, sandbox: Sandbox, skew_s: int) -> None:
        self.uploaded: set[str] = set()  # The paths of the outputs that have gone to URLs instead.
        self._world, self._job, self._sandbox, self._skew_s = world, job, sandbox, skew_s
        self._files = files
        self._is_stopping = False
        self._delivered = asyncio.Event()
        self._after_hold: Selection | None = None

    def shadow_attached(self, request: Attach) -> None:
        """Takes note of what this shadow is to be sent."""
        self._is_stopping = request.is_stopping
        self._delivered.clear()

    def is_wanted(self, ending: Exit | None) -> bool:
        """Whether the outputs of a job that has exited so are to be sent."""
        return self._files.returns_on_failure or Progress(exit=ending).is_success(self._job)

    async def await_streams(self, progress: Progress) -> None:
        """Gives the streams of a job that has been held or removed time to get home, through any shadow."""
        is_owed = self._is_stopping or (progress.hold and progress.evicted)
        if is_owed and progress.started and not self._delivered.is_set():
            byte_count = sum(_size(stream.path) for stream in self._streams(must_exist=True))
            timeout_s = min(_SENDING_S + byte_count / _SLOW_BYTES_PER_S, LONGEST_SENDING_S)
            await wait_for(self._delivered, timeout_s)

    async def send(self, call: Incoming, request: Attach, progress: Progress) -> None:
        """Sends the last report and then the files, and waits until the shadow has them on disk."""
        is_held_or_removed = request.is_stopping or bool(progress.hold and request.takes_streams)
        progress.has_streams = bool(progress.evicted and progress.started and is_held_or_removed)
        selection = await self._select(request, progress)
        progress.files = joined(selection.notes) if selection else None
        progress.has_umask = not IS_WINDOWS
        await call.send(encode(progress))
        await self._send_files(call, selection)

    async def hold_for_disk(self, *, frees_disk: bool) -> None:
        """Lets only the streams go home, if they are small. `frees_disk` deletes the rest at once."""

        def select() -> Selection:
            left = self._nothing(_STOPPED).notes.left
            kept = []
            for stream in self._streams(must_exist=True):
                if (size := _size(stream.path)) <= _LARGEST_STREAM_BYTES:
                    kept.append(stream)
                else:
                    file = self._files.stdout if stream.name == STDOUT else self._files.stderr
                    left.append(left_stream(file.path, "too large, after a hold for disk", size))
            if frees_disk:
                self._sandbox.remove_all_but([stream.name for stream in kept])
            return Selection(kept, FileNotes(left))

        self._after_hold = await self._in_thread_unless_small(select)

    async def checkpoint_sources(self, listed: list[str] | None) -> list[Source]:
        """Gives a checkpoint's files. Each keeps its path, so that it comes back to where it was."""
        self._sandbox.restore_access()
        return self._streams(must_exist=True) + await self._in_thread_unless_small(
            partial(self._checkpoint_files, listed)
        )

    async def _send_files(self, call: Incoming, selection: Selection | None) -> None:
        if selection:
            confine, umask = self._sandbox.path, self._files.umask
            await send_files(call, selection.sources, confine=confine, later_by_s=-self._skew_s, umask=umask)
        async for _ in call:  # It ends when the shadow has all of this on disk.
            pass
        self._delivered.set()

    async def _select(self, request: Attach, progress: Progress) -> Selection | None:
        """Chooses what goes home. None if there is to be no transfer."""
        if progress.evicted and not progress.has_streams:
            return None
        if self._after_hold:
            return self._after_hold
        has_exited = bool(progress.exit) and not request.is_stopping
        selection = Selection()
        if progress.started and (self._files.outputs or not self._sandbox.is_untouched):
            nothing = partial(self._nothing, _FAILED if has_exited else _STOPPED)
            selection = await self._in_thread_unless_small(
                self._outputs if has_exited and self.is_wanted(progress.exit) else nothing
            )
            selection.sources = [each for each in selection.sources if each.path not in self.uploaded]
        # The standard streams come first: they matter most when something else goes wrong.
        selection.sources[:0] = self._streams(must_exist=not has_exited)
        return selection

    async def _in_thread_unless_small(self, work: Callable[[], T]) -> T:
        return work() if self._sandbox.is_small() else await self._world.offload(work)

    def _outputs(self) -> Selection:
        try:
            return OutputSelector(self._sandbox, self._files).outputs()
        except OSError:  # The transfer meets the error, and reports it.
            names = self._files.output_names.items() if self._files.outputs is not None else [(os.curdir, "")]
            return Selection([Source(self._sandbox.inside(path), name, path) for path, name in names])

    def _nothing(self, reason: str) -> Selection:
        try:
            return OutputSelector(self._sandbox, self._files).nothing(reason)
        except OSError:
            return Selection(notes=FileNotes([LeftFile(WHOLE_SANDBOX, reason, 0)]))

    def _streams(self, *, must_exist: bool) -> list[Source]:
        files = self._files
        streams = [(STDOUT, files.stdout), (STDERR, files.stderr)][: 1 if files.merges_stderr else 2]
        return [
            Source(self._sandbox.inside(name), name, name)
            for name, file in streams
            if file.is_transferred and (not must_exist or self._sandbox.holds(name))
        ]

    def _checkpoint_files(self, listed: list[str] | None) -> list[Source]:
        sandbox, files = self._sandbox, self._files
        if listed is None:
            try:
                if files.outputs is None:
                    return OutputSelector(sandbox, files).checkpoint()
                # Results that the job has yet to reach are no part of its state.
                listed = [path for path in map(posixpath.normpath, files.outputs) if sandbox.holds(path)]
                if files.output_patterns:
                    listed += OutputSelector(sandbox, files).matches_so_far()
            except OSError:  # The transfer meets the error, and reports it.
                return [Source(sandbox.path, "", os.curdir)]
        renamed = stream_names(files)
        places = {
            sandbox.name_of(path): path
            for path in listed
            if "\0" not in path and (path not in renamed or sandbox.holds(path))
        }
        if places.pop(os.curdir, None):
            with contextlib.suppress(OSError):
                places |= {
                    name: name for name in sorted(os.listdir(sandbox.real_path(""))) if name not in OURS
                }
        # The transfer refuses a path that leads outside, and reports it.
        return [
            Source(sandbox.inside(name), "" if name.partition("/")[0] == os.pardir else name, path)
            for name, path in places.items()
        ]


class ReportOnly(StageOut):
    """Sends only the last report, for a job that has run in place. It names the temporary files left."""

    async def await_streams(self, progress: Progress) -> None:
        """They are at home already."""

    async def _select(self, request: Attach, progress: Progress) -> Selection | None:
        if not progress.started or self._sandbox.is_untouched:
            return None
        return await self._in_thread_unless_small(partial(self._nothing, TEMPORARY))

    async def _send_files(self, call: Incoming, selection: Selection | None) -> None:
        """There are none, and the shadow does not answer the report."""


def _size(path: str) -> int:
    try:
        return os.lstat(path).st_size
    except OSError:
        return 0
