"""Which interpreter runs a file, and in what environment."""

import contextlib
import errno
import os
import re
import shutil
import sys
from subprocess import list2cmdline

import win32api
import winerror

from ...core.platform.programs import BATCH_COPY, CommandLine
from ...core.platform.world import Program
from .command_lines import batch_line

_BATCH_VARIABLE = "_CONDOR_COMMAND"
_BATCH, _POWERSHELL, _PYTHON = (".bat", ".cmd"), (".ps1",), (".py",)
_BATCH_OPENINGS = (b"@", b"rem ", b"::", b"setlocal")
_POWERSHELL_OPTIONS = ("-NoLogo", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File")
# PowerShell 7 puts three folders into PSModulePath: the user's, the machine's and its built-in one.
_POWERSHELL_7_FOLDERS = re.compile(r"(?<![^;])(?:[^;]*\\PowerShell\\Modules;){2}[^;]*\\Modules(?:;|$)", re.I)
# Without some of these, even sockets and random numbers fail. A job gets none of its starter's other ones.
_SYSTEM_VARIABLES = (
    *("SystemRoot", "SystemDrive", "windir", "ComSpec", "PATH", "PATHEXT", "OS", "COMPUTERNAME", "PUBLIC"),
    *("ProgramData", "ALLUSERSPROFILE", "ProgramFiles", "ProgramFiles(x86)", "ProgramW6432"),
    *("CommonProgramFiles", "CommonProgramFiles(x86)", "CommonProgramW6432", "NUMBER_OF_PROCESSORS"),
    *("PROCESSOR_ARCHITECTURE", "PROCESSOR_IDENTIFIER", "PROCESSOR_LEVEL", "PROCESSOR_REVISION"),
    *("USERNAME", "USERDOMAIN", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "HOMEDRIVE", "HOMEPATH"),
)


def command_for(program: Program) -> CommandLine:
    """Raises OSError or ValueError."""
    path, environment = os.path.normpath(program.path), _for_any_powershell(program.environment)
    words, kind = [path, *program.arguments], _kind(path)
    if kind in _BATCH:
        shell = _in_system_folder("cmd.exe")
        line = f'"{shell}" /d /e:on /v:off /s /c "%{_BATCH_VARIABLE}%"'
        return CommandLine(shell, line, environment | {_BATCH_VARIABLE: batch_line(words)})
    if kind in _POWERSHELL:
        words[:0] = _in_system_folder(r"WindowsPowerShell\v1.0\powershell.exe"), *_POWERSHELL_OPTIONS
    elif kind in _PYTHON:
        words.insert(
            0, _on_path("python.exe", environment) or getattr(sys, "_base_executable", sys.executable)
        )
    return CommandLine(words[0], list2cmdline(words), environment)


class WindowsPrograms:
    def environment(self, layers: list[dict[str, str]], sandbox: str, spare_account: str) -> dict[str, str]:
        """Names that differ only in case are one variable."""
        own = {name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ}
        merged = {name.upper(): (name, value) for layer in (own, *layers) for name, value in layer.items()}
        name, path = merged.get("PATH", ("PATH", ""))
        if path.startswith("/") and ";" not in path:  # From `getenv` on Linux.
            merged["PATH"] = name, own.get("PATH", "")
        return dict(merged[name] for name in sorted(merged))

    def open_stream(self, path: str, flags: int, umask: int | None = None) -> int:
        descriptor = os.open(path, flags | os.O_BINARY, 0o666)
        if flags & os.O_APPEND:  # Which only our own C library would heed.
            with contextlib.suppress(OSError):
                os.lseek(descriptor, 0, os.SEEK_END)
        return descriptor

    def find(self, name: str, environment: dict[str, str]) -> str | None:
        endings = ("",) * bool(os.path.splitext(name)[1]) + (".exe", ".com", *_BATCH)  # As in python3.11.exe.
        return next(filter(None, (_on_path(name + ending, environment) for ending in endings)), None)

    def search_path(self, environment: dict[str, str]) -> list[str]:
        return _search_path(environment)

    def interpreter_of(self, path: str) -> str:
        return ""

    def shell(self, environment: dict[str, str]) -> str:
        return _in_system_folder("cmd.exe")

    def runnable(self, path: str, sandbox: str, *, is_ours: bool) -> str:
        """cmd.exe runs a file only under its own ending, which `run.$$(OpSys)` lacks."""
        if path.lower().endswith(_BATCH + _POWERSHELL + _PYTHON):
            return path
        if not _opening(path).lower().startswith(_BATCH_OPENINGS):
            return path
        return shutil.copyfile(path, os.path.join(sandbox, BATCH_COPY))

    def why_not_started(self, error: OSError, path: str, written: str, machine: str) -> str:
        if _opening(path).startswith((b"#!", b"\x7fELF")):
            return (
                f"The executable {written} is for Linux, and {machine} runs Windows. "
                'Add requirements = OpSys == "LINUX".'
            )
        if error.errno == errno.ENOEXEC or error.winerror == winerror.ERROR_EXE_MACHINE_TYPE_MISMATCH:
            return (
                f"The executable {written} is not a program that {machine} can run. "
                "If it is a script, end its name in .bat, .cmd, .ps1 or .py."
            )
        return f"The executable {written} cannot be started on {machine}: {error.strerror}."


def _for_any_powershell(environment: dict[str, str]) -> dict[str, str]:
    """Takes out PowerShell 7's modules, which break Windows PowerShell. Version 7 adds them again."""
    kept = dict(environment)
    for name, value in environment.items():
        if name.upper() == "PSMODULEPATH":
            kept[name] = _POWERSHELL_7_FOLDERS.sub("", value)
            if not kept[name] or value.startswith("/"):  # The latter is from `getenv` on Linux.
                del kept[name]
    return kept


def _kind(path: str) -> str:
    ending = os.path.splitext(path)[1].lower()
    if ending in _BATCH + _POWERSHELL + _PYTHON:
        os.stat(path)  # Or its interpreter would start, and the job would seem to have run.
        return ending
    opening = _opening(path)
    if opening.startswith(b"#!") and b"python" in opening:
        return ".py"
    if opening and not opening.startswith(b"MZ"):
        raise OSError(errno.ENOEXEC, "Exec format error")
    return ".exe"


def _opening(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.readline(256)
    return b""


def _in_system_folder(name: str) -> str:
    return os.path.join(win32api.GetSystemDirectory(), name)


def _search_path(environment: dict[str, str]) -> list[str]:
    """Without WindowsApps, whose stand-ins only open the Store."""
    path = next((value for key, value in environment.items() if key.upper() == "PATH"), "")
    return [folder.strip('"') for folder in path.split(";") if folder and "WindowsApps" not in folder]


def _on_path(name: str, environment: dict[str, str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in _search_path(environment))
    return next(filter(os.path.isfile, paths), None)
