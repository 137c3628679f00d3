"""Spooled results stay until they are fetched."""

import logging
from unittest.mock import Mock

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.daemons.schedd import periodic
from pycondor.daemons.schedd.jobs import Cluster, Job
from pycondor.daemons.schedd.queue import JobQueue

OLD = "JobStatus == 4 && StageOutFinish =?= undefined && time() - CompletionDate < 864000"
YEAR_S = 365 * 86400


def queue_of_version_0_1(status, shared, own=()):
    """Gives a queue and its one job, which has run."""
    ad = ClassAd({"PycondorSpool": "1-ab", "LeaveJobInQueue": Expr.parse(OLD), "User": "a@b"})
    ad.update({name: Expr.parse(text) for name, text in shared.items()})
    cluster, queue = Cluster(1, "a", ad), JobQueue(Mock(), logging.getLogger(__name__))
    job_ad = ClassAd({"JobStatus": status.value, "CompletionDate": 0, "NumJobStarts": 1}, parent=ad)
    job_ad.update({name: Expr.parse(text) for name, text in dict(own).items()})
    cluster.jobs[0] = job = Job(JobId(1, 0), cluster, job_ad, status)
    queue.restore(cluster)
    return queue, job


@pytest.mark.parametrize(
    ("status", "shared", "own"),
    [
        (JobStatus.COMPLETED, {}, {}),
        (JobStatus.COMPLETED, {"LeaveJobInQueue": f"{OLD} || (Keep =?= true)"}, {}),
        (JobStatus.COMPLETED, {}, {"LeaveJobInQueue": f"{OLD} || (Keep =?= true)"}),
        (JobStatus.COMPLETED, {"PeriodicRemove": "true"}, {}),
        (JobStatus.HELD, {"PeriodicRemove": "true"}, {}),
    ],
)
def test_neither_time_nor_a_policy_deletes_what_has_not_been_fetched(status, shared, own):
    queue, job = queue_of_version_0_1(status, shared, own)
    for _ in range(2):
        periodic._apply(queue, job, [], YEAR_S)
    assert queue.find(job.id) and job.is_kept
    queue.edit(job, ClassAd({"StageOutFinish": YEAR_S}), YEAR_S)
    assert not queue.find(job.id)


def test_the_users_own_leave_in_queue_outlasts_the_upgrade():
    queue, job = queue_of_version_0_1(JobStatus.COMPLETED, {"LeaveJobInQueue": f"{OLD} || (ProcId =!= 7)"})
    queue.edit(job, ClassAd({"StageOutFinish": YEAR_S}), YEAR_S)
    assert queue.find(job.id)
