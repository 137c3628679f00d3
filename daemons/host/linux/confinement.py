"""Confining a starter, and so its jobs, under a master that is not root.

They keep the master's user id, so modes protect nothing from them. Instead, user and mount namespaces give
them a root folder with only what they may use. Landlock keeps them from other processes, and from abstract
sockets, which have no path to hide. It has no rules on files, as those would forbid the mounts of containers.
"""

import contextlib
import ctypes
import errno
import glob
import os
import struct
import sys
from pathlib import Path
from typing import NamedTuple

from ...core.platform.isolation import FOR_ALL, SHARED_MEMORY, TEMPORARY_FOLDERS, Confinement
from . import kernel

_DEVICES = (
    *("null", "zero", "full", "random", "urandom", "tty", "fuse"),
    *("nvidia*", "dri/renderD*", "kfd", "dxg", "accel", "infiniband"),
)
_DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    **{name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))},
}
_TMPFS_FOLDERS = (*TEMPORARY_FOLDERS, SHARED_MEMORY)
_NAME_SERVERS = "/etc/resolv.conf"  # Often a link into /run.
_NEW_ROOT = "/sys"  # Any folder will do, for the moment until the new root takes its place.
_OLD_ROOT = "/.old"

# These calls have the same number on every architecture in use.
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_MNT_DETACH = 2
_ASK_VERSION, _VERSION_WITH_SCOPES, _ABSTRACT_SOCKETS_AND_SIGNALS = 1, 6, 0b11
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38


def confinable(python_command: list[str]) -> list[str]:
    """The command, changed to run Python from a read-only mount.

    A job can reach its starter's interpreter through /proc/self/exe, on the mount that it was started from.
    """
    return [python_command[0], "-P", "-m", __name__, *python_command]


def cause_of(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)


def confine(confinement: Confinement) -> None:
    """For good, and before any thread starts. Raises OSError, and the process must then run no job.

    The process must have been started by a `confinable` command.
    """
    _enter_namespaces()
    # In a cgroup namespace a job could mount the account's cgroups afresh, and kill through them.
    Path("/proc/sys/user/max_cgroup_namespaces").write_text("0")
    _change_root(confinement)
    _enter_namespaces()  # From an inner one, not even this process can undo those mounts.
    kernel.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _limit_scope()
    _forbid_calls()
    # This process has the master's environment, and keeps the right to mount. Its jobs get neither.
    kernel.call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    kernel.set_capabilities(effective=0, permitted=kernel.MOUNTING)


def _check_landlock() -> None:
    version = 0
    with contextlib.suppress(OSError):
        version = kernel.call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < _VERSION_WITH_SCOPES:
        found = f"version {version}" if version else "none"
        raise OSError(
            errno.ENOSYS,
            f"that needs Landlock {_VERSION_WITH_SCOPES} (Linux 6.12), and its kernel has {found}",
        )


def _enter_namespaces() -> None:
    uid, gid = os.geteuid(), os.getegid()
    try:
        kernel.call("unshare", kernel.CLONE_NEWUSER | kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        kernel.mount("", "/", kernel.MS_REC | kernel.MS_PRIVATE)  # A later mount would not be read-only.
    except OSError as error:
        raise OSError(error.errno, f"its account may not use user namespaces ({error.strerror})") from None


def _change_root(confinement: Confinement) -> None:
    # Links are resolved now, while they still lead where they should.
    readable = {path: os.path.realpath(path) for path in confinement.readable if os.path.exists(path)}
    hidden = set(map(os.path.realpath, confinement.hidden))
    writable = {path: os.path.realpath(path) for path in confinement.writable}
    writable[confinement.socket_seen_as] = os.path.realpath(confinement.socket)
    devices = [path for pattern in _DEVICES for path in glob.glob(f"/dev/{pattern}")]
    name_servers = os.path.realpath(_NAME_SERVERS)

    kernel.mount_tmpfs(_NEW_ROOT, 0o755)
    os.mkdir(_NEW_ROOT + _OLD_ROOT)
    kernel.call("pivot_root", os.fsencode(_NEW_ROOT), os.fsencode(_NEW_ROOT + _OLD_ROOT))
    os.chdir("/")
    _make_system_folders(devices)
    # Outer folders first. Of two entries for one folder, the one that hides it comes last.
    steps = [(real, False) for real in set(readable.values())] + [(real, True) for real in hidden]
    covers = _reserve_temporary_names([*readable, *readable.values(), *writable, *sys.path])
    for real, is_hidden in sorted(steps):
        if not is_hidden:
            _show(real, real, is_writable=False)
        elif os.path.isdir(real) and real != "/" and os.path.samefile(real, _OLD_ROOT + real):
            kernel.mount_tmpfs(real, 0o755)
            covers.append(real)
    for path, real in readable.items():
        if not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(real, path)
    if os.path.isfile(_OLD_ROOT + name_servers) and not os.path.exists(name_servers):
        _show(name_servers, name_servers, is_writable=False)
    for path, real in writable.items():
        _show(real, path, is_writable=True)
    kernel.call("umount2", os.fsencode(_OLD_ROOT), _MNT_DETACH)
    os.rmdir(_OLD_ROOT)
    for folder in ("/", *covers):
        kernel.make_read_only(folder, 0)


def _make_system_folders(devices: list[str]) -> None:
    _show("/proc", "/proc", is_writable=True)
    for folder in _TMPFS_FOLDERS:
        os.makedirs(folder)
        kernel.mount_tmpfs(folder, FOR_ALL)
    for device in devices:
        _show(device, device, is_writable=False)  # That protects its mode, and it can still be written.
    os.mkdir("/dev/pts")
    kernel.mount("devpts", "/dev/pts", kernel.MS_NOSUID, "devpts", "newinstance,ptmxmode=0666")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")


def _reserve_temporary_names(paths: list[str]) -> list[str]:
    """Mounts a folder over each entry of /tmp and its like that leads to one of the paths. Gives those.

    Jobs could otherwise put their own files where the starter looks for modules.
    """
    entries = {
        os.path.join(folder, Path(path).relative_to(folder).parts[0])
        for path in paths
        for folder in _TMPFS_FOLDERS
        if Path(folder) in Path(path).parents
    }
    reserved = sorted(entry for entry in entries if os.path.isdir(_OLD_ROOT + entry))
    for entry in reserved:
        os.mkdir(entry)
        kernel.mount_tmpfs(entry, 0o755)
    return reserved


def _show(real: str, path: str, *, is_writable: bool) -> None:
    """Makes a file or folder of the machine's appear at `path`."""
    source = _OLD_ROOT + real
    os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
    if not os.path.exists(path):
        os.mknod(path)
    kernel.mount(source, path, kernel.MS_BIND | kernel.MS_REC)
    if not is_writable:
        kernel.make_read_only(path, kernel.AT_RECURSIVE)


def _limit_scope() -> None:
    rules = struct.pack("3Q", 0, 0, _ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = kernel.call("syscall", _LANDLOCK_CREATE_RULESET, rules, len(rules), 0, what="Landlock")
    kernel.call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0, what="Landlock")
    os.close(ruleset)


def _run_from_read_only_mount(python_command: list[str]) -> None:
    _check_landlock()
    _enter_namespaces()
    python = os.path.realpath(python_command[0])
    kernel.mount(python, python, kernel.MS_BIND)
    kernel.make_read_only(python, 0)
    os.execv(python_command[0], python_command)


if __name__ == "__main__":
    try:
        _run_from_read_only_mount(sys.argv[1:])
    except OSError as failure:
        sys.exit(cause_of(failure))


class _Calls(NamedTuple):
    architecture: int  # As in <linux/audit.h>.
    prlimit: int
    keyrings: tuple[int, int, int]  # add_key, request_key and keyctl.


# Each processor's own calls, and those of the 32-bit programs that it runs. All are little-endian.
_CALLS = {
    "x86_64": (_Calls(0xC000003E, 302, (248, 249, 250)), _Calls(0x40000003, 340, (286, 287, 288))),
    "aarch64": (_Calls(0xC00000B7, 261, (217, 218, 219)), _Calls(0x40000028, 369, (309, 310, 311))),
}
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _THIRD_ARGUMENT = 0, 4, 16, 32  # Offsets in struct seccomp_data.
_WITHOUT_X32_BIT = 0xBFFFFFFF
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def _forbid_calls() -> None:
    """Shuts this process and its descendants out of keyrings, and of setting another process's limits.

    The kernel allows both to any process of the same account. Keyrings hold Kerberos tickets, and a limit on
    processor time kills.
    """
    machine = os.uname().machine
    if machine not in _CALLS:
        raise OSError(errno.ENOSYS, f"pycondor does not know the system calls of {machine}")
    steps = [step for calls in _CALLS[machine] for step in _steps_for(calls)]
    steps.append(_step(_RETURN, _FAIL_WITH | errno.ENOSYS))
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    kernel.call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0, what="seccomp")


def _steps_for(calls: _Calls) -> list[bytes]:
    """They end in a verdict for a call of that architecture, and are skipped for any other."""
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL_WITH | errno.EPERM)
    steps = [_step(_LOAD, _NUMBER), _step(_AND, _WITHOUT_X32_BIT)]
    for number in calls.keyrings:
        steps += [_step(_IF_EQUAL, number, 0, 1), _step(_RETURN, _FAIL_WITH | errno.ENOSYS)]
    steps += [_step(_IF_EQUAL, calls.prlimit, 1, 0), allow]
    steps += [_step(_LOAD, _FIRST_ARGUMENT), _step(_IF_EQUAL, 0, 0, 1), allow]  # Its own limits.
    for half in (_THIRD_ARGUMENT, _THIRD_ARGUMENT + 4):  # With no new limit, it only reads.
        steps += [_step(_LOAD, half), _step(_IF_EQUAL, 0, 1, 0), refuse]
    steps.append(allow)
    return [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, calls.architecture, 0, len(steps)), *steps]


def _step(code: int, value: int, skipped_if_true: int = 0, skipped_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skipped_if_true, skipped_if_false, value)
