"""A summary, and a listing that sends a cluster's ad once, say what a plain listing would."""

from collections import Counter

from pycondor.classad import ClassAd
from pycondor.classad.matching import closure
from pycondor.client._display.job_columns import how_many
from pycondor.client.cli.output import queue_tables as tables
from pycondor.daemons.core.pool import queries
from pycondor.daemons.schedd.handlers import mutations
from pycondor.protocol.commands.queue import ActOnJobs, JobAction, QueryJobs, Selection

PROJECTION = tables.PROJECTIONS["batch"] + tables.NOTE_ATTRIBUTES


def mixed_queue(sim):
    sim.add_machine(cores=3)
    user = sim.add_user()
    jobs = user.submit_many(
        40, runs_for_s=1000, cores="1 + 50 * ($(Process) % 2)", request_cpus="$INT(cores)"
    )
    user.submit_many(5, max_idle=2, runs_for_s=1000, batch_name="part $INT(Process, %d)")
    for job in jobs[10:15]:
        user.act(JobAction.HOLD, job)
    jobs[20].edit(ClassAd({"JobBatchName": "apart"}))
    jobs[21].edit(ClassAd.parse('JobBatchName = strcat("by ", Cmd)'))
    sim.run_for(5)
    return user


def test_a_summary_gives_the_same_table_and_notes_from_fewer_ads(sim):
    user = mixed_queue(sim)
    each, summary = (user._ads(QueryJobs(Selection(), PROJECTION, is_summary=flag)) for flag in (False, True))
    assert len(summary) < 10 and how_many(summary) == len(each) == 42
    assert tables.batch_lines(summary, whole_clusters=True) == tables.batch_lines(each, whole_clusters=True)
    assert tables.count_statuses(summary) == Counter(ad["JobStatus"] for ad in each)
    for status in map(tables.JobStatus, (1, 5)):
        assert tables.reason_notes(summary, status) == tables.reason_notes(each, status) != []


def test_a_projection_has_what_it_refers_to_and_nothing_else(sim):
    user = mixed_queue(sim)
    for projection in (["JobBatchName"], ["procid", "Requirements"], ["Absent"], []):
        for whole, part in zip(user.queue(), user._ads(QueryJobs(Selection(), projection)), strict=True):
            wanted = closure(whole, projection)
            assert {name: whole[name] for name in whole if name.lower() in wanted}.items() <= dict(
                part
            ).items()
            assert len(part) < len(whole) / 2 and part.parent is None


def test_a_large_change_goes_in_turns_and_reaches_every_job(sim, monkeypatch):
    monkeypatch.setattr(mutations, "_JOBS_PER_TRANSACTION", 7)
    monkeypatch.setattr(queries, "_TURN_S", 0)
    user = mixed_queue(sim)
    assert [why_not for *_, why_not in user._items(ActOnJobs(JobAction.REMOVE, Selection()))] == [None] * 45
    sim.run_until(lambda: not user.queue())


def test_an_ad_with_a_long_expression_is_queued_whole(sim):
    user = sim.add_user()
    user.submit_many(2, **{"+Data": f"{{$(Process){', 1' * 10_000}}}"})
    assert [(ad["Data"][0], len(ad["Data"])) for ad in user.queue()] == [(0, 10_001), (1, 10_001)]
