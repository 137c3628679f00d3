"""Starts the master on a user's own machine, where it is only a gateway and runs on demand."""

import os
import subprocess
import tempfile
import threading
import time
from contextlib import closing, suppress

from ...config.home import ON_DEMAND_VARIABLE
from ...protocol.auth.join_token import HOW_TO_RENEW
from ...protocol.commands.master import AwaitReady
from ...protocol.errors import PeerError
from ...protocol.host import DETACHED, python_command
from ...protocol.identity import Service
from ...protocol.util.files import last_output
from .._errors import PoolError, RefusedError
from .connect import LocalNode
from .transport import DaemonSilent

_START_TIMEOUT_S = 60.0
_POLL_INTERVAL_S = 0.01
_MANAGER_TIMEOUT_S = 3.0
_SHOWN_OUTPUT_BYTES = 4000


async def start_master(node: LocalNode) -> None:
    """Starts a master, and returns once one listens, whoever started it."""
    command, variables = python_command("pycondor.daemons.master")
    environ = {**os.environ, **variables, "PYCONDOR_HOME": str(node.home), ON_DEMAND_VARIABLE: "1"}
    environ.pop("PYCONDOR_JOIN", None)
    if chosen := environ.get("PYCONDOR_CONFIG"):
        environ["PYCONDOR_CONFIG"] = os.path.abspath(chosen)
    with tempfile.TemporaryFile() as output:
        master = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            cwd=node.home,
            env=environ,
            **DETACHED,
        )
        threading.Thread(target=master.wait, daemon=True).start()  # Or a long-lived caller keeps a zombie.
        deadline = time.monotonic() + _START_TIMEOUT_S
        while master.returncode is None:
            if await _serves(node):
                return
            if time.monotonic() > deadline:
                master.terminate()
                raise PoolError(f"this machine's master did not start within {_START_TIMEOUT_S:g} s.")
            await node.transport.sleep(_POLL_INTERVAL_S)
        if node.is_running():
            return
        said = last_output(output, _SHOWN_OUTPUT_BYTES)
    cause = said.rpartition("ERROR: ")[2] or f"it exited with status {master.returncode}."
    if "refuses this node" in cause:
        raise RefusedError(f"{cause} {HOW_TO_RENEW}")
    raise PoolError(f"this machine's master, through which commands reach the pool, did not start: {cause}")


async def _serves(node: LocalNode) -> bool:
    """Gives whether a master is taking commands.

    One that the manager refuses stops. One that cannot reach the manager says so when it is asked.
    """
    with (
        suppress(PeerError),
        closing(await node.transport.connect(node.home_name, Service.MASTER)) as channel,
    ):
        with suppress(DaemonSilent):
            await channel.call(AwaitReady(), next_timeout_s=lambda: _MANAGER_TIMEOUT_S)
        return True
    return False
