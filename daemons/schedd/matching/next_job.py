"""Choosing the waiting job that a claim takes next."""

import heapq
from collections.abc import Callable, Container, Iterator
from itertools import islice
from typing import NamedTuple

from ....classad import ClassAd, Expr
from ....classad.vocabulary import STATED_REQUESTS
from ....protocol.commands.matching import Bounds
from ...core.jobs.attributes import flag
from ...core.jobs.resources import Resources, offered, requested, rounded, share_for
from ...core.jobs.run_as_owner import wants_owner
from ...core.jobs.submitters import bounded_limits
from ...core.pool.clock_skew import Clocks, notable
from ...core.runtime.context import monotonic
from ..queue.autoclusters import Autocluster
from ..queue.lines import Line, place_of
from ..queue.model import Claim

_CHOOSING_S = 0.01  # Users' expressions can be slow. Autoclusters left untried are the negotiator's to match.
_MOST_PASSED_IN_A_LINE = 16
_MOST_OVERTAKEN = 4
_REFUSAL_LIFE_S = 0.25
_KEEPING_CORES_S = 1.0


class Choice(NamedTuple):
    autocluster: Autocluster
    slot_rank: float
    request: Resources
    needs_change: bool  # Of the claim, before the job can start.


class NextJob:
    """Chooses the waiting job that one claim takes next. No I/O.

    It looks only at the front of each of its submitter's lines. If the job there needs a slot of another
    size, another lease or other unbounded limits, the machine is asked to change the claim.
    """

    def __init__(
        self,
        claim: Claim,
        lease_s: Callable[[Autocluster], float],
        avoided_nodes: Callable[[Autocluster], list[str]],
    ) -> None:
        self._claim, self._lease_s, self._avoided_nodes = claim, lease_s, avoided_nodes
        self.is_making_way = False  # Its last choice was none, so that an earlier job can have the slot.
        self._bounds = Bounds()
        self._cores, self._cores_since = claim.slot.get("Cpus"), monotonic()
        self._last: Autocluster | None = None
        # Expressions may read the clock, so a verdict holds only for one second, and one slot ad.
        # They are kept by id, as jobs that come one at a time each make their autocluster anew.
        self._verdicts: dict[str, Choice | None] = {}
        self._requests: dict[Autocluster, Resources] = {}
        self._judged_at, self._judged_slot = 0, claim.slot
        self._refusals: list[tuple[float, Resources]] = []  # Until when each is not asked for again.

    def choose(
        self, lines: list[Line], taken: Container[Autocluster], bounds: Bounds, now: float
    ) -> Choice | None:
        """Chooses, of the jobs that suit the slot, the one it ranks highest; then by priority and age.

        Other claims are being changed for all the jobs of the `taken` autoclusters.
        """
        if int(now) != self._judged_at or self._claim.slot is not self._judged_slot:
            self._verdicts.clear()
            self._requests.clear()
            self._judged_at, self._judged_slot = int(now), self._claim.slot
        self._bounds = bounds
        self._refusals = [each for each in self._refusals if each[0] > monotonic()]
        best, passed_over = self._best_of(self._candidates(lines, taken), now)
        self.is_making_way = best is not None and any(
            self._should_make_way(each, best.autocluster, now) for each in passed_over[:_MOST_OVERTAKEN]
        )
        if not best or self.is_making_way:
            return None
        self._last = best.autocluster
        return best

    def note_refusal(self, request: Resources) -> None:
        """Notes that the machine has too little free to let the slot grow to this size."""
        self._refusals.append((monotonic() + _REFUSAL_LIFE_S, request))

    def _best_of(
        self, candidates: Iterator[Autocluster], now: float
    ) -> tuple[Choice | None, list[Autocluster]]:
        """Returns the best candidate, and those ahead of it that do not suit the claim."""
        slot, monotonic_now = self._claim.slot, monotonic()
        if (cores := slot.get("Cpus")) != self._cores:
            self._cores, self._cores_since = cores, monotonic_now
        # Each core that it gives back is negotiated anew, which takes longer than a brief job.
        keeps_cores = slot.get("DynamicSlot") and monotonic_now - self._cores_since < _KEEPING_CORES_S
        has_preferences = isinstance(slot.get("Rank"), Expr)

        def is_apt(choice: Choice) -> bool:
            return not keeps_cores or choice.request.cpus == cores

        def merit(choice: Choice) -> tuple[float, ...]:
            return choice.slot_rank, choice.autocluster.priority, is_apt(choice)

        best: Choice | None = None
        passed_over: list[Autocluster] = []
        for autocluster in candidates:
            if best and not has_preferences and autocluster.priority < best.autocluster.priority:
                break
            is_too_large = self._refusals and self._was_refused(self._request_of(autocluster))
            if choice := None if is_too_large else self._verdict(autocluster, now):
                best = max(best, choice, key=merit) if best else choice
            elif not best:
                passed_over.append(autocluster)
            if (best and is_apt(best) and not has_preferences) or monotonic() >= monotonic_now + _CHOOSING_S:
                break
        return best, passed_over

    def _was_refused(self, request: Resources) -> bool:
        return any(refused.fits_in(request) for _, refused in self._refusals)

    def _candidates(self, lines: list[Line], taken: Container[Autocluster]) -> Iterator[Autocluster]:
        fronts: list[Iterator[Autocluster]] = [
            islice((each for each in line.in_order() if each not in taken), _MOST_PASSED_IN_A_LINE)
            for line in lines
            if line.could_run
        ]
        if (last := self._last) and last.count and last.could_run and last not in taken:
            fronts.append(iter([last]))  # It may be far down a line of autoclusters for other machines.
        for autocluster in heapq.merge(*fronts, key=place_of, reverse=True):
            if not autocluster.groups and self._claim.node not in self._avoided_nodes(autocluster):
                yield autocluster

    def _request_of(self, autocluster: Autocluster) -> Resources:
        if autocluster not in self._requests:
            self._requests[autocluster] = requested(autocluster.ad, self._claim.slot)
        return self._requests[autocluster]

    def _verdict(self, autocluster: Autocluster, now: float) -> Choice | None:
        if autocluster.id not in self._verdicts:
            self._verdicts[autocluster.id] = self._judge(autocluster, now)
        choice = self._verdicts[autocluster.id]
        return choice and Choice(autocluster, *choice[1:])

    def _judge(self, autocluster: Autocluster, now: float) -> Choice | None:
        claim, job = self._claim, autocluster.ad
        if wants_owner(job) != claim.run_as_owner or not self._has_limits_for(autocluster):
            return None
        request = self._request_of(autocluster)
        slot = self._slot_for(job, request)
        clocks = self._clocks(now)
        if not slot or not share_for(job, slot) or not clocks.matches(job, slot):
            return None
        is_alike = self._lease_s(autocluster) == claim.lease_s and autocluster.limits == claim.limits
        is_alike = is_alike and autocluster.submitter == claim.submitter
        return Choice(
            autocluster, clocks.slot_rank(job, slot), request, slot is not claim.slot or not is_alike
        )

    def _slot_for(self, job: ClassAd, request: Resources) -> ClassAd | None:
        """The claim's slot, as it is or as it would be once resized; None if it cannot be."""
        slot = self._claim.slot
        if not slot.get("DynamicSlot"):
            return slot
        size, wanted = offered(slot), rounded(request)
        if not flag(job, STATED_REQUESTS["Disk"], default=False):  # Then the slot's disk is no limit.
            wanted = wanted._replace(disk_kib=max(wanted.disk_kib, size.disk_kib))
        if size.extras != request.extras or (request.cpus > size.cpus and self._bounds.has_groups):
            return None
        if request.fits_in(size) and size.fits_in(wanted):
            return slot
        resized = ClassAd(wanted.attributes(), parent=slot)
        # A request such as half of the slot's memory is meant for the whole machine.
        return resized if requested(job, resized) == request else None

    def _has_limits_for(self, autocluster: Autocluster) -> bool:
        """Whether the claim has the job's limits. Only the negotiator hands out one that has a bound."""
        held, patterns = self._claim.limits, self._bounds.limits
        return autocluster.limits == held or bounded_limits(autocluster.limits, patterns) == bounded_limits(
            held, patterns
        )

    def _should_make_way(self, ahead: Autocluster, next_in_line: Autocluster, now: float) -> bool:
        """Whether to hand the slot back, so that the negotiator can cut it anew for an earlier job."""
        slot = self._claim.slot
        request, size = self._request_of(ahead), offered(slot)
        # What it lacks seldom comes free at once, so only a higher priority is worth the try.
        lacks_room = request.cpus > size.cpus or self._was_refused(request)
        if lacks_room and ahead.priority <= next_in_line.priority:
            return False
        if (ahead.reason and not self._has_limits_for(ahead)) or request.extras > size.extras:
            return False  # It lacks something that this claim could not give it.
        recut = ClassAd(request.attributes(), parent=slot) if slot.get("DynamicSlot") else slot
        return request.fits_in(offered(recut)) and self._clocks(now).matches(ahead.ad, recut)

    def _clocks(self, now: float) -> Clocks:
        return Clocks(now, now + notable(self._claim.machine_ahead_s))
