"""A daemon as a process: its event loop, its signals, and its tie to its parent."""

import asyncio
import contextlib
import faulthandler
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from ...config import load_config
from ...config.version import VERSION
from ...protocol.formats.home_locks import AlreadyRunning, hold_lock
from ...protocol.identity import Service
from ...protocol.timeouts import ORPHANED_MASTER_EXIT_S
from ...protocol.transfer.open_files import ration_open_files
from ...protocol.wire.codec import decode
from ...protocol.wire.frames import HEADER_BYTES, unpack
from ..core.platform.control_pipe import ControlReply, ControlRequest
from ..core.platform.world import Launch
from ..core.runtime.context import Context, Daemon
from ..core.runtime.garbage import keep_collections_short
from ..core.runtime.logs import open_log
from .control_pipe import PRINT_STACK, answer_line
from .system import HostWorld, process

_ORPHANED_EXIT_S = 4.0
_PREDECESSOR_TIMEOUT_S = 15.0


def run_launched(
    make: Callable[[Context], Daemon], check: Callable[[Context], object] | None = None
) -> NoReturn:
    """`check` reads what only this kind of daemon needs from the configuration."""
    launch = _read_launch()
    if launch.is_trial:
        from ..core.config_check import try_configuration

        load = partial(load_config, launch.service.upper(), offered=launch.tries_offer)
        _answer(try_configuration(launch, HostWorld(), load, check))
        os._exit(0)
    try:
        if launch.run_as:
            process.become(launch.run_as, launch)
        log = open_log(launch)
        if not launch.account:
            process.allow_stack_dumps()
            # After a master is killed, its daemons take a moment to follow.
            hold_lock(Path(launch.home, "run", f"{launch.service}.lock"), _PREDECESSOR_TIMEOUT_S)
    except AlreadyRunning as running:
        sys.exit(f"Another {launch.service} (pid {running.pid}) is using {launch.home}. End it first.")
    except OSError as error:
        failed = f"use {error.filename}" if error.filename else f"act for {launch.account}"
        sys.exit(f"The {launch.service} cannot {failed}: {error.strerror}.")
    failure = run_daemon(make, launch, log, has_control_pipe=True)
    os._exit(1 if failure else 0)  # An orderly exit would wait for a thread stuck on a dead file server.


def run_daemon(
    make: Callable[[Context], Daemon], launch: Launch, log: logging.Logger, *, has_control_pipe: bool
) -> BaseException | None:
    async def live() -> BaseException | None:
        loop = asyncio.get_running_loop()
        context = Context(launch, HostWorld(), log, lambda: load_config(launch.service.upper()))
        context.endpoint.open_file_limit = process.open_file_limit
        ration_open_files(process.open_file_limit())
        process.catch_signals(loop, context)
        if has_control_pipe:
            threading.Thread(target=_follow_control_pipe, args=(loop, context), daemon=True).start()
        log.info("The %s is starting (pycondor %s, pid %d)", launch.service, VERSION, os.getpid())
        return await context.run(make)

    keep_collections_short()
    with process.event_loop(launch) as loop:
        return loop.run_until_complete(live())


def _read_launch() -> Launch:
    header = b"" if os.isatty(process.control_pipe()) else _read_exactly(HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        sys.exit("This daemon is started by its master. Run pycondor-master instead.")
    return decode(Launch, unpack(_read_exactly(int.from_bytes(header))))


def _read_exactly(count: int) -> bytes:
    data = b""
    while len(data) < count and (more := os.read(process.control_pipe(), count - len(data))):
        data += more
    return data


def _carry_out(context: Context, request: ControlRequest) -> None:
    answer = ControlReply(error="it failed; see its log")
    try:
        answer = context.handle_control(request)
    finally:
        _answer(answer)


def _answer(answer: ControlReply) -> None:
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as parent:  # It may have died.
        parent.write(answer_line(answer))


def _follow_control_pipe(loop: asyncio.AbstractEventLoop, context: Context) -> None:
    """Standard input ends when the parent does. A thread, so that a stuck event loop cannot miss it."""
    is_master = context.launch.service is Service.MASTER
    requests = {request.value: request for request in ControlRequest}
    with contextlib.suppress(OSError):
        while code := os.read(process.control_pipe(), 1):
            if code == PRINT_STACK and not is_master:
                faulthandler.dump_traceback(1)
            elif code in requests and not is_master:
                loop.call_soon_threadsafe(_carry_out, context, requests[code])
    loop.call_soon_threadsafe(lambda: context.stop(hurried=True))
    time.sleep(ORPHANED_MASTER_EXIT_S if is_master else _ORPHANED_EXIT_S)
    os._exit(1)
