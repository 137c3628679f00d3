"""Chirp for a job that is not parallel: the command `condor_chirp`, and the socket that `htchirp` uses."""

import asyncio
import contextlib
import dataclasses
import hmac
import os
import re

from ....classad import ClassAd
from ....classad.vocabulary import HoldCode
from ....protocol.commands.attempts import Attach
from ....protocol.errors import Refused
from ....protocol.host import create_private_folder
from ....protocol.net.network import Closable
from ....protocol.rpc.connection import Incoming
from ...core.platform.world import JobCommand, JobCommandReply, Program
from ..job import Hook, JobContext
from ..sandbox.folder import CHIRP_CONFIG, NODE_FOLDER
from ..state import CannotStart
from .chirp import COMMANDS, chirp, serve_command, with_commands
from .kv_client import KvClient

_WISHES = ("WantIOProxy", "WantRemoteUpdates", "WantDelayedUpdates")
_LONGEST_LINE_BYTES, _GREETING_TIMEOUT_S, _MOST_CALLERS = 8192, 10, 100
_NOT_AUTHENTICATED, _NOT_AUTHORIZED = b"-1\n", b"-2\n"
_VERBS = ("get_job_attr", "get_job_attr_delayed", "set_job_attr", "set_job_attr_delayed", "ulog")


def wants_chirp(job: ClassAd) -> bool:
    return any(job.get(name) is True for name in _WISHES)


class IoProxy(Hook):
    def __init__(self, job: JobContext) -> None:
        super().__init__(job)
        self._store, self._folder = KvClient(job.assignment), job.sandbox.inside(NODE_FOLDER)
        self._cookie = os.urandom(16).hex()
        self._servers: list[Closable] = []
        self._callers: set[asyncio.Task[object] | None] = set()

    def shadow_attached(self, call: Incoming, request: Attach) -> None:
        self._store.shadow = call.connection

    async def await_start(self, call: Incoming, request: Attach) -> None:
        job = self.job
        if self._servers:
            return
        try:
            create_private_folder(self._folder)
            self._servers.append(
                await job.context.world.serve_job_commands(self._folder, COMMANDS, self._serve)
            )
            self._servers.append(
                server := await asyncio.start_server(self._talk, "127.0.0.1", limit=_LONGEST_LINE_BYTES)
            )
            with open(job.sandbox.inside(CHIRP_CONFIG), "w", encoding="ascii") as file:
                file.write(f"127.0.0.1 {server.sockets[0].getsockname()[1]} {self._cookie}\n")
        except OSError as error:
            reason = f"Chirp cannot be set up on {job.machine}: {error.strerror}."
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, error.errno, reason) from None
        finally:
            if job.over.is_set():
                self.close()

    def add_environment(self, program: Program) -> Program:
        environment = with_commands(program.environment, self._folder)
        environment["_CONDOR_CHIRP_CONFIG"] = self.job.sandbox.inside(CHIRP_CONFIG)
        return dataclasses.replace(program, environment=environment)

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
        for caller in filter(None, self._callers):
            caller.cancel()

    async def _serve(self, call: JobCommand) -> JobCommandReply:
        return await serve_command(self._store, self.job, call, self._folder)

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one connection. Any program on this machine can make one, so the cookie comes first."""
        self._callers.add(task := asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            timeout_s = _GREETING_TIMEOUT_S if len(self._callers) <= _MOST_CALLERS else 0
            greeting = await asyncio.wait_for(reader.readline(), timeout_s)
            is_known = hmac.compare_digest(greeting.strip(), f"cookie {self._cookie}".encode())
            writer.write(b"0\n" if is_known else _NOT_AUTHENTICATED)
            while is_known and (line := await _read_line(reader)):
                writer.write(await self._answer(_words(line)))
                await writer.drain()
        self._callers.discard(task)

    async def _answer(self, words: list[str]) -> bytes:
        if not words or words[0] not in _VERBS:
            return _NOT_AUTHORIZED
        try:
            output = await chirp(self._store, self.job, JobCommand("", words, "", b""))
        except (ValueError, Refused) as error:
            self.job.log(f"chirp refused {words[0]}: {error}")  # The protocol has no room for the reason.
            return _NOT_AUTHORIZED
        return b"%d\n%s" % (len(output := output.removesuffix(b"\n")), output)


async def _read_line(reader: asyncio.StreamReader) -> str:
    """A line break after a backslash is part of a word."""
    line = await reader.readline()
    while (
        re.search(rb"(?<!\\)(?:\\\\)*\\\n\Z", line)
        and len(line) < _LONGEST_LINE_BYTES
        and not reader.at_eof()
    ):
        line += await reader.readline()
    return line.decode("utf-8", "replace")


def _words(line: str) -> list[str]:
    return [re.sub(r"(?s)\\(.)", r"\1", word) for word in re.findall(r"(?s)(?:\\.|[^\s\\])+", line)]
