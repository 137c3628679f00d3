"""What `wait` says of the jobs that did not succeed."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from ....classad.endings import HAS_FAILED
from ....classad.vocabulary import JobId, JobStatus
from ..._display.terminal import one_line, say_on_stderr
from ..._errors import PoolError
from ..._pool import Pool
from ..args.selectors import name_flag

if TYPE_CHECKING:
    from ..._report_results import Report

_MOST_NAMED = 10


def tell_of_trouble(
    pool: Pool, ids: list[JobId | int], logged: dict[JobId, str] | None, *, is_check: bool
) -> bool:
    """Gives whether there is any. `logged` has the jobs that an event log does not show to have succeeded.

    The pool has the last word, as it knows of `success_exit_code` and of reruns.
    """
    if logged is None:
        return (is_check or _has_trouble(pool, ids)) and _tell(pool, pool.report(ids))
    if not logged:
        return False
    with suppress(PoolError):
        if (report := pool.report(list(logged))).total >= len(logged) or report.reruns:
            return _tell(pool, report)
    from .report_text import ids as listed

    for state, count in Counter(logged.values()).items():
        say_on_stderr(f"{count} {state}: {listed(job for job in logged if logged[job] == state)}")
    return True


def _has_trouble(pool: Pool, ids: list[JobId | int]) -> bool:
    """It is quicker than a report, and mostly all that is needed."""
    is_bad = f"JobStatus == {JobStatus.REMOVED} || ({HAS_FAILED})"
    with suppress(PoolError):  # The jobs have ended, and `wait` must not seem to have failed.
        return any(find(ids, constraint=is_bad, attributes=[], limit=1) for find in (pool.jobs, pool.history))
    return False


def _tell(pool: Pool, report: "Report") -> bool:
    from .report_text import short_form

    if report.has_succeeded:
        return False
    troubled = (job.cluster for each in (*report.failures, *report.holds) for job in each.jobs)
    words = [*name_flag(pool._node.schedd), *map(str, sorted(set(troubled))[:_MOST_NAMED])]
    others = {
        "removed": report.removed,
        "not ended": report.idle + report.running,
        "no longer in the history": report.forgotten,
    }
    lines = [f"{count} {state}." for state, count in others.items() if count]
    for line in (*lines, *short_form(report, " ".join(words))):
        say_on_stderr(one_line(line))
    return True
