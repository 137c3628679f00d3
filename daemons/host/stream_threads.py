"""The streams of a command beside a job. Threads move them, as Windows cannot wait on a plain pipe."""

import asyncio
import contextlib
import os
import queue
import threading
import time
from collections.abc import AsyncIterator

from ...protocol.commands.attempts import Exit

_CHUNK_BYTES = 64 * 1024
_SHORT_BYTES = 2048  # Half of what a pipe holds on Windows.
_LAST_WORDS_S = 0.5  # What it has left running may keep its output open.


class StreamThreads:
    def __init__(self, stdin: int, outputs: dict[int, int], gather_s: float = 0) -> None:
        """It takes over the descriptors. After a short read it lets more gather for `gather_s`."""
        self._gather_s = gather_s
        self._loop, self._open_outputs = asyncio.get_running_loop(), len(outputs)
        self._ending: asyncio.Future[Exit] = self._loop.create_future()
        self._heard: asyncio.Queue[tuple[int, bytes]] = asyncio.Queue()
        self._unsent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._room, self._sent, self._is_closed = threading.Semaphore(4), asyncio.Event(), False
        threading.Thread(target=self._feed, args=(stdin,), daemon=True).start()
        for pair in outputs.items():
            threading.Thread(target=self._drain, args=pair, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not self._ending.done()

    def ended(self, ending: Exit) -> None:
        self._ending.set_result(ending)
        self._heard.put_nowait((0, b""))

    async def wait(self) -> Exit:
        return await asyncio.shield(self._ending)

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        while self._open_outputs:
            try:
                async with asyncio.timeout(None if self.is_running else _LAST_WORDS_S):
                    stream, data = await self._heard.get()
            except TimeoutError:
                return
            self._room.release()
            if data:
                yield stream, data
            elif stream:
                self._open_outputs -= 1

    async def write(self, data: bytes) -> None:
        if data:
            self._sent.clear()
            self._unsent.put(data)
            await self._sent.wait()

    def write_later(self, data: bytes) -> None:
        """Never waits, so the caller has to bound what it writes."""
        if data:
            self._unsent.put(data)

    def end_input(self) -> None:
        self._unsent.put(b"")

    def close(self) -> None:
        self._is_closed = True
        self._unsent.put(b"")
        self._room.release(2)

    def _feed(self, descriptor: int) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            for data in iter(self._unsent.get, b""):
                with contextlib.suppress(OSError):  # It has stopped reading.
                    while data:
                        data = data[os.write(descriptor, data) :]
                self._loop.call_soon_threadsafe(self._sent.set)
        os.close(descriptor)

    def _drain(self, stream: int, descriptor: int) -> None:
        with contextlib.suppress(RuntimeError):
            with contextlib.suppress(OSError):  # That is how a terminal ends.
                while self._room.acquire() and not self._is_closed:
                    if not (data := os.read(descriptor, _CHUNK_BYTES)):
                        break
                    self._loop.call_soon_threadsafe(self._heard.put_nowait, (stream, data))
                    if self._gather_s and len(data) < _SHORT_BYTES:
                        time.sleep(self._gather_s)
            self._loop.call_soon_threadsafe(self._heard.put_nowait, (stream, b""))
        os.close(descriptor)
