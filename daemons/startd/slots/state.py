"""This machine's slots, and the resources that each holds. It does no I/O, and time is an argument.

A slot shows HTCondor's states. One with a claim shows the state of that claim (`claims/state.py`). One
without is Unclaimed, Owner or Drained.

A claim on a partitionable slot cuts a dynamic slot from it, which goes back when the claim ends.
"""

import itertools
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ....classad import ClassAd, Expr
from ....classad.matching import all_references, is_true
from ....classad.sharing import are_alike, derived
from ....protocol.commands.claims import ChangeClaim
from ....protocol.errors import Cause, Refused
from ...core.jobs.attributes import text
from ...core.jobs.resources import (
    ALL_GPUS,
    FREE_GPUS,
    GPUS,
    Resources,
    cut_from,
    offered,
    requested,
    share_for,
)
from ...core.jobs.submitters import limits_of, submitter_of
from ...core.pool.clock_skew import SLOT_TIMES, Clocks, moved_dates
from .devices import Inventory
from .layout import SlotSpec

_LONGEST_LIMITS = 4096
_OLDEST_MATCH_S = 10.0
OF_THE_CLAIM = (
    *("RemoteUser", "RemoteOwner", "AccountingGroup", "ConcurrencyLimits", "ClaimGeneration", "CurrentRank"),
    *("JobId", "JobStart", "ExpectedJobDuration"),
)


class SlotState(Enum):
    OWNER = ("Owner", "Idle")
    DRAINING = ("Drained", "Retiring")
    DRAINED = ("Drained", "Idle")
    UNCLAIMED = ("Unclaimed", "Idle")
    IDLE = ("Claimed", "Idle")
    BUSY = ("Claimed", "Busy")
    SUSPENDED = ("Claimed", "Suspended")
    RETIRING = ("Claimed", "Retiring")
    VACATING = ("Preempting", "Vacating")
    KILLING = ("Preempting", "Killing")

    @property
    def has_claim(self) -> bool:
        return self.value[0] in ("Claimed", "Preempting")


@dataclass(eq=False)
class Slot:
    ad: ClassAd  # Replaced, never altered, because the advertiser compares it with the one it sent.
    free: Resources  # Its size, less what has been cut from it.
    parent: "Slot | None" = None
    state: SlotState = SlotState.UNCLAIMED
    children: set[int] = field(default_factory=set)
    number: int = 0  # Among its parent's children.
    ids: dict[str, list[str]] = field(default_factory=dict)  # Of its free devices, by kind.

    @property
    def name(self) -> str:
        return str(self.ad["Name"])

    def set(self, **attributes: object) -> None:
        """Gives the slot a new ad with these attributes. None removes one."""
        self.ad = self.ad.copy()
        for name, value in attributes.items():
            if value is None:
                self.ad.pop(name, None)
            else:
                self.ad[name] = value

    def enter(self, state: SlotState, now: float, **attributes: object) -> None:
        if state.value[0] != self.state.value[0]:
            attributes["EnteredCurrentState"] = int(now)
        self.state = state
        self.set(State=state.value[0], Activity=state.value[1], EnteredCurrentActivity=int(now), **attributes)


class Reservation(NamedTuple):
    slot: Slot
    generation: int
    # The size of the slot before it was cut, by which `Memory > 4000` is judged for the first job.
    as_matched: dict[str, object]


class Slots:
    def __init__(self, machine: ClassAd, layout: list[SlotSpec], now: float, inventory: Inventory) -> None:
        self.slots: dict[str, Slot] = {}
        self.closed: str | None = None  # Why no new claim is taken.
        self.host = str(machine["Machine"])
        self._machine, self._inventory = machine, inventory
        unused = {name: list(ids) for name, ids in self._inventory.ids.items()}
        for slot_id, spec in enumerate(layout, 1):
            slot = Slot(machine, spec.size)
            self._assign_devices(slot, _take_ids(unused, spec.size))
            slot.enter(
                SlotState.UNCLAIMED,
                now,
                Name=f"slot{slot_id}@{self.host}",
                SlotID=slot_id,
                SlotTypeID=spec.type_id,
                SlotType="Partitionable" if spec.is_partitionable else "Static",
                PartitionableSlot=spec.is_partitionable or None,
                SlotGeneration=0,
                TotalSlots=len(layout),
                EnteredCurrentState=int(now),
                **spec.size.attributes(),
                **spec.size.attributes("TotalSlot"),
            )
            self.slots[slot.name] = slot

    def has_claims(self) -> bool:
        return any(slot.state.has_claim for slot in self.slots.values())

    def set_shared_attributes(self, machine: ClassAd) -> None:
        """Replaces what all the slots share, whether they are claimed or not."""
        gone, changes = dict(self._machine.items()), {}
        for name, value in machine.items():
            if (old := gone.pop(name, None)) is not value and repr(old) != repr(value):
                changes[name] = value
        changes = dict.fromkeys(gone) | changes
        self._machine = machine
        for slot in self.slots.values():
            slot.set(**changes)

    def move_dates(self, step_s: int) -> None:
        """Keeps the time since each date as it was, after the clock has been set by that much."""
        for slot in self.slots.values():
            slot.set(**moved_dates(slot.ad, SLOT_TIMES, step_s))

    def reserve(self, name: str, job: ClassAd, clocks: Clocks) -> Reservation:
        """Takes the slot for a claim, or cuts the job's share from it. Raises Refused."""
        slot = self.slots.get(name)
        if self.closed:
            raise Refused(Cause.DECLINED, self.closed)
        if slot and slot.state is not SlotState.UNCLAIMED and not slot.state.has_claim:
            raise Refused(Cause.DECLINED, text(slot.ad, "DrainReason", "the machine's owner is using it"))
        if not slot or slot.state is not SlotState.UNCLAIMED:
            raise Refused(Cause.UNAVAILABLE, f"{name} is not free")
        share = admit(job, slot, clocks)
        rank = clocks.slot_rank(job, slot.ad)
        generation = slot.ad["SlotGeneration"] + 1
        slot.set(SlotGeneration=generation)
        whole = slot.ad
        if slot.ad.get("PartitionableSlot"):
            slot = self._cut(slot, share)
        user, submitter = text(job, "User"), submitter_of(job)
        slot.enter(
            SlotState.IDLE,
            clocks.slot,
            RemoteUser=user,
            RemoteOwner=user,
            AccountingGroup=None if submitter == user else submitter,
            ConcurrencyLimits=limits_of(job)[:_LONGEST_LIMITS] or None,
            ClaimGeneration=generation,
            CurrentRank=rank,
        )
        size = {name: whole[name] for name in (*share.amounts(), "PartitionableSlot") if name in whole}
        return Reservation(slot, generation, size)

    def change(self, slot: Slot, request: ChangeClaim, *, may_grow: bool) -> ClassAd:
        """Fits a claimed slot to its claim's next job. Gives the changes to its ad. Raises Refused."""
        changes: dict[str, object] = {"ConcurrencyLimits": request.limits[:_LONGEST_LIMITS] or None}
        changes["AccountingGroup"] = None if request.submitter == slot.ad["RemoteUser"] else request.submitter
        if slot.parent:
            cpus, memory, disk = (max(1, n) for n in (request.cpus, request.memory_mib, request.disk_kib))
            size = Resources(cpus, memory, disk, slot.free.extras)
            share = self._resize_cut(slot, slot.parent, size, may_grow=may_grow)
            changes |= share.attributes() | share.attributes("TotalSlot")
        slot.set(**changes)
        return ClassAd(changes)

    def release(self, slot: Slot, now: float) -> None:
        """Takes back the slot of a claim that has ended."""
        if slot.parent:
            del self.slots[slot.name]
            slot.parent.children.remove(slot.number)
            for name, ids in slot.ids.items():
                slot.parent.ids[name] += ids
            self._resize(slot.parent, slot.parent.free.plus(slot.free._replace(gpus=())))
        else:
            slot.enter(SlotState.UNCLAIMED, now, **dict.fromkeys(OF_THE_CLAIM))

    def update_unclaimed(self, is_owner: Expr, now: float) -> None:
        """Puts each slot that has no claim in the state that a drain or IS_OWNER calls for."""
        drained = SlotState.DRAINING if self.has_claims() else SlotState.DRAINED
        for slot in (slot for slot in self.slots.values() if not slot.state.has_claim):
            if slot.ad.get("Draining") is True:
                state = drained
            else:
                state = (
                    SlotState.OWNER if is_true(is_owner.evaluate(slot.ad, now=now)) else SlotState.UNCLAIMED
                )
            if state is not slot.state:
                slot.enter(state, now)

    def share_load(self, load: float, jobs_load: float, **measured: object) -> None:
        """Divides the jobs' load among their slots by cores. The owner's load fills free slots first."""
        jobs_load = min(jobs_load, load)
        owners_load = load - jobs_load
        claimed_cpus = sum(slot.free.cpus for slot in self.slots.values() if slot.state.has_claim)
        for slot in sorted(self.slots.values(), key=lambda each: each.state.has_claim):
            jobs_share = jobs_load * slot.free.cpus / max(1, claimed_cpus) if slot.state.has_claim else 0.0
            owners_share = min(owners_load, slot.free.cpus)
            owners_load -= owners_share
            slot.set(
                TotalLoadAvg=round(load, 2),
                TotalCondorLoadAvg=round(jobs_load, 2),
                LoadAvg=round(jobs_share + owners_share, 2),
                CondorLoadAvg=round(jobs_share, 2),
                **measured,
            )

    def set_free_disk(self, free_disk_kib: int) -> None:
        for slot in self.slots.values():
            slot.set(TotalDisk=free_disk_kib)
            if not slot.parent:
                # An update that is never empty lets the collector see a clock that has been set.
                slot.set(UpdateSequenceNumber=slot.ad.get("UpdateSequenceNumber", 0) + 1)
                self._resize(slot, slot.free)

    def _cut(self, parent: Slot, share: Resources) -> Slot:
        """Makes a dynamic slot out of a share of a partitionable one."""
        number = next(each for each in itertools.count(1) if each not in parent.children)
        parent.children.add(number)
        slot = Slot(parent.ad, share, parent, number=number)
        slot.set(
            Name=parent.name.replace("@", f"_{number}@", 1),
            SlotType="Dynamic",
            DynamicSlot=True,
            PartitionableSlot=None,
            NumDynamicSlots=None,
            LoadAvg=0.0,
            **share.attributes(),
            **share.attributes("TotalSlot"),
        )
        self._assign_devices(slot, _take_ids(parent.ids, share))
        self.slots[slot.name] = slot
        self._resize(parent, parent.free.less(share))
        return slot

    def _resize_cut(self, slot: Slot, parent: Slot, request: Resources, *, may_grow: bool) -> Resources:
        """Moves cores, memory and disk between a dynamic slot and its parent. Its devices stay."""
        held = slot.free._replace(gpus=())
        room = held.plus(offered(parent.ad)) if may_grow and parent.state is SlotState.UNCLAIMED else held
        if not request.fits_in(room):
            raise Refused(Cause.DECLINED, f"the job asks for {request}; {parent.name} has too little free")
        share = cut_from(room, request)
        self._resize(parent, parent.free.plus(held).less(share))
        slot.free = share._replace(gpus=slot.free.gpus)
        return share

    def _assign_devices(self, slot: Slot, ids: dict[str, list[str]]) -> None:
        if ids:
            slot.ids = ids
            slot.set(**{f"Assigned{name}": ",".join(each) for name, each in ids.items()})
        if GPUS in ids:
            slot.set(**dict.fromkeys((FREE_GPUS, ALL_GPUS), self._free_gpus(slot)))

    def _free_gpus(self, slot: Slot) -> list[ClassAd]:
        return [gpu for name, gpu in self._inventory.gpus.items() if name in slot.ids[GPUS]]

    def _resize(self, slot: Slot, free: Resources) -> None:
        slot.free = free
        # Other programs fill the disk too, so no more is offered than is really there.
        real = free._replace(disk_kib=min(free.disk_kib, slot.ad["TotalDisk"]))
        if slot.ad.get("PartitionableSlot"):
            slot.set(NumDynamicSlots=len(slot.children), **real.attributes())
            if GPUS in slot.ids:
                slot.set(**{FREE_GPUS: self._free_gpus(slot)})
        elif not slot.state.has_claim:
            slot.set(**real.attributes())


def _take_ids(unused: dict[str, list[str]], share: Resources) -> dict[str, list[str]]:
    taken = {}
    for name, ids in unused.items():
        taken[name] = list(share.gpus) if name == GPUS and share.gpus else ids[: share.amounts()[name]]
        unused[name] = [each for each in ids if each not in taken[name]]
    return taken


def unlike(jobs: list[ClassAd], slot: Slot) -> list[ClassAd]:
    """Leaves out each job that is like the one before it in all that `admit` can look at."""
    kept, names = jobs[:1], None
    for job in jobs[1:]:
        names = names or _names_for_admission(kept[-1], slot)
        if not names or not are_alike(kept[-1], job, names):
            kept.append(job)
            names = None
    return kept


def _names_for_admission(job: ClassAd, slot: Slot) -> frozenset[str] | None:
    """Lower-cased, and more than are needed. None if they cannot be known."""
    names = {"requirements", "requiregpus", *(f"request{name.lower()}" for name in slot.free.amounts())}
    shared = derived(job.parent, all_references) if job.parent else frozenset()
    for references in (shared, all_references(job), all_references(slot.ad)):
        if references is None:
            return None
        names |= references
    return frozenset(names)


def admit(
    job: ClassAd,
    slot: Slot,
    clocks: Clocks,
    as_matched: dict[str, object] | None = None,
    refusal: Cause = Cause.UNAVAILABLE,
) -> Resources:
    """Gives the job's share of the slot, or raises Refused. Only DECLINED blames nobody."""
    if slot.ad.get("Draining") is True:
        raise Refused(Cause.DECLINED, text(slot.ad, "DrainReason"))
    if "QuarantineReason" in slot.ad and is_true(slot.ad.evaluate("IsQuarantined", job)):
        raise Refused(Cause.DECLINED, f"it is quarantined: {slot.ad['QuarantineReason']}")
    if "FitsBeforeClosing" in slot.ad and not is_true(
        slot.ad.evaluate("FitsBeforeClosing", job, now=clocks.slot)
    ):
        raise Refused(Cause.DECLINED, "the job can neither finish nor checkpoint before the machine closes")
    share = share_for(job, slot.ad)
    if not share:
        # Running claims may have grown since the match.
        cause = Cause.DECLINED if slot.children else refusal
        raise Refused(cause, f"the job asks for {requested(job, slot.ad)}; {slot.name} has {slot.free}")
    views = [ClassAd(as_matched, parent=slot.ad), slot.ad] if as_matched else [slot.ad]
    if any(clocks.matches(job, ad) for ad in views):
        return share
    earlier = Clocks(clocks.job - _OLDEST_MATCH_S, clocks.slot - _OLDEST_MATCH_S)
    if any(earlier.matches(job, ad) for ad in views):
        raise Refused(Cause.DECLINED, f"the time in which the job could start on {slot.name} has just ended")
    if not clocks.slot_accepts(job, slot.ad):
        raise Refused(refusal, f"the START expression of {slot.name} refuses the job")
    raise Refused(refusal, f"{slot.name} does not meet the job's requirements")
