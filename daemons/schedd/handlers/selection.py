"""Finding the jobs that a user has named, in the queue and in the history."""

import dataclasses
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import cache, partial
from itertools import chain, filterfalse, islice

from ....classad import ClassAd
from ....classad.endings import RERUN_OF_CLUSTER
from ....classad.vocabulary import JobId
from ....classad.wire import from_wire
from ....protocol.commands.queue import Selection
from ....protocol.wire.frames import pack, unpack
from ...core.jobs.accounts import foreign_user, person_of
from ...core.jobs.attributes import number, text
from ...core.pool.queries import in_turns
from ..authorization import Caller
from ..queue.model import Cluster, Extra, Job
from ..queue.state import JobQueue
from ..storage.repair import Repairs
from ..storage.sqlite import Row, Store

_ANY_DOMAIN = "*"
_BATCH_NAME = "JobBatchName"
_PAGE_ROWS = 500
_MOST_CLUSTERS_BY_INDEX = 500
_MOST_PROCS_IN_SQL = 400


def with_known_owners(selection: Selection, caller: Caller, domain: str) -> Selection:
    """Puts users' names as the queue has them. `domain` is that of this node's own accounts."""
    owners = [caller.owner, caller.person, caller.account] if selection.mine else []
    for name in selection.owners:
        account, at, their_domain = name.rpartition("@")
        if not at:
            owners.append(f"{name}:{_ANY_DOMAIN}")
        else:
            owners += [name, foreign_user(f"{account}@{their_domain.lower()}")]
            owners += [account] if their_domain.lower() == domain.lower() else []
    return dataclasses.replace(selection, owners=owners)


def with_batches(selection: Selection, queue: JobQueue, caller: Caller, domain: str) -> Selection:
    """Adds the queue's jobs that are named as the caller's batches or as reruns, and knows the owners.

    A word that names the owner of a queued job is no batch's name.
    """
    known = with_known_owners(selection, caller, domain)
    if not selection.owners and not selection.reruns_of:
        return known
    clusters, jobs, rerun = list(selection.clusters), list(selection.jobs), set(selection.reruns_of)
    owners = {cluster.owner for cluster in queue.clusters.values()}

    def is_owner(word: str) -> bool:
        spellings = set(with_known_owners(Selection(owners=[word]), caller, domain).owners)
        return any(_is_among(owner, spellings) for owner in owners)

    names, own = set(filterfalse(is_owner, selection.owners)), set(filter(caller.is_user_of, owners))
    for cluster in queue.clusters.values() if names or rerun else ():
        is_own = names and cluster.owner in own
        if rerun and number(cluster.ad, RERUN_OF_CLUSTER) in rerun:
            clusters.append(cluster.id)
        elif is_own and _BATCH_NAME.lower() in cluster.own_names:
            jobs += (job.id for job in cluster.jobs.values() if text(job.ad, _BATCH_NAME) in names)
        elif is_own and text(cluster.ad, _BATCH_NAME) in names:
            clusters.append(cluster.id)
    return dataclasses.replace(known, clusters=clusters, jobs=jobs)


def _is_among(owner: str, owners: set[str]) -> bool:
    return not owners.isdisjoint((owner, person_of(owner, ""), f"{owner.partition(':')[0]}:{_ANY_DOMAIN}"))


def names_nothing(selection: Selection) -> bool:
    return not (selection.jobs or selection.clusters or selection.owners or selection.reruns_of)


def named_clusters(queue: JobQueue, selection: Selection) -> list[Cluster]:
    """Those that have, or had, a job that is named."""
    ids = whole_clusters(queue, selection) | {job.cluster for job in selection.jobs}
    return [queue.clusters[id] for id in ids if id in queue.clusters]


def whole_clusters(queue: JobQueue, selection: Selection, among: Iterable[Cluster] | None = None) -> set[int]:
    """The ids of those whose jobs are all named. Clusters that are not `among` these may be left out."""
    wanted, owners = set(selection.clusters), set(selection.owners)
    if owners or names_nothing(selection):
        is_named = cache(lambda owner: not owners or _is_among(owner, owners))
        clusters = queue.clusters.values() if among is None else among
        wanted.update(cluster.id for cluster in clusters if is_named(cluster.owner))
    elif selection.with_nodes and any(queue.clusters[id].is_dag for id in wanted if id in queue.clusters):
        for id, cluster in sorted(queue.clusters.items()):
            wanted.update([id] if cluster.dag in wanted else [])
    return wanted


def named_jobs(queue: JobQueue, selection: Selection, *, with_unmaterialized: bool = False) -> list[Job]:
    """In id order, before the constraint."""
    return list(chain.from_iterable(_by_cluster(queue, selection, with_unmaterialized)))


def first_named_jobs(queue: JobQueue, selection: Selection, count: int) -> list[Job]:
    return list(islice(chain.from_iterable(_by_cluster(queue, selection, False)), count))


def named_by_cluster(queue: JobQueue, selection: Selection) -> Iterator[list[Job]]:
    """The named jobs in a list for each cluster, which is made when the caller comes to it."""
    return map(list, _by_cluster(queue, selection, False))


def _by_cluster(queue: JobQueue, selection: Selection, with_unmaterialized: bool) -> Iterator[Iterable[Job]]:
    whole, procs = whole_clusters(queue, selection), named_procs(selection)
    for cluster in filter(None, map(queue.clusters.get, sorted(whole | procs.keys()))):
        jobs = jobs_among(cluster, None if cluster.id in whole else procs[cluster.id])
        if cluster.counts[Extra.UNMATERIALIZED] and not with_unmaterialized:
            jobs = (job for job in jobs if not job.is_unmaterialized)
        yield jobs


def named_procs(selection: Selection) -> dict[int, set[int]]:
    """The jobs that are named one by one, for each cluster."""
    procs: dict[int, set[int]] = {}
    for cluster_id, proc in selection.jobs:
        procs.setdefault(cluster_id, set()).add(proc)
    return procs


def jobs_among(cluster: Cluster, procs: Iterable[int] | None) -> Iterable[Job]:
    """In id order, for use before the cluster changes. None stands for all."""
    if procs is None:
        return cluster.jobs.values()
    return [cluster.jobs[proc] for proc in sorted(procs) if proc in cluster.jobs]


async def named_history(
    repairs: Repairs, store: Store, selection: Selection, caller: Caller, domain: str
) -> AsyncIterator[tuple[str, ClassAd]]:
    """Each job's owner and ad, the latest first, before the constraint."""
    names, packed_names = set(selection.owners), list(map(pack, selection.owners))
    selection = with_known_owners(selection, caller, domain)
    jobs, clusters, owners = set(selection.jobs), set(selection.clusters), set(selection.owners)
    if selection.reruns_of:
        clusters |= await repairs.read(partial(_reruns_among_past, store, set(selection.reruns_of)))
        if not (jobs or clusters or owners):
            return
    involved = sorted(clusters | {job.cluster for job in jobs})
    narrowed = involved if not owners and 0 < len(involved) <= _MOST_CLUSTERS_BY_INDEX else None
    procs = {job.proc for job in jobs}
    if clusters or owners or len(procs) > _MOST_PROCS_IN_SQL:
        procs.clear()
    before = 2**63 - 1
    while True:
        rows, stored = await repairs.read(partial(_history_page, store, before, narrowed, procs))
        if not rows:
            return
        before = rows[-1][0]
        parents: dict[int, ClassAd] = {}
        async for _, cluster, proc, ad in in_turns(rows):
            if cluster not in stored:
                continue  # It was forgotten just now.
            owner, shared = stored[cluster]
            is_named = (
                names_nothing(selection)
                or cluster in clusters
                or _is_among(owner, owners)
                or JobId(cluster, proc) in jobs
            )
            if is_named or any(name in shared or name in ad for name in packed_names):
                if cluster not in parents:
                    parents[cluster] = from_wire(unpack(shared))
                job = from_wire(unpack(ad), parents[cluster])
                if is_named or (text(job, _BATCH_NAME) in names and caller.is_user_of(owner)):
                    yield owner, job


def _reruns_among_past(store: Store, clusters: set[int]) -> set[int]:
    """The stored clusters that rerun jobs of these."""
    later = store.clusters_with(pack(RERUN_OF_CLUSTER), after=min(clusters))
    return {id for id, ad in later if number(from_wire(unpack(ad)), RERUN_OF_CLUSTER) in clusters}


def _history_page(
    store: Store, before: int, clusters: list[int] | None, procs: set[int]
) -> tuple[list[Row], dict[int, Row]]:
    """The rows, and their clusters' owners and ads."""
    rows = store.history_page(before, clusters, _PAGE_ROWS, procs)
    return rows, store.clusters({row[1] for row in rows})
