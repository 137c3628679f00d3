"""Simulated processes. A daemon's is also its World."""

import asyncio
import contextlib
import logging
import math
import os
import re
import signal
import sqlite3
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

from pycondor.daemons.ccb.daemon import Broker
from pycondor.daemons.collector.daemon import Collector
from pycondor.daemons.core.platform.control_pipe import ControlRequest
from pycondor.daemons.core.platform.wall_clock import WallClock
from pycondor.daemons.core.platform.world import Idleness, JobCommand
from pycondor.daemons.core.runtime.context import Context
from pycondor.daemons.host.linux.programs import LinuxPrograms
from pycondor.daemons.master.daemon import Master
from pycondor.daemons.negotiator.daemon import Negotiator
from pycondor.daemons.schedd.daemon import Schedd
from pycondor.daemons.shadow.daemon import Shadow
from pycondor.daemons.startd.daemon import Startd
from pycondor.daemons.starter.daemon import Starter
from pycondor.protocol.commands.attempts import Exit, Usage
from pycondor.protocol.identity import Service
from tests.sim.clock import Loop
from tests.sim.network import Network
from tests.sim.stopping import JobMonitor, StoppableLoop

EPOCH = 1_800_000_000
CHECKPOINT_EXIT_CODE = 85
_ORPHANED_EXIT_S = 4.0
_DAEMONS = {
    Service.MASTER: lambda context: Master(context, say=lambda message: None),
    Service.COLLECTOR: Collector,
    Service.NEGOTIATOR: Negotiator,
    Service.CCB: Broker,
    Service.SCHEDD: Schedd,
    Service.SHADOW: Shadow,
    Service.STARTD: Startd,
    Service.STARTER: Starter,
}


class Process:
    loop_type = Loop

    def __init__(self, node, parent, name):
        self.node, self.sim, self.parent = node, node.sim, parent
        self.pid, self.label = next(self.sim.pids), f"{node.name} {name}"
        self.loop = self.loop_type(self.sim.clock, self._report)
        self.exit, self.is_orphan = None, False
        self._ended = asyncio.Event()
        node.processes.append(self)
        self.sim.loops.append(self.loop)

    @property
    def is_running(self):
        return self.exit is None

    async def wait(self):
        await self._ended.wait()
        return self.exit

    def kill(self):
        self.end(Exit(signal=9))

    def end(self, ending):
        if self.is_running:
            self.exit = ending
            self.loop.close()
            self.node.processes.remove(self)
            self._let_go()
            for child in self.children():
                child.parent, child.is_orphan = self.parent, True
                child.parent_died()
            self._ended.set()

    def children(self):
        return [process for process in self.node.processes if process.parent is self]

    def tree(self):
        return [self, *(each for child in self.children() for each in child.tree())]

    def parent_died(self):
        pass

    def _let_go(self):
        pass

    def _report(self, message, error):
        self.sim.story.add(self.label, message, logging.ERROR, error)


class World(Process):
    """A process that uses the network and the disk. All of a node's processes run as one account."""

    is_privileged, programs, logons = False, LinuxPrograms(), None
    _load = _load_at = 0.0

    def __init__(self, node, parent, name):
        super().__init__(node, parent, name)
        self.account, self.random = node.account, Random(self.sim.random.getrandbits(64))
        self.network = Network(self.sim.wires, self.loop, node.name, node.account)
        self.log = self.sim.story.logger(self.label)
        self._databases, self.desks, self.power = [], {}, node.power
        self.clock = WallClock(node.time_of_day, node.uptime_s)

    def now(self):
        return self.clock.now()

    def find_account(self, name):
        return None

    def name_of(self, ip):
        return f"{ip}.example.org"

    def instance(self, home):
        return f"{home} {self.node.booted}"

    async def offload(self, work):
        # A pause on each side, so that a kill can fall between the work and the news of it.
        await asyncio.sleep(self.random.uniform(0.0001, 0.003))
        result = work()
        await asyncio.sleep(self.random.uniform(0.0001, 0.003))
        return result

    def has_file_servers(self):
        return False

    def file_server_of(self, path):
        return None

    def sync(self, *paths):
        for path in paths:
            self.sim.disk.sync(path)

    def open_database(self, path):
        self._databases.append(sqlite3.connect(path, isolation_level=None, factory=_UnsyncedDatabase))
        return self._databases[-1]

    def load_average(self):
        """The jobs' part decays as the kernel's does."""
        kept, self._load_at = math.exp((self._load_at - self.sim.clock.now) / 60), self.sim.clock.now
        self._load = self._load * kept + self.own_load() * (1 - kept)
        return self._load + self.node.owners_load

    async def find_apptainer(self, chosen):
        return None

    async def find_criu(self, chosen, prefix, *, is_shared):
        return None

    def find_pythons(self, chosen, *, is_shared):
        return {}

    async def try_confinement(self, confinement, secret):
        return ""

    def find_gpus(self):
        return []

    def disk_size_kib(self, folder):
        return 200 * 2**20

    def free_disk_kib(self, folder):
        return 100 * 2**20

    def launch(self, launch):
        return Daemon(self.node, self, launch)

    def start_job(self, program):
        Path(program.path).stat()
        if "_CONDOR_PROCNO" in program.environment:
            return NodeRun(self, program)
        return (SavingRun if len(program.arguments) > 4 else Run)(self, program)

    async def start_job_off_loop(self, program, *, may_hang):
        run = self.start_job(program)
        try:
            await asyncio.sleep(0.0005)  # As for the mounter.
        except asyncio.CancelledError:
            run.kill()
            raise
        return run

    async def serve_job_commands(self, folder, commands, handler):
        self.desks[folder] = handler
        self.sim.ready_nodes.add(Path(folder).parent.name.rpartition("_")[2])
        return SimpleNamespace(close=lambda: self.desks.pop(folder))

    def watch_owner(self):
        return self

    def idleness(self, console_devices):
        idle_s = self.sim.clock.now - self.node.last_touched
        return Idleness(0, 0, self.node.idle_fault) if self.node.idle_fault else Idleness(idle_s, idle_s)

    def own_load(self):
        return float(sum(run.cpus for run in self.node.runs() if not run.is_suspended))

    def watch_jobs(self):
        return JobMonitor(self.node)

    async def end_orphans(self):
        await asyncio.sleep(self.random.uniform(0.0001, 0.005))  # In which they may begin to wind up.
        return _kill_all([each for child in self.children() if child.is_orphan for each in child.tree()])

    async def end_jobs_in(self, sandboxes):
        return _kill_all([run for run in self.node.runs() if run.sandbox in sandboxes])

    def _let_go(self):
        self.network.vanish()
        for database in self._databases:
            database.close()


class _UnsyncedDatabase(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.execute("PRAGMA synchronous = OFF")

    def execute(self, statement, *parameters):
        return super().execute(statement.replace("synchronous = EXTRA", "synchronous = OFF"), *parameters)


def _kill_all(processes):
    for process in processes:
        process.kill()
    return len(processes)


class Daemon(World):
    def __init__(self, node, parent, launch, make=None):
        super().__init__(node, parent, launch.service)
        self.service, self._make = launch.service, make or _DAEMONS[launch.service]
        self._context = Context(launch, self, self.log, lambda: node.config(launch.service.upper()))
        self.loop.create_task(self._live())

    def stop(self, fast=False):
        self.loop.call_later(
            0.0002, self._context.handle_control, ControlRequest.STOP_FAST if fast else ControlRequest.STOP
        )

    async def ask(self, order):
        answers, heard = [], asyncio.Event()
        self.loop.call_soon(lambda: (answers.append(self._context.handle_control(order)), heard.set()))
        await heard.wait()
        return answers[0]

    def has_worked(self):
        return False

    async def stack(self):
        return []

    def parent_died(self):
        self.loop.call_later(self.random.uniform(0.0001, 0.005), lambda: self._context.stop(hurried=True))
        self.loop.call_later(_ORPHANED_EXIT_S, self.end, Exit(code=1))

    async def _live(self):
        await asyncio.sleep(self.random.uniform(0.05, 0.2))  # The interpreter starts.
        if not self._context.launch.account:  # The lock on the home.
            while self.node.daemons(self.service)[0] is not self:
                await asyncio.sleep(0.05)
        failure = await self._context.run(self._make)
        self.loop.call_soon(self.end, Exit(code=1 if failure else 0))


class Run(Process):
    """One run of a job, whose arguments are `NAME SECONDS EXIT_CODE obeys|ignores`, the last of signals.

    At its end it writes `NAME.result`, which says which run it was.
    """

    loop_type = StoppableLoop

    def __init__(self, starter, program):
        self.attempt = program.attempt
        self.job, seconds, code, manners = program.arguments[:4]
        super().__init__(starter.node, starter, self.job)
        self.sandbox = program.environment["_CONDOR_SCRATCH_DIR"]
        self.is_in_place = program.folder != self.sandbox
        self.began, self.ended, self.signals = self.sim.clock.now, None, []
        self._obeys = manners == "obeys"
        ad = Path(program.environment["_CONDOR_JOB_AD"]).read_text()
        self.cpus, self.memory_mib = (
            int(re.search(rf"^Request{name} = (\d+)", ad, re.M)[1]) for name in ("Cpus", "Memory")
        )
        self.result = f"{self.job} by process {self.pid}\n"
        self.environment = program.environment
        if self.node.fails(self):
            seconds, code = 0.1, 127
        self.loop.call_later(float(seconds), self._finish, Path(program.folder), int(code))
        self.sim.run_began(self)

    @property
    def is_suspended(self):
        return self.loop.stopped_at is not None

    def usage(self):
        wall_s = (self.ended or self.sim.clock.now) - self.began
        return Usage(wall_s, user_cpu_s=wall_s, peak_memory_kib=1)

    def signal(self, name):
        self.signals.append(name)
        if self._obeys:
            self.loop.call_later(0.01, self.end, Exit(signal=signal.Signals[name].value))

    def _finish(self, folder, code):
        assert not self.is_in_place or self is self.sim.runs[self.job][-1], (
            f"a stale {self.job} wrote at home"
        )
        (path := folder / f"{self.job}.result").write_text(self.result)
        if self.is_in_place:  # What it writes at home is for it, or the file server, to keep.
            self.sim.disk.sync(path), self.sim.disk.sync(folder)
        os.utime(path, (EPOCH + self.sim.clock.now + self.node.clock_error_s,) * 2)
        self.end(Exit(code=code))

    def _let_go(self):
        self.ended = self.sim.clock.now
        self.sim.story.add(self.label, f"(the program {self.exit})")


class NodeRun(Run):
    """A parallel job's node. Node 0 has the job's name, and node 1 that with `-n1`.

    When its time is up it signs a shared list, waits at a barrier, and reads the list.
    """

    def __init__(self, starter, program):
        self.number, self.count = (
            int(program.environment[f"_CONDOR_{name}"]) for name in ("PROCNO", "NPROCS")
        )
        self.whole, self.signatures = program.attempt.rpartition("-")[0], None
        self._list = program.environment["_CONDOR_REMOTE_SPOOL_DIR"] + "/list"
        self._handler = starter.desks[os.path.dirname(program.environment["PYCONDOR_HOSTFILE"])]
        name, *rest = program.arguments
        super().__init__(starter, replace(program, arguments=[node_name(name, self.number), *rest]))

    def _finish(self, folder, code):
        async def chirp(*words):
            return await self._handler(JobCommand("condor_chirp", list(words), "", b"%d " % self.number))

        async def meet():
            await chirp("put", "-mode", "a", "-", self._list)
            if not (await chirp("barrier")).code:
                self.signatures = sorted(map(int, (await chirp("fetch", self._list, "-")).output.split()))
                assert self.signatures == list(range(self.count)), f"{self.job} passed a barrier too soon"
            self.loop.call_soon(Run._finish, self, folder, code)

        if self.parent.is_running and not self.is_orphan:
            self.parent.loop.create_task(meet())


def node_name(job_name, number):
    return f"{job_name}-n{number}" if number else job_name


class SavingRun(Run):
    """Has two more arguments: the seconds of work between checkpoints, and the seconds that one takes.

    A signal that it obeys also makes it save. It writes two files, one at each end of that time, which say
    how much work is done. It prints each stretch of work as it saves it.
    """

    def __init__(self, starter, program):
        name, seconds, code, manners, every_s, saving_s = program.arguments
        self._folder, self._saving_s, self._total_s = Path(program.folder), float(saving_s), float(seconds)
        halves = [self._folder / f"{name}.{half}" for half in ("state", "more")]
        self.found = [float(path.read_text()) if path.exists() else 0.0 for path in halves]
        self.resumed_from_s, self.saved_s = self.found[0], None
        self._halves, self.is_saving = halves, False
        self._stdout = os.readlink(f"/proc/self/fd/{program.stdout}")
        left_s = self._total_s - self.resumed_from_s
        super().__init__(starter, replace(program, arguments=[name, left_s, code, manners]))
        if float(every_s) < left_s:
            self.loop.call_later(float(every_s), self._save)

    def signal(self, name):
        self.signals.append(name)
        if self._obeys:
            self.loop.call_soon(self._save)

    def _save(self):
        if not self.is_saving:
            self.is_saving = True
            done_s = round(min(self.resumed_from_s + self.loop.running_time() - self.began, self._total_s), 6)
            self._write(self._halves[0], done_s)
            self.loop.call_later(self._saving_s, self._end_saving, done_s)

    def _end_saving(self, done_s):
        self._write(self._halves[1], done_s)
        self._print(done_s)
        self.saved_s = done_s
        self.end(Exit(code=CHECKPOINT_EXIT_CODE))

    def _finish(self, folder, code):
        if not self.is_saving:
            self._print(self._total_s)
            super()._finish(folder, code)

    def _write(self, path, done_s):
        with contextlib.suppress(FileNotFoundError):  # An orphan's sandbox may have gone.
            path.write_text(str(done_s))

    def _print(self, done_s):
        with contextlib.suppress(FileNotFoundError), open(self._stdout, "a") as stdout:
            print(self.resumed_from_s, done_s, file=stdout)
