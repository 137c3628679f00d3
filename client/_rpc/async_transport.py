"""The Transport of `AsyncPool`."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from random import SystemRandom
from typing import Any

from ...protocol.identity import Service
from ...protocol.net.network import SocketNetwork
from ...protocol.rpc.connection import Connection
from ...protocol.rpc.endpoint import Endpoint
from ...protocol.wire.command import Command, Reply
from .transport import DEFAULT_TIMEOUT_S, Channel, DaemonSilent, NextTimeout, T

_log = logging.getLogger("pycondor.client")
_NO_MORE = object()


class AsyncTransport:
    async def connect(self, home: str, service: Service) -> Channel:
        endpoint = Endpoint(SocketNetwork(), SystemRandom(), _log)
        return AsyncChannel(await endpoint.connect_local(Path(home), service))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


class AsyncChannel:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def call(
        self,
        request: Command[Reply],
        *,
        items: Iterable[object] | None = None,
        on_item: Callable[[Any], object] | None = None,
        next_timeout_s: NextTimeout = lambda: DEFAULT_TIMEOUT_S,
    ) -> Reply:
        async def send(unsent: Iterator[object]) -> None:
            # Making the next one may expand a submit description, or wait for a key.
            while (item := await asyncio.to_thread(next, unsent, _NO_MORE)) is not _NO_MORE:
                await _within(next_timeout_s(), call.send(item))
            call.end()

        with self.connection.open(request) as call:
            # A peer that answers as it reads would stop reading if nobody listened.
            sending = asyncio.create_task(send(iter(items))) if items is not None and on_item else None
            if items is not None and not sending:
                await send(iter(items))
            try:
                while (item := await _within(next_timeout_s(), anext(call, _NO_MORE))) is not _NO_MORE:
                    if on_item:
                        on_item(item)
                return await call.reply()
            finally:
                if sending:
                    sending.cancel()
                    await asyncio.gather(sending, return_exceptions=True)  # The reply says what went wrong.

    async def stream(self, request: Command[Any], timeout_s: float | None) -> AsyncGenerator[Any, None]:
        with self.connection.open(request) as call:
            while (item := await _within(timeout_s, anext(call, _NO_MORE))) is not _NO_MORE:
                yield item
            await call.reply()

    def close(self) -> None:
        self.connection.close()


async def _within(seconds: float | None, step: Awaitable[T]) -> T:
    """Awaits `step`. Raises DaemonSilent if that takes over `seconds`."""
    try:
        async with asyncio.timeout(seconds):
            return await step
    except TimeoutError:
        raise DaemonSilent from None
