"""`pycondor exec`, on the job's machine."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from ....protocol.commands.queue import Visit, VisitEnded
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.rpc.connection import Incoming
from ...core.jobs.file_servers import JobDisk, file_call_timeout
from ...core.platform.programs import Programs
from ...core.platform.world import ExecProcess, Program
from ..container import Container
from ..job import JobContext
from ..launch import find_on_path

# Bash would call an account that has no entry "I have no name!". Its start-up files override a plain PS1.
_SPARE_ACCOUNTS_PROMPT = {"PROMPT_COMMAND": r"PS1='$_CONDOR_SLOT@\h:\w\$ '; unset PROMPT_COMMAND"}
_BEST_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec /bin/sh"]


async def run_command(job: JobContext, call: Incoming, visit: Visit) -> VisitEnded:
    """Runs a command beside the job's program, in its environment, until it ends. Raises Refused."""
    if not job.is_running:
        raise Refused(Cause.UNAVAILABLE, "the job is not running")
    if job.lifecycle.is_suspended:
        raise Refused(Cause.UNAVAILABLE, "the job is suspended")
    start = await prepare_command(job, visit, {})
    exec_process = start()
    try:
        return await relay(exec_process, call, exec_process.end_input)
    finally:
        exec_process.close()


async def prepare_command(
    job: JobContext, visit: Visit, defaults: dict[str, str]
) -> Callable[[], ExecProcess]:
    """Finds the command, and gives a function that starts it. Both raise Refused."""
    programs, disk, container = job.context.world.programs, job.exec_disk, job.hook(Container)
    process, like = job.process, job.program
    assert process and like
    environment = defaults | like.environment | ({"TERM": visit.terminal.kind} if visit.terminal else {})
    if visit.terminal and environment.get("HOME") == environment.get("_CONDOR_SCRATCH_DIR"):
        environment = _SPARE_ACCOUNTS_PROMPT | environment
    name, *arguments = visit.words or (_BEST_SHELL if container else ["A shell"])

    @contextlib.contextmanager
    def refusing() -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            if container and isinstance(error, OSError) and error.filename:  # The image, most likely.
                cause = f"{error.filename}: {cause}"
            raise Refused(Cause.INVALID, f"{name!r:.200} cannot be run: {cause}.") from None

    def start() -> ExecProcess:
        if not process.is_running:
            raise Refused(Cause.UNAVAILABLE, "the job is not running")
        with refusing():
            return process.admit(program, visit.terminal)

    with refusing():
        async with file_call_timeout():
            if not (folders_disk := disk.at(like.folder)).is_local:
                # Its server has to answer, and no cache does so for this call.
                await folders_disk.run(partial(shutil.disk_usage, like.folder))
            if not visit.words and not container:
                name = await disk.at(*programs.search_path(environment)).run(
                    partial(programs.shell, environment)
                )
            path = name if container else await _located(programs, disk, name, like, environment)
            program = dataclasses.replace(like, path=path, arguments=arguments, environment=environment)
            if container:
                program = await container.enclose(program, disk)
    return start


async def relay(exec_process: ExecProcess, call: Incoming, end_input: Callable[[], None]) -> VisitEnded:
    """Passes the caller's input to the process and its output back, until it ends."""
    feeding = asyncio.create_task(_feed(exec_process, call, end_input))
    try:
        async for stream, data in exec_process.output():
            await call.send([stream, data])
        ending = await exec_process.wait()
    finally:
        feeding.cancel()
    return VisitEnded(-ending.signal if ending.signal else ending.code or 0)


async def _located(
    programs: Programs, disk: JobDisk, name: str, like: Program, environment: dict[str, str]
) -> str:
    found = None if os.path.dirname(name) else await find_on_path(programs, disk, name, environment)
    path = found or os.path.join(like.folder, name)
    real_path = like.private.real_path(path) if like.private else path
    if not await disk.at(real_path).run(partial(os.path.exists, real_path)):
        raise ValueError("it is neither in the job's folder nor on its PATH")
    return path


async def _feed(exec_process: ExecProcess, call: Incoming, end_input: Callable[[], None]) -> None:
    with contextlib.suppress(PeerError):
        async for item in call:
            match item:
                case bytes(data):
                    await exec_process.write(data)
                case [int(rows), int(columns)]:
                    exec_process.resize(rows, columns)
    end_input()
