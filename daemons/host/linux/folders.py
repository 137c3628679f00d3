"""Who may use the node's folders, by owners and modes, and what file systems they are on."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ....protocol.host import remove_tree
from ...core.platform.world import Account
from ...core.runtime.context import CannotRun
from ..portable import Mount

_REMOTE_KINDS = (
    "nfs",
    "cifs",
    "smb",
    "afs",
    "ceph",
    "lustre",
    "gpfs",
    "beegfs",
    "fuse.sshfs",
    "fuse.glusterfs",
)
remove_users_tree = remove_tree


def private_folder(path: Path, account: Account) -> None:
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid not in (account.uid, os.geteuid()):
        raise OSError(f"{path} is in the way, and belongs to the user id {found.st_uid}; move it")
    os.chown(path, account.uid, account.gid)
    path.chmod(0o700)


def make_room_for_users(folder: Path, knob: str) -> None:
    make_passable(folder, knob)
    if folder.stat().st_uid != os.geteuid():
        raise CannotRun(
            f"{folder} is not root's, so its owner could reach other users' files there. "
            f"Set {knob} to another folder, or run: chown root {folder}"
        )


def make_passable(folder: Path, knob: str) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for each in {folder, *missing} - {Path.home()}:
        mode = stat.S_IMODE(each.stat().st_mode)
        # In a sticky folder, such as /scratch, others may write but cannot replace what is ours.
        if (wanted := mode & (~0 if mode & stat.S_ISVTX else ~0o022) | 0o011) != mode:
            each.chmod(wanted)
    for each in (folder.resolve(), *folder.resolve().parents):
        if not each.stat().st_mode & stat.S_IXOTH:
            raise CannotRun(
                f"Only its owner can enter {each}, so jobs, which do not run as root, could not reach "
                f"{folder}. Set {knob} to another folder, or run: chmod o+x {each}"
            )


def access_faults(
    home: Path, folder: Path, *, has_role: bool, is_settled: bool, is_live: bool
) -> Iterator[tuple[str, str]]:
    """For the doctor. Unless `is_settled`, the master will mend the folder's own mode."""
    owner = home.stat().st_uid if os.path.exists(home) and not is_live else os.geteuid()
    if owner == os.geteuid() and not os.access(folder, os.W_OK | os.X_OK):
        yield f"{folder} cannot be written.", "Give the master's account access to it, or"
    real = folder.resolve()
    for each in (*real.parents, *[real] * is_settled) if has_role and not owner else ():
        if not each.stat().st_mode & stat.S_IXOTH:
            yield f"Jobs' accounts cannot enter {each}.", f"Run: chmod o+x {each}. Or"


def is_open_to_all(path: str) -> bool:
    mode = os.stat(path).st_mode
    return stat.S_ISREG(mode) and bool(mode & stat.S_IROTH)


def exposed_in(folder: Path) -> list[Path]:
    return [path for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077]


def mount_of(folder: Path) -> Mount:
    """Raises OSError."""
    facts = os.statvfs(folder)
    return Mount(
        facts.f_bavail * facts.f_frsize,
        has_free_inodes=bool(facts.f_favail or not facts.f_files),
        is_read_only=bool(facts.f_flag & os.ST_RDONLY),
        runs_programs=not facts.f_flag & os.ST_NOEXEC,
    )


def remote_kind(folder: Path) -> str | None:
    """Such as "nfs4", if the folder is on a file server."""
    import psutil

    real = folder.resolve()
    holders = [each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)]
    # Of two at one point, the later covers the earlier.
    kind: str = max(reversed(holders), key=lambda each: len(each.mountpoint)).fstype if holders else ""
    return kind if kind.startswith(_REMOTE_KINDS) else None
