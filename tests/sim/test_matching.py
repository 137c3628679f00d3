"""Which job goes where, and when."""

import asyncio
from unittest import mock

import pytest

from pycondor.daemons.negotiator.cycle import Cycle
from pycondor.daemons.schedd.matching.offers import Offers


def running(jobs):
    return sum(job.is_running for job in jobs)


def test_a_partitionable_slot_is_filled_and_never_overcommitted(sim):
    user = sim.add_user()
    user.submit_many(4, request_cpus=3, runs_for_s=7)
    user.submit_many(4, request_memory=3000, runs_for_s=11)
    user.submit_many(12, runs_for_s=3)
    machine = sim.add_machine(cores=4, memory_mib=4096)
    sim.run_for(1)
    assert sum(run.cpus for run in machine.runs()) == 4
    sim.finish()


def test_static_slots_take_one_job_each(sim):
    sim.add_machine(cores=4, NUM_SLOTS=2)
    jobs = sim.add_user().submit_many(5)
    sim.run_for(1)
    assert running(jobs) == 2
    sim.finish(within_s=31)


def test_a_job_goes_to_the_machine_that_it_ranks_highest_of_those_it_accepts(sim):
    machines = [sim.add_machine(STARTD_ATTRS="Speed", Speed=speed) for speed in (1, 2, 3)]
    job = sim.add_user().submit(requirements="Speed < 3", rank="Speed")
    sim.finish()
    assert job.machine is machines[1]


def test_a_machine_starts_only_what_its_owner_allows(sim):
    sim.add_machine(cores=2, START='TARGET.Project == "blue"')
    user = sim.add_user()
    red, blue = (user.submit(**{"+Project": f'"{colour}"'}) for colour in ("red", "blue"))
    sim.run_for(100)
    assert blue.is_completed and not red.runs
    assert 'machine1 has START = TARGET.Project == "blue"' in red.ad()["LastRejMatchReason"]


def test_a_machine_takes_first_the_jobs_that_it_ranks_higher(sim):
    others, favoured = sim.add_user().submit_many(2), sim.add_user().submit_many(2)
    sim.add_machine(cores=2, RANK='Owner == "user2"')
    sim.run_for(1)
    assert (running(others), running(favoured)) == (0, 2)
    sim.finish()


def test_jobs_start_in_order_of_priority_and_then_of_age(sim):
    user = sim.add_user()
    jobs = [user.submit(priority=priority) for priority in (0, 5, -1, 5, 0)]
    sim.add_machine()
    sim.finish()
    assert sorted(range(5), key=lambda index: jobs[index].runs[0].began) == [1, 3, 0, 4, 2]


def test_two_users_share_evenly(sim):
    many, few = sim.add_user().submit_many(12), sim.add_user().submit_many(6)
    sim.add_machine(cores=3), sim.add_machine(cores=3)
    sim.run_for(1)
    assert (running(many), running(few)) == (3, 3)
    sim.finish()


@pytest.mark.parametrize(
    ("commands", "reason", "fitting"),
    [
        ({"request_cpus": 8}, "it asks for 8 cores, and the largest slot has 1", {"cores": 8}),
        ({"request_memory": "8 GB"}, "lower request_memory", {"memory_mib": 8192}),
        (
            {"requirements": "HasLicence"},
            "no machine meets its requirement HasLicence",
            {"STARTD_ATTRS": "HasLicence", "HasLicence": "true"},
        ),
    ],
)
def test_a_job_that_cannot_match_says_why_and_runs_when_a_fitting_machine_joins(
    sim, commands, reason, fitting
):
    sim.add_machine()
    job = sim.add_user().submit(**commands)
    sim.run_for(1)
    assert reason in job.ad()["LastRejMatchReason"]
    newcomer = sim.add_machine(**fitting)
    sim.finish(within_s=11)
    assert job.machine is newcomer


def test_a_failing_claim_backs_off_and_says_why(sim):
    machine, user = sim.add_machine(), sim.add_user()
    sim.wall_off(machine, user.node)
    job = user.submit()
    sim.run_for(300)
    assert "a claim on machine1 failed at connecting" in job.ad()["LastRejMatchReason"]
    assert "Connection refused" in job.ad()["LastRejMatchReason"]
    assert 5 < len(sim.story.about("Matched")) < 15
    sim.reconnect(machine)
    sim.finish(within_s=75)


def test_a_machine_that_cannot_be_claimed_does_not_keep_a_job_from_another(sim):
    best, other = (sim.add_machine(memory_mib=size) for size in (8192, 4096))
    user = sim.add_user()
    sim.wall_off(best, user.node)
    job = user.submit(rank="Memory")
    sim.finish(within_s=11)
    assert job.machine is other


def test_a_silent_submit_node_does_not_hold_up_other_users(sim):
    sim.add_machine()
    silent, user = sim.add_user(), sim.add_user()
    silent.submit(request_cpus=64)
    sim.cut_off(silent.node)
    waits = []
    for _ in range(4):
        asked, job = sim.now, user.submit(runs_for_s=1)
        sim.run_until(lambda job=job: job.is_running)
        waits.append(sim.now - asked)
        sim.run_for(3)
    assert max(waits) < 3


def test_a_schedd_that_answers_too_late_for_every_round_still_gets_slots(sim, monkeypatch):
    list_demand = Offers.list_demand

    async def list_slowly(*arguments):
        await asyncio.sleep(4)
        return await list_demand(*arguments)

    monkeypatch.setattr(Offers, "list_demand", list_slowly)
    sim.add_machine(cores=2)
    jobs = sim.add_user().submit_many(2)
    sim.run_for(6)
    assert running(jobs) == 2
    sim.finish()


def test_jobs_that_each_have_a_shape_of_their_own_fill_the_pool_and_keep_their_order(sim):
    sim.add_machine(cores=4)
    jobs = sim.add_user().submit_many(40, runs_for_s=1, request_memory="$(Process) + 1")
    sim.run_until(lambda: jobs[7].is_completed, within_s=3)
    assert not jobs[12].runs
    sim.finish(within_s=9)


def test_an_older_job_of_another_size_is_not_passed_by_reused_claims(sim):
    sim.add_machine(cores=2)
    user = sim.add_user()
    user.submit_many(2)
    sim.run_for(1)
    older, younger = user.submit(request_memory=300), user.submit_many(20)
    sim.run_until(lambda: older.is_running, within_s=10)
    assert not younger[1].runs


def test_the_claim_of_a_lone_job_starts_no_cycle_until_that_job_runs(sim):
    user = sim.add_personal_pool(cores=2)
    user.submit(runs_for_s=1)
    sim.run_for(5)
    with mock.patch.object(Cycle, "run", autospec=True, side_effect=Cycle.run) as run:
        job = user.submit()
        sim.run_until(lambda: job.is_running)
    assert run.call_count == 1
