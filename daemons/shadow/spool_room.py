"""Keeping what a job sends home within its owner's spool quota, which the schedd counts."""

from collections.abc import Awaitable, Callable
from typing import Any

from ...protocol.commands.spool import AskSpoolRoom, SpoolRoomGiven
from ...protocol.transfer.item_stream import ItemStream
from ..core.storage.spool_layout import ENTRY_BYTES, item_bytes

AskRoom = Callable[[AskSpoolRoom], Awaitable[SpoolRoomGiven]]

# A transfer asks for a little more than it needs, so that it has to ask less often.
_LEAST_ADVANCE_BYTES = 4 * ENTRY_BYTES  # One request then does for a job's streams and a few small files.
_ADVANCE_SHARE, _LARGEST_ADVANCE_BYTES = 0.125, 4 * 2**20


class SpoolRoom:
    """The room that one transfer has been given."""

    def __init__(self, ask: AskRoom) -> None:
        self.needed_bytes = self.given_bytes = 0
        self.refusal = ""  # Names the quota. Once it is set, no more is asked for.
        self._ask = ask

    async def take(self, size_bytes: int) -> bool:
        """Gives whether that much more may be written."""
        share = int(self.needed_bytes * _ADVANCE_SHARE)
        advance = max(_LEAST_ADVANCE_BYTES, min(share, _LARGEST_ADVANCE_BYTES))
        self.needed_bytes += size_bytes
        if not self.refusal and (lacking := self.needed_bytes - self.given_bytes) > 0:
            answer = await self._ask(AskSpoolRoom(lacking, lacking + advance))
            self.given_bytes += answer.size_bytes
            self.refusal = answer.refusal
        return not self.refusal


class OverQuota(Exception):
    """The transfer has been read to its end, and what was written of it is to be discarded."""


class WithinQuota:
    """A transfer's stream, whose `receive` may raise OverQuota."""

    def __init__(self, stream: ItemStream, room: SpoolRoom) -> None:
        self._stream, self._room = stream, room

    async def send(self, item: object) -> None:
        await self._stream.send(item)

    async def receive(self) -> Any:
        item = await self._stream.receive()
        if await self._room.take(item_bytes(item)):
            return item
        while not (isinstance(item, list) and item[:1] == ["end"]):  # This finds out how much it needs.
            item = await self._stream.receive()
            await self._room.take(item_bytes(item))
        raise OverQuota
