"""Finding a place for every node of a parallel job at once. No I/O."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from ....classad import ClassAd
from ....classad.parallel import mpi_of
from ....protocol.commands.matching import Group
from ...core.jobs.attributes import text
from ...core.jobs.resources import NOTHING, Resources, offered, requested, share_for
from ..request import Match, Request
from ..slot_ads import after_taking

# Lower is better. It is given the slot's name, and all that the job would then have there.
Preference = Callable[[str, Resources], tuple[float, ...]]


class Shortfall(NamedTuple):
    group: int
    room_for: int  # Of its nodes, beside those of the groups that were placed before it.


def serves(slot: ClassAd, job: ClassAd) -> bool:
    """A machine that names a dedicated scheduler runs no other submit node's parallel jobs."""
    named = text(slot, "DedicatedScheduler")
    return not named or _host(named) == _host(text(job, "Scheduler"))


def _host(scheduler: str) -> str:
    return scheduler.rpartition("@")[2].partition(".")[0].lower()


def share_of(request: Request, group: Group, slot: ClassAd, now: float) -> Resources | None:
    if slot.get("NodeId") in request.demand.avoid or (request.demand.groups and not serves(slot, group.ad)):
        return None
    return share_for(group.ad, slot) if request.clocks(slot, now).matches(group.ad, slot) else None


def place(
    request: Request,
    slots: list[ClassAd],
    now: float,
    prefer: Preference = lambda name, needed: (),
    copies: int = 1,
) -> list[Match] | Shortfall:
    """A match for each node, in their order; or for as many `copies` of an ordinary job.

    The group with the least choice goes first, and takes the slots that the others could least use. Then,
    as for any job, its rank and the slots' decide. Among equals, nodes gather on the largest machines.
    If that leaves a node out, the groups with the most cores go first, and then those with the most memory.
    """
    groups = [Group(group.ad, group.size * copies) for group in request.groups]
    suited = [{slot["Name"] for slot in slots if share_of(request, group, slot, now)} for group in groups]
    by_choice = tuple(sorted(range(len(groups)), key=lambda index: len(suited[index]) / groups[index].size))
    found = _place_in_order(request, slots, now, prefer, groups, suited, by_choice)
    if isinstance(found, Shortfall) and len(groups) > 1 and all(suited):
        sizes = [requested(group.ad, slots[0]) for group in groups]
        by_cores = tuple(sorted(by_choice, key=lambda index: -sizes[index].cpus))
        by_memory = tuple(sorted(by_choice, key=lambda index: -sizes[index].memory_mib))
        for order in dict.fromkeys(each for each in (by_cores, by_memory) if each != by_choice):
            if isinstance(other := _place_in_order(request, slots, now, prefer, groups, suited, order), list):
                return other
    return found


def _place_in_order(
    request: Request,
    slots: list[ClassAd],
    now: float,
    prefer: Preference,
    groups: list[Group],
    suited: list[set[str]],
    order: tuple[int, ...],
) -> list[Match] | Shortfall:
    left: dict[str, ClassAd | None] = {slot["Name"]: slot for slot in slots}
    taken: dict[str, Resources] = {}
    placed: dict[int, list[Match]] = {}
    # MS-MPI's launchers all listen on one port, so each needs a machine of its own.
    is_one_each, used = mpi_of(groups[0].ad) == "msmpi", set[str]()
    for index in order:
        group, matches = groups[index], placed.setdefault(index, [])
        later = [names for other, names in enumerate(suited) if other not in placed]

        def option(name: str, group: Group = group, later: list[set[str]] = later) -> _Option | None:
            if not (slot := left[name]) or not (share := share_of(request, group, slot, now)):
                return None
            clocks, rivals = request.clocks(slot, now), sum(name in names for names in later)
            is_last_resort = slot.get("NodeId") in request.demand.last_resort
            ranks = -clocks.job_rank(group.ad, slot), -clocks.slot_rank(group.ad, slot)
            key = rivals, *prefer(name, taken.get(name, NOTHING).plus(share)), is_last_resort, *ranks
            return _Option((*key, name not in taken, -offered(slot).cpus), name, share)

        options = sorted(filter(None, map(option, suited[index])))
        while options and len(matches) < group.size:
            _, name, share = heapq.heappop(options)
            slot = left[name]
            assert slot
            if is_one_each and text(slot, "NodeId") in used:
                continue
            used.add(text(slot, "NodeId"))
            matches.append(Match(request, slot, share))
            left[name], taken[name] = after_taking(slot, share), taken.get(name, NOTHING).plus(share)
            if again := option(name):
                heapq.heappush(options, again)
        if len(matches) < group.size:
            return Shortfall(index, len(matches))
    return [match for _, matches in sorted(placed.items()) for match in matches]


class _Option(NamedTuple):
    key: tuple[float, ...]
    name: str
    share: Resources
