"""A node of a parallel job: it starts with the others, offers `condor_chirp`, and takes its part in MPI."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import socket
import zlib

from ....classad.parallel import MPI_NAMES, mpi_of
from ....classad.vocabulary import HoldCode
from ....protocol.commands.attempts import Attach, Progress, posts_in
from ....protocol.commands.parallel import Section, Verb
from ....protocol.errors import Cause, Refused
from ....protocol.host import remove_tree
from ....protocol.net.network import Closable
from ....protocol.rpc.connection import Incoming
from ....protocol.util.private_folders import ensure_private_folder
from ....protocol.wire.codec import encode
from ...core.jobs import mpi
from ...core.jobs.attributes import text
from ...core.platform.isolation import SHARED_MEMORY
from ...core.platform.world import JobCommand, JobCommandReply, JobProcess, Program
from ..job import Hook, JobContext
from ..launch import check_runnable
from ..sandbox.folder import NODE_FOLDER
from ..state import CannotStart, StartCalledOff
from .address_probe import MachinesUnreachable, find_addresses
from .chirp import COMMANDS, SHARED_FOLDER, refusal, serve_command, with_commands
from .kv_client import KvClient
from .ranks import have_ended, stop_ranks

_SMPD_PORTS = range(20000, 30000)
_RANK_POLL_S = 3.0
_MPIEXEC_TIMEOUT_S = 10.0  # Once all of the job's ranks have ended.


class ParallelNode(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        assignment, options = job.assignment, job.options
        self._store = KvClient(assignment)
        self._context, self._assignment, self._slot = job.context, assignment, job.slot
        self._number, self._mpi = assignment.node or 0, mpi_of(assignment.job)
        self._folder = job.sandbox.inside(NODE_FOLDER)
        # MPI ranks in different slots of a machine talk through shared memory.
        options.private_folders = [each for each in options.private_folders if each != SHARED_MEMORY]
        options.reports_start_at_once = True
        if self._mpi:
            options.threads = 1  # Each core has a rank.
            options.keeps_streams |= job.workspace.is_shared  # They may be node 0's too.
        self._addresses = [post.ip for post in posts_in(assignment.roster)]
        self._mpi_command = ""  # What mpiexec has asked this node to run.
        self._alias = ""
        self._launches: dict[int, asyncio.Task[None]] = {}  # By node. Each ends when that node does.
        self._command_server: Closable | None = None
        self._is_ready, self._may_start = asyncio.Event(), asyncio.Event()
        self._preparing: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    def allow_start(self) -> None:
        """The schedd has heard that all nodes are ready."""
        self._may_start.set()

    def stop(self, grace_s: float) -> None:
        """Stops the node, as its job has ended. That is no eviction, so its outputs go home."""
        job, progress = self.job, self.job.lifecycle.progress
        if job.lifecycle.is_starting:
            raise Refused(Cause.UNAVAILABLE, "the node has yet to start")
        if job.process and job.is_running and not progress.was_stopped:
            job.log("stopping, as its job has ended")
            progress.was_stopped = True
            job.ask_to_exit()
            asyncio.get_running_loop().call_later(grace_s, job.process.kill)

    def shadow_attached(self, call: Incoming, request: Attach) -> None:
        self._store.shadow = call.connection

    async def await_start(self, call: Incoming, request: Attach) -> None:
        """Sets the node up, and waits for the schedd's word. That goes on while there is no shadow."""
        preparing = self._preparing = self._preparing or asyncio.create_task(self._prepare())
        await self._is_ready.wait()
        if not preparing.done() or self._may_start.is_set():
            await call.send(encode(Progress(is_ready=True)))
        await asyncio.wait([preparing])
        if preparing.cancelled() or isinstance(preparing.exception(), Refused):  # Another node has ended.
            if self.job.lifecycle.is_starting:
                self.job.lifecycle.progress.was_stopped = True
            raise StartCalledOff("its job ended before it started")
        preparing.result()

    def close(self) -> None:
        self._end_launches()
        if self._watching:
            self._watching.cancel()
        if self._preparing:
            self._preparing.cancel()
            self._is_ready.set()
        if self._command_server:
            self._command_server.close()
            self._command_server = None
            with contextlib.suppress(OSError):  # It is no output.
                remove_tree(self._folder)

    def add_environment(self, program: Program) -> Program:
        environment = program.environment | {
            "_CONDOR_PROCNO": str(self._number),
            "_CONDOR_NPROCS": str(len(self._addresses)),
            "_CONDOR_REMOTE_SPOOL_DIR": SHARED_FOLDER,
            "PYCONDOR_HOSTFILE": os.path.join(self._folder, "hosts"),
        }
        return dataclasses.replace(program, environment=with_commands(environment, self._folder))

    def wrap(self, program: Program) -> Program:
        """Gives mpiexec on node 0 of an MPI job, and on its other nodes what mpiexec has asked for."""
        if not self._mpi:
            return program
        if self.job.exec_disk.at(
            program.path
        ).is_local:  # One on a server has been checked, off the event loop.
            check_runnable(program.path)
        own_ip, interfaces = self._addresses[self._number], self._context.world.network.interfaces()
        setting = mpi.Setting(
            self._mpi,
            text(self._slot, f"{MPI_NAMES[self._mpi]}Launcher"),
            text(self._slot, f"{MPI_NAMES[self._mpi]}Version"),
            self._number,
            [post.cpus for post in posts_in(self._assignment.roster)],
            self._addresses,
            next((name for name, ips in interfaces.items() if own_ip in ips), "lo"),
            self._folder,
            self._mpi_command,
            _SMPD_PORTS[zlib.crc32(self._assignment.attempt.rpartition("-")[0].encode()) % len(_SMPD_PORTS)],
            os.path.exists("/dev/infiniband"),
            self.job.workspace.path_of(self.job.files.stdin),
            self._alias,
            self._context.world.is_privileged,
        )
        if not os.access(setting.mpiexec, os.X_OK):
            reason = f"The job's account cannot run {setting.mpiexec or self._mpi} on {self.job.machine}."
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, errno.ENOENT, reason)
        if len(self._addresses) > 1 and not mpi.can_launch_nodes(self._mpi, setting.version, interfaces):
            reason = (
                f"Open MPI {setting.version} cannot join nodes on {self.job.machine}, which has "
                "no network but loopback. Connect it to one, or use machine_count = 1 with more request_cpus."
            )
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, errno.ENETDOWN, reason)
        if self._mpi == "msmpi":
            setting.command = self._context.world.command_for(program)
        plan = mpi.plan(setting, program)
        for path, contents in plan.files.items():
            _write(path, contents)
        return plan.program

    def launched(self, process: JobProcess) -> None:
        if self._mpi == "openmpi" and mpi.uses_prrte(text(self._slot, "OpenMPIVersion")):
            self._watching = self._context.spawn(self._end_if_stuck(process), "watch ranks")

    async def _end_if_stuck(self, process: JobProcess) -> None:
        """Kills an mpiexec that outlives all the job's ranks, as Open MPI 5's can after one has crashed."""
        files, posts = mpi.RankFiles.at(self._folder), posts_in(self._assignment.roster)
        while not have_ended(files, posts[self._number].cpus):
            await asyncio.sleep(_RANK_POLL_S)
        with contextlib.suppress(Refused):  # The store is full.
            if self._number:
                await self._store.change(Verb.SET, f"{Section.MPI}ended/{self._number}")
                return
            for node in range(1, len(posts)):
                with contextlib.suppress(Refused):  # That node has ended altogether.
                    await self._store.wait(f"{Section.MPI}ended/{node}", node)
            await asyncio.sleep(_MPIEXEC_TIMEOUT_S)
            while self.job.lifecycle.is_suspended:
                await asyncio.sleep(_MPIEXEC_TIMEOUT_S)
            await self._store.change(
                Verb.LOG, "", b"All ranks have ended, but mpiexec has not, and is killed."
            )
            process.kill()

    def send_signal(self, signal: str) -> bool:
        process = self.job.process
        if not (process and self._mpi and mpi.takes_orders(self._mpi)):
            return False
        self._context.spawn(stop_ranks(process, mpi.RankFiles.at(self._folder), signal), "stop ranks")
        self._end_launches()  # A schedd that is stopping the job may no longer answer them.
        return True

    async def _prepare(self) -> None:
        """Does all that comes before the launch. Raises CannotStart, or Refused if a node has ended."""
        try:
            if self._mpi:
                posts = posts_in(self._assignment.roster)
                self._addresses = await find_addresses(self._context, self._store, posts, self._number)
            ensure_private_folder(self._folder, parents=True)
            _write(os.path.join(self._folder, "hosts"), "".join(f"{ip}\n" for ip in self._addresses))
            commands = [*COMMANDS, *[mpi.LAUNCH_COMMAND] * bool(self._mpi)]
            self._command_server = await self._context.world.serve_job_commands(
                self._folder, commands, self._serve
            )
            if self._mpi == "openmpi" and not self._number:
                await self._take_host_name()  # Before the others, as mpiexec can have no alias.
            self._is_ready.set()
            await self._may_start.wait()
            if self._mpi == "openmpi" and self._number:
                await self._take_host_name()
            if self._mpi and self._number and mpi.takes_orders(self._mpi):
                self._mpi_command = os.fsdecode(
                    await self._store.wait(f"{Section.MPI}order/{self._number}", 0)
                )
        except MachinesUnreachable as error:
            reason = (
                f"MPI ranks talk to each other directly, but {error}. Open all ports between these machines, "
                "or set requirements that keep the job on one network."
            )
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, errno.EHOSTUNREACH, reason) from None
        except OSError as error:
            reason = f"The node cannot be set up on {self.job.machine}: {error}."
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, error.errno, reason) from None
        finally:
            self._is_ready.set()

    async def _take_host_name(self) -> None:
        """Gives this node an alias, unless it is the first to ask for its machine's host name."""
        host = socket.gethostname().partition(".")[0]
        key, own = f"{Section.MPI}host/{host}", f"{self._number},".encode()
        await self._store.change(Verb.APPEND, key, own)
        if not (await self._store.get(key) or b"").startswith(own):
            self._alias = f"{host}-node{self._number}"

    async def _serve(self, call: JobCommand) -> JobCommandReply:
        """Answers one of the commands that the node has put on the job's PATH."""
        if call.command in COMMANDS:
            return await serve_command(self._store, self.job, call, self._folder)
        try:
            host, *words = call.words
            if words == [mpi.SHELL_QUESTION]:
                return JobCommandReply(output=f"{mpi.SHELL_ANSWER}\n".encode())
            await self._launch(mpi.node_called(host), " ".join(words))
            return JobCommandReply()
        except (ValueError, OSError, Refused) as error:
            return refusal(call, error)

    async def _launch(self, node: int, command: str) -> None:
        """Has a node run mpiexec's command. Like ssh it lasts as long as that does, or MPICH gives up."""

        async def run_there() -> None:
            await self._store.change(Verb.SET, f"{Section.MPI}order/{node}", os.fsencode(command))
            await self._store.wait_for_end(node)

        if node in self._launches:
            raise ValueError(f"node {node} has its ranks, and this MPI cannot spawn more there")
        launch = self._launches[node] = asyncio.create_task(run_there())
        await asyncio.wait([launch])
        if not launch.cancelled():
            launch.result()

    def _end_launches(self) -> None:
        for launch in self._launches.values():
            launch.cancel()


def _write(path: str, contents: str) -> None:
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(contents)
