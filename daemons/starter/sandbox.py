"""One attempt's scratch folder."""

import contextlib
import os
import posixpath
import stat
from functools import partial

from ...classad import ClassAd
from ...classad.printing import format_sibling
from ...protocol.host import is_link, long_path, stored_bytes
from ...protocol.transfer import Names, Problem, Source
from ...protocol.transfer.sending import is_within
from ..core.criu import OWN_FOLDER
from ..core.files import tree_size_kib
from ..core.job_files import STDERR, STDOUT, JobFiles
from ..core.programs import BATCH_COPY
from ..core.world import World

JOB_AD, MACHINE_AD, SAVE_REQUEST = ".job.ad", ".machine.ad", ".save-request"
DESK = ".condor_desk"  # A folder, with what a parallel job's node needs.
CONTAINER = ".condor_container"  # A folder, with Apptainer's files and the container's /tmp.
_OURS = frozenset({CONTAINER, DESK, OWN_FOLDER, JOB_AD, MACHINE_AD, SAVE_REQUEST, STDOUT, STDERR, BATCH_COPY})
_REMEDY = 'Rename it, or add OpSys == "LINUX" to the requirements'
_WRITING = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_QUICK_FILES = 32
_QUICK_BYTES = 4 * 1024 * 1024


class Sandbox:
    def __init__(self, path: str) -> None:
        self.path, self._long_path = path, long_path(path)
        self._names = Names(_REMEDY)
        self._inputs: dict[str, tuple[int, int, int]] = {}
        self._is_inherited = False
        self.hides_new_dot_files = False  # A shell's .bash_history must not replace the one at home.

    def create(self, job: ClassAd, slot: ClassAd) -> None:
        if not self._is_inherited:
            os.mkdir(self.path, 0o700)
        for name, ad in ((JOB_AD, job), (MACHINE_AD, slot)):
            # Not emptied first, as ext4 then writes the file to disk when it is closed.
            descriptor = os.open(self.inside(name), _WRITING, 0o644)
            try:
                data = format_sibling(ad).encode("utf-8", "backslashreplace")
                os.ftruncate(descriptor, os.write(descriptor, data))
            finally:
                os.close(descriptor)

    def inherit(self, earlier: "Sandbox") -> bool:
        """Empties and renames the same claim's last one, if that is quick. New inodes cost much more."""
        try:
            if (
                os.lstat(earlier.path).st_mode != stat.S_IFDIR | 0o700
                or (files := earlier._few_files()) is None
            ):
                return False
            for name, status in files.items():
                is_plain = status.st_mode == stat.S_IFREG | 0o644 and status.st_nlink == 1
                if name not in (JOB_AD, MACHINE_AD) or not is_plain:
                    os.unlink(earlier.inside(name))
            os.rename(earlier.path, self.path)
        except OSError:
            return False
        self._is_inherited = True
        return True

    def inside(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def place(self, parts: list[str]) -> str:
        """For a file that arrives. Raises OSError."""
        return self._names.place(self._long_path, parts)

    def unfit_result(self, files: JobFiles, checkpoint: list[str] | None) -> Problem | None:
        """A file that the job is to leave here, under a name that this system cannot hold."""
        streams, names = _stream_names(files), Names(_REMEDY)
        for path in (*(files.outputs or ()), *(checkpoint or ())):
            try:
                if path not in streams and not files.rules.leads_outside(path):
                    names.place(self._long_path, posixpath.normpath(path).split("/"))
            except OSError as error:
                return Problem(path, error.errno or 0, error.strerror or "")
        return None

    def remember_inputs(self, only: list[str] | None = None) -> None:
        with os.scandir(self._long_path) as entries:
            self._inputs = {entry.name: _signature(entry) for entry in entries if entry.name not in _OURS}
        if only is not None:
            self._inputs = {name: self._inputs[name] for name in only if name in self._inputs}

    def untouched_inputs(self) -> list[str]:
        with contextlib.suppress(OSError), os.scandir(self._long_path) as entries:
            return [entry.name for entry in entries if self._inputs.get(entry.name) == _signature(entry)]
        return []

    def forget_inputs(self, paths: list[str]) -> None:
        """What a checkpoint has put here is the job's own work, even if it never changes again."""
        for path in paths:
            self._inputs.pop(os.path.relpath(path, self._long_path), None)

    def post_save_request(self) -> None:
        with (
            contextlib.suppress(OSError),
            open(self.inside(SAVE_REQUEST), "xb"),
        ):  # The job may be in the way.
            pass

    def withdraw_save_request(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.inside(SAVE_REQUEST))

    def reopen(self) -> None:
        """The job may have taken away our permission to look inside."""
        with contextlib.suppress(OSError):
            mode = os.lstat(self.path).st_mode
            if stat.S_ISDIR(mode) and ~mode & 0o700:
                os.chmod(self.path, 0o700)

    def outputs(self, files: JobFiles, *, only_streams: bool) -> list[Source]:
        """The standard streams come first: they matter most when something else goes wrong."""
        streams = [(STDOUT, files.stdout), (STDERR, files.stderr)][: 1 if files.merges_stderr else 2]
        sources = [
            Source(self.inside(name), name, name)
            for name, file in streams
            if file.is_transferred and (not only_streams or os.path.lexists(self.inside(name)))
        ]
        if only_streams:
            return sources
        if files.outputs is None:
            return sources + self._changed_files(files)
        # A stream has another name here, but a user who lists it among the outputs means the same file.
        stream_names = _stream_names(files)
        return sources + [
            Source(self.inside(path), files.listed_name(path), path)
            for path in files.outputs
            if path not in stream_names or self._holds(path)
        ]

    def checkpoint(self, files: JobFiles, listed: list[str] | None) -> list[Source]:
        """Each keeps its path, so that it comes back to where it was."""
        streams = self.outputs(files, only_streams=True)
        if listed is None and files.outputs is None:
            return streams + self._changed_files(files)
        if listed is None:  # Results that the job has yet to reach are no part of its state.
            outputs = map(posixpath.normpath, files.outputs or ())
            listed = [path for path in outputs if self._holds(path)]
        renamed = _stream_names(files)
        places = {
            self._name_of(path): path
            for path in listed
            if "\0" not in path and (path not in renamed or self._holds(path))
        }
        if places.pop(os.curdir, None):
            with contextlib.suppress(OSError):
                places |= {name: name for name in sorted(os.listdir(self._long_path)) if name not in _OURS}
        # The transfer refuses a path that leads outside, and reports it.
        return streams + [
            Source(self.inside(name), "" if name.partition("/")[0] == os.pardir else name, path)
            for name, path in places.items()
        ]

    def is_small(self) -> bool:
        """Whether it is quicker to delete here than to hand to a thread."""
        try:
            return self._few_files() is not None
        except OSError:
            return True

    async def size_kib(self, world: World) -> int:
        with contextlib.suppress(OSError):
            files = self._few_files()
            if (
                files is not None
                and all(each.st_nlink <= 1 for each in files.values())
                and not is_link(self.path)
            ):
                return -(-sum(map(stored_bytes, files.values())) // 1024)
        return await world.offload(partial(tree_size_kib, self.path))

    def _few_files(self) -> dict[str, os.stat_result] | None:
        """None if there are many, or large ones, or folders."""
        files: dict[str, os.stat_result] = {}
        with os.scandir(self._long_path) as entries:
            for entry in entries:
                status = files[entry.name] = os.lstat(entry.path)
                if len(files) > _QUICK_FILES or stat.S_ISDIR(status.st_mode) or status.st_size > _QUICK_BYTES:
                    return None
        return files

    def _holds(self, path: str) -> bool:
        return os.path.lexists(long_path(self.inside(path)))

    def _name_of(self, path: str) -> str:
        try:
            return os.path.relpath(long_path(self.inside(path)), self._long_path).replace(os.sep, "/")
        except ValueError:  # It is on another drive.
            return os.pardir

    def _links_to_own_file(self, path: str) -> bool:
        return is_within(path, self.path) and os.path.isfile(path)  # Outside, a look might hang.

    def _changed_files(self, files: JobFiles) -> list[Source]:
        """As in HTCondor, folders come back only when they are named."""
        executable = files.arrival_name(files.executable.path) if files.executable.is_transferred else None
        try:
            with os.scandir(self._long_path) as entries:
                names = [
                    entry.name
                    for entry in entries
                    if entry.name not in _OURS
                    and entry.name != executable
                    and not (
                        self.hides_new_dot_files and entry.name[0] == "." and entry.name not in self._inputs
                    )
                    and (entry.is_file(follow_symlinks=False) or self._links_to_own_file(entry.path))
                    and self._inputs.get(entry.name) != _signature(entry)
                ]
        except OSError:
            # The transfer meets the error, and reports it.
            return [Source(self.path, "", os.curdir)]
        return [Source(self.inside(name), name, name) for name in sorted(names)]


def _stream_names(files: JobFiles) -> set[str]:
    streams = (files.stdout, files.stderr)
    return {files.rules.with_slashes(file.path) for file in streams if file.is_transferred}


def _signature(entry: os.DirEntry[str]) -> tuple[int, int, int]:
    status = entry.stat(follow_symlinks=False)
    return status.st_ino, status.st_size, status.st_mtime_ns
