"""A job that is sent ahead gets its inputs early, which must not change what it reads."""

from itertools import pairwise

import pytest

from pycondor.protocol.commands.queue import ActOnJobs, JobAction, Selection
from tests.sim.test_runs import BRIEF_S, finish_with_one_run_each, was_sent_ahead


def alone(sim, user):
    user.submit_many(5, runs_for_s=BRIEF_S)
    return {}


def beside_other_jobs(sim, user):
    sim.add_machine()
    user.submit_many(200, runs_for_s=BRIEF_S, requirements='regexp("machine2", Machine)')
    return {"requirements": 'regexp("machine1", Machine)'}


def beside_a_long_job(sim, user):
    sim.add_machine()
    for runs_for_s in (0.3, 1, 600):
        user.submit(runs_for_s=runs_for_s, should_transfer_files="YES")
    sim.run_for(3)
    return {}


def after_a_crash(sim, user):
    _, lost = (user.submit(runs_for_s=each, should_transfer_files="YES") for each in (0.3, 5))
    sim.run_until(lambda: lost.is_running)
    sim.machines[0].crash()
    sim.add_machine()
    sim.run_until(lambda: lost.is_completed)
    return {}


@pytest.mark.parametrize("is_stale", [False, True], ids=["new files", "files of an earlier run"])
@pytest.mark.parametrize("setting", [alone, beside_other_jobs, beside_a_long_job, after_a_crash])
def test_jobs_that_have_one_slot_each_read_what_the_last_has_returned(sim, is_stale, setting):
    sim.add_machine()
    user = sim.add_user()
    options = setting(sim, user)
    names = [user.folder / f"step{number}" for number in range(13)]
    for name in names:
        name.write_text("stale")
    jobs = [
        user.submit(
            runs_for_s=BRIEF_S,
            hold=True,
            should_transfer_files="YES",
            transfer_input_files=read.name,
            transfer_output_remaps=f'"user1-$(Cluster).0.result = {written.name}"',
            **options,
        )
        for read, written in pairwise(names)
    ]
    for name in [] if is_stale else names[1:]:
        name.unlink()
    user._items(ActOnJobs(JobAction.RELEASE, Selection(owners=["user1"])))
    for earlier, job, name in zip(jobs, jobs[1:], names[1:], strict=False):
        sim.run_until(lambda job=job: job.is_running)
        (copy,) = sim.root.glob(f"machine*/execute/**/dir_*/{name.name}")
        assert copy.read_text() == earlier.runs[0].result


def test_jobs_that_have_several_slots_are_sent_ahead_with_their_inputs(sim):
    sim.add_machine(), sim.add_machine()
    user = sim.add_user()
    (user.folder / "data").write_text("data")
    jobs = user.submit_many(60, runs_for_s=BRIEF_S, should_transfer_files="YES", transfer_input_files="data")
    finish_with_one_run_each(sim, user)
    assert sum(was_sent_ahead(sim, job) for job in jobs) > 30


def test_jobs_that_have_one_slot_start_only_when_the_last_ones_outputs_are_in_place(sim):
    sim.add_machine()
    user = sim.add_user()
    jobs = user.submit_many(12, runs_for_s=BRIEF_S, should_transfer_files="YES")
    for earlier, job in pairwise(jobs):
        sim.run_until(lambda job=job: job.runs)
        assert (user.folder / f"user1-{earlier.id}.result").exists()
