"""A DAG's manager as a job on the submit node. If it ends before the DAG has, the schedd starts it again."""

import asyncio
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from random import SystemRandom

from ...classad import ClassAd, dags
from ...classad.vocabulary import JobStatus, Universe
from ...config.errors import SubmitError
from ...config.home import node_home_name
from ...config.job_text import join_words
from ...protocol.errors import PeerError
from ...protocol.formats.dag_lock import DagLock
from ...protocol.identity import Service
from ...protocol.net.network import SocketNetwork
from ...protocol.rpc.endpoint import Endpoint
from .._dag.options import DagOptions
from .manager import Manager, log_exit, open_log

_TRY_AGAIN = 75
_PAUSE_AFTER_FAULT_S = 1.0
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGBREAK", "SIGUSR1")  # HTCondor's submit files ask for the last.


def main(options: str) -> int:
    return _run(_own_ad(), DagOptions.from_text(options))


def run_from_script(options: DagOptions) -> int:
    """For a job that was not known to be a DAG's when it was submitted. Raises SubmitError."""
    job = _own_ad()
    if job.get("JobUniverse") not in (Universe.SCHEDULER, Universe.LOCAL):
        raise SubmitError("condor_dagman", "it runs only on the submit node. Write universe = scheduler.")
    job["Iwd"] = options.settle_folder(os.getcwd())
    job[dags.DAG_FILE] = os.path.join(job["Iwd"], options.file)
    # The script may have set variables for the nodes. Those that the starter has added are for this job.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("_CONDOR_")}
    variables["PYCONDOR_HOME"] = node_home_name(os.environ)
    job["Environment"] = join_words(f"{name}={value}" for name, value in variables.items())
    return _run(job, options)


def _own_ad() -> ClassAd:
    return ClassAd.parse(Path(os.environ["_CONDOR_JOB_AD"]).read_text(encoding="utf-8"))


def _run(job: ClassAd, options: DagOptions) -> int:
    log = open_log(job, options)
    code = asyncio.run(_QueuedManager(job, options, log, has_begun=job.get("NumJobStarts", 0) > 0).serve())
    log_exit(log, code := _TRY_AGAIN if code is None else code)
    return code


class _QueuedManager(Manager):
    async def serve(self) -> int | None:
        """Gives the DAG's exit code, or None if it has not ended."""
        loop, self._asked_to_stop = asyncio.get_running_loop(), asyncio.Event()
        for name in (each for each in _STOP_SIGNALS if hasattr(signal, each)):
            signal.signal(
                getattr(signal, name), lambda *_: loop.call_soon_threadsafe(self._asked_to_stop.set)
            )
        endpoint = Endpoint(SocketNetwork(), SystemRandom(), self._log)
        try:
            self._schedd = await endpoint.connect_local(Path(self._environ["PYCONDOR_HOME"]), Service.SCHEDD)
            own = await self._find(self._id)
            if not own or own.get("GlobalJobId") != self._job["GlobalJobId"]:
                self._log.error("The pool in PYCONDOR_HOME lacks job %s. Set it to this job's pool", self._id)
                return 1
            return await self._run_alone()
        except PeerError as error:
            self._log.warning("Starting again, as the schedd is in trouble: %s", error)
            await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
            return None

    async def _run_alone(self) -> int | None:
        with ExitStack() as held:
            try:
                lock = held.enter_context(DagLock(self._path))
            except BlockingIOError:
                return await self._give_up(SubmitError(self._path, "another job is running this DAG."))
            except OSError as error:
                return await self._give_up(error)
            if lock.warning:
                self._log.warning("%s", lock.warning)
            code = await self._run_locked(recovers=self._job.get("NumShadowStarts", 1) > 1)
            lock.has_ended = code is not None
            return code

    async def _until_stopped(self, jobs: object) -> bool:
        """A DAG that has been removed goes on, to write its rescue file and run its FINAL node."""
        while True:
            await self._asked_to_stop.wait()
            self._asked_to_stop.clear()
            if (ad := await self._find(self._id)) and ad["JobStatus"] != JobStatus.REMOVED:
                return bool(ad["JobStatus"] == JobStatus.HELD)
