"""The DAG's job as a process. If it ends before it has set DAG_IsOver, the schedd starts it again."""

import asyncio
import contextlib
import json
import logging
import os
import signal
from pathlib import Path
from random import SystemRandom

from ...classad import ClassAd, dags
from ...classad.vocabulary import JobId, JobStatus
from ...classad.wire import from_listing
from ...config import load_config
from ...config.dag import Dag, read_dag
from ...config.errors import SourceError, SubmitError
from ...config.job_text import job_environment
from ...protocol.commands.queue import ActOnJobs, EditJobs, JobAction, QueryHistory, QueryJobs, Selection
from ...protocol.errors import PeerError, Refused
from ...protocol.formats.dag_progress import DagProgress, read_progress
from ...protocol.identity import Service
from ...protocol.net.network import SocketNetwork
from ...protocol.rpc.connection import Connection
from ...protocol.rpc.endpoint import Endpoint
from ...protocol.wire.command import Command, Reply
from .._dag.launching import rescued
from .._dag.options import DagOptions
from .._dag.records import begin_progress, log_path, retire_rescues, running_alone
from .node_ads import NodeAds
from .node_jobs import NodeJobs, succeeded_under
from .scripts import Scripts
from .throttle import Throttle
from .workflow import Workflow

_TRY_AGAIN = 75
_REPORT_GAP_S = 0.5
_PAUSE_AFTER_FAULT_S = 1.0
_MOST_HOLD_SCRIPTS = 20


def main(options: str) -> int:
    job = ClassAd.parse(Path(os.environ["_CONDOR_JOB_AD"]).read_text(encoding="utf-8"))
    logging.basicConfig(
        filename=log_path(job[dags.DAG_FILE]),
        encoding="utf-8",
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
    )
    log = logging.getLogger("dagman")
    code = asyncio.run(Manager(job, DagOptions.from_text(options), log).run())
    log.info("(pycondor DAG) pid %d EXITING WITH STATUS %d", os.getpid(), code)  # Scripts look for its end.
    return code


class Manager:
    _schedd: Connection

    def __init__(self, job: ClassAd, options: DagOptions, log: logging.Logger) -> None:
        self._job, self._options, self._log = job, options, log
        self._id, self._path = JobId(job["ClusterId"], job["ProcId"]), job[dags.DAG_FILE]
        self._environ = job_environment(job)  # Without what the starter adds, which is not for the nodes.
        self._asked_to_stop = asyncio.Event()

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for name in (each for each in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, each)):
            signal.signal(
                getattr(signal, name), lambda *_: loop.call_soon_threadsafe(self._asked_to_stop.set)
            )
        endpoint = Endpoint(SocketNetwork(), SystemRandom(), self._log)
        try:
            self._schedd = await endpoint.connect_local(Path(self._environ["PYCONDOR_HOME"]), Service.SCHEDD)
            return await self._run_alone()
        except PeerError as error:
            self._log.warning("Starting again, as the schedd is in trouble: %s", error)
            await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
            return _TRY_AGAIN

    async def _run_alone(self) -> int:
        """A DAG that is under way is held for a fault that can be mended. One that has not begun fails."""
        has_begun = self._job.get("NumJobStarts", 0) > 0
        try:
            with contextlib.ExitStack() as held:
                try:
                    held.enter_context(running_alone(self._path, self._log))
                except BlockingIOError:
                    raise SubmitError(self._path, "another job is running this DAG.") from None
                dag = read_dag(self._options.file, self._job["Iwd"])
                progress, has_begun = await self._open_progress(dag), True
                return await self._run(dag, progress)
        except (SourceError, OSError) as error:
            self._log.error("%s", error)
            if not has_begun:
                await self._publish({dags.IS_OVER: True, dags.STATUS: 1})
                return 1
            reason = f"The DAG cannot go on: {str(error).rstrip('.')}. Put that right, then release it."
            await self._change(ActOnJobs(JobAction.HOLD, Selection([self._id]), reason))
            return _TRY_AGAIN

    async def _open_progress(self, dag: Dag) -> DagProgress:
        options, path, own = self._options, self._path, self._job["GlobalJobId"]
        try:
            earlier = read_progress(path)
        except SubmitError:
            if not options.force or self._job.get("NumJobStarts"):
                raise
            earlier = None
        if earlier and earlier.job == own:
            return earlier
        done = rescued(options, path, dag)
        if earlier and "over" not in earlier.facts:
            other = earlier.job_id
            if (ad := await self._find(other)) and ad.get("GlobalJobId") == earlier.job:
                raise SubmitError(path, f"job {other} is this DAG too. Release or remove that.")
            if options.rescue is None and not options.force:
                done.nodes.update(earlier.done)
                # In another queue, that number is another job's.
                if (ad := await self._find(other, QueryHistory)) and ad.get("GlobalJobId") == earlier.job:
                    done.nodes.update(await succeeded_under(self._schedd, dag, other.cluster))
        if options.force or options.rescue:
            retire_rescues(path, options.rescue or 0)
        return begin_progress(path, own, done)

    async def _run(self, dag: Dag, progress: DagProgress) -> int:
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
        jobs = NodeJobs(self._schedd, dag, self._id.cluster, throttle)
        jobs.on_warning = log.warning
        limits = {"PRE": settings.max_pre, "POST": settings.max_post, "HOLD": _MOST_HOLD_SCRIPTS}
        usual = {name: value for name, value in os.environ.items() if not name.startswith("_CONDOR_")}
        scripts = Scripts(job["Iwd"], usual | self._environ, limits, log)
        ads = NodeAds(job, self._options, config, self._environ, settings.append_vars, log)
        hearing = await jobs.follow(recovers=job.get("NumShadowStarts", 1) > 1)
        flow = Workflow(dag, self._path, progress, jobs, ads, scripts, log, settings)

        running = asyncio.create_task(flow.run())
        others = [
            asyncio.create_task(each) for each in (hearing, self._report(flow, jobs), self._until_stopped())
        ]
        try:
            ended, _ = await asyncio.wait([running, *others], return_when=asyncio.FIRST_COMPLETED)
            if running not in ended:
                ended.pop().result()
                log.info("Stopping for now. The nodes' jobs go on")
                return _TRY_AGAIN
            code = running.result()
            await self._publish(
                self._attributes(flow, jobs, is_drawn=bool(flow.node_states.graph())) | {dags.IS_OVER: True}
            )
            return code
        finally:
            for task in (running, *others):
                task.cancel()

    async def _until_stopped(self) -> None:
        """A DAG that has been removed goes on, to write its rescue file and run its FINAL node."""
        while True:
            await self._asked_to_stop.wait()
            self._asked_to_stop.clear()
            if (ad := await self._find(self._id)) and ad["JobStatus"] != JobStatus.REMOVED:
                return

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
        with self._schedd.open(query(Selection([job]), ["JobStatus", "GlobalJobId"])) as call:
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
