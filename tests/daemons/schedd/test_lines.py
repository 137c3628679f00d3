"""The lines of waiting autoclusters, and what the negotiator is shown of them."""

from random import Random

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.sharing import names_set_by
from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.daemons.schedd.matching.listing import Listing
from pycondor.daemons.schedd.queue.model import Cluster, Job
from pycondor.daemons.schedd.queue.waiting_jobs import Presorted, WaitingJobs
from pycondor.protocol.commands.matching import ListDemand, Wait
from tests.daemons.samples import job_ad
from tests.effort import rounds


def submit(waiting, number, differences):
    cluster = Cluster(number, "user1", job_ad())
    jobs = [
        Job(JobId(number, proc), cluster, ClassAd(own, parent=cluster.ad), JobStatus.IDLE)
        for proc, own in enumerate(differences)
    ]
    cluster.own_names = names_set_by(job.ad for job in jobs)
    waiting.add_siblings(jobs)
    return jobs


def sizes(count):
    return [{"RequestMemory": 1000 + proc} for proc in range(count)]


def listed(listing, monotonic_now=0, **question):
    listing.renew(ListDemand([], **question), monotonic_now)
    return set(listing.autoclusters.values())


@pytest.mark.parametrize("seed", range(rounds(10)))
def test_every_autocluster_is_in_one_line_and_every_line_is_in_order(seed):
    random, waiting, jobs = Random(seed), WaitingJobs(), []
    for number in range(1, 40):
        count = random.choice([1, 3, 20, 100])
        choices = {"JobPrio": 3, "RequestMemory": random.choice([2, 1000]), "Project": 2}
        jobs += submit(
            waiting, number, [{k: random.randrange(n) for k, n in choices.items()} for _ in range(count)]
        )
        for job in random.choices(jobs, k=random.choice([2, 80])):
            step = random.randrange(5)
            if not job.autocluster:
                waiting.add(job)
            elif step < 2:
                waiting.discard(job)
            elif step < 4:
                wait = Wait(job.autocluster.id, "busy", could_run=step == 2, line=str(random.randrange(80)))
                waiting.judge(job.autocluster, wait)
            else:
                waiting.forget_judgement(job.autocluster)
        if number == 20:
            waiting.add_significant(["Project"])

        lines = list(waiting.lines_of("user1"))
        assert len(lines) <= 74
        assert sorted(autocluster.id for line in lines for autocluster in line.in_order()) == sorted(
            waiting.autoclusters
        )
        for line in lines:
            autoclusters = list(line.in_order())
            places = [
                (-autocluster.priority, min(job.id for job in autocluster.jobs))
                for autocluster in autoclusters
            ]
            assert places == sorted(places) and len(places) == line.size > 0
            assert {autocluster.could_run for autocluster in autoclusters} == {line.could_run}
            assert line.count_ahead_of(autoclusters[-1]) == line.size - 1
    idle = [job for job in jobs if job.autocluster]
    assert (
        len(waiting) == len(idle) == sum(autocluster.count for autocluster in waiting.autoclusters.values())
    )
    assert all(job.autocluster.ad[name] == job.ad[name] for job in idle for name in choices)


def test_an_autocluster_has_all_that_its_jobs_own_expressions_refer_to():
    own = {"Requirements": Expr.parse("Least < Cpus"), "Least": Expr.parse("Base + 1")}
    jobs = submit(WaitingJobs(), 1, [own | {"Base": 1}, own | {"Base": 2}, own | {"Base": 1, "Args": "x"}])
    assert [job.autocluster.ad.evaluate("Least") for job in jobs] == [2, 3, 2]
    assert jobs[0].autocluster is jobs[2].autocluster is not jobs[1].autocluster


def test_a_round_is_shown_as_many_autoclusters_however_many_wait():
    counts = []
    for count in (1000, 10_000):
        waiting = WaitingJobs()
        jobs, (plain,) = submit(waiting, 1, sizes(count)), submit(waiting, 2, [{}])
        shown = listed(Listing(waiting), free_cores=200)
        assert shown >= {plain.autocluster, *(job.autocluster for job in jobs[:200])}
        counts.append(len(shown))
    assert counts[0] == counts[1] < 300


def test_what_could_not_run_is_hurried_through_again_only_when_the_pool_has_changed():
    waiting = WaitingJobs()
    autoclusters, listing = {job.autocluster for job in submit(waiting, 1, sizes(1000))}, Listing(waiting)
    for autocluster in autoclusters:
        waiting.judge(autocluster, Wait(autocluster.id, "too large", could_run=False))
    listed(listing)
    assert len(listed(listing)) == 2
    assert listing.pause_after_round_s(has_room=True, has_moved_any=False) > 0

    seen = listed(listing, pool_serial=1)
    while listing.pause_after_round_s(has_room=True, has_moved_any=False) == 0:
        seen |= listed(listing, pool_serial=1)
    assert seen == autoclusters


def test_autoclusters_whose_slots_are_being_claimed_make_way_for_the_next():
    waiting = WaitingJobs()
    autoclusters, listing = [job.autocluster for job in submit(waiting, 1, sizes(200))], Listing(waiting)
    listing.renew(ListDemand([], free_cores=100), 0, taken=autoclusters[:80])
    assert set(listing.autoclusters.values()) >= set(autoclusters[80:180])
    assert listing.last_of_fronts == {autoclusters[179]}


def test_many_reasons_for_not_running_leave_lines_for_the_jobs_that_can():
    waiting = WaitingJobs()
    gpu, plain, *stuck = (job.autocluster for job in submit(waiting, 1, sizes(100)))
    for autocluster in stuck:
        waiting.judge(
            autocluster, Wait(autocluster.id, "no such machine", could_run=False, line=autocluster.id)
        )
    for autocluster in (gpu, plain):
        waiting.judge(autocluster, Wait(autocluster.id, "busy", could_run=True, line=autocluster.id))
    assert gpu.line is not plain.line


@pytest.mark.parametrize("new_names", [[], ["Project"]])
def test_presorted_jobs_get_the_autoclusters_that_they_would_have_had(new_names):
    differences = [
        {"RequestMemory": proc % 7, "Project": proc % 2} if proc % 3 else {} for proc in range(200)
    ]
    plain, waiting, presorted = WaitingJobs(), WaitingJobs(), Presorted()
    plain.add_significant(new_names)
    expected = [job.autocluster.id for job in submit(plain, 1, differences)]
    jobs = submit(WaitingJobs(), 1, differences)
    for job in jobs:
        job.autocluster, job.cluster.jobs[job.id.proc] = None, job
    list(waiting.presort(jobs[0].cluster, presorted))
    waiting.add_significant(new_names)
    waiting.add_siblings(jobs, presorted)
    assert presorted.autoclusters and [job.autocluster.id for job in jobs] == expected
    assert len(waiting) == sum(each.count for each in waiting.autoclusters.values()) == 200
