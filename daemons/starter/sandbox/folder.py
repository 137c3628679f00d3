"""One attempt's scratch folder."""

import contextlib
import math
import os
import posixpath
import stat
from functools import partial

from ....classad import ClassAd
from ....classad.job_attributes import submitted_at
from ....classad.printing import format_sibling
from ....classad.vocabulary import Universe
from ....config.transfer_names import is_pattern
from ....protocol.commands import workers
from ....protocol.host import create_private_folder, is_link, long_path, remove_tree, stored_bytes
from ....protocol.transfer import Names, Problem
from ....protocol.transfer.sending import CHUNK_BYTES, is_within, leads_to_another_server
from ....protocol.transfer.spare_files import SpareFiles
from ...core.jobs.attributes import number
from ...core.jobs.job_files import STDERR, STDOUT, JobFiles
from ...core.platform.criu import OWN_FOLDER
from ...core.platform.isolation import PRIVATE_FOLDER, is_unused
from ...core.platform.programs import BATCH_COPY
from ...core.platform.world import World
from ...core.storage.files import tree_size_kib
from .listing import Entry, Signature, list_tree, signature_of

JOB_AD, MACHINE_AD, SAVE_REQUEST = ".job.ad", ".machine.ad", ".save-request"
CHIRP_CONFIG = ".chirp.config"
NODE_FOLDER = ".condor_desk"  # A folder, with a job's commands and what a parallel job's node needs.
PLUGIN_FOLDER = ".condor_plugin"  # What a file-transfer plugin is told, and says.
CONTAINER = ".condor_container"  # A folder, with Apptainer's files and the container's /tmp.
VENV = ".condor_python"  # A folder, with the job's python_environment.
TEMPORARY = "._tmp"  # A short name, as programs put sockets there, whose paths must be short.
# Where a job's temporary files may be: its TMPDIR, and what is /tmp in a container or under CRIU.
TEMPORARY_FOLDERS = (TEMPORARY, f"{CONTAINER}/tmp", f"{CONTAINER}/var_tmp", f"{OWN_FOLDER}/tmp")
_FILES = (CHIRP_CONFIG, JOB_AD, MACHINE_AD, SAVE_REQUEST, STDOUT, STDERR, BATCH_COPY)
OURS = frozenset(
    {
        CONTAINER,
        NODE_FOLDER,
        PLUGIN_FOLDER,
        OWN_FOLDER,
        PRIVATE_FOLDER,
        TEMPORARY,
        VENV,
        workers.FOLDER,
        *_FILES,
    }
)
_REMEDY = 'Rename it, or add OpSys == "LINUX" to the requirements'
_WRITING = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
_CLOCK_ERROR_S = 2  # Times that cross between machines are moved by whole seconds.
_OWN_FOLDER_MODE = stat.S_IFDIR | 0o700
_QUICK_FILES = 32
_QUICK_BYTES = 4 * 1024 * 1024


class Sandbox:
    def __init__(self, path: str) -> None:
        self.path, self._long_path = path, long_path(path)
        self._names = Names(_REMEDY)
        self.inputs: dict[str, Signature] = {}  # As they arrived, by path. Folders are among them.
        self.began_ns = 0  # A file that is older was not written by the job.
        self._submitted_ns = 0
        # When it was last measured, the job had written nothing here but its streams.
        self.is_untouched = False
        self._recycled: dict[str, int] | None = None  # The sizes of the files that it has taken over.
        self.spares = SpareFiles({})  # The earlier job's inputs, until this one's take their place.
        self._arrived: dict[str, Entry] = {}  # The inputs at the top.
        self._at_end: tuple[os.stat_result, dict[str, os.stat_result]] | None = None  # See `note_end`.
        self.hides_new_dot_files = False  # A shell's .bash_history must not replace the one at home.

    def create(self, job: ClassAd, slot: ClassAd, machine_ahead_s: float) -> None:
        """Makes the folder, and writes the job's and the slot's ads there. Raises OSError."""
        # The two differ if the submit node's clock has been set since.
        submitted = min(number(job, "QDate"), submitted_at(job.get("GlobalJobId")) or math.inf)
        self._submitted_ns = int(submitted + machine_ahead_s - _CLOCK_ERROR_S) * 10**9
        if self._recycled is None:
            create_private_folder(self.path)
        elif job.get("JobUniverse") == Universe.STANDARD:  # Its image brings one.
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(self.inside(TEMPORARY))
        for name, ad in ((JOB_AD, job), (MACHINE_AD, slot)):
            # Not emptied first, as ext4 then writes the file to disk when it is closed.
            descriptor = os.open(self.inside(name), _WRITING, 0o644)
            try:
                data = format_sibling(ad).encode("utf-8", "backslashreplace")
                size = os.write(descriptor, data)
                if self._recycled and size < self._recycled.get(name, 0):
                    os.ftruncate(descriptor, size)
            finally:
                os.close(descriptor)

    def recycle(self, earlier: "Sandbox") -> bool:
        """Empties and renames the same claim's last one, if that is quick. New inodes cost much more."""
        try:
            top, spares = os.lstat(earlier.path), {}
            if earlier._at_end and earlier._at_end[0].st_mtime_ns != top.st_mtime_ns:
                earlier._at_end = None
            if top.st_mode != _OWN_FOLDER_MODE or (files := earlier._few_files()) is None:
                return False
            for name, status in files.items():
                is_plain = status.st_mode == stat.S_IFREG | 0o644 and status.st_nlink == 1
                if earlier._is_spare(name, status):
                    spares[self.real_path(name)] = status
                elif name not in (JOB_AD, MACHINE_AD) or not is_plain:
                    os.unlink(earlier.inside(name))
            os.rename(earlier.path, self.path)
        except OSError:
            return False
        self._recycled = {name: status.st_size for name, status in files.items()}
        self.spares = SpareFiles(spares)
        return True

    def _is_spare(self, name: str, status: os.stat_result) -> bool:
        """Whether it is a small input to which the job has done nothing: no link, no group, no attribute."""
        if name not in self._arrived or status.st_size > CHUNK_BYTES or status.st_nlink != 1:
            return False
        arrived = self._arrived[name].status
        return (arrived.st_ino, arrived.st_ctime_ns) == (status.st_ino, status.st_ctime_ns)

    def inside(self, *parts: str) -> str:
        if len(parts) == 1 and parts[0] in OURS:  # Several times for each job, and joining is slow.
            return f"{self.path}{os.sep}{parts[0]}"
        return os.path.join(self.path, *parts)

    def real_path(self, path: str) -> str:
        """Gives the full path of one in a listing."""
        return f"{self._long_path}{os.sep}{path.replace('/', os.sep)}"

    def make_temporary_folder(self) -> str:
        """Makes the job's TMPDIR, and gives its path."""
        with contextlib.suppress(OSError):  # It exists, or the disk is full, which the job will find.
            create_private_folder(self.inside(TEMPORARY))
        return self.inside(TEMPORARY)

    def place(self, parts: list[str]) -> str:
        """Gives the path for a file that arrives. Raises OSError if this system cannot hold its name."""
        return self._names.place(self._long_path, parts)

    def unfit_result(self, files: JobFiles, checkpoint: list[str] | None) -> Problem | None:
        """Finds a file that the job is to leave here, under a name that this system cannot hold."""
        streams, names = stream_names(files), Names(_REMEDY)
        for path in (*(files.outputs or ()), *(checkpoint or ())):
            try:
                if path not in streams and not is_pattern(path) and not files.rules.leads_outside(path):
                    names.place(self._long_path, posixpath.normpath(path).split("/"))
            except OSError as error:
                return Problem(path, error.errno or 0, error.strerror or "")
        return None

    def remember_inputs(self, only: list[str] | None = None) -> None:
        """Notes what is here before the job starts, so that its outputs can be told from that.

        `only` names those that were untouched when the sandbox, which has been restored, was saved.
        """
        top = self.listing()
        self._arrived = top.children if len(top.children) <= _QUICK_FILES else {}
        self.inputs = {entry.path: signature_of(entry.status) for entry in top.descendants()}
        # By the clock that stamps the job's files, which is coarser than the system's.
        self.began_ns = os.stat(self.inside(JOB_AD)).st_mtime_ns
        if only is not None:
            self.inputs = {path: self.inputs[path] for path in only if path in self.inputs}
            self.began_ns = self._submitted_ns

    def untouched_inputs(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [
                entry.path
                for entry in self.listing().descendants()
                if entry.path in self.inputs
                and (entry.is_folder or self.inputs[entry.path] == entry.signature)
            ]
        return []

    def forget_inputs(self, paths: list[str]) -> None:
        """Counts what a checkpoint has put here as the job's own work, even if it never changes again."""
        self.began_ns = self._submitted_ns
        for path in paths:
            if not os.path.isdir(path):
                self.inputs.pop(os.path.relpath(path, self._long_path).replace(os.sep, "/"), None)

    def listing(self) -> Entry:
        """Lists all but pycondor's own files. Raises OSError."""
        if not self._at_end:
            return list_tree(self._long_path, OURS)
        top, files = self._at_end
        children = {name: Entry(name, files[name], is_folder=False) for name in sorted(files.keys() - OURS)}
        return Entry("", top, is_folder=True, children=children)

    def temporary_listings(self) -> list[Entry]:
        listings: list[Entry] = []
        if self._at_end:  # It has no folder with anything in it.
            return listings
        for folder in TEMPORARY_FOLDERS:
            with contextlib.suppress(OSError):
                listings.append(list_tree(self.real_path(folder), ()))
        return listings

    def post_save_request(self) -> None:
        with contextlib.suppress(OSError):  # The job may be in the way.
            open(self.inside(SAVE_REQUEST), "xb").close()

    def withdraw_save_request(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.inside(SAVE_REQUEST))

    def restore_access(self) -> None:
        """Takes back our permission to look inside, which the job may have taken away."""
        with contextlib.suppress(OSError):
            mode = os.lstat(self.path).st_mode
            if stat.S_ISDIR(mode) and ~mode & 0o700:
                os.chmod(self.path, 0o700)

    def note_end(self) -> None:
        """The job has ended for good. If it has left only a few files, one listing serves from now on."""
        with contextlib.suppress(OSError):
            if (top := os.lstat(self.path)).st_mode != _OWN_FOLDER_MODE:
                self.restore_access()
            is_folder = stat.S_ISDIR(top.st_mode) and not is_link(self.path)
            if is_folder and (files := self._few_files()) is not None:
                self._at_end = top, files

    def remove_all_but(self, kept: list[str]) -> None:
        """Deletes all else that it can. Blocks."""
        self._at_end = None
        with contextlib.suppress(OSError):
            for name in [] if is_link(self.path) else os.listdir(self._long_path):
                if name not in kept:
                    with contextlib.suppress(OSError):
                        remove_tree(self.real_path(name))

    def is_small(self) -> bool:
        """Whether it is quicker to delete here than to hand to a thread."""
        try:
            return self._few_files() is not None
        except OSError:
            return True

    async def size_kib(self, world: World) -> int:
        """Measures the sandbox, and sets `is_untouched`."""
        self.is_untouched = False
        with contextlib.suppress(OSError):
            files = self._few_files()
            if (
                files is not None
                and all(each.st_nlink <= 1 for each in files.values())
                and (self._at_end or not is_link(self.path))
            ):
                self.is_untouched = all(
                    name in OURS or self.inputs.get(name) == signature_of(status)
                    for name, status in files.items()
                )
                return -(-sum(map(stored_bytes, files.values())) // 1024)
        return await world.offload(partial(tree_size_kib, self.path))

    def _few_files(self) -> dict[str, os.stat_result] | None:
        """Lists the files, unless there are many, or large ones, or a folder but an empty TMPDIR or /tmp."""
        if self._at_end:
            return self._at_end[1]
        files: dict[str, os.stat_result] = {}
        with os.scandir(self._long_path) as entries:
            for entry in entries:
                status = os.lstat(entry.path)
                is_own_folder = status.st_mode == _OWN_FOLDER_MODE
                if is_own_folder and entry.name == TEMPORARY and not os.listdir(entry.path):
                    continue
                if is_own_folder and entry.name == PRIVATE_FOLDER and is_unused(entry.path):
                    continue
                files[entry.name] = status
                if len(files) > _QUICK_FILES or stat.S_ISDIR(status.st_mode) or status.st_size > _QUICK_BYTES:
                    return None
        return files

    def holds(self, path: str) -> bool:
        if leads_to_another_server(os.path.dirname(self.inside(path)), self.path):
            return True  # Without a look. The transfer refuses it, as it leads outside.
        return os.path.lexists(long_path(self.inside(path)))

    def name_of(self, path: str) -> str:
        """Gives a path as a listing has it."""
        if not os.altsep and "/" not in path and path not in ("", os.pardir):
            return path
        try:
            return os.path.relpath(long_path(self.inside(path)), self._long_path).replace(os.sep, "/")
        except ValueError:  # It is on another drive.
            return os.pardir

    def links_to_own_file(self, path: str) -> bool:
        real = self.real_path(path)
        return is_within(real, self.path) and os.path.isfile(real)  # Outside, a look might hang.


def stream_names(files: JobFiles) -> set[str]:
    streams = (files.stdout, files.stderr)
    paths = [file.path for file in streams if file.is_transferred]
    return set(map(files.rules.with_slashes, (*paths, *files.shared_streams)))
