"""Submitting, written once for Pool and AsyncPool."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

from ...classad import ClassAd, lazy_re
from ...classad.dags import DAG_FILE, is_condor_dagman
from ...classad.parallel import is_parallel
from ...classad.sharing import inherit_all
from ...classad.vocabulary import AFTER, AFTER_ANY, PYTHON_ENVIRONMENT, Universe
from ...classad.wire import WireAd, own_to_wire
from ...config import Config
from ...config.errors import SubmitError, shown
from ...config.job_text import split_file_list
from ...config.paths import HERE
from ...config.submit import Submission, frozen_copies
from ...protocol.commands.queue import (
    MAX_JOB_AD_BYTES,
    UMASK,
    ClusterReserved,
    JobsSubmitted,
    ReserveCluster,
    SubmitJobs,
)
from ...protocol.formats.file_notes import RENAMED_STREAMS, SHARES_OUTPUTS, suffix_for
from ...protocol.host import own_account, own_umask
from ...protocol.identity import Service
from ...protocol.wire.command import Command
from ...protocol.wire.frames import pack
from .._description import Describable, ExpansionInputs, Items, expander
from .._errors import ConnectionLostError
from .._results import DryRun, Submitted
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.transport import Channel
from .old_files import delete_old_files

BATCH_BYTES = 256 * 1024
_STREAMS = {"Out": "output", "Err": "error"}
_OWN_TO_EACH_JOB = lazy_re.compile(r"(?i)\$\$\(.*(ProcId|GlobalJobId)")


async def submit(
    node: LocalNode, description: Describable, count: int | None, items: Items | None, spool: bool | None
) -> Submitted:
    """Queues a description's jobs as one cluster, whole or not at all.

    The schedd reserves a cluster number, the description is expanded into ads here, and those are streamed
    to the schedd. With `spool`, the input files follow them; with None, they do if they must.
    """
    expand, config = await node.transport.offload(
        lambda: (expander(description, count, items), node.config())
    )
    with closing(await node.connect(Service.SCHEDD)) as channel:
        reserved = await reserve_cluster(channel)
        return await submit_reserved(node, channel, reserved, expand, config, spool)


async def reserve_cluster(channel: Channel) -> ClusterReserved:
    with as_pool_errors(Service.SCHEDD, "Nothing was queued: submit again."):
        return await channel.call(ReserveCluster())


async def submit_reserved(
    node: LocalNode,
    channel: Channel,
    reserved: ClusterReserved,
    expand: Callable[[ExpansionInputs], Submission],
    config: Config,
    spool: bool | None,
) -> Submitted:
    """The rest of `submit`, on the channel that has reserved the cluster's number."""
    offload = node.transport.offload
    cluster = reserved.cluster
    if spool is None:
        spool = node.is_user_node or reserved.must_spool

    def expand_as(number: int) -> Submission:
        submission = expand(ExpansionInputs(config, number, reserved.owner, dry_run=False))
        check_submission(submission)
        adopt_dagman_job(submission, config, number, reserved.owner)
        return submission

    submission = await offload(partial(expand_as, cluster))
    add_umask(submission)
    if len(submission.jobs) > 1:
        await offload(lambda: separate_output_names(submission))
    orders, acts_for_user = None, not (spool or node.schedd or node.is_user_node or reserved.lends_account)
    if DAG_FILE in submission.cluster_ad and not acts_for_user:
        from . import detached_dags

        detached_dags.check_may_detach(submission, reserved)
        if resumed := await detached_dags.resume(node, submission.jobs[0], expand_as):
            return resumed
        orders = detached_dags.Orders(detached_dags.detach(submission, cluster), node.schedd_name, spool)
    if not reserved.honours_after and any(AFTER in job or AFTER_ANY in job for job in submission.jobs):
        raise SubmitError(
            "nothing was queued", "the submit node is too old to make jobs wait for others. Upgrade it."
        )

    if needs_python(submission, reserved):
        from .._python.environments import provide_environments

        await provide_environments(node, channel, submission)

    request, to_send = await submit_request(node, cluster, submission, spool=spool)
    reply = await _send_cluster(channel, cluster, request, to_send)
    if orders:
        await detached_dags.start_or_remove(node, orders)
        spool = False  # Its manager fetches what there is to fetch.
    folder, program = os.path.split(_text(submission.cluster_ad, "Cmd"))
    if program.startswith(".") and re.fullmatch(frozen_copies.NAME_PATTERN, program):
        await delete_old_files(node, folder, frozen_copies.NAME_PATTERN)
    warnings = (*submission.warnings, *reply.warnings)
    return Submitted(cluster=cluster, count=reply.count, spooled=spool, warnings=warnings)


async def submit_request(
    node: LocalNode, cluster: int, submission: Submission, *, spool: bool
) -> tuple[Command[JobsSubmitted], Iterable[object]]:
    """Gives the command that queues the jobs, and the items that follow it."""
    if not spool:
        return SubmitJobs(cluster, submission.cluster_ad), batches(submission.jobs)
    from ...protocol.commands.spool import SpoolJobs
    from .._spool.upload import Upload

    upload = await node.transport.offload(lambda: Upload(node.home, submission.jobs))
    submission.warnings.extend(upload.warnings)
    # None parts the ads from the files.
    return SpoolJobs(cluster, submission.cluster_ad), chain(batches(submission.jobs), [None], upload.items())


def adopt_dagman_job(submission: Submission, config: Config, cluster: int, owner: str) -> None:
    """Makes a DAG's job of a scheduler universe job that runs `condor_dagman`. Raises SubmitError."""
    ad = submission.cluster_ad
    if ad.get("JobUniverse") == Universe.SCHEDULER and is_condor_dagman(_text(ad, "Cmd")):
        from .._dag.hand_written import adopt

        adopt(submission, config, cluster, owner)


async def _send_cluster(
    channel: Channel, cluster: int, request: Command[JobsSubmitted], items: Iterable[object]
) -> JobsSubmitted:
    """Sends the jobs. If the connection is lost, the error names the cluster, which may have been queued."""
    advice = (
        f"Cluster {cluster} was queued whole or not at all: before submitting again, "
        f"check with `pycondor q {cluster}` and `pycondor history {cluster}`."
    )
    try:
        with as_pool_errors(Service.SCHEDD, advice):
            return await channel.call(request, items=items)
    except ConnectionLostError as error:
        error.cluster = cluster
        raise


async def dry_run(
    node: LocalNode, description: Describable, count: int | None, items: Items | None
) -> DryRun:
    """Expands a description into the ads that a submit would send, and queues nothing."""
    submission = await node.transport.offload(
        lambda: expander(description, count, items)(
            ExpansionInputs(node.config(), 1, own_account(), dry_run=True)
        )
    )
    await node.transport.offload(lambda: separate_output_names(submission))
    return DryRun(jobs=submission.jobs, warnings=tuple(submission.warnings))


def check_submission(submission: Submission) -> None:
    """Raises SubmitError if there are no jobs, or the cluster's ad is too large."""
    if not submission.jobs:
        raise SubmitError("nothing was queued", " ".join(submission.warnings) or "there are no jobs.")
    _checked_size(own_to_wire(submission.cluster_ad))


def needs_python(submission: Submission, reserved: ClusterReserved) -> bool:
    """Whether a job has a python_environment. Raises SubmitError if the schedd would ignore that."""
    is_needed = PYTHON_ENVIRONMENT in submission.cluster_ad or not all(
        inherit_all(submission.jobs, frozenset({PYTHON_ENVIRONMENT.lower()}))
    )
    if is_needed and not reserved.keeps_python:
        raise SubmitError(
            "nothing was queued", "the submit node is too old for python_environment. Upgrade it."
        )
    return is_needed


def add_umask(submission: Submission) -> None:
    """Gives the jobs this process's umask, unless their ad states another."""
    if (umask := own_umask()) is not None:
        submission.cluster_ad.setdefault(UMASK, umask)


def batches(jobs: Iterable[ClassAd]) -> Iterator[list[WireAd]]:
    """Yields what each job adds to its cluster's ad, in lists of about BATCH_BYTES."""
    batch: list[WireAd] = []
    batch_bytes = 0
    for wire in map(own_to_wire, jobs):
        size = _checked_size(wire)
        if batch and batch_bytes + size > BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(wire)
        batch_bytes += size
    if batch:
        yield batch


def _checked_size(wire: WireAd) -> int:
    """Gives an ad's size on the wire. Raises SubmitError if it is over the limit."""
    size = len(pack(wire))
    if size > MAX_JOB_AD_BYTES:
        largest = max(wire, key=lambda name: len(pack(wire[name])))
        raise SubmitError(
            f"job {wire.get('ProcId', 0)}",
            f"its ad takes {size:,} bytes, and the limit is {MAX_JOB_AD_BYTES:,}. "
            f"Shorten {largest}, or pass that data in an input file.",
        )
    return size


def separate_output_names(submission: Submission) -> None:
    """Changes the ads so that no two jobs write one output file, and warns of it. It blocks."""
    if len(submission.jobs) < 2 or is_parallel(submission.cluster_ad):
        return
    _part_streams(submission)
    if _lists_an_output_twice(submission):
        submission.cluster_ad[SHARES_OUTPUTS] = True


def _part_streams(submission: Submission) -> None:
    """Gives a suffix to each job's output and error that an earlier job has, before either is written."""
    jobs = submission.jobs
    is_null = all(HERE.is_null(_text(submission.cluster_ad, name)) for name in _STREAMS)
    if is_null and all(inherit_all(jobs, frozenset(map(str.lower, _STREAMS)))):
        return
    writers: dict[str, int] = {}
    is_device: dict[str, bool] = {}
    first_renamed: dict[str, tuple[str, int]] = {}
    for proc, job in enumerate(jobs):
        renamed = []
        for name in _STREAMS:
            path = _text(job, name)
            if not path or HERE.is_null(path) or ("$$(" in path and _OWN_TO_EACH_JOB.search(path)):
                continue
            place = _place(job, path)
            if writers.setdefault(place, proc) == proc:
                continue
            if place not in is_device:
                is_device[place] = os.path.exists(place) and not os.path.isfile(place)
            if is_device[place]:  # A terminal or a pipe can be shared.
                continue
            own = path + suffix_for(proc)
            while writers.setdefault(_place(job, own), proc) != proc:
                own += suffix_for(proc)
            job[name] = own
            renamed.append(name)
            first_renamed.setdefault(name, (path, proc))
        if renamed:
            job[RENAMED_STREAMS] = ",".join(renamed)
    if first_renamed:
        name, (path, proc) = next(iter(first_renamed.items()))
        commands = " and ".join(_STREAMS[each] for each in first_renamed)
        submission.warnings.append(
            f"several jobs have the same {commands}. The first keeps the name, and the others add their "
            f"number to it, as in {shown(str(jobs[proc][name]))}. To choose the names, use $(Process)."
        )


def _lists_an_output_twice(submission: Submission) -> bool:
    """Whether two jobs that ran in place would write one of their listed outputs to the same path."""
    jobs = submission.jobs
    if "TransferOutput" not in submission.cluster_ad and all(
        inherit_all(jobs, frozenset({"transferoutput"}))
    ):
        return False
    writers: dict[str, int] = {}
    for proc, job in enumerate(jobs):
        folder = _text(job, "RemoteIwd")
        for path in split_file_list(_text(job, "TransferOutput")):
            if writers.setdefault(_place(job, os.path.join(folder, path)), proc) != proc:
                return True
    return False


def _text(job: ClassAd, name: str) -> str:
    """Empty for an expression, whose value may differ on the way."""
    value = job.get(name)
    return value if isinstance(value, str) else ""


def _place(job: ClassAd, path: str) -> str:
    return HERE.identity(os.path.join(_text(job, "Iwd"), path))
