"""Running a node's PRE, POST or HOLD script on the submit node."""

import asyncio
import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import IO

from ...config.dag import DagNode, Script
from ...protocol.host import folder_for
from ...protocol.util.files import last_output

CANNOT_RUN = 127
_MOST_LOGGED_BYTES = 2000


class Scripts:
    def __init__(
        self, cwd: str, environ: Mapping[str, str], limits: Mapping[str, int], log: logging.Logger
    ) -> None:
        self._cwd, self._environ, self._log = cwd, environ, log
        self._turns = {kind: asyncio.Semaphore(limit or sys.maxsize) for kind, limit in limits.items()}

    async def run(self, node: DagNode, kind: str, macros: Mapping[str, object]) -> int:
        """Gives its exit code, which is negative for a signal."""
        script = node.scripts[kind]
        words = [str(macros.get(word[1:].upper(), word)) if word[0] == "$" else word for word in script.words]
        while True:
            async with self._turns[kind]:
                code = await self._run_once(
                    script, words, os.path.join(self._cwd, node.folder), f"{kind} script of {node.name}"
                )
            if not script.defer or code != script.defer[0]:
                return code
            await asyncio.sleep(max(script.defer[1], 0.1))

    def error_file(self, node: DagNode, kind: str) -> str | None:
        """Where the script's standard error is kept, if it has a file for that."""
        debug = node.scripts[kind].debug
        return os.path.join(self._cwd, node.folder, debug[0]) if debug and debug[1] != "STDOUT" else None

    async def _run_once(self, script: Script, words: list[str], folder: str, title: str) -> int:
        program, kept = os.path.join(folder, words[0]), script.debug[1] if script.debug else "ALL"
        if not os.path.exists(program):
            program = shutil.which(words[0], path=self._environ.get("PATH")) or program
        # A file and not a pipe, which a process that the script leaves behind would hold open.
        with tempfile.TemporaryFile() as output, contextlib.ExitStack() as drive:
            try:
                process = await asyncio.create_subprocess_exec(
                    *[sys.executable] * (os.name == "nt" and program.lower().endswith(".py")),
                    program,
                    *words[1:],
                    cwd=drive.enter_context(folder_for(program, folder)),
                    env=self._environ,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL if kept == "STDERR" else output,
                    stderr=subprocess.DEVNULL if kept == "STDOUT" else output,
                )
            except (OSError, ValueError) as error:
                self._log.error(
                    "The %s, %s, cannot be run: %s", title, program, getattr(error, "strerror", error)
                )
                return CANNOT_RUN
            try:
                code = await process.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
            if script.debug:
                self._keep(
                    output, os.path.join(folder, script.debug[0]), f"*** The {title} ended with {code} ***\n"
                )
            said = last_output(output, _MOST_LOGGED_BYTES) if code else ""
        self._log.info("The %s ended with %d%s", title, code, f", and said {said!r}" if said else "")
        return code

    def _keep(self, output: IO[bytes], path: str, banner: str) -> None:
        try:
            with open(path, "ab") as file:
                file.write(banner.encode())
                output.seek(0)
                shutil.copyfileobj(output, file)
        except OSError as error:
            self._log.warning("Cannot write %s: %s", path, error.strerror)
