"""Leaving out the jobs of a node that succeeded in an earlier run of its DAG.

Before a node of several jobs is submitted, its *plan* is written to the progress file: which jobs it has, and
which are left out. With the jobs' exit codes, that gives the rescue file its DONE_JOBS lines.
"""

import hashlib
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...classad import ClassAd
from ...classad.parallel import is_parallel
from ...config.dag import DagNode
from ...config.submit import Submission
from ...protocol.formats.dag_progress import DagProgress, DoneJobs
from ...protocol.formats.file_notes import SHARES_OUTPUTS
from .._dag.records import note_progress
from .._jobs.submit import separate_output_names

# What makes a job the same as before. Its requests and policies may change.
_IDENTITY = ("Cmd", "Arguments", "Args", "Environment", "Iwd", "In", "Out", "Err", "TransferInput")
_READS_ITS_ID = re.compile(r"(?i)\$\$\(.*(ClusterId|ProcId|GlobalJobId)")
_DIGITS = 8  # Of one job's checksum.


class Plan(NamedTuple):
    cluster: int  # The value of $(Cluster).
    checksums: str  # Of all the node's jobs, by $(Process).
    left_out: str  # Ranges of $(Process).

    @property
    def size(self) -> int:
        return len(self.checksums) // _DIGITS

    def all_codes(self, codes: Sequence[int | None]) -> list[int | None]:
        """From the submitted jobs' codes by ProcId to all the jobs' codes by $(Process)."""
        left_out, given = _numbers(self.left_out, self.size), iter(codes)
        return [0 if process in left_out else next(given, None) for process in range(self.size)]

    def digest(self, processes: Iterable[int]) -> str:
        own = (self.checksums[_DIGITS * each : _DIGITS * (each + 1)] for each in sorted(processes))
        return hashlib.sha256("".join(own).encode()).hexdigest()[:16]

    def done_jobs(self, codes: Sequence[int | None]) -> DoneJobs | None:
        """None if no job has succeeded. Or if all have, as the node's POST script has then rejected them."""
        done = [process for process, code in enumerate(self.all_codes(codes)) if code == 0]
        return DoneJobs(_ranges(done), self.cluster, self.digest(done)) if 0 < len(done) < self.size else None


class Plans:
    def __init__(self, dag_path: str, progress: DagProgress, log: logging.Logger) -> None:
        self._path, self._progress, self._log = dag_path, progress, log

    def of(self, node: DagNode, retry: int) -> Plan | None:
        stored = self._progress.steps.get((node.name, retry, "PLAN"))
        return Plan(*stored) if stored else None

    def submission(
        self, node: DagNode, retry: int, expand: Callable[[int, str], Submission], cluster: int, owner: str
    ) -> Submission:
        """Gives the node's jobs that have yet to succeed. Raises SourceError."""
        if earlier := self._progress.done_jobs.get(node.name):
            submission = expand(earlier.cluster, owner)  # So that names with $(Cluster) stay as they were.
            plan, done = (
                _plan(node, submission, earlier.cluster),
                _numbers(earlier.ranges, len(submission.jobs)),
            )
            if plan and len(done) < plan.size and plan.digest(done) == earlier.digest:
                self._log.info("Node %s: %d of its %d jobs are done already", node.name, len(done), plan.size)
                self._note(node, retry, plan._replace(left_out=earlier.ranges))
                return submission._replace(
                    jobs=[ad for at, ad in enumerate(submission.jobs) if at not in done]
                )
            self._log.warning("Node %s has changed since some of its jobs succeeded, so all run", node.name)
        submission = expand(cluster, owner)
        if (plan := _plan(node, submission, cluster)) or self.of(node, retry):
            self._note(node, retry, plan)
        return submission

    def _note(self, node: DagNode, retry: int, plan: Plan | None) -> None:
        self._progress.steps[node.name, retry, "PLAN"] = plan
        # A lost plan only has the whole node run again, unless it left jobs out.
        is_urgent = node.name in self._progress.done_jobs
        note_progress(self._path, node.name, retry, "PLAN", plan, is_urgent=is_urgent)


def _plan(node: DagNode, submission: Submission, cluster: int) -> Plan | None:
    """None if the node's jobs can only run together. A PRE script may undo what they did."""
    if len(submission.jobs) < 2 or "PRE" in node.scripts or is_parallel(submission.cluster_ad):
        return None
    separate_output_names(submission)  # Those names depend on the other jobs.
    identities = list(map(_identity, submission.jobs))
    if SHARES_OUTPUTS in submission.cluster_ad or any(map(_READS_ITS_ID.search, identities)):
        return None
    return Plan(cluster, "".join(f"{zlib.crc32(each.encode()):08x}" for each in identities), "")


def _identity(job: ClassAd) -> str:
    return ascii([str(job.get(name, "")) for name in _IDENTITY])


def _ranges(numbers: list[int]) -> str:
    """Such as 0-2,5."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _numbers(ranges: str, size: int) -> set[int]:
    """Those that are below `size`."""
    spans = (span.split("-") for span in ranges.split(",") if span)
    return {number for span in spans for number in range(int(span[0]), min(int(span[-1]) + 1, size))}
