"""What a detached manager does for its nodes: sending and fetching files, and starting sub-DAGs."""

import asyncio
import logging
from collections.abc import Mapping

from ...classad import ClassAd, Expr, dags
from ...classad.vocabulary import JobId, JobStatus
from ...config.errors import SubmitError
from ...config.submit import Submission
from ...protocol.commands.dags import NodeJob
from ...protocol.commands.queue import QueryJobs, Selection
from ...protocol.commands.spool import FETCHED, SPOOL_NAME
from ...protocol.identity import Service
from ...protocol.rpc.connection import Connection
from ...protocol.transfer.spooling import as_submitted
from .._display.job_columns import job_id
from .._errors import PoolError
from .._jobs.detached_dags import Orders, detach, start_manager, start_or_remove
from .._jobs.operations import collect, list_jobs
from .._jobs.submit import submit_request
from .._jobs.transfer_data import transfer_data
from .._rpc.async_transport import AsyncChannel
from .._rpc.connect import LocalNode
from .._spool.path_signature import PathSigner

_AWAITS_FETCH = f"JobStatus == {JobStatus.COMPLETED} && {SPOOL_NAME} isnt undefined && {FETCHED} is undefined"


class DetachedNodes:
    def __init__(self, node: LocalNode, spools: bool, log: logging.Logger) -> None:
        self.node, self.spools, self._log = node, spools, log
        self._complaints: dict[JobId, str] = {}

    async def send(self, schedd: Connection, cluster: int, submission: Submission) -> int:
        """Queues a node's jobs, and gives their number. Raises SourceError or PeerError."""
        subdag = detach(submission, cluster) if dags.DAG_FILE in submission.cluster_ad else None
        request, items = await submit_request(self.node, cluster, submission, spool=self.spools)
        reply = await AsyncChannel(schedd).call(request, items=items, next_timeout_s=lambda: None)
        if subdag is not None:
            try:
                await start_or_remove(self.node, Orders(subdag, self.node.schedd, self.spools))
            except PoolError as error:  # Its node fails, as its job has been removed.
                self._log.error("%s: %s", subdag[dags.DAG_FILE], error)
        return reply.count

    async def resume_subdag(self, submission: Submission, cluster: int) -> None:
        """Starts the manager of a sub-DAG that is queued, and has none."""
        orders = Orders(detach(submission, cluster), self.node.schedd, self.spools, is_resumed=True)
        try:
            await asyncio.to_thread(start_manager, self.node, orders)
        except PoolError as error:
            self._log.error("%s: %s", orders.job[dags.DAG_FILE], error)

    async def fetch(self, jobs: Mapping[JobId, NodeJob]) -> tuple[set[JobId], set[JobId]]:
        """Brings finished jobs' outputs here. Gives the jobs that are yet to be fetched, and those lost."""
        # One that leave_in_queue keeps is heard of again, and a later step may have changed its outputs.
        fetched = await transfer_data(self.node, list(jobs), f"{FETCHED} is undefined")
        for warning in fetched.warnings:
            self._log.warning("%s", warning)
        if not fetched.refused:
            return set(), set()
        for job, why in fetched.refused.items():
            # A removed job, such as every service, is expected to return nothing.
            if self._complaints.get(job) != why and jobs[job].status != JobStatus.REMOVED:
                self._log.warning("Job %s %s", job, why)
        self._complaints = fetched.refused
        ads = await list_jobs(
            self.node, QueryJobs, list(fetched.refused), None, ["ClusterId", "ProcId"], None
        )
        waiting = set(map(job_id, ads))
        return waiting, fetched.refused.keys() - waiting

    async def fetch_left_by(self, dag: int) -> None:
        """Fetches what finished under an earlier job of this DAG. Raises SubmitError if that fails."""
        left = Selection(constraint=Expr.parse(f"{dags.PARENT_JOB} =?= {dag} && {_AWAITS_FETCH}"), mine=True)
        if not (ads := await collect(self.node, Service.SCHEDD, QueryJobs(left, ["ClusterId", "ProcId"]))):
            return
        fetched = await transfer_data(self.node, list(map(job_id, ads)), None)
        for job, why in fetched.refused.items():
            raise SubmitError(f"job {job}", f"it {why}.")

    def wrote_paths_of(self, job: ClassAd) -> bool:
        """Whether the places of the job's outputs are known to be those that were chosen here."""
        if not self.spools:
            return not self.node.schedd and not self.node.is_user_node  # The schedd is this machine's.
        return PathSigner(self.node.home, create=False).verifies(as_submitted(job))
