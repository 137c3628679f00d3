"""Examining this node, written once for Pool and AsyncPool. The checks themselves are the master's."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial

from ...protocol.commands.diagnosis import AskAccess, Check, Diagnose, Diagnosis
from ...protocol.errors import Cause, PeerError, Refused
from ...protocol.host import python_command
from ...protocol.identity import Access, Service
from ...protocol.rpc.blocking import BlockingConnection
from ...protocol.wire.codec import decode
from ...protocol.wire.frames import unpack
from .._admin_results import Finding
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .._rpc.transport import DEFAULT_TIMEOUT_S, Channel, DaemonSilent

ANSWER_S = 5.0


def machine_names(machines: Iterable[str]) -> list[str]:
    if isinstance(machines, str):
        raise TypeError(f"machines is a list of names: write [{machines!r}]")
    names = [str(name) for name in machines]
    if any("\0" in name for name in names):
        raise ValueError("a machine's name cannot hold a NUL character")
    return names


async def doctor(node: LocalNode, machines: Iterable[str]) -> list[Finding]:
    names, found = machine_names(machines), Diagnosis()
    try:
        is_running = node.is_running()
    except PoolError as error:
        found.fail(Check.FOLDERS, f"T{str(error)[1:]}", "Or run the doctor as the folder's owner.")
    else:
        told = await _ask_master(node, names, found) if is_running else None
        told = told or await node.transport.offload(partial(_examine_alone, node, names, is_running))
        found.observations += told.observations
        await _ask_schedd(node, found)
    for check in set(Check).difference(each.check for each in found.observations):
        found.skip(check, "It depends on a step that did not pass.")
    return [
        Finding(step=each.check.value, status=each.status.value, detail=each.detail, fix=each.fix)
        for check in Check
        for each in found.observations
        if each.check is check
    ]


async def connect_promptly(node: LocalNode, service: Service) -> Channel:
    """Gives up on a daemon that hangs much sooner than other commands do."""
    await node.transport.offload(lambda: BlockingConnection(node.home, service, ANSWER_S).close())
    return await node.transport.connect(node.home_name, service)


async def _ask_master(node: LocalNode, machines: list[str], found: Diagnosis) -> Diagnosis | None:
    try:
        with closing(await connect_promptly(node, Service.MASTER)) as master:
            access = await master.call(AskAccess(), next_timeout_s=lambda: ANSWER_S)
            if not (denial := access.judge([Access.READ], "master", "this node")):
                return await master.call(Diagnose(machines))
            found.observations.append(denial)
    except (PeerError, DaemonSilent, OSError) as error:
        if isinstance(error, Refused) and error.cause is Cause.DENIED:
            fix = "Use an account that it admits, or set PYCONDOR_HOME to a folder of your own."
            found.fail(Check.AUTHORISATION, f"The master refuses you: {error}.", fix)
        else:
            detail = f"The master is running, but does not answer: {str(error) or 'it is silent'}."
            found.fail(Check.DAEMONS, detail, "Stop it, and start it again.")
    return None


async def _ask_schedd(node: LocalNode, found: Diagnosis) -> None:
    """If this node has one. The master has said whether it should."""
    with (
        suppress(PeerError, DaemonSilent, OSError),
        closing(await connect_promptly(node, Service.SCHEDD)) as schedd,
    ):
        access = await schedd.call(AskAccess(), next_timeout_s=lambda: ANSWER_S)
        if denial := access.judge([Access.READ, Access.WRITE], "schedd", "this node"):
            found.observations.append(denial)
        else:
            found.ok(Check.AUTHORISATION, f"This node's schedd takes jobs from {access.caller}.")


def _examine_alone(node: LocalNode, machines: list[str], has_master: bool) -> Diagnosis:
    program, variables = python_command("pycondor.daemons.master.doctor.standalone")
    try:
        ended = subprocess.run(
            [*program, "beside" if has_master else "without", *machines],
            env={**os.environ, **variables, **node.extra_environ, "PYCONDOR_HOME": str(node.home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=DEFAULT_TIMEOUT_S,
            check=False,
        )
        if not ended.returncode:
            return decode(Diagnosis, unpack(ended.stdout))
        cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    except (OSError, subprocess.TimeoutExpired, PeerError) as error:
        cause = str(error)
    raise PoolError(f"the checks could not be run ({cause}). Check that {sys.executable} can run pycondor.")
