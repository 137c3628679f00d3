"""What keeps a job apart from its machine: temporary folders of its own, and confinement."""

import os
import stat
from dataclasses import dataclass
from urllib.parse import quote, unquote

PRIVATE_FOLDER = ".condor_tmp"  # In a sandbox. It has a folder for each one that the job has to itself.
SHARED_MEMORY = "/dev/shm"
FOR_ALL = 0o1777  # The mode of each.


@dataclass
class PrivateFolders:
    """The folders, such as /tmp, that a program sees empty and shares with no other job."""

    folders: list[str]  # All but SHARED_MEMORY are kept in the sandbox.
    sandbox: str
    named: list[str]  # Paths that the job may need, besides those in its arguments and environment.


@dataclass(frozen=True)
class Confinement:
    """The files that a confined starter and its jobs can see. No other path exists for them."""

    readable: list[str]
    hidden: list[str]  # Even if they are inside a readable folder.
    writable: list[str]
    socket: str  # The only one of the node's. The starter reports there.
    socket_seen_as: str


def name_in_sandbox(folder: str) -> str:
    """The name under PRIVATE_FOLDER of what the job sees as `folder`."""
    return quote(folder.lstrip("/"), safe="")


def is_unused(private_folder: str) -> bool:
    """Whether a sandbox's PRIVATE_FOLDER is as it was made, so that the next job can have it. Raises OSError.

    An empty folder with the name of one of the machine's own is where that one was mounted.
    """
    for name in os.listdir(private_folder):
        own = os.path.join(private_folder, name)
        if os.lstat(own).st_mode != stat.S_IFDIR | FOR_ALL:
            return False
        for entry in os.listdir(own):
            inner, original = os.path.join(own, entry), os.path.join(os.sep, unquote(name), entry)
            if (
                not stat.S_ISDIR(os.lstat(inner).st_mode)
                or os.listdir(inner)
                or not os.path.lexists(original)
            ):
                return False
    return True
