"""The `World` of a daemon on Linux."""

import contextlib
import dataclasses
import errno
import hashlib
import json
import os
import shutil
import time
from functools import cached_property
from pathlib import Path

from ....protocol.host import python_command
from ...core.platform.apptainer import Apptainer
from ...core.platform.criu import Criu
from ...core.platform.isolation import Confinement
from ...core.platform.programs import CommandLine, Programs
from ...core.platform.world import Account, Folders, JobCommandHandler, Launch, Power, Program, SleepState
from ...core.runtime.run_program import ProgramFailed, output_of
from ..portable import PortableWorld
from ..power import PortablePower
from . import accounts, folders, procfs, spawning
from .cgroups import Cgroup, own_cgroup
from .children import Children, kill_until_gone
from .confinement import confinable
from .criu_namespace import LinuxCriuNamespace
from .daemon_process import LinuxDaemon
from .folder_watch import LinuxFolderWatch
from .idle_time import LinuxIdleMonitor
from .job_commands import LinuxJobCommands
from .jobs import Jobs, LinuxJob
from .limits_by_cgroup import CgroupLimiter
from .limits_by_polling import PollingMonitor
from .programs import LinuxPrograms
from .trials import try_apptainer, try_criu, try_mpi

_VERBS = {SleepState.DISK: "hibernate", SleepState.SHUTDOWN: "poweroff"}

_TRIAL_TIMEOUT_S = 120


class LinuxPower(PortablePower):
    async def _ask_to_sleep(self, state: SleepState) -> None:
        """Through systemd, so that drivers' hooks run and whatever inhibits sleep is obeyed."""
        if not (systemctl := shutil.which("systemctl")):
            raise OSError("there is no systemctl. Set HIBERNATION_PLUGIN to a program that does it")
        await self._run(
            systemctl, "--no-ask-password", "--check-inhibitors=yes", _VERBS.get(state, "suspend")
        )

    def _slept_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


class LinuxWorld(PortableWorld):
    find_account = staticmethod(accounts.find_account)
    spare_uids = staticmethod(accounts.spare_uids)
    with_own_descriptors = staticmethod(spawning.with_own_descriptors)

    def __init__(self) -> None:
        super().__init__(procfs.uptime_s)
        self.programs: Programs = LinuxPrograms()
        self.power: Power = LinuxPower(self.start_job)
        self.folders: Folders = folders
        self.is_privileged = os.geteuid() == 0

    @cached_property
    def _children(self) -> Children:
        return Children()

    @cached_property
    def _jobs(self) -> Jobs:
        return Jobs(self._children)

    @cached_property
    def _trial_uid(self) -> int:
        """Never lent: root works in a trial's folders, where a job with this id could plant links."""
        return self.spare_uids()[-1]

    def is_in_directory(self, name: str) -> bool:
        try:
            with open("/etc/passwd", "rb") as file:
                return b"\n" + os.fsencode(name) + b":" not in b"\n" + file.read()
        except OSError:
            return False

    def is_uid_taken(self, uid: int) -> bool:
        return uid == self._trial_uid or accounts.is_uid_taken(uid)

    def lent_account(self, uid: int, owner: str) -> Account | None:
        return None if self.is_uid_taken(uid) else Account(f"uid{uid}", uid, uid, is_ordinary=False)

    def instance(self, home: Path) -> str:
        facts = [os.path.realpath(home)]
        with contextlib.suppress(OSError):
            facts.append(Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii"))
            facts.append(os.readlink("/proc/self/ns/net"))  # Containers share their host's boot.
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def load_average(self) -> float:
        return os.getloadavg()[0]

    def launch(self, launch: Launch) -> LinuxDaemon:
        return LinuxDaemon(self._children, launch)

    def command_for(self, program: Program) -> CommandLine:
        raise OSError(errno.ENOSYS, "MS-MPI needs Windows")

    def start_job(self, program: Program) -> LinuxJob:
        return self._jobs.start(program)

    async def start_job_off_loop(self, program: Program, *, may_hang: bool) -> LinuxJob:
        return await self._jobs.start_off_loop(program, may_hang=may_hang)

    async def find_apptainer(self, chosen: str) -> Apptainer | None:
        return await try_apptainer(self.start_job, chosen, self._trial_uid if self.is_privileged else None)

    async def find_criu(self, chosen: str, prefix: Path, *, is_shared: bool) -> Criu | None:
        return await try_criu(lambda: self._jobs, chosen, prefix, self._trial_uid if is_shared else None)

    async def try_mpi(self, kind: str, mpiexec: str, prefix: Path, *, is_shared: bool) -> str:
        uid = self._trial_uid if is_shared else None
        return await try_mpi(self.start_job, kind, mpiexec, prefix, self.network.interfaces(), uid)

    async def try_confinement(self, confinement: Confinement, secret: Path) -> str:
        words = confinable(python_command(f"{__package__}.confinement_trial")[0])
        words += [json.dumps(dataclasses.asdict(confinement)), str(secret)]
        try:
            await output_of(self.start_job, words, dict(os.environ), _TRIAL_TIMEOUT_S)
        except ProgramFailed as failure:
            return failure.said or str(failure)
        except OSError as error:
            return f"its trial failed: {error}"
        return ""

    def criu_namespace(self, criu: str, sandbox: str) -> LinuxCriuNamespace:
        return LinuxCriuNamespace(self._jobs, criu, sandbox)

    async def serve_job_commands(
        self, folder: str, commands: list[str], handler: JobCommandHandler
    ) -> LinuxJobCommands:
        return LinuxJobCommands(folder, commands, handler)

    def watch_jobs(self) -> PollingMonitor:
        return PollingMonitor()

    def watch_folder(self, folder: str) -> LinuxFolderWatch:
        return LinuxFolderWatch(folder)

    def watch_owner(self) -> LinuxIdleMonitor:
        return LinuxIdleMonitor()

    def confine_jobs(self, node: str) -> CgroupLimiter:
        return CgroupLimiter(Cgroup(own_cgroup()), node, master_pid=os.getppid())

    async def end_orphans(self) -> int:
        return await self._children.end_orphans()

    async def end_jobs_in(self, sandboxes: list[str]) -> int:
        markers = {b"_CONDOR_SCRATCH_DIR=" + os.fsencode(sandbox) for sandbox in sandboxes}
        return await kill_until_gone(lambda: procfs.tree(procfs.with_environment(markers)))
