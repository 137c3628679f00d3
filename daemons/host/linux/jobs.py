"""Jobs' processes on Linux: starting them, measuring them, and ending every one of them.

One starter runs many jobs, and inherits the orphans of all. Their marks say whose they are. An orphan without
one is killed once every job that it could have come from has ended.
"""

import asyncio
import contextlib
import os
import resource
import signal
from typing import TypeVar

from ....protocol.commands.attempts import Exit, Usage
from ....protocol.commands.queue import Terminal
from ...core.platform.world import Program
from . import procfs, spawning
from .children import Children, OnExit, send_signal
from .exec import LinuxExecProcess
from .kernel import RLIMIT_LOCKS
from .marks import mark_of
from .procfs import TICK_S, uptime_s
from .rest import RestWatch

_FIRST_SAMPLE_S = 0.02
_LONGEST_SAMPLE_GAP_S = 2.0
# For how long a job's processes may be stuck in the kernel, after they were killed, before its slot is freed.
_UNKILLABLE_S = 30.0
_UNKILLABLE_ON_SERVER_S = 2.0  # Its files are on a server, which is then the likely cause.
_MOST_STARTING = 16  # Each keeps its streams open meanwhile.

J = TypeVar("J", bound="LinuxJob")


def _signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _pass_on(mark: int) -> None:
    """Set on ourselves and inherited, because running code in the child would rule out vfork."""
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


class LinuxJob:
    def __init__(self, jobs: "Jobs", pid: int, mark: int, started_s: float) -> None:
        self.pid, self.mark, self.started_s = pid, mark, started_s
        self.ended_s = 0.0
        self.unkillable_s = _UNKILLABLE_S
        self._jobs = jobs
        self._exit: Exit | None = None
        self._reaped = Usage()  # Of the processes that have ended.
        self._living = Usage()  # Of the others, at the last sample.
        self._peak_kib = 0
        self._exec_processes: set[LinuxExecProcess] = set()
        self._gone = asyncio.Event()
        self.rest = RestWatch()
        self._sample_after(_FIRST_SAMPLE_S)

    @property
    def is_running(self) -> bool:
        return self._exit is None

    async def wait(self) -> Exit:
        await self._gone.wait()
        assert self._exit
        return self._exit

    def usage(self) -> Usage:
        return Usage(
            wall_s=(self.ended_s or uptime_s()) - self.started_s,
            user_cpu_s=self._reaped.user_cpu_s + self._living.user_cpu_s,
            system_cpu_s=self._reaped.system_cpu_s + self._living.system_cpu_s,
            peak_memory_kib=self._peak_kib,
            processes=self._living.processes,
            read_blocks=self._reaped.read_blocks,
            written_blocks=self._reaped.written_blocks,
        )

    def signal(self, name: str) -> None:
        if self.is_running:
            number = signal.Signals.__members__.get(name.upper(), signal.SIGTERM)
            if not procfs.handles(self.pid, number):  # Or how it ends is still up to the job.
                self._jobs.children.end_if_stuck(self.pid, self.unkillable_s)
            send_signal([self.pid], number)

    def admit(self, program: Program, terminal: Terminal | None) -> LinuxExecProcess:
        def ended(ending: Exit, usage: resource.struct_rusage) -> None:
            self._exec_processes.discard(exec_process)
            self.process_ended(ending, usage)
            exec_process.ended(ending)

        _pass_on(self.mark)
        self._exec_processes.add(exec_process := LinuxExecProcess(program, terminal))
        self._jobs.children.watch(exec_process.process, ended)
        self.rest = RestWatch()
        return exec_process

    def resume(self) -> None:
        if self.is_running:
            _signal_group(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        self.signal("SIGKILL")  # The rest follow when this one has gone.

    def first_process_ended(self, ending: Exit, usage: resource.struct_rusage) -> None:
        self._exit, self.ended_s, self._living = ending, uptime_s(), Usage()
        self._timer.cancel()
        for exec_process in self._exec_processes:
            exec_process.kill()
        self.process_ended(ending, usage)

    def process_ended(self, ending: Exit, usage: resource.struct_rusage) -> None:
        self._reaped.user_cpu_s += usage.ru_utime
        self._reaped.system_cpu_s += usage.ru_stime
        self._reaped.read_blocks += usage.ru_inblock
        self._reaped.written_blocks += usage.ru_oublock
        # A child starts with the starter's peak on its record, so only a higher figure is its own.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
            self._peak_kib = max(self._peak_kib, usage.ru_maxrss)

    def all_gone(self) -> None:
        self._gone.set()

    def sample(self, orphans: dict["LinuxJob | None", list[int]]) -> None:
        exec_pids = (exec_process.process.pid for exec_process in self._exec_processes)
        pids = procfs.tree([self.pid, *exec_pids, *orphans.get(self, ())])
        self.rest.follow(pids)
        sizes = [procfs.memory_kib(pid) for pid in pids]
        self._peak_kib = max(self._peak_kib, sum(now for now, _ in sizes), *(peak for _, peak in sizes))
        facts = [fact for fact in map(procfs.facts, pids) if fact]
        self._living = Usage(
            user_cpu_s=sum(fact.user_cpu_s for fact in facts),
            system_cpu_s=sum(fact.system_cpu_s for fact in facts),
            processes=len(facts),
        )

    def _sample_after(self, gap_s: float) -> None:
        """Samples a young job at growing intervals, and then leaves it to the round of all the older ones."""

        def sample() -> None:
            self.sample(self._jobs.orphans_by_job())
            self._sample_after(gap_s * 1.5)

        if gap_s < _LONGEST_SAMPLE_GAP_S:
            self._timer = asyncio.get_running_loop().call_later(gap_s, sample)
        else:
            self._jobs.sample_regularly(self)


class Jobs:
    def __init__(self, children: Children) -> None:
        self.children = children
        self._jobs: dict[int, LinuxJob] = {}
        self._starting: set[int] = set()  # The marks of jobs whose exec we have yet to hear of.
        self._sampled: list[LinuxJob] = []
        self._recheck: asyncio.TimerHandle | None = None
        children.claim_orphan, children.after_reaping = self._account_for, self._sweep

    def start(self, program: Program) -> LinuxJob:
        return self.start_as(LinuxJob, program)

    def start_as(self, kind: type[J], program: Program) -> J:
        _pass_on(mark := mark_of(program.attempt))
        started_s = uptime_s()
        process = spawning.spawn(program)
        if program.is_paused:
            _signal_group(process.pid, signal.SIGSTOP)
        self._jobs[mark] = job = kind(self, process.pid, mark, started_s)
        self.children.watch(process, job.first_process_ended)
        return job

    async def start_off_loop(self, program: Program, *, may_hang: bool) -> LinuxJob:
        if not may_hang and (not spawning.needs_mounter(program) or len(self._starting) >= _MOST_STARTING):
            return self.start(program)
        _pass_on(mark := mark_of(program.attempt))
        started_s = uptime_s()
        start = spawning.Start(program, may_hang=may_hang)
        ends: list[tuple[Exit, resource.struct_rusage]] = []  # It may end before we learn that it began.
        self.children.expect(start.pid, lambda ending, usage: ends.append((ending, usage)))
        self._starting.add(mark)
        try:
            await start.wait()
        except BaseException:
            self.children.identify(start.pid)
            if not ends and start.pid() > 0:
                self.children.write_off(start.pid())
            raise
        finally:
            self.children.identify(start.pid)
            self._starting.discard(mark)
            start.close()
        pid = start.pid()
        self._jobs[mark] = job = LinuxJob(self, pid, mark, uptime_s() if may_hang else started_s)
        job.unkillable_s = _UNKILLABLE_ON_SERVER_S if may_hang else _UNKILLABLE_S
        if ends:
            job.first_process_ended(*ends[0])
            self._sweep()
        else:
            self.children.redirect(pid, job.first_process_ended)
            if program.is_paused:
                _signal_group(pid, signal.SIGSTOP)
        return job

    def orphans_by_job(self) -> dict[LinuxJob | None, list[int]]:
        orphans: dict[LinuxJob | None, list[int]] = {}
        for pid in self.children.orphans():
            orphans.setdefault(self._owner(pid), []).append(pid)
        return orphans

    def sample_regularly(self, job: LinuxJob) -> None:
        if not self._sampled:
            asyncio.get_running_loop().call_later(_LONGEST_SAMPLE_GAP_S, self._sample_round)
        self._sampled.append(job)

    def _sample_round(self) -> None:
        self._sampled = [job for job in self._sampled if job.is_running]
        if self._sampled:
            asyncio.get_running_loop().call_later(_LONGEST_SAMPLE_GAP_S, self._sample_round)
        now_s = uptime_s()
        if awake := [job for job in self._sampled if not job.rest.is_at_rest(now_s)]:
            orphans = self.orphans_by_job()
            for job in awake:
                job.sample(orphans)

    def _owner(self, pid: int) -> LinuxJob | None:
        with contextlib.suppress(OSError, ValueError):
            if job := self._jobs.get(resource.prlimit(pid, RLIMIT_LOCKS)[0]):
                return job
        facts = procfs.facts(pid)
        return next((job for job in self._jobs.values() if facts and job.pid == facts.session), None)

    def _account_for(self, orphan: int) -> OnExit | None:
        owner = self._owner(orphan)
        return owner.process_ended if owner else None

    def _suspects(self, orphan: int) -> list[LinuxJob]:
        if owner := self._owner(orphan):
            return [owner]
        facts = procfs.facts(orphan)
        return [job for job in self._jobs.values() if facts and job.started_s <= facts.started_s + TICK_S]

    def _sweep(self) -> None:
        ended = [job for job in self._jobs.values() if not job.is_running]
        if not ended:
            return
        overdue = {job for job in ended if uptime_s() - job.ended_s > job.unkillable_s}
        lingering: set[LinuxJob] = set()
        for orphan in self.children.orphans():
            if self._starting and procfs.file_lock_limit(orphan) in self._starting:
                continue
            suspects = self._suspects(orphan)
            if any(job.is_running for job in suspects):
                continue
            send_signal(procfs.tree([orphan]), signal.SIGKILL)
            if suspects and overdue.issuperset(suspects):
                self.children.write_off(orphan)  # Or other jobs would become its suspects.
            else:
                lingering.update(suspects)
        for job in ended:
            if job not in lingering or job in overdue:
                del self._jobs[job.mark]
                job.all_gone()
        if self._recheck:
            self._recheck.cancel()
        if lingering:  # Their deaths bring us back here, unless the kernel will not let them die.
            self._recheck = asyncio.get_running_loop().call_later(1.0, self._sweep)
