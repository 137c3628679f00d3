"""Matches idle jobs to free slots. No I/O.

Submitters take turns as shares.py says. Their jobs go in order of priority, then of age. A job takes the slot
that it ranks highest, then the one that ranks it highest, then the tightest fit. A slot passes a job over
while one that it ranks higher is still waiting. A machine where claims have been failing comes after all
others.

A schedd keeps its autoclusters in lines, and lists only the front of each. Once all that was listed of a line
has been placed, the slots that suit that line are left for the next cycle, so that its unlisted jobs do not
lose their turn.
"""

import heapq
import itertools
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ....classad import ClassAd, Expr
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import Resources, extra_names, offered, requested, share_for
from ..fairshare.shares import Shares, TurnKey
from ..request import Match, Request
from ..slot_ads import after_taking
from .slot_classes import SlotClassifier


class FreeSlot(NamedTuple):
    cpus: int
    memory_mib: int
    disk_kib: int
    number: int  # Its place in the matchmaker's list.


@dataclass(eq=False)
class FreeSlotIndex:
    """Free slots of one class, in order of size."""

    class_id: int
    sample: ClassAd
    slots: list[FreeSlot] = field(default_factory=list)

    def add(self, slot: FreeSlot) -> None:
        insort(self.slots, slot)

    def remove(self, slot: FreeSlot) -> None:
        del self.slots[bisect_left(self.slots, slot)]

    def tightest(self, request: Resources) -> FreeSlot | None:
        """Finds the smallest slot that has the cores, memory and disk."""
        slots, (cpus, memory, disk) = self.slots, request[:3]
        index = bisect_left(slots, (cpus, memory, disk))
        while index < len(slots):
            slot = slots[index]
            if slot.memory_mib < memory:
                index = bisect_left(slots, (slot.cpus, memory, disk))
            elif slot.disk_kib < disk:
                index = bisect_left(slots, (slot.cpus, slot.memory_mib, disk))
            else:
                return slot
        return None


class _Ranks(NamedTuple):
    job_rank: float
    slot_rank: float


@dataclass(eq=False)
class _Slot:
    ad: ClassAd
    index: FreeSlotIndex | None = None  # None once it is all taken.


class _Candidate(NamedTuple):
    """The slot of one index that fits a request most tightly. The best candidate sorts first."""

    preference: tuple[float, ...]
    free_slot: FreeSlot
    serial: int
    source: FreeSlotIndex


@dataclass
class _Candidates:
    """One request's candidates, in a heap. Any of them may be out of date."""

    changes_seen: int
    heap: list[_Candidate] = field(default_factory=list)
    best: dict[FreeSlotIndex, _Candidate] = field(default_factory=dict)


class Matchmaker:
    def __init__(
        self, free: list[ClassAd], requests: list[Request], shares: Shares, now: float, stop_at: str = ""
    ) -> None:
        """Each match is counted in `shares`. Matching ends when the submitter `stop_at` would be next."""
        self._requests, self._shares, self._now, self._stop_at = requests, shares, now, stop_at
        self._classifier = SlotClassifier(request.demand.ad for request in requests if free)
        self._lists_by_node = _lists_by_node(requests)
        self._indexes: dict[Hashable, FreeSlotIndex] = {}
        self._slots = [_Slot(ad) for ad in free]
        self._changed_slots: list[_Slot] = []  # Those that a match has left a part of, in order.
        self._requested_cache: dict[tuple[Request, int], Resources] = {}
        self._ranks_cache: dict[tuple[Request, int], _Ranks | None] = {}
        self._candidates: dict[Request, _Candidates] = {}
        self._serials = itertools.count()
        # The last listed request of each line that has been placed, with unlisted jobs behind it.
        self._exhausted_lines = [request for request in requests if request.ends_its_listing]

    @property
    def slot_class_count(self) -> int:
        """How many classes of free slot it has told apart."""
        return len(self._indexes)

    def steps(self) -> Iterator[Match | None]:
        """Yields the matches, and None after a fruitless step, so that the caller can pause at any."""
        for slot_number in range(len(self._slots)):
            self._add_to_index(slot_number)
            yield None
        has_changed = bool(self._slots)
        while has_changed:
            has_changed = False
            self._candidates.clear()
            for match in self._one_pass():
                # A match changes what is left of a slot, and whom it is holding out for.
                has_changed |= match is not None
                yield match

    def _one_pass(self) -> Iterator[Match | None]:
        """Lets the submitters take turns, one job a turn, until each has reached the end of their line."""
        lines: dict[str, list[Request]] = {}
        for request in sorted(self._requests, key=lambda each: each.place_in_line):
            if request.unmatched > 0:
                lines.setdefault(request.submitter, []).append(request)
        turn_key = self._shares.turn_key
        turns: list[tuple[TurnKey, str, int]] = sorted((turn_key(name), name, 0) for name in lines)
        while turns:
            key, submitter, position = heapq.heappop(turns)
            if turn_key(submitter) != key:  # Another of its group has had a turn.
                heapq.heappush(turns, (turn_key(submitter), submitter, position))
                continue
            if self._stop_at and key >= turn_key(self._stop_at):
                return
            request = lines[submitter][position]
            match = self._match_one(request)
            if not match or not request.unmatched:
                position += 1
            if position < len(lines[submitter]):
                heapq.heappush(turns, (turn_key(submitter), submitter, position))
            yield match

    def _match_one(self, request: Request) -> Match | None:
        """Gives one of the request's jobs the best slot that it may have."""
        if self._shares.blocker(request, 1):
            return None
        candidates = self._candidates_for(request)
        while candidates.heap:
            known = heapq.heappop(candidates.heap)
            if candidates.best.get(known.source) is not known:
                continue  # A later one from that index has replaced it.
            del candidates.best[known.source]
            fresh = self._consider(request, candidates, known.source)  # Another job may have taken the slot.
            if not fresh or candidates.heap[0] is not fresh:
                continue
            slot = self._slots[fresh.free_slot.number]
            share = share_for(request.demand.ad, slot.ad)
            if share and self._may_have(request, slot, share):
                return self._take(Match(request, slot.ad, share), fresh)
            del candidates.best[known.source]
        return None

    def _take(self, match: Match, candidate: _Candidate) -> Match:
        """Counts the match, and files what is left of its slot again."""
        match.request.unmatched -= 1
        if match.request.ends_its_listing:
            self._exhausted_lines.append(match.request)
        self._shares.take(match.holding)
        slot = self._slots[candidate.free_slot.number]
        candidate.source.remove(candidate.free_slot)
        slot.index = None
        if left := after_taking(slot.ad, match.share):
            slot.ad = left
            self._add_to_index(candidate.free_slot.number)
            self._changed_slots.append(slot)
        return match

    def _add_to_index(self, slot_number: int) -> None:
        """Files a slot with those that every job would treat alike."""
        slot = self._slots[slot_number]
        ad = slot.ad
        class_id = self._classifier.class_of(ad)
        # Whom a slot holds out for depends on who else would fit it.
        size_class = self._classifier.size_class(ad, class_id) if isinstance(ad.get("Rank"), Expr) else None
        key = class_id, size_class, self._lists_by_node.get(text(ad, "NodeId"))
        slot.index = self._indexes.get(key) or self._indexes.setdefault(key, FreeSlotIndex(class_id, ad))
        slot.index.add(FreeSlot(*offered(ad)[:3], slot_number))

    def _candidates_for(self, request: Request) -> _Candidates:
        """Gives the request's candidates, having looked again at the indexes that have gained a slot."""
        if candidates := self._candidates.get(request):
            changed = self._changed_slots[candidates.changes_seen :]
            candidates.changes_seen = len(self._changed_slots)
            indexes = list(dict.fromkeys([slot.index for slot in changed if slot.index]))
            first = candidates.heap[0] if candidates.heap else None
            if first and len(indexes) == 1 and candidates.best.get(indexes[0]) is first:
                return candidates  # The first candidate is looked at again anyway.
        else:
            candidates = self._candidates[request] = _Candidates(len(self._changed_slots))
            indexes = list(self._indexes.values())
        for index in indexes:
            self._consider(request, candidates, index)
        return candidates

    def _consider(self, request: Request, candidates: _Candidates, index: FreeSlotIndex) -> _Candidate | None:
        """Adds the index's tightest fit to the candidates and gives it, if it suits the request."""
        if not index.slots or not (free_slot := index.tightest(self._requested_on(request, index))):
            return None
        ad = self._slots[free_slot.number].ad
        if not (ranks := self._ranks(request, ad, index.class_id)):
            return None
        is_last_resort = ad.get("NodeId") in request.demand.last_resort
        # Such as GPUs, whose jobs need cores too.
        spare_extras = sum(number(ad, name) for name in extra_names(ad))
        preference = (is_last_resort, -ranks.job_rank, -ranks.slot_rank, spare_extras)
        candidate = candidates.best[index] = _Candidate(preference, free_slot, next(self._serials), index)
        heapq.heappush(candidates.heap, candidate)
        return candidate

    def _may_have(self, request: Request, slot: _Slot, share: Resources) -> bool:
        """Whether the quotas allow that share, and no other job has a better right to the slot."""
        if share.cpus > 1 and self._shares.blocker(request, share.cpus):
            return False
        has_preferences = isinstance(slot.ad.get("Rank"), Expr)
        if not has_preferences and not self._exhausted_lines:
            return True
        assert slot.index
        ad, index, size = slot.ad, slot.index, offered(slot.ad)
        mine = self._ranks(request, ad, index.class_id)
        assert mine

        def could_take(rival: Request, above_rank: float) -> bool:
            return bool(
                self._requested_on(rival, index).fits_in(size)
                and (its := self._ranks(rival, ad, index.class_id))
                and its.slot_rank > above_rank
                and (its_share := share_for(rival.demand.ad, ad))
                and not self._shares.blocker(rival, its_share.cpus)
            )

        if any(could_take(each, -math.inf) for each in self._exhausted_lines):
            return False
        rivals = (each for each in self._requests if each.unmatched > 0)
        return not has_preferences or not any(could_take(rival, mine.slot_rank) for rival in rivals)

    def _requested_on(self, request: Request, index: FreeSlotIndex) -> Resources:
        if (key := (request, index.class_id)) not in self._requested_cache:
            self._requested_cache[key] = requested(request.demand.ad, index.sample)
        return self._requested_cache[key]

    def _ranks(self, request: Request, slot: ClassAd, class_id: int) -> _Ranks | None:
        """Gives how job and slot rank each other, or None if they do not match.

        The slot must be large enough. The answer then holds for all such slots of its class.
        """
        if slot.get("NodeId") in request.demand.avoid:
            return None
        key, job = (request, class_id), request.demand.ad
        if key not in self._ranks_cache:
            clocks = request.clocks(slot, self._now)
            suits = clocks.matches(job, slot) and share_for(job, slot)
            ranks = _Ranks(clocks.job_rank(job, slot), clocks.slot_rank(job, slot)) if suits else None
            self._ranks_cache[key] = ranks
        return self._ranks_cache[key]


def _lists_by_node(requests: list[Request]) -> dict[str, tuple[int, ...]]:
    """Gives, for each node, the lists of nodes to avoid or to take last that it is on."""
    lists = (tuple(nodes) for each in requests for nodes in (each.demand.avoid, each.demand.last_resort))
    naming: dict[str, tuple[int, ...]] = {}
    for position, nodes in enumerate(dict.fromkeys(lists)):
        naming |= {node: (*naming.get(node, ()), position) for node in nodes}
    return naming
