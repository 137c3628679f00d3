"""What the shadow does about an attempt's files, which depends on where the job works.

A job that runs `InPlace` works in its own folder on a shared file system. One that runs `InSandbox` works
on its machine's disk, so its inputs, checkpoints and outputs are transferred.
"""

import asyncio
import contextlib
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from ...protocol.commands.attempts import AskCache, Assignment, Attach, Hold, Outcome, Progress
from ...protocol.errors import ProtocolError
from ...protocol.rpc.connection import Connection, Outgoing
from ...protocol.transfer import send_files
from ...protocol.transfer.checkpoints import NUMBER, CheckpointPlan
from ...protocol.transfer.earlier_errors import keep_error_file
from ...protocol.wire.command import Done
from ...protocol.wire.stream import Stream
from ..core.jobs.attributes import number
from ..core.jobs.file_servers import JobDisk
from ..core.runtime.context import Context
from .cache_keys import FileDigests, InputKeys
from .checkpoint.transfer import CheckpointTransfer
from .outputs import Outputs, discard, find_missing_in_place, hold_if_missing
from .spool import AnyStaging, SpoolStaging
from .spool_room import AskRoom, SpoolRoom
from .streaming import mirror, streamed_files


@dataclass
class Workspace(ABC):
    """The steps, in the order in which `run_attempt` takes them. Each by default transfers nothing."""

    assignment: Assignment
    staging: AnyStaging
    disk: JobDisk
    transfers_files = False

    async def keep_earlier_errors(self) -> None:
        """Before a retry, copies the failed run's standard error. `SpoolStaging` keeps a spooled job's."""
        job, files = self.assignment.job, self.staging.files
        has_failed = "ExitBySignal" in job and job.get("ExitCode") != number(job, "JobSuccessExitCode")
        if has_failed and files.stderr.path and not isinstance(self.staging, SpoolStaging):
            path = os.path.join(
                files.folder_in_place if self.assignment.in_place else files.iwd, files.stderr.path
            )
            with contextlib.suppress(OSError):  # The job meets the same fault, and reports it.
                await self.disk.at(path).offload(partial(keep_error_file, path, job))

    @abstractmethod
    async def prepare(self, attach: Attach) -> Hold | None:
        """Fills in what the starter is to be told of the job's checkpoints."""

    async def stage_in(
        self, starter: Connection, call: Stream, attach: Attach, outcome: Outcome
    ) -> Hold | None:
        """Sends the inputs and the checkpoint that `attach` announces, and counts them in the outcome."""
        return None

    def mirror_streams(self, starter: Connection) -> list[asyncio.Task[None]]:
        """Starts the tasks for stream_output and stream_error."""
        return []

    async def receive_checkpoint(self, call: Stream, offered: int) -> None:
        raise ProtocolError("the starter offered a checkpoint of a job that keeps none")

    def annotate(self, progress: Progress) -> None:
        """Adds to a report what is known here of the job's checkpoints."""
        return

    @abstractmethod
    async def stage_out(self, call: Outgoing[Done], attach: Attach, outcome: Outcome) -> None:
        """Sees that the outputs are on this machine's disks, and notes in the outcome what is amiss."""


class InPlace(Workspace):
    async def prepare(self, attach: Attach) -> None:
        attach.next_checkpoint = int(number(self.assignment.job, NUMBER, -1)) + 1

    async def stage_out(self, call: Outgoing[Done], attach: Attach, outcome: Outcome) -> None:
        if outcome.progress.exit:
            files = self.staging.files
            hold_if_missing(await find_missing_in_place(files, self.disk), outcome, files)


@dataclass
class InSandbox(Workspace):
    context: Context
    outputs: Outputs
    digests: FileDigests
    ask_room: AskRoom
    _checkpoints: CheckpointTransfer | None = None
    transfers_files = True

    async def prepare(self, attach: Attach) -> Hold | None:
        if not CheckpointPlan.of(self.assignment.job):
            return None
        checkpoints = self._checkpoints = CheckpointTransfer(self.context, self.assignment, self.ask_room)
        hold = await checkpoints.open(to_restore=attach.with_inputs)
        attach.next_checkpoint = checkpoints.next_number
        attach.with_checkpoint = attach.with_inputs and checkpoints.newest is not None
        return hold if attach.with_inputs else None

    async def stage_in(
        self, starter: Connection, call: Stream, attach: Attach, outcome: Outcome
    ) -> Hold | None:
        if attach.with_inputs:
            sources = self.staging.files.sources
            if isinstance(self.staging, SpoolStaging):
                sources = list(map(self.staging.stored, sources))
            keys = InputKeys(self.digests, self.disk, starter, AskCache(attach.attempt, attach.proof))
            sent = await send_files(call, sources, keys=keys, disk_of=self.disk.at)
            outcome.input_bytes, outcome.input_files = sent.byte_count, sent.file_count
        if self._checkpoints and attach.with_checkpoint:
            if hold := await self._checkpoints.verify():
                return hold
            outcome.input_bytes += await self._checkpoints.send_newest(call)
        return None

    def mirror_streams(self, starter: Connection) -> list[asyncio.Task[None]]:
        # They end with the job, not with the Attach call, so that a removed job's last output still arrives.
        return [
            self.context.spawn(mirror(starter, self.assignment, name, path, self.disk.at(path)), path)
            for path, name in streamed_files(self.assignment, self.staging.files).items()
        ]

    async def receive_checkpoint(self, call: Stream, offered: int) -> None:
        if self._checkpoints:
            await self._checkpoints.receive(call, offered)
        else:
            await super().receive_checkpoint(call, offered)

    def annotate(self, progress: Progress) -> None:
        if self._checkpoints:
            self._checkpoints.annotate(progress)

    async def stage_out(self, call: Outgoing[Done], attach: Attach, outcome: Outcome) -> None:
        if not outcome.progress.evicted or outcome.progress.has_streams:
            if attach.is_stopping:  # Or part of a transfer that was called off would land with the streams.
                await discard(self.outputs.disk_for(attach.attempt, self.staging), self.staging)
            await self.outputs.receive(call, attach.attempt, self.staging, outcome, SpoolRoom(self.ask_room))
        if self._checkpoints:
            outcome.output_bytes += self._checkpoints.received_bytes
        call.end()  # This tells the starter that all is on disk.
