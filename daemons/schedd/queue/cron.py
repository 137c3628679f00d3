"""A job with `cron_minute` or its kin is deferred to its next time, whenever it begins to wait."""

import contextlib

from ....classad import ClassAd
from ....config.cron import FIELDS, next_start
from ...core.jobs.timing import has_schedule

_MARGIN_S = 2  # Or a brief job on a machine whose clock is ahead would get the same minute again.


def defer(ad: ClassAd, now: float) -> None:
    """Raises ValueError for a schedule that makes no sense."""
    if has_schedule(ad):
        fields = {name: str(ad.evaluate(name)) for name in FIELDS if name in ad}
        try:
            ad["DeferralTime"] = next_start(fields, now + _MARGIN_S)
        except ValueError as error:
            raise ValueError(f"its cron schedule cannot be used: {error}") from None


def defer_again(ad: ClassAd, now: float) -> None:
    with contextlib.suppress(ValueError):  # Its expression has another value now. It is held once it is late.
        defer(ad, now)
