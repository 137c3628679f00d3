"""What Linux says about other processes. Any of them may end at any moment."""

import contextlib
import ctypes
import os
import re
import signal
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ....protocol.host import stored_bytes

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
TICK_S = 1 / _TICKS_PER_S
_FORKED_WITHOUT_EXEC = 0x40
_EXITING = 0x4
_CAP_SYS_PTRACE = 19
_HAS_CHILDREN_FILES = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


class ProcessStat(NamedTuple):
    session: int
    started_s: float  # Since boot.
    user_cpu_s: float  # With that of the children it has waited for.
    system_cpu_s: float
    parent: int
    flags: int


class Footprint(NamedTuple):
    memory_kib: int  # Resident or swapped, and not a file's.
    threads: int
    is_dying: bool


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _read(path: str) -> bytes:
    try:
        descriptor, text = os.open(path, os.O_RDONLY), b""
        try:
            while more := os.read(descriptor, 16384):
                text += more
        finally:
            os.close(descriptor)
    except OSError:
        return b""
    return text


def _of_threads(pid: int, name: str) -> Iterator[bytes]:
    """That file of each of its threads."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            yield _read(f"/proc/{pid}/task/{thread}/{name}")


def _sum(text: bytes, *names: bytes) -> int:
    """Of the numbers on the lines that start `name:`."""
    values = (text.partition(b"\n" + name + b":")[2].split(maxsplit=1) for name in names)
    return sum(int(words[0]) for words in values if words)


@cache
def _is_blind_root() -> bool:
    capabilities = re.search(rb"\nCapEff:\s*([0-9a-f]+)", _read("/proc/self/status"))
    return os.geteuid() == 0 and bool(capabilities and not int(capabilities[1], 16) >> _CAP_SYS_PTRACE & 1)


@contextlib.contextmanager
def _as_owner_of(pid: int) -> Iterator[None]:
    """In most containers root may not look into another account's process. This changes one thread only."""
    status = _read(f"/proc/{pid}/status") if _is_blind_root() else b""
    if not (uid := _sum(status, b"Uid")):
        yield
        return
    libc = ctypes.CDLL(None)
    gid = libc.setfsgid(_sum(status, b"Gid"))
    libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(0)
        libc.setfsgid(gid)


def user_ids(pid: int) -> list[int]:
    """The real, effective and saved one. Empty if it has gone."""
    return list(map(int, _read(f"/proc/{pid}/status").partition(b"\nUid:")[2].split(maxsplit=3)[:3]))


def permitted_capabilities(pid: int) -> int:
    """0 if it has gone."""
    found = re.search(rb"\nCapPrm:\s*([0-9a-f]+)", _read(f"/proc/{pid}/status"))
    return int(found[1], 16) if found else 0


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        return _children_by_scanning(pid)
    return [int(child) for listed in _of_threads(pid, "children") for child in listed.split()]


def own_children() -> list[int]:
    """Those of the first thread, to which orphans go."""
    pid = os.getpid()
    if not _HAS_CHILDREN_FILES:
        return _children_by_scanning(pid)
    return list(map(int, _read(f"/proc/{pid}/task/{pid}/children").split()))


def _children_by_scanning(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []


def tree(roots: list[int]) -> list[int]:
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def facts(pid: int) -> ProcessStat | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()  # The name before it may hold anything.
    if not fields:
        return None
    user, system, child_user, child_system = (int(field) / _TICKS_PER_S for field in fields[11:15])
    parent, session, flags, started = (int(fields[index]) for index in (1, 3, 6, 19))
    return ProcessStat(
        session, started / _TICKS_PER_S, user + child_user, system + child_system, parent, flags
    )


def active_threads(pid: int) -> int:
    """Those that run, or wait for a core or a disk."""
    states = (stat.rpartition(b")")[2][1:2] for stat in _of_threads(pid, "stat"))
    return sum(state in (b"R", b"D") for state in states)


def handles(pid: int, number: int) -> bool:
    """Whether it catches or ignores that signal."""
    masks = re.findall(rb"\nSig(?:Cgt|Ign):\s*([0-9a-f]+)", _read(f"/proc/{pid}/status"))
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def is_stuck_dying(pid: int) -> bool:
    """Whether it will run no more of its own code, but waits in the kernel, as for a dead file server."""
    is_stuck = False
    for stat in _of_threads(pid, "stat"):
        fields = stat.rpartition(b")")[2].split()
        if not fields or fields[0] in (b"Z", b"X"):
            continue
        state, flags, pending = fields[0], int(fields[6]), int(fields[28])
        is_dying = flags & _EXITING or pending >> (signal.SIGKILL - 1) & 1
        if state == b"R" or not is_dying:
            return False
        is_stuck = True
    return is_stuck


def memory_kib(pid: int) -> tuple[int, int]:
    """The resident size now, and at its peak."""
    status = _read(f"/proc/{pid}/status")
    return _sum(status, b"VmRSS"), _sum(status, b"VmHWM")


def _living_thread(pid: int) -> tuple[str, bytes]:
    """Its folder and status. A process whose first thread has ended shows its memory only in the others."""
    folder = f"/proc/{pid}"
    status = _read(f"{folder}/status")
    if b"\nVmRSS:" not in status and _sum(status, b"Threads") > 1:
        with contextlib.suppress(OSError, IndexError):
            folder += "/task/" + os.listdir(f"{folder}/task")[1]
            status = _read(f"{folder}/status")
    return folder, status


def footprint(pid: int) -> Footprint:
    status = _living_thread(pid)[1]
    pending = re.search(rb"\nShdPnd:\s*([0-9a-f]+)", status)
    is_killed = bool(pending and int(pending[1], 16) >> (signal.SIGKILL - 1) & 1)
    return Footprint(
        _sum(status, b"RssAnon", b"RssShmem", b"VmSwap"),
        _sum(status, b"Threads"),
        is_killed or b"\nVmRSS:" not in status,
    )


def memory_share_kib(pid: int) -> int:
    """Its footprint, with each shared page divided among its users (PSS). It is slow for a large process."""
    with _as_owner_of(pid):
        rollup = _read(f"{_living_thread(pid)[0]}/smaps_rollup")
    if b"\nPss_Anon:" in rollup:
        return _sum(rollup, b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
    # An older kernel does not set files apart, and a process can close itself to inspection.
    return _sum(rollup, b"Pss", b"SwapPss") or footprint(pid).memory_kib


def borrows_parents_memory(pid: int) -> bool:
    """Between vfork and exec, a child shows all of its parent's memory as its own, in PSS too."""
    own = facts(pid)
    if not own or not own.flags & _FORKED_WITHOUT_EXEC:
        return False
    # After a real fork, the child has fewer of the files' pages.
    return _read(f"/proc/{pid}/statm") == _read(f"/proc/{own.parent}/statm")


def available_memory_kib() -> int:
    return _sum(_read("/proc/meminfo"), b"MemAvailable")


def file_lock_limit(pid: int) -> int:
    """0 if it has none. Unlike prlimit, this needs no privilege."""
    limit = re.search(rb"\nMax file locks +(\d+)", _read(f"/proc/{pid}/limits"))
    return int(limit[1]) if limit else 0


def innermost_pid(pid: int) -> int:
    """As the process itself knows it; 0 if it has gone."""
    pids = re.search(rb"\nNSpid:.*\b(\d+)", _read(f"/proc/{pid}/status"))
    return int(pids[1]) if pids else 0


def has_capabilities(pid: int) -> bool:
    """In any thread, and in whatever namespace it is."""
    return any(re.search(rb"\nCap(Inh|Prm):\s*0*[1-9a-f]", status) for status in _of_threads(pid, "status"))


def variable(pid: int, name: bytes) -> bytes:
    with _as_owner_of(pid):
        entries = b"\0" + _read(f"/proc/{pid}/environ")
    return entries.partition(b"\0" + name + b"=")[2].partition(b"\0")[0]


def deleted_files_kib(pids: list[int], prefixes: tuple[str, ...]) -> int:
    sizes = {}
    for pid in pids:
        with contextlib.suppress(OSError), _as_owner_of(pid), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    # The name first: asking after any other file could hang on a dead server.
                    name = os.readlink(entry.path)
                    if name.startswith(prefixes) and not (status := entry.stat()).st_nlink:
                        sizes[status.st_ino] = stored_bytes(status)
    return sum(sizes.values()) // 1024


def with_environment(entries: set[bytes]) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if not entries.isdisjoint(_read(f"/proc/{pid}/environ").split(b"\0"))]
