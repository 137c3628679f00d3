"""Items arrive once and in order, wherever the calls that carry them are cut."""

import asyncio
import random

import pytest

from pycondor.protocol.errors import ProtocolError, Unreachable
from pycondor.protocol.wire.resumable import ResumableStream


class End:
    """One end of a call, which takes its time."""

    def __init__(self, rng):
        self.rng, self.inbox, self.peer = rng, asyncio.Queue(), None

    async def send(self, item):
        for _ in range(self.rng.randrange(3)):
            await asyncio.sleep(0)
        self.peer.inbox.put_nowait(item)

    async def receive(self):
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        if isinstance(item := await self.inbox.get(), Exception):
            raise item
        return item

    __anext__ = receive

    def __aiter__(self):
        return self


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_lost_or_repeated(seed):
    rng = random.Random(seed)
    streams, put, heard = [ResumableStream(), ResumableStream()], [[], []], [[], []]

    async def scenario():
        for is_last in [False] * 15 + [True]:
            ends = End(rng), End(rng)
            ends[0].peer, ends[1].peer = ends[1], ends[0]
            carrying = [
                asyncio.create_task(stream.carry(end, lambda _, value, got=got: got.append(value)))
                for stream, end, got in zip(streams, ends, heard, strict=True)
            ]
            for _ in range(rng.randrange(30)):
                side = rng.randrange(2)
                put[side].append(item := [len(put[side]), bytes(rng.choice([0, 0, 400_000]))])
                streams[side].put(0, item)
                await asyncio.sleep(0)
            while is_last and list(map(len, heard)) != list(map(len, reversed(put))):
                await asyncio.sleep(0)
            for stream in streams if is_last else ():
                stream.confirm()
            for stream in streams if is_last else ():
                await stream.all_confirmed()
            carrying[0].cancel()
            ends[1].inbox.put_nowait(Unreachable("cut"))
            await asyncio.gather(*carrying, return_exceptions=True)

    asyncio.run(scenario())
    assert heard == put[::-1]


@pytest.mark.parametrize("item", [[1], [-1], [], "x", [0, 1], ["0"]])
def test_a_malformed_item_is_refused(item):
    async def scenario():
        end = End(random.Random(0))
        end.peer = End(None)
        end.inbox.put_nowait(item)
        await ResumableStream().carry(end, print)

    with pytest.raises(ProtocolError):
        asyncio.run(scenario())
