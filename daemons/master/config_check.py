"""Whether the node could start with the configuration and the code on disk, or with settings on offer."""

import asyncio
import dataclasses
import os
from functools import partial

from ...config import ConfigError, knobs
from ...config.host import may_write
from ...config.loading import load_offered
from ...protocol.auth.tokens import read_claims
from ...protocol.commands.central import Caller
from ...protocol.errors import Cause, Refused
from ...protocol.identity import Access, Peer, Role, Service
from ..core.config_check import try_configuration
from ..core.platform.control_pipe import ControlReply
from ..core.pool.serving import load_policy
from ..core.runtime.context import Context
from ..core.storage.files import nearest_existing
from ..core.storage.keys import read_membership
from . import console
from .membership.roles import chosen_services, node_roles
from .network import chosen_interface

_TRIAL_TIMEOUT_S = 60.0
# Without these callers a daemon runs, and is of no use: it would pass its trial while its jobs starve.
_NEEDS = {
    Service.STARTD: (Role.SUBMIT, Access.DAEMON),
    Service.SCHEDD: (Role.MANAGER, Access.NEGOTIATOR),
}


async def check_node(context: Context) -> list[str]:
    """Checks the configuration for the master and each daemon. Gives warnings. Raises Refused."""
    services: list[Service] = []

    def check(trial: Context) -> None:
        services.extend(chosen_services(trial.config, node_roles(trial.home)))
        chosen_interface(trial.config, trial.world.network, is_personal=trial.launch.is_personal)
        _check_folders(trial, services)
        console.log_config_warnings(trial, read_membership(trial.home).claims)

    answers = [try_configuration(context.launch, context.world, context.load_config, check)]
    if not answers[0].error:
        answers += await asyncio.gather(*(try_daemon(context, service) for service in services))
    for answer in answers:
        if answer.error:
            raise Refused(Cause.INVALID, answer.error)
    return list(dict.fromkeys(warning for answer in answers for warning in answer.warnings))


def _check_folders(trial: Context, services: list[Service]) -> None:
    users = {Service.MASTER: knobs.LOG, Service.SCHEDD: knobs.SPOOL, Service.STARTD: knobs.EXECUTE}
    for knob in (knob for service, knob in users.items() if service in (Service.MASTER, *services)):
        nearest = nearest_existing(trial.config[knob])
        if not os.path.isdir(nearest) or not may_write(nearest):
            message = f"cannot write in {nearest}. Set {knob.name} to a folder that the master can write."
            raise trial.config.error(knob.name, message)


async def try_daemon(context: Context, service: Service) -> ControlReply:
    """Has a daemon check the configuration in a new process, as only it knows all that it needs."""
    try:
        process = context.world.launch(dataclasses.replace(context.launch, service=service, is_trial=True))
    except OSError as error:
        return ControlReply(error=f"a new {service} cannot be started ({error}). Check the installation.")
    try:
        async with asyncio.timeout(_TRIAL_TIMEOUT_S):
            if answer := await process.ask(None):
                return answer
            return ControlReply(
                error=f"a new {service} {await process.wait()} at once. Check the installation; "
                "the master's standard error has the details."
            )
    except TimeoutError:
        return ControlReply(
            error=f"a new {service} took over {_TRIAL_TIMEOUT_S:g} s to read the configuration."
        )
    finally:
        process.kill()


async def check_offer(
    context: Context, services: list[Service], callers: list[Caller], manager_ip: str
) -> list[str]:
    """Checks that the node would work with the settings on offer. Gives warnings. Raises Refused."""
    launch = dataclasses.replace(context.launch, tries_offer=True)
    trial = Context(launch, context.world, context.log, partial(load_offered, context.config))
    peers = [read_claims(each.claims).peer()._replace(ip=each.ip or manager_ip) for each in callers]
    try:
        warnings = await check_node(trial)
        if Service.SCHEDD in services:
            _check_spool(context, trial)
        for service in _NEEDS.keys() & services:
            warnings += _check_access(_as(service, context), _as(service, trial), peers)
    except Refused:
        raise
    except ConfigError as error:
        raise Refused(Cause.INVALID, str(error)) from None
    except Exception as error:  # It would end the master and its jobs, and again at every start.
        context.log.exception("The check of the central settings failed")
        raise Refused(Cause.INTERNAL, f"the check met a bug, {error!r:.200}. See MasterLog there.") from None
    return warnings


def _as(service: Service, context: Context) -> Context:
    launch = dataclasses.replace(context.launch, service=service)
    return Context(launch, context.world, context.log, partial(context.config.seen_by, service))


def _check_spool(context: Context, trial: Context) -> None:
    """Refuses settings that move SPOOL, as they can if the node's own is made of other macros."""
    before, after = (_as(Service.SCHEDD, each).config for each in (context, trial))
    if before[knobs.SPOOL] != after[knobs.SPOOL]:
        message = f"SPOOL would become {after[knobs.SPOOL]}, away from the queue. Give it a plain value here."
        raise after.error(knobs.SPOOL.name, message)


def _check_access(before: Context, after: Context, peers: list[Peer]) -> list[str]:
    service = after.launch.service
    role, level = _NEEDS[service]
    old, new = load_policy(before), load_policy(after)
    served = [peer for peer in peers if role in peer.roles and old.allows(peer, level)]
    losses = [
        f"the {service} would shut out {peer.host} at {peer.ip}, as {objection}"
        for peer in served
        if (objection := new.objection(peer, level))
    ]
    if losses and len(losses) == len(served):
        raise Refused(Cause.INVALID, f"{losses[0]}, and no other {role} node is left. Allow it by its name.")
    return losses
