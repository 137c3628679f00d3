"""Jobs that wait for other jobs, with `after` and `after_any`."""

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import HoldCode, JobId, JobStatus
from pycondor.daemons.schedd.queue.model import Cluster, Job
from pycondor.daemons.schedd.queue.prerequisites import Gate, Prerequisites, Source, bits_of
from pycondor.daemons.schedd.storage.repair import Repairs
from pycondor.protocol.commands.queue import EditJobs, Selection
from pycondor.protocol.errors import Refused
from pycondor.protocol.formats.event_log import EventType as Event
from pycondor.protocol.identity import Service


def after(*words, name="AfterJobs"):
    return {f"+{name}": f'"{",".join(map(str, words))}"'}


def rerun(user, job, **options):
    return user.submit(**{"+RerunOf": f'"{job.id}"', "+RerunOfCluster": job.id.cluster}, **options)


def state(job):
    job.user.sim.run_for(0.5)
    ad = job.ad()
    return ad.get("HoldReasonCode") or JobStatus(ad["JobStatus"]), ad.get("WaitReason")


def restart(sim, user):
    user.node.kill(Service.SCHEDD)
    sim.run_for(5)


FAILED, IDLE = HoldCode.PREREQUISITE_FAILED, JobStatus.IDLE


@pytest.fixture
def user(sim):
    return sim.add_personal_pool(cores=4)


def test_a_job_that_damage_took_from_a_queued_cluster_has_not_succeeded(sim, user, monkeypatch):
    gone, _ = user.submit_many(2, runs_for_s="$INT(t)", t="1 + 1000 * $(Process)")
    job = user.submit(**after(1))
    sim.run_until(lambda: gone.has_left)
    sim.run_for(1)
    with monkeypatch.context() as patch:
        patch.setattr(Repairs, "has_lost_any", lambda _, cluster: cluster == 1)
        restart(sim, user)
    assert state(job) == (FAILED, "It waits for cluster 1, which lost jobs when the queue was damaged.")


def test_a_job_starts_once_all_that_it_names_have_succeeded_and_their_outputs_are_in_place(sim, user):
    paced = user.submit_many(3, runs_for_s=2, max_materialize=1, should_transfer_files="YES")
    named = user.submit(runs_for_s=4, batch_name="my fit", leave_in_queue="true")
    single, unrelated = user.submit_many(2, runs_for_s="$INT(t)", t="3 + 100 * $(Process)")
    job = user.submit(**after(1, "my fit", single.id))
    assert state(job) == (IDLE, "it waits for 1, my fit, 3.0 to succeed; job 1.0 is running")
    sim.run_until(lambda: job.is_running, within_s=10)
    assert all(each.result_file.exists() for each in (*paced, named, single)) and unrelated.is_running
    assert "PycondorAwaited" not in job.ad()


def test_a_failure_holds_the_next_of_a_chain_until_a_rerun_succeeds(sim, user):
    _, bad = user.submit_many(2, runs_for_s=1, exit_code="$(Process)", max_retries=1)
    second = user.submit(runs_for_s=1, periodic_release="true", **after(1))
    third = user.submit(runs_for_s=1, **after(2))
    anyway = user.submit(runs_for_s=1, **after(1, name="AfterAnyJobs"))
    sim.run_until(lambda: anyway.is_running)
    sim.run_for(70)
    assert len(bad.runs) == 2 and state(second) == (
        FAILED,
        "It waits for job 1.1, which exited with code 1. It goes on when `pycondor rerun 1` succeeds.",
    )
    assert state(third) == (IDLE, "it waits for 2 to succeed; job 2.0 is held")
    again = rerun(user, bad, runs_for_s=2, exit_code=7)
    assert state(second) == (IDLE, "it waits for 1 to succeed; job 5.0 is running")
    sim.run_until(lambda: again.has_left)
    assert "job 5.0, which exited with code 7" in state(second)[1]
    rerun(user, bad, runs_for_s=1)
    sim.finish(within_s=10)
    assert third.is_completed and second.events.count(Event.JOB_HELD) == 2


def test_jobs_that_ended_before_the_submit_count_as_their_latest_run_did(sim, user):
    *_, mended = (user.submit(runs_for_s=1, exit_code=code, batch_name="fit") for code in (0, 1, 1))
    sim.finish()
    again = rerun(user, mended, runs_for_s=1)
    sim.finish()
    free = user.submit(**after(1, 3, again.id), **after(2, name="AfterAnyJobs"))
    stuck = user.submit(**after(1, 2))
    by_name = user.submit(**after("fit"))
    assert state(stuck)[0] == FAILED and "job 2.0" in state(by_name)[1] and free.is_running


def test_a_person_may_run_a_held_job_without_waiting_or_keep_it_held(sim, user):
    removed, slow = user.submit(hold="true"), user.submit(runs_for_s=20)
    released, kept, held_before, late = user.submit_many(4, runs_for_s=1, max_idle=3, **after(1, 2))
    held_before.hold(), removed.remove()
    assert "was removed. It goes on when `pycondor rerun -all 1.0`" in state(released)[1]
    assert released.release() is kept.hold() is held_before.release() is None
    sim.run_until(lambda: released.is_completed)
    assert slow.is_running and state(held_before)[0] == state(late)[0] == FAILED
    rerun(user, removed, runs_for_s=1)
    sim.run_until(lambda: held_before.is_completed and late.is_completed)
    assert slow.is_completed and state(kept)[0] == HoldCode.USER_REQUEST


def test_a_dag_counts_as_its_latest_run_did(sim, user):
    as_dag = {"+DAG_File": '"/work/t.dag"', "batch_name": "t.dag+1", "runs_for_s": 2}
    user.submit(exit_code=1, **as_dag)
    user.submit(exit_code=1, runs_for_s=1, batch_name="t.dag+1", **{"+DAGManJobId": 1})
    job = user.submit(**after("t.dag+1"))
    sim.run_for(3)
    assert state(job)[0] == FAILED
    user.submit(**as_dag)
    sim.run_until(lambda: job.is_running, within_s=5)
    later = user.submit(**after(1))
    sim.run_until(lambda: later.is_running, within_s=1)


def test_a_restart_needs_no_history(sim, user):
    user.node.reconfigure(MAX_HISTORY_LOG="1024")
    jobs = user.submit_many(
        4, runs_for_s="$INT(t)", t="2 + 100 * ($(Process) / 3)", exit_code="$INT(c)", c="$(Process) % 3"
    )
    first, second = user.submit(**after(1)), user.submit(**after(1))
    sim.run_for(5)
    reason = state(second)
    first.remove()  # It had the record of the failures.
    restart(sim, user)
    assert state(second) == reason and not user.history()
    rerun(user, jobs[1], runs_for_s=1)
    sim.run_for(3), restart(sim, user)
    assert "job 1.2" in state(second)[1]
    rerun(user, jobs[2], runs_for_s=1)
    sim.run_for(3), restart(sim, user)
    assert state(second) == (IDLE, "it waits for 1 to succeed; job 1.3 is running")
    sim.run_until(lambda: second.is_running, within_s=100)


def test_what_cannot_be_waited_for_is_refused(sim, user):
    user.node.reconfigure(MAX_HISTORY_LOG="1024")
    first, gone = user.submit_many(2, hold="true", **{"+Large": f'"{"x" * 2000}$(Process)"'})
    gone.remove()
    second = user.submit(**after(first.id))
    for options, words in [
        (after(3), "this submit's own cluster"),
        (after(99), "not an earlier cluster"),
        (after("1.5"), "1.5, which is in neither"),
        (after("fit"), "a batch of yours called 'fit'"),
        (after("2,,2"), "a comma with no job"),
        (after(1), "forgotten 1 job"),
        ({"+AfterJobs": 1}, "must be a text"),
        ({"+RerunOf": '"1.0"', "+RerunOfCluster": 1, **after("1.0")}, "which it is a rerun"),
        ({"+RerunOf": '"1.0"', "+RerunOfCluster": 1, **after(2)}, "jobs that wait for them"),
    ]:
        with pytest.raises(Refused, match=words):
            user.submit_many(2, **options)
    with pytest.raises(Refused, match="AfterJobs cannot be edited"):
        user._items(EditJobs(Selection(jobs=[second.id]), ClassAd({"AfterJobs": ""})))
    first.release()
    sim.run_until(lambda: second.is_completed, within_s=30)


def test_only_a_rerun_by_the_same_owner_counts():
    def cluster(number, owner, **attributes):
        made = Cluster(number, owner, ClassAd({"ClusterId": number, "ExitCode": 0, **attributes}))
        ad = ClassAd({"ProcId": 0, "JobStatus": JobStatus.COMPLETED.value}, parent=made.ad)
        made.jobs[0] = Job(JobId(number, 0), made, ad, IDLE)
        return made

    prerequisites, gate = Prerequisites(lambda gate: None, lambda gate: None), Gate(cluster(2, "ann"))
    (task,) = prerequisites.add_group(gate, Source("ann", 1), bits_of([0]), 1, must_succeed=True)
    prerequisites.set_fault(task, "it failed"), prerequisites.attach(gate)
    for number, owner in ((3, "bob"), (4, "ann")):
        prerequisites.cluster_queued(again := cluster(number, owner, RerunOf="1.0", RerunOfCluster=1))
        again.jobs[0].status = JobStatus.COMPLETED
        prerequisites.job_changed(again.jobs[0])
        assert gate.is_open == (owner == "ann")
