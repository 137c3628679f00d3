"""A batch's report, as `pycondor report` gives it, but with no line of a job's standard error."""

import dataclasses

from ...classad import dags
from ...classad.endings import ERROR_LINE
from ...classad.vocabulary import JobId
from ...protocol.commands.queue import Selection
from .._jobs.report import ATTRIBUTES, latest_jobs, summarise
from .._pool import Pool
from .._rpc.transport import run_blocking
from . import graphs
from .batches import Batch
from .jobs import LONGEST_TEXT, Json, find_jobs

_ATTRIBUTES = [name for name in ATTRIBUTES if name != ERROR_LINE]
_MOST_JOBS = 10_000  # Of a larger batch, some are chosen. The ads are all in memory at once.
_MOST_GROUPS, _MOST_IDS = 20, 12
_JOBS_PER_FRESH_S = 200
_FINISHED_FRESH_S = 600.0


def fresh_s(batch: Batch) -> float:
    """For how long its report may be shown again."""
    jobs = min(sum(each.size for each in batch.clusters), _MOST_JOBS)
    return max(2.0, jobs / _JOBS_PER_FRESH_S) if batch.is_active else _FINISHED_FRESH_S


def report_of(pool: Pool, batch: Batch) -> Json:
    clusters = [each for each in batch.clusters if each.nodes is None]  # A DAG's own job only waits.
    is_sample, forgotten = sum(each.size for each in clusters) > _MOST_JOBS, 0
    if is_sample or not clusters:
        ads = find_jobs(pool, _sample(batch), _ATTRIBUTES)
    else:
        selection = Selection(clusters=[each.number for each in clusters])
        ads, forgotten = run_blocking(latest_jobs(pool._node, selection, _ATTRIBUTES))
        # That leaves out the clusters of which no job is left, but which this server remembers.
        found = {ad["ClusterId"] for ad in ads}
        lost = (batch.ended_jobs(each, only_failed=False) for each in clusters if each.number not in found)
        forgotten += sum(job not in batch.replaced for some in lost for job in some)
    report = summarise(ads)
    dag_jobs = find_jobs(
        pool, [JobId(batch.dag, 0)] if batch.dag else [], ["ClusterId", "ProcId", dags.FAILURES]
    )
    return {
        "sample": len(ads) if is_sample else 0,
        "forgotten": forgotten,
        "failed_nodes": [row for ad in dag_jobs for row in graphs.failure_rows(ad)],
        "failures": [
            {
                "cause": each.cause[:LONGEST_TEXT],
                "error_file": each.error_file[:LONGEST_TEXT],
                **_ids(each.jobs),
            }
            for each in report.failures[:_MOST_GROUPS]
        ],
        "more_failures": sum(len(each.jobs) for each in report.failures[_MOST_GROUPS:]),
        "restarts": _ids(list(report.restarts)),
        "reruns": _ids(report.reruns),
        "uses": list(map(dataclasses.asdict, report.uses)),
        "next_requests": report.next_requests,
    }


def _sample(batch: Batch) -> list[JobId]:
    """Jobs that have ended: up to half are failures, and the rest are spread over the batch."""
    clusters = [each for each in batch.clusters if each.nodes is None]
    failed = [job for each in clusters for job in batch.ended_jobs(each, only_failed=True)]
    left_out = {*failed, *batch.replaced}
    others = [
        job for each in clusters for job in batch.ended_jobs(each, only_failed=False) if job not in left_out
    ]
    return _spread(failed, _MOST_JOBS // 2) + _spread(others, _MOST_JOBS // 2)


def _spread(jobs: list[JobId], most: int) -> list[JobId]:
    return jobs[:: max(1, -(-len(jobs) // most))]


def _ids(jobs: list[JobId]) -> Json:
    return {"count": len(jobs), "ids": list(map(str, sorted(jobs)[:_MOST_IDS]))}
