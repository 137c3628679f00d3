import itertools
import logging
from collections import Counter
from random import Random

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.daemons.schedd.queue import events
from pycondor.daemons.schedd.queue.model import Attempt, Cluster, Job
from pycondor.daemons.schedd.queue.state import JobQueue
from pycondor.daemons.schedd.queue.waiting_jobs import WaitingJobs
from pycondor.daemons.schedd.submit.validate import NewCluster
from pycondor.protocol.commands.attempts import Exit, Hold, Outcome, Progress
from pycondor.protocol.formats.event_log import EventType
from tests.daemons.samples import job_ad, local_user
from tests.effort import rounds

SLOT = ClassAd({"Name": "slot1@machine1", "Cpus": 1, "Memory": 128, "Disk": 1024})
HOLD = Hold(1, 0, "to look into it")


class NoRules:
    def bar(self, cluster):
        return None

    def objection_to_release(self, job):
        return None

    def may_grow(self, job, size_bytes):
        return True

    def waits_for_files(self, job):
        return False

    def retry_reason(self, job, attempt, progress):
        return None


def new_queue(recorder, publish=lambda event: None):
    return JobQueue(recorder, NoRules(), publish, logging.getLogger(__name__))


class Bench:
    """A queue, and its Recorder."""

    def __init__(self):
        self.published = []
        self.queue = new_queue(self, self.published.append)
        self.saved, self.history, self.events = {}, [], []
        self._numbers = itertools.count(1)

    def save_cluster(self, cluster):
        pass

    def save_job(self, job):
        self.saved[job.id] = job

    def move_to_history(self, job):
        del self.saved[job.id]
        self.history.append(job)

    def add_event(self, job, make):
        self.events.append((job.id, make().type))

    def submit(self, *differences):
        new = NewCluster(next(self._numbers), job_ad(), local_user(), "submit1", 100, now=0)
        for own in differences or [{}]:
            new.add(own)
        list(self.queue.draft(cluster := new.finish(), self, now=0))
        self.queue.submit(cluster, now=0)
        return list(cluster.jobs.values())

    def begin(self, job, started=True):
        attempt = Attempt(str(next(self._numbers)), b"", "claim", 1, in_place=False)
        self.queue.begin(job, attempt, SLOT, now=1)
        self.queue.progressed(job, attempt, Progress(started=started), "<machine1:1>", now=2)
        return attempt


def exited():
    return Outcome(Progress(started=True, exit=Exit(code=0)))


@pytest.fixture
def bench():
    return Bench()


def test_a_released_job_is_not_matched_until_its_last_attempt_has_stopped(bench):
    (job,) = bench.submit()
    attempt = bench.begin(job)
    bench.queue.hold(job, HOLD, 3)
    bench.queue.release(job, "mended", 4)
    unwanted = [each.attempt for each in bench.published if isinstance(each, events.AttemptUnwanted)]
    assert (unwanted, len(bench.queue.waiting)) == ([attempt], 0)
    bench.queue.end(job, attempt, exited(), 5)
    assert (job.status, len(bench.queue.waiting)) == (JobStatus.IDLE, 1)


def test_events_are_published_in_order_once_their_transition_is_complete(bench):
    seen = []
    bench.queue = new_queue(bench, lambda event: seen.append((type(event), len(bench.history))))
    (job,) = bench.submit()
    attempt = bench.begin(job)
    seen.clear()
    bench.queue.end(job, attempt, exited(), 3)
    assert seen == [(events.AttemptEnded, 1), (events.StatusChanged, 1), (events.JobLeft, 1)]


def test_a_stale_attempt_cannot_complete_a_job(bench):
    (job,) = bench.submit()
    stale = bench.begin(job)
    bench.queue.end(job, stale, Outcome(Progress(evicted="its machine was lost")), 3)
    current = bench.begin(job)
    bench.queue.end(job, stale, exited(), 4)
    assert (job.status, job.attempt) == (JobStatus.RUNNING, current)


def test_a_settled_job_can_be_neither_held_nor_removed(bench):
    (job,) = bench.submit()
    bench.queue.record_outcome(job, bench.begin(job), exited())
    assert bench.queue.hold(job, HOLD, 3).startswith("already finished")
    assert bench.queue.remove(job, "no need", 3).startswith("already finished")


def test_a_removed_job_stays_until_it_has_stopped_unless_forced(bench):
    (job,) = bench.submit()
    bench.begin(job)
    assert bench.queue.force_remove(job, 3) == "not in `X' state to be forcibly removed"
    bench.queue.remove(job, "no need", 3)
    assert bench.history == []
    bench.queue.force_remove(job, 4)
    assert bench.history == [job]


def test_an_attempt_that_never_started_logs_no_eviction(bench):
    (job,) = bench.submit()
    bench.queue.end(job, bench.begin(job, started=False), Outcome(Progress(evicted="refused")), 3)
    assert bench.events == [(job.id, EventType.SUBMIT)]


def test_an_exit_counts_even_if_the_machine_never_reported_a_start(bench):
    (job,) = bench.submit()
    bench.queue.end(job, bench.begin(job, started=False), Outcome(Progress(exit=Exit(code=3))), 3)
    assert (job.status, job.ad["ExitCode"]) == (JobStatus.COMPLETED, 3)


def test_jobs_are_alike_until_a_slot_looks_at_where_they_differ(bench):
    bench.submit({"Project": "red"}, {"Project": "blue"}, {"Project": "red"})
    waiting = bench.queue.waiting
    assert [autocluster.count for autocluster in waiting.autoclusters.values()] == [3]
    waiting.add_significant(["project"])
    assert [autocluster.count for autocluster in waiting.autoclusters.values()] == [2, 1]


@pytest.mark.parametrize("seed", range(rounds(20)))
def test_any_order_of_steps_keeps_the_counts_right(bench, seed):
    random, queue, attempts = Random(seed), bench.queue, []
    endings = [{"exit": Exit(code=1)}, {"evicted": "lost"}, {"evicted": "lost"}, {"hold": HOLD}]
    for _ in range(200):
        jobs = list(bench.saved.values()) or bench.submit({}, {"JobPrio": 1}, {}, {"JobStatus": 5})
        job, step = random.choice(jobs), random.randrange(10)
        if step < 3 and job.autocluster:
            attempts.append((job, bench.begin(job, started=random.random() < 0.8)))
        elif step < 6 and attempts:
            queue.end(*random.choice(attempts[-4:]), Outcome(Progress(**random.choice(endings))), 3)
        elif step == 6:
            queue.hold(job, HOLD, 3)
        elif step == 7:
            queue.remove(job, "no need", 3) and queue.force_remove(job, 3)
        else:
            queue.release(job, "mended", 3)

        jobs = [job for cluster in queue.clusters.values() for job in cluster.jobs.values()]
        assert set(jobs) == set(bench.saved.values())
        assert Counter(queue.counts) == Counter(JobStatus(job.ad["JobStatus"]) for job in jobs)
        idle = [job for job in jobs if job.status is JobStatus.IDLE and not job.attempt]
        assert len(queue.waiting) == len(idle)
        for autocluster in queue.waiting.autoclusters.values():
            alike = [job for job in idle if job.autocluster is autocluster]
            assert (autocluster.count, autocluster.first) == (len(alike), alike[0])
    ends = [id for id, kind in bench.events if kind in (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)]
    assert ends == [job.id for job in bench.history]
    assert len(set(ends)) == len(ends)


def test_a_foreign_users_jobs_are_never_alike_those_of_a_local_user_with_the_same_name():
    waiting = WaitingJobs()
    for number, owner in enumerate(("root", "root:lab"), 1):
        cluster = Cluster(number, owner, job_ad("root"))
        waiting.add(Job(JobId(number, 0), cluster, ClassAd(parent=cluster.ad), JobStatus.IDLE))
    assert [autocluster.owner for autocluster in waiting.autoclusters.values()] == ["root", "root:lab"]
