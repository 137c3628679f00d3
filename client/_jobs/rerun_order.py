"""What a rerun waits for, if its jobs were submitted with `after` or `after_any`.

A job that has started has had its wait. Its rerun waits only for those of the jobs that run again too, and
names them by their new ids, which a temporary pool knows as well. The first lists stay in the ad for later.
"""

from collections.abc import Iterator
from typing import TypeAlias

from ...classad import ClassAd, endings
from ...classad.endings import RERUN_OF, ending_of, first_job
from ...classad.vocabulary import AFTER, AFTER_ANY, JobId
from ...protocol.commands.queue import Selection
from .._display.job_columns import job_id
from .._display.table import text, whole
from .._rpc.connect import LocalNode
from .report import latest_jobs
from .selection import select

Awaited: TypeAlias = dict[str, list[ClassAd]]  # The latest jobs that each word of the lists names.

_FIRST_LISTS = {AFTER: "FirstAfterJobs", AFTER_ANY: "FirstAfterAnyJobs"}
_ALL_LISTS = (*_FIRST_LISTS, *_FIRST_LISTS.values())


async def awaited_jobs(node: LocalNode, jobs: list[ClassAd]) -> Awaited:
    words = {word for job in jobs for word in _words(job, *_ALL_LISTS)}
    return {word: (await latest_jobs(node, _named_by(word), endings.ATTRIBUTES))[0] for word in words}


def set_lists(ads: list[ClassAd], old: list[ClassAd], awaited: Awaited, queued: dict[JobId, JobId]) -> None:
    """Changes the new `ads` of one cluster's `old` jobs. `queued` has the reruns made so far, by old id."""
    if not (waited := [job for job in old if _words(job, *_ALL_LISTS)]):
        return
    job = min(waited, key=lambda job: whole(job, "NumJobStarts"))  # A cluster's jobs must share their lists.
    lists = {}
    for name, first in _FIRST_LISTS.items():
        unmet = [] if job.get("NumJobStarts") else _words(job, name)
        words = (word for word in _words(job, name, first) if word not in unmet)
        again = (each for word in words for each in _running_again(word, job, awaited, queued))
        lists[name] = ",".join(dict.fromkeys([*unmet, *again]))
        lists[first] = text(job, first) or text(job, name)
    for ad in [ad for ad in ads if _words(ad, *_ALL_LISTS)]:
        for name, listed in lists.items():
            if listed:
                ad[name] = listed
            else:
                ad.pop(name, None)


def _running_again(word: str, job: ClassAd, awaited: Awaited, queued: dict[JobId, JobId]) -> Iterator[str]:
    is_one_job, own_cluster = bool(_named_by(word).jobs), first_job(job).cluster
    for other in awaited[word]:
        is_under_way = RERUN_OF in other and not ending_of(other)
        rerun = job_id(other) if is_under_way else queued.get(job_id(other))
        if rerun and first_job(other).cluster < own_cluster:  # A batch may have later jobs, or this one.
            yield str(rerun if is_one_job else rerun.cluster)


def _words(job: ClassAd, *lists: str) -> list[str]:
    return [word.strip() for name in lists for word in text(job, name).split(",") if word.strip()]


def _named_by(word: str) -> Selection:
    try:
        return select(word, None)
    except ValueError:  # The schedd takes more for a batch's name than a command does.
        return Selection(owners=[word])
