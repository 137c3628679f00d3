"""Finding a daemon, and what a ticket for it says about the caller."""

import dataclasses

from ....protocol.auth.tokens import Claims
from ....protocol.commands.collector import Locate
from ....protocol.errors import Cause, Refused
from ....protocol.identity import Role, Service
from ..ads import AdStore, Advertiser
from .registry import Registry, check_account

TICKET_LIFE_S = 24 * 3600
_MOST_NAMES_SHOWN = 10
_ROLES = {
    Service.SCHEDD: (Role.SUBMIT,),
    Service.STARTD: (Role.EXECUTE,),
    Service.MASTER: (Role.SUBMIT, Role.EXECUTE),
}


def find_callee(ad_store: AdStore, registry: Registry, request: Locate, now: float) -> Advertiser:
    """Finds the daemon that is asked for. Nodes that are down count, so a name always means one node."""
    service, name = request.service, request.name.lower()
    if request.node:
        found = ad_store.advertisers[service].get(request.node)
        if not found:
            raise Refused(Cause.UNAVAILABLE, f"the {service} is not in the pool")
        return found
    every = {each.peer.host.lower(): each for each in ad_store.advertisers[service].values()}
    if name in every:
        return every[name]
    known = set(every).union(*(registry.names_with(role, now) for role in _ROLES.get(service, ())))
    chosen = [name] if name in known else [host for host in known if name in ("", host.partition(".")[0])]
    if len(chosen) == 1 and chosen[0] in every:
        return every[chosen[0]]
    if len(chosen) > 1:
        shown = sorted(host if host in every else f"{host} (not running)" for host in chosen)
        names = ", ".join(shown[:_MOST_NAMES_SHOWN])
        raise Refused(Cause.INVALID, f"the pool has several {service}s. Choose with -name from: {names}")
    if not every:
        raise Refused(Cause.UNAVAILABLE, f"no {service} is running in the pool")
    names = ", ".join(sorted(every)[:_MOST_NAMES_SHOWN])
    remedy = f"The pool has: {names}"
    if chosen and service is Service.SCHEDD:
        remedy = f"If that node has gone for good, run `pycondor token revoke {chosen[0]}` on the manager"
    raise Refused(Cause.UNKNOWN, f"no {service} called {request.name!r:.80} is running. {remedy}")


def ticket_claims(caller: Claims, callee: Claims, request: Locate, now: float) -> Claims:
    expires = min(now + TICKET_LIFE_S, caller.expires or float("inf"))
    ticket = dataclasses.replace(caller, key_id=callee.ticket_key_id, expires=expires)
    if not request.account or caller.user:
        return ticket
    if request.service is Service.CCB:  # The user could register in the node's name.
        raise Refused(Cause.DENIED, "the broker is for a node's daemons, not for its users")
    account = check_account(request.account)
    if Role.SUBMIT not in caller.roles and Role.MANAGER not in caller.roles:
        # An execute node may be anyone's, so it speaks for no domain but its own name.
        return dataclasses.replace(ticket, roles=[Role.GUEST], user=f"{account}@{caller.host}")
    roles = [Role.USER, Role.ADMIN] if request.is_admin and Role.MANAGER in caller.roles else [Role.USER]
    return dataclasses.replace(ticket, roles=roles, user=f"{account}@{caller.domain}")
