"""What each job may use, and what it is told when it has used more. This decides; `enforcer.py` acts.

A request that the user stated binds the job to its slot. Other jobs may borrow beyond theirs, and together
get a share of what would otherwise be free.
"""

from typing import NamedTuple

from ....classad import ClassAd
from ....classad.vocabulary import STATED_REQUESTS, HoldCode, Shortage
from ....config import Config, knobs
from ....protocol.commands.attempts import Hold, Overrun
from ..platform.job_limits import Caps
from .attributes import flag, number, text

# For a starter's own threads and buffers, and for jobs that have yet to be moved out of its cgroup.
_STARTER_TASKS = 1024
_STARTER_KIB = 512 * 1024


class Use(NamedTuple):
    used_kib: int
    slot_kib: int
    is_bound: bool


class Limits:
    def __init__(self, config: Config, memory_mib: int) -> None:
        self.memory_policy = config[knobs.CGROUP_MEMORY_LIMIT_POLICY]
        self.on_disk = config[knobs.STARTD_ENFORCE_DISK_LIMITS]
        self.tasks = config[knobs.MAX_PROCESSES_PER_JOB] or None
        self.spare_percent = config[knobs.MAX_BORROWED_PERCENT]
        self.machine_kib = memory_mib * 1024
        self.reserved_disk_kib = config[knobs.RESERVED_DISK] * 1024

    def memory_use(self, job: ClassAd, slot: ClassAd, used_kib: int) -> Use:
        is_bound = self.memory_policy == "hard" and _is_stated(job, slot, "Memory")
        return Use(used_kib, int(number(slot, "Memory")) * 1024, is_bound)

    def disk_use(self, job: ClassAd, slot: ClassAd, used_kib: int) -> Use:
        return Use(used_kib, int(number(slot, "Disk")), _is_stated(job, slot, "Disk"))

    def caps(self, job: ClassAd, slot: ClassAd) -> Caps:
        """What the kernel is to refuse the job. A borrower may have what it could get on its own."""
        cpus = int(number(slot, "Cpus"))
        if self.memory_policy == "none":
            return Caps(None, self.tasks, cpus)
        _, slot_kib, is_bound = self.memory_use(job, slot, 0)
        loan_kib = 0 if is_bound else max(0, self.machine_kib - slot_kib) * self.spare_percent // 100
        return Caps(slot_kib + loan_kib, self.tasks, cpus)

    def starter_caps(self) -> Caps:
        memory_kib = None if self.memory_policy == "none" else max(self.machine_kib, _STARTER_KIB)
        return Caps(memory_kib, self.tasks and self.tasks + _STARTER_TASKS)


def states_a_limit(job: ClassAd, slot: ClassAd) -> bool:
    return any(_is_stated(job, slot, resource) for resource in STATED_REQUESTS)


def _is_stated(job: ClassAd, slot: ClassAd, resource: str) -> bool:
    return flag(job, STATED_REQUESTS[resource], False) and number(job, f"Request{resource}", 0, slot) > 0


def exceeded(uses: dict[str, Use], free_kib: int, spare_percent: int) -> dict[str, int]:
    """The jobs to hold, each with the limit that it has passed. Of the borrowers, the largest go first."""
    beyond = {name: use.used_kib - use.slot_kib for name, use in uses.items() if use.used_kib > use.slot_kib}
    limits = {name: uses[name].slot_kib for name in beyond if uses[name].is_bound}
    borrowers = sorted((name for name in beyond if name not in limits), key=beyond.__getitem__)
    borrowed = sum(beyond[name] for name in borrowers)
    spare = free_kib + borrowed + sum(uses[name].used_kib for name in limits)
    allowed = max(0, spare) * spare_percent // 100
    while borrowed > allowed:
        name = borrowers.pop()
        borrowed -= beyond[name]
        limits[name] = uses[name].slot_kib + max(0, allowed - borrowed)
    return limits


def memory_overrun(attempt: str, job: ClassAd, slot: ClassAd, use: Use, limit_kib: int) -> Overrun:
    reason = _reason(job, slot, "Memory", use, limit_kib, unit_kib=1024)
    return Overrun(attempt, _hold(Shortage.MEMORY, reason), memory_kib=use.used_kib)


def disk_overrun(attempt: str, job: ClassAd, slot: ClassAd, use: Use, limit_kib: int) -> Overrun:
    reason = _reason(job, slot, "Disk", use, limit_kib, unit_kib=1)
    return Overrun(attempt, _hold(Shortage.DISK, reason), disk_kib=use.used_kib)


def quota_overrun(attempt: str, used_kib: int, quota: str) -> Overrun:
    reason = (
        f"The job put {_size(used_kib, 1024)} in its TMPDIR, which is in the spool, and so passed its "
        f"owner's {quota}. Make it write elsewhere; then release the job."
    )
    return Overrun(attempt, _hold(Shortage.DISK, reason), disk_kib=used_kib)


def task_overrun(attempt: str, slot: ClassAd, tasks: int, limit: int) -> Overrun:
    reason = (
        f"The job reached {tasks} processes and threads on {text(slot, 'Machine')}, "
        f"{'over' if tasks > limit else 'and needed more than'} its limit of {limit}. "
        f"Make it start fewer, or have {knobs.MAX_PROCESSES_PER_JOB.name} raised there; then release the job."
    )
    return Overrun(attempt, _hold(Shortage.PROCESSES, reason))


def _hold(shortage: Shortage, reason: str) -> Hold:
    return Hold(HoldCode.JOB_OUT_OF_RESOURCES.value, shortage.value, reason)


def _reason(job: ClassAd, slot: ClassAd, resource: str, use: Use, limit_kib: int, unit_kib: int) -> str:
    word, job_id = resource.lower(), f"{int(number(job, 'ClusterId'))}.{int(number(job, 'ProcId'))}"
    passed = "over" if use.used_kib > limit_kib else "and needed more than"
    limit, verb = f"its limit of {_size(limit_kib, unit_kib)}", "Raise"
    if not use.is_bound:
        limit = f"the {_size(limit_kib, unit_kib)} that the machine could spare"
        verb = "Raise" if _is_stated(job, slot, resource) else "Set"
    suggested = -(-max(use.used_kib, limit_kib) * 3 // 2048) * 1024 // unit_kib
    return (
        f"The job reached {_size(use.used_kib, unit_kib)} of {word} on {text(slot, 'Machine')}, "
        f"{passed} {limit}. {verb} request_{word}; for this job, try "
        f"`pycondor qedit {job_id} Request{resource} {suggested}` and `pycondor release {job_id}`."
    )


def _size(kib: int, unit_kib: int) -> str:
    """In the unit of the ad's attributes, with a handier one beside it."""
    mib = f"{-(-kib // 1024)} MiB"
    return mib if unit_kib > 1 else f"{kib} KiB ({mib})"
