"""A job that CRIU can dump, and restore on another machine.

The job and CRIU run as the job's account, in a user namespace that maps that one id. Whatever an image names,
the kernel gives it no more than the account could take for itself, so no image needs to be trusted.
One that asks to be root of that namespace, or to keep CRIU's capabilities in it, is refused as well.

Images are kept in a work folder beside the sandbox, where they do not count against the job's disk.
"""

import asyncio
import contextlib
import errno
import json
import math
import os
import re
import resource
import shutil
import signal
import time
from collections.abc import Callable, Collection
from pathlib import Path

from ....protocol.commands.attempts import Exit
from ....protocol.host import file_server_of, remove_tree
from ....protocol.transfer import Source
from ...core.platform.criu import OWN_FOLDER, CriuFailed
from ...core.platform.world import Program
from . import criu_images, procfs
from . import criu_scripts as scripts
from .children import send_signal
from .dumpability import checkpoint_platform, obstacle
from .jobs import Jobs, LinuxJob
from .kernel import RLIMIT_LOCKS

SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin:/usr/local/sbin"
_FORMAT = 1
_NOBODY = 65534
_CLOCKS = {"monotonic": time.CLOCK_MONOTONIC, "boottime": time.CLOCK_BOOTTIME}
_SPARE_DISK_KIB = 64 * 1024  # Other jobs write to the same disk.
_OVER = "over"
_LONGEST_START_S = 30.0


class LinuxCriuNamespace:
    _job: "_Job"  # From `start` on.

    def __init__(self, jobs: Jobs, criu: str, sandbox: str, run_as: int | None = None) -> None:
        self._jobs, self._criu, self._sandbox, self._run_as = jobs, criu, sandbox, run_as
        self._work_folder = Path(f"{sandbox}.criu")
        self._image, self._files = self._work_folder / "image", self._work_folder / "files"
        self.platform = self.made_on = checkpoint_platform()
        # As the job sees them. Root would have every capability in there, and so appears as nobody.
        self._ids = [run_as or own or _NOBODY for own in (os.geteuid(), os.getegid())]
        self._clocks_ahead_s = dict.fromkeys(_CLOCKS, 0)
        self._restores = self._is_dumping = False
        self._pipes: dict[str, int] = {}
        self._news: asyncio.Queue[str] = asyncio.Queue()

    def place(self, parts: list[str]) -> str:
        self._work_folder.mkdir(0o700, exist_ok=True)
        if parts[0] not in (self._image.name, self._files.name):
            raise OSError(errno.EINVAL, "it is no part of a checkpoint of the standard universe")
        return str(self._work_folder.joinpath(*parts))

    def unpack(self) -> list[str]:
        try:
            facts = json.loads((self._image / "pycondor.json").read_bytes())
            if facts["format"] != _FORMAT:
                raise CriuFailed("another version of pycondor wrote it")
            self._ids = [int(facts["uid"]), int(facts["gid"])]
            if min(self._ids) <= 0:
                raise CriuFailed("it asks for root's ids, which no job has")
            self.made_on = str(facts.get("platform", self.platform))
            for name, clock in _CLOCKS.items():
                self._clocks_ahead_s[name] = math.ceil(facts[name] - time.clock_gettime(clock))
            criu_images.rebuild(facts["files"], self._files, self._sandbox)
            criu_images.forget_groups(self._image)
            self._restores = True
            return list(map(str, facts["inputs"]))
        except OSError as error:
            raise CriuFailed(f"{os.path.basename(error.filename or 'a file')}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise CriuFailed("it is malformed") from None

    def start(self, program: Program) -> LinuxJob:
        own = os.path.join(self._sandbox, OWN_FOLDER)
        environment = {
            "PATH": SYSTEM_PATH,
            "CRIU": self._criu,
            "WORKSHOP": str(self._work_folder),
            "OWN": own,
        }
        environment["_CONDOR_SCRATCH_DIR"] = self._sandbox  # By this a later startd finds what is left.
        words = [
            *self._unshare(),
            "/bin/sh",
            "-c",
            scripts.RESTORE if self._restores else scripts.START,
            "job",
        ]
        if not self._restores:
            environment |= self._start_variables(program)
            words += map(self._as_seen, (program.path, *program.arguments))
        self._furnish(own)
        with open(self._work_folder / "log", "wb") as log:
            streams = None, None, log.fileno()
            folder, attempt = str(self._work_folder), program.attempt
            launcher = Program(
                words[0], words[1:], environment, folder, *streams, attempt, False, program.umask
            )
            launcher.names_shared_memory = program.names_shared_memory
            job = self._job = self._jobs.start_as(_Job, launcher)
        job.go, job.on_end = self._pipes["go"], self._close
        asyncio.get_running_loop().add_reader(self._pipes["news"], self._hear)
        if not program.is_paused:
            job.resume()
        return job

    async def until_running(self) -> None:
        job = self._job
        cause = ""
        if await self._news.get() == scripts.READY:
            if self._restores and job.has_capabilities():  # CRIU waits for us, and it has yet to run.
                cause = "it asks for capabilities, which no job has"
            elif job.take_over():
                if not self._restores:
                    await job.until_program_runs()
                    return
                if await self._news.get() == scripts.RESUMED:
                    return
                if (await job.wait()).signal != signal.SIGKILL:  # It has finished before CRIU could say so.
                    return
        job.kill()
        await job.wait()
        raise CriuFailed(cause or self._logged_failure())

    async def freeze(self) -> None:
        job = self._job
        self._check(job)
        needed_kib = sum(procfs.memory_share_kib(pid) for pid in procfs.tree([job.pid])) + _SPARE_DISK_KIB
        try:
            if shutil.disk_usage(self._work_folder).free // 1024 < needed_kib:
                raise CriuFailed(f"its machine lacks the {needed_kib // 1024} MiB of disk for an image")
            self._empty_image()
            os.write(self._pipes["orders"], b"\n")
        except OSError as error:
            raise CriuFailed(f"its image cannot be written: {error.strerror}") from None
        self._is_dumping = await self._news.get() == scripts.FROZEN
        self._check(job)  # Only now can nothing change.
        if not self._is_dumping:
            raise CriuFailed(self._logged_failure())

    def pack(self, inputs: list[str], leave_out: Collection[str]) -> list[Source]:
        facts: dict[str, object] = {"format": _FORMAT, "uid": self._ids[0], "gid": self._ids[1]}
        facts |= {name: time.clock_gettime(_CLOCKS[name]) + s for name, s in self._clocks_ahead_s.items()}
        try:
            entries, sources = criu_images.describe(self._sandbox, leave_out, self._files.name)
            facts |= {"platform": self.platform, "inputs": inputs, "files": entries}
            (self._image / "pycondor.json").write_text(json.dumps(facts), "ascii")
        except OSError as error:
            raise CriuFailed(f"{self._as_seen(error.filename or 'its image')}: {error.strerror}") from None
        return [Source(str(self._image), self._image.name, "its image"), *sources]

    async def thaw(self) -> None:
        job = self._job
        if self._is_dumping and job.is_running:
            job.resume()
            await self._news.get()
        self._is_dumping = False
        job.wake()

    def discard_image(self) -> None:
        with contextlib.suppress(OSError):
            remove_tree(str(self._image))

    def remove(self) -> None:
        while self._pipes:  # It was never started.
            os.close(self._pipes.popitem()[1])
        remove_tree(str(self._work_folder))

    def _empty_image(self) -> None:
        remove_tree(str(self._image))
        self._image.mkdir(0o700)
        if self._run_as is not None:
            os.chown(self._image, self._run_as, self._run_as)

    def _check(self, job: "_Job") -> None:
        if cause := obstacle(job.pid, job.init) if job.is_running else "it had ended":
            raise CriuFailed(cause)

    def _unshare(self) -> list[str]:
        words = [_tool("unshare"), f"--map-user={self._ids[0]}", f"--map-group={self._ids[1]}", "--keep-caps"]
        # Offsets count from the machine's clocks, which may not be ours.
        ours = dict(re.findall(r"(\w+) +(-?\d+)", Path("/proc/self/timens_offsets").read_text("ascii")))
        words += ["--mount", "--propagation=slave", "--pid", "--time"]
        words += [f"--{name}={s + int(ours.get(name, 0))}" for name, s in self._clocks_ahead_s.items()]
        if (uid := self._run_as) is None:
            return words
        return [_tool("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *words]

    def _start_variables(self, program: Program) -> dict[str, str]:
        is_local = not file_server_of(program.path)  # One on a server has been checked, off the event loop.
        if is_local:
            _check_runnable(program.path)
        real_path = os.path.realpath(program.path) if is_local else program.path
        if not program.path.startswith(self._sandbox + os.sep) and real_path.startswith(
            scripts.PRIVATE_FOLDERS
        ):
            raise OSError(errno.EINVAL, "the standard universe has a /tmp and a /var/tmp of its own")
        if any("=" in name for name in program.environment):
            raise ValueError("illegal environment variable name")
        pairs = (f"{name}={self._as_seen(value)}" for name, value in program.environment.items())
        variables = {f"V{index}": pair for index, pair in enumerate(pairs)}
        stdin, stdout, stderr = (
            os.devnull if file is None else self._as_seen(_path_of(file))
            for file in (program.stdin, program.stdout, program.stderr)
        )
        return variables | {
            "VARIABLES": " ".join(f"${{{name}}}" for name in variables),
            "SETPRIV": _tool("setpriv"),
            "STDIN": stdin,
            "STDOUT": stdout,
            "STDERR": "" if program.stderr == program.stdout else stderr,
        }

    def _as_seen(self, text: str) -> str:
        return text.replace(self._sandbox, scripts.JOB_FOLDER)

    def _furnish(self, own: str) -> None:
        self._work_folder.mkdir(0o700, exist_ok=True)
        for folder in ("tmp", "var-tmp/job", "var-tmp/.criu"):
            os.makedirs(os.path.join(own, folder), exist_ok=True)
        (self._work_folder / "hook").write_text(scripts.HOOK, "ascii")
        (self._work_folder / "hook").chmod(0o700)
        (self._work_folder / "log").touch()
        for name in ("up", "orders", "news", "go"):
            os.mkfifo(self._work_folder / name, 0o600)
            if name != "up":
                self._pipes[name] = os.open(self._work_folder / name, os.O_RDWR | os.O_NONBLOCK)
        if self._run_as is not None:
            for top in (Path(self._sandbox), self._work_folder):
                for path in (top, *top.rglob("*")):
                    os.chown(path, self._run_as, self._run_as, follow_symlinks=False)

    def _hear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for word in os.read(self._pipes["news"], 4096).decode("ascii", "replace").split():
                if self._news.qsize() < 10:  # The job can write there too.
                    self._news.put_nowait(word)

    def _close(self) -> None:
        self._hear()
        asyncio.get_running_loop().remove_reader(self._pipes["news"])
        while self._pipes:
            os.close(self._pipes.popitem()[1])
        self._news.put_nowait(_OVER)

    def _logged_failure(self) -> str:
        log = b""
        with contextlib.suppress(OSError), open(self._work_folder / "log", "rb") as file:
            log = file.read(65536)
        return criu_images.failure_in(log.decode("utf-8", "replace"))


class _Job(LinuxJob):
    """Its first process is the launcher, until `take_over`."""

    go = -1
    init = 0  # Process 1 of its namespace.
    on_end: Callable[[], None]

    def resume(self) -> None:
        if self.is_running:
            os.write(self.go, b"\n")

    def wake(self) -> None:
        """CRIU leaves stopped what it found stopped, although the suspension may be over by then."""
        if self.is_running:
            send_signal(procfs.tree([self.pid]), signal.SIGCONT)

    def kill(self) -> None:
        if self.is_running and self.init in self._jobs.children.orphans():
            send_signal([self.init], signal.SIGKILL)  # Or CRIU, as their tracer, would keep their corpses.
        super().kill()

    def has_capabilities(self) -> bool:
        """Before `take_over`."""
        first = self._inside().get(scripts.FIRST_PID)
        return bool(first and any(map(procfs.has_capabilities, procfs.tree([first]))))

    async def until_program_runs(self) -> None:
        """The script that leads to it cannot be dumped, and drops its capabilities last of all."""
        with contextlib.suppress(TimeoutError):  # A program may give itself some, in a namespace of its own.
            async with asyncio.timeout(_LONGEST_START_S):
                while self.is_running and procfs.has_capabilities(self.pid):
                    await asyncio.sleep(0.01)

    def take_over(self) -> bool:
        launcher, inside = self.pid, self._inside()
        if not self.is_running or not {1, scripts.FIRST_PID} <= inside.keys():
            return False
        self.init, self.pid = inside[1], inside[scripts.FIRST_PID]
        for pid in procfs.tree([self.pid]):  # They come back with the mark of an earlier attempt.
            with contextlib.suppress(OSError, ValueError):
                resource.prlimit(pid, RLIMIT_LOCKS, (self.mark, resource.prlimit(pid, RLIMIT_LOCKS)[1]))
        self._jobs.children.redirect(launcher, self._launcher_ended)
        self._jobs.children.redirect(self.pid, self.first_process_ended)
        send_signal([launcher], signal.SIGKILL)
        return True

    def first_process_ended(self, ending: Exit, usage: resource.struct_rusage) -> None:
        super().first_process_ended(ending, usage)
        self.on_end()

    def _inside(self) -> dict[int, int]:
        """The launcher's children, by the ids that they know themselves by."""
        return {procfs.innermost_pid(pid): pid for pid in procfs.children(self.pid)}

    def _launcher_ended(self, ending: Exit, usage: resource.struct_rusage) -> None:
        self.process_ended(ending, usage)
        self.wake()
        self.resume()


def _tool(name: str) -> str:
    return shutil.which(name, path=SYSTEM_PATH) or name


def _check_runnable(path: str) -> None:
    """Raises what `exec` would. Inside, that failure would pass for the job's own exit."""
    os.stat(path)
    if not os.access(path, os.X_OK) or os.path.isdir(path):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    if not os.access(path, os.R_OK):
        return
    with open(path, "rb") as file:
        opening = file.readline(256)
    if interpreter := re.match(rb"#![ \t]*([^ \t\n\0]+)", opening):
        needed = os.path.join(os.path.dirname(path), os.fsdecode(interpreter[1]))
        if not file_server_of(needed):
            os.stat(needed)
    elif not opening.startswith(b"\x7fELF"):
        raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC))


def _path_of(stream: int | str) -> str:
    return stream if isinstance(stream, str) else os.readlink(f"/proc/self/fd/{stream}")
