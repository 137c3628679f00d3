"""Fair share, groups, limits, preemption, GPUs, and large jobs among small ones."""

import pytest

from pycondor.classad.wire import from_wire
from pycondor.protocol.commands.inquiries import QueryPriorities, SetPriority
from pycondor.protocol.formats.event_log import EventType
from pycondor.protocol.identity import Service
from tests.sim.simulation import Simulation

GROUPS = {"GROUP_NAMES": "bio, chem", "GROUP_QUOTA_bio": 6, "GROUP_QUOTA_DYNAMIC_chem": 0.25}


def running(jobs):
    return sum(job.is_running for job in jobs)


def used_s(jobs, since, until):
    runs = (run for job in jobs for run in job.runs)
    return sum(run.cpus * max(0, min(run.ended or until, until) - max(run.began, since)) for run in runs)


def priorities(sim):
    async def talk(negotiator):
        with negotiator.open(QueryPriorities()) as call:
            return {ad["Name"]: from_wire(ad) async for batch in call for ad in batch}

    return sim.manager.command(Service.NEGOTIATOR, talk)


def test_a_newcomers_short_jobs_do_not_wait_behind_anothers_many(sim):
    sim.add_machine(cores=4)
    sim.add_user().submit_many(400, runs_for_s=1)
    newcomer = sim.add_user()
    sim.run_for(3)
    jobs = newcomer.submit_many(8, runs_for_s=1)
    sim.run_until(lambda: all(job.is_completed for job in jobs), within_s=6)


@pytest.mark.parametrize(
    ("knobs", "factor", "entitled"),
    [
        ({}, 1000, (1 / 3, 1 / 3, 1 / 3)),
        ({}, 4000, (0.4, 0.4, 0.2)),  # Usage counts too, so a share goes with the factor's square root.
        (GROUPS | {"GROUP_ACCEPT_SURPLUS": True}, 1000, (0.375, 0.375, 0.25)),
    ],
)
def test_busy_users_settle_at_their_entitlement_with_the_pool_full(knobs, factor, entitled):
    with Simulation(PRIORITY_HALFLIFE=100, POLLING_INTERVAL=60, **knobs) as sim:
        sim.add_machine(cores=4), sim.add_machine(cores=4)
        user, groups = sim.add_user(), ("bio.a", "bio.b", "chem.c")
        sim.manager.ask(Service.NEGOTIATOR, SetPriority("chem.c@manager", factor))
        jobs = [
            user.submit_many(250, runs_for_s=runs_for_s, **{"+AccountingGroup": f'"{group}"'})
            for group, runs_for_s in zip(groups, (23, 37, 61), strict=True)
        ]
        sim.run_for(1200)
        shares = [used_s(each, 300, sim.now) / (8 * (sim.now - 300)) for each in jobs]
        assert shares == pytest.approx(entitled, rel=0.05) and sum(shares) > 0.95


@pytest.mark.parametrize("outage_s", [0, 2.3, 2.6, 2.9])
def test_usage_and_factors_outlast_a_crash_and_decide_who_goes_first(sim, outage_s):
    sim.add_machine(cores=4)
    heavy, light = sim.add_user(), sim.add_user()
    sim.manager.reconfigure(PRIORITY_HALFLIFE=1000, POLLING_INTERVAL=60)
    heavy.submit(request_cpus=4, runs_for_s=1000)
    sim.finish()
    sim.manager.ask(Service.NEGOTIATOR, SetPriority("user2@manager", 500))
    before = priorities(sim)["user1@manager"]
    assert (before["RealPriority"], before["WeightedAccumulatedUsage"]) == pytest.approx(
        (2.25, 4000), rel=0.01
    )
    sim.manager.crash()
    jobs = heavy.submit_many(4), light.submit_many(4)
    sim.run_for(outage_s)
    sim.manager.start()
    sim.run_for(5)
    assert priorities(sim)["user1@manager"]["Priority"] == pytest.approx(2250, rel=0.01)
    assert list(map(running, jobs)) == [0, 4]


def test_damaged_priorities_are_set_aside_and_stop_no_job(sim):
    sim.add_machine()
    (sim.manager.home / "keys" / "priorities.json").write_text('{"format": 1, "accounts": 7}')
    sim.manager.kill(Service.NEGOTIATOR)
    sim.add_user().submit()
    sim.finish(within_s=30)
    assert (sim.manager.home / "keys" / "priorities.damaged1").exists()


def test_a_group_keeps_to_its_quota_unless_it_accepts_surplus_and_gives_that_back():
    with Simulation(**GROUPS) as sim:
        sim.add_machine(cores=8)
        user = sim.add_user()
        chem = user.submit_many(60, accounting_group="chem")
        sim.run_for(15)
        assert running(chem) == 2 and "chem is using its quota of 2" in chem[-1].ad()["WaitReason"]
        sim.manager.reconfigure(GROUP_ACCEPT_SURPLUS_chem=True)
        sim.run_for(1)
        assert running(chem) == 8
        bio = user.submit_many(30, accounting_group="bio")
        sim.run_for(12)
        assert (running(bio), running(chem)) == (6, 2)


def test_a_nice_users_jobs_run_only_when_nobody_else_waits(sim):
    sim.add_machine(cores=2)
    user = sim.add_user()
    nice = user.submit_many(6, nice_user=True)
    sim.run_for(1)
    usual = user.submit_many(4)
    sim.run_for(25)
    assert running(usual) == 2 and not nice[2].runs
    sim.finish()


def test_a_concurrency_limit_holds_across_submit_nodes_and_a_restart_and_is_shared():
    with Simulation(MATLAB_LIMIT=3, CONCURRENCY_LIMIT_DEFAULT_db=2) as sim:
        sim.add_machine(cores=4), sim.add_machine(cores=4)
        one, two = sim.add_user(), sim.add_user()
        first = one.submit_many(12, concurrency_limits="Matlab")
        sim.run_for(1)
        second = two.submit_many(4, concurrency_limits="matlab, db.x:2")
        sim.run_for(12)
        assert running(second) == 1
        sim.manager.crash(), sim.manager.start()
        sim.finish()
        runs = [run for job in first + second for run in job.runs]
        assert max(sum(each.began <= run.began < each.ended for each in runs) for run in runs) == 3


def test_a_machine_preempts_for_a_job_that_it_ranks_higher_after_retirement_and_a_checkpoint(sim):
    sim.add_machine(cores=4, RANK='Owner == "user2"', MaxJobRetirementTime=60, MachineMaxVacateTime=10)
    guests = sim.add_user().submit_many(4, runs_for_s=300, saves_every_s=1000)
    owner = sim.add_user()
    sim.run_for(10)
    job = owner.submit(request_cpus=2)
    sim.run_for(20)
    assert running(guests) == 4 and "being preempted for it" in job.ad()["WaitReason"]
    assert [slot["Activity"] for slot in sim.slots()].count("Retiring") == 2
    sim.run_until(lambda: job.is_running, within_s=40)
    sim.finish()
    evicted = [guest for guest in guests if guest.evictions]
    assert [guest.evictions[0][:8] for guest in evicted] == ["(1) Job "] * 2
    assert "ranks a waiting job higher" in evicted[0].ad()["VacateReason"]


@pytest.mark.parametrize(
    ("held", "wanted"),
    [
        ({"request_cpus": 2, "request_memory": 64}, {"request_memory": 512}),
        ({"request_cpus": 1, "request_memory": 4096}, {"request_cpus": 2}),
    ],
    ids=["memory", "cores"],
)
def test_a_job_larger_than_its_victim_also_gets_what_was_free_on_a_full_machine(sim, held, wanted):
    sim.add_machine(cores=2, memory_mib=4096, RANK='Owner == "user2"', MachineMaxVacateTime=1)
    guest = sim.add_user().submit(runs_for_s=300, **held)
    owner = sim.add_user()
    sim.run_until(lambda: guest.is_running, within_s=10)
    job = owner.submit(**wanted)
    sim.run_until(lambda: job.runs, within_s=40)
    sim.finish()
    assert len(guest.evictions) == 1


def test_a_preemption_is_called_off_when_its_job_goes(sim):
    sim.add_machine(NUM_SLOTS=1, RANK='Owner == "user2"', MaxJobRetirementTime=60, MachineMaxVacateTime=1)
    guest = sim.add_user().submit(runs_for_s=100)
    job = sim.add_user().submit()
    sim.run_for(10)
    assert sim.slots()[0]["Activity"] == "Retiring"
    job.remove()
    sim.finish()
    assert len(guest.runs) == 1


def test_the_dedicated_schedulers_rank_makes_room_for_a_parallel_job(sim):
    knobs = {"STARTD_ATTRS": "DedicatedScheduler", "DedicatedScheduler": '"DedicatedScheduler@submit1"'}
    for _ in range(2):
        sim.add_machine(cores=2, RANK="Scheduler =?= $(DedicatedScheduler)", **knobs)
    user = sim.add_user()
    small = user.submit_many(6, runs_for_s=200)
    sim.run_for(5)
    large = user.submit_parallel(3)
    sim.run_until(lambda: large.is_completed, within_s=15)
    assert sum(EventType.JOB_EVICTED in job.events for job in small) == 3


@pytest.mark.parametrize(("rule", "expected"), [("false", 0), ("RemoteUserPrio >= SubmitterUserPrio", 2)])
def test_priority_preempts_only_where_enabled_and_only_down_to_a_fair_share(rule, expected):
    with Simulation(PREEMPTION_REQUIREMENTS=rule) as sim:
        sim.add_machine(cores=4)
        early = sim.add_user().submit_many(8, runs_for_s=1000)
        late = sim.add_user().submit_many(8, runs_for_s=1000)
        sim.run_for(300)
        assert running(late) == expected == sum(len(job.evictions) for job in early + late)


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("wish", [{"request_cpus": 4}, {"request_memory": 4096}])
def test_a_large_job_is_not_starved_on_machines_that_small_ones_have_cut_up(sim, wish, is_own):
    sim.add_machine(cores=4), sim.add_machine(cores=4)
    user = sim.add_user()
    user.submit_many(8, runs_for_s="1$(Process)")
    sim.run_for(1)
    large = (user if is_own else sim.add_user()).submit(**wish)
    user.submit_many(100, runs_for_s="1$(Process)e-1")
    sim.run_until(lambda: large.is_running, within_s=45)


def test_no_cores_idle_for_a_large_job_while_a_long_one_is_in_its_way(sim):
    sim.add_machine(cores=4)
    user = sim.add_user()
    user.submit(runs_for_s=400)
    sim.run_for(100)
    large = sim.add_user().submit(request_cpus=4)
    small = user.submit_many(60, runs_for_s=20)
    sim.run_for(290)
    assert running(small) == 3
    sim.run_until(lambda: large.is_running, within_s=75)


def test_each_gpu_and_licence_goes_to_one_job_at_a_time(sim):
    devices = {"MACHINE_RESOURCE_GPUs": "CUDA0, CUDA1, CUDA2", "GPU_PROPERTIES": "GlobalMemoryMb = 8000"}
    devices |= {"GPU_PROPERTIES_CUDA0": "GlobalMemoryMb = 40000", "MACHINE_RESOURCE_Dongles": "a b"}
    sim.add_machine(cores=8, ENVIRONMENT_FOR_AssignedDongles="DONGLE", **devices)
    user = sim.add_user()
    jobs = user.submit_many(3, request_gpus=1) + user.submit_many(2, request_gpus=2, request_dongles=1)
    large, plain = user.submit_many(2, request_gpus=1, gpus_minimum_memory="20GB"), user.submit()
    sim.finish()
    runs = [job.runs[0] for job in jobs + large]
    seen = {run: run.environment["CUDA_VISIBLE_DEVICES"].split(",") for run in runs}
    assert [len(seen[run]) for run in runs] == [1, 1, 1, 2, 2, 1, 1] and seen[runs[-1]] == ["0"]
    for run in runs:
        at_once = [gpu for each in runs if each.began <= run.began < each.ended for gpu in seen[each]]
        assert len(at_once) == len(set(at_once))
    assert runs[3].environment["DONGLE"] in ("a", "b")
    assert plain.runs[0].environment["CUDA_VISIBLE_DEVICES"] == "-1"


def test_static_slots_share_out_the_gpus_and_other_jobs_prefer_a_machine_without(sim):
    with_gpus = sim.add_machine(cores=2, NUM_SLOTS=2, MACHINE_RESOURCE_GPUs=3)
    without = sim.add_machine(cores=8)
    assert [slot.get("AssignedGPUs") for slot in sim.slots()] == ["CUDA0,CUDA1", "CUDA2", None]
    user = sim.add_user()
    plain, two = user.submit(), user.submit(request_gpus=2)
    sim.finish()
    assert (plain.machine, two.machine) == (without, with_gpus)


@pytest.mark.parametrize("wish", [{"request_gpus": 1}, {"concurrency_limits": "db"}])
def test_a_job_that_needs_a_claim_of_its_own_is_not_passed_by_its_users_later_jobs(sim, wish):
    sim.add_machine(cores=2, MACHINE_RESOURCE_GPUs=1)
    user = sim.add_user()
    user.submit_many(2)
    sim.run_for(1)
    job = user.submit(**wish)
    user.submit_many(20)
    sim.run_until(lambda: job.is_running, within_s=25)


def test_a_nice_job_takes_nothing_from_a_group_that_would_use_it():
    with Simulation(GROUP_NAMES="bio", GROUP_QUOTA_bio=1, GROUP_ACCEPT_SURPLUS=True) as sim:
        sim.add_machine(cores=4)
        user = sim.add_user()
        nice = user.submit_many(20, nice_user=True)
        sim.run_for(1)
        bio = user.submit_many(20, accounting_group="bio")
        sim.run_for(25)
        assert (running(bio), running(nice)) == (4, 0)


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({"request_gpus": 1}, {"request_gpus": 3}),
        ({"concurrency_limits": "db"}, {"concurrency_limits": "db:3"}),
        ({"accounting_group": "bio"}, {"accounting_group": "bio", "request_cpus": 3}),
    ],
)
def test_a_job_that_needs_several_of_something_scarce_is_not_starved(small, large, is_own):
    with Simulation(DB_LIMIT=3, GROUP_NAMES="bio", GROUP_QUOTA_bio=3) as sim:
        sim.add_machine(cores=8, MACHINE_RESOURCE_GPUs=3)
        user = sim.add_user()
        user.submit_many(3, runs_for_s="1$(Process)", **small)
        sim.run_for(1)
        job = (user if is_own else sim.add_user()).submit(**large)
        user.submit_many(40, runs_for_s="1$(Process)e-1", **small)
        sim.run_until(lambda: job.is_running, within_s=30)
        sim.finish()


@pytest.mark.parametrize("fault", [{"requirements": "false"}, {"universe": "parallel", "machine_count": 3}])
def test_no_limit_is_kept_for_a_job_that_could_not_run(fault):
    with Simulation(DB_LIMIT=6) as sim:
        sim.add_machine(cores=2)
        user = sim.add_user()
        user.submit(concurrency_limits="db", runs_for_s=100)
        sim.run_for(1)
        user.submit(concurrency_limits=f"db:{6 // fault.get('machine_count', 1)}", **fault)
        job = user.submit(concurrency_limits="db")
        sim.run_until(lambda: job.is_running, within_s=2)
