"""When a job is to start (`deferral_time`), and how long it says that it will run."""

import time

from ....classad import ClassAd
from ....classad.vocabulary import HoldCode
from ....config.cron import FIELDS
from ....protocol.commands.attempts import Hold
from .attributes import number

DURATION_NAMES = ("EstimatedDuration", "AllowedExecuteDuration", "AllowedJobDuration")
# As in the requirements that submit writes. The least leaves time for a periodic look and a match.
_DEFAULT_PREP_S, _LEAST_PREP_S = 300, 30
_LATEST_TIME = 2**37  # The C library cannot print every number as a date.


def stated_duration_s(job: ClassAd) -> float | None:
    durations = (number(job, name) for name in DURATION_NAMES if name in job)
    return next((seconds for seconds in durations if seconds > 0), None)


def start_time(job: ClassAd, now: float) -> float | None:
    value = job.evaluate("DeferralTime", now=now)
    return value if isinstance(value, int | float) and 0 <= value < _LATEST_TIME else None


def has_schedule(job: ClassAd) -> bool:
    return any(name in job for name in FIELDS)


def is_too_early_to_match(job: ClassAd, now: float) -> bool:
    start = start_time(job, now)
    return start is not None and now < start - max(
        _LEAST_PREP_S, number(job, "DeferralPrepTime", _DEFAULT_PREP_S)
    )


def missed_deferral(job: ClassAd, now: float) -> Hold | None:
    start = start_time(job, now)
    if start is None or int(now) <= start + number(job, "DeferralWindow"):
        return None
    reason = (
        f"The job missed its deferral_time, {shown_time(start)}. Set deferral_window to let it start late."
    )
    return Hold(HoldCode.MISSED_DEFERRED_EXECUTION_TIME.value, 0, reason)


def shown_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
