"""`status -submitters`: the ads that HTCondor's schedds publish, made here from a summary of each queue."""

from ....classad import ClassAd
from ....classad.vocabulary import JobStatus
from ....protocol.commands.queue import QueryJobs, Selection
from ..._display.job_columns import ACTIVE
from ..._display.table import text
from ..output.queue_tables import count_statuses
from .every_schedd import EverySchedd


def submitter_ads() -> tuple[list[ClassAd], bool]:
    """An ad for each user of each schedd, and whether a schedd has failed to answer."""
    answers = EverySchedd(QueryJobs(Selection(), ["User", "JobStatus"], is_summary=True))
    ads = []
    for schedd, jobs in answers:
        by_user: dict[str, list[ClassAd]] = {}
        for job in jobs:
            by_user.setdefault(text(job, "User", "?"), []).append(job)
        for user, statuses in ((user, count_statuses(own)) for user, own in by_user.items()):
            place = {"Machine": schedd.name, "ScheddName": schedd.name, "ScheddIpAddr": schedd.address}
            counts = {
                "RunningJobs": sum(statuses[status] for status in ACTIVE),
                "IdleJobs": statuses[JobStatus.IDLE],
                "HeldJobs": statuses[JobStatus.HELD],
            }
            ads.append(ClassAd({"MyType": "Submitter", "Name": user, **place, **counts}))
    return ads, answers.has_failed
