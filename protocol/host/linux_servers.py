"""Which paths lead to a file server, found without a call that the server would have to answer."""

import os
import select
from _thread import _local as local
from _thread import get_native_id  # With `threading` loaded, a command would take longer to exit.

# Every other kind of file system counts as a server: NFS, SMB, Lustre, FUSE, autofs and those yet to come.
_LOCAL_KINDS = frozenset(
    {
        *(b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"f2fs", b"zfs", b"bcachefs", b"jfs"),
        *(b"vfat", b"exfat", b"ntfs3", b"iso9660", b"udf", b"squashfs", b"erofs", b"overlay"),
        *(b"tmpfs", b"ramfs", b"devtmpfs", b"devpts", b"hugetlbfs", b"mqueue", b"nsfs", b"rpc_pipefs"),
        *(b"proc", b"sysfs", b"cgroup", b"cgroup2"),
    }
)
_KERNELS_FOLDERS = ("/proc/", "/sys/")
_TABLE = "/proc/self/mountinfo"
_MOST_LINKS = 40  # The kernel follows no more.


class _Thread(local):
    def __init__(self) -> None:
        self.is_main = get_native_id() == os.getpid()


_thread = _Thread()


class _MountTable:
    def __init__(self) -> None:
        self._servers: frozenset[str] | None = None
        self._changes: select.poll | None = None

    def servers(self) -> frozenset[str]:
        """Their mount points. Only the main thread looks for changes, as others may lack its descriptors."""
        if _thread.is_main and self._may_have_changed():
            self._servers = None
        if (servers := self._servers) is None:
            servers = self._servers = _read_servers()
        return servers

    def _may_have_changed(self) -> bool:
        if self._changes:
            return bool(self._changes.poll(0))
        descriptor = os.open(_TABLE, os.O_RDONLY)
        self._changes = select.poll()
        self._changes.register(descriptor, select.POLLPRI)
        return True


def _read_servers() -> frozenset[str]:
    kinds = {}  # Of two mounts at one point, the later covers the earlier.
    with open(_TABLE, "rb") as table:
        for line in table:
            mount, _, source = line.partition(b" - ")
            point = mount.split(b" ")[4].decode("unicode_escape").encode("latin-1")  # A space is \040.
            kinds[os.fsdecode(point)] = source.partition(b" ")[0]
    kinds.pop("/", None)  # Nothing would work without it.
    return frozenset(
        point
        for point, kind in kinds.items()
        if kind not in _LOCAL_KINDS and not point.startswith(_KERNELS_FOLDERS)
    )


_table = _MountTable()


def has_file_servers() -> bool:
    return bool(_table.servers())


def file_server_of(path: str) -> str | None:
    """The mount point of the server that an absolute path leads to or through; None if it stays local.

    It follows links one at a time, and stops before it would look at anything on a server.
    """
    if not (servers := _table.servers()):
        return None
    folder, pending, links = "", path.split("/")[::-1], 0
    while pending and links <= _MOST_LINKS:
        name = pending.pop()
        if name in ("", os.curdir):
            continue
        if name == os.pardir:
            folder = folder.rpartition("/")[0]
            continue
        step = f"{folder}/{name}"
        if step in servers:
            return _innermost(servers, "/".join([step, *reversed(pending), ""]))
        try:
            target = os.readlink(step)
        except (OSError, ValueError):
            folder = step
            continue
        links += 1
        pending += reversed(target.split("/"))
        if target.startswith("/"):
            folder = ""
    return None


def _innermost(servers: frozenset[str], path: str) -> str:
    """An automounted /home is one mount, with a server of its own for each folder."""
    return max((point for point in servers if path.startswith(f"{point}/")), key=len)
