"""Everything that a daemon takes from outside. `host/` supplies the real one, and the simulator another."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from random import Random
from typing import NamedTuple, Protocol, TypeVar

from ....classad import ClassAd
from ....protocol.commands.attempts import Exit, Usage
from ....protocol.commands.power import Adapter
from ....protocol.commands.queue import Terminal
from ....protocol.identity import Service
from ....protocol.net.addresses import Interface
from ....protocol.net.network import Closable, Network
from .apptainer import Apptainer
from .control_pipe import ControlReply, ControlRequest
from .criu import Criu, CriuNamespace
from .isolation import Confinement, PrivateFolders
from .job_limits import JobLimiter, JobMonitor
from .logons import Logons
from .programs import CommandLine, Programs
from .wall_clock import WallClock

T = TypeVar("T")


class ExecProcess(Protocol):
    """A command that a job's owner runs beside it."""

    def output(self) -> AsyncIterator[tuple[int, bytes]]:
        """Pieces of its standard output (1) and error (2), until it has ended."""

    async def write(self, data: bytes) -> None: ...

    def end_input(self) -> None: ...

    def resize(self, rows: int, columns: int) -> None: ...

    def hang_up(self) -> None:
        """Tells it, and all that it has started, that nobody is there any more."""

    async def wait(self) -> Exit: ...

    def close(self) -> None:
        """Kills it, if it is still running."""


class Idleness(NamedTuple):
    keyboard_s: float  # Since the console or any terminal was used.
    console_s: float
    fault: str = ""  # Why it cannot be told, and the remedy. Both times are then 0.


class IdleMonitor(Protocol):
    """How the startd learns whether somebody is using the machine.

    Its methods block.
    """

    def idleness(self, console_devices: list[str]) -> Idleness: ...

    def own_load(self) -> float:
        """How many threads below this process would count in the load average at this moment."""


class FolderWatch(Protocol):
    def has_news(self) -> bool:
        """Whether anything in the folder may have changed since the last call."""

    def close(self) -> None: ...


class JobCommand(NamedTuple):
    """How a job's own programs call on their starter: as commands, which the starter carries out."""

    command: str
    words: list[str]
    folder: str  # The caller's.
    given: bytes  # Its standard input, for `put -` alone.


class JobCommandReply(NamedTuple):
    code: int = 0
    output: bytes = b""
    error: bytes = b""


JobCommandHandler = Callable[[JobCommand], Awaitable[JobCommandReply]]
MOST_CALL_BYTES = 1024 * 1024


class SleepState(StrEnum):
    """By ACPI's names, so the deeper is the greater."""

    STANDBY = "S1"
    SLEEP = "S2"
    RAM = "S3"
    DISK = "S4"
    SHUTDOWN = "S5"


class Power(Protocol):
    """Putting this machine to sleep, and waking others."""

    def adapters(self) -> list[Adapter]:
        """Those that are up, and on a network with broadcasts. It blocks."""

    def wake(self, mac: str, through: Adapter) -> None:
        """Sends one Wake-on-LAN packet. Raises OSError or ValueError."""

    async def sleep(self, state: SleepState, plugin: str) -> None:
        """Returns once the machine is awake again. Raises OSError if it did not sleep."""


@dataclass
class LogSettings:
    folder: str
    max_bytes: int
    kept: int


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    is_ordinary: bool  # A person's: neither root, a system account, nor a foreign user's spare id.
    needs_password: bool = False  # No daemon can act as it. It is then not ordinary, and has no ids.
    sid: str = ""  # Of a person whom a Windows startd has logged on.
    confinement: Confinement | None = None  # If set, it has no ids, and keeps the master's.


@dataclass
class Launch:
    """What a daemon is told by the one that starts it."""

    service: Service
    home: str
    log: LogSettings
    interface: Interface = field(default_factory=Interface)
    is_personal: bool = True
    usual_open_files: int = 0  # The limit that the master was started with.
    parent: Service = Service.MASTER
    spool: str = ""  # The schedd's SPOOL, for its shadows.
    account: str = ""  # The user whom a shadow or starter serves.
    run_as: Account | None = None  # None to keep its parent's account.
    secret: bytes = field(default=b"", repr=False)
    is_draining: bool = False
    is_trial: bool = False  # It only says whether it could start.
    tries_offer: bool = False  # With the central settings that are on offer.
    lasting_secret: bytes = field(default=b"", repr=False)  # The same for an account's successors.
    private_folders: list[str] = field(default_factory=list)  # Of each sandboxed job that a starter runs.
    has_own_ipc: bool = False  # A starter's jobs are to have shared memory that is not the machine's.


class DaemonProcess(Protocol):
    pid: int

    async def wait(self) -> Exit: ...

    def stop(self, *, fast: bool = False) -> None:
        """Asks for an orderly end."""

    async def ask(self, request: ControlRequest | None) -> ControlReply | None:
        """Gives its reply, or None if it ends first. A trial replies unasked. Not for shadows or starters."""

    def has_worked(self) -> bool:
        """Whether it has used a core since the last call, or is waiting for one or for a disk."""

    async def stack(self) -> list[str]:
        """Where its threads are, or why that cannot be told. Only for one that is about to be killed."""

    def kill(self) -> None: ...


@dataclass
class Program:
    path: str
    arguments: list[str]
    environment: dict[str, str]
    folder: str
    # Each is an open file, None for the null device or, except for `start_job`, a path to be opened.
    stdin: int | str | None
    stdout: int | str | None
    stderr: int | str | None
    attempt: str
    is_paused: bool  # Until `resume`.
    umask: int | None = None  # None for the daemon's own.
    private: PrivateFolders | None = None  # Where the process that starts it can arrange that.
    names_shared_memory: bool = False  # It names a file in the machine's /dev/shm, and so has to see that.


class JobProcess(Protocol):
    async def wait(self) -> Exit:
        """How the first process ended, once all of the job's processes are gone."""

    @property
    def is_running(self) -> bool: ...

    def usage(self) -> Usage: ...

    def signal(self, name: str) -> None:
        """Sends a signal to the first process, or does what stands for that here."""

    def admit(self, program: Program, terminal: Terminal | None) -> ExecProcess:
        """Starts a program that counts as the job's, and ends with it. Raises OSError or ValueError."""

    def resume(self) -> None: ...

    def kill(self) -> None: ...


class Folders(Protocol):
    """On a shared node. These raise OSError, or CannotRun with advice about `knob`."""

    def make_passable(self, folder: Path, knob: str) -> None:
        """Lets every account go through one of the node's own folders, and none change it."""

    def make_room_for_users(self, folder: Path, knob: str) -> None:
        """For private folders, which nobody but the node must be able to replace."""

    def private_folder(self, path: Path, account: Account) -> None:
        """Makes a folder that only the account can use, in such a room."""

    def remove_users_tree(self, path: str) -> None:
        """Even while that user swaps parts of it for links."""


class World(Protocol):
    network: Network
    random: Random
    clock: WallClock  # Where `now` comes from. A daemon that keeps dates follows its steps.
    account: str  # The user that this process runs as.
    pid: int
    is_privileged: bool  # Whether this process can act as other users.
    programs: Programs
    folders: Folders
    power: Power
    logons: Logons | None  # Only the Windows service can log people on.

    def find_account(self, name: str) -> Account | None: ...

    def is_in_directory(self, name: str) -> bool:
        """Whether an account that has just been found comes from a directory service."""

    def spare_uids(self) -> range:
        """Where JOB_UID_RANGE is not set."""

    def is_uid_taken(self, uid: int) -> bool:
        """By a user or a group."""

    def lent_account(self, uid: int, owner: str) -> Account | None:
        """None if the id has become somebody else's. Raises OSError."""

    def name_of(self, ip: str) -> str:
        """The name in DNS of an address, if it leads back to that address, and else nothing. It blocks."""

    def instance(self, home: Path) -> str:
        """The same for all of a running node's daemons, and different for a copy of its disk."""

    def now(self) -> float:
        """The time of day, for the record. Deadlines use the event loop's clock, which never jumps."""

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs blocking work away from the event loop."""

    def has_file_servers(self) -> bool:
        """False if no path can lead to one."""

    def file_server_of(self, path: str) -> str | None:
        """The mount point of the file server that an absolute path depends on. It never waits for one."""

    async def offload_to(self, threads: str, work: Callable[[], T]) -> T:
        """Runs work that may hang, on threads that only work of the same name shares."""

    def with_own_descriptors(self, work: Callable[[], T]) -> T:
        """Does work whose open files no child of this process inherits. It blocks."""

    def sync(self, *paths: str | Path) -> None:
        """Makes files' contents, and folders' entries, durable, in any order. It blocks."""

    def open_database(self, path: Path) -> sqlite3.Connection: ...

    def load_average(self) -> float: ...

    def footprint(self, pid: int) -> tuple[float, int] | None:
        """A process's own processor seconds and resident bytes, if they can be read."""

    def find_gpus(self) -> list[ClassAd]:
        """Raises OSError."""

    async def find_apptainer(self, chosen: str) -> Apptainer | None:
        """Raises OSError if there is one, and it runs no container."""

    async def find_criu(self, chosen: str, prefix: Path, *, is_shared: bool) -> Criu | None:
        """Raises OSError if there is one, and it restores no process. `prefix` begins its folder's path."""

    async def try_mpi(self, kind: str, mpiexec: str, prefix: Path, *, is_shared: bool) -> str:
        """Launches ranks, and gives the MPI's version if known. `prefix` is as above. Raises OSError."""

    def find_pythons(self, chosen: list[str], *, is_shared: bool) -> dict[str, str]:
        """Each one's version by its path, the preferred first. If `is_shared`, only those open to all."""

    def watch_folder(self, folder: str) -> FolderWatch:
        """With all that is in it now. It blocks, and raises OSError."""

    async def try_confinement(self, confinement: Confinement, secret: Path) -> str:
        """Why jobs cannot be confined here; empty if a trial was, and could not reach the `secret` file."""

    def criu_namespace(self, criu: str, sandbox: str) -> CriuNamespace:
        """Raises OSError."""

    def free_disk_kib(self, folder: str | Path) -> int: ...

    def disk_size_kib(self, folder: str | Path) -> int: ...

    def launch(self, launch: Launch) -> DaemonProcess: ...

    def command_for(self, program: Program) -> CommandLine:
        """How `start_job` would start it on Windows. Raises OSError or ValueError."""

    def start_job(self, program: Program) -> JobProcess:
        """Raises OSError if the program cannot be started."""

    async def start_job_off_loop(self, program: Program, *, may_hang: bool) -> JobProcess:
        """As `start_job`, for a start that may hang or needs private folders. If cancelled, it is undone."""

    async def serve_job_commands(
        self, folder: str, commands: list[str], handler: JobCommandHandler
    ) -> Closable:
        """Puts the commands into that folder, which is a job's. Raises OSError."""

    def watch_jobs(self) -> JobMonitor: ...

    def watch_owner(self) -> IdleMonitor: ...

    def confine_jobs(self, node: str) -> JobLimiter:
        """Raises CannotConfine."""

    async def end_orphans(self) -> int:
        """Kills what this process's dead children left behind, and says how many there were."""

    async def end_jobs_in(self, sandboxes: list[str]) -> int:
        """Kills the jobs that an earlier life of this node left running in these sandboxes."""
