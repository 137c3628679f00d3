"""A census that follows the queue's changes agrees with a look at every job."""

import asyncio
from collections import Counter
from random import Random

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.sharing import own_names
from pycondor.classad.vocabulary import JobId
from pycondor.daemons.core.pool.queries import satisfies
from pycondor.daemons.schedd.handlers.census import Census
from pycondor.daemons.schedd.handlers.selection import named_jobs
from pycondor.protocol.commands.queue import Selection
from tests.daemons.schedd.test_queue import HOLD, Bench

CONSTRAINTS = [
    "Tag =?= 1",
    "Tag =!= true",
    "JobStatus == 5",
    "ProcId % 2 == 0 && ClusterId > 1",
    "ClusterId % 2 == 0",
    "time() % 3 == 0",
    "FirstJobMatchDate =?= undefined",
    'MY[strcat("T", "ag")] =?= 1',
]
SELECTIONS = [
    Selection(),
    Selection(clusters=[2, 5], jobs=[JobId(1, 1), JobId(2, 0), JobId(4, 2)]),
    Selection(jobs=[JobId(1, 1), JobId(3, 0)], constraint=Expr.parse("JobStatus == 1")),
    Selection(owners=["somebody"]),
    *(Selection(constraint=Expr.parse(text)) for text in CONSTRAINTS),
]
TAGS = [1, 2, 1.0, True, Expr.parse("JobStatus"), Expr.parse("time() % 2")]


class Noting(Bench):
    """Notes the changes as the journal does."""

    def __init__(self):
        super().__init__()
        self.changed = {}

    def save_cluster(self, cluster):
        self.changed.setdefault(cluster, {})

    def save_job(self, job):
        job.cluster.own_names.update(own_names(job.ad))
        self.changed.setdefault(job.cluster, {})[job] = None

    move_to_history = save_job

    def take(self):
        changed, self.changed = self.changed, {}
        return changed


def change_something(bench, random, now):
    queue = bench.queue
    if not (jobs := queue.jobs()) or random.random() < 0.15:
        bench.submit(*[{}] * random.randint(1, 6))
        return
    job = random.choice(jobs)
    match random.randrange(6):
        case 0:
            queue.hold(job, HOLD, now)
        case 1:
            queue.release(job, "", now)
        case 2:
            queue.remove(job, "", now)
        case 3 if job.autocluster:
            bench.begin(job)
        case _:
            queue.edit(job, ClassAd({"Tag": random.choice(TAGS)}), now)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("selection", SELECTIONS, ids=range(len(SELECTIONS)))
def test_the_counts_follow_the_queue(selection, seed):
    async def follow():
        random, bench, now = Random(seed), Noting(), 0
        census = Census(bench.queue, selection, lambda owner, ad: ad, lambda: now)
        for now in range(60):
            for _ in range(random.randrange(4)):
                change_something(bench, random, now)
            changed = bench.take()
            await census.update(changed if now % 25 else None)
            named = named_jobs(bench.queue, selection)
            jobs = [job for job in named if satisfies(job.ad, selection.constraint, now)]
            assert +census.counts == Counter(count for job in jobs for count in job.counted_as)
            assert {job for cluster in census.clusters for job in census.jobs_of(cluster)} == set(jobs)
            assert bool(census.last_that_can_move()) == any(map(census.can_move, jobs))

    asyncio.run(follow())


def test_a_constraint_is_tried_once_for_jobs_that_are_alike():
    bench, tried = Noting(), []
    jobs = bench.submit(*[{}] * 50)
    selection = Selection(constraint=Expr.parse("ClusterId == 1"))
    census = Census(bench.queue, selection, lambda owner, ad: tried.append(ad) or ad, lambda: 0)
    for job in jobs:
        bench.queue.hold(job, HOLD, 0)
        asyncio.run(census.update(bench.take()))
    assert census.counts[job.status] == 50 and len(tried) == 1
