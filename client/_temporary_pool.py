"""A personal pool in a private folder, which cannot outlive the process that started it."""

import os
import shutil
import sqlite3
import subprocess
import time
import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from ..config.home import HISTORY_HOME_VARIABLE, NUMBERS_HOME_VARIABLE
from ..config.host import IS_WINDOWS
from ..protocol.commands.master import AwaitReady
from ..protocol.commands.queue import UNSENT_MAIL
from ..protocol.errors import PeerError
from ..protocol.formats.cluster_numbers import ClusterNumbers
from ..protocol.formats.queue_file import QUEUE_FILE
from ..protocol.formats.sqlite_pages import wal_of
from ..protocol.formats.stored_history import StoredHistory
from ..protocol.formats.temporary_homes import TemporaryHome
from ..protocol.host import DETACHED, python_command
from ..protocol.identity import Service
from ..protocol.util.files import last_output
from ..protocol.util.private_folders import ensure_private_folder
from ._errors import PoolError
from ._jobs.stored_history import history_files
from ._rpc.connect import LocalNode
from ._rpc.transport import DaemonSilent

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 30.0
_POLL_INTERVAL_S = 0.02
_SHOWN_OUTPUT_BYTES = 4000


class TemporaryPool:
    """`stop` must be called, however far `start` got."""

    def __init__(self, usual: LocalNode, config: Mapping[str, object] | None, keep_history: bool) -> None:
        self._usual, self._keep_history = usual, keep_history
        self._knobs = {f"_CONDOR_{name.upper()}": str(value) for name, value in (config or {}).items()}
        self._master: subprocess.Popen[bytes] | None = None
        self._environ: dict[str, str] = {}  # The master's.
        self._home = TemporaryHome()
        self.node = LocalNode(str(self._home.path), usual.transport)
        self._output = self.node.home / "master.out"

    async def start(self) -> None:
        await self.node.transport.offload(self._inherit_configuration)
        command, variables = python_command("pycondor.daemons.master")
        environ = {**os.environ, **variables, **self.node.extra_environ, "PYCONDOR_HOME": str(self.node.home)}
        for name in ("PYCONDOR_JOIN", NUMBERS_HOME_VARIABLE, HISTORY_HOME_VARIABLE):
            environ.pop(name, None)
        environ |= await self.node.transport.offload(self._share_usual_home)
        self._environ = environ
        with open(self._output, "wb") as output:
            self._master = subprocess.Popen(
                [*command, "--until-stdin-closes"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=output,
                env=environ,
                **DETACHED,  # Ctrl-C is for our caller, who may want the pool a little longer.
            )
        await self.node.transport.offload(self._home.remove_abandoned_neighbours)
        await self._until_ready(self._master)

    def stop(self) -> None:
        try:
            if master := self._master:
                assert master.stdin
                if not IS_WINDOWS:  # There it would be a kill, and nothing forks.
                    master.terminate()  # A forked child of ours may be holding the pipe open.
                master.stdin.close()
                try:
                    master.wait(_STOP_TIMEOUT_S)
                except subprocess.TimeoutExpired:
                    master.kill()
                    master.wait()
            unsent = [*self._unsent_mail(), *self._rescue_history()]
        finally:
            self._home.remove()
        for what in unsent:
            warnings.warn(f"The temporary pool has ended, and {what}.", stacklevel=4)

    def _rescue_history(self) -> list[str]:
        """Hands over the history for a schedd that was killed. Gives what went wrong."""
        home = self._environ.get(HISTORY_HOME_VARIABLE)
        # A schedd that stops cleanly has done it, and leaves no write-ahead log.
        if not home or not wal_of(self.node.home / "spool" / QUEUE_FILE).exists():
            return []
        command, _ = python_command("pycondor.daemons.schedd.storage.rescue_history")
        try:
            subprocess.run(
                command, env=self._environ, capture_output=True, timeout=_STOP_TIMEOUT_S, check=True
            )
        except subprocess.SubprocessError as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            return [f"its history could not be kept in {home}: {said or error}".rstrip(".")]
        return []

    def _unsent_mail(self) -> list[str]:
        try:
            log = (self.node.home / "log" / "SchedLog").read_text("utf-8", "replace")
        except OSError:
            return []
        entries = (line.split(" ", 2)[-1] for line in log.splitlines())  # After the date and time.
        return [
            each.removeprefix(UNSENT_MAIL).rstrip(".") for each in entries if each.startswith(UNSENT_MAIL)
        ]

    def _share_usual_home(self) -> dict[str, str]:
        """Gives the variables with which the schedd continues that home's cluster numbers and history."""
        home = self._usual.home
        if self._usual.has_role:  # It may be root's, and its numbers are those of a pool that others use.
            return {}
        try:
            ensure_private_folder(home, parents=True)
            ensure_private_folder(home / "run")
            used = [StoredHistory(path).last_cluster() for path in history_files(self._usual)]
            ClusterNumbers(home).skip_past(max(used, default=0))
        except (OSError, sqlite3.Error) as error:
            if self._keep_history:
                warnings.warn(
                    f"{home} cannot be used ({error}), so cluster numbers start at 1 and no history is kept. "
                    "Set PYCONDOR_HOME to a folder that you can write.",
                    stacklevel=2,
                )
            return {}
        names = (
            [NUMBERS_HOME_VARIABLE, HISTORY_HOME_VARIABLE] if self._keep_history else [NUMBERS_HOME_VARIABLE]
        )
        return dict.fromkeys(names, str(home))

    def _inherit_configuration(self) -> None:
        usual_home, environ = self._usual.home, {}
        # Files such as config.d's are found from the home, so the new home needs them too.
        for path in map(Path, self._usual.config().files):
            if path.is_relative_to(usual_home) and path.is_file():
                copy = self.node.home / os.path.relpath(path, usual_home)
                if Path(os.path.normpath(copy)).is_relative_to(self.node.home):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
        if chosen := os.environ.get("PYCONDOR_CONFIG"):
            environ["PYCONDOR_CONFIG"] = os.path.abspath(chosen)
        elif (usual_home / "condor_config").exists():
            environ["PYCONDOR_CONFIG"] = str(usual_home / "condor_config")
        # Wherever the standing pool keeps its queue and logs, this one must not touch them.
        for folder in ("spool", "log", "execute"):
            environ[f"_CONDOR_{folder.upper()}"] = f"$(PYCONDOR_HOME)/{folder}"
        self.node.extra_environ = environ | self._knobs

    async def _until_ready(self, master: "subprocess.Popen[bytes]") -> None:
        transport, deadline = self.node.transport, time.monotonic() + _START_TIMEOUT_S
        while master.poll() is None and time.monotonic() < deadline:
            with (
                suppress(PeerError, DaemonSilent),
                closing(await transport.connect(self.node.home_name, Service.MASTER)) as channel,
            ):
                await channel.call(AwaitReady(), next_timeout_s=lambda: max(deadline - time.monotonic(), 1))
                return
            await transport.sleep(_POLL_INTERVAL_S)
        if master.returncode is None:
            cause = f"was not ready within {_START_TIMEOUT_S:g} s"
        else:
            cause = f"did not start: its master exited with status {master.returncode}"
        with open(self._output, "rb") as file:
            output = last_output(file, _SHOWN_OUTPUT_BYTES).replace("\r\n", "\n")
        raise PoolError(f"the temporary pool {cause}." + (f" It wrote:\n{output}" if output else ""))
