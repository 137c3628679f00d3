"""Keeps back the jobs that wait for others, holds them when one of those fails, and lets them go on.

A gate's state is committed with the change that caused it. Its jobs are then brought into line in turns,
which a restart repeats.
"""

import asyncio
from collections.abc import Callable, Iterator

from ....classad.sharing import remove
from ....classad.vocabulary import AFTER, AFTER_ANY, AWAITED, HoldCode, JobStatus
from ....protocol.commands.attempts import Hold
from ...core.jobs.attributes import text
from ...core.pool.queries import in_turns
from ...core.runtime.context import Context
from ..queue.model import Cluster, Job
from ..queue.prerequisites import Gate, Prerequisites
from ..queue.state import JobQueue
from ..storage.group_commit import Journal

_LONGEST_LIST = 200


class Dependants:
    def __init__(self, context: Context, queue: JobQueue, journal: Journal) -> None:
        self._context, self._queue, self._journal = context, queue, journal
        self.prerequisites = Prerequisites(self._gate_changed, self._save_soon)
        self._unsaved: dict[Gate, None] = {}
        self._faults: dict[Gate, str] = {}  # As of when their jobs were last reviewed.
        self._pending: dict[Cluster | Job, None] = {}
        self._reviewing: asyncio.Task[None] | None = None
        self._is_started = False

    def recover(self, has_lost: Callable[[int], bool]) -> None:
        """Once the stored clusters are in the queue, and before any job changes."""
        clusters = self._queue.clusters.values()
        self._pending |= dict.fromkeys(cluster for cluster in clusters if AWAITED in cluster.ad)
        self.prerequisites.recover(clusters, has_lost)
        self._save_unless_in_transaction()

    def start(self) -> None:
        self._is_started = True
        self._review_soon()

    def attach(self, gate: Gate) -> None:
        """Has a new cluster wait, if it still has to. The caller stores and queues it, with no pause."""
        self.prerequisites.attach(gate)
        if gate.is_open:
            self.prerequisites.drop(gate)
        else:
            gate.cluster.ad[AWAITED] = gate.stored()
            self._gate_changed(gate)
        self._save_unless_in_transaction()

    def cluster_queued(self, cluster: Cluster) -> None:
        self.prerequisites.cluster_queued(cluster)
        self._save_unless_in_transaction()

    def job_changed(self, job: Job) -> None:
        self.prerequisites.job_changed(job)
        if job.cluster.is_dependant:
            gate = self.prerequisites.gates.get(job.cluster)
            if gate and not job.cluster.jobs:
                self._drop(gate)
            elif gate and gate.failed and job.status is JobStatus.IDLE:  # Another hold has been lifted.
                self._pending[job] = None
                self._review_soon()
        if self._unsaved:
            self._save_unless_in_transaction()

    def wait_reason(self, job: Job) -> str:
        """For a job that `waits_for_others`."""
        aims = [
            f"{_listed(words)} to {aim}"
            for name, aim in ((AFTER, "succeed"), (AFTER_ANY, "end"))
            if (words := text(job.ad, name))
        ]
        gate = self.prerequisites.gates.get(job.cluster)
        other = gate.unfinished_job if gate else None
        example = f"; job {other.id} is {other.status.name.lower()}" if other else ""
        return f"it waits for {' and for '.join(aims)}{example}"

    def save_gates(self) -> Iterator[None]:
        """Stores a changed gate at each step. A transaction does so last, and so once for all its jobs."""
        while self._unsaved:
            gate, _ = self._unsaved.popitem()
            cluster = gate.cluster
            # An open gate leaves the attribute empty until its jobs have been reviewed.
            stored = gate.stored() if cluster.is_dependant else ""
            if cluster.jobs and AWAITED in cluster.ad and cluster.ad[AWAITED] != stored:
                cluster.ad[AWAITED] = stored
                self._journal.save_cluster(cluster)
            yield

    def _save_soon(self, gate: Gate) -> None:
        self._unsaved[gate] = None

    def _save_unless_in_transaction(self) -> None:
        if self._unsaved and not self._journal.is_in_transaction:
            for _ in self.save_gates():
                pass

    def _drop(self, gate: Gate) -> None:
        self.prerequisites.drop(gate)
        self._faults.pop(gate, None)

    def _gate_changed(self, gate: Gate) -> None:
        if gate.is_open:
            gate.cluster.is_dependant = False
            self._drop(gate)
            self._save_soon(gate)
        elif gate.fault == self._faults.get(gate, ""):
            return
        else:
            self._faults[gate] = gate.fault
        self._pending[gate.cluster] = None
        self._review_soon()

    def _review_soon(self) -> None:
        if self._is_started and self._pending and (not self._reviewing or self._reviewing.done()):
            self._reviewing = self._context.spawn(self._review_pending(), "jobs that wait for others")

    async def _review_pending(self) -> None:
        while self._pending:
            pending, self._pending = self._pending, {}
            async for _ in in_turns(step for each in pending for step in self._review(each)):
                pass

    def _review(self, subject: Cluster | Job) -> Iterator[None]:
        if isinstance(subject, Job):
            self._apply(subject)
            yield
            return
        was_open = not subject.is_dependant
        yield from map(self._apply, list(subject.jobs.values()))
        if was_open and subject.jobs:
            remove(subject.ad, [AWAITED])
            self._journal.save_cluster(subject)

    def _apply(self, job: Job) -> None:
        gate, now = self.prerequisites.gates.get(job.cluster), self._context.world.now()
        fault = gate.fault if gate and job.waits_for_others else ""
        if job.is_held_for_others and not fault:
            cause = "a failed job that it waits for is being run again" if gate else "its wait is over"
            self._queue.release_dependant(job, f"as {cause}", now)
        elif job.is_held_for_others and job.ad.get("HoldReason") != fault:
            self._queue.record(job, {"HoldReason": fault})
        elif job.status is JobStatus.IDLE and fault:
            self._queue.hold(job, Hold(HoldCode.PREREQUISITE_FAILED.value, 0, fault), now)
        elif job.status is JobStatus.IDLE and not job.attempt:
            self._queue.recheck_bar(job)


def _listed(words: str) -> str:
    listed = words.replace(",", ", ")
    return listed if len(listed) <= _LONGEST_LIST else f"{listed[:_LONGEST_LIST]}..."
