"""A PoolExecutor's threads, which carry out what its scheduler decides.

One runs an event loop, with a connection to the schedd that follows the jobs and reaches each worker. The
other submits and removes jobs. Both are started at once, as Python starts no thread once a program is ending.
"""

import asyncio
import atexit
import copy
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from ...classad.vocabulary import JobId, JobStatus
from ...config.errors import SourceError
from ...protocol.commands.queue import Visit, VisitJob
from ...protocol.commands.workers import OUTAGE_S, FollowWorkers, WorkerJob
from ...protocol.errors import Cause, PeerError, Refused
from ...protocol.identity import Service
from ...protocol.rpc.connection import Connection
from ...protocol.wire.codec import decode
from .._errors import ConnectionLostError, NoPoolError, PoolError, RefusedError
from .._pool import Pool
from .._rpc.async_transport import AsyncChannel, AsyncTransport
from .._rpc.connect import as_pool_errors
from .calls import Task
from .scheduler import Job, Scheduler
from .worker import Worker
from .worker_jobs import WorkerJobs

T = TypeVar("T")

_TICK_S = 0.05
_RETRY_INTERVAL_S = 0.2
_LEAVING_TIMEOUT_S = 10.0  # After which the schedd is left to remove the jobs.


class Dispatcher:
    def __init__(self, pool: Pool, jobs: WorkerJobs, scheduler: Scheduler) -> None:
        self._pool, self._jobs, self._scheduler, self._pid = pool, jobs, scheduler, os.getpid()
        self._node = copy.copy(pool._node)
        self._node.transport = AsyncTransport()
        self._ended = threading.Event()

        # For these six. It is reentrant, because the garbage collector may call `close` on any thread.
        self._lock = threading.RLock()
        self._added: list[Task] = []
        self._unfinished: set[Task] = set()
        self._cancelled: list[Task] = []
        self._is_closed = self._is_woken = False
        self._fault: BaseException | None = None

        self._loop = asyncio.new_event_loop()
        self._is_needed, self._may_change_queue = asyncio.Event(), asyncio.Event()
        self._links: dict[Worker, asyncio.Task[None]] = {}
        self._changing: asyncio.Task[None] | None = None  # It outlasts a connection, as its request does.
        self._lost_at: float | None = None
        self._requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="PoolExecutor", daemon=True)
        atexit.register(self.finish)
        threading.Thread(target=self._make_requests, name="PoolExecutor's requests", daemon=True).start()
        self._thread.start()

    # For the program's threads.

    def check_open(self) -> None:
        if self._fault:
            kind = type(self._fault) if isinstance(self._fault, RuntimeError) else RuntimeError
            raise kind(f"the executor has stopped: {self._fault}") from self._fault
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if os.getpid() != self._pid:
            raise RuntimeError("a PoolExecutor works only in the process that made it, and not in a fork")

    def add(self, task: Task) -> None:
        with self._lock:
            self.check_open()
            self._added.append(task)
            self._unfinished.add(task)
            self._wake()
        task.add_done_callback(self._done)

    def close(self) -> None:
        """Takes no more calls, and ends after the last."""
        with self._lock:
            self._is_closed = True
            self._wake()

    def cancel_all(self) -> None:
        with self._lock:
            tasks = list(self._unfinished)
        for task in tasks:
            task.cancel()

    def finish(self) -> None:
        """Closes, and waits for the end. Ctrl-C cancels what is left."""
        if os.getpid() != self._pid:
            return  # A fork has no thread.
        self.close()
        try:
            if threading.current_thread() is not self._thread:
                self._ended.wait()
        except KeyboardInterrupt:
            self.cancel_all()
            self._ended.wait()
            raise

    def _done(self, task: Task) -> None:
        with self._lock:
            self._unfinished.discard(task)
            if task.cancelled():
                self._cancelled.append(task)
                self._wake()

    def _wake(self) -> None:
        if not self._is_woken and os.getpid() == self._pid:
            self._is_woken = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._take_tasks)

    # The event loop's thread.

    @property
    def _is_finished(self) -> bool:
        return self._is_closed and not self._unfinished

    def _take_tasks(self) -> None:
        with self._lock:
            added, cancelled = self._added, self._cancelled
            self._added, self._cancelled, self._is_woken = [], [], False
        self._scheduler.add(added, monotonic())
        if cancelled:
            self._scheduler.cancelled(cancelled, monotonic())
        self._is_needed.set()
        if cancelled or self._is_closed or not self._scheduler.jobs:
            self._may_change_queue.set()

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except BaseException as error:  # Whatever it was, no future may be left waiting.
            self._fail(error)
        finally:
            self._requests.put(None)
            self._ended.set()
            atexit.unregister(self.finish)

    def _fail(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        with self._lock:
            self._fault, tasks = error, list(self._unfinished)
        for task in tasks:
            task.fail(error)
        if self._scheduler.jobs and not isinstance(error, NoPoolError | ConnectionLostError):
            with suppress(PoolError):
                self._pool.remove(list(self._scheduler.jobs), reason="its PoolExecutor has stopped")

    async def _serve(self) -> None:
        """Stays connected while there are calls or jobs, and outlasts a restart of the schedd or master."""
        while self._unfinished or self._scheduler.jobs or not self._is_closed:
            if not self._unfinished and not self._scheduler.jobs:
                self._lost_at = None
                self._is_needed.clear()
                await self._is_needed.wait()
                continue
            try:
                await self._stay_connected()
                if self._is_finished:
                    return
            except RefusedError:
                raise
            except PoolError:
                self._lost_at = self._lost_at or monotonic()
                if self._is_finished:
                    return
                # A pool whose home is gone will not be back.
                if monotonic() > self._lost_at + OUTAGE_S or not self._pool.home.exists():
                    if self._unfinished:
                        raise
                    self._scheduler.forget_jobs(monotonic())
                await asyncio.sleep(_RETRY_INTERVAL_S)

    async def _stay_connected(self) -> None:
        channel = await self._node.connect(Service.SCHEDD)
        assert isinstance(channel, AsyncChannel)
        connection = channel.connection
        with (
            closing(channel),
            as_pool_errors(Service.SCHEDD),
            connection.open(FollowWorkers(self._jobs.id)) as news,
        ):
            try:
                states = _decoded(await news.receive())
            except Refused as error:
                if error.cause is Cause.UNKNOWN:
                    raise RefusedError(
                        "the submit node is too old for this PoolExecutor. Upgrade it."
                    ) from None
                if error.cause is Cause.UNAVAILABLE:
                    raise ConnectionLostError(str(error)) from None
                raise
            self._lost_at = None
            states += await self._find_departed(self._scheduler.jobs.keys() - {each.job for each in states})
            try:
                async with asyncio.TaskGroup() as self._group:
                    self._jobs_changed(connection, states)
                    following = self._group.create_task(self._follow(connection, news))
                    await self._keep_queue()
                    for task in (following, *self._links.values()):
                        task.cancel()
            except* (PeerError, PoolError) as errors:
                is_outage = not isinstance(first := errors.exceptions[0], PoolError)
                raise (
                    ConnectionLostError(f"the schedd cannot be reached: {first}") if is_outage else first
                ) from None
            finally:
                self._links.clear()

    async def _find_departed(self, jobs: set[JobId]) -> list[WorkerJob]:
        """Gives how the jobs ended that left the queue while it was out of reach."""
        states = {job: WorkerJob(job, JobStatus.IDLE) for job in jobs}
        if jobs:
            ads = await self._request(
                partial(self._pool.history, list(jobs), constraint=self._jobs.constraint)
            )
            states |= {state.job: state for state in map(WorkerJob.of, ads)}
        for state in states.values():
            state.is_gone = True
        return list(states.values())

    async def _follow(self, connection: Connection, news: Any) -> None:
        while True:
            self._jobs_changed(connection, _decoded(await news.receive()))

    def _jobs_changed(self, connection: Connection, states: list[WorkerJob]) -> None:
        self._scheduler.jobs_changed(states, monotonic())
        jobs = {job.worker: job for job in self._scheduler.jobs.values() if job.worker}
        for worker in self._links.keys() - jobs.keys():
            self._links.pop(worker).cancel()
        for worker in jobs.keys() - self._links.keys():
            self._links[worker] = self._group.create_task(self._link(connection, jobs[worker], worker))
        self._may_change_queue.set()

    async def _link(self, connection: Connection, job: Job, worker: Worker) -> None:
        """Carries a worker's stream, through any failure on the way, until the schedd says it has ended."""

        def hear(kind: int, value: Any) -> None:
            if job.worker is worker:
                self._scheduler.heard(job, kind, value, monotonic())
            if self._is_finished:
                self._may_change_queue.set()

        while True:
            with (
                suppress(PeerError),
                connection.open(VisitJob(job.state.job, Visit([], worker=worker.attempt))) as call,
            ):
                await worker.stream.carry(call, hear)
            await asyncio.sleep(_RETRY_INTERVAL_S)

    async def _keep_queue(self) -> None:
        """Submits, removes and fetches jobs, until there is neither a call nor a job."""
        scheduler, deadline = self._scheduler, None
        while self._unfinished or scheduler.jobs or self._changing:
            scheduler.tick(now := monotonic())
            if self._is_finished:
                scheduler.dismiss_all("its PoolExecutor has shut down", now)
                if now > (deadline := deadline or now + _LEAVING_TIMEOUT_S):
                    return
            if self._changing and self._changing.done():
                self._changing.result()
                self._changing = None
                continue
            count = 0 if self._changing else scheduler.to_submit(now)
            if not self._changing and (count or scheduler.to_remove or scheduler.to_fetch):
                self._changing = asyncio.create_task(self._change_queue(scheduler.backlog.name, count))
            self._may_change_queue.clear()
            timer = self._loop.call_later(_TICK_S, self._may_change_queue.set)
            await self._may_change_queue.wait()
            timer.cancel()

    async def _change_queue(self, name: str, count: int) -> None:
        scheduler = self._scheduler
        try:
            for reason in set(scheduler.to_remove.values()):
                jobs = [job for job, why in scheduler.to_remove.items() if why == reason]
                await self._request(partial(self._pool.remove, jobs, reason=reason))
                for job in jobs:
                    del scheduler.to_remove[job]
            for job in list(scheduler.to_fetch):
                scheduler.fetched(job, await self._request(partial(self._jobs.fetch, job)), monotonic())
            if count:
                await self._submit(name, count)
        except RefusedError:
            raise
        except PoolError:  # What is not done is still due. If the schedd stays away, `_serve` gives up.
            await asyncio.sleep(_RETRY_INTERVAL_S)
        self._may_change_queue.set()

    async def _submit(self, name: str, count: int) -> None:
        try:
            self._scheduler.submitted(await self._request(partial(self._jobs.submit, count, name)), count)
        except (SourceError, RefusedError) as error:
            self._scheduler.submit_failed(error, count, monotonic())

    async def _request(self, operation: Callable[[], T]) -> T:
        self._requests.put((operation, future := Future[T]()))
        return await asyncio.wrap_future(future)

    # The other thread.

    def _make_requests(self) -> None:
        while request := self._requests.get():
            operation, future = request
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(operation())
                except Exception as error:
                    future.set_exception(error)


def _decoded(item: list[object]) -> list[WorkerJob]:
    return [decode(WorkerJob, each) for each in item]
