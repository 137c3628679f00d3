"""Getting a job's inputs and its checkpoint into its sandbox."""

from dataclasses import dataclass

from ....classad.privacy import public_url
from ....classad.vocabulary import HoldCode
from ....config.host import IS_WINDOWS
from ....protocol.rpc.connection import Incoming
from ....protocol.transfer import receive_files, skip_files
from ....protocol.transfer.cache_offers import Cache
from ....protocol.transfer.names import UnfitName
from ....protocol.transfer.receiving import Place
from ...core.jobs.job_files import JobFiles
from ...core.pool.connections import cut_if_silent
from ..state import CannotStart
from .folder import Sandbox
from .plain_urls import TransferFailed
from .url_transfers import Transfer, UrlTransfers


@dataclass
class StageIn:
    sandbox: Sandbox
    files: JobFiles
    machine: str
    skew_s: int
    cache: Cache | None
    urls: UrlTransfers
    checkpoint_files: list[str] | None = None

    async def receive(self, call: Incoming, *, with_checkpoint: bool) -> None:
        """Takes the inputs from the shadow, downloads URLs, and takes the checkpoint. Raises CannotStart."""
        try:
            await self._receive_inputs(call)
            self._check_result_names()
            await self._download_inputs()
        except CannotStart:
            if with_checkpoint:
                await skip_files(call)
            raise
        self.sandbox.remember_inputs()
        if with_checkpoint:
            await self._receive_checkpoint(call, self.sandbox.place)

    async def receive_image(self, call: Incoming, place: Place) -> None:
        """Takes only a checkpoint. It has the inputs as the job left them, whatever the originals are now."""
        self.sandbox.spares.clear()
        with cut_if_silent(call.connection):
            await skip_files(call)
        await self._receive_checkpoint(call, place)

    def _check_result_names(self) -> None:
        if IS_WINDOWS and (problem := self.sandbox.unfit_result(self.files, self.checkpoint_files)):
            reason = f"The job cannot create {problem.name} on {self.machine}: {problem.cause}."
            raise CannotStart(HoldCode.TRANSFER_OUTPUT_ERROR, problem.errno, reason)

    async def _receive_checkpoint(self, call: Incoming, place: Place) -> None:
        with cut_if_silent(call.connection):
            received = await receive_files(call, place, later_by_s=self.skew_s)
        self.sandbox.forget_inputs(received.paths)
        for problem in received.unwritten:
            reason = (
                f"The checkpoint's file {problem.name} cannot be written on {self.machine}: "
                f"{problem.cause}. The checkpoint is kept; release the job to try again."
            )
            raise CannotStart(HoldCode.TRANSFER_INPUT_ERROR, problem.errno, reason)

    async def _receive_inputs(self, call: Incoming) -> None:
        with cut_if_silent(call.connection):
            received = await receive_files(
                call, self.sandbox.place, later_by_s=self.skew_s, cache=self.cache, spares=self.sandbox.spares
            )
        if received.unsent:
            problem = received.unsent[0]
            reason = (
                f"The input file {problem.name} cannot be read on the submit machine: {problem.cause}. "
                "Put it right, then release the job."
            )
        elif received.unwritten:
            problem = received.unwritten[0]
            reason = f"The input file {problem.name} cannot be written on {self.machine}: {problem.cause}."
        else:
            return
        raise CannotStart(HoldCode.TRANSFER_INPUT_ERROR, problem.errno, reason)

    async def _download_inputs(self) -> None:
        try:
            if self.files.urls:
                await self.urls.run(list(map(self._transfer_of, self.files.urls)), is_upload=False)
        except TransferFailed as error:
            reason = f"The input {error.url} cannot be fetched: {error}."
            raise CannotStart(HoldCode.TRANSFER_INPUT_ERROR, error.number, reason) from None

    def _transfer_of(self, url: str) -> Transfer:
        if not (name := self.files.arrival_name(url)):
            raise TransferFailed("it does not end in a file's name", url=public_url(url))
        try:
            return Transfer(url, self.sandbox.place([name]))
        except UnfitName as error:
            reason = f"The input {public_url(url)} cannot be written here: {error.strerror}."
            raise CannotStart(HoldCode.TRANSFER_INPUT_ERROR, error.errno, reason) from None
