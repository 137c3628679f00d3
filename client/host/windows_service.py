"""Installing and removing the Windows service. Each operation gives lines to show as it goes."""

import contextlib
import ctypes
import importlib.util
import os
import site
import subprocess
import sys
import time
import winreg
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pywintypes
import win32api
import win32net
import win32profile
import win32security
import win32service

from ...config import ConfigError, knobs, load_config
from ...config.home import machine_home, node_home, read_roles
from ...protocol.auth.join_token import JoinToken, read_join_token
from ...protocol.auth.local_handshake import local_address
from ...protocol.host import connect_locally, make_private, python_command
from ...protocol.host import windows_access as access
from ...protocol.host import windows_service as service
from ...protocol.host.windows import as_os_errors
from ...protocol.identity import Service
from .._errors import PoolError
from .._pool import Pool
from . import ServiceOptions

_PACKAGES = (
    *("pycondor.classad", "pycondor.config", "pycondor.protocol", "pycondor.daemons"),
    *("cryptography", "msgpack", "psutil", "regex", "webencodings", "win32api"),
)
_RESTART_DELAYS_MS, _FAILURES_FORGOTTEN_S = (10_000, 60_000), 3600
_START_TIMEOUT_S, _POLL_S = 45.0, 0.2
_NODE_FILE = "keys/node.json"
_POWER_KEY = r"SYSTEM\CurrentControlSet\Control\Session Manager\Power"
_scm: Any = win32service
_net: Any = win32net


def install(options: ServiceOptions) -> Iterator[str]:
    check_elevation()
    token = None if options.join is None else _read_token(options.join)
    home = (
        node_home(os.environ)
        if os.environ.get("PYCONDOR_HOME")
        else service.installed_home() or machine_home(os.environ)
    )
    _check_programs()
    if not (token or options.roles or read_roles(home)):
        raise PoolError("a service needs a pool. Add --join, or --role manager,submit to found one.")
    try:
        service.guard_home(home)
    except PermissionError as error:
        raise PoolError(
            f"{error.filename} is not used: {error.strerror}. Move that away, and install again."
        ) from None
    config = load_config("MASTER", {"PYCONDOR_HOME": str(home)})
    config.check()
    if former := service.installed_command():
        yield "Stopping the service that is installed; its jobs get time to save."
        _stop()
    if _master_answers(home):
        raise PoolError(f"a master is already running on {home}. Stop it with Ctrl-C in its window.")
    log = home / service.LOG_FILE
    earlier_bytes = log.stat().st_size if log.exists() else 0
    try:
        (home / service.TOKEN_FILE).unlink(missing_ok=True)
        if token:
            (home / service.TOKEN_FILE).write_text(token.text(), "ascii")
            make_private(home / service.TOKEN_FILE)
        _register(home, options, replaces=bool(former))
        is_running = _start(home)
    except (OSError, PoolError) as error:
        (home / service.TOKEN_FILE).unlink(missing_ok=True)
        said = log.read_bytes()[earlier_bytes:].decode(errors="replace") if log.exists() else ""
        cause = said.partition("ERROR: ")[2].strip() or f"{error}. See {log}, and the Application event log."
        with contextlib.suppress(OSError):
            _put_back(former)
        outcome = "has its earlier options again" if former else "is not installed"
        raise PoolError(f"the service could not start, and {outcome}: {cause}") from None
    roles = remembered.roles if (remembered := read_roles(home)) else options.roles
    _close_firewall()
    if "manager" in roles:
        yield _open_firewall([config[knobs.COLLECTOR_PORT], config[knobs.CCB_PORT]])
    if is_running:
        yield f"The service is running ({', '.join(roles)}), and starts with Windows. Its home is {home}."
    else:
        yield f"The service is installed, and is still trying to {'join' if token else 'start'}. See {log}."
    if "execute" in roles and _has_fast_startup():
        yield "Note: with Fast Startup, `Shut down` takes no checkpoints. `powercfg /h off` turns it off."


def take_over(*, evicts: bool) -> Iterator[str]:
    """Registers this Python as the service's. Its master notices that, as it does any other upgrade."""
    home, former, own = service.installed_home(), service.installed_command(), sys.executable
    assert home
    if is_new := interpreter() != Path(own):
        _check_programs()
        load_config("MASTER", {"PYCONDOR_HOME": str(home)}).check()
        _set_command(former.replace(service.interpreter_in(former), own, 1))
    if _is_stopped():
        try:
            _start(home)
        except (OSError, PoolError) as error:
            with contextlib.suppress(OSError):
                _put_back(former)
            raise PoolError(f"the service could not start: {error}. See {home / service.LOG_FILE}.") from None
        yield "The service has been started."
    elif evicts and not _has_our_master():
        yield _restart(home)
    elif is_new:
        yield "The node moves to this version by itself. `pycondor status -master` shows what it waits for."


def interpreter() -> Path:
    """With which the service starts next."""
    return Path(service.interpreter_in(service.installed_command()))


def has_joined() -> bool:
    return bool((home := service.installed_home()) and read_roles(home) and (home / _NODE_FILE).exists())


def turn_off_fast_startup() -> None:
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, _POWER_KEY) as key:
        winreg.SetValueEx(key, "HiberbootEnabled", 0, winreg.REG_DWORD, 0)


def _restart(home: Path) -> str:
    try:
        error = Pool(home).control("restart")[0].error
    except PoolError as failure:
        error = str(failure)
    return f"Warning: the node has not moved yet: {error}" if error else "The node has moved to this version."


def running_programs() -> dict[int, Path]:
    """Of the other processes, by their ids."""
    programs = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(psutil.Error, OSError):  # One that is just ending may give either.
            programs[pid] = Path(psutil.Process(pid).exe())
    return programs


def _has_our_master() -> bool:
    """The service's own process stays as it was until it is next started."""
    with service.opened() as handle, contextlib.suppress(psutil.Error):
        keeper, programs = psutil.Process(_scm.QueryServiceStatusEx(handle)["ProcessId"]), running_programs()
        return any(programs.get(each.pid) == Path(sys.executable) for each in keeper.children())
    return False


def _is_stopped() -> bool:
    with service.opened() as handle:
        return bool(_scm.QueryServiceStatus(handle)[1] == win32service.SERVICE_STOPPED)


def remove() -> Iterator[str]:
    check_elevation()
    if not service.installed_command():
        yield "The service is not installed."
        return
    home = service.installed_home()
    yield "Stopping the service; its jobs get time to save."
    _unregister()
    _close_firewall()
    if home:
        (home / service.TOKEN_FILE).unlink(missing_ok=True)
    if home and any(home.glob("spool/*/*/*")):
        yield f"The {service.ACCOUNT_PREFIX}* accounts are kept, because they own spooled files."
    else:
        yield from _delete_accounts()
    yield f"The service is removed. {home or 'Its home'} is kept, with the node's keys and queue."


def check_elevation() -> None:
    if not ctypes.windll.shell32.IsUserAnAdmin():
        raise PoolError("only an administrator can do that. Open the terminal with `Run as administrator`.")


def _read_token(value: str) -> JoinToken:
    try:
        return read_join_token(value)
    except ConfigError as error:
        raise PoolError(str(error)) from None


def _check_programs() -> None:
    """SYSTEM runs them, and so do the jobs' accounts."""
    origins = [spec.origin for spec in map(importlib.util.find_spec, _PACKAGES) if spec and spec.origin]
    files = [python_command(service.MODULE)[0][0], sys.executable, os.__file__, *origins]
    folders = [sys.base_prefix, *site.getsitepackages(), *map(os.path.dirname, files)]
    for path in (Path(name) for name in dict.fromkeys((*folders, *files)) if os.path.exists(name)):
        fault = ""
        if path.resolve().drive.startswith("\\\\"):
            fault = f"{path} is on the network"
        elif way := access.way_to_change(path):
            fault = f"{way}, and so could run anything as SYSTEM"
        elif not access.all_may_read(path):
            fault = f"the jobs' accounts could not read {path}"
        if fault:
            raise PoolError(
                f"this Python cannot run a service: {fault}. Install Python for all users, and pycondor "
                "as an administrator, both under Program Files, or use deploy/windows/bundle.py."
            )


def _register(home: Path, options: ServiceOptions, *, replaces: bool) -> None:
    words = ["--home", str(home), *["--keep-awake"] * options.keeps_awake]
    words += ["--role", ",".join(options.roles)] if options.roles else []
    words += ["--accept-config"] * options.accepts_config
    words += ["--policy", options.policy] if options.policy else []
    line = service.command_line(words)
    kind = (
        win32service.SERVICE_WIN32_OWN_PROCESS,
        win32service.SERVICE_AUTO_START,
        win32service.SERVICE_ERROR_NORMAL,
    )
    if not replaces:
        with (
            as_os_errors(),
            contextlib.closing(_scm.OpenSCManager(None, None, _scm.SC_MANAGER_ALL_ACCESS)) as manager,
        ):
            rights = win32service.SERVICE_QUERY_STATUS
            _scm.CreateService(
                manager, service.NAME, service.NAME, rights, *kind, line, None, 0, None, None, None
            ).Close()
    restarts = [(win32service.SC_ACTION_RESTART, delay_ms) for delay_ms in _RESTART_DELAYS_MS]
    on_failure = {"ResetPeriod": _FAILURES_FORGOTTEN_S, "RebootMsg": "", "Command": "", "Actions": restarts}
    with service.opened() as handle:
        _scm.ChangeServiceConfig(handle, *kind, line, None, 0, None, "LocalSystem", "", None)
        _scm.ChangeServiceConfig2(
            handle, _scm.SERVICE_CONFIG_DESCRIPTION, "Runs this PC's node of a batch pool."
        )
        _scm.ChangeServiceConfig2(handle, _scm.SERVICE_CONFIG_FAILURE_ACTIONS, on_failure)
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, service.KEY, 0, winreg.KEY_SET_VALUE) as key:
        winreg.SetValueEx(key, service.HOME_VALUE, 0, winreg.REG_SZ, str(home))
        winreg.SetValueEx(key, "Environment", 0, winreg.REG_MULTI_SZ, [f"PYCONDOR_HOME={home}"])


def _start(home: Path) -> bool:
    """Gives whether its master answered in time."""
    deadline = time.monotonic() + _START_TIMEOUT_S
    with service.opened() as handle:
        _scm.StartService(handle, None)
        while time.monotonic() < deadline:
            if _scm.QueryServiceStatus(handle)[1] == win32service.SERVICE_STOPPED:
                raise PoolError("it ended at once")
            if _master_answers(home):
                return True
            time.sleep(_POLL_S)
    return False


def _master_answers(home: Path) -> bool:
    with contextlib.suppress(OSError), connect_locally(local_address(home, Service.MASTER), 1):
        return True
    return False


def _stop() -> None:
    """The master's own time-outs end the wait."""
    with service.opened() as handle:
        while (state := _scm.QueryServiceStatus(handle)[1]) != win32service.SERVICE_STOPPED:
            if state == win32service.SERVICE_RUNNING:
                with contextlib.suppress(pywintypes.error):  # It has just begun to stop.
                    _scm.ControlService(handle, win32service.SERVICE_CONTROL_STOP)
            time.sleep(_POLL_S)


def _unregister() -> None:
    _stop()
    with service.opened() as handle:
        _scm.DeleteService(handle)


def _put_back(command: str) -> None:
    if not command:
        _unregister()
        return
    _set_command(command)
    with service.opened() as handle:
        _scm.StartService(handle, None)


def _set_command(command: str) -> None:
    with service.opened() as handle:
        _scm.ChangeServiceConfig(
            handle, *[_scm.SERVICE_NO_CHANGE] * 3, command, None, 0, None, None, None, None
        )


def _netsh(*words: str) -> bool:
    program = os.path.join(win32api.GetSystemDirectory(), "netsh.exe")
    command = [program, "advfirewall", "firewall", *words]
    return not subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode


def _open_firewall(ports: list[int]) -> str:
    """Other nodes need no rule: whoever cannot call them asks the manager's broker."""
    if not all(ports):
        return "Warning: a port of 0 differs at each start, so no firewall rule is made."
    listed = ",".join(map(str, ports))
    if _netsh(
        "add", "rule", f"name={service.NAME}", "dir=in", "action=allow", "protocol=TCP", f"localport={listed}"
    ):
        return f"Windows Firewall now accepts TCP ports {listed}."
    return f"Warning: no firewall rule could be made. Have this PC's firewall accept TCP ports {listed}."


def _close_firewall() -> None:
    _netsh("delete", "rule", f"name={service.NAME}")


def _delete_accounts() -> Iterator[str]:
    with as_os_errors():
        names = [each["name"] for each in _net.NetUserEnum(None, 0)[0]]
    for name in names:
        if name.startswith(service.ACCOUNT_PREFIX) and name.removeprefix(service.ACCOUNT_PREFIX).isdecimal():
            try:
                _delete_account(name)
            except pywintypes.error as error:
                yield f"Warning: the account {name} could not be deleted: {error.strerror}"


def _delete_account(name: str) -> None:
    sid = _net.NetUserGetInfo(None, name, 4)["user_sid"]
    with contextlib.suppress(pywintypes.error):  # It may never have logged on.
        win32profile.DeleteProfile(win32security.ConvertSidToStringSid(sid))
    with contextlib.suppress(pywintypes.error):
        security: Any = win32security
        security.LsaRemoveAccountRights(
            security.LsaOpenPolicy(None, security.POLICY_ALL_ACCESS), sid, True, []
        )
    _net.NetUserDel(None, name)
    hidden = winreg.HKEY_LOCAL_MACHINE, service.HIDDEN_ACCOUNTS_KEY
    with contextlib.suppress(FileNotFoundError), winreg.OpenKey(*hidden, 0, winreg.KEY_SET_VALUE) as key:
        winreg.DeleteValue(key, name)


def _has_fast_startup() -> bool:
    with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _POWER_KEY) as key:
        can_hibernate = ctypes.windll.powrprof.IsPwrHibernateAllowed() & 0xFF
        return bool(winreg.QueryValueEx(key, "HiberbootEnabled")[0] and can_hibernate)
    return False
