"""The node's daemons: which are wanted, which are on their way out, and the one task that sees to both.

A daemon that is both leaving and wanted is being restarted.
"""

import asyncio
from collections.abc import Callable, Collection

from ....config import knobs
from ....protocol.commands.master import Manner
from ....protocol.commands.metrics import DaemonFigures, Figure, NodeFigures, ReportFigures, figures_of
from ....protocol.identity import Service
from ....protocol.rpc.connection import Incoming
from ...core.platform.control_pipe import ControlRequest
from ...core.runtime.context import Context, monotonic, wait_for
from .supervisor import Supervisor

STOP_MARGIN_S = 10.0
_DRAIN_CHECK_S = 0.5
_BY_URGENCY = list(Manner)
_METRICS_TIMEOUT_S = 2.0


class DaemonSet:
    def __init__(self, context: Context, services: list[Service], on_fault: Callable[[str], bool]) -> None:
        """`services` are in the order of stopping."""
        self.services, self.wanted = services, set(services)
        self.running: dict[Service, Supervisor] = {}
        self.leaving: dict[Service, Manner] = {}
        self.is_closed = False  # For an upgrade: the startd starts no jobs, although it is not leaving.
        self._context, self._on_fault = context, on_fault
        self._draining: set[Service] = set()
        self._state_changed, self._has_orders = asyncio.Event(), asyncio.Event()

    def stop_timeout_s(self, service: Service) -> float:
        config = self._context.config
        saving_s = config[knobs.SHUTDOWN_CHECKPOINT_TIMEOUT] if service is Service.STARTD else 0
        return max(config[knobs.SHUTDOWN_GRACEFUL_TIMEOUT], saving_s) + STOP_MARGIN_S

    def status(self, is_connected: bool) -> str:
        """Sums up the daemons in a line, for `systemctl status`."""
        states = {
            "Running": [each for each in self.services if each in self.running and each not in self.leaving],
            "Stopping": [each for each in self.services if each in self.leaving],
            "Off": [each for each in self.services if each not in self.running],
        }
        parts = [f"{state}: {', '.join(services)}." for state, services in states.items() if services]
        return " ".join(parts + ["Waiting for the manager."] * (not is_connected)) or "Running."

    def turn_on(self, services: Collection[Service]) -> None:
        self.wanted.update(services)
        for service in services:
            if (supervisor := self.running.get(service)) and not supervisor.stopping.is_set():
                self.leaving.pop(service, None)
                supervisor.try_now()
        self._changed()

    def turn_off(self, services: Collection[Service], manner: Manner) -> None:
        """Has those daemons stop. An order can hurry an earlier one, and never slows it."""
        self.wanted.difference_update(services)
        for service in self.running.keys() & services:
            self.leaving[service] = max(manner, self.leaving.get(service, manner), key=_BY_URGENCY.index)
            if manner is Manner.FAST and self.running[service].stopping.is_set():
                self.running[service].stop(fast=True)
        self._changed()

    def restart(self, services: Collection[Service], manner: Manner) -> None:
        self.turn_off(services, manner)
        self.wanted.update(services)

    def keep_jobs_off(self, is_closed: bool) -> None:
        """Has the startd start no jobs while it stays up, or ends that."""
        if is_closed != self.is_closed:
            self.is_closed = is_closed
            self._changed()

    def _changed(self) -> None:
        self._has_orders.set()
        self._notify_waiters()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._state_changed.wait()

    async def awaits_jobs(self) -> bool:
        """Has the daemons that leave peacefully start no more jobs, and says whether any still run."""
        peaceful = {service for service, manner in self.leaving.items() if manner is Manner.PEACEFUL}
        closed = {Service.STARTD} - self.leaving.keys() if self.is_closed else set()
        orders = dict.fromkeys(self._draining - self.leaving.keys(), ControlRequest.RESUME)
        orders |= dict.fromkeys(peaceful | closed, ControlRequest.DRAIN)
        self._draining = peaceful | closed | (self._draining & self.leaving.keys())
        asked = [service for service in self.services if service in orders and service in self.running]
        if not asked:
            return False
        answers = await asyncio.gather(*(self._ask(self.running[each], orders[each]) for each in asked))
        return any(is_busy for each, is_busy in zip(asked, answers, strict=True) if each in peaceful)

    async def run(self) -> None:
        """Starts the daemons that are wanted, and stops those that are leaving, one at a time in order."""
        while True:
            self._has_orders.clear()
            self._start_wanted()
            is_busy = await self.awaits_jobs()
            leaving = (service for service in self.services if service in self.leaving)
            due = [each for each in leaving if not (is_busy and self.leaving[each] is Manner.PEACEFUL)]
            if due and not self._has_orders.is_set():
                await self._stop(self.running[due[0]])
            else:
                await wait_for(self._has_orders, _DRAIN_CHECK_S if is_busy else None)

    async def _ask(self, supervisor: Supervisor, order: ControlRequest) -> bool:
        """Sends the request, and gives whether the daemon is busy. A hang holds up no more urgent order."""
        asking = asyncio.ensure_future(supervisor.ask(order))
        try:
            while not (await asyncio.wait([asking], timeout=_DRAIN_CHECK_S))[0]:
                if self.leaving.get(supervisor.service) is not Manner.PEACEFUL:
                    return False
        finally:
            asking.cancel()
        answer = asking.result()
        return bool(answer and answer.is_busy)

    def _start_wanted(self) -> None:
        missing = [each for each in reversed(self.services) if each in self.wanted - self.running.keys()]
        for service in missing:
            self.running[service] = Supervisor(self._context, service, self._faulted)
        if missing:
            self._notify_waiters()

    async def _stop(self, supervisor: Supervisor) -> None:
        service, stop_timeout_s = supervisor.service, self.stop_timeout_s(supervisor.service)
        # Only jobs are slow to stop. The others still get to tidy users' folders.
        if self._context.is_hurried and service is Service.STARTD:
            supervisor.kill()
        supervisor.stop(fast=self.leaving[service] is Manner.FAST)
        began = monotonic()
        while not supervisor.task.done() and (left_s := began + stop_timeout_s - monotonic()) > 0:
            if self.leaving[service] is Manner.FAST:
                stop_timeout_s = min(stop_timeout_s, monotonic() - began + 2 * STOP_MARGIN_S)
            await asyncio.wait([supervisor.task], timeout=min(left_s, _DRAIN_CHECK_S))
        if not supervisor.task.done():
            self._context.log.warning(
                "The %s did not stop within %.0f s; killing it", service, stop_timeout_s
            )
            supervisor.kill()
            await asyncio.wait([supervisor.task], timeout=STOP_MARGIN_S)
        del self.running[service], self.leaving[service]
        self._draining.discard(service)
        self._notify_waiters()

    def _faulted(self, fault: str) -> bool:
        self._notify_waiters()
        return self._on_fault(fault)

    def _notify_waiters(self) -> None:
        self._state_changed.set()
        self._state_changed = asyncio.Event()


class MetricsHandler:
    """Gathers the metrics of a node's daemons, over their control pipes."""

    def __init__(self, context: Context, daemons: DaemonSet) -> None:
        self._context, self._daemons = context, daemons
        # One question for each at a time, so that none pile up before a daemon that hangs.
        self._asking: dict[Service, asyncio.Task[None]] = {}
        self._answers: dict[Service, list[DaemonFigures]] = {}

    async def report(self, request: ReportFigures, call: Incoming) -> NodeFigures:
        """Gives each daemon's metrics. One that was turned off is left out, as it is not down."""
        running = dict(self._daemons.running)
        for service in running.keys() - self._asking.keys():
            self._asking[service] = self._context.spawn(self._ask(running[service]), f"metrics of {service}")
        if self._asking:
            await asyncio.wait(list(self._asking.values()), timeout=_METRICS_TIMEOUT_S)
        daemons = self._context.metrics.report()
        for service, supervisor in running.items():
            own, *user_processes = self._answers.get(service) or [figures_of(service, {"up": 0})]
            restarts = Figure("restarts", supervisor.restarts)
            daemons += [DaemonFigures(service, [*own.figures, restarts]), *user_processes]
        return NodeFigures(daemons)

    async def _ask(self, supervisor: Supervisor) -> None:
        service = supervisor.service
        overdue = asyncio.get_running_loop().call_later(
            _METRICS_TIMEOUT_S * 0.9, self._answers.pop, service, None
        )
        answer = await supervisor.ask(ControlRequest.REPORT)
        overdue.cancel()
        self._answers[service] = answer.figures if answer else []
        del self._asking[service]
