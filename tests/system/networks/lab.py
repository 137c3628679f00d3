"""A pool whose nodes are on hosts of their own, around one router, and set up as a user would."""

import hashlib
import ipaddress
import os
import re
from typing import NamedTuple

from tests.pool.harness import PATIENCE_S, Node, until
from tests.pool.site import Site
from tests.system.networks.hosts import Host

MANAGER_PORTS = "{ 9718, 9719 }"
REFUSED, DROPPED = "meta l4proto tcp counter reject with tcp reset", "meta l4proto tcp counter drop"
PRIVATE_IP = "192.168.77.2"  # Every host behind NAT has the same, as in real homes.
PAYLOAD_BYTES = 4 * 2**20
_REACHED = re.compile(r"Reached the (\w+) at \S+: (\w+), in ([\d.]+) s")


class Route(NamedTuple):
    way: str
    took_s: float


class Lab(Site):
    """The host numbered N is 10.77.N.2 and fd77:N::2; behind NAT, the first is its box's."""

    def __init__(self):
        super().__init__()
        self._hosts, self._links = [], 0
        self.router = self._new_host("router")
        self.router.forward()

    def __exit__(self, *_):
        try:
            for node in reversed(self.nodes):
                if node.master:
                    node.processes()
                    node.master.terminate()  # All at once is quicker.
            super().__exit__()
        finally:
            for host in self._hosts:
                host.close()

    def host(self, name, *, families=(4,)):
        host = self._new_host(name)
        host.ipv4, host.ipv6, host.link = self.connect(host, "eth0", families)
        host.ip(*(f"route add default via {_gateway(self._links, family)}" for family in families))
        return host

    def host_behind_nat(self, name):
        return self.hosts_behind_nat(name)[0]

    def hosts_behind_nat(self, *names):
        """On one switch."""
        box, hosts = self.host(f"{names[0]}-box"), list(map(self._new_host, names))
        box.forward()
        box.ip("link add lan type bridge", "link set lan up", "address add 192.168.77.1/24 dev lan")
        box.filter("nat", "postrouting", "oifname eth0 masquerade", kind="nat")
        for index, host in enumerate(hosts):
            box.plug(f"port{index}", host, "eth0")
            box.ip(f"link set port{index} master lan")
            ip = ipaddress.ip_address(PRIVATE_IP) + index
            host.ip(f"address add {ip}/24 dev eth0", "route add default via 192.168.77.1")
            host.ipv4, host.link, host.box = box.ipv4, box.link, box
        return hosts

    def connect(self, host, interface, families=(4,)):
        """Gives the host a link to the router."""
        self._links += 1
        number, link = self._links, f"link{self._links}"
        ips = {4: f"10.77.{number}.2", 6: f"fd77:{number}::2"}
        sizes = {4: 24, 6: 64}
        self.router.plug(link, host, interface)
        self.router.ip(
            *(f"address add {_gateway(number, each)}/{sizes[each]} dev {link}" for each in families)
        )
        host.ip(*(f"address add {ips[each]}/{sizes[each]} dev {interface}" for each in families))
        return ips[4], ips[6], link

    def wall_off(self, host, fate=DROPPED):
        """It can reach the manager's two ports, and nothing can reach it."""
        self.router.filter(
            f"wall_{host.link}",
            "forward",
            "ct state established accept",
            f"oifname {self.manager.host.link} tcp dport {MANAGER_PORTS} accept",
            f"iifname {host.link} {fate}",
            f"oifname {host.link} {fate}",
        )
        return host

    def node(self, host, **knobs):
        """Not started, and with no network setting but those given."""
        node = Node(self.root / f"{len(self.nodes)}-{host.name}", **knobs)
        node.host, node.prefix = host, host.prefix
        self.nodes.append(node)
        return node

    def found(self, host=None, roles="manager", **knobs):
        self.manager = self.node(host or self.host("cm"), **knobs).start("--role", roles)
        return self.manager

    def token(self, role, *flags):
        return output(self.manager, "token", "create", "--role", role, *flags).strip()

    def join(self, role, *hosts, token=None, **knobs):
        """They start side by side."""
        token, nodes = token or self.token(role), [self.node(host, **knobs) for host in hosts]
        for node in nodes:
            node.launch("--join", token)
        for node in nodes:
            until(lambda node=node: "is ready" in (node.home / "stdout").read_text() or node.master.poll())
            assert node.master.poll() is None, (node.home / "stderr").read_text()
        return nodes

    def _new_host(self, name):
        self._hosts.append(Host(name, self.root / f"etc-{len(self._hosts)}"))
        return self._hosts[-1]


class Errand:
    """A job that takes a file to one machine, and brings back a copy."""

    def __init__(self, lab, submitter, worker, *, before="", size=PAYLOAD_BYTES):
        self.user = lab.user(submitter)
        self._payload = os.urandom(size)
        (self.user.folder / "input").write_bytes(self._payload)
        self.job = self.user.submit(
            f'echo run >> "$SIGNS/runs"\n{before}\ncp input copy; sha256sum < input; hostname',
            should_transfer_files="YES",
            transfer_input_files="input",
            requirements=f'Machine == "{worker.host.name}"',
        )
        self._worker = worker.host.name

    def check(self, within_s=PATIENCE_S):
        """That it ran once, in the right place, and that every byte came through."""
        user = self.user
        user.pool.wait(self.job, timeout_s=within_s)
        digest = hashlib.sha256(self._payload).hexdigest()
        assert user.read("out").split()[-3:] == [digest, "-", self._worker]
        assert hashlib.sha256((user.folder / "copy").read_bytes()).hexdigest() == digest
        assert (user.signs / "runs").read_text() == "run\n"
        assert user.pool.history(self.job)[0]["NumShadowStarts"] == 1


def output(node, *words, **options):
    done = node.command("pycondor", *words, **options)
    assert not done.returncode, done.stderr
    return done.stdout


def last_route(node, service):
    """How the node last connected to such a daemon, by its logs."""
    lines = sorted(line for log in node.logs().values() for line in log.splitlines())
    found = [each for line in lines if (each := _REACHED.search(line)) and each[1] == service]
    return Route(found[-1][2], float(found[-1][3]))


def ways(submitter):
    """Of the latest claim, and of the latest transfer."""
    return last_route(submitter, "startd").way, last_route(submitter, "starter").way


def _gateway(number, family):
    return f"10.77.{number}.1" if family == 4 else f"fd77:{number}::1"
