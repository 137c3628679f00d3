"""Bringing spooled jobs' outputs home, written once for Pool and AsyncPool.

A job is let go only when its outputs and events are on disk here, so a fetch that is cut short loses nothing.
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from ...classad import ClassAd, Expr, endings
from ...classad.endings import Ending, ending_of
from ...classad.parallel import FURTHER_GROUPS, is_parallel, node_ads, node_groups, renaming_note
from ...classad.vocabulary import JobId, JobStatus
from ...protocol.commands.queue import UMASK, EditJobs, QueryHistory, QueryJobs, Selection
from ...protocol.commands.spool import (
    FETCHED,
    SEAL,
    SPOOL_NAME,
    STOPPED_BY_POLICY,
    SUBMIT_IWD,
    SUBMIT_LOG,
    FetchEvents,
    FetchOutputs,
)
from ...protocol.errors import ProtocolError, Refused
from ...protocol.formats.event_log import split_events
from ...protocol.formats.event_log_writer import append_fetched_events
from ...protocol.formats.file_notes import (
    FILES_RETURNED,
    RENAMED_STREAMS,
    FileNotes,
    describe_renamed,
    joined,
    to_attributes,
    with_returned,
)
from ...protocol.host import remove_tree, sync
from ...protocol.identity import Service
from ...protocol.transfer import receive_files
from ...protocol.transfer.job_files import FILE_SWITCHES, PATH_ATTRIBUTES, umask_of
from ...protocol.transfer.name_collisions import keep_apart
from ...protocol.transfer.returned_files import ReturnedFiles, has_siblings
from ...protocol.transfer.spooling import as_submitted, input_key
from ...protocol.transfer.staging import Staging
from .._results import Fetched
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.sync_bridge import SteppedReceiver
from .._rpc.transport import Channel
from .._spool.path_signature import PathSigner, users_home
from .operations import list_jobs
from .selection import Constraint, Jobs, select

_ATTRIBUTES = [
    *("ClusterId", "ProcId", "JobStatus", SPOOL_NAME, SEAL, SUBMIT_IWD, SUBMIT_LOG),
    *("JobUniverse", "MinHosts", FURTHER_GROUPS, "TotalSubmitProcs", STOPPED_BY_POLICY, RENAMED_STREAMS),
    *(UMASK, FILES_RETURNED, endings.RERUN_SINCE, *endings.ATTRIBUTES),
    *PATH_ATTRIBUTES,
    *FILE_SWITCHES,
]
_EVENT_JOB = re.compile(rb"\d{3} \((\d{1,18})\.(\d{1,18})\.")
_JOBS_PER_CALL = 10_000
# Jobs share their syncs. A batch is kept short, as its outputs stay hidden until it ends.
_JOBS_PER_BATCH, _BATCH_S = 200, 0.5
# In the user's home: for each spooled cluster, the record of which job has returned which file.
_RECORDS = "fetched"
_RECORDS_KEPT_S = 365 * 24 * 3600
STILL_HELD = "is held, and stays in the queue; any outputs that it has were fetched"
_AGAIN = "Nothing is lost: run `pycondor transfer-data` again."


async def transfer_data(node: LocalNode, jobs: Jobs | None, constraint: Constraint | None) -> Fetched:
    if jobs is None and constraint is None:
        raise ValueError('name the jobs, or pass constraint="true" for all of them')
    if isinstance(jobs, Iterator):  # It is gone through twice.
        jobs = list(jobs)
    ads = await list_jobs(node, QueryJobs, jobs, constraint, _ATTRIBUTES, None)
    departed = await _departed(node, select(jobs, constraint), ads)
    signer = await node.transport.offload(lambda: PathSigner(node.home, create=False))
    with as_pool_errors(Service.SCHEDD, _AGAIN), closing(await node.connect(Service.SCHEDD)) as channel:
        fetch = _Fetch(node, channel, signer)
        await node.transport.offload(partial(_forget_old_records, fetch.records))
        for _, cluster in groupby(ads, lambda ad: _id_of(ad).cluster):
            await fetch.cluster(list(cluster))
    earlier = {_id_of(ad): ad[FETCHED] for ad in departed if type(ad.get(FETCHED)) is int}
    lost = {_id_of(ad): _why_gone(ad) for ad in departed if _id_of(ad) not in earlier}
    return Fetched(
        changed=fetch.changed,
        refused=dict(sorted(fetch.refused.items())) | lost,
        warnings=tuple(fetch.warnings),
        fetched_before=earlier,
    )


async def _departed(node: LocalNode, named: Selection, queued: list[ClassAd]) -> list[ClassAd]:
    """The history of the named spooled jobs and clusters of which nothing is in the queue."""
    present = {each for job in map(_id_of, queued) for each in (job, job.cluster)}
    numbered: list[JobId | int] = [*named.jobs, *named.clusters]
    if not (absent := [each for each in numbered if each not in present]):
        return []
    attributes = ["ClusterId", "ProcId", "JobStatus", "RemoveReason", SPOOL_NAME, FETCHED]
    ads = await list_jobs(node, QueryHistory, absent, named.constraint, attributes, None)
    return sorted((ad for ad in ads if SPOOL_NAME in ad), key=_id_of)


def _why_gone(ad: ClassAd) -> str:
    if ad.get("JobStatus") == JobStatus.REMOVED:
        return (
            f"was never fetched. It was removed, and its spooled files with it: {ad.get('RemoveReason', '')}"
        )
    return "was never fetched. Its LeaveJobInQueue let it leave the queue, and its outputs were deleted"


class _Arrival:
    """One job's outputs, between the spool and their places here."""

    def __init__(self, ad: ClassAd) -> None:
        self.ad = ad
        self.job, self.is_held = _id_of(ad), ad.get("JobStatus") == JobStatus.HELD
        self.log = ""  # Where its events go; empty for nowhere.
        self.own_folder: str | None = None  # For a job that was not submitted from here.
        self.stagings: dict[int, Staging] = {}  # By node.
        self.unsynced: list[str] = []

    def sync_later(self, *paths: str) -> None:
        self.unsynced += paths

    def discard(self) -> None:
        for staging in self.stagings.values():
            staging.discard()
        if self.own_folder:
            with suppress(OSError):
                os.rmdir(self.own_folder)


class _Fetch:
    def __init__(self, node: LocalNode, channel: Channel, signer: PathSigner) -> None:
        self.changed: list[JobId] = []
        self.refused: dict[JobId, str] = {}
        self.warnings: list[str] = []
        self._offload, self._channel, self._signer = node.transport.offload, channel, signer
        self.records = users_home(node.home) / _RECORDS
        self._returned: ReturnedFiles | None = None  # The record of the cluster that is being fetched.

    async def cluster(self, ads: list[ClassAd]) -> None:
        logs: dict[JobId, str] = {}  # Of the finished jobs whose outputs are here; empty for none.
        folder = self.records / input_key(str(ads[0].get(SPOOL_NAME)))
        self._returned = ReturnedFiles(str(folder)) if has_siblings(ads[0]) else None
        pending: deque[ClassAd] = deque()
        for ad in ads:
            job, status = _id_of(ad), ad.get("JobStatus")
            if SPOOL_NAME not in ad:
                self.refused[job] = "was not submitted with -spool"
            elif status not in (JobStatus.COMPLETED, JobStatus.HELD) and STOPPED_BY_POLICY not in ad:
                self.refused[job] = "was removed" if status == JobStatus.REMOVED else "has not finished"
            else:
                pending.append(ad)
        while pending:
            for arrival in await self._next_batch(pending):
                if arrival.is_held:
                    self.refused[arrival.job] = STILL_HELD
                else:
                    logs[arrival.job] = arrival.log
        await self._events({job: log for job, log in logs.items() if log}, umask_of(ads[0]))
        done = [job for job in logs if job not in self.refused]
        for start in range(0, len(done), _JOBS_PER_CALL):
            chosen = Selection(jobs=done[start : start + _JOBS_PER_CALL])
            await self._channel.call(
                EditJobs(chosen, ClassAd({FETCHED: Expr.parse("time()")}), evaluate=True)
            )
        self.changed += done

    async def _next_batch(self, pending: deque[ClassAd]) -> list[_Arrival]:
        """Takes some jobs off `pending`, and gives those whose outputs are now on disk in their places."""
        batch: list[_Arrival] = []
        deadline = time.monotonic() + _BATCH_S
        try:
            while pending and len(batch) < _JOBS_PER_BATCH and time.monotonic() < deadline:
                ad = pending.popleft()
                batch.append(arrival := _Arrival(ad))
                with self._refusing_on_fault([arrival]):
                    await self._receive(arrival, ad)
            await self._sync(batch)
            for arrival in self._not_refused(batch):
                with self._refusing_on_fault([arrival]):
                    await self._publish(arrival)
            await self._sync(batch)
        except BaseException:
            for arrival in batch:
                arrival.discard()
            raise
        return self._not_refused(batch)

    def _not_refused(self, batch: list[_Arrival]) -> list[_Arrival]:
        return [arrival for arrival in batch if arrival.job not in self.refused]

    @contextmanager
    def _refusing_on_fault(self, arrivals: list[_Arrival]) -> Iterator[None]:
        """If the schedd or a file is at fault, gives up on these jobs and lets the others go on."""
        try:
            yield
        except (Refused, OSError) as error:
            if isinstance(error, OSError) and error.errno is None:  # Not a file's fault.
                raise
            why = _not_written(error) if isinstance(error, OSError) else f"was not fetched: {error}"
            for arrival in arrivals:
                self.refused[arrival.job] = why
                arrival.discard()

    async def _sync(self, batch: list[_Arrival]) -> None:
        arrivals = self._not_refused(batch)
        paths = dict.fromkeys(path for arrival in arrivals for path in arrival.unsynced)
        with self._refusing_on_fault(arrivals):
            await self._offload(partial(sync, *paths))
        for arrival in arrivals:
            arrival.unsynced.clear()

    async def _receive(self, arrival: _Arrival, ad: ClassAd) -> None:
        """Stages the outputs of a job, or of each of its nodes."""
        parts: dict[int | None, ClassAd] = dict(enumerate(node_ads(ad))) if is_parallel(ad) else {None: ad}
        if all(self._signer.verifies(as_submitted(group.ad)) for group in node_groups(ad)):
            arrival.log = as_submitted(ad).get("UserLog", "")
            places = {node: as_submitted(each) for node, each in parts.items()}
        else:
            places = dict.fromkeys(parts, _in_own_folder(arrival, has_log=bool(ad.get(SUBMIT_LOG))))
        name = f"{arrival.job}-{os.urandom(4).hex()}"
        for node, place in places.items():
            staging = Staging(arrival.sync_later, f"{name}-{node or 0}", place, self._returned)
            arrival.stagings[node or 0] = staging
            await self._stage(FetchOutputs(arrival.job, node), staging)

    async def _publish(self, arrival: _Arrival) -> None:
        job, ad, stagings = arrival.job, arrival.ad, arrival.stagings
        if len(stagings) > 1 and (renamed := await self._offload(partial(keep_apart, stagings, sync))):
            self.warnings.append(f"job {job}: {renaming_note(renamed)}")
        for staging in stagings.values():
            await self._offload(staging.publish)
        if notes := joined(*(staging.take_notes() for staging in stagings.values())):
            await self._note_renamed(job, notes)
        returned = [path for staging in stagings.values() for path in staging.returned]
        if returned and (notes or FILES_RETURNED in ad or ending_of(ad) is not Ending.SUCCEEDED):
            await self._channel.call(EditJobs(Selection(jobs=[job]), ClassAd(with_returned(ad, returned))))
        if folder := arrival.own_folder:
            arrival.sync_later(os.path.dirname(folder))
            self.warnings.append(f"job {job} was not submitted from here, so its files are in {folder}.")

    async def _note_renamed(self, job: JobId, notes: FileNotes) -> None:
        attributes = ClassAd(to_attributes(notes))
        self.warnings += [f"job {job}: {line}" for line in describe_renamed(attributes)]
        await self._channel.call(EditJobs(Selection(jobs=[job]), attributes))

    async def _stage(self, request: FetchOutputs, staging: Staging) -> None:
        receive = partial(receive_files, place=staging.place, destination=staging)
        with closing(SteppedReceiver(receive)) as receiver:
            await self._channel.call(request, on_item=receiver.take)
        received = receiver.result()
        for problem in (*received.unwritten, *received.unsent):
            raise OSError(problem.errno, problem.cause, problem.name)
        await self._offload(partial(staging.make_durable, received.paths))

    async def _events(self, logs: dict[JobId, str], umask: int | None) -> None:
        if not logs:
            return
        pieces: list[Any] = []
        try:
            await self._channel.call(FetchEvents(next(iter(logs))), on_item=pieces.append)
        except Refused as refusal:
            self.refused.update(dict.fromkeys(logs, f"has its outputs here, but {refusal}"))
            return
        if not all(isinstance(piece, bytes) for piece in pieces):
            raise ProtocolError("a piece of an event log is not bytes")
        by_log: dict[str, list[bytes]] = {}
        for event in split_events(b"".join(pieces)):
            if (header := _EVENT_JOB.match(event)) and (log := logs.get(JobId(*map(int, header.groups())))):
                by_log.setdefault(log, []).append(event)
        for log, events in by_log.items():
            try:
                await self._offload(partial(append_fetched_events, log, umask, events))
            except OSError as error:
                self.refused.update({job: _not_written(error) for job in logs if logs[job] == log})


def _in_own_folder(arrival: _Arrival, has_log: bool) -> ClassAd:
    """Makes a folder for the job in the current one, and gives an ad that sends its outputs there."""
    job = arrival.job
    folder = arrival.own_folder = os.path.abspath(f"cluster{job.cluster}.proc{job.proc}")
    arrival.log = os.path.join(folder, "_condor_log") if has_log else ""
    os.makedirs(folder, exist_ok=True)
    streams = {"Out": "_condor_stdout", "Err": "_condor_stderr"}
    return ClassAd({"Iwd": folder, "Cmd": "job", "ProcId": job.proc, "UserLog": arrival.log, **streams})


def _forget_old_records(records: Path) -> None:
    with suppress(OSError):
        for folder in records.iterdir():
            if all(
                time.time() - file.stat().st_mtime > _RECORDS_KEPT_S for file in (folder, *folder.iterdir())
            ):
                remove_tree(str(folder))


def _id_of(ad: ClassAd) -> JobId:
    cluster, proc = ad.get("ClusterId"), ad.get("ProcId")
    if type(cluster) is not int or type(proc) is not int:
        raise ProtocolError("a job has no id")
    return JobId(cluster, proc)


def _not_written(error: OSError) -> str:
    name = error.filename2 or error.filename or "a file"
    return f"was not fetched: {name}: {error.strerror}. Put that right, and fetch it again"
