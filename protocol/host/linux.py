"""Unix sockets, and the kernel's word for who is at the other end."""

from __future__ import annotations

import _socket as socket  # The module around it takes 4 ms to import, which every command would pay.
import os
import pwd
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path
    from socket import socket as Listener

DETACHED: dict[str, Any] = {"start_new_session": True}  # For Popen: out of reach of our terminal's Ctrl-C.
_MAX_SOCKET_PATH_BYTES = 107


@contextmanager
def _short_name(path: str | Path) -> Iterator[str]:
    """A name for `path` that fits a socket address, however long the home's path is."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield str(path)
        return
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def listening_socket(path: Path) -> Listener:
    from socket import socket as Listener

    path.unlink(missing_ok=True)  # The master's lock shows that its last listener is dead.
    listener = Listener(socket.AF_UNIX)
    try:
        with _short_name(path) as name:
            listener.bind(name)
    except OSError:
        listener.close()
        raise
    return listener


def connect_locally(path: str | Path, timeout_s: float) -> socket.socket:
    """Connects only to the folder's owner or root, so that nobody else can pose as a daemon."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        # With Python's own time-out, a full backlog would fail at once instead of waiting.
        send_timeout = struct.pack("ll", int(timeout_s), int(timeout_s % 1 * 1e6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, send_timeout)
        with _short_name(path) as name:
            connection.connect(name)
        if _peer_uid(connection) not in (0, os.stat(os.path.dirname(path) or os.curdir).st_uid):
            raise PermissionError(f"{path} is served by another user")
    except OSError:
        connection.close()
        raise
    return connection


def _peer_uid(connection: socket.socket) -> int:
    layout = struct.Struct("iII")
    _, uid, _ = layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
    return int(uid)


def _account_name(uid: int) -> str:
    """Raises OSError if no descriptor is free for the look-up."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        os.close(os.open(os.devnull, os.O_RDONLY))  # The library reports that as an unknown user.
        return f"uid{uid}"  # Containers often run as a number with no name.


def peer_account(connection: socket.socket) -> str:
    return _account_name(_peer_uid(connection))


def own_account() -> str:
    return _account_name(os.geteuid())


def own_person() -> str:
    """The account of whoever is behind this process: for root, the one that ran `sudo`, or that logged in."""
    if os.geteuid() != 0:
        return own_account()
    try:
        return os.environ.get("SUDO_USER") or os.getlogin()
    except OSError:  # Nobody logged in, as under systemd.
        return own_account()


@contextmanager
def folder_for(program: str, folder: str) -> Iterator[str]:
    """Gives a name of the folder under which that program can start there. On Linux any will do."""
    yield folder


def python_command(module: str, python: str | None = None) -> tuple[list[str], dict[str, str]]:
    """The words that run a module, and what they need in the environment."""
    # -P keeps the current folder off the import path.
    return [python or sys.executable, "-P", "-m", module], {}


def enable_escapes() -> bool:
    """Whether the terminal on standard output takes escape sequences."""
    return True
