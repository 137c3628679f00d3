"""The doctor's check that a machine could take a job, made on the slots' ads that the negotiator sees."""

from collections import defaultdict
from collections.abc import Sequence

from ....classad import ClassAd, Expr
from ....classad.printing import format_value
from ....classad.vocabulary import AdType
from ....protocol.commands.collector import QueryAds
from ....protocol.commands.diagnosis import Check, Diagnosis, Observation, Status
from ....protocol.rpc.connection import Connection
from ...core.config_check import SCRIPT_REMEDY
from ...core.jobs.attributes import text
from ...core.jobs.resources import offered, requested
from ...core.pool.outages import BEING_DRAINED
from .peers import query_ads
from .start_analysis import ORDINARY_JOB, Assessment, Outlook, judge

_MOST_SHOWN = 5
_HEADINGS = {
    Outlook.NEVER: (Status.FAILED, "can take no job"),
    Outlook.LATER: (Status.WARNING, "takes no job just now"),
    Outlook.MARKED_JOBS: (Status.WARNING, "takes no ordinary job"),
    Outlook.OWN_JOBS: (Status.WARNING, "takes few users' jobs"),
    Outlook.SOME_JOBS: (Status.OK, "could take some jobs"),
    Outlook.NOW: (Status.OK, "could take a job"),
}


async def read_slots(collector: Connection, nodes: list[str]) -> dict[str, list[ClassAd]]:
    """Gives those nodes' slots by node, without the slots that have been cut for jobs."""
    wanted = Expr.parse(f"DynamicSlot =!= true && member(NodeId, {format_value(nodes)})")
    slots = defaultdict(list)
    for slot in await query_ads(collector, QueryAds(AdType.MACHINE, wanted)):
        slots[text(slot, "NodeId")].append(slot)
    return slots


def examine_machine(
    slots: list[ClassAd], now: float, is_owner: Expr | None = None, missing_scripts: Sequence[str] = ()
) -> Observation:
    """Judges a machine by its best slot. Only its own node knows its IS_OWNER and its `missing_scripts`."""
    machine = text(slots[0], "Machine")
    assessment = max((_judge_slot(slot, now, is_owner) for slot in slots), key=lambda each: each.outlook)
    if missing_scripts and assessment.outlook is not Outlook.NEVER:
        assessment = Assessment(Outlook.NEVER, "is no program, so the next job will drain it", SCRIPT_REMEDY)
        assessment = _of_knob(missing_scripts[0], assessment, machine)
    status, heading = _HEADINGS[assessment.outlook]
    detail = f"{machine} {heading}{assessment.cause and ': '}{assessment.cause}."
    return Observation(Check.JOBS, status, detail, assessment.remedy)


def examine_others(diagnosis: Diagnosis, machines: list[list[ClassAd]], now: float) -> None:
    """Reports on other machines. A fault there is a warning, as this node can work all the same."""
    observations = [examine_machine(slots, now) for slots in machines]
    faulty = [each for each in observations if each.status is not Status.OK]
    faulty.sort(key=lambda each: each.status is not Status.FAILED)
    for each in faulty[:_MOST_SHOWN]:
        diagnosis.warn(Check.JOBS, each.detail, each.fix)
    tell = diagnosis.warn if faulty else diagnosis.ok
    fit = len(machines) - len(faulty)
    tell(Check.JOBS, f"{fit} of the {len(machines)} machine(s) tried could take a job.")


def _judge_slot(slot: ClassAd, now: float, is_owner: Expr | None) -> Assessment:
    machine = text(slot, "Machine")
    assessments = [_of_knob("START", judge(slot.get("Start"), slot, now), machine)]
    if not requested(ORDINARY_JOB, slot).fits_in(size := offered(slot, "TotalSlot")):
        remedy = (
            f"On {machine}, check NUM_CPUS, MEMORY (in MiB), the RESERVED_ settings, "
            "the number of slots and the room in EXECUTE."
        )
        assessments.append(Assessment(Outlook.NEVER, f"its slot has only {size}", remedy))
    if is_owner is not None:
        assessment = judge(is_owner, slot, now, wanted=False)
        if assessment.outlook < Outlook.NOW:
            assessment = assessment._replace(cause=f"is true, as it is {is_owner!s:.200}")
        assessments.append(_of_knob("IS_OWNER", assessment, machine))
    elif slot.get("State") == "Owner":
        assessments.append(Assessment(Outlook.LATER, "its IS_OWNER is true"))
    if (reason := text(slot, "DrainReason")).startswith(BEING_DRAINED):
        remedy = f"When it is fit for jobs, run `pycondor drain -cancel {machine}`."
        assessments.append(Assessment(Outlook.NEVER, reason, remedy))
    elif reason:  # It is closed or stopping, which ends by itself.
        assessments.append(Assessment(Outlook.LATER, reason))
    if slot.get("IsQuarantined") is True:
        remedy = f"Mend that, and run `pycondor reconfig {machine}`."
        cause = f"it is in quarantine, as {text(slot, 'QuarantineReason')}"
        assessments.append(Assessment(Outlook.LATER, cause, remedy))
    if (error := text(slot, "ConfinementError")) and isinstance(users := slot.get("UnconfinedUsers"), list):
        cause = f"only those of {', '.join(map(str, users)):.200}, as it cannot confine others' ({error})"
        assessments.append(Assessment(Outlook.OWN_JOBS, cause, f"Run the master on {machine} as root."))
    return min(assessments, key=lambda each: each.outlook)


def _of_knob(knob: str, assessment: Assessment, machine: str) -> Assessment:
    cause = assessment.cause and f"its {knob} {assessment.cause}"
    remedy = assessment.remedy and f"{assessment.remedy}; then run `pycondor reconfig` on {machine}."
    return Assessment(assessment.outlook, cause, remedy)
