"""Reaching this node's daemons, and saying what is wrong when that fails."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from ...config.home import (
    PREFERRED_FILE,
    ROLES_FILE,
    as_path,
    has_machine_node,
    machine_home,
    node_home_name,
    read_roles,
)
from ...protocol.auth.local_handshake import local_address_name
from ...protocol.errors import Cause, Crowded, PeerError, ProtocolError, Refused, Unreachable
from ...protocol.host import connect_locally
from ...protocol.identity import Role, Service
from ...protocol.wire.command import Command, Reply
from .._errors import ConnectionLostError, NoPoolError, PoolError, RefusedError
from .transport import DEFAULT_TIMEOUT_S, Channel, DaemonSilent, Transport

if TYPE_CHECKING:
    from pathlib import Path

    from ...config import Config

RESTART_TIMEOUT_S = 10.0
RETRY_INTERVAL_S = 0.05
_PROBE_TIMEOUT_S = 1.0
_LONGEST_CROWDED_PAUSE_S = 0.5
_CROWDED_TIMEOUT_FACTOR = 6  # Such a daemon is alive, and gives its callers turns.
_MOST_STARTS = 3
_TRY_AGAIN = "Try again."
_ABSENT = (Cause.UNAVAILABLE, Cause.UNKNOWN)


class LocalNode:
    """This machine's node, through which a client reaches every daemon.

    It holds no connection, so it can be shared among threads and tasks, and outlives a daemon's restart.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None, transport: Transport, schedd: str | None = None
    ) -> None:
        if schedd is not None and not isinstance(schedd, str):
            raise TypeError(f"schedd is a submit node's name, not {type(schedd).__name__}")
        if schedd == "":
            raise ValueError("schedd is a submit node's name; None means the usual one")
        self.home_name = node_home_name(os.environ if home is None else {"PYCONDOR_HOME": os.fspath(home)})
        self.transport = transport
        self.extra_environ: Mapping[str, str] = {}
        self.schedd = schedd
        self.query_timeout_s = DEFAULT_TIMEOUT_S
        self.hides_secrets = False  # Even those that this account may see, as its answers go to others.
        self._reached = ""  # Job ids mean something at one schedd only, so the first that is reached is kept.

    @property
    def home(self) -> Path:
        return as_path(self.home_name)

    @property
    def has_role(self) -> bool:
        """Whether the node belongs to a real pool, and is not a personal one."""
        return os.path.exists(os.path.join(self.home_name, ROLES_FILE))

    @property
    def roles(self) -> list[str]:
        """The node's roles, of which a personal pool has none."""
        remembered = read_roles(self.home_name)
        return remembered.roles if remembered else []

    @property
    def is_user_node(self) -> bool:
        """Whether it joined with a user's token, as a laptop does."""
        return Role.USER in self.roles

    @property
    def schedd_name(self) -> str | None:
        """The submit node that was chosen or has been reached, for another process to use the same."""
        return self._reached or self.schedd

    def with_schedd(self, name: str | None, query_timeout_s: float = DEFAULT_TIMEOUT_S) -> LocalNode:
        """The same node, for questions to that submit node's schedd."""
        other = LocalNode(self.home_name, self.transport, name)
        other.query_timeout_s = query_timeout_s
        return other

    def config(self) -> Config:
        """Reads the node's configuration. It blocks."""
        from ...config import load_config

        return load_config(environ={**os.environ, **self.extra_environ, "PYCONDOR_HOME": self.home_name})

    def is_running(self) -> bool:
        """Whether the node's master is listening."""
        try:
            connect_locally(local_address_name(self.home_name, Service.MASTER), _PROBE_TIMEOUT_S).close()
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass  # Its backlog is full.
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise PoolError(
                    f"this program is out of file descriptors ({error.strerror}). "
                    "Make fewer calls at once, or raise its limit with `ulimit -n`."
                ) from None
            raise PoolError(
                f"the pool in {self.home} cannot be reached ({error.strerror or error}). "
                "If it is another user's, set PYCONDOR_HOME to a folder of your own."
            ) from None
        return True

    async def connect(self, service: Service, outage_s: float = RESTART_TIMEOUT_S) -> Channel:
        """Connects to the daemon of that kind that serves this node, here or through the master.

        `outage_s` is how long another node's schedd, once it has been reached, may be out of reach.
        """
        if service is Service.SCHEDD and (self.schedd or (self.has_role and Role.SUBMIT not in self.roles)):
            return await self._reach_schedd(outage_s)
        if service is Service.NEGOTIATOR and self.has_role and Role.MANAGER not in self.roles:
            return await self.reach(service)
        return await self._connect_here(service)

    async def call(
        self,
        service: Service,
        request: Command[Reply],
        *,
        on_item: Callable[[Any], object] | None = None,
        advice: str = _TRY_AGAIN,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Reply:
        """Connects, makes one call and hangs up. Raises PoolError, as `as_pool_errors` does."""
        with as_pool_errors(service, advice, timeout_s), closing(await self.connect(service)) as channel:
            return await channel.call(request, on_item=on_item, next_timeout_s=lambda: timeout_s)

    async def reach(self, service: Service, name: str = "") -> Channel:
        """Connects to a daemon anywhere in the pool, through the master. With no name, to the only one."""
        from ...protocol.commands.master import Reach

        with ExitStack() as undo:
            channel = undo.enter_context(closing(await self._connect_here(Service.MASTER)))
            await channel.call(Reach(service, name), next_timeout_s=lambda: self.query_timeout_s)
            undo.pop_all()
            return channel

    async def _reach_schedd(self, outage_s: float) -> Channel:
        """Connects to the chosen schedd through the master, which calls it in the user's name."""
        from ...config import knobs
        from ...protocol.commands.master import Reach

        name = self._reached or self.schedd or self.config()[knobs.SCHEDD_HOST]
        deadline = time.monotonic() + outage_s
        while True:
            with ExitStack() as undo, as_pool_errors(Service.SCHEDD, timeout_s=self.query_timeout_s):
                began = time.monotonic()
                channel = undo.enter_context(closing(await self._connect_here(Service.MASTER, outage_s)))
                deadline += time.monotonic() - began  # Waiting for a crowded master is no outage.
                try:
                    reached = await channel.call(
                        Reach(Service.SCHEDD, name), next_timeout_s=lambda: self.query_timeout_s
                    )
                except (Refused, Unreachable) as error:
                    # The master may have been leaving, and a schedd that was there may be restarting.
                    may_pass = not isinstance(error, Refused) or (self._reached and error.cause in _ABSENT)
                    if not may_pass or time.monotonic() > deadline:
                        raise
                else:
                    self._reached = reached.name
                    if reached.is_here:  # Where the kernel vouches for any account, even a system one.
                        return await self._connect_here(Service.SCHEDD)
                    undo.pop_all()
                    return channel
            await self.transport.sleep(RETRY_INTERVAL_S * 4)

    async def _connect_here(self, service: Service, outage_s: float = 0) -> Channel:
        """Connects to a daemon on this machine, and starts a user node's master if there is none.

        It waits a while, and at least `outage_s`, for a daemon that is starting or has too many callers.
        """
        began = time.monotonic()
        timeout_s = max(RESTART_TIMEOUT_S, outage_s)
        pause_s = RETRY_INTERVAL_S
        starts = 0
        while True:
            try:
                return await self.transport.connect(self.home_name, service)
            except Unreachable as error:
                if not self.is_running():
                    starts += 1
                    if not self.is_user_node or starts > _MOST_STARTS:
                        raise self._no_pool() from None
                    from .autostart import start_master

                    await start_master(self)
                elif time.monotonic() > began + timeout_s:
                    raise self._no_daemon(service, error) from None
                elif isinstance(error, Crowded):  # Callers that all try again at once would keep it so.
                    pause_s = min(2 * pause_s, _LONGEST_CROWDED_PAUSE_S)
                    timeout_s = max(timeout_s, _CROWDED_TIMEOUT_FACTOR * RESTART_TIMEOUT_S)
            except PeerError as error:
                raise RefusedError(f"the {service} in {self.home} refused the connection: {error}") from None
            await self.transport.sleep(pause_s)

    def _no_pool(self) -> NoPoolError:
        from ...config.host import IS_WINDOWS, may_write

        if self.has_role and not may_write(self.home):
            return NoPoolError(
                f"this machine's pycondor-master, in {self.home}, is not running. "
                "Ask its administrator to start it."
            )
        if IS_WINDOWS and self.has_role and self.home == machine_home(os.environ):
            return NoPoolError(
                f"this machine's service, in {self.home}, is not running. Start it with "
                "`sc.exe start pycondor` or, if it was removed, with `pycondor service install`."
            )
        if not self.has_role and (self.home / PREFERRED_FILE).exists() and has_machine_node(os.environ):
            return NoPoolError(
                f"your personal pool, in {self.home}, is not running. Start it with `pycondor-master`. "
                f"To use this machine's pool from now on, delete {self.home / PREFERRED_FILE}."
            )
        alternative = "" if self.has_role else ", or use `pycondor run FILE`, which starts a temporary one"
        return NoPoolError(
            f"no pool is running in {self.home}. Start one with `pycondor-master`{alternative}. "
            "For a pool in another folder, set PYCONDOR_HOME."
        )

    def _no_daemon(self, service: Service, error: Unreachable) -> PoolError:
        if isinstance(error, Crowded):
            return PoolError(f"{error}. Try again later, or start pycondor-master with a higher limit.")
        role = (
            " Only a node with the submit role has one."
            if service is Service.SCHEDD and self.has_role
            else ""
        )
        return PoolError(
            f"the master in {self.home} is running, but {error}.{role} "
            "If it was turned off, `pycondor on` starts it. "
            "The master's log says why: `pycondor config-val LOG` names its folder."
        )


@contextmanager
def as_pool_errors(
    service: Service, advice: str = _TRY_AGAIN, timeout_s: float = DEFAULT_TIMEOUT_S
) -> Iterator[None]:
    """Turns the protocol's errors into the API's. `advice` is for when the outcome is unknown."""
    try:
        yield
    except Refused as error:
        raise RefusedError(str(error)) from None
    except ProtocolError as error:
        raise PoolError(
            f"the {service} was not understood ({error}). Restart the pool if pycondor was upgraded."
        ) from None
    except Unreachable:
        raise ConnectionLostError(
            f"the connection to the {service} ended before its answer. {advice}"
        ) from None
    except DaemonSilent:
        raise ConnectionLostError(f"the {service} was silent for {timeout_s:g} s. {advice}") from None
