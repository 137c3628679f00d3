"""Where a job works, and all that follows from that.

A job that runs `InSandbox` has its files transferred to this machine and back. One that runs `InPlace` works
in its own folder on a shared file system, and its sandbox holds only pycondor's files and temporary ones.
"""

import errno
import os
import posixpath
from abc import ABC, abstractmethod
from functools import partial

from ...classad.vocabulary import HoldCode
from ...config.job_text import url_scheme
from ...protocol.commands.attempts import Attach, NewAttempt
from ...protocol.errors import Cause, Refused
from ...protocol.rpc.connection import Incoming
from ...protocol.transfer import Source
from ..core.jobs.attributes import text
from ..core.jobs.file_servers import JobDisk
from ..core.jobs.job_files import JobFiles, StandardFile
from ..core.runtime.context import Context
from .sandbox.folder import Sandbox
from .sandbox.full_disk import FullDisk, IgnoredFullDisk
from .sandbox.input_cache import GrantedCache
from .sandbox.stage_in import StageIn
from .sandbox.stage_out import ReportOnly, StageOut
from .sandbox.url_transfers import UrlTransfers
from .state import CannotStart


class Workspace(ABC):
    """By default a file is used where it is, and nothing is transferred."""

    is_shared: bool  # The job's earlier attempts and its other nodes have the same folder.
    _stage_out_class: type[StageOut]
    _full_disk_class: type[FullDisk]

    def __init__(
        self,
        context: Context,
        request: NewAttempt,
        files: JobFiles,
        sandbox: Sandbox,
        disk: JobDisk,
        cache: GrantedCache | None,
    ) -> None:
        self._launch, self._files, self._sandbox, self._disk = context.launch, files, sandbox, disk
        self._machine = text(request.slot, "Machine")
        # A file's time is put on the clock of the machine that it goes to, for tools such as make.
        self.skew_s = round(request.assignment.machine_ahead_s)
        urls = UrlTransfers(context.world, request.assignment.job, request.slot, sandbox, disk)
        self.inputs = StageIn(sandbox, files, self._machine, self.skew_s, cache, urls)
        self.results = self._stage_out_class(
            context.world, request.assignment.job, files, sandbox, self.skew_s
        )
        self.full_disk = self._full_disk_class(
            context.world, request.assignment.job, request.slot, sandbox.path
        )

    @property
    @abstractmethod
    def folder(self) -> str:
        """The job's working folder."""

    def has_copy_of(self, file: StandardFile) -> bool:
        return False

    def path_of(self, file: StandardFile, name_in_sandbox: str | None = None) -> str:
        """Gives the path of the executable or of a standard stream, which is empty for the null device."""
        if not file.path:
            return ""
        if not self.has_copy_of(file):
            return os.path.join(self.folder, file.path)
        return os.path.join(self.folder, name_in_sandbox or self._files.arrival_name(file.path))

    def input_path(self, name: str) -> str:
        """Gives the path or URL at which the job finds a file that it may have listed as an input."""
        return name if url_scheme(name) else self._files.at_home(name)

    def shared_inputs(self) -> list[str]:
        """Gives the paths of the inputs that the job reads where they are."""
        return []

    def shared_names(self, arguments: list[str]) -> list[str]:
        """Gives those of the job's arguments, inputs and outputs that may name files outside a sandbox."""
        return []

    def private_folders(self) -> list[str]:
        return []

    def temporary_folder(self) -> str:
        """Gives the job's TMPDIR."""
        return self._sandbox.path

    async def stage_in(self, call: Incoming, request: Attach) -> None:
        """Raises CannotStart."""
        self._sandbox.spares.clear()

    async def check(self) -> None:
        """Looks, before each launch, for faults that `stage_in` has not met. Raises CannotStart."""
        return

    async def checkpoint_sources(self, listed: list[str] | None) -> list[Source] | None:
        """Gives the files to send home for a checkpoint, or None if they are at home already."""
        return None


class InSandbox(Workspace):
    is_shared = False
    _stage_out_class, _full_disk_class = StageOut, FullDisk

    @property
    def folder(self) -> str:
        return self._sandbox.path

    def has_copy_of(self, file: StandardFile) -> bool:
        return file.is_transferred

    def input_path(self, name: str) -> str:
        files = self._files
        if name not in files.inputs:
            return super().input_path(name)
        return self._sandbox.inside(files.arrival_name(name) if url_scheme(name) else files.listed_name(name))

    def private_folders(self) -> list[str]:
        return self._launch.private_folders

    def temporary_folder(self) -> str:
        account, files = self._launch.run_as, self._files
        if account and account.confinement and "/tmp" in self._launch.private_folders:
            return "/tmp"  # Its sandbox's path is too long for the sockets that programs put there.
        if (
            files.outputs is None
            or files.output_patterns
            or os.curdir in map(posixpath.normpath, files.outputs)
        ):
            return self._sandbox.make_temporary_folder()
        return self._sandbox.path  # With a list of names, nothing else comes home anyway.

    async def stage_in(self, call: Incoming, request: Attach) -> None:
        if not request.with_inputs:
            raise Refused(Cause.INVALID, "the job has not started, and needs its input files")
        await self.inputs.receive(call, with_checkpoint=request.with_checkpoint)

    async def checkpoint_sources(self, listed: list[str] | None) -> list[Source]:
        return await self.results.checkpoint_sources(listed)


class InPlace(Workspace):
    is_shared = True
    _stage_out_class, _full_disk_class = ReportOnly, IgnoredFullDisk

    @property
    def folder(self) -> str:
        return self._files.folder_in_place

    def shared_inputs(self) -> list[str]:
        return [self._files.at_home(name) for name in self._files.inputs if not url_scheme(name)]

    def shared_names(self, arguments: list[str]) -> list[str]:
        return [*arguments, *self._files.inputs, *(self._files.outputs or ())]

    async def check(self) -> None:
        files, machine = self._files, self._machine
        try:
            files.check_is_at_home()
        except ValueError as error:
            reason = f"The job cannot run in place on {machine}: {error}. Set should_transfer_files = YES."
            raise CannotStart(HoldCode.IWD_ERROR, errno.EINVAL, reason) from None
        if path := files.overwritten_input:
            reason = (
                f"The job's output would empty {path} before the job reads it. Give the output another name."
            )
            raise CannotStart(HoldCode.UNABLE_TO_OPEN_OUTPUT, errno.EEXIST, reason)
        try:
            await self._disk.at(self.folder).run(partial(os.stat, os.path.join(self.folder, os.curdir)))
        except OSError as error:
            reason = (
                f"The job's folder {self.folder} cannot be entered on {machine}: {error.strerror}. "
                "Put it right, or correct initialdir."
            )
            raise CannotStart(HoldCode.IWD_ERROR, error.errno, reason) from None
        for path in self.shared_inputs():
            try:
                await self._disk.at(path).run(partial(os.stat, path))
            except OSError as error:
                reason = (
                    f"The input file {path} cannot be read on {machine}: {error.strerror}. "
                    "Put it right, then release the job."
                )
                raise CannotStart(HoldCode.TRANSFER_INPUT_ERROR, error.errno, reason) from None
