"""Keeps one daemon running: it is restarted with back-off when it dies, and killed when it hangs."""

import asyncio
import dataclasses
from collections.abc import Callable

from ....config import knobs
from ....protocol.identity import Service
from ....protocol.util.files import last_output
from ...core.platform.control_pipe import ControlReply, ControlRequest
from ...core.platform.world import DaemonProcess
from ...core.runtime.context import Context, monotonic, wait_for
from ...core.runtime.logs import log_path
from ...core.runtime.watchdog import until_hung

_FIRST_RESTART_S = 0.1
_HEALTHY_RUN_S = 30.0
_LOG_TAIL_BYTES = 4096
_DEATHS_TO_REPORT = 3
_ANSWER_TIMEOUT_S = 30.0


class Supervisor:
    def __init__(self, context: Context, service: Service, on_fault: Callable[[str], bool]) -> None:
        """`on_fault` hears why the daemon needs a person, and says whether to go on restarting it."""
        self.service = service
        self.fault = ""
        self.restarts = 0
        self.stopping = asyncio.Event()
        self._context, self._on_fault = context, on_fault
        self._launch = dataclasses.replace(context.launch, service=service)
        self._process: DaemonProcess | None = None
        self._skip_backoff = asyncio.Event()
        self.task = context.spawn(self._run(), f"supervise {service}")

    def stop(self, *, fast: bool) -> None:
        self.stopping.set()
        self._skip_backoff.set()
        if self._process:
            self._process.stop(fast=fast)

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def try_now(self) -> None:
        """Skips the back-off, as someone may have mended what kept the daemon from starting."""
        self.fault = ""
        self._skip_backoff.set()

    async def ask(self, order: ControlRequest) -> ControlReply | None:
        """Sends a request down the daemon's control pipe. Gives None if the daemon is not running."""
        if order in (ControlRequest.DRAIN, ControlRequest.RESUME):  # A successor has to start out so too.
            self._launch.is_draining = order is ControlRequest.DRAIN
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                return await self._process.ask(order) if self._process else None
        except TimeoutError:
            return ControlReply(error=f"it did not answer within {_ANSWER_TIMEOUT_S:g} s", is_busy=True)

    async def _run(self) -> None:
        context = self._context
        deaths, delay_s = 0, _FIRST_RESTART_S
        while not self._is_stopping:
            started_at, earlier_entry = monotonic(), self._last_entry()
            outcome = await self._run_once()
            if self._is_stopping:
                context.log.info("The %s %s", self.service, outcome)
                return
            if monotonic() - started_at > _HEALTHY_RUN_S:
                deaths, delay_s = 0, _FIRST_RESTART_S
            deaths += 1
            self.restarts += 1
            entry = self._last_entry()
            cause = entry.partition(" ERROR: ")[2] if entry != earlier_entry else ""
            advice = cause or f"See {log_path(self._launch)}"
            if cause or deaths >= _DEATHS_TO_REPORT:
                self.fault = f"The {self.service} {'cannot start' if cause else outcome}. {advice}"
                if not self._on_fault(self.fault):
                    return
            delay_s = min(delay_s, context.config[knobs.MASTER_BACKOFF_CEILING])
            context.log.warning(
                "The %s %s; restarting it in %.1f s. %s", self.service, outcome, delay_s, advice
            )
            self._skip_backoff.clear()
            await wait_for(self._skip_backoff, delay_s)
            delay_s *= 2

    @property
    def _is_stopping(self) -> bool:
        return self.stopping.is_set() or self._context.stopping.is_set()

    async def _run_once(self) -> str:
        world, log = self._context.world, self._context.log
        try:
            self._process = world.launch(self._launch)
        except OSError as error:
            return f"could not be started ({error})"
        log.info("Started the %s (pid %d)", self.service, self._process.pid)
        watch = self._context.spawn(self._kill_if_hung(self._process), f"watch {self.service}")
        ending = await self._process.wait()
        has_hung = watch.done()
        watch.cancel()
        # Its shadows, starters and jobs must be gone before a successor takes over their work.
        if orphans := await world.end_orphans():
            log.info("Ended %d processes that the %s left", orphans, self.service)
        return "hung and was killed" if has_hung else str(ending)

    async def _kill_if_hung(self, process: DaemonProcess) -> None:
        log = self._context.log
        silent_s = await until_hung(self._context, process, lambda: process.ask(ControlRequest.PING))
        message = "The %s (pid %d) has not answered for %.0f s (NOT_RESPONDING_TIMEOUT); killing it"
        log.warning(message, self.service, process.pid, silent_s)
        for line in await process.stack():
            log.info("The hung %s: %s", self.service, line)
        process.kill()

    def _last_entry(self) -> str:
        try:
            with open(log_path(self._launch), "rb") as file:
                return last_output(file, _LOG_TAIL_BYTES).rpartition("\n")[2]
        except OSError:
            return ""
