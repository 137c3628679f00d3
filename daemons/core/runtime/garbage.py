"""Keeps Python's garbage collections short, in a daemon that holds millions of objects.

A full collection would walk them all for seconds, although hardly any are garbage. So whatever survives a
slow collection is *frozen*, and later ones skip it. A frozen object is still freed with its last reference,
unless it is part of a cycle. For those, everything is thawed once far more has been frozen than was alive
the last time.
"""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator

_ALLOCATIONS_PER_COLLECTION = 10_000
_MANY_OBJECTS = 100_000
_SLOW_S = 0.01
_LEAST_FROZEN_S = 3.0
_OLDEST_GENERATION = 2


class Freezer:
    """A callback for the collector. It measures amounts of objects by the time that it takes to walk them."""

    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self._clock = clock
        self._began = self._frozen_s = self._alive_s = 0.0
        self._is_thawed = False

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = self._clock()
            return
        took_s = self._clock() - self._began
        if self._is_thawed and info["generation"] == _OLDEST_GENERATION:
            self._is_thawed, self._frozen_s, self._alive_s = False, 0.0, took_s
        if self._is_thawed or took_s < _SLOW_S:
            return
        self._frozen_s += took_s
        if self._frozen_s > _LEAST_FROZEN_S + 2 * self._alive_s:
            self._is_thawed = True
            gc.unfreeze()
        else:
            gc.freeze()


def keep_collections_short() -> None:
    gc.freeze()  # All that the imports made.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.callbacks.append(Freezer())


@contextlib.contextmanager
def making_no_garbage() -> Iterator[None]:
    """Spares collections in a block that makes only lasting objects."""
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()
        gc.enable()
