"""One question to the pool for all who want its answer, and no request that waits long for it."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...config.errors import SourceError
from .._errors import PoolError

T = TypeVar("T")

FRESH_S = 2.0
_REST_PER_COST = 10  # A costly question is asked less often, so a daemon gives it a tenth of its time.
_LONGEST_REST_S = 30.0
_PROMPT_S = 1.0
_LATE_S = 5.0
_MOST_KEPT = 200
_MOST_AT_ONCE = 32


@dataclass(frozen=True)
class LatestAnswer(Generic[T]):
    """With neither a value nor an error, the first answer is still awaited."""

    value: T | None = None
    error: str = ""


class Shared(Generic[T]):
    def __init__(self, ask: Callable[[], T], fresh_s: float = FRESH_S, late_s: float = _LATE_S) -> None:
        """An answer that takes over `late_s` is reported as missing."""
        self.ask, self._fresh_s = ask, fresh_s
        self._late_s = self._least_late_s = late_s
        self._reading: LatestAnswer[T] = LatestAnswer()
        self._asked_at = self._stale_at = -1e9
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()

    @property
    def is_asking(self) -> bool:
        return not self._idle.is_set()

    def refresh(self) -> None:
        with self._lock:
            if not self.is_asking and (now := time.monotonic()) >= self._stale_at:
                if now > self._stale_at + _LONGEST_REST_S:  # Nobody has looked since.
                    self._reading = LatestAnswer()
                self._asked_at = now
                self._idle.clear()
                threading.Thread(target=self._run, daemon=True).start()

    def get(self, timeout_s: float = _PROMPT_S) -> LatestAnswer[T]:
        """The timeout counts from when the question was put."""
        self.refresh()
        if self._idle.wait(max(0, self._asked_at + timeout_s - time.monotonic())):
            return self._reading
        if not self._reading.error and (silent_s := time.monotonic() - self._asked_at) > self._late_s:
            return LatestAnswer(error=f"there has been no answer for {silent_s:.0f} s")
        return self._reading

    def _run(self) -> None:
        reading = LatestAnswer[T](error="the answer was not understood; see the output of pycondor web")
        rest_s = FRESH_S
        try:
            reading = LatestAnswer(self.ask())
            cost_s = time.monotonic() - self._asked_at
            self._late_s = max(self._least_late_s, 3 * cost_s)  # A large pool is slow, not down.
            # The time that it took for a daemon to come back is no cost.
            rest_s = max(
                self._fresh_s, 0 if self._reading.error else min(cost_s * _REST_PER_COST, _LONGEST_REST_S)
            )
        except (PoolError, SourceError, OSError) as error:
            reading = LatestAnswer(error=str(error))
        finally:
            self._reading, self._stale_at = reading, time.monotonic() + rest_s
            self._idle.set()


class Questions:
    """The latest of the questions that viewers choose, such as one for each job's page."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, Shared[Any]] = {}
        self._lock = threading.Lock()

    def put(
        self, key: Hashable, ask: Callable[[], T], fresh_s: float = FRESH_S, late_s: float = _LATE_S
    ) -> Shared[T]:
        with self._lock:
            shared = self._shared.pop(key, None)
            if not shared:
                if sum(each.is_asking for each in self._shared.values()) >= _MOST_AT_ONCE:
                    raise PoolError("too many questions are waiting for the pool. This one is tried again.")
                shared = Shared(ask, fresh_s, late_s)
            self._shared[key], shared.ask = shared, ask  # It may name clusters that are new.
            if len(self._shared) > _MOST_KEPT:
                del self._shared[next(iter(self._shared))]
            shared.refresh()
            return shared
