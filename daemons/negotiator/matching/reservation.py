"""Room that is reserved for a job, on slots where others are still in its way. No I/O.

It is worked out afresh in every cycle. Other jobs get what is left beside it, or backfill the room itself if
they say that they will end before the jobs that are in the way.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

from ....classad import ClassAd
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import NOTHING, Resources, offered
from ...core.jobs.timing import stated_duration_s
from ...core.pool.clock_skew import ahead_of_manager_s
from ..request import Match, Request
from ..slot_ads import after_taking, parent_name
from .gang_placement import Shortfall, place

_SWITCH_FACTOR = 4  # Another slot has to look this many times quicker, or none might ever be waited out.


@dataclass
class ReservedRoom:
    request: Request
    matches: list[Match]
    gap_s: float = 0.0
    jobs: int = 1
    victims: dict[str, str] = field(default_factory=dict)  # The slots that are emptied for it, and why.

    def __post_init__(self) -> None:
        self.shares: dict[str, Resources] = {}  # By the slot's name.
        for match in self.matches:
            name = match.slot["Name"]
            self.shares[name] = self.shares.get(name, NOTHING).plus(match.share)

    @property
    def machines(self) -> list[str]:
        return sorted({text(match.slot, "Machine") for match in self.matches})

    def subtract_from(self, free: list[ClassAd]) -> list[ClassAd]:
        left = (
            after_taking(slot, share) if (share := self.shares.get(slot["Name"])) else slot for slot in free
        )
        return [slot for slot in left if slot]

    def allows_backfill(self, request: Request) -> bool:
        duration_s = stated_duration_s(request.demand.ad)
        return duration_s is not None and duration_s <= self.gap_s


def reserve(
    request: Request,
    emptied: list[ClassAd],
    free: list[ClassAd],
    all_slots: Iterable[ClassAd],
    now: float,
    earlier: Collection[str] = (),
) -> ReservedRoom | Shortfall:
    """Finds where the job would have room soonest. `earlier` names the last cycle's choice of slots."""
    room, running = {slot["Name"]: offered(slot) for slot in free}, _running(all_slots, now)

    @cache
    def outlook(name: str) -> list[tuple[float, Resources]]:
        """What is free on the slot now, and after each of its jobs has ended."""
        steps = [(0.0, room.get(name, NOTHING))]
        for left_s, held in running.get(name, []):
            steps.append((left_s, steps[-1][1].plus(held)))
        return steps

    def wait_s(name: str, needed: Resources) -> float:
        """Until there is enough, or else until the last job has ended."""
        steps = outlook(name)
        first = bisect_left(steps, True, hi=len(steps) - 1, key=lambda step: needed.fits_in(step[1]))
        return steps[first][0]

    def soonest(name: str, needed: Resources) -> tuple[float, ...]:
        there = room.get(name, NOTHING)
        bias = _SWITCH_FACTOR if name in earlier else 1
        delay_s = 0 if needed.fits_in(there) else (1 + wait_s(name, needed)) / bias
        return delay_s, max(0, needed.cpus - there.cpus)

    matches = place(request, emptied, now, soonest)
    if isinstance(matches, Shortfall):
        return matches
    reservation = ReservedRoom(request, matches)
    reservation.gap_s = max(wait_s(name, share) for name, share in reservation.shares.items())
    return reservation


def _running(slots: Iterable[ClassAd], now: float) -> dict[str, list[tuple[float, Resources]]]:
    """The time that each job has left, and what it holds, by the slot from which that came.

    One that states no duration is taken to be half done. One that has overrun is taken to end now, or jobs
    that understate theirs could fill the gap for ever.
    """
    running: dict[str, list[tuple[float, Resources]]] = {}
    for slot in (slot for slot in slots if "RemoteUser" in slot and "JobStart" in slot):
        ran_s = max(0, now + ahead_of_manager_s(slot) - number(slot, "JobStart"))
        left_s = max(0, number(slot, "ExpectedJobDuration", 2 * ran_s) - ran_s)
        running.setdefault(parent_name(slot), []).append((left_s, offered(slot)))
    return {name: sorted(jobs) for name, jobs in running.items()}
