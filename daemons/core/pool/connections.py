"""Sharing one connection to a peer among all who call it, and noticing a dead one before its heartbeats."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ....protocol.errors import PeerError, Unreachable
from ....protocol.rpc.connection import HEARTBEAT_S, Connection
from ..runtime.context import Context

K = TypeVar("K", bound=Hashable)
_ADDRESS_CHECK_S = 2.0
_LOOK_S = 5.0
# A peer that is alive is heard within this, however slow the link.
_LONGEST_SILENCE_S = HEARTBEAT_S + _LOOK_S


@dataclass
class _SharedConnection:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    connection: Connection | None = None
    failure: PeerError | None = None
    callers: int = 0


class Connections(Generic[K]):
    """One connection for each key, made on demand. Callers that arrive during a dial share its result."""

    def __init__(self) -> None:
        self._by_key: dict[K, _SharedConnection] = {}

    async def get(self, key: K, dial: Callable[[], Awaitable[Connection]]) -> Connection:
        shared = self._by_key.get(key) or self._by_key.setdefault(key, _SharedConnection())
        if shared.connection and not shared.connection.error and not shared.callers:
            return shared.connection
        earlier_failure = shared.failure
        shared.callers += 1
        try:
            async with shared.lock:
                if shared.connection and not shared.connection.error:
                    return shared.connection
                if shared.failure is not earlier_failure:
                    raise Unreachable(str(shared.failure))
                try:
                    shared.connection = await dial()
                except PeerError as error:
                    shared.failure = error
                    raise Unreachable(str(error)) from None
                shared.connection.on_close(lambda: self._forget(key))
                return shared.connection
        finally:
            shared.callers -= 1
            self._forget(key)

    def cut(self, reason: str, is_unwanted: Callable[[K], bool]) -> None:
        for key, shared in list(self._by_key.items()):
            if shared.connection and is_unwanted(key):
                shared.connection.cut(reason)

    def cut_one(self, key: K, reason: str) -> None:
        if (shared := self._by_key.get(key)) and shared.connection:
            shared.connection.cut(reason)

    def _forget(self, key: K) -> None:
        shared = self._by_key.get(key)
        if shared and not shared.callers and (not shared.connection or shared.connection.error):
            del self._by_key[key]


@contextmanager
def cut_if_silent(connection: Connection) -> Iterator[None]:
    """Cuts the connection if its peer misses one heartbeat. For use while a job is waiting to start."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look(heard: int, silent_s: float) -> None:
        nonlocal timer
        silent_s = silent_s + _LOOK_S if connection.bytes_heard == heard else 0
        if silent_s >= _LONGEST_SILENCE_S:
            connection.cut(f"{connection.label} was silent for {silent_s:g} s")
        else:
            timer = loop.call_later(_LOOK_S, look, connection.bytes_heard, silent_s)

    timer = loop.call_later(_LOOK_S, look, connection.bytes_heard, 0)
    try:
        yield
    finally:
        timer.cancel()


async def watch_own_address(context: Context) -> None:
    """Cuts the connections from addresses that this machine no longer has.

    They would not fail by themselves, but fall silent for a minute.
    """
    while True:
        await asyncio.sleep(_ADDRESS_CHECK_S)
        for ip in context.endpoint.cut_stranded():
            context.log.info("This machine no longer has the address %s; connecting again", ip)
