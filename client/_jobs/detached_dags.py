"""Submitting a DAG whose manager cannot be a job, because the submit node cannot act for its user.

The manager is then a *detached* process on this machine. The queue has a job that is never started, through
which the DAG is listed, held, removed and waited for. The manager gets its paths, options and environment
from this process, and never from that job's ad, which another machine may keep.
"""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO, Self

from ...classad import ClassAd, Expr, dags
from ...classad.endings import RERUN_OF
from ...classad.printing import format_long, quote
from ...classad.vocabulary import AFTER, AFTER_ANY, JobId, JobStatus
from ...config.errors import SubmitError
from ...config.job_text import job_arguments, job_environment
from ...config.submit import Submission
from ...protocol.commands.queue import ClusterReserved, JobAction, QueryJobs
from ...protocol.commands.spool import SPOOL_NAME
from ...protocol.formats import event_log
from ...protocol.formats.dag_lock import lock_path
from ...protocol.formats.dag_progress import read_progress
from ...protocol.formats.event_log import EventType
from ...protocol.formats.event_log_writer import append_fetched_events
from ...protocol.host import DETACHED, python_command
from .._dag.options import DagOptions
from .._display.job_columns import job_id
from .._errors import PoolError
from .._results import Submitted
from .._rpc.connect import LocalNode
from .event_log import EventLog
from .operations import act, list_jobs
from .selection import OwnJobs

_MODULE = "pycondor.client.dagman.detached"
READY = b"ready\n"  # What the manager prints once it has the DAG's lock.
_STAYING_HERE = ("Arguments", "Environment", "UserLog", "Out", "Err")
_RESUMED_ATTRIBUTES = ["ClusterId", "ProcId", "GlobalJobId", "JobStatus", SPOOL_NAME]
_IS_WAITING = (
    f"{dags.HOST} isnt undefined && (JobStatus == {JobStatus.IDLE} || JobStatus == {JobStatus.HELD})"
)


@dataclass
class Orders:
    """What a detached manager reads from its standard input."""

    job: ClassAd  # As it was made here, with its ClusterId.
    schedd: str | None
    spools: bool
    is_resumed: bool = False

    @property
    def options(self) -> DagOptions:
        return DagOptions.from_text(job_arguments(self.job)[-1])

    def write(self, file: IO[bytes]) -> None:
        fields = {"schedd": self.schedd, "spools": self.spools, "is_resumed": self.is_resumed}
        file.write(json.dumps({"job": format_long(self.job), **fields}).encode())

    @classmethod
    def read(cls, file: IO[bytes]) -> Self:
        fields = json.load(file)
        return cls(**fields | {"job": ClassAd.parse(fields["job"])})


def check_may_detach(submission: Submission, reserved: ClusterReserved) -> None:
    """Raises SubmitError."""
    job = submission.jobs[0]
    if RERUN_OF in job or dags.HOST in job:  # What it would run here was read from a submit node.
        raise SubmitError(
            "nothing was queued",
            "this DAG would be run from this machine, so its old job is not enough. "
            "Use `pycondor submit-dag FILE`, which goes on where it stopped.",
        )
    if not reserved.lists_detached_dags:
        raise SubmitError(
            "nothing was queued", "the submit node is too old for a DAG that is run from here. Upgrade it."
        )
    if any(name in job for name in (AFTER, AFTER_ANY, "DeferralTime")):
        raise SubmitError(
            "nothing was queued",
            "this DAG is run from this machine, and cannot wait for other jobs or for a time. "
            "Submit it later, or with `hold = true`.",
        )
    if len(submission.jobs) > 1:
        raise SubmitError("nothing was queued", "a DAG has one job of its own. Write `queue` with no number.")


def detach(submission: Submission, cluster: int) -> ClassAd:
    """Changes a DAG's job into one that is never started. Gives the ad as it was, for the manager."""
    job, shared = submission.jobs[0], submission.cluster_ad
    own = ClassAd([*job.items(), ("ClusterId", cluster), ("ProcId", 0)])
    for name in _STAYING_HERE:
        shared.pop(name, None)
    shared.update({dags.HOST: socket.gethostname(), "Requirements": Expr.parse(f"{dags.HOST} is undefined")})
    shared.update(TransferExecutable=False, ShouldTransferFiles="YES")
    return own


async def resume(node: LocalNode, job: ClassAd, expand: Callable[[int], Submission]) -> Submitted | None:
    """Starts a manager for the DAG's earlier job, if that is still queued. `job` is the one it would get."""
    if not (found := await _interrupted_run(node, job)):
        return None
    cluster, offload = job_id(found).cluster, node.transport.offload
    submission = await offload(lambda: expand(cluster))
    orders = Orders(detach(submission, cluster), node.schedd_name, SPOOL_NAME in found, is_resumed=True)
    await offload(lambda: start_manager(node, orders))
    if found.get("JobStatus") == JobStatus.HELD:
        submission.warnings.append(f"this DAG is still job {cluster}.0, which is held. Release that.")
    return Submitted(cluster=cluster, count=1, spooled=False, warnings=tuple(submission.warnings))


async def start_or_remove(node: LocalNode, orders: Orders) -> None:
    """Starts the manager for a job that has just been queued, and removes the job if that fails."""
    try:
        await node.transport.offload(lambda: start_manager(node, orders))
    except PoolError as error:
        await act(node, JobAction.REMOVE, orders.job["ClusterId"], None, str(error))
        raise


async def _interrupted_run(node: LocalNode, job: ClassAd) -> ClassAd | None:
    """Gives its job. Raises SubmitError if `job` is to begin at another point."""
    options, path = DagOptions.from_text(job_arguments(job)[-1]), job[dags.DAG_FILE]
    try:
        earlier = await node.transport.offload(lambda: read_progress(path))
    except SubmitError:
        return None  # Only -force gets this far with a damaged file.
    if earlier:
        ads = await list_jobs(node, QueryJobs, earlier.job_id, _IS_WAITING, _RESUMED_ATTRIBUTES, 1)
        if ads and ads[0].get("GlobalJobId") == earlier.job:
            if options.force or options.rescue is not None or options.save_file:
                raise SubmitError(
                    options.file,
                    f"this DAG is still job {earlier.job_id}. Remove that job to begin at another point, "
                    "or leave out the flag that asks for one, to go on.",
                )
            return ads[0]
    # A manager that was lost before it began, as when its job was held from the start, has left only its
    # lock file. Without that file, the job may be one whose manager another command is starting.
    if not await node.transport.offload(lambda: os.path.exists(lock_path(path))):
        return None
    is_ours = f"{dags.HOST} =?= {quote(socket.gethostname())} && {dags.DAG_FILE} =?= {quote(path)}"
    ads = await list_jobs(node, QueryJobs, OwnJobs(), f"{_IS_WAITING} && {is_ours}", _RESUMED_ATTRIBUTES, 1)
    return ads[0] if ads else None


def start_manager(node: LocalNode, orders: Orders) -> None:
    """Returns once it has the DAG's lock. It blocks. Raises PoolError."""
    job, (command, variables) = orders.job, python_command(_MODULE)
    environ = {**os.environ, **job_environment(job), **variables, "PYCONDOR_HOME": node.home_name}
    errors = f"{job[dags.DAG_FILE]}.lib.err"
    try:
        with tempfile.TemporaryFile() as given, open(errors, "ab" if orders.is_resumed else "wb") as said:
            orders.write(given)
            given.seek(0)
            manager = subprocess.Popen(
                command,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=said,
                cwd=job["Iwd"],
                env=environ,
                **DETACHED,
            )
    except OSError as error:
        raise PoolError(f"the DAG's manager did not start: {error}.") from None
    threading.Thread(target=manager.wait, daemon=True).start()  # Or a long-lived caller keeps a zombie.
    assert manager.stdout
    with manager.stdout:
        if (answer := manager.stdout.readline()) != READY:
            cause = answer.decode(errors="replace").strip() or f"{errors} says why"
            raise PoolError(f"the DAG's manager did not start: {cause}.")


def log_event(job: ClassAd, event: event_log.JobEvent) -> None:
    """Adds to the event log of a detached DAG's job, which the submit node does not have. Raises OSError."""
    if path := _log_path(job):
        append_fetched_events(path, None, [str(event).encode()])


def log_submit(job: ClassAd) -> None:
    """Writes a job's first event, and the last of the DAG's earlier jobs that lack one. Raises OSError.

    The caller has the DAG's lock, so those have no manager, and `wait` would wait for them for ever.
    """
    # Other DAGs may share the log.
    note, unended, now = f"DAG: {job[dags.DAG_FILE]!a}", dict[JobId, None](), time.time()
    if path := _log_path(job):
        for event in chain.from_iterable(iter(EventLog(path).read, [])):
            if event.type == EventType.SUBMIT and note in event.details:
                unended[event.job] = None
            elif event.type in (EventType.JOB_TERMINATED, EventType.JOB_ABORTED):
                unended.pop(event.job, None)
    for earlier in unended:
        log_event(job, event_log.aborted(earlier, now, "It left the queue while the DAG had no manager."))
    submitted = event_log.submitted(JobId(job["ClusterId"], 0), now, socket.gethostname())
    log_event(job, replace(submitted, details=(note,)))


def _log_path(job: ClassAd) -> str:
    path = job.get("UserLog")
    return os.path.join(job["Iwd"], path) if isinstance(path, str) and path else ""
