"""From where the dashboard may be seen, and under which names."""

import contextlib
import ipaddress
import socket
import threading
import time
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from ...config import ConfigError, knobs
from ...protocol.auth.acl import Policy, Rule, rules_in
from ...protocol.commands.diagnosis import AskAccess
from ...protocol.host import own_account
from ...protocol.identity import Access, Peer, Role, Service
from ...protocol.net.addresses import is_loopback
from ...protocol.net.network import SocketNetwork, outward_ips
from .._rpc.connect import LocalNode
from .._rpc.transport import run_blocking
from .sharing import Shared

_REREAD_S = 5.0
_NAME_KEPT_S = 300
_TIMEOUT_S = 5.0


def is_own_host(header: str, names: Collection[str]) -> bool:
    """A page elsewhere can point a name of its own at this server, but cannot do that with an address."""
    try:
        host = (urlsplit(f"//{header}").hostname or "").rstrip(".")
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


class ReadPolicy:
    """This node's ALLOW_READ and DENY_READ, for the server's account at the viewer's address."""

    def __init__(self, node: LocalNode) -> None:
        """Raises ConfigError."""
        self._node, self._lock = node, threading.Lock()
        self._caller = Shared(lambda: run_blocking(self._ask_who()), _NAME_KEPT_S)
        self._read()

    def objection(self, ip: str) -> str | None:
        with self._lock:
            if time.monotonic() > self._read_at + _REREAD_S:
                with contextlib.suppress(ConfigError, OSError):  # As a daemon does, it keeps the old rules.
                    self._read()
        if not self._rules:
            return None
        names = self._own_names
        if not is_loopback(ip):
            has_names = any(map(_names_a_host, self._rules))
            names = [_name_of(ip, int(time.monotonic()) // _NAME_KEPT_S) if has_names else ""] * 2
        # A guest has no other level that would imply READ.
        viewer = Peer(
            self._caller.get().value or self._user, frozenset({Role.GUEST}), names[0], ip=ip, alias=names[1]
        )
        return next(filter(None, (policy.objection(viewer, Access.READ) for policy in self._policies)), None)

    def _read(self) -> None:
        self._read_at, config = time.monotonic(), self._node.config()
        views = [config.seen_by(service) for service in (Service.MASTER, Service.COLLECTOR, Service.SCHEDD)]
        lists = [
            [rules_in(view, table[Access.READ]) for table in (knobs.ALLOW, knobs.DENY)] for view in views
        ]
        own_ips = outward_ips(SocketNetwork())
        self._policies = [Policy({Access.READ: allow}, {Access.READ: deny}, own_ips) for allow, deny in lists]
        self._rules = [rule for pair in lists for rules in pair for rule in rules]
        self._user = f"{own_account()}@{config[knobs.UID_DOMAIN]}"
        self._own_names = [config.text(name) or "" for name in ("FULL_HOSTNAME", "HOSTNAME")]

    async def _ask_who(self) -> str:
        """The node's token may give it another domain than its configuration does."""
        access = await self._node.call(Service.MASTER, AskAccess(), timeout_s=_TIMEOUT_S)
        return access.caller.rpartition(" at ")[0]


def _names_a_host(rule: Rule) -> bool:
    place = rule.text.rpartition("/")[2]
    return "@" not in place and ":" not in place and any(map(str.isalpha, place))


@lru_cache(1000)
def _name_of(ip: str, period: int) -> str:
    """Only a name that leads back to the address, as anyone can give their own address any name."""
    with contextlib.suppress(OSError, UnicodeError):
        name = socket.gethostbyaddr(ip)[0]
        if any(found[4][0] == ip for found in socket.getaddrinfo(name, None)):
            return name
    return ""
