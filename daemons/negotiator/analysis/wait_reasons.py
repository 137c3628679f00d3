"""Why the jobs that a cycle left unmatched are waiting, in a line."""

import re
from dataclasses import replace

from ....classad import ClassAd, Expr
from ....classad.matching import is_true
from ....classad.parallel import MPI_NAMES
from ....classad.privacy import PRIVATE_NAMES
from ....classad.python_environment import VERSIONS
from ....classad.vocabulary import ON_TRIAL
from ....protocol.commands.matching import Wait
from ...core.jobs.attributes import number, text
from ...core.jobs.resources import GPUS, NAMES, offered, requested, share_for, unit_of
from ...core.jobs.run_as_owner import unconfined, why_barred
from ..fairshare.shares import Shares
from ..matching.gang_placement import Shortfall, serves
from ..matching.reservation import ReservedRoom
from ..request import Request
from .clauses import clauses_of, meant_by, needed_python, refusal, shown, unknown_names
from .empty_pool import EmptyPool

BUSY = "the machines that can run it are busy"
NO_MACHINES = "the pool has no machines"
_SAMPLED_CLASSES = 20
_SMALL_WHEN_SO_MANY_FIT = 32
_TOOLS = {"HasCheckpointing": "CRIU", "HasContainer": "Apptainer", "HasDocker": "Apptainer"}
_TOOLS |= {f"Has{name}": kind for kind, name in MPI_NAMES.items()}


def explain(
    request: Request, empty_pool: EmptyPool, shares: Shares, reservations: list[ReservedRoom]
) -> Wait:
    autocluster = request.demand.shape
    if not empty_pool.suited(request):
        reason, is_hopeless = obstacle(request, [each.ad for each in empty_pool.classes], empty_pool.now)
        return Wait(autocluster, reason, could_run=False, is_hopeless=is_hopeless)
    if own := next((each for each in reservations if each.request is request), None):
        return Wait(autocluster, _reservation_reason(own), could_run=True, has_room_kept=True)
    if blocker := shares.blocker(request, empty_pool.cores_for(request)):
        is_hopeless = blocker.is_permanent
        return Wait(autocluster, blocker.reason, could_run=not is_hopeless, is_hopeless=is_hopeless)
    return Wait(autocluster, _competition(request, empty_pool, shares, reservations), could_run=True)


def line_for(request: Request, wait: Wait, empty_pool: EmptyPool, shares: Shares) -> str:
    """Names what the jobs wait for. The schedd keeps a line for each name."""
    if not wait.could_run:
        return re.sub(r"\d+", "", wait.reason)  # The jobs of a sweep often differ in a number alone.
    cores = empty_pool.cores_for(request)
    blocker = shares.blocker(request, cores)
    machines = hash(empty_pool.nodes_for(request))
    devices = empty_pool.devices_for(request).extras
    limit = blocker.limit if blocker else ""
    return f"{machines} {cores} {_size_class(request, empty_pool)} {devices} {limit}"


def _size_class(request: Request, empty_pool: EmptyPool) -> list[int]:
    """How often the largest slot's memory and disk can be halved and still hold one of the jobs."""
    slots = [each.ad for each in empty_pool.suited(request)]
    if not slots:
        return []
    largest = max(slots, key=lambda slot: (number(slot, "Memory"), number(slot, "Disk")))
    has, asks = offered(largest), requested(request.demand.ad, largest)
    fitting = (has.memory_mib // asks.memory_mib, has.disk_kib // asks.disk_kib)
    return [min(count, _SMALL_WHEN_SO_MANY_FIT).bit_length() for count in fitting]


def being_woken(machines: set[str]) -> str:
    who = min(machines) + (f" and {len(machines) - 1} more are" if len(machines) > 1 else " is")
    return f"{who} being woken from sleep for it"


def why_no_machines(outages: list[ClassAd]) -> str:
    """Says why the pool is empty. Of the ads of `status -out`, it names the latest to be taken out."""
    if not outages:
        return NO_MACHINES
    ad = max(outages, key=lambda ad: (bool(text(ad, "User")), number(ad, "Since")))
    reason = text(ad, "Reason") or f"by {text(ad, 'User')}"
    example = f"{text(ad, 'Machine')} ({shown(reason)})"
    return f"every machine is out of service, such as {example}; see `pycondor status -out`"


def _reservation_reason(own: ReservedRoom) -> str:
    machines = shown(", ".join(own.machines))
    if own.victims:
        return f"jobs on {machines} are being preempted for it, once their retirement time is up"
    if own.request.demand.groups:
        return (
            f"its {len(own.matches)} nodes must start together; slots are being kept for it as they come free"
        )
    return f"no machine has enough free at once; {machines} is being kept for it as jobs there end"


def _competition(
    request: Request, empty_pool: EmptyPool, shares: Shares, reservations: list[ReservedRoom]
) -> str:
    nodes, mine, reason = empty_pool.nodes_for(request), request.submitter, BUSY
    if request.avoids_failed_machines:
        failed_on = shown(text(request.demand.ad, "FailedOnMachines"))
        reason = f"it has failed at once on {failed_on}, and the other machines that can run it are busy"
    elif request.demand.groups:
        reason = "its nodes must start together, and too few slots are free"
    for each in reservations:
        if not each.victims and any(match.slot["NodeId"] in nodes for match in each.matches):
            kind = "parallel" if each.request.demand.groups else "larger"
            return (
                f"{reason}, or kept for a {kind} job; allowed_execute_duration lets a short job fill the gap"
            )
    others = (name for name, cores in shares.cores.items() if cores > 0 and name != mine)
    if any(shares.priority(name) * 2 < shares.priority(mine) for name in others):
        return f"{reason}, and users with a better priority get more of them; see `pycondor userprio`"
    return reason


def explain_shortfall(request: Request, shortfall: Shortfall, empty_pool: EmptyPool) -> str:
    """Why a parallel job would not fit even if every machine were free."""
    groups, slots = request.demand.groups, [each.ad for each in empty_pool.classes]
    group = groups[shortfall.group]
    which = f"queue statement {shortfall.group + 1}: " if len(groups) > 1 else ""
    if shortfall.room_for:
        return (
            f"{which}it needs {group.size} nodes at once, and the machines in service have room for only "
            f"{shortfall.room_for} of them; lower machine_count or its requests"
        )
    serving = [slot for slot in slots if serves(slot, group.ad)]
    if slots and not serving:
        return f"{which}every machine's DedicatedScheduler names another than {text(group.ad, 'Scheduler')}"
    alone = replace(request, demand=replace(request.demand, ad=group.ad, groups=[]))
    matching = (slot for slot in serving if alone.clocks(slot, empty_pool.now).matches(group.ad, slot))
    if any(share_for(group.ad, slot) for slot in matching):
        return f"{which}the machines that suit it are out of reach, or needed for the job's other nodes"
    return which + obstacle(alone, serving, empty_pool.now)[0]


def obstacle(request: Request, slots: list[ClassAd], now: float) -> tuple[str, bool]:
    """Says why none of these slots would run the job, and whether it is hopeless to wait."""
    job = request.demand.ad
    if not slots:
        return NO_MACHINES, True
    if excess := _excess(job, slots):
        return excess, True
    if acceptable := [slot for slot in slots if request.clocks(slot, now).job_accepts(job, slot)]:
        fitting = [slot for slot in acceptable if share_for(job, slot)]
        if refusals := [(*refusal(job, slot, request.clocks(slot, now)), slot) for slot in fitting]:
            why, is_hopeless, slot = min(refusals, key=lambda each: each[1])
            return f"the machines that suit it refuse it; {slot.get('Machine')} {why}", is_hopeless
        return "no slot that suits it has all the cores, memory and disk that it asks for", True
    if barred := why_barred(job, slots, now):
        return barred, True
    job = unconfined(job)
    if not isinstance(job.get("Requirements"), Expr):
        return f"its requirements are always {shown(job.get('Requirements'))}", True
    as_seen = [request.clocks(slot, now).slot_for_job(slot) for slot in slots]
    for clause in clauses_of(job):
        if not any(is_true(clause.evaluate(job, slot, now=now + request.ahead_s)) for slot in as_seen):
            if trying := _still_on_trial(clause, job, slots):
                return trying, False
            return _unmet(clause, job, slots), "DeferralTime" not in job
    return "each of its requirements is met by some machine, but no machine meets them all", True


def _excess(job: ClassAd, slots: list[ClassAd]) -> str | None:
    sizes = [(requested(job, slot).amounts(), offered(slot).amounts()) for slot in slots]
    for name in dict.fromkeys(name for asked, _ in sizes for name in asked):
        pairs = [(asked[name], has[name]) for asked, has in sizes if name in has]
        if all(asked > has for asked, has in pairs):
            asked, most = max(pairs, key=lambda pair: pair[1])
            remedy = f"lower request_{name.lower()}" if most else "free some space there"
            remedy = remedy if name in NAMES else "the pool needs a machine with that many"
            return f"it asks for {asked} {unit_of(name)}, and the largest slot has {most}; {remedy}"
    return None


def _still_on_trial(clause: Expr, job: ClassAd, slots: list[ClassAd]) -> str | None:
    for program in filter(None, map(_TOOLS.get, unknown_names(clause, job, slots))):
        for slot in slots:
            if isinstance(on_trial := slot.get(ON_TRIAL), list) and program in on_trial:
                return f"{slot.get('Machine')} is still trying whether its {program} works"
    return None


def _python_versions(slot: ClassAd) -> list[object]:
    return versions if isinstance(versions := slot.get(VERSIONS), list) else []


def _unmet(clause: Expr, job: ClassAd, slots: list[ClassAd]) -> str:
    if python := needed_python(clause, job):
        offered_now = sorted({str(each) for slot in slots for each in _python_versions(slot)})
        others = f"they have {shown(', '.join(offered_now))}" if offered_now else "none offers a Python"
        return f"its python_environment needs {python}, which no machine has ({others})"
    unknown = unknown_names(clause, job, slots)
    if GPUS in str(clause) and not any(GPUS in slot for slot in slots):
        return "it asks for a GPU, and no machine has one"
    if "RequireGPUs" in str(clause):
        return f"no machine has enough GPUs for which {shown(job.get('RequireGPUs'))}"
    for name in filter(_TOOLS.get, unknown):
        return (
            f"no machine has a working {_TOOLS[name]} ({name}); install it on a worker, run "
            "`pycondor reconfig` there, and read its StartLog"
        )
    hint = ""
    if unknown and f"Request{unknown[0]}" in job:
        hint = f" (no machine declares MACHINE_RESOURCE_{unknown[0]})"
    elif unknown and unknown[0].lower() in PRIVATE_NAMES:
        hint = f" (a match cannot read {unknown[0]}, which is private; use a +Attribute)"
    elif unknown:
        meant = meant_by(unknown[0], job, slots[:_SAMPLED_CLASSES])
        guess = f"; did you mean {meant}?" if meant else ""
        hint = f" (neither the job nor any machine has {unknown[0]}{guess})"
    return f"no machine meets its requirement {shown(clause)}{hint}"
