"""Keeps a daemon's transfers within its limit on open files, however many jobs start or end at once.

A file of several chunks stays open while it waits for the other side, so only so many go at a time. Sending
and receiving are counted apart, so that two daemons never each wait for the other to make room.
"""

from collections.abc import Awaitable, Callable
from typing import Literal

Direction = Literal["send", "receive"]
EndTurn = Callable[[], None]

_SHARE_OF_LIMIT = 4
_LONGEST_TURN_S = 30.0  # A transfer that is slow, or stuck, then no longer holds up the next.

_entrances: dict[Direction, Callable[[], Awaitable[EndTurn]]] = {}  # The limit is the whole process's.


def ration_open_files(open_file_limit: int) -> None:
    """Turns the limit on, for a daemon. A command moves one file at a time, with no event loop."""
    from ..util.limiter import Limiter

    places = open_file_limit // _SHARE_OF_LIMIT
    _entrances["send"] = Limiter(places, _LONGEST_TURN_S).enter
    _entrances["receive"] = Limiter(places, _LONGEST_TURN_S).enter


async def wait_for_turn(direction: Direction) -> EndTurn | None:
    """Waits until another large file may be open. Gives what to call once it is closed, if anything."""
    return await _entrances[direction]() if direction in _entrances else None
