"""Reading what has become of jobs from their event logs and their DAGs' progress files, after a restore.

It also deletes the lock file of a DAG that has ended without a manager.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import TypeVar

from ...classad.vocabulary import JobId, JobStatus
from ...config.errors import SubmitError
from ...protocol.commands.attempts import Exit, Hold
from ...protocol.commands.dags import REMOVED, RemoveDagLock
from ...protocol.commands.restoring import LastState, LogRead, ReadDagEndings, ReadLastStates
from ...protocol.formats.dag_lock import remove_unused_lock
from ...protocol.formats.dag_progress import progress_path, read_progress
from ...protocol.formats.event_log import EventType, JobEvent, parse_events
from ...protocol.host import open_promptly
from ...protocol.rpc.connection import Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.wire.codec import encode
from ...protocol.wire.command import Done
from ..core.jobs.accounts import is_foreign_user
from ..core.jobs.file_servers import NO_ANSWER, FileServers, file_call_timeout
from ..core.runtime.context import Context

T = TypeVar("T")

_CHUNK_BYTES = 2**20
_TIMEOUT_S = 20.0  # With a file server, for one chunk.
_STATES_PER_ITEM = 500
_ENDING = re.compile(r"\(\d\) \w+ termination \((return value|signal) (-?\d{1,10})\)")
_HOLD_CODES = re.compile(r"Code (\d{1,9}) Subcode (-?\d{1,10})")
_GOING_ON = (EventType.EXECUTE, EventType.JOB_EVICTED, EventType.JOB_RELEASED)


class LastStates:
    def __init__(self, context: Context, servers: FileServers) -> None:
        self._context, self._servers = context, servers
        self._silent_servers: set[str] = set()

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(ReadLastStates, self._read_log)
        dispatcher.add(ReadDagEndings, self._read_dag)
        dispatcher.add(RemoveDagLock, self._remove_dag_lock)

    async def _read_log(self, request: ReadLastStates, call: Incoming) -> LogRead:
        reader = _LogReader(request)
        try:
            while await self._on_disk(request.path, reader.read_more):
                pass
        except OSError as error:
            self._context.log.info("Cannot read %s: %s", request.path, error.strerror)
            return LogRead(is_readable=False)
        await _send(call, list(reader.states.values()))
        return reader.summary

    async def _read_dag(self, request: ReadDagEndings, call: Incoming) -> Done:
        try:
            states = await self._on_disk(request.dag_file, partial(_dag_endings, request))
        except (OSError, SubmitError) as error:
            self._context.log.info("Cannot read the progress of %s: %s", request.dag_file, error)
        else:
            await _send(call, states)
        return Done()

    async def _remove_dag_lock(self, request: RemoveDagLock, call: Incoming) -> Done:
        try:
            await self._on_disk(request.dag_file, partial(remove_unused_lock, request.dag_file))
        except (OSError, ValueError) as error:
            self._context.log.info("Cannot remove the lock of %s: %s", request.dag_file, error)
        return Done()

    async def _on_disk(self, path: str, work: Callable[[], T]) -> T:
        """A file server that does not answer is waited for once, and not for each of its files."""
        if is_foreign_user(self._context.launch.account) or not os.path.isabs(path):
            raise PermissionError(errno.EPERM, "it is outside the spool")
        server = self._context.world.file_server_of(path)
        if server in self._silent_servers:
            raise OSError(errno.ECANCELED, NO_ANSWER)
        try:
            async with file_call_timeout(_TIMEOUT_S if server else None):
                return await self._servers.disk_for(path).at(path).offload(work)
        except OSError as error:
            if server and error.errno == errno.ECANCELED:
                self._silent_servers.add(server)
            raise


class _LogReader:
    def __init__(self, request: ReadLastStates) -> None:
        self.states: dict[JobId, LastState] = {}
        self.summary = LogRead(is_readable=True)
        self._request = request
        self._waiting = {key: count for count, key in enumerate(request.waiting, 1)}
        self._offset = 0

    def read_more(self) -> bool:
        """Blocks. Gives whether there is more to read."""
        _check_is_file(self._request.path)
        with open(self._request.path, "rb", opener=open_promptly) as log:
            log.seek(self._offset)
            data = log.read(_CHUNK_BYTES)
        events, size = parse_events(data)
        self._offset += size or len(data)
        for event in events:
            self._apply(event)
        return len(data) == _CHUNK_BYTES

    def _apply(self, event: JobEvent) -> None:
        summary, job = self.summary, event.job
        summary.last_cluster = max(summary.last_cluster, job.cluster)
        if self._waiting:
            summary.written = max(summary.written, self._waiting.get(event.key, 0))
        if not self._request.first_cluster <= job.cluster <= self._request.last_cluster:
            return
        state = self.states.get(job) or LastState(job)
        if event.type == EventType.SUBMIT:
            state = LastState(job, submits=state.submits + 1, submit_date=_date_of(event))
        elif state.status not in (JobStatus.COMPLETED, JobStatus.REMOVED):
            _advance(state, event)
        self.states[job] = state


def _advance(state: LastState, event: JobEvent) -> None:
    first, second, *_ = (*event.details, "", "")
    if event.type == EventType.JOB_TERMINATED and (ending := _ENDING.match(first)):
        state.status = JobStatus.COMPLETED.value
        state.exit = Exit(signal=int(ending[2])) if ending[1] == "signal" else Exit(code=int(ending[2]))
    elif event.type == EventType.JOB_ABORTED:
        state.status, state.remove_reason = JobStatus.REMOVED.value, first[:4096]
    elif event.type == EventType.JOB_HELD and (codes := _HOLD_CODES.match(second)):
        state.status, state.hold = JobStatus.HELD.value, Hold(int(codes[1]), int(codes[2]), first)
        state.was_released = False
    elif event.type in _GOING_ON:
        state.status, state.was_released = JobStatus.IDLE.value, True
    else:
        return
    state.date = _date_of(event)


def _date_of(event: JobEvent) -> float:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(event.time).timestamp()
    return 0.0


def _dag_endings(request: ReadDagEndings) -> list[LastState]:
    _check_is_file(progress_path(request.dag_file))
    progress = read_progress(request.dag_file)
    if not progress or progress.job != request.job:
        return []
    states = [
        state
        for (_, _, step), result in progress.steps.items()
        if step == "JOB"
        for state in _endings(result)
    ]
    if "over" in progress.facts:
        states.append(_ended(progress.job_id, progress.facts["over"]))
    return states


def _endings(result: object) -> Iterator[LastState]:
    """A node's result is its cluster, each of its jobs' codes, and the first code that was a failure."""
    match result:
        case [int(cluster), *codes, _] if 0 < cluster < 2**62:
            for proc, code in enumerate(codes):
                if isinstance(code, int) and abs(code) < 2**62:
                    yield _ended(JobId(cluster, proc), code)


def _ended(job: JobId, code: int) -> LastState:
    if code == REMOVED:
        return LastState(job, JobStatus.REMOVED.value, remove_reason="its DAG has recorded its removal")
    return LastState(job, JobStatus.COMPLETED.value, exit=Exit(signal=-code) if code < 0 else Exit(code))


def _check_is_file(path: str) -> None:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "it is not a plain file")


async def _send(call: Incoming, states: list[LastState]) -> None:
    for start in range(0, len(states), _STATES_PER_ITEM):
        await call.send([encode(state) for state in states[start : start + _STATES_PER_ITEM]])
