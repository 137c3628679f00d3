"""One submit node's history as clusters. It is read once, and from then on only as far as it has grown."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from ...classad import ClassAd
from .._display.table import whole
from .clusters import Cluster, add_jobs

# Hands the latest jobs, up to a limit, to a function that may raise to end the reading.
ReadLatest = Callable[[int | None, Callable[[list[ClassAd]], None]], object]
Mark = tuple[int, ...]

# More than the last limit is read in a thread, while the pages show what is known.
_FIRST_LIMITS, _LIMITS = (2000,), (50, 2000, 20_000)
_MOST_CLUSTERS, _MOST_JOBS = 100_000, 1_000_000
_MARK_ATTRIBUTES = ("ClusterId", "ProcId", "QDate", "EnteredCurrentStatus")  # A new queue reuses ids.


class _ReadEnough(Exception):
    pass


@dataclass
class _Reading:
    """The jobs that came after the marked one."""

    since: Mark | None
    clusters: dict[int, Cluster] = field(default_factory=dict)
    jobs: int = 0
    latest: Mark | None = None
    has_met_mark: bool = False

    def take(self, ads: list[ClassAd]) -> None:
        for ad in ads:
            mark = tuple(whole(ad, name) for name in _MARK_ATTRIBUTES)
            self.latest = self.latest or mark
            self.has_met_mark = mark == self.since
            if self.has_met_mark or self.jobs >= _MOST_JOBS or len(self.clusters) > _MOST_CLUSTERS:
                raise _ReadEnough
            add_jobs(self.clusters, [ad])
            self.jobs += 1


class History:
    """It is for one thread at a time."""

    def __init__(self, read_latest: ReadLatest) -> None:
        self._read_latest = read_latest
        self.clusters: dict[int, Cluster] = {}
        self._mark: Mark | None = None  # Nothing is missing up to this job.
        self._long_reading: Future[_Reading] | None = None

    @property
    def is_partial(self) -> bool:
        return self._long_reading is not None

    def update(self) -> None:
        """Raises what `read_latest` does."""
        if (pending := self._long_reading) and pending.done():
            self._long_reading = None
            self._accept(pending.result())
        if self._long_reading:
            self._merge(self._read(_LIMITS[0]))
            return
        for limit in _LIMITS if self._mark else _FIRST_LIMITS:
            if (reading := self._read(limit)).jobs < limit:
                self._accept(reading)
                return
        self._merge(reading)
        self._long_reading = Future()
        threading.Thread(target=self._read_all, args=(self._long_reading,), daemon=True).start()

    def _read(self, limit: int | None) -> _Reading:
        reading = _Reading(self._mark)
        with suppress(_ReadEnough):
            self._read_latest(limit, reading.take)
        return reading

    def _read_all(self, result: Future[_Reading]) -> None:
        try:
            result.set_result(self._read(None))
        except Exception as error:  # The next update raises it.
            result.set_exception(error)

    def _accept(self, reading: _Reading) -> None:
        if not reading.has_met_mark:  # What was known has been forgotten, or was of another queue.
            self.clusters = {}
        self._merge(reading)
        self._mark = reading.latest

    def _merge(self, reading: _Reading) -> None:
        # The cluster that has gone longest without a new job comes first, and is the first to be dropped.
        for number, cluster in reversed(reading.clusters.items()):
            self.clusters[number] = cluster.with_jobs_of(self.clusters.pop(number, None))
        jobs = sum(len(cluster.endings) for cluster in self.clusters.values()) if reading.jobs else 0
        while len(self.clusters) > _MOST_CLUSTERS or (jobs > _MOST_JOBS and len(self.clusters) > 1):
            jobs -= len(self.clusters.pop(next(iter(self.clusters))).endings)
