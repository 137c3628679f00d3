"""The starter's end of a job's commands. See job_command_main.py for theirs."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import cast

from ....protocol.errors import ProtocolError
from ....protocol.host import own_account, python_command
from ....protocol.host.windows_pipes import listen_local
from ....protocol.net.network import Closable
from ....protocol.wire.frames import pack, unpack
from ...core.platform.world import MOST_CALL_BYTES, JobCommand, JobCommandHandler
from .command_lines import batch_line
from .job_command_main import PIPE_FILE


async def serve_job_commands(folder: str, commands: list[str], handler: JobCommandHandler) -> Closable:
    words, variables = python_command(f"{__package__}.job_command_main")
    variables |= {name: os.environ.get(name, "") for name in ("PYTHONHOME", "PYTHONPATH")}  # Not the job's.
    settings = [f'@set "{name}={value}"' for name, value in variables.items()]
    for name in commands:
        script = "\r\n".join(["@setlocal", *settings, f"@{batch_line(words)}"]).replace("%", "%%")
        # cmd.exe reads a file in the console's code page.
        Path(folder, f"{name}.cmd").write_bytes(f'{script} "%~dp0." {name} %*\r\n'.encode("oem", "replace"))
    return await listen_local(
        Path(folder, PIPE_FILE), lambda account: _Caller(handler if account == own_account() else None)
    )


class _Caller(asyncio.Protocol):
    def __init__(self, handler: JobCommandHandler | None) -> None:
        self._handler, self._heard = handler, b""
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._heard += data
        if not self._handler or self._task or len(self._heard) > 16 * MOST_CALL_BYTES:
            self._transport.close()
        elif len(self._heard) >= 4 + int.from_bytes(self._heard[:4]):
            self._task = asyncio.create_task(self._serve(self._handler))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._task:
            self._task.cancel()

    async def _serve(self, handler: JobCommandHandler) -> None:
        with contextlib.suppress(ProtocolError, TypeError):
            reply = pack(list(await handler(JobCommand(*unpack(self._heard[4:])))))
            self._transport.write(len(reply).to_bytes(4) + reply)
            return
        self._transport.close()
