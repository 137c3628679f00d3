"""`-pool`: checking that it names the one pool that this node belongs to."""

import socket
from contextlib import suppress

from ....classad.vocabulary import AdType
from ....protocol.identity import Role
from ....protocol.net.addresses import Address, is_loopback
from ..._display.table import text
from ..._pool import Pool
from .flags import UsageError

_ANY_PORT = 0


def require_own_pool(name: str) -> None:
    """Raises UsageError unless it is a name or an address of the manager. That host is never called."""
    if (given := _address(name)) is None:
        raise UsageError(f"-pool takes a manager's HOST or HOST:PORT, not {name[:80]!r}.")
    pool = Pool()
    node = pool._node
    collectors = pool.ads(AdType.COLLECTOR, attributes=["Name", "Machine", "MyAddress"])
    spellings = [text(ad, each) for ad in collectors for each in ("Machine", "Name", "MyAddress")]
    known = [*filter(None, map(_address, [*spellings, node.config().text("CONDOR_HOST") or ""]))]
    is_here = not node.has_role or Role.MANAGER in node.roles
    ports = {each.port for each in known} - {_ANY_PORT}
    if given.port in (_ANY_PORT, *ports) and _is_among(given.host, {each.host for each in known}, is_here):
        return
    own = ":".join(map(str, [known[0].host, *sorted(ports)[:1]])) if known else "not known"
    raise UsageError(
        f"-pool {name} is not this node's pool, whose manager is {own}. A node belongs to one pool: "
        "leave out -pool, or set PYCONDOR_HOME to a folder in which you have joined the other."
    )


def _address(spelling: str) -> Address | None:
    with suppress(ValueError):
        address = Address.parse(spelling.partition("?")[0], _ANY_PORT)  # HTCondor's have parameters.
        return address._replace(host=address.host.lower().removesuffix("."))
    return None


def _is_among(host: str, known: set[str], is_manager_here: bool) -> bool:
    if any(host == each or (not host.isdigit() and each.startswith(f"{host}.")) for each in known):
        return True
    addresses = _resolved(host)
    if is_manager_here and (any(map(is_loopback, addresses)) or addresses & _own_addresses()):
        return True
    return bool(addresses) and any(addresses & _resolved(each) for each in known)


def _resolved(host: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()


def _own_addresses() -> set[str]:
    import psutil

    return {each.address for interface in psutil.net_if_addrs().values() for each in interface}
