"""Python functions on a pool's machines, behind the standard library's Executor interface."""

import math
import operator
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future
from functools import partial
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from .._pool import Pool
from .calls import CallFuture, Map
from .dispatcher import Dispatcher
from .pickling import PickledFunction, Pieces
from .scheduler import Limits, Scheduler
from .worker import Setup
from .worker_jobs import WorkerJobs

P = ParamSpec("P")
T = TypeVar("T")

_MOST_CALLS_FROM_ITERATORS = 2_000_000


class PoolExecutor(Executor):
    """Runs calls in interpreters that are jobs on `pool`, by default `Pool()`.

    `max_workers`, `initializer`, `initargs` and `max_tasks_per_child` are as for ProcessPoolExecutor, but
    without `max_workers` there are as many as the work and the pool allow. `commands` are submit commands
    for every job, such as `request_memory="2GB"`.

    A future raises the function's own exception, or a PoolError if its job is removed or killed.
    Unlike a thread's, it can be cancelled while it runs, which removes the job.
    """

    def __init__(
        self,
        pool: Pool | None = None,
        *,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        max_tasks_per_child: int | None = None,
        **commands: object,
    ) -> None:
        pool = Pool() if pool is None else pool
        if not isinstance(pool, Pool):
            raise TypeError(
                f"pool is a Pool, not {type(pool).__name__}; write max_workers=N to limit the jobs"
            )
        for name, count in {"max_workers": max_workers, "max_tasks_per_child": max_tasks_per_child}.items():
            if count is not None and operator.index(count) < 1:
                raise ValueError(f"{name} must be 1 or more")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        jobs = WorkerJobs(pool, commands)
        for warning in jobs.warnings:
            warnings.warn(warning, stacklevel=2)
        self._pieces, start = Pieces(), None
        if initializer is not None:
            start = PickledFunction(initializer, self._pieces).only_call(tuple(initargs), {})
            start.share()
        self._setup = Setup(start, lambda: jobs.has_own_python)
        most_calls = max_tasks_per_child or math.inf
        limits = Limits(max_workers, most_calls, jobs.retries, jobs.life_s, jobs.most_per_submit)
        self._dispatcher = Dispatcher(pool, jobs, Scheduler(limits, self._setup))
        weakref.finalize(self, self._dispatcher.close).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Pickles the call as it is now, and returns at once."""
        self._prepare()
        try:
            future = CallFuture(_name_of(fn), PickledFunction(fn, self._pieces).only_call(args, kwargs))
        except Exception as error:
            return _failed(error)
        self._dispatcher.add(future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Pickles all the calls, and gives their results in order. Each `chunksize` of them count as one."""
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more")
        self._prepare()
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = _finite_rows(iterables)
        try:
            function = PickledFunction(fn, self._pieces)
        except Exception as error:
            return map(Future.result, [_failed(error)])
        calls = Map(_name_of(fn), function, iter(lambda: list(islice(rows, chunksize)), []))
        self._dispatcher.add(calls)
        return calls.results(deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` stops the unfinished ones, running ones too."""
        self._dispatcher.close()
        if cancel_futures:
            self._dispatcher.cancel_all()
        if wait:
            self._dispatcher.finish()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.shutdown(cancel_futures=isinstance(error, KeyboardInterrupt))

    def _prepare(self) -> None:
        self._dispatcher.check_open()
        if sys.path != self._setup.import_path:
            self._setup.import_path = list(sys.path)


def _failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _finite_rows(iterables: tuple[Iterable[Any], ...]) -> Iterator[tuple[Any, ...]]:
    """The arguments of each call. An endless source is refused before its calls can fill the disk."""
    rows = zip(*iterables, strict=False)
    if any(isinstance(each, Sized) for each in iterables):
        return rows
    read = list(islice(rows, _MOST_CALLS_FROM_ITERATORS + 1))
    if len(read) > _MOST_CALLS_FROM_ITERATORS:
        raise ValueError(
            f"the iterator gives over {_MOST_CALLS_FROM_ITERATORS:,} items, which is the limit for map. "
            "Check that it ends; then pass a list, or map it in parts."
        )
    return iter(read)


def _name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return "".join(c for c in name if c.isalnum() or c == "_")[:80] or "function"
