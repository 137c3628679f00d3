"""A daemon's own process: its account, event loop, signals and limits, and what others can see of it."""

import asyncio
import contextlib
import faulthandler
import os
import resource
import signal
from collections.abc import Iterator
from functools import cache, partial

import uvloop

from ....protocol.identity import Service
from ...core.platform.world import Account, Launch
from ...core.runtime.context import Context
from . import accounts, kernel, user_ipc
from .confinement import confine
from .daemon_process import STACK_SIGNAL
from .mounter import MounterSettings
from .spawning import start_mounter

_OPEN_FILES = 2**17
_NOSUID_NODEV_NOEXEC = kernel.MS_NOSUID | kernel.MS_NODEV | kernel.MS_NOEXEC


def become(account: Account, launch: Launch) -> None:
    if not account.confinement:
        accounts.become(account, partial(_prepare_as_root, account, launch))
        return
    accounts.load_late_imports()
    confine(account.confinement)
    # A job could name the master's terminal as its input, by this process's /proc/self/fd/2.
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)


def _prepare_as_root(account: Account, launch: Launch) -> None:
    namespace = user_ipc.separate() if launch.has_own_ipc else None
    start_mounter(MounterSettings(account.uid, launch.private_folders, namespace))
    if namespace is not None:
        os.close(namespace)


def control_pipe() -> int:
    return 0


def open_file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def allow_stack_dumps() -> None:
    faulthandler.register(STACK_SIGNAL, file=1)


@contextlib.contextmanager
def event_loop(launch: Launch) -> Iterator[asyncio.AbstractEventLoop]:
    limits, on_hangup = resource.getrlimit(resource.RLIMIT_NOFILE), _first_hangup_handler()
    _allow_many_connections(launch)
    try:
        yield uvloop.new_event_loop()
    finally:
        # A master may start itself again.
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        signal.signal(signal.SIGHUP, on_hangup)


def catch_signals(loop: asyncio.AbstractEventLoop, context: Context) -> None:
    # Under nohup it is to outlast its terminal.
    ends_with_terminal = _first_hangup_handler() != signal.SIG_IGN and _has_terminal()
    for number in (signal.SIGTERM, signal.SIGQUIT):
        loop.add_signal_handler(number, context.stop)
    loop.add_signal_handler(signal.SIGINT, context.interrupt)
    loop.add_signal_handler(
        signal.SIGHUP, context.stop if ends_with_terminal else lambda: context.on_hangup()
    )


@cache
def _first_hangup_handler() -> signal.Handlers:
    return signal.SIG_IGN if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else signal.SIG_DFL


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _allow_many_connections(launch: Launch) -> None:
    """Jobs inherit the starter's limit, and programs that use select() depend on the usual one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    launch.usual_open_files = launch.usual_open_files or soft
    wanted = (
        launch.usual_open_files if launch.service is Service.STARTER else max(soft, min(hard, _OPEN_FILES))
    )
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _hide_other_accounts() -> bool:
    """Hides other accounts' processes, and a token in their command lines, from all that this one starts.

    Gives whether it could, which takes root and Linux 5.8. Call it before any thread starts.
    The machine's own /proc stays as it is, and its later mounts, such as users' homes, still arrive here.
    """
    if os.geteuid() != 0:
        return False
    try:
        kernel.call("unshare", kernel.CLONE_NEWNS)
        kernel.mount("", "/", kernel.MS_REC | kernel.MS_SLAVE)
        # By name: older kernels, where the option would change every /proc, know it only by number.
        kernel.mount("proc", "/proc", _NOSUID_NODEV_NOEXEC, "proc", "hidepid=invisible")
    except OSError:
        return False
    return True


def token_warnings(text: str) -> list[str]:
    """The master starts itself again without the token, but it cannot do that for sudo or a shell."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if text and any(text in word for word in parent.cmdline()):
                readers = (
                    "this machine's users, though not to jobs" if _hide_other_accounts() else "users and jobs"
                )
                return [
                    f"The command line of {parent.name()} (pid {parent.pid}) shows the join token to "
                    f"{readers}. Once the node has joined, start it again without the token."
                ]
    return []
