"""`output_destination`, and remaps to URLs: the machine sends those outputs itself, once the job has ended.

If that fails they go home with the others, and the job is held, so its work is not lost.
"""

import asyncio
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress

from ...classad.vocabulary import SHARES_DESTINATION, HoldCode
from ...protocol.commands.attempts import Hold
from ...protocol.transfer import Source
from ...protocol.transfer.sending import is_within
from ..core.jobs.job_files import STDERR, STDOUT
from .job import Hook, JobContext
from .sandbox.output_selection import OutputSelector
from .sandbox.plain_urls import TransferFailed
from .sandbox.url_transfers import Transfer


class UrlOutputs(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        self._sending: asyncio.Task[None] | None = None
        self._hold: Hold | None = None

    async def before_measuring(self) -> None:
        job, lifecycle = self.job, self.job.lifecycle
        is_stopped = lifecycle.eviction or lifecycle.overrun or lifecycle.progress.hold
        if not is_stopped and job.workspace.results.is_wanted(lifecycle.exit):
            self._sending = job.context.spawn(self._send(), f"{job.name}'s uploads")
            lifecycle.progress.is_uploading = True
            job.report_due.set()
            await asyncio.wait([self._sending])
            lifecycle.progress.is_uploading = False

    async def killed(self, grace_s: float) -> None:
        if self._sending and self._sending.cancel():
            self.job.lifecycle.interrupted("it was stopped while its outputs were being uploaded")

    def judge_exit(self) -> None:
        progress = self.job.lifecycle.progress
        progress.hold = progress.hold or self._hold

    async def _send(self) -> None:
        job = self.job
        job.sandbox.restore_access()
        transfers, sent = await job.context.world.offload(self._choose)
        try:
            await job.workspace.inputs.urls.run(transfers, is_upload=True)
        except TransferFailed as error:
            reason = (
                f"The output {error.url} cannot be sent: {error}. The job's outputs have come to its "
                "initialdir instead. Releasing it runs it again."
            )
            self._hold = Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, error.number, reason)
        else:
            job.workspace.results.uploaded = set() if job.ad.get(SHARES_DESTINATION) is True else sent

    def _choose(self) -> tuple[list[Transfer], set[str]]:
        """Also gives the sources that need not go home. One does if any part of it has no URL to itself."""
        job, files = self.job, self.job.files
        paths_by_url: dict[str, str] = {}
        sent = set()

        def is_taken(path: str, url: str | None) -> bool:
            is_sound = is_within(path, job.sandbox.path) and os.path.isfile(path)
            return bool(url and is_sound and paths_by_url.setdefault(url, path) == path)

        with suppress(OSError):  # The transfer home meets the fault, and reports it.
            for source in OutputSelector(job.sandbox, files).outputs().sources:
                taken = [is_taken(path, self._url_of(name, source.label)) for path, name in _files_of(source)]
                sent |= {source.path} if taken and all(taken) else set()
        for name, stream in ((STDOUT, files.stdout), (STDERR, files.stderr)):
            if stream.is_transferred:
                is_taken(job.sandbox.inside(name), self._url_of(files.arrival_name(stream.path), stream.path))
        return [Transfer(*each) for each in paths_by_url.items()], sent

    def _url_of(self, name: str, listed: str) -> str | None:
        """A remap may name the file, or a folder that it is in, and may lead into the destination."""
        files, parts = self.job.files, name.split("/")
        remaps = files.remaps | files.url_remaps
        remaps |= {files.listed_name(listed) or listed: remaps[listed]} if listed in remaps else {}
        for length in range(len(parts), 0, -1):
            if target := remaps.get("/".join(parts[:length])):
                below = parts[length - target.endswith("/") :]
                if target in files.url_remaps.values():
                    return _joined(target, "/".join(below)) if below else target
                if files.rules.leads_outside(target):
                    return None
                name = posixpath.join(files.rules.with_slashes(target), *below)
                break
        return _joined(files.destination, name) if files.destination else None


def _files_of(source: Source) -> Iterator[tuple[str, str]]:
    """Yields the path and name of a file, or of each one in a folder."""
    if not os.path.isdir(source.path):
        yield source.path, source.name
    for folder, folders, names in os.walk(source.path):
        links = (each for each in folders if os.path.islink(os.path.join(folder, each)))
        for path in (os.path.join(folder, name) for name in (*names, *links)):
            yield path, posixpath.join(source.name, os.path.relpath(path, source.path).replace(os.sep, "/"))


def _joined(url: str, name: str) -> str:
    place, mark, query = url.partition("?")
    escaped = name.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
    return f"{place.removesuffix('/')}/{escaped}{mark}{query}"
