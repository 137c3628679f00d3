"""The `pycondor-master` command."""

import argparse
import asyncio
import contextlib
import logging
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from ...config import Config, ConfigError, load_config
from ...config.errors import suggestion
from ...config.home import PREFERRED_FILE, ROLES_FILE, has_machine_node, machine_home, node_home, own_home
from ...config.host import FACTS
from ...config.owner_policy import POLICIES, POLICY_FILE, policy_text, read_policy
from ...config.version import VERSION
from ...protocol.auth.join_token import JoinToken
from ...protocol.auth.local_handshake import local_address
from ...protocol.formats.home_locks import AlreadyRunning
from ...protocol.formats.temporary_homes import remove_if_abandoned
from ...protocol.identity import Role, Service
from ...protocol.net.addresses import Interface
from ...protocol.util.files import write_whole
from ...protocol.util.private_folders import ensure_private_folder
from ..core.platform.world import Launch
from ..core.runtime.context import CannotRun, Context
from ..core.runtime.logs import open_log
from ..host.entry import run_daemon
from ..host.hardware import board_id, installation_id
from ..host.system import HostWorld, advice, restarting
from .central import state
from .daemon import Master, log_settings, master_launch
from .gateway import take_lock
from .membership.join import TIMEOUT_S, TOKEN_VARIABLE, Joiner, read_token
from .membership.reimage_detection import MachineId
from .membership.roles import NODE_ROLES, host_name, node_roles, settle_roles
from .network import NetworkWait, why_to_wait
from .systemd import UNIT_TIMEOUT_S, Systemd, release_cgroup
from .upgrade.versions import Versions

_DESCRIPTION = """\
Runs this node's daemons in the foreground. With no role it is a personal pool: on loopback only, with jobs
run as you. Ctrl-C or SIGTERM stops it; the queue is kept, and unfinished jobs run again at the next start."""

_EPILOG = """\
a pool of several machines:
  pycondor-master --role manager,submit   on the first, where ports 9718 and 9719 must be open
  pycondor token create --expires 1h      there too; it prints a token for workers
  pycondor-master --join                  on each of the others; it asks for the token

environment:
  PYCONDOR_HOME    this node's folder: condor_config, keys, queue, sandboxes and logs
  PYCONDOR_JOIN    a token, as for --join
  PYCONDOR_CONFIG  another configuration file
  _CONDOR_<KNOB>   one knob, such as _CONDOR_NUM_CPUS=4

Then, in another terminal: pycondor submit job.sub, pycondor q, pycondor status."""


def main() -> int:
    options = _parser().parse_args()
    systemd = Systemd(os.environ)
    if options.release_cgroup:
        return _release_cgroup()
    if (status := restarting.keep(_restart_arguments(options))) is not None:
        return status
    if options.join == "" and options.until_stdin_closes and not os.environ.get(TOKEN_VARIABLE):
        return _refuse("--until-stdin-closes needs standard input for itself. Write --join @FILE.")
    try:
        token, warnings = read_token(options.join, _say)
        if token and Role.MANAGER in (options.role or ()):
            raise CannotRun("A manager founds a pool, and cannot join one. Leave out --role or the token.")
        home = _chosen_home(takes_a_role=bool(token or options.role))
        _take_home(home)
        try:
            return _join(token, warnings, options, systemd) if token else _run(home, options, systemd)
        finally:
            if options.until_stdin_closes:
                remove_if_abandoned(home)
    except (ConfigError, CannotRun) as error:
        return _refuse(str(error))
    except AlreadyRunning as running:
        return _refuse(
            f"another master (pid {running.pid}) is already running on {home}. "
            "Use that pool, stop it, or set PYCONDOR_HOME to another folder."
        )
    except OSError as error:
        return _refuse(
            f"cannot use {error.filename}: {error.strerror}. Set PYCONDOR_HOME to a folder you own."
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pycondor-master",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"pycondor {VERSION}")
    parser.add_argument(
        "--role",
        type=_roles,
        action="extend",
        metavar="ROLES",
        help="any of manager,submit,execute; the node is then reachable on the network, and remembers them",
    )
    parser.add_argument(
        "--join",
        nargs="?",
        const="",
        metavar="@FILE",
        help="join a pool, once; the token is asked for, or read from standard input or FILE. "
        "The token itself may follow instead, but then `ps` and the shell's history show it",
    )
    parser.add_argument(
        "--accept-config",
        action="store_true",
        help="with --join: let the manager configure this node, and so run programs on it as this account",
    )
    parser.add_argument(
        "--policy",
        choices=POLICIES,
        help="desktop yields to the person at the keyboard; dedicated, the default, always runs jobs; "
        "the node remembers it",
    )
    parser.add_argument(
        "--until-stdin-closes", action="store_true", help="stop at once when standard input is closed"
    )
    parser.add_argument(
        "--release-cgroup",
        action="store_true",
        help="for a systemd unit's ExecStopPost: start nothing, and make its cgroup fit for the next master",
    )
    parser.add_argument("--as-service", action="store_true", help=argparse.SUPPRESS)  # Windows' passes it.
    return parser


def _release_cgroup() -> int:
    try:
        release_cgroup()
    except CannotRun as error:
        return _refuse(str(error))
    return 0


def _roles(text: str) -> list[Role]:
    words = text.lower().replace(",", " ").split() or [""]
    if unknown := [word for word in words if word not in NODE_ROLES]:
        remedy = suggestion(unknown[0], NODE_ROLES, "Choose from manager, submit and execute.")
        raise argparse.ArgumentTypeError(f"{unknown[0]!r:.40} is not a node's role. {remedy}")
    return [Role(word) for word in words]


def _chosen_home(*, takes_a_role: bool) -> Path:
    environ = os.environ
    if environ.get("PYCONDOR_HOME"):
        return node_home(environ)
    if not HostWorld().is_privileged:
        return own_home(environ)
    # Other users cannot reach root's own.
    if takes_a_role and not (own_home(environ) / ROLES_FILE).exists():
        return machine_home(environ)
    return node_home(environ)


def _take_home(home: Path) -> None:
    ensure_private_folder(home, parents=True)
    ensure_private_folder(home / "run")
    take_lock(home)
    os.environ["PYCONDOR_HOME"] = str(home)


def _keep_preferred(home: Path) -> None:
    """Keeps commands from passing to the machine's queue when a personal pool stops.

    Root is left out: its commands administer the machine's node.
    """
    is_personal = home == own_home(os.environ) and not (home / ROLES_FILE).exists()
    if is_personal and has_machine_node(os.environ) and not HostWorld().is_privileged:
        with contextlib.suppress(OSError):
            (home / PREFERRED_FILE).touch()


def _run(home: Path, options: argparse.Namespace, systemd: Systemd) -> int:
    """Runs the master. Then it exits, or starts again with the settings or the version that were chosen."""

    def make(context: Context) -> Master:
        contexts.append(context)
        how_to_stop = advice.TO_STOP_SERVICE if options.as_service or systemd.is_listening else "Ctrl-C"
        return Master(context, _say, systemd, versions, is_restarted=is_restarted, how_to_stop=how_to_stop)

    contexts: list[Context] = []
    is_restarted = restarting.was_restarted()
    _store_options(home, options)
    if (status := _await_network(home, options, systemd, is_restarted=is_restarted)) is not None:
        return status
    (config, launch, log), rollbacks = state.prepare_with_fallback(HostWorld(), home, _prepare)
    for notice in rollbacks:
        log.warning("%s", notice)
    versions = Versions.begin(config, log, is_tied=options.until_stdin_closes)
    try:
        failure = run_daemon(make, launch, log, has_control_pipe=options.until_stdin_closes)
        if failure and (notice := state.roll_back_if_blamed(HostWorld(), home, str(failure))):
            log.warning("%s", notice)
            # Settings are suspected first, as they get a second try and a version does not.
            versions.choose_running()
        elif failure and not versions.choose_previous(f"Its master failed: {failure}"):
            return 1
        elif not failure and not contexts[0].restarts:
            return 0
        else:
            is_restarted = True
        versions.hand_over()
        systemd.begin_reload()
        _start_again(options, systemd, is_restart=is_restarted)
    finally:
        _keep_preferred(home)
        local_address(home, Service.MASTER).unlink(missing_ok=True)  # Commands take it as a sign of life.


def _store_options(home: Path, options: argparse.Namespace) -> None:
    """Checks and stores what the node remembers of its command line: roles, policy and consent."""
    wanted = [role for role in NODE_ROLES if role in options.role] if options.role else None
    settle_roles(HostWorld(), home, wanted)
    if options.as_service and not (home / ROLES_FILE).exists():
        raise CannotRun(
            "A service cannot be a personal pool, whose jobs would run as SYSTEM. "
            "Run `pycondor service install` with --join or --role."
        )
    if options.as_service and Role.USER in node_roles(home):
        raise CannotRun(
            "A user's token is for that person's own `pycondor-master --join`, and a service serves all of "
            "the PC's users. Get a token made with --role submit or --role execute."
        )
    runs_jobs = Role.EXECUTE in node_roles(home)
    if options.policy and not runs_jobs:
        raise CannotRun(
            "--policy is for a node that runs jobs, and this one lacks the execute role. Leave it out."
        )
    if options.policy or (options.as_service and runs_jobs and not read_policy(home)):
        write_whole(home / POLICY_FILE, policy_text(options.policy or "desktop"), 0o644, HostWorld().sync)
    if options.accept_config and not state.consent(HostWorld(), home):
        _say(
            "Note: consent to central settings was withdrawn here. `pycondor central accept` gives it again."
        )


def _await_network(
    home: Path, options: argparse.Namespace, systemd: Systemd, *, is_restarted: bool
) -> int | None:
    """Waits for the network and starts again. Gives an exit status if stopped, and None if it is up."""

    def make(context: Context) -> NetworkWait:
        contexts.append(context)
        return NetworkWait(context, systemd, is_attended=is_attended)

    contexts: list[Context] = []
    is_attended = not (options.as_service or systemd.is_listening or is_restarted)
    if not (home / ROLES_FILE).exists():
        return None
    try:
        config = load_config("MASTER")
        config.check()
        if not why_to_wait(config, HostWorld().network, is_attended=is_attended):
            return None
        launch = Launch(Service.MASTER, str(home), log_settings(config), Interface(), is_personal=False)
        log = _open_log(config, launch)
    except ConfigError:  # The start itself reports it, or rolls central settings back.
        return None
    failure = run_daemon(make, launch, log, has_control_pipe=options.until_stdin_closes)
    if contexts and contexts[0].restarts:
        _start_again(options, systemd, is_restart=is_restarted)
    return 1 if failure else 0


def _join(token: JoinToken, warnings: list[str], options: argparse.Namespace, systemd: Systemd) -> int:
    def make(context: Context) -> Joiner:
        machine, accepts = MachineId(board_id(), installation_id()), options.accept_config
        if not (systemd.is_listening or options.as_service):
            return Joiner(context, token, host, _say, options.role or (), TIMEOUT_S, machine, accepts)
        # Nobody is there to try again, and the machine's boot must not wait.
        context.spawn(systemd.feed_watchdog(), "watchdog")
        status = "Waiting for the manager, to join its pool."
        asyncio.get_running_loop().call_later(UNIT_TIMEOUT_S, lambda: systemd.tell(STATUS=status, READY=1))
        return Joiner(context, token, host, _say, options.role or (), math.inf, machine, accepts)

    home = node_home(os.environ)
    prepare = partial(_prepare, is_joining=True)
    (config, launch, log), rollbacks = state.prepare_or_roll_back(HostWorld(), home, prepare)
    for warning in (*warnings, *rollbacks):
        log.warning("%s", warning)
    # Not the name that an earlier identity, or the original of a copied disk, was given.
    host = host_name(config) if config.is_set("FULL_HOSTNAME") else str(FACTS["FULL_HOSTNAME"]())
    if run_daemon(make, launch, log, has_control_pipe=options.until_stdin_closes):
        return 1
    return _start_again(options, systemd, is_restart=False)


def _start_again(options: argparse.Namespace, systemd: Systemd, *, is_restart: bool) -> NoReturn:
    os.environ.update(systemd.variables)
    restarting.start_again(_restart_arguments(options), is_restart=is_restart)


def _restart_arguments(options: argparse.Namespace) -> list[str]:
    """Gives the command line without the token, which `ps` would show for as long as the master runs."""
    words = ["--until-stdin-closes"] * options.until_stdin_closes + ["--as-service"] * options.as_service
    words += ["--role", ",".join(options.role)] if options.role else []
    words += ["--accept-config"] * options.accept_config
    words += ["--policy", options.policy] if options.policy else []
    return words


def _prepare(*, is_joining: bool = False) -> tuple[Config, Launch, logging.Logger]:
    config = load_config("MASTER")
    config.check()
    launch = master_launch(config, HostWorld().network, is_joining=is_joining)
    return config, launch, _open_log(config, launch)


def _open_log(config: Config, launch: Launch) -> logging.Logger:
    """Opens the master's log. Warnings go to the terminal too."""
    try:
        log = open_log(launch)
    except OSError as error:
        message = f"cannot use {error.filename}: {error.strerror}. Set LOG to a folder that you can write."
        raise config.error("LOG", message) from None
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    terminal.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    log.addHandler(terminal)
    return log


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        os.write(1, os.fsencode(message + "\n"))


def _refuse(message: str) -> int:
    print(f"ERROR: {message}", file=sys.stderr)
    return 1
