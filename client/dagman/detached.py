"""A DAG's manager as a process on its submitter's machine. `_jobs/detached_dags.py` starts it.

Whenever it loses the schedd, as a laptop does in its sleep, it begins again from the progress file, just as a
manager that is a job does when the schedd restarts it.
"""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from ...classad import ClassAd, dags
from ...classad.vocabulary import JobStatus
from ...protocol.commands.dags import EndDag
from ...protocol.commands.queue import QueryHistory
from ...protocol.errors import PeerError
from ...protocol.formats import event_log
from ...protocol.formats.dag_lock import DagLock
from ...protocol.identity import Service
from .._display.table import text, whole
from .._errors import PoolError
from .._jobs.detached_dags import READY, Orders, log_event, log_submit
from .._rpc.async_transport import AsyncChannel, AsyncTransport
from .._rpc.connect import LocalNode
from .._rpc.transport import DaemonSilent
from .detached_nodes import DetachedNodes
from .manager import Manager, log_exit, open_log
from .node_jobs import NodeJobs

T = TypeVar("T")

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30.0
_RELEASE_POLL_S = 1.0


class _JobIsGone(Exception):
    """The queue no longer has the DAG's job, and not because it was removed."""


class _DetachedManager(Manager):
    def __init__(self, orders: Orders, log: logging.Logger) -> None:
        super().__init__(orders.job, orders.options, log, has_begun=orders.is_resumed)
        self._node = LocalNode(None, AsyncTransport(), orders.schedd)
        self._detached = DetachedNodes(self._node, orders.spools, log)
        self._is_logged_as_held = False

    def run_to_end(self) -> int:
        """Gives the DAG's exit code. Raises _JobIsGone."""
        while (code := self._persist(self._run_when_released)) is None:
            time.sleep(_FIRST_PAUSE_S)
        return code

    def end_job(self, code: int) -> None:
        """Has the DAG's job leave the queue, and writes its last event."""
        if self._was_removed:
            self.log_abort("The DAG was removed.")
            return
        self._persist(lambda: self._schedd.call(EndDag(self._id.cluster, code), None))
        ending = ClassAd({"ExitBySignal": False, "ExitCode": code})
        log_event(self._job, event_log.terminated(self._id, time.time(), ending, (0, 0)))

    def log_abort(self, reason: str) -> None:
        log_event(self._job, event_log.aborted(self._id, time.time(), reason))

    def _persist(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work on a new connection, in a new event loop, until no outage cuts it short."""

        async def attempt() -> T:
            with closing(await self._node.connect(Service.SCHEDD)) as channel:
                assert isinstance(channel, AsyncChannel)
                self._schedd = channel.connection
                return await work()

        pause_s, last_fault = _FIRST_PAUSE_S, ""
        while True:
            began = time.monotonic()
            try:
                return asyncio.run(attempt())
            except (PeerError, PoolError, DaemonSilent) as error:
                if time.monotonic() > began + _LONGEST_PAUSE_S:  # This is a new outage.
                    pause_s, last_fault = _FIRST_PAUSE_S, ""
                if (fault := str(error) or "it is silent") != last_fault:
                    self._log.warning("Waiting for the schedd: %s", fault)
                last_fault = fault
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _run_when_released(self) -> int | None:
        while (status := await self._status()) == JobStatus.HELD:
            if not self._is_logged_as_held and (ad := await self._find(self._id)):
                codes = whole(ad, "HoldReasonCode"), whole(ad, "HoldReasonSubCode")
                self._log_hold(event_log.held(self._id, time.time(), text(ad, "HoldReason"), *codes))
            await asyncio.sleep(_RELEASE_POLL_S)
        if self._is_logged_as_held and status != JobStatus.REMOVED:
            self._log_hold(event_log.released(self._id, time.time(), "The DAG was released."))
        return await self._run_locked(recovers=self._has_begun)

    def _log_hold(self, event: event_log.JobEvent) -> None:
        """Tells whoever waits on the log of a hold or a release."""
        self._is_logged_as_held = event.type == event_log.EventType.JOB_HELD
        with suppress(OSError):  # It may be held because its folder is away.
            log_event(self._job, event)

    async def _status(self) -> object:
        """That of the DAG's job. Raises _JobIsGone."""
        ad = await self._find(self._id) or await self._find(self._id, QueryHistory)
        if not ad and "GlobalJobId" in self._job:  # The history may have forgotten it.
            return JobStatus.REMOVED
        if not ad or self._job.setdefault("GlobalJobId", ad["GlobalJobId"]) != ad["GlobalJobId"]:
            raise _JobIsGone
        if ad["JobStatus"] == JobStatus.COMPLETED:
            raise _JobIsGone
        return ad["JobStatus"]

    async def _is_removed(self) -> bool:
        return await self._status() == JobStatus.REMOVED

    async def _until_stopped(self, jobs: NodeJobs) -> bool:
        await jobs.dag_is_held.wait()
        return True


def main() -> int:
    orders = Orders.read(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that its scripts are ended.
    with ExitStack() as held:
        try:
            log = open_log(orders.job, orders.options)
            lock = held.enter_context(DagLock(orders.job[dags.DAG_FILE]))
            if not orders.is_resumed:
                log_submit(orders.job)
        except OSError as error:
            print("another is running this DAG" if isinstance(error, BlockingIOError) else error)
            return 1
        _report_ready()
        if lock.warning:
            log.warning("%s", lock.warning)
        manager = _DetachedManager(orders, log)
        try:
            code = manager.run_to_end()
        except _JobIsGone:
            log.error("The DAG's job is no longer in the queue. Submit the DAG again to go on")
            lock.has_ended = True
            manager.log_abort("The DAG's job is no longer in the queue.")
            return 1
        lock.has_ended = True
        log_exit(log, code)
    manager.end_job(code)  # Last, as whoever waits for it may submit the DAG again at once.
    return code


def _report_ready() -> None:
    """Tells the command that started this process, and lets go of the pipe to it."""
    sys.stdout.buffer.write(READY)
    sys.stdout.buffer.flush()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    sys.exit(main())
