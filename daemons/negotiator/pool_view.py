"""The negotiator's picture of the pool: the collector's ads, less the matches that they do not show yet."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from ...classad import ClassAd, Expr
from ...classad.matching import references
from ...classad.sharing import changes
from ...classad.vocabulary import AdType
from ...protocol.commands.collector import AdChange
from ..core.jobs.attributes import number
from ..core.jobs.resources import Resources, extra_names, offered, total
from ..core.jobs.submitters import charged_for, limits_of, parse_limits
from .request import Holding
from .slot_ads import after_taking

# A change to one of these starts a cycle.
_SCHEDD_TRIGGERS = ("DemandSerial", "ConcurrencyLimits")
_SLOT_TRIGGERS = ("State", "Requirements", "Rank")
_OUT_OF_SERVICE = ("Owner", "Drained")
# What changes in every update of a machine's ads.
_DRIFTING = frozenset(
    {"lastheardfrom", "mycurrenttime", "updatesequencenumber", "disk", "totaldisk", "clockmin", "clockday"}
    | {"loadavg", "condorloadavg", "totalloadavg", "totalcondorloadavg", "keyboardidle", "consoleidle"}
)


@dataclass(eq=False)
class PendingMatch:
    """A share of a slot that has been offered to a schedd, and that the slot's ad still shows as free."""

    slot: str
    holding: Holding
    share: Resources
    generation: int | None = None  # The slot's ad shows the claim from this generation on.


class PoolView:
    def __init__(self, serial: int = 0) -> None:
        self.serial = serial  # Rises when a machine comes into service, which any waiting job might suit.
        self.slots: dict[str, ClassAd] = {}
        self.schedds: dict[str, ClassAd] = {}
        self.offline: dict[str, ClassAd] = {}  # They are among `slots`, and never free.
        self._pending: dict[str, list[PendingMatch]] = {}  # By the slot's name.
        # Kept up as ads arrive, so that no cycle has to go through the slots of all running jobs.
        self._whole: dict[str, ClassAd] = {}
        self._references: dict[str, frozenset[str]] = {}  # What each whole slot's expressions look up.
        self._holdings: dict[str, Holding] = {}
        self._held: Counter[Holding] = Counter()
        self._left_cache: dict[str, ClassAd | None] = {}

    def apply(self, change: AdChange, *, is_difference: bool = False) -> bool:
        """Takes in an ad's change. Gives whether it could lead to a match, or alter why a job waits."""
        ads = self.slots if change.type is AdType.MACHINE else self.schedds
        old, new = ads.pop(change.name, None), change.attributes
        if new is not None:
            new = change.applied_to(old) if is_difference and old else new
            ads[change.name] = new
        if change.type is not AdType.MACHINE:
            return not old or not new or any(old.get(name) != new.get(name) for name in _SCHEDD_TRIGGERS)
        self._index(change.name, new)
        for match in list(self._pending.get(change.name, ())):
            if not new or (old and old.get("DaemonStartTime") != new.get("DaemonStartTime")):
                self.withdraw(match)  # The startd has gone or restarted, and its claims with it.
            else:
                self.confirm(match, match.generation)
        if any(ad.get("DynamicSlot") for ad in (old, new) if ad):
            return False
        if new and (not old or (old.get("State") in _OUT_OF_SERVICE and old["State"] != new.get("State"))):
            self.serial += 1
        if not old or not new or change.name in self.offline:
            return True
        if new.get("State") == "Unclaimed":
            return not self._is_still_full(change.name, old, new)
        return any(old.get(name) != new.get(name) for name in _SLOT_TRIGGERS)

    def _is_still_full(self, name: str, old: ClassAd, new: ClassAd) -> bool:
        """Whether the slot has no free core, and has changed only in drifting values that it never reads."""
        if number(new, "Cpus") > 0:
            return False
        changed, removed = changes(old, new)
        names = {each.lower() for each in (*changed, *removed)}
        return names <= _DRIFTING | {"memory"} and names.isdisjoint(self._references[name])

    def _index(self, name: str, slot: ClassAd | None) -> None:
        """Replaces the slot's entries in the indexes. `slot` is None if it has gone."""
        self._whole.pop(name, None)
        self.offline.pop(name, None)
        if slot and slot.get("State") == "Offline":
            self.offline[name] = slot
        self._references.pop(name, None)
        self._left_cache.pop(name, None)
        if earlier := self._holdings.pop(name, None):
            self._count(earlier, -1)
        if slot and "RemoteUser" in slot:
            self._holdings[name] = Holding(charged_for(slot), int(number(slot, "Cpus")), limits_of(slot))
            self._count(self._holdings[name], +1)
        if slot and not slot.get("DynamicSlot"):
            expressions = (value for value in slot.own().values() if type(value) is Expr)
            extras = frozenset(f"request{each.lower()}" for each in extra_names(slot))
            self._whole[name] = slot
            self._references[name] = extras.union(*map(references, expressions))

    def _count(self, holding: Holding, change: int) -> None:
        self._held[holding] += change
        if not self._held[holding]:
            del self._held[holding]

    def add_pending(self, match: PendingMatch) -> None:
        """Counts the match as taken, until it is confirmed or withdrawn."""
        self._pending.setdefault(match.slot, []).append(match)
        self._count(match.holding, +1)
        self._left_cache.pop(match.slot, None)

    def confirm(self, match: PendingMatch, generation: int | None) -> bool:
        """Notes from which generation the slot's ad shows the claim. Gives whether that ended the match."""
        match.generation = generation
        slot = self.slots.get(match.slot)
        if generation is None or slot is None:
            return False
        return number(slot, "SlotGeneration") >= generation and self.withdraw(match)

    def withdraw(self, match: PendingMatch) -> bool:
        """Stops counting the match. Gives whether it was still pending."""
        pending = self._pending.get(match.slot, [])
        if match not in pending:
            return False
        pending.remove(match)
        self._count(match.holding, -1)
        self._left_cache.pop(match.slot, None)
        if not pending:
            del self._pending[match.slot]
        return True

    def whole_slots(self) -> list[ClassAd]:
        """Gives the static and partitionable slots: those that were not cut from another."""
        return list(self._whole.values())

    def _less_pending(self, slot: ClassAd) -> ClassAd | None:
        """Gives what is left of one of `slots` beside its pending matches, if that could hold a job."""
        if not (pending := self._pending.get(name := slot["Name"])):
            return slot
        if name not in self._left_cache:
            self._left_cache[name] = after_taking(slot, total(each.share for each in pending))
        return self._left_cache[name]

    def free_slots(self) -> list[ClassAd]:
        """Gives the slots that could take a job, each with its pending matches taken off."""
        unclaimed = (each for each in self._whole.values() if each.get("State") == "Unclaimed")
        with_room = (slot for slot in unclaimed if slot.get("Cpus") and offered(slot).can_hold_a_job)
        return [left for slot in with_room if (left := self._less_pending(slot))]

    def is_full(self, slot: ClassAd) -> bool:
        """Whether it is in service and has no pending match, but is out of cores, of memory or of disk."""
        is_open = slot.get("State") == "Unclaimed" and slot["Name"] not in self._pending
        return is_open and not offered(slot).can_hold_a_job

    def holdings(self) -> Counter[Holding]:
        """Counts what the claims and the pending matches hold."""
        return self._held.copy()

    def limits_in_use(self) -> dict[str, float]:
        """Sums the use of each concurrency limit. The schedds' word covers machines that are out of sight."""
        in_use: defaultdict[str, float] = defaultdict(float)
        for schedd in self.schedds.values():
            for name, amount in parse_limits(limits_of(schedd)).items():
                in_use[name] += amount
        return in_use

    def significant_names(self) -> list[str]:
        """Gives every attribute that any slot's expressions might look up in a job."""
        return sorted(frozenset[str]().union(*set(self._references.values())))
