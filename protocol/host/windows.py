"""Named pipes, and Windows' word for who is at the other end.

Anyone may make a pipe of any free name. So a daemon's has a random one, which it writes into the file where
Linux has the socket, and a caller checks who owns the pipe before it says anything.
"""

import _winapi
import contextlib
import errno
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pywintypes
import win32api
import win32security
import winerror

DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}  # A hidden console of its own.
PIPE_PREFIX = "\\\\.\\pipe\\pycondor-"
CALLERS_RIGHTS = 0x12018B  # To read and write, but not to make further instances of the pipe.
SYSTEM, ADMINISTRATORS = "S-1-5-18", "S-1-5-32-544"
_VIRTUAL_TERMINAL = 0x5  # With the processed output that it needs.
_ONLY_IDENTIFY = 0x110000  # The daemon may learn who calls, but not act as them.


@contextlib.contextmanager
def as_os_errors(path: str | Path | None = None) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path and os.fspath(path), error.winerror) from None


def descriptor_from(text: str) -> Any:
    """Reads a security descriptor in Windows' own notation (SDDL)."""
    revision = win32security.SDDL_REVISION_1
    return win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, revision)


def attributes_from(text: str) -> Any:
    """The same, for a new folder or pipe."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = descriptor_from(text)
    return attributes


def user_of(token: Any) -> str:
    return win32security.ConvertSidToStringSid(
        win32security.GetTokenInformation(token, win32security.TokenUser)[0]
    )


@cache
def own_sid() -> str:
    return user_of(win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY))


def trusted_sids() -> tuple[str, ...]:
    return own_sid(), SYSTEM, ADMINISTRATORS


@cache
def account_name(sid: str) -> str:
    """With its domain only where the name alone would mean someone else."""
    try:
        name, domain, _ = win32security.LookupAccountSid("", win32security.ConvertStringSidToSid(sid))
        usual = win32security.LookupAccountName(None, name)[0]
    except pywintypes.error:
        return sid
    return name if win32security.ConvertSidToStringSid(usual) == sid else f"{name}+{domain}"


def own_account() -> str:
    return account_name(own_sid())


def own_person() -> str:
    """The account of whoever is behind this process. Elevation keeps it."""
    return own_account()


def python_command(module: str, python: str | None = None) -> tuple[list[str], dict[str, str]]:
    """The words that run a module, and what they need in the environment.

    A virtual environment's python.exe only starts the real one, which would then not be our child.
    """
    if python is not None:
        return [python, "-P", "-X", "utf8", "-m", module], {}
    real = getattr(sys, "_base_executable", sys.executable)
    variables = {} if real == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}
    return [real, "-P", "-X", "utf8", "-m", module], variables


@cache
def enable_escapes() -> bool:
    """Whether the console on standard output takes escape sequences. It has to be asked to."""
    import win32console

    try:
        console: Any = win32console.GetStdHandle(win32console.STD_OUTPUT_HANDLE)
        console.SetConsoleMode(console.GetConsoleMode() | _VIRTUAL_TERMINAL)
    except pywintypes.error:  # An old console, or NUL, which passes for a terminal.
        return False
    return True


class NamedPipe:
    """A connected pipe, with those of a socket's methods that a blocking client uses."""

    def __init__(self, handle: int) -> None:
        self._handle: int | None = handle
        self._timeout_s: float | None = None

    def __enter__(self) -> "NamedPipe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._handle is not None:
            _winapi.CloseHandle(self.detach())

    def detach(self) -> int:
        handle, self._handle = self._open_handle(), None
        return handle

    def settimeout(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s

    def sendall(self, data: bytes) -> None:
        while data:
            data = data[self._finish(_winapi.WriteFile(self._open_handle(), data, overlapped=True)[0]) :]

    def recv(self, most_bytes: int) -> bytes:
        reading = _winapi.ReadFile(self._open_handle(), most_bytes, overlapped=True)[0]
        self._finish(reading)
        return reading.getbuffer() or b""

    def _open_handle(self) -> int:
        if self._handle is None:
            raise OSError(errno.EBADF, "the pipe is closed")
        return self._handle

    def _finish(self, operation: _winapi.Overlapped) -> int:
        limit_ms = (
            _winapi.INFINITE if self._timeout_s is None else min(math.ceil(self._timeout_s * 1000), 2**31)
        )
        try:
            _winapi.WaitForMultipleObjects([operation.event], False, limit_ms)  # Ctrl-C ends this wait.
        finally:
            operation.cancel()
            count, status = operation.GetOverlappedResult(True)
        if status == winerror.ERROR_OPERATION_ABORTED:
            raise TimeoutError("timed out")
        return count


def connect_locally(path: str | Path, timeout_s: float) -> NamedPipe:
    """Connects only to the file's owner or an administrator, so that nobody else can pose as a daemon."""
    path = Path(path)
    name, deadline = PIPE_PREFIX + path.read_text("ascii", "replace").strip(), time.monotonic() + timeout_s
    flags = _winapi.FILE_FLAG_OVERLAPPED | _ONLY_IDENTIFY
    while True:
        try:
            handle = _winapi.CreateFile(name, CALLERS_RIGHTS, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
            break
        except FileNotFoundError:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused") from None
        except OSError as error:
            if error.winerror != winerror.ERROR_PIPE_BUSY or time.monotonic() > deadline:
                raise
        with contextlib.suppress(OSError):
            _winapi.WaitNamedPipe(name, 50)
    with contextlib.ExitStack() as cleanup:
        pipe = cleanup.enter_context(NamedPipe(handle))
        if not _is_served_by_owner(handle, path):
            raise PermissionError(f"{path} is served by another user")
        cleanup.pop_all()
    return pipe


def _is_served_by_owner(handle: int, path: Path) -> bool:
    part = win32security.OWNER_SECURITY_INFORMATION
    with as_os_errors(path):
        server = win32security.GetSecurityInfo(handle, win32security.SE_KERNEL_OBJECT, part)
        owner = server.GetSecurityDescriptorOwner()
        if owner is None or win32security.ConvertSidToStringSid(owner) in trusted_sids():  # Wine names none.
            return True
        file = win32security.GetNamedSecurityInfo(os.fspath(path), win32security.SE_FILE_OBJECT, part)
        return bool(owner == file.GetSecurityDescriptorOwner())
