"""Facts about this machine, found on demand, and all that differs between Linux and Windows in this layer."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache

IS_WINDOWS = sys.platform == "win32"
PATH_SEPARATORS = "/\\" if IS_WINDOWS else "/"
OLD_ENVIRONMENT_SEPARATOR = "|" if IS_WINDOWS else ";"
SHELL_COMMAND = ("cmd.exe", "/c") if IS_WINDOWS else ("/bin/sh", "-c")
SCRIPTS_NEED_UNIX_LINE_ENDS = not IS_WINDOWS
PRIVILEGED = "a service" if IS_WINDOWS else "root"  # What a master runs as, to serve several users.
ON_CATCHING_SIGNALS = " On Windows, set checkpoint_sig = SIGINT, which is Ctrl-C." if IS_WINDOWS else ""

_ARCHITECTURES = {"x86_64": "X86_64", "amd64": "X86_64", "i386": "INTEL", "i686": "INTEL", "x86": "INTEL"}
_DISTRIBUTIONS = {
    "almalinux": "AlmaLinux",
    "amzn": "AmazonLinux",
    "centos": "CentOS",
    "opensuse-leap": "openSUSE",
    "rhel": "RedHat",
}


def program_arguments(command: str) -> str | list[str]:
    """A command line in the form that `subprocess` takes here."""
    if IS_WINDOWS:
        return command
    import shlex

    return shlex.split(command) or [""]


def may_read(path: str | os.PathLike[str]) -> bool:
    return _may(path, os.R_OK, 1)  # FILE_READ_DATA


def may_write(path: str | os.PathLike[str]) -> bool:
    """A file's data, or new files in a folder."""
    return _may(path, os.W_OK | os.X_OK * os.path.isdir(path), 2)  # FILE_WRITE_DATA, FILE_ADD_FILE


def may_list(folder: os.PathLike[str]) -> bool:
    return _may(folder, os.R_OK | os.X_OK, 1)  # FILE_LIST_DIRECTORY


def _may(path: str | os.PathLike[str], mode: int, right: int) -> bool:
    """On Windows `os.access` ignores access lists."""
    if sys.platform == "win32":
        import win32file  # Not `_winapi`, which garbles names that are not ASCII in older Pythons.

        try:  # Shared with all, and with the flag that opens folders.
            handle = win32file.CreateFile(
                os.fspath(path), right, 7, None, win32file.OPEN_EXISTING, 0x02000000, None
            )
        except win32file.error as error:
            return error.winerror == 32  # Only in use, which may be over by the time it is needed.
        handle.close()
        return True
    return os.access(path, mode)


def is_made_by_administrator(path: str | os.PathLike[str]) -> bool:
    """Or by this user. Anyone can make a folder in Windows' ProgramData, and nobody in /var/lib."""
    if sys.platform == "win32":
        import win32api
        import win32security as security

        try:
            found = security.GetFileSecurity(os.fspath(path), security.OWNER_SECURITY_INFORMATION)
        except win32api.error:
            return False
        owner = found.GetSecurityDescriptorOwner()
        token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
        is_own = owner == security.GetTokenInformation(token, security.TokenUser)[0]
        return is_own or security.ConvertSidToStringSid(owner) in ("S-1-5-18", "S-1-5-32-544")
    return True


def _uname() -> tuple[str, str, str]:
    """The system, host name and processor. The name is the machine's own: a DNS look-up could hang."""
    if sys.platform == "win32":
        processor = os.environ.get("PROCESSOR_ARCHITEW6432") or os.environ.get("PROCESSOR_ARCHITECTURE", "")
        return "Windows", os.environ.get("COMPUTERNAME", "localhost").lower(), processor
    names = os.uname()
    return names.sysname, names.nodename, names.machine


def _architecture() -> str:
    processor = _uname()[2].lower()
    return _ARCHITECTURES.get(processor, "aarch64" if processor == "arm64" else processor)


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


@cache
def _release() -> tuple[str, str, int, int]:
    """The operating system's short name, long name, and major and minor versions."""
    if sys.platform == "win32":
        version = sys.getwindowsversion()
        long_name = f"Windows {version.major} SP{version.service_pack_major}"
        return f"Windows{version.major}", long_name, version.major, version.minor
    fields = dict(re.findall(r'^(\w+)="?([^"\n]*)', _read("/etc/os-release"), re.M))
    identifier = fields.get("ID", _uname()[0])
    name = _DISTRIBUTIONS.get(identifier, identifier.capitalize())
    major, minor, *_ = (*re.findall(r"\d+", fields.get("VERSION_ID", "")), 0, 0)
    return name, fields.get("PRETTY_NAME", name), int(major), int(minor)


def _cgroup_folders(controller: str, root: str, membership: str) -> Iterator[str]:
    """This process's control groups and their ancestors, in both versions of the hierarchy."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            steps = [step for step in path.split("/") if step]
            for length in range(len(steps) + 1):
                yield os.path.join(root, controller if controllers else "", *steps[:length])


def cgroup_cpu_limit(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    limits = []
    for folder in _cgroup_folders("cpu", root, membership):
        words = _read(f"{folder}/cpu.max").split() or [
            _read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(max(1, int(words[0]) // int(words[1])))
    return min(limits, default=None)


def cgroup_memory_limit(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int | None:
    limits = (
        _read(f"{folder}/{name}").strip()
        for folder in _cgroup_folders("memory", root, membership)
        for name in ("memory.max", "memory.limit_in_bytes")
    )
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)


@cache
def _cpus() -> int:
    if sys.platform == "linux":
        allowed = len(os.sched_getaffinity(0))
        return min(allowed, cgroup_cpu_limit() or allowed)
    return os.cpu_count() or 1


def _cpus_limit() -> int:
    limits = (os.environ.get(name, "") for name in ("OMP_THREAD_LIMIT", "SLURM_CPUS_ON_NODE"))
    return min([_cpus(), *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def _physical_cpus() -> int:
    import psutil

    return min(_cpus(), psutil.cpu_count(logical=False) or _cpus())


@cache
def _memory_mib() -> int:
    if sys.platform == "linux":
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return min(installed, cgroup_memory_limit() or installed) >> 20
    import psutil

    return int(psutil.virtual_memory().total) >> 20


def _ip_address() -> str:
    import socket

    import psutil

    try:
        addresses = [address for interface in psutil.net_if_addrs().values() for address in interface]
    except (OSError, RuntimeError):  # The network is not up yet.
        addresses = []
    usable = (address.address for address in addresses if address.family == socket.AF_INET)
    return next((address for address in usable if not address.startswith(("127.", "169.254."))), "127.0.0.1")


def _user_name() -> str:
    if sys.platform == "win32":
        return os.environ.get("USERNAME", "")
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under a number that has no account.
        return str(os.geteuid())


def glibc_version() -> int:
    """Such as 236 for 2.36. It is 0 where the C library is another."""
    if sys.platform != "win32":
        try:
            major, minor = re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2]
            return int(major) * 100 + int(minor)
        except (OSError, ValueError):
            pass
    return 0


def system_attributes() -> dict[str, int]:
    """Those that only this system's machines advertise."""
    if sys.platform != "win32":
        return {}
    version = sys.getwindowsversion()
    return {
        "WindowsMajorVersion": version.major,
        "WindowsMinorVersion": version.minor,
        "WindowsBuildNumber": version.build,
        "WindowsProductType": version.product_type,
        "WindowsServicePackMajorVersion": version.service_pack_major,
        "WindowsServicePackMinorVersion": version.service_pack_minor,
    }


FACTS: dict[str, Callable[[], object]] = {
    "FULL_HOSTNAME": lambda: _uname()[1],
    "HOSTNAME": lambda: _uname()[1].partition(".")[0],
    "IP_ADDRESS": _ip_address,
    "IPV4_ADDRESS": _ip_address,
    "ARCH": _architecture,
    "UNAME_ARCH": lambda: _uname()[2],
    "UNAME_OPSYS": lambda: _uname()[0],
    "OPSYS": lambda: _uname()[0].upper().replace("DARWIN", "macOS"),
    "OPSYSLEGACY": lambda: f"WINNT{_release()[2]}{_release()[3]}" if IS_WINDOWS else _uname()[0].upper(),
    "OPSYSNAME": lambda: _release()[0],
    "OPSYSSHORTNAME": lambda: _release()[0].replace("Windows", "Win"),
    "OPSYSLONGNAME": lambda: _release()[1],
    "OPSYSMAJORVER": lambda: _release()[2] * 100 + _release()[3] if IS_WINDOWS else _release()[2],
    "OPSYSVER": lambda: _release()[2] * 100 + _release()[3],
    "OPSYSANDVER": lambda: (
        f"WINDOWS{_release()[2] * 100}" if IS_WINDOWS else f"{_release()[0]}{_release()[2]}"
    ),
    "ISLINUX": lambda: str(sys.platform == "linux").lower(),
    "ISWINDOWS": lambda: str(IS_WINDOWS).lower(),
    "DETECTED_CPUS": _cpus,
    "DETECTED_CORES": _cpus,
    "DETECTED_CPUS_LIMIT": _cpus_limit,
    "DETECTED_PHYSICAL_CPUS": _physical_cpus,
    "DETECTED_MEMORY": _memory_mib,
    "USERNAME": _user_name,
    "PID": os.getpid,
    "PPID": os.getppid,
}
