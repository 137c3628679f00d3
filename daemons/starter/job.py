"""What the steps of an attempt share with its hooks, and the points at which those are called."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...config.signals import NO_SIGNAL
from ...protocol.commands.attempts import Attach, Exit, Hold, NewAttempt, Usage
from ...protocol.rpc.connection import Incoming
from ..core.jobs.attributes import text
from ..core.jobs.file_servers import FileServers, JobDisk
from ..core.jobs.job_files import JobFiles
from ..core.platform.world import JobProcess, Program
from ..core.runtime.context import Context
from .sandbox.folder import Sandbox
from .sandbox.input_cache import GrantedCache
from .sandbox.python_trees import PythonTrees
from .state import Lifecycle
from .workspace import InPlace, InSandbox

H = TypeVar("H", bound="Hook")


@dataclass
class Options:
    """The main path's settings, which a hook may change when it is made."""

    program_name: str  # For the log.
    private_folders: list[str]  # Such as /tmp. The job gets its own in their place.
    threads: int = 0  # For OMP_NUM_THREADS and the like. By default there is one for each core.
    searches_path: bool = True  # A bare name is sought on this machine's PATH.
    checks_executable: bool = True
    runs_from: str | None = None  # What is read in place of the executable's interpreter, such as an image.
    keeps_streams: bool = False  # Its output and error files are not emptied, even at the first launch.
    works_after_exit: bool = False  # So an eviction counts even if it finds no program running.
    reports_start_at_once: bool = False
    recycles_sandbox: bool = True


class JobContext:
    """One attempt's job, as it is set up and runs on this machine."""

    def __init__(
        self,
        context: Context,
        request: NewAttempt,
        sandbox: Sandbox,
        cache: GrantedCache | None,
        servers: FileServers,
        python_trees: PythonTrees,
    ) -> None:
        """Raises ValueError for an ad whose file attributes make no sense."""
        self.context, self.sandbox = context, sandbox
        self.assignment, self.ad, self.slot = request.assignment, request.assignment.job, request.slot
        self.name = f"Attempt {self.assignment.attempt}"
        self.uses_cgroup = request.is_confined
        self.files = JobFiles.of(self.ad)
        self.disk = servers.disk_for(self.assignment.attempt)
        self._servers = servers
        self.python_trees, self.cache_grant = python_trees, request.cache
        workspace = InPlace if self.assignment.in_place else InSandbox
        self.workspace = workspace(context, request, self.files, sandbox, self.disk, cache)
        self.options = Options(self.files.executable.path, self.workspace.private_folders())
        self.hooks: list[Hook] = []
        self.lifecycle = Lifecycle()
        self.over = asyncio.Event()  # Set when the last report is ready.
        self.report_due = asyncio.Event()  # Set when the shadow should hear of something.
        self.program: Program | None = None  # As the job sees it, without what a hook has wrapped round it.
        self.process: JobProcess | None = None
        self.stop_signal = "KillSig"  # The attribute that counts, by why it is being stopped.
        self.earlier_usage = Usage()  # Of the program's runs before its latest restart.

    @cached_property
    def exec_disk(self) -> JobDisk:
        """For `tail`, `exec` and `condor_chirp`, which go on working while the job is being stopped."""
        return self._servers.disk_for(f"visit {self.assignment.attempt}")

    @property
    def machine(self) -> str:
        return text(self.slot, "Machine")

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.is_running

    @property
    def spare_account(self) -> str:
        """The name of the account that the job runs under in place of its owner's, if it does."""
        account = self.context.launch.run_as
        return account.name if account and not account.is_ordinary else ""

    def hook(self, kind: type[H]) -> H | None:
        return next((hook for hook in self.hooks if isinstance(hook, kind)), None)

    def log(self, message: str) -> None:
        self.context.log.info("%s: %s", self.name, message)

    def usage(self) -> Usage:
        """Gives the sum over all of the program's runs in this attempt."""
        if not self.process:
            return Usage()
        usage, earlier = self.process.usage(), self.earlier_usage
        usage.wall_s += earlier.wall_s
        usage.user_cpu_s += earlier.user_cpu_s
        usage.system_cpu_s += earlier.system_cpu_s
        usage.read_blocks += earlier.read_blocks
        usage.written_blocks += earlier.written_blocks
        usage.peak_memory_kib = max(usage.peak_memory_kib, earlier.peak_memory_kib)
        return usage

    def ask_to_exit(self, signal: str | None = None) -> None:
        """Posts the save request in the sandbox, and sends a signal: by default the job's kill_sig."""
        assert self.process
        signal = signal or text(self.ad, self.stop_signal) or text(self.ad, "KillSig", "SIGTERM")
        self.sandbox.post_save_request()
        if signal.upper() != NO_SIGNAL and not any(hook.send_signal(signal) for hook in self.hooks):
            self.process.signal(signal)


class Hook:
    """An optional feature of an attempt. It overrides the methods that it needs; hooks.py lists the features.

    A method that gives a bool or a process may take a step over, which no later hook is then asked to do.

    To hold a job before its launch, raise CannotStart. Afterwards, call `job.lifecycle.fault_found`, and kill
    `job.process` if that still runs. Spawn a timer in `launched`, and cancel it in `close`.
    """

    def __init__(self, job: JobContext) -> None:
        self.job = job

    def shadow_attached(self, call: Incoming, request: Attach) -> None:
        """A shadow's call has begun. This happens in any state, and any number of times."""

    def shadow_detached(self, call: Incoming) -> None:
        """That call has ended."""

    async def stage_in(self, call: Incoming, request: Attach) -> bool:
        """May receive the job's files in its own way. May raise CannotStart or StartCalledOff."""
        return False

    async def await_start(self, call: Incoming, request: Attach) -> None:
        """Returns when the job may be launched. May raise CannotStart or StartCalledOff."""

    def restore(self) -> JobProcess | None:
        """May resume the job from its checkpoint without running its executable. May raise CannotStart."""
        return None

    async def locate(self, program: Program, path: str, disk: JobDisk) -> list[str] | None:
        """May change the program's variables, and give the words that run the executable at `path`."""
        return None

    def add_environment(self, program: Program) -> Program:
        """May add to the job's environment, which `pycondor exec` shares."""
        return program

    def wrap(self, program: Program) -> Program:
        """May give another program to run in its place. May raise CannotStart or OSError."""
        return program

    async def start(self, program: Program, disk: JobDisk) -> JobProcess | None:
        """May start the program in its own way. May raise CannotStart or OSError."""
        return None

    def launched(self, process: JobProcess) -> None:
        """The program has been started, or started again."""

    async def before_wait(self, process: JobProcess) -> None:
        """The attempt's own task is about to wait for the program to exit."""

    async def before_report(self, call: Incoming) -> None:
        """May send the shadow something before a report. Reports can be minutes apart."""

    def suspension_changed(self) -> None:
        """The startd has suspended the job, or let it go on."""

    def leave_when_saved(self, reason: str) -> None:
        """The machine wants the slot as soon as no work would be lost; with no reason, it no longer does."""

    def take_over_stop(self, reason: str, grace_s: float, hold: Hold | None) -> bool:
        """May end the job in a way that keeps its results, in place of an eviction."""
        return False

    def evicted(self) -> None:
        """The job is being stopped, with or without a grace."""

    def ask_to_stop(self) -> bool:
        """May have an evicted job stop by other means than its kill_sig."""
        return False

    def send_signal(self, signal: str) -> bool:
        """May deliver a signal to other processes than the job's first."""
        return False

    async def killed(self, grace_s: float) -> None:
        """The grace has expired, and the job is killed. Ends whatever this hook would still wait for."""

    async def after_wait(self, ending: Exit) -> Exit:
        """The program has exited. Gives the exit that counts as the job's."""
        return ending

    async def wants_restart(self, ending: Exit) -> bool:
        """May have the program launched again."""
        return False

    async def before_measuring(self) -> None:
        """The job has ended for good."""

    def judge_exit(self) -> None:
        """The program's exit is about to be reported as the job's. May amend `job.lifecycle.progress`."""

    def close(self) -> None:
        """The attempt is over, whether or not it was launched, and its results are yet to be sent."""

    async def clean_up(self) -> None:
        """The sandbox is about to be deleted."""
