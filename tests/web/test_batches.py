"""From jobs' ads to batches, with no pool."""

import threading
from types import SimpleNamespace

import pytest

from pycondor.classad import ClassAd, dags
from pycondor.client import JobId, PoolError
from pycondor.client.web import history, jobs, reports
from pycondor.client.web.batches import count_jobs, group
from pycondor.client.web.clusters import add_jobs
from pycondor.client.web.history import History
from tests.pool.harness import until


def ended(cluster, codes, **more):
    shared = {"ClusterId": cluster, "Owner": "ann", "JobStatus": 4, "TotalSubmitProcs": len(codes)}
    return [ClassAd({**shared, "ProcId": proc, "ExitCode": code, **more}) for proc, code in enumerate(codes)]


def batches_of(*ads):
    add_jobs(clusters := {}, [ad for some in ads for ad in some])
    return group("cm", clusters)


class Past:
    """A schedd's history, the oldest job first."""

    def __init__(self, ads):
        self.ads, self.limits, self.gate, self.fault = ads, [], threading.Event(), None

    def read_latest(self, limit, on_ads):
        self.limits.append(limit)
        if limit is None and self.gate.wait() and self.fault:
            raise self.fault
        on_ads(self.ads[::-1][:limit])


def pool_with(ads, monkeypatch):
    by_id = {JobId(ad["ClusterId"], ad["ProcId"]): ad for ad in ads}

    async def find(node, selection, attributes):
        return [by_id[job] for job in sorted(selection.jobs)]

    monkeypatch.setattr(jobs, "from_queue_and_history", find)
    return SimpleNamespace(_node=None)


def sizes(known):
    known.update()
    return {number: len(cluster.endings) for number, cluster in known.clusters.items()}


def test_a_long_history_shows_its_latest_jobs_at_once_and_is_read_whole_only_once():
    known = History((past := Past(ended(1, [0] * 10) + ended(2, [1] * 2100))).read_latest)
    assert sizes(known) == {2: 2000} and known.is_partial
    past.gate.set()
    until(lambda: sizes(known) == {1: 10, 2: 2100} and not known.is_partial)
    past.ads += ended(3, [0] * 60)
    past.limits.clear()
    assert sizes(known) == sizes(known) == {1: 10, 2: 2100, 3: 60}
    assert past.limits == [50, 2000, 50]


def test_a_long_reading_that_fails_is_tried_again(monkeypatch):
    monkeypatch.setattr(history, "_FIRST_LIMITS", (2,))
    known = History((past := Past(ended(1, [0] * 5))).read_latest)
    past.fault = PoolError("the schedd stopped")
    past.gate.set()
    with pytest.raises(PoolError):
        until(known.update)
    past.fault = None
    until(lambda: sizes(known) == {1: 5})


def test_a_new_queue_replaces_what_was_known_and_the_oldest_clusters_are_dropped(monkeypatch):
    monkeypatch.setattr(history, "_MOST_CLUSTERS", 2)
    known = History((past := Past(ended(1, [0] * 3) + ended(2, [0]))).read_latest)
    assert sizes(known) == {1: 3, 2: 1}
    past.ads += ended(3, [0])
    assert sizes(known) == {2: 1, 3: 1}
    past.ads = ended(3, [0, 0], QDate=5)
    assert sizes(known) == {3: 2}


def test_a_rerun_counts_in_place_of_its_job_but_not_if_it_is_another_users():
    def rerun(cluster, job, code, **more):
        return ended(cluster, [code], RerunOf=job, RerunOfCluster=1, **more)

    found = batches_of(
        ended(1, [1, 1, 1, 0]),
        rerun(2, "1.0", 1),
        rerun(3, "1.0", 0),
        rerun(4, "1.1", 2),
        rerun(5, "1.2", 0, Owner="bob"),
    )
    batch = found["ann", "ID: 1"]
    assert batch.counts == {"succeeded": 2, "failed": 2} and len(found) == 2
    assert +count_jobs([batch]) == {"finished": 7, "failed": 2}
    failed = [job for each in batch.clusters for job in batch.ended_jobs(each, only_failed=True)]
    assert failed == [JobId(1, 2), JobId(4, 0)]


def test_a_dag_counts_its_nodes_and_not_their_tries():
    dag = {"DAG_NodesTotal": 1, "DAG_NodesDone": 1}
    (batch,) = batches_of(
        ended(1, [0], **dag), ended(2, [1], DAGManJobId=1), ended(3, [0], DAGManJobId=1)
    ).values()
    assert batch.counts == {"succeeded": 1} and not batch.has_failures
    (aborted,) = batches_of(ended(1, [1], DAG_NodesTotal=2)).values()
    assert aborted.counts == {"futile": 2} and aborted.has_failures
    (removed,) = batches_of(ended(1, [0], JobStatus=3, DAG_NodesTotal=3, DAG_NodesDone=1)).values()
    assert removed.counts == {"succeeded": 1, "removed": 2}


@pytest.mark.parametrize("again", [{}, {"RerunOf": "1.0", "RerunOfCluster": 1}])
def test_a_dag_that_is_run_again_counts_by_its_latest_run(again):
    def run(cluster, code, file, **more):
        nodes = {"DAG_NodesTotal": 3, "DAG_NodesDone": 1 if code else 3, "DAG_NodesFailed": code}
        own = ended(cluster, [code], JobBatchName="x", **{dags.DAG_FILE: file}, **nodes, **more)
        return own + ended(cluster + 1, [code], DAGManJobId=cluster, DAGNodeName="a")

    runs = run(1, 1, "/one.dag"), run(3, 0, "/one.dag", **again)
    (batch,) = batches_of(*runs).values()
    assert batch.counts == {"succeeded": 3} and not batch.has_failures
    assert +count_jobs([batch]) == {"finished": 4}
    (batch,) = batches_of(*runs, run(5, 1, "/other.dag"), run(7, 0, "/third.dag")).values()
    assert batch.counts == {"succeeded": 7, "failed": 1, "futile": 1} and count_jobs([batch])["failed"] == 2


def test_reruns_of_jobs_that_the_history_has_forgotten_count_once():
    reruns = [ended(cluster, [3 - cluster], RerunOf="1.1", RerunOfCluster=1) for cluster in (2, 3)]
    assert batches_of(ended(1, [0], TotalSubmitProcs=2), *reruns)["ann", "ID: 1"].counts == {"succeeded": 2}
    assert [batch.counts for batch in batches_of(*reruns).values()] == [{"succeeded": 1}]


def test_no_batch_takes_the_jobs_of_another_name():
    mixed = ended(1, [0, 1], JobBatchName="a")
    mixed[1]["JobBatchName"] = "b"
    long = [ended(n, [0], JobBatchName=f"{'é' * 1000}{n}{'é' * 1000}") for n in (2, 3)]
    first, *others = batches_of(mixed, *long).values()
    assert (first.name, first.job_names) == ("ID: 1", {"a", "b"})
    assert [len(batch.name) < 200 for batch in others] == [True, True]


def test_a_report_says_how_many_of_the_jobs_that_were_counted_are_forgotten(monkeypatch):
    kept = ended(2, [0], JobBatchName="x")

    async def latest_jobs(*_):
        return kept, 0

    monkeypatch.setattr(reports, "latest_jobs", latest_jobs)
    (batch,) = batches_of(ended(1, [0, 1], JobBatchName="x"), kept).values()
    assert reports.report_of(pool_with(kept, monkeypatch), batch)["forgotten"] == 2


def test_a_job_that_never_started_names_no_error_file(monkeypatch):
    (job,) = ended(1, [0], JobStatus=3, RemovedByPolicy=True, Iwd="/work", Err="err", Cmd="/bin/true")

    async def find_job(*_):
        return job

    monkeypatch.setattr(jobs, "find_job", find_job)
    for job["NumJobStarts"], file in ((0, None), (1, "/work/err")):
        assert jobs.particulars(SimpleNamespace(_node=None), JobId(1, 0))["facts"].get("Error file") == file


def test_jobs_that_the_history_has_forgotten_or_a_person_removed_are_no_successes():
    (batch,) = batches_of(ended(1, [0, 0], TotalSubmitProcs=3, JobStatus=3)).values()
    assert batch.counts == {"removed": 2, "unknown": 1} and not batch.has_failures


@pytest.mark.parametrize("only_failed", [False, True])
def test_the_pages_of_ended_jobs_have_each_once(only_failed, monkeypatch):
    ads = [
        ended(cluster, [proc % 2 for proc in range(size)]) for cluster, size in ((3, 130), (2, 1), (1, 70))
    ]
    every = [ad for some in ads for ad in some]
    pool = pool_with(every, monkeypatch)
    batches = list(batches_of(*ads).values())
    pages = [jobs.ended_page(pool, batches, first, only_failed=only_failed) for first in range(0, 250, 50)]
    wanted = [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in every if ad["ExitCode"] or not only_failed]
    assert [row["id"] for page in pages for row in page["jobs"]] == wanted


def test_the_report_of_a_large_batch_has_its_failures_and_some_other_jobs(monkeypatch):
    monkeypatch.setattr(reports, "_MOST_JOBS", 20)
    ads = ended(1, [3 * (proc == 77) for proc in range(100)])
    report = reports.report_of(pool_with(ads, monkeypatch), batches_of(ads)["ann", "ID: 1"])
    assert report["sample"] == 11 and [each["ids"] for each in report["failures"]] == [["1.77"]]
