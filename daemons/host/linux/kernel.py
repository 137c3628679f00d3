"""The system calls for namespaces, mounts and capabilities that `os` lacks. All raise OSError."""

import ctypes
import os
import struct

CLONE_FS, CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER = 0x200, 0x20000, 0x8000000, 0x10000000
MS_NOSUID, MS_NODEV, MS_BIND, MS_REC, MS_PRIVATE, MS_SLAVE = 0x2, 0x4, 0x1000, 0x4000, 0x40000, 0x80000
MS_NOEXEC = 0x8
SYS_CHROOT, SYS_ADMIN = 1 << 18, 1 << 21
MOUNTING = SYS_CHROOT | SYS_ADMIN  # The capabilities to mount, and to go back to a former namespace.
RLIMIT_LOCKS = 10
AT_RECURSIVE = 0x8000

_MOUNT_SETATTR, _AT_FDCWD, _READ_ONLY = 442, -100, 1  # The call has that number on every architecture in use.
_CAPABILITY_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object, what: str = "") -> int:
    """Calls a function of the C library. `what` names the step in an error."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), what or function)
    return result


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    source_name, target_name, kind_name, data = (
        os.fsencode(each) or None for each in (source, target, kind, options)
    )
    call("mount", source_name, target_name, kind_name, flags, data, what=f"mount {target}")


def mount_tmpfs(target: str, mode: int) -> None:
    mount("tmpfs", target, MS_NOSUID | MS_NODEV, "tmpfs", f"mode={mode:o}")


def make_read_only(mount_point: str, flags: int) -> None:
    change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    arguments = _AT_FDCWD, os.fsencode(mount_point), flags, change, len(change)
    call("syscall", _MOUNT_SETATTR, *arguments, what=f"mount {mount_point}")


def path_of(descriptor: int) -> str:
    """A path that leads to an open file, whatever has become of its name."""
    return f"/proc/self/fd/{descriptor}"


def set_capabilities(*, effective: int, permitted: int) -> None:
    """For this thread. What is not permitted is gone for good, and no program inherits any."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(effective, permitted))
