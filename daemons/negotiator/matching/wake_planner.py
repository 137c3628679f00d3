"""Which sleeping machines the waiting jobs would take, if they were awake. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ....classad import ClassAd
from ...core.jobs.attributes import number, text
from ...core.pool.queries import in_turns
from ..fairshare.shares import Shares
from ..request import Match, Request, cores_of
from ..slot_ads import emptied
from .gang_placement import Shortfall, place
from .matchmaker import Matchmaker
from .reservation import ReservedRoom


@dataclass
class WakePlan:
    waking: set[str] = field(default_factory=set)  # The nodes that are being woken already,
    nodes: set[str] = field(default_factory=set)  # and those that should be too.
    machines: dict[Request, set[str]] = field(default_factory=dict)
    jobs: Counter[Request] = field(default_factory=Counter)  # The ordinary ones that those will take.
    served: set[Request] = field(default_factory=set)  # Those that need nothing more.

    def add(self, request: Request, match: Match) -> None:
        self.machines.setdefault(request, set()).add(text(match.slot, "Machine"))
        if match.slot["NodeId"] not in self.waking:
            self.nodes.add(match.slot["NodeId"])


def wakeable(offline: Iterable[ClassAd]) -> list[ClassAd]:
    return [emptied(slot) for slot in offline if "WakeError" not in slot]


def unreserved_for(
    request: Request | None, slots: list[ClassAd], reservations: list[ReservedRoom]
) -> list[ClassAd]:
    """Takes off what is reserved for another parallel job, as that would wake only to stand idle."""
    for each in reservations:
        if each.request.demand.groups and not (request and each.request.key == request.key):
            slots = each.subtract_from(slots)
    return slots


async def plan_wakeups(
    offline: list[ClassAd],
    waiting: list[Request],
    free_for: Callable[[Request], list[ClassAd]],
    reservations: list[ReservedRoom],
    shares: Shares,
    now: float,
) -> WakePlan:
    """Matches the waiting jobs to sleeping machines, on a copy of the shares.

    Machines that are on their way are filled first, so that one job wakes one machine. Those that have failed
    to wake come last, or a few dead ones would take a job's turns for hours.
    """
    shares, slots = shares.copy(), wakeable(offline)
    wake_plan = WakePlan(waking={slot["NodeId"] for slot in offline if slot.get("Activity") == "Waking"})
    tiers = {
        slot["Name"]: 1 if slot["NodeId"] in wake_plan.waking else 2 + number(slot, "WakeFailures")
        for slot in slots
    }
    for gang in (request for request in waiting if request.demand.groups):
        choice = free_for(gang) + unreserved_for(gang, slots, reservations)
        found = place(gang, choice, now, lambda name, needed: (tiers.get(name, 0),))
        if not isinstance(found, Shortfall) and not shares.blocker(gang, cores_of(found)):
            for match in found:
                shares.take(match.holding)
                if match.slot["Name"] in tiers:
                    wake_plan.add(gang, match)
            slots = ReservedRoom(gang, found).subtract_from(slots)
            reservations = [each for each in reservations if each.request.key != gang.key]
    originals = {replace(request): request for request in waiting if not request.demand.groups}
    slots = unreserved_for(None, slots, reservations)
    for tier in sorted(set(tiers.values())):
        chosen = [slot for slot in slots if tiers[slot["Name"]] == tier]
        async for each in in_turns(Matchmaker(chosen, list(originals), shares, now).steps()):
            if each:
                wake_plan.add(originals[each.request], each)
                wake_plan.jobs[originals[each.request]] += 1
    wake_plan.served = {request for copy, request in originals.items() if not copy.unmatched}
    return wake_plan
