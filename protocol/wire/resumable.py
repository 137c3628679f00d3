"""Items in both directions that outlast the call that carries them: each arrives once, and in order.

On the wire an item is `[count, kind, value]`, or only `[count]`. The count is of the items that its sender
has received, so the other end can forget those. Each end begins a call with its count.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

from ..errors import PeerError, ProtocolError
from .calls import ITEM_OVERHEAD_BYTES, WINDOW_BYTES
from .stream import Stream

_MOST_UNCONFIRMED_BYTES = 4 * WINDOW_BYTES


class ResumableStream:
    def __init__(self) -> None:
        self._sent: deque[tuple[int, object]] = deque()  # And not yet confirmed.
        self._unsent: deque[tuple[int, object]] = deque()
        self._confirmed = self._received = self._kept_bytes = self._owed_bytes = 0
        self._has_work, self._has_moved = asyncio.Event(), asyncio.Event()

    def put(self, kind: int, value: object = None) -> None:
        self._unsent.append((kind, value))
        self._kept_bytes += _size(value)
        self._has_work.set()

    def confirm(self) -> None:
        """Tells the other end of all that has arrived, which otherwise waits for an item or a window."""
        self._owed_bytes = WINDOW_BYTES
        self._has_work.set()

    async def room(self) -> None:
        """Waits while the other end is far behind."""
        await self._until(lambda: self._kept_bytes <= _MOST_UNCONFIRMED_BYTES)

    async def all_sent(self) -> None:
        await self._until(lambda: not self._unsent)

    async def all_confirmed(self) -> None:
        await self._until(lambda: not self._kept_bytes)

    async def carry(self, call: Stream, deliver: Callable[[int, Any], None]) -> None:
        """Uses a call until the other end has ended it. Raises PeerError. Only one may be in use."""
        await call.send([self._received])
        self._take_count(await call.receive())
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        sending = asyncio.create_task(self._send(call))
        try:
            async for item in call:
                self._take_count(item)
                if len(item) > 1:
                    self._received += 1
                    self._owed_bytes += _size(item[2])
                    if self._owed_bytes >= WINDOW_BYTES:
                        self.confirm()
                    deliver(item[1], item[2])
        finally:
            sending.cancel()

    async def _send(self, call: Stream) -> None:
        with contextlib.suppress(PeerError):  # `carry` hears of it too.
            while True:
                self._has_work.clear()
                while self._unsent or self._owed_bytes >= WINDOW_BYTES:
                    self._owed_bytes, item = 0, self._unsent.popleft() if self._unsent else ()
                    if item:
                        self._sent.append(item)
                    await call.send([self._received, *item])
                self._has_moved.set()
                await self._has_work.wait()

    def _take_count(self, item: Any) -> None:
        is_whole = type(item) is list and len(item) in (1, 3) and type(item[0]) is int
        if not is_whole or not 0 <= item[0] - self._confirmed <= len(self._sent):
            raise ProtocolError("an item of a resumable stream is malformed")
        for _ in range(item[0] - self._confirmed):
            self._kept_bytes -= _size(self._sent.popleft()[1])
        self._confirmed = item[0]
        self._has_moved.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._has_moved.clear()
            await self._has_moved.wait()


def _size(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_size, value)) + ITEM_OVERHEAD_BYTES
    return ITEM_OVERHEAD_BYTES + (len(value) if isinstance(value, bytes | memoryview) else 0)
