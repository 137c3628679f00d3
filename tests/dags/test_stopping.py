"""Moments that a real pool seldom hits, with the schedd's part played by the test."""

import asyncio
import contextlib
import logging
from pathlib import Path
from types import SimpleNamespace

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.client._dag.options import Settings
from pycondor.client._dag.records import Done, begin_progress, read_rescue
from pycondor.client.dagman import workflow
from pycondor.client.dagman.node_jobs import NodeJobs
from pycondor.client.dagman.throttle import Throttle
from pycondor.config.dag import read_dag
from pycondor.protocol.commands.dags import REMOVED, NodeJob
from pycondor.protocol.commands.queue import QueryJobs, SubmitJobs
from pycondor.protocol.errors import Cause, Refused
from pycondor.protocol.wire.codec import encode
from pycondor.protocol.wire.frames import pack, unpack

DAG = 1


SETTINGS = Settings(0, 0, 0, 0, False, False, tolerated_jobs=0, removes_siblings=True)


class Schedd:
    """`refusals` says, for each of the first submits, whether it is taken although it is refused."""

    def __init__(self, *refusals):
        self.queued, self._refusals, self._last = {}, list(refusals), DAG

    async def call(self, request, timeout_s):
        self._last += 1
        return SimpleNamespace(cluster=self._last, owner="ann")

    @contextlib.contextmanager
    def open(self, request):
        self._request = request
        yield self

    async def send(self, batch):
        pass

    def end(self):
        pass

    async def reply(self):
        assert isinstance(self._request, SubmitJobs)
        if not self._refusals or self._refusals[0]:
            self.queued[self._request.cluster] = self._request.ad["Node"]
        if self._refusals:
            del self._refusals[0]
            raise Refused(Cause.UNAVAILABLE, "the disk is full")
        return SimpleNamespace(count=1)

    async def __aiter__(self):
        if isinstance(self._request, QueryJobs) and self.queued.keys() & self._request.selection.clusters:
            yield [{"TotalSubmitProcs": 1}]


def expand(node, *_):
    return SimpleNamespace(cluster_ad=ClassAd({"Node": node.name}), jobs=[ClassAd()])


def run(text, schedd, news):
    """`news` is heard, all at once, when every node is in the queue."""
    Path("t.dag").write_text(text)
    dag = read_dag("t.dag", ".")

    async def play():
        jobs, ads = NodeJobs(schedd, dag, DAG, Throttle(0, 0, {})), SimpleNamespace(expand=expand)
        progress, log = begin_progress("t.dag", "job", Done(set(), {})), logging.getLogger("dag")
        flow = workflow.Workflow(dag, "t.dag", progress, jobs, ads, None, log, SETTINGS)
        running = asyncio.create_task(flow.run())
        while len(jobs.tries) < len(dag.nodes) and not running.done():
            await asyncio.sleep(0)
        clusters = {name: cluster for cluster, name in schedd.queued.items()}
        ends = [
            NodeJob(JobId(clusters.get(name, DAG), 0), name, 0, 1, JobStatus.COMPLETED, code)
            for name, code in news.items()
        ]
        jobs._hear_all(unpack(pack(list(map(encode, ends)))))
        return await running

    return dag, asyncio.run(asyncio.wait_for(play(), 10))


def test_a_submit_that_is_taken_but_not_yet_saved_is_not_repeated(monkeypatch):
    monkeypatch.setattr(workflow, "_REFUSAL_PAUSE_S", 0)
    _, code = run("JOB A a.sub", schedd := Schedd(False, True), {"A": 0})
    assert code == 0 and list(schedd.queued.values()) == ["A"]


def test_a_node_that_ends_as_its_dag_is_removed_is_in_the_rescue_file():
    text = "JOB A a.sub\nJOB B a.sub\nJOB C a.sub\nSCRIPT POST C check"
    dag, code = run(text, Schedd(), {"the DAG": REMOVED, "A": 0, "B": REMOVED, "C": 0})
    assert code == 2 and read_rescue("t.dag.rescue001", dag).nodes == {"A"}
