"""An attempt's outputs on the submit side, from their arrival to their place.

They are first *staged*: received under temporary names, and synced. Once the schedd has committed the
attempt's outcome, they are *published*: renamed into place.
"""

import contextlib
import errno
import glob
import os
from functools import partial

from ...classad.vocabulary import HoldCode
from ...config.transfer_names import is_pattern
from ...protocol.commands.attempts import Hold, Outcome, Progress, Published, PublishOutputs
from ...protocol.formats.file_notes import WHOLE_SANDBOX, FileNotes, LeftFile, joined, left_stream
from ...protocol.transfer import Problem, Received, receive_files
from ...protocol.transfer.problems import MAX_PROBLEMS
from ...protocol.transfer.staging import Staging
from ...protocol.wire.stream import Stream
from ..core.jobs.file_servers import FileServers, JobDisk
from ..core.jobs.job_files import STDERR, STDOUT, JobFiles
from ..core.runtime.context import monotonic
from .group_fsync import GroupFsync
from .spool import AnyStaging, Spool, SpoolStaging
from .spool_room import OverQuota, SpoolRoom, WithinQuota

_ALL_FILES = "files"
_FEW_FILES, _FEW_BYTES = 8, 1024 * 1024
_MOST_REMEMBERED = 1000


class Outputs:
    """Stages and publishes the outputs of all of a shadow's attempts."""

    def __init__(self, spool: Spool, group_fsync: GroupFsync, servers: FileServers) -> None:
        self._spool, self._group_fsync, self._servers = spool, group_fsync, servers
        # Small results that await publishing. One that is forgotten is worked out again from its job's ad.
        self._small: dict[str, AnyStaging] = {}

    def disk_for(self, attempt: str, staging: AnyStaging) -> JobDisk:
        """Gives the disk for every call of a staging's, as its folders may be on a file server."""
        disk = self._servers.disk_for(attempt)
        if isinstance(staging, Staging) and self._servers.world.has_file_servers():
            return disk.at(*staging.home_paths())
        return disk

    async def receive(
        self, call: Stream, attempt: str, staging: AnyStaging, outcome: Outcome, room: SpoolRoom
    ) -> None:
        """Stages the outputs that the starter sends, and notes in the outcome how that went."""
        disk, progress = self.disk_for(attempt, staging), outcome.progress

        def disk_of(name: str) -> JobDisk:
            """At home, the name may be that of a link to a file server."""
            top = name.partition("/")[0]
            return disk.at(staging.files.at_home(top)) if isinstance(staging, Staging) else disk

        began = monotonic()
        try:
            received = await receive_files(
                WithinQuota(call, room) if isinstance(staging, SpoolStaging) else call,
                staging.place,
                umask=0 if progress.has_umask else staging.files.umask or 0,
                destination=staging if isinstance(staging, Staging) else None,
                is_to_be_synced=True,
                disk_of=disk_of,
            )
        except OverQuota:
            await discard(disk, staging)
            if progress.evicted or progress.hold:  # It has no result that is worth keeping its machine for.
                left = LeftFile(WHOLE_SANDBOX, f"no room in the {room.refusal}", 0)
                progress.files = joined(progress.files, FileNotes([left]))
            else:
                outcome.refused_bytes = room.needed_bytes
            return
        outcome.output_bytes, outcome.output_files = received.byte_count, received.file_count
        outcome.output_s = monotonic() - began
        outcome.staged = staging.has_begun
        if outcome.staged:
            try:
                await self._make_durable(attempt, disk, staging, received)
            except OSError as error:
                await discard(disk, staging)
                outcome.staged = False
                received.unwritten.append(Problem(_ALL_FILES, error.errno or 0, error.strerror or ""))
        progress.files = joined(progress.files, staging.take_notes())
        if not received.unsent and not received.unwritten:
            return
        progress.files = joined(progress.files, _lost_files(received, staging.files))
        if progress.evicted:
            return  # Whatever became of its streams, that is not why it ended.
        hold_if_missing(received.unsent, outcome, staging.files)
        if received.unwritten and (not progress.hold or outcome.missing):
            outcome.missing = []
            problem = received.unwritten[0]
            name = _users_name(problem.name, staging.files)
            reason = (
                f"The output {name} cannot be written on the submit machine: {problem.cause}. "
                "Put that right, then release the job to run it again."
            )
            progress.hold = Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, problem.errno, reason)
            if problem.errno in (errno.ENOSPC, errno.EDQUOT):
                await discard(disk, staging)
                outcome.staged, outcome.lacks_room = False, True

    async def _make_durable(
        self, attempt: str, disk: JobDisk, staging: AnyStaging, received: Received
    ) -> None:
        is_small = len(received.paths) <= _FEW_FILES and received.byte_count <= _FEW_BYTES
        self.forget(attempt)
        # Its calls are as quick as the writes were, and in a thread each would contend for the interpreter.
        if is_small and disk.is_local:
            staging.prepare()
        await self._group_fsync.run(
            disk, None, partial(staging.make_durable, received.paths), is_small=is_small
        )
        if is_small:
            self._small[attempt] = staging
            if len(self._small) > _MOST_REMEMBERED:
                self.forget(next(iter(self._small)))

    async def publish(self, request: PublishOutputs) -> Published:
        """Renames staged outputs into place. Raises OSError."""
        small = self._small.pop(request.attempt, None)
        staging = small or self._spool.staging(request.attempt, request.job)
        disk = self.disk_for(request.attempt, staging)
        await self._group_fsync.run(disk, staging.move, staging.settle, is_small=small is not None)
        notes = staging.take_notes()
        return Published(files=notes, returned=staging.returned if request.lists_files or notes else [])

    def forget(self, attempt: str) -> None:
        self._small.pop(attempt, None)


async def discard(disk: JobDisk, staging: AnyStaging) -> None:
    with contextlib.suppress(OSError):  # The wait was called off. It is done when the server answers.
        await disk.offload(staging.discard)


async def find_missing_in_place(files: JobFiles, disk: JobDisk) -> list[Problem]:
    """Looks for the listed outputs of a job that has run in place."""
    problems = []
    for name in files.outputs or ():
        path = os.path.join(files.folder_in_place, name)
        its_disk = disk.searching(path) if is_pattern(name) else disk.at(path)
        try:
            if not await its_disk.run(partial(_is_there, files.folder_in_place, name)):
                problems.append(Problem(name, errno.ENOENT, ""))
        except OSError as error:
            problems.append(Problem(name, error.errno or 0, error.strerror or ""))
    return problems


def _is_there(folder: str, output: str) -> bool:
    if os.path.exists(os.path.join(folder, output)):
        return True
    return is_pattern(output) and any(glob.iglob(output, root_dir=folder, recursive=True))


def _users_name(name: str, files: JobFiles) -> str:
    return {STDOUT: files.stdout.path, STDERR: files.stderr.path}.get(name, name)


def _lost_files(received: Received, files: JobFiles) -> FileNotes:
    """The files that were meant to come home, and could not be read or written."""
    problems = [each for each in received.unsent if each.errno != errno.ENOENT] + received.unwritten
    left = []
    for problem in problems:
        if problem.name in (STDOUT, STDERR):
            left.append(left_stream(_users_name(problem.name, files), problem.cause))
        else:
            left.append(
                LeftFile(WHOLE_SANDBOX if problem.name == _ALL_FILES else problem.name, problem.cause, 0)
            )
    if MAX_PROBLEMS in (len(received.unsent), len(received.unwritten)) and problems:
        left.append(LeftFile(WHOLE_SANDBOX, "more files may have failed likewise", 0))
    return FileNotes(left)


def hold_if_missing(problems: list[Problem], outcome: Outcome, files: JobFiles) -> None:
    """Holds a job whose outputs are missing or unreadable, unless it is held already."""
    progress = outcome.progress
    if not progress.hold:
        progress.hold = _missing_output_hold(problems, progress, files)
        if all(each.errno == errno.ENOENT and each.name in (files.outputs or ()) for each in problems):
            outcome.missing = [each.name for each in problems]


def _missing_output_hold(problems: list[Problem], progress: Progress, files: JobFiles) -> Hold | None:
    if not problems:
        return None
    problem, ending = problems[0], progress.exit
    missing = ", ".join(each.name for each in problems if each.errno == errno.ENOENT)
    ours = {STDOUT: "its standard output", STDERR: "its standard error", os.curdir: "its sandbox"}
    if problem.name in ours and problem.errno in (errno.ENOENT, errno.ENOTDIR):
        reason = f"The job deleted {ours[problem.name]}. It must spare its sandbox and the ._condor files."
    elif problem.errno != errno.ENOENT:
        reason = f"The output {problem.name} cannot be brought back: {problem.cause}."
    elif ending and ending.code != 0:
        # The job's own failure is the cause, and the missing file only its sign.
        advice = f"See {files.stderr.path}." if files.stderr.path else "Set error = FILE to see its messages."
        reason = f"The job {ending} and did not create {missing}. {advice}"
    else:
        reason = (
            f"The job did not create {missing}, although it exited with code 0. "
            "Correct transfer_output_files, or the program."
        )
    return Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, problem.errno, reason)
