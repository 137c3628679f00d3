"""Limits without cgroups: a job is what descends from those of its starter's children that bear its mark."""

import os
import signal
from collections.abc import Container
from dataclasses import dataclass

from ...core.platform.criu import OWN_FOLDER
from ...core.platform.isolation import PRIVATE_FOLDER
from ...core.platform.job_limits import Caps, Reading
from . import procfs
from .children import send_signal
from .criu_scripts import PRIVATE_FOLDERS
from .marks import WatchedJobs
from .rest import RestWatch

_SIGNAL_ROUNDS = 100


@dataclass(slots=True)
class Sighting:
    """What the last look at a job found."""

    pids: list[int]
    reading: Reading
    watch: RestWatch


class PollingMonitor:
    def __init__(self) -> None:
        self._watched_jobs = WatchedJobs()
        self._sightings: dict[str, Sighting] = {}  # By attempt, as of the last survey.

    def add(self, attempt: str, starter_pid: int, caps: Caps) -> None:
        self._watched_jobs.add(attempt, starter_pid, caps)

    def drop(self, attempt: str) -> None:
        self._watched_jobs.drop(attempt)

    def survey(self) -> dict[str, Reading]:
        now_s, earlier = procfs.uptime_s(), self._sightings
        sightings = {attempt: each for attempt, each in earlier.items() if each.watch.is_at_rest(now_s)}
        for each in sightings.values():
            each.reading.is_at_rest = True
        for attempt, (pids, reading) in self._look(sightings).items():
            watch = earlier[attempt].watch if attempt in earlier else RestWatch()
            watch.follow(pids)
            sightings[attempt] = Sighting(pids, reading, watch)
        self._sightings = sightings
        return {attempt: each.reading for attempt, each in sightings.items()}

    def exact_memory_kib(self, attempt: str) -> int:
        shares = {pid: procfs.memory_share_kib(pid) for pid in self._pids(attempt)}
        # One that has let go of its pages since must not count: they were in the later shares too.
        return sum(
            min(share, procfs.footprint(pid).memory_kib)
            for pid, share in shares.items()
            if not procfs.borrows_parents_memory(pid)
        )

    def available_memory_kib(self) -> int:
        return procfs.available_memory_kib()

    def nameless_files_kib(self, attempt: str, folder: str) -> int:
        # With a /tmp of its own, a job knows parts of its sandbox by other names.
        has_own = any(os.path.lexists(os.path.join(folder, name)) for name in (OWN_FOLDER, PRIVATE_FOLDER))
        aliases = PRIVATE_FOLDERS if has_own else ()
        sighting = self._sightings.get(attempt)
        pids = sighting.pids if sighting else self._pids(attempt)
        return procfs.deleted_files_kib(pids, (folder + os.sep, *aliases))

    def freeze(self, attempt: str) -> None:
        self._signal_all(attempt, signal.SIGSTOP)

    def thaw(self, attempt: str) -> None:
        self._signal_all(attempt, signal.SIGCONT)

    def kill(self, attempt: str) -> None:
        self._signal_all(attempt, signal.SIGKILL)

    def wake(self, starter_pid: int) -> None:
        send_signal([starter_pid], signal.SIGCONT)

    def _signal_all(self, attempt: str, number: int) -> None:
        """Until it has caught up with their forking."""
        reached: set[int] = set()
        for _ in range(_SIGNAL_ROUNDS):
            if not (fresh := [pid for pid in self._pids(attempt) if pid not in reached]):
                return
            send_signal(fresh, number)
            reached.update(fresh)

    def _look(self, resting: dict[str, Sighting]) -> dict[str, tuple[list[int], Reading]]:
        """Gives the processes and reading of each job that is not at rest, or has been given a process."""
        known = {pid for each in resting.values() for pid in each.pids}
        found = {}
        for starter_pid in self._watched_jobs.starter_pids():
            for attempt, roots in self._roots(starter_pid, but=known).items():
                pids = procfs.tree(roots) + (resting[attempt].pids if attempt in resting else [])
                sizes = [procfs.footprint(pid) for pid in pids]
                memory_kib, tasks = (
                    sum(size.memory_kib for size in sizes),
                    sum(size.threads for size in sizes),
                )
                found[attempt] = pids, Reading(memory_kib, tasks)
        return found

    def _pids(self, attempt: str) -> list[int]:
        watched = self._watched_jobs.get(attempt)
        return procfs.tree(self._roots(watched.starter_pid).get(attempt, [])) if watched else []

    def _roots(self, starter_pid: int, but: Container[int] = ()) -> dict[str, list[int]]:
        roots: dict[str, list[int]] = {}
        for pid in procfs.children(starter_pid):
            if pid not in but and (watched := self._watched_jobs.owner_of(pid, starter_pid)):
                roots.setdefault(watched.attempt, []).append(pid)
        return roots
