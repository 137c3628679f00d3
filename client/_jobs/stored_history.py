"""The history of a personal pool that is not running, and of its temporary stand-ins, from their files."""

import itertools
import sqlite3
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from ...classad import ClassAd
from ...classad.endings import RERUN_OF_CLUSTER
from ...classad.matching import closure, is_true
from ...classad.vocabulary import JobId
from ...classad.wire import from_wire, to_wire
from ...config import knobs
from ...protocol.commands.queue import QueryHistory, ScheddInfo, Selection, Tally
from ...protocol.formats.queue_file import QUEUE_FILE
from ...protocol.formats.stored_history import RUN_HISTORY_FILE, PastJob, StoredHistory
from ...protocol.wire.frames import unpack
from .._display.table import text, whole
from .._errors import PoolError
from .._rpc.connect import LocalNode

_ADS_AT_ONCE = 500


def history_files(node: LocalNode) -> list[Path]:
    """Those that exist, with the later jobs first."""
    paths = [node.home / RUN_HISTORY_FILE, node.config()[knobs.SPOOL] / QUEUE_FILE]
    return [path for path in paths if path.exists()]


def read_history(
    paths: list[Path], request: QueryHistory, on_ads: Callable[[list[ClassAd]], object]
) -> ScheddInfo:
    """Answers the request as a schedd would."""
    histories = [StoredHistory(path) for path in paths]
    every = (ad for history in histories for ad in _selected(history, request.selection))
    ads = (_projected(ad, request.projection) for ad in itertools.islice(every, request.limit))
    while some := list(itertools.islice(ads, _ADS_AT_ONCE)):
        on_ads(some)
    warnings = [
        f"{history.path} is damaged, so some jobs are missing. `pycondor-master` salvages it, and names them"
        for history in histories
        if history.is_damaged
    ]
    return ScheddInfo("this machine", "", Tally(), troubles=warnings)


def _selected(history: StoredHistory, selection: Selection) -> Iterator[ClassAd]:
    cluster_ad = lru_cache(maxsize=_ADS_AT_ONCE)(lambda packed: from_wire(unpack(packed)))
    jobs, clusters, owners = set(selection.jobs), set(selection.clusters), set(selection.owners)
    rerun, constraint, now = set(selection.reruns_of), selection.constraint, time.time()

    def is_named(job: PastJob) -> bool:
        if selection.mine or not (jobs or clusters or owners or rerun):  # A personal pool has one user.
            return True
        if job.cluster in clusters or JobId(job.cluster, job.proc) in jobs or job.owner in owners:
            return True
        if rerun and whole(cluster_ad(job.cluster_ad), RERUN_OF_CLUSTER) in rerun:
            return True
        names = (text(ad_of(job), name) for name in ("User", "JobBatchName"))
        return bool(owners) and not owners.isdisjoint(names)

    def ad_of(job: PastJob) -> ClassAd:
        return from_wire(unpack(job.ad), cluster_ad(job.cluster_ad))

    try:
        for ad in map(ad_of, filter(is_named, history.jobs())):
            if constraint is None or is_true(constraint.evaluate(ad, now=now)):
                yield ad
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise PoolError(f"no pool is running, and {history.path} cannot be read: {cause}.") from None


def _projected(ad: ClassAd, names: list[str] | None) -> ClassAd:
    return from_wire(to_wire(ad, None if names is None else closure(ad, names)))
