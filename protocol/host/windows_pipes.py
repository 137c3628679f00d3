"""The event loop's end of named pipes.

asyncio's own pipe server can neither limit who connects nor say who did, so this uses the parts beneath it.
"""

import asyncio
import contextlib
import secrets
from asyncio.windows_utils import PipeHandle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import win32api
import win32file
import win32pipe
import win32security

from ..identity import Administrator
from .windows import (
    ADMINISTRATORS,
    CALLERS_RIGHTS,
    PIPE_PREFIX,
    account_name,
    as_os_errors,
    attributes_from,
    connect_locally,
    own_sid,
    user_of,
)
from .windows_files import replace

_FIRST_INSTANCE, _REJECT_REMOTE_CLIENTS = 0x80000, 8
_BUFFER_BYTES = 256 * 1024
_WAITING_INSTANCES = 4  # A caller that finds none free has to wait and try again.
_FIRST_WORD_S = 10.0


class _Acceptor(asyncio.Protocol):
    """Windows says who is calling only once they have written something."""

    def __init__(self, accept: Callable[[str], asyncio.Protocol], pipe: PipeHandle) -> None:
        self._accept, self._pipe = accept, pipe

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._overdue = asyncio.get_running_loop().call_later(_FIRST_WORD_S, transport.close)

    def data_received(self, data: bytes) -> None:
        self._overdue.cancel()
        try:
            protocol = self._accept(_caller(self._pipe))
        except OSError:  # It has gone, or will not be named.
            self._transport.close()
            return
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(data)


def _caller(pipe: PipeHandle) -> str:
    with as_os_errors():
        win32security.ImpersonateNamedPipeClient(pipe.handle)
        try:
            token = win32security.OpenThreadToken(
                win32api.GetCurrentThread(), win32security.TOKEN_QUERY, True
            )
        finally:
            win32security.RevertToSelf()
        name = account_name(user_of(token))
        # Unless elevated, an administrator's token has that group only to be denied by.
        is_elevated = win32security.CheckTokenMembership(
            token, win32security.ConvertStringSidToSid(ADMINISTRATORS)
        )
        return Administrator(name) if is_elevated else name


class _Server:
    def __init__(self, path: Path, accept: Callable[[str], asyncio.Protocol]) -> None:
        self._accept, self._name = accept, secrets.token_hex(16)
        self._loop: Any = asyncio.get_running_loop()
        self._security = attributes_from(f"O:{own_sid()}D:(A;;GA;;;{own_sid()})(A;;{CALLERS_RIGHTS:#x};;;AU)")
        pipes = [self._instance(is_first=not number) for number in range(_WAITING_INSTANCES)]
        self._tasks = [asyncio.create_task(self._serve(pipe)) for pipe in pipes]
        draft = path.with_suffix(".new")
        draft.write_text(self._name, "ascii")
        replace(draft, path)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _instance(self, *, is_first: bool = False) -> PipeHandle:
        with as_os_errors():
            handle: Any = win32pipe.CreateNamedPipe(
                PIPE_PREFIX + self._name,
                win32pipe.PIPE_ACCESS_DUPLEX | win32file.FILE_FLAG_OVERLAPPED | _FIRST_INSTANCE * is_first,
                _REJECT_REMOTE_CLIENTS,
                win32pipe.PIPE_UNLIMITED_INSTANCES,
                _BUFFER_BYTES,
                _BUFFER_BYTES,
                0,
                self._security,
            )
        return PipeHandle(handle.Detach())

    async def _serve(self, pipe: PipeHandle) -> None:
        try:
            while True:
                with contextlib.suppress(OSError):  # The caller has gone, as the first read will show.
                    await self._loop._proactor.accept_pipe(pipe)
                taken, pipe = pipe, self._instance()
                self._loop._make_duplex_pipe_transport(taken, _Acceptor(self._accept, taken))
        finally:
            pipe.close()


async def listen_local(path: Path, accept: Callable[[str], asyncio.Protocol]) -> _Server:
    return _Server(path, accept)


async def connect_local(path: Path, protocol: asyncio.Protocol, timeout_s: float) -> None:
    loop: Any = asyncio.get_running_loop()
    made = loop.create_future()
    pipe = PipeHandle(connect_locally(path, timeout_s).detach())
    transport = loop._make_duplex_pipe_transport(pipe, protocol, waiter=made)
    try:
        await made
    except BaseException:
        transport.close()
        raise
