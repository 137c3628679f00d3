"""What keeps a job apart from its machine: temporary folders of its own, and confinement."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote, unquote

from ....protocol.host import file_server_of

PRIVATE_FOLDER = ".condor_tmp"  # In a sandbox. It has a folder for each one that the job has to itself.
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
SHARED_MEMORY = "/dev/shm"
FOR_ALL = 0o1777  # The mode of each.
_LONGEST_PATH = 4096
_IN_SHARED_MEMORY = re.compile(rf"{SHARED_MEMORY}/+[^/\s:;,'\"]")


@dataclass
class PrivateFolders:
    """The folders, such as /tmp, that a program sees empty and shares with no other job."""

    folders: list[str]  # All but SHARED_MEMORY are kept in the sandbox.
    sandbox: str
    named: list[str]  # Paths that the job may need, besides those in its arguments and environment.
    read_only: list[str] = field(default_factory=list)  # The account's own folders, which it shares.

    def real_path(self, path: str) -> str:
        """Where the starter finds what the job knows by an absolute path."""
        for folder in self.folders:
            if not path.startswith(f"{folder}/"):
                continue
            own = os.path.join(self.sandbox, PRIVATE_FOLDER, name_in_sandbox(folder))
            rest = path.removeprefix(folder).lstrip("/")
            entry = rest.partition("/")[0]
            if os.path.isdir(own) and not _is_mount_point(own, folder, entry):
                return os.path.join(own, rest)
        return path


@dataclass(frozen=True)
class Confinement:
    """The files that a confined starter and its jobs can see. No other path exists for them."""

    readable: list[str]
    hidden: list[str]  # Even if they are inside a readable folder.
    writable: list[str]
    socket: str  # The only one of the node's. The starter reports there.
    socket_seen_as: str


@cache
def name_in_sandbox(folder: str) -> str:
    """The name under PRIVATE_FOLDER of what the job sees as `folder`."""
    return quote(folder.lstrip("/"), safe="")


def names_shared_memory(paths: list[str], words: list[str]) -> bool:
    """Whether one of a job's paths leads into SHARED_MEMORY, or one of its other words names a file there."""
    for path in paths:
        with contextlib.suppress(OSError):
            if not file_server_of(path) and os.stat(path).st_dev == _shared_memorys_device():
                return True
    return bool(_IN_SHARED_MEMORY.search("\n".join(words)))


@cache
def _shared_memorys_device() -> int:
    return os.stat(SHARED_MEMORY).st_dev


def real_paths(folder: str, words: list[str]) -> list[str]:
    """Where the words would lead as paths from that folder, except to a file server or the folder itself."""
    paths = (os.path.join(folder, word) for word in words if 0 < len(word) < _LONGEST_PATH)
    local = (path for path in paths if not file_server_of(path))
    # Most are plain names in the folder, and lead nowhere else.
    return [
        os.path.realpath(each) for each in local if os.path.dirname(each) != folder or os.path.islink(each)
    ]


def is_unused(private_folder: str) -> bool:
    """Whether a sandbox's PRIVATE_FOLDER is as it was made, and so fit for the next job. Raises OSError."""
    for name in os.listdir(private_folder):
        own = os.path.join(private_folder, name)
        if os.lstat(own).st_mode != stat.S_IFDIR | FOR_ALL:
            return False
        for entry in os.listdir(own):
            is_folder = stat.S_ISDIR(os.lstat(os.path.join(own, entry)).st_mode)
            if not is_folder or not _is_mount_point(own, os.sep + unquote(name), entry):
                return False
    return True


def _is_mount_point(own: str, folder: str, entry: str) -> bool:
    """Whether an entry of a job's own folder is only where it sees that of the machine's `folder`."""
    path = os.path.join(own, entry)
    try:
        status = os.lstat(path)
        is_empty = not os.listdir(path) if stat.S_ISDIR(status.st_mode) else not status.st_size
    except OSError:
        return False
    return is_empty and os.path.lexists(os.path.join(folder, entry))
