"""Whether a name that a user gives for a pool is that of the one pool that this node belongs to."""

import socket
from contextlib import suppress
from typing import NamedTuple

from ...classad.vocabulary import AdType
from ...protocol.commands.master import DescribeNode
from ...protocol.identity import Role, Service
from ...protocol.net.addresses import Address, is_loopback
from .._display.table import text
from .._rpc.connect import LocalNode
from .operations import list_ads

_ANY_PORT = 0


class Manager(NamedTuple):
    hosts: list[str]  # Its name first.
    ports: list[int]
    is_here: bool

    def __str__(self) -> str:
        return ":".join(map(str, self.hosts[:1] + self.ports[:1]))

    def is_at(self, given: Address) -> bool:
        """It may look names up, and so blocks. It never calls the host."""
        if given.port not in (_ANY_PORT, *self.ports):
            return False
        if given.host in self.hosts or any(_short_name(host) == given.host for host in self.hosts):
            return True
        addresses = _resolved(given.host)
        if self.is_here and (any(map(is_loopback, addresses)) or addresses & _own_addresses()):
            return True
        return bool(addresses) and any(addresses & _resolved(host) for host in self.hosts)


def pool_address(spelling: str) -> Address | None:
    """Reads HOST, HOST:PORT or HTCondor's <HOST:PORT?PARAMETERS>. None for anything else."""
    with suppress(ValueError):
        address = Address.parse(spelling.partition("?")[0], _ANY_PORT)
        return address._replace(host=address.host.lower().removesuffix("."))
    return None


async def own_manager(node: LocalNode) -> Manager:
    """By what its collector says of itself, and by the addresses at which this node calls it."""
    is_here = not node.has_role or Role.MANAGER in node.roles
    ads = await list_ads(node, AdType.COLLECTOR, None, ["Machine", "MyAddress"], None)
    told = [pool_address(text(ad, name)) for ad in ads for name in ("Machine", "MyAddress")]
    dialled = (await node.call(Service.MASTER, DescribeNode())).managers
    chosen = (await node.transport.offload(node.config)).text("CONDOR_HOST") or ""
    # A loopback address that another machine gives for itself means nothing here.
    known = [each for each in told if each and (is_here or not is_loopback(each.host))]
    known += filter(None, map(pool_address, [*dialled, chosen]))
    ports = dict.fromkeys(each.port for each in (*known, *told) if each and each.port != _ANY_PORT)
    return Manager([each.host for each in known], list(ports), is_here)


def _short_name(host: str) -> str:
    first = host.partition(".")[0]
    return host if first.isdigit() else first


def _resolved(host: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()


def _own_addresses() -> set[str]:
    import psutil

    return {each.address for interface in psutil.net_if_addrs().values() for each in interface}
