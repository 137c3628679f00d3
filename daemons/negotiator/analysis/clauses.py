"""The parts of a match that can fail by themselves, and words for why they do."""

import re
from collections.abc import Iterable

from ....classad import ClassAd, Expr
from ....classad.matching import bare_name, conjuncts, is_true, references
from ....classad.printing import format_value
from ....classad.python_environment import titles_in
from ....classad.scope import SCOPE_NAMES
from ....classad.vocabulary import PYTHON_REQUIREMENTS
from ....config.errors import closest
from ...core.jobs.attributes import text
from ...core.pool.clock_skew import Clocks

_SHOWN_CHARACTERS = 300
_MOST_CLAUSES = 200


def shown(value: object) -> str:
    words = value if isinstance(value, str) else format_value(value)
    return words if len(words) <= _SHOWN_CHARACTERS else f"{words[:_SHOWN_CHARACTERS]}..."


def clauses_of(ad: ClassAd, name: str = "Requirements") -> list[Expr]:
    value = ad.get(name)
    whole = value if isinstance(value, Expr) else Expr.parse(format_value(value))
    parts = conjuncts(whole)
    return parts if len(parts) <= _MOST_CLAUSES else [whole]


def slot_clauses(slot: ClassAd) -> list[Expr]:
    """Gives the clauses of a slot's Requirements, with START's own in place of the reference to it."""
    return [
        part
        for clause in clauses_of(slot)
        for part in (clauses_of(slot, "Start") if (bare_name(clause) or "").lower() == "start" else [clause])
    ]


def refusing_clauses(job: ClassAd, slot: ClassAd, clocks: Clocks) -> list[Expr]:
    if clocks.slot_accepts(job, slot):
        return []
    seen = clocks.job_for_slot(job)
    return [each for each in slot_clauses(slot) if not is_true(each.evaluate(slot, seen, now=clocks.slot))]


def refusal(job: ClassAd, slot: ClassAd, clocks: Clocks) -> tuple[str, bool]:
    """Says why the slot refuses the job, in words to follow its name, and whether the job is the cause."""
    if reason := text(slot, "WakeError"):
        return f"is asleep, and {reason:.200}", False
    if reason := text(slot, "DrainReason"):
        return f"takes no jobs, as {shown(reason)}", False
    if is_true(slot.evaluate("IsQuarantined", job)):
        return f"is in quarantine, as {shown(text(slot, 'QuarantineReason'))}", False
    if is_true(slot.evaluate("CannotConfine", job)):
        if "HasConfinement" not in slot:
            return "has just started, and is finding out whether it can confine other people's jobs", False
        return _why_not_confined(job, slot), True
    seen = clocks.job_for_slot(job)
    clauses = clauses_of(slot, "Start")
    failing = [each for each in clauses if not is_true(each.evaluate(slot, seen, now=clocks.slot))]
    if not failing and (slot.get("State") == "Owner" or is_true(slot.evaluate("IsOwner", now=clocks.slot))):
        return "is left to its owner, as its IS_OWNER is true", False
    if not failing:
        why = "closes before the job could finish or checkpoint; +EstimatedDuration states its run time"
        return why, False
    if fault := text(slot, "IdleTimeError"):
        return f"counts as in use, because {shown(fault)}", False
    names = references(failing[0]) - {"currenttime"}
    is_the_jobs_doing = any(name not in slot for name in names) or "target." in str(failing[0]).lower()
    verb = "has START =" if len(clauses) == 1 else "has a START that needs"
    return f"{verb} {shown(failing[0])}", is_the_jobs_doing


def _why_not_confined(job: ClassAd, slot: ClassAd) -> str:
    cause = text(slot, "ConfinementError") or "this kind of job does not run confined there"
    return (
        f"runs other people's jobs only confined, and cannot confine this one: {shown(cause)}. If its owner "
        f"trusts {shown(text(job, 'User'))} with their account, they can add that name to UNCONFINED_USERS"
    )


def needed_python(clause: Expr, job: ClassAd) -> str:
    """If the clause is the one for a python_environment, says what a machine must have."""
    is_ours = (bare_name(clause) or "").lower() == PYTHON_REQUIREMENTS.lower()
    return shown(" or ".join(titles_in(job.get(PYTHON_REQUIREMENTS)))) if is_ours else ""


def unknown_names(clause: Expr, job: ClassAd, slots: Iterable[ClassAd]) -> list[str]:
    """Gives the attributes in the clause that neither the job nor any slot has, as it spells them."""
    names = references(clause) - {"currenttime"}
    unknown = {name for name in names if name not in job and name not in SCOPE_NAMES}
    for slot in slots:
        if not (unknown := {name for name in unknown if name not in slot}):
            break
    spelt = (re.search(rf"\b{re.escape(name)}\b", str(clause), re.I) for name in sorted(unknown))
    return [match[0] for match in spelt if match]


def meant_by(name: str, job: ClassAd, slots: Iterable[ClassAd]) -> str | None:
    known = set(job).union(*slots)
    shuffled = (each for each in sorted(known) if sorted(each.lower()) == sorted(name.lower()))
    return next(shuffled, None) or closest(name, sorted(known), 0.85)
