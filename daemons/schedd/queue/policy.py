"""What a job's own expressions and the administrator's SYSTEM_PERIODIC_* ask to be done with it."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ....classad import ClassAd, Expr
from ....classad.job_attributes import UPLOADING
from ....classad.matching import is_true
from ....classad.printing import format_value
from ....classad.vocabulary import HoldCode, JobStatus
from ....config import Config, knobs
from ....config.knob import Knob
from ....protocol.commands.attempts import Hold
from ....protocol.commands.queue import JobAction
from ...core.jobs.attributes import number
from ...core.jobs.timing import missed_deferral
from .model import ON_A_MACHINE

# A job with none of these needs no periodic look, unless the administrator has rules.
_PERIODIC_ATTRIBUTES = (
    *("PeriodicHold", "PeriodicRelease", "PeriodicRemove", "LeaveJobInQueue"),
    *("AllowedExecuteDuration", "AllowedJobDuration", "DeferralTime"),
)
_PERIODIC_KEYS = frozenset(map(str.lower, _PERIODIC_ATTRIBUTES))
# Subcodes of a hold after a restore. A silent log is no proof, as it may have come back from a backup too.
NOTHING_KNOWN, NO_END_IN_LOG, HAS_ENDED = 0, 1, 2
_WEEK_S = 7 * 24 * 3600
_BRIEF_RUN_S = 60
_MOST_BRIEF_LOSSES = 10
_DURATIONS = (
    ("job", "AllowedJobDuration", "JobCurrentStartDate", HoldCode.JOB_DURATION_EXCEEDED),
    ("execute", "AllowedExecuteDuration", "JobCurrentStartExecutingDate", HoldCode.JOB_EXECUTE_EXCEEDED),
)
_NOT_RELEASED_BY_POLICY = (HoldCode.USER_REQUEST, HoldCode.PREREQUISITE_FAILED)
_APPLIES_TO = {
    JobAction.HOLD: (JobStatus.IDLE, *ON_A_MACHINE),
    JobAction.RELEASE: (JobStatus.HELD,),
    JobAction.REMOVE: (JobStatus.IDLE, *ON_A_MACHINE, JobStatus.HELD, JobStatus.COMPLETED),
}


@dataclass
class Decision:
    action: JobAction
    reason: str
    code: int = 0
    subcode: int = 0

    @property
    def hold(self) -> Hold:
        return Hold(int(self.code), self.subcode, self.reason)


@dataclass
class SystemRule:
    action: JobAction
    name: str
    condition: Expr
    reason: Expr | None
    subcode: Expr | None


def system_rules(config: Config) -> list[SystemRule]:
    def read(knob: Knob[Expr | None], suffix: str) -> Expr | None:
        return config[Knob(knob.name.replace(base, base + suffix), knob.read, "", "")]

    rules = []
    for action, family in knobs.SYSTEM_PERIODIC.items():
        base = family.condition.name
        for suffix in (*(f"_{name}" for name in config[family.names]), ""):
            if condition := read(family.condition, suffix):
                reason = read(family.reason, suffix)
                subcode = read(family.subcode, suffix) if family.subcode else None
                rules.append(SystemRule(JobAction(action), base + suffix, condition, reason, subcode))
            elif suffix:
                message = f"{family.names.name} lists {suffix[1:]}, but {base}{suffix} is not set. Set it."
                raise config.error(family.names.name, message)
    return rules


def has_periodic_policy(ad: ClassAd) -> bool:
    return any(ad.get(name, False) is not False for name in _PERIODIC_ATTRIBUTES)


def sets_periodic_policy(lower_cased_names: Iterable[str]) -> bool:
    return not _PERIODIC_KEYS.isdisjoint(lower_cased_names)


def periodic_decision(ad: ClassAd, status: JobStatus, rules: list[SystemRule], now: float) -> Decision | None:
    return next(_periodic_decisions(ad, status, rules, now), None)


def will_be_released(ad: ClassAd, rules: list[SystemRule], now: float) -> bool:
    """Whether a held job's policy releases it now, or would within a week with nothing changing."""
    decisions = (periodic_decision(ad, JobStatus.HELD, rules, now + wait_s) for wait_s in (0, _WEEK_S))
    return any(decision and decision.action is JobAction.RELEASE for decision in decisions)


def exit_hold(ad: ClassAd, now: float) -> Hold | None:
    decision = _own_decision(ad, JobAction.HOLD, "OnExitHold", now)
    return decision.hold if decision else None


def why_run_again(ad: ClassAd, now: float) -> str | None:
    """Only a plain false keeps a job: an expression with a mistake in it must not rerun it for ever."""
    value = ad.evaluate("OnExitRemove", now=now)
    if isinstance(value, int | float) and not value:
        return _fired("job attribute OnExitRemove", ad["OnExitRemove"], "FALSE")
    return None


def hold_after_loss(ad: ClassAd, cause: str, now: float) -> Hold | None:
    """Counts a lost run in the ad. A job that brings down its starter must not do so for ever."""
    was_brief = now - number(ad, "JobCurrentStartExecutingDate") < _BRIEF_RUN_S
    losses = int(number(ad, "NumBriefLosses")) + 1 if was_brief else 0
    ad["NumBriefLosses"] = losses % _MOST_BRIEF_LOSSES
    if losses < _MOST_BRIEF_LOSSES:
        return None
    reason = (
        f"The job was lost soon after starting {losses} times in a row, the last because {cause}. "
        "It, or another of your jobs, may be killing the starter or exhausting the machine's memory."
    )
    return Hold(HoldCode.UNSPECIFIED.value, 0, reason)


def restore_hold(backup_date: float, cause: str, subcode: int = NOTHING_KNOWN) -> Hold:
    """The hold of a job that came back from a backup, and that nothing shows to be still wanted."""
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(backup_date))
    reason = (
        f"Restored from a backup of {moment}, and {cause}. Running it may overwrite its outputs. "
        "Release it if it is still wanted, or remove it. `pycondor release -restored` releases all such jobs."
    )
    return Hold(HoldCode.RESTORED_FROM_BACKUP.value, subcode, reason)


def stays_in_queue(ad: ClassAd, now: float) -> bool:
    return is_true(ad.evaluate("LeaveJobInQueue", now=now))


def _periodic_decisions(
    ad: ClassAd, status: JobStatus, rules: list[SystemRule], now: float
) -> Iterator[Decision]:
    if status is JobStatus.HELD and ad.get("HoldReasonCode") == HoldCode.RESTORED_FROM_BACKUP:
        return  # It waits for a person. A rule that removes held jobs was not meant for this either.
    if status in ON_A_MACHINE:
        yield from _overruns(ad, now)
        # As in HTCondor, an expression about a running job sees the current run's time too.
        so_far_s = number(ad, "RemoteWallClockTime") + max(0, now - number(ad, "JobCurrentStartDate", now))
        ad = ClassAd({"RemoteWallClockTime": so_far_s}, parent=ad)
    if status is JobStatus.IDLE and (hold := missed_deferral(ad, now)):
        yield Decision(JobAction.HOLD, hold.reason, hold.code)
    for action, statuses in _APPLIES_TO.items():
        stays_held = action is JobAction.RELEASE and ad.get("HoldReasonCode") in _NOT_RELEASED_BY_POLICY
        if status not in statuses or stays_held:
            continue
        if decision := _own_decision(ad, action, f"Periodic{action.capitalize()}", now):
            yield decision
        for rule in rules:
            if rule.action is action and is_true(rule.condition.evaluate(ad, now=now)):
                reason, subcode = (
                    each and each.evaluate(ad, now=now) for each in (rule.reason, rule.subcode)
                )
                default = _fired(f"system macro {rule.name}", rule.condition)
                yield _decision(action, HoldCode.SYSTEM_POLICY, default, reason, subcode)


def _overruns(ad: ClassAd, now: float) -> Iterator[Decision]:
    for word, limit, start, code in _DURATIONS[: 1 if ad.get(UPLOADING) else None]:
        limit_s, started = number(ad, limit, -1), number(ad, start, now)
        # The date of starting to execute may be an earlier attempt's.
        if started >= number(ad, "JobCurrentStartDate") and 0 <= limit_s < int(now) - started:
            days, shown = int(limit_s // 86400), time.strftime("%H:%M:%S", time.gmtime(limit_s % 86400))
            reason = f"The job exceeded allowed {word} duration of {f'{days}+' if days else ''}{shown}"
            yield Decision(JobAction.HOLD, reason, code)


def _own_decision(ad: ClassAd, action: JobAction, name: str, now: float) -> Decision | None:
    if not is_true(ad.evaluate(name, now=now)):
        return None
    reason, subcode = (ad.evaluate(name + part, now=now) for part in ("Reason", "SubCode"))
    return _decision(action, HoldCode.JOB_POLICY, _fired(f"job attribute {name}", ad[name]), reason, subcode)


def _decision(action: JobAction, code: HoldCode, default: str, reason: object, subcode: object) -> Decision:
    given = reason[:4096] if isinstance(reason, str) else ""
    return Decision(action, given or default, code, subcode if type(subcode) is int else 0)


def _fired(what: str, expression: object, result: str = "TRUE") -> str:
    return f"The {what} expression '{format_value(expression):.2000}' evaluated to {result}"
