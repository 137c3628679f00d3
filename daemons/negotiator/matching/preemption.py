"""Choosing running jobs to displace: for one that their machine ranks higher, or by priority. No I/O."""

from collections import Counter
from collections.abc import Collection
from functools import cache

from ....classad import ClassAd, Expr
from ....classad.matching import is_true
from ....protocol.commands.machine import BY_RANK
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import FREE_GPUS, NOTHING, Resources, gpus_of, offered
from ...core.jobs.submitters import charged_for, limits_of
from ..fairshare.shares import Shares
from ..pool_view import PoolView
from ..request import Holding, Match, Request, cores_of
from ..slot_ads import parent_name, without
from .gang_placement import Shortfall, place
from .reservation import ReservedRoom

_MOST_JOBS_AT_ONCE = 200
_PRIORITY_MARGIN = 1.2  # So that two users of about one priority never take a slot back and forth.
_CLOCK_ERROR_S = 2.0
_BY_PRIORITY = "a user with a better priority is waiting"


class Preemption:
    def __init__(
        self, view: PoolView, shares: Shares, rule: Expr | None, now: float, retiring: Collection[str]
    ) -> None:
        """`rule` is PREEMPTION_REQUIREMENTS, unless it is never true. `retiring` were chosen before."""
        self._shares, self._rule, self._now, self._retiring = shares, rule, now, retiring
        self._view = view
        self._claimed: dict[str, list[ClassAd]] = {}
        for slot in view.slots.values():
            if "ClaimGeneration" in slot and (rule or isinstance(slot.get("Rank"), Expr)):
                self._claimed.setdefault(parent_name(slot), []).append(slot)

    @property
    def has_any_choice(self) -> bool:
        return bool(self._claimed)

    def plan(self, request: Request, free: list[ClassAd], reserved: Collection[str]) -> ReservedRoom | None:
        """Chooses victims for the request's jobs. What they hold counts as the request's from then on.

        `reserved` names the slots on which room is reserved for other requests.
        """
        if not (preemptible := self._preemptible(request)):
            return None
        # What is left on a full slot holds no job by itself, but adds to what the victims give back.
        parents = (self._view.slots[name] for name in preemptible if name not in reserved)
        room = {slot["Name"]: slot for slot in (*free, *filter(self._view.is_full, parents))}
        bare = {name: room.get(name) or self._with_nothing_free(name) for name in preemptible}
        freed = {name: without(bare[name], [slot for slot, _ in preemptible[name]]) for name in preemptible}
        pool = room | freed

        @cache
        def holdings(name: str) -> tuple[Resources, list[Resources]]:
            """What is free on the slot, and what each possible victim holds."""
            free = _with_gpu_ids(room[name]) if name in room else NOTHING
            return free, [_with_gpu_ids(slot) for slot, _ in preemptible.get(name, [])]

        def victims(name: str, needed: Resources) -> list[tuple[ClassAd, str]]:
            return [preemptible[name][index] for index in in_the_way(needed, *holdings(name))]

        def least_harm(name: str, needed: Resources) -> tuple[float, ...]:
            fresh = [slot for slot, _ in victims(name, needed) if slot["Name"] not in self._retiring]
            return len(fresh), sum(self._now - number(slot, "JobStart", self._now) for slot in fresh)

        copies = 1 if request.demand.groups else min(request.unmatched, _MOST_JOBS_AT_ONCE)
        matches = place(request, list(pool.values()), self._now, least_harm, copies)
        if isinstance(matches, Shortfall) and not request.demand.groups and matches.room_for:
            matches = place(request, list(pool.values()), self._now, least_harm, matches.room_for)
        if isinstance(matches, Shortfall):
            return None
        kept, chosen, jobs = list[Match](), dict[str, str](), 0
        for job in [matches] if request.demand.groups else ([match] for match in matches):
            wanted = ReservedRoom(request, kept + job).shares
            more = {
                slot["Name"]: (slot, why)
                for name in dict.fromkeys(match.slot["Name"] for match in job)
                for slot, why in victims(name, wanted[name])
                if slot["Name"] not in chosen
            }
            if not self._transfer(job, list(more.values())):
                break
            kept, jobs = kept + job, jobs + 1
            chosen |= {name: why for name, (_, why) in more.items()}
        for name in {match.slot["Name"] for match in kept} & self._claimed.keys():
            self._claimed[name] = [slot for slot in self._claimed[name] if slot["Name"] not in chosen]
        return ReservedRoom(request, kept, 0, jobs, chosen) if chosen else None

    def _with_nothing_free(self, name: str) -> ClassAd:
        """Gives a slot that has nothing free, or nothing that is not another job's."""
        slot = self._view.slots[name].copy()
        if slot.get("PartitionableSlot") is True:
            slot.update(dict.fromkeys(offered(slot).amounts(), 0))
            slot.update({FREE_GPUS: []} if gpus_of(slot) else {})
        return slot

    def _preemptible(self, request: Request) -> dict[str, list[tuple[ClassAd, str]]]:
        """Gives the claims that the request may preempt and why, by parent slot, the cheapest first."""
        preemptible = {}
        for name, claimed in self._claimed.items():
            if (parent := self._view.slots.get(name)) and parent.get("State") != "Owner":
                clocks = request.clocks(parent, self._now)
                rank = min(clocks.slot_rank(group.ad, parent) for group in request.groups)
                reasons = ((slot, self._reason_to_preempt(request, rank, slot)) for slot in claimed)
                if found := [(slot, why) for slot, why in reasons if why]:
                    preemptible[name] = sorted(found, key=lambda pair: self._cost(pair[0]))
        return preemptible

    def _cost(self, slot: ClassAd) -> tuple[float, ...]:
        is_leaving = slot["Name"] in self._retiring or slot.get("State") == "Preempting"
        turn_key = self._shares.turn_key(charged_for(slot))
        return not is_leaving, number(slot, "CurrentRank"), -turn_key[0][0], -number(slot, "JobStart")

    def _reason_to_preempt(self, request: Request, rank: float, slot: ClassAd) -> str | None:
        shares, mine, holder = self._shares, request.submitter, charged_for(slot)
        if rank != number(slot, "CurrentRank"):
            is_preferred = rank > number(slot, "CurrentRank")
            return BY_RANK if is_preferred and not self._was_overlooked(request, slot) else None
        if not self._rule or holder == mine:
            return None
        if not shares.is_owed(mine, 1, holder, offered(slot).cpus, _PRIORITY_MARGIN):
            return None
        attributes = self._rule_attributes("Submitter", mine) | self._rule_attributes("Remote", holder)
        job = ClassAd(attributes, parent=request.demand.ad)
        clocks = request.clocks(slot, self._now)  # The slot's dates are by its machine's clock.
        job = clocks.job_for_slot(job)
        is_allowed = is_true(self._rule.evaluate(ClassAd(attributes, parent=slot), job, now=clocks.slot))
        return _BY_PRIORITY if is_allowed else None

    def _was_overlooked(self, request: Request, slot: ClassAd) -> bool:
        """Whether it was already waiting, perhaps unlisted, when its submitter's job on the slot started.

        If such jobs preempted, a sweep would evict its own jobs as more of it came into view.
        """
        since = request.demand.waiting_since
        if since is None or charged_for(slot) != request.submitter:
            return False
        clocks = request.clocks(slot, self._now)
        has_run_s = clocks.slot - number(slot, "JobStart", clocks.slot)
        return has_run_s <= clocks.job - since + _CLOCK_ERROR_S

    def _rule_attributes(self, whose: str, submitter: str) -> dict[str, object]:
        shares = self._shares
        attributes: dict[str, object] = {
            "UserPrio": shares.priority(submitter),
            "UserResourcesInUse": shares.cores[submitter],
        }
        for group in shares.groups.path(submitter)[-1:]:
            attributes |= {"Group": group, "GroupQuota": shares.quotas[group].cores}
            attributes["GroupResourcesInUse"] = shares.group_cores[group]
        return {whose + name: value for name, value in attributes.items()}

    def _transfer(self, job: list[Match], victims: list[tuple[ClassAd, str]]) -> bool:
        shares, request, cores = self._shares, job[0].request, cores_of(job)
        lost = [Holding(charged_for(slot), offered(slot).cpus, limits_of(slot)) for slot, _ in victims]
        for holding in lost:
            shares.take(holding, -1)
        is_fair = not shares.blocker(request, cores) and all(
            shares.is_owed(request.submitter, cores, holding.submitter, 0, _PRIORITY_MARGIN)
            for holding, (_, why) in zip(lost, victims, strict=True)
            if why is _BY_PRIORITY
        )
        for holding in [match.holding for match in job] if is_fair else lost:
            shares.take(holding)
        return is_fair


def _with_gpu_ids(slot: ClassAd) -> Resources:
    return offered(slot)._replace(gpus=tuple(text(gpu, "Id") for gpu in gpus_of(slot)))


def in_the_way(needed: Resources, free: Resources, held: list[Resources]) -> list[int]:
    """Gives the indexes of the holdings to take, which are listed cheapest first. All, if they fall short."""
    room, gpus, count = free, Counter(free.gpus), 0

    def is_enough(room: Resources, gpus: Counter[str]) -> bool:
        return needed.fits_in(room) and all(gpus[id] for id in needed.gpus)

    while count < len(held) and not is_enough(room, gpus):
        room = room.plus(held[count])
        gpus.update(held[count].gpus)
        count += 1
    spared = set()
    for index in reversed(range(count - 1)):  # Some may free only what there is enough of.
        less = room.less(held[index])
        fewer = gpus - Counter(held[index].gpus) if held[index].gpus else gpus
        if is_enough(less, fewer):
            room, gpus = less, fewer
            spared.add(index)
    return [index for index in range(count) if index not in spared]
