"""How Linux finds and runs users' programs."""

import contextlib
import errno
import os
import re
import shutil
import stat
import struct
from functools import cached_property, lru_cache
from typing import BinaryIO

from ....protocol.host import open_promptly, set_mode

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_WINDOWS_ONLY = (".bat", ".cmd", ".ps1")
_ELF_64 = b"\x7fELF\x02\x01"  # Little-endian.
_PT_INTERP = 3


def as_account(uid: int | None) -> list[str]:
    """Gives the words that run a command under that user id; none to keep our own."""
    return [] if uid is None else ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class LinuxPrograms:
    @cached_property
    def _home(self) -> str:
        return os.path.expanduser("~")

    def environment(self, layers: list[dict[str, str]], sandbox: str, spare_account: str) -> dict[str, str]:
        environment = {"PATH": DEFAULT_PATH, "HOME": self._home}
        if spare_account:  # It has no entry in which programs could look these up.
            environment |= {"HOME": sandbox, "USER": spare_account, "LOGNAME": spare_account}
        for layer in layers:
            environment |= layer
        if ":\\" in environment["PATH"]:  # From `getenv` on Windows.
            environment["PATH"] = DEFAULT_PATH
        return environment

    def open_stream(self, path: str, flags: int, umask: int | None = None) -> int:
        descriptor = open_promptly(path, flags, umask)
        os.set_blocking(descriptor, True)
        return descriptor

    def find(self, name: str, environment: dict[str, str]) -> str | None:
        return shutil.which(name, path=environment["PATH"])

    def search_path(self, environment: dict[str, str]) -> list[str]:
        return environment["PATH"].split(os.pathsep)

    def interpreter_of(self, path: str) -> str:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return ""
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device must not be read.
            return ""
        return _read_interpreter(path, (status.st_ino, status.st_size, status.st_ctime_ns))

    def shell(self, environment: dict[str, str]) -> str:
        return self.find("bash", environment) or "/bin/sh"

    def runnable(self, path: str, sandbox: str, *, is_ours: bool) -> str:
        if is_ours:
            set_mode(path, 0o500, among=0o500)
        elif os.path.isfile(path) and not os.access(path, os.X_OK):
            # A transfer would have set the run bit, and the job should not depend on where it lands.
            path = shutil.copyfile(path, os.path.join(sandbox, os.path.basename(path)))
            set_mode(path, 0o700)
        return path

    def why_not_started(self, error: OSError, path: str, written: str, machine: str) -> str:
        """The system says "no such file" also when it is the script's interpreter that is missing."""
        first_line = b""
        if os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                first_line = file.readline(256)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            return (
                f"The script {written} has Windows line ends (CRLF). Convert it, for example with dos2unix."
            )
        if first_line.startswith(b"\xef\xbb\xbf#!"):
            return f"The script {written} starts with a byte order mark. Save it as UTF-8 without one."
        if error.errno == errno.EACCES and os.statvfs(path).f_flag & os.ST_NOEXEC:
            return (
                f"The file system of {path} is mounted noexec on {machine}. "
                "Move the program, or for a transferred one set EXECUTE to another folder."
            )
        words = first_line[2:].split() if first_line.startswith(b"#!") else []
        if words and error.errno in (errno.ENOENT, errno.EACCES) and os.access(path, os.X_OK):
            interpreter = os.fsdecode(words[0])
            fault = "cannot be run" if os.path.exists(interpreter) else "does not exist"
            return f"The interpreter {interpreter} {fault} on {machine}. Correct the first line of {written}."
        if error.errno == errno.ENOEXEC and (
            first_line.startswith(b"MZ") or written.lower().endswith(_WINDOWS_ONLY)
        ):
            return (
                f"The executable {written} is for Windows, and {machine} runs Linux. "
                'Add requirements = OpSys == "WINDOWS".'
            )
        if error.errno == errno.ENOEXEC:
            return (
                f"The executable {written} is not a program that {machine} can run. "
                "If it is a script, give it a first line such as #!/bin/sh."
            )
        if error.errno == errno.ENOENT:
            return f"The executable {written} needs a loader that {machine} lacks. Build it for that system."
        if error.errno == errno.EACCES:
            return f"The executable {written} may not be run on {machine}. Give it the run bit with chmod +x."
        return f"The executable {written} cannot be started on {machine}: {error.strerror}."


@lru_cache(64)
def _read_interpreter(path: str, version: object) -> str:
    """`version` is only for the cache. It differs once the file has changed."""
    with (
        contextlib.suppress(OSError, ValueError, struct.error),
        open(path, "rb", opener=open_promptly) as file,
    ):
        opening = file.read(256) or b""
        if script := re.match(rb"#![ \t]*([^\s\0]+)", opening):
            return os.fsdecode(script[1])
        if opening.startswith(_ELF_64):
            return _loader_of(file, opening)
    return ""


def _loader_of(program: BinaryIO, header: bytes) -> str:
    table, entry_bytes, entries = struct.unpack_from("<32xQ14xHH", header)
    for index in range(entries):
        program.seek(table + index * entry_bytes)
        kind, offset = struct.unpack("<I4xQ", program.read(16))
        if kind == _PT_INTERP:
            program.seek(offset)
            return os.fsdecode(program.read(4096).partition(b"\0")[0])
    return ""
