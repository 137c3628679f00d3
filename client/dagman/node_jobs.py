"""The jobs of a DAG's nodes: submitting each try once, and hearing how it ends."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...classad import ClassAd, Expr, dags
from ...classad.vocabulary import JobId, JobStatus
from ...classad.wire import from_listing
from ...config.dag import Dag, DagNode
from ...config.submit import Submission
from ...protocol.commands.dags import REMOVED, FollowDag, NodeJob
from ...protocol.commands.queue import (
    ActOnJobs,
    JobAction,
    QueryHistory,
    QueryJobs,
    ReserveCluster,
    Selection,
    SubmitJobs,
)
from ...protocol.commands.spool import FETCHED, SPOOL_NAME, SUBMIT_IWD
from ...protocol.errors import Cause, Refused
from ...protocol.formats.file_notes import FILES_RENAMED
from ...protocol.rpc.connection import Connection, Outgoing
from ...protocol.transfer.earlier_errors import keep_error_file
from ...protocol.wire.codec import decode
from .._dag.records import log_path
from .._display.job_columns import job_id
from .._jobs.report import error_file
from .._jobs.submit import add_umask, batches, check_submission, needs_python, separate_output_names
from .throttle import Throttle

if TYPE_CHECKING:
    from .detached_nodes import DetachedNodes
    from .node_environments import NodeEnvironments

_FETCH_PAUSE_S = 5.0
_WAITING = (JobStatus.IDLE, JobStatus.HELD)
_NEWS_ATTRIBUTES = [
    *("ClusterId", "ProcId", "TotalSubmitProcs", "JobStatus", dags.NODE_NAME, dags.NODE_RETRY),
    *("CompletionDate", "ExitBySignal", "ExitCode", "ExitSignal", SPOOL_NAME, FETCHED),
]
_FILE_ATTRIBUTES = ["ClusterId", "ProcId", "Iwd", SUBMIT_IWD, "Err", dags.DAG_FILE]


@dataclass
class Try:
    node: DagNode
    cluster: int
    size: int
    statuses: dict[int, int] = field(default_factory=dict)  # Of the jobs that are not over, by ProcId.
    codes: dict[int, int] = field(default_factory=dict)  # Of the others, in the order of their ends.
    failures: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class NodeJobs:
    def __init__(
        self,
        schedd: Connection,
        dag: Dag,
        cluster: int,
        throttle: Throttle,
        detached: "DetachedNodes | None" = None,
    ) -> None:
        self.tries: dict[tuple[str, int], Try] = {}
        self.statuses = Counter[int]()  # Without the services' jobs.
        self.on_hold: Callable[[DagNode, int], None] = lambda node, retry: None
        self.log = logging.getLogger("dagman")
        self.dag_is_held = asyncio.Event()  # Only a detached manager is told.
        self.is_removed = False
        self.on_removal: Callable[[], None] = lambda: None
        self.on_news: Callable[[], None] = lambda: None
        self._schedd, self._dag, self._cluster, self._throttle = schedd, dag, cluster, throttle
        self._turns: dict[DagNode, asyncio.Future[None]] = {}
        self._in_flight: set[asyncio.Task[Try]] = set()
        self._is_admission_due = False
        self._detached, self._spools = detached, bool(detached and detached.spools)
        self._unfetched: dict[JobId, NodeJob] = {}  # Their ends count once their outputs are here.
        self._has_unfetched = asyncio.Event()

    async def follow(self, *, recovers: bool) -> Coroutine[Any, Any, None]:
        """Learns what is there. Gives what keeps that up to date."""
        call = self._schedd.open(FollowDag(self._cluster))
        queued = set()
        while item := await call.receive():
            queued.update(self._hear_all(item))
        if recovers:
            await self._search_history(queued)
        return self._keep_hearing(call)

    async def keep_fetching(self) -> None:
        """Brings spooled jobs' outputs here as they finish."""
        while True:
            await self._has_unfetched.wait()
            self._has_unfetched.clear()
            assert self._detached
            finished = dict(self._unfetched)
            waiting, lost = await self._detached.fetch(finished)
            for job, news in finished.items():
                if job not in waiting:
                    del self._unfetched[job]
                    self._hear(replace(news, code=REMOVED) if job in lost else news, is_final=True)
            self._admit_soon()
            self.on_news()
            if waiting:
                asyncio.get_running_loop().call_later(_FETCH_PAUSE_S, self._has_unfetched.set)

    async def submit(self, node: DagNode, retry: int, expand: Callable[[int, str], Submission]) -> Try:
        """When it is its turn. Raises SourceError or Refused."""
        if node.is_service:
            self._throttle.in_flight += 1
        else:
            self._turns[node] = asyncio.get_running_loop().create_future()
            self._throttle.offer(node)
            self._admit_soon()
            await self._turns[node]
        self._in_flight.add(task := asyncio.create_task(self._send(node, retry, expand)))
        task.add_done_callback(self._in_flight.discard)
        return await asyncio.shield(task)  # So that `remove_all` can tell when nothing more will arrive.

    async def outcome(self, tried: Try, most_failures: int, *, removes_siblings: bool) -> list[int]:
        """Each job's exit code by ProcId, and last the result: 0, or the code of the first job to fail."""
        while len(tried.codes) < tried.size:
            if removes_siblings and tried.failures > most_failures:
                name, removes_siblings = tried.node.name, False
                reason = (
                    f"another job of node {name} failed. `TOLERANCE {name} 0 WAIT` lets the others finish"
                )
                await self._remove([tried.cluster], reason)
                continue
            tried.changed.clear()
            await tried.changed.wait()
        return [
            *(code for _, code in sorted(tried.codes.items())),
            next(filter(None, tried.codes.values())) if tried.failures > most_failures else 0,
        ]

    async def error_files(self, jobs: list[JobId]) -> dict[JobId, str]:
        """Of those that are in the queue or the history. That of a sub-DAG is its .dagman.out."""
        return {
            job_id(ad): log_path(ad[dags.DAG_FILE]) if dags.DAG_FILE in ad else error_file(ad)
            for ad in await self._find(Selection(jobs), _FILE_ATTRIBUTES)
        }

    async def keep_error_files(self, jobs: list[JobId]) -> None:
        """A retry or a rescue would write over them. One that cannot be copied does not stop the DAG."""
        names = None if self._detached else [*_FILE_ATTRIBUTES, "NumJobStarts"]
        for ad in await self._find(Selection(jobs), names):
            if self._detached and not self._detached.wrote_paths_of(ad):
                continue
            if ad.get("NumJobStarts") and dags.DAG_FILE not in ad and (path := error_file(ad)):
                with suppress(OSError):
                    await asyncio.to_thread(keep_error_file, path, ad)

    async def has_name_clashes(self, cluster: int) -> bool:
        """Whether its jobs may return files of one name, which a job of another cluster would replace.

        Nothing says what a sandboxed job that lists no outputs would have returned, had it succeeded.
        """
        is_unlisted = "NumInputTransferStarts > 0 && TransferOutput is undefined"
        may_clash = Expr.parse(f"{FILES_RENAMED} isnt undefined || ({is_unlisted})")
        return bool(await self._find(Selection(clusters=[cluster], constraint=may_clash), ["ProcId"], 1))

    async def remove_all(self, reason: str) -> None:
        """But FINAL's. Returns when they have stopped."""
        self._throttle.clear()
        await self.remove_those(lambda node: node is not self._dag.final, reason)
        self._throttle.in_flight = self._throttle.queued = 0

    async def remove_those(self, is_chosen: Callable[[DagNode], bool], reason: str) -> None:
        """Removes those nodes' jobs, with any that are being submitted. Returns when they have stopped."""
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        live = [each for each in self.tries.values() if each.statuses and is_chosen(each.node)]
        if live:
            await self._remove([each.cluster for each in live], reason)
        for each in live:
            while each.statuses:
                each.changed.clear()
                await each.changed.wait()

    def succeeded(self) -> list[DagNode]:
        """The nodes that have nothing left to do, whether or not anyone has waited for their jobs."""
        return [
            each.node
            for each in self.tries.values()
            if not each.statuses and not any(each.codes.values()) and _ends_with_jobs(each.node, self._dag)
        ]

    def letters(self) -> dict[str, str]:
        letters = {}
        for each in self.tries.values():
            if statuses := set(each.statuses.values()) - {JobStatus.IDLE}:
                letters[each.node.name] = "h" if JobStatus.HELD in statuses else "r"
        return letters

    @cached_property
    def _environments(self) -> "NodeEnvironments":
        from .node_environments import NodeEnvironments  # It is slow to import.

        return NodeEnvironments(self._schedd)

    async def _send(self, node: DagNode, retry: int, expand: Callable[[int, str], Submission]) -> Try:
        try:
            reserved = await self._schedd.call(ReserveCluster(), None)
            check_submission(submission := expand(reserved.cluster, reserved.owner))
            add_umask(submission)
            separate_output_names(submission)
            if needs_python(submission, reserved):
                known = len(submission.warnings)
                await self._environments.provide(submission)
                for warning in submission.warnings[known:]:
                    self.log.warning("%s", warning)
            try:
                count = await self._queue(reserved.cluster, submission)
            except Refused as error:
                # As its disk fills up, the schedd answers so for jobs that it has taken, and will save later.
                if error.cause is not Cause.UNAVAILABLE or not (count := await self._size(reserved.cluster)):
                    raise
            return self._meet(node, retry, reserved.cluster, count)
        finally:
            self._throttle.in_flight -= 1
            self._throttle.count(node, -1)  # Its jobs count it from when they are first heard of.
            self._admit_soon()

    async def _queue(self, cluster: int, submission: Submission) -> int:
        """Gives the number of jobs."""
        if self._detached:
            return await self._detached.send(self._schedd, cluster, submission)
        with self._schedd.open(SubmitJobs(cluster, submission.cluster_ad)) as call:
            for batch in batches(submission.jobs):
                await call.send(batch)
            call.end()
            return (await call.reply()).count

    async def _find(
        self, selection: Selection, names: list[str] | None, limit: int | None = None
    ) -> list[ClassAd]:
        ads: list[ClassAd] = []
        for query in (QueryJobs, QueryHistory):  # In this order, as a job may leave the queue meanwhile.
            with self._schedd.open(query(selection, names, limit)) as call:
                ads += [ad async for item in call for ad in from_listing(item)]
        return ads

    async def _size(self, cluster: int) -> int:
        """0 if it is not in the queue."""
        with self._schedd.open(QueryJobs(Selection(clusters=[cluster]), _NEWS_ATTRIBUTES, 1)) as call:
            ads = [ad async for item in call for ad in from_listing(item)]
        return NodeJob.of(ads[0], is_over=False).siblings if ads else 0

    def _meet(self, node: DagNode, retry: int, cluster: int, size: int) -> Try:
        if (node.name, retry) not in self.tries:
            self.tries[node.name, retry] = tried = Try(node, cluster, size)
            self._throttle.count(node, +1)
            for proc in range(size):
                self._set_status(tried, proc, JobStatus.IDLE)
        return self.tries[node.name, retry]

    def _set_status(self, tried: Try, proc: int, status: int | None) -> None:
        weight = int(not tried.node.is_service)
        if proc in tried.statuses:
            self.statuses[tried.statuses.pop(proc)] -= weight
        if status:
            tried.statuses[proc] = status
            self.statuses[status] += weight
        elif not tried.statuses:
            self._throttle.count(tried.node, -1)
        self._throttle.idle = sum(self.statuses[each] for each in _WAITING)

    def _hear_all(self, item: list[object]) -> list[JobId]:
        heard = [decode(NodeJob, fields) for fields in item]
        for news in heard:
            self._hear(news)
        self._admit_soon()
        self.on_news()
        return [news.job for news in heard]

    def _hear(self, news: NodeJob, *, is_final: bool = False) -> None:
        """With `is_final`, a job that is over has nothing left to fetch."""
        self.log.debug("Job %s has the status %s and the code %s", news.job, news.status, news.code)
        if news.job.cluster == self._cluster:
            if news.status == JobStatus.HELD:
                self.dag_is_held.set()
            elif not self.is_removed:
                self.is_removed = True
                self.on_removal()
            return
        if not (node := self._dag.find(news.node)):
            return
        tried, proc = self._meet(node, news.retry, news.job.cluster, news.siblings), news.job.proc
        if tried.cluster != news.job.cluster or proc not in tried.statuses:
            return
        if self._spools and news.code is not None and not is_final:
            self._unfetched.setdefault(news.job, news)
            self._has_unfetched.set()
            return
        if news.status == JobStatus.HELD != tried.statuses[proc]:
            self.on_hold(node, news.retry)
        self._set_status(tried, proc, news.status if news.code is None else None)
        if news.code is not None:
            tried.codes[proc] = news.code
            tried.failures += bool(news.code)
        tried.changed.set()

    async def _search_history(self, queued: set[JobId]) -> None:
        for news in await _past_jobs(self._schedd, self._cluster):
            self._hear(news, is_final=True)
        # The history may have forgotten some of a node's jobs.
        for (name, retry), tried in self.tries.items():
            for job in [JobId(tried.cluster, proc) for proc in tried.statuses]:
                if job not in queued:
                    self._hear(
                        NodeJob(job, name, retry, tried.size, JobStatus.REMOVED, REMOVED), is_final=True
                    )

    async def _keep_hearing(self, call: Outgoing[Any]) -> None:
        with call:
            async for item in call:
                self._hear_all(item)

    async def _remove(self, clusters: list[int], reason: str) -> None:
        # To remove a spooled job that has finished would delete its outputs.
        unfinished = Expr.parse(f"JobStatus != {JobStatus.COMPLETED}") if self._spools else None
        selection = Selection(clusters=clusters, constraint=unfinished)
        with self._schedd.open(ActOnJobs(JobAction.REMOVE, selection, reason)) as call:
            async for _ in call:
                pass

    def _admit_soon(self) -> None:
        """Not at once, so that the nodes that become ready together compete by priority."""
        if not self._is_admission_due:
            self._is_admission_due = True
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        self._is_admission_due = False
        while node := self._throttle.take():
            if not (turn := self._turns.pop(node)).done():
                turn.set_result(None)


async def succeeded_under(schedd: Connection, dag: Dag, cluster: int) -> set[str]:
    """The nodes that an earlier job of this DAG saw through, or would have if it had been running."""
    good = [job for job in await _past_jobs(schedd, cluster) if job.code == 0 and job.node in dag.nodes]
    counts = Counter(each.job.cluster for each in good)
    return {
        each.node
        for each in good
        if counts[each.job.cluster] == each.siblings and _ends_with_jobs(dag.nodes[each.node], dag)
    }


def _ends_with_jobs(node: DagNode, dag: Dag) -> bool:
    return "POST" not in node.scripts and node is not dag.final


async def _past_jobs(schedd: Connection, cluster: int) -> list[NodeJob]:
    """In the order of their ends."""
    ours = Selection(constraint=Expr.parse(f"{dags.PARENT_JOB} =?= {cluster}"), mine=True)
    with schedd.open(QueryHistory(ours, _NEWS_ATTRIBUTES)) as call:
        jobs = [_past_job(ad) async for item in call for ad in from_listing(item)]
        await call.reply()
    return jobs[::-1]


def _past_job(ad: ClassAd) -> NodeJob:
    """A spooled job that left the queue unfetched has lost its outputs, so it counts as removed."""
    job = NodeJob.of(ad, is_over=True)
    return replace(job, code=REMOVED) if SPOOL_NAME in ad and FETCHED not in ad else job
