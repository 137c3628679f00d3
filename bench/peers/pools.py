"""Each system behind one interface: start a pool, and time a batch of short jobs on it."""

import json
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from . import check, install
from .shell import Child, Shell, child, environment
from .sizes import SLOTS, Sizes

DRIVERS = Path(__file__).parent / "drivers"
NOOP = "/bin/true"
COPY = "copy.sh"  # Copies `input` to out.N, where N is its argument.
SAY = "say.sh"  # Prints its argument, N, to its standard output and error, which go to out.N and err.N.


class Pool(ABC):
    """It runs until `stack` closes."""

    name: str
    rest_s = 0.2  # Before timed jobs.

    def __init__(self, stack: ExitStack, home: Path, sizes: Sizes, slots: int = SLOTS) -> None:
        self.stack, self.home, self.sizes, self.slots = stack, home, sizes, slots
        self.form = self.start()

    @staticmethod
    @abstractmethod
    def install() -> None: ...

    @abstractmethod
    def start(self) -> str:
        """Gives the version and form that runs."""

    @abstractmethod
    def batch(self, folder: Path, program: str, jobs: int) -> float:
        """Runs NOOP, COPY or SAY, checks that all succeeded, and gives the seconds from submit to done."""

    def folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.home))
        folder.chmod(0o777)  # The testbed's commands and jobs run as other users.
        return folder

    def warm(self) -> None:
        self.batch(self.folder(), NOOP, 1)

    def spawn(self, command: Sequence[str | Path], **variables: str) -> Child:
        return self.stack.enter_context(
            child(command, self.home, environment(**variables), self.sizes.timeout_s)
        )


class CondorPool(Pool):
    """pycondor and HTCondor get the same submit files, flags and knobs."""

    prefix: str
    shell: Shell
    root_pid: int

    def knobs(self) -> dict[str, str]:
        return {"_CONDOR_NUM_CPUS": str(self.slots), "_CONDOR_MEMORY": str(2000 * self.slots)}

    def batch(self, folder: Path, program: str, jobs: int) -> float:
        commands = {"executable": program}
        if program == COPY:
            commands |= {
                "arguments": "$(Process)",
                "should_transfer_files": "YES",
                "transfer_input_files": "input",
                "transfer_output_files": "out.$(Process)",  # Or HTCondor starts each job a second later.
            }
        elif program == SAY:
            commands |= {"arguments": "$(Process)", "output": "out.$(Process)", "error": "err.$(Process)"}
        return self.submit_and_wait(folder, commands, jobs)

    def submit_and_wait(self, folder: Path, commands: dict[str, str], jobs: int = 1) -> float:
        describe(folder, commands, jobs)
        ran = self.shell.run(f"{self.prefix}submit job.sub && {self.prefix}wait job.log", folder)
        check_log(folder, jobs)
        return ran.seconds


def describe(folder: Path, commands: dict[str, str], jobs: int) -> None:
    lines = "".join(f"{name} = {value}\n" for name, value in commands.items())
    (folder / "job.sub").write_text(f"{lines}log = job.log\nqueue {jobs}\n")


def check_log(folder: Path, jobs: int) -> None:
    succeeded = (folder / "job.log").read_text().count("Normal termination (return value 0)")
    check("Jobs that succeeded", succeeded, jobs)


class Pycondor(CondorPool):
    name = "pycondor"
    prefix = "pycondor "
    install = staticmethod(install.pycondor)

    def start(self) -> str:
        commands = install.PYCONDOR_VENV / "bin"
        variables = self.knobs() | {
            "PYCONDOR_HOME": str(self.home / "home"),
            "PATH": f"{commands}:/usr/bin:/bin",
        }
        master = self.spawn([commands / "pycondor-master", "--until-stdin-closes"], **variables)
        master.await_line("ready", "pycondor's start")
        self.root_pid = master.process.pid
        self.shell = Shell(self.spawn(["bash"], **variables))
        query = "import importlib.metadata as m; print(m.version('pycondor-pool'))"
        version = self.shell.run(f'python -c "{query}"', self.folder()).output.strip()
        return f"{version}, a personal pool installed from a wheel"


class HTCondor(CondorPool):
    name = "HTCondor"
    prefix = "condor_"
    rest_s = 2.5  # A job that came sooner after another would wait for the schedd's and negotiator's timers.
    install = staticmethod(install.testbed)

    def start(self) -> str:
        execute = self.folder()  # On the mount of the jobs' folders, so that moving a file there is a rename.
        execute.chmod(0o1777)
        bash = self.spawn([install.TESTBED, "htcondor", "bash"], **self.knobs(), _CONDOR_EXECUTE=str(execute))
        self.root_pid = bash.process.pid
        self.shell = Shell(bash)
        folder = self.folder()
        encryption = self.shell.run("condor_config_val SEC_DEFAULT_ENCRYPTION", folder).output
        check("HTCondor's encryption", encryption.strip(), "REQUIRED")
        return (
            f"{self.shell.run('condor_version', folder).output.split()[1]}, tuned, with encryption required"
        )


class HyperQueue(Pool):
    name = "HyperQueue"
    install = staticmethod(install.hyperqueue)

    def start(self) -> str:
        python = install.HYPERQUEUE_VENV / "bin" / "python"
        self.driver = self.spawn([python, "-u", DRIVERS / "local_cluster.py", str(self.slots)])
        version = self.driver.await_line("ready ", "HyperQueue's start").split()[1]
        return f"{version}, the Python package's LocalCluster, with no journal"

    def batch(self, folder: Path, program: str, jobs: int) -> float:
        self.driver.tell(json.dumps([str(folder), str(folder / program), jobs, program == SAY]))
        return float(self.driver.await_line("ran ", "HyperQueue's jobs").split()[1])


class Slurm(Pool):
    name = "Slurm"
    install = staticmethod(install.testbed)
    COMPLETED = "/var/log/slurm/completed"

    def start(self) -> str:
        self.shell = Shell(self.spawn([install.TESTBED, "slurm", "bash"]))
        self.submitted = 0
        return f"{self.shell.run('sinfo -V', self.folder()).output.split()[1]}, tuned, with job arrays"

    def batch(self, folder: Path, program: str, jobs: int) -> float:
        self.submitted += jobs
        script = shlex.quote(f"exec {folder / program} $SLURM_ARRAY_TASK_ID")
        # `sbatch --wait` would ask only every few seconds.
        ran = self.shell.run(
            f"sbatch --output /dev/null --array 0-{jobs - 1} --wrap {script} && "
            f"until (( $(wc -l <{self.COMPLETED}) >= {self.submitted} )); do sleep 0.05; done",
            folder,
        )
        completed = self.shell.run(f"cat {self.COMPLETED}", folder).output
        check("Jobs that succeeded", completed.count("JobState=COMPLETED"), self.submitted)
        return ran.seconds


class Xargs(Pool):
    name = "xargs"

    @staticmethod
    def install() -> None:
        """Every Debian has it."""

    def start(self) -> str:
        self.shell = Shell(self.spawn(["bash"]))
        return f"-P{self.slots}"

    def batch(self, folder: Path, program: str, jobs: int) -> float:
        command = f"seq 0 {jobs - 1} | xargs -n1 -P{self.slots} {folder / program}"
        return self.shell.run(command, folder).seconds  # It exits with 123 if any job failed.


SYSTEMS: dict[str, type[Pool]] = {pool.name: pool for pool in (Pycondor, HTCondor, HyperQueue, Slurm, Xargs)}
