"""The CPU time and memory of a pool's daemons."""

import re
import time
from collections import Counter
from collections.abc import Collection

import psutil

from . import BenchError

DAEMON = re.compile(r"(?:pycondor\.daemons\.|pycondor-|\bcondor_)(\w+)")
MIB = 2**20


def daemons(root_pid: int) -> list[tuple[str, psutil.Process]]:
    """Each daemon at or under that process, with a name such as `schedd` that both systems share."""
    root = psutil.Process(root_pid)
    found = []
    for process in [root, *root.children(recursive=True)]:
        try:
            names = DAEMON.findall(" ".join(process.cmdline()))
        except psutil.NoSuchProcess:
            continue
        if names:
            found.append((names[-1], process))  # The first may be in the name of a folder.
    return found


def pss_mib(root_pid: int, only: Collection[str] = ()) -> float:
    found = [(name, process) for name, process in daemons(root_pid) if not only or name in only]
    if missing := set(only) - {name for name, _ in found}:
        raise BenchError(f"No process's command line names it as the {' or '.join(missing)}.")
    return sum(process.memory_full_info().pss for _, process in found) / MIB


def cpu_s(root_pid: int) -> Counter[str]:
    """By daemon so far. The children that the daemons have reaped count as `jobs`."""
    used: Counter[str] = Counter()
    for name, process in daemons(root_pid):
        used[name] += own_cpu_s(process.pid)
        used["jobs"] += reaped_cpu_s(process.pid)
    return used


def own_cpu_s(pid: int) -> float:
    """By the clock of clock_getcpuclockid(3). The ticks in /proc are too coarse for an idle daemon."""
    return time.clock_gettime(~pid << 3 | 2)


def reaped_cpu_s(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.children_user + times.children_system
