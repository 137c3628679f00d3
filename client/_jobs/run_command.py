"""Running a command as jobs and passing on their output, for `pycondor run --` and `Pool.run`."""

import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ...classad import ClassAd, endings
from ...classad.endings import Ending, ending_of, has_exited
from ...classad.vocabulary import HoldCode, JobId, JobStatus
from ...protocol.commands.queue import STREAM_FILES, JobAction, QueryJobs
from .._description import Description, PathName
from .._display.job_columns import job_id
from .._display.table import text, whole
from .._errors import JobsHeldError, PoolError
from .._results import Executed, JobCounts, Submitted
from .._rpc.connect import LocalNode
from . import operations
from .follow import HAS_FINISHED, Follower, Observer
from .old_files import delete_old_files
from .run_files import NAME_PATTERN, RunFiles
from .stream_reader import StreamReader
from .submit import submit

ATTRIBUTES = [*endings.ATTRIBUTES, "HoldReason", "HoldReasonCode", "HoldReasonSubCode"]
_STREAMS = ((1, "Out", STREAM_FILES[0]), (2, "Err", STREAM_FILES[1]))
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 1.0
_STOP_TIMEOUT_S = 30.0
_CANNOT_RUN, _NOT_FOUND = 126, 127  # As a shell has them.


class CommandRun(Observer):
    """One run of a command's jobs. Each job's output is passed on whole, in the order of the jobs.

    `on_output` gets 1 or 2 for the stream, and the bytes. `close` must be called, however far `run` got.
    """

    def __init__(
        self, node: LocalNode, files: RunFiles, on_output: Callable[[int, bytes], object], observer: Observer
    ) -> None:
        self._node, self._files, self._on_output, self._observer = node, files, on_output, observer
        self.submitted: Submitted | None = None
        self.unmatched_reason: str | None = None  # Why it gave up on idle jobs.
        self.unfetched: dict[JobId, str] = {}
        self.keeps_input = False  # For a rerun of the jobs that failed.
        self._planned: list[ClassAd] = []
        self._next_proc = 0  # The job whose output is being passed on.
        self._readers: list[StreamReader] | None = None
        self._pause_s = _SHORTEST_PAUSE_S
        self._has_unfinished = True

    async def submit(self, description: Description, spool: bool | None) -> Submitted:
        description, self._planned = description._recording(self._files.commands())
        self.submitted = await submit(self._node, description, None, None, spool)
        await delete_old_files(self._node, self._files.folder, NAME_PATTERN)
        return self.submitted

    async def follow(self, attributes: list[str], *, gives_up: bool = False) -> list[ClassAd]:
        """Returns when no job can go on, and all output has been passed on. Gives the jobs' ads."""
        self.unmatched_reason = await self._follower.wait(gives_up=gives_up)
        self.unfetched = await self._follower.fetch_all()
        jobs = await self._follower.ads([*ATTRIBUTES, *attributes])
        self._has_unfinished = not all(map(ending_of, jobs))
        self.keeps_input = bool(self._files.input) and Ending.FAILED in map(ending_of, jobs)
        await self._pass_on_before(len(self._planned))
        return jobs

    async def close(self, reason: str, *, passes_on: bool = True) -> None:
        """Removes the jobs that have not ended, passes on what they had written, and deletes the files."""
        try:
            if self._planned and self._has_unfinished:
                await self._stop(reason)
            if passes_on and self.submitted:
                await self._pass_on_before(len(self._planned))
        finally:
            self._files.delete(keeps_input=self.keeps_input)

    def on_counts(self, counts: JobCounts) -> None:
        self._observer.on_counts(counts)

    def on_warning(self, warning: str) -> None:
        self._observer.on_warning(warning)

    async def look(self) -> float:
        assert self.submitted
        before = self._next_proc
        if self.submitted.count > 1:
            is_unfinished = f"!{HAS_FINISHED}"
            for job in await operations.list_jobs(
                self._node, QueryJobs, self.submitted, is_unfinished, ["ProcId"], 1
            ):
                if job["ProcId"] > before:
                    fetched = await self._follower.fetch(f"{HAS_FINISHED} && ProcId < {job['ProcId']}")
                    await self._pass_on_before(min([job["ProcId"], *(each.proc for each in fetched.refused)]))
        news = [await reader.read_news() for reader in self._current_readers()]
        is_lively = any(news) or self._next_proc != before
        self._pause_s = _SHORTEST_PAUSE_S if is_lively else min(1.25 * self._pause_s, _LONGEST_PAUSE_S)
        return self._pause_s

    @property
    def _follower(self) -> Follower:
        assert self.submitted
        return Follower(self._node, [self.submitted], self)

    async def _stop(self, reason: str) -> None:
        cluster = self._planned[0]["ClusterId"]  # A submit that was interrupted may have queued it.
        try:
            await operations.act(self._node, JobAction.REMOVE, cluster, f"!{HAS_FINISHED}", reason)
            if self.submitted:
                await self._follower.fetch(HAS_FINISHED)
            with suppress(TimeoutError):  # A stopped job's streams come home before it leaves the queue.
                await operations.wait(self._node, cluster, None, _STOP_TIMEOUT_S, None, True)
        except PoolError:
            if self.submitted:
                self.on_warning(f"the jobs may still be in the queue. `pycondor rm {cluster}` removes them.")

    async def _pass_on_before(self, proc: int) -> None:
        while self._next_proc < proc:
            for reader in self._current_readers():
                await reader.read_rest()
            self._next_proc, self._readers = self._next_proc + 1, None

    def _current_readers(self) -> list[StreamReader]:
        """Of the streams that the user has not sent to files."""
        if self._readers is None:
            ad = self._planned[self._next_proc]
            job = job_id(ad)
            self._readers = [
                StreamReader(
                    self._node,
                    job,
                    name,
                    self._files.path_of(job.proc, attribute),
                    partial(self._on_output, number),
                    partial(self.on_warning, f"job {job} has begun its std{attribute.lower()} anew."),
                )
                for number, attribute, name in _STREAMS
                if self._files.has(ad.get(attribute))
            ]
        return self._readers


def exit_code_of(jobs: list[ClassAd]) -> int:
    """The code that a shell would count highest. It is negative for a signal, and 1 for a job with none."""
    return max(map(_exit_code, jobs), key=as_shell_status, default=1)


def as_shell_status(code: int) -> int:
    return 128 - code if code < 0 else code


def _exit_code(job: ClassAd) -> int:
    if has_exited(job):
        code = -whole(job, "ExitSignal") if job.get("ExitBySignal") else whole(job, "ExitCode")
        return code or int(ending_of(job) is Ending.FAILED)
    if (
        job.get("JobStatus") == JobStatus.HELD
        and job.get("HoldReasonCode") == HoldCode.FAILED_TO_CREATE_PROCESS
    ):
        return _NOT_FOUND if job.get("HoldReasonSubCode") == errno.ENOENT else _CANNOT_RUN
    return 1


class _Warner(Observer):
    def on_warning(self, warning: str) -> None:
        import warnings

        warnings.warn(warning, stacklevel=2)


async def run_command(
    node: LocalNode,
    command: Sequence[PathName] | Description,
    input: bytes,
    on_output: Callable[[int, bytes], object] | None,
    spool: bool | None,
) -> Executed:
    """Does the work of `Pool.run`."""
    description = command if isinstance(command, Description) else Description.from_command(command)
    if not description._is_command:
        raise TypeError("run takes words or Description.from_command. For other jobs, use submit and wait")
    usual = LocalNode(None, node.transport, node.schedd) if node.extra_environ else node  # If temporary.
    files = await node.transport.offload(lambda: RunFiles(usual, is_spooled=spool or node.is_user_node))
    written, warner = {1: bytearray(), 2: bytearray()}, _Warner()
    run = CommandRun(node, files, on_output or (lambda stream, data: written[stream].extend(data)), warner)
    try:
        await node.transport.offload(lambda: files.write_input([input]))
        submitted = await run.submit(description, spool)
        for warning in submitted.warnings:
            warner.on_warning(warning)
        jobs = await run.follow([], gives_up=usual is not node)
    finally:
        await run.close("the program that ran it no longer waits for it", passes_on=False)
    if run.unmatched_reason:
        raise PoolError(f"this machine cannot run the command: {run.unmatched_reason}")
    for job in jobs:
        if job.get("JobStatus") == JobStatus.HELD:
            raise JobsHeldError(f"job {job_id(job)} was held, and so removed: {text(job, 'HoldReason')}")
        if not has_exited(job):
            raise PoolError(f"job {job_id(job)} was removed: {text(job, 'RemoveReason')}")
    for unfetched, why in run.unfetched.items():
        raise PoolError(f"job {unfetched} {why}")
    if len(jobs) < submitted.count:
        raise PoolError("the history no longer says how all the jobs ended. Raise MAX_HISTORY_LOG.")
    return Executed(exit_code=exit_code_of(jobs), stdout=bytes(written[1]), stderr=bytes(written[2]))
