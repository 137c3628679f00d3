"""Running a DAG from where its progress file has it. `as_job.py` and `detached.py` are the processes."""

import asyncio
import contextlib
import json
import logging
import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from ...classad import ClassAd, dags
from ...classad.vocabulary import JobId, JobStatus
from ...classad.wire import from_listing
from ...config import load_config
from ...config.dag import Dag
from ...config.errors import SourceError, SubmitError
from ...config.job_text import job_environment
from ...protocol.commands.queue import ActOnJobs, EditJobs, JobAction, QueryHistory, QueryJobs, Selection
from ...protocol.errors import Refused
from ...protocol.formats.dag_progress import DagProgress, read_progress
from ...protocol.host import own_account
from ...protocol.rpc.connection import Connection
from ...protocol.wire.command import Command, Reply
from .._dag import submit_file
from .._dag.launching import rescued
from .._dag.options import DagOptions
from .._dag.records import begin_progress, note_progress, retire_rescues
from .node_ads import NodeAds
from .node_jobs import NodeJobs, succeeded_under
from .scripts import Scripts
from .status_file import StatusWriter
from .throttle import Throttle
from .workflow import Workflow

if TYPE_CHECKING:
    from .detached_nodes import DetachedNodes

_REPORT_GAP_S = 0.5
_FOUND_ATTRIBUTES = ["JobStatus", "GlobalJobId", "HoldReason", "HoldReasonCode", "HoldReasonSubCode"]
_LOG_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.INFO)  # By -debug. Above them is DEBUG.


def open_log(job: ClassAd, options: DagOptions) -> logging.Logger:
    logging.basicConfig(
        filename=options.log_path(job["Iwd"]),
        encoding="utf-8",
        format="%(asctime)s %(levelname)s %(message)s",
    )
    log, level = logging.getLogger("dagman"), options.debug_level
    log.setLevel(_LOG_LEVELS[level] if level < len(_LOG_LEVELS) else logging.DEBUG)
    return log


def log_exit(log: logging.Logger, code: int) -> None:
    """Scripts look for this line, so it is written at every level."""
    log.setLevel(logging.INFO)
    log.info("(pycondor DAG) pid %d EXITING WITH STATUS %d", os.getpid(), code)


class Manager(ABC):
    _schedd: Connection
    _detached: "DetachedNodes | None" = None

    def __init__(self, job: ClassAd, options: DagOptions, log: logging.Logger, *, has_begun: bool) -> None:
        self._job, self._options, self._log = job, options, log
        self._id, self._path = JobId(job["ClusterId"], job["ProcId"]), job[dags.DAG_FILE]
        self._environ = job_environment(job)  # Without what the starter adds, which is not for the nodes.
        self._has_begun, self._was_removed = has_begun, False

    @abstractmethod
    async def _until_stopped(self, jobs: NodeJobs) -> bool:
        """Returns when the DAG is to stop for now. Gives whether that is because it is held."""

    async def _is_removed(self) -> bool:
        """Whether the DAG's job has been removed, and has left the queue before the schedd could say so."""
        return False

    async def _run_locked(self, *, recovers: bool) -> int | None:
        """Gives the DAG's exit code, or None if it has not ended. With `recovers`, it may have had jobs."""
        try:
            dag = self._options.read(self._job["Iwd"])
            progress = await self._open_progress(dag)
            self._has_begun = True
            return await self._run(dag, progress, recovers=recovers)
        except (SourceError, OSError) as error:
            return await self._give_up(error)

    async def _give_up(self, error: Exception) -> int | None:
        """A DAG that is under way is held for a fault that can be mended. One that has not begun fails."""
        self._log.error("%s", error)
        self._was_removed = await self._is_removed()
        if not self._has_begun or self._was_removed:
            await self._publish({dags.IS_OVER: True, dags.STATUS: 1})
            return 1
        reason = f"The DAG cannot go on: {str(error).rstrip('.')}. Put that right, then release it."
        await self._change(ActOnJobs(JobAction.HOLD, Selection([self._id]), reason))
        return None

    async def _open_progress(self, dag: Dag) -> DagProgress:
        options, path, own = self._options, self._path, self._job["GlobalJobId"]
        try:
            earlier = read_progress(path)
        except SubmitError:
            if not options.force or self._has_begun:
                raise
            earlier = None
        if earlier and earlier.job == own:
            options.force |= "forced" in earlier.facts  # For its sub-DAGs, if another command resumed it.
            return earlier
        done = rescued(options, self._job["Iwd"], dag)
        if earlier and "over" not in earlier.facts:
            await self._check_has_left(earlier)
            if options.rescue is None and not options.force and not options.save_file:
                done.nodes.update(earlier.done, await self._succeeded_unseen(earlier, dag))
        if options.force or options.rescue:
            retire_rescues(path, options.rescue or 0)
        progress = begin_progress(path, own, done)
        for fact in ("detached", *["forced"] * options.force) if self._detached else ():
            note_progress(path, fact, 1)
        return progress

    async def _check_has_left(self, earlier: DagProgress) -> None:
        """Raises SubmitError if the job of an unfinished run may still be queued."""
        other, schedd = earlier.job_id, earlier.job.rsplit("#", 2)[0]
        if (ad := await self._find(other)) and ad.get("GlobalJobId") == earlier.job:
            raise SubmitError(self._path, f"job {other} is this DAG too. Release or remove that.")
        is_elsewhere = schedd != self._job["GlobalJobId"].rsplit("#", 2)[0]
        if "detached" in earlier.facts and is_elsewhere and not self._options.force:
            raise SubmitError(
                self._path,
                f"this DAG is job {other} of {schedd}. Submit it with `-name {schedd}` to go on, "
                "or with -force to begin afresh.",
            )

    async def _succeeded_unseen(self, earlier: DagProgress, dag: Dag) -> set[str]:
        """The nodes whose jobs succeeded after an earlier run had stopped."""
        ad = await self._find(earlier.job_id, QueryHistory)
        if not ad or ad.get("GlobalJobId") != earlier.job:  # In another queue, that number is another job's.
            return set()
        if self._detached:
            await self._detached.fetch_left_by(earlier.job_id.cluster)
        return await succeeded_under(self._schedd, dag, earlier.job_id.cluster)

    async def _run(self, dag: Dag, progress: DagProgress, *, recovers: bool) -> int | None:
        job, log, config = self._job, self._log, load_config(environ=self._environ)
        settings = self._options.resolve(dag, job["Iwd"], config)
        log.info(
            "Job %s runs %s: %d nodes, %d done already",
            self._id,
            self._path,
            len(dag.nodes),
            len(progress.done),
        )
        for warning in dag.warnings:
            log.warning("%s", warning)
        if dag.dot_file:
            try:
                _write_picture(dag, os.path.join(job["Iwd"], dag.dot_file))
            except OSError as error:
                log.warning("Cannot write %s: %s", dag.dot_file, error.strerror)
        throttle = Throttle(settings.max_jobs, settings.max_idle, dag.category_limits)
        jobs = NodeJobs(self._schedd, dag, self._id.cluster, throttle, self._detached)
        jobs.log = log
        limits = {"PRE": settings.max_pre, "POST": settings.max_post, "HOLD": self._options.max_hold}
        usual = {name: value for name, value in os.environ.items() if not name.startswith("_CONDOR_")}
        scripts = Scripts(job["Iwd"], usual | self._environ, limits, log)
        ads = NodeAds(job, self._options, config, self._environ, settings.append_vars, log)
        hearing = await jobs.follow(recovers=recovers)
        jobs.is_removed |= await self._is_removed()
        await self._resume_subdags(jobs, ads)
        log_file = self._options.log_path(job["Iwd"])
        flow = Workflow(dag, self._path, progress, jobs, ads, scripts, log, settings, log_file)
        status = dag.status_file and StatusWriter(dag.status_file, dag, flow.node_states, jobs, log)

        running = asyncio.create_task(flow.run())
        stopping = asyncio.create_task(self._until_stopped(jobs))
        chores = [hearing, jobs.keep_fetching(), self._report(flow, jobs)]
        chores += [status.keep_current()] if status else []
        others = [stopping, *map(asyncio.create_task, chores)]
        try:
            ended, _ = await asyncio.wait([running, *others], return_when=asyncio.FIRST_COMPLETED)
            if running not in ended:
                is_held = bool(ended.pop().result())
                log.info("Stopping for now. The nodes' jobs go on")
                if status:
                    status.write(is_held=is_held)
                return None
            code, self._was_removed = running.result(), jobs.is_removed
            if status:
                others[-1].cancel()
                status.write(code)
            await self._publish(
                self._attributes(flow, jobs, is_drawn=bool(flow.node_states.graph())) | {dags.IS_OVER: True}
            )
            return code
        finally:
            for task in (running, *others):
                task.cancel()

    async def _resume_subdags(self, jobs: NodeJobs, ads: NodeAds) -> None:
        """Whatever ended a detached manager may have ended those of its sub-DAGs."""
        for (_, retry), tried in list(jobs.tries.items()):
            node = tried.node
            if (
                self._detached
                and tried.statuses
                and (node.is_subdag or node.source.endswith(submit_file.ENDING))
            ):
                with contextlib.suppress(SourceError):  # It is running.
                    submission = ads.expand(node, retry, {}, tried.cluster, own_account())
                    if dags.DAG_FILE in submission.cluster_ad:
                        await self._detached.resume_subdag(submission, tried.cluster)

    async def _report(self, flow: Workflow, jobs: NodeJobs) -> None:
        graph, told = flow.node_states.graph(), dict[str, object]()
        while True:
            flow.changed.clear()
            current = self._attributes(flow, jobs, is_drawn=bool(graph)) | (
                {dags.GRAPH: graph} if graph else {}
            )
            if news := {name: value for name, value in current.items() if told.get(name) != value}:
                with contextlib.suppress(Refused):  # The queue's disk may be full.
                    await self._publish(news)
                    told = current
            await asyncio.sleep(_REPORT_GAP_S)
            await flow.changed.wait()

    def _attributes(self, flow: Workflow, jobs: NodeJobs, *, is_drawn: bool) -> dict[str, object]:
        statuses, attributes = jobs.statuses, flow.node_states.attributes()
        attributes |= {dags.HELD: statuses[JobStatus.HELD], "DAG_JobsIdle": statuses[JobStatus.IDLE]}
        attributes[dags.RUNNING] = statuses[JobStatus.RUNNING] + statuses[JobStatus.SUSPENDED]
        return attributes | ({dags.NODE_STATES: flow.node_states.letters(jobs.letters())} if is_drawn else {})

    async def _publish(self, attributes: dict[str, object]) -> None:
        await self._change(EditJobs(Selection([self._id]), ClassAd(attributes)))

    async def _change(self, request: Command[Reply]) -> None:
        with self._schedd.open(request) as call:
            await call.reply()

    async def _find(self, job: JobId, query: type[QueryJobs | QueryHistory] = QueryJobs) -> ClassAd | None:
        with self._schedd.open(query(Selection([job]), _FOUND_ATTRIBUTES)) as call:
            return next(iter([ad async for item in call for ad in from_listing(item)]), None)


def _write_picture(dag: Dag, path: str) -> None:
    def shown(name: str) -> str:
        return json.dumps(name, ensure_ascii=False)

    with open(path, "w", encoding="utf-8") as file:
        file.write("digraph DAG {\n")
        for name, node in dag.nodes.items():
            file.write(f"  {shown(name)};\n")
            file.writelines(f"  {shown(parent.name)} -> {shown(name)};\n" for parent in node.real_parents())
        file.write("}\n")
