"""A job's commands are shell scripts that speak through FIFOs: its account may be unable to run Python."""

import asyncio
import contextlib
import os
import re
import shlex

from ....protocol.host import open_promptly
from ...core.platform.world import MOST_CALL_BYTES, JobCommand, JobCommandHandler

_SCRIPT = """#!/bin/sh
PATH=/usr/bin:/bin:$PATH
folder={folder}
call=$(mktemp -d "$folder/call.XXXXXXXX") || exit 1
trap 'rm -rf "$call"' EXIT
printf '%s\\0' "$PWD" "${{0##*/}}" "$@" >"$call/words"
case " $* " in " put"*" - "*) cat ;; esac >"$call/given"
mkfifo "$call/code" || exit 1
exec 3<>"$call/code"
echo "${{call##*/}}" >"$folder/bell"
read -r code <&3
cat "$call/output"
cat "$call/error" >&2
exit "$code"
"""


class LinuxJobCommands:
    def __init__(self, folder: str, commands: list[str], handler: JobCommandHandler) -> None:
        self._folder, self._handler = folder, handler
        self._heard, self._tasks = b"", set[asyncio.Task[None]]()
        for name in commands:
            with open(path := os.path.join(folder, name), "wb") as script:
                script.write(os.fsencode(_SCRIPT.format(folder=shlex.quote(folder))))
            os.chmod(path, 0o700)
        os.mkfifo(bell := os.path.join(folder, "bell"), 0o600)
        self._bell = os.open(bell, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, so that it never ends.
        asyncio.get_running_loop().add_reader(self._bell, self._ring)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._bell)
        os.close(self._bell)
        for task in self._tasks:
            task.cancel()

    def _ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            *names, self._heard = (self._heard[:100] + os.read(self._bell, 4096)).split(b"\n")
            for name in (name for name in names if re.fullmatch(rb"call\.\w+", name)):
                self._tasks.add(task := asyncio.create_task(self._serve(os.fsdecode(name))))
                task.add_done_callback(self._tasks.discard)

    async def _serve(self, name: str) -> None:
        def read(part: str) -> bytes:
            with open(os.path.join(self._folder, name, part), "rb", opener=open_promptly) as file:
                return file.read(MOST_CALL_BYTES) or b""

        def write(part: str, data: bytes) -> None:
            with open(os.path.join(self._folder, name, part), "wb", opener=open_promptly) as file:
                file.write(data)

        with contextlib.suppress(OSError, ValueError):  # The caller has gone, or is none of our scripts.
            folder, command, *words, _ = map(os.fsdecode, read("words").split(b"\0"))
            reply = await self._handler(JobCommand(command, words, folder, read("given")))
            write("output", reply.output)
            write("error", reply.error)
            write("code", b"%d\n" % reply.code)
