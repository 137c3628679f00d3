"""Queuing jobs again from their ads, with the arguments and the file names that they had."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from ...classad import UNDEFINED, ClassAd, dags, endings
from ...classad.endings import RERUN_OF, RERUN_OF_CLUSTER, RERUN_SINCE, Ending, ending_of, first_job
from ...classad.job_attributes import SET_LATER, submitted_at
from ...classad.parallel import FURTHER_GROUPS, node_groups
from ...classad.sharing import changes
from ...classad.vocabulary import PYTHON_BUILT, JobId, JobStatus
from ...config.job_text import job_arguments, join_words
from ...config.submit import Submission
from ...config.submit.amendments import Amendments
from ...protocol.commands.interactive import is_interactive
from ...protocol.commands.queue import UMASK, QueryJobs, Selection
from ...protocol.commands.spool import FETCHED, INPUT_SEAL, SEAL, SPOOL_NAME, SUBMIT_IWD, SUBMIT_LOG
from ...protocol.commands.workers import is_worker
from ...protocol.formats.file_notes import FILES_RETURNED
from ...protocol.identity import Service
from ...protocol.transfer.earlier_errors import keep_error_file
from ...protocol.transfer.spooling import as_submitted
from .._dag.options import DagOptions
from .._description import Description, ExpansionInputs
from .._display.job_columns import job_id
from .._display.table import whole
from .._errors import PoolError, RefusedError
from .._report_results import Rerun
from .._results import Submitted
from .._rpc.connect import LocalNode
from .._spool.path_signature import PathSigner
from .operations import collect
from .report import error_file, from_queue_and_history, latest_jobs
from .rerun_order import Awaited, awaited_jobs, set_lists
from .run_files import kept_streams
from .submit import submit

# Of those that a job may gain after its submit.
_KEPT = {UMASK, "DiskUsage", "ImageSize", FILES_RETURNED, *PYTHON_BUILT}
_DROPPED = frozenset(
    map(str.lower, {*SET_LATER, SPOOL_NAME, SUBMIT_IWD, SUBMIT_LOG, SEAL, INPUT_SEAL} - _KEPT)
)
_OF_THE_DAG_FILE = (dags.DAG_FILE, dags.DEPTH, dags.TOTAL, dags.HOST)
_CLOCK_ERROR_S = 2


@dataclass
class Plan:
    """The jobs to queue again. It can be carried out in another pool than the one that it was read from."""

    clusters: list[list[ClassAd]]  # The old jobs' whole ads, by the cluster that first had them.
    commands: Mapping[str, object]
    unfinished: int
    is_for_all: bool
    awaited: Awaited


async def plan_rerun(
    node: LocalNode, selection: Selection, commands: Mapping[str, object], *, is_for_all: bool
) -> Plan:
    """Chooses the jobs, and reads their ads. Raises RefusedError if one of them cannot be run again."""
    if not isinstance(commands, Mapping):
        raise TypeError('commands maps names to values, as in {"request_memory": "4GB"}')
    found, _ = await latest_jobs(node, selection, [*endings.ATTRIBUTES, dags.PARENT_JOB, dags.DAG_FILE])
    if not found:
        raise RefusedError(
            "no such job is in the queue or the history. `pycondor history` lists those that are."
        )
    ended = [job for job in found if ending_of(job)]
    chosen = _without_nodes([job for job in ended if is_for_all or ending_of(job) is Ending.FAILED], found)
    ads = await from_queue_and_history(node, Selection(list(map(job_id, chosen))), None) if chosen else []
    await _check_spooled(node, [job for job in ads if SPOOL_NAME in job or node.is_user_node])
    clusters: dict[int, list[ClassAd]] = {}
    for first, job in endings.latest_runs(ads).items():
        if is_interactive(job):
            raise RefusedError(
                f"job {job_id(job)} was interactive. Use `pycondor submit -interactive` again."
            )
        if is_worker(job):
            raise RefusedError(f"job {job_id(job)} was a PoolExecutor's. Run the program that made it again.")
        clusters.setdefault(first.cluster, []).append(job)
    awaited = await awaited_jobs(node, ads)
    return Plan(list(clusters.values()), commands, len(found) - len(ended), is_for_all, awaited)


def _without_nodes(chosen: list[ClassAd], selected: list[ClassAd]) -> list[ClassAd]:
    """A DAG runs its nodes again itself, and goes on to those that depend on them."""
    nodes = [job for job in chosen if dags.PARENT_JOB in job]
    if nodes and not any(dags.DAG_FILE in job and dags.PARENT_JOB not in job for job in selected):
        dag = whole(nodes[0], dags.PARENT_JOB)
        raise RefusedError(f"job {job_id(nodes[0])} is a node of DAG {dag}. Use `pycondor rerun {dag}`.")
    return [job for job in chosen if dags.PARENT_JOB not in job]


async def _check_spooled(node: LocalNode, jobs: list[ClassAd]) -> None:
    """Another machine has kept these ads, so only this user's own signature shows which files are meant."""
    if not jobs:
        return
    signer = await node.transport.offload(partial(PathSigner, node.home, create=False))
    for job in jobs:
        if not all(signer.verifies_all(as_submitted(group.ad)) for group in node_groups(job)):
            raise RefusedError(
                f"job {job_id(job)} cannot be shown to have got its files from here. "
                "Run it again where it was submitted, or submit it anew."
            )
    unfetched = Selection([job_id(job) for job in jobs if FETCHED not in job and job.get("NumJobStarts")])
    if unfetched.jobs and (node.has_role or node.schedd or await node.transport.offload(node.is_running)):
        for job in await collect(node, Service.SCHEDD, QueryJobs(unfetched, ["ClusterId", "ProcId"], 1)):
            raise RefusedError(
                f"the outputs of job {job_id(job)} are still on the submit node, and would later replace the "
                f"new ones. First run `pycondor transfer-data {job['ClusterId']}`."
            )


async def carry_out(node: LocalNode, plan: Plan) -> Rerun:
    """Queues a cluster for each that the jobs first came from."""
    submitted: list[Submitted] = []
    jobs: dict[JobId, JobId] = {}
    kept: list[str] = []
    for old in plan.clusters:
        description = Description._expanding(partial(_expand, old, plan, jobs, kept, node.schedd is None))
        try:
            submitted.append(new := await submit(node, description, None, None, SPOOL_NAME in old[0]))
        except PoolError as error:
            if submitted:
                error.args = (f"{error} Before that, {len(jobs)} job(s) were queued again.",)
            raise
        jobs.update(zip(map(job_id, old), new.job_ids, strict=True))
    warnings = tuple(dict.fromkeys(warning for each in submitted for warning in each.warnings))
    return Rerun(
        submitted=submitted, jobs=jobs, unfinished=plan.unfinished, kept_errors=kept, warnings=warnings
    )


def _expand(
    old: list[ClassAd],
    plan: Plan,
    queued: dict[JobId, JobId],
    kept: list[str],
    is_here: bool,
    inputs: ExpansionInputs,
) -> Submission:
    """Makes the new jobs' ads, and then copies the old jobs' standard error, adding to `kept`."""
    if (owner := old[0].get("Owner")) != inputs.owner:
        raise RefusedError(f"job {job_id(old[0])} belongs to {owner}, who alone can run it again.")
    is_whole = plan.is_for_all and len(old) == whole(old[0], "TotalSubmitProcs") and RERUN_OF not in old[0]
    ads = [each for job in old for each in _as_new(job, is_whole=is_whole, is_for_all=plan.is_for_all)]
    set_lists(ads, old, plan.awaited, queued)
    amendments = Amendments(plan.commands, inputs.config, os.environ) if plan.commands else None
    if amendments and dags.DAG_FILE in ads[0]:
        raise RefusedError("a DAG's nodes take their settings from their submit files. Change those.")
    for ad in ads:
        ad.update(amendments.of(ad) if amendments else ())
    for job in old:
        if (is_here or SPOOL_NAME in job) and job.get("NumJobStarts") and (path := error_file(job)):
            try:
                kept += filter(None, [keep_error_file(path, job)])
            except OSError as error:
                raise PoolError(
                    f"{path} cannot be copied ({error.strerror}), so nothing was queued."
                ) from None
    shared = ads[0].copy()
    shared.update({"ClusterId": inputs.cluster, RERUN_OF_CLUSTER: first_job(old[0]).cluster})
    jobs = [_over(shared, ads[0], ad, proc) for proc, ad in enumerate(ads)]
    return Submission(shared, jobs, list(amendments.warnings) if amendments else [])


def _as_new(job: ClassAd, *, is_whole: bool, is_for_all: bool) -> list[ClassAd]:
    """The ads that would submit the job: one, or one for each group of a parallel job's nodes."""
    first = first_job(job)
    facts: dict[str, object] = {"JobStatus": JobStatus.IDLE.value, RERUN_OF: str(first)}
    if not is_whole and (since := _shared_folder_since(job)):
        facts[RERUN_SINCE] = since
    facts |= kept_streams(job)
    if dags.DAG_FILE in job and dags.HOST not in job:  # The submit refuses a detached one.
        *words, last = job_arguments(job)
        options = replace(DagOptions.from_text(last), force=is_for_all, rescue=None)
        facts["Arguments"] = join_words([*words, options.as_text()])
    ads = []
    for group in node_groups(job):
        source = as_submitted(group.ad) if SPOOL_NAME in job else group.ad
        ad = ClassAd((name, value) for name, value in source.items() if _is_submitted(name))
        ad.update(facts)
        ads.append(ClassAd((name, value) for name, value in ad.items() if value is not UNDEFINED))
    return ads


def _shared_folder_since(job: ClassAd) -> int | None:
    """From when on a file beside the job's outputs may be a sibling's, which the rerun must not replace."""
    if ending_of(job) is Ending.SUCCEEDED and FILES_RETURNED not in job:
        return None  # Every name that it returned was its own.
    if RERUN_OF in job:
        return whole(job, RERUN_SINCE) or _submitted_at(job)
    return _submitted_at(job) if whole(job, "TotalSubmitProcs") > 1 else None


def _submitted_at(job: ClassAd) -> int:
    return (submitted_at(job.get("GlobalJobId")) or whole(job, "QDate")) - _CLOCK_ERROR_S


def _is_submitted(name: str) -> bool:
    key = name.lower()
    if key.startswith("dag_"):
        return name in _OF_THE_DAG_FILE
    is_from_a_match = key.startswith("match_") or key.endswith("provisioned")
    return key not in _DROPPED and not is_from_a_match and name not in ("ClusterId", "ProcId", FURTHER_GROUPS)


def _over(shared: ClassAd, first: ClassAd, ad: ClassAd, proc: int) -> ClassAd:
    """`ad` as its differences from the cluster's first job."""
    changed, removed = changes(first, ad)
    return ClassAd({**changed.own(), **dict.fromkeys(removed, UNDEFINED), "ProcId": proc}, parent=shared)
