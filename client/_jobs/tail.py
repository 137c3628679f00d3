"""Reading the end of a job's file: where the job runs or, once it has stopped, at home."""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

from ...classad import ClassAd, Expr
from ...classad.parallel import FURTHER_GROUPS, node_ads
from ...classad.printing import format_value
from ...classad.vocabulary import JobId, JobStatus
from ...config.paths import HERE
from ...protocol.commands.queue import STREAM_FILES, Excerpt, PeekJob, QueryHistory, QueryJobs
from ...protocol.commands.spool import FETCHED, SPOOL_NAME, SUBMIT_IWD
from ...protocol.errors import Cause, ProtocolError, Refused
from ...protocol.formats.file_notes import (
    FILES_LEFT,
    FILES_RENAMED,
    STREAMS_LEFT,
    WHOLE_SANDBOX,
    left_files,
    renamed_files,
)
from ...protocol.host import long_path, open_promptly
from ...protocol.identity import Service
from .._errors import PoolError, RefusedError
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.transport import DEFAULT_TIMEOUT_S
from .operations import find_job, list_jobs
from .selection import one_job

_ASK_AGAIN_S = 0.25
_STOPPING_TIMEOUT_S = 30.0
_CHUNK_BYTES = 256 * 1024
_STREAM_ATTRIBUTES = {"stdout": "Out", "stderr": "Err"}
_STREAMS = dict(zip(_STREAM_ATTRIBUTES, STREAM_FILES, strict=True))  # What to ask a running job for.
_STARTED = "JobCurrentStartDate"
_ATTRIBUTES = [
    *("JobStatus", "RemoteHost", "NumJobStarts", _STARTED, "EnteredCurrentStatus", "ExitBySignal"),
    *("Iwd", "Out", "Err", "StreamOut", "StreamErr", "JobUniverse", "MinHosts", FURTHER_GROUPS),
    *(SUBMIT_IWD, SPOOL_NAME, FETCHED, FILES_LEFT, FILES_RENAMED, STREAMS_LEFT),
]


async def tail(
    node: LocalNode, job: JobId | str, file: str, max_bytes: int | None, follow: bool, part: int
) -> AsyncGenerator[bytes, None]:
    """`part` is the number of a parallel job's node."""
    job_id = one_job(job)
    if max_bytes is not None and not 0 < max_bytes < 2**63:
        raise ValueError("max_bytes must be at least 1; None means the whole file")
    excerpt = Excerpt(_STREAMS.get(file) or HERE.with_slashes(file), -(max_bytes or 0), follow)
    deadline = time.monotonic() + _STOPPING_TIMEOUT_S
    with as_pool_errors(Service.SCHEDD):
        while True:
            delivered = False
            try:
                async with aclosing(peek(node, PeekJob(job_id, excerpt, part))) as chunks:
                    async for chunk in chunks:
                        delivered = True
                        yield chunk
                return
            except Refused as refusal:
                if delivered or refusal.cause not in (Cause.UNAVAILABLE, Cause.UNKNOWN):
                    raise
                ad = await find_job(node, job_id, _ATTRIBUTES)
                if _has_stopped(ad, is_for_good=follow):
                    if "RemoteHost" not in ad:
                        break
                    if not follow and time.monotonic() > deadline:
                        raise RefusedError(
                            f"job {job_id} is still being stopped, and its files have yet to come back."
                        ) from None
                elif refusal.cause is Cause.UNKNOWN:
                    raise
                elif not follow:
                    raise RefusedError(f"{refusal}. `pycondor tail -f {job_id}` waits for it.") from None
                else:
                    excerpt.offset = 0  # All that it writes from now on is news.
            await node.transport.sleep(_ASK_AGAIN_S)
    path = await _returned_path(node, job_id, ad, file, part)
    async with aclosing(read_from(node, path, excerpt.offset)) as chunks:
        async for chunk in chunks:
            yield chunk


def _has_stopped(job: ClassAd, *, is_for_good: bool) -> bool:
    """Whether its files are to be sought at home. A job that is held may yet run again."""
    status = job.get("JobStatus")
    if status == JobStatus.HELD:
        return not is_for_good and bool(job.get("NumJobStarts") or STREAMS_LEFT in job or "RemoteHost" in job)
    return status in (JobStatus.COMPLETED, JobStatus.REMOVED)


async def peek(node: LocalNode, request: PeekJob) -> AsyncGenerator[bytes, None]:
    """Reads a file of a job that is running, or whose outputs are in the spool."""
    timeout_s = None if request.excerpt.follow else DEFAULT_TIMEOUT_S
    with closing(await node.connect(Service.SCHEDD)) as channel:
        async with aclosing(channel.stream(request, timeout_s)) as items:
            async for item in items:
                if not isinstance(item, bytes):
                    raise ProtocolError("a piece of a file is not bytes")
                yield item


async def read_from(node: LocalNode, path: str, offset: int) -> AsyncGenerator[bytes, None]:
    """Reads a file on this machine. A negative offset counts from its end."""
    with open(path, "rb", opener=open_promptly) as returned:
        if offset:
            returned.seek(offset if offset > 0 else max(os.fstat(returned.fileno()).st_size + offset, 0))
        while chunk := await node.transport.offload(lambda: returned.read(_CHUNK_BYTES)):
            yield chunk


async def _returned_path(node: LocalNode, job: JobId, ad: ClassAd, file: str, part: int) -> str:
    """Finds the file at home that a job has written, and makes sure that it is that job's. Raises PoolError.

    `file` is "stdout", "stderr" or a name, and `part` a parallel job's node.
    """
    if not 0 <= part < len(parts := node_ads(ad) or [ad]):
        raise PoolError(f"job {job} had {len(parts)} node(s), numbered from 0.")
    ad, stream = parts[part], _STREAM_ATTRIBUTES.get(file)
    name = str(ad.evaluate(stream)) if stream else file
    if HERE.is_null(name):
        command = "output" if file == "stdout" else "error"
        raise PoolError(f"job {job} has ended, and kept no {file}. Set `{command}` in the submit file.")
    if why_not := _why_not_returned(ad, stream, name):
        raise PoolError(f"job {job} {why_not}.")
    saved_as = {each.name: each.saved_as for each in renamed_files(ad)}
    own = name if stream else saved_as.get(HERE.normal(name), name)
    path = os.path.join(str(ad.get(SUBMIT_IWD) or ad.evaluate("Iwd")), own)
    if part and os.path.isfile(long_path(renamed := f"{path}.node{part}")):
        path = renamed
    if not os.path.isfile(long_path(path)):
        raise PoolError(f"job {job} has ended, and {path} is not there. Was it among the job's outputs?")
    status = os.stat(long_path(path))
    if not stream and max(status.st_mtime, status.st_ctime) < _date(ad, _STARTED):
        raise PoolError(f"job {job} has ended, and did not write {path}, which is older than its last run.")
    if stream and (later := await _later_writer(node, job, ad, name, status.st_mtime)):
        raise PoolError(f"job {job} has ended, and job {later} has since written over {path}.")
    return path


def _why_not_returned(ad: ClassAd, stream: str | None, name: str) -> str:
    if not ad.get("NumJobStarts") and STREAMS_LEFT not in ad:
        return "never started, so it has written nothing"
    if SPOOL_NAME in ad and FETCHED not in ad:
        return "was spooled, and its files were never fetched"
    if stream and ad.get(f"Stream{stream}") is True and SPOOL_NAME not in ad:
        return ""
    if ad.get(STREAMS_LEFT) is True:
        return "has stopped, and nothing came back from its last run"
    for left in left_files(ad):
        if stream:
            is_left = left.name == name and left.is_stream
        else:
            # Part of a folder may have come home, but only if the job exited by itself.
            is_in_folder = left.name == WHOLE_SANDBOX or (
                left.name.endswith("/") and name.startswith(left.name)
            )
            is_left = left.name == HERE.normal(name) or (is_in_folder and "ExitBySignal" not in ad)
        if is_left:
            return f"has stopped, and {name} did not come back: {left.reason}"
    return ""


async def _later_writer(
    node: LocalNode, job: JobId, ad: ClassAd, name: str, written_at: float
) -> JobId | None:
    """A job of a later cluster that has the same file for a stream, and may have written it since."""
    if written_at < _date(ad, "EnteredCurrentStatus"):
        return None
    is_later = (
        f"ClusterId > {job.cluster} && NumJobStarts > 0 && {STREAMS_LEFT} =!= true"
        f" && {_STARTED} >= {_date(ad, _STARTED)} && {_STARTED} <= {int(written_at)}"
        f" && Iwd =?= {format_value(ad.get('Iwd'))}"
        f" && (Out =?= {format_value(name)} || Err =?= {format_value(name)})"
    )
    is_yet_to_return = f'JobStatus == {JobStatus.RUNNING} && ShouldTransferFiles =?= "YES"'
    is_ours = f"ClusterId == {job.cluster} && ProcId == {job.proc}"
    # The history has the latest first, so the search ends at our own job.
    searches = (
        (QueryJobs, f"{is_later} && !({is_yet_to_return})"),
        (QueryHistory, f"({is_later}) || ({is_ours})"),
    )
    for place, constraint in searches:
        for found in await list_jobs(node, place, None, Expr.parse(constraint), ["ClusterId", "ProcId"], 1):
            if found["ClusterId"] > job.cluster:
                return JobId(found["ClusterId"], found["ProcId"])
    return None


def _date(ad: ClassAd, name: str) -> int:
    value = ad.get(name)
    return value if type(value) is int else 0
