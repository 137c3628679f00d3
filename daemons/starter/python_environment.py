"""python_environment: the job gets a virtual environment of its own, over trees that jobs share."""

import asyncio
import contextlib
import errno
import os
import re
from functools import partial

from ...classad.python_environment import PROGRAMS, VERSIONS, Target, targets_of
from ...classad.vocabulary import HoldCode
from ...config.host import IS_WINDOWS
from ...protocol.commands.attempts import Attach
from ...protocol.commands.python_archives import FetchArchive
from ...protocol.errors import PeerError
from ...protocol.formats.python_archive import DATA, SCRIPTS, SITE
from ...protocol.rpc.connection import Incoming
from ...protocol.transfer import receive_files
from ..core.jobs.attributes import number
from ..core.jobs.file_servers import JobDisk
from ..core.platform.isolation import PrivateFolders
from ..core.platform.pythons import make_venv, programs_folder, python_in
from ..core.platform.world import Program
from .job import Hook, JobContext
from .sandbox.folder import VENV
from .sandbox.python_trees import Tree
from .state import CannotStart, StartCalledOff

_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?#!.*?python[\w.]*(?:[ \t]+(-\w+))?(?:\s|$)")


class PythonEnvironment(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        self._venv = job.sandbox.inside(VENV)
        self._trees: list[Tree] = []
        self._python = ""  # The machine's own, once the environment is ready.
        self._preparing: asyncio.Task[None] | None = None
        self._call: Incoming | None = None
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    async def await_start(self, call: Incoming, request: Attach) -> None:
        """The work goes on in a task of its own, as other jobs may be waiting for the same trees."""
        self._call = call
        if not self._preparing:
            self._preparing = self.job.context.spawn(self._prepare(), f"{self.job.name}'s environment")
        await self._changed.wait()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._changed.set()
        if self._preparing and self._preparing.done():
            self._give_back()

    async def locate(self, program: Program, path: str, disk: JobDisk) -> list[str] | None:
        """Puts the environment first on the PATH, and has its Python run a script."""
        environment, executable = program.environment, self.job.files.executable
        search = next((name for name in environment if name.upper() == "PATH" and IS_WINDOWS), "PATH")
        scripts = [os.path.join(tree.path, SCRIPTS) for tree in self._trees if IS_WINDOWS]
        folders = [programs_folder(self._venv), *scripts]
        environment[search] = os.pathsep.join([*folders, *filter(None, [environment.get(search)])])
        environment["VIRTUAL_ENV"] = self._venv
        environment.pop("PYTHONHOME", None)
        if not executable.is_transferred and not os.path.dirname(executable.path):
            own = self.job.context.world.programs.find(executable.path, {"PATH": os.pathsep.join(folders)})
            if own:
                return [own]
        options = await disk.run(partial(_options_for_script, path))
        return None if options is None else [python_in(self._venv), *options, path]

    def add_environment(self, program: Program) -> Program:
        if not program.private and not IS_WINDOWS and self.job.context.world.is_privileged:
            program.private = PrivateFolders([], self.job.sandbox.path, [])  # No mode would stop root.
        if program.private:
            program.private.named += [self._python, *(tree.path for tree in self._trees)]
            program.private.read_only = [tree.path for tree in self._trees]
        return program

    async def _prepare(self) -> None:
        job = self.job
        try:
            target, python = self._choose()
            assert job.cache_grant
            cores = max(1, int(number(job.slot, "Cpus", 1)))
            for digest in target.archives:
                fetch = partial(self._fetch, digest)
                self._trees.append(await job.python_trees.take(digest, python, cores, job.cache_grant, fetch))
            if not job.over.is_set():
                self._make_venv(target, python)
                self._python = python
        except PeerError as error:
            self._failure = StartCalledOff(f"its Python environment did not arrive: {error}")
        except (OSError, ValueError) as error:
            code, cause = (
                (error.errno, error.strerror) if isinstance(error, OSError) else (errno.EINVAL, error)
            )
            reason = f"The job's Python environment cannot be set up on {job.machine}: {cause}."
            self._failure = CannotStart(HoldCode.TRANSFER_INPUT_ERROR, code, reason)
        self._changed.set()
        if job.over.is_set():
            self._give_back()

    def _choose(self) -> tuple[Target, str]:
        """Gives the first target that this machine suits, and its Python. Raises ValueError."""
        slot, targets = self.job.slot, targets_of(self.job.ad)
        if self.job.cache_grant:
            programs = dict(zip(slot.get(VERSIONS, []), slot.get(PROGRAMS, []), strict=True))
            for target in targets:
                if target.suits(slot) and os.access(programs[target.version], os.X_OK):
                    return target, programs[target.version]
        if not targets:
            raise ValueError("it was never built. Submit the job again, with python_environment")
        raise ValueError(f"it needs {' or '.join(each.title for each in targets)}")

    async def _fetch(self, digest: str, path: str) -> None:
        assert self._call
        with self._call.connection.open(FetchArchive(self.job.assignment.attempt, digest)) as call:
            received = await receive_files(call, lambda parts: path)
            await call.reply()
        for problem in received.unsent:
            cause = f"the submit node cannot read its archive ({problem.cause}). Submit the job again"
            raise OSError(problem.errno, cause)
        for problem in received.unwritten:
            raise OSError(problem.errno, problem.cause)

    def _make_venv(self, target: Target, python: str) -> None:
        trees = [tree.path for tree in self._trees]
        make_venv(self._venv, python, target.version, [os.path.join(tree, SITE) for tree in trees])
        for tree in [] if IS_WINDOWS else trees:  # There a link takes a privilege.
            _link_entries(os.path.join(tree, SCRIPTS), programs_folder(self._venv))
            _link_entries(os.path.join(tree, DATA), self._venv)

    def _give_back(self) -> None:
        while self._trees:
            self.job.python_trees.give_back(self._trees.pop())


def _link_entries(source: str, folder: str) -> None:
    """Shows in a folder what another has, apart from the files that it has already."""
    for name in os.listdir(source) if os.path.isdir(source) else ():
        original, link = os.path.join(source, name), os.path.join(folder, name)
        with contextlib.suppress(FileExistsError):
            if os.path.isdir(link) and not os.path.islink(link):
                _link_entries(original, link)
            else:
                os.symlink(original, link)


def _options_for_script(path: str) -> list[str] | None:
    """Those on its #! line. None if it is no Python script."""
    if not os.path.isfile(path):
        return None
    first_line = b""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        first_line = file.readline(512)
    if match := _FIRST_LINE.match(first_line):
        return [match[1].decode()] if match[1] else []
    return [] if path.lower().endswith(".py") else None
