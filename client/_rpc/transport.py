"""The interface through which an operation does all its waiting, and the blocking form of it.

Operations are written once, as coroutines over a Transport. The blocking one never suspends, so
`run_blocking` runs such a coroutine to its end with no event loop.
"""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from ...protocol.errors import Unreachable
from ...protocol.identity import Service
from ...protocol.rpc.blocking import BlockingConnection
from ...protocol.wire.command import Command, Reply

T = TypeVar("T")

# Gives how many seconds to wait for the next message; None for ever.
NextTimeout = Callable[[], float | None]

DEFAULT_TIMEOUT_S = 120.0


class DaemonSilent(Exception):
    """A daemon sent nothing for too long. Not a TimeoutError, which a user's callback could raise as well."""


class Channel(Protocol):
    """A connection to one daemon."""

    async def call(
        self,
        request: Command[Reply],
        *,
        items: Iterable[object] | None = None,
        on_item: Callable[[Any], object] | None = None,
        next_timeout_s: NextTimeout = lambda: DEFAULT_TIMEOUT_S,
    ) -> Reply:
        """Sends a request and `items`, hands each item that comes back to `on_item`, and gives the reply.

        Raises PeerError or DaemonSilent.
        """

    def stream(self, request: Command[Any], timeout_s: float | None) -> AsyncGenerator[Any, None]:
        """Sends a request, and yields the items that come back at the caller's own pace."""

    def close(self) -> None: ...


class Transport(Protocol):
    """How an operation connects, sleeps and runs slow work: by blocking, or under asyncio."""

    async def connect(self, home: str, service: Service) -> Channel:
        """Connects to a daemon on this machine.

        Raises Unreachable if nothing listens, and another PeerError if the daemon refuses.
        """

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs work that reads files or computes at length, without holding up an event loop."""


def run_blocking(operation: Coroutine[Any, Any, T]) -> T:
    """Runs an operation on the blocking transport to its end, and gives its result."""
    try:
        operation.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    operation.close()
    raise RuntimeError("an operation on the blocking transport was suspended")


def iterate_blocking(operation: AsyncGenerator[T, None]) -> Iterator[T]:
    """Runs an operation on the blocking transport, and yields what it yields."""
    try:
        while True:
            yield run_blocking(anext(operation))
    except StopAsyncIteration:
        return
    finally:
        run_blocking(operation.aclose())


class BlockingTransport:
    """The Transport of `Pool` and of the commands."""

    async def connect(self, home: str, service: Service) -> Channel:
        try:
            return _BlockingChannel(BlockingConnection(home, service))
        except OSError as error:
            raise Unreachable(f"cannot reach the {service}: {error.strerror or error}") from None

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()


class _BlockingChannel:
    def __init__(self, connection: BlockingConnection) -> None:
        self._connection = connection

    async def call(
        self,
        request: Command[Reply],
        *,
        items: Iterable[object] | None = None,
        on_item: Callable[[Any], object] | None = None,
        next_timeout_s: NextTimeout = lambda: DEFAULT_TIMEOUT_S,
    ) -> Reply:
        conversation = self._connection.stream(request, items)
        while True:
            self._connection.timeout_s = next_timeout_s()
            try:
                item = next(conversation)
            except StopIteration as end:
                reply: Reply = end.value
                return reply
            except TimeoutError:
                raise DaemonSilent from None
            if on_item:
                on_item(item)

    async def stream(self, request: Command[Any], timeout_s: float | None) -> AsyncGenerator[Any, None]:
        self._connection.timeout_s = timeout_s
        try:
            for item in self._connection.stream(request, None):
                yield item
        except TimeoutError:
            raise DaemonSilent from None

    def close(self) -> None:
        self._connection.close()
