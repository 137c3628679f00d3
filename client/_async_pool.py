"""`AsyncPool`: the Python API for asyncio. Its methods are written in `_methods.py`."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

from ._methods import PoolMethods
from ._rpc.async_transport import AsyncTransport
from ._rpc.connect import LocalNode
from ._temporary_pool import TemporaryPool


class AsyncPool(PoolMethods):
    """Pool for asyncio: the same methods, arguments, results and errors. Calls may run concurrently."""

    def __init__(self, home: str | os.PathLike[str] | None = None, *, schedd: str | None = None) -> None:
        super().__init__(LocalNode(home, AsyncTransport(), schedd))

    @classmethod
    @asynccontextmanager
    async def temporary(
        cls, *, config: Mapping[str, object] | None = None, keep_history: bool = False
    ) -> AsyncIterator[Self]:
        """A personal pool for one `async with` block. See `Pool.temporary`."""
        pool = cls()
        temporary = TemporaryPool(pool._node, config, keep_history)
        try:
            await temporary.start()
            pool._node = temporary.node
            yield pool
        finally:
            await asyncio.shield(asyncio.to_thread(temporary.stop))
