"""Finding the jobs that a new cluster is to wait for, in the queue and the history."""

import asyncio
import contextlib
import re
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ....classad import UNDEFINED, ClassAd, dags
from ....classad.endings import RERUN_OF_CLUSTER
from ....classad.sharing import inherit_all
from ....classad.vocabulary import AFTER, AFTER_ANY, NOT_WAITING, JobId, JobStatus
from ....protocol.commands.queue import Selection
from ....protocol.commands.spool import FETCHED, SPOOL_NAME
from ....protocol.errors import Cause, Refused
from ....protocol.wire.frames import pack
from ...core.jobs.attributes import number, text
from ...core.pool.queries import in_turns
from ...core.runtime.context import CannotRun
from ..authorization import Caller
from ..holds.dependants import Dependants
from ..queue.model import Cluster, Job
from ..queue.prerequisites import Gate, Source, Task, bits_of, fault_of, source_of, task_number
from ..services import Services
from ..storage.repair import Repairs
from ..storage.run_history import RunHistory
from ..storage.sqlite import Store
from .selection import named_history, named_jobs, with_batches

_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?")
_NAMES = frozenset({AFTER.lower(), AFTER_ANY.lower()})
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)
_MOST_CLUSTERS = 5000  # Each takes up to 100 bytes of the waiting cluster's ad.

# By id, each job's owner and ad, and the job itself if it was in the queue.
_Found = dict[JobId, tuple[str, ClassAd, Job | None]]


class _Named(NamedTuple):
    """The tasks of one cluster that a word names."""

    source: Source
    cluster: int
    bits: bytes


@dataclass
class Awaited:
    """What a submit waits for."""

    gate: Gate
    caller: Caller
    warnings: list[str] = field(default_factory=list)
    found: _Found = field(default_factory=dict)


class After:
    def __init__(
        self,
        services: Services,
        dependants: Dependants,
        store: Store,
        repairs: Repairs,
        run_history: RunHistory,
    ) -> None:
        self._queue, self._journal, self._link = services.queue, services.journal, services.link
        self._dependants, self._prerequisites = dependants, dependants.prerequisites
        self._store, self._repairs, self._run_history = store, repairs, run_history
        self._later_runs: dict[Source, dict[Cluster, None]] = {}  # The reruns and the DAGs in the queue.
        self._turn = asyncio.Lock()  # A submit must not meet a task that another is still looking into.

    def cluster_queued(self, cluster: Cluster) -> None:
        if cluster.is_dag or RERUN_OF_CLUSTER in cluster.ad:
            self._later_runs.setdefault(source_of(cluster.owner, cluster.ad), {})[cluster] = None

    def job_left(self, job: Job) -> None:
        if self._later_runs and not (cluster := job.cluster).jobs:
            source = source_of(cluster.owner, cluster.ad)
            self._later_runs.get(source, {}).pop(cluster, None)
            if not self._later_runs.get(source):
                self._later_runs.pop(source, None)

    def check_is_only_rerun(self, cluster: Cluster) -> None:
        """Refuses a rerun of a job that another is running again, as both would write the same files."""
        source = source_of(cluster.owner, cluster.ad)
        if RERUN_OF_CLUSTER not in cluster.ad or source not in self._later_runs:
            return
        tasks = {task_number(source, job.ad) for job in cluster.jobs.values()}
        for job in (job for other in self._later_runs[source] for job in other.jobs.values()):
            if job.status not in _ENDED and task_number(source, job.ad) in tasks:
                raise _invalid(f"job {job.id} is already running this work again")

    @contextlib.asynccontextmanager
    async def resolved(self, cluster: Cluster, caller: Caller) -> AsyncIterator[Awaited | None]:
        """Gives what a new cluster waits for, and follows that within the block. Raises Refused."""
        if not (words := await _words_of(cluster)):
            yield None
            return
        awaited = Awaited(Gate(cluster), caller)
        try:
            try:
                async with self._turn:
                    await self._resolve(awaited, words)
            except (sqlite3.Error, CannotRun) as error:
                message = f"nothing was queued, as the history cannot be read: {error}"
                raise Refused(Cause.UNKNOWN, message) from None
            yield awaited
        finally:
            if cluster not in self._prerequisites.gates:
                self._prerequisites.drop(awaited.gate)

    def attach(self, awaited: Awaited) -> list[str]:
        """Has the cluster wait, as it enters the queue. Gives warnings. Raises Refused."""
        gate, own = awaited.gate, self._own_sources(awaited.gate.cluster)
        # Only now, as another rerun may have been queued since the words were resolved.
        if own and not own.isdisjoint(self._prerequisites.sources_awaited_by(gate.groups)):
            raise _invalid("these jobs would wait for jobs that wait for them. Leave those out")
        self._dependants.attach(gate)
        return awaited.warnings + ([f"these jobs are held. {gate.fault}"] if gate.fault else [])

    async def _resolve(self, awaited: Awaited, words: dict[str, bool]) -> None:
        await self._run_history.take_in()
        gate, new = awaited.gate, dict[Source, dict[int, Task]]()
        for word, must_succeed in words.items():
            for source, cluster, bits in await self._named_by(awaited, word, must_succeed):
                steps = self._prerequisites.add_group(gate, source, bits, cluster, must_succeed=must_succeed)
                async for task in in_turns(steps):
                    if task:
                        new.setdefault(source, {})[task.number] = task
                if len(gate.groups) > _MOST_CLUSTERS:
                    raise _invalid(f"a submit may wait for {_MOST_CLUSTERS} clusters at most. Use a DAG")
        if new:
            await self._look_into(awaited, new)
        awaited.found.clear()

    async def _named_by(self, awaited: Awaited, word: str, must_succeed: bool) -> list[_Named]:
        own = awaited.gate.cluster
        if not (as_id := _ID.fullmatch(word)):
            jobs = await self._batch(awaited, word, must_succeed)
        elif (cluster := int(as_id[1])) >= own.id:
            which = "this submit's own cluster" if cluster == own.id else "not an earlier cluster"
            raise _invalid(f"it cannot wait for {word}, which is {which}. `pycondor q` lists your jobs")
        elif as_id[2]:
            jobs = await self._find(awaited, Selection(jobs=[JobId(cluster, int(as_id[2]))]))
        elif known := self._as_already_awaited(cluster):
            return [known]
        else:
            jobs = await self._whole_clusters(awaited, [cluster], must_succeed)
        if not jobs:
            what = word if as_id else f"a batch of yours called {word[:200]!r}"
            raise _invalid(
                f"it cannot wait for {what}, which is in neither the queue nor the history. "
                "`pycondor q` lists your jobs"
            )
        named = await _grouped(jobs)
        if not self._own_sources(own).isdisjoint(each.source for each in named):
            raise _invalid(f"it cannot wait for {word}, which it is a rerun or a node of. Leave that out")
        if any(job and SPOOL_NAME in ad and FETCHED not in ad for _, ad, job in jobs.values()):
            awaited.warnings.append(
                f"{word} is spooled, so its outputs stay in the spool until `pycondor transfer-data` "
                "fetches them. These jobs do not wait for that."
            )
        return named

    def _as_already_awaited(self, cluster_id: int) -> _Named | None:
        """Spares a search for each job of a cluster that another submit waits for."""
        if not (cluster := self._queue.clusters.get(cluster_id)) or cluster.spool:
            return None
        source, size = source_of(cluster.owner, cluster.ad), cluster.ad["TotalSubmitProcs"]
        bits = ((1 << size) - 1).to_bytes((size + 7) // 8, "little")
        is_known = source.origin == cluster_id and self._prerequisites.has_group(source, bits)
        return _Named(source, cluster_id, bits) if is_known else None

    async def _batch(self, awaited: Awaited, name: str, must_succeed: bool) -> _Found:
        own, caller = awaited.gate.cluster, awaited.caller
        sources = self._own_sources(own)
        # A rerun or a DAG's node may be of this batch itself, and then waits for what came before it.
        end = min([own.id, own.dag or own.id, *(each.origin for each in sources if type(each.origin) is int)])

        def in_batch(jobs: _Found) -> _Found:
            return {
                id: (owner, ad, job)
                for id, (owner, ad, job) in jobs.items()
                if text(ad, "JobBatchName") == name and caller.is_user_of(owner)
            }

        jobs = in_batch(await self._find(awaited, Selection(owners=[name])))
        samples = {id.cluster: (source_of(owner, ad), ad) for id, (owner, ad, _) in jobs.items()}
        clusters = [
            cluster
            for cluster, (source, ad) in samples.items()
            if (source.origin if isinstance(source.origin, int) else cluster) < end
            and source not in sources
            and ad.get(dags.PARENT_JOB) not in samples  # A DAG stands for its nodes, which it may retry.
        ]
        counts = Counter(id.cluster for id in jobs)
        if short := [
            each for each in clusters if counts[each] < number(samples[each][1], "TotalSubmitProcs")
        ]:
            await self._whole_clusters(awaited, short, must_succeed)  # The others may be of another batch.
        wanted = set(clusters)
        return {id: found for id, found in jobs.items() if id.cluster in wanted}

    async def _whole_clusters(self, awaited: Awaited, clusters: list[int], must_succeed: bool) -> _Found:
        jobs = await self._find(awaited, Selection(clusters=clusters))
        counts = Counter(id.cluster for id in jobs)
        for cluster, ad in {id.cluster: ad for id, (_, ad, _) in jobs.items()}.items():
            if must_succeed and (forgotten := int(number(ad, "TotalSubmitProcs")) - counts[cluster]) > 0:
                raise _invalid(
                    f"the history has forgotten {forgotten} job(s) of cluster {cluster}, so whether they "
                    "succeeded is not known. Use -after-any, or raise MAX_HISTORY_LOG for the next time"
                )
        return jobs

    async def _look_into(self, awaited: Awaited, new: dict[Source, dict[int, Task]]) -> None:
        """Finds the runs of tasks that nobody has waited for. Reruns that come from now on are heard of."""
        origins = [source.origin for source in new if isinstance(source.origin, int)]
        clusters = [cluster.id for source in new for cluster in self._later_runs.get(source, ())]
        # A rerun may have been named while its first job is still in progress.
        clusters += set(origins) - {id.cluster for id in awaited.found}
        if len(origins) < len(new):
            clusters += await self._runs_of_dags(awaited, new)
        if clusters or origins:
            await self._find(awaited, Selection(clusters=clusters, reruns_of=origins))
        # In order, so that of the runs that have ended the latest decides.
        async for _, (owner, ad, job) in in_turns(sorted(awaited.found.items())):
            source = source_of(owner, ad)
            if source in new and (task := new[source].get(task_number(source, ad))):
                if job and not job.is_kept:
                    self._prerequisites.add_run(task, job)
                else:
                    self._prerequisites.set_fault(task, fault_of(ad))

    async def _runs_of_dags(self, awaited: Awaited, sources: Iterable[Source]) -> list[int]:
        """The stored clusters that may be later runs of these DAGs."""
        await self._await_commit()
        first = min(id.cluster for id in awaited.found)
        searches = [
            partial(self._store.clusters_with, pack(each.origin), after=first)
            for each in sources
            if isinstance(each.origin, str)
        ]
        return [cluster for search in searches for cluster, _ in await self._repairs.read(search)]

    async def _find(self, awaited: Awaited, selection: Selection) -> _Found:
        """The queue comes first: a job that leaves it meanwhile is then in the history."""
        known = selection
        if selection.owners:  # Not for `reruns_of`, as this looks at every cluster.
            known = with_batches(selection, self._queue, awaited.caller, self._domain)
        queued = named_jobs(self._queue, known, with_unmaterialized=True)
        jobs: _Found = {job.id: (job.cluster.owner, job.ad, job) async for job in in_turns(queued)}
        if not self._is_all_queued(selection, queued):
            await self._await_commit()
            past = named_history(self._repairs, self._store, selection, awaited.caller, self._domain)
            async for owner, ad in past:
                jobs.setdefault(JobId(ad["ClusterId"], ad["ProcId"]), (owner, ad, None))
        awaited.found |= jobs
        return jobs

    @staticmethod
    def _is_all_queued(selection: Selection, queued: list[Job]) -> bool:
        if selection.owners or selection.reruns_of or not queued or len(selection.clusters) > 1:
            return False
        return len(queued) == (len(selection.jobs) or queued[0].ad["TotalSubmitProcs"])

    async def _await_commit(self) -> None:
        is_behind = self._journal.has_uncommitted_history()
        if is_behind and not await self._journal.unless_stalled(self._journal.committed()):
            raise Refused(Cause.UNAVAILABLE, "nothing was queued, as the queue cannot be written.")

    def _own_sources(self, cluster: Cluster) -> set[Source]:
        """The sources with a task that cannot end before this cluster has, which is not yet queued."""
        own = source_of(cluster.owner, cluster.ad)
        sources = set() if own.origin == cluster.id else {own}
        while (dag := self._queue.dag_of(cluster)) and dag.cluster.id < cluster.id:
            cluster = dag.cluster
            sources.add(source_of(cluster.owner, cluster.ad))
        return sources

    @property
    def _domain(self) -> str:
        return self._link.membership.claims.domain


async def _words_of(cluster: Cluster) -> dict[str, bool]:
    """Each word, and whether its jobs have to succeed. It marks the jobs that have no such words."""
    jobs = list(cluster.jobs.values())
    if (
        AFTER not in cluster.ad
        and AFTER_ANY not in cluster.ad
        and all(inherit_all((job.ad for job in jobs), _NAMES))
    ):
        return {}
    stated, others = set[tuple[str, ...]](), list[Job]()
    async for job in in_turns(jobs):
        lists = tuple(_list_in(job.ad, name) for name in (AFTER_ANY, AFTER))
        if any(lists):
            stated.add(lists)
        else:
            others.append(job)
    if len(stated) > 1:
        raise _invalid("the jobs of one submit must all wait for the same jobs. Submit them separately")
    for job in others if stated else ():
        job.ad[NOT_WAITING] = True
    return {
        word.strip(): must_succeed
        for lists in stated
        for words, must_succeed in zip(lists, (False, True), strict=True)
        for word in words.split(",")
        if words
    }


def _list_in(job: ClassAd, name: str) -> str:
    if (value := job.get(name, UNDEFINED)) is UNDEFINED:
        return ""
    if not isinstance(value, str):
        raise _invalid(f'{name} must be a text in quotes, such as "12,13.2". Or use the command `after`')
    if value.strip() and not all(map(str.strip, value.split(","))):
        raise _invalid(f"{name} has a comma with no job beside it. Remove that")
    return value.strip()


async def _grouped(jobs: _Found) -> list[_Named]:
    tasks: dict[Source, tuple[int, set[int]]] = {}
    async for id, (owner, ad, _) in in_turns(jobs.items()):
        source = source_of(owner, ad)
        tasks.setdefault(source, (id.cluster, set()))[1].add(task_number(source, ad))
    return [_Named(source, cluster, bits_of(numbers)) for source, (cluster, numbers) in tasks.items()]


def _invalid(cause: str) -> Refused:
    return Refused(Cause.INVALID, f"nothing was queued: {cause}.")
