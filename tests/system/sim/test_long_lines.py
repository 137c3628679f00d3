"""Jobs that the negotiator is not shown keep their turn, and hide no others."""

from pycondor.daemons.negotiator.matching import slow_job_throttle
from tests.sim.test_sweeps import DISTINCT, running

SLOTS = 40
STATIC = {"cores": SLOTS, "memory_mib": 100_000, "NUM_SLOTS": SLOTS}


def test_more_slots_than_a_round_is_shown_jobs_go_to_the_highest_priorities(sim):
    sim.add_machine(**STATIC)
    jobs = sim.add_user().submit_many(150, priority="$(Process)")
    sim.run_for(2)
    assert [job for job in jobs if job.runs] == jobs[-SLOTS:]


def test_a_user_whose_jobs_differ_gets_as_many_slots_as_one_whose_jobs_are_alike(sim):
    # Jobs that tell every slot apart are listed only a few at a time.
    differing = sim.add_user().submit_many(100, requirements="SlotID != 1000 + $(Process)")
    alike = sim.add_user().submit_many(60)
    machine = sim.add_machine(cores=60, memory_mib=100_000, NUM_SLOTS=60, START="false")
    sim.run_for(1)
    machine.reconfigure(START="true")
    sim.run_for(2)
    assert running(differing) + running(alike) == 60
    assert abs(running(differing) - running(alike)) <= 2


def test_small_jobs_use_the_cores_that_a_long_line_of_large_ones_leaves(sim):
    sim.add_machine(cores=4, memory_mib=16_000)
    user = sim.add_user()
    user.submit_many(400, runs_for_s=10_000, request_memory="10000 + $(Process)")
    sim.run_for(15)
    small = user.submit_many(12, runs_for_s=1, **DISTINCT)
    sim.run_until(lambda: all(job.has_left for job in small), within_s=6)


def test_jobs_that_waited_for_the_first_machine_start_in_order_and_no_longer_say_there_is_none(sim):
    user = sim.add_user()
    jobs = user.submit_many(300, runs_for_s=0.5, **DISTINCT)  # Too long to be sent ahead.
    sim.run_for(13)
    assert {ad["WaitReason"] for ad in user.queue()} == {"the pool has no machines"}
    sim.add_machine(cores=4)
    sim.run_for(1)
    assert "the pool has no machines" not in {ad.get("WaitReason") for ad in user.queue()}
    sim.run_for(2)
    started = [job for job in jobs if job.runs]
    assert started == jobs[: len(started)]


def test_slow_jobs_that_match_nothing_keep_their_reasons_and_let_the_negotiator_rest(sim, monkeypatch):
    monkeypatch.setattr(slow_job_throttle, "_is_slow", lambda *_: True)
    rounds, admit = [], slow_job_throttle.SlowJobThrottle.admit
    monkeypatch.setattr(
        slow_job_throttle.SlowJobThrottle,
        "admit",
        lambda *arguments: rounds.append(sim.now) or admit(*arguments),
    )
    sim.add_machine()
    user = sim.add_user()
    user.submit_many(100, requirements='Machine == "node$(Process)"')
    sim.run_for(10)
    rounds.clear()
    sim.run_for(10)
    assert len(rounds) <= 15
    assert all("no machine meets" in ad["WaitReason"] for ad in user.queue())


def test_a_sweep_that_a_machine_ranks_job_by_job_evicts_none_of_its_own(sim):
    sim.add_machine(cores=2, RANK="TARGET.RequestMemory")
    user = sim.add_user()
    jobs = user.submit_many(200, runs_for_s=6, **DISTINCT)
    sim.run_for(16)
    assert [job for job in jobs if job.evictions] == []
    assert sum(job.is_completed for job in jobs) == 4
    preferred = user.submit(request_memory=350)
    sim.run_until(lambda: preferred.is_running, within_s=1)
