"""How a transfer calls the file system. A daemon must not do so on its event loop where a call may hang."""

import contextlib
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Disk(Protocol):
    """Makes the calls that concern certain paths, in the order in which they are given."""

    async def run(self, work: Callable[[], T]) -> T:
        """Raises what `work` raises, or OSError if the wait for it is called off."""

    def run_later(self, work: Callable[[], object]) -> None:
        """Cleans up after the earlier work, without waiting for it. An OSError is ignored."""


DiskOf = Callable[[str], Disk]


class _Direct:
    async def run(self, work: Callable[[], T]) -> T:
        return work()

    def run_later(self, work: Callable[[], object]) -> None:
        with contextlib.suppress(OSError):
            work()


_DIRECT = _Direct()


def directly(path: str) -> Disk:
    """Makes each call at once. For a client, and for a daemon's own folders."""
    return _DIRECT
