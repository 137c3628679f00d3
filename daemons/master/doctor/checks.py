"""`pycondor doctor`: takes each step that this node's daemons take, on connections of its own.

It runs in the master, which has the keys, or else in a process of its own. It sends no ad, and registers
with the broker only where no master does.
"""

import asyncio
import contextlib
import logging
import os
from dataclasses import dataclass
from functools import partial

from ....config import Config, ConfigError, knobs, load_config
from ....config.home import read_roles
from ....config.host import may_list, may_write
from ....protocol.auth.tokens import Claims, Kind, sign
from ....protocol.commands.broker import Introduce, Introduced, Register
from ....protocol.commands.collector import Locate
from ....protocol.commands.diagnosis import Check, Diagnose, Diagnosis
from ....protocol.commands.membership import CheckIn
from ....protocol.errors import Cause, Dismissed, PeerError, Refused, Unreachable
from ....protocol.identity import Access, Role, Service
from ....protocol.rpc.connection import Connection, Incoming
from ...core.config_check import missing_scripts
from ...core.platform.world import Launch, LogSettings, World
from ...core.pool.manager_address import condor_host, manager_addresses
from ...core.pool.serving import load_policy
from ...core.runtime.context import CannotRun, Context, monotonic
from ...core.storage import keys
from ...host.system import advice
from .. import console
from ..config_check import try_daemon
from ..membership.roles import HOW_TO_JOIN, chosen_services, node_roles
from ..network import chosen_interface
from .folders import examine_folders
from .peers import (
    ANSWER_S,
    NOTABLE_SKEW_S,
    SET_THE_CLOCK,
    AskBroker,
    PeerProbes,
    ask_access,
    callee_of,
    look_up,
    shown_skew,
    try_port,
)
from .slots import examine_machine, examine_others, read_slots

_WRONG_CLOCK_S = 3600 - NOTABLE_SKEW_S  # A mistaken time zone, at the least.
_STARTING_S = 3.0
_DISK_TIMEOUT_S = 10.0
_JOIN_AGAIN = (
    "Get a token from `pycondor token create` on the manager. Stop this node's master if it is running, "
    f"and run {advice.TO_JOIN}."
)


@dataclass
class Target:
    """The node that is checked, and who is asking."""

    account: str
    is_admin: bool
    machines: list[str]
    broker: AskBroker | None = None  # A running master's way to it; None if no master is running.
    config: Config | None = None  # The running master's.


class Doctor:
    """Serves Diagnose in the master."""

    def __init__(self, context: Context, broker: AskBroker) -> None:
        self._context, self._broker, self._lock = context, broker, asyncio.Lock()

    async def diagnose(self, request: Diagnose, call: Incoming) -> Diagnosis:
        user, context = call.peer, self._context
        if user.node or Role.USER not in user.roles:
            raise Refused(Cause.DENIED, f"{user} may not have this node examined: only its local users may")
        is_admin = Role.ADMIN in user.roles
        target = Target(user.account, is_admin, request.machines, self._broker, context.config)
        async with self._lock:
            return await diagnose(context.world, target)


async def diagnose(world: World, target: Target) -> Diagnosis:
    diagnosis = Diagnosis()
    try:
        config = await world.offload(_checked_config)
        examination = _Examination(diagnosis, world, target, config)
        await examination.try_slots()
        files = ", ".join(map(str, config.files))
        detail = f"Read {files}." if files else "There is no file, so the defaults apply."
        diagnosis.ok(Check.CONFIGURATION, detail)
    except (ConfigError, CannotRun) as error:
        diagnosis.fail(Check.CONFIGURATION, str(error), "Correct that; the node cannot start until you do.")
        if not target.config:
            return diagnosis
        examination = _Examination(diagnosis, world, target, target.config)
    await examination.run()
    return diagnosis


def _checked_config() -> Config:
    config = load_config("MASTER")
    config.check()
    for service in chosen_services(config, node_roles(config.home)):
        load_config(service.upper()).check()
    return config


class _Examination:
    def __init__(self, diagnosis: Diagnosis, world: World, target: Target, config: Config) -> None:
        """Raises what a master would, given that configuration."""
        self._diagnosis = diagnosis
        self._target = target
        self._config = config
        self._is_live = bool(target.broker)
        self._has_role, self._roles = read_roles(config.home) is not None, node_roles(config.home)
        self._services = chosen_services(config, self._roles)
        interface = chosen_interface(config, world.network, is_personal=not self._has_role)
        no_log = LogSettings("", 0, 0)
        launch = Launch(Service.MASTER, str(config.home), no_log, interface, not self._has_role)
        silent = logging.Logger("doctor", logging.CRITICAL)
        self._context = Context(launch, world, silent, lambda: config)
        load_policy(self._context)
        named_manager = condor_host(config, config[knobs.COLLECTOR_PORT])
        self._to_join = [named_manager] if named_manager else []

    async def try_slots(self) -> None:
        """Has a startd check the slots' settings, as only it can tell whether they fit the machine."""
        if Service.STARTD in self._services and (
            error := (await try_daemon(self._context, Service.STARTD)).error
        ):
            raise CannotRun(error)

    async def run(self) -> None:
        diagnosis, config = self._diagnosis, self._config
        for warning in config.warnings:
            diagnosis.warn(Check.CONFIGURATION, str(warning))
        await self._examine_folders()
        with contextlib.closing(self._context.endpoint):
            try:
                await self._follow_the_daemons_steps()
            except (PeerError, TimeoutError) as error:
                detail = f"The manager stopped answering: {str(error) or 'it is silent'}."
                diagnosis.fail(Check.PORT, detail, "Try again, or run `pycondor doctor` on the manager.")

    async def _examine_folders(self) -> None:
        work = partial(
            examine_folders, self._config, self._services, has_role=self._has_role, is_live=self._is_live
        )
        try:
            async with asyncio.timeout(_DISK_TIMEOUT_S):
                self._diagnosis.observations += (await self._context.world.offload(work)).observations
        except TimeoutError:
            fix = "Check the file server of the node's folders."
            self._diagnosis.fail(Check.FOLDERS, "A disk does not answer.", fix)

    async def _follow_the_daemons_steps(self) -> None:
        diagnosis, context = self._diagnosis, self._context
        membership = self._read_token()
        self._note_master(membership)
        if membership:
            for notice in console.ineffective_settings(context, membership.claims):
                diagnosis.warn(Check.CONFIGURATION, notice)
        if membership and not membership.managers and not self._is_live:
            return  # The manager is this node.
        addresses = manager_addresses(context, membership.managers) if membership else self._to_join
        if membership and not addresses:
            self._note_absent(Service.COLLECTOR)
        if not addresses or not (addresses := await look_up(diagnosis, addresses)):
            return
        # Without a token, a made-up one shows whether it is a collector that answers.
        token = membership.token if membership else sign(Kind.TOKEN, b"", Claims("", "", "", []))
        probe = await try_port(diagnosis, context, Service.COLLECTOR, addresses, token)
        if probe and membership and probe.refusal:
            fix = _JOIN_AGAIN
            if not isinstance(probe.refusal, Dismissed):
                fix = f"Check that {probe.address} is this pool's manager. If it is: {fix}"
            diagnosis.fail(Check.TOKEN, f"The manager refuses this node: {probe.refusal}.", fix)
        elif probe and membership and probe.connection:
            await self._examine_pool(membership.claims, probe.connection)

    def _read_token(self) -> keys.StoredMembership | None:
        home = self._config.home
        if os.path.exists(home / keys.KEYS_FOLDER) and not may_list(home / keys.KEYS_FOLDER):
            detail = f"Only the master's account can read it. Run the doctor {advice.AS_MASTER}."
            self._diagnosis.skip(Check.TOKEN, detail)
            return None
        try:
            if membership := keys.find_membership(home):
                return membership
            fix = f"For a personal pool, run `pycondor-master`. To join a pool: {HOW_TO_JOIN}."
            self._diagnosis.fail(Check.TOKEN, f"{home} has not joined a pool, nor started its own.", fix)
        except (CannotRun, OSError) as error:
            self._diagnosis.fail(Check.TOKEN, str(error), _JOIN_AGAIN)
        return None

    def _note_master(self, membership: keys.StoredMembership | None) -> None:
        if self._is_live or self._diagnosis.has_failed(Check.TOKEN):
            return
        if membership and Role.USER in self._roles:
            self._diagnosis.ok(Check.DAEMONS, "No master is running; commands start one when they need it.")
        else:
            fix = f"Start it with {advice.starter_of(self._context.home)}, once any other failure is mended."
            if not may_write(self._context.home):
                fix = "Ask this machine's administrator to start it."
            self._diagnosis.fail(Check.DAEMONS, f"No master is running on {self._config.home}.", fix)

    async def _examine_pool(self, claims: Claims, collector: Connection) -> None:
        diagnosis, target = self._diagnosis, self._target
        told, ahead_s = await ask_access(self._context, collector)
        self._judge_clock(-ahead_s)
        may_read = not told.judge([Access.READ], "", "")
        if may_read and await self._is_a_copy(collector):
            return
        roles = ", ".join(claims.roles)
        diagnosis.ok(Check.TOKEN, f"The manager accepts this node as {claims.host} ({roles}).")
        needed = [Access.READ] if Role.USER in self._roles else [Access.READ, Access.DAEMON]
        if denial := told.judge(needed, "collector", "the manager"):
            diagnosis.observations.append(denial)
            return
        diagnosis.ok(Check.AUTHORISATION, f"The collector allows {' and '.join(needed)} to {told.caller}.")
        broker, _ = await asyncio.gather(
            self._examine_broker(claims, collector), self._count_daemons(claims, collector)
        )
        are_running = self._is_live and not diagnosis.has_failed(Check.DAEMONS)
        has_startd = are_running and Service.STARTD in self._services
        if Service.NEGOTIATOR not in self._services and not await _is_present(collector, Service.NEGOTIATOR):
            detail = "The pool has no negotiator, so no job is given a machine."
            diagnosis.fail(Check.DAEMONS, detail, "Run `pycondor doctor` on the manager.")
        user = Locate(Service.SCHEDD, account=target.account, is_admin=target.is_admin)
        probes = PeerProbes(self._context, claims, self._roles, collector, broker)
        tried = await probes.run(diagnosis, target.machines, user, has_startd=has_startd)
        await self._examine_slots(claims.token_id, tried, collector)

    async def _examine_slots(self, own_node: str, tried: list[str], collector: Connection) -> None:
        diagnosis, now = self._diagnosis, self._context.world.now()
        machines = await read_slots(collector, [own_node, *tried])
        if own := machines.pop(own_node, None):
            config = (self._target.config or self._config).seen_by(Service.STARTD)
            missing = await self._context.world.offload(partial(missing_scripts, config))
            diagnosis.observations.append(examine_machine(own, now, config[knobs.IS_OWNER], missing))
        if self._target.machines:
            diagnosis.observations += [examine_machine(slots, now) for slots in machines.values()]
        elif machines:
            examine_others(diagnosis, list(machines.values()), now)
        if not machines and Service.STARTD not in self._services:
            diagnosis.ok(Check.JOBS, "This node is not meant to run jobs.")

    def _judge_clock(self, ahead_s: float) -> None:
        detail = f"This machine's clock is {shown_skew(ahead_s)} the manager's."
        if abs(ahead_s) >= _WRONG_CLOCK_S:
            detail += " Jobs and logs will have the wrong time."
            self._diagnosis.fail(Check.CLOCK, detail, SET_THE_CLOCK)
        elif abs(ahead_s) >= NOTABLE_SKEW_S:
            self._diagnosis.warn(Check.CLOCK, f"{detail} The pool allows for that.", SET_THE_CLOCK)
        else:
            self._diagnosis.ok(Check.CLOCK, f"It is within {NOTABLE_SKEW_S:g} s of the manager's.")

    async def _is_a_copy(self, collector: Connection) -> bool:
        """Checks in for a moment, as the same instance as this home's daemons."""
        if self._is_live and not self._target.config:
            return False  # Beside a master, perhaps in another container, the doctor might pass for its copy.
        try:
            async with asyncio.timeout(2 * ANSWER_S):
                with collector.open(CheckIn(self._context.world.instance(self._context.home))) as news:
                    await news.receive()
        except Refused as refusal:
            self._diagnosis.fail(Check.TOKEN, f"The manager refuses this node: {refusal}.", _JOIN_AGAIN)
            return True
        return False

    async def _examine_broker(self, claims: Claims, collector: Connection) -> AskBroker:
        diagnosis, context = self._diagnosis, self._context
        try:
            located = await collector.call(Locate(Service.CCB), 2 * ANSWER_S)
        except Refused:
            fix = (
                "Run `pycondor doctor` on the manager, and see its CCBLog: another program may have CCB_PORT."
            )
            diagnosis.fail(Check.PORT, "The manager's broker is not running.", fix)
            return no_broker("the broker is not running")
        callee = callee_of(context, claims, collector, Service.CCB, located)
        probe = await try_port(diagnosis, context, Service.CCB, [callee.address], callee.credential)
        if probe and probe.refusal:
            fix = "Check that the port leads to this pool's manager, and see its CCBLog."
            detail = f"The broker at {probe.address} refuses this node: {probe.refusal}."
            diagnosis.fail(Check.PORT, detail, fix)
        if not probe or not (broker := probe.connection):
            return no_broker("this node cannot use the broker")
        if denial := (await ask_access(context, broker))[0].judge([Access.READ], "broker", "the manager"):
            diagnosis.observations.append(denial)
            return no_broker("this node may not use the broker")
        if self._target.broker:
            return self._target.broker
        await broker.call(Register(Service.MASTER), ANSWER_S)

        async def introduce(request: Introduce) -> Introduced:
            return Introduced((await broker.call(request)).meeting, str(callee.address))

        return introduce

    async def _count_daemons(self, claims: Claims, collector: Connection) -> None:
        if not self._is_live:
            return
        own = [each for each in self._services if each is not Service.COLLECTOR]
        missing = own if Role.USER in self._roles else [Service.MASTER, *own]
        deadline = monotonic() + _STARTING_S
        while missing := [
            each for each in missing if not await _is_present(collector, each, claims.token_id)
        ]:
            if monotonic() >= deadline:
                break
            await asyncio.sleep(0.2)
        for service in missing:
            self._note_absent(service)
        if not missing:
            names = ", ".join(sorted([Service.MASTER, *self._services]))
            self._diagnosis.ok(Check.DAEMONS, f"Running: {names}.")

    def _note_absent(self, service: Service) -> None:
        self._diagnosis.fail(
            Check.DAEMONS,
            f"This node's {service} is not in the pool.",
            f"If it is off, run `pycondor on`. Otherwise the logs in {self._config[knobs.LOG]} say why; "
            "after a change to the configuration, run `pycondor restart`.",
        )


async def _is_present(collector: Connection, service: Service, node: str = "") -> bool:
    try:
        await collector.call(Locate(service, node), 2 * ANSWER_S)
    except Refused:
        return False
    return True


def no_broker(why: str) -> AskBroker:
    async def refuse(request: Introduce) -> Introduced:
        raise Unreachable(why)

    return refuse
