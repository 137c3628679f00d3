"""What a program has asked a PoolExecutor for: a future's one call, or a map's many."""

import pickle
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .pickling import Pickled, PickledFunction
from .worker_main import describe, load

_ARGUMENTS_IN_MEMORY_BYTES = 1024 * 1024


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a job, so that its traceback is printed too."""


class Outcome(NamedTuple):
    """A call's end, as its worker sends it."""

    payload: bytes
    exception: str
    trace: str  # Empty if the function returned.

    def unpickled(self) -> tuple[Any, BaseException | None]:
        """Gives the result, or else the exception."""
        cause = RemoteTraceback(f"\n{self.trace.rstrip()}") if self.trace else None
        try:
            value = load((1, self.payload), _is_ours)
            if cause:  # By BaseException's own setter, which a frozen dataclass does not block.
                BaseException.__setattr__(value, "__cause__", cause)
        except BaseException as error:
            failure = pickle.UnpicklingError(f"{describe(self.exception)} cannot be unpickled: {error!r}")
            failure.__cause__ = cause or error
            return None, failure
        return (None, value) if cause else (value, None)


def _is_ours(kind: type) -> bool:
    """Whether it is the caller's own class, which a worker's copy must not change."""
    return getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind


class Task(Protocol):
    """A CallFuture or a Map. Only the dispatcher's thread takes and settles its calls."""

    name: str
    untaken: int
    is_executing: bool

    def take(self) -> "Call": ...

    def settle(self, index: int, result: Any, error: BaseException | None) -> None: ...

    def fail_untaken(self, error: BaseException) -> None: ...

    def fail(self, error: BaseException) -> None:
        """Fails all that is not settled."""

    def cancel(self) -> bool: ...

    def done(self) -> bool: ...

    def cancelled(self) -> bool: ...

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


@dataclass(eq=False, slots=True)
class Call:
    task: Task
    index: int
    pickled: Pickled
    number: int = 0  # Among those that its present worker has been given.
    retries: int = 0
    is_suspect: bool = False  # A job has broken a limit while running it.

    def fail(self, error: BaseException) -> None:
        self.task.settle(self.index, None, error)


class CallFuture(Future[Any]):
    """To Future it is pending until it is done, so that `cancel` can also stop a call that runs."""

    def __init__(self, name: str, pickled: Pickled) -> None:
        super().__init__()
        self.name, self.untaken, self.is_executing = name, 1, False
        self._pickled = [pickled]
        self.add_done_callback(_tell_waiters_of_cancellation)

    def running(self) -> bool:
        return self.is_executing and not self.done()

    def take(self) -> Call:
        self.untaken = 0
        return Call(self, 0, self._pickled.pop())

    def settle(self, index: int, result: Any, error: BaseException | None) -> None:
        with suppress(InvalidStateError):  # It was cancelled meanwhile.
            self.set_result(result) if error is None else self.set_exception(error)

    def fail_untaken(self, error: BaseException) -> None:
        self.settle(0, None, error)

    fail = fail_untaken


def _tell_waiters_of_cancellation(future: Future[Any]) -> None:
    if future.cancelled():
        future.set_running_or_notify_cancel()


class Map:
    """The calls of one `map`. Their arguments wait in a temporary file, and none of them has a Future."""

    def __init__(self, name: str, function: PickledFunction, chunks: Iterable[Sequence[Any]]) -> None:
        self.name, self.is_executing, self._function = name, False, function
        self._file = tempfile.SpooledTemporaryFile(_ARGUMENTS_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False
        self._with_pieces: dict[int, Pickled] = {}
        self._outcomes: dict[int, tuple[Any, BaseException | None]] = {}
        self._changed = threading.Condition()
        self._end: Future[None] = Future()
        self._fault: BaseException | None = None
        Pickled(1, function.parts).share()
        self._count = self._taken = self._settled = 0
        for chunk in chunks:
            if not self._store(chunk):
                break  # Iteration ends at the first exception, so no later result could be seen.
        self.untaken = self._count - len(self._outcomes)
        self._file.seek(0)
        self._check_end()

    def _store(self, chunk: Sequence[Any]) -> bool:
        index, self._count = self._count, self._count + 1
        try:
            arguments = self._function.arguments_of_chunk(chunk)
        except Exception as error:
            self._outcomes[index], self._settled = (None, error), 1
            return False
        if arguments.pieces:
            self._with_pieces[index] = arguments
        else:
            self._file.write(pickle.dumps(tuple(arguments)))
        return True

    def take(self) -> Call:
        index, self._taken, self.untaken = self._taken, self._taken + 1, self.untaken - 1
        arguments = self._with_pieces.pop(index, None) or Pickled(*pickle.load(self._file))
        return Call(self, index, self._function.with_arguments(arguments))

    def settle(self, index: int, result: Any, error: BaseException | None) -> None:
        with self._changed:
            self._outcomes[index] = result, error
            self._settled += 1
            self._changed.notify()
        self._check_end()

    def fail_untaken(self, error: BaseException) -> None:
        self._with_pieces.clear()
        if self.untaken:
            self._settled, self.untaken = self._settled + self.untaken - 1, 0
            self.settle(self._taken, None, error)

    def fail(self, error: BaseException) -> None:
        self._fault = error
        self.cancel()

    def cancel(self) -> bool:
        is_cancelled = self._end.cancel()
        with self._changed:
            self._changed.notify()
        return is_cancelled

    def done(self) -> bool:
        return self._end.done()

    def cancelled(self) -> bool:
        return self._end.cancelled()

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        this = weakref.ref(self)  # A cycle would keep its arguments until the next collection.
        self._end.add_done_callback(lambda _: callback(this()))

    def results(self, deadline: float | None) -> Iterator[Any]:
        """Yields them in order. Whatever ends the iteration early cancels the rest."""
        try:
            for index in range(self._count):
                if index not in self._outcomes:
                    self._await(index, deadline)
                results, error = self._outcomes.pop(index)
                if error is not None:
                    raise error
                yield from results
        finally:
            self.cancel()

    def _await(self, index: int, deadline: float | None) -> None:
        with self._changed:
            while index not in self._outcomes:
                if self._end.cancelled():
                    raise self._fault or CancelledError
                if not self._changed.wait(None if deadline is None else deadline - time.monotonic()):
                    raise TimeoutError

    def _check_end(self) -> None:
        if self._settled == self._count:
            with suppress(InvalidStateError):
                self._end.set_result(None)
