"""Brief jobs are sent ahead to their machines, and that costs their users nothing."""

import asyncio
import os

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import JobStatus
from pycondor.daemons.core.pool.collector_client import CollectorClient
from pycondor.daemons.schedd.claims import run as runs_module
from pycondor.daemons.schedd.claims.attempt import AttemptDriver
from pycondor.daemons.schedd.claims.attempt_state import State
from pycondor.daemons.schedd.startd_client import Startd
from pycondor.daemons.schedd.storage.sqlite import Store
from pycondor.daemons.starter.sandbox import folder
from pycondor.protocol.commands.machine import Drain, Pace
from pycondor.protocol.commands.queue import ActOnJobs, JobAction, Selection
from pycondor.protocol.errors import Unreachable
from pycondor.protocol.formats.event_log import EventType
from pycondor.protocol.identity import Service
from pycondor.protocol.timeouts import RUN_LAPSE_S
from tests.sim import faults
from tests.sim.simulation import Simulation

pytestmark = pytest.mark.usefixtures("ahead_on_one_slot")

BRIEF_S = 0.02


@pytest.fixture(params=["YES", "NO"], ids=["in a sandbox", "in place"])
def pool(request):
    """One machine with one core, and a user whose `submit_many` takes brief jobs of that kind."""
    with Simulation(FILESYSTEM_DOMAIN="lab") as sim:
        sim.add_machine()
        user = sim.add_user()
        usual, submit = {"runs_for_s": BRIEF_S, "should_transfer_files": request.param}, user.submit_many
        user.submit_many = lambda count, **options: submit(count, **usual | options)
        yield sim, user


def was_sent_ahead(sim, job):
    return any(f" {job.id}-" in entry.message for entry in sim.story.about("next come attempts"))


def until_ahead(sim, job):
    sim.run_until(lambda: was_sent_ahead(sim, job))
    sim.run_for(BRIEF_S / 2)
    assert not job.runs


def behind_a_long_job(sim, user):
    """Gives a long job that has just started, and a brief one that waits behind it on its machine."""
    user.submit_many(12)
    long, (brief, *_) = user.submit(runs_for_s=600), user.submit_many(20)
    sim.run_until(lambda: long.is_running and was_sent_ahead(sim, brief))
    return long, brief


def finish_with_one_run_each(sim, user):
    sim.finish()
    ads = {(ad["ClusterId"], ad["ProcId"]): ad for ad in user.history()}
    for job in (job for job in user.jobs if job.is_completed):
        counts = [ads[job.id][name] for name in ("NumShadowStarts", "NumJobStarts", "NumJobMatches")]
        assert (len(job.runs), *counts, ads[job.id].get("NumVacates", 0)) == (1, 1, 1, 1, 0), job


def test_a_slot_goes_from_job_to_job_with_no_gap_however_far_away_it_is(pool):
    sim, user = pool
    sim.wires.delays_s["machine1"] = 0.02
    jobs = user.submit_many(80)
    finish_with_one_run_each(sim, user)
    runs = [job.runs[0] for job in jobs]
    assert runs == sorted(runs, key=lambda run: run.began)
    assert runs[70].began - runs[40].began < 30 * BRIEF_S * 1.2
    assert sum(ad["RemoteWallClockTime"] for ad in user.history()) < 80 * BRIEF_S * 1.5


def test_sandboxes_are_used_again_and_few_are_kept_behind_a_long_job(pool, monkeypatch):
    sim, user = pool
    made, create = [], folder.create_private_folder
    monkeypatch.setattr(folder, "create_private_folder", lambda path: made.append(path) or create(path))
    brief, long = user.submit_many(120), user.submit(runs_for_s=600)
    sim.run_until(lambda: long.is_running and brief[-1].is_completed)
    sim.run_for(RUN_LAPSE_S + 1)
    assert len([path for path in made if "dir_" in os.path.basename(path)]) < 40
    assert len(list(sim.root.glob("machine1/execute/**/dir_*"))) < 20


def test_long_jobs_are_not_sent_ahead(pool):
    sim, user = pool
    user.submit_many(5, runs_for_s=1)
    sim.finish()
    assert not sim.story.about("next come attempts")


@pytest.mark.parametrize(
    "options",
    [{"exit_code": 1}, {"concurrency_limits": "database"}, {"saves_every_s": 10}, {"deferral_time": 1}],
    ids=lambda options: next(iter(options)),
)
def test_some_brief_jobs_are_not_sent_ahead(pool, options):
    sim, user = pool
    user.submit_many(8, deferral_window=2**40, **options)
    sim.finish()
    assert not sim.story.about("next come attempts")


def test_a_job_that_was_sent_ahead_is_idle_and_says_why(pool):
    sim, user = pool
    _, brief = behind_a_long_job(sim, user)
    ad = brief.ad()
    assert (ad["JobStatus"], ad["NumShadowStarts"], "RemoteHost" in ad) == (JobStatus.IDLE, 0, False)
    assert "sent to slot1_1@machine1" in ad["WaitReason"]
    assert brief.events == [EventType.SUBMIT]


def test_it_sees_itself_as_running(pool):
    sim, user = pool
    job = user.submit_many(30)[15]
    until_ahead(sim, job)
    sim.run_until(lambda: job.is_running)
    ad, slot = (read_ad(job.runs[0].environment[f"_CONDOR_{each}_AD"]) for each in ("JOB", "MACHINE"))
    assert (ad["JobStatus"], ad["RemoteHost"], ad["NumShadowStarts"]) == (2, "slot1_1@machine1", 1)
    assert slot["JobId"] == str(job.id)


def read_ad(path):
    with open(path) as file:
        return ClassAd.parse(file.read())


@pytest.mark.parametrize("action", [JobAction.HOLD, JobAction.REMOVE])
def test_a_hold_or_a_removal_reaches_it_and_no_other_job(pool, action):
    sim, user = pool
    job = user.submit_many(40)[20]
    until_ahead(sim, job)
    assert user.act(action, job) is None
    sim.run_for(5)
    assert not job.runs and job.ad()["NumShadowStarts"] == 0
    if action is JobAction.HOLD:
        job.release()
    finish_with_one_run_each(sim, user)


def test_a_hold_by_policy_reaches_it_and_spares_the_long_job_before_it():
    with Simulation(PERIODIC_EXPR_INTERVAL=1) as sim:
        sim.add_machine()
        user = sim.add_user()
        jobs = user.submit_many(200, runs_for_s=BRIEF_S, periodic_hold="JobStatus == 1 && NumHolds < 1")
        sim.run_until(lambda: EventType.JOB_HELD in jobs[-1].events)
        sim.run_for(5)
        held = [job for job in jobs if EventType.JOB_HELD in job.events]
        assert any(was_sent_ahead(sim, job) and not job.runs for job in held)
        assert all(job.is_completed and len(job.runs) == 1 for job in jobs if job not in held)


def test_an_edit_reaches_it(pool):
    sim, user = pool
    job = user.submit_many(40)[20]
    until_ahead(sim, job)
    job.edit(ClassAd({"Environment": "COLOUR=blue"}))
    finish_with_one_run_each(sim, user)
    assert job.runs[0].environment["COLOUR"] == "blue"


def test_a_lower_priority_reaches_it(pool):
    sim, user = pool
    jobs = user.submit_many(40)
    until_ahead(sim, jobs[20])
    jobs[20].edit(ClassAd({"JobPrio": -1}))
    finish_with_one_run_each(sim, user)
    assert max(jobs, key=lambda job: job.runs[0].began) is jobs[20]


@pytest.mark.parametrize("is_new", [True, False])
def test_a_job_of_higher_priority_goes_before_those_that_were_sent_ahead(pool, is_new):
    sim, user = pool
    jobs = user.submit_many(60)
    until_ahead(sim, jobs[30])
    urgent = user.submit(priority=5) if is_new else jobs[-1]
    if not is_new:
        urgent.edit(ClassAd({"JobPrio": 5}))
    asked = sim.now
    finish_with_one_run_each(sim, user)
    assert sum(asked < job.runs[0].began < urgent.runs[0].began for job in jobs) <= 1


def test_a_newcomer_gets_a_share_as_soon_as_with_no_job_ahead(pool):
    sim, user = pool
    newcomer = sim.add_user()
    until_ahead(sim, user.submit_many(200)[40])
    job, asked = newcomer.submit(runs_for_s=BRIEF_S), sim.now
    sim.run_until(lambda: job.runs)
    begun = [each for each in user.jobs if each.runs and each.runs[0].began > asked]
    assert len(begun) <= 3


def test_it_does_not_wait_behind_a_long_job_while_a_slot_is_free(sim):
    sim.add_machine(cores=2)
    user = sim.add_user()
    user.submit_many(24, runs_for_s=BRIEF_S)
    long, after = user.submit(runs_for_s=600), user.submit_many(16, runs_for_s=BRIEF_S)
    sim.run_until(lambda: all(job.is_completed for job in after))
    assert was_sent_ahead(sim, long) and sum(map(len, (job.runs for job in after))) == len(after)
    assert max(job.runs[0].ended for job in after) < long.runs[0].began + RUN_LAPSE_S


def test_it_comes_back_from_behind_a_long_job_and_the_machine_learns_what_runs(pool):
    sim, user = pool
    long, brief = behind_a_long_job(sim, user)
    sim.run_for(RUN_LAPSE_S + 2)
    assert "sent to" not in brief.ad()["WaitReason"]
    assert [slot["JobId"] for slot in sim.slots() if "JobId" in slot] == [str(long.id)]
    finish_with_one_run_each(sim, user)


@pytest.mark.parametrize("action", [JobAction.HOLD, JobAction.REMOVE])
def test_stopping_it_spares_the_long_job_before_it(pool, action):
    sim, user = pool
    long, brief = behind_a_long_job(sim, user)
    user.act(action, brief)
    sim.run_for(10)
    assert long.is_running and len(long.runs) == 1


@pytest.mark.parametrize("action", [JobAction.HOLD, JobAction.SUSPEND, JobAction.VACATE])
def test_a_long_job_that_has_just_had_its_turn_can_be_steered(pool, action):
    sim, user = pool
    long, _ = behind_a_long_job(sim, user)
    assert user.act(action, long) is None
    sim.run_for(0.2)
    assert long.runs[0].is_suspended if action is JobAction.SUSPEND else long.runs[0].signals == ["SIGTERM"]
    assert all(job.is_completed and len(job.runs) == 1 for job in user.jobs[:12])


def test_none_starts_after_a_drain(pool):
    sim, user = pool
    jobs = user.submit_many(60)
    until_ahead(sim, jobs[30])
    sim.machines[0].command(Service.STARTD, lambda startd: startd.call(Drain(Pace.GRACEFUL)))
    drained = sim.now
    sim.run_for(10)
    assert all(job.is_completed and job.runs[0].began < drained for job in jobs if job.runs)
    assert {ad["NumShadowStarts"] for ad in user.queue()} == {0}


@pytest.mark.parametrize("service", [Service.SCHEDD, Service.SHADOW])
@pytest.mark.parametrize("moments", range(0, 200, 67))
def test_a_crash_on_the_submit_node_runs_no_job_twice(pool, service, moments):
    sim, user = pool
    until_ahead(sim, user.submit_many(30)[15])
    sim.run_moments(moments)
    user.node.kill(service)
    sim.finish()
    assert [len(job.runs) for job in user.jobs] == [1] * 30


@pytest.mark.parametrize("node", ["submit1", "machine1"])
def test_a_power_cut_loses_no_job_and_finishes_none_twice(pool, node):
    sim, user = pool
    faults.settle_disks(sim)
    until_ahead(sim, user.submit_many(30)[15])
    faults.pull_the_plug(sim, next(each for each in sim.nodes if each.name == node))
    sim.finish()
    assert all(job.is_completed for job in user.jobs)


def test_the_next_submit_finds_the_claim_still_there(pool):
    sim, user = pool
    for _ in range(3):
        job = user.submit()
        sim.run_until(lambda job=job: job.is_completed)
    assert len(sim.story.about("claimed for")) == 1
    sim.run_for(0.2)
    assert sim.story.about("free again")


def test_jobs_that_come_one_by_one_take_one_commit_to_start_and_do_not_wake_the_negotiator(pool, monkeypatch):
    sim, user = pool
    job, urgent, starts = user.submit(runs_for_s=BRIEF_S), [], []
    sim.run_until(lambda: job.is_completed)
    changed, commit = CollectorClient.changed, Store.commit

    def note_change(link, **options):
        urgent.extend(filter(None, options.values()))
        changed(link, **options)

    def note_commit(store, batch):
        starts.extend(any(attempt for *_, attempt in batch.jobs) for _ in batch.clusters)
        commit(store, batch)

    monkeypatch.setattr(CollectorClient, "changed", note_change)
    monkeypatch.setattr(Store, "commit", note_commit)
    for _ in range(5):
        user.submit(runs_for_s=BRIEF_S)
        sim.run_until(lambda: user.jobs[-1].is_completed)
    assert starts == [True] * 5
    assert not urgent


def test_none_is_sent_ahead_while_a_slot_is_free_for_it(sim):
    sim.add_machine(cores=8)
    user = sim.add_user()
    for _ in range(20):
        job = user.submit(runs_for_s=0.001)
        sim.run_until(lambda job=job: job.is_completed)
    sim.wires.delays_s["manager"] = 0.01
    jobs, asked = user.submit_many(8, runs_for_s=5), sim.now
    sim.finish()
    assert max(job.runs[0].began for job in jobs) < asked + RUN_LAPSE_S / 2


def test_stopping_it_after_a_restart_spares_the_long_job_that_began_the_run(pool):
    sim, user = pool
    user.submit(priority=1)
    long, (brief, *_) = user.submit(runs_for_s=600), user.submit_many(5)
    sim.run_until(lambda: long.is_running and was_sent_ahead(sim, brief))
    sim.run_for(0.1)
    sim.cut_off(sim.machines[0], [user.node])
    assert brief.hold() is None
    user.node.kill(Service.SCHEDD)
    sim.reconnect(sim.machines[0])
    sim.run_for(30)
    assert long.is_running and len(long.runs) == 1


def test_stopping_it_spares_a_long_job_behind_it_while_the_machine_is_out_of_reach(pool):
    sim, user = pool
    before = user.submit_many(12)
    long, _ = user.submit(runs_for_s=600), user.submit_many(20)
    sim.run_until(lambda: long.is_running)
    sim.wall_off(sim.machines[0], user.node)
    sim.cut_off(sim.machines[0], [user.node])
    for job in before:
        job.remove()
    user.node.kill(Service.SCHEDD)
    sim.run_for(20)
    sim.reconnect(sim.machines[0])
    sim.reconnect(user.node)
    sim.run_for(30)
    assert long.is_running and len(long.runs) == 1


@pytest.mark.parametrize("moments", [0, 6])
def test_suspending_brief_jobs_does_not_wait_for_those_that_have_ended(pool, moments):
    sim, user = pool
    jobs = user.submit_many(60)
    until_ahead(sim, jobs[30])
    sim.run_moments(moments)
    asked = sim.now
    user._items(ActOnJobs(JobAction.SUSPEND, Selection(jobs=[job.id for job in jobs])))
    assert sim.now < asked + 1


def test_it_does_not_escape_a_policy_that_reads_its_usage(sim):
    sim.add_machine(PREEMPT="TARGET.Guest =?= true || MemoryUsage > 9999", POLLING_INTERVAL=1)
    sim.add_user().submit_many(300, runs_for_s=BRIEF_S, **{"+Guest": "true"})
    sim.run_until(lambda: sim.story.about("retiring, as PREEMPT is true"), within_s=5)


def test_a_missing_input_does_not_hold_up_the_jobs_behind(pool):
    sim, user = pool
    before = user.submit_many(20)
    (user.folder / "gone").touch()
    bad = user.submit(runs_for_s=BRIEF_S, input="gone")
    (user.folder / "gone").unlink()
    after = user.submit_many(20)
    sim.run_until(lambda: after[-1].is_completed)
    assert was_sent_ahead(sim, bad) and bad.ad()["JobStatus"] == JobStatus.HELD
    assert after[0].runs[0].began < before[-1].runs[0].ended + 0.3


def test_the_policy_does_not_hold_a_job_for_what_the_one_before_it_was(sim):
    guest = "TARGET.Guest =?= true"
    machine = sim.add_machine(PREEMPT=guest, WANT_HOLD=guest, POLLING_INTERVAL=600)
    user = sim.add_user()
    user.submit_many(12, runs_for_s=BRIEF_S, **{"+Guest": "true"})
    long, _ = user.submit(runs_for_s=60), user.submit_many(20, runs_for_s=BRIEF_S)
    sim.run_until(lambda: long.is_running)
    machine.command(Service.STARTD, lambda startd: startd.call(Drain(Pace.GRACEFUL)))  # It prompts a look.
    sim.run_for(30)
    assert long.is_running and len(long.runs) == 1


def test_a_claim_that_was_lost_with_jobs_ahead_is_given_up_when_its_lease_ends(sim):
    sim.add_machine()
    user = sim.add_user()
    sim.hide_broker(user.node)
    user.submit_many(12, runs_for_s=BRIEF_S, job_lease_duration=200)
    long = user.submit(runs_for_s=6000, job_lease_duration=200)
    sim.run_until(lambda: EventType.EXECUTE in long.events and user.jobs[11].is_completed)
    assert was_sent_ahead(sim, long)
    sim.cut_off(sim.machines[0])
    sim.run_until(lambda: EventType.JOB_EVICTED in long.events, within_s=200 + 90 + 70)


def test_a_job_whose_end_is_held_up_does_not_let_sandboxes_pile_up(sim, monkeypatch):
    async def perform(attempt, actions):
        if attempt.job.id.proc == 5 and attempt.lifecycle.state is State.PUBLISHING:
            await asyncio.sleep(5)  # As on a file server that does not answer.
        return await usual(attempt, actions)

    usual = AttemptDriver._perform
    monkeypatch.setattr(AttemptDriver, "_perform", perform)
    monkeypatch.setattr(runs_module, "_MOST_KEPT", 10)
    sim.add_machine()
    jobs = sim.add_user().submit_many(60, runs_for_s=BRIEF_S, should_transfer_files="YES")
    sim.run_until(lambda: jobs[5].is_completed)
    assert sum(bool(job.runs) for job in jobs) < 40
    sim.finish()


def test_the_ads_of_those_ahead_fit_in_one_request(sim, monkeypatch):
    async def extend(startd, followers, first_needed):
        counts.append(len(followers))
        await asyncio.sleep(0.3)  # Several batches gather behind this one.
        return await usual(startd, followers, first_needed)

    usual, counts = Startd.extend, []
    monkeypatch.setattr(Startd, "extend", extend)
    monkeypatch.setattr(runs_module.Pace, "depth", lambda pace, now: 64)
    sim.add_machine()
    sim.add_user().submit_many(30, runs_for_s=BRIEF_S, **{"+Notes": f'"{"x" * 600_000}"'})
    sim.finish()
    assert 3 <= max(counts) <= 4


def test_results_outlast_a_long_outage_of_the_submit_node_though_the_next_job_has_no_shadow(pool):
    sim, user = pool
    until_ahead(sim, user.submit_many(30)[15])
    user.node.crash()
    sim.run_for(20)
    user.node.boot()
    sim.finish()
    assert [len(job.runs) for job in user.jobs] == [1] * 30


def test_jobs_that_are_submitted_one_by_one_are_sent_ahead_once_they_outnumber_the_slots(sim):
    sim.add_machine(cores=2)
    user = sim.add_user()
    user.submit()
    for _ in range(40):
        user.submit(runs_for_s=BRIEF_S)
    sim.finish()
    assert sum(was_sent_ahead(sim, job) for job in user.jobs) > 30


def test_a_claim_that_lingers_on_a_machine_that_has_gone_does_not_delay_the_schedds_stop(pool, monkeypatch):
    async def release(*_):
        raise Unreachable("Connection refused")

    sim, user = pool
    monkeypatch.setattr(Startd, "release", release)
    user.submit_many(1)
    sim.run_until(lambda: sim.story.about("running -> completed"))
    began = sim.now
    user.node.stop()
    assert sim.now - began < 0.5


@pytest.mark.parametrize("moments", range(0, 30, 3))
def test_a_job_that_is_evicted_as_it_arrives_does_not_blame_the_network(pool, moments):
    sim, user = pool
    sim.story.expect_error("the starter has no such attempt")
    (job,) = user.submit_many(1, runs_for_s=5)
    sim.run_until(lambda: sim.story.about("Started a starter"))
    sim.run_moments(moments)
    sim.machines[0].ask(Service.STARTD, Drain(Pace.FAST))
    sim.run_for(10)
    assert "LOWPORT" not in job.ad().get("LastClaimFailureReason", "")
