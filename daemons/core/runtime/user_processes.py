"""Shadows and starters: one process for each user, launched on demand and spoken to over a private link."""

import asyncio
import contextlib
import dataclasses
import hmac
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ....config import knobs
from ....protocol.auth.tokens import SECRET_BYTES
from ....protocol.commands.attempts import RegisterHelper
from ....protocol.errors import Cause, PeerError, Refused, Unreachable
from ....protocol.identity import Service
from ....protocol.rpc.connection import Connection, Incoming
from ....protocol.rpc.dispatch import Dispatcher
from ....protocol.util.private_folders import ensure_private_folder
from ....protocol.wire.command import Done, Ping
from ..platform.world import Account, DaemonProcess, Folders, Launch, LogSettings
from .context import CannotRun, Context, wait_for
from .logs import log_path
from .metrics import UserProcessMetrics
from .watchdog import until_hung

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 3.0
IDLE_EXIT_S = 300.0


@dataclass(eq=False)
class UserProcess:
    """One user's shadow or starter, as its parent sees it."""

    launch: Launch
    process: DaemonProcess
    connection: Connection | None = None
    port: int = 0
    was_used: bool = True
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # Registered, or gone.
    gone: asyncio.Event = field(default_factory=asyncio.Event)  # With all that it had started.

    @property
    def link(self) -> Connection:
        assert self.connection
        return self.connection


class UserProcesses:
    """A daemon's shadows, or its starters. It launches them on demand, and stops idle or hung ones."""

    def __init__(
        self,
        context: Context,
        service: Service,
        is_busy: Callable[[str], bool],
        account_for: Callable[[str], Account | None],
    ) -> None:
        self._context, self._service = context, service
        self._is_busy, self._account_for = is_busy, account_for
        self._children: dict[str, UserProcess] = {}
        self._is_stopped = False
        self._seed = context.world.random.randbytes(SECRET_BYTES)
        self._metrics = UserProcessMetrics(
            service, context.world, lambda: [each.process.pid for each in self._children.values()]
        )
        context.metrics.children.append(self._metrics)
        context.spawn(self._retire_idle(), f"retire idle {service}s")

    async def get(self, account: str) -> UserProcess:
        """Gives an account's process once it has registered, launching one if need be. Raises Unreachable."""
        while (dying := self._children.get(account)) and dying.connection and dying.connection.error:
            await dying.gone.wait()
        if self._is_stopped:
            raise Unreachable("this daemon is stopping")
        child = self._children.get(account) or self._launch(account)
        child.was_used = True
        await child.settled.wait()
        if not child.connection:
            raise Unreachable(f"the {self._service} did not start; see {log_path(child.launch)}")
        return child

    def registered(self) -> list[UserProcess]:
        return [child for child in self._children.values() if child.connection and not child.link.error]

    def dismiss_if_renumbered(self, owner: str) -> None:
        """Stops an owner's process if it has the user id of a deleted account whose name has been reused."""
        child = self._children.get(owner)
        if child and (run_as := child.launch.run_as) and run_as.is_ordinary and not run_as.sid:
            account = self._context.world.find_account(owner)
            if account and account.uid != run_as.uid:
                self._dismiss(child)

    async def stop(self) -> None:
        """Stops all the processes, and waits until they are gone."""
        self._is_stopped = True
        children = list(self._children.values())
        for child in children:
            self._dismiss(child)
        for child in children:
            await child.gone.wait()

    def _launch(self, account: str) -> UserProcess:
        context = self._context
        secret = context.world.random.randbytes(SECRET_BYTES)
        launch = dataclasses.replace(
            context.launch,
            service=self._service,
            parent=context.launch.service,
            account=account,
            secret=secret,
            lasting_secret=hmac.digest(self._seed, ascii(account).encode(), "sha256"),
        )
        try:
            if run_as := self._account_for(account):
                launch.run_as = run_as
                launch.log = _own_log(context.world.folders, launch.log, run_as)
                launch.has_own_ipc = self._service is Service.STARTER and _wants_own_ipc(context, run_as)
            child = self._children[account] = UserProcess(launch, context.world.launch(launch))
        except (OSError, CannotRun) as error:
            raise Unreachable(f"the {self._service} could not be started: {error}") from None
        context.log.info("Started a %s for %s (pid %d)", self._service, account, child.process.pid)
        context.spawn(self._watch(child), f"{self._service} of {account}")
        return child

    def register(self, request: RegisterHelper, call: Incoming) -> bool:
        """Takes the call's connection as the link to the process that has that secret.

        Gives whether one does.
        """
        for child in self._children.values():
            if not child.settled.is_set() and hmac.compare_digest(child.launch.secret, request.secret):
                child.connection, child.port = call.connection, request.port
                child.connection.is_essential = True
                child.connection.on_close(partial(self._dismiss, child))
                child.settled.set()
                return True
        return False

    async def _watch(self, child: UserProcess) -> None:
        """Waits for a process to end, and then kills whatever it has left behind."""
        account, log = child.launch.account, self._context.log
        overdue = asyncio.get_running_loop().call_later(
            _START_TIMEOUT_S, lambda: None if child.connection else child.process.kill()
        )
        watch = self._context.spawn(self._kill_if_hung(child), f"watch the {self._service} of {account}")
        ending = await child.process.wait()
        overdue.cancel()
        watch.cancel()
        if child.connection:
            child.connection.close()
        orphans = await self._context.world.end_orphans()
        if ending.code != 0:
            self._metrics.failures += 1
            log.warning(
                "The %s for %s %s; ended %d processes that it left", self._service, account, ending, orphans
            )
        del self._children[account]
        child.settled.set()
        child.gone.set()

    async def _kill_if_hung(self, child: UserProcess) -> None:
        async def ping() -> None:
            if child.connection:  # Until then its start has a limit of its own.
                with contextlib.suppress(PeerError):  # A refusal is an answer too.
                    await child.link.call(Ping(), timeout_s=None)

        silent_s = await until_hung(self._context, child.process, ping)
        self._context.log.warning(
            "The %s for %s (pid %d) has not answered for %.0f s (NOT_RESPONDING_TIMEOUT); killing it",
            self._service,
            child.launch.account,
            child.process.pid,
            silent_s,
        )
        child.process.kill()

    def _dismiss(self, child: UserProcess) -> None:
        """Asks a process to stop, and kills it if it has not done so shortly."""
        if child.connection and not child.connection.error:
            child.connection.close()  # Which comes back here.
            return
        child.process.stop()
        asyncio.get_running_loop().call_later(_STOP_TIMEOUT_S, child.process.kill)

    async def _retire_idle(self) -> None:
        while not await wait_for(self._context.stopping, IDLE_EXIT_S):
            for account, child in self._children.items():
                is_busy = self._is_busy(account)
                if not child.was_used and not is_busy:
                    self._context.log.info("Stopping the idle %s for %s", self._service, account)
                    self._dismiss(child)
                child.was_used = is_busy


def _wants_own_ipc(context: Context, account: Account) -> bool:
    """Whether a starter needs an IPC namespace. A confined one has one anyway, and a `sid` means Windows."""
    return not (account.confinement or account.sid) and context.config[knobs.MOUNT_PRIVATE_DEV_SHM]


def log_folder(log: LogSettings, account: str) -> Path:
    return Path(log.folder, "users", account)


def _own_log(folders: Folders, log: LogSettings, account: Account) -> LogSettings:
    """Makes a log folder that the account owns, so that it can rotate the log and root never opens that."""
    folder = log_folder(log, account.name)
    if account.confinement:
        ensure_private_folder(folder, parents=True)
    else:
        folders.make_room_for_users(folder.parent, "LOG")
        _move_previous_owners_folder(folder, account)
        folders.private_folder(folder, account)
    return dataclasses.replace(log, folder=str(folder))


def _move_previous_owners_folder(folder: Path, account: Account) -> None:
    """Moves aside the folder of an earlier account of this name, which would be in the way for ever.

    Windows gives every folder the user id 0.
    """
    with contextlib.suppress(FileNotFoundError):
        found = folder.lstat()
        if found.st_uid not in (0, account.uid):
            folder.rename(folder.with_name(f"{folder.name}.{found.st_uid}.{found.st_ino}"))


def serve_registrations(dispatcher: Dispatcher, *kinds: UserProcesses) -> None:
    """Serves RegisterHelper for a daemon's shadows or starters."""

    async def register(request: RegisterHelper, call: Incoming) -> Done:
        if not any(children.register(request, call) for children in kinds):
            raise Refused(Cause.DENIED, f"{call.peer} is not a shadow or starter that was launched here")
        return Done()

    dispatcher.add(RegisterHelper, register)


async def report_to_parent(context: Context, dispatcher: Dispatcher, port: int = 0) -> Connection | None:
    """Connects a shadow or starter to its parent, whose commands it then serves.

    The process stops when that link ends. Gives None if it is stopping already.
    """
    parent = context.launch.parent
    try:
        connection = await context.endpoint.connect_local(context.home, parent)
        connection.dispatch = dispatcher
        connection.most_calls = math.inf  # A schedd has a call in flight for each running job.
        connection.on_close(context.stop)
        await connection.call(RegisterHelper(context.launch.secret, port))
        return connection
    except Unreachable as error:  # The parent may have just died, which is no fault of this process's.
        context.log.info("Cannot report to the %s: %s", parent, error)
        context.stop()
    except PeerError as error:
        if not context.stopping.is_set():
            raise CannotRun(f"Cannot report to the {parent}: {error}") from None
    return None
