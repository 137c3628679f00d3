"""One DAG from its first node to its last.

Each step's result is written down before the next begins. After a crash the same code runs from the start,
takes those results in place of the steps, and finds its jobs in the queue or the history.
"""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...classad.vocabulary import JobId
from ...config.dag import Dag, DagNode
from ...config.dag.model import Tolerance
from ...config.errors import SourceError
from ...protocol.commands.dags import NOT_RUN, NOT_SUBMITTED, REMOVED
from ...protocol.errors import Cause, Refused
from ...protocol.formats.dag_progress import DagProgress, DoneJobs
from .._dag.failures import MOST_FAILURES, DagFailure, failure_line
from .._dag.options import Settings
from .._dag.records import Done, log_path, note_progress, save_path, write_rescue, write_save_point
from .done_jobs import Plans
from .node_ads import NodeAds
from .node_jobs import NodeJobs
from .node_states import DagStatus, NodeState, NodeStates
from .scripts import Scripts

_REFUSAL_PAUSE_S = 10.0


class _Result(NamedTuple):
    """How one try of a node ended."""

    step: str  # The last that it took: PRE, JOB or POST.
    code: int
    cluster: int = 0
    job_codes: Sequence[int] = ()  # By ProcId.


class _Jobs(NamedTuple):
    """The jobs of one try of a node."""

    retry: int
    cluster: int
    codes: list[int | None]  # By ProcId. None if it has not ended.


class Workflow:
    def __init__(
        self,
        dag: Dag,
        path: str,
        progress: DagProgress,
        jobs: NodeJobs,
        ads: NodeAds,
        scripts: Scripts,
        log: logging.Logger,
        settings: Settings,
        log_file: str = "",
    ) -> None:
        self.node_states, self.changed = NodeStates(dag, progress.done), asyncio.Event()
        self._dag, self._path, self._progress, self._log = dag, path, progress, log
        self._jobs, self._ads, self._scripts, self._settings = jobs, ads, scripts, settings
        self._log_file = log_file or log_path(path)
        self._services: list[asyncio.Task[None]] = []
        self._plans = Plans(path, progress, log)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._hold_scripts: set[asyncio.Task[Any]] = set()
        self._settled = asyncio.Event()
        self._failure: BaseException | None = None
        self._last_refusal = ""
        jobs.on_hold, jobs.on_news = self._held, self.changed.set
        if "aborted" in progress.facts:
            self.node_states.status = DagStatus.ABORTED
        jobs.on_removal = self._removed
        if jobs.is_removed:
            self._removed()

    def _removed(self) -> None:
        self._log.info("The DAG has been removed")
        self.node_states.status = DagStatus.REMOVED
        self._halt()

    async def run(self) -> int:
        """Gives the DAG's exit code."""
        node_states, facts = self.node_states, self._progress.facts
        if node_states.status < DagStatus.ABORTED:
            services = [] if "over" in facts else self._dag.services.values()
            self._services = [asyncio.create_task(self._run_service(node)) for node in services]
            self._begin(node_states.first_nodes())
        await self._all_ended()
        if node_states.status >= DagStatus.ABORTED:
            await self._jobs.remove_all(f"its DAG was {node_states.status.name.lower()}")
            for node in self._jobs.succeeded():  # Their jobs ended just before the DAG did.
                node_states.enter(node, NodeState.DONE)
            for node in self._dag.nodes.values():
                if (
                    node_states.states[node] not in (NodeState.DONE, NodeState.FAILED)
                    and node is not self._dag.final
                ):
                    node_states.enter(node, NodeState.FUTILE)
        code = (
            2
            if node_states.status is DagStatus.REMOVED
            else facts.get("aborted", int(node_states.status is not DagStatus.OK))
        )
        if final := self._dag.final:
            succeeded = await self._run_final(final)
            code = 2 if node_states.status is DagStatus.REMOVED else int(not succeeded)
        await self._end_services()
        if code and "over" not in facts:
            failed, total = node_states.names(NodeState.FAILED), len(self._dag.nodes)
            path = write_rescue(self._path, await self._done(), failed, total, node_states.failures())
            self._log.info("Wrote %s. Submit the DAG again to run what is not done", path)
        self._note_fact("over", code)
        return code

    async def _done(self) -> Done:
        """What the rescue file is to record."""
        done, last_tries = Done(set(), {}), self._last_tries()
        for name, node in self._dag.nodes.items():
            if node is self._dag.final:
                continue
            if self.node_states.states[node] is NodeState.DONE:
                done.nodes.add(name)
            elif jobs := await self._done_jobs(node, last_tries.get(name)):
                done.jobs[name] = jobs
        return done

    def _last_tries(self) -> dict[str, _Jobs]:
        """Of each node that has had jobs. The progress file has those that the history may have forgotten."""
        tries = {
            (name, retry): _Jobs(retry, tried.cluster, list(map(tried.codes.get, range(tried.size))))
            for (name, retry), tried in self._jobs.tries.items()
        }
        for (name, retry, step), result in self._progress.steps.items():
            if step == "JOB" and result[0]:
                tries[name, retry] = _Jobs(retry, result[0], result[1:-1])
        return {name: tries[name, retry] for name, retry in sorted(tries)}

    async def _done_jobs(self, node: DagNode, last: _Jobs | None) -> DoneJobs | None:
        """The node's jobs that succeeded in its last try, or in earlier runs of the DAG."""
        if not last:
            return self._progress.done_jobs.get(node.name)
        retry, cluster, codes = last
        jobs = plan.done_jobs(codes) if (plan := self._plans.of(node, retry)) else None
        return jobs if jobs and not await self._jobs.has_name_clashes(cluster) else None

    async def _run_service(self, node: DagNode) -> None:
        """However it ends, the DAG goes on."""
        for retry in range(node.retries + 1):
            result = await self._try(node, retry)
            if result.code:
                self._log.warning("%s", failure_line((await self._failures(node, result))[0]))
            if not result.code or result.code == node.unless_exit:
                return

    async def _end_services(self) -> None:
        for task in self._services:
            task.cancel()
        await asyncio.gather(*self._services, return_exceptions=True)
        await self._jobs.remove_those(lambda node: node.is_service, "its DAG has ended")

    async def _save_point(self, node: DagNode) -> int:
        """Writes which nodes are done as this one begins. Gives 0. A fault does not stop the DAG."""
        name = node.save_file or f"{node.name}-{os.path.basename(self._path)}.save"
        path = save_path(self._path, self._ads.dag_job["Iwd"], name)
        try:
            write_save_point(path, self.node_states.names(NodeState.DONE))
        except OSError as error:
            self._log.warning("Cannot write %s: %s", path, error.strerror)
        return 0

    async def _run_final(self, node: DagNode) -> bool:
        result = await self._try(node, 0)
        if result.code:
            self._fail(node, await self._failures(node, result))
        else:
            self.node_states.succeed(node)
        return not result.code

    def _begin(self, nodes: list[DagNode]) -> None:
        for node in nodes:
            self._tasks.add(task := asyncio.create_task(self._run_node(node)))
            task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            self._failure = self._failure or task.exception()
        if self._failure or not self._tasks:
            self._settled.set()

    async def _all_ended(self) -> None:
        if self._tasks:
            await self._settled.wait()
        if self._failure:
            raise self._failure

    def _halt(self) -> None:
        for task in {*self._tasks, *self._services} - {asyncio.current_task()}:
            task.cancel()

    async def _run_node(self, node: DagNode) -> None:
        for retry in range(node.retries + 1):
            result = await self._try(node, retry)
            code = result.code
            is_abort = node.abort_on is not None and code == node.abort_on[0]
            if not code or is_abort or code == node.unless_exit or retry == node.retries:
                break
            self._log.info("%s", failure_line((await self._failures(node, result))[0]))
            self._log.info(
                "Node %s failed with %d; retry %d of %d follows", node.name, code, retry + 1, node.retries
            )
        if code:
            self._fail(node, await self._failures(node, result))
        else:
            self._log.info("Node %s is done", node.name)
            note_progress(self._path, "done", node.name, is_urgent=False)
            self._begin(self.node_states.succeed(node))
        if is_abort and node.abort_on:
            self._log.error("The DAG is aborted, as node %s ended with %d", node.name, code)
            self._note_fact("aborted", node.abort_on[1])
            self.node_states.status = DagStatus.ABORTED
            self._halt()
        self.changed.set()

    def _fail(self, node: DagNode, failures: list[DagFailure]) -> None:
        self._log.error("Node %s failed with %d", node.name, failures[0].code)
        for failure in failures:
            self._log.error("%s", failure_line(failure))
        self.node_states.fail(node, failures)

    async def _failures(self, node: DagNode, result: _Result) -> list[DagFailure]:
        """What went wrong in a failed try. The first is what decided its result."""
        step, code, cluster, job_codes = result
        failures, log = [], self._log_file
        if step != "JOB":
            failures.append(
                DagFailure(node.name, step, "", code, self._scripts.error_file(node, step) or log)
            )
        if NOT_SUBMITTED in job_codes:
            return [*failures, DagFailure(node.name, "SUBMIT", "", NOT_SUBMITTED, log)]
        failed = {JobId(cluster, proc): each for proc, each in enumerate(job_codes) if each and cluster}
        if step != "JOB" or code != REMOVED:  # A job that was removed for another's failure is not the cause.
            failed = {job: each for job, each in failed.items() if each != REMOVED} or failed
        jobs = sorted(failed, key=lambda job: failed[job] != code)[:MOST_FAILURES]
        paths = await self._jobs.error_files(jobs) if jobs else {}
        return failures + [
            DagFailure(node.name, "JOB", str(job), failed[job], paths.get(job, "")) for job in jobs
        ]

    async def _try(self, node: DagNode, retry: int) -> _Result:
        before, cluster, codes = None, 0, [NOT_RUN]
        if retry:
            self.node_states.retries[node] = retry
        elif node.save_file is not None:
            await self._step(node, retry, "SAVE", self._save_point(node))
        if "PRE" in node.scripts:
            before = await self._script(node, retry, "PRE", {})
            if before == node.pre_skip:
                return _Result("PRE", 0)
            is_abort = node.abort_on and before == node.abort_on[0] and before
            if before and (is_abort or not self._settings.always_run_post or "POST" not in node.scripts):
                return _Result("PRE", before)
        if not before:
            cluster, *codes = await self._step(node, retry, "JOB", self._run_jobs(node, retry))
        *job_codes, code = codes
        if "POST" not in node.scripts:
            return _Result("JOB", code, cluster, job_codes or codes)
        macros = _post_macros(before, cluster, job_codes, code)
        if cluster and (plan := self._plans.of(node, retry)):  # The script sees the jobs left out too.
            macros = _post_macros(
                before, plan.cluster, [each or 0 for each in plan.all_codes(job_codes)], code
            )
        return _Result("POST", await self._script(node, retry, "POST", macros), cluster, job_codes or codes)

    async def _script(self, node: DagNode, retry: int, kind: str, macros: dict[str, object]) -> int:
        self.node_states.enter(node, NodeState.PRERUN if kind == "PRE" else NodeState.POSTRUN)
        running = self._scripts.run(node, kind, self._macros(node, retry) | macros)
        return int(await self._step(node, retry, kind, running))

    async def _step(self, node: DagNode, retry: int, step: str, work: Coroutine[Any, Any, Any]) -> Any:
        self.changed.set()
        if (node.name, retry, step) in self._progress.steps:
            work.close()
            return self._progress.steps[node.name, retry, step]
        result = await work
        note_progress(self._path, node.name, retry, step, result, is_urgent=step != "JOB" or not result[0])
        return result

    async def _run_jobs(self, node: DagNode, retry: int) -> list[int]:
        """Gives their cluster, and then their outcome."""
        self.node_states.enter(node, NodeState.READY)
        while not node.is_noop and not (tried := self._jobs.tries.get((node.name, retry))):
            macros = {
                "DAG_STATUS": int(self.node_states.status),
                "FAILED_COUNT": self.node_states.counts[NodeState.FAILED],
            }
            expand = partial(self._ads.expand, node, retry, macros)
            try:
                await self._jobs.submit(node, retry, partial(self._plans.submission, node, retry, expand))
            except (SourceError, Refused) as error:
                if not isinstance(error, Refused) or error.cause is not Cause.UNAVAILABLE:
                    self._log.error("Node %s cannot be submitted: %s", node.name, error)
                    return [0, NOT_SUBMITTED]
                if str(error) != self._last_refusal:  # A full queue refuses node after node, for days.
                    self._log.warning("Node %s cannot be submitted yet: %s", node.name, error)
                self._last_refusal = str(error)
                await asyncio.sleep(_REFUSAL_PAUSE_S)
        if node.is_noop or not tried:
            return [0, 0]
        self._log.info("Node %s is cluster %d", node.name, tried.cluster)
        self.node_states.enter(node, NodeState.QUEUED)
        self.changed.set()
        tolerance = node.tolerance or Tolerance(self._settings.tolerated_jobs)
        most = tolerance.most_failures(plan.size if (plan := self._plans.of(node, retry)) else tried.size)
        removes = tolerance.removes_siblings
        codes = await self._jobs.outcome(
            tried, most, removes_siblings=self._settings.removes_siblings if removes is None else removes
        )
        failed = [
            JobId(tried.cluster, proc) for proc, code in tried.codes.items() if code not in (0, REMOVED)
        ]
        if failed and (codes[-1] or "POST" in node.scripts):
            await self._jobs.keep_error_files(failed)
        if tried.failures and not codes[-1]:
            self._log.warning("Node %s tolerates its %d failed job(s)", node.name, tried.failures)
            for failure in await self._failures(node, _Result("JOB", 0, tried.cluster, codes[:-1])):
                self._log.warning("%s", failure_line(failure))
        return [tried.cluster, *codes]

    def _held(self, node: DagNode, retry: int) -> None:
        self._log.warning("A job of node %s is held; `pycondor q -hold` says why", node.name)
        if "HOLD" in node.scripts:
            self._hold_scripts.add(
                task := asyncio.create_task(self._scripts.run(node, "HOLD", self._macros(node, retry)))
            )
            task.add_done_callback(self._hold_scripts.remove)

    def _macros(self, node: DagNode, retry: int) -> dict[str, object]:
        states = (NodeState.QUEUED, NodeState.DONE, NodeState.FAILED, NodeState.FUTILE)
        return {
            **{f"{state.name}_COUNT": self.node_states.counts[state] for state in states},
            "JOB": node.name,
            "NODE": node.name,
            "RETRY": retry,
            "MAX_RETRIES": node.retries,
            "NODE_COUNT": len(self._dag.nodes),
            "DAGID": self._ads.dag_job["ClusterId"],
            "DAG_STATUS": int(self.node_states.status),
        }

    def _note_fact(self, name: str, code: int) -> None:
        self._progress.facts[name] = code
        note_progress(self._path, name, code)


def _post_macros(before: int | None, cluster: int, codes: list[int], first_failure: int) -> dict[str, object]:
    counts = sorted(Counter(code for code in codes if code != REMOVED).items())
    return {
        "PRE_SCRIPT_RETURN": -1 if before is None else before,
        "CLUSTERID": cluster or -1,
        "JOBID": f"{cluster or -1}.{len(codes) - 1}",
        "JOB_COUNT": len(codes),
        "JOB_ABORT_COUNT": codes.count(REMOVED),
        "SUCCESS": not first_failure,
        "RETURN": first_failure,
        "EXIT_CODES": ",".join(str(code) for code, _ in counts),
        "EXIT_CODE_LIST": ",".join("" if code == REMOVED else str(code) for code in codes),
        "EXIT_CODE_COUNTS": ",".join(f"{code}:{count}" for code, count in counts),
    }
