"""Limits through a delegated cgroup.

    the node's cgroup       Holds no process: only then may its children have limits.
        daemons-NODE        The master and the other daemons.
        jobs-NODE
            starter-PID     A starter, its mounter, and its jobs in their first moment.
            job-ATTEMPT

All of it belongs to the startd's account, so a job of another can neither raise its limits nor leave. For
the same reason a starter cannot place its jobs. It starts them paused, and the startd moves them.
"""

import contextlib
import errno
import os
import signal
import threading
from collections.abc import Callable

from ...core.platform.job_limits import CannotConfine, Caps, Reading
from . import procfs
from .cgroups import Cgroup
from .children import send_signal
from .limits_by_polling import PollingMonitor, Sighting
from .marks import is_mounter

_NEEDED_CONTROLLERS = ("memory", "pids")
_CONTROLLERS = (*_NEEDED_CONTROLLERS, "cpu")
_JOBS = "jobs-"
_SYSTEMDS_COMMANDS = ".control"  # The child of a unit's cgroup in which systemd runs ExecStopPost.
_WEIGHT_PER_CPU = 10  # Not the usual 100, with which a slot of 100 cores would have the most already.
_MOST_WEIGHT = 10_000
_MOVING_ROUNDS = 100


class CgroupLimiter(PollingMonitor):
    def __init__(self, own: Cgroup, node: str, master_pid: int) -> None:
        super().__init__()
        leaf = f"daemons-{node}"
        self._base = own.parent() if own.path.name == leaf else own  # An earlier startd has moved us.
        self._daemons, self._jobs = self._base.child(leaf), self._base.child(_JOBS + node)
        self.place = f"cgroups, in {self._jobs.path}"
        self._enclosed: dict[str, Cgroup] = {}
        self._closed: set[str] = set()
        self._grown: set[str] = set()  # Those that have been given a process since the last survey.
        self._stuck: list[Cgroup] = []  # Each has a process that was killed, but waits in the kernel.
        self._shares_cpus = False
        self._lock = threading.Lock()  # Over making a job's cgroup, filling it, and giving it up.
        self._check_delegation(master_pid)
        try:
            self._take_over()
        except OSError as error:
            with contextlib.suppress(OSError):
                self.dissolve()
            raise CannotConfine(f"{error.filename} cannot be changed: {error.strerror}") from None
        self._enable_cpu_shares()

    def admit_starter(self, pid: int, caps: Caps) -> None:
        group = self._starters_group(pid)
        group.create()
        _set_caps(group, caps)
        group.take(pid)
        for child in procfs.children(pid):
            if is_mounter(child):  # Jobs begin in its cgroup.
                group.take(child)

    def dismiss_starter(self, pid: int) -> None:
        self._destroy(self._starters_group(pid))

    def enclose(self, attempt: str) -> None:
        if watched := self._watched_jobs.get(attempt):
            self._gather(watched.starter_pid)

    def close(self, attempt: str) -> Reading:
        with self._lock:
            group = self._enclosed.pop(attempt, None)
            self._closed = {each for each in (*self._closed, attempt) if self._watched_jobs.get(each)}
        if not group:
            return Reading()
        reading = _read(group)
        with contextlib.suppress(OSError):  # The next startd removes it.
            self._destroy(group)
        return reading

    def dissolve(self) -> None:
        self._destroy_jobs()
        self._jobs.disable_throughout(_CONTROLLERS)
        self._base.disable(_CONTROLLERS)
        # One that is stuck would keep the next startd from emptying the node's cgroup.
        _move_all(lambda: _living(self._daemons), self._base)
        if not self._daemons.members():
            self._daemons.remove_all()

    def exact_memory_kib(self, attempt: str) -> int:
        group = self._enclosed.get(attempt)
        return _memory_kib(group) if group else 0

    def freeze(self, attempt: str) -> None:
        if group := self._enclosed.get(attempt):
            with contextlib.suppress(OSError):
                group.write("cgroup.freeze", 1)

    def thaw(self, attempt: str) -> None:
        if group := self._enclosed.get(attempt):
            with contextlib.suppress(OSError):
                group.write("cgroup.freeze", 0)

    def kill(self, attempt: str) -> None:
        if group := self._enclosed.get(attempt):
            with contextlib.suppress(OSError):  # It has just been closed.
                group.kill()

    def _look(self, resting: dict[str, Sighting]) -> dict[str, tuple[list[int], Reading]]:
        self._remove_emptied()
        for starter_pid in self._watched_jobs.starter_pids():  # One that was stopped asks for nothing.
            with contextlib.suppress(OSError):  # The starter's own caps still hold.
                self._gather(starter_pid)
        with self._lock:
            grown, self._grown = self._grown, set()
        found = {}
        for attempt, group in list(self._enclosed.items()):
            if attempt in resting and attempt not in grown:
                continue
            pids, reading = group.all_members(), _read(group)
            if reading.tasks or reading.hit_memory_cap or reading.hit_task_cap:
                found[attempt] = pids, reading
        return found

    def _check_delegation(self, master_pid: int) -> None:
        base = self._base
        offered = base.read("cgroup.controllers").split()
        if missing := [name for name in _NEEDED_CONTROLLERS if name not in offered]:
            raise CannotConfine(f"{base.path} has no {' or '.join(missing)} controller")
        if not all(os.access(base.path / name, os.W_OK) for name in ("", "cgroup.subtree_control")):
            raise CannotConfine(f"{base.path} is not writable")
        # A terminal's cgroup is often writable too, but is not ours to rearrange.
        others = set(base.members()).difference(procfs.tree([master_pid]))
        if others := others.intersection(_living(base)):
            raise CannotConfine(f"{base.path} is shared with other programs, such as process {min(others)}")

    def _take_over(self) -> None:
        self._destroy_jobs()  # What a crash has left.
        self._daemons.create()
        _move_all(self._base.members, self._daemons)
        self._base.enable(_NEEDED_CONTROLLERS)
        self._jobs.create()
        self._jobs.enable(_NEEDED_CONTROLLERS)

    def _enable_cpu_shares(self) -> None:
        """The limits hold without them. Before version 252, systemd gives users no cpu controller."""
        try:
            self._base.enable(["cpu"])
            self._jobs.enable(["cpu"])
            self._shares_cpus = True
        except OSError:
            self.place += ". It has no cpu controller, so request_cpus sets no share of the processors"

    def _destroy(self, group: Cgroup) -> None:
        """Kills all that is in the group, and removes it now or once that has died."""
        if not _try_to_destroy(group):
            with self._lock:
                self._stuck.append(group)

    def _destroy_jobs(self) -> None:
        if not _try_to_destroy(self._jobs):
            with self._lock:
                self._stuck = self._jobs.children()
            self._remove_emptied()

    def _remove_emptied(self) -> None:
        with self._lock:
            for group in list(self._stuck):
                with contextlib.suppress(OSError):
                    group.remove_all()
                    self._stuck.remove(group)

    def _starters_group(self, pid: int) -> Cgroup:
        return self._jobs.child(f"starter-{pid}")

    def _gather(self, starter_pid: int) -> None:
        """Moves all but the starter out of its cgroup. No process is moved on the starter's word."""
        home, seen = self._starters_group(starter_pid), {starter_pid}
        with self._lock:
            for _ in range(_MOVING_ROUNDS):
                if not (pids := [pid for pid in home.members() if pid not in seen]):
                    return
                seen.update(pids)
                for pid in pids:
                    if _has_yet_to_exec(pid, starter_pid):
                        continue
                    watched = self._watched_jobs.owner_of(pid, starter_pid)
                    if watched and watched.attempt in self._closed:
                        send_signal([pid], signal.SIGKILL)
                    elif watched:
                        self._group_for(watched.attempt, watched.caps).take(pid)
                        self._grown.add(watched.attempt)

    def _group_for(self, attempt: str, caps: Caps) -> Cgroup:
        if attempt not in self._enclosed:
            group = self._jobs.child(f"job-{attempt}")
            group.create()
            _set_caps(group, caps)
            group.write("memory.oom.group", 1)  # A job that has lost one process may hang, or be wrong.
            if self._shares_cpus and caps.cpus:
                group.write("cpu.weight", min(caps.cpus * _WEIGHT_PER_CPU, _MOST_WEIGHT))
            self._enclosed[attempt] = group
        return self._enclosed[attempt]

    def _pids(self, attempt: str) -> list[int]:
        group = self._enclosed.get(attempt)
        return group.all_members() if group else []


def release_units_cgroup(own: Cgroup) -> None:
    """Disables the controllers that a startd has left enabled in the cgroup of a unit that has stopped.

    Systemd cannot remove that cgroup while it has a job that cannot be killed, and cannot start the next
    master in it while its controllers are enabled. Raises CannotConfine outside ExecStopPost, and OSError.
    """
    if own.path.name != _SYSTEMDS_COMMANDS:
        raise CannotConfine(f"this process is in {own.path}, and not in a unit's {_SYSTEMDS_COMMANDS}")
    for child in own.parent().children():
        if child.path.name.startswith(_JOBS):
            child.disable_throughout(_CONTROLLERS)
    own.parent().disable(_CONTROLLERS)


def _try_to_destroy(group: Cgroup) -> bool:
    """False if one of its processes does not die."""
    try:
        group.destroy()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _living(group: Cgroup) -> list[int]:
    return [pid for pid in group.members() if not procfs.is_stuck_dying(pid)]


def _has_yet_to_exec(pid: int, starter_pid: int) -> bool:
    """Until its exec it runs in the starter's memory, whose fate must not hang on a job's limit."""
    facts = procfs.facts(pid)
    return bool(facts and facts.parent == starter_pid and procfs.borrows_parents_memory(pid))


def _read(group: Cgroup) -> Reading:
    reading = Reading(_memory_kib(group), group.number("pids.current"))
    events = group.table("memory.events")
    if events.get("oom") and events.get("oom_kill"):  # Without the first, the whole machine ran out.
        peak = group.number("memory.peak") or group.number("memory.max")
        reading.memory_kib, reading.hit_memory_cap = peak // 1024, True
    if group.table("pids.events").get("max"):
        peak = group.number("pids.peak") or group.number("pids.max")
        # Older kernels also count here what a cgroup above has refused.
        if peak >= group.number("pids.max") > 0:
            reading.tasks, reading.hit_task_cap = peak, True
    return reading


def _memory_kib(group: Cgroup) -> int:
    sizes = group.table("memory.stat")
    return (sizes.get("anon", 0) + sizes.get("shmem", 0)) // 1024


def _set_caps(group: Cgroup, caps: Caps) -> None:
    if caps.memory_kib is not None:
        group.write("memory.max", caps.memory_kib * 1024)
        with contextlib.suppress(FileNotFoundError):  # Swap is not accounted for.
            group.write("memory.swap.max", 0)  # Or a job over its limit would thrash instead of ending.
    if caps.tasks is not None:
        group.write("pids.max", caps.tasks)


def _move_all(find: Callable[[], list[int]], group: Cgroup) -> None:
    for _ in range(_MOVING_ROUNDS):
        if not (pids := find()):
            return
        for pid in pids:
            group.take(pid)
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), str(group.path))
