"""Sharing a daemon's time between its callers.

A handler runs in steps, from one wait to the next. The time of each step is charged to its caller's requests
of that kind. When those have had a turn, all of them pause. So a thousand costly requests from one user delay
the others no more than one does.
"""

import asyncio
import contextlib
import logging
import types
from collections.abc import Coroutine, Generator
from typing import Any

from ....protocol.auth.acl import Policy
from ....protocol.errors import Cause, Refused
from ....protocol.identity import Access
from ....protocol.rpc.connection import Incoming
from ....protocol.rpc.dispatch import Dispatcher

_TURN_S = 0.01
_PAUSE_PER_SECOND = 0.15  # In the pauses, cheap requests take many steps and the daemon's threads run.
# Each of these holds a list of ads, or a thread. More may come from afar, as a master asks for all its users.
_QUERIES = frozenset({"QueryJobs", "QueryHistory", "QueryUsage", "QueryAds"})
_MOST_LOCAL_QUERIES, _MOST_REMOTE_QUERIES = 12, 48
_STALLED_S = 15.0


class _Caller:
    """One user's requests of one kind."""

    def __init__(self, most_queries: int) -> None:
        self._queries, self._most_queries = asyncio.Semaphore(most_queries), most_queries
        self._monotonic = asyncio.get_running_loop().time
        self._spent_s = self._last_step_ended = 0.0
        self._line = asyncio.Lock()
        self._waiting = 0

    async def run(self, handler: Coroutine[Any, Any, object], *, is_query: bool) -> object:
        with contextlib.closing(handler):
            if not is_query:
                return await self._step_through(handler)
            await self._wait_for_place()
            try:
                return await self._step_through(handler)
            finally:
                self._queries.release()

    async def _wait_for_place(self) -> None:
        """Waits until another query may start.

        Raises Refused if those under way stand still, as when nobody reads them.
        """
        while True:
            last_step_ended = self._last_step_ended
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STALLED_S if self._queries.locked() else None):
                    await self._queries.acquire()
                return
            if self._last_step_ended == last_step_ended:
                raise Refused(
                    Cause.UNAVAILABLE,
                    f"{self._most_queries} of your queries are under way, and none has moved for "
                    f"{_STALLED_S:g} s. End any of your commands that are suspended, and try again",
                )

    @types.coroutine
    def _step_through(self, handler: Coroutine[Any, Any, object]) -> Generator[Any, None, object]:
        """Runs a handler a step at a time, charging each step, and pausing once a turn is used up."""
        error: BaseException | None = None
        while True:
            try:
                if not error and (self._waiting or self._owed_s() >= _TURN_S):
                    yield from self._wait_for_turn().__await__()
            except asyncio.CancelledError as cancelled:
                error = cancelled
            began = self._monotonic()
            self._spent_s = self._owed_s()
            try:
                awaited = handler.throw(error) if error else handler.send(None)
            except StopIteration as end:
                return end.value
            finally:
                error = None
                self._last_step_ended = self._monotonic()
                self._spent_s += self._last_step_ended - began
            try:
                yield awaited
            except (Exception, asyncio.CancelledError) as thrown:  # What the handler waited for has failed.
                error = thrown

    def _owed_s(self) -> float:
        """The time that has been spent, and not yet made up for by a pause."""
        idle_s = self._monotonic() - self._last_step_ended
        return max(0.0, self._spent_s - idle_s / _PAUSE_PER_SECOND)

    async def _wait_for_turn(self) -> None:
        self._waiting += 1
        try:
            async with self._line:
                if (owed_s := self._owed_s()) >= _TURN_S:
                    await asyncio.sleep(owed_s * _PAUSE_PER_SECOND)
        finally:
            self._waiting -= 1


class FairDispatcher(Dispatcher):
    """Has the commands that any member may send take turns. Those that only daemons send never wait."""

    def __init__(self, policy: Policy, log: logging.Logger) -> None:
        super().__init__(policy, log)
        self._callers: dict[tuple[str, str], _Caller] = {}

    async def __call__(self, name: str, fields: object, call: Incoming) -> object:
        handler = super().__call__(name, fields, call)
        del fields
        if name not in self._handlers or self._handlers[name][0].access not in (Access.READ, Access.WRITE):
            return await handler
        key = call.peer.user, name
        if key not in self._callers:
            self._callers[key] = _Caller(_MOST_REMOTE_QUERIES if call.peer.node else _MOST_LOCAL_QUERIES)
        return await self._callers[key].run(handler, is_query=name in _QUERIES)
