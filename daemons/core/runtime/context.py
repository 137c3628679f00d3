"""The life of one daemon: what all its parts share, its tasks, and how it ends."""

import asyncio
import errno
import logging
from collections.abc import Callable, Coroutine, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ....config import Config, ConfigError
from ....protocol.commands.users import UserEntry, ids_of
from ....protocol.identity import Peer, Role, Service
from ....protocol.rpc.endpoint import Endpoint
from ..platform.control_pipe import ControlReply, ControlRequest
from ..platform.world import Launch, World
from .metrics import Metrics

_WITH_JOBS = (Service.STARTD, Service.SCHEDD)


class CannotRun(Exception):
    """The daemon cannot go on, for a cause outside the program. The message tells how to mend it."""


class Context:
    """What all the parts of one daemon share: its world, log, configuration, connections and tasks."""

    def __init__(self, launch: Launch, world: World, log: logging.Logger, load: Callable[[], Config]) -> None:
        self.launch, self.world, self.log = launch, world, log
        self.home = Path(launch.home)
        self.endpoint = Endpoint(world.network, world.random, log, launch.interface)
        self.metrics = Metrics(launch.service, world, self.endpoint.count_connections)
        self.stopping = asyncio.Event()
        self.is_hurried = False  # The parent is dead, so nothing gets any grace.
        self.no_grace = asyncio.Event()  # Jobs get none, but the daemon still shuts down in order.
        self.restarts = False  # The process begins again once it has stopped.
        self.is_draining = launch.is_draining  # Jobs run on, and no more start.
        self.error_status = ""  # Why no more can start for now, although they are wanted.
        # The schedd and the startd replace these two in their `run` (daemon.py), once they know their jobs.
        self.has_jobs: Callable[[], bool] = lambda: True
        self.restart_impact: Callable[[], ControlReply] = ControlReply  # What a restart would cost.
        self.on_draining: list[Callable[[], object]] = []  # When it begins, or is called off.
        self.on_reconfig: list[Callable[[], object]] = []  # These may raise ConfigError.
        self.on_hangup: Callable[[], None] = self.stop
        self.disabled_users = DisabledUsers()
        # Each gives why that caller may do nothing but read, or None.
        self.access_checks: list[Callable[[Peer], str | None]] = [self.disabled_users.objection]
        self.load_config = load
        self._readings: list[Config] = []  # The first and the latest.
        self._reconfigured = asyncio.Event()
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._failure: BaseException | None = None
        self._over = asyncio.Event()

    @property
    def is_shared(self) -> bool:
        """Whether the node serves several users, each under an account of their own."""
        return self.world.is_privileged and not self.launch.is_personal

    @property
    def starts_jobs(self) -> bool:
        return not (self.is_draining or self.error_status or self.stopping.is_set())

    @cached_property
    def config(self) -> Config:
        """The configuration in force.

        Shadows and starters never read it: their parent gives what they need.
        """
        self._readings = [self.load_config()] * 2
        return self._readings[0]

    def reconfigure(self) -> ControlReply:
        """Reads the configuration again, and puts all of it in force or none. Raises ConfigError."""
        from ....config.changes import Reread, changed_settings

        before = self.config
        fresh = self.load_config()
        first, latest = self._readings
        fresh.check()
        self.config = reread = Reread(first, fresh, self.launch.service)
        try:
            for callback in self.on_reconfig:
                callback()
        except ConfigError:
            self.config = before
            for callback in self.on_reconfig:
                callback()
            raise
        self._readings = [first, fresh]
        self._reconfigured.set()
        self._reconfigured = asyncio.Event()
        self.log.info("Read the configuration again")
        waiting = [name for name in changed_settings(first, fresh) if reread.keeps(name)]
        return ControlReply(changed=changed_settings(latest, fresh), waiting=waiting)

    def handle_control(self, request: ControlRequest) -> ControlReply:
        """Carries out a request from the daemon's parent."""
        match request:
            case ControlRequest.STOP:
                self.stop()
            case ControlRequest.STOP_FAST:
                self.no_grace.set()
                self.stop()
            case ControlRequest.DRAIN | ControlRequest.RESUME | ControlRequest.PING:
                if request is not ControlRequest.PING:
                    self.set_draining(request is ControlRequest.DRAIN)
                return ControlReply(is_busy=self.launch.service in _WITH_JOBS and self.has_jobs())
            case ControlRequest.RESTART_IMPACT:
                return self.restart_impact()
            case ControlRequest.REPORT:
                return ControlReply(figures=self.metrics.report())
            case ControlRequest.RECONFIGURE:
                try:
                    return self.reconfigure()
                except (ConfigError, CannotRun) as error:
                    self.log.warning("Keeping the configuration as it was: %s", error)
                    return ControlReply(error=str(error))
        return ControlReply()

    async def pause(self, interval_s: float) -> None:
        """Sleeps for a configured time, or until that may have been changed."""
        await wait_for(self._reconfigured, interval_s)

    def set_draining(self, is_draining: bool) -> None:
        if is_draining != self.is_draining:
            self.is_draining = is_draining
            for callback in self.on_draining:
                callback()

    def set_error_status(self, error_status: str) -> None:
        """Says why no job can start for now, or with an empty text that they can again."""
        self.error_status = error_status
        for callback in self.on_draining:
            callback()

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """Runs a task for as long as the daemon lives. If it fails, the daemon ends and is restarted."""
        task = asyncio.create_task(work, name=name)
        self._tasks[task] = None
        task.add_done_callback(self._task_ended)
        return task

    def stop(self, *, hurried: bool = False) -> None:
        """Asks the daemon to shut down. It is `hurried` if its parent has died."""
        self.is_hurried |= hurried
        if hurried and self.stopping.is_set():  # Jobs may have been given minutes to save.
            self.no_grace.set()
        self.restarts = False
        self.stopping.set()

    def interrupt(self) -> None:
        """Handles Ctrl-C: the first stops the daemon, and a second takes away the jobs' grace."""
        if self.stopping.is_set():
            self.no_grace.set()
        self.stop()

    async def run(self, make: "Callable[[Context], Daemon]") -> BaseException | None:
        """Makes the daemon and runs it. Gives what ended it, or None if it was asked to stop."""
        self.spawn(self._run_daemon(make), "main").add_done_callback(lambda _: self._over.set())
        await self._over.wait()
        for task in self._tasks:
            task.cancel()
        self.endpoint.close()
        if self._tasks:
            await asyncio.wait(list(self._tasks), timeout=2)
        if isinstance(error := self._failure, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            place = error.filename or f"in {self.home}"
            self._failure = CannotRun(f"Cannot write {place}: {error.strerror}. Free some space there.")
        elif isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            self._failure = CannotRun(
                f"Out of file descriptors: {error.strerror}. Raise the limit on open files (`ulimit -Hn`)."
            )
        if isinstance(self._failure, CannotRun | ConfigError):
            self.log.error("%s", self._failure)
        elif self._failure:
            self.log.error("Ending because of a bug", exc_info=self._failure)
        else:
            self.log.info("Stopped")
        return self._failure

    async def _run_daemon(self, make: "Callable[[Context], Daemon]") -> None:
        await make(self).run()

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (failure := task.exception()):
            self._failure = self._failure or failure
            self._over.set()


class Daemon(Protocol):
    async def run(self) -> None:
        """Serves until the context is stopping, then shuts down and returns."""


async def wait_for(event: asyncio.Event, timeout_s: float | None) -> bool:
    """Waits for an event, for at most `timeout_s`. Gives whether it is set."""
    if event.is_set():
        return True
    try:
        async with asyncio.timeout(timeout_s):
            return await event.wait()
    except TimeoutError:
        return event.is_set()


def monotonic() -> float:
    """Gives the event loop's time, which never jumps and which the simulator controls."""
    return asyncio.get_running_loop().time()


class Backoff:
    """Delays between tries, which double up to a ceiling."""

    def __init__(self, first_s: float, ceiling_s: float) -> None:
        self._first_s = self._next_s = first_s
        self._ceiling_s = ceiling_s

    def next_s(self) -> float:
        delay_s = min(self._next_s, self._ceiling_s)
        self._next_s = delay_s * 2
        return delay_s

    def reset(self) -> None:
        self._next_s = self._first_s


class DisabledUsers:
    """Who is disabled, as far as this daemon has heard."""

    def __init__(self) -> None:
        self.entries: dict[str, UserEntry] = {}  # Also of those who have been enabled again.
        self.on_change: list[Callable[[], None]] = []

    def replace(self, entries: Iterable[UserEntry]) -> None:
        latest = {entry.id: entry for entry in entries}
        if latest != self.entries:
            self.entries = latest
            for callback in self.on_change:
                callback()

    def why(self, user: str) -> str | None:
        """Gives why that `name@domain` is disabled, or None if it is not."""
        for entry in map(self.entries.get, ids_of(user)):
            if entry and entry.is_disabled:
                return f"{user} was disabled by {entry.by}" + (f": {entry.reason}" if entry.reason else "")
        return None

    def objection(self, peer: Peer) -> str | None:
        """Gives why a caller may only read, or None. It is one of `Context.access_checks`."""
        is_person = not peer.roles.isdisjoint((Role.USER, Role.GUEST))
        return self.why(peer.user) if self.entries and is_person else None
