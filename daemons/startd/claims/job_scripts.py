"""JOB_PROLOG and JOB_EPILOG: the administrator's scripts around each job.

They may run as root, so they are told nothing that a job's user can write: only names, numbers and fixed
words. An epilog that is due is noted on disk, so that it runs at the next start if the startd dies first.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ....config import knobs
from ....config.knob import Knob
from ....protocol.commands.attempts import AttemptRemoved
from ....protocol.commands.outages import plain_line
from ....protocol.errors import Cause
from ....protocol.util.files import last_output
from ...core.config_check import SCRIPT_REMEDY, missing_scripts
from ...core.jobs.attributes import number, text
from ...core.platform.world import Program
from ...core.runtime.context import CannotRun, Context, monotonic, wait_for
from ...core.runtime.run_program import run_to_end
from ...core.storage.state_files import TooNew, read_stored, write_stored
from .state import Claim

FOLDER = "epilogs"
_JOB_ID, _END = "PYCONDOR_JOB_ID", "PYCONDOR_JOB_END"
_LOGGED_BYTES = 4096
_SHOWN_CHARACTERS = 250
_POLL_S = 0.05
_NOT_OF_A_NAME = re.compile(r"^[-.]|[^\w.@+-]")

Variables = dict[str, str]


def job_variables(claim: Claim, own_account: str) -> Variables:
    """What both scripts are told of the claim's job. `own_account` is the startd's."""
    assert claim.starter
    account = claim.starter.launch.run_as  # None if the job runs under the startd's own.
    job, slot = claim.job, claim.slot.ad
    account = None if account and account.confinement else account  # A confined job does too.
    return {
        _JOB_ID: f"{int(number(job, 'ClusterId'))}.{int(number(job, 'ProcId'))}",
        "PYCONDOR_JOB_OWNER": _NOT_OF_A_NAME.sub("_", text(job, "User")[:300]),
        "PYCONDOR_JOB_ACCOUNT": account.name if account else own_account,
        "PYCONDOR_JOB_UID": str(account.uid) if account else "",
        "PYCONDOR_JOB_SANDBOX": claim.sandboxes.get(claim.sent_attempt or "", ""),
        "PYCONDOR_JOB_SLOT": claim.slot.name,
        "PYCONDOR_JOB_CPUS": str(claim.slot.free.cpus),
        "PYCONDOR_JOB_MEMORY": str(claim.slot.free.memory_mib),
        "PYCONDOR_JOB_GPUS": text(slot, "AssignedGPUs"),
    }


def end_variables(claim: Claim, removed: AttemptRemoved | None) -> Variables:
    """How the claim's job ended. `removed` is None if its starter has died."""
    if not removed:
        return {_END: "lost"}
    if removed.exit and removed.exit.signal is not None:
        return {_END: "signalled", "PYCONDOR_JOB_SIGNAL": str(removed.exit.signal)}
    if removed.exit:
        return {_END: "exited", "PYCONDOR_JOB_EXIT_CODE": str(removed.exit.code or 0)}
    if not removed.usage:
        return {_END: "unstarted"}
    if removed.is_held:
        return {_END: "held"}
    return {_END: "evicted" if removed.vacate_code or claim.refusal is Cause.DECLINED else "stopped"}


def warn_of_missing_scripts(context: Context) -> None:
    """Warns at `reconfig` of what would otherwise show only when the next job drains the machine."""
    cause = "is no program, so the next job will drain this machine"
    for name in missing_scripts(context.config):
        context.log.warning("%s: %s %s. %s.", context.config.origin(name), name, cause, SCRIPT_REMEDY)


class JobScripts:
    def __init__(self, context: Context, on_fault: Callable[[str], None]) -> None:
        """`on_fault` is told why the machine should take no more jobs."""
        self.are_set = False
        self._context, self._on_fault, self._folder = context, on_fault, context.home / FOLDER
        self._due: dict[str, Variables] = {}  # The attempts whose epilogs have yet to end.
        context.on_reconfig.append(self._read_settings)
        self._read_settings()

    def _read_settings(self) -> None:
        config = self._context.config
        self.are_set = bool(config[knobs.JOB_PROLOG] or config[knobs.JOB_EPILOG])

    def owes_epilog(self, attempt: str) -> bool:
        return attempt in self._due

    async def run_prolog(self, attempt: str, variables: Variables) -> bool:
        """Makes the job's epilog due, and runs its prolog. Gives whether the job may start."""
        context = self._context
        if context.config[knobs.JOB_EPILOG]:
            self._due[attempt] = variables
            write = partial(write_stored, context.world, self._note_of(attempt), {"variables": variables})
            try:
                await context.world.offload(write)
            except OSError as error:
                context.log.warning("A crash would skip an epilog: %s: %s", error.filename, error.strerror)
        return await self._run(knobs.JOB_PROLOG, attempt, variables)

    async def run_epilog(self, attempt: str, ending: Variables) -> bool:
        """Runs an epilog that is due. Gives whether another job may follow."""
        has_passed = await self._run(knobs.JOB_EPILOG, attempt, self._due[attempt] | ending)
        del self._due[attempt]
        with contextlib.suppress(OSError):
            self._note_of(attempt).unlink()
        return has_passed

    def has_overdue_epilogs(self) -> bool:
        """Whether an earlier life of the startd did not get to some, or did not finish them."""
        return any(self._folder.glob("*.json"))

    async def run_overdue_epilogs(self) -> None:
        for path in sorted(self._folder.glob("*.json")):
            if self._context.stopping.is_set():
                return
            if variables := read_note(path):
                self._due[path.stem] = variables
                await self.run_epilog(path.stem, {_END: "lost"})
            else:  # A script that is told no sandbox or account might clean up far too much.
                self._on_fault(f"the epilog of attempt {path.stem} was not run, as its note was damaged")
                with contextlib.suppress(OSError):
                    path.unlink()

    async def wait_for_epilogs(self) -> None:
        """Waits at a shutdown for the epilogs that are due, unless that is hurried."""
        context = self._context
        deadline = monotonic() + context.config[knobs.JOB_SCRIPT_TIMEOUT]
        while self._due and not context.is_hurried and monotonic() < deadline:
            if await wait_for(context.no_grace, _POLL_S):
                return

    def _note_of(self, attempt: str) -> Path:
        return self._folder / f"{attempt}.json"

    async def _run(self, knob: Knob[Path | None], attempt: str, variables: Variables) -> bool:
        context, kind = self._context, knob.name.removeprefix("JOB_").lower()
        if not (script := context.config[knob]):
            return True
        timeout_s, output = context.config[knobs.JOB_SCRIPT_TIMEOUT], ""
        try:
            with tempfile.TemporaryFile() as file:
                streams, name = (None, file.fileno(), file.fileno()), f"{kind}-{attempt}"
                program = Program(str(script), [], {**os.environ, **variables}, "/", *streams, name, False)
                try:
                    ending = await run_to_end(context.world.start_job, program, timeout_s)
                    fault = "" if ending.code == 0 else str(ending)
                except TimeoutError:
                    fault = f"was killed after {timeout_s} s"
                output = last_output(file, _LOGGED_BYTES)
        except OSError as error:
            fault = f"{script} cannot be run: {error.strerror}"
        if output:
            context.log.info("The %s of attempt %s said: %r", kind, attempt, output)
        if fault:
            last_line = plain_line(output.splitlines()[-1][-_SHOWN_CHARACTERS:]) if output else ""
            self._on_fault(f"the {kind} {fault}" + (last_line and f": {last_line}"))
        return not fault


def read_note(path: Path) -> Variables:
    """Gives a job's variables, or none if the note is damaged. Raises TooNew."""
    try:
        variables = read_stored(path).get("variables")
    except TooNew:
        raise
    except CannotRun:
        return {}
    return {name: str(value) for name, value in variables.items()} if isinstance(variables, dict) else {}
