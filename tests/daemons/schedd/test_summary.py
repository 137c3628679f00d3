"""A summary is sent in turns, while the queue goes on."""

from collections import Counter

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.daemons.schedd.handlers.queries import summarise
from pycondor.daemons.schedd.queue.model import Cluster, Job


def test_a_job_that_starts_during_a_summary_is_not_taken_for_all_that_wait():
    cluster = Cluster(1, "ann", ClassAd())
    for proc in range(10):
        status = JobStatus.IDLE if proc else JobStatus.RUNNING
        cluster.jobs[proc] = Job(JobId(1, proc), cluster, ClassAd(parent=cluster.ad), status)
    told = Counter()
    for first, _, size in summarise([list(cluster.jobs.values())], ["JobStatus"], lambda autocluster: None):
        told[first.status] += size
        cluster.jobs[1].status = JobStatus.RUNNING
    assert told == {JobStatus.RUNNING: 2, JobStatus.IDLE: 8}
